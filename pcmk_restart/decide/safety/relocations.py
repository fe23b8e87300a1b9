"""What a step moves, and whether clients notice. With one instance, or one primary, nothing spares them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ... import agents
from ...model.snapshot import Replica, Resource, Snapshot
from ..step import Relocation, Step


def of(before: Snapshot, after: Snapshot, step: Step) -> tuple[Relocation, ...]:
    """Return them for the services, given the cluster before the step and after it."""
    resources = before.among(sorted({*step.disturbed, *step.switched}))
    return tuple(
        relocation
        for resource in resources
        if is_service(before, resource)
        for relocation in _of(
            resource, after.resources.get(resource.id, replace(resource, replicas=())), step
        )
    )


def is_service(snapshot: Snapshot, resource: Resource) -> bool:
    """Whether it has clients. The cluster's own means, fence devices and connections, have none."""
    return not resource.is_fencing and resource.id not in snapshot.nodes


def _of(earlier: Resource, later: Resource, step: Step) -> Iterator[Relocation]:
    name, taken = earlier.id, step.takes(earlier)
    effects = {effect.effect for effect in step.collateral if effect.resource == name}
    is_live = name in step.migrated and effects <= {"move"}
    primary = _of_primary(earlier, later, taken, is_demoted=name in step.switched or "demote" in effects)
    if primary:
        yield primary
    is_last = 0 < earlier.serving == sum(replica.ready for replica in taken)
    stalls = bool(agents.for_resource(earlier).stall(earlier, taken))
    sources = [replica.site for replica in taken] or [
        h for h in earlier.hosts if is_live and h not in later.hosts
    ]
    for source, target in _paired(sources, earlier, later, step):
        if primary != (name, source, target, True):  # else it restarts where it is, which has been said
            yield Relocation(name, source, target, stalls or (is_last and not (primary or is_live)))


def _of_primary(
    earlier: Resource, later: Resource, taken: list[Replica], *, is_demoted: bool
) -> Relocation | None:
    old = next((r for r in earlier.primaries if earlier.has_primary and (is_demoted or r in taken)), None)
    target = next((new.host for new in later.primaries), None)
    return Relocation(earlier.id, old.host, target, True) if old else None


def _paired(
    sources: list[str | None], earlier: Resource, later: Resource, step: Step
) -> Iterator[tuple[str | None, str | None]]:
    """Yield each host with the one that has its replica afterwards. Several replicas can share a host."""
    arrivals = iter(host for host in later.hosts if host not in earlier.hosts)
    left = {host for effect in step.collateral if effect[:2] == (earlier.id, "move") for host in effect.nodes}
    for source in sources:
        stays = source in later.hosts and (earlier.single or source not in left)
        yield source, source if stays else next(arrivals, None)
