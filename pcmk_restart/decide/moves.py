"""What has to leave a host before its replica stops: primaries, and the traffic that follows a replica."""

from __future__ import annotations

from collections.abc import Collection

from ..formats import ids, values
from ..model.edits import Edit
from ..model.snapshot import Resource, Snapshot
from .step import Step


def switchover(resource: Resource, hosts: Collection[str], to: str | None = None) -> Edit:
    """Which of host and guest counts in a bundle depends on Pacemaker's version, so both are named."""
    heirs = (r for r in resource.replicas if r.ready and r.host not in hosts)
    chosen = (r for r in heirs if to in (None, r.host) or r in resource.primaries)
    return Edit(
        ids.DEMOTE, resource.id, tuple(sorted(name for r in chosen for name in (r.host, r.guest) if name))
    )


def loose(snapshot: Snapshot, name: str) -> list[str]:
    """What steps on several resources may tip to another node together, though none does alone.

    With no stickiness, Pacemaker evens out the load. A clone's stickiness is 1 unless it is set.
    """
    if not snapshot.cib or not snapshot.runs.keys() - {name}:
        return []
    return [
        each.id
        for each in snapshot.resources.values()
        if len(each.replicas) < len(snapshot.hosts)
        and each.id in snapshot.cib.resources.keys() - snapshot.linked(name)
        and any(
            values.score(part.value("resource-stickiness") or str(int(each.kind == "clone"))) <= 0
            for part in snapshot.cib.resources[each.id].walk()
            if not part.children
        )
    ]


def followers(snapshot: Snapshot, resource: Resource, hosts: Collection[str | None]) -> list[str]:
    """Those with one instance, here, that a colocation draws to any replica. The primary's own go with it."""
    if not snapshot.cib or resource.single:
        return []
    links = snapshot.cib.links
    names = {
        *links.companions.get(resource.id, ()),
        *(() if resource.has_primary else links.of_primary.get(resource.id, ())),
    }
    names -= links.of_primary.get(resource.id, set()) if resource.has_primary else set()
    found = (snapshot.resources[name] for name in sorted(names) if name in snapshot.resources)
    return [
        each.id
        for each in found
        if each.single and each.serving and not each.blockers and each.hosts[0] in hosts
    ]


def traffic(
    snapshot: Snapshot, resource: Resource, hosts: Collection[str], proven: Collection[str]
) -> list[Edit]:
    """To a replica that has had its restart, if there is one, so that it need not move again."""
    peers = sorted(
        {each.host for each in resource.replicas if each.ready and each.host and each.host not in hosts}
    )
    havens = tuple([host for host in peers if host in proven] or peers)
    return [Edit(ids.PIN, name, havens) for name in followers(snapshot, resource, hosts) if havens]


def partners(snapshot: Snapshot, step: Step, stuck: Collection[str]) -> list[Edit]:
    """The other primaries on the step's hosts that hold back what could not move."""
    return [
        switchover(each, step.hosts)
        for each in snapshot.resources.values()
        if each.has_primary
        and each.id not in step.switched
        and any(replica.host in step.hosts for replica in each.primaries)
        and set(snapshot.dependents(each.id)) & set(stuck)
    ]
