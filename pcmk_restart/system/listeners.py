"""The TCP sockets on which a service on this node listens."""

from __future__ import annotations

import ipaddress
import re
import sys
from collections.abc import Collection

from ..model.sight import Listener
from . import containers, proc
from .containers import Container
from .engines.base import Execution
from .machine import Machine

_TABLES = ("net/tcp", "net/tcp6")
# In a row of those tables: the local address, the port, the state "listening", and the socket's inode.
_LISTENING = re.compile(r"^ *\d+: ([0-9A-F]+):([0-9A-F]{4}) \S+ 0A(?: +\S+){5} +(\d+)", re.MULTILINE)
_SOCKET = re.compile(r"socket:\[(\d+)\]")
_FROM_INSIDE = "cat /proc/net/tcp /proc/net/tcp6; ls -l /proc/[0-9]*/fd/; true"
_PATIENCE = 10.0  # seconds


def of_container(machine: Machine, name: str, container: Container) -> set[Listener]:
    """Return those of a container's service, but for Pacemaker Remote's. Raises containers.NoAnswer."""
    if proc.sees_the_node():
        found = of_processes(proc.with_descendants([container.pid]))
    else:
        listing = Execution(("sh", "-c", _FROM_INSIDE), _PATIENCE, {}, is_privileged=True)
        output = containers.engine_for(machine, name).execute(name, listing)[1]
        if "local_address" not in output:
            raise containers.NoAnswer(f"the sockets of {name} could not be listed")
        found = _listening(output, set(_SOCKET.findall(output)))
    return {listener for listener in found if listener.port != container.control_port}


def of_processes(pids: Collection[int]) -> set[Listener]:
    """The processes must share one network namespace."""
    sockets = {inode for pid in pids for path in proc.open_files(pid) for inode in _SOCKET.findall(path)}
    if not sockets:
        return set()
    return _listening("".join(proc.text(min(pids), table) for table in _TABLES), sockets)


def is_ephemeral(port: int) -> bool:
    """Whether the kernel hands out this port to a program that asks for any."""
    bounds = proc.text("sys", "net/ipv4/ip_local_port_range").split()
    return len(bounds) == 2 and int(bounds[0]) <= port <= int(bounds[1])


def _listening(tables: str, sockets: Collection[str]) -> set[Listener]:
    rows = _LISTENING.findall(tables)
    return {Listener(_address(address), int(port, 16)) for address, port, inode in rows if inode in sockets}


def _address(hexadecimal: str) -> str:
    """The kernel prints an address as words of 32 bits, each in this machine's byte order."""
    words = (int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", hexadecimal))
    address = ipaddress.ip_address(b"".join(words))
    return str(getattr(address, "ipv4_mapped", None) or address)
