"""How a resource stands at the end of a run: where it serves, and where it does not."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from .snapshot import Replica, Resource


class Standing(NamedTuple):
    """Each list has hosts."""

    resource: str
    serving: list[str]
    doubted: list[str]  # Pacemaker shows it there, and our checks have not seen it serve
    stopping: list[str]  # Pacemaker is about to stop it there
    busy: list[str]
    failed: list[str]  # it has failed there, or runs and is not ready
    vacated: list[str]  # it ran there when the run began, or belongs there, and no other host has taken over
    stopped: int  # the replicas that are nowhere
    lacks_primary: bool
    is_held: bool  # its history may be erased, so none of this is certain

    @property
    def down(self) -> list[str]:
        return sorted({*self.doubted, *self.stopping, *self.busy, *self.failed, *self.vacated})


def of(
    resource: Resource,
    earlier: Resource,
    stopping: Collection[str],
    doubted: Collection[str],
    *,
    is_held: bool,
) -> Standing:
    """`earlier` is the resource when the run began."""
    ready = _ready(resource)
    homes = {*earlier.hosts, *(node.name for node in resource.absent if not resource.single)}
    lacks_one = len(ready) < max(len(resource.replicas), len(earlier.hosts))
    down = [replica for replica in resource.replicas if not replica.ready and not replica.busy]
    return Standing(
        resource.id,
        serving=sorted(ready - {*stopping, *doubted}),
        doubted=sorted(ready.intersection(doubted).difference(stopping)),
        stopping=sorted(ready.intersection(stopping)),
        busy=sorted(_sites(replica for replica in resource.replicas if replica.busy)),
        failed=sorted(_sites(down) - ready),
        vacated=sorted(homes - ready) if lacks_one else [],
        stopped=0 if resource.single else sum(not replica.site for replica in down),
        lacks_primary=resource.has_primary and not _keeps_a_primary(resource, stopping),
        is_held=is_held,
    )


def _keeps_a_primary(resource: Resource, stopping: Collection[str]) -> bool:
    is_promoting = any(replica.role == "Promoting" for replica in resource.replicas)
    return is_promoting or any(replica.host not in stopping for replica in resource.primaries)


def _ready(resource: Resource) -> set[str]:
    return _sites(replica for replica in resource.replicas if replica.ready)


def _sites(replicas: Iterable[Replica]) -> set[str]:
    return {replica.site for replica in replicas if replica.site}
