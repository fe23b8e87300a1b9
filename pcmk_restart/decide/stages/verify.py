"""The step's replicas have their roles, their dependents are back, and all of them pass the checks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ... import wait
from ...classify import states
from ...classify.states import State
from ...model.edits import Edit
from ...model.verdicts import End, Verdict, Wait, failed
from ...reasons import Reason
from ..checks import monitor
from ..restart import moves
from ..safety import losses
from ..step import Phase, Question, Stage, StepContext, Topic, Watch
from .demote import about_failbacks
from .start import have_started


@dataclass(frozen=True)
class Verify(Stage):
    has_canary: bool
    phase = Phase.VERIFY

    def edits(self, context: StepContext) -> Sequence[Edit]:
        """Nothing stays that would keep the replica from failing over, or a peer from being promoted."""
        pins = (pin for pin in context.step.pins if pin.target != context.request.resource)
        return *context.step.moves, *pins, *moves.against_dragging(context)

    def verdict(self, context: StepContext) -> Verdict:
        resource = context.resource
        if not have_started(context):
            return Wait("starting")
        if late := next((replica for replica in context.arrived if not replica.ready), None):
            return wait.for_role(resource, late)
        if any(
            monitor.is_first_run_pending(context.now, context.before, resource, r) for r in context.arrived
        ):
            return Wait("waiting for its first monitor", idle=True)
        if resource.has_primary and not resource.primaries and _is_primary_due(context):
            return Wait("waiting for a replica to be promoted", idle=True)
        return losses.not_back(context, set(context.step.disturbed) - {resource.id})

    def questions(self, context: StepContext) -> Sequence[Question]:
        name, hosts = context.request.resource, tuple(replica.host or "" for replica in context.arrived)
        watch = Watch.CANARY if self.has_canary and _is_first_of_several(context) else Watch.START
        own = Question(Topic.VERIFY, name, hosts, watch=watch)
        return [
            own,
            *(question for question in about_returned(context) if question.resource != name),
            *about_failbacks(context),
        ]

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        """The scheduler cannot foresee what an agent has yet to say. What stays down shows at the end."""
        return None

    def stalled(self, context: StepContext, what: str) -> End:
        return wait.stays_down(failed(Reason.STOPPED, what), context.resource)


class Recheck(Stage):
    """A replica that passed its checks may have died while the others restarted."""

    phase = Phase.VERIFY

    def questions(self, context: StepContext) -> Sequence[Question]:
        return [Question(Topic.RECHECK, context.request.resource, context.step.hosts)]


def about_returned(context: StepContext) -> list[Question]:
    """Return a question about each resource that the step took down, wherever it has come back."""
    questions = []
    for question in context.about_taken(Topic.VERIFY):
        resource = context.now.resources.get(question.resource)
        if resource and question.resource not in context.step.moved:  # those were verified on arrival
            questions.append(question._replace(hosts=resource.hosts) if resource.single else question)
    return questions


def _is_first_of_several(context: StepContext) -> bool:
    stale = states.table(context.now, context.request, context.progress).replicas(State.STALE)
    return not context.progress.done and any(replica.host not in context.step.hosts for replica in stale)


def _is_primary_due(context: StepContext) -> bool:
    """If peers served without a primary, none is awaited before the last replica has restarted."""
    running = (replica for replica in context.resource.on(context.request.hosts) if replica.host)
    is_last = all(context.progress.has_restarted(context.request, replica) for replica in running)
    return bool(context.earlier.primaries) or not context.earlier.serving or is_last
