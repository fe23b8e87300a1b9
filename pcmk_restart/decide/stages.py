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
from . import forecast, gate, leftovers, world
from .step import AFTER, BEFORE, CONFIG, DEBTS, FIT, READY, REREAD, SAFE, Question, Scene, Stage

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


class Check(Stage):
    def questions(self, scene: Scene) -> Sequence[Question]:
        name, hosts = scene.request.resource, scene.step.hosts
        heirs = (edit for edit in scene.step.moves if edit.kind == ids.DEMOTE)
        return [
            Question(CONFIG, name, hosts),
            *_about_taken(SAFE, scene),
            *(Question(FIT, edit.target, edit.nodes) for edit in heirs),
            *(Question(BEFORE, name, (host,)) for host in hosts),
            *_about_taken(DEBTS, scene),
        ]


class MoveAway(Stage):
    """Primaries and traffic leave the step's hosts while everything there still serves."""

    def edits(self, scene: Scene) -> Sequence[Edit]:
        # A pin on a promotable resource counts towards promotion, so those come after the switchover.
        step, later = scene.step, (scene.request.resource, *scene.step.switched)
        return (*step.moves, *(pin for pin in step.pins if pin.target not in later)) if step.moves else ()

    def verdict(self, scene: Scene) -> Verdict:
        step = scene.step
        for edit in step.moves:
            now, earlier = scene.now.resources.get(edit.target), scene.before.resources[edit.target]
            here = [replica for replica in now.replicas if replica.host in step.hosts] if now else []
            if edit.kind != ids.DEMOTE and here:
                return Wait(f"moving {edit.target} away")
            if edit.kind == ids.DEMOTE and any(replica.role not in (UNPROMOTED, STOPPED) for replica in here):
                return Wait("demoting")
            if edit.kind == ids.DEMOTE and now and len(now.primaries) < len(earlier.primaries):
                return Wait("waiting for another replica to be promoted", idle=True)
        moved = {edit.target for edit in step.moves} - set(step.switched)
        return _not_back(scene, {*moved, *step.disturbed} - {scene.request.resource, *step.switched})

    def hopeless(self, scene: Scene, waiting: Wait) -> Verdict:
        for name in scene.step.switched:
            now, earlier = scene.now.resources[name], scene.before.resources[name]
            if len(now.primaries) < len(earlier.primaries) or now.primaries == earlier.primaries:
                return gate.no_heir(earlier, scene)
        advice = gate.in_place(scene.earlier) if scene.request.resource in scene.step.switched else ""
        return gate.stranded(scene, advice) or super().hopeless(scene, waiting)

    def questions(self, scene: Scene) -> Sequence[Question]:
        return _about_new_primaries(scene)


class Stop(Stage):
    def edits(self, scene: Scene) -> Sequence[Edit]:
        peers = tuple(host for host in scene.earlier.hosts if host not in scene.step.hosts)
        return *_staying(scene), Edit(ids.DOWN, scene.request.member or scene.request.resource, peers)

    def cleaned(self, scene: Scene) -> Sequence[Failure]:
        """What is blocked stops only after that. In a bundle, the container's stop takes it down."""
        return () if scene.earlier.is_bundle else _failures(scene)

    def objection(self, scene: Scene) -> Verdict:
        """Time has passed since the step was decided."""
        return gate.still_allowed(scene)

    def verdict(self, scene: Scene) -> Verdict:
        # Just after the write, Pacemaker still shows the old replica as healthy. Only history counts.
        # A lost node records no stop, and our edit must not keep its resource from starting elsewhere.
        lost = {node.name for node in scene.now.hosts if node.state == "offline" and scene.earlier.single}
        running = [replica for replica in scene.step.replicas if replica.host and replica.host not in lost]
        # One that Pacemaker has recovered since the step began is fresh, and has yet to obey the ban.
        places = {(base_name(unit), each.host) for each in running for unit in scene.request.units(each)}
        is_up = any((part.name, node) in places for part in scene.resource.parts for node in part.nodes)
        is_due = is_up and scene.resource.edited  # unless the ban has expired
        if not is_due and all(scene.progress.is_fresh(scene.request, replica) for replica in running):
            return None
        roles = {replica.role for replica in scene.resource.on(scene.step.hosts)}
        return Wait("demoting" if roles & {PROMOTED, "Demoting"} else "stopping")

    def hopeless(self, scene: Scene, waiting: Wait) -> Verdict:
        return refused(
            "would-not-stop",
            f"Pacemaker would not stop {scene.earlier.id} on {', '.join(scene.step.hosts)}: something that "
            "depends on it is unmanaged or blocked. See: pcmk-restart status",
        )


class Forget(Stage):
    """Under the ban, since a start that races with a cleanup fails unrun, and leaves no reason."""

    def edits(self, scene: Scene) -> Sequence[Edit]:
        return STOP.edits(scene)

    def unmarked(self, scene: Scene) -> Sequence[str]:
        """After the cleanup, nothing shows that the replica is stopped until it has been probed."""
        return START.unmarked(scene)

    def cleaned(self, scene: Scene) -> Sequence[Failure]:
        return _failures(scene)


class Start(Stage):
    def edits(self, scene: Scene) -> Sequence[Edit]:
        return _staying(scene)

    def unmarked(self, scene: Scene) -> Sequence[str]:
        return leftovers.idle_marks(scene.now, scene.request.resource)

    def pretend(self, scene: Scene, root: Element) -> None:
        """A guest forgets its failures when it stops."""
        world.forget(root, (f for each in scene.step.replicas for f in each.failures if f.node == each.guest))

    def verdict(self, scene: Scene) -> Verdict:
        found = arrived(scene)
        is_up = all(replica.ready or replica.role in (UNPROMOTED, "Promoting") for replica in found)
        return None if is_up and len(found) >= len(scene.step.replicas) else Wait("starting")

    def hopeless(self, scene: Scene, waiting: Wait) -> Verdict:
        where = f"{scene.earlier.id} again on {', '.join(scene.step.hosts)}"
        return refused(
            "would-not-return", f"Pacemaker would not start {where}. {wait.why_stopped(scene.earlier)}"
        )


class Prove(Stage):
    def edits(self, scene: Scene) -> Sequence[Edit]:
        """Nothing that would keep the replica from failing over, or a peer from being promoted."""
        return *scene.step.moves, *(pin for pin in scene.step.pins if pin.target != scene.request.resource)

    def verdict(self, scene: Scene) -> Verdict:
        resource, earlier, step = scene.resource, scene.earlier, scene.step
        if starting := START.verdict(scene):
            return starting
        if late := next((replica for replica in arrived(scene) if not replica.ready), None):
            return wait.for_role(resource, late)
        scope = (replica for replica in resource.on(scene.request.hosts) if replica.host)
        is_last = all(scene.progress.is_fresh(scene.request, replica) for replica in scope)
        if (
            resource.has_primary
            and not resource.primaries
            and (earlier.primaries or not earlier.serving or is_last)
        ):
            return Wait("waiting for a replica to be promoted", idle=True)
        return _not_back(scene, set(step.disturbed) - {resource.id})

    def hopeless(self, scene: Scene, waiting: Wait) -> Verdict:
        """What an agent has yet to say, the scheduler cannot foresee. What is left down shows at the end."""
        return None

    def questions(self, scene: Scene) -> Sequence[Question]:
        own = Question(READY, scene.request.resource, tuple(each.host or "" for each in arrived(scene)))
        return [own, *(each for each in _about_taken(READY, scene) if each.resource != own.resource)]


class LetGo(Stage):
    """Without our edits, the operator's preferences can move things back."""

    def verdict(self, scene: Scene) -> Verdict:
        name, now = scene.request.resource, scene.now
        watched = {name, *scene.step.disturbed, *now.dependents(name)} & set(now.resources)
        for each in (now.resources[each] for each in sorted(watched)):
            is_moving = any(r.busy for r in each.replicas) or forecast.hosts(scene.planned(), each.id)
            if is_moving and (each.id == name or each.id in scene.step.disturbed or not each.edited):
                return Wait(f"waiting for {each.id} to settle")
        if (
            name in now.resources
            and scene.resource.has_primary
            and scene.earlier.primaries
            and not scene.resource.primaries
        ):
            return Wait("waiting for a replica to be promoted", idle=True)
        return _not_back(scene, set(scene.step.disturbed) - {name})

    def hopeless(self, scene: Scene, waiting: Wait) -> Verdict:
        return gate.stranded(scene) or super().hopeless(scene, waiting)

    def questions(self, scene: Scene) -> Sequence[Question]:
        name = scene.request.resource
        hosts = (
            scene.step.hosts
            if CHECKING in scene.step.stages
            else scene.progress.suspects & {*scene.step.hosts}
        )
        return [*_about_new_primaries(scene), *(Question(AFTER, name, (host,)) for host in hosts)]


class Reload(Stage):
    """Taking a running replica's marks off gives it the new parameters, which its agent reloads."""

    def cleaned(self, scene: Scene) -> Sequence[Failure]:
        return _failures(scene)

    def unmarked(self, scene: Scene) -> Sequence[str]:
        cib, name, hosts = scene.now.cib, scene.request.resource, scene.step.hosts
        return [mark for host in hosts for mark in cib.marks_of(ids.OLD, name, host)] if cib else ()

    def verdict(self, scene: Scene) -> Verdict:
        name = scene.request.resource
        is_due = scene.now.in_flight(name) or forecast.hosts(scene.planned(), name)
        return Wait("reloading") if is_due else None


class Reread(Stage):
    """The service is told to read its files again."""

    def questions(self, scene: Scene) -> Sequence[Question]:
        return [Question(REREAD, scene.request.resource, scene.step.hosts)]


CHECKING, MOVE_AWAY, STOP, START, PROVING, LET_GO = Check(), MoveAway(), Stop(), Start(), Prove(), LetGo()
FORGET, RELOADING, REREADING = Forget(), Reload(), Reread()


def arrived(scene: Scene) -> list[Replica]:
    """The step's replicas as they are now. One that had no host, or has lost it, may be on another."""
    resource, step = scene.resource, scene.step
    here = [replica for replica in resource.replicas if replica.host in step.hosts]
    if not all(replica.host for replica in resource.replicas) and len(here) >= len(step.replicas):
        return here
    untouched = {replica.host for replica in scene.earlier.replicas} - set(step.hosts)
    return [replica for replica in resource.replicas if replica.host and replica.host not in untouched]


def _staying(scene: Scene) -> Sequence[Edit]:
    """From the stop until the start. A pin forbids failover, so there is none where it has nowhere to go."""
    resource, step, now = scene.earlier, scene.step, scene.now
    homes = tuple(dict.fromkeys((*resource.hosts, *step.hosts)))
    is_home = {node.name in homes for node in scene.before.hosts if node.available}
    can_return = all(now.nodes[host].available for host in step.hosts if host in now.nodes)
    # What has failed may start wherever it can, unless it has failed on a definition that we took back.
    belongs_here = STOP in step.stages or scene.request.outdated
    own = [Edit(ids.PIN, resource.id, homes)] if False in is_home and can_return and belongs_here else []
    if (
        resource.has_primary
        and scene.request.options.primary == "in-place"
        and _holds_primary(resource, step.hosts)
    ):
        primaries = (name for each in resource.primaries for name in (each.host, each.guest) if name)
        own += [Edit(ids.DEMOTE, resource.id, tuple(primaries))] * can_return
    return *step.moves, *step.pins, *own


def _holds_primary(resource: Resource, hosts: Sequence[str]) -> bool:
    return any(replica.host in hosts for replica in resource.primaries)


def _failures(scene: Scene) -> list[Failure]:
    hosts = scene.request.hosts

    def is_due(replica: Replica, failure: Failure) -> bool:
        if failure.resource == replica.guest:  # a connection fails on every host in turn
            return True
        is_inside = failure.node == replica.guest and replica.host is not None  # it goes with its guest
        return (
            (not hosts or failure.node in (*hosts, replica.guest))
            and not is_inside
            and failure.operation != CHECK
        )

    return [failure for each in scene.step.replicas for failure in each.failures if is_due(each, failure)]


def _not_back(scene: Scene, names: Iterable[str]) -> Verdict:
    for name in sorted(names):
        now, earlier = scene.now.resources.get(name), scene.before.resources.get(name)
        if now and earlier and not now.obstacles and gate.is_worse(now, earlier, scene.step.vacated):
            failure = wait.failed_action(scene.now, scene.before, name)
            return failure or Wait(f"waiting for {name}, which depends on it", idle=True)
    return None


def _about_taken(topic: str, scene: Scene) -> list[Question]:
    return [Question(topic, name, tuple(sorted(hosts))) for name, hosts in scene.step.taken.items()]


def _about_new_primaries(scene: Scene) -> list[Question]:
    """A replica can be promoted before it takes writes."""
    switched = (scene.now.resources[name] for name in scene.step.switched if name in scene.now.resources)
    return [Question(READY, each.id, tuple(r.host or "" for r in each.primaries)) for each in switched]
