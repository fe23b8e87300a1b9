"""Judges a cluster for `status --check`: what is amiss, and the one line that says so."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .. import agents
from ..agents.base import Setup
from ..classify.staleness import OnItsNode
from ..classify.states import State
from ..decide.failover import causes
from ..decide.failover.node_loss import Effect, NodeLoss
from ..decide.node.outlook import serves
from ..decide.safety import guards
from ..model.findings import Finding, Kind
from ..model.snapshot import CHECK, Replica, Resource, Snapshot
from ..model.verdicts import sentences
from ..reasons import Reason
from . import status

_MOST_COMPLAINTS = 8
_MOST_NAMES = 4
_IF_LOST, _BECAUSE = " cannot fail over if ", " is lost, because "

Losses = Mapping[str, Sequence[NodeLoss]]  # by resource


def of_cluster(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.lacks_status:
        yield Finding(Kind.NO_STATUS, "the CIB holds no status", "Save all of it: cibadmin --query")
        return
    if not snapshot.quorum:
        yield Finding(Kind.NO_QUORUM, "the cluster has no quorum", "See: corosync-quorumtool -s")
    for node in snapshot.hosts:
        if node.state == "unclean" and not node.container:
            remedy = f"See: {shlex.join(['stonith_admin', '--history', node.name])}"
            yield Finding(Kind.UNCLEAN_NODE, f"{node.name} is unclean", remedy, node=node.name)


def of_resource(
    snapshot: Snapshot, resource: Resource, now: float, seen: OnItsNode, *, is_named: bool
) -> Iterator[Finding]:
    """To name a resource is to say that all of it should run."""
    name, run, table = (
        resource.id,
        status.run_on(snapshot, resource),
        status.table_of(snapshot, resource, seen),
    )
    see = f"See: pcmk-restart status {name}"
    if snapshot.holder(name):  # its replicas may look stopped meanwhile
        yield Finding(
            Kind.UNMANAGED, f"{name} is temporarily unmanaged while a definition changes", see, name
        )
        return
    if resource.state != "ready" and (is_named or not _lacks_only_disabled_members(resource)):
        yield _not_ready(resource, see)
    elif run and not status.is_in_progress(run, now):
        yield Finding(Kind.CUT_SHORT, f"{name} has a run that was cut short", f"Run: {run.to_carry_on}", name)
    if stale := table.replicas(State.STALE):
        yield _of_replicas(
            Kind.OUTDATED, name, stale, "{} is outdated on {}", f"pcmk-restart restart {name} --outdated"
        )
    if owing := [replica for replica in table.replicas(State.UNVERIFIED) if replica.ready]:
        yield _of_replicas(
            Kind.NOT_REJOINED,
            name,
            owing,
            "{} on {} has not fully rejoined its peers",
            f"pcmk-restart recover {name}",
        )
    if weakness := agents.for_resource(resource).weakness(
        Setup(resource, snapshot.cib, snapshot.resources.values())
    ):
        yield Finding(
            Kind.CANNOT_FAIL_OVER,
            weakness.message,
            sentences(*map(str, weakness.advice)),
            name,
            resource.hosts[0],
        )
    for replica in resource.replicas:
        if path := seen.old_binaries.get((name, replica.host or "")):
            message = f"{name} on {replica.host} still runs on the old {path}"
            yield Finding(
                Kind.OLD_BINARIES,
                message,
                f"Run: pcmk-restart restart {name} --old-binaries",
                name,
                replica.host,
            )


def of_failover(losses: Losses) -> Iterator[Finding]:
    for name, own in losses.items():
        for loss in (loss for loss in own if loss.effect is Effect.CANNOT_FAIL_OVER):
            cause = causes.describe(loss.causes) + ("" if loss.keeps_quorum else " (quorum would be lost)")
            remedy = sentences(*dict.fromkeys(each.remedy for each in loss.causes))
            yield Finding(
                Kind.CANNOT_FAIL_OVER,
                f"{name}{_IF_LOST}{loss.node}{_BECAUSE}{cause}",
                remedy,
                name,
                loss.node,
            )


def complaint(findings: Iterable[Finding]) -> str | None:
    """Return one line for all that fails the check. What cannot fail over for one cause is said once."""
    clauses: list[str] = []
    by_cause: dict[str, list[Finding]] = {}
    for finding in findings:
        if cause := finding.message.partition(_BECAUSE)[2]:
            by_cause.setdefault(cause, []).append(finding)
        elif finding.kind is not Kind.OLD_BINARIES:
            clauses.append(finding.message)
    for cause, group in by_cause.items():
        names, nodes = _listed((f.resource for f in group), ", "), _listed((f.node for f in group), " or ")
        clauses.append(f"{names}{_IF_LOST}{nodes}{_BECAUSE}{cause}")
    if len(clauses) > _MOST_COMPLAINTS:
        clauses = [*clauses[:_MOST_COMPLAINTS], f"and {len(clauses) - _MOST_COMPLAINTS} more"]
    return "; ".join(clauses) or None


def _not_ready(resource: Resource, see: str) -> Finding:
    kind = (
        Kind.DOWN
        if not serves(resource)
        else Kind.UNMANAGED
        if resource.state == "unmanaged"
        else Kind.DEGRADED
    )
    sites = [replica.site for replica in resource.replicas if not replica.ready]
    message = f"{resource.id} is {resource.state}{_why_not_ready(resource)}"
    remedy = (
        sentences(guards.voting_only(resource), *(blocker.message for blocker in resource.blockers[:1]))
        or see
    )
    return Finding(kind, message, remedy, resource.id, sites[0] if len(sites) == 1 else None)


def _of_replicas(kind: Kind, name: str, replicas: list[Replica], form: str, command: str) -> Finding:
    hosts = [replica.host or "" for replica in replicas]
    node = hosts[0] if len(hosts) == 1 else None
    return Finding(kind, form.format(name, ", ".join(hosts)), f"Run: {command}", name, node)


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


def _listed(found: Iterable[str | None], separator: str) -> str:
    names = list(dict.fromkeys(filter(None, found)))
    more = f" (and {len(names) - _MOST_NAMES} more)" if len(names) > _MOST_NAMES else ""
    return separator.join(names[:_MOST_NAMES]) + more
