"""`status --check` and `--failover`: what the loss of each node would do, and what is to blame."""

import json
import os
import shlex
import subprocess

import pytest

from pcmk_restart.api import Cluster
from tests.faults import FAULTS, PAIR, active_passive, ban, prefers, transient, with_fencing
from tests.file_cluster import FileCluster, empty, shape
from tests.files import FIXTURES, pair, run


@pytest.fixture
def two(tools, tmp_path):
    return active_passive(tmp_path)


def losses(ran, name):
    (resource,) = [each for each in ran.json["resources"] if each["id"] == name]
    return {loss["node"]: loss for loss in resource["failover"]}


def blamed(ran, name, node):
    return [(cause["kind"], cause["node"]) for cause in losses(ran, name)[node]["causes"]]


def saved(cluster, *arguments):
    return run("--cib", cluster.path, "status", *arguments)


def test_a_healthy_pair_passes_and_says_where_the_group_would_go(two):
    ran = two.run("status", "--check")

    assert (ran.code, ran.json["complaint"], ran.json["findings"]) == (0, None, [])
    assert [(loss["node"], loss["effect"], loss["to"]) for loss in losses(ran, "app-group").values()] == [
        ("node-0", "fails-over", ["node-1"])
    ]
    assert saved(two, "--failover").out.endswith("app-group  node-0   starts on node-1\n")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_the_only_peer_fails_the_check_and_is_named(two, fault):
    kind, cause = FAULTS[fault]
    cause(two)
    two.settle()

    ran = two.run("status", "--check")

    assert (ran.code, blamed(ran, "app-group", "node-0")) == (3, [(kind, "node-1")])
    assert (
        "app-group" in ran.json["complaint"] and "cannot fail over if node-0 is lost" in ran.json["complaint"]
    )


@pytest.mark.parametrize("fault", ["fail count", "failed probe", "ban"])
def test_plain_status_shows_what_bars_a_node_without_a_simulation(two, fault):
    FAULTS[fault][1](two)

    ran = run("--cib", two.path, "-v", "status")

    assert "node-1" in ran.out.partition("\n\n")[2]
    assert "crm_mon" in ran.err and "crm_simulate" not in ran.err


@pytest.mark.parametrize("fault", ["ban", "ban of a member", "maintenance"])
def test_the_command_that_ends_the_line_mends_it(two, fault):
    FAULTS[fault][1](two)
    (line,) = saved(two, "--check").out.splitlines()

    command = shlex.split(line.rpartition(": ")[2])
    subprocess.run(command, env={**os.environ, "CIB_file": str(two.path)}, check=True, timeout=60)

    assert saved(two, "--check").out == "ready: all is well\n"


def test_all_that_has_to_be_mended_is_named_and_nothing_else(two):
    two.set("node-1", "instance_attributes", standby="on")
    two.add("single", ban("cli-ban-app-group-on-node-1", "app-group", "node-1"))
    transient(two, "node-1", {"fail-count-app-ip#monitor_1000": 1})

    ran = two.run("status", "--check")

    assert blamed(ran, "app-group", "node-0") == [("standby", "node-1"), ("ban", "node-1")]
    assert blamed(ran, "single", "node-0") == [("standby", "node-1")]


def test_of_two_peers_one_is_enough_and_either_would_do(filed):
    filed.add("single", prefers("single", "node-0")).set("node-1", "instance_attributes", standby="on")
    assert filed.run("status", "--check").code == 0

    filed.add(ban("cli-ban-single-on-node-2", "single", "node-2"))
    assert blamed(filed.run("status", "--check"), "single", "node-0") == [
        ("standby", "node-1"),
        ("ban", "node-2"),
    ]


def test_a_peer_that_is_ready_is_no_use_without_quorum(filed):
    filed.add("single", prefers("single", "node-0")).lose("node-2")

    ran = filed.run("status", "--check")

    assert {node: loss["quorum"] for node, loss in losses(ran, "single").items()} == dict.fromkeys(
        PAIR, False
    )
    assert ran.json["complaint"] == (
        "single cannot fail over if node-0 or node-1 is lost, "
        "because node-2 is offline (quorum would be lost)"
    )


def test_what_is_meant_for_one_node_raises_no_alarm_even_with_the_peer_away(two):
    two.add(ban("only-on-node-0", "app-group", "node-1")).set("node-1", "instance_attributes", standby="on")
    two.settle()

    ran = two.run("status", "--check")

    assert (ran.code, losses(ran, "app-group")["node-0"]["effect"]) == (0, "not-redundant")


@pytest.mark.parametrize("disabled", ["app-group", "app-server"])
def test_what_is_disabled_raises_no_alarm_unless_it_is_named(two, disabled):
    two.add("single", '<rsc_order id="later" first="app-group" then="single"/>')
    two.set(disabled, "meta_attributes", target_role="Stopped")
    two.settle()

    assert two.run("status", "--check").json["complaint"] is None
    assert two.run("status", "--check", "app-group").code == 3


def test_what_is_stopped_for_another_reason_than_a_disabled_neighbour_is_an_alarm(two):
    two.add("single", '<rsc_order id="later" first="app-group" then="single"/>')
    two.add(*(ban(f"cli-ban-single-on-{node}", "single", node) for node in PAIR))
    two.set("app-group", "meta_attributes", target_role="Stopped")
    two.settle()

    assert two.run("status", "--check").json["complaint"] == "single is stopped"


def test_nothing_fails_over_while_the_only_fence_device_is_disabled(two):
    two.set("fence", "meta_attributes", target_role="Stopped")
    two.settle()

    assert blamed(two.run("status", "--check"), "app-group", "node-0") == [("fencing", "node-0")]


@pytest.mark.parametrize(
    ("parameters", "effect"),
    [
        ({"pcmk_host_list": "node-1 node-00"}, "cannot-fail-over"),
        ({"pcmk_host_map": "Node-0:1;node-1:2"}, "fails-over"),
        ({"pcmk_host_list": "node-1", "pcmk_host_check": "none"}, "fails-over"),
    ],
)
def test_a_node_that_no_device_can_fence_is_not_failed_over_from(tools, tmp_path, parameters, effect):
    cluster = FileCluster(tmp_path, empty(PAIR, stickiness=100)).add("single", prefers("single", "node-0"))

    loss = losses(with_fencing(cluster, parameters).run("status", "--failover"), "single")["node-0"]

    assert (loss["effect"], loss["fencing"]) == (effect, effect == "fails-over")


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["store-clone", "kv-bundle"])
def test_a_primary_and_its_address_need_a_secondary_with_a_score(two, name):
    follows = (
        f'<rsc_colocation id="with" rsc="single" with-rsc="{name}" '
        'with-rsc-role="Promoted" score="INFINITY"/>'
    )
    two.add(name, "single", follows)
    primary = two.primary(name)
    (secondary,) = set(PAIR) - {primary}
    healthy = losses(two.run("status", "--check"), name)
    assert (healthy[primary]["to"], healthy[secondary]["effect"]) == ([secondary], "continues")

    transient(two, secondary, {f"master-{name.partition('-')[0]}": "-INFINITY"})
    ran = two.run("status", "--check")

    assert blamed(ran, name, primary) == blamed(ran, "single", primary) == [("replication", secondary)]


def test_an_agent_that_scores_its_replicas_only_after_a_loss_raises_no_alarm(two):
    two.add("store-clone")
    (secondary,) = set(PAIR) - {two.primary("store-clone")}
    transient(two, secondary, {"master-store": None})
    assert "store-clone has no promotion score" in saved(two, "--check").out

    with two.editing() as root:
        for element in root.xpath("//*[@id='store']"):
            element.set("type", "mariadb")

    assert saved(two, "--check").out == "ready: all is well\n"


def test_the_manifest_s_health_runs_for_each_replica_and_a_sick_peer_is_no_place_to_go(
    two, tmp_path, monkeypatch
):
    two.add("store-clone")
    primary = two.primary("store-clone")
    (secondary,) = set(PAIR) - {primary}
    health = ["sh", "-c", f"test $PCMK_RESTART_NODE = {primary}"]
    manifest = tmp_path / "services.yaml"
    monkeypatch.setattr("pcmk_restart.deploy.guards.DEFAULT_PATH", str(manifest))
    manifest.write_text(
        json.dumps({"services": [{"name": "store", "resource": "store-clone", "health": health}]})
    )

    ran = two.run("status", "--check")

    assert (
        f"store-clone is degraded (on {secondary}: the health command for node-1 exited with 1)"
        in ran.json["complaint"]
    )
    assert blamed(ran, "store-clone", primary) == [("unhealthy", secondary)]


def test_the_check_fails_on_a_rabbitmq_whose_members_have_split(filed):
    agent = 'provider="heartbeat" type="rabbitmq-cluster"'
    filed.add(shape("mq-bundle").replace('provider="lab" type="Service"', agent))
    filed.programs["podman"] = lambda node, arguments: (0, f"running :rabbit@{node} :")

    ran = filed.run("status", "--check")

    assert ran.code == 3
    assert "the member on node-0 is in a cluster of its own" in ran.json["complaint"]


def test_the_check_fails_over_a_replica_that_failed_its_checks_after_a_restart(filed):
    assert (
        filed.add("web-clone")
        .run("restart", "web-clone", "--local", "--health-cmd", "false", "--timeout=15")
        .code
        == 1
    )

    ran = filed.run("status", "--check")

    (web,) = ran.json["resources"]
    states = {replica["node"]: replica["state"] for replica in web["replicas"]}
    assert states == {"node-0": "broken", "node-1": "verified", "node-2": "verified"}
    assert (ran.code, ran.json["complaint"].startswith("web-clone is failed (on node-0: ")) == (3, True)


def test_the_scheduler_is_asked_for_each_node_and_not_for_each_service(two):
    def simulations():
        return run("--cib", two.path, "-v", "status", "--check").err.count("crm_simulate")

    def add(numbers):
        dummy = '<primitive id="dummy-{}" class="ocf" provider="pacemaker" type="Dummy"/>'
        two.add(*(dummy.format(number) for number in numbers))

    two.set("node-1", "instance_attributes", standby="on")
    add(range(2))
    few = simulations()
    add(range(2, 20))

    assert 0 < simulations() == few


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("check-passes-unclean-node", "app3 is unclean"),
        ("check-passes-broken-replication", "db-clone cannot fail over if hdb-a is lost"),
        ("drain-blames-constraints", "shop cannot fail over if app-a is lost, because app-b is in standby"),
    ],
)
def test_the_check_fails_on_a_saved_cib_that_has_nowhere_to_go(tools, name, words):
    assert words in Cluster(cib=str(FIXTURES / f"{name}.cib.xml")).status(check=True)["complaint"]


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["bookworm-healthy", "healthy", "bullseye-healthy", "trixie-healthy"])
def test_every_shape_of_a_healthy_cluster_can_fail_over(tools, name):
    ran = run(*pair(name), "status", "--check", "--json")

    effects = {loss["effect"] for resource in ran.json["resources"] for loss in resource["failover"] or ()}
    assert (ran.code, effects) == (0, {"continues", "fails-over"})


def test_what_runs_in_a_virtual_machine_needs_the_machine_s_host(tools):
    ran = run("--cib", FIXTURES / "guest-node-pin-crash.cib.xml", "status", "--failover", "--json", "app")

    assert {node: loss["effect"] for node, loss in losses(ran, "app").items()} == {
        "host-a": "fails-over",
        "inner": "fails-over",
    }


def test_the_check_says_so_where_it_cannot_simulate():
    ran = run(*pair("healthy")[2:], "status", "--check")

    assert ran.code == 0
    assert "failover was not simulated" in ran.out and "all is well" not in ran.out
