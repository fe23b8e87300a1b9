"""Turns the instances that crm_mon lists into replicas: where each runs, and whether it serves."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from .. import agents
from ..agents.base import Setup
from ..cib import SCORE, Cib
from ..formats import values
from ..formats.crm_mon import CONTAINER, DURING, Failure, Listed, Part, Status
from ..model import records, starts
from ..model.snapshot import CHECK, Replica, Resource, history
from . import outdated

_RUNNING_ROLES = (values.STARTED, values.PROMOTED, values.UNPROMOTED)
_REJECTED = "Pacemaker shows it as running, but it did not pass our checks after its last start"


def of(
    listed: Listed, status: Status, failures: Sequence[Failure], disabled: Collection[str | None]
) -> Iterator[Replica]:
    """Yield a replica for each instance. `disabled` names the members of a group that are disabled.

    An instance that is active on several hosts gives a replica on each, and none of them is ready.
    """
    # After clone-max has been lowered, the instances beyond it linger as stopped orphans.
    current = [parts for parts in listed.instances if any(part.nodes or not part.orphaned for part in parts)]
    for parts in current or listed.instances:
        instance = _Instance(listed, status, _before_first_disabled(parts, disabled))
        if not instance.hosts:
            yield instance.replica(None, failures)
        for host in instance.hosts:
            yield instance.replica(host, failures)


def with_actions(listed: Listed, cib: Cib | None) -> Listed:
    """Return the resource with the roles of the actions in flight, as the CIB records them.

    crm_mon shows only the oldest pending action, and a monitor whose first run failed stays pending.
    """
    instances = tuple(tuple(_with_action(part, cib) for part in parts) for parts in listed.instances)
    return listed._replace(instances=instances)


def with_sites(replicas: Sequence[Replica]) -> Iterator[Replica]:
    """Yield the replicas, each stopped one with a host on which it failed.

    Pacemaker tries a failing replica on every free host, so no host is given to two replicas.
    """
    taken = {replica.host for replica in replicas}
    for replica in replicas:
        tried = [failure.node for failure in replica.failures if failure.node != replica.guest]
        free = [node for node in tried if node not in taken]
        if replica.host or not free:
            yield replica
        else:
            taken.add(free[0])
            yield replace(replica, failed_on=free[0])


def with_records(resource: Resource, replica: Replica, cib: Cib) -> Replica:
    """Return the replica with what only the CIB tells: its score, our note, and whether it is outdated."""
    host = replica.host
    if not host:
        return replica
    if resource.promoted_max:
        replica = replace(replica, score=_promotion_score(resource, replica, host, cib))
    replica = _with_note(resource, replica, host, cib)
    return replace(replica, outdated=True) if outdated.is_outdated(cib, resource.id, replica) else replica


def with_lags(resource: Resource, cib: Cib) -> tuple[Replica, ...]:
    """Return the replicas, each with the reason, if any, why its agent does not count it as serving."""
    agent, setup = agents.for_resource(resource), Setup(resource, cib)
    return tuple(
        replace(replica, lag=agent.lag(replica, setup)) if replica.ready else replica
        for replica in resource.replicas
    )


def _before_first_disabled(members: Sequence[Part], disabled: Collection[str | None]) -> Sequence[Part]:
    """Return the members of a group that should run. If the first is disabled, the whole group is."""
    for position, member in enumerate(members):
        if position > 0 and member.name in disabled:
            return members[:position]
    return members


def _with_action(part: Part, cib: Cib | None) -> Part:
    for node, last in history(cib, part.id).items():
        if node in part.nodes and last.pending and last.name in DURING:
            return part._replace(role=DURING[last.name])
    return part


def _promotion_score(resource: Resource, replica: Replica, host: str, cib: Cib) -> int | None:
    """Return the sum of its members' promotion scores, or None if none of them has one."""
    attributes = {**cib.attributes.get(host, {}), **cib.attributes.get(replica.guest or "", {})}
    names = [SCORE + member for member in resource.members]
    scores = [values.score(attributes[name]) for name in names if name in attributes]
    return sum(scores) if scores else None


def _with_note(resource: Resource, replica: Replica, host: str, cib: Cib) -> Replica:
    """Add what an earlier run noted: a pending post-start action, or that this start failed its checks."""
    text = cib.properties.get(records.note_id(resource.id, host))
    if not text:
        return replica
    note = records.load(records.Note, text)
    replica = replace(replica, post_start_pending=bool(note.owed))
    last = history(cib, replica.units[0]).get(host)
    is_same_start = last and note.rejected and note.rejected == last.key
    if is_same_start and note.service in ("", starts.of_service(cib, resource, replica).key):
        failure = Failure(resource.id, host, CHECK, _REJECTED, note.rejected, fatal=True)
        return replace(replica, ready=False, failed=True, failures=(*replica.failures, failure))
    return replica


@dataclass(frozen=True)
class _Instance:
    """One instance: a primitive, the members of a group, or a container with what belongs to it."""

    listed: Listed
    status: Status
    parts: Sequence[Part]

    @cached_property
    def container(self) -> Part | None:
        for part in self.parts:
            if self.listed.is_plumbing(part) and CONTAINER.fullmatch(part.id):
                return part
        return None

    @cached_property
    def guest(self) -> str | None:
        """The name of the guest node in the container, which only a bundle with a primitive has."""
        if self.container and self.listed.services:
            return CONTAINER.sub(r"\1-\3", self.container.id)
        return None

    @cached_property
    def hosts(self) -> list[str]:
        """The hosts on which it is active. In a bundle, that is where the container is."""
        placed = [self.container] if self.container else self.parts
        return list(dict.fromkeys(node for part in placed for node in part.nodes))

    def replica(self, host: str | None, failures: Sequence[Failure]) -> Replica:
        """Return the instance's replica on a host, or with None the one that runs nowhere."""
        service = self._service(host)
        busy = next((part for part in (service, *self.parts) if part.busy), None)
        ready = self._is_ready(host)
        own_failures = (
            () if ready else tuple(failure for failure in failures if self._explains(failure, host))
        )
        is_given_up = not busy and any(failure.fatal for failure in own_failures)
        return Replica(
            host=host,
            role=(busy or service).role,
            ready=ready,
            units=(self.container.id,) if self.container else tuple(part.id for part in self.parts),
            busy=busy is not None,
            failed=is_given_up or any(part.failed for part in self.parts),
            failures=own_failures,
            container=self.container.id if self.container else None,
            guest=self.guest,
        )

    def _service(self, host: str | None) -> Part:
        """Return the part whose role is the replica's role."""
        if self.container:
            return next((part for part in self.parts if not self.listed.is_plumbing(part)), self.container)
        return next((part for part in self.parts if host in part.nodes), self.parts[0])

    def _is_ready(self, host: str | None) -> bool:
        """Return whether the host is up, and every part runs once and has not failed."""
        node = self.status.nodes.get(host or "")
        if node is not None and node.state in ("offline", "unclean"):
            return False
        for part in self.parts:
            if part.role not in _RUNNING_ROLES or len(part.nodes) != 1 or part.failed:
                return False
            if not self.container and host not in part.nodes:
                return False
        return True

    def _explains(self, failure: Failure, host: str | None) -> bool:
        """Return whether the failure may be why the replica is not ready."""
        part = next((part for part in self.parts if failure.concerns(part)), None)
        if part is None or (part.nodes and not part.failed):
            return False
        if self.guest and not self.listed.is_plumbing(part):
            return failure.node == self.guest
        if host and part.id != self.guest:
            return failure.node == host
        # A stopped replica, or a guest's connection, may have been tried on any node that is still there.
        node = self.status.nodes.get(failure.node)
        return node is None or node.available
