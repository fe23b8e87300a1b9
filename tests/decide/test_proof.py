"""What counts as a restart. crm_simulate plays Pacemaker's part."""

from pathlib import Path

import pytest
from lxml import etree

from pcmk_restart import wait
from pcmk_restart.decide import plan
from pcmk_restart.engine import scheduler
from pcmk_restart.model import edits
from pcmk_restart.model.request import Progress, Request
from pcmk_restart.model.verdicts import End, Wait
from pcmk_restart.system.saved import Saved

HEALTHY = Path(__file__).parents[2] / "fixtures" / "cib" / "healthy.cib.xml"
REQUEST = Request("proxy-bundle", ("controller-1",))


class Restart:
    """One replica's restart, from the look before the write."""

    def __init__(self, folder):
        self.file, self.pacemaker = folder / "cib.xml", Saved(str(HEALTHY), None)
        self.before = self.pacemaker.look()
        self.progress = Progress.begin(self.before, REQUEST)
        self.step = self.decide(self.before)
        self.root = etree.parse(str(HEALTHY)).getroot()
        resource = self.before.resources[REQUEST.resource]
        token = edits.for_step(self.before.cib, resource, REQUEST, self.step, "new", 0)
        edits.combined(token, scheduler.configuration(self.root))

    def look(self):
        self.file.write_bytes(etree.tostring(self.root))
        snapshot = Saved(str(self.file), None).look()
        self.progress = self.progress.observe(snapshot, REQUEST)
        return snapshot

    def decide(self, snapshot):
        predictor = scheduler.Scheduler(self.pacemaker, snapshot)
        return plan.decide(snapshot, REQUEST, self.progress, lambda step: predictor.predict(REQUEST, step))

    def judge(self):
        snapshot = self.look()
        return wait.judge(snapshot, REQUEST, self.progress, self.step, self.before)

    def last_operation(self):
        unit = self.step.replicas[0].container
        return self.root.find(f"status/node_state[@uname='controller-1']//lrm_rsc_op[@id='{unit}_last_0']")


@pytest.fixture
def restart(tools, tmp_path):
    return Restart(tmp_path)


def test_the_old_healthy_state_just_after_the_write_is_not_success(restart):
    assert restart.look().resources[REQUEST.resource].state == "ready"
    assert restart.judge() == Wait("stopping")


def test_a_restart_quicker_than_one_look_is_seen(restart):
    restart.root = restart.pacemaker.simulate(restart.root, execute=True)[1]

    verdict = restart.judge()

    assert [replica.host for replica in verdict.replicas] == ["controller-1"]


def test_a_probe_is_not_a_start(restart):
    entry = restart.last_operation()
    entry.set("operation", "monitor")
    entry.set("transition-key", "9:99:7:52cb7a1c-a467-4f20-8e85-f8e68f950230")

    assert restart.judge() == Wait("stopping")


def test_a_token_that_is_not_yet_acted_on_counts_as_a_replica_down(restart):
    snapshot, other = restart.look(), Request(REQUEST.resource, ("controller-2",))
    predictor = scheduler.Scheduler(restart.pacemaker, snapshot)

    verdict = plan.decide(
        snapshot, other, Progress.begin(snapshot, other), lambda s: predictor.predict(other, s)
    )

    assert verdict == Wait("proxy-bundle is about to stop on controller-1")


def test_history_that_is_missing_during_an_election_is_not_a_stop(restart):
    whole = etree.tostring(restart.root)
    del restart.root.attrib["dc-uuid"]
    for state in restart.root.iterfind("status/node_state"):
        state[:] = []

    assert not isinstance(restart.judge(), (End, wait.Proven))

    restart.root = etree.fromstring(whole)
    assert restart.judge() == Wait("stopping")
