"""What of ours in the CIB no longer belongs to anything."""

from __future__ import annotations

from ..formats import ids
from ..model import edits, records
from ..model.snapshot import Snapshot

_RECORDS = ("note", "rollover", "history")


def after_run(snapshot: Snapshot, resource: str) -> tuple[str, ...]:
    """XPaths of all that goes with a run's lease, and of what nobody owns."""
    lease = f"{records.RUNS}[@id='{records.run_id(resource)}']"
    dated = edits.lifted(ids.of(kind, resource) for kind in ids.DATED if snapshot.edits(resource, kind))
    return lease, *edits.stored(records.cancel_id(resource)), *dated, *ownerless(snapshot)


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
    return (
        *edits.stored(*(name for name in kept if not name.startswith(owned) and ids.is_plain(name))),
        *edits.lifted(name for name in dated if not name.startswith(leased)),
    )
