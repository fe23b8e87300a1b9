"""`status --failover` and `status --check`: the status, with what it takes time to find out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..classify.staleness import OnItsNode
from ..decide.failover import causes, node_loss
from ..decide.failover.node_loss import NodeLoss
from ..decide.node.quorum import Votes
from ..engine.session import Session
from ..model.findings import Finding
from ..model.snapshot import Resource, Snapshot
from ..system import corosync
from . import findings, live_checks, status
from .findings import Losses
from .live_checks import Answers

_ASSUMED_VOTES = (
    "Corosync was not asked, so each node is taken to have one vote, and a pair to have two_node."
)


def document(session: Session, asked: Sequence[str], *, check: bool) -> dict[str, Any]:
    """Return the status with each service's failover. With `check`, ask the services too, and judge all."""
    pacemaker = session.pacemaker
    snapshot = session.snapshot
    seen = status.seen_here(pacemaker, snapshot)
    answers = Answers()
    if check and pacemaker.live:
        answers = live_checks.ask(session, status.chosen(snapshot, asked))
        snapshot = answers.applied_to(snapshot)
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
    result["unchecked"] = [*answers.unchecked, *unchecked]
    if check:
        found = [*_findings(session, snapshot, asked, seen, losses), *answers.findings]
        known = [each for each in found if each.kind.value in session.accepted.get(each.resource or "", ())]
        found = [each for each in found if each not in known]
        result["findings"], result["accepted"] = (
            [each.to_json() for each in some] for some in (found, known)
        )
        result["complaint"] = findings.complaint(found)
    return result


def _findings(
    session: Session, snapshot: Snapshot, asked: Sequence[str], seen: OnItsNode, losses: Losses
) -> list[Finding]:
    scheduler, now = session.pacemaker.scheduler, session.machine.now()
    watched = [
        resource
        for resource in status.chosen(snapshot, asked)
        if asked or not causes.is_off_by_design(scheduler, snapshot, resource)
    ]
    due_here = [r for r in watched if session.pacemaker.live and session.local in _places(r, losses)]
    return [
        *findings.of_cluster(snapshot),
        *(
            each
            for r in watched
            for each in findings.of_resource(snapshot, r, now, seen, is_named=bool(asked))
        ),
        *(live_checks.ask_about_starts(session, due_here) if due_here else ()),
        *findings.of_failover(losses),
    ]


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
