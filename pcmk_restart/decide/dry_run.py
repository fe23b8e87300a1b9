"""Walks a step's stages on a copy of the cluster, and finds the edits with which it disturbs the least."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..formats import ids
from ..model.edits import Edit
from ..model.progress import Mechanism, Progress
from ..model.request import Request
from ..model.snapshot import Resource, Snapshot
from ..model.verdicts import Verdict
from ..simulate import cib_copy, transition
from ..simulate.cib_copy import Settled
from ..simulate.simulator import Simulator
from ..simulate.transition import Action, Actions
from . import stages
from .failover import causes
from .restart import moves
from .safety import losses, relocations
from .step import Phase, Stage, Step, StepContext

_NEVER = "2999-01-01 00:00:00Z"
_MOST_TRIES = 6
_MOST_KNOWN = 8  # answers; each holds several copies of the CIB
_MANY_UNSTICKY = 10  # among so many, nearly any stop makes Pacemaker even out the load
UNPREDICTED = "Effects on other resources are not predicted: that needs the CIB and crm_simulate."


class DryRun(NamedTuple):
    step: Step  # with its edits confirmed, and with what it disturbs
    problem: Verdict
    played: dict[Stage, Settled]  # in order; empty without a scheduler

    @property
    def transitions(self) -> list[Actions]:
        return [actions for settled in self.played.values() for actions in settled.transitions]

    @property
    def last(self) -> Snapshot | None:
        """The cluster where the dry run ended: after the step, or at its problem."""
        return list(self.played.values())[-1].snapshot if self.played else None

    def actions(self) -> list[tuple[Phase, Action]]:
        return [(stage.phase, action) for stage, settled in self.played.items() for action in settled.actions]


class DryRuns:
    """Remembers its answers, so that a run that goes as planned asks the scheduler little again."""

    def __init__(self, simulator: Simulator, most_known: int = _MOST_KNOWN) -> None:
        self.simulator = simulator
        self._most_known = most_known
        self._known: dict[Hashable, DryRun] = {}

    def of(self, snapshot: Snapshot, request: Request, progress: Progress, step: Step) -> DryRun:
        """Return the best dry run of the step, on a snapshot in which Pacemaker has nothing to do."""
        if not step.is_for_node:
            restless = _likely_to_move(snapshot, request.resource)
            step = replace(
                step, pins=tuple(p for name in restless for p in _pins(snapshot, name, step, request))
            )
        key = premises(snapshot, request), request, step.mechanism, step.hosts, step.moves, step.pins
        found = self._known.get(key)
        if found is None or found.problem:
            snapshot = self.simulator.pruned(snapshot, *request.named) if request.named else snapshot
            found = self._best(StepContext(snapshot, snapshot, step, request, progress))
            self._known[key] = found
            if len(self._known) > self._most_known:
                del self._known[next(iter(self._known))]
        return found._replace(step=replace(found.step, replicas=step.replicas))

    def forget(self) -> None:
        """Drop the answers, once the run is over."""
        self._known.clear()

    def _best(self, context: StepContext) -> DryRun:
        if reload := self._as_reload(context):
            return reload
        tried = [self._walk(context)]
        while len(tried) < _MOST_TRIES and (step := _next_try(context, tried)):
            tried.append(self._walk(replace(context, step=step)))
        return min(tried, key=_cost)

    def _as_reload(self, context: StepContext) -> DryRun | None:
        """Return the dry run of a reload, if that is all that Pacemaker needs for the new parameters."""
        step = context.step
        if not context.request.outdated or not all(replica.ready for replica in step.replicas):
            return None
        checks = (stage for stage in step.stages if stage.phase <= Phase.CHECK)
        way = (
            *checks,
            stages.RELOAD_PARAMETERS,
            *(stage for stage in step.stages if stage.phase >= Phase.VERIFY),
        )
        trial = self._walk(replace(context, step=Step(Mechanism.RELOAD, way, step.replicas, step.hosts)))
        return trial if {action.operation for _, action in trial.actions()} == {"reload"} else None

    def _walk(self, context: StepContext) -> DryRun:
        step, request = context.step, context.request
        played: dict[Stage, Settled] = {}
        if step.has(Phase.STOP):
            context = replace(
                context, progress=context.progress.requiring(context.now, request, step.replicas)
            )
        for stage in step.stages:
            settled = self._play(stage, context)
            if settled is None:
                guessed = relocations.of(context.before, context.before, step)
                return DryRun(replace(step, notes=(UNPREDICTED,), relocations=guessed), None, {})
            played[stage] = settled
            context = replace(
                context,
                now=settled.snapshot,
                step=_with_effects(DryRun(step, None, played), context),
                progress=context.progress.observe(settled.snapshot, request),
            )
            if problem := stage.foreseen(context):
                problem = causes.in_dry_run(problem, context, partial(_is_done, stage))
                return DryRun(context.step, problem, played)
        problem = causes.in_dry_run(losses.stranded(context), context, lambda end: not losses.stranded(end))
        return DryRun(context.step, problem, played)

    def _play(self, stage: Stage, context: StepContext) -> Settled | None:
        """Return what Pacemaker makes of a stage's write, or None if there is no scheduler to ask."""
        if not context.now.cib:
            return None
        change = stage.change(context, _NEVER)
        if not change and not stage.calls(context):
            return Settled(context.now, ())
        root = change.applied_to(context.now.cib.root)
        stage.pretend(context, root)
        return cib_copy.settle(self.simulator.scheduler, root, context.now, context.before)


def premises(snapshot: Snapshot, request: Request) -> Hashable:
    """Return all that a step of the request depends on. If this is unchanged, so is its dry run."""
    linked, cib = request.within_reach(snapshot), snapshot.cib
    relevant = (  # a clone that is on every node has nowhere to move
        resource
        for resource in snapshot.resources.values()
        if resource.id in linked or len(resource.replicas) < len(snapshot.hosts)
    )
    places = frozenset(
        (resource.id, resource.edited, r.host, r.role, r.ready, r.score, r.outdated, r.failures)
        for resource in relevant
        for r in resource.replicas
    )
    tables = (cib.attributes.get(node.name, {}) for node in snapshot.hosts) if cib else ()
    attributes = tuple(
        frozenset(pair for pair in table.items() if "master-" not in pair[0]) for table in tables
    )
    return cib and cib.intent, tuple(snapshot.hosts), attributes, places


def _is_done(stage: Stage, context: StepContext) -> bool:
    return stage.verdict(context) is None


def _likely_to_move(snapshot: Snapshot, name: str) -> list[str]:
    """Return the unrelated resources that are pinned from the first try on.

    A dry run cannot show what several runs together would move. And where many resources have no
    stickiness, finding those that move takes several tries and ends with pins on them all.
    """
    unsticky = moves.without_stickiness(snapshot, name)
    return unsticky if len(unsticky) >= _MANY_UNSTICKY else moves.unsticky(snapshot, name)


def _with_effects(dry_run: DryRun, context: StepContext) -> Step:
    """Return the step with what it has taken down so far, and what else it has done."""
    step, named = dry_run.step, context.request.named
    actions = [action for _, action in dry_run.actions()]
    taken = dict(step.taken)
    for resource in filter(
        None, map(context.before.resources.get, dict.fromkeys(a.resource for a in actions))
    ):
        lost = transition.hosts(
            actions, resource.id, *(["stop"] if resource.has_primary else ["stop", "demote"])
        )
        if lost & set(resource.hosts):
            taken[resource.id] = taken.get(resource.id, frozenset()) | lost
    effects = transition.effects(dry_run.transitions)
    collateral = [e for e in effects if e.resource not in named or not set(e.nodes) <= set(step.hosts)]
    migrated = dict.fromkeys(action.resource for action in actions if action.operation == "migrate_to")
    failbacks = _failbacks(dry_run)
    again = f"When our constraints are lifted, Pacemaker moves {', '.join(failbacks)} again."
    starts = {
        name: transition.hosts(actions, name, "start", "migrate_from")
        for name in {action.resource for action in actions}
    }
    started = {name: frozenset(hosts) for name, hosts in starts.items() if hosts}
    step = replace(
        step,
        taken=taken,
        started=started,
        collateral=tuple(collateral),
        migrated=tuple(migrated),
        spared=_spared(context.before.among(taken), actions),
        failbacks=failbacks,
        notes=(again,) if failbacks and step.mechanism not in (Mechanism.RESUME, Mechanism.PUSH) else (),
    )
    assert dry_run.last
    return replace(step, relocations=relocations.of(context.before, dry_run.last, step))


def _failbacks(dry_run: DryRun) -> dict[str, tuple[str, ...]]:
    actions = [
        a for stage, settled in dry_run.played.items() if stage.lets_fail_back for a in settled.actions
    ]
    names = (action.resource for action in actions if action.operation in ("stop", "demote"))
    arrivals = {
        name: transition.hosts(actions, name, "promote") or transition.hosts(actions, name, "start")
        for name in names
    }
    return {name: tuple(sorted(hosts)) for name, hosts in arrivals.items()}


def _spared(resources: list[Resource], actions: list[Action]) -> frozenset[tuple[str, ...]]:
    """Only replicas that can share a host have units by which the scheduler's actions tell them apart."""
    acted_on = {action.unit for action in actions}
    sharing = (resource for resource in resources if len(resource.hosts) < resource.serving)
    return frozenset(
        r.units for resource in sharing for r in resource.replicas if acted_on.isdisjoint(r.units)
    )


def _next_try(context: StepContext, tried: list[DryRun]) -> Step | None:
    """Return the step with another set of edits that may do better, if one has not been tried."""
    last = tried[-1]
    step = replace(context.step, moves=last.step.moves, pins=last.step.pins)
    switchovers = tuple(edit for edit in step.moves if edit.kind == ids.DEMOTE)
    candidates = []
    if last.problem and last.last and list(last.played)[-1].phase is Phase.MOVE:
        stuck = set(losses.worse_off(last.last, context.before, step.vacated)) - set(step.stays_down)
        candidates += [*_with_other_moves(context.before, step, stuck), replace(step, moves=switchovers)]
    candidates.append(replace(step, pins=_better_pins(context, tried)))
    if any(phase is Phase.MOVE and name in context.request.named for phase, name, _ in _unwanted_stops(last)):
        candidates.append(replace(step, moves=switchovers))  # the traffic drags its replica along
    known = {(dry_run.step.moves, dry_run.step.pins) for dry_run in tried}
    return next((step for step in candidates if (step.moves, step.pins) not in known), None)


def _with_other_moves(before: Snapshot, step: Step, stuck: set[str]) -> list[Step]:
    """Either another primary holds back what is stuck, or that cannot move and must stop with its replica."""
    movable = (
        edit
        for edit in step.moves
        if edit.kind == ids.DEMOTE or not stuck & {edit.target, *before.dependents(edit.target)}
    )
    partners = moves.partners(before, step, stuck)
    return [replace(step, moves=(*step.moves, *partners)), replace(step, moves=tuple(movable))]


def _better_pins(context: StepContext, tried: list[DryRun]) -> tuple[Edit, ...]:
    """Return pins for what has moved needlessly in the last try."""
    before, step = context.before, tried[-1].step
    if step.is_for_node:
        return step.pins
    strayed = _strayed(context, tried[-1])
    pinned = {pin.target for dry_run in tried for pin in dry_run.step.pins}
    kept = [pin for pin in step.pins if pin.target not in strayed]  # on the others a pin only adds a move
    if pinned and strayed - pinned:  # one that is pinned makes the next one move, so pin all that can
        unrelated = before.resources.keys() - before.linked(context.request.resource)
        strayed |= {name for name in unrelated if len(before.resources[name].replicas) < len(before.hosts)}
    new = [pin for name in sorted(strayed - pinned) for pin in _pins(before, name, step, context.request)]
    return *kept, *new


def _strayed(context: StepContext, dry_run: DryRun) -> set[str]:
    """Return what stops on another host than the step's, or moves though nothing ties it to the step."""
    step, name = dry_run.step, context.request.resource
    actions = [action for phase, action in dry_run.actions() if phase is not Phase.RELEASE]
    tied = {
        name,
        *(other for leader in (name, *step.switched) for other in context.before.dependents(leader)),
    }
    return {
        action.resource
        for action in actions
        if action.operation == "stop"
        and action.resource in context.before.resources
        and (action.host not in step.hosts or action.resource not in tied)
        and _changes_place(action.resource, actions)
    }


def _changes_place(name: str, actions: list[Action]) -> bool:
    """A restart in place is for an order constraint, and no pin prevents it."""
    hosts = transition.hosts(actions, name, "stop", "start")
    return len(hosts) > 1 or bool(transition.hosts(actions, name, "migrate_to"))


def _pins(snapshot: Snapshot, name: str, step: Step, request: Request) -> list[Edit]:
    """Return the edits that keep a resource where it is."""
    if not snapshot.cib or name not in snapshot.cib.resources:
        return []  # Pacemaker made it, as the connection to a guest, so no constraint can name it
    resource = snapshot.resources[name]
    follows = name in snapshot.dependents(request.resource) and not resource.single
    # A replica that stops with the step is to wait for its host. A preference for that would draw its peers.
    stops_too = follows or name == request.resource
    hosts = (host for host in resource.hosts if not stops_too or host not in step.hosts)
    pins = [Edit(ids.PIN, name, (host,), prefers=True) for host in hosts]
    if follows and len(resource.hosts) < len(snapshot.hosts):
        pins.append(Edit(ids.PIN, name, resource.hosts))
    return pins


def _unwanted_stops(dry_run: DryRun) -> set[tuple[Phase, str, str]]:
    """Return the replicas that stop on another host than the step's, or out of their turn."""
    return {
        (stage.phase, action.resource, action.host)
        for stage, settled in dry_run.played.items()
        for action in settled.actions
        if action.operation == "stop"
        and (action.host not in dry_run.step.hosts or stage.phase is not Phase.STOP)
        and (resource := settled.snapshot.resources.get(action.resource))
        and not resource.single
    }


class _Cost(NamedTuple):
    """The worst first. A replica too many breaks the budget, which no number of moves does."""

    has_problem: bool
    unwanted_stops: int
    collateral: int
    pins: int


def _cost(dry_run: DryRun) -> _Cost:
    collateral = sum(len(effect.nodes) for effect in dry_run.step.collateral)
    return _Cost(bool(dry_run.problem), len(_unwanted_stops(dry_run)), collateral, len(dry_run.step.pins))
