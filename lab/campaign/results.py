"""What a run says of itself: the fields of the results that it prints with --json."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Step(NamedTuple):
    mechanism: str
    host: str | None  # where the replica was afterwards


class Undone(NamedTuple):
    kind: str  # definition, move, primary; or for a node, standby or online
    resource: str | None = None
    node: str | None = None


@dataclass(frozen=True)
class Result:
    reason: str | None = None
    serving: Mapping[str, Sequence[str]] = field(default_factory=dict)
    down: Mapping[str, Sequence[str]] = field(default_factory=dict)
    steps: Sequence[Step] = ()
    undone: Sequence[Undone] = ()


def parse(document: str) -> list[Result] | None:
    """Return the results, or None if this is no JSON or lacks a field."""
    try:
        return [_result(each) for each in json.loads(document)["results"]]
    except (ValueError, KeyError, TypeError):
        return None


def _result(fields: Mapping[str, Any]) -> Result:
    return Result(
        reason=fields["reason"],
        serving=dict(fields["serving"]),
        down=dict(fields["down"]),
        steps=[Step(step["mechanism"], step["moved_to"] or step["node"]) for step in fields["steps"]],
        undone=[Undone(each["kind"], each["resource"], each["node"]) for each in fields["undone"]],
    )
