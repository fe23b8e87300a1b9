"""Changes a definition without restarting anything, so that the replicas can then be rolled.

Parameters need only marks. What else a bundle's containers are made of needs a hold, and its absorption.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ..classify import blockers
from ..decide import definition_change, hold, leftovers
from ..formats import definition, ids, values
from ..model.edits import Change
from ..model.records import Rollover
from ..model.request import Request
from ..model.verdicts import End, Verdict, Wait, failed, refused
from ..reasons import Reason
from ..results import Result
from ..simulate import transition
from ..system import containers
from . import reprobe
from .lease import Lease
from .loop import Judge, Task, writing
from .reprobe import Absorption, current, marked
from .session import Session

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


class _Prepared(NamedTuple):
    record: Rollover
    needs_hold: bool


class Redefinition:
    def __init__(self, lease: Lease, result: Result, *, force: bool = False) -> None:
        self.session, self.lease, self.result, self.name = lease.session, lease, result, lease.resource
        self._force, self._has_warned = force, False
        self._prepared: dict[str, _Prepared | End] = {}  # by the digests before and after
        self._was_held = False  # when the definition last changed

    def objection(self, old: Element, new: Element) -> End | None:
        """What is wrong with the new definition itself."""
        name, session, cib = self.name, self.session, self.session.snapshot.cib
        assert cib
        if session.snapshot.rollover(name).failed == definition.digest(new) and not self._force:
            return known_bad(name)
        before, after = definition.engine(old), definition.engine(new)
        if _replicas(after) < _replicas(before):
            advice = "Ban the surplus replicas so that they stop cleanly, then lower it with your usual tool."
            return refused(
                Reason.CANNOT_ABSORB, f"Fewer replicas of {name} would kill a running service. {advice}"
            )
        if (image := after.get("image")) and image != before.get("image") and session.pacemaker.live:
            try:
                if not containers.image_id(session.machine, str(after.tag), image):
                    where = f"There is no image {image} on {session.local}."
                    return refused(Reason.IMAGE_MISSING, f"{where} Pull it on every node first.")
            except containers.NoAnswer as error:
                session.reporter.note(self.result, f"The image was not checked: {error}.")
        changed = Change(replace=definition.grafted(new, cib.element(name))).applied_to(cib.root)
        if not session.pacemaker.scheduler.accepts(changed):
            return refused(
                Reason.BAD_DEFINITION, f"Pacemaker rejects the new definition of {name}. Check its fields."
            )
        return None

    def needs_hold(self, new: Element, spare: Collection[str] = ()) -> bool:
        actions = reprobe.consequences(self.session, Change(replace=marked(self.session, self.name, new)))
        return bool(hold.victims(self.session.snapshot, self.name, actions, spare))

    def change(self, wanted: Callable[[Element], Element]) -> Task[End | None]:
        """`wanted` is asked again at each look: a run that we wait for may be making this very change."""

        def judge() -> Verdict | Task[Verdict]:
            snapshot = self.session.snapshot
            if self.name not in snapshot.resources:
                return self._calm()
            if snapshot.holder(self.name) and not (self.lease.mine and self._prepared):
                return self.lease.turn() or reprobe.taking_over(self.lease, self.result)
            old = current(self.session, self.name)
            if not definition.diff(old, new := wanted(old)):
                return None
            return self._calm() or self._write(old, new, lambda: self._forward(old, new))

        end = yield from self._until(judge)
        return (yield from self._absorbed_or_undone(end))

    def around(self, init: Callable[[], Task[End | None]]) -> Task[End | None]:
        """Run a command that may change the definition, under a hold."""
        session, name = self.session, self.name
        if end := (yield from self._until(self._hold_for_init)):
            return end
        old, known = current(session, name), definition_change.past(session.snapshot, name)
        end = yield from init()
        assert session.snapshot.cib
        if (
            name in session.snapshot.cib.resources
            and self.lease.mine
            and (diff := definition.diff(old, new := current(session, name)))
        ):
            self.result.diff += diff
            self.result.changed = self._was_held = True
            if not session.snapshot.holder(name):
                return (yield from self._absorb())
            record = definition_change.begun(session.snapshot, name, old, known, new)
            yield from session.loop.store(
                name, lambda: definition_change.store(session.snapshot, name, record)
            )
            if problem := self.objection(old, new):
                return (yield from self.go_back(())) or problem
        return (yield from self._absorbed_or_undone(self.lease.lost() or end))

    def go_back(self, hosts: Collection[str]) -> Task[End | None]:
        """The replicas on these hosts have failed, and may restart at once."""
        session, name = self.session, self.name
        session.reporter.say(name, "putting the old definition back")

        def judge() -> Verdict:
            snapshot = session.snapshot
            good = definition_change.past(snapshot, name).good if name in snapshot.resources else None
            if good is None or not definition.diff(now := current(session, name), good):
                return None
            return self._write(
                now,
                good,
                lambda: _Prepared(definition_change.reverting(snapshot, name), self.needs_hold(good, hosts)),
            )

        end = (yield from self._until(judge)) or (yield from self._absorb(hosts))
        return reprobe.telling_of_hold(session, name, end)

    def _until(self, judge: Judge) -> Task[End | None]:
        return self.session.loop.until(self.name, reprobe.timeout(self.session, self.name), judge)

    def _absorb(self, spare: Collection[str] = ()) -> Task[End | None]:
        return Absorption(self.lease, spare, was_held=self._was_held).run()

    def _absorbed_or_undone(self, end: End | None) -> Task[End | None]:
        session, name = self.session, self.name
        problem = (yield from self._absorb()) if self.lease.mine else None
        if (
            problem
            and problem.reason is Reason.CANNOT_ABSORB
            and definition_change.past(session.snapshot, name).good is not None
        ):
            back = "The old definition is back. Make the change in a maintenance window."
            return (yield from self.go_back(())) or failed(Reason.CANNOT_ABSORB, f"{problem.message} {back}")
        return reprobe.telling_of_hold(session, name, problem or end) if self.lease.mine else end

    def _calm(self) -> Verdict:
        snapshot, name = self.session.snapshot, self.name
        if verdict := blockers.of_resource(snapshot, Request(name)) or self.lease.turn(
            snapshot.dependents(name)
        ):
            return verdict
        for node in (node for node in snapshot.resources[name].absent if node.maintenance):
            state = f"{node.name} is {node.condition} and in maintenance"
            return refused(
                Reason.MAINTENANCE, f"{state}, so a replica may still run there. Bring it back first."
            )
        planned = transition.hosts(self.session.simulator.planned(snapshot), name)
        return Wait("Pacemaker is acting on it") if planned or snapshot.in_flight(name) else None

    def _hold_for_init(self) -> Verdict:
        snapshot, name = self.session.snapshot, self.name
        if snapshot.edits(name, ids.HOLD):
            return None
        if verdict := self._calm() or self.lease.claim(snapshot.dependents(name)):
            return verdict
        record = replace(
            snapshot.rollover(name), before=definition.digest(definition_change.current(snapshot, name))
        )
        return writing(self._hold(for_init=True) + definition_change.store(snapshot, name, record))

    def _hold(self, *, for_init: bool) -> Change:
        if not self._has_warned:
            advice = f"after a kill: pcmk-restart recover {self.name}"
            self.session.reporter.say(self.name, f"holding it and its dependents unmanaged; {advice}")
        self._has_warned = True
        return hold.begin(self.session.snapshot, self.name, for_init=for_init)

    def _forward(self, old: Element, new: Element) -> _Prepared | End:
        snapshot, name = self.session.snapshot, self.name
        if end := self.objection(old, new):
            return end
        if (needs_hold := self.needs_hold(new)) and not snapshot.resources[name].is_bundle:
            return refused(Reason.CANNOT_ABSORB, reprobe.all_at_once(name))
        for line in definition.diff(old, new):
            self.session.reporter.say(name, f"definition: {line}")
        return _Prepared(
            definition_change.begun(snapshot, name, old, definition_change.past(snapshot, name), new),
            needs_hold,
        )

    def _write(self, old: Element, new: Element, prepare: Callable[[], _Prepared | End]) -> Verdict:
        """First the record, with a hold if marks are not enough. Then the definition."""
        snapshot, name = self.session.snapshot, self.name
        key = definition.digest(old) + definition.digest(new)
        prepared = self._prepared[key] = self._prepared.get(key) or prepare()
        if isinstance(prepared, End):
            return prepared
        if verdict := self.lease.claim(snapshot.dependents(name)):
            return verdict
        change = definition_change.store(snapshot, name, prepared.record)
        if prepared.needs_hold and not snapshot.edits(name, ids.HOLD):
            change += self._hold(for_init=False)
        self.result.changed, self._was_held = True, snapshot.holder(name) == name
        return writing(
            change or Change(replace=marked(self.session, name, new, hold.previous(snapshot, name)))
        )


def passed(session: Session, name: str, hosts: Collection[str]) -> Task[End | None]:
    """These have been seen to work. After the last replica, nothing of ours stays in the resource."""

    def rest() -> Change:
        snapshot, cib = session.snapshot, session.snapshot.cib
        if not cib or name not in cib.resources or name not in snapshot.resources or snapshot.holder(name):
            return Change()
        if not snapshot.quorum:
            return Change()
        if leftovers.has_only_needless_marks(snapshot, name):
            return Change(
                replace=definition.grafted(current(session, name), session.pacemaker.verbatim(name))
            )
        return definition_change.passed(snapshot, name, hosts)

    return session.loop.store(name, rest)


def known_bad(name: str) -> End:
    return refused(
        Reason.DEFINITION_FAILED,
        f"A replica of {name} has failed on this very definition, and the old one was put back. "
        "Correct it, or try it on one replica again with --force.",
    )


def _replicas(engine: Element) -> int:
    return values.integer(engine.get("replicas") or engine.get("promoted-max") or engine.get("masters"), 1)
