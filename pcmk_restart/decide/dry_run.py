"""Walks a step's stages on a copy of the cluster, and finds the edits with which it disturbs the least."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from ..formats import ids
from ..model.edits import Edit
from ..model.request import Progress, Request
from ..model.snapshot import Snapshot
from ..model.verdicts import Verdict, Wait
from ..simulate import cib_copy, transition
from ..simulate.cib_copy import Settled
from ..simulate.simulator import Simulator
from ..simulate.transition import Actions
from . import gate, moves, stages
from .step import RELOAD, Stage, Step, StepContext

_NEVER = "2999-01-01 00:00:00Z"
_MOST_TRIES = 6
UNPREDICTED = "Effects on other resources are not predicted: that needs the CIB and crm_simulate."


class Rehearsal(NamedTuple):
    step: Step
    problem: Verdict
    played: dict[Stage, Settled]  # in order; empty without a scheduler

    @property
    def transitions(self) -> list[Actions]:
        return [each for settled in self.played.values() for each in settled.transitions]


class DryRuns:
    def __init__(self, simulator: Simulator) -> None:
        self.simulator, self._scheduler = simulator, simulator.scheduler
        self._rehearsed: dict[Hashable, Rehearsal] = {}

    def of(self, snapshot: Snapshot, request: Request, progress: Progress, step: Step) -> Rehearsal:
        """`snapshot` has settled. The step comes back with its edits confirmed, and with what it disturbs."""
        if step.writes and not step.vacated:
            loose = moves.loose(snapshot, request.resource)
            step = replace(step, pins=tuple(pin for n in loose for pin in _pins(snapshot, n, step, request)))
        key = essence(snapshot, request.resource), request, step.mechanism, step.hosts, step.moves, step.pins
        if key not in self._rehearsed or self._rehearsed[key].problem:
            snapshot = self.simulator.pruned(snapshot, request.resource)
            self._rehearsed[key] = self._best(StepContext(snapshot, snapshot, step, request, progress))
        found = self._rehearsed[key]
        return found._replace(step=replace(found.step, replicas=step.replicas))

    def _best(self, context: StepContext) -> Rehearsal:
        if context.request.outdated and all(replica.ready for replica in context.step.replicas):
            way = stages.CHECKING, stages.RELOADING, stages.PROVING, stages.LET_GO
            trial = self._walk(
                replace(context, step=Step(RELOAD, way, context.step.replicas, context.step.hosts))
            )
            if {action.operation for each in trial.transitions for action in each} == {"reload"}:
                return trial
        tried = [self._walk(context)]
        while len(tried) < _MOST_TRIES and (step := _remedy(context, tried[-1], tried)):
            tried.append(self._walk(replace(context, step=step)))
        return min(tried, key=_cost)

    def _walk(self, context: StepContext) -> Rehearsal:
        step, first = context.step, context.before
        played: dict[Stage, Settled] = {}
        problem: Verdict = None
        if stages.STOP in step.stages:
            context = replace(context, progress=context.progress.owing(first, context.request, step.replicas))
        for stage in step.stages if first.cib else ():
            assert context.now.cib
            change, settled = stage.change(context, _NEVER), Settled(context.now, ())
            if change or stage.calls(context):
                root = change.applied_to(context.now.cib.root)
                stage.pretend(context, root)
                if not (found := cib_copy.settle(self._scheduler, root, context.now, first)):
                    break
                settled = found
            played[stage] = settled
            now, described = settled.snapshot, _described(step, context, played)
            context = replace(
                context, now=now, step=described, progress=context.progress.observe(now, context.request)
            )
            verdict = stage.verdict(context)
            if problem := stage.hopeless(context, verdict) if isinstance(verdict, Wait) else verdict:
                return Rehearsal(described, problem, played)
        if len(played) < len(step.stages):
            return Rehearsal(replace(step, notes=(UNPREDICTED,)), None, {})
        return Rehearsal(context.step, gate.stranded(context), played)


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


def _described(step: Step, context: StepContext, played: dict[Stage, Settled]) -> Step:
    name, resources = context.request.resource, context.before.resources
    transitions = [each for settled in played.values() for each in settled.transitions]
    actions = [action for each in transitions for action in each]
    taken = dict(step.taken)
    for each in filter(None, map(resources.get, dict.fromkeys(action.resource for action in actions))):
        lost = transition.hosts(actions, each.id, *(("stop",) if each.has_primary else ("stop", "demote")))
        if lost & set(each.hosts):
            taken[each.id] = taken.get(each.id, frozenset()) | lost
    collateral = [
        each
        for each in transition.effects(transitions)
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


def _remedy(context: StepContext, last: Rehearsal, tried: list[Rehearsal]) -> Step | None:
    """Another set of edits that may do better, if there is one that has not been tried."""
    step, before = replace(context.step, moves=last.step.moves, pins=last.step.pins), context.before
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
    strayed = set() if step.vacated else _strayed(context, last)
    pinned = {pin.target for each in tried for pin in each.step.pins}
    kept = [pin for pin in step.pins if pin.target not in strayed]  # on the others a pin only adds a move
    if pinned and strayed - pinned:  # one that is pinned makes the next one move, so pin all that can
        own = before.linked(context.request.resource)
        strayed |= {
            n
            for n, each in before.resources.items()
            if n not in own and len(each.replicas) < len(before.hosts)
        }
    new = [pin for name in sorted(strayed - pinned) for pin in _pins(before, name, step, context.request)]
    candidates.append(replace(step, pins=(*kept, *new)))
    if any(stop[:2] == (stages.MOVE_AWAY, context.request.resource) for stop in _surplus(last)):
        candidates.append(replace(step, moves=roles))  # the traffic drags its replica along
    known = {(each.step.moves, each.step.pins) for each in tried}
    return next((each for each in candidates if (each.moves, each.pins) not in known), None)


def _strayed(context: StepContext, rehearsal: Rehearsal) -> set[str]:
    """What stops on another host than the step's, or moves though nothing ties it to the step."""
    step, name = rehearsal.step, context.request.resource
    actions = [
        a for stage, each in rehearsal.played.items() if stage is not stages.LET_GO for a in each.actions
    ]
    led = {each for leader in (name, *step.switched) for each in context.before.dependents(leader)}
    return {
        action.resource
        for action in actions
        if action.operation == "stop"
        and action.resource in context.before.resources
        and (action.host not in step.hosts or action.resource not in {name, *led})
        and _changes_place(action.resource, actions)
    }


def _changes_place(name: str, actions: list[transition.Action]) -> bool:
    """A restart in place is for an order constraint, and no pin prevents it."""
    stopped, started = (transition.hosts(actions, name, each) for each in ("stop", "start"))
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
