"""Whether this node's replicas still run a program, or a library, that has since been replaced."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable

from ..model.snapshot import Resource, Snapshot
from . import containers, proc
from .machine import Machine

_REPLACED = re.compile(
    r"^\S+ ..x\S+ \S+ \S+ \d+ +(/.*) \(deleted\)$", re.MULTILINE
)  # a line of /proc/PID/maps
# Programs make and delete code of their own there, as a JIT does. No package puts any there.
_SCRATCH = re.compile(
    r"/(dev|run|tmp|var/(tmp|run|cache|lib)|home|root)/|/(memfd:|SYSV|drm|i915|anon_hugepage|\[)"
)


def replaced(
    machine: Machine, snapshot: Snapshot, resources: Iterable[Resource], node: str
) -> dict[str, str]:
    """Return one such file for each of these resources that has any on this node."""
    stale = {pid: path for pid in proc.pids() if (path := _replaced_in(pid))} if proc.sees_the_node() else {}
    found = {}
    for resource in resources if stale else ():
        if own := sorted(stale.keys() & _processes(machine, snapshot, resource, node)):
            found[resource.id] = stale[own[0]]
    return found


def _replaced_in(pid: int) -> str:
    maps = proc.text(pid, "maps")
    paths = _REPLACED.findall(maps) if "(deleted)" in maps else []
    return str(next((path for path in paths if not _SCRATCH.match(path)), ""))


def _processes(machine: Machine, snapshot: Snapshot, resource: Resource, node: str) -> set[int]:
    from . import services  # slow to import, and needed only after an upgrade

    for replica in resource.on([node]) if node in resource.hosts else ():
        if not replica.container:
            return proc.of_services(services.on(snapshot, resource, node))
        with contextlib.suppress(containers.NoAnswer):
            if (container := containers.inspect(machine, replica.container)) and container.pid:
                return proc.with_descendants([container.pid])
    return set()
