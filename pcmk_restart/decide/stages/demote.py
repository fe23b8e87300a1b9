"""The first half of a handover: the primary is demoted, and no replica is promoted until it has every write.

A position that is read before the demote proves nothing, since the primary still takes writes. By itself,
Pacemaker promotes as soon as the demote and its notifications have ended, even if they have timed out.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...formats import ids
from ...formats.values import STOPPED, UNPROMOTED
from ...model.edits import Edit
from ...model.verdicts import Verdict, Wait
from ..restart import handover
from ..step import Phase, Question, Stage, StepContext, Topic


class Demote(Stage):
    """It does nothing for an agent whose module cannot compare positions."""

    phase = Phase.MOVE

    def edits(self, context: StepContext) -> Sequence[Edit]:
        compared = handover.with_positions(context.before, context.step)
        own = (edit for resource, _ in compared for edit in handover.without_primary(resource))
        return (*own, *handover.early_pins(context.request, context.step)) if compared else ()

    def announcement(self, context: StepContext) -> str | None:
        names = dict.fromkeys(edit.target for edit in self.edits(context) if edit.kind == ids.DEMOTE)
        return f"stopping the writes to {', '.join(names)}"

    def verdict(self, context: StepContext) -> Verdict:
        for earlier, _ in handover.with_positions(context.before, context.step):
            for resource in context.now.among([earlier.id]):
                if any(replica.role not in (UNPROMOTED, STOPPED) for replica in resource.replicas):
                    return Wait("demoting")
        return None

    def questions(self, context: StepContext) -> Sequence[Question]:
        compared = handover.with_positions(context.before, context.step)
        return [Question(Topic.LAST_WRITE, resource.id, edit.nodes) for resource, edit in compared]
