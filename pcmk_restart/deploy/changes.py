"""Whether this node's replica needs a restart because its files have changed since it started."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..model.records import Note
from ..model.snapshot import Replica, Snapshot
from ..model.starts import FilesRead, StartId
from ..system import confighash, containers
from ..system.confighash import ConfigSource
from ..system.machine import Machine

UNVERIFIED = ""  # in place of a digest: a restart was ordered, and has not been seen to succeed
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
            short_digest(sorted({source.path for source in sources})),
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
        return recorded != self.digest if self.watched else recorded == UNVERIFIED

    def is_void(self, note: Note, start: StartId) -> bool:
        """Whether the replica may have read other files: since the record, they changed and it started."""
        if self.key not in note.starts or not self.watched:
            return False
        read = FilesRead.load(note.starts[self.key])
        return read.may_have_read_again(start) and read.changed_at != repr(self.changed_at)

    def noted(self, note: Note, digest: str, start: StartId | None = None) -> Note:
        """Return the note with this digest for these paths, and with the start that has read the files."""
        others = [(key, value) for key, value in note.config.items() if key != self.key][1 - _KEPT :]
        starts = {key: note.starts[key] for key, _ in others if key in note.starts}
        if start is not None and digest:
            starts[self.key] = FilesRead(start, repr(self.changed_at)).dump()
        return replace(note, config=dict([*others, (self.key, digest)]), starts=starts)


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
    if len(began) < len(starts):
        return _was_created_since(replica, config, machine)
    if not config.changed_at < min(began) + 1:
        return False
    if min(began) >= config.changed_at:
        return True
    if machine and replica.container:  # the same second; Pacemaker's history is no finer than that
        with contextlib.suppress(containers.NoAnswer):
            found = containers.inspect(machine, replica.container)
            is_being_made = any(last and last.pending for last in starts)
            return found.created >= config.changed_at if found else is_being_made
    return by_init


def _was_created_since(replica: Replica, config: Config, machine: Machine | None) -> bool:
    """Whether it is a container that was made after the files last changed. Each start makes a new one."""
    if machine and replica.container:
        with contextlib.suppress(containers.NoAnswer):
            found = containers.inspect(machine, replica.container)
            return found is not None and found.created >= config.changed_at
    return False
