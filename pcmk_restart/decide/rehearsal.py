"""Walks a step's stages on a copy of the cluster, and finds the edits with which it disturbs the least."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from ..errors import ClusterError
from ..formats import ids
from ..model.edits import Edit
from ..model.request import Progress, Request
from ..model.snapshot import Snapshot
from ..model.verdicts import Verdict, Wait
from . import focus, forecast, gate, moves, stages, world
from .forecast import Forecast
from .step import RELOAD, Scene, Stage, Step
from .world import Scheduler, Settled

_NEVER = "2999-01-01 00:00:00Z"
_MOST_TRIES = 6
UNPREDICTED = "Effects on other resources are not predicted: that needs the CIB and crm_simulate."


class Rehearsal(NamedTuple):
    step: Step
    problem: Verdict
    played: dict[Stage, Settled]  # in order; empty without a scheduler

    @property
    def transitions(self) -> list[Forecast]:
        return [each for settled in self.played.values() for each in settled.transitions]


class Foresight:
    """Remembers its answers, so that a run that goes as planned asks the scheduler little again."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._settled: tuple[Hashable, Settled | None] = (None, None)
        self._rehearsed: dict[Hashable, Rehearsal] = {}

    def settled(self, snapshot: Snapshot) -> Settled | None:
        """What Pacemaker makes of it if we do nothing."""
        if not snapshot.cib:
            return None
        if snapshot.cib.state != self._settled[0]:
            root = snapshot.cib.root
            if world.has_pending(root):
                world.finish_pending(root := copy.deepcopy(root))
            self._settled = snapshot.cib.state, world.settle(self._scheduler, root, snapshot, snapshot)
        return self._settled[1]

    def at_rest(self, snapshot: Snapshot) -> Snapshot:
        """The look once Pacemaker has done what it is doing, and what it is about to."""
        settled = self.settled(snapshot)
        if settled and snapshot.cib and (settled.transitions or world.has_pending(snapshot.cib.root)):
            return settled.snapshot
        return snapshot

    def planned(self, snapshot: Snapshot) -> Forecast:
        settled = self.settled(snapshot)
        return settled.actions if settled else ()

    def is_being_probed(self, snapshot: Snapshot, name: str) -> bool:
        """Whether a replica that looks stopped may yet be found running."""
        online = snapshot.unprobed(name) & snapshot.up if name in snapshot.resources else set()
        return bool(online) and (
            snapshot.in_flight(name) or bool(online & forecast.hosts(self.planned(snapshot), name, "probe"))
        )

    def focused(self, snapshot: Snapshot, resource: str, *, all_of_them: bool = False) -> Snapshot:
        root = focus.without_bystanders(snapshot, resource, all_of_them=all_of_them)
        try:
            return snapshot if root is None else self._scheduler.look(root)
        except ClusterError:  # saved files, and no Pacemaker
            return snapshot

    def rehearse(self, snapshot: Snapshot, request: Request, progress: Progress, step: Step) -> Rehearsal:
        """`snapshot` has settled. The step comes back with its edits confirmed, and with what it disturbs."""
        if step.writes and not step.vacated:
            loose = moves.loose(snapshot, request.resource)
            step = replace(step, pins=tuple(pin for n in loose for pin in _pins(snapshot, n, step, request)))
        key = essence(snapshot, request.resource), request, step.mechanism, step.hosts, step.moves, step.pins
        if key not in self._rehearsed or self._rehearsed[key].problem:
            snapshot = self.focused(snapshot, request.resource)
            self._rehearsed[key] = self._best(Scene(snapshot, snapshot, step, request, progress))
        found = self._rehearsed[key]
        return found._replace(step=replace(found.step, replicas=step.replicas))

    def _best(self, scene: Scene) -> Rehearsal:
        if scene.request.outdated and all(replica.ready for replica in scene.step.replicas):
            way = stages.CHECKING, stages.RELOADING, stages.PROVING, stages.LET_GO
            trial = self._walk(replace(scene, step=Step(RELOAD, way, scene.step.replicas, scene.step.hosts)))
            if {action.operation for each in trial.transitions for action in each} == {"reload"}:
                return trial
        tried = [self._walk(scene)]
        while len(tried) < _MOST_TRIES and (step := _remedy(scene, tried[-1], tried)):
            tried.append(self._walk(replace(scene, step=step)))
        return min(tried, key=_cost)

    def _walk(self, scene: Scene) -> Rehearsal:
        step, first = scene.step, scene.before
        played: dict[Stage, Settled] = {}
        problem: Verdict = None
        if stages.STOP in step.stages:
            scene = replace(scene, progress=scene.progress.owing(first, scene.request, step.replicas))
        for stage in step.stages if first.cib else ():
            assert scene.now.cib
            change, settled = stage.change(scene, _NEVER), Settled(scene.now, ())
            if change or stage.calls(scene):
                root = change.applied_to(scene.now.cib.root)
                stage.pretend(scene, root)
                if not (found := world.settle(self._scheduler, root, scene.now, first)):
                    break
                settled = found
            played[stage] = settled
            now, described = settled.snapshot, _described(step, scene, played)
            scene = replace(
                scene, now=now, step=described, progress=scene.progress.observe(now, scene.request)
            )
            verdict = stage.verdict(scene)
            if problem := stage.hopeless(scene, verdict) if isinstance(verdict, Wait) else verdict:
                return Rehearsal(described, problem, played)
        if len(played) < len(step.stages):
            return Rehearsal(replace(step, notes=(UNPREDICTED,)), None, {})
        return Rehearsal(scene.step, gate.stranded(scene), played)


def essence(snapshot: Snapshot, resource: str) -> Hashable:
    """All that a step on the resource depends on. A clone that is everywhere has nowhere to move."""
    linked, cib = snapshot.linked(resource), snapshot.cib
    relevant = (
        each
        for each in snapshot.resources.values()
        if each.id in linked or len(each.replicas) < len(snapshot.hosts) or resource not in snapshot.resources
    )
    places = frozenset(
        (each.id, each.edited, r.host, r.role, r.ready, r.score, r.outdated, r.failures)
        for each in relevant
        for r in each.replicas
    )
    attributes = (cib.attributes.get(node.name, {}) for node in snapshot.hosts) if cib else ()
    plain = tuple(frozenset(pair for pair in each.items() if "master-" not in pair[0]) for each in attributes)
    return cib and cib.intent, tuple(snapshot.hosts), plain, places


def _described(step: Step, scene: Scene, played: dict[Stage, Settled]) -> Step:
    name, resources = scene.request.resource, scene.before.resources
    transitions = [each for settled in played.values() for each in settled.transitions]
    actions = [action for each in transitions for action in each]
    taken = dict(step.taken)
    for each in filter(None, map(resources.get, dict.fromkeys(action.resource for action in actions))):
        lost = forecast.hosts(actions, each.id, *(("stop",) if each.has_primary else ("stop", "demote")))
        if lost & set(each.hosts):
            taken[each.id] = taken.get(each.id, frozenset()) | lost
    collateral = [
        each
        for each in forecast.effects(transitions)
        if each.resource != name or not set(each.nodes) <= set(step.hosts)
    ]
    back = played[stages.LET_GO].actions if stages.LET_GO in played else ()
    returning = dict.fromkeys(each.resource for each in back if each.operation in ("stop", "demote"))
    notes = (
        [f"When our constraints are lifted, Pacemaker moves {', '.join(returning)} again."]
        if returning
        else []
    )
    return replace(step, taken=taken, collateral=tuple(collateral), notes=tuple(notes))


def _remedy(scene: Scene, last: Rehearsal, tried: list[Rehearsal]) -> Step | None:
    """Another set of edits that may do better, if there is one that has not been tried."""
    step, before = replace(scene.step, moves=last.step.moves, pins=last.step.pins), scene.before
    candidates, roles = [], tuple(edit for edit in step.moves if edit.kind == ids.DEMOTE)
    if last.problem and list(last.played)[-1] is stages.MOVE_AWAY:
        after = last.played[stages.MOVE_AWAY].snapshot
        stuck = set(gate.worse_off(after, before, step.vacated))
        partners = moves.partners(before, step, stuck)
        candidates.append(replace(step, moves=(*step.moves, *partners)))
        # What cannot run elsewhere has to stop with its replica.
        movable = (
            e for e in step.moves if e in roles or not stuck & {e.target, *before.dependents(e.target)}
        )
        candidates += [replace(step, moves=tuple(movable)), replace(step, moves=roles)]
    strayed = set() if step.vacated else _strayed(scene, last)
    pinned = {pin.target for each in tried for pin in each.step.pins}
    kept = [pin for pin in step.pins if pin.target not in strayed]  # on the others a pin only adds a move
    if pinned and strayed - pinned:  # one that is pinned makes the next one move, so pin all that can
        own = before.linked(scene.request.resource)
        strayed |= {
            n
            for n, each in before.resources.items()
            if n not in own and len(each.replicas) < len(before.hosts)
        }
    new = [pin for name in sorted(strayed - pinned) for pin in _pins(before, name, step, scene.request)]
    candidates.append(replace(step, pins=(*kept, *new)))
    if any(stop[:2] == (stages.MOVE_AWAY, scene.request.resource) for stop in _surplus(last)):
        candidates.append(replace(step, moves=roles))  # the traffic drags its replica along
    known = {(each.step.moves, each.step.pins) for each in tried}
    return next((each for each in candidates if (each.moves, each.pins) not in known), None)


def _strayed(scene: Scene, rehearsal: Rehearsal) -> set[str]:
    """What stops on another host than the step's, or moves though nothing ties it to the step."""
    step, name = rehearsal.step, scene.request.resource
    actions = [
        a for stage, each in rehearsal.played.items() if stage is not stages.LET_GO for a in each.actions
    ]
    led = {each for leader in (name, *step.switched) for each in scene.before.dependents(leader)}
    return {
        action.resource
        for action in actions
        if action.operation == "stop"
        and action.resource in scene.before.resources
        and (action.host not in step.hosts or action.resource not in {name, *led})
        and _changes_place(action.resource, actions)
    }


def _changes_place(name: str, actions: list[forecast.Action]) -> bool:
    """A restart in place is for an order constraint, and no pin prevents it."""
    stopped, started = (forecast.hosts(actions, name, each) for each in ("stop", "start"))
    return len(stopped | started) > 1 or "migrate_to" in {a.operation for a in actions if a.resource == name}


def _pins(snapshot: Snapshot, name: str, step: Step, request: Request) -> list[Edit]:
    """A replica that stops with the step is to wait for its host. A pin on that host would draw its peers."""
    resource, is_own = snapshot.resources[name], name == request.resource
    follows = name in snapshot.dependents(request.resource) and not resource.single
    hosts = (host for host in resource.hosts if not (is_own or follows) or host not in step.hosts)
    has_room = follows and len(resource.hosts) < len(snapshot.hosts)
    return [
        *(Edit(ids.PIN, name, (host,), prefers=True) for host in hosts),
        *[Edit(ids.PIN, name, resource.hosts)] * has_room,
    ]


def _surplus(rehearsal: Rehearsal) -> set[tuple[Stage, str, str]]:
    """The replicas that stop on another host than the step's, or out of their turn."""
    return {
        (stage, action.resource, action.host)
        for stage, settled in rehearsal.played.items()
        for action in settled.actions
        if action.operation == "stop"
        and (action.host not in rehearsal.step.hosts or stage is not stages.STOP)
        and (resource := settled.snapshot.resources.get(action.resource))
        and not resource.single
    }


def _cost(rehearsal: Rehearsal) -> tuple[bool, int, int, int]:
    """A replica too many breaks the budget, which no number of moves does."""
    step = rehearsal.step
    moved = sum(len(each.nodes) for each in step.collateral)
    return bool(rehearsal.problem), len(_surplus(rehearsal)), moved, len(step.pins)
