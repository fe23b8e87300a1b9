"""What the end of a run makes of a replica that was ready, and is no longer."""

import pytest
from lxml import etree

from pcmk_restart.cib import parse
from pcmk_restart.decide.procedure import Situation
from pcmk_restart.decide.restart import conclusion
from pcmk_restart.decide.safety import losses
from pcmk_restart.formats import ids
from pcmk_restart.model.progress import Mechanism, Progress
from pcmk_restart.model.request import Request
from pcmk_restart.model.snapshot import Replica, Resource, Snapshot
from pcmk_restart.model.starts import Place
from pcmk_restart.model.verdicts import Wait
from pcmk_restart.reasons import Reason

HOSTS = frozenset("ab")


def _conclusion(*situation):
    return conclusion.of_restart(Situation(*situation))


def concluded(second):
    replicas = Replica("a", "Promoted", True, ("db",)), second
    resource = Resource("db", "clone", "promotable", replicas, monitor_interval=15)
    progress = Progress(
        {Place("db", host): None for host in HOSTS}, frozenset(), HOSTS, HOSTS, made=(Mechanism.BAN,)
    )
    return _conclusion(Snapshot({"db": resource}, {}, "a", True), Request("db"), progress)


def test_a_score_that_is_late_gets_one_monitor_to_come_right():
    verdict = concluded(Replica("b", "Unpromoted", False, ("db",), lag="is not known to replicate"))

    assert isinstance(verdict, Wait)
    assert (verdict.patience, verdict.ending.reason.value) == (17, "replica-lost")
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

    assert (end.outcome.value, end.reason and end.reason.value) == verdict


@pytest.mark.parametrize(
    ("old", "reason"), [("first", None), ("middle", Reason.NO_EFFECT), ("last", Reason.NO_EFFECT)]
)
def test_of_a_group_only_the_members_that_were_restarted_must_have_the_new_definition(old, reason):
    replica = Replica("a", "Started", True, ("first", "middle", "last"), outdated=True)
    mark = f'<instance_attributes id="{ids.of(ids.OLD, "app", "a", old)}"/>'
    resources = f'<resources><group id="app"><primitive id="{old}">{mark}</primitive></group></resources>'
    cib = parse(etree.fromstring(f"<cib><configuration>{resources}</configuration><status/></cib>"), 0)
    snapshot = Snapshot({"app": Resource("app", "group", "plain", (replica,))}, {}, "a", True, cib=cib)
    progress = Progress({}, frozenset(), frozenset("a"), frozenset("a"))

    assert _conclusion(snapshot, Request("app", member="middle", outdated=True), progress).reason == reason


def test_where_a_service_and_a_fence_device_are_lost_together_the_service_is_named():
    def cluster(replica):
        agents = {"fence": "stonith:fence_xvm", "web": "ocf:heartbeat:nginx"}
        resources = {name: Resource(name, "primitive", None, (replica,), agents[name]) for name in agents}
        return Snapshot(resources, {}, "a", True)

    now, before = cluster(Replica(None, "Stopped", False, ())), cluster(Replica("a", "Started", True, ()))

    assert "web lost a replica" in losses.lapsed(now, before, ["fence", "web"]).message
