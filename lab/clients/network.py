"""Reaching a cluster's nodes from this process."""

from __future__ import annotations

import ctypes
import os
import socket

from lab.cluster import Cluster
from lab.host import LabError

CLONE_NEWNET = 0x40000000


def join_network(cluster: Cluster) -> None:
    """Move the calling thread, and no other, to the cluster's network."""
    with open(f"/proc/{cluster.rack.init.pid}/ns/net") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
            raise LabError(f"cannot join the network of {cluster.name}: {os.strerror(ctypes.get_errno())}")


def read(connection: socket.socket, size: int) -> bytes:
    """Exactly so many bytes."""
    data = b""
    while len(data) < size:
        more = connection.recv(size - len(data))
        if not more:
            raise ConnectionResetError("the server closed the connection")
        data += more
    return data
