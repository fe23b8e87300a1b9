"""One state for each replica. The next step, the end of a run, `apply`, `undrain` and `status` read these."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from ..model.progress import Progress
from ..model.request import Request, Staleness
from ..model.snapshot import Blocker, Replica, Resource, Snapshot
from . import blockers, staleness
from .staleness import OnItsNode, Unknown


class State(Enum):
    """A replica has the first of these that fits it."""

    BLOCKED = auto()  # a setting or a failed stop forbids work on it
    BROKEN = auto()  # it has failed, in Pacemaker's eyes or in our checks
    STOPPED = auto()  # it runs nowhere, and has not failed
    STALE = auto()  # it runs, and needs a restart
    UNVERIFIED = auto()  # it needs no restart, but is yet to be seen serving
    VERIFIED = auto()


@dataclass(frozen=True)
class Row:
    replica: Replica
    state: State
    in_scope: bool  # the request is about it
    is_done: bool  # this request has verified it, whatever has become of it since
    because: tuple[Staleness, ...] = ()  # why it needs a restart, whatever its state
    blocker: Blocker | None = None
    doubts: tuple[str, ...] = ()  # sentences on the reasons that were looked for, and are not known


class Table(tuple[Row, ...]):
    def replicas(self, *states: State) -> list[Replica]:
        """Return the replicas that the request is about, and that are in one of these states."""
        return [row.replica for row in self if row.in_scope and row.state in states]

    @property
    def because(self) -> list[Staleness]:
        """The reasons for which any of them needs a restart."""
        return [reason for reason in Staleness if any(reason in row.because for row in self)]

    @property
    def doubts(self) -> list[str]:
        return [doubt for row in self for doubt in row.doubts]


def table(
    snapshot: Snapshot, request: Request, progress: Progress | None = None, seen: OnItsNode | None = None
) -> Table:
    """Return a row for each replica of the request's resource.

    With no `progress`, nobody is restarting it, and Pacemaker's word verifies a replica.
    """
    resource = snapshot.resources[request.resource]
    scope = resource.on(request.hosts)
    return Table(
        _row(resource, replica, replica in scope, request, progress, seen or OnItsNode())
        for replica in resource.replicas
    )


def _row(
    resource: Resource,
    replica: Replica,
    in_scope: bool,
    request: Request,
    progress: Progress | None,
    seen: OnItsNode,
) -> Row:
    is_done = progress is not None and replica.site in progress.done
    found = staleness.findings(replica, request, progress, seen) if in_scope and replica.site else {}
    because = tuple(reason for reason, finding in found.items() if finding is staleness.STALE)
    unknown = {reason: each.why for reason, each in found.items() if isinstance(each, Unknown) and each.why}
    doubts = tuple(f"The {reason.value} was not checked: {why}." for reason, why in unknown.items())
    site = (replica.site or "",)
    blocker = next(
        (b for b in resource.blockers if blockers.applies(b, resource, site, request.member)), None
    )
    if blocker:
        state = State.BLOCKED
    elif replica.failed or replica.failures:
        state = State.BROKEN
    elif not replica.host:
        state = State.STOPPED
    elif because:
        state = State.STALE
    else:
        state = State.VERIFIED if is_done or _is_trusted(replica, in_scope, progress) else State.UNVERIFIED
    return Row(replica, state, in_scope, is_done, because, blocker, doubts)


def _is_trusted(replica: Replica, in_scope: bool, progress: Progress | None) -> bool:
    """Whether it needs no checks of ours. Whoever restarted one that we were asked for, we verify it."""
    if replica.post_start_pending:
        return False
    if progress is None:
        return replica.ready
    return not in_scope and replica.host not in progress.interrupted
