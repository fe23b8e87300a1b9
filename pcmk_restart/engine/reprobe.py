"""Ends a hold. The containers are probed again, so that Pacemaker takes them for current, and it is lifted.

All that it goes by is in the CIB, so any later run can finish what a killed one began.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from ..decide import definition_change, hold, parameters
from ..formats import definition, ids, packing
from ..model.edits import Call, Change
from ..model.snapshot import Resource
from ..model.verdicts import End, Verdict, Wait, failed
from ..reasons import Reason
from ..results import Result
from ..simulate import transition
from ..simulate.transition import Action, Actions
from .lease import Lease
from .loop import Task, writing
from .session import Session

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_ABSORBING = Wait("absorbing its definition")
_LOST_AFTER = 10.0  # seconds; Pacemaker drops a refresh for a node that is cut off, and does not say so


class Absorption:
    def __init__(self, lease: Lease, spare: Collection[str] = (), *, was_held: bool = False) -> None:
        """The replicas on `spare` hosts have failed, and may restart at once."""
        self.session, self.lease, self.name, self._spare = lease.session, lease, lease.resource, spare
        self._needs_hold = was_held or self.session.snapshot.holder(self.name) == self.name
        self._probed: dict[tuple[str, str], str | None] = {}  # the operation that each probe is to replace
        self._asked = 0.0
        self._probe_due_in: int | None = None  # the state of the CIB in which Pacemaker had one to run

    def run(self) -> Task[End | None]:
        """After an End, the hold is still there, unless someone else has ended it."""
        return self.session.loop.until(self.name, timeout(self.session, self.name), self._judge)

    def _judge(self) -> Verdict | Task[Verdict]:
        snapshot, name = self.session.snapshot, self.name
        assert snapshot.cib
        if not snapshot.edits(name, ids.HOLD) and ids.of(ids.HOLD, name) not in snapshot.cib.facts.by_id:
            is_too_soon = self._needs_hold and name in snapshot.cib.resources
            return (self.lease.lost() or _hold_lost(name)) if is_too_soon else None
        if lost := self.lease.lost():
            return lost
        if snapshot.holder(name) != name:  # it was deleted or rebuilt, but its dependents are still held
            return writing(hold.lift(name))
        if end := hold.blinded(snapshot, name):
            return end
        if snapshot.unsettled or snapshot.unclean or not snapshot.quorum or snapshot.in_flight(name):
            return _ABSORBING
        if calls := hold.unprobed(snapshot, name):
            return self._probe(calls[:1])
        if self.session.machine.monotonic() > self._asked + _LOST_AFTER:
            self._probed = {at: key for at, key in self._probed.items() if self._last_key(*at) != key}
        if any(self._is_probing(*place) for place in self._probed):
            return _ABSORBING
        if rest := self._unwritten():
            return writing(rest)
        if snapshot.cib.state != self._probe_due_in:
            actions = consequences(self.session, hold.lift(name))
            if not self._is_probe_due(actions):
                return self._hide_or_lift(hold.victims(snapshot, name, actions, self._spare))
        self._probe_due_in = snapshot.cib.state
        return _ABSORBING

    def _is_probe_due(self, after_lift: Actions) -> bool:
        """Some probes follow a start, and so come only once the hold is gone."""
        return bool(
            transition.hosts(after_lift, self.name, "probe")
            and transition.hosts(consequences(self.session, Change()), self.name, "probe")
        )

    def _hide_or_lift(self, victims: list[Action]) -> Verdict | Task[Verdict]:
        snapshot, name = self.session.snapshot, self.name
        resource, self._needs_hold = snapshot.resources[name], bool(victims)
        is_hopeless = any((a.unit, a.node) in self._probed or a.unit in snapshot.guests for a in victims)
        if victims and (is_hopeless or not resource.is_bundle):
            return failed(Reason.CANNOT_ABSORB, all_at_once(name))
        # With no replica on a node that stays, the scheduler cannot tell whether the change needs a restart.
        is_unseen = resource.is_bundle and not any(snapshot.nodes[host].available for host in resource.hosts)
        if (victims or is_unseen) and (
            change := definition_change.store(snapshot, name, hold.with_running(snapshot, name))
        ):
            return writing(change)
        if not victims:
            return writing(hold.lift(name))
        self._probed |= {(each.unit, each.node): self._last_key(each.unit, each.node) for each in victims}
        return self._probe([hold.probe(snapshot, each) for each in victims])

    def _unwritten(self) -> Change:
        """The target that release 0.1 stored with its hold, or the marks for what an init command changed."""
        session, snapshot, name = self.session, self.session.snapshot, self.name
        cib, record, resource = snapshot.cib, snapshot.rollover(name), snapshot.resources[name]
        assert cib
        if (target := definition.load(packing.unpack(record.target))) is not None:
            if definition.digest(current(session, name)) == record.before != definition.digest(target):
                return Change(replace=marked(session, name, target))
            return definition_change.store(snapshot, name, replace(record, target=""))
        if (previous := hold.previous(snapshot, name)) is None:
            return Change()
        wanted = marked(session, name, current(session, name), previous)
        return Change(replace=wanted if parameters.differ(cib, resource, cib.element(name), wanted) else None)

    def _probe(self, calls: list[Call]) -> Task[Verdict]:
        for call in calls:
            yield from self.session.loop.call(call)
        self._asked = self.session.machine.monotonic()
        return _ABSORBING

    def _is_probing(self, unit: str, node: str) -> bool:
        unanswered = (None, self._probed[unit, node])
        return node in self.session.snapshot.up and self._last_key(unit, node) in unanswered

    def _last_key(self, unit: str, node: str) -> str | None:
        last = self.session.snapshot.history(unit).get(node)
        return last.key if last else None


def take_over(lease: Lease, result: Result) -> Task[End | None]:
    """Finish the change that a dead run left, of the lease's resource or of one that it depends on."""
    session = lease.session
    owner = session.snapshot.holder(lease.resource) or lease.resource
    theirs = lease if owner == lease.resource else Lease(session, owner)
    end = yield from session.loop.until(owner, timeout(session, owner), theirs.claim)
    if not end and session.snapshot.edits(owner, ids.HOLD):
        session.reporter.note(result, f"Finishing the change of {owner}'s definition, which was cut short.")
        result.changed = True
        end = telling_of_hold(session, owner, (yield from Absorption(theirs).run()))
    if theirs is not lease:
        yield from theirs.release()
    return end


def taking_over(lease: Lease, result: Result) -> Task[Verdict]:
    """For a judge: `take_over`, and then a new look."""
    return (yield from take_over(lease, result)) or Wait("", write=Change())


def telling_of_hold(session: Session, name: str, end: End | None) -> End | None:
    if not end or not session.snapshot.edits(name, ids.HOLD):
        return end
    stays = f"{name} and its dependents are still held unmanaged, or every replica would restart."
    way = "See docs/definitions.md for the way out." if end.reason is Reason.CANNOT_ABSORB else ""
    return replace(end, message=f"{end.message} {stays} {way or f'Then: pcmk-restart recover {name}'}")


def current(session: Session, name: str) -> Element:
    return definition.of(session.pacemaker.verbatim(name))


def marked(session: Session, name: str, target: Element, running: Element | None = None) -> Element:
    """The whole resource with this definition, and with marks that keep each replica's parameters."""
    snapshot, whole = session.snapshot, session.pacemaker.verbatim(name)
    assert snapshot.cib
    new, old = definition.grafted(target, whole), whole if running is None else running
    return parameters.with_marks(snapshot.cib, snapshot.resources[name], new, old)


def consequences(session: Session, change: Change) -> Actions:
    assert session.snapshot.cib
    played = session.pacemaker.scheduler.play(change.applied_to(session.snapshot.cib.root))
    return transition.parse(played[0], session.snapshot, connections=True) if played else ()


def timeout(session: Session, name: str) -> float:
    return session.snapshot.resources.get(name, Resource).timeout


def _hold_lost(name: str) -> End:
    """Our probes erase the history that would show it, so the restart is not looked for."""
    return failed(
        Reason.HOLD_LOST,
        f"Someone ended the hold on {name} before that was safe, so Pacemaker may have restarted every "
        f"replica at once. Check the service, and see: pcmk-restart status {name}",
    )


def all_at_once(name: str) -> str:
    return f"Pacemaker would restart every replica of {name} at once for this change."
