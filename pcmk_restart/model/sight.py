"""What a replica's own node shows of it."""

from __future__ import annotations

import ipaddress
from typing import NamedTuple


class Listener(NamedTuple):
    """A TCP socket that accepts connections."""

    address: str
    port: int

    @property
    def is_public(self) -> bool:
        return not ipaddress.ip_address(self.address).is_loopback

    def takes(self, address: str | None) -> bool:
        """Whether it takes connections to this address, or with None, any from other hosts."""
        if address is None or ipaddress.ip_address(self.address).is_unspecified:
            return self.is_public
        try:
            return ipaddress.ip_address(address) == ipaddress.ip_address(self.address)
        except ValueError:  # a name, which the agent resolves
            return self.is_public


class Sight(NamedTuple):
    death: str = ""  # what shows that it is not alive
    start: str = ""  # differs from one start to the next. Empty if its process cannot be told
    listeners: frozenset[Listener] | None = None  # None if they cannot be seen
    server: str = ""  # the well-known server that it runs, such as HAProxy
