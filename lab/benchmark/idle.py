"""The contenders that change nothing: `status`, and `apply` when all is up to date."""

from __future__ import annotations

import json
from collections.abc import Sequence

from lab.benchmark.manifest import MANIFEST, write_manifest
from lab.benchmark.results import Trial
from lab.benchmark.timing import timed
from lab.cluster import Cluster
from lab.host import LabError

BUNDLE = "proxy-bundle"
APPLY = ("pcmk-restart", "apply", MANIFEST, "--json")


def prepare(cluster: Cluster) -> None:
    node = cluster.nodes[0]
    config = cluster.configure(BUNDLE, None, "unchanging\n")
    cluster.add(BUNDLE, "mq-bundle", "web-clone", "app-group")
    write_manifest(cluster, resource=BUNDLE, config=config, min_healthy=0)
    cluster.run(node, *APPLY)
    cluster.load_image("v2", node)
    plan = json.loads(cluster.run(node, *APPLY, "--dry-run").stdout)
    cluster.load_image("v1", node)
    if not plan["results"][0]["steps"]:
        raise LabError("apply misses a new image, so its time would leave out that check")
    cluster.settle()


def status(argv: Sequence[str], cluster: Cluster) -> Trial:
    run = timed(cluster, cluster.nodes[0], argv)
    if BUNDLE not in run.stdout:
        raise LabError(f"{argv[0]} did not list {BUNDLE}:\n{run.stdout}")
    return run.trial()


def apply(cluster: Cluster) -> Trial:
    run = timed(cluster, cluster.nodes[0], APPLY)
    answer = json.loads(run.stdout)
    if answer["changed"] or answer["results"][0]["outcome"] != "unchanged":
        raise LabError(f"apply found something to do:\n{run.stdout}")
    return run.trial()


def roll(cluster: Cluster, *, observed: bool) -> Trial:
    """Roll a bundle that starts at once, with the shortest watch in which every replica is looked at."""
    cluster.set_observer(on=observed)
    return timed(
        cluster, cluster.nodes[0], ["pcmk-restart", "restart", "proxy-bundle", "--min-healthy", "1"]
    ).trial()
