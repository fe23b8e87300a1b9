"""A run's progress, and what it keeps in the CIB so that a later run can carry on after a kill."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..classify import states
from ..classify.states import State
from ..decide import plan
from ..decide.procedure import Procedure
from ..decide.step import Phase, Stage, Step, StepContext
from ..model import edits, starts
from ..model.edits import Change
from ..model.progress import Mechanism, Progress
from ..model.records import Note
from ..model.request import Request
from ..model.snapshot import Replica
from ..model.verdicts import End
from ..reasons import Reason
from ..results import Result
from .definition import recording
from .lease import Lease
from .loop import PERSISTENCE, Task


class Journal:
    """That of a command which restarts nothing, and so leaves nothing to carry on with."""

    def __init__(
        self, lease: Lease, procedure: Procedure, request: Request, progress: Progress | None, result: Result
    ) -> None:
        self.lease, self._session = lease, lease.session
        self._result = result
        self._procedure, self._request, self._progress = procedure, request, progress
        self._session.loop.on_snapshot.append(self._observe)
        self._observe()

    @property
    def progress(self) -> Progress:
        return self._progress or Progress.begin(self._session.snapshot, self._request)

    def adopt_interrupted_step(self) -> None:
        """Take note of the step that a dead run was in."""

    def begin(self, step: Step) -> None:
        """A step is about to be taken."""

    def withdraw(self) -> None:
        """That step has ended before its first write."""

    def records(self, context: StepContext, stage: Stage) -> Change:
        """Return what is to be stored with a stage's edits, so that a kill cannot lose it."""
        return Change()

    def succeeded(self, step: Step, arrived: Sequence[Replica]) -> Task[End | None]:
        """Count the step as done. Return an End if that cannot be stored."""
        self._progress = plan.after(self.progress, self._request, step, arrived)
        yield from ()
        return None

    def failed(
        self, unhealthy: Mapping[str, Collection[int]], end: End, step: Step | None = None
    ) -> Task[End]:
        """Store what the next run must know, and return the ending. `unhealthy` has silent ports by host."""
        yield from ()
        return end

    def going_back(self, request: Request, hosts: Sequence[str]) -> None:
        """What is left to do is `request`: to bring the old definition back, first to these hosts."""

    def close(self) -> Task[None]:
        """The run has succeeded. The lease of a dead one that it supersedes goes."""
        lease, left = self.lease, self.lease.stored
        if left and lease.run.supersedes(left) and not (lease.mine or lease.rival()):
            yield from self._session.loop.until(self._result.resource, PERSISTENCE, lease.claim)

    def _observe(self) -> None:
        """The request dates from the first snapshot that can be trusted."""
        snapshot = self._session.snapshot
        if self._progress:
            self._progress = self._progress.observe(snapshot, self._request)
        elif (resource := self._request.resource_in(snapshot)) and not (
            snapshot.unsettled or snapshot.holder(resource.id)
        ):
            self._progress = Progress.begin(snapshot, self._request)


class RestartJournal(Journal):
    def __init__(
        self, lease: Lease, procedure: Procedure, request: Request, progress: Progress | None, result: Result
    ) -> None:
        super().__init__(lease, procedure, request, progress, result)
        self._has_written = False
        self._before_step = self.progress, lease.run.hosts
        self._on_trial: list[str] = []  # the hosts that have passed on a new definition, but for the recheck

    def adopt_interrupted_step(self) -> None:
        lease, left = self.lease, self.lease.stored
        if left and left.hosts and (not lease.mine or lease.displaced) and not self._has_written:
            self._progress = replace(self.progress, interrupted=self.progress.interrupted.union(left.hosts))

    def begin(self, step: Step) -> None:
        self._before_step = self.progress, self.lease.run.hosts
        if step.has(Phase.STOP):
            self._progress = self.progress.requiring(self._session.snapshot, self._request, step.replicas)

    def withdraw(self) -> None:
        progress, hosts = self._before_step
        self._progress = progress.observe(self._session.snapshot, self._request)
        self.lease.note(hosts=hosts)

    def records(self, context: StepContext, stage: Stage) -> Change:
        hosts = list(context.step.hosts)
        if self.lease.run.hosts != hosts and context.step.replicas:
            self._store(hosts)
        elif not self._has_written:
            self._store(self.lease.run.hosts)
        self._has_written = True

        def noted(note: Note, host: str) -> Note:
            return self._procedure.noted(stage.noted(context, host, note, self._cycle))

        return edits.notes(context.now, self._request.resource, hosts, noted)

    def succeeded(self, step: Step, arrived: Sequence[Replica]) -> Task[End | None]:
        cycle = self._cycle
        yield from super().succeeded(step, arrived)
        self._store(sorted(self.progress.interrupted - self.progress.done))
        if step.mechanism is Mechanism.SWITCHOVER:  # the demote was its restart, and left no start to show it
            notes = {host: {"cycle": cycle} for host in step.hosts}
            if problem := (yield from self._amend_notes(notes)):
                return problem
        self._on_trial += [*(replica.host or "" for replica in arrived), *step.hosts]
        # With the last host the way back ends, so that one waits until the run has succeeded.
        table = states.table(self._session.snapshot, self._request, self.progress)
        if table.replicas(State.STALE, State.BROKEN):
            yield from self.close()
        return None

    def failed(
        self, unhealthy: Mapping[str, Collection[int]], end: End, step: Step | None = None
    ) -> Task[End]:
        """Pacemaker sees nothing wrong with an unhealthy replica, so without a note another would go down."""
        if step:
            self.lease.note(hosts=[])
        snapshot = self._session.snapshot
        resource = snapshot.resources.get(self._request.resource)
        if end.reason is not Reason.UNHEALTHY or resource is None:
            return end
        rejected = {
            replica.host: {
                "rejected": starts.of_replica(snapshot, resource.id, replica).key,
                "service": starts.of_service(snapshot.cib, resource, replica).key,
                "ports": sorted(unhealthy[replica.host]),
                "had_health": bool(self._request.options.health),
            }
            for replica in resource.replicas
            if replica.host and replica.host in unhealthy
        }
        if problem := (yield from self._amend_notes(rejected)):
            return replace(end, unrecorded=problem.message)
        return end

    def going_back(self, request: Request, hosts: Sequence[str]) -> None:
        resource = self._session.snapshot.resources[request.resource]
        # A replica that was not asked for restarts only if it is outdated.
        asked_for = resource.on(self._request.hosts)
        progress = self.progress.accepting(request, (r for r in resource.replicas if r not in asked_for))
        known = progress.known.union(failure.key for failure in resource.failures)
        self._request = request
        self._progress = replace(progress, known=known, done=frozenset())  # what was done is to be undone
        self._store(list(hosts))

    def close(self) -> Task[None]:
        hosts, self._on_trial = self._on_trial, []
        if hosts:
            yield from recording.passed(self._session, self._result, hosts)

    @property
    def _cycle(self) -> str:
        """What no other step of any run has."""
        return f"{self.lease.run.id}.{len(self.progress.made)}"

    def _store(self, hosts: list[str]) -> None:
        self.lease.note(hosts=hosts, request=self._request.dump(), progress=self.progress.dump())

    def _amend_notes(self, fields: Mapping[str, Mapping[str, Any]]) -> Task[End | None]:
        """Set these fields in the note of each host."""
        return self._session.amend_notes(
            self._request.resource, fields, lambda note, host: replace(note, **fields[host])
        )
