"""The first half of a handover: the primary is demoted, and no replica is promoted until it has every write.

A position that is read before the demote proves nothing, since the primary still takes writes. By itself,
Pacemaker promotes as soon as the demote and its notifications have ended, even if they have timed out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ... import agents
from ...formats import ids
from ...formats.values import STOPPED, UNPROMOTED
from ...model.edits import Edit
from ...model.snapshot import Resource
from ...model.verdicts import Verdict, Wait
from ..restart import handover
from ..step import Phase, Question, Stage, Step, StepContext, Topic


class Demote(Stage):
    """It does nothing for an agent whose module cannot compare positions."""

    phase = Phase.MOVE

    def handovers(self, context: StepContext) -> list[tuple[Resource, Edit]]:
        return handover.with_positions(context.before, context.step)

    def edits(self, context: StepContext) -> Sequence[Edit]:
        own = [edit for resource, _ in self.handovers(context) for edit in handover.without_primary(resource)]
        return [*own, *handover.early_pins(context.request, context.step)] if own else ()

    def announcement(self, context: StepContext) -> str | None:
        return f"stopping the writes to {', '.join(resource.id for resource, _ in self.handovers(context))}"

    def must_finish(self, context: StepContext) -> bool:
        """Pacemaker would skip the demote, and then take the read-only primary for failed."""
        return any(agents.for_resource(each).demote_must_finish for each in self._undemoted(context))

    def verdict(self, context: StepContext) -> Verdict:
        return Wait("demoting", excused=self.must_finish(context)) if self._undemoted(context) else None

    def questions(self, context: StepContext) -> Sequence[Question]:
        return [Question(Topic.LAST_WRITE, edit.target, edit.nodes) for _, edit in self.handovers(context)]

    def _undemoted(self, context: StepContext) -> list[Resource]:
        resources = context.now.among(resource.id for resource, _ in self.handovers(context))
        return [each for each in resources if {r.role for r in each.replicas} - {UNPROMOTED, STOPPED}]


@dataclass(frozen=True)
class DemoteBeforeFailback(Demote):
    """The same for a primary that the operator's preference is about to move, as the dry run has foreseen."""

    follows: Stage  # whose edits stay, and whose way back is taken
    phase = Phase.VERIFY
    defers_a_move = True

    def handovers(self, context: StepContext) -> list[tuple[Resource, Edit]]:
        return handover.failbacks_with_positions(context.before, context.step)

    def edits(self, context: StepContext) -> Sequence[Edit]:
        own = (
            edit
            for resource, _ in self.handovers(context)
            for edit in handover.without_primary(resource)
            if edit.kind == ids.DEMOTE
            or resource.id not in context.step.switched  # else the primary has moved
        )
        return [*self.follows.edits(context), *own]

    def undo(self, context: StepContext) -> Step | None:
        return self.follows.undo(context)


def about_failbacks(context: StepContext) -> list[Question]:
    """Return the questions that come before that stage."""
    found = handover.failbacks_with_positions(context.before, context.step)
    return [Question(Topic.CANDIDATE, edit.target, edit.nodes) for _, edit in found]
