"""The client of HAProxy: twenty new connections a second to its virtual address, and no retries."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from lab.clients.load import PATIENCE, Client, Report, longest_gap
from lab.cluster import Cluster
from lab.cluster.services import HAPROXY_ADDRESS

INTERVAL = 0.05
AFTERWARDS = 1.0  # A signal or a constraint can take effect after the command that sent it has returned.


def moves_in(answers: Sequence[tuple[float, str]]) -> list[tuple[float, float]]:
    """For each move of the address: when the old node last answered, and when the new one first did."""
    nodes = [(moment, body.split()[-1]) for moment, body in answers]
    return [(last, first) for (last, old), (first, new) in zip(nodes, nodes[1:]) if old != new]


@dataclass(frozen=True)
class Failure:
    began: float
    ended: float
    error: Exception

    def is_inevitable(self, moves: Sequence[tuple[float, float]]) -> bool:
        """Whether it was open while the address moved: the new node resets a connection it does not know."""
        return isinstance(self.error, ConnectionResetError) and any(
            self.began < first and last < self.ended for last, first in moves
        )


class HttpClient(Client):
    def __init__(self, cluster: Cluster, limit: float = 1800) -> None:
        super().__init__(cluster, limit)
        self._failures: list[Failure] = []
        self._bodies: dict[str, str] = {}

    @property
    def answers(self) -> list[str]:
        """The bodies, in the order of their arrival."""
        return [body for _, body in self._arrivals()]

    def _arrivals(self) -> list[tuple[float, str]]:
        return sorted((moment, self._bodies[number]) for number, moment in self._acknowledged.copy().items())

    def _load(self) -> list[Callable[[], None]]:
        return [self._keep_asking]

    def _keep_asking(self) -> None:
        requests: list[Future[None]] = []
        while self._go_on(INTERVAL):
            requests.append(self._pool.submit(self._ask, str(len(requests))))
        for request in requests:
            request.result(10 * PATIENCE)

    def _ask(self, number: str) -> None:
        began = time.monotonic()
        try:
            with closing(HTTPConnection(HAPROXY_ADDRESS, timeout=PATIENCE)) as connection:
                connection.request("GET", "/")
                response = connection.getresponse()
                body = response.read().decode(errors="replace")
            took = time.monotonic() - began
            if response.status != 200 or took > PATIENCE:
                raise HTTPException(f"status {response.status} after {took:.1f} s")
        except (OSError, HTTPException) as error:
            self._failures.append(Failure(began, time.monotonic(), error))
        else:
            self._bodies[number] = body
            self._acknowledged[number] = time.monotonic()

    def _conclude(self) -> Report:
        time.sleep(AFTERWARDS)
        end = self._halt()
        good, failed = len(self._acknowledged), len(self._failures)
        moves = moves_in(self._arrivals())
        avoidable = [each for each in self._failures if not each.is_inevitable(moves)]
        count = f"{failed} of {good + failed} requests failed"
        losses = [f"{count}, one at {each.began - self._start:.1f} s: {each.error}" for each in avoidable[:1]]
        gap = longest_gap(self._acknowledged.values(), self._start, end)
        return Report(round(end - self._start, 2), good, gap, failed=failed, losses=tuple(losses))
