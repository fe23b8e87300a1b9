"""What has to leave a host before its replica stops: primaries, and the traffic that follows a replica."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ...classify import blockers
from ...formats import ids, values
from ...model.edits import Edit
from ...model.snapshot import Replica, Resource, Snapshot
from ..step import Phase, Step, StepContext


def switchover(resource: Resource, hosts: Collection[str], to: str | None = None) -> Edit:
    """Return the edit that moves the primary off these hosts, to any ready replica or to the one on `to`."""
    candidates = (replica for replica in resource.replicas if replica.ready and replica.host not in hosts)
    return _promoted_only(
        resource, (r for r in candidates if to in (None, r.host) or r in resource.primaries)
    )


def is_free(resource: Resource, hosts: Collection[str]) -> bool:
    """Whether nothing blocks it on these hosts. A blocker on another host does not count."""
    return not any(blockers.applies(blocker, resource, tuple(hosts)) for blocker in resource.blockers)


def is_movable(snapshot: Snapshot, resource: Resource) -> bool:
    """Whether it is a service with one instance, which serves, and which a constraint can move."""
    is_configured = (
        snapshot.cib is not None and resource.id in snapshot.cib.resources
    )  # a guest's connection is not
    is_service = resource.single and resource.serving > 0 and not resource.is_fencing
    return is_configured and is_service and is_free(resource, resource.hosts)


def followers(snapshot: Snapshot, resource: Resource, hosts: Collection[str | None]) -> list[str]:
    """Return the traffic on these hosts: what has one instance, and is colocated with any replica."""
    if not snapshot.cib or resource.single:
        return []
    links = snapshot.cib.links
    with_any, with_primary = (found.get(resource.id, set()) for found in (links.companions, links.of_primary))
    # What follows the one primary moves with the switchover.
    names = with_any - with_primary if resource.has_primary else with_any | with_primary
    return [
        follower.id
        for follower in snapshot.among(sorted(names))
        if follower.single
        and follower.serving
        and follower.hosts[0] in hosts
        and is_free(follower, follower.hosts)
    ]


def traffic(
    snapshot: Snapshot, resource: Resource, hosts: Collection[str], verified: Collection[str]
) -> list[Edit]:
    """Return the edits that move the traffic off these hosts.

    It is forbidden only there, so it can still fail over. It prefers a replica that has had its restart, so
    that it need not move again.
    """
    peers = _ready_peers(resource, hosts)
    preferred = [host for host in peers if host in verified]
    elsewhere = tuple(node.name for node in snapshot.hosts if node.name not in hosts)
    found = []
    for name in followers(snapshot, resource, hosts) if peers else []:
        found.append(Edit(ids.PIN, name, elsewhere))
        if preferred != peers:
            found += [Edit(ids.PIN, name, (host,), prefers=True) for host in preferred]
    return found


def home_pins(context: StepContext) -> list[Edit]:
    """Return what makes the replicas start where they ran, if Pacemaker has anywhere else to put them."""
    resource, step = context.earlier, context.step
    homes = tuple(dict.fromkeys((*resource.hosts, *step.hosts)))
    has_room = any(node.available and node.name not in homes for node in context.before.hosts)
    # What has failed may start wherever it can, unless it has failed on a definition that we took back.
    belongs_here = step.has(Phase.STOP) or context.request.outdated
    if not has_room or not belongs_here:
        return []
    # The only instance must stay free to fail over. A preference would draw a clone's other instances.
    return [Edit(ids.PIN, resource.id, homes, prefers=resource.single and len(homes) == 1)]


def against_dragging(context: StepContext) -> list[Edit]:
    """Return the same while the step keeps traffic off a replica, which would follow it to a free node."""
    is_restart = context.step.moved and context.step.replicas and not context.earlier.single
    return home_pins(context) if is_restart else []


def targets(snapshot: Snapshot, step: Step) -> dict[str, tuple[str, ...]]:
    """Return, for each resource whose traffic the step moves, the hosts of the replicas that may get it."""
    found = {}
    for leader in snapshot.among(step.taken):
        if moved := set(followers(snapshot, leader, step.hosts)) & set(step.moved):
            preferred = {edit.nodes[0] for edit in step.moves if edit.prefers and edit.target in moved}
            found[leader.id] = tuple(sorted(preferred) or _ready_peers(leader, step.hosts))
    return found


def back(before: Snapshot, now: Snapshot, step: Step) -> list[Edit]:
    """Return the edits that bring back what the step has moved, where its old place can still take it."""
    if not all(host in now.nodes and now.nodes[host].available for host in step.hosts):
        return []
    found = []
    for name in step.switched:
        resource, old_hosts = now.resources.get(name), {r.host for r in before.resources[name].primaries}
        old = [replica for replica in resource.replicas if replica.host in old_hosts] if resource else []
        if resource and old and old != resource.primaries and all(replica.ready for replica in old):
            found.append(_promoted_only(resource, old))
    for name in step.moved:
        home = before.resources[name].hosts
        if name in now.resources and now.resources[name].hosts != home:
            found.append(Edit(ids.PIN, name, home))
    return found


def partners(snapshot: Snapshot, step: Step, stuck: Collection[str]) -> list[Edit]:
    """Return the moves of what holds the stuck ones back: other primaries, and what a primary follows."""
    switchovers = [
        switchover(resource, step.hosts)
        for resource in snapshot.resources.values()
        if resource.has_primary
        and resource.id not in step.switched
        and any(replica.host in step.hosts for replica in resource.primaries)
        and set(snapshot.dependents(resource.id)) & set(stuck)
    ]
    return [*switchovers, *_with_primaries(snapshot, step, stuck)]


def _with_primaries(snapshot: Snapshot, step: Step, stuck: Collection[str]) -> list[Edit]:
    """Return the edits that take what a stuck primary is colocated with to its candidates' nodes."""
    found = []
    for switch in step.moves:
        if switch.kind != ids.DEMOTE or switch.target not in stuck:
            continue
        candidates = tuple(node for node in switch.nodes if node not in snapshot.guests)
        for leader in _leaders(snapshot, switch.target):
            if candidates and leader.hosts[0] in step.hosts and leader.id not in step.moved:
                found.append(Edit(ids.PIN, leader.id, candidates))
    return found


def _leaders(snapshot: Snapshot, name: str) -> list[Resource]:
    """Return the single instances that a resource is colocated with, directly or through one another."""
    companions = snapshot.cib.links.companions if snapshot.cib else {}
    movable = [resource for resource in snapshot.resources.values() if is_movable(snapshot, resource)]
    drawn, found = {name}, []
    while new := [r for r in movable if r.id not in drawn and drawn & companions.get(r.id, set())]:
        drawn.update(resource.id for resource in new)
        found += new
    return found


def unsticky(snapshot: Snapshot, name: str) -> list[str]:
    """Return the unrelated resources that several runs together may tip to another node."""
    return without_stickiness(snapshot, name) if snapshot.runs.keys() - {name} else []


def without_stickiness(snapshot: Snapshot, name: str) -> list[str]:
    """Return the unrelated resources that Pacemaker may move to even out the load.

    A clone's stickiness is 1 unless it is set.
    """
    cib = snapshot.cib
    if not cib:
        return []

    def has_no_stickiness(resource: Resource) -> bool:
        default = "1" if resource.kind == "clone" else "0"
        primitives = (part for part in cib.resources[resource.id].walk() if not part.children)
        return any(values.score(part.value("resource-stickiness") or default) <= 0 for part in primitives)

    unrelated = cib.resources.keys() - snapshot.linked(name)
    return [
        resource.id
        for resource in snapshot.resources.values()
        if len(resource.replicas) < len(snapshot.hosts)
        and resource.id in unrelated
        and has_no_stickiness(resource)
    ]


def _promoted_only(resource: Resource, replicas: Iterable[Replica]) -> Edit:
    """Which of host and guest counts in a bundle depends on Pacemaker's version, so both are named."""
    nodes = sorted(name for replica in replicas for name in (replica.host, replica.guest) if name)
    return Edit(ids.DEMOTE, resource.id, tuple(nodes))


def _ready_peers(resource: Resource, hosts: Collection[str]) -> list[str]:
    return sorted({r.host for r in resource.replicas if r.ready and r.host and r.host not in hosts})
