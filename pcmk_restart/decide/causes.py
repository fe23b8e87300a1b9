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
from typing import TYPE_CHECKING

from ..model.snapshot import Snapshot
from ..model.verdicts import End, Suggestion
from ..simulate import cib_copy
from ..simulate.cib_copy import Scheduler
from . import restrictions
from .restrictions import Restriction

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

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


def find(
    scheduler: Scheduler,
    before: Snapshot,
    stuck: Snapshot,
    names: Collection[str],
    is_solved: Callable[[Snapshot], bool],
) -> list[Restriction]:
    """Return what keeps these resources stuck, or nothing if the scheduler cannot tell.

    `stuck` is the cluster as a step would leave it. Only what was there `before` the step is blamed, so
    that our own ban, or the standby of the node that is being drained, never is.
    """
    if not stuck.cib:
        return []
    root = stuck.cib.root
    trials = Trials(scheduler, before, lambda lifted: copy_without(root, lifted))

    def is_enough(lifted: Lifted) -> bool:
        result = trials.result(lifted)
        return result is not None and is_solved(result)

    candidates: list[Restriction] = []
    for list_more in (restrictions.faults, restrictions.placement_rules, restrictions.dependencies):
        more = restrictions.concerning(list_more(before), before, names)
        candidates += more
        if more and is_enough(frozenset(candidates)):
            return to_blame(candidates, is_enough)
    return []


def why_stopped(
    scheduler: Scheduler, snapshot: Snapshot, name: str, hosts: Collection[str] = ()
) -> list[Restriction]:
    """Return what keeps Pacemaker from running the resource, on all of these hosts if any are given."""

    def serves(after: Snapshot) -> bool:
        resource = after.resources[name]
        serving = {replica.host for replica in resource.replicas if replica.ready}
        return (
            bool(serving) and serving >= set(hosts) and (bool(resource.primaries) or not resource.promotions)
        )

    return find(scheduler, snapshot, snapshot, [name], serves)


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
    for restriction in sorted(
        lifted, key=lambda lift: (lift.kind is not restrictions.Kind.OFFLINE, lift.fact)
    ):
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
    message = f"{refusal.message} That is because {describe(causes)}."
    return replace(refusal, message=message, advice=(*options, *remedies))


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
