"""For any command's procedure: the next step if it may go ahead now, and the whole run on a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from ..model.progress import Progress
from ..model.request import Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End, Verdict, Wait
from ..reasons import Outcome
from .dry_run import DryRun, DryRuns
from .procedure import Procedure, Situation
from .restart import handover, moves
from .safety import guards
from .step import Step, StepContext

_LARGE = 60  # resources
_LEFT_OUT = "This plan leaves out unrelated resources. Each step is simulated with them before it is made."


class Plan(NamedTuple):
    steps: list[Step]
    problem: Verdict = None  # or how a plan with no step ends
    is_played: bool = False  # a step was played, even if the problem is that step's


# Is told of each step that a plan plays, with the snapshots from before it and after each of its stages.
# A plan keeps none of them, since each holds a copy of the CIB.
Watcher = Callable[[Step, Sequence[Snapshot]], None]


class _Judged(NamedTuple):
    dry_run: DryRun
    refusal: End | None
    waits: list[Wait]


def decide(procedure: Procedure, situation: Situation, dry_runs: DryRuns) -> Step | Wait | End:
    """Return the next step with its edits and effects, or what to wait for, or how the run ends."""
    snapshot, simulator = situation.snapshot, dry_runs.simulator
    if verdict := procedure.blocker(snapshot, situation.request) or procedure.delay(situation):
        return verdict
    step = procedure.next_step(situation)
    if step is None:
        return procedure.conclusion(situation)
    if not step.writes:
        return step
    judged = _judge(procedure, situation, step, simulator.at_rest(snapshot), dry_runs)
    step = judged.dry_run.step
    return _others_at_work(situation, step) or judged.refusal or next(iter(judged.waits), step)


def is_large(snapshot: Snapshot) -> bool:
    """Whether a plan in this cluster leaves out all that no constraint ties to its resource."""
    return len(snapshot.resources) > _LARGE


def seeing(situation: Situation, snapshot: Snapshot) -> Situation:
    """Return the situation once an earlier plan has led to this snapshot, which may lack the resource."""
    request = situation.request
    if not request.resource_in(snapshot):
        return situation
    return Situation(snapshot, request, situation.progress.observe(snapshot, request))


def preview(procedure: Procedure, situation: Situation, dry_runs: DryRuns, watcher: Watcher) -> Plan:
    """Return every step, each played on the result of the last. What would be waited for is a note."""
    whole, request, simulator = situation.snapshot, situation.request, dry_runs.simulator
    blocker = procedure.blocker(whole, request)
    if isinstance(blocker, End) or (blocker and blocker.ending):
        return Plan([], blocker)
    snapshot = (
        simulator.pruned(whole, *request.named, all_of_them=is_large(whole)) if request.named else whole
    )
    situation = replace(situation, snapshot=snapshot, planned=lambda: simulator.planned(snapshot))
    delay = blocker or procedure.delay(situation)
    if isinstance(delay, End):
        return Plan([], delay)
    plan = _play(procedure, _at_rest(situation, simulator.at_rest(snapshot)), dry_runs, watcher)
    if not plan.steps:
        is_refused = isinstance(plan.problem, Wait) or (plan.problem and plan.problem.is_bad)
        if delay and not (is_refused and plan.is_played):
            return plan._replace(problem=End(Outcome.PLANNED, None, f"Would wait: {delay.why}."))
        return plan
    notes = [*_would_wait([delay] if delay else []), *plan.steps[0].notes]
    if is_large(whole) and snapshot is not whole:
        notes.append(_LEFT_OUT)
    return plan._replace(steps=[replace(plan.steps[0], notes=tuple(notes)), *plan.steps[1:]])


def after(progress: Progress, request: Request, step: Step, arrived: Iterable[Replica]) -> Progress:
    """Return the progress once the step has succeeded. `arrived` are its replicas as they are now."""
    replicas = [*step.replicas, *arrived]
    if step.writes:
        progress = progress.accepting(request, replicas)
    done = progress.done.union(replica.site for replica in replicas if replica.site)
    return replace(progress, done=done, made=(*progress.made, step.mechanism))


def _at_rest(situation: Situation, at_rest: Snapshot) -> Situation:
    """Return the situation once Pacemaker is done. A restart that it only plans is not counted on."""
    request, progress = situation.request, situation.progress
    resource = request.resource_in(situation.snapshot)
    stale = [r for r in resource.replicas if not progress.has_restarted(request, r)] if resource else []
    return Situation(at_rest, request, progress.observe(at_rest, request).requiring(at_rest, request, stale))


def _play(procedure: Procedure, situation: Situation, dry_runs: DryRuns, watcher: Watcher) -> Plan:
    request = situation.request
    steps: list[Step] = []
    while len(steps) <= 2 * len(situation.snapshot.nodes) and (step := procedure.next_step(situation)):
        before = now = situation.snapshot
        if step.writes:
            dry_run, refusal, waits = _judge(procedure, situation, step, before, dry_runs)
            if problem := refusal or next((wait for wait in waits if wait.ending), None):
                return Plan(steps, problem, is_played=True)
            played = [settled.snapshot for settled in dry_run.played.values()] or [_mended(situation, step)]
            watcher(step, [before, *played])
            now = played[-1]
            step = replace(dry_run.step, notes=(*_would_wait(waits), *dry_run.step.notes))
            steps.append(step)
        progress = situation.progress.observe(now, request)
        arrived = StepContext(now, before, step, request, progress).arrived
        situation = Situation(now, request, after(progress, request, step, arrived))
    return Plan(steps, is_played=True) if steps else Plan([], procedure.without_steps(situation))


def _judge(
    procedure: Procedure, situation: Situation, step: Step, at_rest: Snapshot, dry_runs: DryRuns
) -> _Judged:
    snapshot, request, progress = situation.snapshot, situation.request, situation.progress
    dry_run = dry_runs.of(at_rest, request, progress, handover.adapted(at_rest, request, step))
    context = StepContext(snapshot, snapshot, dry_run.step, request, progress)
    refusal, waits, notes = guards.judge(context, dry_run.problem, procedure.objection(situation, dry_run))
    if not refusal:
        notes += procedure.notes(situation, dry_run)
    step = replace(dry_run.step, notes=(*dry_run.step.notes, *notes))
    return _Judged(dry_run._replace(step=step), refusal, waits)


def _others_at_work(situation: Situation, step: Step) -> Wait | None:
    """Return what Pacemaker or another run is doing to a resource that the step would disturb."""
    snapshot = situation.snapshot
    for name in moves.unsticky(snapshot, situation.request.owner):
        if snapshot.resources[name].edited and not snapshot.resources[name].hosts:
            return Wait(f"{name} is being restarted, and has no stickiness")  # no pin holds what is stopped
    actions = (action for action in situation.planned() if action.resource in step.disturbed)
    return next((Wait(f"{action.resource}: {action}") for action in actions), None)


def _would_wait(waits: Iterable[Wait]) -> list[str]:
    return [f"Would wait first: {wait.why}." for wait in waits]


def _mended(situation: Situation, step: Step) -> Snapshot:
    """Without a scheduler, all that can be assumed of a step is that its replicas are current, and serve."""
    snapshot = situation.snapshot
    if not step.replicas:
        return snapshot
    mended = reduce(Resource.with_serving, step.replicas, situation.resource)
    current = (replace(r, outdated=False) if r.site in step.hosts else r for r in mended.replicas)
    mended = replace(mended, replicas=tuple(current))
    return replace(snapshot, resources={**snapshot.resources, mended.id: mended})
