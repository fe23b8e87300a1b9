"""Is it ready, not yet, or hopeless: for `wait`, and for any stage of a step. No I/O and no clock."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from . import agents
from .classify import blockers
from .formats.crm_mon import UNNAMED, Failure, base_name
from .formats.values import PROMOTED, STARTED, STOPPED, UNPROMOTED
from .model.request import Request
from .model.snapshot import CHECK, Replica, Resource, Snapshot
from .model.verdicts import End, Site, Stuck, Wait, failed, refused
from .reasons import Outcome, Reason
from .simulate import transition
from .simulate.transition import Actions


@dataclass(frozen=True)
class Goal:
    """What `wait` waits for. With neither role, for every replica in scope to be ready."""

    role: str | None = None
    anywhere: str | None = None


def ready(
    snapshot: Snapshot, request: Request, goal: Goal, first: Snapshot, planned: Callable[[], Actions]
) -> Wait | End:
    """Return whether the goal is reached, may yet be, or cannot be. The waiting began with `first`."""
    blocker = blockers.of_resource(snapshot, request)
    if isinstance(blocker, End) or snapshot.unsettled or snapshot.lacks_status:
        return blocker or Wait("the cluster is settling")
    resource = snapshot.resources[request.resource]
    scope = resource.on(request.hosts) if request.hosts or goal.role or not goal.anywhere else []
    missing = _missing(resource, request, goal, scope)
    if missing and (failure := new_failure(snapshot, first, resource.id, scope)):
        return failure
    if resource.edited and (missing or snapshot.holder(resource.id)):
        return Wait("a run of pcmk-restart is changing it")
    if busy := next((replica for replica in scope if replica.busy), None):
        return Wait(f"it is {busy.role.lower()} on {busy.host}")

    # What looks ready may be about to stop, and what looks hopeless may be about to be recovered.
    acted_on = transition.hosts(planned(), resource.id)
    if missing:
        return _not_there(snapshot, request, scope, missing, acted_on)
    return _there(request, acted_on)


def for_role(resource: Resource, replica: Replica) -> Wait | End:
    """Return what is awaited of a replica that has started and is not ready, or why it never will be."""
    if replica.lag:
        return Wait(f"it {replica.lag}", idle=True)
    if replica.role == "Promoting":
        return Wait("promoting")
    peer = next((other for other in resource.replicas if other.failed and other.site != replica.host), None)
    if agents.for_resource(resource).promotes_all and peer and not resource.primaries and not peer.busy:
        return failed(
            Reason.MEMBER_MISSING,
            f"{resource.id} has started on {replica.host}, but after a full stop it waits for every member, "
            f"and the one on {peer.site} has failed.",
            f"Recover them together: pcmk-restart restart {resource.id}",
        )
    return Wait("waiting for promotion", idle=True)


def ending_of(resource: Resource, host: str | None, failure: Failure) -> End:
    """Return the End for a replica's failure, which quotes Pacemaker."""
    what = (
        resource.id
        if failure.operation in (CHECK, UNNAMED)
        else f"The {failure.operation} of {failure.resource}"
    )
    message = f"{what} failed on {host or failure.node}: {failure.cause.rstrip('.')}."
    end = failed(Reason.REPLICA_FAILED, message, f"Fix the cause, then: pcmk-restart restart {resource.id}")
    return replace(end, at=Site(resource.id, host or failure.node, base_name(failure.resource)))


def failed_action(snapshot: Snapshot, before: Snapshot, name: str) -> End | None:
    """Return the first new failure of a resource, but for a monitor's: Pacemaker recovers from that."""
    resource = snapshot.resources[name]
    for failure in resource.failures_since(before.resources.get(name, resource)):
        if failure.operation != "monitor":
            return ending_of(resource, snapshot.guests.get(failure.node), failure)
    return None


def new_failure(
    snapshot: Snapshot,
    before: Snapshot,
    name: str,
    replicas: Sequence[Replica],
    given_up: Sequence[Replica] = (),
) -> End | None:
    """Return the first new failure of these replicas, or of a peer that was to take over from them.

    It is no news if a monitor that ran `before` finds one of `given_up` dead, unless that bars its node.
    """
    resource, sites = snapshot.resources[name], {replica.site for replica in replicas}
    watched = (*replicas, *(replica for replica in resource.replicas if replica.site in sites))
    site_of = {alias: r.site for r in watched for alias in (r.site, r.guest, r.container) if alias}
    failures = resource.failures_since(before.resources.get(name, resource))
    lost = {node for replica in given_up for node in (replica.host, replica.guest)}
    # A failed start or promote says more than the monitor or stop that fails in its wake.
    for failure in sorted(failures, key=lambda failure: failure.operation not in ("start", "promote")):
        if failure.node in lost and not failure.fatal and before.known_cib.has_monitor(failure.transition):
            continue
        is_candidate = resource.has_primary and failure.operation == "promote"
        if resource.single or is_candidate or failure.resource in site_of or failure.node in site_of:
            site = site_of.get(failure.resource, site_of.get(failure.node))
            return ending_of(resource, snapshot.guests.get(failure.node) or site, failure)
    return None


def stays_down(end: End, resource: Resource, hosts: Collection[str] = ()) -> End:
    """Return the End for a resource that Pacemaker does not run, so that its cause will be looked for."""
    return replace(end, advice=(*end.advice, why_stopped(resource)), stuck=not_running(resource.id, hosts))


def why_stopped(resource: Resource) -> str:
    """Return the advice for where the scheduler cannot tell the cause: what we know, and how to ask."""
    facts = [f"{node.name} is {node.condition}" for node in resource.absent]
    facts += [f"the constraint {ban.id} bans it from {ban.node}" for ban in resource.bans]
    facts += [f"a fail count bars it from {f.node}" for f in resource.failures if f.operation == UNNAMED]
    known = f"Note that {', '.join(facts[:4])}. " if facts else ""
    return f"{known}Ask Pacemaker with: crm_resource --why --resource {resource.id}"


def not_running(name: str, hosts: Collection[str] = ()) -> Stuck:
    """Return the problem that a resource does not serve on these hosts, or with none given, in full."""

    def serves(snapshot: Snapshot) -> bool:
        resource = snapshot.resources[name]
        if resource.promotions and not resource.primaries:
            return False
        if hosts:
            return {replica.host for replica in resource.replicas if replica.ready} >= set(hosts)
        return resource.serving == len(resource.replicas)

    return Stuck([name], serves)


def _there(request: Request, acted_on: set[str]) -> Wait | End:
    if soon := acted_on.intersection(request.hosts or acted_on):
        return Wait(f"Pacemaker is about to act on it on {min(soon)}")
    where = f" on {', '.join(request.hosts)}" if request.hosts else ""
    return End(Outcome.READY, None, f"{request.resource} is ready{where}.")


def _not_there(
    snapshot: Snapshot, request: Request, scope: list[Replica], missing: str, acted_on: set[str]
) -> Wait | End:
    resource = snapshot.resources[request.resource]
    if scope or not resource.serving:
        for replica in scope or resource.replicas:
            is_recovering = replica.host in acted_on if replica.host and not resource.single else acted_on
            if replica.failed and replica.failures and not is_recovering:
                return ending_of(resource, replica.site, replica.failures[0])
    if acted_on or _may_be_promoted(resource, request, scope) or snapshot.in_flight(resource.id):
        return Wait(missing)
    end = refused(Reason.STOPPED, f"{resource.id} will not get there: {missing}.")
    return stays_down(end, resource, request.hosts)


def _may_be_promoted(resource: Resource, request: Request, scope: list[Replica]) -> bool:
    """Whether all in scope runs, so that only an agent's promotion score may be lacking."""
    if any(replica.role == STOPPED for replica in scope):
        return False
    is_everywhere = all(resource.on([host]) for host in request.hosts)
    return is_everywhere and any(replica.role == UNPROMOTED for replica in resource.replicas)


def _has_role(replica: Replica, role: str | None) -> bool:
    """Promoted is further along than Unpromoted, and both are Started."""
    if role is None:
        return replica.ready
    enough = {STARTED: (STARTED, UNPROMOTED, PROMOTED), UNPROMOTED: (UNPROMOTED, PROMOTED)}
    is_sound = replica.ready or (replica.role == UNPROMOTED and not replica.failed)
    return is_sound and replica.role in enough.get(role, (role,))


def _missing(resource: Resource, request: Request, goal: Goal, scope: list[Replica]) -> str | None:
    if absent := [host for host in request.hosts if not resource.on([host])]:
        return f"it does not run on {absent[0]}"
    lacking = [replica for replica in scope if not _has_role(replica, goal.role)]
    # "Wait for a promoted replica" on a resource with one primary cannot mean all of them.
    if lacking and not (goal.role == PROMOTED and resource.has_primary and not request.hosts):
        where = f" on {lacking[0].site}" if lacking[0].site else ""
        return f"a replica {lacking[0].lag or 'is ' + lacking[0].role.lower()}{where}"
    anywhere = goal.anywhere or (PROMOTED if resource.has_primary and goal.role in (None, PROMOTED) else None)
    if anywhere and not any(_has_role(replica, anywhere) for replica in resource.replicas):
        return f"no replica is {anywhere.lower()}"
    return None
