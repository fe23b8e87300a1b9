"""Tells a cluster that is slow from one that will never do what we are waiting for."""

from __future__ import annotations

import time
from dataclasses import replace

from .. import wait
from ..model import verdicts
from ..model.verdicts import End, Step, Wait, failed
from .session import Session, timed_out

_STILL = 4.0  # seconds without any change after which we ask the DC whether it is doing anything at all


class Stillness:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._seen: object = None
        self._since = 0.0
        self._idle_answers = 0

    def is_complete(self) -> bool:
        """Nothing has happened for a while, and the DC has said twice that it has no plans."""
        snapshot, now = self._session.snapshot, time.monotonic()
        history = snapshot.cib.history if snapshot.cib else {}
        pending = any(last.pending for by_node in history.values() for last in by_node.values())
        if history != self._seen or pending or snapshot.unsettled or snapshot.dc is None:
            self._seen, self._since, self._idle_answers = history, now, 0
        elif now - self._since > _STILL:
            self._since = now
            self._idle_answers = self._idle_answers + 1 if self._session.pacemaker.is_idle(snapshot.dc) else 0
        return self._idle_answers > 1

    def explain(self, name: str, step: Step, waiting: Wait) -> End:
        snapshot = self._session.snapshot
        where = f"{name} on {', '.join(step.hosts)}"
        if waiting == verdicts.STARTING:
            why = wait.why_stopped(snapshot.resources[name])
            return failed("stopped", f"Pacemaker does not start {where}. {why}")
        cause = (
            "Did a refresh swallow the token? Run this again."
            if step.mechanism == verdicts.TOKEN
            else f"Our edit expires by the clock of {snapshot.dc}, the DC: does ours agree with it?"
        )
        return failed("no-effect", f"Pacemaker is idle, and has not stopped {where}. {cause}")


def gave_up(session: Session, name: str, timeout: float, waiting: Wait) -> End:
    """A CIB that was replaced after a partition can hold an action that never ends."""
    end, dc = timed_out(name, timeout, waiting), session.snapshot.dc
    busy = any(replica.busy for replica in session.snapshot.resources[name].replicas)
    if not (busy and dc and session.pacemaker.is_idle(dc)):
        return end
    advice = f"Pacemaker is idle, so that record is stale. Renew it: crm_resource --refresh --resource {name}"
    return replace(end, message=f"Gave up on {name}: {waiting.why}. {advice}")
