"""The reasons for which a replica may need a restart. Every command goes by this one list."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Union

from ..model.progress import Progress
from ..model.request import Request, Staleness
from ..model.snapshot import Replica


class Unknown(NamedTuple):
    why: str


STALE, CURRENT = True, False
Finding = Union[bool, Unknown]
NOT_SEEN = Unknown("")  # nobody has looked, so there is nothing to warn of


@dataclass(frozen=True)
class OnItsNode:
    """What the CIB cannot tell."""

    images: Mapping[str, Finding] = field(default_factory=dict)  # by container: has its tag moved on?
    files: Callable[[Replica], Finding] = lambda replica: NOT_SEEN  # have they changed since it started?
    old_binaries: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by resource and host: a file


class _Sources(NamedTuple):
    request: Request
    progress: Progress | None
    seen: OnItsNode


def _is_asked_for(replica: Replica, sources: _Sources) -> Finding:
    return CURRENT  # until a request says otherwise


def _has_old_files(replica: Replica, sources: _Sources) -> Finding:
    return sources.seen.files(replica)


def _has_old_definition(replica: Replica, sources: _Sources) -> Finding:
    return replica.outdated and not (sources.progress and replica.host in sources.progress.done)


def _has_old_image(replica: Replica, sources: _Sources) -> Finding:
    if replica.outdated:  # its tag may be another than the one that it was started with
        return CURRENT
    return sources.seen.images.get(replica.container or "", NOT_SEEN)


_REASONS = {
    Staleness.REQUEST: _is_asked_for,
    Staleness.CONFIG: _has_old_files,
    Staleness.DEFINITION: _has_old_definition,
    Staleness.IMAGE: _has_old_image,
}


def findings(
    replica: Replica, request: Request, progress: Progress | None, seen: OnItsNode
) -> dict[Staleness, Finding]:
    """Return each reason's answer. What the request has found stale stays so until it has restarted."""
    is_owed = replica.host and progress and not progress.has_restarted(request, replica)
    sources = _Sources(request, progress, seen)
    return {
        reason: STALE if is_owed and reason in request.because else ask(replica, sources)
        for reason, ask in _REASONS.items()
    }
