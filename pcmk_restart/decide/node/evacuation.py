"""The step of a drain: move, verify, and only then set the standby. A service that fails is put back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...formats import ids
from ...model.edits import Call, Edit
from ...model.progress import Mechanism
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import PutBack, Undone, Verdict, Wait
from .. import stages
from ..restart import moves
from ..safety import guards, losses
from ..stages.move import MoveAway, MoveBack, put_back_by
from ..stages.release import Release
from ..step import Question, Step, StepContext, Topic
from . import moves_back, standby
from .outlook import Outlook


def step(snapshot: Snapshot, outlook: Outlook, stays_down: Sequence[str]) -> Step:
    """Return the step that empties the outlook's node."""
    node = outlook.node
    here = [r for r in snapshot.resources.values() if node in r.hosts and moves.is_free(r, [node])]
    leaving = [resource for resource in here if resource.id not in stays_down]
    switchovers = [
        moves.switchover(resource, [node])
        for resource in leaving
        if resource.has_primary and any(replica.host == node for replica in resource.primaries)
    ]
    singles = [resource.id for resource in leaving if moves.is_movable(snapshot, resource)]
    # What leaves makes room, and Pacemaker would fill that with what runs elsewhere.
    kept_off = [
        ban
        for ban in moves_back.bans_from(snapshot, node)
        if not _leads_on(snapshot.resources[ban.target], node)
    ]
    return Step(
        Mechanism.STANDBY,
        (*stages.CHECKS, stages.DEMOTE, _Evacuate(), _StandBy(), _Release()),
        replicas=(),
        hosts=(node,),
        moves=(*switchovers, *_moves_of(singles, [*switchovers, *kept_off], snapshot, outlook)),
        pins=tuple(kept_off),
        stays_down=tuple(stays_down),
        taken={resource.id: frozenset([node]) for resource in here},
    )


def _leads_on(resource: Resource, node: str) -> bool:
    """Return whether its primary, or its only instance, is on the node."""
    return any(replica.host == node for replica in resource.primaries or resource.replicas)


def _moves_of(names: list[str], others: list[Edit], snapshot: Snapshot, outlook: Outlook) -> list[Edit]:
    """Return an edit for each resource that, beside the other edits, takes it to where a standby would.

    That is a preference for the new node wherever one is enough. Pacemaker then brings the resource back by
    itself if it cannot start there, at once and even if we have been killed. What sticks harder is banned.
    """
    elsewhere = tuple(host.name for host in snapshot.hosts if host.name != outlook.node)
    by_name = {name: Edit(ids.PIN, name, elsewhere) for name in names}
    in_standby = outlook.in_standby(snapshot) if names else None
    if in_standby is None:
        return list(by_name.values())
    targets = {name: in_standby.snapshot.resources[name].hosts for name in names}
    preferences = [Edit(ids.PIN, name, hosts, prefers=True) for name, hosts in targets.items() if hosts]
    trial = outlook.constrained(snapshot, (*others, *preferences))
    if trial is None or moves_back.with_stopped_replicas(
        snapshot, trial
    ):  # a preference can drag replicas along
        return list(by_name.values())
    for preference in preferences:
        if trial.snapshot.resources[preference.target].hosts == preference.nodes:
            by_name[preference.target] = preference
    return list(by_name.values())


class _Evacuate(MoveAway):
    """Primaries and single instances leave while the node can still take them back."""

    def verdict(self, context: StepContext) -> Verdict:
        # The first monitor follows the start at once, and is the first to tell that a service has died.
        unmonitored = (name for name in context.step.moved if name in context.now.resources)
        in_flight = (Wait(f"monitoring {name}") for name in unmonitored if context.now.in_flight(name))
        return super().verdict(context) or next(in_flight, None)

    def way_back(self, context: StepContext) -> list[Edit]:
        """What Pacemaker has brought back already is included, so that the ending says where it is."""
        step = context.step
        if not context.now.nodes[step.hosts[0]].available:
            return []
        switchovers = [edit for edit in super().way_back(context) if edit.kind == ids.DEMOTE]
        return [*switchovers, *_back_home(context, step.moved)]


class _StandBy(standby.Standby):
    """Replicas stop. What could move only with a replica does so now, and is verified too."""

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return stages.MOVE_AWAY.edits(context)

    def objection(self, context: StepContext) -> Verdict:
        return guards.late_objection(context)

    def verdict(self, context: StepContext) -> Verdict:
        return super().verdict(context) or losses.not_back(context, context.step.disturbed)

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        if standby.occupants(context.now, context.step.hosts[0]):
            return super().hopeless(context, waiting)
        return stages.RELEASE.hopeless(context, waiting)

    def questions(self, context: StepContext) -> Sequence[Question]:
        return [Question(Topic.VERIFY, name, hosts) for name, hosts in _late_arrivals(context).items()]

    def undo(self, context: StepContext) -> Step | None:
        return _end_standby(context, _late_arrivals(context))


class _Release(Release):
    def undo(self, context: StepContext) -> Step | None:
        return _end_standby(context, ())


class _EndStandby(MoveBack):
    def calls(self, context: StepContext) -> Sequence[Call]:
        return standby.calls_to_end(context.step.hosts[0])


def _end_standby(context: StepContext, unverified: Iterable[str]) -> Step | None:
    """Return the step that gives the node back to what is down or unverified since the standby."""
    step, node = context.step, context.step.hosts[0]
    down = set(losses.worse_off(context.now, context.before, step.vacated)).difference(step.stays_down)
    back = _back_home(context, sorted(down.union(unverified)))
    if not back or context.now.nodes[node].state not in ("online", "standby"):
        return None
    way_back = Step(Mechanism.UNDO, (_EndStandby(),), (), step.hosts, tuple(back))
    return replace(way_back, undoes=(Undone(PutBack.ONLINE, None, node), *put_back_by(way_back)))


def _back_home(context: StepContext, names: Iterable[str]) -> list[Edit]:
    """Return the edits that bring these back to the node, but for those that have failed on it."""
    node, cib = context.step.hosts[0], context.now.cib
    found = []
    for resource in context.now.among(names):
        earlier = context.before.resources[resource.id]
        has_failed_here = any(failure.node == node for failure in resource.failures_since(earlier))
        if cib and resource.id in cib.resources and node in earlier.hosts and not has_failed_here:
            found.append(Edit(ids.PIN, resource.id, earlier.hosts))
    return found


def _late_arrivals(context: StepContext) -> dict[str, tuple[str, ...]]:
    """Return the new hosts of what has not been moved, and so not verified, ahead of the standby."""

    def new_hosts(resource: Resource) -> tuple[str, ...]:
        earlier = context.before.resources.get(resource.id, resource)
        return tuple(host for host in resource.hosts if host not in earlier.hosts)

    return {
        resource.id: new_hosts(resource)
        for resource in context.now.among(context.step.taken)
        if new_hosts(resource) and not resource.is_fencing and resource.id not in context.step.moved
    }
