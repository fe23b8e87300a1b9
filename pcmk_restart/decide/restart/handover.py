"""What particular agents need when a primary, or a single instance, goes to another node."""

from __future__ import annotations

from dataclasses import replace

from ... import agents
from ...agents.base import Setup
from ...formats import ids
from ...formats.crm_mon import base_name
from ...model.edits import Edit
from ...model.request import Request
from ...model.snapshot import Replica, Resource, Snapshot
from ..step import Step


def adapted(snapshot: Snapshot, request: Request, step: Step) -> Step:
    """Return the step with its moves narrowed to the nodes that the agents allow."""
    moves = [_to_local_candidate(snapshot, request, edit) for edit in step.moves]
    leaving = [*step.moved, *(step.taken if step.vacated else ())]
    for resource in snapshot.among(leaving):
        if pin := pin_to_next_host(snapshot, resource):
            moves.append(pin)
    return replace(step, moves=tuple(dict.fromkeys(moves)))


def pin_to_next_host(snapshot: Snapshot, resource: Resource) -> Edit | None:
    """Return the edit that moves a single instance to the one node on which it may start next, if any."""
    host = agents.for_resource(resource).next_host(Setup(resource, snapshot.cib))
    return Edit(ids.PIN, resource.id, (host,)) if host else None


def reaches_agent(request: Request, resource: Resource) -> bool:
    """Whether the request stops the primitive that the module is for. A later member of a group does not."""
    if resource.id not in request.named or not request.member:
        return True
    units = {base_name(unit) for replica in resource.replicas for unit in request.units(replica)}
    return not units.isdisjoint(Setup(resource).primitives)


def bans_of_old_primaries(before: Snapshot, step: Step) -> list[Edit]:
    """Return the bans that stop each old primary for which a demote is not enough.

    Pacemaker orders a clone's stops before its promotes, so they must be written with the switchover.
    """
    bans = []
    for resource in before.among(step.switched):
        if agents.for_resource(resource).demote_needs_stop:
            peers = tuple(host for host in resource.hosts if host not in step.hosts)
            bans.append(Edit(ids.DOWN, resource.id, peers))
    return bans


def early_pins(request: Request, step: Step) -> list[Edit]:
    """Return the pins that may be in force before the promotion. One on a promotable counts towards it."""
    return [pin for pin in step.pins if pin.target not in (*request.named, *step.switched)]


def with_positions(before: Snapshot, step: Step) -> list[tuple[Resource, Edit]]:
    """Return the step's switchovers from a running primary whose module can compare positions."""
    return [
        (resource, edit)
        for edit in step.moves
        for resource in before.among([edit.target])
        if edit.kind == ids.DEMOTE and agents.for_resource(resource).compares_positions
        if len(resource.primaries) == 1 and resource.primaries[0].host not in edit.nodes
    ]


def failbacks_with_positions(before: Snapshot, step: Step) -> list[tuple[Resource, Edit]]:
    """Return the same for the primaries that Pacemaker will move when our constraints are lifted."""
    return [
        (resource, Edit(ids.DEMOTE, resource.id, step.failbacks[resource.id]))
        for resource in before.among(step.failbacks)
        if agents.for_resource(resource).compares_positions and len(resource.primaries) == 1
    ]


def without_primary(resource: Resource) -> list[Edit]:
    """Return the edits that let no replica be promoted, and the old primary first once they are gone."""
    old = resource.primaries[0]
    is_by_agent = agents.for_resource(resource).candidate_needs_score  # it elects the one with the last write
    nodes = () if is_by_agent else filter(None, (old.host, old.guest))
    resumed = (Edit(ids.RESUME, resource.id, (node,), prefers=True) for node in nodes)
    return [Edit(ids.DEMOTE, resource.id, ()), *resumed]


def unscored_candidates(before: Snapshot, step: Step) -> list[tuple[Resource, Replica]]:
    """Return a candidate for each switchover in which the agent leaves it to us to score one."""
    found = []
    for edit in step.moves:
        resource = before.resources.get(edit.target)
        if resource and edit.kind == ids.DEMOTE and agents.for_resource(resource).candidate_needs_score:
            found += [(resource, replica) for replica in _candidates(resource, edit)[:1]]
    return found


def _to_local_candidate(snapshot: Snapshot, request: Request, edit: Edit) -> Edit:
    """Leave only this node's replica as a candidate, if it is one and the others cannot be asked as well."""
    resource = snapshot.resources.get(edit.target)
    if edit.kind != ids.DEMOTE or not resource or not agents.for_resource(resource).prefers_local_candidate:
        return edit
    for replica in _candidates(resource, edit):
        if replica.host == request.local:
            return edit._replace(
                nodes=tuple(name for name in edit.nodes if name in (replica.host, replica.guest))
            )
    return edit


def _candidates(resource: Resource, edit: Edit) -> list[Replica]:
    """Return the replicas that a switchover allows to be promoted, and that the operator has not banned."""
    return [r for r in resource.replicas if r.host in edit.nodes and not resource.is_banned(r)]
