"""The steps that empty a node and bring it back, and their stages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import wait
from ..formats import values
from ..model.edits import Call, Edit
from ..model.snapshot import Resource, Snapshot
from ..model.verdicts import End, Verdict, Wait, refused
from . import forecast, moves, stages, world
from .step import READY, RESUME, STANDBY, Question, Scene, Stage, Step

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


class Standby(Stage):
    """An ordinary standby, which the operator's tools show and can end."""

    def edits(self, scene: Scene) -> Sequence[Edit]:
        return scene.step.moves

    def calls(self, scene: Scene) -> Sequence[Call]:
        return [Call(each, scene.step.hosts[0]) for each in ("standby", "unstandby-until-reboot")]

    def pretend(self, scene: Scene, root: Element) -> None:
        world.set_attributes(root, scene.step.hosts[0], {"standby": "on"})

    def objection(self, scene: Scene) -> Verdict:
        return stages.STOP.objection(scene)

    def verdict(self, scene: Scene) -> Verdict:
        node = scene.step.hosts[0]
        for name in scene.now.resources:
            if failure := wait.failed_action(scene.now, scene.before, name):
                return failure
        left = occupants(scene.now, node)
        if not left and is_in_standby(scene.now, node):
            return None
        return Wait(f"stopping {', '.join(left[:3])}" if left else "waiting for the standby")

    def hopeless(self, scene: Scene, waiting: Wait) -> Verdict:
        return stuck(scene.now, scene.step.hosts[0])


class Resume(Stage):
    """Done when all that belongs on the node serves there, and Pacemaker has nothing more to move."""

    def calls(self, scene: Scene) -> Sequence[Call]:
        node = scene.step.hosts[0]
        return [Call(each, node) for each in ("unstandby", "unstandby-until-reboot")]

    def verdict(self, scene: Scene) -> Verdict:
        now, node = scene.now, scene.step.hosts[0]
        if not now.nodes[node].available:
            return Wait(f"{node} is {now.nodes[node].condition}", idle=True)
        for each in (each for each in now.resources.values() if not each.obstacles):
            planned = forecast.hosts(scene.planned(), each.id)
            if planned or now.in_flight(each.id):
                return Wait(f"waiting for {each.id} to settle")
            if verdict := _lacking(each, scene.before.resources.get(each.id, each), node):
                return verdict
        return None

    def questions(self, scene: Scene) -> Sequence[Question]:
        hosts = scene.step.hosts
        return [
            Question(READY, each.id, hosts)
            for each in scene.now.resources.values()
            if hosts[0] in each.hosts and not each.obstacles
        ]


def draining(snapshot: Snapshot, node: str) -> Step:
    here = [each for each in snapshot.resources.values() if node in each.hosts and not each.obstacles]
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
        (Resume(),),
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
    return snapshot.cib is None or "standby" not in world.transient(snapshot.cib.root, node)


def stuck(snapshot: Snapshot, node: str) -> End:
    name = next(iter(occupants(snapshot, node)), node)
    causes = (
        [each.message for each in snapshot.resources[name].obstacles] if name in snapshot.resources else []
    )
    return refused("would-not-stop", " ".join([f"Pacemaker would not stop {name} on {node}.", *causes[:1]]))


def loses_quorum(snapshot: Snapshot, node: str) -> End | None:
    """A node in standby still votes, but it is there to be rebooted. Two nodes have Corosync's two_node."""
    members = [each for each in snapshot.nodes.values() if not each.remote]
    left = sum(each.available and each.name != node for each in members)
    if snapshot.nodes[node].remote or 2 * left > len(members) or (len(members), left) == (2, 1):
        return None
    away = "".join(f" {each.name} is {each.condition}." for each in members if not each.available)
    return refused(
        "would-lose-quorum",
        f"Without {node}, only {left} of {len(members)} nodes would be left to vote, and everything would "
        f"stop when it reboots.{away} Bring another node back first.",
    )


def _lacking(resource: Resource, earlier: Resource, node: str) -> Verdict:
    """What was down for reasons elsewhere is not this node's to bring back."""
    down = [replica for replica in resource.replicas if not replica.ready]
    for replica in down:
        is_ours = replica.site == node or set(replica.failures) & set(resource.failures_since(earlier))
        if replica.failed and replica.failures and is_ours:
            return wait.failure(resource, replica.site, replica.failures[0])
        if replica.host == node:
            return (
                wait.for_role(resource, replica)
                if replica.role != values.STOPPED
                else Wait(f"starting {resource.id}")
            )
    missing = sum(not replica.site for replica in down) - len(resource.absent)
    is_worse = resource.serving < earlier.serving or (
        resource.has_primary and earlier.primaries and not resource.primaries
    )
    if is_worse or (missing > 0 and resource.hosts and node not in resource.hosts):
        return Wait(f"waiting for {resource.id}", idle=bool(is_worse))
    return None
