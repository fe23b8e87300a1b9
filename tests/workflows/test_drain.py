"""drain and undrain on the shapes that pairs have: on saved files, and on a cluster in a file."""

import json

import pytest

from tests import files
from tests.engine.test_rolls import colocation, order
from tests.file_cluster import NODES, FileCluster, empty, shape

pytestmark = pytest.mark.usefixtures("tools")

PAIR = NODES[:2]


def plan(name, *arguments):
    return files.run("--cib", files.FIXTURES / f"{name}.cib.xml", *arguments, "--dry-run", "--json")


def notes(ran):
    return " ".join(ran.result["notes"])


def effects(ran):
    steps = ran.result["steps"]
    return {(effect["resource"], effect["effect"]) for step in steps for effect in step["collateral"]}


def with_corosync(cluster, rules="two-node"):
    """Have Corosync's tools print what they printed on a pair in the lab."""
    for tool in ("quorumtool", "cmapctl"):
        text = (files.FIXTURES.parent / f"corosync/{rules}.{tool}.txt").read_text()
        cluster.programs[f"corosync-{tool}"] = lambda node, arguments, text=text: (0, text)
    return cluster


def pair(folder, *resources, stickiness=100):
    return with_corosync(FileCluster(folder, empty(PAIR, stickiness))).add(*resources)


def in_standby(cluster):
    return cluster.root.xpath("configuration/nodes/node[.//nvpair[@name='standby']]/@uname")


def location(resource, node, score, name="wish"):
    return f'<rsc_location id="{name}" rsc="{resource}" node="{node}" score="{score}"/>'


def failing_on(node):
    return f'test "$PCMK_RESTART_NODE" != {node}'


@pytest.fixture
def active_passive(tmp_path):
    cluster = pair(tmp_path, "app-group")
    assert list(cluster.roles("app-group")) == ["node-0"]
    return cluster


# Move, proof, standby


def test_the_standby_is_set_only_once_the_service_runs_elsewhere(active_passive):
    cluster, before, seen = active_passive, active_passive.configuration(), []

    ran = cluster.run(
        "drain", "node-0", on_write=lambda _: seen.append((in_standby(cluster), cluster.starts("app-group")))
    )

    assert (ran.verdict, in_standby(cluster), cluster.configuration()) == ((0, None), ["node-0"], before)
    assert ([], {"node-1": 3}) in seen
    assert cluster.starts("app-group") == {"node-1": 3}


@pytest.mark.sampled
@pytest.mark.parametrize("stickiness", [100, 0, "INFINITY"])
def test_a_service_that_cannot_start_on_the_peer_is_put_back(tmp_path, stickiness):
    cluster = pair(tmp_path, "app-group", stickiness=stickiness)
    cluster.fail("app-server", "start", "node-1")

    ran = cluster.run("drain", "node-0")

    assert ran.verdict == (1, "replica-failed")
    assert (list(cluster.roles("app-group")), in_standby(cluster), cluster.leftovers()) == (
        ["node-0"],
        [],
        [],
    )
    assert "app-server failed on node-1" in ran.result["message"]
    assert "moved app-group back to node-0" in ran.result["message"]
    again = cluster.run("drain", "node-0")
    assert (again.verdict, "fail count on node-1" in again.result["message"]) == (
        (3, "would-not-return"),
        True,
    )


def test_a_service_that_starts_on_the_peer_but_is_unhealthy_is_put_back(active_passive):
    ran = active_passive.run("drain", "node-0", "--health-cmd", failing_on("node-1"), "--timeout", "8")

    assert (ran.verdict, in_standby(active_passive)) == ((1, "unhealthy"), [])
    assert list(active_passive.roles("app-group")) == ["node-0"]
    assert "pcmk-restart restart" not in ran.result["message"]


@pytest.mark.sampled
@pytest.mark.parametrize("failing", [("single", "start"), ("store", "promote")])
def test_a_primary_and_what_follows_it_are_put_back_together(tmp_path, failing):
    leader = 'with-rsc="store-clone" with-rsc-role="Promoted"'
    follows = f'<rsc_colocation id="c" rsc="single" {leader} score="INFINITY"/>'
    cluster = pair(tmp_path, "store-clone", "single", follows)
    cluster.fail(*failing, "node-1")

    assert cluster.run("drain", "node-0").verdict == (1, "replica-failed")

    assert (cluster.primary("store-clone"), list(cluster.roles("single"))) == ("node-0", ["node-0"])
    assert (in_standby(cluster), cluster.leftovers()) == ([], [])


def test_what_can_move_only_with_the_standby_and_then_fails_ends_the_standby(tmp_path):
    cluster = pair(tmp_path, shape("web-clone", nodes=PAIR), "single", colocation("single", "web-clone"))
    cluster.set("web-clone", "meta_attributes", clone_max=1)
    cluster.settle()
    (home,) = cluster.roles("single")
    cluster.fail("single", "start", next(node for node in PAIR if node != home))

    assert cluster.run("drain", home).code == 1

    assert (list(cluster.roles("single")), in_standby(cluster)) == ([home], [])


@pytest.mark.sampled
@pytest.mark.parametrize("peer", ["broken", "sound"])
@pytest.mark.parametrize("writes", [2, 1, 3, 4, 5])
def test_a_kill_leaves_the_service_running(active_passive, writes, peer):
    if peer == "broken":
        active_passive.fail("app-server", "start", "node-1")

    active_passive.run("drain", "node-0", killed_after=writes)
    active_passive.settle()  # with no time gone by, so nothing has expired

    assert active_passive.root.xpath("status//lrm_rsc_op[@operation='start']")
    assert len(active_passive.roles("app-group")) == 1
    assert active_passive.run("wait", "app-group", "--timeout", "60").code == 0
    assert peer == "sound" or not in_standby(active_passive)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("killed", "later", "left"),
    [
        ("drain node-0", "undrain node-0", None),
        ("undrain node-0", "drain node-0", None),
        ("drain node-0", "undrain node-1", "needs-command"),
    ],
)
def test_the_last_command_on_a_node_ends_a_killed_one_also_with_nothing_to_do(
    active_passive, killed, later, left
):
    if killed.startswith("undrain"):
        assert active_passive.run("drain", "node-0").code == 0
    active_passive.run(*killed.split(), killed_after=1)
    active_passive.settle()

    assert active_passive.run(*later.split()).result["outcome"] == "unchanged"

    results = active_passive.run("recover").json["results"]
    assert [result["reason"] for result in results] == ([left] if left else [])


# A repeated drain


def test_a_node_in_standby_is_not_drained_while_its_service_is_down(active_passive):
    active_passive.fail("app-server", "start", "node-1")
    active_passive.set("node-0", "instance_attributes", standby="on")
    active_passive.settle()

    ran = active_passive.run("drain", "node-0")

    assert (ran.verdict, "app-group does not serve" in ran.result["message"]) == ((3, "service-down"), True)
    assert active_passive.run("drain", "node-0", "--override", "service-down").verdict == (0, None)


def test_what_is_disabled_or_bound_to_a_node_in_standby_is_not_missed(filed):
    bans = [location("other", node, "-INFINITY", f"not-{node}") for node in NODES[:2]]
    filed.add(
        "single", shape("single", "other"), shape("single", "third"), colocation("third", "single"), *bans
    )
    filed.set("single", "meta_attributes", target_role="Stopped")
    filed.set("node-2", "instance_attributes", standby="on")
    filed.settle()

    assert [filed.run("drain", "node-0").result["outcome"] for _ in range(2)] == ["ready", "unchanged"]


def test_a_repeated_drain_asks_the_health_command(active_passive):
    assert active_passive.run("drain", "node-0").code == 0

    assert active_passive.run("drain", "node-0", "--health-cmd", "true").verdict == (0, None)
    assert active_passive.run("drain", "node-0", "--health-cmd", "false").verdict == (1, "unhealthy")


# What is bound to the node


def test_what_can_run_only_on_the_node_is_named_and_stops_with_the_override():
    refused = plan("drain-node-bound-resources", "drain", "hadr2")
    assert refused.verdict == (3, "node-bound")
    assert all(
        word in refused.result["message"] for word in ("nic-hadr2", "instance-hadr2", "--override node-bound")
    )

    planned = plan("drain-node-bound-resources", "drain", "hadr1", "--override", "node-bound")
    assert planned.verdict == (0, None)
    assert effects(planned) >= {("instance-hadr1", "stop"), ("vip", "move"), ("sales-clone", "demote")}


def test_a_bound_resource_stops_and_comes_back(tmp_path):
    cluster = pair(tmp_path, "single", "web-clone", location("single", "node-1", "-INFINITY"))

    for outcome in ("ready", "unchanged"):
        assert cluster.run("drain", "node-0").verdict == (3, "node-bound")
        assert cluster.run("drain", "node-0", "--override", "node-bound").result["outcome"] == outcome

    assert (cluster.run("undrain", "node-0").verdict, list(cluster.roles("single"))) == (
        (0, None),
        ["node-0"],
    )


def test_the_override_does_not_stop_what_is_only_kept_off_a_peer_in_standby():
    ran = plan("drain-blames-constraints", "drain", "app-a", "--override", "node-bound")
    assert (ran.verdict, "app-b is in standby" in ran.result["message"]) == ((3, "would-not-return"), True)


# What a primary follows


@pytest.mark.parametrize(
    "command", [("drain", "head1"), ("switchover", "disk-clone"), ("restart", "disk-clone")]
)
def test_what_a_primary_follows_moves_with_it(command):
    ran = plan("primary-follows-its-group", *command)
    assert (ran.verdict, effects(ran) >= {("front", "move"), ("store", "move")}) == ((0, None), True)


def test_a_primary_takes_what_it_follows_to_the_node_that_was_asked_for(tmp_path):
    cluster = FileCluster(tmp_path, empty(stickiness=100)).add(
        "single",
        "store-clone",
        '<rsc_colocation id="c" rsc="store-clone" rsc-role="Promoted" with-rsc="single" score="INFINITY"/>',
    )

    assert cluster.run("switchover", "store-clone", "--to", "node-2").verdict == (0, None)

    assert (cluster.primary("store-clone"), cluster.starts("single")) == ("node-2", {"node-2": 1})


# Quorum


def test_a_node_that_only_votes_lets_the_others_be_drained():
    ran = plan("standby-node-still-votes", "drain", "nas-b")
    assert (ran.verdict, "Corosync was not asked" in notes(ran)) == ((0, None), True)


def test_the_tie_breaker_is_not_drained_even_if_it_is_in_standby_already(active_passive):
    cluster = with_corosync(active_passive, "tie-breaker")

    assert (cluster.run("drain", "node-0").verdict, cluster.writes) == ((3, "would-lose-quorum"), [])
    assert cluster.run("drain", "node-0", "--override", "would-lose-quorum").verdict == (0, None)
    assert cluster.run("drain", "node-0").verdict == (3, "would-lose-quorum")


# undrain


def test_undrain_refuses_to_restart_the_survivors():
    ran = plan("undrain-restarts-survivors", "undrain", "kvm-a")
    assert (ran.verdict, "interleave" in ran.result["message"]) == ((3, "collateral"), True)

    allowed = plan("undrain-restarts-survivors", "undrain", "kvm-a", "--allow-collateral")
    assert effects(allowed) == {(name, "restart") for name in ("images-clone", "vm-mail", "vm-wiki")}


def test_the_plan_of_a_drain_says_that_undrain_will_restart_the_survivors(tmp_path):
    cluster = pair(
        tmp_path, "web-clone", shape("web-clone", "app-clone", PAIR), order("web-clone", "app-clone")
    )
    ran = cluster.run("drain", "node-0", "--dry-run")
    assert "undrained, Pacemaker restarts app-clone" in notes(ran)


def test_undrain_shows_a_move_back_and_its_remedy():
    ran = plan("undrain-hides-failback", "undrain", "nas-a")
    assert (ran.verdict, effects(ran)) == ((0, None), {("disk-clone", "demote"), ("files", "move")})
    assert all(
        words in notes(ran) for words in ("second interruption", "crm_resource --clear --resource files")
    )


def test_both_plans_and_the_run_tell_of_a_move_back(tmp_path):
    cluster = pair(tmp_path, "single", location("single", "node-0", 50), stickiness=0)
    told = ("moves single back", "second interruption", "resource-stickiness")

    drain = cluster.run("drain", "node-0", "--dry-run")
    assert cluster.run("drain", "node-0").code == 0
    undrain = cluster.run("undrain", "node-0", "--dry-run")
    ran = cluster.run("undrain", "node-0")

    assert all(words in notes(result) for result in (drain, undrain, ran) for words in told)
    assert (ran.verdict, list(cluster.roles("single")), cluster.leftovers()) == ((0, None), ["node-0"], [])
    assert "Pacemaker moved single back" in ran.result["message"]


def test_traffic_does_not_move_back_to_a_replica_that_is_unhealthy(tmp_path):
    wish = location("single", "node-0", "INFINITY")
    cluster = pair(tmp_path, "web-clone", "single", colocation("single", "web-clone"), wish)
    assert cluster.run("drain", "node-0").code == 0

    ran = cluster.run("undrain", "node-0", "--health-cmd", failing_on("node-0"), "--timeout", "8")
    cluster.settle()

    assert (ran.verdict, in_standby(cluster)) == ((1, "unhealthy"), ["node-0"])
    assert cluster.starts("single") == {"node-1": 1}


def test_a_replica_may_move_back_within_its_budget(tmp_path):
    cluster = FileCluster(tmp_path).add("web-clone", location("web-clone", "node-0", 500), settle=False)
    cluster.set("web-clone", "meta_attributes", clone_max=2)
    cluster.settle()

    assert [cluster.run(command, "node-0").verdict for command in ("drain", "undrain")] == [(0, None)] * 2
    assert "node-0" in cluster.roles("web-clone")


def test_undrain_runs_the_check_before_it_ends_the_standby(tmp_path):
    cluster = pair(tmp_path, "web-clone")
    assert cluster.run("drain", "node-0").code == 0

    assert cluster.run("undrain", "node-0", "--check-cmd", "false").verdict == (3, "check-failed")
    assert in_standby(cluster) == ["node-0"]


def test_each_hook_before_a_drain_has_its_counterpart_in_undrain(tmp_path):
    cluster, log, manifest = (
        pair(tmp_path, "web-clone", "single"),
        tmp_path / "log",
        tmp_path / "services.yaml",
    )
    hooks = {
        f"{when}_each": f"echo {when} $PCMK_RESTART_RESOURCE $PCMK_RESTART_NODE >>{log}"
        for when in ("before", "after")
    }
    services = [{"name": name, "resource": name, **hooks} for name in ("single", "web-clone")]
    manifest.write_text(json.dumps({"services": services}))

    for command, when in (("drain", "before"), ("undrain", "after")):
        log.write_text("")
        assert cluster.run("--manifest", manifest, command, "node-0").verdict == (0, None)
        assert sorted(log.read_text().splitlines()) == [f"{when} single node-0", f"{when} web-clone node-0"]


# What clients notice


def moves(cluster, *command):
    return [move for step in cluster.run(*command, "--dry-run").result["steps"] for move in step["moves"]]


@pytest.mark.parametrize("command", [("drain", "node-0"), ("restart", "single")])
def test_a_plan_that_stops_the_only_instance_says_so(tmp_path, command):
    cluster = pair(tmp_path, "single", "web-clone")
    assert [move["resource"] for move in moves(cluster, *command) if move["interrupts"]] == ["single"]


def test_a_live_migration_and_a_rolling_restart_interrupt_nobody(tmp_path):
    cluster = pair(tmp_path, "single", "web-clone")
    cluster.set("single", "meta_attributes", allow_migrate="true")

    planned = [*moves(cluster, "drain", "node-0"), *moves(cluster, "restart", "web-clone")]

    assert {"resource": "single", "from": "node-0", "to": "node-1", "interrupts": False} in planned
    assert not any(move["interrupts"] for move in planned)


def test_undrain_keeps_a_running_replica_from_going_to_the_returning_node(tmp_path):
    cluster = pair(tmp_path, "web-clone", location("web-clone", "node-0", 5000), stickiness=1)

    assert [cluster.run(command, "node-0").verdict for command in ("drain", "undrain")] == [(0, None)] * 2

    assert (cluster.starts("web-clone"), cluster.leftovers()) == ({"node-0": 1}, [])


def test_nothing_moves_onto_the_node_that_is_being_drained(tmp_path):
    apart = '<rsc_colocation id="apart" rsc="other" with-rsc="single" score="-5000"/>'
    cluster = pair(tmp_path, "single", shape("single", "other"), apart)

    assert cluster.run("drain", *cluster.roles("single")).verdict == (0, None)

    assert cluster.starts("other") == {}


def test_what_a_drain_would_push_out_of_another_node_is_named_with_the_cause(tmp_path):
    apart = '<rsc_colocation id="apart" rsc="other" with-rsc="single" score="-INFINITY"/>'
    cluster = pair(tmp_path, "single", shape("single", "other"), apart)

    ran = cluster.run("drain", *cluster.roles("single"))

    assert ran.verdict == (3, "node-bound")
    assert all(words in ran.result["message"] for words in ("no node could run other", "constraint apart"))


def test_a_primary_is_missed_even_if_its_agent_scores_no_replica(tmp_path):
    cluster = pair(tmp_path, "store-clone")
    cluster.scores = dict.fromkeys(PAIR)
    with cluster.editing() as root:
        root.find("configuration//primitive[@id='store']").attrib.update(
            {"provider": "heartbeat", "type": "mariadb"}
        )
        for history in root.iterfind("status//lrm_resource[@id='store']"):
            history.attrib.update({"provider": "heartbeat", "type": "mariadb"})
        for score in root.findall("status//nvpair[@name='master-store']"):
            score.getparent().remove(score)
    cluster.settle()
    assert cluster.roles("store-clone") == dict.fromkeys(PAIR, "Unpromoted")

    assert cluster.run("drain", "node-0").verdict == (3, "service-down")
