"""Whole restarts on a cluster in a file."""

import time

import pytest

from pcmk_restart.decide import plan
from pcmk_restart.decide.stages import move
from pcmk_restart.model.sight import Sight
from pcmk_restart.observer import sight
from tests.file_cluster import EACH_ONCE, NODES, FileCluster, empty, shape

MANY = ["proxy-bundle", "mq-bundle", "kv-bundle", "db-bundle", "web-clone", "store-clone", "multi-clone"]
SINGLE = ["volume", "single", "app-group"]


def order(first, then, **more):
    rest = "".join(f' {key.replace("_", "-")}="{value}"' for key, value in more.items())
    return f'<rsc_order id="{first}-{then}" first="{first}" then="{then}"{rest}/>'


def colocation(follower, leader, role=None):
    role = f' with-rsc-role="{role}"' if role else ""
    return (
        f'<rsc_colocation id="{follower}-with-{leader}" rsc="{follower}" with-rsc="{leader}" '
        f'score="INFINITY"{role}/>'
    )


@pytest.mark.parametrize("name", MANY)
def test_each_replica_restarts_once_and_alone_and_nothing_stays(filed, name):
    before = filed.add(name).configuration()

    ran = filed.run("restart", name)

    assert ran.verdict == (0, None)
    assert (filed.starts(name), filed.most_down(name)) == (EACH_ONCE, 1)
    assert set(filed.roles(name)) == set(NODES)
    assert filed.configuration() == before


@pytest.mark.parametrize("name", SINGLE)
def test_a_single_instance_restarts_in_place_even_if_it_would_rather_be_elsewhere(tools, tmp_path, name):
    filed = FileCluster(tmp_path, empty(stickiness=100)).add(name)
    (home,) = filed.roles(name)
    before = filed.add(f'<rsc_location id="mild" rsc="{name}" node="node-2" score="10"/>').configuration()

    ran = filed.run("restart", name)

    assert (ran.verdict, ran.nodes) == ((0, None), [home])
    assert set(filed.starts(name)) == {home} != {"node-2"}
    assert filed.configuration() == before


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["kv-bundle", "store-clone"])
def test_the_primary_goes_last_after_one_switchover(filed, name):
    old = filed.add(name).primary(name)

    ran = filed.run("restart", name, on=old)

    (promotion,) = filed.actions(name, "promote")
    assert (ran.nodes[-1], ran.result["steps"][-1]["switchover"]) == (old, True)
    assert filed.log.index(promotion) < filed.log.index(filed.actions(name, "stop")[-1])
    assert filed.primary(name) == promotion.host != old


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["kv-bundle", "store-clone"])
def test_in_place_no_peer_is_promoted_while_the_primary_is_down(filed, name):
    old = filed.add(name).primary(name)
    filed.scores[old] = 20

    assert filed.run("restart", name, "--node", old, "--primary", "in-place").verdict == (0, None)

    assert [each.host for each in filed.actions(name, "promote")] == [old]


@pytest.mark.parametrize("name", ["db-bundle", "store-clone"])
def test_all_at_once_stops_every_replica_before_it_starts_any(filed, name):
    roles = sorted(filed.add(name).roles(name).values())

    assert filed.run("restart", name, "--strategy", "all-at-once").verdict == (0, None)

    assert [each.operation for each in filed.actions(name, "stop", "start")] == ["stop"] * 3 + ["start"] * 3
    assert sorted(filed.roles(name).values()) == roles


def test_a_larger_budget_is_used_after_the_first_replica(filed):
    filed.add("web-clone").run("restart", "web-clone", "--max-unavailable", "2")

    operations = [each.operation for each in filed.actions("web-clone", "stop", "start")]
    assert operations == ["stop", "start", "stop", "stop", "start", "start"]


@pytest.mark.parametrize("names", [("app-ip", "app-server"), ("app-server", "app-ip")])
def test_two_members_of_a_group_restart_once_each(filed, names):
    filed.add("app-group").run("restart", *names)

    assert [each.unit for each in filed.actions("app-group", "start")] == ["app-ip", "app-server"]


def test_at_stickiness_0_nothing_unrelated_moves(filed):
    others = [f"other-{number}" for number in range(5)]
    filed.add("web-clone", "single", *(shape("single", name) for name in others))

    ran = filed.run("restart", "web-clone", "single")

    assert ran.code == 0
    assert {each.resource for each in filed.log if each.operation == "stop"} == {"web-clone", "single"}
    assert sum(filed.starts("single").values()) == 1


def test_an_address_moves_once_before_its_proxy_stops_and_to_a_proven_replica(tools, tmp_path):
    filed = FileCluster(tmp_path, empty(stickiness="INFINITY"))
    filed.add(
        "proxy-bundle",
        "single",
        colocation("single", "proxy-bundle"),
        order("single", "proxy-bundle", kind="Optional"),
    )
    (home,) = filed.roles("single")

    ran = filed.run("restart", "proxy-bundle", on=home)

    (arrival,) = filed.actions("single", "start")
    assert ran.nodes[-1] == home != arrival.host
    assert arrival.time < filed.actions("proxy-bundle", "stop")[-1].time
    assert ran.result["steps"][-1]["collateral"] == [
        {"resource": "single", "effect": "move", "nodes": [home]}
    ]


def test_of_several_addresses_only_those_of_the_emptiest_node_move_twice(tools, tmp_path):
    filed = FileCluster(tmp_path, empty(stickiness=1000))
    homes = {"a": "node-0", "b": "node-0", "c": "node-1", "d": "node-1", "e": "node-2"}
    for name, node in homes.items():
        place = f'<rsc_location id="{name}-home" rsc="{name}" node="{node}" score="10"/>'
        filed.add(shape("single", name), place, settle=False)
    filed.add("web-clone", *(colocation(name, "web-clone") for name in homes))

    assert filed.run("restart", "web-clone").nodes[0] == "node-2"

    assert {name: len(filed.actions(name, "start")) for name in homes} == {**dict.fromkeys(homes, 1), "e": 2}


def test_a_dependent_that_restarts_in_the_wake_of_its_leader_is_not_restarted_again(filed):
    filed.add(shape("web-clone", "app-clone"), "web-clone", order("web-clone", "app-clone"))
    filed.set("app-clone", "meta_attributes", interleave="true")

    plan, ran = (filed.run("restart", "--all", *mode).json["results"] for mode in (["--dry-run"], []))

    for results, done in ((plan, "planned"), (ran, "restarted")):
        assert [(each["resource"], each["outcome"]) for each in results] == [
            ("web-clone", done),
            ("app-clone", "unchanged"),
        ]
    assert filed.starts("app-clone") == filed.starts("web-clone") == EACH_ONCE


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "unit"), [("web-clone", "web"), ("mq-bundle", "mq"), ("proxy-bundle", "proxy-bundle-podman-0")]
)
def test_a_failed_start_ends_the_roll_and_the_next_run_recovers_it_first(filed, name, unit):
    before = filed.add(name).configuration()
    filed.fail(unit, "start", "node-0")

    failed = filed.run("restart", name)

    assert failed.verdict == (1, "replica-failed")
    assert {each.host for each in filed.actions(name, "stop")} == {"node-0"}
    assert filed.configuration() == before

    filed.settle()
    filed.faults.clear()
    filed.log.clear()
    mended = filed.run("restart", name, on="node-2")

    assert (mended.code, mended.nodes[0], filed.starts(name)) == (0, "node-0", EACH_ONCE)


def keep_only_the_fail_count(filed):
    with filed.editing(configuration=False) as root:
        for entry in root.xpath("//lrm_rsc_op[@operation='start' and @rc-code!='0']"):
            entry.getparent().remove(entry)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "unit"), [("web-clone", "web"), ("store-clone", "store"), ("mq-bundle", "mq")]
)
def test_a_replica_that_only_its_fail_count_keeps_stopped_is_recovered(filed, name, unit):
    filed.add(name).fail(unit, "start", "node-0")
    assert filed.run("restart", name).code == 1
    filed.settle()
    keep_only_the_fail_count(filed)
    filed.faults.clear()
    filed.log.clear()

    shown = filed.run("status", name).json["resources"][0]
    mended = filed.run("restart", name, on="node-2")

    (failure,) = filter(None, (each["failure"] for each in shown["replicas"]))
    assert (shown["state"], failure["node"]) == ("failed", "node-0")
    assert "fail count" in failure["cause"]
    assert (mended.code, mended.nodes[0], filed.starts(name)) == (0, "node-0", EACH_ONCE)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("web-clone", "web"),
        ("app-group", "app-fs"),
        ("mq-bundle", "mq-bundle-podman-0"),
        ("mq-bundle", "mq"),
    ],
)
def test_no_start_can_race_with_a_cleanup(filed, name, unit):
    filed.add(name)
    for node in NODES[: 3 if name == "app-group" else 1]:
        filed.fail(unit, "start", node)
    assert filed.run("restart", name).code == 1
    filed.settle()
    filed.faults.clear()
    filed.writes.clear()
    bans = []

    run = filed.run("restart", name, on_write=lambda _: bans.append(filed.ours("down")))

    assert run.code == 0
    assert all(ban for ban, write in zip(bans, filed.writes) if write == "--cleanup")
    assert "--cleanup" in filed.writes or unit == "mq"  # a guest's failures go with it


def test_a_start_that_leaves_only_a_fail_count_ends_the_run_with_that_cause(filed):
    filed.add("web-clone").fail("web", "start", "node-0")
    assert filed.run("restart", "web-clone").code == 1
    filed.settle()
    filed.log.clear()
    filed.after_transition = lambda: keep_only_the_fail_count(filed)

    run = filed.run("restart", "web-clone")

    assert (run.code, filed.starts("web-clone")) == (1, {"node-0": 1})
    assert "has a fail count on node-0" in run.result["message"]


def test_a_node_that_is_lost_in_mid_step_ends_the_run(filed):
    filed.add("web-clone")
    filed.after_transition = lambda: filed.lose("node-1")

    assert filed.run("restart", "web-clone", on="node-1").verdict == (1, "node-unavailable")
    assert not filed.leftovers()


def test_a_step_that_takes_too_long_times_out_and_lets_the_replica_return(filed):
    filed.add("web-clone").frozen_until = filed.time + 100

    assert filed.run("restart", "web-clone", "--timeout", "30").verdict == (4, "timeout")
    assert not filed.leftovers()


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["kv-bundle", "web-clone"])
@pytest.mark.parametrize(("monitored", "code"), [("21:dc", 0), ("18:dc", 4), ("21:another", 4)])
def test_an_action_whose_result_was_lost_is_over_once_a_later_transition_has_monitored(
    filed, name, monitored, code
):
    """A partition can cost the CIB a result, and Pacemaker then shows the action as under way for good."""
    with filed.add(name).editing(configuration=False) as root:
        last = root.xpath("status//lrm_rsc_op[@id='kv_last_0' and @operation='promote' or @id='web_last_0']")[
            0
        ]
        last.attrib.update(
            {"op-status": "-1", "rc-code": "193", "call-id": "-1", "transition-key": "1:19:0:dc"}
        )
        last.set("transition-magic", "-1:193;1:19:0:dc")
        (monitor,) = last.xpath("../*[@interval!='0']")
        number, dc = monitored.split(":")
        monitor.set("transition-key", f"2:{number}:{monitor.get('rc-code')}:{dc}")
    filed.frozen_until = filed.time + 100

    assert filed.run("wait", name, "--timeout", "5").code == code


@pytest.mark.parametrize(
    ("name", "unit", "operation", "role"),
    [
        ("web-clone", "web", "start", "Starting"),
        ("store-clone", "store", "promote", "Promoting"),
        ("kv-bundle", "kv-bundle-1", "start", "Starting"),
    ],
)
def test_a_monitor_that_stays_pending_hides_no_later_action(filed, name, unit, operation, role):
    """A monitor whose first run fails stays pending, and crm_mon shows only one pending action."""
    with filed.add(name).editing(configuration=False) as root:
        (last,) = root.xpath(f"status/*[@uname='node-1']//lrm_rsc_op[@id='{unit}_last_0']")
        last.attrib.update({"operation": operation, "operation_key": f"{unit}_{operation}_0"})
        for number, entry in enumerate([*last.xpath("../*[@interval!='0']"), last], 90):
            key = f"1:{number}:0:dc"
            entry.attrib.update({"op-status": "-1", "rc-code": "193", "call-id": "-1"})
            entry.attrib.update({"transition-key": key, "transition-magic": f"-1:193;{key}"})
    filed.frozen_until = filed.time + 100

    replicas = filed.run("status", name).json["resources"][0]["replicas"]

    assert [(each["node"], each["role"]) for each in replicas if not each["ready"]] == [("node-1", role)]


@pytest.mark.parametrize("code", [0, 106], ids=["3.0", "2.1"])
def test_nothing_is_written_once_the_controller_has_lost_quorum_though_the_cib_still_shows_it(filed, code):
    """The CIB of a node that is cut off learns of it only after the node has elected itself."""
    filed.add("web-clone").programs["crm_node"] = lambda node, arguments: (code, "0\n")

    assert (filed.run("restart", "web-clone", "--timeout", "5").code, filed.writes) == (4, [])


def test_a_dc_that_is_idle_for_its_transition_delay_is_waited_for(filed):
    with filed.add("web-clone").editing() as root:
        properties = root.find("configuration/crm_config/cluster_property_set")
        properties.append(root.makeelement("nvpair", id="delay", name="transition-delay", value="11s"))
    filed.programs["crmadmin"] = lambda node, arguments: (0, "S_IDLE")
    filed.frozen_until = filed.time + 11

    assert filed.run("restart", "web-clone", "--local", "--min-healthy=0").verdict == (0, None)


@pytest.mark.parametrize("dc", NODES[:2], ids=["dc-named", "dc-misnamed"])
def test_a_ban_that_someone_has_removed_is_noticed(filed, dc):
    filed.dc = dc
    filed.add("web-clone").frozen_until = filed.time + 3
    caller = filed.spawn("restart", "web-clone")
    filed.sleep(2)
    with filed.editing() as root:
        root.find("configuration/constraints")[:] = []

    assert caller.ends().verdict == (1, "no-effect")


@pytest.mark.parametrize("host", NODES[:2], ids=["first", "later"])
def test_a_step_is_not_begun_if_the_cluster_has_changed_while_it_was_decided(filed, monkeypatch, host):
    def decide(*arguments, real=plan.decide):
        step = real(*arguments)
        if getattr(step, "hosts", None) == (host,) and filed.ours("run"):
            filed.lose("node-2")
        return step

    monkeypatch.setattr(plan, "decide", decide)

    assert filed.add("web-clone").run("restart", "web-clone").verdict == (3, "would-exceed-unavailable")
    assert host not in filed.starts("web-clone")


def shut_down(filed, node):
    with filed.editing(configuration=False) as root:
        filed.set_transient(root, node, {"shutdown": 1})


LEAVING = {
    "lost": FileCluster.lose,
    "shutdown": shut_down,
    "standby": lambda filed, node: filed.set(node, "instance_attributes", standby="on"),
    "ban": lambda filed, node: filed.add(
        f'<rsc_location id="off" rsc="store-clone" node="{node}" score="-INFINITY"/>', settle=False
    ),
}


@pytest.mark.parametrize("how", LEAVING)
@pytest.mark.parametrize(
    "command", [("restart", "store-clone", "--node", "node-0"), ("drain", "node-0")], ids=["restart", "drain"]
)
def test_an_old_primary_is_not_stopped_if_a_peer_leaves_after_the_switchover(
    filed, monkeypatch, command, how
):
    left = []

    def verify(context, real=move.about_new_primaries):
        if not left and filed.actions("store-clone", "promote"):
            left.extend({"node-1", "node-2"} - {filed.primary("store-clone")})
            LEAVING[how](filed, *left)
            filed.frozen_until = filed.time + 3  # as behind a dependent that is slow to stop
        return real(context)

    monkeypatch.setattr(move, "about_new_primaries", verify)

    ran = filed.add("store-clone").run(*command, "--min-healthy=0")

    assert left
    assert "node-0" not in [stop.host for stop in filed.actions("store-clone", "stop")]
    assert ran.verdict == (3, "would-exceed-unavailable")


def test_the_write_that_lifts_a_ban_is_tried_again(filed):
    filed.add("web-clone")
    refusals = [0, 1, 1, 1]

    ran = filed.run("restart", "web-clone", on_write=lambda done: refusals.pop() if done == 2 else 0)

    assert (ran.verdict, refusals, filed.starts("web-clone")) == ((0, None), [], EACH_ONCE)


@pytest.mark.parametrize(("command", "is_advised"), [("restart", True), ("recover", False)])
def test_a_longer_timeout_is_advised_only_where_that_option_bounds_the_wait(filed, command, is_advised):
    filed.add("web-clone").run("restart", "web-clone", killed_after=1)

    ran = filed.run(command, "web-clone", on_write=lambda done: 1)

    assert (ran.verdict, "--timeout" in ran.result["message"]) == ((4, "timeout"), is_advised)


def test_in_parallel_the_writes_do_not_grow_with_the_number_of_resources(tools, tmp_path, monkeypatch):
    def slowly(machine, snapshot, resource, node):
        """On a busy machine, a look at one resource takes longer than that at the others'."""
        time.sleep(0.4 * (resource.id == "c1-clone"))
        return Sight()

    monkeypatch.setattr(sight, "of", slowly)

    def writes(count):
        names = [f"c{number}-clone" for number in range(count)]
        (folder := tmp_path / str(count)).mkdir()
        filed = FileCluster(folder).add(*(shape("web-clone", name) for name in names))
        assert filed.run("restart", *names, "--parallel").code == 0
        assert all(filed.starts(name) == EACH_ONCE for name in names)
        return len(filed.writes)

    assert writes(6) == writes(1)


@pytest.mark.long
@pytest.mark.parametrize("named", [("volume",), ("volume", "single", "app-group")])
def test_at_stickiness_0_steps_side_by_side_move_nothing_either(filed, named):
    names = ["proxy-bundle", "web-clone", "multi-clone", *named]
    for name in ("proxy-bundle", "volume", "web-clone", "multi-clone", "app-group", "single"):
        filed.add(name)
    homes = {name: filed.roles(name) for name in ("volume", "single", "app-group")}

    assert filed.run("restart", *names, "--parallel", "--min-healthy", "0").code == 0

    for name, home in homes.items():
        starts = filed.starts(name, "app-fs" if name == "app-group" else None)
        assert starts == dict.fromkeys(home if name in named else (), 1), name


@pytest.mark.sampled
@pytest.mark.parametrize("stickiness", [None, "100", "INFINITY"])
def test_the_address_moves_first_though_a_free_node_could_take_its_replica(tools, tmp_path, stickiness):
    cluster = FileCluster(tmp_path, empty(stickiness=stickiness))
    follows = '<rsc_colocation id="with" rsc="single" with-rsc="proxy-bundle" score="INFINITY"/>'
    cluster.add(shape("proxy-bundle", nodes=NODES[:2]), "single", follows)
    hosts, (home,) = set(cluster.roles("proxy-bundle")), cluster.roles("single")

    assert cluster.run("restart", "proxy-bundle").code == 0

    stops = [(each.resource, each.host) for each in cluster.log if each.operation in ("stop", "start")]
    arrival = stops.index(("single", min(hosts - {home})))
    assert arrival < stops.index(("proxy-bundle", home))
    assert (cluster.starts("proxy-bundle"), set(cluster.roles("proxy-bundle"))) == (
        dict.fromkeys(hosts, 1),
        hosts,
    )


def rejected_by_a_health_command(filed, name):
    """The command fails from the first restart on."""
    filed.add(name)
    broken = filed.folder / "broken"
    filed.after_transition = lambda: filed.actions(name, "stop") and broken.touch()
    assert filed.run("restart", name, f"--health-cmd=test ! -e {broken}", "--timeout=10").verdict == (
        1,
        "unhealthy",
    )
    assert state(filed, name) != "ready"
    filed.after_transition = lambda: None
    broken.unlink()


def state(filed, name):
    return filed.run("status", name).json["resources"][0]["state"]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "service"), [("app-group", "app-server"), ("mq-bundle", "mq"), ("db-bundle", "db")]
)
def test_a_rejection_ends_when_the_service_starts_anew_though_its_first_part_runs_on(filed, name, service):
    rejected_by_a_health_command(filed, name)

    for role in ("Stopped", None):
        filed.set(service, "meta_attributes", target_role=role)
        filed.settle()

    assert state(filed, name) == "ready"


def test_a_rejected_group_can_be_restarted_from_a_later_member(filed):
    rejected_by_a_health_command(filed, "app-group")

    assert filed.run("restart", "app-ip", "--min-healthy=0").code == 0
    assert state(filed, "app-group") == "ready"


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["update", "push"])
def test_a_rejected_replica_that_serves_again_does_not_hold_up_a_change(filed, command):
    rejected_by_a_health_command(filed, "web-clone")
    file = filed.folder / "edited.xml"
    ban = '<rsc_location id="off" rsc="web-clone" node="node-1" score="-INFINITY"/>'
    file.write_text(filed.path.read_text().replace("<constraints/>", f"<constraints>{ban}</constraints>"))
    change = {"update": ("web-clone", "edition=2"), "push": (file, "--override=would-stop")}[command]

    ran = filed.run(command, *change, "--health-cmd=true", "--min-healthy=0")

    assert "serves again, so its failure is struck out" in ran.err.partition("definition: ")[0]
    assert ran.code == 0
