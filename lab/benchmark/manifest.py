"""The manifest that the contenders which run `apply` share."""

from __future__ import annotations

import json

from lab.cluster import Cluster

MANIFEST = "/etc/bench.yaml"


def write_manifest(cluster: Cluster, **service: object) -> None:
    """Give every node a manifest with this one service."""
    for node in cluster.nodes:
        cluster.path(node, MANIFEST).write_text(json.dumps({"services": [{"name": "bench", **service}]}))
