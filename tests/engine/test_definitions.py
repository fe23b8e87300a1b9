"""Changes of a definition on a cluster in a file."""

import json
import subprocess

import pytest
from lxml import etree

from pcmk_restart.decide import leftovers
from pcmk_restart.decide.definition import change_record
from pcmk_restart.system.machine import Machine
from pcmk_restart.system.scheduler import Scheduler
from pcmk_restart.system.tools import Tools
from tests.engine.test_kills import sweep
from tests.engine.test_rolls import colocation
from tests.faults import transient
from tests.file_cluster import EACH_ONCE, NODES, shape
from tests.files import until_there_is

long = pytest.mark.long
MOUNT = ("--mount", "/etc/ssl:/etc/tls:ro")
UNITS = {"web-clone": "web", "store-clone": "store", "mq-bundle": "mq", "single": "single"}


def with_edition(filed, name, **values):
    filed.add(name, settle=False).set(UNITS[name], "instance_attributes", **(values or {"edition": "1"}))
    return filed.add()


def values(filed, name, operation, key="edition"):
    return [each.parameters.get(key) for each in filed.actions(name, operation)]


def value(filed, name="edition"):
    return filed.root.xpath("configuration/resources//nvpair[@name=$name]/@value", name=name)


def outdated(filed, name):
    (shown,) = filed.run("status", name).json["resources"]
    return {each["node"] for each in shown["replicas"] if each["outdated"]}


def manifest(filed, **service):
    (path := filed.folder / "manifest.yaml").write_text(json.dumps({"services": [{"name": "it", **service}]}))
    return path


def editing(filed, xml):
    """A command that changes the cluster, as an init command would."""
    cibadmin = ["flock", str(filed.path), "env", f"CIB_file={filed.path}", "cibadmin"]
    return [*cibadmin, "--modify", "--allow-create", "--xml-text", xml]


@pytest.mark.sampled
@pytest.mark.parametrize(("kind", "change"), [("single", ["edition=2"]), ("volume", MOUNT)])
def test_a_resource_keeps_its_place_in_the_cib_since_another_order_would_move_the_others(filed, kind, change):
    """With no stickiness, Pacemaker deals the resources out to the nodes in the order of the CIB."""
    plain = '<primitive id="{}" class="ocf" provider="lab" type="Service"/>'
    filed.add(plain.format("a"), shape(kind, "changed"), plain.format("b"), plain.format("c"))
    with filed.editing() as root:
        root.find("configuration/resources").insert(0, etree.Comment("A comment has a position too."))

    assert filed.run("update", "changed", *change).code == 0

    filed.settle()
    assert {action.resource for action in filed.log} == {"changed"}
    assert filed.root.xpath("configuration/resources/*/@id") == ["a", "changed", "b", "c"]


@pytest.mark.sampled
@pytest.mark.parametrize("name", UNITS)
@pytest.mark.parametrize(
    ("old", "new"), [("1", "2"), (None, "2"), ("1", None)], ids=["changed", "added", "removed"]
)
def test_a_parameter_reaches_one_replica_at_a_time_and_the_old_stop_with_the_old_value(filed, name, old, new):
    count = len(with_edition(filed, name, edition=old).roles(name))

    ran = filed.run("update", name, f"edition={new or ''}")

    assert (ran.verdict, ran.result["because"], filed.most_down(name)) == ((0, None), ["definition"], 1)
    assert (values(filed, name, "stop"), values(filed, name, "start")) == ([old] * count, [new] * count)
    assert (value(filed), filed.leftovers()) == ([new] * bool(new), [])


def test_a_member_of_a_group_restarts_with_what_follows_it(filed):
    assert filed.add("app-group").run("update", "app-ip", "edition=2").code == 0

    assert [each.unit for each in filed.actions("app-group", "start")] == ["app-ip", "app-server"]
    assert not filed.leftovers()
    assert filed.run("update", "app-group", "edition=3").verdict == (2, "bad-usage")


def test_a_plan_shows_the_difference_and_no_difference_means_no_write(filed):
    with_edition(filed, "web-clone")

    plan = filed.run("update", "web-clone", "edition=2", "--dry-run")
    same = filed.run("update", "web-clone", "edition=1")

    assert (plan.result["diff"], plan.nodes) == (
        ["- parameter edition: 1", "+ parameter edition: 2"],
        list(NODES),
    )
    assert (same.result["outcome"], filed.writes) == ("unchanged", [])


def test_a_misspelt_name_gets_the_nearest_one(filed):
    ran = filed.add("web-clone").run("update", "web-clone", "editoin=2")

    assert (ran.verdict, filed.writes) == ((2, "unknown-parameter"), [])
    assert "Did you mean edition?" in ran.err


def test_a_roll_that_would_be_refused_changes_no_definition(filed):
    with_edition(filed, "web-clone").set("node-2", "instance_attributes", standby="on")
    filed.settle()

    assert filed.run("update", "web-clone", "edition=2").verdict == (3, "would-exceed-unavailable")
    assert filed.run(
        "update", "web", "edition=2", "--max-unavailable", "2", "--check-cmd", "false"
    ).verdict == (3, "check-failed")
    assert not filed.writes


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["web-clone", "mq-bundle", "single"])
def test_if_the_first_replica_fails_the_old_value_goes_back_and_the_others_are_never_touched(filed, name):
    before, roles = with_edition(filed, name).configuration(), filed.roles(name)
    filed.fail(UNITS[name], "start", "node-0", lambda parameters: parameters["edition"] == "bad")

    assert filed.run("update", name, "edition=bad").verdict == (1, "definition-failed")

    assert {each.host for each in filed.actions(name, "stop")} == {"node-0"}
    # Pacemaker fails a single instance over as soon as the old value is back.
    expected = {"node-1": "Started"} if name == "single" else roles
    assert (filed.roles(name), filed.configuration()) == (expected, before)
    assert filed.run("update", name, "edition=bad").verdict == (3, "definition-failed")


@pytest.mark.parametrize(
    ("owner", "tag", "setting", "value"),
    [
        ("proxy-bundle", "meta_attributes", "is-managed", "false"),
        pytest.param("proxy-bundle", "meta_attributes", "maintenance", "true", marks=long),
        pytest.param("node-2", "instance_attributes", "maintenance", "true", marks=long),
    ],
)
def test_a_definition_does_not_go_back_while_the_operator_has_unmanaged_its_resource(
    filed, owner, tag, setting, value
):
    """The scheduler shows no restart then, and every replica would restart once it is managed again."""
    name, unmanaged = "proxy-bundle", []
    filed.add(name).fail(f"{name}-podman-0", "start", "node-0", lambda parameters: "bad" in str(parameters))

    def unmanage_after_the_failure():
        if filed.actions(name, "start") and not unmanaged:
            unmanaged.append(filed.set(owner, tag, **{setting: value}))

    filed.after_transition = unmanage_after_the_failure
    ran = filed.run("update", name, "--container-options=bad")
    filed.set(owner, tag, **{setting: None})
    filed.settle()

    assert (ran.code, {each.host for each in filed.actions(name, "stop")}) == (1, {"node-0"})
    assert f"pcmk-restart update {name} --rollback" in ran.result["message"]
    assert filed.run("update", name, "--rollback").code == 0
    assert filed.root.xpath("//podman/@options") == ["--user=root"]
    assert (len(filed.roles(name)), filed.most_down(name)) == (3, 1)


def test_a_replica_that_came_back_on_the_old_value_while_the_run_was_held_up_is_restarted_again(filed):
    with_edition(filed, "web-clone")
    caller = filed.spawn("update", "web-clone", "edition=2")
    while not filed.ours("down"):
        filed.sleep(0.1)
    caller.frozen_until = filed.time + 40  # its ban expires

    assert caller.ends().code == 0

    starts = [(each.host, each.parameters["edition"]) for each in filed.actions("web-clone", "start")]
    assert [edition for host, edition in starts if host == "node-0"] == ["1", "2"]
    assert (outdated(filed, "web-clone"), filed.most_down("web-clone"), filed.leftovers()) == (set(), 1, [])


def test_a_definition_that_fails_under_a_rival_after_our_checks_is_not_tried_again(filed):
    change = "update", "web-clone", "edition=bad"
    with_edition(filed, "web-clone")
    for node in NODES:
        filed.fail(UNITS["web-clone"], "start", node, lambda parameters: parameters["edition"] == "bad")
    slow = filed.spawn(*change, on_write=lambda earlier: earlier or slow.sleep(40))
    filed.sleep(1)

    assert filed.run(*change, on="node-1").verdict == (1, "definition-failed")
    assert slow.ends().verdict == (3, "definition-failed")


@pytest.mark.parametrize("way", ["fails", pytest.param("rollback", marks=long)])
def test_going_back_from_a_first_parameter_leaves_no_empty_set(filed, way):
    with filed.add("single", settle=False).editing() as root:
        etree.strip_elements(root.find(".//primitive"), "instance_attributes")
    before = filed.add().configuration()

    if way == "fails":
        filed.fail("single", "start", "node-0", lambda parameters: "edition" in parameters)
        assert filed.run("update", "single", "edition=2").verdict == (1, "definition-failed")
    else:
        assert [filed.run("update", "single", change).code for change in ("edition=2", "--rollback")] == [
            0,
            0,
        ]

    assert filed.configuration() == before


def test_if_a_later_replica_fails_those_before_it_go_back_too(filed):
    before = with_edition(filed, "web-clone").configuration()
    filed.fail("web", "start", "node-1", lambda parameters: parameters["edition"] == "2")

    assert filed.run("update", "web-clone", "edition=2").verdict == (1, "definition-failed")

    assert {each.host: each.parameters["edition"] for each in filed.actions("web-clone", "start")} == {
        "node-0": "1",
        "node-1": "1",
    }
    assert (filed.most_down("web-clone"), filed.configuration()) == (1, before)


def test_rollback_goes_to_the_definition_before_the_last_update_that_succeeded(filed):
    before = with_edition(filed, "web-clone").configuration()
    assert filed.run("update", "web-clone", "--rollback").verdict == (3, "no-rollback")
    filed.run("update", "web-clone", "edition=2")
    filed.fail("web", "start", "node-0", lambda parameters: parameters["edition"] == "bad")
    filed.run("update", "web-clone", "edition=bad")
    filed.log.clear()

    assert filed.run("update", "web-clone", "--rollback").code == 0

    assert (filed.starts("web-clone"), filed.configuration()) == (EACH_ONCE, before)


def test_the_operators_comments_stay(filed):
    with with_edition(filed, "web-clone").editing() as root:
        root.find(".//primitive").append(etree.Comment("ask before changing"))

    assert filed.run("update", "web-clone", "edition=2").code == 0

    assert "<!--ask before changing-->" in filed.path.read_text()


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["proxy-bundle", "kv-bundle"])
def test_a_mount_is_rolled_and_an_address_moves_only_when_its_turn_comes(filed, name):
    filed.add(name, "single", colocation("single", name)).set(
        "single", "meta_attributes", resource_stickiness=100
    )

    assert filed.run("update", name, *MOUNT).verdict == (0, None)

    assert (filed.starts(name), filed.most_down(name)) == (EACH_ONCE, 1)
    assert len(filed.actions("single", "stop")) == 1
    assert (outdated(filed, name), filed.leftovers()) == (set(), [])
    assert filed.run("update", name, "--unmount", "/etc/tls/").code == 0
    assert "/etc/tls" not in str(filed.configuration())


def test_an_image_that_is_missing_here_is_refused_before_anything_stops(filed):
    filed.add("proxy-bundle").programs["podman"] = lambda node, arguments: (125, "Error: no such image")

    ran = filed.run("update", "proxy-bundle", "--image", "localhost/ha:v9")

    assert (ran.verdict, filed.writes) == ((3, "image-missing"), [])
    assert "localhost/ha:v9" in ran.result["message"]


def test_a_bundle_that_fails_on_its_new_options_gets_the_old_ones_back(filed):
    before = filed.add("proxy-bundle").configuration()
    filed.fail(
        "proxy-bundle-podman-0", "start", "node-0", lambda parameters: "--bad" in parameters["run_opts"]
    )

    assert filed.run("update", "proxy-bundle", "--container-options=--bad").verdict == (
        1,
        "definition-failed",
    )

    assert {each.host for each in filed.actions("proxy-bundle", "stop")} == {"node-0"}
    assert (len(filed.roles("proxy-bundle")), filed.configuration()) == (3, before)


@long
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("web-clone", ["edition=2"]),
        ("proxy-bundle", MOUNT),
        ("mq-bundle", ["edition=2", *MOUNT]),
    ],
)
def test_after_a_kill_at_any_write_recover_leaves_one_definition_on_all_replicas(
    tools, tmp_path, name, change
):
    for filed, before in sweep(tmp_path, lambda filed: filed.add(name), "update", name, *change):
        filed.sleep(1)

        assert filed.run("recover", on="node-1").code == 0

        filed.settle()
        # If the ban expires before the lease, its replica starts on its old parameters once more.
        # With fencing off, a stopped guest has no #uname, so a bundle first starts it on the new ones.
        count = 3 if name == "mq-bundle" else 2
        allowed = (
            [{}]
            if filed.configuration() == before
            else [EACH_ONCE, *({**EACH_ONCE, node: count} for node in NODES if "edition=2" in change)]
        )
        assert filed.starts(name) in allowed
        assert (filed.most_down(name) <= 1, outdated(filed, name), filed.leftovers()) == (True, set(), [])


@long
def test_after_a_kill_at_any_write_the_same_update_leaves_no_override(tools, tmp_path):
    command = "update", "web-clone", "edition=2", "--min-healthy=0"
    for filed, _ in sweep(tmp_path, lambda filed: filed.add("web-clone"), *command):
        filed.sleep(30)

        assert filed.run(*command).code == 0

        assert filed.root.xpath("//primitive//nvpair[@name='edition']/@value") == ["2"]
        assert outdated(filed, "web-clone") == set()


@long
@pytest.mark.parametrize(
    ("name", "unit", "change"),
    [
        ("web-clone", "web", "edition=bad"),
        ("proxy-bundle", "proxy-bundle-podman-0", "--container-options=bad"),
    ],
)
def test_a_kill_at_any_write_while_going_back_is_survived(tools, tmp_path, name, unit, change):
    def prepare(filed):
        filed.fail(unit, "start", "node-0", lambda parameters: "bad" in str(parameters))
        return filed.add(name)

    for filed, before in sweep(tmp_path, prepare, "update", name, change):
        filed.sleep(1)

        assert filed.run("recover").code in (0, 1)

        filed.settle()
        assert {each.host for each in filed.actions(name, "stop")} <= {"node-0"}
        assert (len(filed.roles(name)), filed.leftovers()) == (3, [])
        assert "bad" not in str(filed.configuration()), before


def test_a_value_that_the_operator_sets_after_a_kill_stays_even_if_it_fails(filed):
    with_edition(filed, "web-clone").run("update", "web-clone", "edition=2", killed_after=3)
    filed.set("web", "instance_attributes", edition="theirs")
    filed.fail("web", "start", "node-0", lambda parameters: parameters["edition"] == "theirs")

    assert filed.run("recover").verdict == (1, "replica-failed")

    assert value(filed)[0] == "theirs"
    assert filed.run("update", "web-clone", "--rollback").verdict == (3, "no-rollback")


def test_what_the_operator_edits_under_our_hold_stays(filed):
    filed.add("proxy-bundle").run("update", "proxy-bundle", *MOUNT, killed_after=6)
    assert filed.ours("hold")
    with filed.editing() as root:
        root.find(".//podman").set("image", "localhost/theirs")

    assert filed.run("recover").code == 0

    assert filed.root.find(".//podman").get("image") == "localhost/theirs"
    assert (filed.most_down("proxy-bundle"), filed.leftovers()) == (1, [])


def end_hold(filed):
    with filed.editing() as root:
        for each in root.xpath("//*[starts-with(@id, 'pcmk-restart-hold-')]"):
            each.getparent().remove(each)


def test_a_hold_that_is_removed_before_the_change_changes_nothing(filed):
    before = filed.add("proxy-bundle").configuration()

    ran = filed.run(
        "update", "proxy-bundle", *MOUNT, on_write=lambda done: end_hold(filed) if done == 4 else None
    )

    filed.settle()
    assert (ran.verdict, filed.starts("proxy-bundle")) == ((1, "hold-lost"), {})
    assert [each for each in filed.configuration() if each[0] != "meta_attributes"] == before


def test_an_init_that_removes_the_hold_and_then_restarts_all_replicas_is_no_success(filed, tmp_path):
    filed.add("proxy-bundle")
    init = {"command": until_there_is(over := tmp_path / "over"), "roll": True}
    caller = filed.spawn("apply", manifest(filed, resource="proxy-bundle", init=init))
    filed.sleep(3)
    end_hold(filed)
    filed.settle()
    with filed.editing() as root:
        root.find(".//podman").set("options", "-t")
    filed.settle()
    over.touch()

    assert (caller.ends().verdict, filed.starts("proxy-bundle")) == ((1, "hold-lost"), EACH_ONCE)


def test_a_hold_that_times_out_is_left_to_expire(filed):
    def freeze(done):
        if done == 6:
            filed.frozen_until = filed.time + 300

    filed.add("proxy-bundle")
    ran = filed.run("update", "proxy-bundle", *MOUNT, on_write=freeze)

    assert (ran.result["reason"], "--timeout" in ran.result["message"]) == ("timeout", False)
    filed.sleep(300)
    filed.settle()
    assert (filed.starts("proxy-bundle"), outdated(filed, "proxy-bundle")) == ({}, set(NODES))


@pytest.mark.parametrize("options", ["-t", None])
def test_an_init_that_rebuilds_the_bundle_without_its_hold_restarts_nothing_together(filed, options):
    filed.add("proxy-bundle", "single", colocation("single", "proxy-bundle"))
    rebuilt = filed.root.find(".//bundle")
    rebuilt.find("podman").attrib.update({"options": options} if options else {})
    xml = etree.tostring(rebuilt, encoding="unicode")
    command = ["env", f"CIB_file={filed.path}", "cibadmin", "--replace", "--xml-text", xml]

    ran = filed.run(
        "apply", manifest(filed, resource="proxy-bundle", init={"command": command, "roll": True})
    )

    assert (ran.verdict, filed.leftovers()) == ((0, None), [])
    assert filed.starts("proxy-bundle") == ({"node-0": 1} if options else {})


def test_a_hold_that_the_operator_ends_once_it_has_done_its_work_harms_nothing(filed, monkeypatch):
    answer, ended = filed.add("mq-bundle").answer, []

    def end_it_and_answer(node, argv, data, env):
        if (
            "--delete-all" in argv
            and "pcmk-restart-hold" in argv[-1]
            and ".probes" not in argv[-1]
            and not ended
        ):
            ended.extend(filed.ours("hold"))
            end_hold(filed)
        return answer(node, argv, data, env)

    monkeypatch.setattr(filed, "answer", end_it_and_answer)
    ran = filed.run("update", "mq-bundle", *MOUNT)

    assert (ran.code, filed.most_down("mq-bundle"), filed.starts("mq-bundle")) == (0, 1, EACH_ONCE)
    assert (bool(ended), filed.leftovers()) == (True, [])


def test_a_node_that_is_lost_under_the_hold_does_not_keep_it(filed):
    filed.add("proxy-bundle", "single", colocation("single", "proxy-bundle"))
    (home,) = filed.roles("single")
    here = next(node for node in NODES if node != home)

    ran = filed.run(
        "update",
        "proxy-bundle",
        *MOUNT,
        on=here,
        on_write=lambda done: filed.lose(home) if done == 5 else None,
    )

    filed.settle()
    assert (ran.verdict, filed.ours("hold")) == ((3, "would-exceed-unavailable"), [])
    assert set(filed.roles("single")) - {home}


@pytest.mark.sampled
@pytest.mark.parametrize("join", ["down", "pending"])
def test_a_hold_stays_while_the_other_nodes_are_joining(filed, join):
    """Without fencing they look offline until they have joined, and their replicas look stopped."""

    def set_join(value):
        with filed.editing(configuration=False) as root:
            for state in root.xpath("status/node_state[@uname!='node-0']"):
                state.set("join", value)

    caller = filed.add("proxy-bundle").spawn(
        "update", "proxy-bundle", *MOUNT, on_write=lambda done: set_join(join) if done == 2 else None
    )
    filed.sleep(19)
    assert filed.ours("hold")
    set_join("member")

    assert (caller.ends().code, filed.starts("proxy-bundle")) == (0, EACH_ONCE)
    assert filed.most_down("proxy-bundle") == 1


def test_no_probe_is_asked_for_once_the_controller_has_lost_quorum(filed):
    """A refresh raises the CIB's version, so that this node's copy would replace the cluster's."""

    def quorum(node, arguments):
        return 0, "0" if len(filed.writes) >= 4 and filed.time < filed.born + 20 else "1"

    filed.add("proxy-bundle").programs["crm_node"] = quorum
    caller = filed.spawn("update", "proxy-bundle", *MOUNT)
    filed.sleep(15)
    assert filed.writes[4:] == []

    assert caller.ends().verdict == (1, "hold-lost")
    assert (filed.starts("proxy-bundle"), filed.ours("mount")) == ({}, [])


def rejoin(filed, node, running):
    """Its history is gone, and for ten seconds Pacemaker does not get round to the probes."""
    with filed.editing(configuration=False) as root:
        root.find(f"status/node_state[@uname='{node}']//lrm_resources").clear()
    filed._found.add((running, node))
    filed.frozen_until = filed.time + 10


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["apply", "update", "restart"])
def test_an_old_replica_on_a_node_that_is_not_yet_probed_is_not_overlooked(filed, command):
    path = manifest(filed.add("proxy-bundle"), resource="proxy-bundle", bundle={"options": "-t"})
    for node in ("node-0", "node-2"):
        assert filed.run("apply", path, on=node).nodes == [node]
    (replica,) = filed.run("status").json["resources"][0]["replicas"][1:2]
    assert (replica["node"], replica["outdated"]) == ("node-1", True)
    rejoin(filed, "node-1", replica["container"])
    arguments = {
        "apply": [path],
        "update": ["proxy-bundle", "--container-options=-t"],
        "restart": ["proxy-bundle", "--outdated"],
    }

    assert filed.run(command, *arguments[command], on="node-1").nodes == ["node-1"]


def test_a_hold_does_not_wait_for_the_probe_of_a_connection_that_it_keeps_stopped(filed):
    """Pacemaker probes a connection on a node that has rejoined only once the container has started."""
    filed.add("mq-bundle").run("update", "mq-bundle", *MOUNT, killed_after=8)
    state = dict(filed.root.find("status/node_state[@uname='node-1']").attrib)
    filed.lose("node-1")
    with filed.editing(configuration=False) as root:
        root.find("status/node_state[@uname='node-1']").attrib.update(state)
        root.find("status/node_state[@uname='node-1']").append(etree.XML("<lrm><lrm_resources/></lrm>"))
        root.find("status/node_state[@uname='mq-bundle-1']").set("in_ccm", "false")
    filed.settle()

    assert (filed.run("recover").code, outdated(filed, "mq-bundle"), filed.leftovers()) == (0, set(), [])


def test_a_hold_does_not_wait_for_a_probe_in_a_guest_that_it_keeps_from_connecting(filed):
    filed.add("mq-bundle").run("update", "mq-bundle", *MOUNT, killed_after=8)
    assert filed.ours("hold")
    assert filed.ours("mount")
    rejoin(filed, "node-1", "mq-bundle-podman-1")
    with filed.editing(configuration=False) as root:
        root.find("status").remove(root.find("status/node_state[@uname='mq-bundle-1']"))
    filed.sleep(10)
    filed.settle()

    assert (filed.run("recover").code, filed.leftovers()) == (0, [])
    assert filed.starts("mq-bundle").keys() == set(NODES)
    assert not outdated(filed, "mq-bundle")


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["proxy-bundle", "kv-bundle"])
def test_a_refresh_that_a_partition_swallows_is_asked_for_again(filed, name):
    def swallow(node, arguments):
        del filed.programs["crm_resource"]
        return 0, ""

    filed.add(name).programs["crm_resource"] = swallow

    assert (filed.run("update", name, *MOUNT).code, filed.leftovers()) == (0, [])
    assert (filed.starts(name), filed.most_down(name), filed.programs) == (EACH_ONCE, 1, {})


@pytest.mark.sampled
@pytest.mark.parametrize("leaving", [["node-1"], NODES])
def test_a_node_that_shuts_down_under_the_hold_is_still_owed_its_restart(filed, leaving):
    def shut_down(done):
        for node in leaving if done == 2 else ():
            transient(filed, node, {"shutdown": 1})

    filed.add("proxy-bundle").run("update", "proxy-bundle", *MOUNT, on_write=shut_down)

    (record,) = filed.root.xpath("//nvpair[starts-with(@name,'pcmk-restart-rollover')]/@value")
    assert set(json.loads(record)["running"]) == set(NODES)


@pytest.mark.parametrize("how", ["lost", "unprobed"])
def test_the_overrides_of_replicas_that_cannot_be_seen_stay(filed, how):
    """As in a partition, or just after one. Without their marks they would restart together."""
    with_edition(filed, "web-clone")
    filed.run("apply", path := manifest(filed, resource="web-clone", parameters={"edition": 2}))
    marks = filed.ours("old")
    for node in NODES[1:]:
        filed.lose(node) if how == "lost" else rejoin(filed, node, "web")
    snapshot = Scheduler(Tools(Machine(), print)).snapshot_of(filed.root)

    if how == "lost":
        filed.run("apply", path)

    assert (leftovers.idle_overrides(snapshot, "web-clone"), filed.ours("old")) == ([], marks)
    assert marks


def test_recover_finishes_an_update_that_a_lost_node_had_held_up(filed):
    def put_away(done):
        if done == 2:
            filed.set("node-2", "instance_attributes", standby="on")

    ran = with_edition(filed, "web-clone").run("update", "web-clone", "edition=2", on_write=put_away)
    assert (ran.verdict, "2" in value(filed)) == ((3, "would-exceed-unavailable"), True)
    filed.set("node-2", "instance_attributes", standby=None)
    filed.settle()

    assert (filed.run("recover").code, outdated(filed, "web-clone"), filed.leftovers()) == (0, set(), [])


@pytest.mark.sampled
def test_recover_finishes_an_update_on_a_node_that_was_cut_off_before_its_turn(filed):
    states = []

    def cut_off():
        if len(filed.starts("proxy-bundle")) == 2 and not states:
            states.append(filed.root.find("status/node_state[@uname='node-2']"))
            filed.lose("node-2")

    filed.add("proxy-bundle").after_transition = cut_off
    assert filed.run("update", "proxy-bundle", *MOUNT).verdict == (3, "node-unavailable")
    with filed.editing(configuration=False) as root:
        root.find("status").replace(root.find("status/node_state[@uname='node-2']"), states[0])
    assert outdated(filed, "proxy-bundle") == {"node-2"}

    assert (filed.run("recover").code, outdated(filed, "proxy-bundle"), filed.leftovers()) == (0, set(), [])


def test_a_primary_that_pacemaker_restarts_during_its_switchover_still_gets_the_new_value(filed):
    primary = with_edition(filed, "store-clone").primary("store-clone")

    def recover_it():
        with filed.editing(configuration=False) as root:
            for last in root.xpath("status/*[@uname=$n]//lrm_rsc_op[@operation='demote']", n=primary):
                last.attrib.update({"operation": "start", "operation_key": "store_start_0"})

    filed.after_transition = recover_it

    assert filed.run("update", "store-clone", "edition=2").verdict == (0, None)
    assert (values(filed, "store-clone", "start"), filed.leftovers()) == (["2"] * 3, [])


def test_a_replica_that_fails_on_its_old_definition_is_not_held_against_the_new(filed):
    primary = with_edition(filed, "store-clone").primary("store-clone")
    filed.fail("store", "demote", primary)

    assert filed.run("update", "store-clone", "edition=2").verdict == (1, "replica-failed")
    assert values(filed, "store-clone", "start")[:2] == ["2", "2"]
    assert filed.root.xpath("//nvpair[@name='edition' and not(contains(@id,'-old-'))]/@value") == ["2"]
    filed.faults.clear()
    filed.settle()
    assert (filed.run("recover").code, outdated(filed, "store-clone"), filed.leftovers()) == (0, set(), [])


def test_apply_waits_for_a_replica_that_pacemaker_is_bringing_back_on_the_new_definition(filed):
    path = manifest(filed.add("proxy-bundle"), resource="proxy-bundle", bundle={"options": "-t"})
    filed.run("apply", path)
    with filed.editing(configuration=False) as root:  # the probe under the hold found it dead
        (history,) = root.xpath("status/*[@uname='node-1']//lrm_resource[@id='proxy-bundle-podman-1']")
        history[:] = history.xpath("*[@id='proxy-bundle-podman-1_last_0']")
        history[0].attrib.update(
            {"rc-code": "7", "transition-magic": f"0:7;{history[0].get('transition-key')}"}
        )
    filed.frozen_until = filed.time + 10

    assert filed.run("apply", path, on="node-1").code == 0
    assert filed.starts("proxy-bundle") == {"node-0": 1, "node-1": 1}


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["proxy-bundle", "db-bundle"])
def test_apply_waits_for_a_replica_that_pacemaker_is_about_to_restart(filed, name):
    """A node that is cut off under the hold misses its probe, so Pacemaker restarts its replica itself."""
    path = manifest(filed.add(name), resource=name, bundle={"options": "-t"})
    unprobed = filed.root.find("status/node_state[@uname='node-2']/lrm")
    assert filed.run("apply", path).nodes == ["node-0"]
    with filed.editing(configuration=False) as root:
        state = root.find("status/node_state[@uname='node-2']")
        state.replace(state.find("lrm"), unprobed)
    filed.frozen_until = filed.time + 5

    assert filed.run("apply", path, on="node-2").verdict == (0, None)

    assert [each.host for each in filed.actions(name, "stop")] == ["node-0", "node-2"]
    assert "node-2" in filed.roles(name)


def test_the_record_keeps_a_node_that_is_not_yet_probed(filed):
    path = manifest(filed.add("proxy-bundle"), resource="proxy-bundle", bundle={"options": "-t"})
    filed.run("apply", path)
    rejoin(filed, "node-1", "proxy-bundle-podman-1")
    snapshot = Scheduler(Tools(Machine(), print)).snapshot_of(filed.root)

    assert not change_record.passed(snapshot, "proxy-bundle", ["node-0", "node-1"])


@pytest.mark.parametrize("away", [False, True], ids=["present", "detached"])
def test_a_node_in_maintenance_forbids_a_change(filed, away):
    filed.add("proxy-bundle").set("node-2", "instance_attributes", maintenance="true")
    if away:
        filed.lose("node-2")

    assert filed.run(
        "apply", manifest(filed, resource="proxy-bundle", bundle={"options": "-t"}), "--strict"
    ).verdict == (3, "maintenance")
    assert not filed.writes


@pytest.mark.sampled
@pytest.mark.parametrize("by", ["manifest", "init"])
def test_apply_brings_a_parameter_to_each_node_in_its_turn(filed, by):
    with_edition(filed, "web-clone")
    pairs = '<nvpair id="web-instance_attributes-edition" name="edition" value="2"/>'
    init = {"command": editing(filed, pairs), "roll": True}
    path = manifest(
        filed, resource="web-clone", **({"init": init} if by == "init" else {"parameters": {"edition": 2}})
    )

    for number, node in enumerate(NODES, 1):
        assert filed.run("apply", path, on=node).nodes == [node]
        assert outdated(filed, "web-clone") == set(NODES[number:])

    assert (values(filed, "web-clone", "stop"), values(filed, "web-clone", "start")) == (["1"] * 3, ["2"] * 3)
    assert not [
        each
        for each in filed.actions("web-clone", "monitor")
        if each.time < filed.actions("web-clone", "start")[0].time and each.parameters["edition"] == "2"
    ]
    assert (value(filed), filed.leftovers()) == (["2"], [])
    assert not filed.run("apply", path).json["changed"]


def test_restart_outdated_does_the_rest_and_status_check_says_so_until_then(filed):
    filed.add("web-clone", "single").run(
        "apply", manifest(filed, resource="web", parameters={"edition": "2"})
    )

    check = filed.run("status", "--check")
    assert (check.code, check.json["complaint"]) == (3, "web-clone is outdated on node-1, node-2")

    assert filed.run("restart", "--all", "--outdated").code == 0

    assert (filed.starts("web-clone"), filed.starts("single"), filed.leftovers()) == (EACH_ONCE, {}, [])
    assert filed.run("status", "--check").code == 0


RULED = (
    '<primitive id="mq"><instance_attributes id="some"><rule id="r" score="0">'
    '<expression id="e" attribute="absent" operation="not_defined"/></rule>'
    '<nvpair id="some-edition" name="edition" value="{}"/></instance_attributes></primitive>'
)
OF_BUNDLE = (
    '<bundle id="mq-bundle"><instance_attributes id="own"><nvpair id="own-a" name="a" value="{}"/>'
    "</instance_attributes></bundle>"
)


def changed_by_init(filed, xml):
    subprocess.run(editing(filed.add("mq-bundle"), xml.format(1)), check=True, timeout=60)
    path = manifest(
        filed.add(), resource="mq-bundle", init={"command": editing(filed, xml.format(2)), "roll": True}
    )

    return filed.run("apply", path)


def test_a_parameter_of_the_bundle_itself_is_seen_and_taken_back_since_no_probe_hides_it(filed):
    ran = changed_by_init(filed, OF_BUNDLE)

    assert (ran.verdict, bool(ran.result["diff"]), value(filed, "a")) == ((1, "cannot-absorb"), True, ["1"])
    assert not filed.actions("mq-bundle", "stop")


def test_a_parameter_under_a_rule_is_rolled(filed):
    assert changed_by_init(filed, RULED).result["because"] == ["definition"]

    assert (filed.starts("mq-bundle"), outdated(filed, "mq-bundle")) == ({"node-0": 1}, {"node-1", "node-2"})


def test_an_init_command_that_lowers_the_replicas_is_undone(filed):
    before = filed.add("mq-bundle").configuration()
    fewer = editing(filed, '<bundle id="mq-bundle"><podman replicas="2"/></bundle>')

    ran = filed.run(
        "apply",
        manifest(
            filed,
            resource="mq-bundle",
            init={"command": ["sh", "-c", '"$@"; sleep 1', "sh", *fewer], "roll": True},
        ),
    )

    assert (ran.verdict, filed.configuration(), filed.leftovers()) == ((3, "cannot-absorb"), before, [])
    assert not [each for each in filed.log if each.operation == "stop"]


@long
def test_apply_leaves_no_override_when_the_replica_fails_on_the_old_value_too(filed):
    with_edition(filed, "single").fail("single", "start", "node-0")

    assert filed.run("apply", manifest(filed, resource="single", parameters={"edition": 2})).code == 1

    assert (value(filed), filed.ours("old", "new")) == (["1"], [])


CHANGES = {
    "parameter": ("web-clone", "web", {"parameters": {"edition": 2}}),
    "options": ("mq-bundle", "mq", {"bundle": {"options": "-e EDITION=2"}}),
}


def applied_on_the_first_node(filed, what):
    """Return the manifest of a change that node-0 has, and on which node-1 will fail."""
    name, unit, change = CHANGES[what]
    path = manifest(filed, resource=name, **change)
    assert filed.run("apply", path).code == 0
    filed.fail(
        unit,
        "start",
        "node-1",
        lambda _: (
            value(filed)[:1] == ["2"] or filed.root.xpath("//podman[@options=$new]", new="-e EDITION=2")
        ),
    )
    return path


@pytest.mark.sampled
@pytest.mark.parametrize("what", CHANGES)
def test_apply_takes_a_rejected_definition_back_from_the_nodes_that_had_it(filed, what):
    name = CHANGES[what][0]
    before = with_edition(filed, name).configuration()
    path = applied_on_the_first_node(filed, what)

    ran = filed.run("apply", path, on="node-1")

    assert (ran.verdict, outdated(filed, name)) == ((1, "definition-failed"), set())
    assert (filed.starts(name)["node-0"], "node-2" in filed.starts(name)) == (2, False)
    assert (filed.most_down(name), filed.configuration(), filed.leftovers()) == (1, before, [])


def test_no_other_node_goes_back_until_the_failed_one_serves_and_then_recover_takes_it_back(filed):
    before = with_edition(filed, "web-clone").configuration()
    path = applied_on_the_first_node(filed, "parameter")
    filed.fail("web", "start", "node-1")

    ran = filed.run("apply", path, on="node-1")

    assert "The new definition still runs on node-0" in ran.result["message"]
    assert (ran.code, filed.starts("web-clone")["node-0"]) == (1, 1)

    filed.faults.clear()
    assert filed.run("recover", on="node-2").code == 0

    assert (outdated(filed, "web-clone"), "node-2" in filed.starts("web-clone")) == (set(), False)
    assert (filed.most_down("web-clone"), filed.configuration()) == (1, before)


@long
def test_recover_does_not_advise_apply_for_replicas_that_run_a_rejected_definition(filed):
    path = applied_on_the_first_node(with_edition(filed, "web-clone"), "parameter")
    filed.fail("web", "start", "node-1")
    assert filed.run("apply", path, on="node-1").code == 1
    filed.run("cancel", "web-clone")

    (note,) = [note for note in filed.run("recover").result["notes"] if "--outdated" in note]

    assert ("node-0" in note, "taken back" in note, "apply" in note) == (True, True, False)


@pytest.mark.parametrize("fails", [False, True])
def test_apply_verifies_a_replica_that_was_away_when_the_definition_was_written(filed, fails):
    with_edition(filed, "web-clone").set("node-2", "instance_attributes", standby="on")
    filed.settle()
    path = manifest(
        filed, resource="web-clone", parameters={"edition": "2"}, max_unavailable=2, min_healthy=0
    )
    assert filed.run("apply", path).code == 0
    filed.fail("web", "start", "node-2", lambda parameters: fails and parameters["edition"] == "2")
    filed.set("node-2", "instance_attributes", standby=None)

    ran = filed.run("apply", path, on="node-2")

    assert (ran.code != 0) if fails else ("node-2" in ran.result["serving"]["web-clone"])
