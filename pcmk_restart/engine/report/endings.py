"""Concludes a result. Bad news gains a fresh reading of what we restarted, what serves and what is down."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ...decide.failover import causes
from ...errors import ClusterError
from ...model.progress import Mechanism
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import End
from ...reasons import Outcome
from ...results import Result
from ...simulate import transition
from ..session import Session

_PATIENCE = 1.0  # seconds for the reading after a signal
_MOST_RESOURCES = 8
_RESTARTS = (Mechanism.BAN, Mechanism.CLEANUP)


def conclude(session: Session, result: Result, end: End, *, in_haste: bool = False) -> None:
    """Put the ending into the result. Nothing is added to a refusal that has changed nothing."""
    if not in_haste:
        end = with_causes(session, end)
    is_plain_refusal = end.outcome is Outcome.REFUSED and not result.changed
    if end.is_bad and not is_plain_refusal and session.pacemaker.live:
        end = end.adding(*_facts(session, result, in_haste))
    session.reporter.conclude(result, end)


def with_causes(session: Session, end: End) -> End:
    """Return the ending with what keeps a resource stuck, as far as the scheduler can tell."""
    try:
        return causes.with_causes(session.simulator.scheduler, session.snapshot, end)
    except ClusterError:  # the ending itself matters more than its cause
        return end


def _facts(session: Session, result: Result, in_haste: bool) -> Iterator[str]:
    made = (step for step in result.steps if step.seconds is not None)
    if restarted := [step.node or "" for step in made if Mechanism(step.mechanism) in _RESTARTS]:
        yield f"Restarted: {', '.join(restarted)}."
    try:
        snapshot = session.pacemaker.peek(_PATIENCE) if in_haste else session.pacemaker.peek()
        planned = () if in_haste else session.simulator.planned(snapshot)
    except ClusterError:
        yield "What serves now is not known, since the cluster does not answer."
        return
    if snapshot.unsettled or not snapshot.quorum:
        yield f"What serves now is not known, since {snapshot.unsettled or 'this node has no quorum'}."
        return
    for resource in _concerned(snapshot, session.loop.first_snapshot, result.resource)[:_MOST_RESOURCES]:
        if snapshot.holder(resource.id):  # its history may be erased
            yield f"{resource.id} is unmanaged for the moment, so Pacemaker may not show what runs."
            continue
        doubted = {host for name, host in session.unverified if name == resource.id}
        yield from state_of(resource, transition.hosts(planned, resource.id, "stop"), doubted)


def state_of(resource: Resource, stopping: Collection[str], unverified: Collection[str]) -> Iterator[str]:
    """Yield the sentences that say where a resource serves, and where it does not."""
    ready = sorted({replica.host or "" for replica in resource.replicas if replica.ready})
    serving = [host for host in ready if host not in stopping and host not in unverified]
    if serving:
        yield f"{resource.id} serves on {', '.join(serving)}."
    elif not ready and not any(replica.busy for replica in resource.replicas):
        yield f"{resource.id} serves nowhere."
    if serving and _lacks_its_primary(resource, stopping):
        yield "It has no primary."
    if doubted := [host for host in ready if host in unverified and host not in stopping]:
        yield f"{resource.id} was not seen to serve on {', '.join(doubted)}, though Pacemaker shows it there."
    if leaving := [host for host in ready if host in stopping]:
        yield f"Pacemaker is stopping {resource.id} on {', '.join(leaving)}."
    yield from _where_down(resource)


def _lacks_its_primary(resource: Resource, stopping: Collection[str]) -> bool:
    is_promoting = any(replica.role == "Promoting" for replica in resource.replicas)
    has_one = is_promoting or any(replica.host not in stopping for replica in resource.primaries)
    return resource.has_primary and not has_one


def _where_down(resource: Resource) -> Iterator[str]:
    if busy := sorted({replica.host for replica in resource.replicas if replica.busy and replica.host}):
        yield f"Pacemaker is at work on {resource.id} on {', '.join(busy)}."
    down = [replica for replica in resource.replicas if not replica.ready and not replica.busy]
    ready = {replica.host for replica in resource.replicas if replica.ready}
    if sites := sorted({replica.site for replica in down if replica.site and replica.site not in ready}):
        yield f"It is down on {', '.join(sites)}."
    if (stopped := sum(not replica.site for replica in down)) and not resource.single:
        yield "One replica is stopped." if stopped == 1 else f"{stopped} replicas are stopped."


def _concerned(now: Snapshot, first: Snapshot, subject: str) -> list[Resource]:
    """Return the resource that was named, and then those linked to it that are not as they were at first."""

    def places(resource: Resource) -> set[tuple[str | None, str]]:
        return {(replica.host, replica.role) for replica in resource.replicas if replica.ready}

    linked = now.linked(subject) if subject in now.resources else now.resources  # all, for a node
    others = [
        resource
        for name, resource in now.resources.items()
        if name != subject and name in linked and not resource.is_fencing
        if name in first.resources and places(resource) != places(first.resources[name])
    ]
    named = [now.resources[subject]] if subject in now.resources else []
    return named + sorted(others, key=lambda resource: resource.serving)
