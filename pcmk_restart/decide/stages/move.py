"""Primaries and traffic leave a step's hosts while all there still serves, and return if that fails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...agents.base import ELECTED_SCORE, Setup
from ...cib import SCORE
from ...formats import Element
from ...formats.values import STOPPED, UNPROMOTED
from ...model.edits import Call, Edit
from ...model.progress import Mechanism
from ...model.verdicts import PutBack, Undone, Verdict, Wait
from ...simulate import cib_copy
from ..restart import handover, moves
from ..safety import guards, losses
from ..step import Phase, Question, Stage, Step, StepContext, Topic, Watch
from .check import about_candidates
from .demote import Demote


class _Move(Stage):
    """A stage that may move a primary. Where the agent scores no replica, it gives the candidate a score.

    That score does not expire. It is given once the old primary is demoted and the candidate has every write,
    so whatever becomes of the run, it is the score of the next primary.
    """

    phase = Phase.MOVE

    def calls(self, context: StepContext) -> Sequence[Call]:
        calls = []
        for resource, candidate in handover.unscored_candidates(context.before, context.step):
            setup = Setup(resource, context.before.cib)
            calls.append(Call("score", setup.node_name(candidate), setup.primitive))
            # While there was no primary, the agent may have elected another.
            rivals = (r for now in context.now.among([resource.id]) for r in now.replicas if r.score)
            calls += [
                Call("unscore", setup.node_name(rival), setup.primitive)
                for rival in rivals
                if rival.host != candidate.host
            ]
        return calls

    def pretend(self, context: StepContext, root: Element) -> None:
        for resource, candidate in handover.unscored_candidates(context.before, context.step):
            setup = Setup(resource, context.before.cib)
            scores: dict[str, str | None] = {setup.node_name(old): None for old in resource.primaries}
            scores[setup.node_name(candidate)] = str(ELECTED_SCORE)
            for node, score in scores.items():
                is_guest = node in context.before.guests
                cib_copy.set_attributes(root, node, {SCORE + setup.primitive: score}, remote=is_guest)


class MoveAway(_Move):
    def edits(self, context: StepContext) -> Sequence[Edit]:
        step = context.step
        if not step.moves:
            return ()
        pins = handover.early_pins(context.request, step)
        return (
            *step.moves,
            *handover.bans_of_old_primaries(context.before, step),
            *pins,
            *moves.against_dragging(context),
        )

    def announcement(self, context: StepContext) -> str | None:
        return f"first moving {_what_moves(context.step)} away" if context.step.moves else None

    def verdict(self, context: StepContext) -> Verdict:
        step = context.step
        for name in step.switched:
            if waiting := _handover(context, name):
                return waiting
        for name in step.moved:
            resource = context.now.resources.get(name)
            if resource and set(resource.hosts) & set(step.hosts):
                return Wait(f"moving {name} away")
        followers = {*step.moved, *step.disturbed} - {*context.request.named, *step.switched}
        return losses.not_back(context, followers)

    def questions(self, context: StepContext) -> Sequence[Question]:
        if not context.step.moves:
            return ()
        peers_again = (question._replace(again=True) for question in context.about_taken(Topic.PEERS))
        return [*about_new_primaries(context), *_about_arrivals(context), *peers_again]

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        for name in context.step.switched:
            now, earlier = context.now.resources[name], context.before.resources[name]
            if len(now.primaries) < len(earlier.primaries) or now.primaries == earlier.primaries:
                return guards.no_candidate(earlier, context)
        return losses.stranded(context, *guards.in_place(context)) or super().hopeless(context, waiting)

    def undo(self, context: StepContext) -> Step | None:
        return _step_back(context, self.way_back(context))

    def way_back(self, context: StepContext) -> list[Edit]:
        """Return the edits that bring back what this stage has moved."""
        return moves.back(context.before, context.now, context.step)


class DemoteFirst(Demote):
    """If a candidate does not catch up, the old primary takes writes again."""

    def undo(self, context: StepContext) -> Step | None:
        return _step_back(context, moves.back(context.before, context.now, context.step))


def _step_back(context: StepContext, back: Sequence[Edit]) -> Step | None:
    step = Step(
        Mechanism.UNDO, (_CheckOldPrimary(), Demote(), MoveBack()), (), context.step.hosts, tuple(back)
    )
    return replace(step, undoes=put_back_by(step)) if back else None


def put_back_by(way_back: Step) -> tuple[Undone, ...]:
    """Return the primaries and the services that a way back returns to its hosts."""
    home = way_back.hosts[0]
    primaries = (Undone(PutBack.PRIMARY, name, home) for name in way_back.switched)
    return *primaries, *(Undone(PutBack.MOVE, name, home) for name in way_back.moved)


def _what_moves(step: Step) -> str:
    return ", ".join((*(f"the primary of {name}" for name in step.switched), *step.moved))


class _CheckOldPrimary(Stage):
    """The new primary may have taken writes, and going back must not lose them."""

    phase = Phase.CHECK

    def questions(self, context: StepContext) -> Sequence[Question]:
        resources = context.now.resources
        return [question for question in about_candidates(context) if resources[question.resource].primaries]


class MoveBack(_Move):
    """Done when all that had left the step's hosts serves there again."""

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return context.step.moves

    def announcement(self, context: StepContext) -> str | None:
        return f"moving {_what_moves(context.step)} back"

    def verdict(self, context: StepContext) -> Verdict:
        step = context.step
        for resource in context.now.among((*step.switched, *step.moved)):
            wanted = resource.primaries if resource.id in step.switched else resource.replicas
            if not any(replica.ready and replica.host in step.hosts for replica in wanted):
                return Wait(f"moving {resource.id} back")
            if any(action.resource in context.now.dependents(resource.id) for action in context.planned()):
                return Wait(f"waiting for what depends on {resource.id}")
        return None


def about_new_primaries(context: StepContext) -> list[Question]:
    """A replica can be promoted before it takes writes, so each new primary is verified."""
    switched = context.now.among(context.step.switched)
    return [
        Question(
            Topic.VERIFY,
            resource.id,
            tuple(replica.host or "" for replica in resource.primaries),
            watch=Watch.ROLE,
        )
        for resource in switched
    ]


def _about_arrivals(context: StepContext) -> list[Question]:
    moved = context.now.among(context.step.moved)
    return [Question(Topic.VERIFY, resource.id, resource.hosts) for resource in moved]


def _handover(context: StepContext, name: str) -> Wait | None:
    """Return what a switchover is still waiting for."""
    resource = context.now.resources.get(name)
    if resource is None:
        return None
    here = (replica for replica in resource.replicas if replica.host in context.step.hosts)
    if any(replica.role not in (UNPROMOTED, STOPPED) for replica in here):
        return Wait("demoting")
    if len(resource.primaries) < len(context.before.resources[name].primaries):
        return Wait("waiting for another replica to be promoted", idle=True)
    return None
