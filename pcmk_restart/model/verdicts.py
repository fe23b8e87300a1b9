"""What a judgement can come to, if not to "go on". Each carries its reason."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple, Optional, Union

from ..reasons import Outcome, Reason

if TYPE_CHECKING:
    from .edits import Change
    from .snapshot import Snapshot


class Suggestion(NamedTuple):
    """Advice to use an option. It is put into words last, and only for a command that has the option."""

    purpose: str  # completes "To ...", as in "accept this"
    option: str  # the name of a field of Options
    value: str = ""


Advice = Union[str, Suggestion]


class Stuck(NamedTuple):
    """What Pacemaker will not do. To find out why takes simulations, so that is left until a run ends."""

    resources: Collection[str]
    is_solved: Callable[[Snapshot], bool]  # whether it has been done in a simulated cluster
    before: Snapshot | None = None  # for a dry run: the cluster before the step,
    after: Snapshot | None = None  # and where the step got stuck. Otherwise it is the cluster as it is
    leaving: Collection[str] = ()  # the hosts that the step takes something off


class PutBack(Enum):
    """The values are those of `kind` in a result's `undone`."""

    CONFIGURATION = "configuration"
    DEFINITION = "definition"
    PRIMARY = "primary"
    MOVE = "move"  # a single instance is back on its node
    STANDBY = "standby"  # a node is in standby again
    ONLINE = "online"  # a node is out of standby again


class Undone(NamedTuple):
    kind: PutBack
    resource: str | None
    node: str | None = None


class Site(NamedTuple):
    """Where something has failed."""

    resource: str
    host: str
    member: str | None = None


class Confinement(NamedTuple):
    """Pacemaker stopped a resource everywhere, since its agent answered "not configured" on these nodes."""

    resource: str
    nodes: tuple[str, ...]
    has_worked: bool  # only those nodes are barred now


@dataclass(frozen=True)
class End:
    """Nothing more will be done. engine/report/words.py puts it into words, once all its facts are known."""

    outcome: Outcome
    reason: Reason | None
    message: str  # what happened, and why
    advice: tuple[Advice, ...] = ()  # what to do about it
    stuck: Stuck | None = field(default=None, compare=False, repr=False)
    changed: tuple[str, ...] = ()  # in a deployment's plan: why the replica is stale
    at: Site | None = field(default=None, compare=False)
    log: tuple[str, ...] = ()  # the last lines of what has failed there
    unrecorded: str = ""  # why the failure could not be stored for later runs
    confinement: Confinement | None = None
    undone: tuple[Undone, ...] = ()
    way_back_failure: End | None = None
    left_on_new: tuple[str, ...] = ()  # the hosts that still run a definition which was taken back

    @property
    def is_bad(self) -> bool:
        return self.outcome in (Outcome.REFUSED, Outcome.FAILED, Outcome.TIMEOUT)

    @property
    def is_failure(self) -> bool:
        """Whether something was tried, and has failed or taken too long. No rule tells those two apart."""
        return self.outcome in (Outcome.FAILED, Outcome.TIMEOUT)

    @property
    def is_setback(self) -> bool:
        """Whether the cluster stood in the way and nobody called the work off, so `recover` may try again."""
        if self.reason in (Reason.CANCELLED, Reason.DISABLED, Reason.ORPHANED):
            return False
        return self.outcome is Outcome.REFUSED or self.reason is Reason.NODE_UNAVAILABLE


@dataclass(frozen=True)
class Wait:
    """Not yet."""

    why: str
    idle: bool = False  # Pacemaker has nothing to do about it; an agent may
    excused: bool = False  # the time does not count, since something else bounds it
    unhurried: bool = False  # it may be long, and nothing suffers if its end is seen late
    ending: End | None = None  # what it comes to if it lasts, in place of a timeout
    patience: float | None = None  # how long it may last, if not until the timeout
    write: Change | None = None  # what is to be written meanwhile


Verdict = Optional[Union[Wait, End]]


def sentences(*parts: str) -> str:
    """Join the parts. One that ends in a command to type gets a full stop, unless it is the last."""
    said = [part for part in parts if part]
    closed = [part if part.endswith((".", "?")) else f"{part}." for part in said[:-1]]
    return " ".join([*closed, *said[-1:]])


def refused(reason: Reason, message: str, *advice: Advice) -> End:
    return End(Outcome.REFUSED, reason, message, advice)


def failed(reason: Reason, message: str, *advice: Advice) -> End:
    return End(Outcome.FAILED, reason, message, advice)


def overridable(reason: Reason, purpose: str = "go ahead all the same") -> Suggestion:
    """Return the advice to override this one reason."""
    return Suggestion(purpose, "override", reason.value)


NO_QUORUM = refused(Reason.NO_QUORUM, "The cluster has no quorum.", "Bring the missing nodes back first.")
