"""Whether this node's replica is owed a restart because its files have changed since it started."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..model.records import Note
from ..model.snapshot import Replica, Snapshot
from ..system import confighash, containers
from ..system.confighash import ConfigSource
from ..system.machine import Machine

UNPROVEN = ""  # in place of a digest: a restart was ordered, and has not been seen to succeed
_KEPT = 8  # digests for each resource and node; one for each caller that watches other paths


@dataclass(frozen=True)
class Config:
    key: str  # which paths: a certificate hook and a deployment must not overwrite each other's digest
    digest: str
    changed_at: float
    watched: bool = True

    @classmethod
    def of_files(cls, sources: tuple[ConfigSource, ...]) -> Config:
        found = confighash.fingerprint(sources)
        return cls(
            short_digest(sorted({each.path for each in sources})),
            found.digest,
            found.changed_at,
            bool(sources),
        )

    @classmethod
    def of_digest(cls, value: str) -> Config:
        """It comes without a time, so no start before this request can be known to have used it."""
        return cls("given", hashlib.sha256(value.encode(errors="surrogateescape")).hexdigest(), math.inf)

    def differs(self, note: Note) -> bool:
        recorded = note.config.get(self.key)
        return recorded != self.digest if self.watched else recorded == UNPROVEN

    def is_void(self, note: Note, start: str) -> bool:
        """Since the record, the files were touched and the replica started: it may have read others."""
        if self.key not in note.starts or not self.watched:
            return False
        (operation, key, cycle, touched), (now, new_key, new_cycle) = (
            [*note.starts[self.key].split("|"), "", "", ""][:4],
            start.split("|"),
        )
        # A switchover or a probe replaces the last operation too, but with one of another kind.
        is_another = (
            operation == "reload"
            or cycle != new_cycle
            or (key != new_key and now != "monitor" and now in ("start", operation))
        )
        return is_another and touched != repr(self.changed_at)

    def noted(self, note: Note, digest: str, start: str = "") -> Note:
        others = [(key, value) for key, value in note.config.items() if key != self.key][1 - _KEPT :]
        starts = {key: note.starts[key] for key, _ in others if key in note.starts}
        starts |= {self.key: f"{start}|{self.changed_at!r}"} if start and digest else {}
        return replace(note, config=dict([*others, (self.key, digest)]), starts=starts)


def start_of(snapshot: Snapshot, resource: str, replica: Replica | None) -> str:
    """What tells this start of a replica from another."""
    last = snapshot.history(replica.units[-1]).get(replica.host or "") if replica else None
    parts = (
        (last.name, last.key, snapshot.note(resource, replica.host or "").cycle)
        if last and replica
        else ("", "", "")
    )
    return "|".join(each.replace("|", "") for each in parts)


def short_digest(words: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(words).encode(errors="surrogateescape")).hexdigest()[:8]


def started_since(
    snapshot: Snapshot, replica: Replica, config: Config, *, by_init: bool, machine: Machine | None
) -> bool:
    """Whether its start is known to have begun after the files last changed. `by_init`: init caused it."""
    if not config.watched:
        return True
    starts = [snapshot.history(unit).get(replica.host or "") for unit in replica.units]
    # A refresh or a promote has replaced the start, and with it its time, unless init did all of it just now.
    began = [
        last.began
        for last in starts
        if last and (last.name == "start" or (by_init and last.name == "promote"))
    ]
    if len(began) < len(starts) or not config.changed_at < min(began) + 1:
        return False
    if min(began) >= config.changed_at:
        return True
    if machine and replica.container:  # the same second; Pacemaker's history is no finer than that
        with contextlib.suppress(containers.NoAnswer):
            found = containers.inspect(machine, replica.container)
            is_being_made = any(last and last.pending for last in starts)
            return found.created >= config.changed_at if found else is_being_made
    return by_init
