"""What a long plan needs: telling the operator how far it has come, and following it in little memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...decide import plan
from ...decide.procedure import Situation
from ...decide.step import Step
from ...model.snapshot import Snapshot
from ..session import Session

_INTERVAL = 3.0  # seconds between two lines of progress


class PlanProgress:
    """Says what is being planned. A plan that is made in a moment shows nothing."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._subject = ""
        # In a large cluster, even one run of the scheduler can take long.
        delay = 0 if plan.is_large(session.snapshot) else _INTERVAL
        self._due = session.machine.monotonic() + delay

    def begin(self, subject: str) -> None:
        self._subject = subject
        self._say(f"planning {subject}")

    def played(self, step: Step) -> None:
        self._say(f"planning {self._subject}: simulated the step on {', '.join(step.hosts)}")

    def _say(self, text: str) -> None:
        now = self._session.machine.monotonic()
        if now >= self._due:
            self._due = now + _INTERVAL
            self._session.reporter.say("cluster", text, kind="phase")


class Queue:
    """The requests that are yet to be planned, each in the situation that the plans so far leave it in.

    A plan may restart another resource in its wake. Each request takes note of that as it is played, so
    that no copy of the CIB has to be kept but the last.
    """

    def __init__(self, situations: Iterable[Situation]) -> None:
        self._waiting = {situation.request.resource: situation for situation in situations}
        self._tentative: dict[str, Situation] = {}

    def take(self, name: str) -> Situation:
        """Return the situation in which this resource's plan begins."""
        self._tentative = {}
        return self._waiting.pop(name)

    def observe(self, snapshots: Sequence[Snapshot]) -> None:
        """Have the waiting requests see what the present plan has played."""
        for snapshot in snapshots:
            for name in snapshot.resources:
                if name in self._waiting:
                    self._tentative[name] = plan.seeing(
                        self._tentative.get(name, self._waiting[name]), snapshot
                    )

    def accept(self) -> None:
        """Count on the present plan. Without this it is forgotten, as a refused plan must be."""
        self._waiting.update(self._tentative)
