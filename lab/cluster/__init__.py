"""Everything that makes and drives a cluster."""

from lab.cluster.cluster import Cluster

__all__ = ["Cluster"]
