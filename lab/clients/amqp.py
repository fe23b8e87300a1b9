"""The client of RabbitMQ: ten confirmed messages a second through each node, to the quorum queue."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import socket
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from lab.clients.load import Report
from lab.clients.network import join_network, read
from lab.clients.writer import Session, Writer
from lab.cluster import Cluster
from lab.cluster.services import PROBE, in_container
from lab.host import LabError

# AMQP 0-9-1: the kinds of frame, and each method's class and number.
METHOD, HEADER, BODY, FRAME_END = 1, 2, 3, b"\xce"
START, START_OK, TUNE, TUNE_OK = (10, 10), (10, 11), (10, 30), (10, 31)
OPEN, OPEN_OK, CHANNEL, CHANNEL_OK = (10, 40), (10, 41), (20, 10), (20, 11)
QOS, QOS_OK, CONSUME, CONSUME_OK = (60, 10), (60, 11), (60, 20), (60, 21)
PUBLISH, DELIVER, ACK, CONFIRM, CONFIRM_OK = (60, 40), (60, 60), (60, 80), (85, 10), (85, 11)
NO_TABLE, NO_TICKET, NO_FLAGS, MANDATORY = bytes(4), bytes(2), b"\0", b"\1"
PERSISTENT = b"\x10\x00\x02"
PREFETCH = 200


def _short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


class _Amqp(Session):
    port = 5672

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self._channel = 0
        connection.sendall(b"AMQP\0\0\x09\x01")
        self._expect(START)
        login = b"\0guest\0guest"
        self._call(
            START_OK, NO_TABLE + _short("PLAIN") + struct.pack("!I", len(login)) + login + _short("en_US")
        )
        limits, no_heartbeat = self._expect(TUNE)[:6], bytes(2)
        self._call(TUNE_OK, limits + no_heartbeat)
        self._call(OPEN, _short("/") + _short("") + NO_FLAGS, OPEN_OK)
        self._channel = 1
        self._call(CHANNEL, _short(""), CHANNEL_OK)
        self._call(CONFIRM, NO_FLAGS, CONFIRM_OK)

    def write(self, value: str) -> None:
        self.publish(PROBE, value)

    def publish(self, queue: str, value: str) -> None:
        # The broker confirms a message that no queue took, but returns it first if it is mandatory.
        self._call(PUBLISH, NO_TICKET + _short("") + _short(queue) + MANDATORY)
        self._send(HEADER, struct.pack("!HHQ", PUBLISH[0], 0, len(value)) + PERSISTENT)
        self._send(BODY, value.encode())
        self._expect(ACK)

    def values(self) -> Iterator[str]:
        """Takes them out of the queue, and times out when there are no more."""
        self._call(QOS, struct.pack("!IH", 0, PREFETCH) + NO_FLAGS, QOS_OK)
        self._call(CONSUME, NO_TICKET + _short(PROBE) + _short("c") + NO_FLAGS + NO_TABLE, CONSUME_OK)
        while True:
            tag = self._expect(DELIVER).removeprefix(_short("c"))[:8]
            self._receive(HEADER)
            yield self._receive(BODY).decode()
            self._call(ACK, tag + NO_FLAGS)

    def _call(self, method: tuple[int, int], arguments: bytes, reply: tuple[int, int] | None = None) -> None:
        self._send(METHOD, struct.pack("!HH", *method) + arguments)
        if reply:
            self._expect(reply)

    def _expect(self, method: tuple[int, int]) -> bytes:
        payload = self._receive(METHOD)
        if struct.unpack_from("!HH", payload) != method:
            raise OSError(f"the broker answered {payload!r}")
        return payload[4:]

    def _send(self, kind: int, payload: bytes) -> None:
        self._socket.sendall(struct.pack("!BHI", kind, self._channel, len(payload)) + payload + FRAME_END)

    def _receive(self, kind: int) -> bytes:
        found, _, size = struct.unpack("!BHI", read(self._socket, 7))
        payload = read(self._socket, size + len(FRAME_END))[:size]
        if found != kind:
            raise OSError(f"the broker sent a frame of kind {found}, not {kind}")
        return payload


def publish(cluster: Cluster, queue: str, count: int) -> None:
    """Put so many confirmed, persistent messages into a queue that exists."""

    def send() -> None:
        with socket.create_connection((cluster.address(cluster.nodes[0]), _Amqp.port), 30) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            session = _Amqp(connection)
            for number in range(count):
                session.publish(queue, str(number))

    with ThreadPoolExecutor(1, initializer=join_network, initargs=(cluster,)) as pool:
        pool.submit(send).result(120)


def queue_members(cluster: Cluster) -> int:
    """How many members of the queue lead or follow, by the first broker that can say. Otherwise 0."""
    ask = in_container("rabbitmq-bundle", f"rabbitmq-queues quorum_status {PROBE} --formatter json")
    for node in cluster.nodes:
        with contextlib.suppress(LabError, ValueError):
            members = json.loads(cluster.run(node, "sh", "-c", ask, timeout=40).stdout)
            return sum(member["Raft State"] in ("leader", "follower") for member in members)
    return 0


class AmqpClient(Writer):
    session, noun, interval = _Amqp, "confirmed messages", 0.1

    def _routes(self) -> Sequence[Sequence[str]]:
        return [[self._cluster.address(node)] for node in self._cluster.nodes]

    def _conclude(self) -> Report:
        members, wanted = queue_members(self._cluster), len(self._cluster.nodes)
        report = super()._conclude()
        short = [f"the queue has {members} of its {wanted} members"] if members != wanted else []
        return dataclasses.replace(report, members=members, losses=(*report.losses, *short))
