"""Which fields of a run's results the evidence belies.

A run reports its last reading, so a field is untrue only if it was wrong at every moment at which the run can
have taken that reading.
"""

from __future__ import annotations

from collections.abc import Iterator

from lab.campaign import leftovers
from lab.campaign.evidence import ADDRESS, GRACE, Evidence, Places, Run
from lab.campaign.results import Result, Undone

READING = 6.0  # seconds before its end within which a run has taken the reading that it reports


def untruths(e: Evidence, run: Run) -> Iterator[str]:
    for result in run.results or ():
        yield from _on_serving(e, run, result)
        yield from _on_steps(e, run, result)
        for undone in result.undone:
            if not _is_back(e, run, undone):
                yield f"that it had put {undone.resource or undone.node} back ({undone.kind}), and it had not"


def _reading(e: Evidence, run: Run) -> list[float]:
    return e.moments(max(run.began, run.ended - READING), run.ended)


def _cannot_know(e: Evidence, run: Run) -> bool:
    """Whether its own node had been away, or another was leaving or joining as it ended."""
    is_near = any(abs(run.ended - moment) <= READING for moment in (e.struck, e.healed))
    return e.was_away(run.node, run.began, run.ended) or (
        is_near and e.was_away(e.victim, run.began, run.ended)
    )


def _on_serving(e: Evidence, run: Run, result: Result) -> Iterator[str]:
    if e.name not in result.serving:
        if _restarted(result) and not _cannot_know(e, run):
            yield "nothing of where it served, although it had restarted it"
        return
    serving, down = set(result.serving[e.name]), set(result.down.get(e.name, ()))
    for host in sorted(serving):
        if _was_plainly_down(e, run, host):
            yield f"that it served on {host}, where it was down"
    for host in sorted(e.running(run.ended) - _unverified(e, run, result)):
        if (host in down or host not in serving) and _plainly_served(e, run, host):
            yield f"that it did not serve on {host}, where it did"
    for host in sorted(set(e.hosts) - serving - down - e.drained):
        served_at_first = all(host in e.running(when) for when in e.moments(run.began, run.began + GRACE))
        if served_at_first and _was_plainly_down(e, run, host):
            yield f"nothing of {host}, where it had gone down"


def _unverified(e: Evidence, run: Run, result: Result) -> set[str]:
    """Return the hosts whose step the loss of a node has cut short. The run cannot vouch for them."""
    is_cut_short = run.code != 0 and e.was_away(e.victim, run.began, run.ended)
    return {order.host for order in run.orders if is_cut_short}.difference(_restarted(result))


def _was_plainly_down(e: Evidence, run: Run, host: str) -> bool:
    reading = _reading(e, run)
    if any(host in e.running(when) for when in reading):
        return False
    return not e.is_hit(host, reading[0]) or e.is_known_down(host, reading[0])


def _plainly_served(e: Evidence, run: Run, host: str) -> bool:
    if e.was_hit(host, run.began, run.ended):  # it may have served, and yet been out of Pacemaker's sight
        return False
    if e.was_away(run.node, run.began, run.ended):  # a node that has left the cluster sees no peer
        return False
    # While they are promoted, some services serve and some do not.
    promotions = e.journal.select(action="promote", node=host, since=run.began)
    if any(abs(entry.time - run.ended) <= GRACE for entry in promotions):
        return False
    # Pacemaker shows a stop a moment before the service hears of it.
    return all(host in e.running(when) for when in e.moments(_reading(e, run)[0], run.ended + GRACE))


def _restarted(result: Result) -> list[str | None]:
    return [step.host for step in result.steps if step.mechanism in ("ban", "cleanup")]


def _on_steps(e: Evidence, run: Run, result: Result) -> Iterator[str]:
    for host in _restarted(result):
        if not e.starts(e.units[-1], host, run.began, run.ended):
            yield f"that it had restarted on {host}, where it had not started"
    if any(step.mechanism == "switchover" for step in result.steps) and not e.has_promoted(run):
        yield "that it had moved the primary, although no replica had been promoted"


def _is_back(e: Evidence, run: Run, undone: Undone) -> bool:
    """Whether that was as the run had found it. A rival may have changed it again."""
    if e.has_rival(run):
        return True
    if undone.kind == "definition":
        return not (e.change and run.configuration and leftovers.is_configured(run.configuration, e.change))
    if undone.kind in ("standby", "online"):
        return run.standby is None or (undone.node in run.standby) == (undone.kind == "standby")
    if undone.kind == "primary":
        return _is_where_it_was(e, run, e.primaries)
    return _is_where_it_was(e, run, e.addressed if undone.resource == ADDRESS else e.running)


def _is_where_it_was(e: Evidence, run: Run, places: Places) -> bool:
    before = places(run.began)
    if any(e.was_hit(host, run.began, run.ended) for host in before):  # the fault may have driven it off
        return True
    return any(places(when) == before for when in _reading(e, run))
