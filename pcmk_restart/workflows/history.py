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

_FIELDS = {"when": int, "node": str, "command": str, "comment": str, "outcome": str, "reason": str}


def document(snapshot: Snapshot, asked: Iterable[str], now: float) -> dict[str, Any]:
    """Oldest first. The drains and returns of nodes concern every resource, and have none of their own."""
    if snapshot.cib is None:
        raise InputError(Reason.BAD_USAGE, "history needs the CIB, which holds its records. Add --cib.")
    named = [names.owner(snapshot, name).id for name in names.untagged(snapshot, asked)]
    found = []
    for name in dict.fromkeys((*(named or snapshot.resources), records.NODES)):
        past = snapshot.past_runs(name)
        if run := snapshot.runs.get(name):
            past = past.with_run(run, status.state_of(run, now), None)
        for entry in (each for each in past.runs if isinstance(each, dict)):
            known = {
                key: entry[key] or None if isinstance(entry.get(key), kind) else None
                for key, kind in _FIELDS.items()
            }
            found.append({"resource": None if name == records.NODES else name, **known})
    return {"schema": SCHEMA, "runs": sorted(found, key=lambda each: each["when"] or 0)}
