"""The evidence for a service that has neither a module nor a health command: its TCP ports.

1. This node's replica shows which ports the service listens on.
2. Before a replica stops or moves, we note which of those answer on its host, or at its own addresses.
3. Afterwards those must answer again. If none does, the replica has failed. If only some are still gone
   after a while, they were dropped on purpose: we say so, and do not wait for them on other replicas.

A port that has answered is left alone for a while, since a service such as MySQL blocks a host that
keeps connecting without logging in.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ... import agents
from ...agents.base import YES, Answer, CannotAsk, No
from ...model.request import Request
from ...model.snapshot import CHECK, Replica, Resource
from ...model.verdicts import End, Suggestion
from ...results import Result
from ...system.network import Knock
from ..loop import Task
from ..session import Session
from .port_discovery import PortDiscovery, ServicePort, is_address

_STRAGGLING = 30.0  # seconds for a service's other ports to open, once one has
_FRESH = 4.0  # seconds for which an answer is believed
_NO_EVIDENCE = CannotAsk("no port is known to have answered")


@dataclass
class _Expected:
    """What must answer again, and how far the present question has got."""

    ports: frozenset[ServicePort]
    host: str | None  # where they were seen to answer, if this replica was
    needs_all: bool = True
    open: set[ServicePort] = field(default_factory=set)
    first_opened: float | None = None

    def closed(self, knocks: Mapping[ServicePort, Knock], host: str | None) -> set[ServicePort]:
        """Return those that are known to be closed. Where none ever answered, silence may be a firewall."""
        refused = {port for port, knock in knocks.items() if knock is Knock.REFUSED}
        silent = {port for port, knock in knocks.items() if knock is Knock.SILENT}
        return refused | {port for port in silent if port.address or host == self.host}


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

    def note(self, resource: Resource, hosts: Collection[str]) -> Task[None]:
        """Note which ports answer for the replicas on these hosts, which are about to stop or move."""
        if not self._applies(resource):
            return
        if resource.kind == "bundle" and not resource.single and not resource.on([self._session.local or ""]):
            text = f"{resource.id} has no replica on this node to show which ports it listens on, so only"
            self._session.reporter.note(self._result, f"{text} those that it publishes are checked.")
        for replica in resource.on(hosts):
            key = _key(resource, replica.site or "")
            if key in self._noted:
                continue
            self._noted.add(key)
            is_rejected = any(failure.operation == CHECK for failure in replica.failures)
            if is_rejected and (missed := self._stored(resource, replica)):
                self._discovery.add(resource, missed)
                self._expected[key] = _Expected(self._possible(resource, replica, missed), replica.host)
            elif replica.ready:
                self._expected[key] = _Expected((yield from self._answering(resource, replica)), replica.host)

    def store(self, resource: Resource, hosts: Collection[str]) -> Task[End | None]:
        """Keep the noted ports of replicas that a drain stops, since another run will see them return."""
        numbers = {host: sorted(self.expected(resource.id, host)) for host in hosts if not resource.single}
        return self._write(resource, numbers)

    def expect_back(self, resource: Resource, replica: Replica) -> Task[None]:
        """A replica has started. If its ports were not noted before, expect those of a drain, or a peer's."""
        host = replica.host or ""
        if not self._applies(resource) or _key(resource, host) in self._expected:
            return
        if stored := set() if self._request.named else self._stored(resource, replica):
            self._expected[_key(resource, host)] = _Expected(self._possible(resource, replica, stored), host)
            return
        peer = next((r for r in resource.replicas if r.ready and r.host != host), None)
        answering = (yield from self._answering(resource, peer)) if peer else frozenset()
        self._expected[_key(resource, host)] = _Expected(_on_the_host(answering), None)

    def expect_like(self, resource: Resource, replica: Replica, hosts: Collection[str]) -> Task[None]:
        """A replica is to get the traffic of these hosts, so it must answer on one of their ports."""
        yield from self.note(resource, hosts)
        noted = filter(None, (self._expected.get(_key(resource, host)) for host in hosts))
        ports = _on_the_host(port for expected in noted for port in expected.ports)
        self._expected.setdefault(_key(resource, replica.host or ""), _Expected(ports, None, needs_all=False))

    def forget_stored(self, resource: Resource, replica: Replica) -> Task[End | None]:
        """The replica serves, so the ports that a drain has kept for it are not needed any more."""
        return self._write(resource, {} if self._request.named else {replica.host or "": []})

    def ask(self, resource: Resource, replica: Replica) -> Task[Answer]:
        """Return whether the replica answers on the ports that it is expected to."""
        expected = self._expected.get(_key(resource, replica.host or ""))
        if expected is None:
            return _NO_EVIDENCE
        if self._session.machine.monotonic() < self._fresh_until.get((resource.id, replica.host), 0):
            return YES
        return (yield from self._compare(resource, replica, expected))

    def _compare(self, resource: Resource, replica: Replica, expected: _Expected) -> Task[Answer]:
        dropped = self._dropped_near(resource)
        awaited = {port for port in expected.ports if port.number not in dropped} or set(expected.ports)
        knocks = yield from self._discovery.knock(awaited - expected.open, replica.host)
        expected.open |= {port for port, knock in knocks.items() if knock is Knock.ACCEPTED}
        closed = expected.closed(knocks, replica.host)
        if not expected.open:
            return _none_answers(closed, replica) if closed else _NO_EVIDENCE
        now = self._session.machine.monotonic()
        expected.first_opened = expected.first_opened or now
        if expected.needs_all and (gone := _numbers(closed) - _numbers(expected.open)):
            if now < expected.first_opened + _STRAGGLING and not is_address(resource):
                return No(f"nothing answers on {_listed(gone)} yet")
            text = f"{resource.id} no longer answers on {_listed(gone)}, but does on its other ports."
            self._session.reporter.note(self._result, text)
            self._dropped |= {(resource.id, number) for number in gone}
        expected.open, expected.first_opened = set(), None  # the next question knocks anew
        self._fresh_until[resource.id, replica.host] = now + _FRESH
        return YES

    def _applies(self, resource: Resource) -> bool:
        options = self._request.options_for(resource.id)
        has_other_check = bool(options.health or agents.for_resource(resource).runs)
        return not has_other_check and options.min_healthy != 0 and not resource.is_fencing

    def _write(self, resource: Resource, numbers: Mapping[str, list[int]]) -> Task[End | None]:
        return self._session.amend_notes(
            resource.id, numbers, lambda note, host: replace(note, ports=numbers[host])
        )

    def _stored(self, resource: Resource, replica: Replica) -> set[int]:
        """Return the ports that a replica had before a drain, or before a start that our checks rejected."""
        stored = self._session.snapshot.note(resource.id, replica.host or "").ports
        return {number for number in stored if isinstance(number, int) and 0 < number < 1 << 16}

    def _answering(self, resource: Resource, replica: Replica) -> Task[frozenset[ServicePort]]:
        """Return the replica's ports that answer now. An address has those of the services behind it."""
        ports = set(self._possible(resource, replica, (yield from self._discovery.numbers(resource))))
        addresses = self._discovery.addresses(resource, replica)
        if addresses and resource.single:
            for service in self._services_beside(resource):
                numbers = yield from self._discovery.numbers(service)
                ports |= {ServicePort(address, number) for address in addresses for number in numbers}
        knocks = yield from self._discovery.knock(ports, replica.host)
        return frozenset(port for port, knock in knocks.items() if knock is Knock.ACCEPTED)

    def _possible(
        self, resource: Resource, replica: Replica, numbers: Collection[int]
    ) -> frozenset[ServicePort]:
        addresses = (None, *self._discovery.addresses(resource, replica))
        return frozenset(ServicePort(address, number) for address in addresses for number in numbers)

    def _services_beside(self, resource: Resource) -> list[Resource]:
        """Return the linked services on the same host that are judged by their ports."""
        snapshot = self._session.snapshot
        linked = filter(
            None, map(snapshot.resources.get, sorted(snapshot.linked(resource.id) - {resource.id}))
        )
        return [other for other in linked if self._applies(other) and set(other.hosts) & set(resource.hosts)]

    def _dropped_near(self, resource: Resource) -> set[int]:
        """Return the ports that the service has given up or, for an address, those behind it have."""
        names = self._session.snapshot.linked(resource.id) if is_address(resource) else {resource.id}
        return {number for name, number in self._dropped if name in names}


def _key(resource: Resource, host: str) -> tuple[str, str]:
    """The only instance is expected to answer wherever it comes back."""
    return resource.id, "" if resource.single else host


def _on_the_host(ports: Iterable[ServicePort]) -> frozenset[ServicePort]:
    return frozenset(port for port in ports if port.address is None)


def _numbers(ports: Iterable[ServicePort]) -> set[int]:
    return {port.number for port in ports}


def _none_answers(ports: Iterable[ServicePort], replica: Replica) -> No:
    advice = (
        "Fix the cause, and run this again.",
        Suggestion("check a service that has new ports", "health"),
    )
    return No(f"nothing answers on {_listed(_numbers(ports))} of {replica.host}", advice=advice)


def _listed(numbers: Collection[int]) -> str:
    return f"{'port' if len(numbers) == 1 else 'ports'} {', '.join(map(str, sorted(numbers)))}"
