"""Plans for many resources: what they keep, how often they ask the scheduler, and what they show."""

import gc
from pathlib import Path

import pytest
from lxml import etree

from lab import scale
from pcmk_restart.api import Cluster
from pcmk_restart.cib import Cib
from pcmk_restart.decide import plan
from pcmk_restart.simulate.pruning import Pruner
from pcmk_restart.system.machine import Machine
from pcmk_restart.system.scheduler import Scheduler
from pcmk_restart.system.tools import Tools

NODES = scale.NODES[:3]


def saved(folder, tops, **options):
    path = Path(folder, "cib.xml")
    path.write_text("".join(scale.cib(tops, NODES, **options)))
    return scale.settled(path)


def scheduler_runs(path, resource):
    events = []
    assert Cluster(str(path), on_event=events.append).restart(resource, dry_run=True).results[0].steps
    return sum(event.text.startswith("crm_simulate") for event in events)


def test_many_resources_without_stickiness_need_at_most_twice_the_scheduler_runs(tools, tmp_path):
    tops = list(scale.virtual_machines(16, NODES))
    loose = scheduler_runs(saved(tmp_path, tops), "vm0")
    assert loose <= 2 * scheduler_runs(saved(tmp_path, tops, stickiness=100), "vm0")


@pytest.mark.sampled
@pytest.mark.parametrize("large", [False, True])
def test_a_plan_for_all_keeps_no_more_cibs_as_it_goes_on(tools, tmp_path, monkeypatch, large):
    monkeypatch.setattr(plan, "_LARGE", 0 if large else 60)
    alive, phases = [], []

    def watch(event):
        if event.kind == "phase":
            phases.append(event.text)
        elif event.text.startswith("crm_mon"):
            alive.append(sum(type(thing) is Cib for thing in gc.get_objects()))

    gc.collect()
    path = saved(tmp_path, list(scale.virtual_machines(5, NODES)), stickiness=100)
    report = Cluster(str(path), on_event=watch).restart(all=True, dry_run=True)

    assert [len(result.steps) for result in report.results] == [1] * 5
    assert max(alive) - alive[0] <= 7
    assert not large or phases[0] == "planning vm0 (1 of 5)"


def test_a_pruned_cib_has_what_is_linked_in_its_order_and_nothing_else(tools, tmp_path):
    root = etree.parse(saved(tmp_path, list(scale.resources(20, NODES)))).getroot()
    sets = '<resource_set id="{0}"><resource_ref id="{1}"/><resource_ref id="{2}"/></resource_set>'
    for name, *members in [("ours", "r14", "r3"), ("theirs", "r5", "r6")]:
        xml = f'<rsc_order id="{name}">{sets.format(f"{name}-set", *members)}</rsc_order>'
        root.find("configuration/constraints").append(etree.fromstring(xml))
    snapshot = Scheduler(Tools(Machine(), print)).snapshot_of(root)
    pruner = Pruner(snapshot, snapshot.cib)

    for name, kept, constraints in [
        ("r3", ["r3", "r14"], ["r3-at", "r14-at", "ours"]),
        ("r11", ["r1", "r11"], ["r11-with", "r11-after"]),
    ]:
        pruned = pruner.without_bystanders(name, all_of_them=True)

        assert pruned.xpath("configuration/resources/*/@id") == kept
        assert pruned.xpath("configuration/constraints/*/@id") == constraints
        assert {unit.partition("-")[0] for unit in pruned.xpath("status//lrm_resource/@id")} == set(kept)
        assert pruned.xpath("status/node_state/@uname") == NODES
