"""What we remember, as JSON in the CIB. docs/dev/records.md describes the format."""

from __future__ import annotations

import json
import shlex
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar, Union

from ..errors import ClusterError
from ..formats import Element, ids
from ..reasons import Reason

FORMAT = 1
NOTE, CHANGE, HISTORY = "note", "rollover", "history"  # the kinds of id of those that are cluster properties
# A run's record changes with every step, so it is the description of a template that nothing uses. A changed
# property makes the DC put off its next transition by a second, and in Pacemaker 3 a changed node attribute
# starts an election.
RUNS = "resources/template"
NODES = "the nodes"  # stored in place of a resource by `drain` and `undrain`; no resource's id has a space
CONFIGURATION = "the configuration"  # the subject of a `push`, which has that lease too
KEPT_RUNS = 10
LONGEST_COMMENT = 200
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

    @property
    def node_in_hand(self) -> str | None:
        """The node that it drains or undrains. The command names it, as in "drain node-1"."""
        return (self.command.partition(" ")[2] or None) if self.resource == NODES else None

    @property
    def subject(self) -> str:
        return self.node_in_hand or (CONFIGURATION if self.resource == NODES else self.resource)

    @property
    def title(self) -> str:
        """As in "restart of web-clone", or "drain of node-1"."""
        return f"{self.command.partition(' ')[0]} of {self.subject}"

    @property
    def to_carry_on(self) -> str:
        """The command line that finishes it, should it be cut short."""
        if self.resource != NODES:
            return shlex.join(["pcmk-restart", "recover", self.resource])
        return shlex.join(["pcmk-restart", self.command.partition(" ")[0], self.node_in_hand or "FILE"])

    def supersedes(self, dead: Run) -> bool:
        """Whether its success leaves nothing of that run to finish. The last command on a node stands."""
        return self.node_in_hand == dead.node_in_hand if self.node_in_hand else self.command == dead.command

    def seems_alive(self, now: float) -> bool:
        """Whether it was renewed lately. Clocks differ, so this is only for display."""
        return not self.released and now - self.renewed < LEASE_LIFE


@dataclass(frozen=True)
class Note:
    """About one resource on one node."""

    config: dict[str, str] = field(default_factory=dict)  # digests, by the set of paths that was hashed
    hooks: list[str] = field(default_factory=list)  # digests of the hooks that are yet to run
    rejected: str = ""  # the start that Pacemaker accepted and our checks did not
    cycle: str = ""  # changes when we see a promotable clone stopped, since a promote hides its start
    starts: dict[str, str] = field(default_factory=dict)  # the start that each digest in `config` describes
    owed: str = ""  # what its agent must do after its next start
    ports: list[int] = field(default_factory=list)  # those that answered before a drain or a rejected start
    had_health: bool = False  # a health command was among the checks that rejected it
    service: str = ""  # the last operation of the rejected replica's last part, which can restart by itself


@dataclass(frozen=True)
class DefinitionChange:
    """A definition on its way to the replicas. Definitions are named by their digests."""

    running: dict[str, str] = field(default_factory=dict)  # by host, where a probe has hidden that
    before: str = ""  # the one that is being replaced
    failed: str = ""  # the last that a replica has failed on
    untried: list[str] = field(default_factory=list)  # the hosts that have yet to prove the new one
    # By the definition that they start from: the patches `good` and `undo`, as formats/undo.py has them.
    way_back: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class History:
    """The last runs that changed a resource, oldest first."""

    runs: list[dict[str, Any]] = field(default_factory=list)

    def with_run(self, run: Run, outcome: str, reason: str | None, **details: Any) -> History:
        """Return the history with this run as its last."""
        entry = {
            "id": run.id,
            "when": run.renewed,
            "node": run.node,
            "user": run.user,
            "command": run.command,
            "comment": run.comment,
            **details,
        }
        others = [other for other in self.runs if isinstance(other, dict) and other.get("id") != run.id]
        return History([*others, {**entry, "outcome": outcome, "reason": reason}][-KEPT_RUNS:])


Record = Union[Run, Note, DefinitionChange, History]
_R = TypeVar("_R", Run, Note, DefinitionChange, History)


def run_id(resource: str) -> str:
    return ids.of("run", resource)


def cancel_id(resource: str) -> str:
    return ids.of("cancel", resource)


def note_id(resource: str, host: str) -> str:
    return ids.of(NOTE, resource, host)


def history_id(resource: str) -> str:
    return ids.of(HISTORY, resource)


def change_id(resource: str) -> str:
    return ids.of(CHANGE, resource)


def dump(record: Record) -> str:
    return json.dumps({"format": FORMAT, **asdict(record)}, separators=(",", ":"))


def load(kind: type[_R], text: str | None) -> _R:
    """Return the stored record. What is missing or damaged reads as empty, which at worst costs a restart."""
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
    """Return the runs that the CIB has a lease for, by resource."""
    descriptions = root.xpath(f"configuration/{RUNS}[starts-with(@id,$own)]/@description", own=ids.of("run"))
    found = (load(Run, description) for description in descriptions)
    return {run.resource: run for run in found if run.id}
