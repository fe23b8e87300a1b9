"""A drain: one step that moves primaries and traffic off a node, and then puts it in standby."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from .. import wait
from ..classify import blockers
from ..formats import values
from ..model.edits import Call, Edit
from ..model.progress import Mechanism
from ..model.request import Request
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Verdict, Wait, failed, refused
from ..reasons import Outcome, Reason
from ..simulate import cib_copy
from . import moves, safety, stages
from .dry_run import DryRun
from .procedure import Procedure, Situation, lost_target, pacemaker_at_work
from .step import Phase, Stage, Step, StepContext

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


@dataclass(frozen=True)
class Drain(Procedure):
    node: str

    def blocker(self, snapshot: Snapshot, request: Request) -> Verdict:
        return blockers.of_cluster(snapshot)

    def delay(self, situation: Situation) -> Verdict:
        is_off = is_in_standby(situation.snapshot, self.node)
        for resource in situation.snapshot.resources.values():
            at_work = (
                pacemaker_at_work(situation, resource) if is_off or self.node in resource.hosts else None
            )
            if isinstance(at_work, Wait):
                return replace(at_work, why=f"{resource.id}: {at_work.why}")
        return None

    def next_step(self, situation: Situation) -> Step | None:
        snapshot, node = situation.snapshot, self.node
        if situation.progress.made:
            return None
        if is_in_standby(snapshot, node) and (occupants(snapshot, node) or _outlasts_reboot(snapshot, node)):
            return None
        here = [r for r in snapshot.resources.values() if node in r.hosts and moves.is_free(r, [node])]
        primaries = [
            r for r in here if r.has_primary and any(replica.host == node for replica in r.primaries)
        ]
        leaving = [moves.switchover(resource, [node]) for resource in primaries]
        leaving += dict.fromkeys(edit for r in here for edit in moves.traffic(snapshot, r, [node], ()))
        way = stages.CHECK, stages.MOVE_AWAY, Standby(), stages.RELEASE
        taken = {resource.id: frozenset([node]) for resource in here}
        return Step(Mechanism.STANDBY, way, (), (node,), tuple(leaving), taken=taken)

    def objection(self, situation: Situation, dry_run: DryRun) -> Verdict:
        is_voting = situation.snapshot.nodes[self.node].available
        return _loses_quorum(situation.snapshot, self.node) if is_voting else None

    def conclusion(self, situation: Situation) -> Wait | End:
        if occupants(situation.snapshot, self.node):
            return _stuck(situation.snapshot, self.node)
        outcome = Outcome.READY if situation.progress.made else Outcome.UNCHANGED
        return End(outcome, None, f"{self.node} is empty, and in standby.")

    def summary(self, request: Request, steps: Sequence[Step]) -> str:
        return f"Would empty {self.node}, and leave it in standby."

    def trouble(self, context: StepContext) -> Verdict:
        """A failed stop comes first: it is the cause of the unclean node, and of the fencing, that follow."""
        now, before = context.now, context.before
        for name in context.step.disturbed:
            if name in now.resources and (failure := wait.failed_action(now, before, name)):
                return failure
        node = now.nodes[self.node]
        if before.nodes[self.node].available and node.state in ("unclean", "offline"):
            return failed(
                Reason.NODE_UNAVAILABLE,
                f"{node.name} became {node.state} while it was drained. A stop that fails has that effect.",
                f"See: stonith_admin --history {node.name}",
            )
        return blockers.of_cluster(now) or lost_target(context)


class Standby(Stage):
    """An ordinary standby, which the operator's tools show and can end."""

    phase = Phase.STOP

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return context.step.moves

    def calls(self, context: StepContext) -> Sequence[Call]:
        return [Call(action, context.step.hosts[0]) for action in ("standby", "unstandby-until-reboot")]

    def pretend(self, context: StepContext, root: Element) -> None:
        cib_copy.set_attributes(root, context.step.hosts[0], {"standby": "on"})

    def objection(self, context: StepContext) -> Verdict:
        return safety.late_objection(context)

    def verdict(self, context: StepContext) -> Verdict:
        node = context.step.hosts[0]
        for name in context.now.resources:
            if failure := wait.failed_action(context.now, context.before, name):
                return failure
        if left := occupants(context.now, node):
            return Wait(f"stopping {', '.join(left[:3])}")
        return None if is_in_standby(context.now, node) else Wait("waiting for the standby")

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        return _stuck(context.now, context.step.hosts[0])


def occupants(snapshot: Snapshot, node: str) -> list[str]:
    return [r.id for r in snapshot.resources.values() if any(node in part.nodes for part in r.parts)]


def is_in_standby(snapshot: Snapshot, node: str) -> bool:
    attributes = snapshot.cib.attributes.get(node, {}) if snapshot.cib else {}
    return snapshot.nodes[node].state == "standby" or bool(values.boolean(attributes.get("standby")))


def _outlasts_reboot(snapshot: Snapshot, node: str) -> bool:
    return snapshot.cib is None or "standby" not in cib_copy.transient(snapshot.cib.root, node)


def _stuck(snapshot: Snapshot, node: str) -> End:
    name = next(iter(occupants(snapshot, node)), node)
    causes = [b.message for b in snapshot.resources[name].blockers] if name in snapshot.resources else []
    return refused(Reason.WOULD_NOT_STOP, f"Pacemaker would not stop {name} on {node}.", *causes[:1])


def _loses_quorum(snapshot: Snapshot, node: str) -> End | None:
    """A node in standby still votes, but it is there to be rebooted. Two nodes have Corosync's two_node."""
    members = [member for member in snapshot.nodes.values() if not member.remote]
    left = sum(member.available and member.name != node for member in members)
    if snapshot.nodes[node].remote or 2 * left > len(members) or (len(members), left) == (2, 1):
        return None
    away = "".join(f" {member.name} is {member.condition}." for member in members if not member.available)
    return refused(
        Reason.WOULD_LOSE_QUORUM,
        f"Without {node}, only {left} of {len(members)} nodes would be left to vote, and everything would "
        f"stop when it reboots.{away}",
        "Bring another node back first.",
    )
