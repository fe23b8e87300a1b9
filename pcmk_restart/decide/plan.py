"""Given a snapshot, the request and what is done so far: the next step, and the whole run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .. import agents, wait
from ..classify import blockers
from ..formats import ids
from ..formats.crm_mon import base_name
from ..formats.values import PROMOTED
from ..model.edits import Edit
from ..model.request import Progress, Request
from ..model.snapshot import Replica, Resource, Snapshot, new_failures
from ..model.verdicts import End, Verdict, Wait, failed, refused
from ..reasons import Outcome, Reason
from ..simulate import transition
from . import gate, moves, stages
from .dry_run import DryRuns, Rehearsal
from .step import BAN, CLEANUP, PROVE, RELOAD, SWITCHOVER, Stage, Step, StepContext

_LARGE = 60  # resources, above which a plan leaves out all that no constraint ties to the step
_LEFT_OUT = "This plan leaves out unrelated resources. Each step is rehearsed with them before it is made."
_CLEARING = 5.0  # seconds that Pacemaker may take to clear a failure


class Plan(NamedTuple):
    steps: list[Step]
    looks: list[Snapshot]  # after each stage; the last is the state that the run leaves
    problem: Verdict = None


def decide(snapshot: Snapshot, request: Request, progress: Progress, foresight: DryRuns) -> Step | Wait | End:
    if blocker := blockers.of_resource(snapshot, request):
        return blocker
    resource = snapshot.resources[request.resource]

    # What fails while we work or wait may be failing of the very change that we are about to spread.
    fresh = [(r, f) for r in resource.on(request.hosts) for f in new_failures(r.failures, progress.known)]
    for replica, failure in fresh:
        if failure.operation != "monitor":
            return wait.failure(resource, replica.site, failure)
    if moving := unrest(snapshot, resource, foresight):
        return moving
    for replica, failure in fresh:
        return wait.failure(resource, replica.site, failure)

    step = next_step(snapshot, request, progress)
    if step is None:
        return _conclusion(snapshot, request, progress)
    return step if step.mechanism == PROVE else judged(snapshot, request, progress, step, foresight)


def judged(
    snapshot: Snapshot, request: Request, progress: Progress, step: Step, foresight: DryRuns
) -> Step | Wait | End:
    """The step with its edits and effects, if it may go ahead now."""
    rehearsal = foresight.of(foresight.simulator.at_rest(snapshot), request, progress, step)
    step, waits, end = _objections(StepContext(snapshot, snapshot, step, request, progress), rehearsal)
    for each in (snapshot.resources[name] for name in moves.loose(snapshot, request.resource)):
        if each.edited and not each.hosts:  # no pin can hold it until it runs again
            return Wait(f"{each.id} is being restarted, and has no stickiness")
    moving = (a for a in foresight.simulator.planned(snapshot) if a.resource in step.disturbed)
    return next((Wait(f"{a.resource}: {a}") for a in moving), None) or end or next(iter(waits), step)


def preview(snapshot: Snapshot, request: Request, progress: Progress, foresight: DryRuns) -> Plan:
    """Every step, each on the result of the last. What would be waited for is a note."""
    blocker = blockers.of_resource(snapshot, request)
    if isinstance(blocker, End) or (blocker and blocker.ending):
        return Plan([], [], blocker)
    whole, snapshot = (
        snapshot,
        foresight.simulator.pruned(snapshot, request.resource, all_of_them=len(snapshot.resources) > _LARGE),
    )
    first = blocker or unrest(snapshot, snapshot.resources[request.resource], foresight)
    if isinstance(first, End):
        return Plan([], [], first)
    looks = [foresight.simulator.at_rest(snapshot)]
    # A restart that Pacemaker is only about to make is not counted on.
    stale = [r for r in snapshot.resources[request.resource].replicas if not progress.is_fresh(request, r)]
    progress = progress.observe(looks[0], request).owing(looks[0], request, stale)
    waits = [first] if first else []
    steps: list[Step] = []
    while len(steps) <= 2 * len(snapshot.nodes) and (step := next_step(looks[-1], request, progress)):
        before = looks[-1]
        if step.mechanism != PROVE:
            rehearsal = foresight.of(looks[-1], request, progress, step)
            step, more, end = _objections(
                StepContext(looks[-1], looks[-1], step, request, progress), rehearsal
            )
            if problem := end or next((each for each in more if each.ending), None):
                return Plan(steps, looks, problem)
            steps.append(
                replace(step, notes=(*(f"Would wait first: {w.why}." for w in waits + more), *step.notes))
            )
            looks += [each.snapshot for each in rehearsal.played.values()] or [
                _mended(looks[-1], request, step)
            ]
            waits = []
        progress = progress.observe(looks[-1], request)
        progress = after(
            progress, request, step, stages.arrived(StepContext(looks[-1], before, step, request, progress))
        )
    if steps:
        steps[0] = replace(
            steps[0],
            notes=(*steps[0].notes, *[_LEFT_OUT] * (len(whole.resources) > _LARGE and snapshot is not whole)),
        )
        return Plan(steps, looks)
    if first:
        return Plan([], looks, End(Outcome.PLANNED, None, f"Would wait: {first.why}."))
    last = _conclusion(looks[-1], request, progress)
    return Plan(
        [], looks, needless(request) if isinstance(last, End) and last.outcome is Outcome.RESTARTED else last
    )


def next_step(snapshot: Snapshot, request: Request, progress: Progress) -> Step | None:
    """Broken replicas first, those with traffic late, the primary last. Among equals, ours first."""
    resource, options = snapshot.resources[request.resource], request.options
    scope = resource.on(request.hosts)
    broken = [r for r in scope if (r.failures or r.failed) and r.site not in progress.done]
    running = [replica for replica in scope if replica.host and replica not in broken]
    stale = [
        r
        for r in running
        if (r.outdated and r.host not in progress.done) or not progress.is_fresh(request, r)
    ]
    if options.strategy == "all-at-once" and (broken or stale):
        return _restart(snapshot, request, progress, broken + running)
    if broken:  # all together: they are down already, and Galera's members can only come back together
        return _restart(snapshot, request, progress, broken)

    # Before we add a restart of our own, see that those by others, or by a run that died, came out well.
    unproven = [replica for replica in running if replica not in stale]
    unproven += [
        r
        for r in resource.replicas
        if (r.post_start_pending or r.host in progress.suspects) and r not in scope and not r.failed
    ]
    if unproven := [replica for replica in unproven if replica.host not in progress.done]:
        return Step(PROVE, (stages.PROVING, stages.LET_GO), tuple(unproven), _hosts(unproven), writes=False)

    def is_primary(host: str | None) -> bool:
        return resource.has_primary and any(r.host == host and r.role == PROMOTED for r in stale)

    def rank(replica: Replica) -> tuple[object, ...]:
        host, traffic = replica.host, len(moves.followers(snapshot, resource, [replica.host]))
        return (
            replica.ready,
            not replica.post_start_pending,
            is_primary(host),
            traffic,
            host not in progress.suspects,
            host != request.local,
            host,
        )

    hosts = list(dict.fromkeys(replica.host for replica in sorted(stale, key=rank)))
    hosts = [host for host in hosts if options.primary != "skip" or not is_primary(host)]
    chosen = [replica for replica in stale if replica.host in hosts[:1]]
    # A budget above one is used only after a first replica has come back well.
    spare = options.max_unavailable - len(resource.replicas) + resource.serving
    for host in hosts[1:] if progress.done and all(replica.ready for replica in chosen) else ():
        more = [replica for replica in stale if replica.host == host]
        if not is_primary(host) and len(chosen) + len(more) <= spare:
            chosen += more
    return _restart(snapshot, request, progress, chosen) if chosen else None


def needless(request: Request) -> End:
    what = "runs its present definition" if request.outdated else "has restarted since this request"
    return End(Outcome.UNCHANGED, None, f"{request.resource} {what}, and is ready.")


def only_outdated(snapshot: Snapshot, request: Request) -> Progress:
    """The start of a run in which a replica is owed a restart only if it is outdated, or broken."""
    return Progress.begin(snapshot, request).forgiving(request, snapshot.resources[request.resource].replicas)


def after(progress: Progress, request: Request, step: Step, replicas: Iterable[Replica]) -> Progress:
    """The step is proven, and these are its replicas now."""
    replicas = [*step.replicas, *replicas]
    if step.mechanism != PROVE:
        progress = progress.forgiving(request, replicas)
    return replace(progress, done=progress.done.union(_hosts(replicas)))


def _restart(snapshot: Snapshot, request: Request, progress: Progress, replicas: list[Replica]) -> Step:
    resource, hosts, options = snapshot.resources[request.resource], _hosts(replicas), request.options
    is_current = not any(replica.outdated for replica in replicas)

    def step(mechanism: str, *middle: Stage, leaving: Sequence[Edit] = ()) -> Step:
        way = stages.CHECKING, *middle, stages.PROVING, stages.LET_GO
        taken = {} if mechanism == RELOAD else {resource.id: frozenset(hosts)}
        return Step(mechanism, way, tuple(replicas), hosts, tuple(leaving), taken=taken)

    if not any(replica.host for replica in replicas):
        return step(CLEANUP, stages.FORGET, stages.START)
    if request.reload and is_current and all(replica.ready for replica in replicas):
        return step(RELOAD, stages.REREADING)
    proven = progress.done or {each.host or "" for each in resource.replicas if not each.outdated}
    leaving = moves.traffic(snapshot, resource, hosts, proven)
    is_primary = resource.has_primary and any(replica in resource.primaries for replica in replicas)
    if is_primary and (options.strategy, options.primary) == ("rolling", "switchover"):
        leaving.insert(0, moves.switchover(resource, hosts))
        if (
            agents.of(resource.agent).demote_restarts
            and is_current
            and resource.kind == "clone"
            and len(resource.members) == 1
        ):
            return step(SWITCHOVER, stages.MOVE_AWAY, leaving=leaving)
    forget = [stages.FORGET] * (resource.is_bundle and any(replica.failures for replica in replicas))
    return step(BAN, stages.MOVE_AWAY, stages.STOP, *forget, stages.START, leaving=leaving)


def _hosts(replicas: Iterable[Replica]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(replica.site for replica in replicas if replica.site))


def unrest(snapshot: Snapshot, resource: Resource, foresight: DryRuns) -> Verdict:
    """A step begins only when Pacemaker is doing nothing to the resource, and has no plans for it."""
    if moving := next((replica for replica in resource.replicas if replica.busy), None):
        return Wait(f"the replica on {moving.host} is {moving.role.lower()}")
    planned = [action for action in foresight.simulator.planned(snapshot) if action.resource == resource.id]
    is_leaving = set(resource.hosts) <= transition.hosts(planned, resource.id, "stop")
    if (
        resource.state == "ready"
        and is_leaving
        and not transition.hosts(planned, resource.id, "start", "migrate_to")
    ):
        return refused(
            Reason.WOULD_NOT_RETURN,
            f"Pacemaker is about to stop {resource.id} for good. {wait.why_stopped(resource)}",
        )
    if planned:
        return Wait(str(min(planned, key=lambda action: action.operation != "stop")))
    return Wait("Pacemaker is probing it") if snapshot.in_flight(resource.id) else None


def _objections(context: StepContext, rehearsal: Rehearsal) -> tuple[Step, list[Wait], End | None]:
    notes = list(rehearsal.step.notes)
    waits: list[Wait] = []
    found = [*gate.objections(replace(context, step=rehearsal.step)), rehearsal.problem]
    for each in filter(None, found):
        if isinstance(each, str):
            notes.append(each)
        elif context.request.lenient and (isinstance(each, End) or each.idle):
            notes.append(f"Going ahead all the same: {each.message if isinstance(each, End) else each.why}")
        elif isinstance(each, End):
            return rehearsal.step, waits, each
        else:
            waits.append(each)
    return replace(rehearsal.step, notes=tuple(notes)), waits, None


def _mended(snapshot: Snapshot, request: Request, step: Step) -> Snapshot:
    """Without a scheduler, all that can be assumed of a step is that its replicas serve afterwards."""
    resource = snapshot.resources[request.resource]
    replicas = (
        replace(r, ready=True, failures=(), failed=False) if r in step.replicas else r
        for r in resource.replicas
    )
    return replace(
        snapshot, resources={**snapshot.resources, resource.id: replace(resource, replicas=tuple(replicas))}
    )


def _conclusion(snapshot: Snapshot, request: Request, progress: Progress) -> Wait | End:
    resource = snapshot.resources[request.resource]
    name, scope = resource.id, resource.on(request.hosts)
    vacancy = not resource.single and not all(replica.host for replica in resource.replicas)
    for node in resource.absent if vacancy else ():
        if node.name in (progress.wanted | set(request.hosts)) - progress.done:
            return refused(
                Reason.NODE_UNAVAILABLE,
                f"{name} was not restarted on {node.name}, which is {node.condition}. "
                "Its replica starts anew with the node. If the node was only cut off, run this again.",
            )
    if vacancy and (lost := sorted(progress.wanted - progress.done - {replica.host for replica in scope})):
        return _stopped(resource, f"{name} has stopped on {lost[0]}.", progress)
    proven = progress.done - progress.suspects  # it may have moved out of the scope
    serving = {
        r.host for r in resource.replicas if r.ready and (resource.single or r in scope or r.host in proven)
    }
    if (vacancy or len(serving) < len(progress.wanted)) and (
        gone := (progress.wanted & progress.done) - serving
    ):
        lags = {replica.host: replica.lag for replica in resource.replicas if replica.lag}
        if gone <= set(lags):  # it was seen to serve, so a monitor may have looked just before that
            why = f"{name} {lags[min(gone)]} on {min(gone)}"
            end = failed(Reason.REPLICA_LOST, f"{why}, where it was restarted. See its log there.")
            return Wait(why, idle=True, ending=end, patience=resource.monitor_interval + 2)
        message = f"{name} restarted on {min(gone)}, but no longer serves there."
        return failed(Reason.REPLICA_LOST, f"{message} {wait.why_stopped(resource)}")
    old = [each.host for each in scope if each.host in progress.done and _is_old(snapshot, request, each)]
    if old and request.outdated:
        advice = f"Try again: pcmk-restart restart {name} --outdated"
        return failed(Reason.NO_EFFECT, f"{name} came back on {old[0]} with its old definition. {advice}")
    left = [replica.host for replica in scope if replica.host and not progress.is_fresh(request, replica)]
    if left and not progress.done & (progress.wanted or progress.done):
        return End(
            Outcome.SKIPPED,
            Reason.PRIMARY_SKIPPED,
            f"{name} is the primary on {left[0]}, and was left as it is.",
        )
    if proven or progress.done & {replica.host for replica in scope}:
        if resource.has_primary and not resource.primaries:
            return Wait("waiting for a replica to be promoted", idle=True)
        rest = f" The primary on {left[0]} was left as it is." if left else ""
        return End(Outcome.RESTARTED, None, f"{name} restarted and is ready.{rest}")
    if not resource.hosts:
        return _stopped(resource, f"{name} is not running anywhere.", progress)
    elsewhere = ", ".join(sorted(resource.hosts))
    return End(
        Outcome.SKIPPED,
        Reason.NOT_HERE,
        f"{name} has no replica on {', '.join(request.hosts)}; it runs on {elsewhere}.",
    )


def _is_old(snapshot: Snapshot, request: Request, replica: Replica) -> bool:
    """In a group, the members before the one that is named are no part of the request."""
    if not (request.member and snapshot.cib):
        return replica.outdated
    units = map(base_name, request.units(replica))
    return any(snapshot.cib.marks_of(ids.OLD, request.resource, replica.host or "", unit) for unit in units)


def _stopped(resource: Resource, what: str, progress: Progress) -> Wait | End:
    """Pacemaker forgets a failure before it resets the fail count, and in between plans no start."""
    end = refused(Reason.STOPPED, f"{what} {wait.why_stopped(resource)}")
    return (
        Wait("it has stopped", ending=end, patience=_CLEARING) if progress.known or progress.wanted else end
    )
