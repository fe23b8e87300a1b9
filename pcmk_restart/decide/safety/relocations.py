"""What a step moves, and whether clients notice. With one instance, or one primary, nothing spares them."""

from __future__ import annotations

from collections.abc import Iterator

from ...model.snapshot import Resource, Snapshot
from ..step import Relocation, Step


def of(before: Snapshot, after: Snapshot, step: Step) -> tuple[Relocation, ...]:
    """Return them for the services, given the cluster before the step and after it."""
    resources = before.among(sorted({*step.disturbed, *step.switched}))
    return tuple(
        relocation
        for resource in resources
        if is_service(before, resource)
        for relocation in _of(resource, after.resources.get(resource.id, resource), step)
    )


def is_service(snapshot: Snapshot, resource: Resource) -> bool:
    """Whether it has clients. The cluster's own means, fence devices and connections, have none."""
    return not resource.is_fencing and resource.id not in snapshot.nodes


def _of(earlier: Resource, later: Resource, step: Step) -> Iterator[Relocation]:
    name, taken = earlier.id, step.takes(earlier)
    arrivals = [host for host in later.hosts if host not in earlier.hosts]
    if name in step.migrated and not taken:
        yield from (Relocation(name, old, new, False) for old, new in zip(earlier.hosts, arrivals))
        return
    is_demoted = name in step.switched or any(effect[:2] == (name, "demote") for effect in step.collateral)
    primaries = [r for r in earlier.primaries if earlier.has_primary and (is_demoted or r in taken)]
    for old in primaries[:1]:
        yield Relocation(name, old.host, next((new.host for new in later.primaries), None), True)
    is_last = not primaries and 0 < earlier.serving == sum(replica.ready for replica in taken)
    effects = {effect.effect for effect in step.collateral if effect.resource == name}
    is_live = name in step.migrated and effects <= {"move"}
    moving = {host for effect in step.collateral if effect[:2] == (name, "move") for host in effect.nodes}
    for replica in taken:
        stays = replica.site in later.hosts and (earlier.single or replica.site not in moving)
        target = replica.site if stays else arrivals.pop(0) if arrivals else None
        if replica not in primaries or target != replica.site or later.primaries != primaries:
            yield Relocation(name, replica.site, target, is_last and not is_live)
