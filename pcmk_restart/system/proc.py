"""This node's processes, as the kernel shows them in /proc. Any of them can end at any moment."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")


class Service(NamedTuple):
    """A primitive that runs on this node itself."""

    id: str
    agent: str  # as class:provider:type
    pid_files: tuple[str, ...] = ()
    unit: str = ""  # if systemd runs it


def sees_the_node() -> bool:
    """Whether we can see the processes of the cluster's services. The sidecar cannot, nor can a user."""
    return os.geteuid() == 0 and not os.environ.get("PCMK_RESTART_SIDECAR")


def of_services(services: Collection[Service]) -> set[int]:
    """Return the processes of these services, as far as they can be told from others."""
    ours = link("self", "ns/net")
    here = [pid for pid in pids() if link(pid, "ns/net") == ours]
    named = {pid for service in services for pid in map(named_in, service.pid_files) if pid in here}
    return with_descendants(named | {pid for pid in here if any(_belongs(pid, each) for each in services)})


def named_in(pid_file: str) -> int:
    """Return the process that a file names, or 0."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        if os.path.isfile(pid_file):
            return int(Path(pid_file).read_text().split()[0])
    return 0


def with_descendants(roots: Iterable[int]) -> set[int]:
    family, parents = set(roots), {pid: parent(pid) for pid in pids()}
    while children := {pid for pid, its_parent in parents.items() if its_parent in family} - family:
        family |= children
    return family


def ancestors(pid: int) -> list[int]:
    """Return the process, and all that it descends from."""
    return [pid, *ancestors(parent(pid))] if pid > 1 else []


def holders(directory: str) -> set[int]:
    """Return the processes that keep the filesystem at this mount point busy."""
    ours, inside = link("self", "ns/mnt"), f"{directory.rstrip('/')}/"

    def holds(pid: int) -> bool:
        paths = [*(link(pid, name) for name in ("cwd", "root", "exe")), *open_files(pid)]
        return any(f"{path}/".startswith(inside) for path in paths) or f" {inside}" in text(pid, "maps")

    return {pid for pid in pids() if link(pid, "ns/mnt") == ours and holds(pid)}


def is_started_by_pacemaker(pid: int) -> bool:
    return "OCF_RESOURCE_INSTANCE=" in text(pid, "environ") or bool(
        re.search(r"/pacemaker(_remote)?\.service", text(pid, "cgroup"))
    )


def pids() -> list[int]:
    return [int(entry) for entry in os.listdir(_PROC) if entry.isdecimal()]


def name(pid: int) -> str:
    return text(pid, "comm").strip()


def parent(pid: int) -> int:
    return _stat(pid, 1)


def has_terminal(pid: int) -> bool:
    return _stat(pid, 4) != 0


def start_time(pid: int) -> int:
    return _stat(pid, 19)


def open_files(pid: int) -> list[str]:
    try:
        return [link(pid, f"fd/{number}") for number in os.listdir(_PROC / f"{pid}/fd")]
    except OSError:
        return []


def text(owner: int | str, entry: str) -> str:
    try:
        return (_PROC / f"{owner}/{entry}").read_text(errors="replace")
    except OSError:
        return ""


def link(owner: int | str, entry: str) -> str:
    try:
        return os.readlink(_PROC / f"{owner}/{entry}")
    except OSError:
        return ""


def _stat(pid: int, field: int) -> int:
    fields = text(pid, "stat").rpartition(")")[2].split()
    return int(fields[field]) if fields else 0


def _belongs(pid: int, service: Service) -> bool:
    """A daemon inherits its agent's environment, unless it overwrites that with its title, like nginx."""
    if service.unit:
        return f"/{service.unit}" in text(pid, "cgroup")
    instance = rf"(^|\0)OCF_RESOURCE_INSTANCE={re.escape(service.id)}(:\d+)?\0"
    return name(pid) == service.agent.rpartition(":")[2] or bool(re.search(instance, text(pid, "environ")))
