"""A client of Galera outside every node, which writes to each of them ten times a second."""

from __future__ import annotations

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from lab.clients.network import join_network, read
from lab.cluster import Cluster
from lab.host import until

INTERVAL = 0.1
# A change of membership stalls every node for a moment. Only a longer silence means that a node is down.
PATIENCE = 5.0


class _Connection:
    """Enough of MariaDB's protocol for a user without a password to run statements that return no rows."""

    def __init__(self, address: str) -> None:
        self._socket = socket.create_connection((address, 3306), timeout=PATIENCE)
        try:
            self._receive()
            protocol_41, secure_connection, most_bytes, utf8 = 0x200, 0x8000, 1 << 16, 33
            login = struct.pack("<IIB23x", protocol_41 | secure_connection, most_bytes, utf8)
            self._request(1, login + b"client\0\0")
        except OSError:
            self.close()
            raise

    def execute(self, statement: str) -> None:
        self._request(0, b"\x03" + statement.encode())

    def close(self) -> None:
        self._socket.close()

    def _request(self, sequence: int, payload: bytes) -> None:
        self._socket.sendall(len(payload).to_bytes(3, "little") + bytes([sequence]) + payload)
        reply = self._receive()
        if reply[:1] != b"\0":
            raise OSError(reply[3:].decode(errors="replace"))

    def _receive(self) -> bytes:
        return read(self._socket, int.from_bytes(read(self._socket, 4)[:3], "little"))


@dataclass
class Writes:
    """When one node acknowledged a write, and when it refused a connection."""

    accepted: list[float] = field(default_factory=list)
    refused: list[float] = field(default_factory=list)

    def outages(self, start: float, end: float) -> list[tuple[float, float]]:
        return [
            (since, till)
            for since, till in _gaps(self.accepted, start, end)
            if till - since > PATIENCE or any(since < moment < till for moment in self.refused)
        ]


def _gaps(moments: Iterable[float], start: float, end: float) -> list[tuple[float, float]]:
    edges = [start, *sorted(moment for moment in moments if start < moment < end), end]
    return list(zip(edges, edges[1:]))


@dataclass(frozen=True)
class Report:
    """Times are in seconds from the start of the observation."""

    seconds: float
    writes: int
    longest_gap: float  # In which no node at all acknowledged a write.
    most_down: int
    all_serving_at_end: bool
    down: dict[str, list[tuple[float, float]]]

    @classmethod
    def of(cls, nodes: dict[str, Writes], start: float, end: float, *, all_serving: bool) -> Report:
        accepted = [moment for writes in nodes.values() for moment in writes.accepted if start < moment < end]
        down = {node: writes.outages(start, end) for node, writes in nodes.items()}
        outages = [outage for each in down.values() for outage in each]
        return cls(
            seconds=round(end - start, 2),
            writes=len(accepted),
            longest_gap=round(max(till - since for since, till in _gaps(accepted, start, end)), 2),
            most_down=max((sum(a <= since < b for a, b in outages) for since, _ in outages), default=0),
            all_serving_at_end=all_serving,
            down={
                node: [(round(since - start, 2), round(till - start, 2)) for since, till in each]
                for node, each in down.items()
            },
        )


class GaleraClient:
    """Observes the body of a `with`, for at most `limit` seconds. Afterwards, read `report`."""

    report: Report

    def __init__(self, cluster: Cluster, limit: float = 900) -> None:
        self._cluster, self._limit = cluster, limit
        self._writes = {node: Writes() for node in cluster.nodes}
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(2 * len(cluster.nodes), initializer=join_network, initargs=(cluster,))
        self._writers: list[Future[None]] = []

    def __enter__(self) -> GaleraClient:
        self._writers = [self._pool.submit(self._keep_writing, node) for node in self._writes]
        try:
            until(lambda: any(each.accepted for each in self._writes.values()), 30, "Galera to take a write")
        except BaseException:
            self._finish()
            raise
        self._start = time.monotonic()
        return self

    def __exit__(self, *exception: object) -> None:
        end = time.monotonic()
        try:
            # One attempt each, begun now: a node that is ready a moment later does not count.
            all_serving = all(list(self._pool.map(self._write_once, self._writes)))
        finally:
            self._finish()
        self.report = Report.of(self._writes, self._start, end, all_serving=all_serving)

    def _finish(self) -> None:
        self._stop.set()
        self._pool.shutdown()
        for writer in self._writers:
            writer.result()

    def _connect(self, node: str) -> contextlib.closing[_Connection]:
        return contextlib.closing(_Connection(self._cluster.address(node)))

    def _write_once(self, node: str) -> bool:
        try:
            with self._connect(node) as connection:
                connection.execute(f"insert into lab.writes (node) values ('{node}')")
        except OSError:
            return False
        return True

    def _keep_writing(self, node: str) -> None:
        writes, end = self._writes[node], time.monotonic() + self._limit

        def go_on() -> bool:
            return not self._stop.wait(INTERVAL) and time.monotonic() < end

        while go_on():
            try:
                with self._connect(node) as connection:
                    while True:
                        connection.execute(f"insert into lab.writes (node) values ('{node}')")
                        writes.accepted.append(time.monotonic())
                        if not go_on():
                            return
            except ConnectionRefusedError:
                writes.refused.append(time.monotonic())
            except OSError:
                continue  # Judged by how long the silence lasts.
