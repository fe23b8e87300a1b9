"""The client of HAProxy: twenty new connections a second to its virtual address, and no retries."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from lab.clients.load import PATIENCE, Client, Report, longest_gap
from lab.cluster import Cluster
from lab.cluster.services import HAPROXY_ADDRESS

INTERVAL = 0.05
AFTERWARDS = 1.0  # A signal or a constraint can take effect after the command that sent it has returned.


class HttpClient(Client):
    def __init__(self, cluster: Cluster, limit: float = 1800) -> None:
        super().__init__(cluster, limit)
        self._errors: list[str] = []
        self.answers: list[str] = []  # The bodies, in the order of their arrival.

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
            self._errors.append(f"at {began - self._start:.1f} s: {error}")
        else:
            self.answers.append(body)
            self._acknowledged[number] = time.monotonic()

    def _conclude(self) -> Report:
        time.sleep(AFTERWARDS)
        end = self._halt()
        good, failed = len(self._acknowledged), len(self._errors)
        losses = [
            f"{failed} of {good + failed} requests failed, the first {each}" for each in self._errors[:1]
        ]
        gap = longest_gap(self._acknowledged.values(), self._start, end)
        return Report(round(end - self._start, 2), good, gap, failed=failed, losses=tuple(losses))
