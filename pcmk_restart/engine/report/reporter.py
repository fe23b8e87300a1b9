"""Tells the caller, and syslog, what a run is doing and how it has ended."""

from __future__ import annotations

import syslog
from collections.abc import Callable, Mapping, Sequence

from ...model.verdicts import End
from ...results import Event, Result
from . import words


class Reporter:
    def __init__(
        self, listener: Callable[[Event], None], tag: str, comment: str, options: Mapping[str, str]
    ) -> None:
        """`options` are those that the caller's command has, each as its user gives it."""
        self._listener, self._tag, self._options = listener, tag, options
        self._comment = f" ({comment})" if comment else ""
        self._last: dict[str, Event] = {}
        self.is_logged: Callable[[], bool] = lambda: False

    def say(self, resource: str, text: str, node: str | None = None, kind: str = "info") -> None:
        event = Event(resource, text, node, kind)
        if kind == "phase" and self._last.get(resource) == event:
            return
        self._last[resource] = event
        self._listener(event)
        if kind != "phase":
            self._log(f"{resource} on {node}: {text}" if node else f"{resource}: {text}")

    def note(self, result: Result, text: str) -> None:
        """Add a warning to the result, and show it once."""
        if text not in result.notes:
            result.notes.append(text)
            self.say(result.resource, text, kind="warning")

    def conclude(self, result: Result, end: End, state: Sequence[str] = ()) -> None:
        """`state` has the sentences on how things stand."""
        result.outcome = end.outcome.value
        result.reason = end.reason.value if end.reason else None
        result.message = self.message(end, state)
        self._log(f"{result.resource}: {result.headline}: {result.message}")

    def message(self, end: End, state: Sequence[str] = ()) -> str:
        """Return the ending in words, with the advice that this command can follow."""
        return words.of(end, self._options, state)

    def _log(self, text: str) -> None:
        if self.is_logged():
            line = "".join(char if char.isprintable() else " " for char in text + self._comment)
            syslog.openlog(self._tag, syslog.LOG_PID, syslog.LOG_DAEMON)
            syslog.syslog(syslog.LOG_NOTICE, line)
