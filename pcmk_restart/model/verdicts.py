"""What a judgement can come to, if not to "go on". Each carries its reason."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Optional, Union

if TYPE_CHECKING:
    from .edits import Change


@dataclass(frozen=True)
class End:
    """Nothing more will be done. Outcome and reason are those of the JSON result."""

    outcome: str
    reason: str | None
    message: str

    @property
    def is_setback(self) -> bool:
        """The cluster stood in the way, and nobody has called the work off, so `recover` may try again."""
        is_called_off = self.reason in ("cancelled", "disabled", "orphaned")
        return (self.outcome == "refused" and not is_called_off) or self.reason == "node-unavailable"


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


def refused(reason: str, message: str) -> End:
    return End("refused", reason, message)


def failed(reason: str, message: str) -> End:
    return End("failed", reason, message)


def timed_out(subject: str, timeout: float, why: str, setting: str | None) -> End:
    advice = "See pcmk-restart status" + (f", or allow longer with {setting}" if setting else "")
    return End("timeout", "timeout", f"Gave up on {subject} after {timeout:g} s: {why}. {advice}.")


NO_QUORUM = refused("no-quorum", "The cluster has no quorum. Bring the missing nodes back first.")
LEFT_ALONE = " The other replicas were left alone."  # what follows it in a message is advice
