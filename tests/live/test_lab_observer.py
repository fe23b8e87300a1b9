"""The lab gives its nodes the product's observer agent."""

import pytest

from lab.cluster.node import OBSERVER_AGENT, OBSERVER_SOURCE

pytestmark = pytest.mark.skipif(not OBSERVER_SOURCE.exists(), reason="the checkout has no observer")


@pytest.mark.parametrize("kind", ["cluster", "systemd_cluster"])
def test_a_node_has_the_observer_until_it_is_taken_away(request, kind):
    cluster = request.getfixturevalue(kind)
    nodes = {*cluster.nodes, cluster.add_remote()}

    def having_it():
        return {node for node in nodes if cluster.path(node, OBSERVER_AGENT).exists()}

    assert having_it() == nodes

    cluster.set_observer("node-1", on=False)
    assert having_it() == nodes - {"node-1"}

    cluster.set_observer()
    assert having_it() == nodes
