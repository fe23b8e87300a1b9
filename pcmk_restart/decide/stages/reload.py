"""A running replica takes new parameters or reads its files again, in place of a restart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...formats import ids
from ...formats.crm_mon import Failure
from ...model.records import Note
from ...model.starts import FilesRead
from ...model.verdicts import Verdict, Wait
from ...simulate import transition
from ..step import Phase, Question, Stage, StepContext, Topic
from .stop import failures_to_clean


class ReloadParameters(Stage):
    """Deleting a running replica's overrides gives it the new parameters, which its agent reloads."""

    phase = Phase.START

    def cleaned(self, context: StepContext) -> Sequence[Failure]:
        return failures_to_clean(context)

    def ended_overrides(self, context: StepContext) -> Sequence[str]:
        cib, name = context.now.known_cib, context.request.resource
        return [override for host in context.step.hosts for override in cib.overrides_of(ids.OLD, name, host)]

    def announcement(self, context: StepContext) -> str | None:
        return "reloading" + "".join(f"; will also {effect}" for effect in context.step.collateral)

    def verdict(self, context: StepContext) -> Verdict:
        name = context.request.resource
        is_due = context.now.in_flight(name) or transition.hosts(context.planned(), name)
        return Wait("reloading") if is_due else None


class ReloadFiles(Stage):
    """The service is told to read its files again, by a signal or a command."""

    phase = Phase.START
    acts_by_question = True

    def noted(self, context: StepContext, host: str, note: Note, cycle: str) -> Note:
        """Pacemaker's history does not show it, so whoever has hashed those files is told."""
        starts = {paths: FilesRead.load(text).reloaded().dump() for paths, text in note.starts.items()}
        return replace(note, starts=starts)

    def announcement(self, context: StepContext) -> str | None:
        return "reloading"

    def questions(self, context: StepContext) -> Sequence[Question]:
        return [Question(Topic.RELOAD, context.request.resource, context.step.hosts)]
