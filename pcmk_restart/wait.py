"""Is it ready, not yet, or hopeless: after a step of ours, and for `wait`. No I/O and no clock."""

from __future__ import annotations

from dataclasses import dataclass

from .agents import guards
from .decide import forecast, gate
from .decide.forecast import Predict
from .formats import ids
from .formats.crm_mon import Failure
from .formats.values import PROMOTED, STARTED, STOPPED, UNPROMOTED
from .model import verdicts
from .model.request import Progress, Request
from .model.snapshot import CHECK, Replica, Resource, Snapshot
from .model.verdicts import End, Step, Wait, failed, refused


@dataclass(frozen=True)
class Lift:
    """They have stopped: remove the edit that stopped them."""


@dataclass(frozen=True)
class Proven:
    replicas: tuple[Replica, ...]


@dataclass(frozen=True)
class Goal:
    """What `wait` waits for. With neither role, for every replica in scope to be ready."""

    role: str | None = None
    anywhere: str | None = None


def judge(
    snapshot: Snapshot, request: Request, progress: Progress, step: Step, ordered: Snapshot
) -> Proven | Lift | Wait | End:
    """How a step stands that was ordered on seeing `ordered`."""
    hindrance = gate.hindrance(snapshot, request)
    if request.resource in snapshot.resources and (bad := _new_failure(snapshot, ordered, request, step)):
        return bad
    if hindrance:
        return hindrance
    resource, earlier = snapshot.resources[request.resource], ordered.resources[request.resource]
    for node in resource.absent if not resource.single else ():
        if node.name in step.hosts:
            message = f"{node.name} is now {node.condition}, so {resource.id} cannot come back there."
            return failed("node-unavailable", f"{message} Bring the node back, then run this again.")

    here = [replica for replica in resource.replicas if replica.host in step.hosts]
    if step.mechanism == verdicts.SWITCHOVER:
        if any(replica.role != UNPROMOTED and not progress.is_fresh(request, replica) for replica in here):
            return Wait("demoting")
        if len(resource.primaries) < len(earlier.primaries):
            return Wait("waiting for another replica to be promoted", idle=True)
        return _dependents(snapshot, ordered, step) or Proven(tuple(resource.primaries))

    if step.mechanism != verdicts.PROVE:
        # Just after the write, Pacemaker still shows the old replica as healthy. Only history counts.
        # A lost node records no stop, and our edit must not keep its resource from starting elsewhere.
        lost = {node.name for node in snapshot.nodes.values() if node.state == "offline" and resource.single}
        if not all(progress.is_fresh(request, r) for r in step.replicas if r.host and r.host not in lost):
            demoting = any(replica.role in (PROMOTED, "Demoting") for replica in here)
            return Wait("demoting" if demoting else "stopping")
        if snapshot.has_edit(ids.DOWN, resource.id):
            return Lift()

    arrived = here
    if all(replica.host for replica in resource.replicas):  # none is missing, so ours may have moved
        untouched = {(r.host, r.units) for r in earlier.replicas if r not in step.replicas}
        arrived = [r for r in resource.replicas if r in here or (r.host, r.units) not in untouched]
    if len(arrived) < len(step.replicas):
        return verdicts.STARTING
    if late := next((replica for replica in arrived if not replica.ready), None):
        return _promotion(resource, late) if late.role in (UNPROMOTED, "Promoting") else verdicts.STARTING
    expects_primary = earlier.primaries or not earlier.serving or _is_last(resource, request, progress)
    if resource.has_primary and expects_primary and not resource.primaries:
        return Wait("waiting for a replica to be promoted", idle=True)
    return _dependents(snapshot, ordered, step) or Proven(tuple(arrived))


def ready(snapshot: Snapshot, request: Request, goal: Goal, first: Snapshot, predict: Predict) -> Wait | End:
    """`first` is the look that the waiting began with."""
    hindrance = gate.hindrance(snapshot, request)
    if isinstance(hindrance, End) or snapshot.unsettled:
        return hindrance or Wait("the cluster is settling")
    resource = snapshot.resources[request.resource]
    scope = resource.on(request.hosts) if request.hosts or goal.role or not goal.anywhere else []
    missing = _missing(resource, request, goal, scope)
    if missing and (bad := _new_failure(snapshot, first, request, Step(verdicts.PROVE, tuple(scope)))):
        return bad
    if resource.edited:
        return Wait("a run of pcmk-restart is changing it")
    if moving := next((replica for replica in scope if replica.busy), None):
        return Wait(f"it is {moving.role.lower()} on {moving.host}")

    # What looks ready may be about to stop, and what looks hopeless may be about to be recovered.
    planned = forecast.hosts(predict(None), resource.id)
    if not missing:
        if soon := planned & set(request.hosts or planned):
            return Wait(f"Pacemaker is about to act on it on {min(soon)}")
        return End(
            "ready", None, f"{resource.id} is ready{' on ' * bool(request.hosts)}{', '.join(request.hosts)}."
        )
    for replica in scope or resource.replicas:
        recovering = replica.host in planned if replica.host and not resource.single else planned
        if replica.failed and replica.failures and not recovering and (scope or not resource.serving):
            return failure(resource, replica.site, replica.failures[0])
    running = all(replica.role != STOPPED for replica in scope) and all(
        resource.on([h]) for h in request.hosts
    )
    promotable = running and any(replica.role == UNPROMOTED for replica in resource.replicas)
    if planned or promotable or snapshot.in_flight(resource.id):
        return Wait(missing)
    return refused("stopped", f"{resource.id} will not get there: {missing}. {why_stopped(resource)}")


def failure(resource: Resource, host: str | None, each: Failure) -> End:
    where = host or each.node
    what = (
        f"{resource.id} failed"
        if each.operation == CHECK
        else f"The {each.operation} of {each.resource} failed"
    )
    return failed(
        "replica-failed",
        f"{what} on {where}: {each.cause.rstrip('.')}.{verdicts.LEFT_ALONE} "
        f"Fix the cause, then: pcmk-restart restart {resource.id}",
    )


def why_stopped(resource: Resource) -> str:
    causes = [f"{node.name} is {node.condition}" for node in resource.absent]
    causes += [f"the constraint {ban.id} bans it from {ban.node}" for ban in resource.bans]
    known = f"Note that {', '.join(causes[:4])}. " if causes else ""
    return f"{known}Ask Pacemaker with: crm_resource --why --resource {resource.id}"


def _new_failure(snapshot: Snapshot, ordered: Snapshot, request: Request, step: Step) -> End | None:
    resource = snapshot.resources[request.resource]
    known = {each.key for each in ordered.resources.get(resource.id, resource).failures}
    watched = (*step.replicas, *resource.on(step.hosts))
    sites = {name: r.site for r in watched for name in (r.site, r.guest, r.container) if name}
    news = [each for each in resource.failures if each.key not in known]
    # A failed start or promote says more than the monitor or stop that fails in its wake.
    for each in sorted(news, key=lambda each: each.operation not in ("start", "promote")):
        if resource.single or step.mechanism == verdicts.SWITCHOVER or {each.resource, each.node} & {*sites}:
            host = snapshot.guests.get(each.node) or sites.get(
                each.resource if each.resource in sites else each.node
            )
            return failure(resource, host, each)
    return None


def _promotion(resource: Resource, replica: Replica) -> Wait | End:
    if replica.role == "Promoting":
        return Wait("promoting")
    peer = next((each for each in resource.replicas if each.failed and each.site != replica.host), None)
    if guards.promotes_all(resource.agent) and peer and not resource.primaries and not peer.busy:
        return failed(
            "member-missing",
            f"{resource.id} has started on {replica.host}, but after a full stop it waits for every member, "
            f"and the one on {peer.site} has failed. Recover them together: "
            f"pcmk-restart restart {resource.id}",
        )
    return Wait("waiting for promotion", idle=True)


def _is_last(resource: Resource, request: Request, progress: Progress) -> bool:
    return all(progress.is_fresh(request, replica) for replica in resource.on(request.hosts) if replica.host)


def _dependents(snapshot: Snapshot, ordered: Snapshot, step: Step) -> Wait | End | None:
    for name in dict.fromkeys(each.resource for each in step.collateral):
        now, earlier = snapshot.resources.get(name), ordered.resources.get(name)
        if now is None or earlier is None or now.obstacles:
            continue
        if now.serving < earlier.serving or len(now.primaries) < len(earlier.primaries):
            for each in now.failures:
                if each not in earlier.failures and each.operation != "monitor":
                    return failure(now, snapshot.guests.get(each.node), each)
            return Wait(f"waiting for {name}, which depends on it", idle=True)
    return None


def _has(replicas: list[Replica], role: str | None) -> bool:
    """Promoted is further along than Unpromoted, and both are Started."""
    enough = {STARTED: (STARTED, UNPROMOTED, PROMOTED), UNPROMOTED: (UNPROMOTED, PROMOTED)}
    return all(
        replica.ready if role is None else replica.role in enough.get(role, (role,)) and _is_sound(replica)
        for replica in replicas
    )


def _is_sound(replica: Replica) -> bool:
    return replica.ready or (replica.role == UNPROMOTED and not replica.failed)


def _missing(resource: Resource, request: Request, goal: Goal, scope: list[Replica]) -> str | None:
    if absent := [host for host in request.hosts if not resource.on([host])]:
        return f"it does not run on {absent[0]}"
    lacking = [replica for replica in scope if not _has([replica], goal.role)]
    # "Wait for a promoted replica" on a resource with one primary cannot mean all of them.
    if lacking and not (goal.role == PROMOTED and resource.has_primary and not request.hosts):
        where = f" on {lacking[0].site}" if lacking[0].site else ""
        return f"a replica is {lacking[0].role.lower()}{where}"
    anywhere = goal.anywhere or (PROMOTED if resource.has_primary and goal.role in (None, PROMOTED) else None)
    if anywhere and not any(_has([replica], anywhere) for replica in resource.replicas):
        return f"no replica is {anywhere.lower()}"
    return None
