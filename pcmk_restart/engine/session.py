"""The loop that everything live runs in: look, let each task take a step, write, and look again.

A task is a generator that yields whenever it needs a new look. So several resources roll side by side
on one snapshot and one write, with no threads, and a process that hangs stops renewing its leases.
"""

from __future__ import annotations

import contextlib
import os
import resource
import syslog
import time
from collections.abc import Callable, Generator, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol, TypeVar

from ..decide.forecast import Predict
from ..errors import ClusterError, Error, InputError, Interrupted, Refusal
from ..formats import values
from ..model import edits, names
from ..model.request import Request
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Wait
from ..results import Event, Report, Result
from ..system import pacemaker
from .scheduler import Scheduler

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_T = TypeVar("_T")
Task = Generator[None, None, _T]

_CPU_SHARE = 0.11  # of one core, for us and the tools that we start, while we wait
_BURST = 0.25  # seconds of CPU that may be spent ahead of that share
_PERSISTENCE = 60.0  # seconds to keep trying to store a record
_PASSING = ("no-cluster", "tool-failed")  # what a DC election or a restarting daemon looks like
_PAUSE = (0.05, 2.0)  # the least and the most between two looks


class Held(Protocol):
    """Something in the CIB that lapses unless it is renewed."""

    resource: str

    def renewal(self, *, urgent: bool) -> list[Element]:
        """What to write now. With `urgent`, nothing unless it cannot wait for another write."""

    def abandon(self) -> None:
        """We are being interrupted: tidy up within a second."""


class Session:
    def __init__(
        self, cluster: pacemaker.Pacemaker, listener: Callable[[Event], None], command: str, tag: str
    ) -> None:
        self.pacemaker, self.command = cluster, command
        self.snapshot = cluster.look()
        if cluster.live and command != "wait":
            _require_dated_rules(self.snapshot)
        self.held: list[Held] = []
        self._listener, self._tag = listener, tag
        self._scheduler = Scheduler(cluster, self.snapshot)
        self._batch: list[Element] = []
        self._written = self._logging = self._hurry = False
        self._phases: dict[str, Event] = {}
        self._patience = 0.0
        self._write_error = ""
        self._credit, self._metered = _BURST, (time.monotonic(), _cpu())

    @cached_property
    def local(self) -> str | None:
        """Pacemaker's name for this node."""
        if given := os.environ.get("PCMK_RESTART_LOCAL_NODE"):
            return names.node(self.snapshot, given)
        name = os.uname().nodename
        if name not in self.snapshot.nodes and self.pacemaker.live:
            name = self.pacemaker.node_name() or name
        with contextlib.suppress(InputError):
            return names.node(self.snapshot, name)
        return None

    def require_local(self) -> str:
        if self.local is None:
            raise InputError(
                "unknown-node",
                f"This machine, {os.uname().nodename}, is not one of the cluster's nodes. "
                "Name the node in the environment variable PCMK_RESTART_LOCAL_NODE.",
            )
        return self.local

    @property
    def scheduler(self) -> Scheduler:
        if self._scheduler.snapshot is not self.snapshot:
            self._scheduler = Scheduler(self.pacemaker, self.snapshot)
        return self._scheduler

    def predictor(self, request: Request) -> Predict:
        return partial(self.scheduler.predict, request)

    def report(self, results: list[Result], work: Callable[[], None]) -> Report:
        """Do the work, and account for an error or a signal that ends it early."""
        try:
            work()
        except (Error, Interrupted) as error:
            for result in results:
                if result.reason == Result.reason:
                    advice = f" To carry on: pcmk-restart recover {result.resource}" * self._holds(
                        result.resource
                    )
                    self.conclude(result, End("failed", error.reason, error.message + advice))
            return Report(results, error.exit_code)
        return Report(results)

    def _holds(self, name: str) -> bool:
        return any(held.resource == name for held in self.held)

    def run(self, tasks: Iterable[Task[object]]) -> None:
        active = list(tasks)
        try:
            while active := [task for task in active if next(task, StopIteration) is None]:
                if not self._commit():
                    self._sleep()
                self._look()
        except BaseException:
            for task in active:
                task.close()
            for held in self.held:
                with contextlib.suppress(ClusterError):
                    held.abandon()
            raise

    def write(self, fragments: Iterable[Element]) -> Task[bool]:
        """False if the configuration has changed since this look. Decide again, then."""
        self._batch += fragments
        self._hurry = True
        yield
        return self._written

    def persist(self, changes: Callable[[], list[Element]]) -> Task[bool]:
        """Write what `changes` makes of each new look, until that lands or nothing is left to write."""
        deadline = time.monotonic() + _PERSISTENCE
        while fragments := changes():
            if (yield from self.write(fragments)):
                break
            if time.monotonic() > deadline:
                return False
        return True

    def unwritable(self, subject: str, timeout: float) -> End:
        why = self._write_error or "something else kept changing the configuration"
        return timed_out(subject, timeout, Wait(f"no write landed: {why.rstrip('.')}"))

    def look_again(self) -> bool:
        """For a task that has thought for long. Returns whether anything has changed meanwhile."""
        before = self.snapshot
        if not self._batch:  # what other tasks want written was decided on the present look
            self._look()
        return self.snapshot is not before

    def pause(self, deadline: float) -> Task[None]:
        """Until the next look. If the cluster cannot be reached, we keep trying until the deadline."""
        self._patience = max(self._patience, deadline)
        yield

    def until(self, subject: str, timeout: float, decide: Callable[[Snapshot], _T | Wait]) -> Task[_T | End]:
        """Look until the verdict is something other than Wait."""
        deadline = time.monotonic() + timeout
        while isinstance(verdict := decide(self.snapshot), Wait):
            if time.monotonic() > deadline:
                return timed_out(subject, timeout, verdict)
            self.say(Event(subject, f"waiting: {verdict.why}", kind="phase"))
            yield from self.pause(deadline)
        return verdict

    def settle(self, timeout: float = 120.0) -> Task[None]:
        """Wait out an election or a join, during which resources may look stopped."""

        def verdict(snapshot: Snapshot) -> Wait | None:
            return Wait(snapshot.unsettled) if snapshot.unsettled and self.pacemaker.live else None

        if end := (yield from self.until("cluster", timeout, verdict)):
            raise ClusterError(
                "no-cluster", f"Gave up after {timeout:g} s: {self.snapshot.unsettled or end.message}."
            )

    def lanes(self, items: Iterable[_T], name: Callable[[_T], str], parallel: bool) -> list[list[_T]]:
        """What must go one after another: everything, or with `parallel`, what constraints link."""
        cib = self.snapshot.cib
        lanes: dict[str, list[_T]] = {}
        for item in items:
            lanes.setdefault(min(cib.constraints.linked(name(item))) if cib and parallel else "", []).append(
                item
            )
        return list(lanes.values())

    def say(self, event: Event) -> None:
        if event.kind == "phase" and self._phases.get(event.resource) == event:
            return
        self._phases[event.resource] = event
        self._listener(event)
        if event.kind != "phase":
            self.log(f"{event.resource}{' on ' * bool(event.node)}{event.node or ''}: {event.text}")

    def note(self, result: Result, text: str) -> None:
        if text not in result.notes:
            result.notes.append(text)
            self.say(Event(result.resource, text, kind="warning"))

    def conclude(self, result: Result, end: End) -> None:
        result.outcome, result.reason, result.message = end.outcome, end.reason, end.message
        self.log(f"{result.resource}: {end.outcome}: {end.message}")

    def log(self, text: str) -> None:
        """Only runs that change something appear in syslog."""
        if self._logging:
            syslog.syslog(syslog.LOG_NOTICE, "".join(c if c.isprintable() else " " for c in text))

    def _commit(self) -> bool:
        """Write what the tasks asked for, and the renewals. Returns whether any task is waiting on that."""
        batch, hurry, self._batch, self._hurry = self._batch, self._hurry, [], False
        renewals = [each for held in self.held for each in held.renewal(urgent=not batch)]
        self._written = False
        if batch or renewals:
            self._write_error = ""
            try:
                condition = pacemaker.unchanged_since(self.snapshot)
                self._written = self.pacemaker.write(condition, edits.combined(renewals + batch))
            except ClusterError as error:
                if error.reason not in _PASSING:
                    raise
                self._write_error = error.message
                self.say(Event("cluster", f"waiting: the write failed: {error.message}", kind="phase"))
                return False  # it may have landed all the same, and then the next look shows it
        if self._written and batch:  # deciding was work, not waiting
            self._credit, self._metered = _BURST, (time.monotonic(), _cpu())
        if self._written and not self._logging:
            self._logging = True
            syslog.openlog(self._tag, syslog.LOG_PID, syslog.LOG_DAEMON)
        return hurry and self.snapshot.quorum

    def _sleep(self) -> None:
        now, used = time.monotonic(), _cpu()
        earned = (now - self._metered[0]) * _CPU_SHARE - (used - self._metered[1])
        self._credit, self._metered = max(-_BURST, min(_BURST, self._credit + earned)), (now, used)
        # The fuller the account, the shorter the pause: it settles where we spend what we earn.
        time.sleep(min(_PAUSE[1], _PAUSE[0] + (_BURST - self._credit) * 0.7))

    def _look(self) -> None:
        try:
            self.snapshot = self.pacemaker.look()
        except ClusterError as error:
            if error.reason not in _PASSING:
                raise
            import tenacity

            self.say(Event("cluster", "waiting: the cluster does not answer", kind="phase"))
            self.snapshot = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(ClusterError),
                stop=tenacity.stop_after_delay(max(10.0, self._patience - time.monotonic())),
                wait=tenacity.wait_fixed(0.5),
                reraise=True,
            )(self.pacemaker.look)


def timed_out(subject: str, timeout: float, last: Wait) -> End:
    return End(
        "timeout",
        "timeout",
        f"Gave up on {subject} after {timeout:g} s: {last.why}. "
        f"See pcmk-restart status {subject}, or allow longer with --timeout.",
    )


def _require_dated_rules(snapshot: Snapshot) -> None:
    """The DC is the oldest node. Before 2.0.3 it looked at date rules only every 15 minutes."""
    version = snapshot.properties.get("dc-version", "").partition("-")[0]
    if version and tuple(map(values.integer, version.split("."))) < (2, 0, 3):
        raise Refusal(
            "too-old",
            f"This cluster runs Pacemaker {version}, which would not let our edits expire on time. "
            "Upgrade to 2.0.3 or later; status and wait work as it is.",
        )


def _cpu() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)
