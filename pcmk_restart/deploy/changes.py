"""Why this node's replica is owed a restart: its files, its bundle's definition, or its image."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..formats import definition
from ..model.records import Note
from ..model.snapshot import Replica, Snapshot
from ..system import confighash, containers
from ..system.confighash import ConfigSource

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

    def noted(self, note: Note, digest: str) -> Note:
        if note.config.get(self.key) == digest:
            return note
        others = [(key, value) for key, value in note.config.items() if key != self.key]
        return replace(note, config=dict([*others[1 - _KEPT :], (self.key, digest)]))


def short_digest(words: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(words).encode(errors="surrogateescape")).hexdigest()[:8]


def started_since(
    snapshot: Snapshot, replica: Replica, config: Config, *, by_init: bool, ask_engine: bool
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
    if ask_engine and replica.container:  # the same second; Pacemaker's history is no finer than that
        with contextlib.suppress(containers.NoAnswer):
            found = containers.inspect(replica.container)
            return found is not None and found.created >= config.changed_at
    return by_init


def image_has_moved(snapshot: Snapshot, bundle: str, replica: Replica) -> bool:
    """Raises containers.NoAnswer if that cannot be known."""
    assert snapshot.cib
    if not replica.container or not replica.host:
        return False
    reference = definition.engine(snapshot.cib.element(bundle)).get("image", "")
    running = containers.inspect(replica.container)
    if running is None:
        if not replica.ready:
            return False
        raise containers.NoAnswer(f"the container engine here has no container {replica.container}")
    named = containers.image_id(replica.container, reference)
    if named is None:
        raise containers.NoAnswer(f"{reference} names no image on this node")
    return named != running.image
