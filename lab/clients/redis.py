"""The client of Redis: twenty additions a second to a set, on one node until that refuses them."""

from __future__ import annotations

import socket
from collections.abc import Iterator, Sequence

from lab.clients.network import read
from lab.clients.writer import Session, Writer
from lab.cluster.services import PROBE, REDIS_PASSWORD


class _Redis(Session):
    port = 6379

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self._socket.sendall(f"AUTH {REDIS_PASSWORD}\r\n".encode())
        self._line("+")

    def write(self, value: str) -> None:
        self._request(f"SADD {PROBE} {value}", ":")

    def values(self) -> Iterator[str]:
        # Only a primary accepts this. What a mere replica still has is about to be overwritten.
        self._request(f"SREM {PROBE} nothing", ":")
        for _ in range(self._request(f"SMEMBERS {PROBE}", "*")):
            yield read(self._socket, self._number("$") + 2).decode().rstrip()

    def _request(self, command: str, kind: str) -> int:
        self._socket.sendall(f"{command}\r\n".encode())
        return self._number(kind)

    def _number(self, kind: str) -> int:
        return int(self._line(kind))

    def _line(self, kind: str) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            line += read(self._socket, 1)
        if not line.startswith(kind.encode()):
            raise OSError(line.decode(errors="replace"))
        return line[1:]


class RedisClient(Writer):
    session, noun = _Redis, "acknowledged writes"

    def _routes(self) -> Sequence[Sequence[str]]:
        return [[self._cluster.address(node) for node in self._cluster.nodes]]
