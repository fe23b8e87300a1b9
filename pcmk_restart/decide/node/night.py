"""The order in which to drain and undrain every node, so that clients see the fewest interruptions.

It is an A* search over what the scheduler does after each bare standby and its end. What has yet to come is
at least one interruption for each service that sits on a node which has not had its turn.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...model.snapshot import Snapshot
from ...simulate.cib_copy import Scheduler
from ..safety.relocations import is_service
from . import moves_back
from .outlook import Outlook

_MOST_TRIALS = 60  # of a node's turn. After so many, the best beginning is followed to its end


class _Partial(NamedTuple):
    least_total: int
    nodes_left: int
    places: tuple[int, ...]  # in the given order, of the nodes that have had their turn
    interruptions: int
    snapshot: Snapshot


def order(scheduler: Scheduler, snapshot: Snapshot, nodes: Sequence[str]) -> list[str]:
    """Return the nodes in that order. Among equals, the given one holds."""
    frontier, trials = [_Partial(_on(snapshot, nodes), len(nodes), (), 0, snapshot)], 0
    while (best := heapq.heappop(frontier)).nodes_left:
        frontier = frontier if trials < _MOST_TRIALS else []
        for longer in _continuations(scheduler, best, nodes):
            heapq.heappush(frontier, longer)
            trials += 1
            if longer.least_total <= best.least_total and longer.interruptions == best.interruptions:
                break  # this turn is free, and can only get dearer
    return [nodes[place] for place in best.places]


def _continuations(scheduler: Scheduler, partial: _Partial, nodes: Sequence[str]) -> Iterator[_Partial]:
    left = [node for place, node in enumerate(nodes) if place not in partial.places]
    before = partial.snapshot
    for node in sorted(left, key=lambda node: _on(before, [node])):
        outlook = Outlook(scheduler, node)
        drained = outlook.in_standby(before)
        returned = drained and outlook.returned(drained.snapshot)
        after = returned.snapshot if returned else before
        count = partial.interruptions + _on(before, [node])
        count += len(moves_back.moved(drained.snapshot, after)) if drained else 0
        rest = [other for other in left if other != node]
        yield _Partial(
            count + _on(after, rest), len(rest), (*partial.places, nodes.index(node)), count, after
        )


def _on(snapshot: Snapshot, nodes: Sequence[str]) -> int:
    """Return how many services have their only instance, or their primary, on these nodes."""
    services = (resource for resource in snapshot.resources.values() if is_service(snapshot, resource))
    return sum(not moves_back.place(resource).isdisjoint(nodes) for resource in services)
