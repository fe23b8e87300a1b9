"""Whether a step is safe now. "Not yet" is a Wait; "cannot become safe" is a refusal.

A refusal names an option only if following it leaves a good copy, and whatever majority the agent needs.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from .. import agents
from ..agents.base import left_serving
from ..formats import values
from ..model.request import Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import NO_QUORUM, End, Verdict, Wait, failed, refused
from .step import Scene

NO_STATUS = "This CIB holds no status, so nothing is known of what runs. Save all of it: cibadmin --query"


def hindrance(snapshot: Snapshot, request: Request) -> Verdict:
    """What stops any work on the resource, before a step and during one. No option overrides these."""
    resource = snapshot.resources.get(request.resource)
    if resource is None:
        return refused("orphaned", f"{request.resource} has been removed from the cluster.")
    first = resource.members.index(request.member) if request.member in resource.members else 0
    for obstacle in resource.obstacles:
        if obstacle.host and request.hosts and obstacle.host not in request.hosts:
            continue
        if obstacle.member in resource.members:
            # A disabled member stops those after it; an unmanaged one holds up those before it.
            position = resource.members.index(obstacle.member)
            if position > first if obstacle.reason == "disabled" else position < first:
                continue
        return refused(obstacle.reason, obstacle.message)
    guest = snapshot.nodes.get(resource.id)
    if guest and guest.container:
        message = (
            f"{resource.id} is Pacemaker's own connection to a guest. Restart {guest.container} instead."
        )
        return refused("not-configured", message)
    if request.member and resource.kind == "clone":
        return refused(
            "member-of-clone",
            f"Pacemaker cannot ban {request.member} without the members before it. "
            f"Restart {resource.id} instead.",
        )
    return of_cluster(snapshot, lenient=request.lenient)


def of_cluster(snapshot: Snapshot, *, lenient: bool = False) -> Verdict:
    if snapshot.lacks_status:
        return Wait("the cluster has no status yet", ending=refused("no-status", NO_STATUS), patience=30)
    if snapshot.dc is not None and not snapshot.quorum:
        return NO_QUORUM
    if (node := snapshot.unclean) and snapshot.dc is not None and not lenient:
        fencing = snapshot.properties.get("fencing-enabled") or snapshot.properties.get("stonith-enabled")
        if values.boolean(fencing) is False:  # then it counts as offline in a moment
            return Wait(f"{node.name} is unclean")
        return refused(
            "unclean-node",
            f"{node.name} is unclean, so nobody knows what runs there. Let fencing finish, or if the "
            f"node is really off: stonith_admin --confirm {node.name}",
        )
    return Wait(snapshot.unsettled) if snapshot.unsettled else None


def objections(scene: Scene) -> Iterator[End | Wait | str]:
    """About all that the step takes down, the gravest first. A string is a note for the operator."""
    step, request = scene.step, scene.request
    losses = [
        (each, [replica for replica in each.replicas if replica.site in step.taken[each.id]])
        for each in filter(None, map(scene.now.resources.get, step.taken))
    ]
    own: list[End | Wait] = []
    others: list[End | Wait] = []
    awaited = set()
    for each, taken in losses:
        if each.id == request.resource:
            own += (
                found := list(_budget(each, taken, scene)) if request.options.strategy == "rolling" else []
            )
        elif not (each.single or each.is_fencing or request.options.allow_collateral):
            others += (found := list(_dependent(each, taken, scene)))
        else:
            continue
        awaited |= {each.id for verdict in found if isinstance(verdict, Wait)}
    yield from own
    yield from _guards(scene, awaited)
    yield from others


def _guards(scene: Scene, awaited: Collection[str]) -> Iterator[End | str]:
    """Where replicas are waited for first, it is the resource with them that counts."""
    step = scene.step
    demoted = {*step.switched, *(each.resource for each in step.collateral if each.effect == "demote")}
    for each in filter(None, map(scene.now.resources.get, sorted({*step.taken, *demoted}))):
        if each.id in awaited:
            each = replace(each, replicas=tuple(replace(replica, ready=True) for replica in each.replicas))
        primaries = each.primaries if each.id in demoted and each.has_primary else []
        taken = [r for r in each.replicas if r.site in step.taken.get(each.id, ()) or r in primaries]
        if guard := agents.of(each.agent).guard(each, taken):
            is_binding = guard.reason and not scene.request.options.force
            yield refused(guard.reason or "", guard.message) if is_binding else guard.message


def still_allowed(scene: Scene) -> Verdict:
    found = (each for each in objections(scene) if not isinstance(each, str))
    return None if scene.request.lenient else next(found, None)


def is_worse(now: Resource, earlier: Resource, vacated: Collection[str] = ()) -> bool:
    """On a host that is vacated it may lose a replica, but not its last, nor a primary that could move."""
    lost = sum(replica.ready and replica.host in vacated for replica in earlier.replicas)
    lost = lost if lost < earlier.serving or earlier.is_fencing else 0
    primaries = len(earlier.primaries) - (0 if earlier.has_primary else lost)
    return now.serving < earlier.serving - lost or len(now.primaries) < primaries


def worse_off(now: Snapshot, before: Snapshot, vacated: Collection[str] = ()) -> list[str]:
    both = (name for name in before.resources if name in now.resources)
    return [name for name in both if is_worse(now.resources[name], before.resources[name], vacated)]


def lapsed(now: Snapshot, judged: Snapshot, names: Collection[str]) -> End | None:
    """Whether a success still holds, which was judged on an earlier look."""
    if not (name := min({*names} & {*worse_off(now, judged)}, default=None)):
        return None
    advice = f"See: pcmk-restart status {name}"
    return failed("replica-lost", f"The work was done, but then {name} lost a replica. {advice}")


def stranded(scene: Scene, advice: str = "") -> End | None:
    names = worse_off(scene.now, scene.before, scene.step.vacated)
    if not names:
        return None
    return refused(
        "would-not-return",
        f"{_doing(scene)} would leave {', '.join(names)} down, or without a primary: Pacemaker would not "
        "bring it back. See what confines it with `crm_resource --constraints --resource "
        f"{names[0]}`.{advice}",
    )


def in_place(resource: Resource) -> str:
    """The advice to restart the primary where it is, if another good copy would be left."""
    is_safe = resource.serving > 1 and not agents.of(resource.agent).guard(resource, resource.primaries)
    return " Or accept a moment without a primary with --primary in-place." * is_safe


def no_heir(resource: Resource, scene: Scene) -> Verdict:
    host, progress = scene.step.hosts[0], scene.progress
    peers = [replica for replica in resource.replicas if replica.host and replica.host != host]
    message = (
        f"No other replica of {resource.id} can take over from {host}: none has a positive promotion score "
        "and is allowed the role. If one is still catching up, try again then."
    )
    message += in_place(resource) if resource.id == scene.request.resource and scene.step.taken else ""
    end, why = refused("no-peer-to-promote", message), f"no other replica can take over from {host} yet"
    # A replica that has just started gets its score a little later.
    if progress.done or any(progress.is_fresh(scene.request, replica) for replica in peers):
        return Wait(why, idle=True, ending=end, patience=max(60.0, 2 * resource.monitor_interval))
    if any(replica.score is None for replica in peers):
        return Wait(why, idle=True, ending=end, patience=resource.monitor_interval + 2)
    return end


def _dependent(other: Resource, taken: list[Replica], scene: Scene) -> Iterator[End | Wait]:
    hosts, resource = (
        {replica.host for replica in taken if replica.ready},
        scene.now.resources.get(scene.request.resource),
    )
    # A remote node goes with its connection, and a guest with its machine.
    behind = {*(resource.members if resource else ()), *scene.step.disturbed}
    hosted = {node.name for node in scene.now.hosts if node.remote and {node.name, node.container} & behind}
    if hosts <= {*scene.step.hosts, *hosted} and len(hosts) <= scene.request.options.max_unavailable:
        yield from _budget(other, taken, scene)
        return
    is_safe = left_serving(other, taken) or not (
        other.promoted_max or agents.of(other.agent) is not agents.ORDINARY
    )
    yield refused(
        "collateral",
        f"{_doing(scene)} would also take {other.id} down on {', '.join(sorted(map(str, hosts)))}. "
        "A clone follows node by node only if it has interleave=true, and follows another clone."
        + " To accept this, add --allow-collateral."
        * bool(is_safe),
    )


def _budget(resource: Resource, replicas: list[Replica], scene: Scene) -> Iterator[End | Wait]:
    taken = [replica for replica in replicas if replica.ready]
    down = [replica for replica in resource.replicas if not replica.ready]
    budget = scene.request.options.max_unavailable
    if not taken or len(taken) + len(down) <= budget:  # what is down already can always be restarted
        return
    lost = [each for each in down if not _is_returning(resource, each)]
    if len(taken) + len(lost) <= budget:
        awaited = next(each for each in down if _is_returning(resource, each))
        yield Wait(f"{resource.id} {_down(resource, awaited)}", idle=not awaited.busy)
        return
    end = _excess(resource, taken, lost, scene)
    lagging = [each for each in lost if each.lag]
    if lagging and len(taken) + len(lost) - len(lagging) <= budget:
        why = f"{resource.id} {_down(resource, lagging[0])}"
        yield Wait(why, idle=True, ending=end, patience=resource.monitor_interval + 2)
    else:
        yield end


def _excess(resource: Resource, taken: list[Replica], lost: Collection[Replica], scene: Scene) -> End:
    hosts, count = [replica.host or "" for replica in taken], len(taken) + len(lost)
    causes = [f"it {_down(resource, replica)}" for replica in lost]
    causes += [f"Pacemaker would restart it on {host} too" for host in hosts if host not in scene.step.hosts]
    causes += [f"several share {host}" for host in hosts if hosts.count(host) > 1]
    because = f": {'; '.join(dict.fromkeys(causes))}" if causes else ""
    advice = "Mend that first" if lost else "Change that first"
    if left_serving(resource, taken) and not agents.of(resource.agent).guard(resource, taken):
        advice += f", or allow it with --max-unavailable {count}"
    return refused(
        "would-exceed-unavailable",
        f"{_doing(scene)} would leave {count} of {len(resource.replicas)} replicas of {resource.id} "
        f"down{because}. {advice}.",
    )


def _is_returning(resource: Resource, replica: Replica) -> bool:
    """An edit that keeps it down will be lifted, or will expire."""
    awaits_role = replica.role == values.UNPROMOTED and not replica.failed and not replica.lag
    return replica.busy or awaits_role or (resource.edited and not replica.site)


def _doing(scene: Scene) -> str:
    hosts, name = ", ".join(scene.step.hosts), scene.request.resource
    return f"Draining {hosts}" if scene.step.vacated else f"Restarting {name} on {hosts}"


def _down(resource: Resource, replica: Replica) -> str:
    if replica.failures:
        failure = replica.failures[0]
        return f"has failed on {replica.site or failure.node} ({failure.cause})"
    if replica.host:
        return f"{replica.lag or 'is ' + replica.role.lower()} on {replica.host}"
    causes = [f"{node.name} is {node.condition}" for node in resource.absent]
    return "has a replica stopped" + (f" ({', '.join(causes[:4])})" if causes else "")
