"""What of ours in the CIB no longer belongs to anything."""

from __future__ import annotations

from collections.abc import Collection

from ..formats import ids
from ..model import edits, records
from ..model.snapshot import Snapshot

_RECORDS = ("note", "rollover", "history")


def after_run(snapshot: Snapshot, resource: str) -> tuple[str, ...]:
    """XPaths of all that goes with a run's lease, and of what nobody owns."""
    lease = f"{records.RUNS}[@id='{records.run_id(resource)}']"
    dated = edits.lifted(ids.of(kind, resource) for kind in ids.DATED if snapshot.edits(resource, kind))
    return lease, *edits.stored(records.cancel_id(resource)), *dated, *ownerless(snapshot)


def of_dead_run(snapshot: Snapshot, resource: str, ours: Collection[str]) -> tuple[str, ...]:
    """XPaths of the edits that are not ours. A replica that they keep stopped gets its new start's due."""
    theirs = snapshot.edits(resource, *ids.DATED) - set(ours)
    marks = idle_marks(snapshot, resource) if theirs and resource in snapshot.resources else ()
    return edits.lifted(ids.shortened(theirs, ours)) + edits.in_resources(marks)


def idle_marks(snapshot: Snapshot, name: str) -> list[str]:
    """The ids of those on hosts where nothing runs: deleting them costs no restart."""
    resource, lost = (
        snapshot.resources[name],
        [n.name for n in snapshot.hosts if n.state in ("offline", "unclean")],
    )
    busy = (*lost, *snapshot.unprobed(name), *(resource.hosts if resource.is_bundle else ()))
    kept = [ids.of(kind, name, host) for kind in ids.MARKS for host in busy]
    kept += [ids.of(ids.OLD, name, host, part.name) for part in resource.parts for host in part.nodes]
    own = (mark for kind in ids.MARKS for mark in snapshot.cib.marks_of(kind, name)) if snapshot.cib else ()
    spared = tuple(kept)
    return [mark for mark in own if not mark.startswith(spared)]


def has_only_needless_marks(snapshot: Snapshot, name: str) -> bool:
    """Whether it has marks, and no replica needs them. One that cannot be seen may, as across a partition."""
    assert snapshot.cib
    replicas = snapshot.resources[name].replicas
    sets = (each.get("id", "") for each in snapshot.cib.element(name).iter("instance_attributes"))
    marks = {each for each in sets if each.startswith((ids.of(ids.OLD), ids.of(ids.NEW)))}
    doubtful = set(snapshot.cib.marks_of(ids.OLD, name))
    may_hide = not all(each.host for each in replicas) and doubtful - {*idle_marks(snapshot, name)}
    return bool(marks) and not may_hide and not any(each.outdated for each in replicas)


def ownerless(snapshot: Snapshot) -> tuple[str, ...]:
    """The records of resources that have been deleted, and edits whose lease has been."""
    cib = snapshot.cib
    if not cib:
        return ()
    owned = tuple(
        ids.of(kind, name) for kind in _RECORDS for name in (*cib.resources, *snapshot.runs, records.NODES)
    )
    kept = (name for name in cib.properties if name.startswith(tuple(map(ids.of, _RECORDS))))
    leased = tuple(ids.of(kind, name) for kind in ids.DATED for name in snapshot.runs)
    dated = (name for name in sorted(cib.edits) if name.startswith(tuple(map(ids.of, ids.DATED))))
    has_monitor_set = any(name.startswith(ids.of(ids.MONITOR)) for name in cib.facts.by_id)
    return (
        *(
            [f"op_defaults/meta_attributes[starts-with(@id,'{ids.of(ids.MONITOR)}')]"]
            if has_monitor_set
            else []
        ),
        *edits.stored(*(name for name in kept if not name.startswith(owned) and ids.is_plain(name))),
        *edits.lifted(name for name in dated if not name.startswith(leased)),
    )
