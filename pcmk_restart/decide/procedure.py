"""A command's own part: which steps it takes, and when it is done. The driver does the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from .. import wait
from ..classify import blockers, states
from ..formats import values
from ..model.progress import Progress
from ..model.records import Note
from ..model.request import Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End, Verdict, Wait, failed, refused
from ..reasons import Reason
from ..simulate import cib_copy, transition
from ..simulate.transition import Actions
from .dry_run import DryRun
from .step import Phase, Step, StepContext

_IDLE_UNDER_ACLS = 8.0  # seconds


@dataclass(frozen=True)
class Situation:
    """What a procedure decides on, in the cluster or in a copy of it."""

    snapshot: Snapshot
    request: Request
    progress: Progress
    planned: Callable[[], Actions] = tuple  # what Pacemaker is about to do

    @property
    def resource(self) -> Resource:
        return self.snapshot.resources[self.request.resource]

    @cached_property
    def table(self) -> states.Table:
        return states.table(self.snapshot, self.request, self.progress)


class Procedure(ABC):
    """The driver asks these in their order, on each snapshot between two steps."""

    restarts = False  # its steps restart replicas, so its journal lets `recover` carry on

    def blocker(self, snapshot: Snapshot, request: Request) -> Verdict:
        """Return what forbids any work."""
        return blockers.of_resource(snapshot, request)

    def delay(self, situation: Situation) -> Verdict:
        """Return why no step can be chosen yet."""
        return pacemaker_at_work(situation, situation.resource)

    @abstractmethod
    def next_step(self, situation: Situation) -> Step | None:
        """Return the next step, or None if there is no more to take."""

    def objection(self, situation: Situation, dry_run: DryRun) -> Verdict:
        """Return what speaks against the step's dry run, besides what holds for every command."""
        return None

    def notes(self, situation: Situation, dry_run: DryRun) -> list[str]:
        """Return what the operator should know about the step, besides what holds for every command."""
        return []

    @abstractmethod
    def conclusion(self, situation: Situation) -> Wait | End:
        """Return how the run ends, now that there is no step to take."""

    def without_steps(self, situation: Situation) -> Wait | End:
        """Return the end of a plan that has no step."""
        return self.conclusion(situation)

    @abstractmethod
    def summary(self, request: Request, steps: Sequence[Step]) -> str:
        """Return the first line of a plan."""

    def noted(self, note: Note) -> Note:
        """Return a replica's note as it is to be written with the step that restarts it."""
        return note

    def given_up(self, step: Step) -> Sequence[Replica]:
        """Return those of the replicas that the step stops whose death would not change its course."""
        return [replica for replica in step.replicas if not replica.ready]

    def trouble(self, context: StepContext) -> Verdict:
        """Return what ends a step in flight or holds it up, whatever its stage."""
        now, name, step = context.now, context.request.resource, context.step
        given_up = self.given_up(step) if step.has(Phase.STOP) else ()
        if name in now.resources and (
            failure := wait.new_failure(now, context.before, name, step.replicas, given_up)
        ):
            return failure
        return self.blocker(now, context.request) or _lost_host(context) or lost_target(context)


def pacemaker_at_work(situation: Situation, resource: Resource) -> Verdict:
    """Return what Pacemaker is doing to the resource, or is about to. No step begins meanwhile."""
    if busy := next((replica for replica in resource.replicas if replica.busy), None):
        return Wait(f"the replica on {busy.host} is {busy.role.lower()}")
    planned = [action for action in situation.planned() if action.resource == resource.id]
    is_leaving = set(resource.hosts) <= transition.hosts(planned, resource.id, "stop")
    is_arriving = transition.hosts(planned, resource.id, "start", "migrate_to")
    if resource.state == "ready" and is_leaving and not is_arriving:
        message = f"Pacemaker is about to stop {resource.id} for good."
        return wait.stays_down(refused(Reason.WOULD_NOT_RETURN, message), resource)
    if planned:
        waiting = Wait(str(min(planned, key=lambda action: action.operation != "stop")))
        return _unless_hidden(waiting, situation.snapshot, resource)
    return Wait("Pacemaker is probing it") if situation.snapshot.in_flight(resource.id) else None


def lost_target(context: StepContext) -> End | None:
    """Return a failure if what the step has moved is down with a lost node, since our edits keep it down."""
    now, step = context.now, context.step
    were_up = {node.name for node in context.before.hosts if node.available} - set(step.hosts)
    lost = next((node for node in now.hosts if node.name in were_up and node.state == "offline"), None)
    for resource in now.among((*step.switched, *step.moved)):
        is_served = resource.primaries if resource.id in step.switched else resource.serving
        if lost and not is_served:
            message = f"{lost.name} went offline while {resource.id} was kept off {', '.join(step.hosts)}."
            return failed(Reason.NODE_UNAVAILABLE, message, "Bring the node back, then run this again.")
    return None


def _unless_hidden(waiting: Wait, snapshot: Snapshot, resource: Resource) -> Wait:
    """If an ACL hides a parameter, our copy of the CIB calls for a restart that Pacemaker never begins."""
    has_acls = values.boolean(snapshot.properties.get("enable-acl"))
    if not has_acls or not snapshot.cib or cib_copy.has_pending(snapshot.cib.root):
        return waiting
    refusal = refused(
        Reason.NO_PRIVILEGES,
        f"By the CIB that this user may read, Pacemaker should act on {resource.id}, but it does not. "
        "An ACL hides a part of the resource, such as a parameter.",
        "Run this as root, or as a user who may read all of it.",
    )
    return replace(waiting, ending=refusal, patience=_IDLE_UNDER_ACLS)


def _lost_host(context: StepContext) -> End | None:
    """Return a failure if a replica's node has gone. The only instance starts on another node instead."""
    sites = {replica.site for replica in context.step.replicas}
    lost = next((node for node in context.now.hosts if node.name in sites and not node.available), None)
    if lost is None or context.resource.single:
        return None
    message = f"{lost.name} is now {lost.condition}, so {context.resource.id} cannot come back there."
    return failed(Reason.NODE_UNAVAILABLE, message, "Bring the node back, then run this again.")
