"""Undoes a step that has failed or timed out, as far as that brings the service back.

1. Peers that Pacemaker has stopped for one node's fatal failure are brought back.
2. The stage's own way back is taken, such as to the old node or the old primary.
3. If a new definition is to blame, the old one is put back, and rolled to all that had the new one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ...classify import states
from ...classify.states import State
from ...decide.definition import change_record
from ...decide.procedure import Procedure
from ...decide.step import Phase, Stage, Step
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Snapshot
from ...model.verdicts import End, PutBack, Undone, overridable
from ...reasons import DATA_LOSS, Outcome, Reason
from ..checks.questions import Checks
from ..definition.redefinition import Redefinition
from ..executor import StepExecutor
from ..journal import Journal
from ..loop import Task
from . import confinement


def is_due(end: End, stage: Stage | None = None) -> bool:
    """The one rule for when a step is undone. `stage` is where it ended, if the step was this run's.

    A refusal leaves all serving, so our edits are only lifted. That will not do where they defer a move.
    """
    is_by_our_checks = end.reason in (Reason.PEER_NOT_READY, Reason.CANNOT_ASK, *DATA_LOSS)
    return end.is_failure or (stage is not None and stage.defers_a_move and is_by_our_checks)


class Undo:
    def __init__(
        self,
        procedure: Procedure,
        checks: Checks,
        journal: Journal,
        roll_outdated: Callable[[Request], Task[End]],
    ) -> None:
        """`roll_outdated` restarts the replicas that do not run the present definition."""
        self._procedure, self._checks, self._journal = procedure, checks, journal
        self._session, self._request, self._lease = checks.session, checks.request, journal.lease
        self._roll_outdated = roll_outdated

    def after_step(self, executor: StepExecutor, end: End) -> Task[End]:
        """Undo a step that has ended badly, and return the ending with what was done."""
        step, before = executor.step, executor.before
        end = yield from self._journal.failed(self._checks.unhealthy, end, step)
        # Peers cannot wait for the way back. The only instance is brought back last, on the old definition.
        if step.replicas and not executor.context.earlier.single:
            end = yield from confinement.bring_back(self._lease, before, end)
        if not is_due(end, executor.stage):
            return (yield from confinement.bring_back(self._lease, before, end))
        if way_back := executor.stage.undo(executor.context):
            end = yield from self._take(way_back, end)
        has_stopped = executor.stage.phase > Phase.STOP
        if self._is_of_proven(end):
            end = yield from self._after_death(before, end, step.hosts if has_stopped else ())
        elif step.mechanism is not Mechanism.SWITCHOVER and self._is_to_blame(
            before, step.hosts, end, has_stopped
        ):
            end = yield from self._restore_definition(self._failed_among(step.hosts, step.hosts), end)
        return (yield from confinement.bring_back(self._lease, before, end))

    def between_steps(self, before: Snapshot, end: End) -> Task[End]:
        """The same for a failure outside a step of ours: in a dead run's, or of a replica that had passed."""
        snapshot, progress = self._session.snapshot, self._journal.progress
        if not (
            is_due(end)
            and self._procedure.restarts
            and self._lease.mine
            and self._request.resource_in(snapshot)
        ):
            return end
        end = yield from self._journal.failed(self._checks.unhealthy, end)
        end = yield from confinement.bring_back(self._lease, before, end)
        if self._is_of_proven(end) or any(row.is_done and row.state is State.BROKEN for row in self._table):
            return (yield from self._after_death(snapshot, end, progress.interrupted))
        hosts = sorted(progress.interrupted - progress.done)
        if not self._is_to_blame(snapshot, hosts, end, has_stopped=True):
            return end
        return (yield from self._restore_definition(self._failed_among(hosts, hosts), end))

    def _is_of_proven(self, end: End) -> bool:
        """Whether what has failed is a replica that had passed its checks earlier in this run."""
        site = end.at
        return (
            site is not None
            and site.resource in self._request.named
            and site.host in self._journal.progress.done
        )

    def _after_death(self, before: Snapshot, end: End, in_step: Collection[str]) -> Task[End]:
        """The definition is on trial until the run ends, so the death of any replica on it takes it back."""
        progress = self._journal.progress
        hosts = sorted(progress.wanted | progress.done)
        if not self._is_to_blame(before, hosts, end, has_stopped=True):
            return end
        return (yield from self._restore_definition(self._failed_among(hosts, in_step), end))

    @property
    def _table(self) -> states.Table:
        return states.table(self._session.snapshot, self._request, self._journal.progress)

    def _take(self, way_back: Step, end: End) -> Task[End]:
        problem = yield from StepExecutor(self._procedure, self._checks, self._journal, way_back).run()
        if isinstance(problem, End):
            return replace(end, way_back_failure=problem)
        return replace(end, undone=(*end.undone, *way_back.undoes))

    def _is_to_blame(self, before: Snapshot, hosts: Sequence[str], end: End, has_stopped: bool) -> bool:
        """Whether a replica on these hosts has failed on a new definition."""
        return self._procedure.restarts and change_record.is_to_blame(
            before, self._session.snapshot, self._request.resource, hosts, end, has_stopped=has_stopped
        )

    def _failed_among(self, hosts: Sequence[str], in_step: Collection[str]) -> list[str]:
        """Return the hosts whose replica may restart at once. One that serves waits for its turn."""
        serving = {row.replica.host for row in self._table if row.replica.ready}
        unverified = set(in_step) - self._journal.progress.done
        return [host for host in hosts if host not in serving or host in unverified]

    def _restore_definition(self, failed_on: Sequence[str], end: End) -> Task[End]:
        request = change_record.taking_back(self._session.snapshot, self._request)
        self._journal.going_back(request, failed_on)
        name = request.resource
        if problem := (yield from Redefinition(self._lease, self._checks.result).go_back(failed_on)):
            advice = problem.advice or end.advice
            return replace(end, outcome=Outcome.FAILED, way_back_failure=problem, advice=advice)
        retry = overridable(Reason.DEFINITION_FAILED, "try the new one again")
        undone = (*end.undone, Undone(PutBack.DEFINITION, name))
        end = replace(end, outcome=Outcome.FAILED, reason=Reason.DEFINITION_FAILED, stuck=None, undone=undone)
        back = yield from self._roll_outdated(request)
        if back.reason is None:
            return replace(end, advice=(retry,))
        resource = self._session.snapshot.resources.get(name)
        left = sorted(r.host or "" for r in resource.on(request.hosts) if r.outdated) if resource else []
        if not left:
            return replace(end, way_back_failure=back, advice=(*back.advice, retry))
        self._journal.going_back(request, failed_on)  # so the journal stays
        advice = (f"Fix the cause, then: pcmk-restart recover {name}",)
        return replace(end, way_back_failure=back, left_on_new=tuple(left), advice=advice)
