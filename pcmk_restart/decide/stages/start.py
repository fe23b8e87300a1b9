"""The ban is lifted, and the step's replicas start where they ran."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ... import wait
from ...formats import Element, ids
from ...formats.values import UNPROMOTED
from ...model.edits import Edit
from ...model.records import Note
from ...model.verdicts import End, Verdict, Wait, failed, refused
from ...reasons import Reason
from ...simulate import cib_copy
from .. import leftovers
from ..restart import moves
from ..step import Phase, Stage, StepContext


class Start(Stage):
    phase = Phase.START
    starts_replicas = True

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return until_started(context)

    def ended_overrides(self, context: StepContext) -> Sequence[str]:
        return leftovers.idle_overrides(context.now, context.request.resource)

    def noted(self, context: StepContext, host: str, note: Note, cycle: str) -> Note:
        """A promote will hide this start from the runs that wait for their turn, so tell them of it."""
        resource = context.resource
        is_hidden = resource.mode == "promotable" and not resource.is_bundle
        return replace(note, cycle=cycle) if is_hidden and host not in resource.hosts else note

    def pretend(self, context: StepContext, root: Element) -> None:
        """A guest forgets its failures when it stops."""
        cib_copy.forget(root, (f for r in context.step.replicas for f in r.failures if f.node == r.guest))

    def verdict(self, context: StepContext) -> Verdict:
        return None if have_started(context) else Wait("starting")

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        message = f"Pacemaker would not start {context.earlier.id} again on {', '.join(context.step.hosts)}."
        return wait.stays_down(refused(Reason.WOULD_NOT_RETURN, message), context.earlier)

    def stalled(self, context: StepContext, what: str) -> End:
        return wait.stays_down(failed(Reason.STOPPED, what), context.resource)


def have_started(context: StepContext) -> bool:
    """Whether the step's replicas all run, even if they have yet to catch up or to be promoted."""
    arrived = context.arrived
    are_up = all(r.ready or r.lag or r.role in (UNPROMOTED, "Promoting") for r in arrived)
    return are_up and len(arrived) >= len(context.step.replicas)


def until_started(context: StepContext) -> Sequence[Edit]:
    """Return the edits that are in force from the stop of the step's replicas until their start."""
    step, nodes = context.step, context.now.nodes
    if not all(nodes[host].available for host in step.hosts if host in nodes):
        return *step.moves, *step.pins  # nothing may keep it from a node that is still there
    return *step.moves, *step.pins, *moves.home_pins(context), *_no_other_primary(context)


def _no_other_primary(context: StepContext) -> list[Edit]:
    """Return what keeps the peers unpromoted while the primary restarts in place."""
    resource = context.earlier
    is_in_place = resource.has_primary and context.request.options.primary == "in-place"
    if not is_in_place or not any(replica.host in context.step.hosts for replica in resource.primaries):
        return []
    nodes = (name for replica in resource.primaries for name in (replica.host, replica.guest) if name)
    return [Edit(ids.DEMOTE, resource.id, tuple(nodes))]
