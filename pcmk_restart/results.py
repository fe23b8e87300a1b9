"""What a command came to: the public values behind the JSON output."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from .errors import Error, Interrupted
from .reasons import Outcome, Reason

SCHEMA = 1
_EXIT_CODES = {"failed": 1, "timeout": 4, "refused": 3}  # the worst first


@dataclass(frozen=True)
class Event:
    """Progress, for whoever is watching."""

    resource: str
    text: str
    node: str | None = None
    kind: str = "info"  # info, warning, debug, or phase: what is being waited for, until the next event


@dataclass(frozen=True)
class StepResult:
    node: str | None
    seconds: float | None  # None in a plan
    mechanism: str
    role: str  # before the restart
    switchover: bool = False
    moved_to: str | None = None
    collateral: list[dict[str, Any]] = field(default_factory=list)
    moves: list[dict[str, Any]] = field(default_factory=list)  # each with resource, from, to and interrupts


@dataclass
class Result:
    resource: str
    outcome: str = "skipped"
    reason: str | None = "not-reached"
    message: str = "Not reached, because the run ended before it."
    steps: list[StepResult] = field(default_factory=list)
    changed: bool = False
    notes: list[str] = field(default_factory=list)
    service: str | None = None  # its name in the manifest
    because: list[str] = field(default_factory=list)  # why it was to restart: config, definition or image
    diff: list[str] = field(default_factory=list)  # of the definition
    serving: dict[str, list[str]] = field(default_factory=dict)  # the nodes of each resource, when last read
    down: dict[str, list[str]] = field(default_factory=dict)
    undone: list[dict[str, str | None]] = field(default_factory=list)  # each with kind, resource and node

    @property
    def ok(self) -> bool:
        return self.outcome not in _EXIT_CODES

    @property
    def ended(self) -> Outcome:
        """The outcome as a typed value."""
        return Outcome(self.outcome)

    @property
    def headline(self) -> str:
        """The outcome as an operator reads it. For a reload, `outcome` says "restarted"."""
        are_reloads = bool(self.steps) and all(step.mechanism == "reload" for step in self.steps)
        return "reloaded" if are_reloads and self.ended is Outcome.RESTARTED else self.outcome

    @property
    def kind(self) -> Reason | None:
        """The reason as a typed value."""
        return Reason(self.reason) if self.reason else None


@dataclass
class Report:
    results: list[Result]
    error_code: int = 0  # of the error or signal that ended the command early

    @property
    def changed(self) -> bool:
        return any(result.changed for result in self.results)

    @property
    def exit_code(self) -> int:
        outcomes = {result.outcome for result in self.results}
        return self.error_code or next((code for name, code in _EXIT_CODES.items() if name in outcomes), 0)

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "changed": self.changed, "results": list(map(asdict, self.results))}


def failure(names: Iterable[str], error: Error | Interrupted) -> Report:
    """Return the report of a command that ended before its work began."""
    outcome = "refused" if error.exit_code in (2, 3) else "failed"
    return Report([Result(name, outcome, error.reason, error.message) for name in names], error.exit_code)
