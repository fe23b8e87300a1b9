"""Concludes a result: the ending, and from the last reading what serves and what is down."""

from __future__ import annotations

from collections.abc import Iterator

from ...errors import ClusterError
from ...model import records, standing
from ...model.progress import Mechanism
from ...model.snapshot import Resource, Snapshot
from ...model.standing import Standing
from ...model.verdicts import End
from ...reasons import Outcome
from ...results import Result
from ...simulate import transition
from ...simulate.transition import Actions
from ..session import Session
from . import words

_PATIENCE = 1.0  # seconds for the reading after a signal
_MOST_RESOURCES = 8
_RESTARTS = (Mechanism.BAN, Mechanism.CLEANUP)


def conclude(session: Session, result: Result, end: End, *, in_haste: bool = False) -> None:
    """Put the ending into the result. Bad news gets a fresh reading, unless it has changed nothing."""
    if not in_haste:
        end = _with_causes(session, end)
    is_harmless = (end.outcome is Outcome.REFUSED or in_haste) and not result.changed
    is_told = end.is_bad and not is_harmless and session.pacemaker.live
    standings, doubt = _read(session, result.resource, is_fresh=is_told, in_haste=in_haste)
    known = [each for each in standings if not each.is_held]
    result.serving = {each.resource: each.serving for each in known}
    result.down = {each.resource: each.down for each in known if each.down}
    result.undone = [{**each._asdict(), "kind": each.kind.value} for each in end.undone]
    session.reporter.conclude(result, end, [*_state(session, result, standings, doubt)] if is_told else ())


def _with_causes(session: Session, end: End) -> End:
    """Return the ending with what keeps a resource stuck, as far as the scheduler can tell."""
    if not end.stuck:
        return end
    from ...decide.failover import causes  # slow to import, and needed only here

    try:
        return causes.with_causes(session.simulator.scheduler, session.snapshot, end)
    except ClusterError:  # the ending itself matters more than its cause
        return end


def _read(session: Session, subject: str, *, is_fresh: bool, in_haste: bool) -> tuple[list[Standing], str]:
    """Return how the subject and all that is tied to it stand, or else why that is not known."""
    now, first = session.snapshot, session.loop.first_snapshot
    planned: Actions = ()
    try:
        if is_fresh:
            now = session.pacemaker.peek(_PATIENCE) if in_haste else session.pacemaker.peek()
            planned = () if in_haste else session.simulator.planned(now)
    except ClusterError:
        return [], "the cluster does not answer"
    if now.unsettled or not now.quorum:
        return [], now.unsettled or "this node has no quorum"

    def of(resource: Resource) -> Standing:
        name = resource.id
        doubted = {host for owner, host in session.unverified if owner == name}
        earlier, stopping = first.resources.get(name, resource), transition.hosts(planned, name, "stop")
        return standing.of(resource, earlier, stopping, doubted, is_held=bool(now.holder(name)))

    return [of(resource) for resource in _concerned(now, subject)], ""


def _concerned(now: Snapshot, subject: str) -> list[Resource]:
    """Return the resource that was named and the services linked to it, or for a node all services."""
    is_node = subject in (*now.nodes, records.CONFIGURATION) and subject not in now.resources
    names = now.resources if is_node else sorted(now.linked(subject))
    return [resource for resource in now.among(names) if resource.id == subject or not resource.is_fencing]


def _state(session: Session, result: Result, standings: list[Standing], doubt: str) -> Iterator[str]:
    """Yield what was restarted, how the subject stands, and what else is not as it was at first."""
    made = (step for step in result.steps if step.seconds is not None)
    if restarted := [step.node or "" for step in made if Mechanism(step.mechanism) in _RESTARTS]:
        yield f"Restarted: {', '.join(restarted)}."
    if doubt:
        yield f"What serves now is not known, since {doubt}."

    def is_news(now: Standing) -> bool:
        earlier = session.loop.first_snapshot.resources.get(now.resource)
        then = earlier and standing.of(earlier, earlier, (), (), is_held=now.is_held)
        return now.resource == result.resource or now != then

    news = sorted(filter(is_news, standings), key=lambda s: (s.resource != result.resource, len(s.serving)))
    for each in news[:_MOST_RESOURCES]:
        yield from words.of_standing(each)
