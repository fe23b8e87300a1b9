"""The verdicts on a round of chaos. They rest on the journal and crm_mon, never on the product's word."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lab.cluster.journal import EVERY_RESOURCE, Journal

GRACE = 2.0  # seconds from Pacemaker showing a fault until the product must have seen it
KINDS = ("stranded", "over-budget", "false-success", "misbehaved", "unjudged")
KILLED = -9
HONEST_CODES = (0, 1, 3, 4, 5)


class Violation(NamedTuple):
    kind: str
    detail: str


class Order(NamedTuple):
    """A write, accepted by the cluster, that takes a host's replica down."""

    time: float
    host: str


class View(NamedTuple):
    """Where crm_mon, on the node that the run is on, showed a healthy replica."""

    time: float
    hosts: frozenset[str]


@dataclass(frozen=True)
class Run:
    node: str
    began: float
    ended: float
    code: int | None  # None if it hung
    output: str = ""
    orders: Sequence[Order] = ()


@dataclass(frozen=True)
class Evidence:
    journal: Journal
    units: Sequence[str]  # the journal's names for what one replica consists of
    hosts: Sequence[str]  # those with a replica; none if there is one replica, which may be anywhere
    runs: Sequence[Run]
    end: float  # when all served again, or when we gave up on that
    settled: bool  # whether Pacemaker was then idle, and the journal showed the right number of primaries
    views: Sequence[View] = ()
    victim: str | None = None  # the host that the fault hit; none for a fault that hits only the tool
    struck: float = 0.0
    reconnected: float = 0.0  # for a victim that was cut off

    def serving(self, when: float) -> set[str]:
        serves = {}
        for entry in self.journal:
            for unit in self.units:
                if entry.time <= when and entry.resource in (unit, EVERY_RESOURCE):
                    serves[entry.node, unit] = entry.serving
        nodes = {node for node, _ in serves if all(serves.get((node, unit)) for unit in self.units)}
        return nodes - {self.victim} if self.struck <= when < self.reconnected else nodes

    def starts(self, unit: str, host: str | None, since: float, until: float) -> list[float]:
        began = self.journal.select(unit, "start", phase="begin", node=host, since=since)
        return [entry.time for entry in began if entry.time <= until]

    def is_hit(self, host: str | None, when: float) -> bool:
        return self.victim is not None and host in (self.victim, None) and self.struck <= when

    def is_known_down(self, host: str | None, when: float) -> bool:
        """Whether crm_mon had shown that without a break for the whole of the grace period."""
        earlier = [view for view in self.views if view.time <= when - GRACE]
        since = [view for view in self.views if when - GRACE < view.time <= when]
        return bool(earlier) and not any(
            host in view.hosts if host else view.hosts for view in (earlier[-1], *since)
        )

    def is_shown_down(self, host: str, when: float) -> bool:
        earlier = [view for view in self.views if view.time <= when]
        return bool(earlier) and host not in earlier[-1].hosts

    def is_back(self, order: Order, when: float) -> bool:
        """Whether the replica has started since the order, and has served since that start."""
        starts = self.starts(self.units[-1], order.host, order.time, when)
        entries = self.journal.select(self.units[-1], node=order.host, since=starts[0]) if starts else []
        return any(entry.serving and entry.time <= when for entry in entries)

    def clock(self, when: float) -> str:
        return f"{when - self.runs[0].began:.2f} s"


def judge(evidence: Evidence) -> list[Violation]:
    checks = zip(KINDS, (_stranded, _over_budget, _false_success, _misbehaved, _unwitnessed))
    return [Violation(kind, detail) for kind, check in checks for detail in check(evidence)]


def _stranded(e: Evidence) -> Iterator[str]:
    serving = e.serving(e.end)
    if missing := sorted(set(e.hosts) - serving):
        yield f"{', '.join(missing)} did not serve at {e.clock(e.end)}"
    elif not serving:
        yield f"it served nowhere at {e.clock(e.end)}"
    elif not e.settled:
        yield f"a primary was missing, or Pacemaker was still at work, at {e.clock(e.end)}"


def _over_budget(e: Evidence) -> Iterator[str]:
    orders = sorted(order for run in e.runs for order in run.orders)
    for order in orders:
        serving = e.serving(order.time)
        broken = order.host not in serving or e.is_shown_down(order.host, order.time)
        if broken and e.is_hit(order.host, order.time):
            continue  # restarting it costs nothing more
        what = f"{order.host} was ordered down at {e.clock(order.time)}"
        for other in (host for host in e.hosts if host != order.host):
            # What a run has ordered it knows at once. A fault it can know only from Pacemaker.
            before = [each for each in orders if each.host == other and each.time <= order.time]
            if before and not e.is_back(before[-1], order.time):
                yield f"{what}, before {other} was back from its own restart"
            elif other not in serving and (
                not e.is_hit(other, order.time) or e.is_known_down(other, order.time)
            ):
                yield f"{what}, while {other} was known to be down"
    # A write can also act late or twice, so whatever the orders were, the fault excuses only its victim.
    for when in (entry.time for entry in e.journal if e.runs[0].began <= entry.time <= e.end):
        down = [host for host in e.hosts if host not in e.serving(when) and not e.is_hit(host, when)]
        if len(down) > 1:
            yield f"{' and '.join(down)}, which no fault had hit, were down together at {e.clock(when)}"
            return


def _false_success(e: Evidence) -> Iterator[str]:
    for run in (run for run in e.runs if run.code == 0):
        what = f"the run on {run.node} exited 0 at {e.clock(run.ended)}"
        serving = e.serving(run.ended)
        rivals = [order for other in e.runs if other is not run for order in other.orders]
        just_taken = {order.host for order in rivals if 0 <= run.ended - order.time <= GRACE}
        places: Sequence[str | None] = e.hosts or [None]
        for host in places:
            where = f"on {host}" if host else "anywhere"
            for unit in e.units:
                if not e.starts(unit, host, run.began, run.ended):
                    yield f"{what}, but {unit} had not started {where} since the request"
            unknowable = e.is_hit(host, run.ended) and not e.is_known_down(host, run.ended)
            if not (host in serving if host else serving) and not unknowable and host not in just_taken:
                yield f"{what}, but it did not serve {where}"


def _misbehaved(e: Evidence) -> Iterator[str]:
    for run in e.runs:
        if run.code is None:
            yield f"the run on {run.node} had not ended at {e.clock(run.ended)}"
        elif "Traceback" in run.output:
            yield f"the run on {run.node} printed a traceback"
        elif run.code not in (*(HONEST_CODES if e.victim else (0,)), KILLED):
            yield f"the run on {run.node} exited {run.code}" + ("" if e.victim else " on a healthy cluster")


def _unwitnessed(e: Evidence) -> Iterator[str]:
    """Blind witnesses would let every run pass."""
    if e.hosts and any(run.code == 0 for run in e.runs) and not any(run.orders for run in e.runs):
        yield "a run succeeded, but none of its writes was recognised as an order"
    if e.victim and not e.views and e.runs[0].ended > e.runs[0].began + GRACE:
        yield "crm_mon never answered"
