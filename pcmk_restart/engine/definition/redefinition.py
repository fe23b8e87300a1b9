"""Writes a definition without restarting anything, so that the replicas can then be rolled.

1. Ask the scheduler what the new definition would restart.
2. Record the way back. If containers would restart, do that under a hold, and erase their history.
3. Write the definition, with per-node overrides that keep each replica on its old parameters.
4. If there is a hold, let Pacemaker probe the containers, and lift it.

The run may die after any write, and nothing restarts.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...classify import blockers
from ...decide.definition import change_record, hold, impact
from ...decide.procedure import Situation, pacemaker_at_work
from ...formats import Element, definition, undo, values
from ...model.edits import Change
from ...model.progress import Progress
from ...model.records import DefinitionChange
from ...model.request import Request
from ...model.verdicts import End, Verdict, Wait, failed, refused
from ...reasons import Outcome, Reason
from ...results import Result
from ...simulate import transition
from ..lease import Lease
from ..loop import READ_AGAIN, Task, writing
from . import definitions, recording, reprobe
from .hold import Hold, await_turn

IN_A_WINDOW = "Make the change in a maintenance window."


class _Prepared(NamedTuple):
    record: DefinitionChange
    hold: hold.Plan | None  # None if overrides are enough


class Redefinition:
    def __init__(self, lease: Lease, result: Result, request: Request | None = None) -> None:
        """`request` has the options that say which refusals to override."""
        self.lease, self.session = lease, lease.session
        self.result = result
        self.name = lease.resource
        self._request = request or Request(self.name)
        self._prepared: dict[object, _Prepared | End] = {}

    def objection(self, old: Element, new: Element) -> End | None:
        """Return what is wrong with the new definition itself."""
        snapshot, name = self.session.snapshot, self.name
        if refusal := self.known_bad(new):
            return refusal
        if _replicas(new) < _replicas(old):
            return refused(
                Reason.CANNOT_ABSORB,
                f"Fewer replicas of {name} would kill a running service.",
                "Ban the surplus replicas so that they stop cleanly, then lower it with your usual tool.",
            )
        changed = Change(replace=definition.grafted(new, snapshot.known_cib.element(name)))
        if not self.session.pacemaker.scheduler.accepts(changed.applied_to(snapshot.known_cib.root)):
            message = f"Pacemaker rejects the new definition of {name}."
            return refused(Reason.BAD_DEFINITION, message, "Check its fields.")
        return None

    def known_bad(self, new: Element) -> End | None:
        """Return the refusal of a definition on which a replica has failed."""
        has_failed = self.session.snapshot.definition_change(self.name).failed == definition.digest(new)
        is_refused = has_failed and not self._request.options.overrides(Reason.DEFINITION_FAILED)
        return change_record.known_bad(self.name) if is_refused else None

    def needed_hold(self, new: Element, failed_hosts: Collection[str] = ()) -> hold.Plan | End | None:
        """Return the hold that this change needs, None if it needs none, or why it cannot be rolled."""
        session, snapshot, name = self.session, self.session.snapshot, self.name
        scheduler = session.pacemaker.scheduler
        changed = Change(replace=definitions.with_overrides(session, snapshot, name, new))
        replicas = impact.protected(snapshot, name, failed_hosts)
        instances = impact.to_reprobe(
            scheduler, snapshot, changed.applied_to(snapshot.known_cib.root), name, replicas
        )
        if instances is None:
            return replace(reprobe.all_at_once(name, IN_A_WINDOW), outcome=Outcome.REFUSED)
        return hold.plan(scheduler, snapshot, name, instances) if instances else None

    def write(self, old: Element, new: Element) -> Verdict | Task[Verdict]:
        """Take the next step from `old` to `new`. The caller decides again after each."""
        return self._write(old, new, (), partial(change_record.begun, self.session.snapshot, self.name, new))

    def go_back(self, hosts: Collection[str], *, has_failed: bool = True) -> Task[End | None]:
        """Put the last good definition back. The replicas on these hosts have failed, and may restart."""
        session, name = self.session, self.name
        session.reporter.say(name, "putting the old definition back")

        def judge() -> Verdict | Task[Verdict]:
            snapshot = session.snapshot
            if name not in snapshot.resources:
                return None
            now = definitions.current(session, name)
            good = change_record.good_definition(snapshot, name, now, session.replaced)
            if good is None or not definition.differ(now, good):
                return None
            if gaps := undo.gaps(good):
                record = replace(snapshot.definition_change(name), failed=definition.digest(now))
                return writing(change_record.store(snapshot, name, record)) or change_record.needs_secret(
                    name, gaps
                )
            if snapshot.unsettled:
                return Wait(snapshot.unsettled)
            if blocker := snapshot.resources[name].unmanaged_by:
                later = f"Once Pacemaker manages it again, go back: pcmk-restart update {name} --rollback"
                return failed(blocker.reason, blocker.message, later)
            if verdict := self._await_thaw():
                return verdict
            return self._write(
                now,
                good,
                hosts,
                partial(change_record.reverting, snapshot, name, good, has_failed=has_failed),
            )

        return session.loop.until(name, reprobe.timeout(session, name), judge)

    def await_calm(self) -> Verdict:
        """Return None once no other run, and no action of Pacemaker, is in the way of a change."""
        snapshot, name = self.session.snapshot, self.name
        if verdict := blockers.of_resource(snapshot, Request(name)):
            return verdict
        if verdict := self._await_thaw() or self.lease.turn(snapshot.dependents(name)):
            return verdict
        for node in snapshot.resources[name].absent:
            if node.maintenance:
                message = (
                    f"{node.name} is {node.condition} and in maintenance, so a replica may still run there."
                )
                return refused(Reason.MAINTENANCE, message, "Bring it back first.")
        planned = self.session.simulator.planned(snapshot)
        request = Request(name)
        situation = Situation(snapshot, request, Progress.begin(snapshot, request), lambda: planned)
        if verdict := pacemaker_at_work(situation, situation.resource):
            return verdict
        for other in snapshot.dependents(name):  # a hold would put off their recovery
            if snapshot.in_flight(other) or transition.hosts(planned, other):
                return Wait(f"Pacemaker is acting on {other}")
        return None

    def _await_thaw(self) -> Verdict:
        """Return None unless another hold unmanages everything. No change would seem to restart anything."""
        other = hold.freezing(self.session.snapshot, Request(self.name))
        return reprobe.await_end(self.session, other) if other else None

    def _write(
        self,
        old: Element,
        new: Element,
        failed_hosts: Collection[str],
        recorded: Callable[[Collection[str]], DefinitionChange],
    ) -> Verdict | Task[Verdict]:
        """Take the next step from `old` to `new`. `recorded` makes the record, given the secrets' names."""
        session, snapshot, name = self.session, self.session.snapshot, self.name
        key = definition.digest(old), definition.digest(new), snapshot.resources[name].replicas
        if key not in self._prepared:
            plan = self.needed_hold(new, failed_hosts)
            private = definitions.private_parameters(session, snapshot, name)
            self._prepared[key] = plan if isinstance(plan, End) else _Prepared(recorded(private), plan)
        prepared = self._prepared[key]
        if isinstance(prepared, End):
            return prepared
        if prepared.hold and (verdict := await_turn(session, prepared.hold)):
            return verdict
        if verdict := self.lease.claim(
            prepared.hold.neighbours if prepared.hold else snapshot.dependents(name)
        ):
            return verdict
        session.replaced[definition.digest(old)] = old
        if prepared.hold:
            del self._prepared[key]
            return self._write_under(Hold(self.lease, prepared.hold, prepared.record), old, new, failed_hosts)
        if record := change_record.store(snapshot, name, prepared.record):
            return writing(record)
        self.result.changed = True
        return writing(Change(replace=definitions.with_overrides(session, snapshot, name, new)))

    def _write_under(
        self, held: Hold, old: Element, new: Element, failed_hosts: Collection[str]
    ) -> Task[Verdict]:
        session, name = self.session, self.name

        had_changed = self.result.changed

        def is_unchanged() -> bool:
            is_there = name in session.snapshot.resources
            return is_there and not definition.differ(definitions.current(session, name), old)

        def write() -> Verdict:
            if not is_unchanged():  # by us, or by the operator. Then the caller decides again
                return None
            self.result.changed = True
            whole = definitions.with_overrides(session, held.before, name, new)
            return writing(Change(replace=whole, only_if=held.conditions))

        end = yield from held.until_erased(write)
        is_written = not is_unchanged()
        if problem := (yield from held.end(tuple(failed_hosts))):
            return problem
        if end is None or is_written:  # if trouble came after the write, the roll will meet it
            return READ_AGAIN
        if self.lease.mine:
            self.result.changed = had_changed
            earlier = held.before.definition_change(name)
            record = change_record.with_nothing_hidden(replace(held.record, untried=earlier.untried))
            yield from recording.store(session, self.result, name, record)
        # Pacemaker first deals with the node. Then the caller decides again.
        return READ_AGAIN if end.reason is Reason.NODE_UNAVAILABLE else end


def _replicas(resource: Element) -> int:
    engine = definition.engine(resource)
    return values.integer(engine.get("replicas") or engine.get("promoted-max") or engine.get("masters"), 1)
