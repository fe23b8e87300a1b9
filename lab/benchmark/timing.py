"""Runs a command in a node under the stopwatch."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lab.benchmark.results import Trial
from lab.cluster import Cluster
from lab.host import LabError

STOPWATCH = ("python3", "-I", "-S", "/opt/checkout/lab/benchmark/stopwatch.py")
DEADLINE = 900  # Seconds for a command. On two slow cores, a roll of RabbitMQ takes up to 500.
RECOVERY = 300  # Seconds for the service to come back after the command has returned.


@dataclass(frozen=True)
class Timed:
    began: float  # As time.time() gives it. Nodes share the host's clock.
    ended: float
    code: int
    stdout: str
    stderr: str

    def trial(self, **figures: float) -> Trial:
        """Return a trial with the command's wall time and these other figures."""
        return Trial(figures={"wall": self.ended - self.began, **figures}, output=self.stderr)


def shell(script: str) -> list[str]:
    return ["sh", "-ec", script]


def timed(cluster: Cluster, node: str, argv: Sequence[str]) -> Timed:
    """Run a command that must succeed, and return its times and output."""
    run = Timed(**json.loads(cluster.run(node, *STOPWATCH, *argv, timeout=DEADLINE).stdout))
    if run.code:
        output = (run.stdout + run.stderr).strip()[-2000:]
        raise LabError(f"{shlex.join(argv)} on {node} exited with {run.code}:\n{output}")
    return run


def timed_at_once(cluster: Cluster, nodes: Sequence[str], argv: Sequence[str]) -> Timed:
    """Run a command on several nodes at once. The time runs from the first start to the last exit."""
    pool = ThreadPoolExecutor(len(nodes))
    try:
        runs = list(pool.map(lambda node: timed(cluster, node, argv), nodes))
    finally:
        pool.shutdown(wait=False)  # After a failure or Ctrl-C, the others end with the cluster.
    return Timed(
        began=min(run.began for run in runs),
        ended=max(run.ended for run in runs),
        code=0,
        stdout="".join(run.stdout for run in runs),
        stderr="".join(run.stderr for run in runs),
    )
