"""Which ports a replica takes connections on. Its own node tells, or else we connect to it from here."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from ...decide.checks import servers
from ...formats import values
from ...model.sight import Listener
from ...model.snapshot import Resource
from ...system import listeners, network
from ...system.network import Endpoint, Knock
from .. import commands
from ..loop import Task
from ..session import Session


class ServicePort(NamedTuple):
    """A port at one of a replica's own addresses or, with no address, on whichever host it runs."""

    address: str | None
    number: int


class PortDiscovery:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._learned: dict[str, set[int]] = {}  # by resource

    def listeners(self, services: Sequence[Resource], host: str | None) -> Task[set[Listener] | None]:
        """Return what these listen on there, or None if that cannot be seen."""
        nodes, found = self._session.nodes, set[Listener]()
        yield from nodes.look_ahead((service, host) for service in services)
        for service in services:
            look = yield from nodes.look(service, host)
            if look is None or look.sight.listeners is None:
                return None
            found |= look.sight.listeners
        return found

    def numbers(self, resource: Resource, host: str | None) -> Task[set[int]]:
        """Return the ports of the replica there. If it cannot be seen, return those that it may have."""
        seen = yield from self.listeners([resource], host)
        learned = self._learned.setdefault(resource.id, set())
        if seen is None:
            here = next(
                (r.host for r in resource.replicas if r.ready and r.host == self._session.local), None
            )
            if here and here != host and not learned:
                yield from self.numbers(resource, here)
            programs = filter(None, (servers.program_of(part.agent) for part in resource.parts))
            return learned | self._published(resource) or {n for each in programs for n in each.usual_ports}
        numbers = {listener.port for listener in seen if listener.is_public}
        numbers = yield from self._without_random(resource, host, numbers)
        learned |= numbers
        return numbers

    def add(self, resource: Resource, numbers: Collection[int]) -> None:
        self._learned.setdefault(resource.id, set()).update(numbers)

    def knock(self, ports: Collection[ServicePort], host: str | None) -> Task[dict[ServicePort, Knock]]:
        """Return what becomes of a connection from here to each of these, for a replica on this host."""
        if not ports or not host:
            return {}

        def work() -> dict[ServicePort, Knock]:
            node = self._node_addresses.get(host, host)
            endpoints = {port: Endpoint(port.address or node, port.number) for port in ports}
            knocks = network.knock(endpoints.values())
            return {port: knocks[endpoint] for port, endpoint in endpoints.items()}

        return (yield from commands.in_background(self._session, work))

    @cached_property
    def _node_addresses(self) -> dict[str, str]:
        return network.node_addresses(self._session.pacemaker.tools, self._session.snapshot)

    def _without_random(self, resource: Resource, host: str | None, numbers: set[int]) -> Task[set[int]]:
        """A port that the kernel chose will be another after a restart. One that a peer has too is fixed."""
        doubtful = {ServicePort(None, number) for number in numbers if listeners.is_ephemeral(number)}
        peer = next((r.host for r in resource.replicas if r.ready and r.host != host), None)
        seen = (yield from self.listeners([resource], peer)) if doubtful else None
        knocks = (yield from self.knock(doubtful, peer)) if seen is None else as_knocks(doubtful, seen)
        return numbers - {port.number for port in doubtful if knocks.get(port) is not Knock.ACCEPTED}

    def _published(self, resource: Resource) -> set[int]:
        """Return the ports that a bundle with a network of its own publishes."""
        cib = self._session.snapshot.cib
        if not cib or not resource.is_bundle or resource.id not in cib.resources:
            return set()
        return {values.integer(port) for port in cib.element(resource.id).xpath("network/port-mapping/@port")}


def as_knocks(ports: Collection[ServicePort], seen: Collection[Listener]) -> dict[ServicePort, Knock]:
    """Return what would become of a connection to each, by what listens."""

    def is_open(port: ServicePort) -> bool:
        return any(listener.port == port.number and listener.takes(port.address) for listener in seen)

    return {port: Knock.ACCEPTED if is_open(port) else Knock.REFUSED for port in ports}
