"""Carries out a command that is a single step: a switchover, or a node's drain or return."""

from __future__ import annotations

from collections.abc import Callable
from typing import Union

from ..decide.step import Stage, Step
from ..formats import ids
from ..model.request import Progress, Request
from ..model.verdicts import End, Verdict, Wait
from ..reasons import Outcome
from ..results import Report, Result
from . import account, tasks
from .checks import Checks
from .lease import Lease
from .loop import Task
from .performance import STALE, Performance
from .session import Session

Choose = Callable[[], Union[Step, Wait, End]]
NO_PROGRESS = Progress({}, frozenset(), frozenset())


class Solo:
    def __init__(
        self, session: Session, request: Request, result: Result, choose: Choose, done: Callable[[], End]
    ) -> None:
        """`choose` gives the step, rehearsed and judged. `done` is asked after it."""
        self.session, self.request, self.result, self._choose, self._done = (
            session,
            request,
            result,
            choose,
            done,
        )
        self.lease = Lease(session, request.resource)
        self._step: Step | None = None

    def report(self, would: str, *, dry_run: bool) -> Report:
        session = self.session
        if dry_run or not session.pacemaker.live:
            return tasks.report(
                session, [self.result], lambda: session.reporter.conclude(self.result, self._plan(would))
            )
        return tasks.report(session, [self.result], lambda: session.loop.run([self._run()]))

    def _plan(self, would: str) -> End:
        step = self._choose()
        if isinstance(step, Wait):
            return step.ending or End(Outcome.PLANNED, None, f"Would wait first: {step.why}.")
        if isinstance(step, End):
            return step
        end = account.planned(
            self.session, self.request, self.result, [step], self.lease.rival(step.disturbed)
        )
        return End(Outcome.PLANNED, None, would) if end.reason is None else end

    def _next(self) -> Verdict:
        if verdict := self.lease.turn():
            return verdict
        if self.session.snapshot.edits(self.request.resource, *ids.DATED):
            return self.lease.claim()
        if not isinstance(step := self._choose(), Step):
            return step
        self._step = step
        return self.lease.cancelled or (self.lease.claim if step.writes else self.lease.turn)(step.disturbed)

    def _run(self) -> Task[None]:
        session, checks = self.session, Checks(self.session, self.request, self.result)
        end: End | None = STALE
        while end is STALE:
            if end := (
                yield from session.loop.until(
                    self.result.resource, self.request.options.timeout or 600, self._next, by_option=True
                )
            ):
                break
            assert self._step
            performance = Performance(
                self.lease, checks, self._step, lambda: NO_PROGRESS, on_write=self._announce
            )
            if not (end := (yield from performance.run())) and self.result.changed:
                account.proven(session, self.result, self._step, (), performance.seconds)
        end = yield from self.lease.finish(end or self._done(), changed=self.result.changed)
        session.reporter.conclude(self.result, end)

    def _announce(self, stage: Stage) -> None:
        assert self._step
        self.result.changed = True
        account.announce(self.session, self.result, self._step, stage)
