"""Whether this node's replica is alive, which start it is, and what it listens on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from ..decide.checks import servers
from ..model.sight import Sight
from ..model.snapshot import Resource, Snapshot
from ..system import containers, listeners, proc, processes, services, units
from ..system.containers import NoAnswer
from ..system.machine import Machine

_UNNOTICED = "though Pacemaker still shows Started"


def of(machine: Machine, snapshot: Snapshot, resource: Resource, node: str) -> Sight:
    """Return what can be seen, which may be nothing."""
    container = next((replica.container for replica in resource.replicas if replica.host == node), None)
    with contextlib.suppress(NoAnswer):
        if container:
            return _of_container(machine, container, is_plain=resource.kind == "bundle")
        if proc.sees_the_node():
            return _of_services(machine, services.on(snapshot, resource, node))
    return Sight()


def _of_container(machine: Machine, name: str, *, is_plain: bool) -> Sight:
    found = containers.inspect(machine, name)
    if not found or not found.running:
        return Sight(f"{name} {f'exited with {found.exit_code}' if found else 'is gone'}, {_UNNOTICED}")
    sight = Sight(start=repr(found.created))
    with contextlib.suppress(NoAnswer):
        sight = sight._replace(listeners=frozenset(listeners.of_container(machine, name, found)))
    if is_plain and found.pid and proc.sees_the_node():
        sight = sight._replace(server=_server(map(proc.name, proc.with_descendants([found.pid]))))
    return sight


def _of_services(machine: Machine, running: list[proc.Service]) -> Sight:
    starts = []
    for service in running:
        death, start = _life(machine, service)
        if death:
            return Sight(f"{death}, {_UNNOTICED}")
        starts.append(start)
    pids = proc.of_services(running)
    return Sight(
        start=" ".join(filter(None, starts)),
        listeners=frozenset(listeners.of_processes(pids)),
        server=_server(service.agent for service in running) if pids else "",
    )


def _life(machine: Machine, service: proc.Service) -> tuple[str, str]:
    """Return what shows that a primitive has died, and what tells its start from the next.

    An agent's other processes show neither: it may start helpers that are meant to end.
    """
    with contextlib.suppress(NoAnswer):
        if service.unit and (unit := units.show(machine, service.unit))["LoadState"] != "not-found":
            return unit.death, unit["InvocationID"][:12]
    for pid in filter(None, map(proc.named_in, service.pid_files)):
        identity = processes.identity(pid)
        return "" if identity else f"process {pid} of {service.id} is gone", identity.partition(" ")[2]
    return "", ""


def _server(names: Iterable[str]) -> str:
    return next((program.title for program in map(servers.program_of, names) if program), "")
