"""How far a request has come. No clock is involved: Pacemaker's history decides."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from . import starts
from .request import Request
from .snapshot import Replica, Snapshot
from .starts import Place, StartId


class Mechanism(Enum):
    """What a step does. The values are those of `mechanism` in the JSON output."""

    BAN = "ban"
    CLEANUP = "cleanup"  # its replicas run nowhere, and only their failures keep them so
    SWITCHOVER = "switchover"
    RELOAD = "reload"
    STANDBY = "standby"
    RESUME = "resume"
    PUSH = "push"  # it writes what a file changes besides definitions
    # These are in no result.
    VERIFY = "verify"  # others have restarted its replicas, which are yet to be seen serving
    RECHECK = "recheck"  # before a run ends well, all that it restarted is verified once more
    UNDO = "undo"  # it takes back a step that failed


@dataclass(frozen=True)
class Progress:
    # What ran at each place when the request was made. None once that is gone: any later start will do.
    old: Mapping[Place, StartId | None] = field(default_factory=dict)
    known: frozenset[str] = frozenset()  # the keys of the failures that predate the request
    wanted: frozenset[str] = frozenset()  # the hosts that had a replica to restart
    done: frozenset[str] = frozenset()  # the hosts whose replica has been verified
    interrupted: frozenset[str] = frozenset()  # the hosts that a dead run left in mid-step
    made: tuple[Mechanism, ...] = ()  # the steps that this run has completed

    @classmethod
    def begin(cls, snapshot: Snapshot, request: Request) -> Progress:
        """Return the progress of a request that is made now, and that makes all that runs stale."""
        resource = request.resource_in(snapshot)
        if resource is None:
            return cls()
        known = frozenset(failure.key for failure in resource.failures)
        wanted = frozenset(replica.host for replica in resource.on(request.hosts) if replica.host)
        return cls(starts.of_resource(snapshot, resource), known, wanted)

    @classmethod
    def only_outdated(cls, snapshot: Snapshot, request: Request) -> Progress:
        """Return the progress of a request that restarts a replica only if it is outdated, or broken."""
        return cls.begin(snapshot, request).accepting(request, snapshot.resources[request.resource].replicas)

    def observe(self, snapshot: Snapshot, request: Request) -> Progress:
        """Return it with every stop and new start noted, since a promote or a probe will erase them."""
        resource = request.resource_in(snapshot)
        if resource is None:
            return self
        now = starts.of_resource(snapshot, resource)
        return replace(self, old={**self.old, **{place: self._left(place, now[place]) for place in now}})

    def has_restarted(self, request: Request, replica: Replica) -> bool:
        """Whether nothing is left of what ran on the replica's host when the request was made."""
        return all(place in self.old and self.old[place] is None for place in _places(request, [replica]))

    def requiring(self, snapshot: Snapshot, request: Request, replicas: Iterable[Replica]) -> Progress:
        """Return it with these replicas stale: from now on, only a new start of theirs counts."""
        places = _places(request, replicas)
        now = starts.of_resource(snapshot, snapshot.resources[request.resource]) if places else {}
        return replace(self, old={**self.old, **{place: now[place] for place in places if place in now}})

    def accepting(self, request: Request, replicas: Iterable[Replica]) -> Progress:
        """Return it with the present starts of these replicas counted as late enough."""
        return replace(self, old={**self.old, **dict.fromkeys(_places(request, replicas))})

    def dump(self) -> dict[str, Any]:
        named = {" ".join(place): start for place, start in self.old.items()}
        return {
            "old": {name: start.dump(brief=True) if start else "" for name, start in named.items()},
            "known": sorted(self.known),
            "wanted": sorted(self.wanted),
            "done": sorted(self.done),
            "suspects": sorted(self.interrupted),
            "digests": {name: start.digests for name, start in named.items() if start},
        }

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Progress:
        old: dict[Place, StartId | None] = {}
        for name, text in dict(stored["old"]).items():
            unit, _, host = str(name).partition(" ")
            digests = dict(stored.get("digests", {})).get(name, "")
            old[Place(unit, host)] = StartId.load(str(text), str(digests)) if text else None
        known, wanted, done, interrupted = (
            frozenset(stored[key]) for key in ("known", "wanted", "done", "suspects")
        )
        return cls(old, known, wanted, done, interrupted)

    def _left(self, place: Place, now: StartId | None) -> StartId | None:
        """Return what is left at a place of the process that ran at the request."""
        if now is None:
            return None
        if now.is_migration and any(start and at.unit == place.unit for at, start in self.old.items()):
            return now
        if place not in self.old:
            return now if now.is_probe else None
        earlier = self.old[place]
        if earlier is None or now.is_restart_of(earlier):
            return None
        return now if now.is_same(earlier) or now.is_reload_of(earlier) else earlier


def _places(request: Request, replicas: Iterable[Replica]) -> list[Place]:
    return [Place(unit, replica.host or "") for replica in replicas for unit in request.units(replica)]
