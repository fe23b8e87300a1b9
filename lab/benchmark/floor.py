"""The floor: how long Pacemaker itself took from each of our bans until the replica was ready.

It is read from Pacemaker's logs afterwards, so it costs the run nothing and takes nothing on our word.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from lab.cluster import Cluster
from lab.host import LabError

LOG = "/var/log/pacemaker/pacemaker.log"
DAY = 86400
STAMP = re.compile(r"\w+ +\d+ (\d\d):(\d\d):(\d\d\.\d+) ")
# Pacemaker logs a new element after "++", and a changed one, such as a renewed ban, after "+".
BAN_CREATED = r'\(cib_perform_op\).* \+\+ .*<rsc_location(?=[^>]* id="pcmk-restart-down-)[^>]* rsc="{bundle}"'
ACTION_BEGUN = r"Initiating (stop|demote) operation {service}[-_]"


def moments(logs: Iterable[str], pattern: str, began: float, ended: float) -> list[float]:
    """When lines that match were logged, in seconds after `began`. Nodes log in UTC, without the year."""
    wanted, found = re.compile(pattern), []
    for line in (line for log in logs for line in log.splitlines()):
        if wanted.search(line) and (stamp := STAMP.match(line)):
            hours, minutes, seconds = map(float, stamp.groups())
            found.append((3600 * hours + 60 * minutes + seconds - began) % DAY)
    return sorted(moment for moment in found if moment <= ended - began)


def steps(
    logs: list[str], bundle: str, ready: str, began: float, ended: float
) -> list[tuple[float, float, float]]:
    """For each replica: its ban's creation, Pacemaker's first action, and the result that matches `ready`.

    There is one log and one replica for each node, and the command ran on the first.
    """
    writes = moments(logs[:1], BAN_CREATED.format(bundle=bundle), began, ended)
    actions = moments(logs, ACTION_BEGUN.format(service=bundle.removesuffix("-bundle")), began, ended)
    readies = moments(logs, rf"Result of {ready} on \S+: ok", began, ended)
    in_turn = [moment for pair in zip(writes, readies) for moment in pair]
    if not len(writes) == len(readies) == len(logs) or in_turn != sorted(in_turn):
        raise LabError(
            f"Pacemaker's logs do not show {len(logs)} restarts in turn: "
            f"bans written at {_listed(writes)}, replicas ready at {_listed(readies)}"
        )
    found = []
    for before, write, done in zip([0.0, *readies], writes, readies):
        # The DC can act on a write a moment before another node has logged it.
        first = next((moment for moment in actions if before < moment < done), None)
        if first is None:
            raise LabError(f"Pacemaker's logs show no stop after the write at {write:.2f} s")
        found.append((write, max(write, first), done))
    return found


def _listed(found: list[float]) -> str:
    return ", ".join(f"{moment:.2f} s" for moment in found) or "no time"


def logs_of(cluster: Cluster) -> list[str]:
    return [cluster.path(node, LOG).read_text(errors="replace") for node in cluster.nodes]
