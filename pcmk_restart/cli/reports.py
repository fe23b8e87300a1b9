"""Puts results, plans and the history into words."""

from __future__ import annotations

import time
from typing import Any

from ..reasons import Outcome
from ..results import Report, Result, StepResult
from . import output
from .output import STDERR, coloured, plain

_MECHANISMS = {
    "ban": "restart in place, by a self-expiring ban",
    "cleanup": "restart by clearing its failure",
    "switchover": "move the primary away",
    "reload": "reload",
    "standby": "move each service, verify it, then set the standby",
    "resume": "end the standby",
}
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
    heading = ("WHEN", "RESOURCE", "COMMAND", "FROM", "USER", "OUTCOME", "COMMENT")
    rows = output.aligned([heading, *map(_history_row, document["runs"])])
    return "\n".join("  ".join(cells).rstrip() for cells in rows)


def _history_row(run: dict[str, Any]) -> tuple[str, ...]:
    when = time.localtime(min(abs(run["when"] or 0), _LATEST_TIME))
    outcome = f"{run['outcome']} ({run['reason']})" if run["reason"] else run["outcome"]
    if (run["command"], outcome) == ("reload", "restarted"):
        outcome = "reloaded"
    return (
        time.strftime("%Y-%m-%d %H:%M:%S", when),
        run["resource"] or "-",
        run["command"] or "?",
        run["node"] or "?",
        run.get("user") or "?",
        outcome or "?",
        run["comment"] or "",
    )


def _lines(result: Result) -> list[str]:
    """Return the line of a result, followed for a plan by its difference, steps and notes."""
    details = []
    if result.ended is Outcome.PLANNED:
        details += result.diff
        details += [f"{number}. {_step(step)}" for number, step in enumerate(result.steps, 1)]
        details += [f"Note: {note}" for note in result.notes]
    headline = f"{coloured(result.outcome, result.headline)}: {plain(_titled(result))}"
    return [headline, *(f"  {plain(detail)}" for detail in details)]


def _titled(result: Result) -> str:
    """Return the message, with the service or resource in front unless the message names it."""
    title = result.service or result.resource
    return result.message if title in result.message else f"{title}: {result.message}"


def _step(step: StepResult) -> str:
    from ..simulate.transition import Collateral

    where = step.node or "anywhere"
    if step.role:
        where += f" ({step.role})"
    action = _MECHANISMS[step.mechanism]
    if step.moved_to and step.mechanism == "ban":
        action = f"restart on {step.moved_to}, by a self-expiring constraint"
    if step.switchover and step.mechanism == "ban":
        action = f"move the primary away, then {action}"
    effects = [f"also {Collateral(**collateral)}" for collateral in step.collateral]
    return "; ".join([f"{where}: {action}", *effects])
