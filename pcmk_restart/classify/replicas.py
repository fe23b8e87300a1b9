"""From the instances that crm_mon lists to replicas: where each runs, and whether it serves."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from .. import agents
from ..cib import SCORE, Cib
from ..formats import definition, ids, values
from ..formats.crm_mon import CONTAINER, DURING, Failure, Listed, Part, Status
from ..model import records
from ..model.snapshot import CHECK, Replica, Resource, history, started_since_probe

_AT_REST = (values.STARTED, values.PROMOTED, values.UNPROMOTED)


def of(
    listed: Listed, status: Status, failures: Sequence[Failure], disabled: Collection[str | None]
) -> Iterator[Replica]:
    """An instance that is active on several hosts gives a replica on each, and none of them is ready."""
    # After clone-max has been lowered, the instances beyond it linger as stopped orphans.
    wanted = [parts for parts in listed.instances if any(p.nodes or not p.orphaned for p in parts)]
    for parts in wanted or listed.instances:
        parts = parts[: next((n for n, part in enumerate(parts) if n and part.name in disabled), len(parts))]
        container = next((p for p in parts if listed.is_plumbing(p) and CONTAINER.fullmatch(p.id)), None)
        placed = [container] if container else parts
        for host in dict.fromkeys(node for part in placed for node in part.nodes) or [None]:
            yield _replica(listed, status, failures, parts, container, host)


def with_actions(listed: Listed, cib: Cib | None) -> Listed:
    """crm_mon shows the oldest pending action only, and a monitor whose first run failed stays pending."""

    def corrected(part: Part) -> Part:
        lasts = (last for node, last in history(cib, part.id).items() if node in part.nodes and last.pending)
        return next((part._replace(role=DURING[last.name]) for last in lasts if last.name in DURING), part)

    return listed._replace(instances=tuple(tuple(map(corrected, parts)) for parts in listed.instances))


def with_sites(replicas: Sequence[Replica]) -> Iterator[Replica]:
    """Pacemaker tries a failing replica on every free host. Count each of those hosts for one replica."""
    taken = {replica.host for replica in replicas}
    for replica in replicas:
        tried = (f.node for f in replica.failures if not replica.host and f.node != replica.guest)
        site = next((node for node in tried if node not in taken), None)
        taken.add(site)
        yield replace(replica, failed_on=site) if site else replica


def with_records(resource: Resource, replica: Replica, cib: Cib) -> Replica:
    """Add what only the CIB tells about it."""
    name, host = resource.id, replica.host
    if not host:
        return replica
    if resource.promoted_max:
        known = {**cib.attributes.get(host, {}), **cib.attributes.get(replica.guest or "", {})}
        scores = [values.score(known[SCORE + each]) for each in resource.members if SCORE + each in known]
        replica = replace(replica, score=sum(scores) if scores else None)
        replica = replace(replica, lag=agents.of(resource.agent).lag(replica) if replica.ready else "")
    if text := cib.properties.get(records.note_id(name, host)):
        note, last = records.load(records.Note, text), history(cib, replica.units[0]).get(host)
        replica = replace(replica, post_start_pending=bool(note.owed))
        if last and note.rejected and note.rejected == last.key:
            cause = "Pacemaker shows it as running, but it did not pass our checks after its last start"
            failure = Failure(name, host, CHECK, cause, note.rejected, fatal=True)
            replica = replace(replica, ready=False, failed=True, failures=(*replica.failures, failure))
    is_old = bool(cib.marks_of(ids.OLD, name, host))
    running = records.load(records.Rollover, cib.properties.get(records.rollover_id(name))).running
    if replica.container and host in running and not started_since_probe(cib, replica):
        is_old |= running[host] != definition.digest(definition.of(cib.element(name)))
    return replace(replica, outdated=True) if is_old else replica


def _replica(
    listed: Listed,
    status: Status,
    failures: Sequence[Failure],
    parts: Sequence[Part],
    container: Part | None,
    host: str | None,
) -> Replica:
    inner = next((part for part in parts if not listed.is_plumbing(part)), None) if container else None
    guest = CONTAINER.sub(r"\1-\3", container.id) if container and listed.services else None
    service = inner or container or next((part for part in parts if host in part.nodes), parts[0])
    busy = next((part for part in (service, *parts) if part.busy), None)
    node = status.nodes.get(host or "")
    ready = (node is None or node.state not in ("offline", "unclean")) and all(
        part.role in _AT_REST
        and len(part.nodes) == 1
        and not part.failed
        and (container or host in part.nodes)
        for part in parts
    )

    def explains(failure: Failure) -> bool:
        part = next((part for part in parts if failure.concerns(part)), None)
        if part is None or (part.nodes and not part.failed):
            return False
        if guest and not listed.is_plumbing(part):
            return failure.node == guest
        if host and part.id != guest:
            return failure.node == host
        return failure.node not in status.nodes or status.nodes[failure.node].available

    own = () if ready else tuple(filter(explains, failures))
    return Replica(
        host=host,
        role=(busy or service).role,
        ready=ready,
        units=(container.id,) if container else tuple(part.id for part in parts),
        busy=busy is not None,
        failed=any(part.failed for part in parts) or (not busy and any(each.fatal for each in own)),
        failures=own,
        container=container.id if container else None,
        guest=guest,
    )
