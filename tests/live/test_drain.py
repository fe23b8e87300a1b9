"""drain and undrain on a pair with fencing and stock nginx, under a client; and two faults on three nodes."""

import json
import os

import pytest

from lab import Cluster
from lab.clients import HttpClient
from lab.cluster import nginx
from lab.cluster.config import ARBITER, Voting
from tests.live import support

SERVICE = "nginx-group"


@pytest.fixture
def pair():
    with Cluster(f"pair-{os.getpid()}", nodes=2) as cluster:
        yield cluster


def run(cluster, node, *arguments):
    """Return the exit code, the reason and the message."""
    done = cluster.run(node, "pcmk-restart", *arguments, "--json", check=False, timeout=240)
    print(done.stderr)
    (result,) = json.loads(done.stdout)["results"]
    return done.returncode, result["reason"], result["message"]


def in_standby(cluster):
    nodes = cluster.status().root.iterfind("nodes/node[@standby='true']")
    return [node.get("name") for node in nodes]


def test_a_service_that_fails_on_the_passive_node_stays_up_on_the_active_one(pair):
    pair.enable_fencing()
    pair.add(SERVICE)
    (active,) = pair.roles(SERVICE)
    (passive,) = set(pair.nodes) - {active}
    config = pair.path(passive, nginx.CONFIG)
    good = config.read_text()
    config.write_text("no such directive;\n")

    assert run(pair, active, "drain", active)[:2] == (3, "invalid-config")
    with HttpClient(pair) as client:
        code, reason, message = run(pair, active, "drain", active, "--override", "invalid-config")
    print(client.report)
    assert (code, reason, f"nginx failed on {passive}" in message) == (1, "replica-failed", True)
    assert (list(pair.roles(SERVICE)), in_standby(pair), support.leftovers(pair)) == ([active], [], [])
    assert client.report.longest_gap < 15
    assert client.answers[-1] == f"v1 on {active}"
    assert run(pair, active, "drain", active)[:2] == (3, "would-not-return")

    # Pacemaker calls this one started, but it listens on another port.
    config.write_text(good.replace("listen 80", "listen 81"))
    pair.ask("crm_resource", "--cleanup", "--resource", SERVICE)
    pair.settle()
    assert run(pair, active, "drain", active, "--timeout", "15")[:2] == (1, "unhealthy")
    assert (list(pair.roles(SERVICE)), in_standby(pair)) == ([active], [])

    # The operator's own standby takes the service down, and a drain does not call that done.
    config.write_text("no such directive;\n")
    pair.ask("crm_attribute", "--node", active, "--name", "standby", "--update", "on")
    assert run(pair, active, "drain", active)[:2] == (3, "service-down")


def test_a_service_that_dies_3_s_after_it_has_moved_is_put_back(pair):
    pair.enable_fencing()
    pair.add(SERVICE)
    (active,) = pair.roles(SERVICE)
    (passive,) = set(pair.nodes) - {active}
    script = "until [ -s /run/nginx.pid ]; do sleep 0.1; done; sleep 3; kill $(cat /run/nginx.pid)"

    with pair.spawn(passive, "timeout", "60", "sh", "-c", script), HttpClient(pair) as client:
        code, reason, _ = run(pair, active, "drain", active)

    assert (code, reason in ("unhealthy", "replica-failed")) == (1, True)
    assert (list(pair.roles(SERVICE)), in_standby(pair), support.leftovers(pair)) == ([active], [], [])
    assert client.answers[-1] == f"v1 on {active}"


def test_undrain_tells_of_a_move_back(pair):
    pair.add(SERVICE)
    (active,) = pair.roles(SERVICE)
    pair.create(f'<rsc_location id="cli-prefer-{SERVICE}" rsc="{SERVICE}" node="{active}" score="INFINITY"/>')
    assert run(pair, active, "drain", active)[0] == 0

    code, _, message = run(pair, active, "undrain", active)

    assert (code, f"moved {SERVICE} back" in message) == (0, True)
    assert (list(pair.roles(SERVICE)), support.leftovers(pair)) == ([active], [])


def test_a_drain_goes_by_corosyncs_votes(pair):
    def verdicts():
        return [run(pair, "node-0", "drain", node, "--dry-run")[1] for node in pair.nodes]

    pair.set_voting(Voting(tie_breaker=True))
    assert verdicts() == ["would-lose-quorum", None]
    pair.stop_node("node-1")
    pair.until(lambda: pair.status().online == {"node-0"} and pair.status().dc, 60, "quorum without node-1")
    pair.start_node("node-1")

    pair.set_voting(Voting(device=True))
    assert verdicts() == [None, None]
    pair.stop_node(ARBITER)
    pair.until(lambda: not pair.device_votes(), 60, "the quorum device to lose its vote")
    pair.until(lambda: verdicts() == ["would-lose-quorum"] * 2, 30, "both drains to be refused")


def test_a_node_in_maintenance_hides_no_failed_start_on_another(cluster):
    cluster.add("store-clone")
    old = support.primary(cluster, "store-clone")
    new, idle = sorted(set(cluster.nodes) - {old})
    cluster.ask("crm_attribute", "--node", idle, "--name", "maintenance", "--update", "true")
    cluster.settle()

    assert run(cluster, new, "drain", old)[0] == 0
    assert support.primary(cluster, "store-clone") == new
    cluster.fault("store-clone", old, start="fail")
    assert run(cluster, new, "undrain", old)[:2] == (1, "replica-failed")


def test_a_primary_that_the_manifest_skips_is_moved_only_by_a_switchover(pair):
    pair.enable_fencing()
    pair.add("store-clone")
    old = support.primary(pair, "store-clone")
    pair.path(old, "/etc/services.yaml").write_text(
        "services: [{name: store, resource: store-clone, primary: skip}]"
    )
    guarded = ("--manifest", "/etc/services.yaml")

    assert run(pair, old, *guarded, "drain", old)[:2] == (3, "would-demote-primary")
    assert (support.primary(pair, "store-clone"), in_standby(pair), support.leftovers(pair)) == (old, [], [])
    assert run(pair, old, *guarded, "switchover", "store-clone")[0] == 0
    assert (run(pair, old, *guarded, "drain", old)[0], in_standby(pair)) == (0, [old])
    assert run(pair, old, *guarded, "undrain", old)[0] == 0


@pytest.mark.parametrize("name", ["single", "web-clone"])
def test_a_stop_that_fails_in_a_drain_is_named_though_the_node_is_fenced(cluster, name):
    cluster.enable_fencing()
    cluster.add(name)
    node = next(iter(cluster.roles(name)))
    caller = next(other for other in cluster.nodes if other != node)
    cluster.fault(name, node, stop="fail")

    code, reason, message = run(cluster, caller, "drain", node)

    assert (code, reason) == (1, "replica-failed")
    assert "The stop of" in message and f"failed on {node}" in message
    cluster.until(lambda: node not in cluster.status().online and cluster.roles(name), 60, "the fencing")
