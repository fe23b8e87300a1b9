"""The loop that everything live runs in: read the CIB, let each task judge it, write, and read again.

A task is a generator, and `Loop.until` is the only place that yields. So several resources roll side by side
on one snapshot and one write, with no threads, and a process that hangs stops renewing its leases.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar, Union

from ..model import records
from ..model.edits import Call, Change
from ..model.verdicts import Advice, End, Suggestion, Verdict, Wait
from ..reasons import Outcome, Reason
from ..system.pacemaker import Pacemaker
from .report.reporter import Reporter
from .writer import Writer

_T = TypeVar("_T")
Task = Generator[None, None, _T]
Judge = Callable[[], Union[Verdict, Task[Verdict]]]

PERSISTENCE = 60.0  # seconds to keep trying to store a record

# The pause between two readings starts short after each write, and backs off to one of these limits.
_FIRST_PAUSE, _BACK_OFF = 0.05, 1.2
WATCHED_PAUSE = 0.4
DEPLOYMENT_PAUSE = 1.0  # a deployment runs on every node at once, with nobody watching
_UNHURRIED_PAUSE = 4.0  # while another run has the lease


class Loop:
    def __init__(self, pacemaker: Pacemaker, reporter: Reporter, longest_pause: float) -> None:
        self._pacemaker, self._machine, self._reporter = pacemaker, pacemaker.machine, reporter
        self.snapshot = self.first_snapshot = pacemaker.read()
        self.writer = Writer(
            pacemaker, lambda: reporter.say("cluster", "waiting: the cluster does not answer", kind="phase")
        )
        self.on_snapshot: list[Callable[[], None]] = []  # called after each new snapshot
        self._changes: list[Change] = []
        self._pause, self._longest_pause = _FIRST_PAUSE, longest_pause
        self._is_unhurried = True  # every wait of this turn is

    def run(self, tasks: Iterable[Task[object]]) -> None:
        """Run the tasks side by side, until all have ended."""
        active = deque(tasks)
        try:
            while active:
                began, self.writer.deadline = self._machine.monotonic(), 0.0
                for _ in range(len(active)):
                    if next(active[0], StopIteration) is None:
                        active.rotate(-1)
                    else:
                        active.popleft()
                    if self._machine.monotonic() > began + records.RENEW_EVERY:
                        break  # the leases are due; the other tasks go first on the next snapshot
                if active:
                    self._write_and_read()
        except BaseException:
            for task in active:  # first, since an init command must be dead before its lease is released
                task.close()
            self.writer.abandon()
            raise

    def result_of(self, task: Task[_T]) -> _T:
        """Run one task to its end."""
        results: list[_T] = []

        def kept() -> Task[None]:
            results.append((yield from task))

        self.run([kept()])
        return results[0]

    def until(
        self,
        subject: str,
        timeout: float,
        judge: Judge,
        *,
        since: float | None = None,
        node: str | None = None,
        by_option: bool = False,
    ) -> Task[End | None]:
        """Ask `judge` on each snapshot for as long as it says Wait, and return its last word or a timeout.

        `by_option` says that the user's timeout sets the bound.
        """
        deadline = (self._machine.monotonic() if since is None else since) + timeout
        patient_since: float | None = None
        was_writing = False
        while True:
            verdict = judge()
            if isinstance(verdict, Generator):
                verdict = yield from verdict
            if not isinstance(verdict, Wait):
                return verdict
            now = self._machine.monotonic()
            if verdict.excused or (verdict.write and not was_writing):  # deciding may have taken long
                deadline, was_writing = now + timeout, bool(verdict.write)
            patient_since = None if verdict.patience is None else patient_since or now
            is_out_of_patience = patient_since and now > patient_since + (verdict.patience or 0)
            if now > deadline or is_out_of_patience:
                return verdict.ending or self._timed_out(subject, timeout, verdict, node, by_option)
            self._keep_waiting(subject, verdict, node)
            self.writer.deadline = max(self.writer.deadline, deadline)
            yield

    def store(self, subject: str, wanted: Callable[[], Change]) -> Task[End | None]:
        """Write what `wanted` makes of each snapshot until nothing is left. Return an End if that fails."""
        return self.until(subject, PERSISTENCE, lambda: writing(wanted()))

    def call(self, *calls: Call) -> Task[object]:
        """Make these calls, if any, and read the CIB again."""
        self.writer.call(calls)
        once = iter([READ_AGAIN])
        return self.until("cluster", PERSISTENCE, lambda: next(once, None))

    def _keep_waiting(self, subject: str, wait: Wait, node: str | None) -> None:
        self._is_unhurried &= wait.unhurried
        if wait.write is not None:
            self._changes.append(wait.write)
        elif wait.why:
            text = wait.why if node or wait.why.startswith("waiting") else f"waiting: {wait.why}"
            self._reporter.say(subject, text, node, "phase")

    def _timed_out(self, subject: str, timeout: float, wait: Wait, node: str | None, by_option: bool) -> End:
        why = f"{wait.why} on {node}" if node else wait.why
        if wait.write and self.writer.failure:
            why = self.writer.failure
        advice: list[Advice] = [Suggestion("allow longer", "timeout")] if by_option else []
        message = f"Gave up on {subject} after {timeout:g} s: {why}."
        return End(Outcome.TIMEOUT, Reason.TIMEOUT, message, (*advice, "See: pcmk-restart status"))

    def _write_and_read(self) -> None:
        changes, self._changes = self._changes, []
        self.writer.commit(self.snapshot, changes)
        if any(changes):
            self._pause = _FIRST_PAUSE
        elif not changes:
            longest = _UNHURRIED_PAUSE if self._is_unhurried else self._longest_pause
            self._pause = min(self._pause * _BACK_OFF, longest)
            self._machine.sleep(self._pause)
        self._is_unhurried = True
        before, self.snapshot = self.snapshot, self.writer.retrying(self._pacemaker.read)
        if any(changes) and self.snapshot is before:  # the write had no effect, so do not hammer
            self._machine.sleep(WATCHED_PAUSE)
        for callback in self.on_snapshot:
            callback()


READ_AGAIN = Wait("", write=Change())  # with no pause


def writing(change: Change) -> Verdict:
    """Return a Wait during which the change is written, or None if it is empty."""
    if not change:
        return None
    return Wait("no write landed, since the configuration kept changing or quorum is lost", write=change)
