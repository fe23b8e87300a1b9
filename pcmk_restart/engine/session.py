"""The loop that everything live runs in: look, let each task judge, write, and look again.

A task is a generator, and `Session.until` is the only place that yields. So several resources roll side by
side on one snapshot and one write, with no threads, and a process that hangs stops renewing its leases.
"""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import cached_property
from typing import TypeVar, Union

from ..decide.rehearsal import Foresight
from ..errors import ClusterError, Error, InputError, Interrupted, Refusal
from ..formats import values
from ..model import names, records
from ..model.edits import Call, Change
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Verdict, Wait, timed_out
from ..results import Event, Report, Result
from ..system.pacemaker import Pacemaker
from .pace import ALERT, THRIFTY, Pacer
from .reporter import Reporter
from .writer import Writer

_T = TypeVar("_T")
Task = Generator[None, None, _T]
Judge = Callable[[], Union[Verdict, Task[Verdict]]]

PERSISTENCE = 60.0  # seconds to keep trying to store a record
_SETTLING = 120.0


class Session:
    def __init__(
        self,
        pacemaker: Pacemaker,
        listener: Callable[[Event], None],
        command: str,
        tag: str,
        comment: str = "",
    ) -> None:
        self.pacemaker, self.machine, self.command, self.comment = (
            pacemaker,
            pacemaker.machine,
            command,
            comment,
        )
        self.snapshot = pacemaker.look()
        if pacemaker.live and command != "wait":
            _require_dated_rules(self.snapshot)
        self.foresight = Foresight(pacemaker.scheduler)
        self.writer = Writer(
            pacemaker, lambda: self.say("cluster", "waiting: the cluster does not answer", kind="phase")
        )
        # Only runs that change something appear in syslog.
        reporter = Reporter(listener, tag, comment, lambda: self.writer.has_written)
        self.say, self.note, self.conclude = reporter.say, reporter.note, reporter.conclude
        self.timeout_setting = "--timeout"  # as this run's user knows it
        self.observers: list[Callable[[], None]] = []  # called at each look
        self.beats: dict[str, tuple[int, float]] = {}  # by rival: its last beat, and when we first saw that
        self._changes: list[Change] = []
        self._pacer = Pacer(self.machine, THRIFTY if command == "apply" else ALERT)
        self._is_unhurried = True  # every wait of this turn is

    @cached_property
    def local(self) -> str | None:
        """Pacemaker's name for this node."""
        if given := os.environ.get("PCMK_RESTART_LOCAL_NODE"):
            return names.node(self.snapshot, given)
        name = self.machine.hostname()
        if name not in self.snapshot.nodes and self.pacemaker.live:
            name = self.pacemaker.node_name() or name
        with contextlib.suppress(InputError):
            return names.node(self.snapshot, name)
        return None

    def require_local(self) -> str:
        if self.local is None:
            raise InputError(
                "unknown-node",
                f"This machine, {self.machine.hostname()}, is not one of the cluster's nodes. "
                "Name the node in the environment variable PCMK_RESTART_LOCAL_NODE.",
            )
        return self.local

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
        """The one wait: ask `judge` at each look, for as long as it says Wait.

        `by_option` says that the user's timeout sets the bound.
        """
        deadline = (self.machine.monotonic() if since is None else since) + timeout
        doubted: float | None = None
        has_tried = False
        while True:
            verdict = judge()
            if isinstance(verdict, Generator):
                verdict = yield from verdict
            if not isinstance(verdict, Wait):
                return verdict
            now = self.machine.monotonic()
            if verdict.excused or (verdict.write and not has_tried):  # deciding may have taken long
                deadline, has_tried = now + timeout, bool(verdict.write)
            doubted = None if verdict.patience is None else doubted or now
            if now > deadline or (doubted and now > doubted + (verdict.patience or 0)):
                why = (self.writer.failure if verdict.write else "") or verdict.why + f" on {node}" * bool(
                    node
                )
                setting = self.timeout_setting if by_option else None
                return verdict.ending or timed_out(subject, timeout, why, setting)
            if verdict.write is not None:
                self._changes.append(verdict.write)
            elif verdict.why:
                self.say(
                    subject,
                    verdict.why if node or verdict.why.startswith("waiting") else f"waiting: {verdict.why}",
                    node,
                    "phase",
                )
            self.writer.deadline = max(self.writer.deadline, deadline)
            self._is_unhurried &= verdict.unhurried
            yield

    def ensure(self, subject: str, wanted: Callable[[], Change]) -> Task[End | None]:
        """Write what `wanted` makes of each new look, until it has nothing left to write."""
        return self.until(subject, PERSISTENCE, lambda: writing(wanted()))

    def call(self, *calls: Call) -> Task[object]:
        """Make these calls, if any, and take a new look."""
        self.writer.call(calls)
        once = iter([Wait("", write=Change())])
        return self.until("cluster", PERSISTENCE, lambda: next(once, None))

    def settle(self, *resources: str) -> Task[None]:
        """Wait out an election or a join, and the probes of these. Until then, what runs may look stopped."""

        def doubt() -> str | None:
            unseen = (name for name in resources if self.foresight.is_being_probed(self.snapshot, name))
            return self.snapshot.unsettled or next((f"Pacemaker is probing {name}" for name in unseen), None)

        def judge() -> Verdict:
            return Wait(why) if self.pacemaker.live and (why := doubt()) else None

        if (yield from self.until("cluster", _SETTLING, judge)):
            raise ClusterError("no-cluster", f"Gave up after {_SETTLING:g} s: {doubt()}.")

    def run(self, tasks: Iterable[Task[object]]) -> None:
        active = deque(tasks)
        try:
            while active:
                began, self.writer.deadline = self.machine.monotonic(), 0.0
                for _ in range(len(active)):
                    if next(active[0], StopIteration) is None:
                        active.rotate(-1)
                    else:
                        active.popleft()
                    if self.machine.monotonic() > began + records.RENEW_EVERY:
                        break  # the leases are due; the other tasks go first at the next look
                if active:
                    self._turn()
        except BaseException:
            self.writer.abandon()
            for task in active:
                task.close()
            raise

    def report(self, results: list[Result], work: Callable[[], None]) -> Report:
        """Do the work, and account for an error or a signal that ends it early."""
        try:
            work()
        except (Error, Interrupted) as error:
            for result in (each for each in results if each.reason == Result.reason):
                name = result.resource
                advice = f" {name} is still held unmanaged." * bool(self.snapshot.holder(name))
                if advice or any(held.resource == name for held in self.writer.held):
                    advice += f" To carry on: pcmk-restart recover {name}"
                self.conclude(result, End("failed", error.reason, error.message + advice))
            return Report(results, error.exit_code)
        return Report(results)

    def lanes(self, items: Iterable[_T], name: Callable[[_T], str], parallel: bool) -> list[list[_T]]:
        """What must go one after another: everything, or with `parallel`, what constraints link."""
        lanes: dict[str, list[_T]] = {}
        for item in items:
            lanes.setdefault(min(self.snapshot.linked(name(item))) if parallel else "", []).append(item)
        return list(lanes.values())

    def _turn(self) -> None:
        changes, self._changes = self._changes, []
        self.writer.commit(self.snapshot, changes)
        if changes:
            self._pacer.quicken()
        else:
            self.machine.sleep(self._pacer.pause(unhurried=self._is_unhurried))
        self._is_unhurried = True
        before, self.snapshot = self.snapshot, self.writer.retrying(self.pacemaker.look)
        if any(changes) and self.snapshot is before:  # the write had no effect, so do not hammer
            self.machine.sleep(ALERT.most)
        for observe in self.observers:
            observe()


def writing(change: Change) -> Verdict:
    return (
        Wait("no write landed, since the configuration kept changing or quorum is lost", write=change)
        if change
        else None
    )


def _require_dated_rules(snapshot: Snapshot) -> None:
    """The DC is the oldest node. Before 2.0.3 it looked at date rules only every 15 minutes."""
    version = snapshot.properties.get("dc-version", "").partition("-")[0]
    if version and values.version(version) < (2, 0, 3):
        raise Refusal(
            "too-old",
            f"This cluster runs Pacemaker {version}, which would not let our edits expire on time. "
            "Upgrade to 2.0.3 or later; status and wait work as it is.",
        )
