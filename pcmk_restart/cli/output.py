"""What the operator sees: the status table, progress, plans and results."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

import click

from ..results import Event, Report, Result, StepResult

_COLOURS = {
    **dict.fromkeys(("ready", "restarted", "unchanged", "planned"), "green"),
    **dict.fromkeys(("failed", "blocked", "refused", "timeout", "error"), "red"),
}
_MECHANISMS = {
    "ban": "restart in place, by a self-expiring ban",
    "cleanup": "restart by clearing its failure",
    "switchover": "move the primary away",
    "reload": "reload",
    "standby": "move primaries and traffic away, then stand by",
    "resume": "end the standby",
}


class Progress:
    """On a terminal, what is being waited for shares one live line. In a log, each event is a line."""

    def __init__(self, verbosity: int) -> None:
        self._verbosity = verbosity
        self._live = _is_terminal(2) and os.environ.get("TERM") != "dumb" and verbosity == 0
        self._phases: dict[str, tuple[str, float]] = {}
        self._lock = threading.RLock()
        self._ended = threading.Event()

    def __enter__(self) -> Progress:
        if self._live:
            threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with self._lock:
            self._phases.clear()
            self._draw()

    def show(self, event: Event) -> None:
        if self._verbosity < {"warning": -1, "debug": 1}.get(event.kind, 0):
            return
        subject = f"{event.resource} on {event.node}" if event.node else event.resource
        text = plain(f"{subject}: {'warning: ' * (event.kind == 'warning')}{event.text}")
        with self._lock:
            self._phases.pop(event.resource, None)
            self._phases.pop("cluster", None)
            if self._live and event.kind == "phase":
                self._phases[event.resource] = text, time.monotonic()
            else:
                stamp = time.strftime("%H:%M:%S" if self._live else "%Y-%m-%dT%H:%M:%S%z")
                line = click.style(text, fg="yellow") if event.kind == "warning" else text
                _write("\r\x1b[K" * self._live + f"{stamp} {line if in_colour(2) else text}\n")
            self._draw()

    def _tick(self) -> None:
        while not self._ended.wait(0.5):
            with self._lock:
                self._draw()

    def _draw(self) -> None:
        if self._live:
            now = time.monotonic()
            line = " | ".join(f"{text} ({now - since:.0f} s)" for text, since in self._phases.values())
            with contextlib.suppress(OSError):
                _write("\r\x1b[K" + line[: (os.get_terminal_size(2).columns or 80) - 1])


def table(document: dict[str, Any]) -> str:
    cluster, rows, remarks = (
        document["cluster"],
        [("RESOURCE", "KIND", "MODE", "STATE", "READY", "REPLICAS")],
        [],
    )
    for each in document["resources"]:
        replicas = each["replicas"]
        by_role: dict[str, list[str]] = {}
        for replica in sorted(
            replicas, key=lambda replica: (replica["node"] is None, replica["role"], replica["node"] or "")
        ):
            role = "FAILED" if replica["failure"] else replica["role"]
            by_role.setdefault(role, []).append(
                replica["node"] or (replica["failure"] or {}).get("node", "-")
            )
        where = "; ".join(f"{role} {' '.join(nodes)}".rstrip(" -") for role, nodes in by_role.items())
        ready = f"{sum(replica['ready'] is not False for replica in replicas)}/{len(replicas)}"
        rows.append((each["id"], each["kind"], each["mode"] or "?", each["state"], ready, where))
        remarks += _remarks(each)
    head, *body = _aligned(rows)
    lines = [
        "  ".join(head),
        *("  ".join((*row[:3], _coloured(row[3].strip(), row[3]), *row[4:])) for row in body),
    ]
    nodes = [
        f"{node['name']} is {'in maintenance' if node['maintenance'] else _condition(node['state'])}."
        for node in cluster["nodes"]
        if node["state"] not in ("online", "unknown") or node["maintenance"]
    ]
    below = list(map(plain, dict.fromkeys((*cluster["warnings"], *nodes, *remarks))))
    return "\n".join(lines + [""] * bool(below) + below)


def results(report: Report, *, to_stdout: bool) -> None:
    """What went wrong always goes to standard error."""
    for result in report.results:
        if to_stdout and result.outcome == "planned":
            echo("\n".join(_plan(result)))
        elif to_stdout or not result.ok:
            line = f"{_coloured(result.outcome, result.outcome)}: {plain(_titled(result))}"
            echo(line, err=not result.ok)
    if to_stdout and not report.results:
        echo("Nothing to do.")


def error(message: str) -> None:
    echo(f"{_coloured('error', 'error')}: {plain(message)}", err=True)


def document(content: dict[str, Any]) -> bool:
    return echo(json.dumps(content, indent=2))


def echo(text: str, *, err: bool = False) -> bool:
    """False if the text is lost. A reader that has gone wanted no more, so that is no loss."""
    try:
        click.echo(text, err=err, color=in_colour(2 if err else 1))
    except OSError as problem:
        # Python would try to write the rest again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)
        if not err and not isinstance(problem, BrokenPipeError):
            error(f"Cannot write to standard output ({problem.strerror}).")
            return False
    return True


def history(content: dict[str, Any]) -> str:
    rows = [("WHEN", "RESOURCE", "COMMAND", "FROM", "OUTCOME", "COMMENT")]
    for each in content["runs"]:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(abs(each["when"] or 0), 1 << 35)))
        outcome = f"{each['outcome']} ({each['reason']})" if each["reason"] else each["outcome"]
        rows.append(
            (
                when,
                each["resource"] or "-",
                each["command"] or "?",
                each["node"] or "?",
                outcome or "?",
                each["comment"] or "",
            )
        )
    return (
        "\n".join("  ".join(cells).rstrip() for cells in _aligned(rows))
        if rows[1:]
        else "No run is on record."
    )


def _aligned(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    shown = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown)]
    return [[*map(str.ljust, row[:-1], widths), row[-1]] for row in shown]


def plain(text: str) -> str:
    """An exit reason or a name must not be able to move the cursor or forge a line."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def in_colour(descriptor: int) -> bool:
    return _is_terminal(descriptor) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _condition(state: str) -> str:
    return "in standby" if state == "standby" else state


def _remarks(resource: dict[str, Any]) -> list[str]:
    name, run = resource["id"], resource["run"]
    remarks = [obstacle["message"] for obstacle in resource["obstacles"]]
    for failure in filter(None, (replica["failure"] for replica in resource["replicas"])):
        remarks.append(f"{name} on {failure['node']}: {failure['operation']} failed: {failure['cause']}")
    if resource["state"] != "ready":
        for ban in resource["bans"][:5]:
            what = f"promotion on {ban['node']}" if ban["promoted_only"] else ban["node"]
            remarks.append(f"{name} is banned from {what} by {ban['id']}.")
    if outdated := [replica["node"] for replica in resource["replicas"] if replica["outdated"]]:
        remarks.append(f"{name} still runs an old definition or image on {', '.join(outdated)}.")
    remarks += [f"{name} {each['lag']} on {each['node']}." for each in resource["replicas"] if each["lag"]]
    if owed := [replica["node"] for replica in resource["replicas"] if replica["owed"] and not run]:
        remarks.append(
            f"{name} is owed its agent's work after a start on {', '.join(owed)}. Run: pcmk-restart "
            f"recover {name}"
        )
    if resource["tokens"]:
        remarks.append(
            f"{name} still has tokens of release 0.1 for {', '.join(resource['tokens'])}. One restart "
            "clears them."
        )
    why = f" ({run['comment']})" if run and run["comment"] else ""
    if resource["held"]:
        remarks.append(f"{name} is held unmanaged while a definition changes.")
    if run and run["state"] == "in-progress":
        at = f", at {', '.join(map(str, run['restarting']))}" if run["restarting"] else ""
        remarks.append(f"{name}: {run['command']} from {run['node']} is in progress{at}{why}.")
    elif run or resource["held"]:
        what = f"{run['command']} from {run['node']}" if run else "a run"
        remarks.append(f"{name}: {what} was cut short{why}. Finish it with: pcmk-restart recover {name}")
    return remarks


def _titled(result: Result) -> str:
    title = result.service or result.resource
    return result.message if title in result.message else f"{title}: {result.message}"


def _plan(result: Result) -> list[str]:
    lines = [_titled(result), *(f"  {line}" for line in result.diff)]
    lines += (f"  {number}. {_step(step)}" for number, step in enumerate(result.steps, 1))
    lines += (f"  Note: {note}" for note in result.notes)
    return [f"{_coloured('planned', 'planned')}: {plain(lines[0])}", *map(plain, lines[1:])]


def _step(step: StepResult) -> str:
    from ..simulate.transition import Collateral

    also = "".join(f"; also {Collateral(**each)}" for each in step.collateral)
    first = "move the primary away, then " * (step.switchover and step.mechanism == "ban")
    role = f" ({step.role})" if step.role else ""
    return f"{step.node or 'anywhere'}{role}: {first}{_MECHANISMS[step.mechanism]}{also}"


def _coloured(word: str, text: str) -> str:
    return click.style(text, fg=_COLOURS.get(word, "yellow"))


def _is_terminal(descriptor: int) -> bool:
    stream = sys.stdout if descriptor == 1 else sys.stderr
    return stream is not None and stream.isatty()


def _write(text: str) -> None:
    """A closed pipe or terminal must not end a restart half-way."""
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.write(text)
        sys.stderr.flush()
