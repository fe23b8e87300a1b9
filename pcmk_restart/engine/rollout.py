"""Carries out one request: decide, claim the lease, perform the step, and decide again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..classify import blockers
from ..decide import definition_change, plan, stages
from ..decide.step import PROVE, RELOAD, SWITCHOVER, Stage, Step
from ..formats import ids
from ..model import edits, records
from ..model.edits import Change
from ..model.request import Progress, Request
from ..model.snapshot import Snapshot
from ..model.verdicts import LEFT_ALONE, End, Verdict, failed
from ..reasons import Outcome, Reason
from ..results import Result
from . import account, redefinition, reprobe
from .checks import Checks
from .lease import Lease
from .loop import Task
from .performance import STALE, Performance
from .session import Session


class Rollout:
    def __init__(
        self,
        session: Session,
        request: Request,
        result: Result,
        progress: Progress | None = None,
        *,
        lease: Lease | None = None,
        amend: Callable[[records.Note], records.Note] = lambda note: note,
        veto: Callable[[], End | None] = lambda: None,
    ) -> None:
        """`amend` changes a replica's note in the write that restarts it; `veto` is asked at each step."""
        self.session, self.request, self.result = session, request, result
        self.lease = lease or Lease(session, request.resource)
        self.checks = Checks(session, request, result)
        self._progress, self._amend, self._veto = progress, amend, veto
        self._step: Step | None = None
        self._covers: set[str] | None = None  # all that the whole run disturbs, once it has been planned
        session.loop.observers.append(self._observe)
        self._observe()

    @property
    def progress(self) -> Progress:
        return self._progress or Progress.begin(self.session.snapshot, self.request)

    def plan(self, looks: list[Snapshot] | None = None) -> End:
        """`looks` are those of the plans before it, and gain its own."""
        session, looks, progress = self.session, [] if looks is None else looks, self.progress
        for each in looks:
            progress = progress.observe(each, self.request)
        start = next(
            each for each in (*reversed(looks), session.snapshot) if self.request.resource in each.resources
        )
        whole = plan.preview(start, self.request, progress, session.dry_runs)
        if whole.problem:
            return (
                whole.problem if isinstance(whole.problem, End) else whole.problem.ending or account.WAITING
            )
        looks += whole.looks
        return account.planned(session, self.request, self.result, whole.steps, self.lease.rival())

    def run(self) -> Task[End]:
        """It keeps the lease."""
        session, name = self.session, self.request.resource
        timeout = (
            self.request.timeout(session.snapshot.resources[name])
            if name in session.snapshot.resources
            else 1
        )
        while not (end := (yield from session.loop.until(name, timeout, self._next, by_option=True))):
            assert self._step
            if (end := (yield from self._perform(self._step))) and end is not STALE:
                return end
        if end.outcome is Outcome.FAILED and self.lease.mine:  # a dead run's step may have ended only now
            suspects = sorted(self.progress.suspects - self.progress.done)
            return (yield from self._gone_back_if_due(session.snapshot, suspects, end))
        mechanisms = {each.mechanism for each in self.result.steps}
        if end.outcome is Outcome.RESTARTED and not mechanisms:
            return plan.needless(self.request)
        if end.outcome is Outcome.RESTARTED and mechanisms == {RELOAD}:
            return replace(end, message=f"{name} has reloaded and is ready.")
        return end

    def complete(self) -> Task[End]:
        """`run`, and give up the lease."""
        end = yield from self.run()
        return (yield from self.lease.finish(end, changed=self.result.changed))

    def _observe(self) -> None:
        """The request dates from the first look that can be trusted."""
        snapshot = self.session.snapshot
        if self._progress:
            self._progress = self._progress.observe(snapshot, self.request)
        elif self.request.resource in snapshot.resources and not snapshot.unsettled:
            self._progress = Progress.begin(snapshot, self.request)

    def _next(self) -> Verdict | Task[Verdict]:
        """None when `_step` may go ahead."""
        session, lease, name = self.session, self.lease, self.request.resource
        snapshot = session.snapshot
        if verdict := lease.lost() or blockers.of_resource(snapshot, self.request) or lease.turn():
            return verdict
        if (
            (left := lease.stored)
            and left.hosts
            and (not lease.mine or lease.displaced)
            and not self.result.changed
        ):
            self._progress = replace(self.progress, suspects=self.progress.suspects.union(left.hosts))
        if snapshot.edits(name, *ids.DATED) - lease.edits:
            return lease.claim()
        if snapshot.holder(name):
            return reprobe.taking_over(lease, self.result)
        arguments = snapshot, self.request, self.progress, session.dry_runs
        step = self._veto() or plan.decide(*arguments)
        if not isinstance(step, Step):
            return step if isinstance(step, End) else lease.cancelled or step
        self._step = step
        if not step.writes:
            return None
        if self._covers is None:  # better to refuse now than to stop half-way
            whole = plan.preview(*arguments)
            if whole.problem:
                return whole.problem
            self._covers = {each for step in whole.steps for each in step.disturbed}
            for text in account.constraint_notes(snapshot.resources[name]):
                session.reporter.note(self.result, text)
        return lease.cancelled or lease.claim({*self._covers, *step.disturbed})

    def _perform(self, step: Step) -> Task[End | None]:
        session, name, before = self.session, self.request.resource, self.session.snapshot
        journal, progress = self.lease.run, self.progress
        if stages.STOP in step.stages:
            self._progress = progress.owing(before, self.request, step.replicas)
        performance = Performance(
            self.lease, self.checks, step, lambda: self.progress,
            lambda stage: self._records(step, stage), lambda stage: self._announce(performance, stage),
        )  # fmt: skip
        end = yield from performance.run()
        if end and not performance.has_written and step.mechanism != PROVE:
            self._progress = progress.observe(session.snapshot, self.request)
            self.lease.note(hosts=journal.hosts)
            return end
        if end:
            return (yield from self._failed(step, performance.stage, before, end))
        arrived = stages.arrived(performance.context)
        self._progress = plan.after(self.progress, self.request, step, arrived)
        self._journal([host for host in self.progress.suspects if host not in self.progress.done])
        account.proven(session, self.result, step, arrived, performance.seconds)
        hosts = [replica.host or "" for replica in arrived]
        yield from session.loop.store(
            name, lambda: self._cycled(step) if step.mechanism == SWITCHOVER else Change()
        )
        yield from redefinition.passed(session, name, [*hosts, *step.hosts])
        return None

    def _journal(self, hosts: list[str]) -> None:
        self.lease.note(hosts=hosts, request=self.request.dump(), progress=self.progress.dump())

    def _records(self, step: Step, stage: Stage) -> Change:
        """Written with the first edit, so that a kill cannot lose them."""
        if self.lease.run.hosts != list(step.hosts) or not self.result.changed:
            self._journal(list(step.hosts))
        notes = edits.notes(
            self.session.snapshot,
            self.request.resource,
            step.hosts,
            lambda note, _: self._amend(_after(note, stage)),
        )
        return self._cycled(step) if stage is stages.START and not notes else notes

    def _cycled(self, step: Step) -> Change:
        """A promote hides the start from those who are waiting for their turn, so tell them."""
        snapshot, cycle = self.session.snapshot, f"{self.lease.run.id}.{len(self.result.steps)}"
        resource = snapshot.resources[self.request.resource]
        is_hidden = resource.mode == "promotable" and not resource.is_bundle
        hosts = [
            host
            for host in step.hosts
            if is_hidden and (host not in resource.hosts or step.mechanism == SWITCHOVER)
        ]
        return edits.notes(snapshot, resource.id, hosts, lambda note, _: replace(note, cycle=cycle))

    def _announce(self, performance: Performance, stage: Stage) -> None:
        if self.lease.displaced and not self.result.changed:
            dead = self.lease.displaced
            self.session.reporter.note(
                self.result, f"Took over from {dead.command} on {dead.node}, which was cut short."
            )
        self.result.changed = True
        account.announce(self.session, self.result, performance.step, stage)

    def _failed(self, step: Step, stage: Stage, before: Snapshot, end: End) -> Task[End]:
        session, name = self.session, self.request.resource
        self.lease.note(hosts=[])
        if end.reason is Reason.UNHEALTHY:
            # Pacemaker sees nothing wrong, so without a record the next run would take down another replica.
            yield from session.loop.store(name, lambda: self._rejected(step))
        if step.mechanism == SWITCHOVER:
            return end
        has_stopped = stage not in (stages.MOVE_AWAY, stages.STOP)
        return (yield from self._gone_back_if_due(before, step.hosts, end, has_stopped=has_stopped))

    def _rejected(self, step: Step) -> Change:
        snapshot = self.session.snapshot
        resource = snapshot.resources.get(self.request.resource)
        replicas = (
            each for each in (resource.on(step.hosts) if resource else ()) if each.host in self.checks.accused
        )
        lasts = {each.host or "": snapshot.history(each.units[0]).get(each.host or "") for each in replicas}
        keys = {host: last.key for host, last in lasts.items() if last}
        return edits.notes(
            snapshot, self.request.resource, keys, lambda note, host: replace(note, rejected=keys[host])
        )

    def _gone_back_if_due(
        self, before: Snapshot, hosts: Sequence[str], end: End, *, has_stopped: bool = True
    ) -> Task[End]:
        """If the replica has failed on a new definition, put the old one back, and the replica with it."""
        session, name = self.session, self.request.resource
        if not definition_change.is_to_blame(
            before, session.snapshot, name, hosts, end, has_stopped=has_stopped
        ):
            return end
        failures = (each.key for each in session.snapshot.resources[name].failures)
        self._progress = replace(self.progress, known=self.progress.known.union(failures))
        self._journal(list(hosts))
        if problem := (yield from redefinition.Redefinition(self.lease, self.result).go_back(hosts)):
            return failed(
                end.reason or Reason.DEFINITION_FAILED,
                f"{end.message} Going back to the old definition failed: {problem.message}",
            )
        # Where the caller could bring the new definition to a replica, it takes it away again.
        options = replace(self.request.options, strategy="rolling", check=())
        request = replace(self.request, options=options, outdated=True)
        again = Rollout(
            session, request, Result(name), plan.only_outdated(session.snapshot, request), lease=self.lease
        )
        back = yield from again.run()
        state = (
            "the replica runs on it again"
            if back.reason is None
            else f"the replica is still down ({back.reason.value})"
        )
        return failed(
            Reason.DEFINITION_FAILED,
            f"{end.message.partition(LEFT_ALONE)[0]} The old definition is back, and {state}. "
            "The new one is not tried again without --force.",
        )


def _after(note: records.Note, stage: Stage) -> records.Note:
    """Pacemaker's history does not show that a service has read its files again."""
    if stage is not stages.REREADING:
        return note
    return replace(
        note, starts={key: f"reload|{each.partition('|')[2]}" for key, each in note.starts.items()}
    )
