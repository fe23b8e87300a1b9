"""An undrain: one step that ends a node's standby, and waits until all serves there and everywhere else.

If Pacemaker would move services back to the node, they are held where they are until the node's own replicas
have been verified. If that or the move fails, the node goes back into standby.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ... import wait
from ...classify import blockers, states
from ...classify.states import Row, State
from ...formats import Element, values
from ...model.edits import Call, Edit
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import End, PutBack, Suggestion, Undone, Verdict, Wait, failed, refused
from ...reasons import Outcome, Reason
from ...simulate import transition
from .. import stages
from ..dry_run import DryRun
from ..procedure import Situation
from ..safety import losses
from ..stages.check import disturbed_places
from ..stages.demote import DemoteBeforeFailback
from ..step import Phase, Question, Stage, Step, StepContext, Topic
from . import moves_back, standby
from .outlook import bring_back
from .procedure import NodeProcedure


@dataclass(frozen=True)
class Undrain(NodeProcedure):
    first: Snapshot  # the cluster when this was asked for

    def delay(self, situation: Situation) -> Verdict:
        """A standby that a failure has caused is no attribute, and only a cleanup ends it."""
        snapshot = situation.snapshot
        if not snapshot.nodes[self.node].has_failed_into_standby:
            return None
        failed_here = [
            r.id for r in snapshot.resources.values() if any(f.node == self.node for f in r.failures)
        ]
        cleanup = [
            "crm_resource",
            "--cleanup",
            "--node",
            self.node,
            *(f"--resource={n}" for n in failed_here if len(failed_here) == 1),
        ]
        return refused(
            Reason.NODE_UNAVAILABLE,
            f"{self.node} is in standby because an operation with on-fail=standby has failed there.",
            f"Fix what failed. Only a cleanup ends that standby: {shlex.join(cleanup)}",
        )

    def next_step(self, situation: Situation) -> Step | None:
        snapshot, hosts = situation.snapshot, (self.node,)
        if situation.progress.made:
            return None
        everything = dict.fromkeys(snapshot.resources, frozenset[str]())
        if not standby.is_set(snapshot, self.node):  # as after an undrain that failed, all is still verified
            return Step(
                Mechanism.VERIFY, (_Resume(), _AllServes()), (), hosts, taken=everything, writes=False
            )
        returned = self.outlook.returned(snapshot)
        after = returned.snapshot if returned else snapshot
        arriving = _CheckArriving(tuple(r.id for r in after.resources.values() if self.node in r.hosts))
        holds = moves_back.holds(snapshot, self.outlook)
        resuming = (
            (_Resume(), _CheckFailback(), DemoteBeforeFailback(_CheckFailback()))
            if holds
            else (stages.CHECK, _Resume())
        )
        way = arriving, stages.TEST_CONFIG, *resuming, _Failback(), _AllServes()
        return Step(Mechanism.RESUME, way, (), hosts, pins=holds, taken=everything)

    def objection(self, situation: Situation, dry_run: DryRun) -> Verdict:
        """The budget judges the clones. This is for a single instance that would restart where it is."""
        names = moves_back.restarted(situation.snapshot, self.outlook)
        singles = [name for name in names if situation.snapshot.resources[name].single]
        if not singles or situation.request.options.allow_collateral:
            return None
        return refused(
            Reason.COLLATERAL,
            f"Undraining {self.node} would restart {', '.join(singles)} on the other nodes.",
            moves_back.ORDER_ADVICE,
            Suggestion("accept this", "allow_collateral"),
        )

    def notes(self, situation: Situation, dry_run: DryRun) -> list[str]:
        return moves_back.notes(situation.snapshot, self.outlook)

    def conclusion(self, situation: Situation) -> Wait | End:
        message = f"{self.node} is back, and all serves."
        stopped = [
            r.id for r in situation.snapshot.resources.values() if r.state == "stopped" and not r.is_fencing
        ]
        if stopped:
            message = (
                f"{self.node} is back. All serves but {', '.join(stopped)}, which Pacemaker does not place."
            )
        if Mechanism.RESUME not in situation.progress.made:
            return End(Outcome.UNCHANGED, None, message)
        if names := moves_back.moved(self.first, situation.snapshot):
            message += f" Pacemaker moved {moves_back.described(self.first, names)} back."
        return End(Outcome.READY, None, message)

    def without_steps(self, situation: Situation) -> Wait | End:
        return End(Outcome.UNCHANGED, None, f"{self.node} is not in standby.")

    def summary(self, request: Request, steps: Sequence[Step]) -> str:
        return f"Would end the standby of {self.node}, and wait until all serves."

    def trouble(self, context: StepContext) -> Verdict:
        return blockers.of_cluster(context.now)


@dataclass(frozen=True)
class _CheckArriving(Stage):
    """The operator's check passes for each resource that is about to start on the node."""

    names: tuple[str, ...]
    phase = Phase.TEST

    def questions(self, context: StepContext) -> Sequence[Question]:
        resources = context.now.among(self.names)
        return [Question(Topic.CONFIG, r.id, context.step.hosts) for r in resources if not r.is_fencing]


class _AfterResume(Stage):
    """A stage that is played once the standby has ended."""

    def foreseen(self, context: StepContext) -> Verdict:
        """What would be missing is no reason to keep a node away. The run reports it."""
        return None


class _BeforeFailbackIsVerified(_AfterResume):
    defers_a_move = True

    def undo(self, context: StepContext) -> Step | None:
        """Without the standby, Pacemaker would move services to a node that has just failed them."""
        node = context.step.hosts[0]
        if not _moving_back(context) or not context.now.nodes[node].available:
            return None
        undoes = (Undone(PutBack.STANDBY, None, node),)
        return Step(Mechanism.UNDO, (_StandByAgain(),), (), context.step.hosts, undoes=undoes)


class _Resume(_BeforeFailbackIsVerified):
    """Done when all that belongs on the node serves there, and Pacemaker has nothing more to move."""

    phase = Phase.START

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return context.step.pins

    def calls(self, context: StepContext) -> Sequence[Call]:
        return standby.calls_to_end(context.step.hosts[0])

    def pretend(self, context: StepContext, root: Element) -> None:
        bring_back(root, context.now, context.step.hosts[0])

    def announcement(self, context: StepContext) -> str | None:
        return "ending the standby"

    def verdict(self, context: StepContext) -> Verdict:
        node = context.now.nodes[context.step.hosts[0]]
        if not node.available:
            return Wait(f"{node.name} is {node.condition}", idle=True)
        return _once_settled(context, _lacking_here)

    def questions(self, context: StepContext) -> Sequence[Question]:
        hosts = context.step.hosts
        here = [
            resource.id
            for resource in context.now.resources.values()
            if not resource.is_fencing and any(row.replica.host in hosts for row in _rows(context, resource))
        ]
        return [
            *(Question(Topic.VERIFY, name, hosts) for name in here),
            *(Question(Topic.AFTER_HOOK, name, hosts) for name in (*here, *_left_out(context))),
        ]


class _CheckFailback(_BeforeFailbackIsVerified):
    """The checks before any move. They come only now, since the node may have taken minutes to join."""

    phase = Phase.VERIFY

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return context.step.pins

    def questions(self, context: StepContext) -> Sequence[Question]:
        demoted = (effect.resource for effect in context.step.collateral if effect.effect == "demote")
        candidates = [Question(Topic.CANDIDATE, name, context.step.hosts) for name in dict.fromkeys(demoted)]
        return [*stages.CHECK.questions(context), *candidates]


class _Failback(_BeforeFailbackIsVerified):
    """Our holds are lifted. Done when what Pacemaker then moves has been verified where it lands."""

    phase = Phase.VERIFY
    lets_fail_back = True

    def announcement(self, context: StepContext) -> str | None:
        return "letting Pacemaker move services back" if _moving_back(context) else None

    def verdict(self, context: StepContext) -> Verdict:
        moving = _moving_back(context)
        for name in moving:
            if failure := wait.failed_action(context.now, context.before, name):
                return failure
        return _once_settled(context, _lacking_here) or losses.not_back(context, moving)

    def questions(self, context: StepContext) -> Sequence[Question]:
        hosts = context.step.hosts
        moved = [context.now.resources[name] for name in moves_back.moved(context.before, context.now)]
        return [
            *(Question(Topic.VERIFY, resource.id, resource.hosts, again=True) for resource in moved),
            *(Question(Topic.AFTER_HOOK, resource.id, hosts) for resource in moved if resource.on(hosts)),
        ]


class _AllServes(_AfterResume):
    """Apart from _Resume, so that a fault elsewhere does not keep the agents from their work on the node."""

    phase = Phase.VERIFY

    def verdict(self, context: StepContext) -> Verdict:
        verdict = _once_settled(context, _lacking_elsewhere)
        if isinstance(verdict, End):
            return replace(
                verdict, message=f"{context.step.hosts[0]} is back, but not all serves. {verdict.message}"
            )
        return verdict

    def questions(self, context: StepContext) -> Sequence[Question]:
        """What the step has disturbed on the other nodes is verified there, and put back by its hook."""
        places = disturbed_places(context).items()
        return [
            *(Question(Topic.VERIFY, name, hosts) for name, hosts in places),
            *(Question(Topic.AFTER_HOOK, name, (host,)) for name, hosts in places for host in hosts),
        ]


class _StandByAgain(standby.Standby):
    def verdict(self, context: StepContext) -> Verdict:
        unsettled = {action.resource for action in context.planned()}
        unsettled.update(filter(context.now.in_flight, context.now.resources))
        return super().verdict(context) or (Wait(f"waiting for {min(unsettled)}") if unsettled else None)


def _moving_back(context: StepContext) -> list[str]:
    """Return the single instances and the primaries that the dry run has seen move."""
    moving = {effect.resource for effect in context.step.collateral if effect.effect in ("move", "demote")}
    resources = context.now.among(sorted(moving))
    return [r.id for r in resources if (r.single or r.has_primary) and not r.is_fencing]


def _left_out(context: StepContext) -> list[str]:
    """Return the single instances that stay elsewhere, though a drain may have run their hook for this node.

    Without the hook's counterpart, the node would still be out of the balancer at the next failover.
    """
    node = context.step.hosts[0]
    return [
        resource.id
        for resource in context.now.resources.values()
        if resource.single and node not in resource.hosts and not context.step.taken.get(resource.id)
        if context.request.options_for(resource.id).before_each
        if not any(ban.node == node for ban in resource.bans)
    ]


def _rows(context: StepContext, resource: Resource) -> list[Row]:
    """Return the replicas that Pacemaker is free to run. A blocker on one host hides nothing on another."""
    return [row for row in states.table(context.now, Request(resource.id)) if row.state is not State.BLOCKED]


def _once_settled(
    context: StepContext, lacking: Callable[[Resource, list[Row], StepContext], Verdict]
) -> Verdict:
    for resource in context.now.resources.values():
        if not (rows := _rows(context, resource)):
            continue
        if transition.hosts(context.planned(), resource.id) or context.now.in_flight(resource.id):
            return Wait(f"waiting for {resource.id} to settle")
        if verdict := lacking(resource, [row for row in rows if not row.replica.ready], context):
            return verdict
    return None


def _lacking_here(resource: Resource, down: list[Row], context: StepContext) -> Verdict:
    node = context.step.hosts[0]
    new = set(resource.failures_since(context.before.resources.get(resource.id, resource)))
    for row in down:
        has_failed_here = any(failure.node == node for failure in new.intersection(row.replica.failures))
        if (row.replica.site == node or has_failed_here) and (verdict := _not_ready(resource, row)):
            return verdict
    missing = sum(not row.replica.site for row in down) - len(resource.absent)
    if missing > 0 and resource.hosts and node not in resource.hosts:
        return Wait(f"waiting for {resource.id}")
    return None


def _lacking_elsewhere(resource: Resource, down: list[Row], context: StepContext) -> Verdict:
    """What the operator keeps down, by a standby or by constraints, is not lacking."""
    if resource.is_fencing:
        return None
    if verdict := next(filter(None, (_not_ready(resource, row) for row in down)), None):
        return verdict
    lost = next((node for node in resource.absent if not standby.is_set(context.now, node.name)), None)
    if down and lost:
        return failed(
            Reason.NODE_UNAVAILABLE,
            f"{resource.id} lacks a replica, and {lost.name} is {lost.condition}.",
            "Bring that node back, or put it in standby if it is to stay away.",
        )
    lacks_primary = resource.has_primary and resource.hosts and not resource.primaries
    if lacks_primary or losses.is_worse(resource, context.before.resources.get(resource.id, resource)):
        return Wait(f"waiting for {resource.id}", idle=True)
    return None


def _not_ready(resource: Resource, row: Row) -> Verdict:
    replica = row.replica
    if replica.failed and replica.failures:
        return wait.ending_of(resource, replica.site, replica.failures[0])
    if not replica.host:
        return None
    if replica.role == values.STOPPED:
        return Wait(f"starting {resource.id}")
    return wait.for_role(resource, replica)
