"""Which failed requests the HTTP client holds against a restart."""

import pytest

from lab.clients.http import Failure, moves_in

MOVED = [(1, "v1 on node-0"), (2, "v1 on node-0"), (3, "v1 on node-1"), (4, "v1 on node-1")]
RELOADED = [(2, "v1 on node-0"), (3, "v2 on node-0")]


@pytest.mark.parametrize(
    ("failure", "answers", "is_inevitable"),
    [
        (Failure(1.9, 2.9, ConnectionResetError()), MOVED, True),
        (Failure(1.9, 2.9, ConnectionRefusedError()), MOVED, False),
        (Failure(1.9, 4.9, TimeoutError()), MOVED, False),
        (Failure(1.1, 1.9, ConnectionResetError()), MOVED, False),
        (Failure(3.1, 3.9, ConnectionResetError()), MOVED, False),
        (Failure(1.9, 2.9, ConnectionResetError()), RELOADED, False),
    ],
)
def test_only_a_reset_across_the_addresss_move_is_excused(failure, answers, is_inevitable):
    assert failure.is_inevitable(moves_in(answers)) == is_inevitable
