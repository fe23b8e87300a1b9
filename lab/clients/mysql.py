"""The client of replicated MySQL: twenty inserts a second through the primary's address."""

from __future__ import annotations

import socket
import struct
from collections.abc import Iterator, Sequence

from lab.clients.network import read
from lab.clients.writer import Session, Writer
from lab.cluster.databases import MYSQL_ADDRESS
from lab.cluster.services import PROBE

PROTOCOL_41, SECURE_CONNECTION, UTF8 = 0x200, 0x8000, 33
QUERY, OK, END, ERROR = b"\x03", b"\0", b"\xfe", b"\xff"


class _MySql(Session):
    """Enough of the protocol for a user without a password."""

    port = 3306

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self._receive()
        self._send(1, struct.pack("<IIB23x", PROTOCOL_41 | SECURE_CONNECTION, 1 << 16, UTF8) + b"client\0\0")
        self._expect_ok()

    def write(self, value: str) -> None:
        self._send(0, QUERY + f"insert into lab.{PROBE} values ('{value}')".encode())
        self._expect_ok()

    def values(self) -> Iterator[str]:
        self._send(0, QUERY + f"select value from lab.{PROBE}".encode())
        while not self._receive().startswith(END):  # the description of the column
            pass
        while not (row := self._receive()).startswith(END):
            yield row[1:].decode()

    def _send(self, sequence: int, payload: bytes) -> None:
        self._socket.sendall(len(payload).to_bytes(3, "little") + bytes([sequence]) + payload)

    def _expect_ok(self) -> None:
        if not (packet := self._receive()).startswith(OK):
            raise OSError(f"the server answered {packet!r}")

    def _receive(self) -> bytes:
        packet = read(self._socket, int.from_bytes(read(self._socket, 4)[:3], "little"))
        if packet.startswith(ERROR):
            raise OSError(packet[3:].decode(errors="replace"))
        return packet


class MySqlClient(Writer):
    session, noun = _MySql, "committed rows"

    def _routes(self) -> Sequence[Sequence[str]]:
        return [[MYSQL_ADDRESS]]
