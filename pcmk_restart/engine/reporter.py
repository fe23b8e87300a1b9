"""Tells the caller, and syslog, what a run is doing."""

from __future__ import annotations

import syslog
from collections.abc import Callable

from ..model.verdicts import End
from ..results import Event, Result


class Reporter:
    def __init__(
        self, listener: Callable[[Event], None], tag: str, comment: str, is_logged: Callable[[], bool]
    ) -> None:
        self._listener, self._tag, self._is_logged = listener, tag, is_logged
        self._comment = f" ({comment})" if comment else ""
        self._last: dict[str, Event] = {}

    def say(self, resource: str, text: str, node: str | None = None, kind: str = "info") -> None:
        event = Event(resource, text, node, kind)
        if kind == "phase" and self._last.get(resource) == event:
            return
        self._last[resource] = event
        self._listener(event)
        if kind != "phase":
            self._log(f"{resource}{' on ' * bool(node)}{node or ''}: {text}")

    def note(self, result: Result, text: str) -> None:
        if text not in result.notes:
            result.notes.append(text)
            self.say(result.resource, text, kind="warning")

    def conclude(self, result: Result, end: End) -> None:
        result.outcome, result.reason, result.message = end.outcome, end.reason, end.message
        self._log(f"{result.resource}: {end.outcome}: {end.message}")

    def _log(self, text: str) -> None:
        if self._is_logged():
            syslog.openlog(self._tag, syslog.LOG_PID, syslog.LOG_DAEMON)
            syslog.syslog(
                syslog.LOG_NOTICE, "".join(c if c.isprintable() else " " for c in text + self._comment)
            )
