"""The client of PostgreSQL: twenty inserts a second through the primary's address."""

from __future__ import annotations

import socket
import struct
from collections.abc import Iterator, Sequence

from lab.clients.network import read
from lab.clients.writer import Session, Writer
from lab.cluster.services import POSTGRES_ADDRESS, PROBE

PROTOCOL_3 = 3 << 16
QUERY, ROW, ERROR, READY = b"Q", b"D", b"E", b"Z"
FIRST_COLUMN = 6  # In a row: after the number of columns, and this one's length.


class _Postgres(Session):
    port = 5432

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self._request(b"", struct.pack("!I", PROTOCOL_3) + b"user\0postgres\0\0")

    def write(self, value: str) -> None:
        self._request(QUERY, f"insert into {PROBE} values ('{value}')\0".encode())

    def values(self) -> Iterator[str]:
        return iter(self._request(QUERY, f"select value from {PROBE}\0".encode()))

    def _request(self, kind: bytes, payload: bytes) -> list[str]:
        self._socket.sendall(kind + struct.pack("!I", len(payload) + 4) + payload)
        rows = []
        while True:
            kind, length = struct.unpack("!cI", read(self._socket, 5))
            body = read(self._socket, length - 4)
            if kind == ERROR:
                raise OSError(body.replace(b"\0", b" ").decode(errors="replace"))
            if kind == ROW:
                rows.append(body[FIRST_COLUMN:].decode())
            if kind == READY:
                return rows


class SqlClient(Writer):
    session, noun = _Postgres, "committed rows"

    def _routes(self) -> Sequence[Sequence[str]]:
        return [[POSTGRES_ADDRESS]]
