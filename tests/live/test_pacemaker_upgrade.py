"""Pacemaker itself is upgraded node by node, from Debian 12 to 13, under a client."""

import os

from lab import Cluster
from lab.clients import RedisClient
from tests.live.support import EACH_ONCE, QUICK, Run, leftovers, sticky

# The node to upgrade, and where its drain and its undrain are typed.
TURNS = [("node-0", "node-0", "node-0"), ("node-1", "node-0", "node-2"), ("node-2", "node-2", "node-1")]


def test_drain_and_undrain_work_throughout_from_old_and_new_nodes():
    with Cluster(f"upgrade-{os.getpid()}", "bookworm") as cluster:
        sticky(cluster)
        cluster.add("redis-bundle", "web-clone", "single")

        with RedisClient(cluster) as client:
            for node, drained_from, undrained_from in TURNS:
                runs = [Run(cluster, "drain", node, *QUICK, on=drained_from).ends()]
                cluster.upgrade_node(node, "trixie")
                runs.append(Run(cluster, "undrain", node, *QUICK, on=undrained_from).ends())
                assert [note for run in runs for note in run.result["notes"]] == []
                assert Run(cluster, "status", "--check", on=node).ends()
                if node == "node-0":
                    assert (
                        Run(cluster, "update", "web-clone", "edition=2", *QUICK).ends().starts("web-clone")
                        == EACH_ONCE
                    )

        print(client.report)
        assert "version 3.0" in cluster.describe()
        assert (client.report.losses, leftovers(cluster)) == ((), [])
