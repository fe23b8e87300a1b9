"""What a run's output says about where a resource serves, and which of that the journal belies."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lab.campaign.evidence import Evidence, Run

READING = 6.0  # seconds before its end within which a run has taken the reading that it reports


def untruths(e: Evidence, run: Run) -> Iterator[str]:
    """Yield each statement that was wrong at every moment at which the run can have taken its reading."""
    earliest = max(run.began, run.ended - READING)
    moments = [earliest, *(entry.time for entry in e.journal if earliest < entry.time <= run.ended)]
    states = [e.running(moment) for moment in moments]
    # What the fault has hit may have served, and yet have been out of Pacemaker's sight.
    always = {host for host in set.intersection(*states) if not e.is_hit(host, run.ended)}
    ever = set.union(*states)

    def was_knowably_down(host: str) -> bool:
        return host not in ever and (not e.is_hit(host, run.ended) or e.is_known_down(host, earliest))

    name = rf"(?<![\w-]){re.escape(e.name)}"
    serving = _named(rf"{name} serves on", run)
    denied = _named("It is down on", run)
    if serving or re.search(rf"{name} serves nowhere\.", run.output):
        left_open = _named(rf"(?:{name} was not seen to serve|is (?:stopping|at work on) {name}) on", run)
        denied |= always - serving - left_open
    for host in sorted(filter(was_knowably_down, serving)):
        yield f"that it served on {host}, where it was down"
    for host in sorted(always & denied):
        yield f"that it did not serve on {host}, where it did"
    for host in sorted(_named("Restarted:", run)):
        if not e.starts(e.units[-1], host, e.runs[0].began, run.ended):
            yield f"that it had restarted on {host}, where it had not started"


def _named(opening: str, run: Run) -> set[str]:
    """Return the hosts that are listed after these words."""
    lists = re.findall(rf"{opening} ([\w, -]+?)(?:\.|, though )", run.output)
    return {host for hosts in lists for host in hosts.split(", ")}
