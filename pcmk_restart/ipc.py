"""Why Pacemaker's tools could not connect."""

from __future__ import annotations

from .errors import ClusterError


def diagnose() -> ClusterError:
    return ClusterError(
        "no-cluster", "Pacemaker is not running on this node. Start it, or run this on another node."
    )
