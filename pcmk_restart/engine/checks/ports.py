"""The evidence for a service that has neither a module nor a health command: its TCP ports.

1. Before a replica stops or moves, we note which ports it has, on its host and at its own addresses.
2. Afterwards it must have those again. If it has none, it has failed. If only some are still gone after a
   while, they were dropped on purpose: we say so, and do not wait for them on other replicas.

On a node that cannot be asked, we connect to the ports. One that has answered is then left alone for a
while, since a service such as MySQL blocks a host that keeps connecting without logging in.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ... import agents
from ...agents.base import YES, Answer, CannotAsk, No
from ...decide.checks import servers, surroundings
from ...decide.checks.surroundings import is_address
from ...model.request import Request
from ...model.sight import Listener
from ...model.snapshot import Replica, Resource
from ...model.verdicts import End, Suggestion
from ...results import Result
from ...system.listeners import is_ephemeral
from ...system.network import Knock
from ..loop import Task
from ..session import Session
from .port_discovery import PortDiscovery, ServicePort, as_knocks

_STRAGGLING = 30.0  # seconds for a service's other ports to open, once one has
_BINDING = 1.0  # seconds for a service that has opened one socket to open the rest
_FRESH = 4.0  # seconds for which a connection is believed
_NO_EVIDENCE = CannotAsk("no port is known to have answered")
_ADVICE = "Fix the cause, and run this again.", Suggestion("check a service that has new ports", "health")


@dataclass
class _Expected:
    """What must answer again, and how far the present question has got."""

    ports: frozenset[ServicePort]
    role: str | None = None  # in which the replica had them, since another may have others
    reached_on: str | None = None  # the other host on which they have answered over the network, if they have
    out_of_reach: frozenset[ServicePort] = frozenset()  # it has them, and no connection from here gets there
    needs_all: bool = True
    open: set[ServicePort] = field(default_factory=set)
    first_opened: float | None = None
    elsewhere_since: float | None = None

    def closed(self, knocks: Mapping[ServicePort, Knock], host: str | None) -> set[ServicePort]:
        """Return those that are known to be closed. Where none ever answered, silence may be a firewall."""
        refused = {port for port, knock in knocks.items() if knock is Knock.REFUSED}
        silent = {port for port, knock in knocks.items() if knock is Knock.SILENT and self.reached_on}
        return refused | {port for port in silent if port.address or host == self.reached_on}


class Ports:
    def __init__(self, session: Session, request: Request, result: Result) -> None:
        self._session, self._request, self._result = session, request, result
        self._discovery = PortDiscovery(session)
        self._dropped: set[tuple[str, int]] = set()  # resources, and the ports that they have given up
        self._expected: dict[tuple[str, str], _Expected] = {}  # by resource and host; see `_key`
        self._noted: set[tuple[str, str]] = set()  # in this step
        self._fresh_until: dict[tuple[str, str | None], float] = {}  # by resource and host

    def forget_step(self) -> None:
        self._noted.clear()

    def forget_answers(self) -> None:
        self._fresh_until.clear()

    def expected(self, name: str, host: str) -> frozenset[int]:
        """Return the ports that a replica is expected to answer on."""
        resource = self._session.snapshot.resources.get(name)
        found = self._expected.get(_key(resource, host)) if resource else None
        return frozenset(_numbers(found.ports) if found else ())

    def is_blind(self, resource: Resource, replica: Replica) -> Task[bool]:
        """Whether it is a well-known server of which no port can be seen or reached from here."""
        is_server = any(servers.program_of(part.agent) for part in resource.parts)
        if not (is_server and self._applies(resource)) or self._session.local in resource.hosts:
            return False
        if (yield from self._discovery.listeners([resource], replica.host)) is not None:
            return False
        yield from self.note(resource, [replica.host or ""])
        return not self.expected(resource.id, replica.host or "")

    def note(self, resource: Resource, hosts: Collection[str]) -> Task[None]:
        """Note the ports of the replicas on these hosts, which are about to stop or move."""
        for replica in resource.on(hosts) if self._applies(resource) else ():
            key = _key(resource, replica.site or "")
            if key not in self._noted and not self.expect_stored(resource, replica) and replica.ready:
                self._expected[key] = yield from self._answering(resource, replica)
            self._noted.add(key)

    def store(self, resource: Resource, hosts: Collection[str]) -> Task[End | None]:
        """Keep the noted ports of replicas that a drain stops, since another run will see them return."""
        numbers = {host: sorted(self.expected(resource.id, host)) for host in hosts if not resource.single}
        return self._write(resource, numbers)

    def expect_stored(self, resource: Resource, replica: Replica) -> bool:
        """Expect what a replica had before a start that our checks rejected. Return whether it has any."""
        return replica.is_rejected and self._expect_stored(resource, replica)

    def expect_back(self, resource: Resource, replica: Replica) -> Task[None]:
        """A replica has started. If its ports were not noted in this role, expect a drain's, or a peer's."""
        key = _key(resource, replica.host or "")
        if not self._applies(resource) or (
            key in self._expected and self._expected[key].role in (None, replica.role)
        ):
            return
        if self._request.named or key in self._expected or not self._expect_stored(resource, replica):
            peers = (
                r for r in resource.replicas if r.ready and r.host != replica.host and r.role == replica.role
            )
            peer = next(peers, None)
            self._expected[key] = _elsewhere([(yield from self._answering(resource, peer))] if peer else [])

    def expect_like(self, resource: Resource, replica: Replica, hosts: Collection[str]) -> Task[None]:
        """A replica is to get the traffic of these hosts, so it must answer on one of their ports."""
        yield from self.note(resource, hosts)
        noted = filter(None, (self._expected.get(_key(resource, host)) for host in hosts))
        like = _elsewhere([expected for expected in noted if expected.role in (None, replica.role)])
        self._expected.setdefault(_key(resource, replica.host or ""), replace(like, needs_all=False))

    def forget_stored(self, resource: Resource, replica: Replica) -> Task[End | None]:
        """The replica serves, so the ports that a drain has kept for it are not needed any more."""
        return self._write(resource, {} if self._request.named else {replica.host or "": []})

    def ask(self, resource: Resource, replica: Replica, server: str) -> Task[Answer]:
        """Return whether the replica has the ports that it should. `server` is what it runs, if known."""
        expected = self._expected.get(_key(resource, replica.host or ""))
        if not self._applies(resource):
            return _NO_EVIDENCE
        if not expected or not expected.ports or expected.role not in (None, replica.role):
            return (yield from self._is_open_at_all(resource, replica, server))
        if self._session.machine.monotonic() < self._fresh_until.get((resource.id, replica.host), 0):
            return YES
        return (yield from self._compare(resource, replica, expected))

    def _is_open_at_all(self, resource: Resource, replica: Replica, server: str) -> Task[Answer]:
        """With nothing to compare, all that can be told is that a server behind an address is shut off."""
        snapshot = self._session.snapshot
        if not server or not surroundings.addresses_near(snapshot, resource):
            return _NO_EVIDENCE
        beside = [other for other in surroundings.tied_to(snapshot, resource) if replica.host in other.hosts]
        seen = yield from self._discovery.listeners([r for r in beside if not is_address(r)], replica.host)
        if seen is None or any(listener.is_public for listener in seen):
            return _NO_EVIDENCE
        return No(f"{server} on {replica.host} listens on no port for other hosts", advice=_ADVICE)

    def _compare(self, resource: Resource, replica: Replica, expected: _Expected) -> Task[Answer]:
        dropped = self._dropped_near(resource)
        awaited = {port for port in expected.ports if port.number not in dropped} or set(expected.ports)
        seen = yield from self._discovery.listeners(self._behind(resource, replica), replica.host)
        if seen is None:
            knocks = yield from self._discovery.knock(
                awaited - expected.open - expected.out_of_reach, replica.host
            )
        else:
            knocks, expected.open = as_knocks(awaited, seen), set()
        expected.open |= {port for port, knock in knocks.items() if knock is Knock.ACCEPTED}
        closed = expected.closed(knocks, replica.host)
        # Clients come to the address, so it is not enough that the host's own takes them.
        is_deaf = any(port.address for port in closed) and not any(port.address for port in expected.open)
        if not expected.open or is_deaf:
            return self._when_closed(closed, replica, expected, seen or ())
        now, expected.elsewhere_since = self._session.machine.monotonic(), None
        expected.first_opened = expected.first_opened or now
        if expected.needs_all and (gone := _numbers(closed) - _numbers(expected.open)):
            if now < expected.first_opened + _STRAGGLING and not is_address(resource):
                return No(f"nothing answers on {_listed(gone)} yet", is_catching_up=True)
            text = f"{resource.id} no longer answers on {_listed(gone)}, but does on its other ports."
            self._session.reporter.note(self._result, text)
            self._dropped |= {(resource.id, number) for number in gone}
        expected.open, expected.first_opened = set(), None  # the next question knocks anew
        self._fresh_until[resource.id, replica.host] = now + _FRESH if seen is None else 0
        return YES

    def _when_closed(
        self, closed: set[ServicePort], replica: Replica, expected: _Expected, seen: Iterable[Listener]
    ) -> Answer:
        """A service that has bound other sockets instead is not slow to start, so it is not waited for."""
        if not closed:
            return _NO_EVIDENCE
        why, now = (
            f"nothing answers on {_listed(_numbers(closed))} of {replica.host}",
            self._session.machine.monotonic(),
        )
        known = _numbers(expected.ports)
        others = (
            each for each in seen if each.is_public and each.port not in known and not is_ephemeral(each.port)
        )
        instead = sorted({*others, *(each for each in seen if each.port in _numbers(closed))})
        if not instead:
            return No(why, advice=_ADVICE)
        expected.elsewhere_since = expected.elsewhere_since or now
        where = ", ".join(f"port {each.port} of {each.address}" for each in instead[:3])
        return No(
            f"{why}: it listens on {where}",
            advice=_ADVICE,
            is_final=now >= expected.elsewhere_since + _BINDING,
        )

    def _applies(self, resource: Resource) -> bool:
        options = self._request.options_for(resource.id)
        has_other_check = bool(options.health or agents.for_resource(resource).runs)
        return not has_other_check and options.min_healthy != 0 and not resource.is_fencing

    def _write(self, resource: Resource, numbers: Mapping[str, list[int]]) -> Task[End | None]:
        return self._session.amend_notes(
            resource.id, numbers, lambda note, host: replace(note, ports=numbers[host])
        )

    def _expect_stored(self, resource: Resource, replica: Replica) -> bool:
        host = replica.host or ""
        stored = self._session.snapshot.note(resource.id, host).ports
        if numbers := {number for number in stored if isinstance(number, int) and 0 < number < 1 << 16}:
            self._discovery.add(resource, numbers)
            self._expected[_key(resource, host)] = _Expected(_at([None], numbers))
        return bool(numbers)

    def _answering(self, resource: Resource, replica: Replica) -> Task[_Expected]:
        """Return the ports that the replica has now. An address has those of the services behind it."""
        host, addresses, services = (
            replica.host,
            self._addresses(resource, replica),
            self._behind(resource, replica),
        )
        ports: frozenset[ServicePort] = frozenset()
        for service in services:
            places = (None, *addresses) if service is resource else addresses
            ports |= _at(places, (yield from self._discovery.numbers(service, host)))
        seen = yield from self._discovery.listeners(services, host)
        if seen is not None:
            ports = _accepted(as_knocks(ports, seen))
        if seen is not None and not self._session.nodes.unseen:
            return _Expected(ports, replica.role)
        reached = _accepted((yield from self._discovery.knock(ports, host)))
        reached_on = None if host == self._session.local else host
        return _Expected(reached if seen is None else ports, replica.role, reached_on, ports - reached)

    def _addresses(self, resource: Resource, replica: Replica) -> list[str]:
        return surroundings.addresses(self._session.snapshot, resource, replica.host or "")

    def _behind(self, resource: Resource, replica: Replica) -> list[Resource]:
        """Return the services whose ports count: itself, and those on its host that its address leads to."""
        leads_on = resource.single and self._addresses(resource, replica)
        tied = surroundings.tied_to(self._session.snapshot, resource) if leads_on else []
        others = (r for r in tied if r.id != resource.id and replica.host in r.hosts and self._applies(r))
        return [service for service in (resource, *others) if not is_address(service)]

    def _dropped_near(self, resource: Resource) -> set[int]:
        """Return the ports that the service has given up or, for an address, those behind it have."""
        names = self._session.snapshot.linked(resource.id) if is_address(resource) else {resource.id}
        return {number for name, number in self._dropped if name in names}


def _key(resource: Resource, host: str) -> tuple[str, str]:
    """The only instance is expected to answer wherever it comes back."""
    return resource.id, "" if resource.single else host


def _elsewhere(noted: Collection[_Expected]) -> _Expected:
    """Return what another replica should have, by what these have on their hosts."""
    ports = frozenset(port for expected in noted for port in expected.ports if port.address is None)
    return _Expected(ports, out_of_reach=frozenset().union(*(expected.out_of_reach for expected in noted)))


def _at(addresses: Iterable[str | None], numbers: Collection[int]) -> frozenset[ServicePort]:
    return frozenset(ServicePort(address, number) for address in addresses for number in numbers)


def _accepted(knocks: Mapping[ServicePort, Knock]) -> frozenset[ServicePort]:
    return frozenset(port for port, knock in knocks.items() if knock is Knock.ACCEPTED)


def _numbers(ports: Iterable[ServicePort]) -> set[int]:
    return {port.number for port in ports}


def _listed(numbers: Collection[int]) -> str:
    return f"{'port' if len(numbers) == 1 else 'ports'} {', '.join(map(str, sorted(numbers)))}"
