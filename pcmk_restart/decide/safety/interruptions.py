"""What clients will notice of a step. With one instance, or one primary, no order of steps can spare them."""

from __future__ import annotations

from ...model.snapshot import Resource, Snapshot
from ..step import Step


def notes(snapshot: Snapshot, step: Step) -> list[str]:
    """Return the sentences in which a plan says who is interrupted, and what migrates live."""
    services = [
        resource
        for resource in snapshot.among(sorted({*step.disturbed, *step.switched}))
        if resource.serving and not resource.is_fencing and resource.id not in snapshot.nodes
    ]
    migrated = [resource.id for resource in services if _only_migrates(resource, step)]
    stopped = [r.id for r in services if r.id not in migrated and _stops_everywhere(r, step)]
    demoted = [r.id for r in services if r.id not in stopped and _loses_its_primary(r, step)]
    found = []
    if stopped:
        found.append(
            f"Clients of {', '.join(stopped)} will see an interruption: no other instance serves meanwhile."
        )
    if demoted:
        found.append(f"Clients of the primary of {', '.join(demoted)} will see an interruption.")
    if migrated:
        found.append(f"Pacemaker moves {', '.join(migrated)} by live migration, without a stop.")
    return found


def _only_migrates(resource: Resource, step: Step) -> bool:
    effects = {effect.effect for effect in step.collateral if effect.resource == resource.id}
    return resource.id in step.migrated and effects <= {"move"}


def _stops_everywhere(resource: Resource, step: Step) -> bool:
    """Return whether the step leaves no instance serving. An earlier step may have moved the only one."""
    taken = step.taken.get(resource.id, frozenset())
    serving = {replica.host for replica in resource.replicas if replica.ready}
    return bool(taken) and (resource.single or serving <= taken)


def _loses_its_primary(resource: Resource, step: Step) -> bool:
    if not resource.has_primary:
        return False
    is_demoted = any(effect[:2] == (resource.id, "demote") for effect in step.collateral)
    is_stopped = any(replica.host in step.taken.get(resource.id, ()) for replica in resource.primaries)
    return resource.id in step.switched or is_demoted or is_stopped
