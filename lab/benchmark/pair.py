"""The contenders on a two-node cluster with fencing: taking the node that runs nginx out of service."""

from __future__ import annotations

from collections.abc import Sequence

from lab.benchmark.results import Trial
from lab.benchmark.timing import RECOVERY, timed
from lab.clients import HttpClient
from lab.cluster import Cluster

GROUP = "nginx-group"


def prepare(cluster: Cluster) -> None:
    cluster.enable_fencing()
    cluster.add(GROUP)


def evacuate(leave: Sequence[str], come_back: Sequence[str], cluster: Cluster) -> Trial:
    """Run one command on the active node under the client, and the other afterwards. Each takes the node."""
    (active,) = cluster.roles(GROUP)
    with HttpClient(cluster) as client:
        run = timed(cluster, active, [*leave, active])
        # pcs returns before the group has moved.
        cluster.until(lambda: active not in cluster.roles(GROUP), RECOVERY, f"{GROUP} to leave {active}")
        cluster.wait_serving(GROUP, deadline=RECOVERY)
    report = client.report
    assert report.failed is not None
    timed(cluster, active, [*come_back, active])
    cluster.wait_serving(GROUP, deadline=RECOVERY)
    return run.trial(acknowledged=report.acknowledged, failed=report.failed, gap=report.longest_gap)
