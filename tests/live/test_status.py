"""What `status --check` predicts on a real pair with fencing, held against a real loss of the node."""

import os

import pytest

from lab import Cluster
from lab.cluster import config
from tests.live.support import Run

SERVICES = ("app-group", "store-clone")


@pytest.fixture
def pair(release):
    with Cluster(f"status-{os.getpid()}", release, nodes=2) as cluster:
        yield cluster


def check(cluster, code, on="node-0"):
    return Run(cluster, "status", "--check", on=on).ends(code)


def losses(run):
    return {
        (resource["id"], loss["node"]): loss
        for resource in run.json["resources"]
        for loss in resource["failover"] or ()
    }


def blamed(run, resource, node):
    return [cause["kind"] for cause in losses(run)[resource, node]["causes"]]


def test_the_check_of_a_pair_names_each_fault_and_its_prediction_comes_true(pair):
    pair.add(*SERVICES)
    pair.enable_fencing()
    (active,) = pair.roles("app-group")
    (passive,) = set(pair.nodes) - {active}
    (primary,) = [node for node, role in pair.roles("store-clone").items() if role == "Promoted"]
    (secondary,) = set(pair.nodes) - {primary}
    check(pair, 0)

    pair.fault("store-clone", secondary, score=-1000)
    pair.until(lambda: 'value="-1000"' in pair.ask("cibadmin", "--query"), 20, "the score")
    assert blamed(check(pair, 3), "store-clone", primary) == ["replication"]
    pair.fault("store-clone", secondary, score=5)

    # A move that fails leaves both a fail count and a ban.
    pair.fault("app-server", passive, start="fail")
    pair.ask("crm_resource", "--move", "--resource", "app-group", "--node", passive)
    pair.settle()
    pair.clear_faults()
    pair.ask("crm_resource", "--clear", "--resource", "app-group")
    pair.ask("crm_resource", "--ban", "--resource", "app-group", "--node", passive)
    pair.wait_serving("app-group")
    pair.settle()
    barred = losses(check(pair, 3))["app-group", active]["causes"]
    assert [cause["kind"] for cause in barred] == ["fail-count", "ban"]
    for cause in barred:
        pair.run(active, "sh", "-c", cause["remedy"].rpartition(": ")[2])
    pair.settle()

    (active,) = pair.roles("app-group")
    (passive,) = set(pair.nodes) - {active}
    predicted = losses(check(pair, 0))
    assert {predicted[name, active]["to"][0] for name in SERVICES} == {passive}
    pair.kill_node(active)
    wanted = [{passive: "Started"}, {passive: "Promoted"}]
    pair.until(lambda: [pair.roles(name) for name in SERVICES] == wanted, 90, "the failover")
    pair.settle()
    assert blamed(check(pair, 3, on=passive), "app-group", passive) == ["offline"]


def test_a_pair_cannot_fail_over_while_its_quorum_device_is_away(pair, release):
    if release != "bookworm":
        pytest.skip("the lab has a quorum device only on bookworm")
    pair.set_voting(config.Voting(device=True))
    pair.add("single")
    (active,) = pair.roles("single")
    check(pair, 0)

    pair.kill_node(config.ARBITER)
    pair.until(lambda: not pair.device_votes(), 60, "the device's vote to go")

    assert blamed(check(pair, 3), "single", active) == ["quorum-device"]
