"""What a decision can come to. Each carries its reason."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..formats.crm_mon import Failure
from .snapshot import Replica

# How a step restarts its replicas.
TOKEN = "token"  # a new dummy parameter on one host of a bundle
BAN = "ban"  # a self-expiring ban from one host
STOP = "stop"  # a self-expiring target-role=Stopped
CLEANUP = "cleanup"  # forget the failures that keep them stopped
SWITCHOVER = "switchover"  # restarts nothing: a self-expiring ban from the promoted role
PROVE = "prove"  # restarts nothing: they have restarted, and are yet to be seen serving


@dataclass(frozen=True)
class Step:
    mechanism: str
    replicas: tuple[Replica, ...]
    cleanup: tuple[Failure, ...] = ()
    collateral: tuple[Collateral, ...] = ()
    after_switchover: bool = False  # only in a plan: by its turn, its replicas are no longer promoted
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(replica.site for replica in self.replicas if replica.site))


@dataclass(frozen=True)
class Collateral:
    """What a step does to another resource."""

    resource: str
    effect: str  # restart, stop, move or demote
    nodes: tuple[str, ...]

    def __str__(self) -> str:
        where = "off" if self.effect == "move" else "on"
        return f"{self.effect} {self.resource} {where} {', '.join(self.nodes)}"


@dataclass(frozen=True)
class Wait:
    """Not yet."""

    why: str
    idle: bool = False  # Pacemaker has nothing to do about it; an agent may


@dataclass(frozen=True)
class End:
    """Nothing more will be done. Outcome and reason are those of the JSON result."""

    outcome: str
    reason: str | None
    message: str


def refused(reason: str, message: str) -> End:
    return End("refused", reason, message)


def failed(reason: str, message: str) -> End:
    return End("failed", reason, message)


NO_QUORUM = refused("no-quorum", "The cluster has no quorum. Bring the missing nodes back first.")
NO_WRITE = failed("no-quorum", "The cluster took no write. Does this node have quorum?")
STARTING = Wait("starting")
LEFT_ALONE = " The other replicas were left alone."  # what follows it in a message is advice
