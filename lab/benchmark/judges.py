"""Running a contender while something other than it and Pacemaker watches the service."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence

from lab.benchmark import floor
from lab.benchmark.results import Outages, Trial
from lab.benchmark.timing import DEADLINE, Cost, timed_at_once
from lab.cluster import Cluster
from lab.cluster.journal import Entry
from lab.host import LabError, until
from lab.observer import Observer

GALERA = "galera-bundle"
RECOVERY = 300  # Seconds for the service to come back after the command has returned.


def trial_of(cost: Cost, **more: float) -> Trial:
    figures = {"wall": cost.ended - cost.began, "cpu": cost.cpu, "megabytes": cost.megabytes, **more}
    return Trial(figures=figures, output=cost.stderr)


def by_client(cluster: Cluster, argv: Sequence[str], *, everywhere: bool = False) -> tuple[Trial, Cost]:
    """Galera, until it is whole again: pcs returns before that."""

    def whole() -> bool:
        return list(cluster.roles(GALERA).values()).count("Promoted") == len(cluster.nodes)

    with Observer(cluster, DEADLINE + 2 * RECOVERY) as observer:
        opened = time.time()
        cost = timed_at_once(cluster, cluster.nodes if everywhere else cluster.nodes[:1], argv)
        # Seldom, so as not to slow the recovery. The figures are the client's, not this loop's.
        until(whole, RECOVERY, "Galera to be promoted on every node", every=2)
        cluster.settle(RECOVERY)
    report, lead = observer.report, cost.began - opened
    if not report.all_serving_at_end:
        raise LabError("Galera is promoted on every node, but not every node takes writes")
    down = {node: [(a - lead, b - lead) for a, b in spans] for node, spans in report.down.items()}
    trial = trial_of(cost, gap=report.longest_gap, most_down=report.most_down, serving=_back(down))
    trial.down = down
    return trial, cost


def by_journal(cluster: Cluster, argv: Sequence[str], resources: Sequence[str]) -> tuple[Trial, Cost]:
    cost = timed_at_once(cluster, cluster.nodes[:1], argv)
    cluster.wait_serving(*(cluster.resource("proxy-bundle", name) for name in resources), deadline=RECOVERY)
    journal = cluster.journal()
    down = {
        f"{name} on {node}": outages(journal.select(name, node=node, since=cost.began), cost.began)
        for name in resources
        for node in cluster.nodes
    }
    most_down = max(journal.most_down(name, cost.began) for name in resources)
    trial = trial_of(cost, most_down=most_down, serving=_back(down))
    trial.down = down
    return trial, cost


def outages(entries: Iterable[Entry], began: float) -> list[tuple[float, float]]:
    """Of one replica, which served before its first entry."""
    found, since = [], math.inf
    for entry in entries:
        if not entry.serving:
            since = min(since, entry.time)
        elif since < math.inf:
            found.append((since - began, entry.time - began))
            since = math.inf
    if since < math.inf:
        raise LabError("Pacemaker shows a replica as started that, by its journal, does not serve")
    return found


def _back(down: Outages) -> float:
    if missed := [name for name, spans in down.items() if not spans]:
        raise LabError(f"the command succeeded, but never restarted {', '.join(missed)}")
    return max(till for spans in down.values() for _, till in spans)


def require_rolling(trial: Trial) -> None:
    """Our time counts only if we kept our promises in it."""
    complaints = [
        f"{name} went down {len(each)} times" for name, each in trial.down.items() if len(each) != 1
    ]
    if trial.figures["most_down"] > 1:
        complaints.append(f"{trial.figures['most_down']:.0f} replicas were down at once")
    if trial.figures["serving"] > trial.figures["wall"]:
        complaints.append("it returned before every replica served")
    trial.error = "; ".join(complaints)


def add_floor(cluster: Cluster, trial: Trial, cost: Cost, ready: Mapping[str, str]) -> None:
    """`ready` has, for each bundle, the operation that ends a step. Side by side, the slowest counts."""
    logs = floor.logs_of(cluster)

    def length(steps: list[tuple[float, float, float]]) -> float:
        return sum(done - write for write, _, done in steps)

    rolls = [
        floor.steps(logs, bundle, operation, cost.began, cost.ended) for bundle, operation in ready.items()
    ]
    trial.steps = max(rolls, key=length)
    total, wall = length(trial.steps), trial.figures["wall"]
    reaction = sum(first - write for write, first, _ in trial.steps)
    trial.figures.update(floor=total, reaction=reaction, own=wall - total, over_floor=wall / total)
