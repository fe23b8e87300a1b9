"""The questions that an agent's module answers, and the answers for an agent that needs no care."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..model.snapshot import Replica, Resource
from ..model.verdicts import Verdict


class Unanswered(Exception):
    """A command could not be run or understood. Thrown into the inquiry that named it."""


class Guard(NamedTuple):
    reason: str | None  # None: only a warning
    message: str


class Case(NamedTuple):
    """What a question is about."""

    resource: Resource
    replicas: Sequence[Replica]
    local: str | None  # the node that we run on
    parameters: Mapping[str, str]
    owed: str = ""  # what `remember` returned before the replica stopped

    @property
    def peers(self) -> list[Replica]:
        """The others that count as serving."""
        hosts = {replica.host for replica in self.replicas}
        return [each for each in self.resource.replicas if each.ready and each.host not in hosts]


_T = TypeVar("_T")
# Yields a command to run beside this node's replica, inside its container if it has one. Gets its output.
Inquiry = Generator[Sequence[str], str, _T]


class Agent:
    types: tuple[str, ...] = ()
    runs = ""  # for the plan: what it asks, and with which program
    promotes_all = False  # its service runs only while promoted
    demote_restarts = False
    scores_late = False  # a promotion score can be wrong until the next monitor
    must_be_asked = False  # going by Pacemaker alone would lose data

    def lag(self, replica: Replica) -> str:
        """Why a running replica is not ready, as far as the CIB tells."""
        return ""

    def guard(self, resource: Resource, taken: Sequence[Replica]) -> Guard | None:
        """What speaks against taking these replicas down together. `--force` overrides it."""
        return None

    def is_ready(self, case: Case) -> Inquiry[Verdict]:
        yield from ()
        return None

    def is_safe_to_stop(self, case: Case) -> Inquiry[Verdict]:
        """The budget counts on the peers, so they must really serve."""
        return self.is_ready(case._replace(replicas=case.peers))

    def is_fit_to_promote(self, case: Case) -> Inquiry[Verdict]:
        """Asked about the heirs, just before the primary is touched."""
        return self.is_ready(case)

    def remember(self, case: Case) -> Inquiry[str]:
        """What `after_start` will need to know. It is kept in the CIB, so that a kill cannot lose it."""
        yield from ()
        return ""

    def after_start(self, case: Case) -> Inquiry[Verdict]:
        """Repeated until it returns None."""
        yield from ()
        return None


def left_serving(resource: Resource, taken: Sequence[Replica]) -> int:
    return resource.serving - sum(replica.ready for replica in taken)


def loses_majority(resource: Resource, taken: Sequence[Replica]) -> bool:
    """One at a time is as careful as it gets, even of two."""
    down = len(resource.replicas) - left_serving(resource, taken)
    return any(replica.ready for replica in taken) and down > 1 and 2 * down >= len(resource.replicas)
