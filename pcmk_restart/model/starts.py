"""The identity of a start: what tells one run of a replica from the next, by Pacemaker's history alone."""

from __future__ import annotations

from typing import NamedTuple

from ..cib import Cib, Operation
from ..formats.crm_mon import CONTAINER
from .snapshot import Replica, Resource, Snapshot, history

_RELOAD = "reload"
_KEY_LENGTH = 24  # enough of a transition key to tell it from any other, and all that a journal keeps


class Place(NamedTuple):
    unit: str  # a resource whose start is a replica's start: its container, or a primitive
    host: str


class StartId(NamedTuple):
    """Pacemaker keeps only a resource's last operation on each node, so that stands for its start."""

    operation: str = ""
    key: str = ""  # the transition key, which no other operation has
    cycle: str = ""  # changes when we see a promotable clone stopped, since a promote hides its start
    digests: str = ""  # of all its parameters, and of those that the agent cannot reload

    @classmethod
    def of(cls, last: Operation, cycle: str = "") -> StartId:
        return cls(last.name, last.key, cycle, last.digests)

    @classmethod
    def load(cls, text: str, digests: str = "") -> StartId:
        operation, key, cycle, *_ = [*text.split("|"), "", ""]
        return cls(operation, key, cycle, digests)

    def dump(self, *, brief: bool = False) -> str:
        key = self.key[:_KEY_LENGTH] if brief else self.key
        return "|".join(text.replace("|", "") for text in (self.operation, key, self.cycle))

    @property
    def is_probe(self) -> bool:
        return self.operation == "monitor"

    @property
    def is_migration(self) -> bool:
        """Whether the same process has arrived here from another host."""
        return self.operation == "migrate_from"

    def is_same(self, other: StartId) -> bool:
        return self.dump(brief=True) == other.dump(brief=True)

    def is_reload_of(self, earlier: StartId) -> bool:
        """Pacemaker records a reload as a start. It reloads when only reloadable parameters have changed."""
        fixed, earlier_fixed = self.digests.partition(" ")[2], earlier.digests.partition(" ")[2]
        is_reloadable = self.digests != earlier.digests and fixed == earlier_fixed != ""
        return is_reloadable and self._is_start_after(earlier)

    def is_restart_of(self, earlier: StartId) -> bool:
        """Whether the process of `earlier` is certain to be gone."""
        if self.is_reload_of(earlier):
            return False
        return self._is_start_after(earlier) or self.cycle != earlier.cycle

    def may_be_restart_of(self, earlier: StartId) -> bool:
        """Whether it can have started again unseen. A second promote, for one, may hide a start."""
        is_repeated = self.operation == earlier.operation and not self.is_probe and not self.is_same(earlier)
        return is_repeated or self.is_restart_of(earlier)

    def _is_start_after(self, earlier: StartId) -> bool:
        return self.operation == "start" and self.key[:_KEY_LENGTH] != earlier.key[:_KEY_LENGTH]


class FilesRead(NamedTuple):
    """The start that read a set of configuration files, as a replica's note keeps it."""

    start: StartId
    changed_at: str  # when the files had last been touched

    @classmethod
    def load(cls, text: str) -> FilesRead:
        return cls(StartId.load(text), [*text.split("|"), "", "", ""][3])

    def dump(self) -> str:
        return f"{self.start.dump()}|{self.changed_at}"

    def reloaded(self) -> FilesRead:
        """Return it after a reload, which leaves nothing in Pacemaker's history."""
        return self._replace(start=self.start._replace(operation=_RELOAD))

    def may_have_read_again(self, now: StartId) -> bool:
        return self.start.operation == _RELOAD or now.may_be_restart_of(self.start)


def of_replica(snapshot: Snapshot, resource: str, replica: Replica, unit: int = 0) -> StartId:
    """Return the start of one of a replica's units. It is empty if the history has none."""
    host = replica.host or ""
    last = snapshot.history(replica.units[unit]).get(host)
    return StartId.of(last, snapshot.note(resource, host).cycle) if last else StartId()


def of_service(cib: Cib | None, resource: Resource, replica: Replica) -> StartId:
    """Return the start of a replica's last part: a group's last member, or the service in a container."""
    unit = resource.members[-1] if replica.guest else replica.units[-1]
    last = history(cib, unit).get(replica.guest or replica.host or "")
    return StartId.of(last) if last else StartId()


def of_resource(snapshot: Snapshot, resource: Resource) -> dict[Place, StartId | None]:
    """Return the start at each place with a history, or None where the resource is known to be stopped.

    Offline nodes are included: what runs on a node that is cut off must not look new when it returns.
    """
    units = {unit for replica in resource.replicas for unit in replica.units}
    if resource.is_bundle:  # a container that has just stopped may be among the idle ones
        units |= {part.id for part in resource.parts if CONTAINER.fullmatch(part.id)}
    running = {
        (unit, replica.host) for replica in resource.replicas if replica.ready for unit in replica.units
    }
    found: dict[Place, StartId | None] = {}
    for unit in units:
        for host, last in snapshot.history(unit).items():
            cycle = snapshot.note(resource.id, host).cycle if resource.mode == "promotable" else ""
            is_stopped = last.left_it_stopped and (unit, host) not in running
            found[Place(unit, host)] = None if is_stopped else StartId.of(last, cycle)
    return found
