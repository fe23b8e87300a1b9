"""Real Pacemaker clusters in namespaces on one machine. See docs/dev/lab.md."""

from lab.cluster import Cluster
from lab.host import LabError, until

__all__ = ["Cluster", "LabError", "until"]
