"""A request to restart, and how far it has come. No clock is involved: Pacemaker's history decides."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..formats.crm_mon import base_name
from ..options import Options
from .snapshot import Replica, Resource, Snapshot

_GONE = ""  # whatever runs there next starts after the request


@dataclass(frozen=True)
class Request:
    resource: str
    hosts: tuple[str, ...] = ()  # none: all
    member: str | None = None  # of a group: it, and those that follow it
    options: Options = field(default_factory=Options)
    local: str | None = None  # the node that we run on
    lenient: bool = False  # where the gate or a guard objects, warn and go ahead

    def units(self, replica: Replica) -> tuple[str, ...]:
        names = [base_name(unit) for unit in replica.units]
        return replica.units[names.index(self.member) if self.member in names else 0 :]

    def timeout(self, resource: Resource) -> float:
        return self.options.timeout or resource.timeout

    def dump(self) -> dict[str, Any]:
        """Without the health command: it may hold a password, and a command from the CIB is never run."""
        options = {**asdict(self.options), "health": bool(self.options.health)}
        return {"hosts": self.hosts, "member": self.member, "options": options, "lenient": self.lenient}

    @classmethod
    def load(cls, resource: str, stored: Mapping[str, Any]) -> Request:
        known = {
            name: v for name, v in stored["options"].items() if hasattr(Options, name) and name != "health"
        }
        return cls(
            resource, tuple(stored["hosts"]), stored["member"], Options(**known), None, stored["lenient"]
        )


@dataclass(frozen=True)
class Progress:
    old: Mapping[str, str]  # by "unit host": what ran there at the request, until we see it go
    known: frozenset[str]  # the failures that predate the request
    wanted: frozenset[str]  # the hosts that had a replica to restart
    done: frozenset[str] = frozenset()  # the hosts whose replica is proven
    suspects: frozenset[str] = frozenset()  # hosts that a dead run left in mid-step

    @classmethod
    def begin(cls, snapshot: Snapshot, request: Request) -> Progress:
        resource = snapshot.resources[request.resource]
        return cls(
            old=_marks(snapshot, resource),
            known=frozenset(failure.key for failure in resource.failures),
            wanted=frozenset(replica.host for replica in resource.on(request.hosts) if replica.host),
        )

    def observe(self, snapshot: Snapshot, request: Request) -> Progress:
        """Note every stop and every new start. A later promote or probe erases them from the history."""
        resource = snapshot.resources.get(request.resource)
        old = dict(self.old)
        for place, mark in _marks(snapshot, resource).items() if resource else ():
            before = old.get(place)
            if mark == _GONE:
                old[place] = _GONE
                continue
            operation, key, cycle = mark.split("|")
            if operation == "migrate_from":
                old[place] = mark
            elif before is None:
                old[place] = mark if operation == "monitor" else _GONE
            elif before != _GONE:
                _, old_key, old_cycle = before.split("|")
                if (operation == "start" and key != old_key) or cycle != old_cycle:
                    old[place] = _GONE
        return replace(self, old=old)

    def is_fresh(self, request: Request, replica: Replica) -> bool:
        """Whether nothing is left of what ran on its host at the request."""
        return all(self.old.get(place) == _GONE for place in _places(request, [replica]))

    def owing(self, snapshot: Snapshot, request: Request, replicas: Iterable[Replica]) -> Progress:
        """From now on, only a new start of these counts."""
        marks = _marks(snapshot, snapshot.resources[request.resource])
        again = {place: marks[place] for place in _places(request, replicas) if place in marks}
        return replace(self, old={**self.old, **again})

    def forgiving(self, request: Request, replicas: Iterable[Replica]) -> Progress:
        """The caller knows that these started late enough."""
        return replace(self, old={**self.old, **dict.fromkeys(_places(request, replicas), _GONE)})

    def dump(self) -> dict[str, Any]:
        return {name: dict(v) if name == "old" else sorted(v) for name, v in vars(self).items()}

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Progress:
        sets = (frozenset(stored[name]) for name in ("known", "wanted", "done", "suspects"))
        return cls(dict(stored["old"]), *sets)


def _places(request: Request, replicas: Iterable[Replica]) -> list[str]:
    return [f"{unit} {replica.host}" for replica in replicas for unit in request.units(replica)]


def _marks(snapshot: Snapshot, resource: Resource) -> dict[str, str]:
    """For offline nodes too: what runs on a node that is cut off must not look new when it returns."""
    marks = {}
    for unit in {unit for replica in resource.replicas for unit in replica.units}:
        for host, last in snapshot.history(unit).items():
            cycle = snapshot.note(resource.id, host).cycle if resource.mode == "promotable" else ""
            mark = "|".join(text.replace("|", "") for text in (last.name, last.key[:24], cycle))
            marks[f"{unit} {host}"] = _GONE if last.left_it_stopped else mark
    return marks
