"""Given a snapshot, the request and what is done so far: the next step. No I/O and no clock."""

from __future__ import annotations

from dataclasses import replace

from .. import wait
from ..formats.crm_mon import Failure
from ..formats.values import PROMOTED
from ..model import verdicts
from ..model.request import Progress, Request
from ..model.snapshot import CHECK, Replica, Resource, Snapshot
from ..model.verdicts import End, Step, Wait, failed, refused
from . import forecast, gate
from .forecast import Predict


def decide(snapshot: Snapshot, request: Request, progress: Progress, predict: Predict) -> Step | Wait | End:
    if hindrance := gate.hindrance(snapshot, request):
        return hindrance
    resource = snapshot.resources[request.resource]
    scope = resource.on(request.hosts)

    # What fails while we work or wait may be failing of the very change that we are about to spread.
    news = [(r, failure) for r in scope for failure in r.failures if failure.key not in progress.known]
    for replica, failure in news:
        if failure.operation != "monitor":
            return wait.failure(resource, replica.site, failure)
    if moving := next((replica for replica in scope if replica.busy), None):
        return Wait(f"the replica on {moving.host} is {moving.role.lower()}")
    for replica, failure in news:
        recovering = forecast.hosts(predict(None), resource.id)
        return (
            Wait("Pacemaker is recovering a replica")
            if recovering
            else wait.failure(resource, replica.site, failure)
        )

    if steps := remaining(resource, request, progress):
        return gate.check(snapshot, resource, request, progress, steps[0], predict)

    planned = [action for action in predict(None) or () if action.resource == resource.id]
    for action in planned:
        if not request.hosts or action.host in request.hosts or (resource.has_primary and progress.done):
            return Wait(str(action))
    end = _conclusion(resource, request, progress)
    return (
        Wait("Pacemaker is probing it")
        if end.reason == "stopped" and snapshot.in_flight(resource.id)
        else end
    )


def remaining(resource: Resource, request: Request, progress: Progress) -> list[Step]:
    """Broken replicas first, then the unpromoted, then the promoted; among equals, ours first."""
    options = request.options
    scope = resource.on(request.hosts)
    broken = [replica for replica in scope if replica.failures or replica.failed]
    running = [replica for replica in scope if replica.host and replica not in broken]
    stale = [replica for replica in running if not progress.is_fresh(request, replica)]
    if options.strategy == "all-at-once" and (broken or stale):
        return [_restart(resource, request, broken + running)]

    # All broken ones together: they are down already, and Galera's members can only come back together.
    steps = [_restart(resource, request, broken)] if broken else []
    # Before we add a restart of our own, see that those by others, or by a run that died, came out well.
    unproven = [replica for replica in running if replica not in stale]
    unproven += [
        r for r in resource.replicas if r.host in progress.suspects and r not in scope and not r.failed
    ]
    if unproven := [replica for replica in unproven if replica.host not in progress.done]:
        steps.append(Step(verdicts.PROVE, tuple(unproven)))

    def rank(replica: Replica) -> tuple[object, ...]:
        primary = resource.has_primary and replica.role == PROMOTED
        return replica.ready, primary, replica.host not in progress.suspects, replica.host != request.local

    by_host: dict[str | None, list[Replica]] = {}
    for replica in sorted(stale, key=lambda replica: (*rank(replica), replica.host)):
        by_host.setdefault(replica.host, []).append(replica)
    spare = options.max_unavailable - sum(not r.ready and r not in broken for r in resource.replicas)
    for replicas in by_host.values():
        if resource.has_primary and any(replica.role == PROMOTED for replica in replicas):
            if options.primary == "switchover":
                steps.append(Step(verdicts.SWITCHOVER, tuple(replicas)))
            if options.primary != "skip":
                step = _restart(resource, request, replicas)
                steps.append(replace(step, after_switchover=options.primary == "switchover"))
        elif _may_join(steps, progress) and len(steps[-1].replicas) + len(replicas) <= spare:
            steps[-1] = _restart(resource, request, [*steps[-1].replicas, *replicas])
        else:
            steps.append(_restart(resource, request, replicas))
    return steps


def preview(snapshot: Snapshot, request: Request, progress: Progress, predict: Predict) -> list[Step] | End:
    """Every step, each judged as if those before it had gone well. What would be waited for is a note."""
    hindrance = gate.hindrance(snapshot, request)
    if isinstance(hindrance, End):
        return hindrance
    resource = snapshot.resources[request.resource]
    steps = remaining(resource, request, progress)
    if not steps:
        starting = forecast.hosts(predict(None), resource.id, "start")
        if here := starting & set(request.hosts or starting):
            return End("planned", None, f"Would wait: Pacemaker is starting {resource.id} on {min(here)}.")
        return _conclusion(resource, request, progress)
    planned = []
    for step in steps:
        verdict = gate.check(snapshot, resource, request, progress, step, predict, planning=True)
        if isinstance(verdict, End):
            return verdict
        assert isinstance(verdict, Step)
        planned.append(verdict)
        mended = [r for r in step.replicas if not r.ready]
        replicas = (
            replace(r, ready=True, failures=(), failed=False) if r in mended else r for r in resource.replicas
        )
        resource = replace(resource, replicas=tuple(replicas))
        if mended:  # they have no promotion score yet
            progress = replace(progress, done=progress.done | set(step.hosts))
    if hindrance:
        planned[0] = replace(planned[0], notes=(f"Would wait first: {hindrance.why}.", *planned[0].notes))
    return planned


def _may_join(steps: list[Step], progress: Progress) -> bool:
    """A budget above one is used only after a first replica has come back well."""
    restarts = [step for step in steps if step.mechanism != verdicts.PROVE]
    return (
        len(restarts) > (0 if progress.done else 1)
        and steps[-1].mechanism in (verdicts.TOKEN, verdicts.BAN)
        and all(replica.ready for replica in steps[-1].replicas)
    )


def _restart(resource: Resource, request: Request, replicas: list[Replica]) -> Step:
    if not any(replica.host for replica in replicas):
        mechanism = verdicts.CLEANUP
    elif request.options.strategy == "all-at-once" or resource.kind in ("primitive", "group"):
        mechanism = verdicts.STOP
    else:
        mechanism = verdicts.TOKEN if resource.is_bundle else verdicts.BAN

    def to_forget(replica: Replica, failure: Failure) -> bool:
        if failure.resource == replica.guest:  # a connection fails on every host in turn
            return True
        # A token clears the rest by itself, and a cleanup beside it would erase the proof.
        cleared = mechanism == verdicts.TOKEN and replica.host is not None
        in_scope = not request.hosts or failure.node in (*request.hosts, replica.guest)
        return in_scope and not cleared and failure.operation != CHECK

    cleanup = (failure for replica in replicas for failure in replica.failures if to_forget(replica, failure))
    return Step(mechanism, tuple(replicas), tuple(cleanup))


def _conclusion(resource: Resource, request: Request, progress: Progress) -> End:
    name, scope = resource.id, resource.on(request.hosts)
    vacancy = not resource.single and not all(replica.host for replica in resource.replicas)
    for node in resource.absent if vacancy else ():
        if node.name in (progress.wanted | set(request.hosts)) - progress.done:
            return refused(
                "node-unavailable",
                f"{name} was not restarted on {node.name}, which is {node.condition}. "
                "Its replica starts anew when the node is back.",
            )
    if vacancy and (lost := sorted(progress.wanted - progress.done - {replica.host for replica in scope})):
        return refused("stopped", f"{name} has stopped on {lost[0]}. {wait.why_stopped(resource)}")
    proven = progress.done - progress.suspects  # it may have moved out of the scope
    serving = {
        r.host for r in resource.replicas if r.ready and (resource.single or r in scope or r.host in proven)
    }
    if (vacancy or len(serving) < len(progress.wanted)) and (
        gone := (progress.wanted & progress.done) - serving
    ):
        message = f"{name} restarted on {min(gone)}, but no longer serves there."
        return failed("replica-lost", f"{message} {wait.why_stopped(resource)}")
    left = [replica.host for replica in scope if replica.host and not progress.is_fresh(request, replica)]
    if left and not progress.done:
        return End(
            "skipped", "primary-skipped", f"{name} is the primary on {left[0]}, and was left as it is."
        )
    if proven or progress.done & {replica.host for replica in scope}:
        rest = f" The primary on {left[0]} was left as it is." if left else ""
        return End("restarted", None, f"{name} restarted and is ready.{rest}")
    if not any(replica.host for replica in resource.replicas):
        return refused("stopped", f"{name} is not running anywhere. {wait.why_stopped(resource)}")
    elsewhere = ", ".join(sorted({replica.host for replica in resource.replicas if replica.host}))
    return End(
        "skipped", "not-here", f"{name} has no replica on {', '.join(request.hosts)}; it runs on {elsewhere}."
    )
