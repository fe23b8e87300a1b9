"""The evidence for a service that has neither a module nor a health command: its TCP ports.

1. This node's replica shows which ports the service listens on.
2. Before a replica stops or moves, we note which of those answer on its host, or at its own addresses.
3. Afterwards those must answer again. If none does, the replica has failed. If only some are still gone
   after a while, they were dropped on purpose: we say so, and do not wait for them on other replicas.

A port that has answered is left alone until the next question, since a service such as MySQL blocks a host
that keeps connecting without logging in.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from .. import agents
from ..agents.base import YES, Answer, CannotAsk, No
from ..formats import values
from ..model.request import Request
from ..model.snapshot import CHECK, Replica, Resource
from ..model.verdicts import Suggestion
from ..results import Result
from ..system import listeners, network
from ..system.network import Endpoint, Knock
from . import commands
from .loop import Task
from .session import Session

_STRAGGLING = 30.0  # seconds for a service's other ports to open, once one has
_ADDRESS_AGENTS = ("IPaddr", "IPaddr2")
_CONTROL_PORT = 3121  # of Pacemaker Remote in a bundle, unless the bundle names another
_NO_EVIDENCE = CannotAsk("no port is known to have answered")


class _Door(NamedTuple):
    """A port at one of a replica's own addresses or, with no address, on whichever host it runs."""

    address: str | None
    port: int


@dataclass
class _Expected:
    """What must answer again, and how far the present question has got."""

    doors: frozenset[_Door]
    host: str | None  # where they were seen to answer, if this replica was
    open: set[_Door] = field(default_factory=set)
    first_opened: float | None = None


class Ports:
    def __init__(self, session: Session, request: Request, result: Result) -> None:
        self._session, self._request, self._result = session, request, result
        self._learned: dict[str, set[int]] = {}  # by resource
        self._dropped: set[tuple[str, int]] = set()  # resources, and the ports that they have given up
        self._expected: dict[tuple[str, str], _Expected] = {}  # by resource and host; see `_key`
        self._noted: set[tuple[str, str]] = set()  # in this step

    def forget_step(self) -> None:
        self._noted.clear()

    def expected(self, name: str, host: str) -> frozenset[int]:
        """Return the ports that a replica is expected to answer on."""
        resource = self._session.snapshot.resources.get(name)
        found = self._expected.get(_key(resource, host)) if resource else None
        return frozenset(door.port for door in found.doors) if found else frozenset()

    def note(self, resource: Resource, hosts: Collection[str]) -> Task[None]:
        """Note which ports answer for the replicas on these hosts, which are about to stop or move."""
        if not self._applies(resource):
            return
        for replica in resource.on(hosts):
            key = _key(resource, replica.site or "")
            if key in self._noted:
                continue
            self._noted.add(key)
            if missed := self._missed_ports(resource, replica):
                self._learned.setdefault(resource.id, set()).update(missed)
                self._expected[key] = _Expected(self._doors(resource, replica, missed), replica.host)
            elif replica.ready:
                self._expected[key] = _Expected(
                    (yield from self._open_doors(resource, replica)), replica.host
                )

    def ask(self, resource: Resource, replica: Replica) -> Task[Answer]:
        """Return whether the replica answers as it did. If it was not seen before, as a peer does."""
        if not self._applies(resource):
            return _NO_EVIDENCE
        key = _key(resource, replica.host or "")
        if key not in self._expected:
            peers = [peer for peer in resource.replicas if peer.ready and peer.host != replica.host]
            self._expected[key] = _Expected((yield from self._open_on_hosts(resource, peers[:1])), None)
        return (yield from self._compare(resource, replica, self._expected[key]))

    def ask_like(self, resource: Resource, replica: Replica, hosts: Collection[str]) -> Task[Answer]:
        """Return whether the replica answers on a port that answers on these hosts, whose traffic it gets."""
        yield from self.note(resource, hosts)
        noted = (self._expected.get(_key(resource, host)) for host in hosts)
        doors = {door for found in noted if found for door in found.doors if door.address is None}
        knocks = yield from self._knock(doors, replica.host)
        if Knock.ACCEPTED in knocks.values():
            return YES
        return _none_answers(doors, replica) if Knock.REFUSED in knocks.values() else _NO_EVIDENCE

    def _compare(self, resource: Resource, replica: Replica, expected: _Expected) -> Task[Answer]:
        kept = {door for door in expected.doors if (resource.id, door.port) not in self._dropped}
        doors = kept or set(expected.doors)
        knocks = yield from self._knock(doors - expected.open, replica.host)
        expected.open |= {door for door, knock in knocks.items() if knock is Knock.ACCEPTED}
        # On a host where a port was never seen to answer, silence may be a firewall's.
        closed = {
            door
            for door, knock in knocks.items()
            if knock is Knock.REFUSED
            or (knock is Knock.SILENT and (door.address or replica.host == expected.host))
        }
        if not expected.open:
            return _none_answers(closed, replica) if closed else _NO_EVIDENCE
        now = self._session.machine.monotonic()
        expected.first_opened = expected.first_opened or now
        gone = {door.port for door in closed} - {door.port for door in expected.open}
        if gone and now < expected.first_opened + _STRAGGLING and not is_address(resource):
            return No(f"nothing answers on {_listed(gone)} yet")
        if gone - self._dropped_by_leaders(resource):
            text = f"{resource.id} no longer answers on {_listed(gone)}, but does on its other ports."
            self._session.reporter.note(self._result, text)
        self._dropped |= {(resource.id, port) for port in gone}
        expected.open, expected.first_opened = set(), None  # the next question knocks anew
        return YES

    def _applies(self, resource: Resource) -> bool:
        options = self._request.options_for(resource.id)
        has_other_check = bool(options.health or agents.for_resource(resource).runs)
        return not has_other_check and options.min_healthy != 0 and not resource.is_fencing

    def _missed_ports(self, resource: Resource, replica: Replica) -> set[int]:
        """Return the ports that a replica did not answer on when our checks rejected its present start."""
        if not any(failure.operation == CHECK for failure in replica.failures):
            return set()
        stored = self._session.snapshot.note(resource.id, replica.host or "").ports
        return {port for port in stored if isinstance(port, int) and 0 < port < 1 << 16}

    def _open_doors(self, resource: Resource, replica: Replica) -> Task[frozenset[_Door]]:
        doors = self._doors(resource, replica, (yield from self._learn(resource)))
        for leader in self._leaders(resource):
            ports = yield from self._learn(leader)
            doors |= {
                _Door(address, port) for address in self._addresses(resource, replica) for port in ports
            }
        knocks = yield from self._knock(doors, replica.host)
        return frozenset(door for door, knock in knocks.items() if knock is Knock.ACCEPTED)

    def _open_on_hosts(self, resource: Resource, replicas: Iterable[Replica]) -> Task[frozenset[_Door]]:
        found: set[_Door] = set()
        for replica in replicas:
            found |= {
                door for door in (yield from self._open_doors(resource, replica)) if door.address is None
            }
        return frozenset(found)

    def _doors(self, resource: Resource, replica: Replica, ports: Collection[int]) -> frozenset[_Door]:
        return frozenset(
            _Door(a, port) for a in (None, *self._addresses(resource, replica)) for port in ports
        )

    def _addresses(self, resource: Resource, replica: Replica) -> list[str]:
        """Return the IP addresses that go wherever the replica goes."""
        cib = self._session.snapshot.cib
        assert cib
        parts = [p for p in resource.parts if replica.host in p.nodes and _is_address_agent(p.agent)]
        if resource.is_bundle:  # Pacemaker names these after the address
            return [part.id.rpartition("-ip-")[2].replace("_", ":") for part in parts]
        found = (cib.parameters(part.name, replica.host or "").get("ip") for part in parts)
        return [address for address in found if address] if resource.single else []

    def _leaders(self, resource: Resource) -> list[Resource]:
        """Return the services that may be reached at this one's addresses, and are judged by their ports."""
        snapshot = self._session.snapshot
        if not resource.single or not any(_is_address_agent(part.agent) for part in resource.parts):
            return []
        linked = (
            snapshot.resources.get(name) for name in sorted(snapshot.linked(resource.id) - {resource.id})
        )
        return [
            other
            for other in linked
            if other and self._applies(other) and set(other.hosts) & set(resource.hosts)
        ]

    def _dropped_by_leaders(self, resource: Resource) -> set[int]:
        linked = self._session.snapshot.linked(resource.id)
        return {port for name, port in self._dropped if name in linked}

    def _learn(self, resource: Resource) -> Task[set[int]]:
        """Return the ports that the service listens on, as this node's replica first showed them."""
        session = self._session
        here = next((r for r in resource.replicas if r.ready and r.host == session.local), None)
        if not self._learned.get(resource.id) and not is_address(resource):
            seen = (
                (yield from commands.in_background(session, lambda: self._listening(resource, here)))
                if here
                else set()
            )
            self._learned[resource.id] = (yield from self._without_random(resource, seen)) | self._published(
                resource
            )
        return self._learned.get(resource.id, set())

    def _listening(self, resource: Resource, replica: Replica) -> set[int]:
        cib = self._session.snapshot.cib
        assert cib
        if replica.container:
            control = cib.element(resource.id).xpath("network/@control-port") or [_CONTROL_PORT]
            ports = listeners.of_container(self._session.machine, replica.container)
            return ports - {values.integer(str(control[0]))} if replica.guest else ports
        services = []
        for part in (
            part for part in resource.parts if replica.host in part.nodes and part.name in cib.facts.by_id
        ):
            given = cib.parameters(part.name, replica.host or "")
            pid_files = tuple(path for name, path in given.items() if re.fullmatch("pid(_?file)?", name))
            services.append(listeners.Service(part.name, part.agent, pid_files))
        return listeners.of_services(services)

    def _without_random(self, resource: Resource, ports: set[int]) -> Task[set[int]]:
        """A port that the kernel chose will be another after a restart. One that a peer has too is fixed."""
        doubtful = {_Door(None, port) for port in ports if listeners.is_ephemeral(port)}
        peer = next((r.host for r in resource.replicas if r.ready and r.host != self._session.local), None)
        knocks = (yield from self._knock(doubtful, peer)) if peer else {}
        return ports - {door.port for door in doubtful if knocks.get(door) is not Knock.ACCEPTED}

    def _published(self, resource: Resource) -> set[int]:
        """Return the ports that a bundle with a network of its own publishes."""
        cib = self._session.snapshot.cib
        if not cib or not resource.is_bundle or resource.id not in cib.resources:
            return set()
        return {values.integer(port) for port in cib.element(resource.id).xpath("network/port-mapping/@port")}

    def _knock(self, doors: Collection[_Door], host: str | None) -> Task[dict[_Door, Knock]]:
        if not doors or not host:
            return {}

        def work() -> dict[_Door, Knock]:
            endpoints = {
                door: Endpoint(door.address or self._nodes.get(host, host), door.port) for door in doors
            }
            knocks = network.knock(endpoints.values())
            return {door: knocks[endpoint] for door, endpoint in endpoints.items()}

        return (yield from commands.in_background(self._session, work))

    @cached_property
    def _nodes(self) -> dict[str, str]:
        return network.node_addresses(self._session.pacemaker.tools, self._session.snapshot)


def is_address(resource: Resource) -> bool:
    """Whether the resource is nothing but IP addresses."""
    return all(_is_address_agent(part.agent) for part in resource.parts)


def _is_address_agent(agent: str) -> bool:
    return agent.rpartition(":")[2] in _ADDRESS_AGENTS


def _key(resource: Resource, host: str) -> tuple[str, str]:
    """The only instance is expected to answer wherever it comes back."""
    return resource.id, "" if resource.single else host


def _none_answers(doors: Iterable[_Door], replica: Replica) -> No:
    advice = (
        "Fix the cause, and run this again.",
        Suggestion("check a service that has new ports", "health"),
    )
    return No(f"nothing answers on {_listed({door.port for door in doors})} of {replica.host}", advice=advice)


def _listed(ports: Collection[int]) -> str:
    return f"{'port' if len(ports) == 1 else 'ports'} {', '.join(map(str, sorted(ports)))}"
