"""What a run's output says about where a resource serves, and which of that the journal belies."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lab.campaign.evidence import Evidence, Run

READING = 6.0  # seconds before its end within which a run has taken the reading that it reports
_HOSTS = r"([\w-]+(?:(?:, | and )[\w-]+)*)"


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

    serves = rf"(?<![\w-]){re.escape(e.name)} serves (?:on {_HOSTS}|nowhere)\.(?: It is down on {_HOSTS}\.)?"
    for match in re.finditer(serves, run.output):
        serving, down = _hosts(match[1]), _hosts(match[2])
        for host in sorted(filter(was_knowably_down, serving)):
            yield f"that it served on {host}, where it was down"
        for host in sorted(always - (serving - down)):
            yield f"that it did not serve on {host}, where it did"
    for match in re.finditer(rf"Restarted: {_HOSTS}\.", run.output):
        for host in sorted(_hosts(match[1])):
            if not e.starts(e.units[-1], host, e.runs[0].began, run.ended):
                yield f"that it had restarted on {host}, where it had not started"


def _hosts(text: str | None) -> set[str]:
    return set(re.split(", | and ", text)) if text else set()
