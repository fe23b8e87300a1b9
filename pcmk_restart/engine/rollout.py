"""Carries out one request: decide, write, follow the step until it is proven, and decide again."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from .. import wait
from ..decide import gate, plan
from ..formats import ids
from ..model import edits, records, verdicts
from ..model.request import Progress, Request
from ..model.snapshot import Replica, Snapshot
from ..model.verdicts import Collateral, End, Step, Wait, failed, refused
from ..results import Event, Result, StepResult
from . import absorb, health
from .lease import Lease
from .session import Session, Task
from .stillness import Stillness, gave_up

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_CLEARING = 5.0  # seconds that Pacemaker may take to clear a failure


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
        self._progress, self._amend, self._veto = progress, amend, veto
        self._previewed = False
        self._switched: tuple[str, ...] = ()  # the hosts that our switchover keeps unpromoted
        self._moved_along: tuple[Collateral, ...] = ()  # what followed the primary
        self.observe()

    @property
    def snapshot(self) -> Snapshot:
        return self.session.snapshot

    @property
    def progress(self) -> Progress:
        assert self._progress
        return self._progress

    def observe(self) -> None:
        """The request dates from the first look that can be trusted."""
        if self._progress:
            self._progress = self._progress.observe(self.snapshot, self.request)
        elif self.request.resource in self.snapshot.resources and not self.snapshot.unsettled:
            self._progress = Progress.begin(self.snapshot, self.request)

    def plan(self) -> End:
        progress = self._progress or Progress.begin(self.snapshot, self.request)
        steps = plan.preview(self.snapshot, self.request, progress, self.session.predictor(self.request))
        if isinstance(steps, End):
            return steps
        resource, notes = self.snapshot.resources[self.request.resource], self.result.notes
        if run := self.lease.rival():
            notes.append(f"Would wait first: {run.command} from {run.node} holds the lease.")
        for step in steps:
            notes += step.notes
            if resource.kind == "bundle" and not self.request.options.health:
                notes += [health.unvouched(r) for r in step.replicas if r.site != self.request.local]
            self._add_steps(step, None, ())
        notes[:] = dict.fromkeys(notes + self._constraint_notes())
        count = len(self.result.steps)
        return End("planned", None, f"Would restart {count} replica{'s' * (count != 1)} of {resource.id}.")

    def run(self) -> Task[End]:
        """The caller releases the lease."""
        name, losing_since = self.request.resource, None
        while isinstance(step := (yield from self._next_step()), Step):
            ordered = self.snapshot
            if not (yield from self._order(step)):
                losing_since = None if self.lease.rival() else losing_since or time.monotonic()
                timeout = self.request.timeout(ordered.resources[name])
                if losing_since and time.monotonic() > losing_since + timeout:
                    return self.session.unwritable(name, timeout)
                continue
            losing_since = None
            if end := (yield from self._follow(step, ordered)):
                if absorb.is_to_blame(ordered, self.snapshot, name, step, end):
                    return (yield from self._go_back(step, end))
                return end
        if step.outcome == "restarted" and not self.result.steps:
            return End("unchanged", None, f"{name} has restarted since this request, and is ready.")
        return step

    def _next_step(self) -> Task[Step | End]:
        lease, name = self.lease, self.request.resource
        began, stopped_since = time.monotonic(), 0.0
        while True:
            self.observe()
            verdict: Step | Wait | End | None = lease.lost() or gate.hindrance(self.snapshot, self.request)
            rival = lease.rival()
            if not verdict and not rival and self._has_leftovers():
                verdict = yield from self._take_over()
                if not verdict:
                    continue
            if not verdict and not rival:
                verdict = self._veto() or self._decide()
                if isinstance(verdict, Step) and verdict.mechanism != verdicts.PROVE:
                    rival = lease.rival(each.resource for each in verdict.collateral)
            # Pacemaker forgets a failure before it resets the fail count, and in between plans no start.
            if isinstance(verdict, End) and verdict.reason == "stopped" and lease.mine:
                stopped_since = stopped_since or time.monotonic()
                verdict = verdict if time.monotonic() > stopped_since + _CLEARING else Wait("it has stopped")
            if lease.cancelled and not isinstance(verdict, End):
                return refused("cancelled", f"The restart of {name} was cancelled before its next step.")
            if isinstance(verdict, End) or (isinstance(verdict, Step) and not rival):
                return verdict
            timeout = self.request.timeout(self.snapshot.resources[name])
            if rival and not lease.mine:
                yield from lease.queue(rival)
                began = time.monotonic()
                continue
            waiting = (
                verdict
                if isinstance(verdict, Wait)
                else Wait("another run has a claim on it or its dependents")
            )
            if time.monotonic() > began + timeout:
                return gave_up(self.session, name, timeout, waiting)
            self.session.say(Event(name, f"waiting: {waiting.why}", kind="phase"))
            yield from self.session.pause(began + timeout)

    def _decide(self) -> Step | Wait | End:
        dead = self.lease.stored
        if dead and not self.lease.mine and not self.progress.suspects:
            self._progress = replace(self.progress, suspects=frozenset(dead.hosts))
        arguments = self.snapshot, self.request, self.progress, self.session.predictor(self.request)
        verdict = plan.decide(*arguments)
        if isinstance(verdict, Step) and verdict.mechanism != verdicts.PROVE and not self._previewed:
            # Better to refuse now than to stop half-way.
            if isinstance(whole := plan.preview(*arguments), End):
                return whole
            self._previewed = True
            for text in self._constraint_notes():
                self._note(text)
            if self.session.look_again():
                self.observe()
                return self.lease.lost() or (
                    Wait("another run came first") if self.lease.rival() else self._decide()
                )
        return verdict

    def _has_leftovers(self) -> bool:
        name = self.request.resource
        kinds = (ids.DOWN,) if self._switched else (ids.DOWN, ids.DEMOTE)
        return bool(self.snapshot.holder(name)) or any(self.snapshot.has_edit(kind, name) for kind in kinds)

    def _take_over(self) -> Task[End | None]:
        """Undo the dated edits of a run that died, and finish its definition change."""
        name = self.request.resource
        timeout = self.request.timeout(self.snapshot.resources[name])
        if owner := self.snapshot.holder(name):
            return (yield from absorb.take_over(self.session, self.lease, owner, self.result))
        if self.lease.stored and not self.lease.mine:
            self._progress = replace(self.progress, suspects=frozenset(self.lease.stored.hosts))
            self.lease.run = replace(self.lease.run, **self._journal(self.lease.stored.hosts))
        if end := (yield from self.lease.acquire(timeout)):
            return end
        self.observe()
        self.lease.lift(ids.DOWN, ids.DEMOTE)
        yield from self.session.pause(time.monotonic() + timeout)
        return None

    def _order(self, step: Step) -> Task[bool]:
        if step.mechanism == verdicts.PROVE:
            return True
        snapshot, request = self.snapshot, self.request
        resource = snapshot.resources[request.resource]
        assert snapshot.cib
        fragments = edits.for_step(snapshot.cib, resource, request, step, os.urandom(6).hex(), time.time())
        before = self.progress
        if step.mechanism != verdicts.SWITCHOVER:
            fragments += self._notes(step.hosts, lambda note, _: self._amend(note))
            self._progress = before.owing(snapshot, request, step.replicas)
        covers = sorted({*self.lease.run.covers, *(each.resource for each in step.collateral)})
        dead = None if self.lease.mine else self.lease.stored
        if not (yield from self.lease.write(fragments, covers=covers, **self._journal(step.hosts))):
            self._progress = before
            return False
        self.result.changed = True
        if dead:
            self._note(f"Took over from {dead.command} on {dead.node}, which was cut short.")
        for text in step.notes:
            self._note(text)
        also = "".join(f"; will also {each}" for each in step.collateral)
        verb = "recovering" if any(replica.failures for replica in step.replicas) else "restarting"
        verb = (
            "moving the primary away"
            if step.mechanism == verdicts.SWITCHOVER
            else f"{verb} by {step.mechanism}"
        )
        self._say(step, verb + also)
        # On a host, cleaning up the whole resource touches only what has failed there.
        for name, node in {
            (f.resource if f.node in snapshot.guests else resource.id, f.node) for f in step.cleanup
        }:
            self.session.pacemaker.cleanup(name, node)
        return True

    def _follow(self, step: Step, ordered: Snapshot) -> Task[End | None]:
        request, session = self.request, self.session
        resource = ordered.resources[request.resource]
        dependents = (ordered.resources.get(each.resource) for each in step.collateral)
        timeout = request.options.timeout or (
            resource.timeout * len(step.replicas) + sum(each.timeout for each in dependents if each)
        )
        began = time.monotonic()
        deadline = began + timeout + (request.options.min_healthy or 0)
        watch = health.Watch(session, request, resource, self._note)
        stillness = Stillness(session)
        while True:
            self.observe()
            verdict = self.lease.lost() or wait.judge(self.snapshot, request, self.progress, step, ordered)
            if isinstance(verdict, wait.Lift):
                yield from self._lift(step)
                verdict = verdicts.STARTING
            elif isinstance(verdict, wait.Proven):
                replicas = verdict.replicas
                checked = (
                    None
                    if step.mechanism == verdicts.SWITCHOVER
                    else (yield from watch.check(replicas, deadline))
                )
                if checked is None:
                    yield from self._proven(step, replicas, time.monotonic() - began)
                    return None
                if watch.trouble and time.monotonic() > deadline:
                    checked = watch.unhealthy(f"{watch.trouble}, for {timeout:g} s")
                if isinstance(checked, End):
                    yield from self._reject(watch.suspect)
                elif not watch.trouble:  # once they have passed, the watch runs its course
                    deadline = max(deadline, time.monotonic() + 1)
                verdict = checked
            else:
                watch.reset()
            if isinstance(verdict, End):
                return verdict
            if not verdict.idle and stillness.is_complete():
                return stillness.explain(resource.id, step, verdict)
            if time.monotonic() > deadline:
                return gave_up(
                    session, resource.id, timeout, Wait(f"{verdict.why} on {', '.join(step.hosts)}")
                )
            self._say(step, verdict.why, "phase")
            yield from session.pause(deadline)

    def _lift(self, step: Step) -> Task[None]:
        resource = self.snapshot.resources[self.request.resource]
        if resource.mode == "promotable" and not resource.is_bundle:
            # The promote will hide the start from those who are waiting for their turn, so tell them.
            stopped = [host for host in step.hosts if not any(r.host == host for r in resource.replicas)]
            cycle = f"{self.lease.run.id}.{len(self.progress.done)}"
            fragments = self._notes(stopped, lambda note, _: replace(note, cycle=cycle))
            if fragments and not (yield from self.lease.write(fragments, **self._journal(step.hosts))):
                return
        self.lease.lift(ids.DOWN)

    def _proven(self, step: Step, replicas: tuple[Replica, ...], seconds: float) -> Task[None]:
        hosts = tuple(replica.host for replica in replicas if replica.host)
        if step.mechanism == verdicts.SWITCHOVER:
            self._add_steps(step, None, ())
            self._say(step, f"{', '.join(hosts)} is the primary after {seconds:.1f} s")
            return
        self._progress = replace(self.progress, done=self.progress.done | {*step.hosts, *hosts})
        moved = tuple(host for host in hosts if host not in step.hosts)
        if step.mechanism != verdicts.PROVE:
            self._say(step, f"ready{' on ' * bool(moved)}{', '.join(moved)} after {seconds:.1f} s")
            if moved:
                self._note(f"It moved from {', '.join(step.hosts)} to {', '.join(moved)}.")
        self._add_steps(step, round(seconds, 2), moved)
        self.lease.run = replace(self.lease.run, **self._journal(()))
        if self._switched and set(self._switched) <= self.progress.done:
            self._switched = ()
            self.lease.lift(ids.DEMOTE)
            yield from self.session.write([])
        yield from self.session.persist(lambda: absorb.passed(self.snapshot, self.request.resource, hosts))

    def _reject(self, replica: Replica) -> Task[None]:
        """Pacemaker sees nothing wrong, so without a record the next run would take down another replica."""

        def rejected(note: records.Note, host: str) -> records.Note:
            last = self.snapshot.history(replica.units[0]).get(host)
            return replace(note, rejected=last.key) if last else note

        yield from self.session.persist(lambda: self._notes([replica.host or ""], rejected))

    def _go_back(self, step: Step, end: End) -> Task[End]:
        """A replica has failed on a new definition: put the old one back, and the replica with it."""
        request = replace(
            self.request, hosts=step.hosts, options=replace(self.request.options, strategy="rolling")
        )
        again = Rollout(self.session, request, Result(request.resource), lease=self.lease)
        if problem := (yield from absorb.go_back(self.session, self.lease, step.hosts, self.result)):
            return failed(
                end.reason or "", f"{end.message} Going back to the old definition failed: {problem.message}"
            )
        back = yield from again.run()
        state = (
            "the replica runs on it again"
            if back.reason is None
            else f"the replica is still down ({back.reason})"
        )
        return failed(
            "definition-failed",
            f"{end.message.partition(verdicts.LEFT_ALONE)[0]} The old definition is back, and {state}. "
            "The new one is not tried again without --force.",
        )

    def _notes(
        self, hosts: Iterable[str], change: Callable[[records.Note, str], records.Note]
    ) -> list[Element]:
        name = self.request.resource
        pairs = ((host, self.snapshot.note(name, host)) for host in hosts)
        changed = ((host, change(note, host), note) for host, note in pairs)
        return [edits.record(records.note_id(name, host), new) for host, new, old in changed if new != old]

    def _journal(self, hosts: Iterable[str]) -> dict[str, Any]:
        return {"hosts": list(hosts), "request": self.request.dump(), "progress": self.progress.dump()}

    def _add_steps(self, step: Step, seconds: float | None, moved: tuple[str, ...]) -> None:
        if step.mechanism == verdicts.SWITCHOVER:
            self._switched, self._moved_along = step.hosts, step.collateral
        elif step.mechanism != verdicts.PROVE:
            collateral = [asdict(each) for each in dict.fromkeys((*self._moved_along, *step.collateral))]
            self._moved_along = ()
            for each in step.replicas:
                switched = each.site in self._switched
                role = "Promoted" if switched else each.role
                elsewhere = moved[0] if moved and len(step.replicas) == 1 else None
                self.result.steps.append(
                    StepResult(each.site, seconds, step.mechanism, role, switched, elsewhere, collateral)
                )

    def _constraint_notes(self) -> list[str]:
        nodes: dict[tuple[str, bool], list[str]] = {}
        for ban in self.snapshot.resources[self.request.resource].bans:
            nodes.setdefault((ban.id, ban.promoted_only), []).append(ban.node)
        return [
            f"The constraint {name} keeps it {'unpromoted on' if role else 'off'} {', '.join(hosts)}."
            for (name, role), hosts in list(nodes.items())[:5]
        ]

    def _note(self, text: str) -> None:
        self.session.note(self.result, text)

    def _say(self, step: Step, text: str, kind: str = "info") -> None:
        self.session.say(Event(self.request.resource, text, ", ".join(step.hosts), kind))
