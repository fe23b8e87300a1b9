"""Takes one step through its stages: write what a stage says, wait until it is done, ask its questions."""

from __future__ import annotations

import contextlib

from ..decide import dry_run
from ..decide.definition import hold
from ..decide.procedure import Procedure
from ..decide.step import Phase, Stage, Step, StepContext
from ..model.progress import Mechanism
from ..model.records import RENEW_IN_STEP
from ..model.snapshot import Resource
from ..model.verdicts import End, Site, Verdict, Wait, failed
from ..reasons import Reason
from .checks import logs
from .checks.questions import Checks
from .journal import Journal
from .loop import Judge, Task
from .report import step_report
from .stall import StallDetector

_SHORTEST_TIMEOUT = 30.0  # seconds


class Replan:
    """The cluster has changed since the step was decided. Nothing was written, so decide again."""


class StepExecutor:
    def __init__(self, procedure: Procedure, checks: Checks, journal: Journal, step: Step) -> None:
        self._procedure, self._checks, self._journal = procedure, checks, journal
        self._lease, self._session, self._request = journal.lease, checks.session, checks.request
        self.step, self.before = step, self._session.snapshot
        self.stage = step.stages[0]  # the one that it has come to
        self.has_written = False
        self._began = self._session.machine.monotonic()
        self._since = self._began  # from when its timeout counts
        self._stall = StallDetector(self._session)
        self._sent: Stage | None = None  # the stage whose write has been sent
        self._is_outdated = False

    @property
    def context(self) -> StepContext:
        session, now = self._session, self._session.snapshot
        progress = self._journal.progress
        return StepContext(
            now, self.before, self.step, self._request, progress, lambda: session.simulator.planned(now)
        )

    @property
    def seconds(self) -> float:
        """The time since the checks before the step were done."""
        return self._session.machine.monotonic() - self._began

    def run(self) -> Task[End | Replan | None]:
        """Return None if every stage has succeeded."""
        yield from self._checks.begin(self.step)
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self._lease, "period", self._lease.period)
            self._lease.period = RENEW_IN_STEP
            for stage in self.step.stages:
                self.stage = stage
                if end := (yield from self._write()):
                    return (yield from self._with_log(end))
                if self._is_outdated:
                    return Replan()
                if end := (yield from self._await()):
                    return (yield from self._with_log(end))
        return None

    def _write(self) -> Task[End | None]:
        """Write the stage's edits and make its calls, if it has any."""
        stage, loop = self.stage, self._session.loop
        if isinstance(trouble := self._trouble(), End):
            return trouble
        context = self.context
        if not self.step.writes or not (
            stage.change(context, "") or stage.calls(context) or stage.acts_by_question
        ):
            return None
        # Deciding and asking take time, and a write's condition does not cover the status.
        if not self.has_written or stage.phase is Phase.STOP:
            yield from loop.call()
        if (end := (yield from self._until(self._send))) or self._is_outdated:
            return end
        self._written()
        if stage.starts_replicas:
            yield from logs.follow(self._session, self._request.resource, self.step.replicas)
        if calls := stage.calls(self.context):
            yield from loop.call(*calls)
        return None

    def _send(self) -> Verdict:
        """Return a Wait that writes what is left of the stage's edits, or None once nothing is."""
        stage, request, context = self.stage, self._request, self.context
        if request.resource_in(self.before) and not request.resource_in(context.now):
            return self._trouble()
        change = stage.change(context, self._session.loop.writer.expiry)
        if self._sent is stage and not change:
            return None
        objection = self._trouble() or stage.objection(context)
        if not self.has_written:
            has_changed = dry_run.premises(context.now, request) != dry_run.premises(self.before, request)
            # After any wait the checks would be old, so they are made again for a new step.
            self._is_outdated = has_changed or isinstance(objection, Wait)
            if self._is_outdated:
                return None
            objection = objection or self._lease.cancelled
        if objection:
            return objection
        self._sent, self._lease.is_demoting = stage, stage.must_finish(context)
        self._lease.edits = {edit.id(request.owner) for edit in stage.edits(context)}
        return self._lease.write(change + self._journal.records(context, stage))

    def _written(self) -> None:
        stage, result = self.stage, self._checks.result
        step_report.written(self._lease, result, self.step, stage.announcement(self.context))
        self.has_written = result.changed = True
        self._checks.reached(stage.phase)

    def _await(self) -> Task[End | None]:
        """Wait until the stage is done, and its questions have been answered well."""
        self._checks.set_deadline(self._since + self._timeout())
        end = yield from self._until(self._judge, self._since)
        if not self.has_written:  # the checks before the step take nothing from its time
            self._began = self._since = self._session.machine.monotonic()
        return end

    def _judge(self) -> Task[Verdict]:
        asked_on = self._session.snapshot
        if verdict := self._verdict():
            return verdict
        verdict = yield from self._checks.ask(self.stage.questions(self.context))
        if isinstance(verdict, Wait) and verdict.excused:  # nor does a watch
            self._since = self._session.machine.monotonic()
        if self._session.snapshot is asked_on or isinstance(verdict, End):
            return verdict
        return self._verdict() or verdict  # asking has taken time

    def _verdict(self) -> Verdict:
        """Return what Pacemaker has yet to do for the stage, or why it never will."""
        context = self.context
        self._lease.is_demoting = self.stage.must_finish(context)
        verdict = self._trouble() or self.stage.verdict(context)
        if not isinstance(verdict, Wait):
            return verdict
        self._checks.forget_answers()
        return self._stalled(context, verdict) if not verdict.idle and self._stall.is_complete() else verdict

    def _trouble(self) -> Verdict:
        death = None if self.step.mechanism is Mechanism.UNDO else self._checks.has_died()
        if (end := self._lease.lost() or death) or not (
            other := hold.freezing(self._session.snapshot, self._request)
        ):
            return end or self._procedure.trouble(self.context)
        return Wait(f"waiting for the hold on {other} to end", idle=True, excused=True)

    def _stalled(self, context: StepContext, waiting: Wait) -> End:
        resource, subject = self._request.resource_in(context.now), self._request.title
        where = step_report.place(self.step)
        subject = f"{subject} on {where}" if where else subject
        what = f"Pacemaker is idle, and {subject} does not get past: {waiting.why}."
        if resource and context.now.in_flight(resource.id):  # as after a partition
            advice = f"Its record is stale. Renew it: crm_resource --refresh --resource {resource.id}"
            return failed(Reason.NO_EFFECT, what, advice)
        return self.stage.stalled(context, what)

    def _until(self, judge: Judge, since: float | None = None) -> Task[End | None]:
        subject, node = self._checks.result.resource, step_report.place(self.step)
        return self._session.loop.until(
            subject, self._timeout(), judge, since=since, node=node, by_option=True
        )

    def _timeout(self) -> float:
        """Return the operator's timeout, or else the sum of those of all that the step disturbs.

        A way back gets the time that Pacemaker allows, since the operator's may be what has just run out.
        """
        request, step = self._request, self.step
        if step.mechanism is Mechanism.UNDO:
            own = sum(resource.timeout for resource in self.before.among(edit.target for edit in step.moves))
            return max(own or Resource.timeout, request.options.timeout or 0)
        if request.options.timeout:
            return request.options.timeout
        total = 0.0
        for resource in self.before.among({*request.named, *step.disturbed}):
            count = max(1, len(step.replicas)) if resource.id in request.named else 1
            total += count * (request.options_for(resource.id).timeout or resource.timeout)
        return max(total, _SHORTEST_TIMEOUT)

    def _with_log(self, end: End) -> Task[End]:
        has_started = self.step.replicas and self.step.hosts and self.stage.phase >= Phase.START
        return logs.added_to(
            self._session, end, Site(self._request.resource, self.step.hosts[0]) if has_started else None
        )
