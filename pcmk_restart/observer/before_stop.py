"""What on this node would spoil a stop, or the reboot after a drain."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Collection, Iterator

from ..decide.checks import surroundings
from ..model.snapshot import Resource, Snapshot
from ..model.verdicts import End, overridable, refused
from ..reasons import Reason
from ..system import containers, proc, services, units
from ..system.containers import NoAnswer
from ..system.machine import Machine
from .answers import Objections

_MOST_NAMED = 3


def of_filesystems(
    machine: Machine, snapshot: Snapshot, resource: Resource, node: str, member: str | None
) -> Objections:
    """Name the processes that the unmount would kill, or fail on. `member` stops first."""
    found = Objections([], [])
    stopping = resource.members[resource.members.index(member) if member in resource.members else 0 :]
    for filesystem in surroundings.filesystems(snapshot, resource, node, mounted=True):
        if filesystem.id not in stopping or not proc.sees_the_node():
            continue
        holders = proc.holders(os.path.realpath(filesystem.directory)) - _of_the_cluster(
            machine, snapshot, node
        )
        strangers = {pid for pid in holders if not proc.is_started_by_pacemaker(pid)}
        ours = proc.with_descendants([os.getpid()]).union(proc.ancestors(os.getpid()))
        shells = {pid for pid in strangers if pid in ours or proc.has_terminal(pid)}
        in_use = f"{filesystem.directory} on {node} is in use by {_named(shells or strangers)}"
        if strangers and not filesystem.kills_holders:
            found.refusals.append(_in_use(f"{in_use}, so the stop of {filesystem.id} would fail."))
        elif shells:
            found.refusals.append(_in_use(f"{in_use}, which the stop of {filesystem.id} would kill."))
        elif strangers:
            found.doubts.append(f"{in_use}, which the stop of {filesystem.id} kills.")
    return found


def of_boot(machine: Machine, resource: Resource, node: str) -> Objections:
    """Name the units of a single instance that the node would start by itself when it boots."""
    return Objections(list(_enabled_units(machine, resource, node)), [])


def _enabled_units(machine: Machine, resource: Resource, node: str) -> Iterator[End]:
    for name in filter(None, dict.fromkeys(units.name_of(part.agent) for part in resource.parts)):
        with contextlib.suppress(NoAnswer):
            if enabled := units.enabled_by(machine, units.show(machine, name)):
                yield refused(
                    Reason.ENABLED_AT_BOOT,
                    f"{name} starts at boot on {node}. Pacemaker would then find it running twice, and "
                    f"restart {resource.id} where it serves.",
                    f"On every node, run: {shlex.join(['systemctl', 'disable', enabled])}",
                    overridable(Reason.ENABLED_AT_BOOT, "drain a node that will not reboot"),
                )


def _of_the_cluster(machine: Machine, snapshot: Snapshot, node: str) -> set[int]:
    """Return the processes of the cluster's own services, which stop before their filesystem does."""
    resources = snapshot.resources.values()
    found = proc.of_services(
        [each for resource in resources for each in services.on(snapshot, resource, node)]
    )
    for replica in (
        replica for resource in resources for replica in resource.replicas if replica.host == node
    ):
        with contextlib.suppress(NoAnswer):
            if replica.container and (container := containers.inspect(machine, replica.container)):
                found |= proc.with_descendants([container.pid])
    return found


def _named(pids: Collection[int]) -> str:
    return ", ".join(f"{proc.name(pid)} (process {pid})" for pid in sorted(pids)[:_MOST_NAMED])


def _in_use(message: str) -> End:
    advice = "Leave that folder, or end the process, and run this again."
    return refused(Reason.FILESYSTEM_IN_USE, message, advice, overridable(Reason.FILESYSTEM_IN_USE))
