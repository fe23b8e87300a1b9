"""Is it ready, not yet, or hopeless: for `wait`, and for any stage of a step. No I/O and no clock."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import agents
from .classify import blockers
from .formats.crm_mon import UNNAMED, Failure
from .formats.values import PROMOTED, STARTED, STOPPED, UNPROMOTED
from .model.request import Request
from .model.snapshot import CHECK, Replica, Resource, Snapshot
from .model.verdicts import LEFT_ALONE, End, Verdict, Wait, failed, refused
from .reasons import Outcome, Reason
from .simulate import transition
from .simulate.transition import Actions


@dataclass(frozen=True)
class Goal:
    """What `wait` waits for. With neither role, for every replica in scope to be ready."""

    role: str | None = None
    anywhere: str | None = None


def trouble(snapshot: Snapshot, before: Snapshot, request: Request, replicas: Sequence[Replica]) -> Verdict:
    """What ends a step on these replicas, or holds it up, whatever its stage."""
    if request.resource not in before.resources:  # the step is a node's
        return blockers.of_cluster(snapshot)
    if request.resource in snapshot.resources and (bad := _new_failure(snapshot, before, request, replicas)):
        return bad
    if blocker := blockers.of_resource(snapshot, request):
        return blocker
    resource = snapshot.resources[request.resource]
    for node in snapshot.hosts if not resource.single else ():
        if not node.available and any(node.name == replica.site for replica in replicas):
            message = f"{node.name} is now {node.condition}, so {resource.id} cannot come back there."
            return failed(Reason.NODE_UNAVAILABLE, f"{message} Bring the node back, then run this again.")
    return None


def ready(
    snapshot: Snapshot, request: Request, goal: Goal, first: Snapshot, planned: Callable[[], Actions]
) -> Wait | End:
    """`first` is the look that the waiting began with."""
    blocker = blockers.of_resource(snapshot, request)
    if isinstance(blocker, End) or snapshot.unsettled or snapshot.lacks_status:
        return blocker or Wait("the cluster is settling")
    resource = snapshot.resources[request.resource]
    scope = resource.on(request.hosts) if request.hosts or goal.role or not goal.anywhere else []
    missing = _missing(resource, request, goal, scope)
    if missing and (bad := _new_failure(snapshot, first, request, scope)):
        return bad
    if resource.edited and (missing or snapshot.holder(resource.id)):
        return Wait("a run of pcmk-restart is changing it")
    if moving := next((replica for replica in scope if replica.busy), None):
        return Wait(f"it is {moving.role.lower()} on {moving.host}")

    # What looks ready may be about to stop, and what looks hopeless may be about to be recovered.
    hosts = transition.hosts(planned(), resource.id)
    if not missing:
        if soon := hosts & set(request.hosts or hosts):
            return Wait(f"Pacemaker is about to act on it on {min(soon)}")
        return End(
            Outcome.READY,
            None,
            f"{resource.id} is ready{' on ' * bool(request.hosts)}{', '.join(request.hosts)}.",
        )
    for replica in scope or resource.replicas:
        recovering = replica.host in hosts if replica.host and not resource.single else hosts
        if replica.failed and replica.failures and not recovering and (scope or not resource.serving):
            return failure(resource, replica.site, replica.failures[0])
    running = all(replica.role != STOPPED for replica in scope) and all(
        resource.on([h]) for h in request.hosts
    )
    promotable = running and any(replica.role == UNPROMOTED for replica in resource.replicas)
    if hosts or promotable or snapshot.in_flight(resource.id):
        return Wait(missing)
    return refused(Reason.STOPPED, f"{resource.id} will not get there: {missing}. {why_stopped(resource)}")


def for_role(resource: Resource, replica: Replica) -> Wait | End:
    """About a replica that has started, and is not ready."""
    if replica.role == "Promoting" or replica.lag:
        return Wait(f"it {replica.lag}", idle=True) if replica.lag else Wait("promoting")
    peer = next((each for each in resource.replicas if each.failed and each.site != replica.host), None)
    if agents.of(resource.agent).promotes_all and peer and not resource.primaries and not peer.busy:
        return failed(
            Reason.MEMBER_MISSING,
            f"{resource.id} has started on {replica.host}, but after a full stop it waits for every member, "
            f"and the one on {peer.site} has failed. Recover them together: "
            f"pcmk-restart restart {resource.id}",
        )
    return Wait("waiting for promotion", idle=True)


def failure(resource: Resource, host: str | None, each: Failure) -> End:
    where = host or each.node
    what = (
        f"{resource.id} failed"
        if each.operation in (CHECK, UNNAMED)
        else f"The {each.operation} of {each.resource} failed"
    )
    return failed(
        Reason.REPLICA_FAILED,
        f"{what} on {where}: {each.cause.rstrip('.')}.{LEFT_ALONE} "
        f"Fix the cause, then: pcmk-restart restart {resource.id}",
    )


def failed_action(snapshot: Snapshot, before: Snapshot, name: str) -> End | None:
    """The first new one. A failed monitor does not count, since Pacemaker recovers from that."""
    resource = snapshot.resources[name]
    news = resource.failures_since(before.resources.get(name, resource))
    each = next((each for each in news if each.operation != "monitor"), None)
    return each and failure(resource, snapshot.guests.get(each.node), each)


def why_stopped(resource: Resource) -> str:
    causes = [f"{node.name} is {node.condition}" for node in resource.absent]
    causes += [f"the constraint {ban.id} bans it from {ban.node}" for ban in resource.bans]
    causes += [f"a fail count bars it from {f.node}" for f in resource.failures if f.operation == UNNAMED]
    known = f"Note that {', '.join(causes[:4])}. " if causes else ""
    return f"{known}Ask Pacemaker with: crm_resource --why --resource {resource.id}"


def _new_failure(
    snapshot: Snapshot, before: Snapshot, request: Request, replicas: Sequence[Replica]
) -> End | None:
    """Of these replicas, or of a peer that was to take over from them."""
    resource = snapshot.resources[request.resource]
    watched = (*replicas, *(r for r in resource.replicas if any(r.site == each.site for each in replicas)))
    sites = {name: r.site for r in watched for name in (r.site, r.guest, r.container) if name}
    news = resource.failures_since(before.resources.get(resource.id, resource))
    # A failed start or promote says more than the monitor or stop that fails in its wake.
    for each in sorted(news, key=lambda each: each.operation not in ("start", "promote")):
        is_heir = resource.has_primary and each.operation == "promote"
        if resource.single or is_heir or {each.resource, each.node} & {*sites}:
            host = snapshot.guests.get(each.node) or sites.get(
                each.resource if each.resource in sites else each.node
            )
            return failure(resource, host, each)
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
        return f"a replica {lacking[0].lag or 'is ' + lacking[0].role.lower()}{where}"
    anywhere = goal.anywhere or (PROMOTED if resource.has_primary and goal.role in (None, PROMOTED) else None)
    if anywhere and not any(_has([replica], anywhere) for replica in resource.replicas):
        return f"no replica is {anywhere.lower()}"
    return None
