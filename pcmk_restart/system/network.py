"""Whether a TCP port accepts a connection, and at which address a node is reached."""

from __future__ import annotations

import contextlib
import re
import socket
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from typing import NamedTuple

from ..errors import ClusterError
from ..model.snapshot import Snapshot
from .tools import Tools

_PATIENCE = 1.5  # seconds, in which one lost packet is sent again
_AT_ONCE = 32


class Endpoint(NamedTuple):
    address: str
    port: int


class Knock(Enum):
    ACCEPTED = auto()
    REFUSED = auto()  # the host is there, and nothing listens
    SILENT = auto()  # perhaps only a firewall


def knock(endpoints: Iterable[Endpoint]) -> dict[Endpoint, Knock]:
    """Open a connection to each, and close it with nothing sent."""
    endpoints = list(endpoints)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(endpoints, pool.map(_knock, endpoints)))


def node_addresses(tools: Tools, snapshot: Snapshot) -> dict[str, str]:
    """Return the address or name by which the cluster reaches each node. Its own name need not resolve."""
    found = {node.name: node.name for node in snapshot.hosts}
    for node in snapshot.hosts:
        if snapshot.cib and node.remote and node.name in snapshot.cib.resources:
            found[node.name] = snapshot.cib.parameters(node.name, "").get("server", node.name)
    with contextlib.suppress(ClusterError):
        listing = tools.run("corosync-cmapctl", "nodelist.node.", timeout=5).stdout.decode(errors="replace")
        settings = dict(re.findall(r"^nodelist\.node\.(\d+\.\w+) \(\w+\) = (.*)$", listing, re.MULTILINE))
        for key, name in settings.items():
            if key.endswith(".name") and name in found and not _resolves(name):
                found[name] = settings.get(key.replace(".name", ".ring0_addr"), name)
    return found


def _knock(endpoint: Endpoint) -> Knock:
    try:
        socket.create_connection(endpoint, _PATIENCE).close()
    except ConnectionRefusedError:
        return Knock.REFUSED
    except (OSError, UnicodeError):
        return Knock.SILENT
    return Knock.ACCEPTED


def _resolves(name: str) -> bool:
    try:
        return bool(socket.getaddrinfo(name, None))
    except (OSError, UnicodeError):
        return False
