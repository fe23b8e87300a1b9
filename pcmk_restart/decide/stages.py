"""The stages of a restart: check, move away, stop, start, prove, let go. And a reload in their place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .. import wait
from ..formats import ids
from ..formats.crm_mon import Failure, base_name
from ..formats.values import PROMOTED, STOPPED, UNPROMOTED
from ..model.edits import Edit
from ..model.snapshot import CHECK, Replica, Resource
from ..model.verdicts import Verdict, Wait, refused
from ..reasons import Reason
from ..simulate import cib_copy, transition
from . import gate, leftovers
from .step import AFTER, BEFORE, CONFIG, DEBTS, FIT, READY, REREAD, SAFE, Question, Stage, StepContext

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


class Check(Stage):
    def questions(self, context: StepContext) -> Sequence[Question]:
        name, hosts = context.request.resource, context.step.hosts
        heirs = (edit for edit in context.step.moves if edit.kind == ids.DEMOTE)
        return [
            Question(CONFIG, name, hosts),
            *_about_taken(SAFE, context),
            *(Question(FIT, edit.target, edit.nodes) for edit in heirs),
            *(Question(BEFORE, name, (host,)) for host in hosts),
            *_about_taken(DEBTS, context),
        ]


class MoveAway(Stage):
    """Primaries and traffic leave the step's hosts while everything there still serves."""

    def edits(self, context: StepContext) -> Sequence[Edit]:
        # A pin on a promotable resource counts towards promotion, so those come after the switchover.
        step, later = context.step, (context.request.resource, *context.step.switched)
        return (*step.moves, *(pin for pin in step.pins if pin.target not in later)) if step.moves else ()

    def verdict(self, context: StepContext) -> Verdict:
        step = context.step
        for edit in step.moves:
            now, earlier = context.now.resources.get(edit.target), context.before.resources[edit.target]
            here = [replica for replica in now.replicas if replica.host in step.hosts] if now else []
            if edit.kind != ids.DEMOTE and here:
                return Wait(f"moving {edit.target} away")
            if edit.kind == ids.DEMOTE and any(replica.role not in (UNPROMOTED, STOPPED) for replica in here):
                return Wait("demoting")
            if edit.kind == ids.DEMOTE and now and len(now.primaries) < len(earlier.primaries):
                return Wait("waiting for another replica to be promoted", idle=True)
        moved = {edit.target for edit in step.moves} - set(step.switched)
        return _not_back(context, {*moved, *step.disturbed} - {context.request.resource, *step.switched})

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        for name in context.step.switched:
            now, earlier = context.now.resources[name], context.before.resources[name]
            if len(now.primaries) < len(earlier.primaries) or now.primaries == earlier.primaries:
                return gate.no_heir(earlier, context)
        advice = gate.in_place(context.earlier) if context.request.resource in context.step.switched else ""
        return gate.stranded(context, advice) or super().hopeless(context, waiting)

    def questions(self, context: StepContext) -> Sequence[Question]:
        return _about_new_primaries(context)


class Stop(Stage):
    def edits(self, context: StepContext) -> Sequence[Edit]:
        peers = tuple(host for host in context.earlier.hosts if host not in context.step.hosts)
        return *_staying(context), Edit(ids.DOWN, context.request.member or context.request.resource, peers)

    def cleaned(self, context: StepContext) -> Sequence[Failure]:
        """What is blocked stops only after that. In a bundle, the container's stop takes it down."""
        return () if context.earlier.is_bundle else _failures(context)

    def objection(self, context: StepContext) -> Verdict:
        """Time has passed since the step was decided."""
        return gate.still_allowed(context)

    def verdict(self, context: StepContext) -> Verdict:
        # Just after the write, Pacemaker still shows the old replica as healthy. Only history counts.
        # A lost node records no stop, and our edit must not keep its resource from starting elsewhere.
        lost = {node.name for node in context.now.hosts if node.state == "offline" and context.earlier.single}
        running = [replica for replica in context.step.replicas if replica.host and replica.host not in lost]
        # One that Pacemaker has recovered since the step began is fresh, and has yet to obey the ban.
        places = {(base_name(unit), each.host) for each in running for unit in context.request.units(each)}
        is_up = any((part.name, node) in places for part in context.resource.parts for node in part.nodes)
        is_due = is_up and context.resource.edited  # unless the ban has expired
        if not is_due and all(context.progress.is_fresh(context.request, replica) for replica in running):
            return None
        roles = {replica.role for replica in context.resource.on(context.step.hosts)}
        return Wait("demoting" if roles & {PROMOTED, "Demoting"} else "stopping")

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        return refused(
            Reason.WOULD_NOT_STOP,
            f"Pacemaker would not stop {context.earlier.id} on {', '.join(context.step.hosts)}: something "
            "that depends on it is unmanaged or blocked. See: pcmk-restart status",
        )


class Forget(Stage):
    """Under the ban, since a start that races with a cleanup fails unrun, and leaves no reason."""

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return STOP.edits(context)

    def unmarked(self, context: StepContext) -> Sequence[str]:
        """After the cleanup, nothing shows that the replica is stopped until it has been probed."""
        return START.unmarked(context)

    def cleaned(self, context: StepContext) -> Sequence[Failure]:
        return _failures(context)


class Start(Stage):
    def edits(self, context: StepContext) -> Sequence[Edit]:
        return _staying(context)

    def unmarked(self, context: StepContext) -> Sequence[str]:
        return leftovers.idle_marks(context.now, context.request.resource)

    def pretend(self, context: StepContext, root: Element) -> None:
        """A guest forgets its failures when it stops."""
        cib_copy.forget(
            root, (f for each in context.step.replicas for f in each.failures if f.node == each.guest)
        )

    def verdict(self, context: StepContext) -> Verdict:
        found = arrived(context)
        is_up = all(replica.ready or replica.role in (UNPROMOTED, "Promoting") for replica in found)
        return None if is_up and len(found) >= len(context.step.replicas) else Wait("starting")

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        where = f"{context.earlier.id} again on {', '.join(context.step.hosts)}"
        return refused(
            Reason.WOULD_NOT_RETURN, f"Pacemaker would not start {where}. {wait.why_stopped(context.earlier)}"
        )


class Prove(Stage):
    def edits(self, context: StepContext) -> Sequence[Edit]:
        """Nothing that would keep the replica from failing over, or a peer from being promoted."""
        return *context.step.moves, *(
            pin for pin in context.step.pins if pin.target != context.request.resource
        )

    def verdict(self, context: StepContext) -> Verdict:
        resource, earlier, step = context.resource, context.earlier, context.step
        if starting := START.verdict(context):
            return starting
        if late := next((replica for replica in arrived(context) if not replica.ready), None):
            return wait.for_role(resource, late)
        scope = (replica for replica in resource.on(context.request.hosts) if replica.host)
        is_last = all(context.progress.is_fresh(context.request, replica) for replica in scope)
        if (
            resource.has_primary
            and not resource.primaries
            and (earlier.primaries or not earlier.serving or is_last)
        ):
            return Wait("waiting for a replica to be promoted", idle=True)
        return _not_back(context, set(step.disturbed) - {resource.id})

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        """What an agent has yet to say, the scheduler cannot foresee. What is left down shows at the end."""
        return None

    def questions(self, context: StepContext) -> Sequence[Question]:
        own = Question(READY, context.request.resource, tuple(each.host or "" for each in arrived(context)))
        return [own, *(each for each in _about_taken(READY, context) if each.resource != own.resource)]


class LetGo(Stage):
    """Without our edits, the operator's preferences can move things back."""

    def verdict(self, context: StepContext) -> Verdict:
        name, now = context.request.resource, context.now
        watched = {name, *context.step.disturbed, *now.dependents(name)} & set(now.resources)
        for each in (now.resources[each] for each in sorted(watched)):
            is_moving = any(r.busy for r in each.replicas) or transition.hosts(context.planned(), each.id)
            if is_moving and (each.id == name or each.id in context.step.disturbed or not each.edited):
                return Wait(f"waiting for {each.id} to settle")
        if (
            name in now.resources
            and context.resource.has_primary
            and context.earlier.primaries
            and not context.resource.primaries
        ):
            return Wait("waiting for a replica to be promoted", idle=True)
        return _not_back(context, set(context.step.disturbed) - {name})

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        return gate.stranded(context) or super().hopeless(context, waiting)

    def questions(self, context: StepContext) -> Sequence[Question]:
        name = context.request.resource
        hosts = (
            context.step.hosts
            if CHECKING in context.step.stages
            else context.progress.suspects & {*context.step.hosts}
        )
        return [*_about_new_primaries(context), *(Question(AFTER, name, (host,)) for host in hosts)]


class Reload(Stage):
    """Taking a running replica's marks off gives it the new parameters, which its agent reloads."""

    def cleaned(self, context: StepContext) -> Sequence[Failure]:
        return _failures(context)

    def unmarked(self, context: StepContext) -> Sequence[str]:
        cib, name, hosts = context.now.cib, context.request.resource, context.step.hosts
        return [mark for host in hosts for mark in cib.marks_of(ids.OLD, name, host)] if cib else ()

    def verdict(self, context: StepContext) -> Verdict:
        name = context.request.resource
        is_due = context.now.in_flight(name) or transition.hosts(context.planned(), name)
        return Wait("reloading") if is_due else None


class Reread(Stage):
    """The service is told to read its files again."""

    def questions(self, context: StepContext) -> Sequence[Question]:
        return [Question(REREAD, context.request.resource, context.step.hosts)]


CHECKING, MOVE_AWAY, STOP, START, PROVING, LET_GO = Check(), MoveAway(), Stop(), Start(), Prove(), LetGo()
FORGET, RELOADING, REREADING = Forget(), Reload(), Reread()


def arrived(context: StepContext) -> list[Replica]:
    """The step's replicas as they are now. One that had no host, or has lost it, may be on another."""
    resource, step = context.resource, context.step
    here = [replica for replica in resource.replicas if replica.host in step.hosts]
    if not all(replica.host for replica in resource.replicas) and len(here) >= len(step.replicas):
        return here
    untouched = {replica.host for replica in context.earlier.replicas} - set(step.hosts)
    return [replica for replica in resource.replicas if replica.host and replica.host not in untouched]


def _staying(context: StepContext) -> Sequence[Edit]:
    """From the stop until the start. A pin forbids failover, so there is none where it has nowhere to go."""
    resource, step, now = context.earlier, context.step, context.now
    homes = tuple(dict.fromkeys((*resource.hosts, *step.hosts)))
    is_home = {node.name in homes for node in context.before.hosts if node.available}
    can_return = all(now.nodes[host].available for host in step.hosts if host in now.nodes)
    # What has failed may start wherever it can, unless it has failed on a definition that we took back.
    belongs_here = STOP in step.stages or context.request.outdated
    own = [Edit(ids.PIN, resource.id, homes)] if False in is_home and can_return and belongs_here else []
    if (
        resource.has_primary
        and context.request.options.primary == "in-place"
        and _holds_primary(resource, step.hosts)
    ):
        primaries = (name for each in resource.primaries for name in (each.host, each.guest) if name)
        own += [Edit(ids.DEMOTE, resource.id, tuple(primaries))] * can_return
    return *step.moves, *step.pins, *own


def _holds_primary(resource: Resource, hosts: Sequence[str]) -> bool:
    return any(replica.host in hosts for replica in resource.primaries)


def _failures(context: StepContext) -> list[Failure]:
    hosts = context.request.hosts

    def is_due(replica: Replica, failure: Failure) -> bool:
        if failure.resource == replica.guest:  # a connection fails on every host in turn
            return True
        is_inside = failure.node == replica.guest and replica.host is not None  # it goes with its guest
        return (
            (not hosts or failure.node in (*hosts, replica.guest))
            and not is_inside
            and failure.operation != CHECK
        )

    return [failure for each in context.step.replicas for failure in each.failures if is_due(each, failure)]


def _not_back(context: StepContext, names: Iterable[str]) -> Verdict:
    for name in sorted(names):
        now, earlier = context.now.resources.get(name), context.before.resources.get(name)
        if now and earlier and not now.blockers and gate.is_worse(now, earlier, context.step.vacated):
            failure = wait.failed_action(context.now, context.before, name)
            return failure or Wait(f"waiting for {name}, which depends on it", idle=True)
    return None


def _about_taken(topic: str, context: StepContext) -> list[Question]:
    return [Question(topic, name, tuple(sorted(hosts))) for name, hosts in context.step.taken.items()]


def _about_new_primaries(context: StepContext) -> list[Question]:
    """A replica can be promoted before it takes writes."""
    switched = (
        context.now.resources[name] for name in context.step.switched if name in context.now.resources
    )
    return [Question(READY, each.id, tuple(r.host or "" for r in each.primaries)) for each in switched]
