"""Tells a cluster that is slow from one that will never do what we are waiting for."""

from __future__ import annotations

from ..formats import values
from .session import Session

_STILL = 4.0  # seconds without any change after which we ask the DC whether it is doing anything at all


class StallDetector:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._seen: object = None
        self._since = 0.0
        self._idle_answers = 0

    def is_complete(self) -> bool:
        """No history has changed for a while, and the DC has said twice that it has no plans."""
        snapshot, now = self._session.snapshot, self._session.machine.monotonic()
        history = snapshot.cib.history if snapshot.cib else {}
        delay = values.duration(snapshot.properties.get("transition-delay")) or 0  # the DC is idle during it
        if history != self._seen or snapshot.unsettled or snapshot.dc is None:
            self._seen, self._since, self._idle_answers = history, now, 0
        elif now - self._since > _STILL + delay:
            self._since = now
            self._idle_answers = self._idle_answers + 1 if self._session.pacemaker.is_idle(snapshot.dc) else 0
        return self._idle_answers > 1
