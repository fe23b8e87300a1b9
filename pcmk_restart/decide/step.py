"""A step, and the stages that it goes through. The plan and the run walk the same stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ..formats import ids
from ..formats.crm_mon import Failure
from ..model import edits
from ..model.edits import Call, Change, Edit
from ..model.request import Progress, Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End, Verdict, Wait
from ..reasons import Outcome, Reason
from ..simulate import cib_copy
from ..simulate.transition import Actions, Collateral

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

# What a result calls a step.
BAN = "ban"
CLEANUP = "cleanup"  # its replicas run nowhere, and only their failures keep them so
SWITCHOVER = "switchover"
RELOAD = "reload"
STANDBY, RESUME = "standby", "resume"
PROVE = "prove"  # in no result: others have restarted its replicas, which are yet to be seen serving

# What a stage can ask of the world outside Pacemaker.
CONFIG, SAFE, FIT, BEFORE, DEBTS, READY, AFTER = "config", "safe", "fit", "before", "debts", "ready", "after"
REREAD = "reread"


@dataclass(frozen=True)
class Step:
    mechanism: str
    stages: tuple[Stage, ...]
    replicas: tuple[Replica, ...]
    hosts: tuple[str, ...]
    moves: tuple[Edit, ...] = ()  # they take primaries and traffic off its hosts
    pins: tuple[Edit, ...] = ()  # they keep in place what has no need to move
    # A rehearsal fills in the rest.
    taken: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by resource: where it stops serving
    collateral: tuple[Collateral, ...] = ()
    notes: tuple[str, ...] = ()
    writes: bool = True  # if not, it needs no lease

    @property
    def switched(self) -> list[str]:
        """The resources whose primary it moves."""
        return [edit.target for edit in self.moves if edit.kind == ids.DEMOTE]

    @property
    def vacated(self) -> tuple[str, ...]:
        """The hosts that its replicas do not come back to."""
        return self.hosts if self.mechanism == STANDBY else ()

    @property
    def disturbed(self) -> list[str]:
        return sorted({*self.taken, *(each.resource for each in self.collateral)})


class Question(NamedTuple):
    topic: str
    resource: str
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class StepContext:
    """What a stage is judged on, in the cluster or in a copy of it."""

    now: Snapshot
    before: Snapshot  # when the step was decided
    step: Step
    request: Request
    progress: Progress
    planned: Callable[[], Actions] = tuple  # what Pacemaker is about to do

    @property
    def resource(self) -> Resource:
        return self.now.resources[self.request.resource]

    @property
    def earlier(self) -> Resource:
        return self.before.resources[self.request.resource]


class Stage:
    """By default a stage writes nothing new, is done at once, and asks nothing."""

    def edits(self, context: StepContext) -> Sequence[Edit]:
        """All that is to be in force during it. Whatever else the step has written is taken out."""
        return ()

    def unmarked(self, context: StepContext) -> Sequence[str]:
        """The ids of the marks that go with this write."""
        return ()

    def cleaned(self, context: StepContext) -> Sequence[Failure]:
        """The failures that Pacemaker is to forget after this write."""
        return ()

    def calls(self, context: StepContext) -> Sequence[Call]:
        # On a host, cleaning up the whole resource touches only what has failed there.
        name, guests = context.request.resource, context.before.guests
        places = ((f.node, f.resource if f.node in guests else name) for f in self.cleaned(context))
        return [Call("cleanup", *place) for place in dict.fromkeys(places)]

    def pretend(self, context: StepContext, root: Element) -> None:
        """On a copy of the CIB, what its calls do."""
        cib_copy.forget(root, self.cleaned(context))

    def objection(self, context: StepContext) -> Verdict:
        """Asked just before it writes."""
        return None

    def verdict(self, context: StepContext) -> Verdict:
        """None once it is done."""
        return None

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        """What it means if Pacemaker has nothing left to do, and the stage is not done."""
        return End(
            Outcome.REFUSED,
            Reason.WOULD_NOT_RETURN,
            f"{context.request.resource} would not get past: {waiting.why}.",
        )

    def questions(self, context: StepContext) -> Sequence[Question]:
        """Once it is done, these must all be answered well."""
        return ()

    def change(self, context: StepContext, end: str) -> Change:
        """What is left to write. `end` is when new edits are to expire."""
        cib, owner = context.now.cib, context.request.resource
        assert cib
        wanted = {edit.id(owner): edit for edit in self.edits(context)}
        present = context.now.edits(owner, *ids.DATED)
        new = (edit for name, edit in wanted.items() if name not in present)
        return Change(
            put=tuple(edits.constraint(cib, owner, edit, end) for edit in new),
            remove=edits.lifted(ids.shortened(present - set(wanted), wanted))
            + edits.in_resources(self.unmarked(context)),
        )
