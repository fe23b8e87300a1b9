"""On seeded clusters, the check blames only the fault that was put in, and its predictions come true."""

import random

import pytest

from tests.random_cluster import RandomCluster

LOST = ("cannot-fail-over", "not-redundant")


def losses(cluster):
    resources = cluster.run("status", "--failover").json["resources"]
    return {
        (resource["id"], loss["node"]): loss for resource in resources for loss in resource["failover"] or ()
    }


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(12))
def test_a_standby_is_blamed_for_what_it_costs_and_a_real_loss_goes_as_predicted(tools, tmp_path, seed):
    cluster = RandomCluster(tmp_path, seed)
    healthy = losses(cluster)
    assert "cannot-fail-over" not in {loss["effect"] for loss in healthy.values()}
    in_standby, lost = random.Random(seed).sample(cluster.nodes, 2)

    cluster.set(in_standby, "instance_attributes", standby="on")
    cluster.settle()
    predicted = {name: loss for (name, node), loss in losses(cluster).items() if node == lost}
    had_primary = {name for name in predicted if "Promoted" in cluster.roles(name).values()}
    cluster.lose(lost)
    cluster.settle()

    for name, loss in predicted.items():
        roles = set(cluster.roles(name).values())
        survives = "Promoted" in roles if name in had_primary else bool(roles)
        assert survives == (loss["effect"] not in LOST), name
        if loss["effect"] == "cannot-fail-over":
            assert [(cause["kind"], cause["node"]) for cause in loss["causes"]] == [("standby", in_standby)]
        if loss["effect"] == "not-redundant":
            assert any(other == name and was["effect"] in LOST for (other, _), was in healthy.items()), name
