"""The client of OVN: ten new address sets a second in the northbound database, at the primary's address."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lab.clients.writer import Session, Writer
from lab.cluster.databases import OVN_ADDRESS

TABLE = "Address_Set"


class _Ovsdb(Session):
    port = 6641

    def write(self, value: str) -> None:
        self._transact({"op": "insert", "table": TABLE, "row": {"name": value}})

    def values(self) -> Iterator[str]:
        result = self._transact({"op": "select", "table": TABLE, "where": [], "columns": ["name"]})
        return (row["name"] for row in result["rows"])

    def _transact(self, operation: Mapping[str, object]) -> Any:
        request = {"id": 0, "method": "transact", "params": ["OVN_Northbound", operation]}
        self._socket.sendall(json.dumps(request).encode())
        reply = self._receive()
        results = reply.get("result")
        if not results or any("error" in result for result in results):
            raise OSError(f"the server answered {reply}")
        return results[0]

    def _receive(self) -> Any:
        """Messages have no frame: one ends where its JSON does."""
        data = b""
        while more := self._socket.recv(1 << 16):
            data += more
            with contextlib.suppress(ValueError):
                return json.loads(data)
        raise ConnectionResetError("the server closed the connection")


class OvsdbClient(Writer):
    session, noun, interval = _Ovsdb, "committed rows", 0.1

    def _routes(self) -> Sequence[Sequence[str]]:
        return [[OVN_ADDRESS]]
