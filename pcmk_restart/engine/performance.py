"""Takes one step through its stages: write what a stage says, wait until it is done, ask its questions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .. import wait
from ..decide import dry_run, stages
from ..decide.step import BEFORE, FIT, Stage, Step, StepContext
from ..model.edits import Change
from ..model.records import RENEW_IN_STEP
from ..model.request import Progress
from ..model.verdicts import LEFT_ALONE, End, Verdict, Wait, failed
from ..reasons import Outcome, Reason
from ..system import containers
from ..system.jobs import Job
from . import account
from .checks import Checks
from .lease import Lease
from .loop import Task
from .stall import StallDetector

STALE = End(
    Outcome.SKIPPED, None, "The cluster has changed since the step was decided, and nothing was written yet."
)


class Performance:
    def __init__(
        self,
        lease: Lease,
        checks: Checks,
        step: Step,
        progress: Callable[[], Progress],
        records: Callable[[Stage], Change] = lambda stage: Change(),
        on_write: Callable[[Stage], None] = lambda stage: None,
    ) -> None:
        """`records` is written with a stage's edits, and `on_write` is told when they have landed."""
        self.session, self.lease, self.checks, self.step = lease.session, lease, checks, step
        self.request, self.before = checks.request, lease.session.snapshot
        self.has_written = False
        self.stage = step.stages[0]  # the one that it has come to
        self._progress, self._records, self._on_write = progress, records, on_write
        self._began = self.session.machine.monotonic()
        self._stillness = StallDetector(self.session)
        self._log: Job | None = None
        self._is_sent: Stage | None = None

    @property
    def context(self) -> StepContext:
        now = self.session.snapshot
        return StepContext(
            now,
            self.before,
            self.step,
            self.request,
            self._progress(),
            lambda: self.session.simulator.planned(now),
        )

    @property
    def seconds(self) -> float:
        return self.session.machine.monotonic() - self._began

    def run(self) -> Task[End | None]:
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self.lease, "period", self.lease.period)
            self.lease.period = RENEW_IN_STEP
            for stage in self.step.stages:
                self.stage = stage
                if end := (yield from self._stage(stage, stack)):
                    self.checks.forget(*((BEFORE, FIT) if end is STALE else ()))
                    return self._with_log(end)
        self.checks.forget()
        return None

    def _stage(self, stage: Stage, stack: contextlib.ExitStack) -> Task[End | None]:
        session, name, where = self.session, self.checks.result.resource, account.place(self.step)
        timeout = self._timeout()
        until = partial(session.loop.until, name, timeout, node=where, by_option=True)
        if isinstance(trouble := self._trouble(), End):
            return trouble
        # Without the lease, a step only proves what others have restarted.
        if self.lease.mine and (
            stage.change(self.context, "") or stage.calls(self.context) or stage is stages.REREADING
        ):
            if not self.has_written:  # deciding takes time, and a write's condition does not cover the status
                yield from session.loop.call()
            if end := (yield from until(lambda: self._write(stage))):
                return end
            self.has_written = True
            self._on_write(stage)
            self._follow_log(stage, stack)
            if calls := stage.calls(self.context):
                yield from session.loop.call(*calls)
        # Checks before the step, and a watch that has run its course, take nothing from its time.
        since = session.machine.monotonic() if stage is stages.LET_GO else self._began
        self.checks.deadline = since + timeout
        end = yield from until(lambda: self._judge(stage), since=since)
        self._began = self._began if self.has_written else session.machine.monotonic()
        return end

    def _write(self, stage: Stage) -> Verdict:
        name, context = self.request.resource, self.context
        if name in self.before.resources and name not in context.now.resources:
            return self._trouble()
        change = stage.change(context, self.session.loop.writer.expiry)
        if self._is_sent is stage and not change:
            return None
        if not self.has_written and dry_run.essence(context.now, name) != dry_run.essence(self.before, name):
            return STALE
        if (
            objection := self._trouble()
            or (None if self.has_written else self.lease.cancelled)
            or stage.objection(context)
        ):
            return objection
        self._is_sent, self.lease.edits = stage, {edit.id(name) for edit in stage.edits(context)}
        return self.lease.write(change + self._records(stage))

    def _trouble(self) -> Verdict:
        return self.lease.lost() or wait.trouble(
            self.session.snapshot, self.before, self.request, self.step.replicas
        )

    def _judge(self, stage: Stage) -> Verdict | Task[Verdict]:
        context = self.context
        verdict = self._trouble() or stage.verdict(context)
        if not verdict:
            return self.checks.ask(list(stage.questions(context)))
        self.checks.forget(BEFORE, FIT)
        if isinstance(verdict, End) or verdict.idle or not self._stillness.is_complete():
            return verdict
        return self._stuck(stage, context, verdict)

    def _stuck(self, stage: Stage, context: StepContext, waiting: Wait) -> End:
        name = self.request.resource
        what = (
            f"Pacemaker is idle, and {name} on {', '.join(self.step.hosts)} does not get past: {waiting.why}."
        )
        if name in context.now.resources and context.now.in_flight(name):  # as after a partition
            return failed(
                Reason.NO_EFFECT,
                f"{what} Its record is stale. Renew it: crm_resource --refresh --resource {name}",
            )
        if stage in (stages.START, stages.PROVING):
            return failed(Reason.STOPPED, f"{what} {wait.why_stopped(context.resource)}")
        return failed(Reason.NO_EFFECT, f"{what} Has someone removed our constraint? Run this again.")

    def _timeout(self) -> float:
        resources, name = self.before.resources, self.request.resource
        own = resources[name].timeout * max(1, len(self.step.replicas)) if name in resources else 0
        others = (
            resources[each].timeout for each in self.step.disturbed if each != name and each in resources
        )
        return self.request.options.timeout or max(own + sum(others), 30.0)

    def _follow_log(self, stage: Stage, stack: contextlib.ExitStack) -> None:
        here = (each.container for each in self.step.replicas if each.site == self.request.local)
        if stage is stages.START and (container := next(here, None)):
            self._log = stack.enter_context(Job(containers.following(container), {}, quiet=True))

    def _with_log(self, end: End) -> End:
        lines = self._log.last_lines[-8:] if self._log and end.outcome is Outcome.FAILED else []
        what, rest, advice = end.message.partition(LEFT_ALONE)
        return (
            replace(end, message=f"{what} Its log ends: {' / '.join(lines)}{rest}{advice}") if lines else end
        )
