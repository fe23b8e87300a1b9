"""Whenever a change of a definition is killed, and with no `recover`, the cluster is soon itself again."""

from itertools import groupby

import pytest
from lxml import etree

from tests.engine.test_definitions import MOUNT, editing, manifest, outdated, value, values, with_edition
from tests.engine.test_kills import sweep
from tests.engine.test_rolls import colocation, order
from tests.file_cluster import EACH_ONCE, NODES, FileCluster, _tool, empty, shape
from tests.files import until_there_is

long = pytest.mark.long


def as_tripleo_places(name):
    test = '<expression id="role" attribute="#kind" operation="eq" value="cluster"/>'
    rule = f'<rule id="role-rule" score="0">{test}</rule>'
    return f'<rsc_location id="placed" rsc="{name}" resource-discovery="exclusive">{rule}</rsc_location>'


def wait(filed, seconds):
    for _ in range(seconds):
        filed.sleep(1)
    filed.settle()


def states(filed):
    return {resource["state"] for resource in filed.run("status").json["resources"]}


def assert_recovered_by_itself(filed, name, is_changed):
    """Each replica is either on the new definition or listed as outdated, and none was down with another."""
    wait(filed, 24)
    restarted = set(filed.starts(name))
    assert (states(filed), filed.most_down(name) <= 1) == ({"ready"}, True)
    assert outdated(filed, name) == (set(NODES) - restarted if is_changed else set())


@pytest.mark.parametrize(
    ("name", "constraints"),
    [
        ("proxy-bundle", []),
        pytest.param("mq-bundle", [], marks=long),
        pytest.param("mq-bundle", [as_tripleo_places("mq-bundle")], marks=long),
    ],
    ids=["plain", "with-agent", "exclusive"],
)
def test_a_kill_at_any_write_of_a_new_mount_restarts_nothing(tools, tmp_path, name, constraints):
    def prepare(filed):
        return filed.add(name, "single", colocation("single", name), *constraints)

    for filed, _ in sweep(tmp_path, prepare, "update", name, *MOUNT):
        has_begun_to_roll = filed.ours("down", "pin")
        assert_recovered_by_itself(filed, name, bool(filed.ours("mount")))
        if has_begun_to_roll:
            break
        assert not [action for action in filed.log if action.operation in ("stop", "start")]


INITS = {
    "options": ("proxy-bundle", '<bundle id="proxy-bundle"><podman options="-t"/></bundle>'),
    "inner": ("mq-bundle", "mq"),
    "clone": ("web-clone", "web"),
}


@long
@pytest.mark.parametrize("what", INITS)
def test_a_kill_at_any_write_around_an_init_command_restarts_nothing(tools, tmp_path, what):
    name, xml = INITS[what]
    if "<" not in xml:
        pair = '<nvpair id="added" name="edition" value="2"/>'
        holder = f'<instance_attributes id="{xml}-instance_attributes">{pair}</instance_attributes>'
        xml = f'<primitive id="{xml}">{holder}</primitive>'
    start = FileCluster(tmp_path, empty(stickiness=100)).add(name).path.read_text()
    for number in range(1, 40):
        (folder := tmp_path / str(number)).mkdir()
        filed = FileCluster(folder, start)
        path = manifest(filed, resource=name, init={"command": editing(filed, xml), "roll": True})
        assert filed.run("apply", path, killed_after=number) is None
        if filed.ours("down"):
            break
        is_changed = value(filed) == ["2"] or filed.root.xpath("//podman[@options='-t']")
        assert_recovered_by_itself(filed, name, is_changed)
        assert not filed.starts(name)
    assert number > 6


def killed_once_written(filed, name, *arguments):
    def die(_):
        caller.is_dead = bool(filed.ours("mount"))
        return 105 if caller.is_dead else None

    caller = filed.spawn("update", name, *MOUNT, *arguments, on_write=die)
    assert caller.ends() is None


def test_an_address_fails_over_when_its_node_dies_with_the_run(filed):
    filed.add("proxy-bundle", "single", colocation("single", "proxy-bundle"))
    assert list(filed.roles("single")) == ["node-0"]
    killed_once_written(filed, "proxy-bundle")
    filed.lose("node-0")
    filed._found = {found for found in filed._found if found[1] != "node-0"}

    wait(filed, 23)

    assert set(filed.roles("single")) - {"node-0"}
    assert (filed.starts("proxy-bundle"), outdated(filed, "proxy-bundle")) == ({}, {"node-1", "node-2"})


def if_shut_down(filed, node="node-1"):
    """Whether Pacemaker would now let the node leave, and whether it would stop its container."""
    root = filed.root
    filed.set_transient(root, node, {"shutdown": 1})
    played, _ = filed._transition(root, [])
    stops = any("-podman-" in a.unit and (a.operation, a.host) == ("stop", node) for _, a in played)
    return "do_shutdown" in (filed.folder / "graph.xml").read_text(), stops


WAITS, LEAVES_CLEANLY = (False, False), (True, True)


@pytest.mark.parametrize(
    ("name", "by"),
    [
        ("proxy-bundle", "update"),
        pytest.param("kv-bundle", "update", marks=long),
        pytest.param("kv-bundle", "init", marks=long),
    ],
)
def test_at_no_write_of_a_hold_would_a_node_shut_down_and_leave_its_container_running(filed, name, by):
    seen = []

    def look(_):
        if not filed.ours("down", "pin", "demote") and not filed.starts(name):
            seen.append(if_shut_down(filed))

    path = manifest(filed.add(name), resource=name, init={"command": "true", "roll": True})
    command = ("apply", path) if by == "init" else ("update", name, *MOUNT)

    assert (filed.run(*command, on_write=look).code, filed.leftovers()) == (0, [])
    assert [outcome for outcome, _ in groupby(seen)] == [LEAVES_CLEANLY, WAITS, LEAVES_CLEANLY]


def test_a_shutdown_goes_on_when_the_hold_of_a_killed_run_expires(filed):
    killed_once_written(filed.add("proxy-bundle"), "proxy-bundle")
    seen = []

    for _ in range(23):
        filed.sleep(2)
        seen.append(if_shut_down(filed))

    assert [outcome for outcome, _ in groupby(seen)] == [WAITS, LEAVES_CLEANLY]


def test_recover_tidies_the_status_section_after_a_configuration_from_before_the_hold_is_restored(filed):
    backup = filed.add("proxy-bundle").root.find("configuration")
    killed_once_written(filed, "proxy-bundle")
    with filed.editing() as root:
        root.replace(root.find("configuration"), backup)
    assert not filed.root.xpath("status//@id-ref")  # crm_verify fails on a reference to nothing
    wait(filed, 45)

    assert (if_shut_down(filed), bool(filed.leftovers())) == (LEAVES_CLEANLY, True)
    assert (filed.run("recover").code, filed.leftovers()) == (0, [])


def test_no_guest_has_a_monitor_left_when_it_goes_into_maintenance(filed):
    """If its host were lost then, Pacemaker would wait minutes for that monitor to be cancelled."""
    monitors = "status/node_state[starts-with(@uname,'mq-bundle-')]//lrm_rsc_op[@interval!='0']"
    seen = []

    def look(_):
        if filed.root.xpath("//bundle/meta_attributes[rule]"):
            seen.append(filed.root.xpath(monitors))
            caller.is_dead = True

    assert filed.add("mq-bundle").root.xpath(monitors)
    caller = filed.spawn("update", "mq-bundle", *MOUNT, on_write=look)

    assert (caller.ends(), seen) == (None, [[]])
    wait(filed, 24)
    assert (len(filed.root.xpath(monitors)), filed.starts("mq-bundle")) == (3, {})


@long
def test_no_part_of_the_hold_inside_a_bundle_is_a_reference_which_pacemaker_3_would_not_resolve(filed):
    filed.add("mq-bundle", settle=False).set("mq", "meta_attributes", **{"is-managed": "true"})
    killed_once_written(filed.add(), "mq-bundle")

    pairs = filed.root.xpath("//bundle/primitive/meta_attributes[rule]/nvpair")

    assert {pair.get("name") for pair in pairs} == {"maintenance", "is-managed"}


def test_an_init_command_meets_no_reference_to_a_pair_on_which_an_old_pcs_would_crash(filed):
    seen = filed.add("proxy-bundle").folder / "seen.xml"
    init = {"command": ["cp", str(filed.path), str(seen)], "roll": True}

    assert filed.run("apply", manifest(filed, resource="proxy-bundle", init=init)).code == 0

    pairs = etree.parse(seen).xpath("//bundle/meta_attributes[rule]/nvpair")
    assert [pair.get("name") for pair in pairs] == ["is-managed"]


def test_a_node_that_is_lost_while_monitors_are_paused_is_not_taken_for_a_lost_hold(filed):
    def lose_a_node():
        filed.after_transition = lambda: None
        filed.lose("node-2")

    filed.add("mq-bundle").after_transition = lose_a_node

    ran = filed.run("update", "mq-bundle", *MOUNT)

    assert (ran.verdict, filed.ours("hold"), filed.starts("mq-bundle")) == (
        (3, "would-exceed-unavailable"),
        [],
        {},
    )


@pytest.mark.parametrize("pause", [0, pytest.param(30, marks=long)], ids=["in-force", "expired"])
def test_recover_finishes_the_change_and_leaves_nothing(filed, pause):
    killed_once_written(filed.add("proxy-bundle"), "proxy-bundle")
    wait(filed, pause)

    assert filed.run("recover", on="node-1").code == 0

    assert (filed.starts("proxy-bundle"), filed.most_down("proxy-bundle")) == (EACH_ONCE, 1)
    assert (filed.leftovers(), filed.root.xpath("//bundle/meta_attributes")) == ([], [])


def test_the_operator_can_unmanage_a_resource_that_has_an_expired_hold(filed):
    killed_once_written(filed.add("proxy-bundle", "single", order("proxy-bundle", "single")), "proxy-bundle")
    wait(filed, 24)

    setting = "--resource=single", "--meta", "--set-parameter=is-managed", "--parameter-value=false"
    assert _tool(["crm_resource", *setting], CIB_file=str(filed.path)).returncode == 0

    assert filed.run("status", "single").json["resources"][0]["state"] == "unmanaged"


def test_what_has_no_stickiness_stays_while_the_replicas_are_forgotten(filed):
    filed.add("volume").add(*(shape("single", f"idle-{number}") for number in range(4)))

    killed_once_written(filed, "volume")
    wait(filed, 24)

    assert not [action for action in filed.log if action.operation in ("stop", "start")]


def test_the_definition_is_not_written_once_a_probe_has_recorded_the_old_one(filed, monkeypatch):
    answer, history = (
        filed.add("proxy-bundle").answer,
        filed.root.find("status/node_state[@uname='node-1']/lrm"),
    )
    returned = []

    def bring_history_back(node, argv, data, env):
        if "--patch" in argv and not returned:
            returned.append(len(filed.writes))
            with filed.editing(configuration=False) as root:
                state = root.find("status/node_state[@uname='node-1']")
                state.replace(state.find("lrm"), history)
        return answer(node, argv, data, env)

    monkeypatch.setattr(filed, "answer", bring_history_back)

    assert filed.run("update", "proxy-bundle", *MOUNT).code == 0
    assert "--refresh" in filed.writes[returned[0] :]
    assert filed.writes.count("--patch") == 2
    assert (filed.starts("proxy-bundle"), filed.most_down("proxy-bundle")) == (EACH_ONCE, 1)


def test_the_definition_is_written_though_the_status_section_keeps_changing(filed, monkeypatch):
    answer = filed.add("proxy-bundle").answer

    def change_the_status_first(node, argv, data, env):
        if "--patch" in argv and filed.writes.count("--patch") < 12:
            with filed.editing(configuration=False):
                pass
        return answer(node, argv, data, env)

    monkeypatch.setattr(filed, "answer", change_the_status_first)

    assert filed.run("update", "proxy-bundle", *MOUNT).code == 0
    assert filed.writes.count("--patch") == 13
    assert (filed.starts("proxy-bundle"), filed.most_down("proxy-bundle")) == (EACH_ONCE, 1)


@pytest.mark.parametrize(("value", "placed"), [("true", [as_tripleo_places("proxy-bundle")]), ("false", [])])
def test_a_cluster_whose_probes_cannot_be_steered_is_refused_before_any_write(filed, value, placed):
    with filed.add("proxy-bundle", *placed).editing() as root:
        options = root.find("configuration/crm_config/cluster_property_set")
        etree.SubElement(options, "nvpair", id="probes", name="enable-startup-probes", value=value)

    ran = filed.run("update", "proxy-bundle", *MOUNT)

    assert (ran.verdict, filed.writes) == ((3, "cannot-absorb"), [])
    assert "enable-startup-probes" in ran.result["message"]


def test_an_init_command_is_stopped_when_a_node_is_lost_and_the_address_fails_over(filed, tmp_path):
    filed.add("proxy-bundle", "single", colocation("single", "proxy-bundle"))
    path = manifest(filed, resource="proxy-bundle", init={"command": ["sleep", "600"], "roll": True})
    caller = filed.spawn("apply", path, on="node-1")
    filed.sleep(3)
    assert filed.ours("hold")
    filed.lose("node-0")
    filed._found = {found for found in filed._found if found[1] != "node-0"}
    lost_at = filed.time

    ran = caller.ends()

    filed.settle()
    assert (ran.verdict, filed.leftovers()) == ((1, "init-failed"), [])
    assert filed.actions("single", "start")[0].time - lost_at < 10


@pytest.mark.parametrize("name", ["web-clone", pytest.param("mq-bundle", marks=long)])
def test_a_value_that_the_operator_sets_after_an_interrupted_update_reaches_every_replica(filed, name):
    unit = name.partition("-")[0]
    with_edition(filed, name).run("update", name, "edition=2", killed_after=3)
    assert filed.ours("old")
    wait(filed, 24)

    filed.set(unit, "instance_attributes", edition="3")
    filed.settle()

    assert (values(filed, name, "start"), outdated(filed, name)) == (["3"] * 3, set())
    assert filed.run("recover").code == 0
    assert (value(filed), filed.leftovers(), filed.starts(name)) == (["3"], [], EACH_ONCE)


@pytest.mark.parametrize(
    "rival",
    [("update", "mq-bundle", *MOUNT), pytest.param(("drain", "node-2"), marks=long)],
    ids=["update", "drain"],
)
def test_others_wait_for_a_hold_that_bans_all_probes(filed, tmp_path, rival):
    """All is unmanaged then: a change would seem to restart nothing, and a drain would overlook replicas."""
    filed.add("proxy-bundle", "mq-bundle", as_tripleo_places("proxy-bundle"))
    init = {"command": until_there_is(over := tmp_path / "over"), "roll": True}
    holder = filed.spawn("apply", manifest(filed, resource="proxy-bundle", init=init))
    filed.sleep(3)
    assert filed.root.xpath("//nvpair[@name='enable-startup-probes']")

    other = filed.spawn(*rival, on="node-1")
    filed.sleep(8)
    early_writes = other.writes
    over.touch()

    assert (holder.ends().code, other.ends().code, filed.starts("proxy-bundle")) == (0, 0, {})
    assert (filed.most_down("mq-bundle"), early_writes) == (1, 0)
