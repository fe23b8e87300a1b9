"""When clients had no service, and how long each such outage may last. All times are in seconds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lab.campaign.evidence import GRACE, Evidence, Places

HANDOVER = 10.0  # for what is on one node at a time to stop, and to start there or elsewhere
DATED_EDIT = 22.0  # how long a ban outlives the run that wrote it
STALL = 120.0  # Pacemaker waits for an action that died with its container: its timeout, and cluster-delay
AFTER_FATAL_START = 30.0  # for the run to bring back what Pacemaker stops after "not configured"
# What a fault may add to a handover.
DELAYS = {
    "slow-start": 8.0,
    "dies-late": 15.0,  # until the next monitor
    "kill-container": 15.0,
    # With no run, a failover takes up to 20 in all, and no edit of the product may add more than 20.
    "stop-dc": 30.0,
    "cut-off": 30.0,
    "power-off": 30.0,
}


class Outage(NamedTuple):
    began: float
    ended: float


def too_long(e: Evidence) -> Iterator[str]:
    watched: list[tuple[str, Places, bool]] = [("nothing served", e.running, not e.hosts)]
    if e.has_primary:
        watched = [("there was no primary", e.primaries, True)]
    if e.sightings:
        watched.append(("no node had the address", e.addressed, True))
    for what, places, is_single in watched:
        for outage in find(e, places):
            lasted, allowed = outage.ended - outage.began, _allowed(e, outage, is_single=is_single)
            if lasted > allowed:
                yield f"{what} for {lasted:.1f} s from {e.clock(outage.began)}; {allowed:.0f} s are allowed"


def find(e: Evidence, places: Places) -> Iterator[Outage]:
    """Yield each stretch of the round in which there was no such place."""
    began = None
    for when in e.moments(e.runs[0].began, e.end):
        if began is None and not places(when):
            began = when
        elif began is not None and places(when):
            yield Outage(began, when)
            began = None
    if began is not None:
        yield Outage(began, e.end)


def _allowed(e: Evidence, outage: Outage, *, is_single: bool) -> float:
    """`is_single` is for what is on one node at a time, and so cannot move without an outage."""
    if any(map(e.is_after_fatal_start, e.moments(*outage))):
        return AFTER_FATAL_START
    if is_single:
        return HANDOVER + _delay(e, outage)
    # One replica may be down by an order and one by the fault, which leaves a third.
    if len(e.hosts) <= 2 and e.was_hit(e.victim, *outage):
        return HANDOVER + _delay(e, outage)
    return 0.0


def _delay(e: Evidence, outage: Outage) -> float:
    """Return what the fault may have added to this outage."""
    if e.fault == "kill-tool":  # only a group has no other replica to take over from one that is banned
        is_banned = not e.hosts and outage.began <= e.struck + DATED_EDIT and e.struck <= outage.ended
        return DATED_EDIT if is_banned else 0.0
    if not e.has_lasted(*outage):
        return 0.0
    if _has_killed_an_action(e):
        return DELAYS[e.fault] + STALL
    if e.fault in ("dies-late", "kill-container") and not _was_needed(e, min(outage.ended, e.over)):
        return 0.0
    without_spare = max(0.0, e.healed - outage.began) if e.had_no_spare else 0.0
    return DELAYS.get(e.fault, 0.0) + without_spare


def _was_needed(e: Evidence, when: float) -> bool:
    """Whether the replica that died was a group, one of two, or the one with the primary or the address."""
    if not e.hosts:
        return e.is_hit(None, when)
    is_primary = e.has_primary and e.has_hit(e.promoted, when)
    return len(e.hosts) <= 2 or is_primary or e.has_hit(e.with_address, when)


def _has_killed_an_action(e: Evidence) -> bool:
    if e.fault != "kill-container" or not e.name.endswith("-bundle") or e.is_plain:
        return False
    earlier = [entry for entry in e.journal.select(node=e.victim) if entry.time < e.struck]
    # The journal lacks the monitor that follows each action.
    return bool(earlier) and (earlier[-1].phase == "begin" or earlier[-1].time > e.struck - GRACE)
