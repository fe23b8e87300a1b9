"""One state for each replica. The next step, the end of a run, `apply`, `undrain` and `status` read these."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from ..model.progress import Progress
from ..model.request import Request, Staleness
from ..model.snapshot import Blocker, Replica, Resource, Snapshot
from . import blockers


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


class Table(tuple[Row, ...]):
    def replicas(self, *states: State) -> list[Replica]:
        """Return the replicas that the request is about, and that are in one of these states."""
        return [row.replica for row in self if row.in_scope and row.state in states]


def table(snapshot: Snapshot, request: Request, progress: Progress | None = None) -> Table:
    """Return a row for each replica of the request's resource.

    With no `progress`, nobody is restarting it, and Pacemaker's word verifies a replica.
    """
    resource = snapshot.resources[request.resource]
    scope = resource.on(request.hosts)
    return Table(
        _row(resource, replica, replica in scope, request, progress) for replica in resource.replicas
    )


def _row(
    resource: Resource, replica: Replica, in_scope: bool, request: Request, progress: Progress | None
) -> Row:
    is_done = progress is not None and replica.site in progress.done
    because = _staleness(replica, request, progress) if in_scope and replica.host else ()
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
    return Row(replica, state, in_scope, is_done, because, blocker)


def _staleness(replica: Replica, request: Request, progress: Progress | None) -> tuple[Staleness, ...]:
    found: list[Staleness] = []
    if progress and not progress.has_restarted(request, replica):
        found += request.because
    if replica.outdated and not (progress and replica.host in progress.done):
        found.append(Staleness.DEFINITION)
    return tuple(staleness for staleness in Staleness if staleness in found)


def _is_trusted(replica: Replica, in_scope: bool, progress: Progress | None) -> bool:
    """Whether it needs no checks of ours. Whoever restarted one that we were asked for, we verify it."""
    if replica.post_start_pending:
        return False
    if progress is None:
        return replica.ready
    return not in_scope and replica.host not in progress.interrupted
