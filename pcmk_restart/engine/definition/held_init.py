"""Runs an init command that may change a definition, so that its change restarts nothing and can be rolled.

Nobody knows beforehand what it will change, so all of the resource's history is erased under a hold.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from ...decide.definition import change_record, hold, impact
from ...formats import Element, definition
from ...model.edits import Change
from ...model.verdicts import End, PutBack, Undone, Verdict, failed, sentences
from ...reasons import Reason
from ...simulate import transition
from ..loop import Task, writing
from . import definitions, recording, redefinition, reprobe
from .hold import Hold, await_turn
from .redefinition import Redefinition

# The command must be dead before the probe ban expires. It may go on while the last renewal is younger than
# the first time, and is killed once nobody has confirmed that for the second.
_FRESH = hold.PROBE_BAN_LIFE / 2
_SILENCE = hold.PROBE_BAN_LIFE / 2 - 1

Guard = tuple[Callable[[], bool], float]


class HeldInit:
    def __init__(self, change: Redefinition) -> None:
        self._change = change
        self._lease, self._session = change.lease, change.session
        self._result = change.result
        self._name = change.name
        self._plan: hold.Plan | None = None

    def run(self, command: Callable[[Guard], Task[End | None]]) -> Task[End | None]:
        """Hold the resource, run the command with the guard that kills it, and end the hold."""
        session, lease, name = self._session, self._lease, self._name
        if end := (yield from session.loop.until(name, reprobe.timeout(session, name), self._prepare)):
            return end
        assert self._plan
        present = definition.digest(definitions.current(session, name))
        held = Hold(lease, self._plan, replace(session.snapshot.definition_change(name), before=present))
        if end := (yield from held.until_erased()):
            end = _cut_short(end, "was not run")
        else:
            guard = (lambda: lease.mine and lease.renews_hold and lease.age < _FRESH), _SILENCE
            end = yield from self._watched(held, command(guard))
        if lost := lease.lost():
            return lost
        if self._is_configured:
            end = (yield from self._adopt(held)) or end or self._others_restarted(held)
        return (yield from held.end()) or end

    @property
    def _is_configured(self) -> bool:
        cib = self._session.snapshot.cib
        return cib is not None and self._name in cib.resources

    def _prepare(self) -> Verdict:
        """Return None once the hold is planned, and the lease covers it."""
        session, snapshot, name = self._session, self._session.snapshot, self._name
        if verdict := self._change.await_calm() or writing(definitions.conversion(session, name)):
            return verdict
        replicas = impact.protected(snapshot, name)
        instances = (*impact.containers(replicas), *impact.services(snapshot, name, replicas))
        if self._plan is None or self._plan.instances != instances:
            definitions.private_parameters(session, snapshot, name)  # later, its container cannot be seen
            plan = hold.plan(session.pacemaker.scheduler, snapshot, name, instances)
            if isinstance(plan, End):
                return plan
            self._plan = replace(plan, is_for_init=True)
        return await_turn(session, self._plan) or self._lease.claim(self._plan.neighbours)

    def _watched(self, held: Hold, command: Task[End | None]) -> Task[End | None]:
        """Run the command. Kill it if the cluster needs Pacemaker to act, which the hold forbids."""
        with closing(command):
            while True:
                try:
                    yield next(command)
                except StopIteration as ended:
                    end: End | None = ended.value
                    return end
                if end := held.disturbance() or self._new_failure(held):
                    return _cut_short(end, "was stopped")
                # At once: if we die, a probe with the new parameters might miss what runs with the old.
                if end := (yield from self._keep_parameters(held)):
                    return end

    def _new_failure(self, held: Hold) -> End | None:
        assert self._plan
        now, before = self._session.snapshot.resources, held.before.resources
        for name in (self._name, *self._plan.neighbours):
            if name in now and (failures := now[name].failures_since(before[name])):
                message = f"{name} failed on {failures[0].node} while it was unmanaged: {failures[0].cause}."
                return failed(Reason.REPLICA_FAILED, message, "Run this again once it has recovered.")
        return None

    def _keep_parameters(self, held: Hold) -> Task[End | None]:
        def rest() -> Change:
            if not self._is_configured or not self._lease.mine:
                return Change()
            return reprobe.restored_overrides(self._session, held.before, self._name, held.resource_before)

        return self._session.loop.store(self._name, rest)

    def _adopt(self, held: Hold) -> Task[End | None]:
        """Record what the command has changed, or take it back if it cannot be rolled."""
        session, name, before = self._session, self._name, held.before
        if end := (yield from self._keep_parameters(held)):
            return end
        old, new = definition.of(held.resource_before), definitions.current(session, name)
        unchanged = change_record.with_nothing_hidden(held.record)
        if not definition.differ(old, new):
            yield from recording.store(session, self._result, name, unchanged)
            return None
        self._result.diff += definitions.diff(session, before, name, old, new)
        problem = self._change.objection(old, new)
        hidden = None if problem else self._hidden_by_probes(held)
        if hidden is None:
            if end := (yield from self._take_back(held, old)):
                return end
            yield from recording.store(session, self._result, name, unchanged)
            problem = problem or reprobe.all_at_once(name, redefinition.IN_A_WINDOW)
            return replace(problem, undone=(Undone(PutBack.DEFINITION, name),))
        self._result.changed = True
        session.replaced[definition.digest(old)] = old
        record = change_record.begun(before, name, new, definitions.private_parameters(session, before, name))
        record = replace(record, running=(held.record if hidden else unchanged).running)
        yield from recording.store(session, self._result, name, record)
        return None

    def _others_restarted(self, held: Hold) -> End | None:
        """Return a failure if the command has also changed a resource whose replicas nothing kept running."""
        now, before = self._session.snapshot, held.before
        others = before.known_cib.resources.keys() & now.known_cib.resources.keys() & before.resources.keys()
        changed = [
            name
            for name in sorted(others - {self._name, *now.runs, *before.runs})  # a run changes its own safely
            if definition.differ(*(change_record.current(each, name) for each in (before, now)))
        ]
        if not changed:
            return None
        root = impact.with_status_of(before, hold.lift(self._name).applied_to(now.known_cib.root))
        planned = impact.actions(self._session.pacemaker.scheduler, before, root)
        hit = [
            name
            for name in changed
            if transition.hosts(
                impact.restarts(before, name, planned, impact.protected(before, name)), name, "stop"
            )
        ]
        if not hit:
            return None
        return failed(
            Reason.COLLATERAL,
            f"The init command also changed {', '.join(hit)}, which Pacemaker restarts on all nodes at once.",
            "Give each resource an init command of its own, or use: pcmk-restart push FILE",
            f"Then run this again, to roll {self._name}.",
        )

    def _hidden_by_probes(self, held: Hold) -> list[impact.Instance] | None:
        """Return what would have restarted with its history, or None if no probe prevents that."""
        cib, name, before = self._session.snapshot.cib, self._name, held.before
        assert cib
        changed = impact.with_status_of(before, hold.lift(name).applied_to(cib.root))
        scheduler = self._session.pacemaker.scheduler
        return impact.to_reprobe(scheduler, before, changed, name, impact.protected(before, name))

    def _take_back(self, held: Hold, old: Element) -> Task[End | None]:
        session, name = self._session, self._name

        def rest() -> Change:
            if not self._is_configured or not definition.differ(definitions.current(session, name), old):
                return Change()
            return Change(replace=definitions.with_overrides(session, held.before, name, old))

        return session.loop.store(name, rest)


def _cut_short(cause: End, how: str) -> End:
    return failed(Reason.INIT_FAILED, sentences(cause.message, f"The init command {how}."), *cause.advice)
