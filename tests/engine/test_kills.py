"""Runs that are cut short, and runs that meet."""

import itertools
import shutil

import pytest

from pcmk_restart.errors import Interrupted
from tests.engine.test_rolls import MANY, SINGLE, colocation, order
from tests.file_cluster import EACH_ONCE, NODES, FileCluster, empty, shape
from tests.files import FIXTURES, until_there_is

long = pytest.mark.long


def sweep(folder, prepare, *arguments, **options):
    """A new cluster for each write of the command, which is killed just after that write."""
    (folder / "first").mkdir()
    start = prepare(FileCluster(folder / "first", empty(stickiness=100)))
    for number in itertools.count(1):
        (own := folder / str(number)).mkdir()
        filed = FileCluster(own, start.path.read_text())
        filed.faults = start.faults
        if filed.run(*arguments, killed_after=number, **options):
            assert number > 3
            return
        print("killed after write", number)
        yield filed, start.configuration()


def is_whole(filed, name, count=3):
    return len(filed.roles(name)) == count


@pytest.mark.parametrize(
    "name",
    [each if each == "app-group" else pytest.param(each, marks=long) for each in MANY + SINGLE],
)
def test_after_a_kill_at_any_write_all_returns_by_itself_and_recover_does_only_the_rest(
    tools, tmp_path, name
):
    count = 3 if name in MANY else 1
    for filed, before in sweep(tmp_path, lambda filed: filed.add(name), "restart", name):
        filed.sleep(1)
        filed.settle()
        filed.sleep(46)
        filed.settle()
        assert is_whole(filed, name, count)
        had_begun = bool(filed.log)
        # Outside a bundle, a promotion erases the start before it, so a step that nobody saw is repeated.
        allowed = [[1] * count, *([[1, 1, 2]] if name == "multi-clone" else [])]

        assert filed.run("recover", on="node-1").code == 0

        starts = sorted(filed.starts(name, "app-fs" if name == "app-group" else None).values())
        assert starts in allowed or not (starts or had_begun)
        assert filed.most_down(name) <= 1
        assert (filed.configuration(), filed.leftovers()) == (before, [])


@pytest.mark.parametrize(
    "name", ["web-clone", *(pytest.param(each, marks=long) for each in ("store-clone", "mq-bundle"))]
)
def test_recover_at_once_after_a_kill_at_any_write_restarts_nothing_twice(tools, tmp_path, name):
    for filed, before in sweep(tmp_path, lambda filed: filed.add(name), "restart", name):
        assert filed.run("recover", on="node-1").code == 0

        assert filed.starts(name) in (EACH_ONCE, {})
        assert filed.most_down(name) <= 1
        assert filed.configuration() == before
        assert filed.leftovers() == []


@pytest.mark.parametrize(
    "name", [*(pytest.param(each, marks=long) for each in ("kv-bundle", "store-clone")), "app-group"]
)
def test_an_expired_edit_changes_no_decision_of_the_scheduler(tools, tmp_path, name):
    def prepare(filed):
        return filed.add(name, "single", *[colocation("single", name, "Promoted")] * (name != "app-group"))

    for filed, _ in sweep(tmp_path, prepare, "restart", name):
        filed.sleep(46)
        (folder := filed.folder / "bare").mkdir()
        bare = FileCluster(folder, filed.path.read_text())
        with bare.editing() as root:
            for each in root.xpath("configuration/*/*[starts-with(@id,'pcmk-restart-')]"):
                each.getparent().remove(each)
        filed.log.clear()
        for each in (filed, bare):
            each.set("node-0", "instance_attributes", standby="on")
            each.settle()
        assert [each[1:5] for each in filed.log] == [each[1:5] for each in bare.log] != []


@pytest.mark.parametrize("dc", NODES[:2], ids=["dc-named", "dc-misnamed"])
@pytest.mark.parametrize("skew", [7200, -7200, 8])
def test_a_ban_lasts_its_usual_time_whatever_the_other_clocks(filed, skew, dc):
    filed.dc, filed.skews = dc, {node: skew for node in NODES if node != dc}
    filed.add("web-clone").run("restart", "web-clone", skew=skew, killed_after=2)

    filed.sleep(19)
    assert is_whole(filed, "web-clone", 2)
    filed.sleep(4)
    assert is_whole(filed, "web-clone")


def test_taking_the_lease_never_revives_a_dead_runs_ban(filed, tmp_path):
    filed.add("web-clone").run("restart", "web-clone", "--strategy", "all-at-once", killed_after=2)
    filed.sleep(1)
    filed.sleep(60)
    filed.log.clear()
    init = until_there_is(over := tmp_path / "over")
    (manifest := tmp_path / "m.yaml").write_text(
        f"services: [{{name: web, resource: web-clone, init: '{init}'}}]"
    )
    caller = filed.spawn("apply", manifest)

    while caller.writes < 3:  # it takes the lease, clears the ban, and renews the lease
        filed.sleep(1)
    over.touch()

    assert caller.ends().code == 0
    assert not filed.actions("web-clone", "stop")


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["switchover", "restart"])
def test_no_renewal_interrupts_a_short_handover_and_a_long_one_keeps_its_lease(filed, command):
    """A write aborts the transition, and Pacemaker repeats its notifications while there is no primary."""
    times = []
    caller = filed.add("store-clone").spawn(
        command, "store-clone", "--timeout", "100", on_write=lambda number: times.append(filed.time)
    )
    while not filed.ours("demote"):
        filed.frozen_until = filed.time + 1  # no transition until we have looked
        filed.sleep(0.5)
        if not filed.ours("demote"):
            filed.settle()
    del times[:-1]
    filed.frozen_until = filed.time + 40
    filed.sleep(39)
    during = list(times)

    assert caller.ends().code == 0
    pauses = [later - earlier for earlier, later in zip(during, during[1:])]
    assert len(pauses) >= 2
    assert all(10 < each < 15 for each in pauses), pauses


def test_renewals_are_as_rare_while_a_replica_waits_for_its_promotion(filed):
    times = []
    filed.add("multi-clone").scores["node-0"] = -1

    filed.run("restart", "multi-clone", "--timeout", "40", on_write=lambda number: times.append(filed.time))

    assert sum(10 < later - earlier < 15 for earlier, later in zip(times, times[1:])) >= 2, times


def test_a_holder_that_stalled_past_the_expiry_does_not_stop_the_replica_again(filed):
    caller = filed.add("web-clone").spawn("restart", "web-clone")
    filed.after_transition = lambda: setattr(caller, "frozen_until", caller.frozen_until or filed.time + 60)

    assert caller.ends().code == 0
    assert filed.starts("web-clone") == EACH_ONCE


def test_a_holder_that_lost_its_lease_stops_acting(filed):
    caller = filed.add("web-clone").spawn("restart", "web-clone")
    filed.after_transition = lambda: setattr(caller, "frozen_until", caller.frozen_until or filed.time + 100)
    filed.sleep(2)

    assert filed.run("restart", "web-clone", "--local", on="node-2").code == 0

    assert caller.ends().verdict == (3, "lease-lost")
    assert filed.starts("web-clone") == {"node-0": 1, "node-2": 1}


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["web-clone", "multi-clone", "kv-bundle"])
@pytest.mark.parametrize("scope", [["--local"], []], ids=["own-replica", "every-replica"])
def test_when_all_nodes_ask_at_once_each_replica_restarts_once(filed, name, scope):
    filed.add(name)

    runs = [each.ends() for each in [filed.spawn("restart", name, *scope, on=node) for node in NODES]]

    assert [each.code for each in runs] == [0, 0, 0]
    assert (filed.starts(name), filed.most_down(name), filed.leftovers()) == (EACH_ONCE, 1, [])
    assert "holds the lease" in runs[1].err


def test_a_signal_lifts_the_ban_and_leaves_the_journal(filed):
    def interrupt(done):
        if done == 2 and not seen:
            seen.append(True)
            raise Interrupted(2)

    seen = []
    ran = filed.add("web-clone").run("restart", "web-clone", on_write=interrupt)

    assert (ran.verdict, filed.ours("down")) == ((130, "interrupted"), [])
    assert "pcmk-restart recover web-clone" in ran.result["message"]
    assert (filed.run("recover").code, filed.starts("web-clone")) == (0, EACH_ONCE)


def test_cancel_ends_a_run_after_its_step_and_leaves_nothing(filed):
    before = filed.add("web-clone").configuration()
    filed.frozen_until = filed.time + 5
    caller = filed.spawn("restart", "web-clone")
    filed.sleep(2)

    assert filed.run("cancel", "web-clone", on="node-1").json["changed"]

    assert caller.ends().verdict == (3, "cancelled")
    assert (filed.starts("web-clone"), filed.configuration(), filed.leftovers()) == (
        {"node-0": 1},
        before,
        [],
    )
    assert filed.run("cancel", "web-clone").result["outcome"] == "unchanged"


def test_recover_leaves_a_live_run_alone(filed):
    filed.add("web-clone").frozen_until = filed.time + 30
    caller = filed.spawn("restart", "web-clone")
    filed.sleep(2)

    assert filed.run("recover", on="node-1").verdict == (0, "in-progress")
    assert caller.ends().code == 0
    assert filed.run("recover", "web-clone").result["outcome"] == "unchanged"


def test_without_the_health_command_of_a_killed_run_recover_only_tidies_up(filed):
    filed.add("web-clone").run("restart", "web-clone", "--health-cmd", "true", killed_after=2)

    refused = filed.run("recover")
    filed.settle()

    assert (refused.verdict, filed.ours("down")) == ((3, "needs-command"), [])
    assert "--health-cmd" in refused.result["message"]
    assert filed.starts("web-clone") == {"node-0": 1}
    assert filed.run("recover", "--health-cmd", "true").code == 0
    assert (filed.starts("web-clone"), filed.leftovers()) == (EACH_ONCE, [])


def test_dead_runs_on_linked_resources_are_recovered_within_one_budget(filed):
    filed.add("web-clone", shape("web-clone", "app-clone"), order("web-clone", "app-clone"))
    filed.set("app-clone", "meta_attributes", interleave="true")
    for name, node in (("app-clone", "node-2"), ("web-clone", "node-0")):
        filed.run("restart", name, on=node, killed_after=2)
        filed.sleep(1)
        filed.sleep(50)
        filed.settle()

    assert filed.run("recover").code == 0

    assert filed.most_down("app-clone") == filed.most_down("web-clone") == 1
    assert (filed.starts("web-clone"), filed.leftovers()) == (EACH_ONCE, [])


def test_after_a_kill_wait_answers_as_it_would_without_us(filed):
    filed.add("single").run("restart", "single", killed_after=2)
    filed.sleep(1)

    assert filed.run("wait", "single").verdict == (0, None)
    filed.set("single", "meta_attributes", target_role="Stopped")
    assert filed.run("wait", "single").verdict == (3, "disabled")
    assert (filed.run("recover").verdict, filed.leftovers()) == ((3, "disabled"), [])


def test_the_records_of_a_deleted_resource_go(filed):
    filed.add("store-clone", "single").run("restart", "store-clone")
    with filed.editing() as root:
        root.find("configuration/resources").remove(root.find(".//clone"))
    assert filed.ours("note", "history")

    filed.run("restart", "single")

    assert not [name for name in filed.ours("note", "history") if "store" in name]


@pytest.mark.sampled
@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("release-137ddcb-*.cib.xml")), ids=lambda path: path.name[16:-8]
)
def test_what_release_137ddcb_left_is_recovered_and_one_roll_clears_its_tokens(tools, tmp_path, path):
    filed = FileCluster(tmp_path)
    shutil.copy(path, filed.path)
    filed.time = filed.born = 2e9  # all its dates are past
    with filed.editing(configuration=False) as root:
        for each in root.iterfind(".//lrm_rsc_op[@op-status='-1']"):  # the action under way then has ended
            each.attrib.update({"op-status": "0", "rc-code": "0", "call-id": "999"})
            each.set("transition-magic", f"0:0;{each.get('transition-key')}")
    filed.settle()
    filed.log.clear()

    assert filed.run("recover").code == (3 if "disabled" in path.name else 0)

    if "disabled" in path.name:  # the operator's word, which pcs wrote into the expired set, holds at last
        assert filed.run("status", "single").json["resources"][0]["state"] == "disabled"
    kept = filed.root.xpath("//nvpair[@name='target-role']/@id | //*[nvpair/@name='target-role']/@id")
    assert filed.leftovers() == (sorted(kept) if "disabled" in path.name else [])
    assert filed.root.xpath("//date_expression") == []
    shown = filed.run("status").json["resources"]
    assert all(filed.most_down(each["id"]) <= 1 or "all-at-once" in path.name for each in shown)
    for name in (each["id"] for each in shown if each["tokens"]):
        filed.log.clear()
        assert filed.run("restart", name).code == 0
        filed.settle()
        assert set(filed.starts(name).values()) == {1}
    assert not filed.ours("token")


@pytest.mark.sampled
@pytest.mark.parametrize(
    "command",
    [
        ("restart", "store-clone"),
        ("update", "store-clone", "edition=2"),
        ("switchover", "store-clone", "--to", "node-1"),
        ("undrain", "node-1"),
    ],
)
def test_a_replica_that_is_lost_while_the_lease_is_given_up_fails_the_run(tools, tmp_path, command):
    def run(name, **options):
        (tmp_path / name).mkdir()
        clusters.append(FileCluster(tmp_path / name).add("store-clone"))
        if command[0] == "undrain":
            clusters[-1].run("drain", "node-1")
            clusters[-1].writes.clear()
        return clusters[-1].run(*command, **options)

    clusters = []
    assert run("whole").code == 0
    last = len(clusters[0].writes) - 1

    ran = run("hit", on_write=lambda done: clusters[1].lose("node-2") if done == last else None)

    assert (ran.verdict, clusters[1].leftovers()) == ((1, "replica-lost"), [])


def test_a_partition_in_which_the_lease_cannot_be_given_up_fails_the_run(filed):
    def cut_off(_):
        if filed.starts("web-clone") != EACH_ONCE:
            return 0
        for node in NODES[1:]:
            filed.lose(node)
        with filed.editing(configuration=False) as root:
            root.set("have-quorum", "0")
        return 1

    assert filed.add("web-clone").run("restart", "web-clone", on_write=cut_off).verdict == (1, "replica-lost")


def test_recover_does_not_take_the_move_that_follows_its_tidying_for_a_loss(filed):
    filed.add("store-clone")
    home = filed.primary("store-clone")
    filed.run("switchover", "store-clone", killed_after=2)
    filed.add(f'<rsc_location id="home" rsc="store-clone" role="Promoted" node="{home}" score="5000"/>')
    assert filed.primary("store-clone") != home

    def demote(_):  # the first half of the way back, which the simulator plays as one transition
        if not filed.ours("demote"):
            with filed.editing(configuration=False) as root:
                for each in root.xpath("status//lrm_rsc_op[@operation='promote']"):
                    each.attrib.update({"operation": "demote", "operation_key": "store_demote_0"})
                for each in root.xpath("status//lrm_rsc_op[@rc-code='8']"):
                    each.getparent().remove(each)

    assert filed.run("recover", on_write=demote).verdict == (0, None)
