"""Puts into words what `status --failover` and `status --check` have found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..decide.failover.node_loss import Effect
from .output import aligned, plain

_HEADING = ("RESOURCE", "IF LOST", "THEN")


def table(document: dict[str, Any]) -> str:
    """Return a line for each service and each node that it needs, followed by the remedies."""
    rows = [row for resource in document["resources"] for row in _rows(resource)]
    lines = ["  ".join(row) for row in aligned([_HEADING, *rows])] if rows else []
    remarks = [*(f"Not known: {what}." for what in document["unchecked"]), *_remedies(document)]
    if lines and remarks:
        lines.append("")
    return "\n".join([*lines, *map(plain, remarks)]) or "No service runs that could fail over."


def verdict(document: dict[str, Any]) -> str:
    """Return the one line of `status --check`."""
    if document["complaint"]:
        remedies = _remedies(document)
        if len(remedies) > 1:
            remedies = ["For the remedies: pcmk-restart status --check --failover"]
        return plain(". ".join([f"not ready: {document['complaint']}", *remedies]))
    if remarks := [*(finding["message"] for finding in document["findings"]), *document["unchecked"]]:
        return plain(f"ready: all serves, but {'; '.join(remarks)}")
    return "ready: all is well"


def _rows(resource: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Yield one row for all the nodes whose loss comes to the same."""
    nodes_by_result: dict[str, list[str]] = {}
    for loss in resource["failover"] or ():
        nodes_by_result.setdefault(_result(resource, loss), []).append(loss["node"])
    for result, nodes in nodes_by_result.items():
        yield resource["id"], " or ".join(nodes), result


def _result(resource: dict[str, Any], loss: dict[str, Any]) -> str:
    effect = Effect(loss["effect"])
    if effect is Effect.CONTINUES:
        return "keeps serving"
    if effect is Effect.FAILS_OVER:
        verb = "is promoted on" if resource["mode"] == "promotable" else "starts on"
        return f"{verb} {', '.join(loss['to'])}"
    if effect is Effect.CANNOT_FAIL_OVER:
        causes = ", and ".join(cause["message"] for cause in loss["causes"])
        return f"CANNOT FAIL OVER: {causes}" + ("" if loss["quorum"] else " (quorum would be lost)")
    if not loss["quorum"]:
        return "is lost, even in a healthy cluster: the other nodes would have no quorum"
    return "is lost, even in a healthy cluster: no other node may take over"


def _remedies(document: dict[str, Any]) -> list[str]:
    losses = (loss for resource in document["resources"] for loss in resource["failover"] or ())
    of_causes = (cause["remedy"] for loss in losses for cause in loss["causes"])
    others = (each["remedy"] for each in document.get("findings", ()))
    return list(dict.fromkeys(of_causes)) or list(dict.fromkeys(others))
