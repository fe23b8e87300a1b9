"""The questions that an agent's module answers, and the answers for an agent that needs no care."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, Union

from ..model.snapshot import Replica, Resource
from ..model.verdicts import Advice
from ..reasons import Reason


@dataclass(frozen=True)
class Yes:
    """The service says that all is well."""


@dataclass(frozen=True)
class No:
    """The service says that it is not, or it refuses connections, or it does not answer in time."""

    why: str  # a clause, as in "the member on node-1 is not synced"
    reason: Reason = Reason.PEER_NOT_READY  # of the refusal, if this stops a step from beginning
    advice: tuple[Advice, ...] = ()
    is_final: bool = False  # waiting will not change it


@dataclass(frozen=True)
class CannotAsk:
    """Nothing is known: there is no check, or its program or its login is missing."""

    why: str


YES = Yes()
Answer = Union[Yes, No, CannotAsk]


class Unanswered(Exception):
    """Ends an inquiry with CannotAsk."""


class Command(NamedTuple):
    """What to run beside this node's replica, inside its container if it has one."""

    argv: Sequence[str]
    env: Mapping[str, str] | None = None  # this and `stdin` are for secrets, which `argv` must not hold
    stdin: str = ""


class Reply(NamedTuple):
    code: int
    output: str


class Guard(NamedTuple):
    reason: Reason | None  # None: only a warning
    message: str
    advice: tuple[Advice, ...] = ()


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
Inquiry = Generator[Command, Reply, _T]


def output_of(*argv: str) -> Inquiry[str]:
    """Run a command that must succeed, and return its output."""
    reply = yield Command(argv)
    if reply.code:
        said = reply.output.strip().partition("\n")[0][:200]
        raise Unanswered(f"{argv[0]} exited with {reply.code} ({said})")
    return reply.output


class Agent:
    types: tuple[str, ...] = ()
    runs = ""  # for the plan: what it asks, and with which program
    promotes_all = False  # its service runs only while promoted
    demote_restarts = False
    scores_late = False  # a promotion score can be wrong until the next monitor
    pacemaker_is_enough = True  # when the service cannot be asked; if not, the step is refused
    health_is_enough = True  # the operator's health command can stand in for the module's check
    how_to_ask = "Run this as root on a node that has a replica, with the service's own tools in reach."

    def lag(self, replica: Replica) -> str:
        """Why a running replica is not ready, as far as the CIB tells."""
        return ""

    def guard(self, resource: Resource, taken: Sequence[Replica]) -> Guard | None:
        """What speaks against taking these replicas down together. `--force` overrides it."""
        return None

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        yield from ()
        return CannotAsk("its agent has no check of its own")

    def is_safe_to_stop(self, case: Case) -> Inquiry[Answer]:
        """The budget counts on the peers, so they must really serve."""
        return self.is_ready(case._replace(replicas=case.peers))

    def is_fit_to_promote(self, case: Case) -> Inquiry[Answer]:
        """Asked about the heirs, just before the primary is touched."""
        return self.is_ready(case)

    def remember(self, case: Case) -> Inquiry[str]:
        """What `after_start` will need to know. It is kept in the CIB, so that a kill cannot lose it."""
        yield from ()
        return ""

    def after_start(self, case: Case) -> Inquiry[Answer]:
        """Repeated until it returns Yes."""
        yield from ()
        return YES


def left_serving(resource: Resource, taken: Sequence[Replica]) -> int:
    return resource.serving - sum(replica.ready for replica in taken)


def loses_majority(resource: Resource, taken: Sequence[Replica]) -> bool:
    """One at a time is as careful as it gets, even of two."""
    down = len(resource.replicas) - left_serving(resource, taken)
    return any(replica.ready for replica in taken) and down > 1 and 2 * down >= len(resource.replicas)
