"""The one driver. For any command's procedure it does this, until the procedure has no step left:

1. Wait for our turn, and clear away what a dead run has left.
2. Have the procedure choose a step, and play that on a copy of the cluster.
3. Before the first step, play the whole run too, and test the configuration of all that it disturbs. It is
   better to refuse now than to stop half-way.
4. Claim the lease, and take the step through its stages.
5. If the step fails or times out, undo what can be undone, and stop.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..decide import plan
from ..decide.definition import hold
from ..decide.dry_run import DryRuns
from ..decide.plan import Watcher
from ..decide.procedure import Procedure, Situation
from ..decide.restart.rolling import TakingBack
from ..decide.step import Step, StepContext
from ..formats import ids
from ..model.progress import Mechanism, Progress
from ..model.request import Request
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Verdict, Wait
from ..reasons import Outcome
from ..results import Report, Result
from . import tasks
from .checks import logs
from .checks.configuration import ConfigChecks
from .checks.questions import Checks
from .definition import reprobe
from .executor import Replan, StepExecutor
from .journal import Journal, RestartJournal
from .lease import Lease
from .loop import READ_AGAIN, Task
from .report import endings, step_report
from .report.planning import PlanProgress
from .session import Session
from .undo.steps import Undo

_LONGEST_DELAY = 600.0  # seconds to wait for a step on a node, which has no timeouts of its own


class Driver:
    def __init__(
        self,
        session: Session,
        procedure: Procedure,
        request: Request,
        result: Result,
        progress: Progress | None = None,
        *,
        lease: Lease | None = None,
        config: ConfigChecks | None = None,
    ) -> None:
        """Without `progress`, the request dates from now. `config` knows what has been checked already."""
        self.session, self.procedure, self.result = session, procedure, result
        self.request = request.guarded_by(session.service_options)
        self.lease = lease or Lease(session, request.owner)
        self.lease.result = self.lease.result or result
        self.checks = Checks(session, self.request, result, config or ConfigChecks(session, result))
        kind = RestartJournal if procedure.restarts else Journal
        self.journal = kind(self.lease, procedure, self.request, progress, result)
        self._undo = Undo(procedure, self.checks, self.journal, self._roll_outdated)
        self._dry_runs = DryRuns(session.simulator)
        self._step: Step | None = None
        self._covers: set[str] | None = None  # all that the whole run disturbs, once it has been played
        self._untested: Sequence[Step] = ()  # the steps of the last plan, until their configuration is tested

    def report(self, *, dry_run: bool) -> Report:
        """Plan or run a command that has this one result."""
        session = self.session

        def task() -> Task[None]:
            endings.conclude(session, self.result, (yield from self.complete()))

        if dry_run or not session.pacemaker.live:
            return tasks.report(
                session,
                [self.result],
                lambda: endings.conclude(session, self.result, self.rehearsed(self.plan())),
            )
        return tasks.report(session, [self.result], lambda: session.loop.run([task()]))

    def plan(self, snapshots: list[Snapshot] | None = None) -> End:
        """Put the steps into the result, and change nothing. `snapshots`, of earlier plans, gain its own."""
        situation = self.situation
        for snapshot in snapshots or ():
            situation = plan.seeing(situation, snapshot)
        progress = PlanProgress(self.session)
        progress.begin(self.result.resource)
        own: list[Snapshot] = []

        def watch(step: Step, played: Sequence[Snapshot]) -> None:
            progress.played(step)
            if snapshots is not None:
                own.extend(played)

        end = self.plan_from(situation, watch)
        if snapshots is not None and self.result.steps:
            snapshots += own
        return end

    def plan_from(self, situation: Situation, watcher: Watcher) -> End:
        """Put the steps from this situation on into the result, and change nothing."""
        if hidden := hold.hiding(situation.snapshot, self.request):
            return End(Outcome.PLANNED, None, f"Would wait: the definition of {hidden} is being changed.")
        dry_runs = DryRuns(self.session.simulator, most_known=0)  # no run follows that could use them
        whole = plan.preview(self.procedure, situation, dry_runs, watcher)
        if isinstance(whole.problem, Wait):
            return whole.problem.ending or End(Outcome.PLANNED, None, f"Would wait: {whole.problem.why}.")
        if whole.problem:
            return whole.problem
        self._untested = whole.steps
        rival = self.lease.rival(name for step in whole.steps for name in step.disturbed)
        step_report.planned(self.session, self.request, self.result, whole.steps, rival)
        return End(Outcome.PLANNED, None, self.procedure.summary(self.request, whole.steps))

    def rehearsed(self, planned: End) -> End:
        """Return the end of a plan, after the tests of this node, or in a preflight after every check."""
        session, config = self.session, self.checks.config
        if planned.outcome is not Outcome.PLANNED or not session.pacemaker.live:
            return planned
        checks = self.vet() if session.is_preflight else config.on_nodes(self.request, self._untested)
        if refusal := session.loop.result_of(checks):
            self.result.steps.clear()
            return refusal
        if unseen := ", ".join(sorted(config.unseen)):
            self.result.notes.append(f"Nothing was tested on {unseen}. {session.nodes.why_unseen}")
        return planned

    def vet(self) -> Task[End | None]:
        """After `plan`: make every check that comes before the first change, and change nothing."""
        steps, self.session.nodes.may_launch = self._untested, True
        if (refusal := (yield from self._test_configuration())) or not steps:
            return refusal
        return (yield from self.checks.ask_ahead(self._context(steps[0]), self._longest_delay))

    def complete(self) -> Task[End]:
        """Take every step, give up the lease, and return how the run ends."""
        end = yield from self.run()
        return (yield from self.lease.finish(end, changed=self.result.changed))

    def run(self) -> Task[End]:
        """Take every step, and return how that ends. The caller gives up the lease."""
        end = None
        yield from self.checks.reconsider()
        while end is None:
            before = self.session.snapshot
            end = yield from self.session.loop.until(
                self.result.resource, self._longest_delay, self._choose, by_option=True
            )
            if end is None:
                assert self._step
                end = yield from self._take(self._step)
            else:
                end = yield from self._undo.between_steps(
                    before, (yield from logs.added_to(self.session, end))
                )
        self._dry_runs.forget()
        yield from self.checks.put_back()
        return end if end.is_bad else (yield from self._succeeded(end))

    @property
    def situation(self) -> Situation:
        """The request and its progress, in the cluster as it was last read."""
        session, snapshot = self.session, self.session.snapshot
        return Situation(
            snapshot, self.request, self.journal.progress, lambda: session.simulator.planned(snapshot)
        )

    @property
    def _longest_delay(self) -> float:
        resource = self.request.resource_in(self.session.snapshot)
        return self.request.options.timeout or (resource.timeout if resource else _LONGEST_DELAY)

    def _choose(self) -> Verdict | Task[Verdict]:
        """Return None once `_step` may go ahead."""
        snapshot, lease, name = self.session.snapshot, self.lease, self.request.owner
        if (
            verdict := lease.lost()
            or self.checks.has_died()
            or self.procedure.blocker(snapshot, self.request)
            or lease.turn()
        ):
            return verdict
        if snapshot.holder(name) and not hold.freezing(snapshot, self.request):
            return reprobe.taking_over(lease, self.result)
        if hidden := hold.hiding(snapshot, self.request):
            return reprobe.await_end(self.session, hidden)
        self.journal.adopt_interrupted_step()
        if snapshot.edits(name, *ids.DATED) - lease.edits:
            return lease.claim()
        step = plan.decide(self.procedure, self.situation, self._dry_runs)
        if isinstance(step, End):
            return step
        if isinstance(step, Wait):
            return lease.cancelled or step
        self._step = step
        self.session.nodes.may_launch |= step.writes or self.procedure.restarts
        if not step.writes:
            return lease.turn(step.disturbed)
        if verdict := self._play_whole_run() or lease.cancelled:
            return verdict
        if verdict := lease.claim({*(self._covers or ()), *step.disturbed}):
            return verdict
        return self._once_tested() if self._untested else None

    def _once_tested(self) -> Task[Verdict]:
        """The tests may take long. If the cluster has been read again since, the step is chosen anew."""
        chosen_on = self.session.snapshot
        refusal = yield from self._test_configuration()
        return refusal or (None if self.session.snapshot is chosen_on else READ_AGAIN)

    def _test_configuration(self) -> Task[End | None]:
        steps, self._untested = self._untested, ()
        if any(step.mechanism is not Mechanism.RELOAD for step in steps):
            yield from self.session.nodes.launch()  # later, the probes would wait for our own actions
        return (yield from self.checks.test_ahead([self._context(step) for step in steps]))

    def _context(self, step: Step) -> StepContext:
        """Return that of a step of the plan, as if it were the next."""
        now = self.session.snapshot
        return StepContext(now, now, step, self.request, self.journal.progress)

    def _play_whole_run(self) -> Verdict:
        """Return what would stop a later step. Once nothing would, this is not asked again."""
        if self._covers is not None:
            return None
        progress = PlanProgress(self.session)
        progress.begin(self.result.resource)
        whole = plan.preview(
            self.procedure, self.situation, self._dry_runs, lambda step, _: progress.played(step)
        )
        if whole.problem:
            return whole.problem
        self._untested = whole.steps
        self._covers = {name for step in whole.steps for name in step.disturbed}
        for text in step_report.constraint_notes(self.session.snapshot, self.request):
            self.session.reporter.note(self.result, text)
        return None

    def _take(self, step: Step) -> Task[End | None]:
        """Take one step. Return None if the run goes on."""
        executor = StepExecutor(self.procedure, self.checks, self.journal, step)
        self.journal.begin(step)
        end = yield from executor.run()
        if end is None:
            arrived = executor.context.arrived
            self.checks.succeeded()
            step_report.succeeded(self.session, self.result, step, executor.before, arrived, executor.seconds)
            return (yield from self.journal.succeeded(step, arrived))
        if isinstance(end, Replan):
            self.journal.withdraw()
            return None
        if step.writes and not executor.has_written:
            self.journal.withdraw()
            return (yield from self._undo.between_steps(executor.before, end))
        return (yield from self._undo.after_step(executor, end))

    def _succeeded(self, end: End) -> Task[End]:
        yield from self.journal.close()
        if self.checks.is_reload_unproven:
            told = f"{self.request.resource} was told to reload, and is ready."
            return replace(end, message=f"{told} Nothing shows whether it has read its files.")
        return end

    def _roll_outdated(self, request: Request) -> Task[End]:
        """Bring the definition that is back now to the request's replicas, under the lease that we have."""
        progress = Progress.only_outdated(self.session.snapshot, request)
        result = Result(request.resource)
        return Driver(self.session, TakingBack(), request, result, progress, lease=self.lease).run()
