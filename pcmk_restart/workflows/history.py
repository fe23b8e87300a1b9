"""`history`: the last runs of each resource, as the CIB has them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..errors import InputError
from ..model import names, records
from ..model.snapshot import Snapshot
from ..reasons import Reason
from ..results import SCHEMA
from . import status

_FIELDS = {
    "when": int,
    "node": str,
    "user": str,
    "command": str,
    "comment": str,
    "outcome": str,
    "reason": str,
}


def document(snapshot: Snapshot, asked: Iterable[str], now: float) -> dict[str, Any]:
    """Return the runs, oldest first. Drains and returns of nodes are always listed, with no resource."""
    if snapshot.cib is None:
        raise InputError(Reason.BAD_USAGE, "history needs the CIB, which holds its records. Add --cib.")
    named = [names.owner(snapshot, name).id for name in names.untagged(snapshot, asked)]
    runs = []
    for name in dict.fromkeys((*(named or snapshot.resources), records.NODES)):
        history = snapshot.past_runs(name)
        if run := snapshot.runs.get(name):
            history = history.with_run(run, status.state_of(run, now), None)
        runs += [_shown(name, entry) for entry in history.runs if isinstance(entry, dict)]
    return {"schema": SCHEMA, "runs": sorted(runs, key=lambda run: run["when"] or 0)}


def _shown(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Return the entry with every field. One that is missing, empty or damaged is None."""
    shown: dict[str, Any] = {"resource": None if name == records.NODES else name}
    for field, kind in _FIELDS.items():
        value = entry.get(field)
        shown[field] = value if value and isinstance(value, kind) else None
    shown["seconds"] = entry["seconds"] if isinstance(entry.get("seconds"), int) else None
    for field, kind in (("moves", dict), ("changes", str)):
        listed = entry.get(field)
        shown[field] = [each for each in listed if isinstance(each, kind)] if isinstance(listed, list) else []
    return shown
