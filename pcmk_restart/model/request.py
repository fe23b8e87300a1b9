"""A request to restart, and how far it has come. No clock is involved: Pacemaker's history decides."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..cib import Operation
from ..formats.crm_mon import base_name
from ..options import COMMANDS, Options, Reload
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
    outdated: bool = False  # what is wanted is the present definition, however a replica comes by it
    reload: Reload | None = None  # what to do to a healthy replica in place of a restart

    def units(self, replica: Replica) -> tuple[str, ...]:
        names = [base_name(unit) for unit in replica.units]
        return replica.units[names.index(self.member) if self.member in names else 0 :]

    def timeout(self, resource: Resource) -> float:
        return self.options.timeout or resource.timeout

    def dump(self) -> dict[str, Any]:
        """Without the commands: one may hold a password, and a command from the CIB is never run."""
        if self.reload:
            return {}  # nobody can carry on with it
        options = {name: bool(v) if name in COMMANDS else v for name, v in asdict(self.options).items()}
        return {
            **{name: getattr(self, name) for name in ("hosts", "member", "lenient", "outdated")},
            "options": options,
        }

    @classmethod
    def load(cls, resource: str, stored: Mapping[str, Any]) -> Request:
        known = {k: v for k, v in stored["options"].items() if hasattr(Options, k) and k not in COMMANDS}
        flags = stored["lenient"], stored.get("outdated", False)
        return cls(resource, tuple(stored["hosts"]), stored["member"], Options(**known), None, *flags)


@dataclass(frozen=True)
class Progress:
    old: Mapping[str, str]  # by "unit host": what ran there at the request, until we see it go
    known: frozenset[str]  # the failures that predate the request
    wanted: frozenset[str]  # the hosts that had a replica to restart
    done: frozenset[str] = frozenset()  # the hosts whose replica is proven
    suspects: frozenset[str] = frozenset()  # hosts that a dead run left in mid-step
    digests: Mapping[str, str] = field(default_factory=dict)  # of the parameters that those in `old` ran with

    @classmethod
    def begin(cls, snapshot: Snapshot, request: Request) -> Progress:
        resource = snapshot.resources[request.resource]
        known = frozenset(failure.key for failure in resource.failures)
        wanted = frozenset(replica.host for replica in resource.on(request.hosts) if replica.host)
        marks = _marks(snapshot, resource)
        old = {place: mark for place, (_, mark) in marks.items()}
        return cls(old, known, wanted, digests={place: last.digests for place, (last, _) in marks.items()})

    def observe(self, snapshot: Snapshot, request: Request) -> Progress:
        """Note every stop and every new start. A later promote or probe erases them from the history."""
        resource = snapshot.resources.get(request.resource)
        old, digests = dict(self.old), dict(self.digests)
        stale = {place.partition(" ")[0] for place, mark in old.items() if mark != _GONE}
        for place, (last, mark) in _marks(snapshot, resource).items() if resource else ():
            before = old.get(place)
            if mark == _GONE:
                old[place] = _GONE
            elif last.name == "migrate_from" and place.partition(" ")[0] in stale:
                old[place] = mark  # the same process, on another host
            elif before is None:
                old[place] = mark if last.name == "monitor" else _GONE
            elif before != _GONE:
                (_, old_key, old_cycle), (_, key, cycle) = before.split("|"), mark.split("|")
                started = last.name == "start" and key != old_key
                if started and _is_reload(digests.get(place, ""), last.digests):
                    old[place] = mark
                elif started or cycle != old_cycle:
                    old[place] = _GONE
            if old[place] == mark != _GONE and not last.pending:
                digests[place] = last.digests
        return replace(self, old=old, digests={k: v for k, v in digests.items() if old.get(k)})

    def is_fresh(self, request: Request, replica: Replica) -> bool:
        """Whether nothing is left of what ran on its host at the request."""
        return all(self.old.get(place) == _GONE for place in _places(request, [replica]))

    def owing(self, snapshot: Snapshot, request: Request, replicas: Iterable[Replica]) -> Progress:
        """From now on, only a new start of these counts."""
        marks = _marks(snapshot, snapshot.resources[request.resource])
        again = {place: marks[place] for place in _places(request, replicas) if place in marks}
        return replace(
            self,
            old={**self.old, **{place: mark for place, (_, mark) in again.items()}},
            digests={**self.digests, **{place: last.digests for place, (last, _) in again.items()}},
        )

    def forgiving(self, request: Request, replicas: Iterable[Replica]) -> Progress:
        """The caller knows that these started late enough."""
        return replace(self, old={**self.old, **dict.fromkeys(_places(request, replicas), _GONE)})

    def dump(self) -> dict[str, Any]:
        return {name: sorted(v) if isinstance(v, frozenset) else dict(v) for name, v in vars(self).items()}

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Progress:
        known, wanted, done, suspects = (
            frozenset(stored[k]) for k in ("known", "wanted", "done", "suspects")
        )
        return cls(dict(stored["old"]), known, wanted, done, suspects, dict(stored.get("digests", {})))


def _is_reload(before: str, now: str) -> bool:
    """Pacemaker records a reload as a start. It reloads when only what the agent can reload has changed."""
    return before != now and before.partition(" ")[2] == now.partition(" ")[2] != ""


def _places(request: Request, replicas: Iterable[Replica]) -> list[str]:
    return [f"{unit} {replica.host}" for replica in replicas for unit in request.units(replica)]


def _marks(snapshot: Snapshot, resource: Resource) -> dict[str, tuple[Operation, str]]:
    """For offline nodes too: what runs on a node that is cut off must not look new when it returns."""
    marks = {}
    running = {
        (unit, replica.host) for replica in resource.replicas if replica.ready for unit in replica.units
    }
    for unit in {unit for replica in resource.replicas for unit in replica.units}:
        for host, last in snapshot.history(unit).items():
            cycle = snapshot.note(resource.id, host).cycle if resource.mode == "promotable" else ""
            mark = "|".join(text.replace("|", "") for text in (last.name, last.key[:24], cycle))
            is_gone = last.left_it_stopped and (unit, host) not in running
            marks[f"{unit} {host}"] = last, _GONE if is_gone else mark
    return marks
