"""A start in the very second in which the files changed, which Pacemaker's history cannot order."""

from types import SimpleNamespace

import pytest

from pcmk_restart.cib import Operation
from pcmk_restart.deploy.changes import Config, started_since
from pcmk_restart.system import containers


@pytest.mark.parametrize(
    ("created", "pending", "expected"),
    [
        (100.7, False, True),
        (100.2, False, False),
        (100.2, True, False),
        (None, True, True),
        (None, False, False),
    ],
)
def test_the_container_decides_and_one_yet_to_be_made_is_late_enough(monkeypatch, created, pending, expected):
    start = Operation(name="start", key="", pending=pending, code=0, began=100, digests="")
    snapshot = SimpleNamespace(history=lambda unit: {"node-0": start})
    replica = SimpleNamespace(units=("db-podman-0",), container="db-podman-0", host="node-0")
    found = created and containers.Container(True, "image", created, 0)
    monkeypatch.setattr(containers, "inspect", lambda machine, name: found)
    config = Config("key", "digest", changed_at=100.5)

    assert started_since(snapshot, replica, config, by_init=True, machine=object()) is expected
