"""Whether a step is safe now. "Not yet" is a Wait; "cannot become safe" is a refusal.

A refusal names an option only if following it leaves a good copy, and whatever majority the agent needs.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from .. import agents
from ..agents.base import left_serving
from ..formats import values
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End, Verdict, Wait, failed, refused
from ..reasons import Reason
from .step import StepContext


def objections(context: StepContext) -> Iterator[End | Wait | str]:
    """About all that the step takes down, the gravest first. A string is a note for the operator."""
    step, request = context.step, context.request
    losses = [
        (each, [replica for replica in each.replicas if replica.site in step.taken[each.id]])
        for each in filter(None, map(context.now.resources.get, step.taken))
    ]
    own: list[End | Wait] = []
    others: list[End | Wait] = []
    awaited = set()
    for each, taken in losses:
        if each.id == request.resource:
            own += (
                found := list(_budget(each, taken, context)) if request.options.strategy == "rolling" else []
            )
        elif not (each.single or each.is_fencing or request.options.allow_collateral):
            others += (found := list(_dependent(each, taken, context)))
        else:
            continue
        awaited |= {each.id for verdict in found if isinstance(verdict, Wait)}
    yield from own
    yield from _guards(context, awaited)
    yield from others


def _guards(context: StepContext, awaited: Collection[str]) -> Iterator[End | str]:
    """Where replicas are waited for first, it is the resource with them that counts."""
    step = context.step
    demoted = {*step.switched, *(each.resource for each in step.collateral if each.effect == "demote")}
    for each in filter(None, map(context.now.resources.get, sorted({*step.taken, *demoted}))):
        if each.id in awaited:
            each = replace(each, replicas=tuple(replace(replica, ready=True) for replica in each.replicas))
        primaries = each.primaries if each.id in demoted and each.has_primary else []
        taken = [r for r in each.replicas if r.site in step.taken.get(each.id, ()) or r in primaries]
        if guard := agents.of(each.agent).guard(each, taken):
            is_binding = not context.request.options.overrides(guard.reason)
            yield (
                refused(guard.reason, guard.message, *guard.advice)
                if guard.reason and is_binding
                else guard.message
            )


def still_allowed(context: StepContext) -> Verdict:
    found = (each for each in objections(context) if not isinstance(each, str))
    return None if context.request.lenient else next(found, None)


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
    return failed(Reason.REPLICA_LOST, f"The work was done, but then {name} lost a replica. {advice}")


def stranded(context: StepContext, advice: str = "") -> End | None:
    names = worse_off(context.now, context.before, context.step.vacated)
    if not names:
        return None
    return refused(
        Reason.WOULD_NOT_RETURN,
        f"{_doing(context)} would leave {', '.join(names)} down, or without a primary: Pacemaker would not "
        "bring it back. See what confines it with `crm_resource --constraints --resource "
        f"{names[0]}`.{advice}",
    )


def in_place(resource: Resource) -> str:
    """The advice to restart the primary where it is, if another good copy would be left."""
    is_safe = resource.serving > 1 and not agents.of(resource.agent).guard(resource, resource.primaries)
    return " Or accept a moment without a primary with --primary in-place." * is_safe


def no_heir(resource: Resource, context: StepContext) -> Verdict:
    host, progress = context.step.hosts[0], context.progress
    peers = [replica for replica in resource.replicas if replica.host and replica.host != host]
    message = (
        f"No other replica of {resource.id} can take over from {host}: none has a positive promotion score "
        "and is allowed the role. If one is still catching up, try again then."
    )
    message += in_place(resource) if resource.id == context.request.resource and context.step.taken else ""
    end, why = refused(Reason.NO_PEER_TO_PROMOTE, message), f"no other replica can take over from {host} yet"
    # A replica that has just started gets its score a little later.
    if progress.done or any(progress.is_fresh(context.request, replica) for replica in peers):
        return Wait(why, idle=True, ending=end, patience=max(60.0, 2 * resource.monitor_interval))
    if any(replica.score is None for replica in peers):
        return Wait(why, idle=True, ending=end, patience=resource.monitor_interval + 2)
    return end


def _dependent(other: Resource, taken: list[Replica], context: StepContext) -> Iterator[End | Wait]:
    hosts, resource = (
        {replica.host for replica in taken if replica.ready},
        context.now.resources.get(context.request.resource),
    )
    # A remote node goes with its connection, and a guest with its machine.
    behind = {*(resource.members if resource else ()), *context.step.disturbed}
    hosted = {node.name for node in context.now.hosts if node.remote and {node.name, node.container} & behind}
    if hosts <= {*context.step.hosts, *hosted} and len(hosts) <= context.request.options.max_unavailable:
        yield from _budget(other, taken, context)
        return
    is_safe = left_serving(other, taken) or not (
        other.promoted_max or agents.of(other.agent) is not agents.ORDINARY
    )
    yield refused(
        Reason.COLLATERAL,
        f"{_doing(context)} would also take {other.id} down on {', '.join(sorted(map(str, hosts)))}. "
        "A clone follows node by node only if it has interleave=true, and follows another clone."
        + " To accept this, add --allow-collateral."
        * bool(is_safe),
    )


def _budget(resource: Resource, replicas: list[Replica], context: StepContext) -> Iterator[End | Wait]:
    taken = [replica for replica in replicas if replica.ready]
    down = [replica for replica in resource.replicas if not replica.ready]
    budget = context.request.options.max_unavailable
    if not taken or len(taken) + len(down) <= budget:  # what is down already can always be restarted
        return
    lost = [each for each in down if not _is_returning(resource, each)]
    if len(taken) + len(lost) <= budget:
        awaited = next(each for each in down if _is_returning(resource, each))
        yield Wait(f"{resource.id} {_down(resource, awaited)}", idle=not awaited.busy)
        return
    end = _excess(resource, taken, lost, context)
    lagging = [each for each in lost if each.lag]
    if lagging and len(taken) + len(lost) - len(lagging) <= budget:
        why = f"{resource.id} {_down(resource, lagging[0])}"
        yield Wait(why, idle=True, ending=end, patience=resource.monitor_interval + 2)
    else:
        yield end


def _excess(resource: Resource, taken: list[Replica], lost: Collection[Replica], context: StepContext) -> End:
    hosts, count = [replica.host or "" for replica in taken], len(taken) + len(lost)
    causes = [f"it {_down(resource, replica)}" for replica in lost]
    causes += [
        f"Pacemaker would restart it on {host} too" for host in hosts if host not in context.step.hosts
    ]
    causes += [f"several share {host}" for host in hosts if hosts.count(host) > 1]
    because = f": {'; '.join(dict.fromkeys(causes))}" if causes else ""
    advice = "Mend that first" if lost else "Change that first"
    if left_serving(resource, taken) and not agents.of(resource.agent).guard(resource, taken):
        advice += f", or allow it with --max-unavailable {count}"
    return refused(
        Reason.WOULD_EXCEED_UNAVAILABLE,
        f"{_doing(context)} would leave {count} of {len(resource.replicas)} replicas of {resource.id} "
        f"down{because}. {advice}.",
    )


def _is_returning(resource: Resource, replica: Replica) -> bool:
    """An edit that keeps it down will be lifted, or will expire."""
    awaits_role = replica.role == values.UNPROMOTED and not replica.failed and not replica.lag
    return replica.busy or awaits_role or (resource.edited and not replica.site)


def _doing(context: StepContext) -> str:
    hosts, name = ", ".join(context.step.hosts), context.request.resource
    return f"Draining {hosts}" if context.step.vacated else f"Restarting {name} on {hosts}"


def _down(resource: Resource, replica: Replica) -> str:
    if replica.failures:
        failure = replica.failures[0]
        return f"has failed on {replica.site or failure.node} ({failure.cause})"
    if replica.host:
        return f"{replica.lag or 'is ' + replica.role.lower()} on {replica.host}"
    causes = [f"{node.name} is {node.condition}" for node in resource.absent]
    return "has a replica stopped" + (f" ({', '.join(causes[:4])})" if causes else "")
