"""What we remember, as JSON in the CIB. docs/how-it-works.md describes the format."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar, Union

from ..errors import ClusterError
from ..formats import ids
from ..reasons import Reason

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

FORMAT = 1
# The other records are cluster properties. A run's changes with every step, so it is the description of a
# template that nothing uses. A changed property makes the DC put off its next transition by a second, and
# in Pacemaker 3 a changed node attribute starts an election.
RUNS = "resources/template"
NODES = "the nodes"  # what `drain` and `undrain` take the lease on; no resource's id has a space
KEPT_RUNS, LONGEST_COMMENT = 10, 200
RENEW_EVERY = 5.0  # seconds
# A write aborts Pacemaker's transition, and the next repeats its notifications, even with no primary serving.
RENEW_IN_STEP = 12.0
LEASE_LIFE = 20.0  # seconds without a renewal after which the holder counts as dead


@dataclass(frozen=True)
class Run:
    """The lease on a resource, and enough of the holder's request for another to carry on."""

    resource: str = ""
    id: str = ""
    node: str = ""
    process: str = ""
    command: str = ""
    beat: int = 0
    renewed: int = 0  # epoch seconds, on the holder's clock
    released: bool = False  # the holder was interrupted, and said so
    covers: list[str] = field(default_factory=list)  # the dependents that its steps take down
    hosts: list[str] = field(default_factory=list)  # those of the step in flight
    request: dict[str, Any] = field(default_factory=dict)
    progress: dict[str, Any] = field(default_factory=dict)
    comment: str = ""
    user: str = ""

    def seems_alive(self, now: float) -> bool:
        """For display only, since clocks differ. Whoever wants the lease watches it instead."""
        return not self.released and now - self.renewed < LEASE_LIFE


@dataclass(frozen=True)
class Note:
    """About one resource on one node."""

    config: dict[str, str] = field(default_factory=dict)  # digests, by the set of paths that was hashed
    hooks: list[str] = field(default_factory=list)  # digests of the hooks that are owed
    rejected: str = ""  # the start that Pacemaker accepted and our checks did not
    cycle: str = ""  # changes when we see a promotable clone stopped, since a promote hides its start
    starts: dict[str, str] = field(default_factory=dict)  # the start that each digest in `config` describes
    owed: str = ""  # what its agent must do after its next start
    ports: list[int] = field(default_factory=list)  # those on which the rejected start did not answer


@dataclass(frozen=True)
class Rollover:
    """A definition on its way to the replicas. Definitions are digests, unless packed."""

    running: dict[str, str] = field(default_factory=dict)  # by host, until its replica is proven on a new one
    before: str = ""  # in force when the hold began
    previous: str = ""  # packed, by release 0.1: what to go back to
    target: str = ""  # packed, by release 0.1: what to write under the hold
    failed: str = ""
    sealed: str = ""  # what to go back to, readable only with the definition that replaced it
    untried: list[str] = field(default_factory=list)  # the hosts that have yet to prove the new one


@dataclass(frozen=True)
class History:
    """The last runs that changed a resource, oldest first."""

    runs: list[dict[str, Any]] = field(default_factory=list)

    def with_run(self, run: Run, outcome: str, reason: str | None) -> History:
        entry = {
            "id": run.id,
            "when": run.renewed,
            "node": run.node,
            "user": run.user,
            "command": run.command,
            "comment": run.comment,
        }
        others = [each for each in self.runs if isinstance(each, dict) and each.get("id") != run.id]
        return History([*others, {**entry, "outcome": outcome, "reason": reason}][-KEPT_RUNS:])


Record = Union[Run, Note, Rollover, History]
_R = TypeVar("_R", Run, Note, Rollover, History)


def run_id(resource: str) -> str:
    return ids.of("run", resource)


def cancel_id(resource: str) -> str:
    return ids.of("cancel", resource)


def note_id(resource: str, host: str) -> str:
    return ids.of("note", resource, host)


def history_id(resource: str) -> str:
    return ids.of("history", resource)


def rollover_id(resource: str) -> str:
    return ids.of("rollover", resource)


def dump(record: Record) -> str:
    return json.dumps({"format": FORMAT, **asdict(record)}, separators=(",", ":"))


def load(kind: type[_R], text: str | None) -> _R:
    """What is missing or damaged reads as empty, which at worst leaves a restart owed."""
    empty = kind()
    try:
        stored = json.loads(text) if text else None
    except (ValueError, RecursionError):
        return empty
    if not isinstance(stored, dict):
        return empty
    if isinstance(version := stored.get("format"), int) and version > FORMAT:
        raise ClusterError(
            Reason.NEWER_FORMAT,
            f"A newer pcmk-restart wrote this cluster's records (format {version}). Upgrade.",
        )
    usable = (f.name for f in fields(kind) if type(stored.get(f.name)) is type(getattr(empty, f.name)))
    return kind(**{name: stored[name] for name in usable})


def runs(root: Element) -> dict[str, Run]:
    holders = (e for e in root.iterfind(f"configuration/{RUNS}") if e.get("id", "").startswith(ids.of("run")))
    found = (load(Run, each.get("description")) for each in holders)
    return {run.resource: run for run in found if run.id}
