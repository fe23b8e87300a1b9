"""A client that writes unique values, and at the end looks for each one that was acknowledged."""

from __future__ import annotations

import contextlib
import itertools
import secrets
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import ClassVar

from lab.clients.load import PATIENCE, Client, Report, longest_gap
from lab.cluster import Cluster
from lab.host import LabError, until

CONNECT = 0.25  # Short, so that a gap is the service's and not TCP's wait before it tries again.
RECOVERY = 60  # Seconds for writes to succeed again after the body of the `with`.
HEAVY_WRITERS, HEAVY_PAUSE = 4, 0.002
READS = 3  # Tries at each address, while values are missing.


class Session(ABC):
    """Enough of a protocol to write and read values. Any refusal is an OSError."""

    port: ClassVar[int]

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    @abstractmethod
    def write(self, value: str) -> None:
        """Returns only if the service has acknowledged it."""

    @abstractmethod
    def values(self) -> Iterator[str]: ...


class Writer(Client):
    session: ClassVar[type[Session]]
    noun: ClassVar[str]
    interval = 0.05

    def __init__(self, cluster: Cluster, limit: float = 1800, *, is_heavy: bool = False) -> None:
        """A heavy one has several writers for each route, which hardly pause."""
        super().__init__(cluster, limit)
        self._copies = HEAVY_WRITERS if is_heavy else 1
        self._pause = HEAVY_PAUSE if is_heavy else self.interval

    @abstractmethod
    def _routes(self) -> Sequence[Sequence[str]]:
        """For each writer, its addresses. It stays with one until that fails."""

    def _load(self) -> list[Callable[[], None]]:
        return [partial(self._keep_writing, addresses) for addresses in list(self._routes()) * self._copies]

    @contextlib.contextmanager
    def _connect(self, address: str) -> Iterator[Session]:
        with socket.create_connection((address, self.session.port), CONNECT) as connection:
            connection.settimeout(PATIENCE)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield self.session(connection)

    def _keep_writing(self, addresses: Sequence[str]) -> None:
        in_turn = itertools.cycle(addresses)
        while self._go_on(self.interval):
            with contextlib.suppress(OSError), self._connect(next(in_turn)) as session:
                while True:
                    value = secrets.token_hex(12)
                    session.write(value)
                    self._acknowledged[value] = time.monotonic()
                    if not self._go_on(self._pause):
                        return

    def _missing(self) -> set[str]:
        missing = set(self._acknowledged)
        for address in READS * [address for route in self._routes() for address in route]:
            with contextlib.suppress(OSError), self._connect(address) as session:
                for value in session.values():
                    missing.discard(value)
                    if not missing:
                        return missing
        return missing

    def _conclude(self) -> Report:
        losses, left = [], time.monotonic()
        try:
            until(lambda: max(self._acknowledged.copy().values()) > left + self.interval, RECOVERY)
        except LabError:
            losses.append(f"no write succeeded in the {RECOVERY} s after the end")
        end = self._halt()
        count, lost = len(self._acknowledged), self._pool.submit(self._missing).result(600)
        if lost:
            losses.append(f"{len(lost)} of {count} {self.noun} were lost")
        gap = longest_gap(self._acknowledged.values(), self._start, end)
        return Report(round(end - self._start, 2), count, gap, lost=len(lost), losses=tuple(losses))
