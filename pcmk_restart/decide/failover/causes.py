"""Finds why a resource cannot run, or cannot be promoted, by asking the scheduler what would change that.

1. Lift every fault on a copy of the CIB, and let the scheduler play. If the resource is still stuck, lift
   the operator's placement rules too, and then the colocations and orders.
2. Put restrictions back, half of them at a time, until only those are lifted that have to be.
3. Look for another such set among the rest: of two peers in standby, either would do.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from ... import wait
from ...formats import Element, ids, values
from ...model import edits
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import End, Stuck, Suggestion, Verdict, Wait, sentences
from ...reasons import Reason
from ...simulate import cib_copy
from ...simulate.cib_copy import Scheduler
from ..step import StepContext
from . import restrictions
from .restrictions import Kind, Restriction

_EXPLAINED = (Reason.WOULD_NOT_RETURN, Reason.NO_PEER_TO_PROMOTE)
_BY_DESIGN = (Kind.DISABLED, Kind.TICKET, Kind.SCHEDULE)
_MOST_ALTERNATIVES = 3
_MOST_TRIALS = 24  # simulations of one situation, so that a large cluster gets its answer soon

Lifted = frozenset[Restriction]


class Trials:
    """Plays one situation with different restrictions lifted. Each set of them is played once."""

    def __init__(
        self, scheduler: Scheduler, before: Snapshot, situation: Callable[[Lifted], Element]
    ) -> None:
        """`situation` returns a new copy of the CIB, in which those restrictions are lifted."""
        self._scheduler = scheduler
        self._before = before
        self._situation = situation
        self._results: dict[Lifted, Snapshot | None] = {}

    def result(self, lifted: Lifted) -> Snapshot | None:
        """Return the cluster at rest. None if there is no scheduler, or it has been asked too often."""
        if lifted not in self._results and len(self._results) < _MOST_TRIALS:
            settled = cib_copy.settle(self._scheduler, self._situation(lifted), self._before, self._before)
            self._results[lifted] = settled.snapshot if settled else None
        return self._results.get(lifted)

    def forget(self) -> None:
        """Free the results. Each holds a copy of the CIB, whose size the garbage collector does not see."""
        self._results.clear()


def with_causes(scheduler: Scheduler, snapshot: Snapshot, end: End) -> End:
    """Return the End with its causes, if it says that something is stuck and the scheduler can tell why."""
    if not end.stuck:
        return end
    return explained(replace(end, stuck=None), find(scheduler, snapshot, end.stuck))


def find(scheduler: Scheduler, snapshot: Snapshot, stuck: Stuck) -> list[Restriction]:
    """Return what keeps the resources stuck, or nothing if the scheduler cannot tell.

    In a dry run, only what was there before the step is blamed. So our own ban never is, nor the standby
    of the node that is being drained.
    """
    before = stuck.before or snapshot
    cib = (stuck.after or snapshot).cib
    if not cib or not before.resources.keys() >= set(stuck.resources):
        return []

    def situation(lifted: Lifted) -> Element:
        root = copy_without(cib.root, lifted)
        mended = {restriction.node for restriction in lifted if restriction.node}
        _allow_in_our_bans(root, before, mended.difference(stuck.leaving))
        return root

    trials = Trials(scheduler, before, situation)

    def is_enough(lifted: Lifted) -> bool:
        result = trials.result(lifted)
        return result is not None and stuck.is_solved(_with_mended_replicas(result, lifted))

    if is_enough(frozenset()):
        return []
    candidates: list[Restriction] = []
    for list_more in (restrictions.faults, restrictions.placement_rules, restrictions.dependencies):
        more = restrictions.concerning(list_more(before), before, stuck.resources)
        candidates += more
        if more and is_enough(frozenset(candidates)):
            return to_blame(candidates, is_enough)
    return []


def why_stopped(
    scheduler: Scheduler, snapshot: Snapshot, name: str, hosts: Collection[str] = ()
) -> list[Restriction]:
    """Return what keeps Pacemaker from running the resource on these hosts, or with none given, in full."""
    return find(scheduler, snapshot, wait.not_running(name, hosts))


def is_off_by_design(scheduler: Scheduler, snapshot: Snapshot, resource: Resource) -> bool:
    """Whether the operator means it to be stopped here and now, by its settings or by another's."""
    if values.boolean(snapshot.properties.get("stop-all-resources")):
        return False
    if resource.state != "stopped":
        return resource.state == "disabled"
    rules = restrictions.concerning(restrictions.placement_rules(snapshot), snapshot, [resource.id])
    if not any(rule.kind in _BY_DESIGN for rule in rules):
        return False
    found = why_stopped(scheduler, snapshot, resource.id)
    return bool(found) and all(cause.kind in _BY_DESIGN for cause in found)


def in_dry_run(problem: Verdict, context: StepContext, is_solved: Callable[[StepContext], bool]) -> Verdict:
    """Return a dry run's problem so that its cause will be looked for, if the run ends with it.

    `context` is where the dry run got stuck, and `is_solved` tells whether it would have got further.
    """
    if isinstance(problem, Wait) and problem.ending:
        ending = in_dry_run(problem.ending, context, is_solved)
        assert isinstance(ending, End)
        return replace(problem, ending=ending)
    if not isinstance(problem, End) or problem.reason not in _EXPLAINED:
        return problem

    def is_solved_in(snapshot: Snapshot) -> bool:
        progress = context.progress.observe(snapshot, context.request)
        return is_solved(replace(context, now=snapshot, progress=progress))

    step = context.step
    involved = {*context.request.named, *step.disturbed, *(move.target for move in step.moves)}
    resources = involved & context.before.resources.keys()
    return replace(problem, stuck=Stuck(resources, is_solved_in, context.before, context.now, step.hosts))


def to_blame(candidates: Sequence[Restriction], is_enough: Callable[[Lifted], bool]) -> list[Restriction]:
    """Return the candidates that matter, given that to lift all is enough, and to lift none is not."""
    blamed: list[Restriction] = []
    for _ in range(_MOST_ALTERNATIVES):
        blamed += _needed(frozenset(), candidates, is_enough)
        candidates = [candidate for candidate in candidates if candidate not in blamed]
        if not candidates or not is_enough(frozenset(candidates)):
            break
    return blamed


def copy_without(root: Element, lifted: Iterable[Restriction]) -> Element:
    """Return a copy of a CIB in which these restrictions are lifted, and pending actions have succeeded."""
    root = copy.deepcopy(root)
    cib_copy.finish_pending(root)
    # A node that comes back loses its transient attributes, so that must not undo another lift.
    for restriction in sorted(lifted, key=lambda lift: (lift.kind is not Kind.OFFLINE, lift.fact)):
        restriction.lift(root)
    return root


def describe(causes: Iterable[Restriction]) -> str:
    """Return the facts as one clause."""
    return ", and ".join(dict.fromkeys(cause.fact for cause in causes))


def explained(refusal: End, causes: Sequence[Restriction]) -> End:
    """Return the refusal with its causes, and their remedies in place of its general advice."""
    if not causes:
        return refusal
    remedies = dict.fromkeys(cause.remedy for cause in causes)
    options = [advice for advice in refusal.advice if isinstance(advice, Suggestion)]
    message = sentences(refusal.message, f"That is because {describe(causes)}.")
    return replace(refusal, message=message, advice=(*options, *remedies))


def _allow_in_our_bans(root: Element, before: Snapshot, hosts: Collection[str]) -> None:
    """Let our bans spare these hosts. A step allows only the peers that are fit, and these now would be."""
    if not hosts:
        return
    guests = [guest for guest, host in before.guests.items() if host is None or host in hosts]
    for location in root.iterfind("configuration/constraints/rsc_location"):
        if not location.get("id", "").startswith((ids.of(ids.DEMOTE), ids.of(ids.DOWN))):
            continue
        for rule in location.iterfind("rule"):
            for number, node in enumerate(sorted({*hosts, *guests})):
                edits.on_node(rule, f"{rule.get('id')}-mended-{number}", "ne", node)


def _with_mended_replicas(snapshot: Snapshot, lifted: Lifted) -> Snapshot:
    """Return the snapshot without the lags that are lifted. The agent's attributes still show them."""
    resources = dict(snapshot.resources)
    for restriction in lifted:
        if restriction.kind is not Kind.REPLICATION:
            continue
        for name in restriction.resources & resources.keys():
            replicas = (
                replace(replica, lag="", ready=True)
                if replica.lag and replica.host == restriction.node
                else replica
                for replica in resources[name].replicas
            )
            resources[name] = replace(resources[name], replicas=tuple(replicas))
    return replace(snapshot, resources=resources)


def _needed(
    lifted: Lifted, candidates: Sequence[Restriction], is_enough: Callable[[Lifted], bool]
) -> list[Restriction]:
    """Return the fewest candidates that are enough together with `lifted`, which alone is not.

    This is the QuickXplain algorithm. It prefers the candidates that come first.
    """
    if len(candidates) <= 1:
        return list(candidates)
    middle = len(candidates) // 2
    first, second = candidates[:middle], candidates[middle:]
    if is_enough(lifted.union(first)):
        return _needed(lifted, first, is_enough)
    from_second = _needed(lifted.union(first), second, is_enough)
    if is_enough(lifted.union(from_second)):
        return from_second
    return _needed(lifted.union(from_second), first, is_enough) + from_second
