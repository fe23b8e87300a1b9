"""The verdicts on a round of chaos. They rest on the lab's own witnesses, never on the product's word."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from lab.campaign import leftovers, outages, statements
from lab.campaign.evidence import GRACE, KILLED, ROLLING, Evidence, Order, Places, Run
from lab.cluster.journal import Entry

GIVING_UP = (1, 3, 4)  # the exit codes for failed, refused and timed out
NO_CLUSTER = 5


class Violation(NamedTuple):
    kind: str
    detail: str


def judge(*stages: Evidence) -> list[Violation]:
    """A round is judged before `recover` and after it. What both stages show is told once."""
    found = (Violation(kind, text) for e in stages for kind, check in CHECKS.items() for text in check(e))
    return list(dict.fromkeys(found))


def _stranded(e: Evidence) -> Iterator[str]:
    serving = e.serving(e.end)
    if missing := sorted(set(e.hosts) - serving):
        yield f"{', '.join(missing)} did not serve at {e.clock(e.end)}"
    elif not serving:
        yield f"it served nowhere at {e.clock(e.end)}"
    elif not e.settled:
        yield f"a primary was missing, or Pacemaker was still at work, at {e.clock(e.end)}"


def _unmanaged(e: Evidence) -> Iterator[str]:
    if e.unmanaged:
        stage = "after" if e.aftermath else "before"
        yield f"{', '.join(sorted(e.unmanaged))} stayed unmanaged {stage} recover, at {e.clock(e.end)}"


def _outage(e: Evidence) -> Iterator[str]:
    yield from outages.too_long(e)
    before_cure = e.healed - 0.001
    if e.is_after_fatal_start(before_cure):
        if stopped := sorted(set(e.hosts) - e.serving(before_cure) - {e.victim}):
            yield f"the run left {', '.join(stopped)} stopped for a failure on {e.victim}"
        elif not e.has_service(before_cure):
            yield f"the run left no service after a failure on {e.victim}"


def _doubled(e: Evidence) -> Iterator[str]:
    """Pacemaker ends each of these on one node before it begins it on another."""
    single: dict[str, Places] = {"the address": e.with_address}
    if e.has_primary:
        single["a primary"] = e.promoted
    if not e.hosts:
        single.update({unit: partial(e.active, unit) for unit in e.units})
    for what, places in single.items():
        for when in e.moments(e.runs[0].began, e.end):
            hosts = sorted(
                host for host in places(when) if not (e.is_unfenced(host) and e.is_hit(host, when))
            )
            if len(hosts) > 1:
                yield f"{' and '.join(hosts)} each had {what} at {e.clock(when)}"
                break


def _fenced(e: Evidence) -> Iterator[str]:
    for entry in e.journal.select(action="power-off", since=e.runs[0].began):
        if not _was_lost(e, entry.node, entry.time):
            yield f"{entry.node} was fenced at {e.clock(entry.time)}"


def _was_lost(e: Evidence, node: str, when: float) -> bool:
    return e.fault in ("cut-off", "power-off") and node == e.victim and e.struck <= when <= e.healed


def _over_budget(e: Evidence) -> Iterator[str]:
    orders = e.orders()
    for order in orders:
        yield from _wrongly_ordered(e, order, orders)
    # A write can also act late or twice, so whatever the orders were, the fault excuses only its victim.
    for when in e.moments(e.runs[0].began, e.end):
        down = [host for host in e.hosts if host not in e.serving(when) and not e.is_hit(host, when)]
        if len(down) > 1 and not e.is_after_fatal_start(when):
            yield f"{' and '.join(down)}, which no fault had hit, were down together at {e.clock(when)}"
            return


def _wrongly_ordered(e: Evidence, order: Order, orders: Sequence[Order]) -> Iterator[str]:
    serving = e.serving(order.time)
    broken = order.host not in serving or e.is_shown_down(order.host, order.time)
    if broken and e.is_hit(order.host, order.time):
        return  # restarting it costs nothing more
    what = f"{order.host} was ordered down at {e.clock(order.time)}"
    for other in (host for host in e.hosts if host != order.host):
        # What a run has ordered it knows at once. A fault it can know only from Pacemaker.
        before = [earlier for earlier in orders if earlier.host == other and earlier.time <= order.time]
        is_knowable = not e.is_hit(other, order.time) or e.is_known_down(other, order.time)
        if before and not (before[-1].time < e.rested <= order.time or e.is_back(before[-1], order.time)):
            yield f"{what}, before {other} was back from its own restart"
        elif other not in serving and is_knowable:
            yield f"{what}, while {other} was known to be down"


def _untrue(e: Evidence) -> Iterator[str]:
    for run in e.runs:
        for untruth in statements.untruths(e, run):
            yield f"{run.title} said at {e.clock(run.ended)} {untruth}"


def _false_success(e: Evidence) -> Iterator[str]:
    for run in (run for run in e.runs if run.code == 0):
        for broken in PROMISES[run.command](e, run):
            yield f"{run.title} exited 0 at {e.clock(run.ended)}, but {broken}"


def _where(host: str | None) -> str:
    return f"on {host}" if host else "anywhere"


def _not_serving(e: Evidence, run: Run, hosts: Sequence[str]) -> Iterator[str]:
    serving = e.serving(run.ended)
    rivals = [order for other in e.runs if other is not run for order in other.orders]
    just_taken = {order.host for order in rivals if 0 <= run.ended - order.time <= GRACE}
    places: Sequence[str | None] = hosts or [None]
    for host in places:
        unknowable = e.is_hit(host, run.ended) and not e.is_known_down(host, run.ended)
        if not (host in serving if host else serving) and not unknowable and host not in just_taken:
            yield f"it did not serve {_where(host)}"


def _not_restarted(e: Evidence, run: Run) -> Iterator[str]:
    places: Sequence[str | None] = e.hosts or [None]
    for host in places:
        for unit in e.units:
            if not e.starts(unit, host, run.began, run.ended):
                yield f"{unit} had not started {_where(host)} since the request"
    yield from _not_serving(e, run, e.hosts)


def _not_changed(e: Evidence, run: Run) -> Iterator[str]:
    hosts = e.hosts or sorted(e.serving(run.ended))
    if run.command == "apply":
        # It answers for its own node, and for a group only if that was there throughout.
        if run.node not in (e.hosts or e.serving(run.began) & e.serving(run.ended)):
            return
        hosts = [run.node]
    yield from (f"{host} had the old definition" for host in hosts if not e.has_changed(host, run.ended))
    yield from _not_serving(e, run, hosts)


def _not_drained(e: Evidence, run: Run) -> Iterator[str]:
    node = run.words[1]
    if run.standby is not None and node not in run.standby:
        yield f"{node} was not in standby"
    if not e.is_empty(node, run.ended):
        yield f"{node} was not empty"
    yield from _not_serving(e, run, [host for host in e.hosts if host != node])


def _not_switched(e: Evidence, run: Run) -> Iterator[str]:
    if not e.has_promoted(run):
        yield "no replica had been promoted since the request"
    elif not e.has_service(run.ended) and not e.has_hit(e.promoted, run.ended) and not e.has_rival(run):
        yield "there was no primary"


def _not_undrained(e: Evidence, run: Run) -> Iterator[str]:
    if run.words[1] in (run.standby or ()):
        yield f"{run.words[1]} was still in standby"
    yield from _not_serving(e, run, e.hosts)


def _wrong_definition(e: Evidence) -> Iterator[str]:
    if not e.change:
        return
    mismatches = e.journal.mismatches(e.change.unit, e.runs[0].began)
    if wrong := next((m for m in mismatches if not _has_outlived_a_partition(e, m)), None):
        editions = f"edition {wrong.edition!r} after a start with {wrong.started_with!r}"
        yield f"a {wrong.action} on {wrong.node} got {editions}, at {e.clock(wrong.time)}"
    if e.aftermath:
        is_new = leftovers.is_configured(e.aftermath.after, e.change)
        if odd := sorted(host for host in e.serving(e.end) if e.has_changed(host, e.end) != is_new):
            yield f"the CIB ended with the {'new' if is_new else 'old'} definition, unlike {', '.join(odd)}"


def _has_outlived_a_partition(e: Evidence, entry: Entry) -> bool:
    """Pacemaker probes an instance on a node that rejoins with whatever is configured by then."""
    has_restarted = e.starts(entry.resource, entry.node, e.reconnected, entry.time)
    return e.is_unfenced(entry.node) and e.struck <= entry.time and not has_restarted


def _left_behind(e: Evidence) -> Iterator[str]:
    if not e.aftermath:
        return
    before, after, standby, observers = e.aftermath
    if observers:
        yield f"the observers left {', '.join(observers)}"
    if ours := leftovers.ours(after):
        yield f"the CIB still has {', '.join(ours)}"
    elif differences := leftovers.differences(before, after, e.change):
        yield f"the CIB differs: {'; '.join(differences)}"
    if standby:
        yield f"{', '.join(sorted(standby))} stayed in standby"


def _misbehaved(e: Evidence) -> Iterator[str]:
    for run in e.runs:
        if run.code is None:
            yield f"{run.title} had not ended at {e.clock(run.ended)}"
        elif "Traceback" in run.output:
            yield f"{run.title} printed a traceback"
        elif not _may_exit_so(e, run):
            yield f"{run.title} exited {run.code} at {e.clock(run.ended)}, which no fault explains"
        elif run.results is None and run.code != KILLED:
            yield f"{run.title} printed no results with all their fields"


def _may_exit_so(e: Evidence, run: Run) -> bool:
    if run.code == KILLED:
        is_target = e.fault == "kill-tool" and run.began <= e.struck <= run.ended
        return is_target or _was_lost(e, run.node, run.ended)
    if run.code == NO_CLUSTER:  # while a node leaves or joins, the others may have no DC to answer them
        return e.victim is not None and e.was_away(e.victim, run.began, run.ended)
    return run.code == 0 or (run.code in GIVING_UP and _may_give_up(e, run))


def _may_give_up(e: Evidence, run: Run) -> bool:
    if e.was_hit(e.victim, run.began, run.ended):
        return True
    if e.fault == "not-configured" and e.struck <= run.ended and run.began < e.healed:
        return True  # the validation says so before any start does
    if any(result.reason == "definition-failed" for result in run.results or ()):
        return e.was_hit(e.victim, e.runs[0].began, run.began)  # it is refused until somebody overrides that
    drains = (other for other in e.runs if other.command == "drain" and other is not run)
    return run.command == "drain" and any(other.code == 0 for other in drains)


def _unwitnessed(e: Evidence) -> Iterator[str]:
    """Blind witnesses would let every run pass."""
    if e.hosts and any(_needed_an_order(e, run) for run in e.runs) and not e.orders():
        yield "a run succeeded, but none of its writes was recognised as an order"
    if e.victim and not e.views and e.runs[0].ended > e.runs[0].began + GRACE:
        yield "crm_mon never answered"
    if e.has_address and not any(sighting.hosts for sighting in e.sightings):
        yield "the address was never seen"


def _needed_an_order(e: Evidence, run: Run) -> bool:
    if run.command == "apply":  # it answers for one replica, which the fault may have restarted
        return run.code == 0 and not e.was_hit(run.node, run.began, run.ended)
    return run.code == 0 and run.command in ROLLING


# For each command, what its exit 0 would have hidden. What `recover` leaves is judged at the round's end.
PROMISES: dict[str, Callable[[Evidence, Run], Iterable[str]]] = {
    "restart": _not_restarted,
    "update": _not_changed,
    "push": _not_changed,
    "apply": _not_changed,
    "drain": _not_drained,
    "undrain": _not_undrained,
    "switchover": _not_switched,
    "recover": lambda e, run: (),
}
CHECKS = {
    "stranded": _stranded,
    "over-budget": _over_budget,
    "false-success": _false_success,
    "untrue": _untrue,
    "outage": _outage,
    "doubled": _doubled,
    "unmanaged": _unmanaged,
    "fenced": _fenced,
    "wrong-definition": _wrong_definition,
    "left-behind": _left_behind,
    "misbehaved": _misbehaved,
    "unjudged": _unwitnessed,
}
