"""The steps that empty a node and bring it back, and their stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import wait
from ..formats import values
from ..model.edits import Call, Edit
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End, Verdict, Wait, failed, refused
from ..reasons import Reason
from ..simulate import cib_copy, transition
from . import gate, moves, stages
from .step import READY, RESUME, STANDBY, Question, Stage, Step, StepContext

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


class Standby(Stage):
    """An ordinary standby, which the operator's tools show and can end."""

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return context.step.moves

    def calls(self, context: StepContext) -> Sequence[Call]:
        return [Call(each, context.step.hosts[0]) for each in ("standby", "unstandby-until-reboot")]

    def pretend(self, context: StepContext, root: Element) -> None:
        cib_copy.set_attributes(root, context.step.hosts[0], {"standby": "on"})

    def objection(self, context: StepContext) -> Verdict:
        return stages.STOP.objection(context)

    def verdict(self, context: StepContext) -> Verdict:
        node = context.step.hosts[0]
        for name in context.now.resources:
            if failure := wait.failed_action(context.now, context.before, name):
                return failure
        left = occupants(context.now, node)
        if not left and is_in_standby(context.now, node):
            return None
        return Wait(f"stopping {', '.join(left[:3])}" if left else "waiting for the standby")

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        return stuck(context.now, context.step.hosts[0])


class Resume(Stage):
    """Done when all that belongs on the node serves there, and Pacemaker has nothing more to move."""

    def calls(self, context: StepContext) -> Sequence[Call]:
        node = context.step.hosts[0]
        return [Call(each, node) for each in ("unstandby", "unstandby-until-reboot")]

    def verdict(self, context: StepContext) -> Verdict:
        node = context.now.nodes[context.step.hosts[0]]
        if not node.available:
            return Wait(f"{node.name} is {node.condition}", idle=True)
        return _once_settled(context, _lacking_here)

    def questions(self, context: StepContext) -> Sequence[Question]:
        hosts = context.step.hosts
        return [
            Question(READY, each.id, hosts)
            for each in context.now.resources.values()
            if hosts[0] in each.hosts and not each.blockers
        ]


class Whole(Stage):
    """Apart from Resume, so that a fault elsewhere does not keep the agents from their work on the node."""

    def verdict(self, context: StepContext) -> Verdict:
        verdict = _once_settled(context, _lacking_elsewhere)
        if isinstance(verdict, End):
            return replace(
                verdict, message=f"{context.step.hosts[0]} is back, but not all serves. {verdict.message}"
            )
        return verdict


def draining(snapshot: Snapshot, node: str) -> Step:
    here = [each for each in snapshot.resources.values() if node in each.hosts and not each.blockers]
    primaries = [
        moves.switchover(each, [node])
        for each in here
        if each.has_primary and any(r.host == node for r in each.primaries)
    ]
    traffic = {edit.target: edit for each in here for edit in moves.traffic(snapshot, each, [node], ())}
    way = stages.CHECKING, stages.MOVE_AWAY, Standby(), stages.LET_GO
    taken = {each.id: frozenset([node]) for each in here}
    return Step(STANDBY, way, (), (node,), (*primaries, *traffic.values()), taken=taken)


def resuming(snapshot: Snapshot, node: str) -> Step:
    return Step(
        RESUME,
        (Resume(), Whole()),
        (),
        (node,),
        taken=dict.fromkeys(snapshot.resources, frozenset()),
        writes=is_in_standby(snapshot, node),
    )


def occupants(snapshot: Snapshot, node: str) -> list[str]:
    return [
        name for name, each in snapshot.resources.items() if any(node in part.nodes for part in each.parts)
    ]


def is_in_standby(snapshot: Snapshot, node: str) -> bool:
    attributes = snapshot.cib.attributes.get(node, {}) if snapshot.cib else {}
    return snapshot.nodes[node].state == "standby" or bool(values.boolean(attributes.get("standby")))


def outlasts_reboot(snapshot: Snapshot, node: str) -> bool:
    return snapshot.cib is None or "standby" not in cib_copy.transient(snapshot.cib.root, node)


def stuck(snapshot: Snapshot, node: str) -> End:
    name = next(iter(occupants(snapshot, node)), node)
    causes = (
        [each.message for each in snapshot.resources[name].blockers] if name in snapshot.resources else []
    )
    return refused(
        Reason.WOULD_NOT_STOP, " ".join([f"Pacemaker would not stop {name} on {node}.", *causes[:1]])
    )


def loses_quorum(snapshot: Snapshot, node: str) -> End | None:
    """A node in standby still votes, but it is there to be rebooted. Two nodes have Corosync's two_node."""
    members = [each for each in snapshot.nodes.values() if not each.remote]
    left = sum(each.available and each.name != node for each in members)
    if snapshot.nodes[node].remote or 2 * left > len(members) or (len(members), left) == (2, 1):
        return None
    away = "".join(f" {each.name} is {each.condition}." for each in members if not each.available)
    return refused(
        Reason.WOULD_LOSE_QUORUM,
        f"Without {node}, only {left} of {len(members)} nodes would be left to vote, and everything would "
        f"stop when it reboots.{away} Bring another node back first.",
    )


def _once_settled(context: StepContext, lacking: Callable[[Resource, StepContext], Verdict]) -> Verdict:
    now = context.now
    for each in (each for each in now.resources.values() if not each.blockers):
        if transition.hosts(context.planned(), each.id) or now.in_flight(each.id):
            return Wait(f"waiting for {each.id} to settle")
        if verdict := lacking(each, context):
            return verdict
    return None


def _lacking_here(resource: Resource, context: StepContext) -> Verdict:
    node = context.step.hosts[0]
    news = set(resource.failures_since(context.before.resources.get(resource.id, resource)))
    down = [replica for replica in resource.replicas if not replica.ready]
    for replica in down:
        is_ours = replica.site == node or any(each.node == node for each in news & {*replica.failures})
        if is_ours and (verdict := _unready(resource, replica)):
            return verdict
    missing = sum(not replica.site for replica in down) - len(resource.absent)
    if missing > 0 and resource.hosts and node not in resource.hosts:
        return Wait(f"waiting for {resource.id}")
    return None


def _lacking_elsewhere(resource: Resource, context: StepContext) -> Verdict:
    """What the operator keeps down, by a standby or by constraints, is not lacking."""
    if resource.is_fencing:
        return None
    down = [replica for replica in resource.replicas if not replica.ready]
    if verdict := next(filter(None, (_unready(resource, replica) for replica in down)), None):
        return verdict
    lost = next((node for node in resource.absent if not is_in_standby(context.now, node.name)), None)
    if down and lost:
        return failed(
            Reason.NODE_UNAVAILABLE,
            f"{resource.id} lacks a replica, and {lost.name} is {lost.condition}. Bring that node back, or "
            "put it in standby if it is to stay away.",
        )
    earlier = context.before.resources.get(resource.id, resource)
    is_headless = resource.has_primary and resource.hosts and not resource.primaries
    if is_headless or gate.is_worse(resource, earlier):
        return Wait(f"waiting for {resource.id}", idle=True)
    return None


def _unready(resource: Resource, replica: Replica) -> Verdict:
    if replica.failed and replica.failures:
        return wait.failure(resource, replica.site, replica.failures[0])
    if not replica.host:
        return None
    return (
        Wait(f"starting {resource.id}")
        if replica.role == values.STOPPED
        else wait.for_role(resource, replica)
    )
