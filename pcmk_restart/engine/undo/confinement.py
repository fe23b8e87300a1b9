"""Brings a resource back after an action on one node has answered "not configured".

Pacemaker takes that answer for true of every node, and stops the resource everywhere until the failure is
cleaned up. A plain cleanup would repeat the start and the outage, and a ban would have to outlive the run. So
the failure is turned into an ordinary one, which bars one node until the operator cleans it up:

1. Ban the resource from that node, with a dated constraint.
2. Once the failed instance has stopped, clean up the failure. The other nodes start the resource at once.
3. Give the node the fail count of a failed start.
4. Lift the ban, and wait for the resource and what depends on it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ...decide.safety import not_configured
from ...decide.safety.not_configured import Fatal
from ...model import edits
from ...model.edits import Call, Edit
from ...model.snapshot import Snapshot
from ...model.verdicts import Confinement, End, Verdict, Wait
from ...simulate import transition
from ..lease import Lease
from ..loop import Task

_PATIENCE = 60.0  # seconds for Pacemaker to take each of our changes
_PROMOTION_PATIENCE = 30.0  # seconds for an idle cluster's agents to choose a primary


def bring_back(lease: Lease, before: Snapshot, end: End) -> Task[End]:
    """Undo what fatal failures since `before` have stopped, and return the bad ending with what was done.

    It concerns the resources that the lease covers, and does nothing if none of them has had such a failure.
    """
    confining = _Confining(lease, before)
    barred: list[Fatal] = []
    if lease.mine and (swept := confining.overwritten()):  # Pacemaker brings those back by itself
        yield from confining.await_return(swept)
    while lease.mine and (failures := confining.failures()):
        places = {(failure.unit, failure.node) for failure in barred}
        has_recurred = any((failure.unit, failure.node) in places for failure in failures)
        if has_recurred or (yield from confining.confine(failures)):
            return _still_stopped(end, failures)
        barred += failures
        yield from confining.await_return({failure.resource for failure in barred})
    return _confined(end, barred) if barred else end


class _Confining:
    def __init__(self, lease: Lease, before: Snapshot) -> None:
        self._lease, self._session, self._before = lease, lease.session, before
        self._covered = {lease.resource, *lease.run.covers}

    def failures(self) -> list[Fatal]:
        news = not_configured.since(self._session.snapshot, self._before)
        return [failure for failure in news if failure.resource in self._covered]

    def overwritten(self) -> set[str]:
        return not_configured.overwritten(self._session.snapshot, self._before) & self._covered

    def confine(self, failures: Sequence[Fatal]) -> Task[End | None]:
        """Turn these failures into fail counts on their nodes. Return an End if that does not work."""
        session = self._session
        for failure in failures:
            text = "Pacemaker stops it on every node for this failure; bringing it back on the others"
            session.reporter.say(failure.resource, text, failure.node)
        if end := (yield from self._keep_only(not_configured.bans(session.snapshot, failures))):
            return end
        for failure in failures:
            if end := (yield from self._bar(failure)):
                return end
        return (yield from self._keep_only([]))

    def await_return(self, names: Collection[str]) -> Task[End | None]:
        """Wait until Pacemaker has done what it can for these resources, or another failure is fatal."""
        session = self._session
        watched = {*names, *(dependent for name in names for dependent in session.snapshot.dependents(name))}

        def judge() -> Verdict:
            snapshot = session.snapshot
            if self.failures():
                return None
            planned = session.simulator.planned(snapshot)
            for name in sorted(watched & snapshot.resources.keys()):
                if snapshot.in_flight(name) or transition.hosts(planned, name):
                    return Wait(f"waiting for {name} to come back")
                resource = snapshot.resources[name]
                if resource.promotions and resource.hosts and not resource.primaries:
                    return Wait(f"waiting for {name} to be promoted", patience=_PROMOTION_PATIENCE)
            return None

        resources = session.snapshot.resources
        timeout = sum(resources[name].timeout for name in watched if name in resources)
        return session.loop.until(self._lease.run.subject, timeout, judge)

    def _bar(self, failure: Fatal) -> Task[End | None]:
        session = self._session

        def has_stopped() -> bool:
            """A cleanup before that would spare it its stop, or call off the fencing after a failed one."""
            last = session.snapshot.history(failure.unit).get(failure.node)
            return last is None or last.left_it_stopped

        def is_cleaned_up() -> bool:
            snapshot = session.snapshot
            return failure not in not_configured.failures(snapshot) and not not_configured.has_fail_count(
                snapshot, failure
            )

        if end := (yield from self._until("stopping the failed instance", has_stopped)):
            return end
        yield from session.loop.call(Call("cleanup", failure.node, failure.unit))
        if end := (yield from self._until("cleaning up its failure", is_cleaned_up)):
            return end
        yield from session.loop.call(Call("bar", failure.node, failure.unit))
        return (
            yield from self._until(
                "setting its fail count", lambda: not_configured.has_fail_count(session.snapshot, failure)
            )
        )

    def _until(self, what: str, is_done: Callable[[], bool]) -> Task[End | None]:
        return self._session.loop.until(
            self._lease.run.subject,
            _PATIENCE,
            lambda: self._lease.lost() or (None if is_done() else Wait(what)),
        )

    def _keep_only(self, wanted: Sequence[Edit]) -> Task[End | None]:
        """Make these the run's only constraints. The pins of the failed step could forbid a failover."""
        lease, session = self._lease, self._session
        lease.edits = {edit.id(lease.resource) for edit in wanted}

        def judge() -> Verdict:
            rest = edits.only(session.snapshot, lease.resource, wanted, session.loop.writer.expiry)
            return lease.lost() or lease.write(rest)

        return session.loop.until(lease.run.subject, _PATIENCE, judge)


def _confined(end: End, barred: Sequence[Fatal]) -> End:
    nodes = tuple(dict.fromkeys(failure.node for failure in barred))
    return replace(end, confinement=Confinement(barred[0].resource, nodes, has_worked=True))


def _still_stopped(end: End, failures: Sequence[Fatal]) -> End:
    resource, node = failures[0].resource, failures[0].node
    advice = (
        f"To let the other nodes run it: crm_resource --ban --resource {resource} --node {node}; "
        f"crm_resource --cleanup --resource {resource}"
    )
    return replace(
        end, confinement=Confinement(resource, (node,), has_worked=False), advice=(*end.advice, advice)
    )
