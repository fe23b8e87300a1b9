"""What the end of a run makes of a replica that was ready, and is no longer."""

import pytest

from pcmk_restart.decide.plan import _conclusion
from pcmk_restart.model.request import Progress, Request
from pcmk_restart.model.snapshot import Replica, Resource, Snapshot
from pcmk_restart.model.verdicts import Wait

HOSTS = frozenset("ab")


def concluded(second):
    replicas = Replica("a", "Promoted", True, ("db",)), second
    resource = Resource("db", "clone", "promotable", replicas, monitor_interval=15)
    progress = Progress({"db a": "", "db b": ""}, frozenset(), HOSTS, HOSTS)
    return _conclusion(Snapshot({"db": resource}, {}, "a", True), Request("db"), progress)


def test_a_score_that_is_late_gets_one_monitor_to_come_right():
    verdict = concluded(Replica("b", "Unpromoted", False, ("db",), lag="is not known to replicate"))

    assert isinstance(verdict, Wait)
    assert (verdict.patience, verdict.ending.reason) == (17, "replica-lost")
    assert "is not known to replicate" in verdict.ending.message


@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        (Replica(None, "Stopped", False, ("db",)), ("failed", "replica-lost")),
        (Replica("b", "Unpromoted", True, ("db",)), ("restarted", None)),
    ],
)
def test_otherwise_the_end_is_at_once(second, verdict):
    end = concluded(second)

    assert (end.outcome, end.reason) == verdict
