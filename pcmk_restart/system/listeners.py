"""Which TCP ports a service on this node listens on, as the kernel shows them in /proc."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from . import containers
from .machine import Machine

_PROC = Path("/proc")
_TABLES = ("net/tcp", "net/tcp6")
# In a row of those tables: the local address, the port, the state "listening", and the socket's inode.
_LISTENING = re.compile(r"^ *\d+: ([0-9A-F]+):([0-9A-F]{4}) \S+ 0A(?: +\S+){5} +(\d+)", re.MULTILINE)
_SOCKET = re.compile(r"socket:\[(\d+)\]")
_FROM_INSIDE = "cat /proc/net/tcp /proc/net/tcp6; ls -l /proc/[0-9]*/fd/; true"
_PATIENCE = 10.0  # seconds


class Service(NamedTuple):
    """A primitive that runs on this node itself."""

    id: str
    agent: str  # as class:provider:type
    pid_files: tuple[str, ...] = ()


def of_container(machine: Machine, name: str) -> set[int]:
    """Return the ports that a container's service listens on for other hosts, if that can be seen here."""
    with contextlib.suppress(containers.NoAnswer):
        found = containers.inspect(machine, name)
        if not found or not found.pid:
            return set()
        if (_PROC / str(found.pid)).exists():
            return _of_processes([found.pid]) - {found.control_port}
        # A sidecar does not see the host's processes.
        argv = [
            containers.engine_of(name),
            "exec",
            "--privileged",
            "--user=0",
            name,
            "sh",
            "-c",
            _FROM_INSIDE,
        ]
        output = containers.execute(machine, None, argv, _PATIENCE)[1]
        return _ports(output, set(_SOCKET.findall(output))) - {found.control_port}
    return set()


def of_services(services: Collection[Service]) -> set[int]:
    """Return the ports that these listen on for other hosts. Empty if their processes cannot be found."""
    ours = _link(_PROC / "self/ns/net")
    pids = [pid for pid in _pids() if _link(_PROC / f"{pid}/ns/net") == ours]
    roots = {pid for pid in pids if any(_belongs(pid, service) for service in services)}
    named = (
        _text(Path(path)).strip()
        for service in services
        for path in service.pid_files
        if os.path.isfile(path)
    )
    return _of_processes(roots | {int(text) for text in named if text.isdecimal() and int(text[:10]) in pids})


def is_ephemeral(port: int) -> bool:
    """Whether the kernel hands out this port to a program that asks for any."""
    bounds = _text(_PROC / "sys/net/ipv4/ip_local_port_range").split()
    return len(bounds) == 2 and int(bounds[0]) <= port <= int(bounds[1])


def _belongs(pid: int, service: Service) -> bool:
    """A daemon inherits its agent's environment, unless it overwrites that with its title, like nginx."""
    standard, kind = service.agent.partition(":")[0], service.agent.rpartition(":")[2]
    if standard in ("systemd", "service"):
        return f"/{kind.removesuffix('.service')}.service" in _text(_PROC / f"{pid}/cgroup")
    instance = rf"(^|\0)OCF_RESOURCE_INSTANCE={re.escape(service.id)}(:\d+)?\0"
    return _text(_PROC / f"{pid}/comm").strip() == kind or bool(
        re.search(instance, _text(_PROC / f"{pid}/environ"))
    )


def _of_processes(roots: Iterable[int]) -> set[int]:
    """Return the ports of these processes and of all their descendants."""
    family, parents = set(roots), {pid: _parent(pid) for pid in _pids()}
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    sockets = set()
    for pid in family:
        with contextlib.suppress(OSError):
            sockets |= {
                inode for fd in (_PROC / f"{pid}/fd").iterdir() for inode in _SOCKET.findall(_link(fd))
            }
    tables = "".join(_text(_PROC / f"{min(family)}/{table}") for table in _TABLES) if sockets else ""
    return _ports(tables, sockets)


def _ports(tables: str, sockets: Collection[str]) -> set[int]:
    rows = _LISTENING.findall(tables)
    return {int(port, 16) for address, port, inode in rows if inode in sockets and not _is_loopback(address)}


def _is_loopback(hexadecimal: str) -> bool:
    """The kernel prints an address as words of 32 bits, each in this machine's byte order."""
    words = (int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", hexadecimal))
    address = ipaddress.ip_address(b"".join(words))
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _pids() -> list[int]:
    return [int(name) for name in os.listdir(_PROC) if name.isdecimal()]


def _parent(pid: int) -> int:
    fields = _text(_PROC / f"{pid}/stat").rpartition(")")[2].split()
    return int(fields[1]) if fields else 0


def _text(path: Path) -> str:
    """Return a file's text, or nothing: a process can end at any moment."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _link(path: Path) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""
