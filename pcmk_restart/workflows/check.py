"""`status --failover` and `status --check`: the status, with what it takes time to find out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..classify.staleness import OnItsNode
from ..classify.states import State
from ..decide.failover import causes, node_loss
from ..decide.failover.node_loss import Effect, NodeLoss
from ..decide.failover.restrictions import Kind
from ..decide.node.quorum import Votes
from ..engine.session import Session
from ..formats import values
from ..model.snapshot import CHECK, Replica, Resource, Snapshot
from ..reasons import Reason
from ..system import corosync
from . import live_checks, status
from .live_checks import Findings

_MOST_COMPLAINTS = 8
_MOST_NAMES = 4
_ASSUMED_VOTES = (
    "Corosync was not asked, so each node is taken to have one vote, and a pair to have two_node."
)

Losses = Mapping[str, Sequence[NodeLoss]]  # by resource


def document(session: Session, asked: Sequence[str], *, check: bool) -> dict[str, Any]:
    """Return the status with each service's failover. With `check`, ask the services too, and judge all."""
    pacemaker = session.pacemaker
    snapshot = session.snapshot
    seen = status.seen_here(pacemaker, snapshot)
    findings = Findings()
    if check and pacemaker.live:
        findings = live_checks.ask(session, status.chosen(snapshot, asked))
        snapshot = findings.applied_to(snapshot)
    resources = status.chosen(snapshot, asked)
    votes = corosync.votes(pacemaker, snapshot)
    losses, unchecked = _predict(session, snapshot, votes, resources)
    now = session.machine.now()

    result = status.document(snapshot, asked, now, seen)
    for entry in result["resources"]:
        if entry["id"] in losses:
            entry["failover"] = [_loss_as_json(loss) for loss in losses[entry["id"]]]
    if losses and votes.is_assumed:
        result["cluster"]["warnings"].append(_ASSUMED_VOTES)
    result["unchecked"] = [*findings.unchecked, *unchecked]
    if check:
        # To name a resource is to say that it should run.
        watched = [
            resource for resource in resources if asked or not _is_off_on_purpose(session, snapshot, resource)
        ]
        due_here = (
            resource for resource in watched if pacemaker.live and session.local in _places(resource, losses)
        )
        result["complaint"] = _in_one_line(
            [
                *_of_cluster(snapshot),
                *_of_resources(snapshot, watched, now, seen, are_named=bool(asked)),
                *findings.complaints,
                *(live_checks.ask_about_starts(session, due_here) if pacemaker.live else ()),
                *_of_failover(losses),
            ]
        )
    return result


def _predict(
    session: Session, snapshot: Snapshot, votes: Votes, resources: list[Resource]
) -> tuple[Losses, list[str]]:
    """Return what the loss of each node would do, or else why that is not known."""
    if snapshot.lacks_status or not snapshot.quorum:
        return {}, ["failover was not simulated, since the cluster has no quorum"]
    if snapshot.unsettled:
        return {}, [f"failover was not simulated, since {snapshot.unsettled}"]
    names = [resource.id for resource in resources]
    losses = node_loss.predict(session.pacemaker.scheduler, snapshot, votes, names)
    if losses is None:
        return {}, ["failover was not simulated, since that needs the CIB and crm_simulate"]
    return losses, []


def _places(resource: Resource, losses: Losses) -> set[str]:
    """Return the nodes on which it runs, or would after the loss of one."""
    return {*resource.hosts, *(target for loss in losses.get(resource.id, ()) for target in loss.targets)}


def _loss_as_json(loss: NodeLoss) -> dict[str, Any]:
    return {
        "node": loss.node,
        "effect": loss.effect.value,
        "to": list(loss.targets),
        "quorum": loss.keeps_quorum,
        "fencing": loss.can_be_fenced,
        "causes": [status.restriction_as_json(cause) for cause in loss.causes],
    }


def _is_off_on_purpose(session: Session, snapshot: Snapshot, resource: Resource) -> bool:
    """Return whether the operator has disabled the resource, or another that it cannot run without."""
    if values.boolean(snapshot.properties.get("stop-all-resources")):
        return False
    if resource.state == "disabled":
        return True
    linked = (snapshot.resources[name] for name in snapshot.linked(resource.id) & snapshot.resources.keys())
    is_near_disabled = any(
        blocker.reason is Reason.DISABLED for other in linked for blocker in other.blockers
    )
    if resource.state != "stopped" or not is_near_disabled:
        return False
    found = causes.why_stopped(session.pacemaker.scheduler, snapshot, resource.id)
    return bool(found) and all(cause.kind is Kind.DISABLED for cause in found)


def _of_cluster(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.lacks_status:
        yield "the CIB holds no status"
        return
    if not snapshot.quorum:
        yield "the cluster has no quorum"
    for node in snapshot.hosts:
        if node.state == "unclean" and not node.container:
            yield f"{node.name} is unclean"


def _of_resources(
    snapshot: Snapshot, resources: list[Resource], now: float, seen: OnItsNode, *, are_named: bool
) -> Iterator[str]:
    """Yield the worst thing that is wrong with each resource."""
    for resource in resources:
        run = status.run_on(snapshot, resource)
        table = status.table_of(snapshot, resource, seen)
        if snapshot.holder(resource.id):  # its replicas may look stopped meanwhile
            yield f"{resource.id} is temporarily unmanaged while a definition changes"
        elif resource.state != "ready" and (are_named or not _lacks_only_disabled_members(resource)):
            yield f"{resource.id} is {resource.state}{_why_not_ready(resource)}"
        elif run and not status.is_in_progress(run, now):
            yield f"{resource.id} has a run that was cut short"
        elif stale := table.replicas(State.STALE):
            yield f"{resource.id} is outdated on {_hosts(stale)}"
        elif unverified := table.replicas(State.UNVERIFIED):
            yield f"{resource.id} on {_hosts(unverified)} has not fully rejoined its peers"


def _hosts(replicas: list[Replica]) -> str:
    return ", ".join(replica.host or "" for replica in replicas)


def _lacks_only_disabled_members(group: Resource) -> bool:
    return (
        group.state == "degraded"
        and bool(group.blockers)
        and all(blocker.reason is Reason.DISABLED for blocker in group.blockers)
        and all(replica.ready for replica in group.replicas)
        and len(group.primaries) >= group.promotions
    )


def _why_not_ready(resource: Resource) -> str:
    """Return what we know of it that Pacemaker's own status does not show, in brackets."""
    for replica in resource.replicas:
        if replica.lag:
            return f" (it {replica.lag} on {replica.host})"
        for failure in replica.failures:
            if failure.operation == CHECK:
                return f" (on {replica.host}: {failure.cause})"
    return ""


def _of_failover(losses: Losses) -> Iterator[str]:
    """Yield one complaint for all the services that the same causes keep from failing over."""
    resources_by_cause: dict[str, dict[str, None]] = {}
    nodes_by_cause: dict[str, dict[str, None]] = {}
    for name, own_losses in losses.items():
        for loss in own_losses:
            if loss.effect is Effect.CANNOT_FAIL_OVER:
                cause = causes.describe(loss.causes)
                if not loss.keeps_quorum:
                    cause += " (quorum would be lost)"
                resources_by_cause.setdefault(cause, {})[name] = None
                nodes_by_cause.setdefault(cause, {})[loss.node] = None
    for cause, names in resources_by_cause.items():
        nodes = _listed(list(nodes_by_cause[cause]), " or ")
        yield f"{_listed(list(names), ', ')} cannot fail over if {nodes} is lost, because {cause}"


def _listed(names: list[str], separator: str) -> str:
    more = f" (and {len(names) - _MOST_NAMES} more)" if len(names) > _MOST_NAMES else ""
    return separator.join(names[:_MOST_NAMES]) + more


def _in_one_line(complaints: list[str]) -> str | None:
    if len(complaints) > _MOST_COMPLAINTS:
        complaints = [*complaints[:_MOST_COMPLAINTS], f"and {len(complaints) - _MOST_COMPLAINTS} more"]
    return "; ".join(complaints) or None
