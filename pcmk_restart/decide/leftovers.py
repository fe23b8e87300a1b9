"""What of ours in the CIB no longer belongs to anything."""

from __future__ import annotations

from collections.abc import Collection

from ..formats import definition, ids, legacy
from ..model import edits, records
from ..model.snapshot import Snapshot
from .definition import hold

_RECORDS = (records.NOTE, records.CHANGE, records.HISTORY)
_OVERRIDES = (ids.OLD, *legacy.OVERRIDE_KINDS)


def after_run(snapshot: Snapshot, resource: str) -> tuple[str, ...]:
    """Return XPaths of all that goes with a run's lease, and of what nobody owns."""
    return (
        f"{records.RUNS}[@id='{records.run_id(resource)}']",
        *edits.stored(records.cancel_id(resource)),
        *edits.lifted(ids.of(kind, resource) for kind in ids.DATED if snapshot.edits(resource, kind)),
        *expired_hold(snapshot, resource),
        *ownerless(snapshot),
    )


def of_dead_run(snapshot: Snapshot, resource: str, ours: Collection[str]) -> tuple[str, ...]:
    """Return XPaths of the resource's dated edits that are not `ours`.

    A replica that they keep stopped is about to start, so its overrides go with them.
    """
    theirs = snapshot.edits(resource, *ids.DATED) - set(ours)
    overrides = idle_overrides(snapshot, resource) if theirs and resource in snapshot.resources else ()
    return edits.lifted(ids.shortened(theirs, ours)) + edits.in_resources(overrides)


def expired_hold(snapshot: Snapshot, resource: str) -> tuple[str, ...]:
    """Return XPaths of the resource's hold, if that is no longer in force on anything."""
    if not hold.is_left(snapshot, resource):
        return ()
    in_force = (
        edit for top in snapshot.known_cib.resources.values() for part in top.walk() for edit in part.edits
    )
    if any(edit.startswith(ids.of(ids.HOLD, resource)) for edit in in_force):
        return ()
    return hold.lift(resource).remove


def idle_overrides(snapshot: Snapshot, name: str) -> list[str]:
    """Return the ids of the overrides for hosts where nothing runs. Deleting them costs no restart."""
    if not snapshot.cib or snapshot.holder(name) == name:  # under a hold, what runs may look stopped
        return []
    resource = snapshot.resources[name]
    lost = [node.name for node in snapshot.hosts if node.state in ("offline", "unclean")]
    may_run_on = {*lost, *snapshot.unprobed(name)}
    if resource.is_bundle:
        may_run_on.update(resource.hosts)
    needed = (
        *(ids.of(kind, name, host) for kind in _OVERRIDES for host in may_run_on),
        *(ids.of(ids.OLD, name, host, part.name) for part in resource.parts for host in part.nodes),
    )
    overrides = (override for kind in _OVERRIDES for override in snapshot.cib.overrides_of(kind, name))
    return [override for override in overrides if not override.startswith(needed)]


def has_only_needless_overrides(snapshot: Snapshot, name: str) -> bool:
    """Whether it has overrides, and no replica needs them. One that cannot be seen may, as in a partition."""
    if not definition.has_override_sets(snapshot.known_cib.element(name)):
        return False
    replicas = snapshot.resources[name].replicas
    if any(replica.outdated for replica in replicas):
        return False
    if all(replica.host for replica in replicas):
        return True
    return set(snapshot.known_cib.overrides_of(ids.OLD, name)) <= set(idle_overrides(snapshot, name))


def ownerless(snapshot: Snapshot) -> tuple[str, ...]:
    """Return XPaths of the records of deleted resources, and of edits whose lease has been deleted."""
    cib = snapshot.cib
    if not cib:
        return ()
    owners = (*cib.resources, *snapshot.runs, records.NODES)
    stored = _without_owner(cib.properties, _RECORDS, owners)
    dated = _without_owner(sorted(cib.edits), ids.DATED, snapshot.runs)
    held = {name for name in cib.resources if snapshot.edits(name, ids.HOLD)} - set(snapshot.runs)
    monitors = cib.root.xpath("configuration/op_defaults/*/@id[starts-with(.,$own)]", own=ids.of(ids.MONITOR))
    return (
        *(f"op_defaults/meta_attributes[@id='{name}']" for name in monitors if ids.is_plain(name)),
        *edits.stored(*filter(ids.is_plain, stored)),
        *edits.lifted(dated),
        *(xpath for name in sorted(held) for xpath in expired_hold(snapshot, name)),
        *hold.dangling(snapshot),
        *(f"resources/primitive[@id='{name}']" for name in _spent_launchers(snapshot)),
    )


def _spent_launchers(snapshot: Snapshot) -> list[str]:
    """Return the resources that were to start observers, and have been probed on every member."""
    members = {node.name for node in snapshot.hosts if node.available and not node.remote}
    names = (name for name in snapshot.known_cib.resources if name.startswith(ids.OBSERVER))
    return [name for name in names if ids.is_plain(name) and members <= snapshot.history(name).keys()]


def _without_owner(found: Collection[str], kinds: Collection[str], owners: Collection[str]) -> list[str]:
    """Return those of the ids that are of these kinds, and belong to none of the owners."""
    of_kinds = tuple(ids.of(kind) for kind in kinds)
    owned = tuple(ids.of(kind, owner) for kind in kinds for owner in owners)
    return [name for name in found if name.startswith(of_kinds) and not name.startswith(owned)]
