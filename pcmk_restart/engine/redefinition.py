"""Changes a definition without restarting anything, so that the replicas can then be rolled.

Parameters need only marks. A bundle's containers are probed again under a hold, which makes Pacemaker
believe that they already run the new definition. Every stage can be read from the CIB, so any later run
can finish what a killed one began.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from ..decide import forecast, gate, hold, parameters, rollover
from ..decide.forecast import Forecast
from ..formats import definition, ids, packing, values
from ..model.edits import Call, Change
from ..model.records import Rollover
from ..model.request import Request
from ..model.snapshot import Resource, Snapshot
from ..model.verdicts import End, Verdict, Wait, failed, refused
from ..results import Result
from ..system import containers
from .lease import Lease
from .session import Task, writing

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

    Wanted = Callable[[Element], Element]  # from the present definition to the one that is asked for


class Redefinition:
    def __init__(self, lease: Lease, result: Result, *, force: bool = False) -> None:
        self.session, self.lease, self.result, self.name = lease.session, lease, result, lease.resource
        self._force = force
        self._spare: Collection[str] = ()  # the hosts whose replica has failed, and may restart at once
        self._prepared: dict[
            str, tuple[Rollover, bool] | End
        ] = {}  # by the change: its record, and whether it needs a hold
        self._probed: dict[
            tuple[str, str], str | None
        ] = {}  # by unit and node: the operation that the probe is to replace
        self._has_warned = self._is_going_back = False

    @property
    def snapshot(self) -> Snapshot:
        return self.session.snapshot

    @property
    def is_held(self) -> bool:
        return bool(self.snapshot.edits(self.name, ids.HOLD))

    def current(self) -> Element:
        return definition.of(self.session.pacemaker.verbatim(self.name))

    def objection(self, old: Element, new: Element) -> End | None:
        """What is wrong with the new definition itself."""
        name, session, cib = self.name, self.session, self.snapshot.cib
        assert cib
        if self.snapshot.rollover(name).failed == definition.digest(new) and not self._force:
            return known_bad(name)
        before, after = definition.engine(old), definition.engine(new)
        counts = [
            values.integer(each.get("replicas") or each.get("promoted-max") or each.get("masters"), 1)
            for each in (before, after)
        ]
        if counts[1] < counts[0]:
            advice = "Ban the surplus replicas so that they stop cleanly, then lower it with your usual tool."
            return refused(
                "cannot-absorb",
                f"Fewer replicas of {name} would kill a container under its service. {advice}",
            )
        if (image := after.get("image")) and image != before.get("image") and session.pacemaker.live:
            try:
                if not containers.image_id(session.machine, str(after.tag), image):
                    return refused(
                        "image-missing",
                        f"There is no image {image} on {session.local}. Pull it on every node first.",
                    )
            except containers.NoAnswer as error:
                session.note(self.result, f"The image was not checked: {error}.")
        if not session.pacemaker.scheduler.accepts(
            Change(replace=definition.grafted(new, cib.element(name))).applied_to(cib.root)
        ):
            return refused(
                "bad-definition", f"Pacemaker does not accept the new definition of {name}. Check its fields."
            )
        return None

    def marked(self, target: Element, running: Element | None = None) -> Change:
        """The write that changes the definition, and no running replica's parameters."""
        assert self.snapshot.cib
        whole = self.session.pacemaker.verbatim(self.name)
        resource, new = self.snapshot.resources[self.name], definition.grafted(target, whole)
        return Change(
            replace=parameters.with_marks(
                self.snapshot.cib, resource, new, whole if running is None else running
            )
        )

    def disturbs(self, change: Change) -> bool:
        return bool(hold.victims(self.snapshot, self.name, self._after(change), self._spare))

    def change(self, wanted: Wanted) -> Task[End | None]:
        """Behind another run, `wanted` is asked again at each look: that run is probably making this very change."""

        def judge() -> Verdict | Task[Verdict]:
            if self.name not in self.snapshot.resources:
                return self._calm()
            if self.snapshot.holder(self.name) and not (self.lease.mine and self._prepared):
                return self.lease.turn() or self.taking_over()
            old = self.current()
            return (
                (self._calm() or self._write(old, new)) if definition.diff(old, new := wanted(old)) else None
            )

        return self._with_hold_finished(judge)

    def go_back(self, hosts: Collection[str]) -> Task[End | None]:
        self.session.say(self.name, "putting the old definition back")
        self._spare, self._is_going_back = hosts, True
        self._prepared.clear()
        self._probed.clear()

        def judge() -> Verdict:
            if (
                self.name not in self.snapshot.resources
                or (good := rollover.past(self.snapshot, self.name).good) is None
            ):
                return None
            return self._write(self.current(), good)

        return self._with_hold_finished(judge)

    def around(self, init: Callable[[], Task[End | None]]) -> Task[End | None]:
        """Run a command that may change the definition, under a hold."""
        session, name = self.session, self.name

        def held() -> Verdict:
            if self.is_held:
                return None
            self._warn()
            record = replace(self.snapshot.rollover(name), before=definition.digest(self.current()))
            change = hold.begin(self.snapshot, name, for_init=True) + rollover.store(name, record)
            return (
                self._calm() or self.lease.claim(self.snapshot.dependents(name)) or self.lease.write(change)
            )

        if end := (yield from session.until(name, self._timeout, held)):
            return end
        old, known = self.current(), rollover.past(self.snapshot, name)
        end = yield from init()
        if self.lease.lost() or name not in self.snapshot.resources or not self.is_held:
            return self.lease.lost() or (yield from self.finish()) or end
        if diff := definition.diff(old, new := self.current()):
            self.result.diff += diff
            self.result.changed = True
            record = rollover.begun(self.snapshot, name, old, known, new)
            yield from session.ensure(name, lambda: self._storing(record))
            if problem := self.objection(old, new):
                return (yield from self.go_back(())) or problem
        return (yield from self.finish()) or end

    def take_over(self) -> Task[End | None]:
        """Finish the change that a dead run left, of this resource or of one that it depends on."""
        owner = self.snapshot.holder(self.name) or self.name
        theirs = self if owner == self.name else Redefinition(Lease(self.session, owner), self.result)
        end = yield from self.session.until(owner, self._timeout, theirs.lease.claim)
        if not end and theirs.is_held:
            self.session.note(
                self.result, f"Finishing the change of {owner}'s definition, which was cut short."
            )
            self.result.changed = True
            end = yield from theirs.finish()
        if theirs is not self:
            yield from theirs.lease.release()
        return end

    def finish(self) -> Task[End | None]:
        """Absorb the definition, and lift the hold."""
        end = yield from self.session.until(self.name, self._timeout, self._absorb)
        if end and self.is_held and "still held" not in end.message:
            stays = (
                f"{self.name} and its dependents are still held unmanaged, or every replica would restart."
            )
            return replace(end, message=f"{end.message} {stays} Then: pcmk-restart recover {self.name}")
        return end

    def passed(self, hosts: Collection[str]) -> Task[End | None]:
        """These have been seen to work. After the last replica, nothing of ours stays in the resource."""

        def rest() -> Change:
            snapshot, resource = self.snapshot, self.snapshot.resources.get(self.name)
            if not resource or not snapshot.cib or self.name not in snapshot.cib.resources or self.is_held:
                return Change()
            traces = (
                each.get("id", "") for each in snapshot.cib.element(self.name).iter("instance_attributes")
            )
            if any(each.startswith((ids.of(ids.OLD), ids.of(ids.NEW))) for each in traces) and not any(
                r.outdated for r in resource.replicas
            ):
                return self.marked(self.current(), definition.of(snapshot.cib.element(self.name)))
            return rollover.passed(snapshot, self.name, hosts)

        return self.session.ensure(self.name, rest)

    @property
    def _timeout(self) -> float:
        return self.snapshot.resources.get(self.name, Resource).timeout

    def _with_hold_finished(self, judge: Callable[[], Verdict | Task[Verdict]]) -> Task[End | None]:
        end = yield from self.session.until(self.name, self._timeout, judge)
        return ((yield from self.finish()) if self.lease.mine else None) or end

    def taking_over(self) -> Task[Verdict]:
        """For a judge: after `take_over`, look again."""
        return (yield from self.take_over()) or Wait("", write=Change())

    def _calm(self) -> Verdict:
        snapshot, name = self.snapshot, self.name
        if verdict := gate.hindrance(snapshot, Request(name)) or self.lease.turn(snapshot.dependents(name)):
            return verdict
        for node in (node for node in snapshot.resources[name].absent if node.maintenance):
            return refused(
                "maintenance",
                f"{node.name} is {node.condition} and in maintenance, so a replica may still run there. Bring it back first.",
            )
        is_moving = snapshot.in_flight(name) or forecast.hosts(self.session.foresight.planned(snapshot), name)
        return Wait("Pacemaker is acting on it") if is_moving else None

    def _write(self, old: Element, new: Element) -> Verdict:
        """First the record, with a hold if marks are not enough. Then the definition."""
        key = definition.digest(old) + definition.digest(new)
        if key not in self._prepared:
            self._prepared[key] = self._prepare(old, new)
        if isinstance(prepared := self._prepared[key], End):
            return prepared
        record, needs_hold = prepared
        if verdict := self.lease.claim(self.snapshot.dependents(self.name)):
            return verdict
        change = self._storing(record)
        if needs_hold and not self.is_held:
            self._warn()
            change += hold.begin(self.snapshot, self.name, for_init=False)
        self.result.changed = True
        return writing(change or self.marked(new, hold.previous(self.snapshot, self.name)))

    def _prepare(self, old: Element, new: Element) -> tuple[Rollover, bool] | End:
        snapshot, name, known = self.snapshot, self.name, rollover.past(self.snapshot, self.name)
        if not self._is_going_back and (end := self.objection(old, new)):
            return end
        needs_hold = self.is_held or self.disturbs(self.marked(new))
        if needs_hold and not self.is_held and not snapshot.resources[name].is_bundle:
            return refused(
                "cannot-absorb", f"Pacemaker would restart every replica of {name} at once for this change."
            )
        for line in () if self._is_going_back else definition.diff(old, new):
            self.session.say(name, f"definition: {line}")
        return rollover.reverting(snapshot, name, known) if self._is_going_back else rollover.begun(
            snapshot, name, old, known, new
        ), needs_hold

    def _storing(self, record: Rollover) -> Change:
        return Change() if self.snapshot.rollover(self.name) == record else rollover.store(self.name, record)

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            self.session.say(
                self.name,
                f"holding it and its dependents unmanaged; after a kill: pcmk-restart recover {self.name}",
            )

    def _after(self, change: Change) -> Forecast:
        assert self.snapshot.cib
        played = self.session.pacemaker.scheduler.play(change.applied_to(self.snapshot.cib.root))
        return forecast.parse(played[0], self.snapshot, connections=True) if played else ()

    def _absorb(self) -> Verdict | Task[Verdict]:
        snapshot, name = self.snapshot, self.name
        if not self.is_held and ids.of(ids.HOLD, name) not in (
            snapshot.cib.facts.by_id if snapshot.cib else ()
        ):
            return None
        if lost := self.lease.lost():
            return lost
        if (
            name not in snapshot.resources or not self.is_held
        ):  # deleted or rebuilt; its dependents are still held
            return writing(hold.lift(name))
        absorbing, record = Wait("absorbing its definition"), snapshot.rollover(name)
        if end := hold.blinded(snapshot, name):
            return end
        if snapshot.unsettled or snapshot.unclean or not snapshot.quorum or snapshot.in_flight(name):
            return absorbing
        if calls := hold.unprobed(snapshot, name):
            return self._probe(calls[:1], absorbing)
        if any(
            self._last_key(*place) in (None, key)
            for place, key in self._probed.items()
            if self._is_up(place[1])
        ):
            return absorbing
        if rest := self._unwritten(record):
            return writing(rest)
        actions = self._after(hold.lift(name))
        if forecast.hosts(actions, name, "probe"):
            return absorbing
        if not (victims := hold.victims(snapshot, name, actions, self._spare)):
            return writing(hold.lift(name))
        if not snapshot.resources[name].is_bundle or any(
            (a.unit, a.node) in self._probed or a.unit in snapshot.guests for a in victims
        ):
            return self._give_up()
        if change := self._storing(hold.with_running(snapshot, name, victims)):
            return writing(change)
        self._probed |= {(each.unit, each.node): self._last_key(each.unit, each.node) for each in victims}
        return self._probe([hold.probe(snapshot, each) for each in victims], absorbing)

    def _unwritten(self, record: Rollover) -> Change:
        """The target that release 0.1 stored with its hold, or the marks for what an init command changed."""
        snapshot, name = self.snapshot, self.name
        assert snapshot.cib
        if (target := definition.load(packing.unpack(record.target))) is not None:
            is_untouched = definition.digest(self.current()) == record.before != definition.digest(target)
            return self.marked(target) if is_untouched else rollover.store(name, replace(record, target=""))
        previous, now = hold.previous(snapshot, name), snapshot.cib.element(name)
        if previous is None or not parameters.differ(snapshot.cib, snapshot.resources[name], now, previous):
            return Change()
        change = self.marked(self.current(), previous)
        assert change.replace is not None
        return (
            change
            if parameters.differ(snapshot.cib, snapshot.resources[name], now, change.replace)
            else Change()
        )

    def _probe(self, calls: list[Call], verdict: Wait) -> Task[Verdict]:
        for call in calls:
            yield from self.session.call(call)
        return verdict

    def _give_up(self) -> Task[Verdict]:
        message = f"Pacemaker would restart every replica of {self.name} at once for this change."
        if self._is_going_back or rollover.past(self.snapshot, self.name).good is None:
            return failed("cannot-absorb", f"{message} See docs/definitions.md for the way out.")
        back = "The old definition is back. Make the change in a maintenance window."
        return (yield from self.go_back(())) or failed("cannot-absorb", f"{message} {back}")

    def _is_up(self, node: str) -> bool:
        return node in self.snapshot.nodes and self.snapshot.nodes[node].state != "offline"

    def _last_key(self, unit: str, node: str) -> str | None:
        last = self.snapshot.history(unit).get(node)
        return last.key if last else None


def known_bad(name: str) -> End:
    return refused(
        "definition-failed",
        f"A replica of {name} has failed on this very definition, and the old one was put back. "
        "Correct it, or try it on one replica again with --force.",
    )
