"""A node's network, as lines for `ip -batch`. Its firewall is routing rules, which need no package."""

from __future__ import annotations

from collections.abc import Iterable

from lab.cluster import config
from lab.cluster.rack import SUBNET
from lab.host import LabError

TABLE = 100
CLIENTS = f"{SUBNET}.1"
NOWHERE = f"{SUBNET}.254"  # Nobody has this address, or its MAC.


def _mac(address: str) -> str:
    # The same after every boot, or the others would go on sending to the old one.
    return f"02:00:00:00:00:{int(address.rpartition('.')[2]):02x}"


def interface(node: str) -> str:
    address = config.address(node)
    return f"link set lo up\nlink set eth0 address {_mac(address)} up\naddress add {address}/24 dev eth0\n"


def firewall(ports: Iterable[int], *, reject: bool) -> str:
    """Replace a node's rules. Its own addresses are in the local table, which the kernel looks at first.

    They stop only root, so that a database still replicates through the port that its clients use.
    """
    chosen = sorted(set(ports))
    if not all(0 < port < 65535 for port in chosen):
        raise LabError("the firewall takes ports from 1 to 65534")
    route = "unreachable default" if reject else f"default via {NOWHERE} dev eth0"
    lines = [
        f"neighbour replace {NOWHERE} lladdr {_mac(NOWHERE)} dev eth0 nud permanent",
        f"route replace throw {CLIENTS} table {TABLE}",
        f"route replace {route} table {TABLE}",
        f"rule flush table {TABLE}",
        *(f"rule add uidrange 0-0 ipproto tcp dport {port} table {TABLE}" for port in chosen),
    ]
    return "".join(f"{line}\n" for line in lines)
