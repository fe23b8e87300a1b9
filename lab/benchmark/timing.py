"""Running a command in a node under the stopwatch."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lab.cluster import Cluster
from lab.host import LabError

STOPWATCH = ("python3", "-I", "-S", "/opt/checkout/lab/benchmark/stopwatch.py")
DEADLINE = 900  # seconds; on two slow cores, a roll of RabbitMQ takes up to 500


@dataclass(frozen=True)
class Cost:
    began: float  # As time.time() gives it. Nodes share the host's clock.
    ended: float
    code: int
    cpu: float  # Seconds, with the programs that it started.
    megabytes: float  # Peak resident size of the largest of those processes.
    samples: Sequence[Sequence[float]]  # Pairs of a time and the CPU seconds used until then.
    stdout: str
    stderr: str

    def cpu_share(self, since: float, till: float) -> float:
        """Of one core, between the first and the last sample in this period."""
        inside = [sample for sample in self.samples if since <= sample[0] <= till]
        if len(inside) < 2:
            raise LabError("the command did not wait long enough to measure its CPU")
        (first, before), (last, after) = inside[0], inside[-1]
        return (after - before) / (last - first)


def timed(cluster: Cluster, node: str, argv: Sequence[str], *, sample_every: float = 0) -> Cost:
    done = cluster.run(node, *STOPWATCH, str(sample_every), *argv, timeout=DEADLINE)
    cost = Cost(**json.loads(done.stdout))
    if cost.code:
        said = (cost.stdout + cost.stderr).strip()[-2000:]
        raise LabError(f"{shlex.join(argv)} on {node} exited with {cost.code}:\n{said}")
    return cost


def timed_at_once(cluster: Cluster, nodes: Sequence[str], argv: Sequence[str]) -> Cost:
    """From the first to begin until the last to end."""
    pool = ThreadPoolExecutor(len(nodes))
    try:
        costs = list(pool.map(lambda node: timed(cluster, node, argv), nodes))
    finally:
        pool.shutdown(wait=False)  # After a failure or Ctrl-C, the others end with the cluster.
    return Cost(
        began=min(cost.began for cost in costs),
        ended=max(cost.ended for cost in costs),
        code=0,
        cpu=sum(cost.cpu for cost in costs),
        megabytes=max(cost.megabytes for cost in costs),
        samples=(),
        stdout="".join(cost.stdout for cost in costs),
        stderr="".join(cost.stderr for cost in costs),
    )
