"""A step, and what each of its stages must say about itself. The dry run and the run walk the same stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from ..formats import Element, ids
from ..formats.crm_mon import Failure
from ..model import edits
from ..model.edits import Call, Change, Edit
from ..model.progress import Mechanism, Progress
from ..model.records import Note
from ..model.request import Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End, Undone, Verdict, Wait, failed, refused
from ..reasons import Reason
from ..simulate import cib_copy
from ..simulate.transition import Actions, Collateral


@dataclass(frozen=True)
class Step:
    mechanism: Mechanism
    stages: tuple[Stage, ...]
    replicas: tuple[Replica, ...]
    hosts: tuple[str, ...]
    moves: tuple[Edit, ...] = ()  # they take primaries and traffic off its hosts
    pins: tuple[Edit, ...] = ()  # they keep in place what has no need to move
    stays_down: tuple[str, ...] = ()  # what can run only on the host that it vacates, or is meant to stop
    undoes: tuple[Undone, ...] = ()  # for the step that takes back a failed one
    # A dry run fills in the next eight.
    taken: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by resource: where it stops serving
    started: Mapping[str, frozenset[str]] = field(default_factory=dict)  # and where it starts
    collateral: tuple[Collateral, ...] = ()
    migrated: tuple[str, ...] = ()  # the resources that move by live migration
    spared: frozenset[tuple[str, ...]] = frozenset()  # the units of replicas that stay beside one that goes
    # What Pacemaker moves again once our constraints are lifted, each with the hosts that it goes to.
    failbacks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    relocations: tuple[Relocation, ...] = ()
    notes: tuple[str, ...] = ()
    writes: bool = True  # if not, it only verifies, and needs neither a lease nor a dry run

    @property
    def switched(self) -> list[str]:
        """The resources whose primary it moves."""
        return list(dict.fromkeys(edit.target for edit in self.moves if edit.kind == ids.DEMOTE))

    @property
    def moved(self) -> list[str]:
        """The resources that it moves whole, such as an address."""
        return list(dict.fromkeys(edit.target for edit in self.moves if edit.target not in self.switched))

    @property
    def vacated(self) -> tuple[str, ...]:
        """The hosts that its replicas do not come back to."""
        return self.hosts if self.mechanism is Mechanism.STANDBY else ()

    @property
    def is_for_node(self) -> bool:
        """Whether its subject is no resource. Resources are then meant to change places."""
        return self.mechanism in (Mechanism.STANDBY, Mechanism.RESUME, Mechanism.PUSH)

    @property
    def retired(self) -> tuple[str, ...]:
        """The resources that the operator means to stop. No budget and no guard applies to them."""
        return self.stays_down if self.mechanism is Mechanism.PUSH else ()

    @property
    def disturbed(self) -> list[str]:
        return sorted({*self.taken, *(effect.resource for effect in self.collateral)})

    def takes(self, resource: Resource) -> list[Replica]:
        """Return the resource's replicas that stop serving."""
        hosts = self.taken.get(resource.id, ())
        return [r for r in resource.replicas if r.site in hosts and r.units not in self.spared]

    def has(self, phase: Phase) -> bool:
        return any(stage.phase is phase for stage in self.stages)


class Relocation(NamedTuple):
    """What a step does to one replica, or to a primary's role."""

    resource: str
    source: str | None
    target: str | None  # None if it stays stopped
    interrupts: bool  # its clients have no other meanwhile


class Phase(IntEnum):
    """The part of a step that a stage belongs to, in their order."""

    TEST = auto()  # of the configuration. The tests for all steps are made before the first
    CHECK = auto()
    MOVE = auto()
    STOP = auto()
    CLEAN_UP = auto()
    START = auto()
    VERIFY = auto()
    RELEASE = auto()


class Topic(Enum):
    """What a stage can ask of the world outside Pacemaker. engine/checks/ has the answers."""

    CONFIG = auto()  # is the configuration that a start will read valid? Asked once in a run
    PEERS = auto()  # can the other replicas carry the load, and does nothing live only on these?
    TARGET = auto()  # do these replicas serve, so that traffic may move to them?
    CANDIDATE = auto()  # do these replicas have the primary's data?
    LAST_WRITE = auto()  # and now that it is demoted, all that it has acknowledged?
    BEFORE_HOOK = auto()
    RECORD = auto()  # note what must be there again afterwards: ports that answer, members of queues
    RELOAD = auto()  # have the service read its files again
    VERIFY = auto()  # do these replicas serve, and stay up?
    RECHECK = auto()  # do they still?
    AFTER_HOOK = auto()


EVIDENCE = (Topic.PEERS, Topic.TARGET, Topic.CANDIDATE)  # their answers go out of date


class Watch(Enum):
    """Why a replica is verified, which decides for how long it is watched by default."""

    ROLE = auto()  # it has only changed its role, or its primary
    START = auto()
    CANARY = auto()  # its start is the first of several


class Question(NamedTuple):
    topic: Topic
    resource: str
    hosts: tuple[str, ...]
    again: bool = False  # it was asked earlier in the step, and time has passed
    watch: Watch = Watch.START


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

    @property
    def arrived(self) -> list[Replica]:
        """The step's replicas as they are now. One that had no host, or has lost it, may be on another."""
        if not self.step.replicas or not self.request.resource_in(self.now):
            return []
        replicas = self.resource.replicas
        here = [replica for replica in replicas if replica.host in self.step.hosts]
        if not all(replica.host for replica in replicas) and len(here) >= len(self.step.replicas):
            return here
        untouched = {replica.host for replica in self.earlier.replicas} - set(self.step.hosts)
        return [replica for replica in replicas if replica.host and replica.host not in untouched]

    def about_taken(self, topic: Topic) -> list[Question]:
        """Return a question about each resource that stops serving somewhere in this step."""
        return [
            Question(topic, name, tuple(sorted(hosts)))
            for name, hosts in self.step.taken.items()
            if hosts and name not in self.step.retired
        ]


class Stage:
    """By default a stage writes nothing new, is done at once, and asks nothing."""

    phase: Phase
    acts_by_question = False  # it changes the service with no edit, so the journal is written all the same
    defers_a_move = False  # merely to lift its edits would let services move to where they are unproven
    lets_fail_back = False  # it lifts our constraints, so that the operator's preferences count again
    starts_replicas = False  # so their containers have logs to follow

    def edits(self, context: StepContext) -> Sequence[Edit]:
        """Return all that is to be in force during it. Whatever else the step has written is taken out."""
        return ()

    def ended_overrides(self, context: StepContext) -> Sequence[str]:
        """Return the ids of the per-node overrides of parameters that are deleted with its write."""
        return ()

    def noted(self, context: StepContext, host: str, note: Note, cycle: str) -> Note:
        """Return the note of one of the step's hosts as its write is to leave it."""
        return note

    def cleaned(self, context: StepContext) -> Sequence[Failure]:
        """Return the failures that Pacemaker is to clean up after its write."""
        return ()

    def calls(self, context: StepContext) -> Sequence[Call]:
        """Return what other tools than cibadmin are to do after its write."""
        # On a host, cleaning up the whole resource touches only what has failed there.
        request, guests = context.request, context.before.guests
        places = (
            (f.node, f.resource if f.node in guests else request.resource) for f in self.cleaned(context)
        )
        return [Call("cleanup", *place) for place in dict.fromkeys(places)]

    def pretend(self, context: StepContext, root: Element) -> None:
        """Do to a copy of the CIB what its calls do to the cluster."""
        cib_copy.forget(root, self.cleaned(context))

    def objection(self, context: StepContext) -> Verdict:
        """Return what speaks against its write, just before that is made."""
        return None

    def must_finish(self, context: StepContext) -> bool:
        """Whether it would do harm to lift its edits now, so that even an interrupted run leaves them."""
        return False

    def announcement(self, context: StepContext) -> str | None:
        """Return the progress line for when its write has landed."""
        return None

    def verdict(self, context: StepContext) -> Verdict:
        """Return what it is waiting for, or why it has failed, or None once it is done."""
        return None

    def questions(self, context: StepContext) -> Sequence[Question]:
        """Return what must be answered well once it is done, in order."""
        return ()

    def foreseen(self, context: StepContext) -> Verdict:
        """Return what speaks against the step in a dry run, once Pacemaker has done all for this stage."""
        verdict = self.verdict(context)
        return self.hopeless(context, verdict) if isinstance(verdict, Wait) else verdict

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        """Return the refusal if, in a dry run, Pacemaker has nothing left to do and the stage is not done."""
        message = f"Pacemaker would leave {context.request.title} at this point: {waiting.why}."
        return refused(Reason.WOULD_NOT_RETURN, message)

    def stalled(self, context: StepContext, what: str) -> End:
        """Return the failure if the same happens in the cluster. `what` says so."""
        return failed(Reason.NO_EFFECT, what, "Has someone removed our constraint? Run this again.")

    def undo(self, context: StepContext) -> Step | None:
        """Return the step that brings the service back after this stage has failed, if there is one."""
        return None

    def change(self, context: StepContext, expiry: str) -> Change:
        """Return what is left to write of its edits and overrides."""
        ended = Change(remove=edits.in_resources(self.ended_overrides(context)))
        return edits.only(context.now, context.request.owner, self.edits(context), expiry) + ended
