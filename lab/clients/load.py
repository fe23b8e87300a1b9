"""What all the clients share: threads on the cluster's network, and the report."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from lab.clients.network import join_network
from lab.cluster import Cluster
from lab.host import until

PATIENCE = 3.0  # Seconds for one answer.
THREADS = 128  # Enough for every request that can be waiting for its answer.
Self = TypeVar("Self", bound="Client")


@dataclass(frozen=True)
class Report:
    """A figure that a client does not measure is None."""

    seconds: float
    acknowledged: int  # Requests answered, or writes confirmed.
    longest_gap: float  # In which nothing was acknowledged.
    failed: int | None = None  # Requests without a good answer in time.
    lost: int | None = None  # Acknowledged writes that could not be read back.
    members: int | None = None  # Of the quorum queue, at the end of the `with`.
    losses: tuple[str, ...] = ()  # The harm that could have been avoided, in words.


def longest_gap(moments: Iterable[float], start: float, end: float) -> float:
    edges = [start, *sorted(moment for moment in moments if start < moment < end), end]
    return round(max(later - earlier for earlier, later in zip(edges, edges[1:])), 2)


class Client(ABC):
    """Loads a service during the body of a `with`, for at most `limit` seconds. Afterwards, read `report`."""

    report: Report

    def __init__(self, cluster: Cluster, limit: float = 1800) -> None:
        self._cluster, self._limit = cluster, limit
        self._acknowledged: dict[str, float] = {}
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(THREADS, initializer=join_network, initargs=(cluster,))
        self._loops: list[Future[None]] = []

    @abstractmethod
    def _load(self) -> list[Callable[[], None]]:
        """Loops to run side by side, each for as long as `_go_on` says."""

    @abstractmethod
    def _conclude(self) -> Report:
        """Call `_halt`, and judge."""

    def __enter__(self: Self) -> Self:
        self._start = time.monotonic()
        self._loops = [self._pool.submit(loop) for loop in self._load()]
        try:
            until(lambda: self._acknowledged, 30, f"a first answer to {type(self).__name__}", every=0.05)
        except BaseException:
            self._close()
            raise
        self._start = time.monotonic()
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        try:
            if kind is None:
                self.report = self._conclude()
        finally:
            self._close()

    def _go_on(self, pause: float) -> bool:
        return not self._stop.wait(pause) and time.monotonic() < self._start + self._limit

    def _halt(self) -> float:
        """End the load, and return when that was."""
        end = time.monotonic()
        self._stop.set()
        for loop in self._loops:
            loop.result(60)
        return end

    def _close(self) -> None:
        self._stop.set()
        self._pool.shutdown()
