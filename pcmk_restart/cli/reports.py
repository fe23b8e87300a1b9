"""Puts results, plans and the history into words."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from ..reasons import Outcome
from ..results import Report, Result, StepResult
from . import output
from .output import STDERR, coloured, plain

_ON_NODES = {"standby": "drain", "resume": "undrain"}
_NOBODY = "-"
_LATEST_TIME = 1 << 35  # a damaged record may hold a time that no calendar can show


def show(report: Report, *, to_stdout: bool) -> None:
    """Print each result. What went wrong goes to standard error, even if standard output is for JSON."""
    for result in report.results:
        if not result.ok:
            outcome = coloured(result.outcome, descriptor=STDERR)
            output.echo(f"{outcome}: {plain(_titled(result))}", err=True)
        elif to_stdout:
            output.echo("\n".join(_lines(result)))
    if to_stdout and not report.results:
        output.echo("Nothing to do.")


def history(document: dict[str, Any]) -> str:
    """Return the table of `history`."""
    if not document["runs"]:
        return "No run is on record."
    heading = ("WHEN", "TOOK", "RESOURCE", "COMMAND", "FROM", "USER", "OUTCOME", "COMMENT")
    columns = [column for column in zip(heading, *map(_history_row, document["runs"])) if any(column[1:])]
    lines: list[str] = []
    runs: list[dict[str, Any]] = [{}, *document["runs"]]
    for run, cells in zip(runs, output.aligned(list(zip(*columns)))):
        moves = (
            f"{m.get('resource')}: {m.get('from')} -> {m.get('to') or 'stopped'}"
            for m in run.get("moves", ())
        )
        lines += [
            "  ".join(cells).rstrip(),
            *(f"    {plain(each)}" for each in (*run.get("changes", ()), *moves)),
        ]
    return "\n".join(lines)


def _history_row(run: dict[str, Any]) -> tuple[str, ...]:
    when = time.localtime(min(abs(run["when"] or 0), _LATEST_TIME))
    outcome = f"{run['outcome']} ({run['reason']})" if run["reason"] else run["outcome"]
    if (run["command"], outcome) == ("reload", "restarted"):
        outcome = "reloaded"
    return (
        time.strftime("%Y-%m-%d %H:%M:%S", when),
        "" if run["seconds"] is None else f"{run['seconds']} s",
        run["resource"] or "-",
        run["command"] or "?",
        run["node"] or "?",
        run["user"] or "",
        outcome or "?",
        run["comment"] or "",
    )


def _lines(result: Result) -> list[str]:
    """Return the line of a result, followed for a plan by its difference, its table and its notes."""
    details = []
    if result.ended is Outcome.PLANNED:
        details += result.diff
        details += _table(result)
        details += [f"Note: {note}" for note in result.notes]
    headline = f"{coloured(result.outcome, result.headline)}: {plain(_titled(result))}"
    return [headline, *(f"  {plain(detail)}" for detail in details)]


def _titled(result: Result) -> str:
    """Return the message, with the service or resource in front unless the message names it."""
    title = result.service or result.resource
    return result.message if title in result.message else f"{title}: {result.message}"


def _table(result: Result) -> list[str]:
    rows: list[tuple[str, ...]] = []
    for number, step in enumerate(result.steps, 1):
        title = f"{number} {_ON_NODES.get(step.mechanism, '')}".strip()
        rows += [(title, *row) for row in _rows(result, step)]
    heading = ("STEP", "RESOURCE", "FROM", "TO", "CLIENTS SEE")
    return ["  ".join(cells) for cells in output.aligned([heading, *rows])] if rows else []


def _rows(result: Result, step: StepResult) -> Iterator[tuple[str, str, str, str]]:
    if step.mechanism == "reload":
        yield result.resource, step.node or "", "(reloads)", "nothing"
    elif not step.moves:
        yield "(no service moves)", "", "", "nothing"
    primaries = {each["resource"] for each in step.collateral if each["effect"] == "demote"}
    primaries.update([result.resource] if step.switchover else ())
    for move in step.moves:
        name, source, target = move["resource"], move["from"], move["to"]
        is_primary = name in primaries and move["interrupts"]
        if is_primary:  # its role is told first, and then what becomes of the replica
            primaries.remove(name)
        where = "(stops)" if target is None else "(restarts)" if target == source else target
        seen = "nothing" if not move["interrupts"] else "an interruption" if target else "an outage"
        yield f"{name} (primary)" if is_primary else name, source or _NOBODY, where, seen
