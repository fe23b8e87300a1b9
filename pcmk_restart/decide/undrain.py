"""An undrain: one step that ends a node's standby, and waits until all serves there and everywhere else."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .. import wait
from ..classify import blockers, states
from ..classify.states import Row, State
from ..formats import values
from ..model.edits import Call
from ..model.progress import Mechanism
from ..model.request import Request
from ..model.snapshot import Resource, Snapshot
from ..model.verdicts import End, Verdict, Wait, failed
from ..reasons import Outcome, Reason
from ..simulate import transition
from . import gate
from .drain import is_in_standby
from .procedure import Procedure, Situation
from .step import Phase, Question, Stage, Step, StepContext, Topic


@dataclass(frozen=True)
class Undrain(Procedure):
    node: str

    def blocker(self, snapshot: Snapshot, request: Request) -> Verdict:
        return blockers.of_cluster(snapshot)

    def delay(self, situation: Situation) -> Verdict:
        return None

    def next_step(self, situation: Situation) -> Step | None:
        if situation.progress.made:
            return None
        # With the standby ended already, as after an undrain that failed, all is still verified.
        is_off = is_in_standby(situation.snapshot, self.node)
        mechanism = Mechanism.RESUME if is_off else Mechanism.VERIFY
        everything = dict.fromkeys(situation.snapshot.resources, frozenset[str]())
        return Step(mechanism, (Resume(), AllServes()), (), (self.node,), taken=everything, writes=is_off)

    def conclusion(self, situation: Situation) -> Wait | End:
        outcome = Outcome.READY if Mechanism.RESUME in situation.progress.made else Outcome.UNCHANGED
        return End(outcome, None, f"{self.node} is back, and all serves.")

    def without_steps(self, situation: Situation) -> Wait | End:
        return End(Outcome.UNCHANGED, None, f"{self.node} is not in standby.")

    def summary(self, request: Request, steps: Sequence[Step]) -> str:
        return f"Would end the standby of {self.node}, and wait until all serves."

    def trouble(self, context: StepContext) -> Verdict:
        return blockers.of_cluster(context.now)


class Resume(Stage):
    """Done when all that belongs on the node serves there, and Pacemaker has nothing more to move."""

    phase = Phase.START

    def calls(self, context: StepContext) -> Sequence[Call]:
        return [Call(action, context.step.hosts[0]) for action in ("unstandby", "unstandby-until-reboot")]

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
        return [Question(topic, name, hosts) for topic in (Topic.VERIFY, Topic.AFTER_HOOK) for name in here]


class AllServes(Stage):
    """Apart from Resume, so that a fault elsewhere does not keep the agents from their work on the node."""

    phase = Phase.VERIFY

    def verdict(self, context: StepContext) -> Verdict:
        verdict = _once_settled(context, _lacking_elsewhere)
        if isinstance(verdict, End):
            return replace(
                verdict, message=f"{context.step.hosts[0]} is back, but not all serves. {verdict.message}"
            )
        return verdict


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
    lost = next((node for node in resource.absent if not is_in_standby(context.now, node.name)), None)
    if down and lost:
        return failed(
            Reason.NODE_UNAVAILABLE,
            f"{resource.id} lacks a replica, and {lost.name} is {lost.condition}.",
            "Bring that node back, or put it in standby if it is to stay away.",
        )
    lacks_primary = resource.has_primary and resource.hosts and not resource.primaries
    if lacks_primary or gate.is_worse(resource, context.before.resources.get(resource.id, resource)):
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
