"""Whether a step may begin: the budget, the dependents, and the agents' guards.

"Not yet" is a Wait, and "cannot become safe" is a refusal. A refusal suggests an option only if following it
leaves a good copy, and whatever majority the agent needs.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from ... import agents
from ...agents.base import Disruption, Guard, Setup, left_serving
from ...formats import values
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...model.verdicts import Advice, End, Suggestion, Verdict, Wait, overridable, refused
from ...reasons import DATA_LOSS, OVERRIDABLE, Reason
from ..restart import handover
from ..step import Phase, Step, StepContext
from .losses import doing


class Judgement(NamedTuple):
    refusal: End | None
    waits: list[Wait]
    notes: list[str]


def judge(context: StepContext, *more: Verdict) -> Judgement:
    """Return what speaks against the step, after what the operator has overridden has become a note."""
    objections, notes = _objections(context)
    waits: list[Wait] = []
    # To override a guard is of no use if the service would stay down, unless that guard says why it would.
    fatal = [end for end in more if isinstance(end, End) and end.reason is Reason.WOULD_NOT_RETURN]
    side_issues = OVERRIDABLE - {Reason.PRIMARY_WOULD_NOT_REJOIN}
    firm = [each for each in objections if isinstance(each, End) and each.reason not in side_issues]
    in_order = (
        (*objections, *more) if firm else (*fatal, *objections, *(each for each in more if each not in fatal))
    )
    for objection in filter(None, in_order):
        if is_overridden(context.request, objection):
            notes.append(going_ahead(objection))
        elif isinstance(objection, End):
            return Judgement(objection, waits, notes)
        else:
            waits.append(objection)
    return Judgement(None, waits, notes)


def late_objection(context: StepContext) -> Verdict:
    """Return what speaks against the step now, some time after it was decided."""
    if context.request.lenient:
        return None
    judgement = judge(context)
    return judgement.refusal or next(iter(judgement.waits), None) or _leaving_peer(context)


def _leaving_peer(context: StepContext) -> Wait | None:
    """A replica on its way out, as on a node that shuts down, looks ready until its stop has begun."""
    taken = context.step.taken
    for action in context.planned():
        if (
            action.operation == "stop"
            and action.resource in taken
            and action.host not in taken[action.resource]
        ):
            return Wait(f"Pacemaker is about to stop {action.resource} on {action.host}")
    return None


def is_overridden(request: Request, objection: Wait | End) -> bool:
    """Whether the caller goes ahead despite it. TripleO's scripts stop only for a loss of data."""
    if isinstance(objection, Wait):
        return request.lenient and objection.idle
    if request.options.overrides(objection.reason):
        return True
    return request.lenient and objection.reason not in DATA_LOSS


def going_ahead(despite: Wait | End) -> str:
    """Return the warning that takes the place of an objection which has been overridden."""
    return f"Going ahead all the same: {despite.message if isinstance(despite, End) else despite.why + '.'}"


def in_place(context: StepContext) -> list[Advice]:
    """Return the advice to restart the primary where it is, if another good copy would be left."""
    step = context.step
    if not any(name in step.switched and name in step.taken for name in context.request.named):
        return []
    resource = context.earlier
    unmoved = Disruption(Setup(resource, context.now.cib), resource.primaries, is_restart=True)
    if resource.serving < 2 or agents.for_resource(resource).guard_against(unmoved):
        return []
    return [Suggestion("accept a moment without a primary", "primary", "in-place")]


def no_candidate(resource: Resource, context: StepContext) -> Verdict:
    """Return the verdict on a switchover after which Pacemaker would promote no other replica."""
    host, progress = context.step.hosts[0], context.progress
    peers = [replica for replica in resource.replicas if replica.host and replica.host != host]
    refusal = refused(
        Reason.NO_PEER_TO_PROMOTE,
        f"No other replica of {resource.id} can take over from {host}: none has a positive promotion score "
        "and is allowed the role.",
        "If one is still catching up, try again then.",
        *(in_place(context) if resource.id in context.request.named else ()),
    )
    if peers and all(map(resource.is_banned, peers)):
        return refusal
    waiting = Wait(f"no other replica can take over from {host} yet", idle=True, ending=refusal)
    # A replica that has just started gets its score a little later.
    if progress.done or any(progress.has_restarted(context.request, replica) for replica in peers):
        return replace(waiting, patience=max(60.0, 2 * resource.monitor_interval))
    if any(replica.score is None for replica in peers):
        return replace(waiting, patience=resource.monitor_interval + 2)
    return refusal


def _objections(context: StepContext) -> tuple[list[Verdict], list[str]]:
    """Return the objections to all that the step takes down, the gravest first, and the agents' warnings."""
    step, request = context.step, context.request
    budgets: dict[str, Verdict] = {}
    for resource in context.now.among(name for name in step.taken if name not in step.retired):
        taken = step.takes(resource)
        if resource.id in request.named:
            is_rolling = request.options.strategy == "rolling"
            budgets[resource.id] = _over_budget(resource, taken, context) if is_rolling else None
        elif not (resource.single or resource.is_fencing or request.options.allow_collateral):
            budgets[resource.id] = _as_dependent(resource, taken, context)
    awaited = [name for name, verdict in budgets.items() if isinstance(verdict, Wait)]
    refusals, warnings = _guards(context, awaited)
    own = [budgets.pop(name, None) for name in request.named]
    return [*own, *refusals, *budgets.values()], warnings


def _guards(context: StepContext, awaited: Collection[str]) -> tuple[list[End], list[str]]:
    """Return the refusals and the warnings that guard the replicas which the step takes down or demotes."""
    step = context.step
    refusals = _bare_demotes(context)
    warnings = []
    demoted = {*step.switched, *(effect.resource for effect in step.collateral if effect.effect == "demote")}
    for resource in context.now.among(sorted({*step.taken, *demoted}.difference(step.retired))):
        if resource.id in awaited:  # the step will begin only once they are back
            resource = replace(resource, replicas=tuple(replace(r, ready=True) for r in resource.replicas))
        primaries = resource.primaries if resource.id in demoted and resource.has_primary else []
        taken = [r for r in resource.replicas if r in step.takes(resource) or r in primaries]
        guard = _guard(context, resource, taken)
        if guard and guard.reason:
            refusals.append(refused(guard.reason, guard.message, *guard.advice))
        elif guard:
            warnings.append(guard.message)
        if stall := agents.for_resource(resource).stall(resource, step.takes(resource)):
            warnings.append(stall)
        if refusal := _skipped_primary(context, resource, taken):
            refusals.append(refusal)
    return refusals, warnings


def _skipped_primary(context: StepContext, resource: Resource, taken: list[Replica]) -> End | None:
    """Return the refusal to demote a primary that is to be left as it is.

    A command that names the resource needs none: a restart passes over its primary, and a switchover is how
    the operator moves it.
    """
    name, request = resource.id, context.request
    hosts = [replica.host or "" for replica in taken if replica in resource.primaries]
    is_skipped = resource.has_primary and request.options_for(name).primary == "skip"
    if not hosts or not is_skipped or name in request.named:
        return None
    return refused(
        Reason.WOULD_DEMOTE_PRIMARY,
        f"{doing(context)} would demote {name} on {', '.join(hosts)}, but its primary is to be skipped.",
        *([f"Move the primary first: pcmk-restart switchover {name}"] if context.step.vacated else []),
        overridable(Reason.WOULD_DEMOTE_PRIMARY),
    )


def _guard(context: StepContext, resource: Resource, taken: list[Replica]) -> Guard | None:
    step, request = context.step, context.request
    if not handover.reaches_agent(request, resource):
        return None
    is_stopped_on_purpose = resource.id in request.named and step.has(Phase.STOP) and not step.vacated
    disruption = Disruption(
        Setup(resource, context.now.cib, context.now.resources.values()),
        taken,
        is_restart=is_stopped_on_purpose and not any(replica.outdated or replica.failed for replica in taken),
        is_handover=resource.id in step.switched
        or (resource.id in step.moved and resource.id not in step.failbacks),
    )
    return agents.for_resource(resource).guard_against(disruption)


def _bare_demotes(context: StepContext) -> list[End]:
    """Return a refusal for each primary that Pacemaker would only demote, though it must be stopped.

    Nothing overrides it, since the service would be left with two primaries.
    """
    refusals = []
    for effect in context.step.collateral:
        resource = context.now.resources.get(effect.resource)
        if resource and effect.effect == "demote" and agents.for_resource(resource).demote_needs_stop:
            message = (
                f"{doing(context)} would have Pacemaker demote {resource.id} on {', '.join(effect.nodes)} "
                "without stopping it. Its agent cannot hand over that way."
            )
            advice = f"See what draws its primary: crm_resource --constraints --resource {resource.id}"
            refusals.append(refused(Reason.COLLATERAL, message, advice))
    return refusals


def _as_dependent(dependent: Resource, taken: list[Replica], context: StepContext) -> Verdict:
    """A dependent may follow on the step's hosts, within its budget. Anywhere else it is collateral."""
    hosts = {replica.host or "" for replica in taken if replica.ready}
    leader = context.request.resource_in(context.now)
    # A remote node goes down with its connection, and a guest with its machine.
    stopping = {*(leader.members if leader else ()), *context.step.disturbed}
    hosted = {
        node.name for node in context.now.hosts if node.remote and {node.name, node.container} & stopping
    }
    budget = context.request.options_for(dependent.id).max_unavailable
    allowed = {*context.step.hosts, *hosted, *_left_for_returning_node(dependent, context.step)}
    if hosts <= allowed and len(hosts) <= budget:
        return _over_budget(dependent, taken, context)
    holds_data = dependent.promoted_max or agents.for_resource(dependent) is not agents.ORDINARY
    is_safe = left_serving(dependent, taken) or not holds_data
    return refused(
        Reason.COLLATERAL,
        f"{doing(context)} would also take {dependent.id} down on {', '.join(sorted(hosts))}. "
        "A clone follows node by node only if it has interleave=true, and follows another clone.",
        *([Suggestion("accept this", "allow_collateral")] if is_safe else []),
    )


def _left_for_returning_node(resource: Resource, step: Step) -> set[str]:
    """Return the hosts from which a replica moves because a node is undrained."""
    if step.mechanism is not Mechanism.RESUME:
        return set()
    moves = (
        effect for effect in step.collateral if (effect.resource, effect.effect) == (resource.id, "move")
    )
    return {host for effect in moves for host in effect.nodes}


def _over_budget(resource: Resource, replicas: list[Replica], context: StepContext) -> Verdict:
    taken = [replica for replica in replicas if replica.ready]
    down = [replica for replica in resource.replicas if not replica.ready]
    spare = context.request.options_for(resource.id).max_unavailable - len(taken)
    if not taken or len(down) <= spare:  # what is down already can always be restarted
        return None
    earlier = context.before.resources.get(resource.id, resource)
    returning = [replica for replica in down if _is_returning(earlier, replica)]
    lost = [replica for replica in down if replica not in returning]
    if len(lost) <= spare:
        return Wait(f"{resource.id} {_how_down(resource, returning[0])}", idle=not returning[0].busy)
    refusal = _budget_refusal(resource, taken, lost, context)
    lagging = [replica for replica in lost if replica.lag]
    if lagging and len(lost) - len(lagging) <= spare:
        why = f"{resource.id} {_how_down(resource, lagging[0])}"
        return Wait(why, idle=True, ending=refusal, patience=resource.monitor_interval + 2)
    return refusal


def _budget_refusal(
    resource: Resource, taken: list[Replica], lost: list[Replica], context: StepContext
) -> End:
    hosts, count = [replica.host or "" for replica in taken], len(taken) + len(lost)
    causes = [f"it {_how_down(resource, replica)}" for replica in lost]
    causes += [f"Pacemaker would restart it on {h} too" for h in hosts if h not in context.step.hosts]
    causes += [f"several share {host}" for host in hosts if hosts.count(host) > 1]
    because = f": {'; '.join(dict.fromkeys(causes))}" if causes else ""
    advice: list[Advice] = ["Mend that first." if lost else "Change that first."]
    if lost and (voters := voting_only(resource)):
        advice.append(voters)
    if left_serving(resource, taken) and not _guard(context, resource, taken):
        advice.append(Suggestion("allow it", "max_unavailable", str(count)))
    how_many = f"{count} of {len(resource.replicas)} replicas of {resource.id}"
    return refused(
        Reason.WOULD_EXCEED_UNAVAILABLE, f"{doing(context)} would leave {how_many} down{because}.", *advice
    )


def voting_only(resource: Resource) -> str:
    """Return how to keep a node that is in standby for good from counting as a replica that is down."""
    idle = [node.name for node in resource.absent if node.state == "standby"]
    if resource.kind != "clone" or not idle:
        return ""
    wanted = len(resource.replicas) - len(idle)
    return f"If {', '.join(idle)} is only there to vote, set clone-max={wanted} on {resource.id}."


def _is_returning(earlier: Resource, replica: Replica) -> bool:
    """Whether it is on its way back. An edit of ours from before the step will be lifted, or will expire."""
    awaits_role = replica.role == values.UNPROMOTED and not replica.failed and not replica.lag
    return replica.busy or awaits_role or (earlier.edited and not replica.site)


def _how_down(resource: Resource, replica: Replica) -> str:
    if replica.failures:
        failure = replica.failures[0]
        return f"has failed on {replica.site or failure.node} ({failure.cause})"
    if replica.host:
        return f"{replica.lag or 'is ' + replica.role.lower()} on {replica.host}"
    causes = [f"{node.name} is {node.condition}" for node in resource.absent]
    return "has a replica stopped" + (f" ({', '.join(causes[:4])})" if causes else "")
