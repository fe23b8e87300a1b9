"""Where a service may be reached: the ports that it listens on, and the addresses that go with it."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from ...formats import values
from ...model.snapshot import Replica, Resource
from ...system import listeners, network
from ...system.network import Endpoint, Knock
from .. import commands
from ..loop import Task
from ..session import Session

_ADDRESS_AGENTS = ("IPaddr", "IPaddr2")


class ServicePort(NamedTuple):
    """A port at one of a replica's own addresses or, with no address, on whichever host it runs."""

    address: str | None
    number: int


class PortDiscovery:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._learned: dict[str, set[int]] = {}  # by resource

    def numbers(self, resource: Resource) -> Task[set[int]]:
        """Return the ports that the service listens on, as this node's replica first showed them."""
        session = self._session
        if not self._learned.get(resource.id) and not is_address(resource):
            here = next((r for r in resource.replicas if r.ready and r.host == session.local), None)
            seen: set[int] = set()
            if here:
                seen = yield from commands.in_background(session, lambda: self._listening(resource, here))
            self.add(resource, (yield from self._without_random(resource, seen)) | self._published(resource))
        return self._learned.get(resource.id, set())

    def add(self, resource: Resource, numbers: Collection[int]) -> None:
        self._learned.setdefault(resource.id, set()).update(numbers)

    def addresses(self, resource: Resource, replica: Replica) -> list[str]:
        """Return the IP addresses that go wherever the replica goes."""
        cib = self._session.snapshot.known_cib
        parts = [
            part for part in resource.parts if replica.host in part.nodes and _is_address_agent(part.agent)
        ]
        if resource.is_bundle:  # Pacemaker names these after the address
            return [part.id.rpartition("-ip-")[2].replace("_", ":") for part in parts]
        found = (cib.parameters(part.name, replica.host or "").get("ip") for part in parts)
        return [address for address in found if address] if resource.single else []

    def knock(self, ports: Collection[ServicePort], host: str | None) -> Task[dict[ServicePort, Knock]]:
        """Return what becomes of a connection to each of these, for a replica on this host."""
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

    def _listening(self, resource: Resource, replica: Replica) -> set[int]:
        cib = self._session.snapshot.known_cib
        if replica.container:
            return listeners.of_container(self._session.machine, replica.container)
        services = []
        for part in resource.parts:
            if replica.host in part.nodes and part.name in cib.facts.by_id:
                given = cib.parameters(part.name, replica.host or "")
                pid_files = tuple(path for name, path in given.items() if re.fullmatch("pid(_?file)?", name))
                services.append(listeners.Service(part.name, part.agent, pid_files))
        return listeners.of_services(services)

    def _without_random(self, resource: Resource, numbers: set[int]) -> Task[set[int]]:
        """A port that the kernel chose will be another after a restart. One that a peer has too is fixed."""
        doubtful = {ServicePort(None, number) for number in numbers if listeners.is_ephemeral(number)}
        peer = next((r.host for r in resource.replicas if r.ready and r.host != self._session.local), None)
        knocks = yield from self.knock(doubtful, peer)
        return numbers - {port.number for port in doubtful if knocks.get(port) is not Knock.ACCEPTED}

    def _published(self, resource: Resource) -> set[int]:
        """Return the ports that a bundle with a network of its own publishes."""
        cib = self._session.snapshot.cib
        if not cib or not resource.is_bundle or resource.id not in cib.resources:
            return set()
        return {values.integer(port) for port in cib.element(resource.id).xpath("network/port-mapping/@port")}


def is_address(resource: Resource) -> bool:
    """Whether the resource is nothing but IP addresses."""
    return all(_is_address_agent(part.agent) for part in resource.parts)


def _is_address_agent(agent: str) -> bool:
    return agent.rpartition(":")[2] in _ADDRESS_AGENTS
