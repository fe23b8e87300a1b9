"""What the product's observers have left on a cluster."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lab.cluster.cluster import Cluster


def attribute_names(cluster: Cluster, node: str) -> set[str]:
    """Return the names of all observers' attributes that this node's log mentions. No tool lists them."""
    return set(re.findall(r"pcmk-restart-(?:ask|answer)-\w+", cluster.syslog(node)))


def traces(cluster: Cluster, nodes: Sequence[str], known: frozenset[str] = frozenset()) -> list[str]:
    """Return their processes on these nodes, their resources, and their values but for the `known` names."""
    found = [
        f"a process on {node}"
        for node in nodes
        if cluster.run(node, "pgrep", "-f", "pcmk-restart observe", check=False).stdout
    ]
    found += re.findall(r'primitive[^>]* id="(pcmk-restart-observer-\w+)', cluster.ask("cibadmin", "--query"))
    names = {name for node in nodes for name in attribute_names(cluster, node)} - known
    if names:
        ask = 'for name; do for node in $0; do attrd_updater -Q -n "$name" -N "$node"; done; done'
        said = cluster.run(nodes[0], "sh", "-c", ask, " ".join({*cluster.nodes, *nodes}), *names, check=False)
        found += [line[:80] for line in said.stdout.splitlines() if "format" in line]
    return found
