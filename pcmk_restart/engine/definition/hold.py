"""Begins a hold: puts it in force, and has Pacemaker forget the replicas. `reprobe` ends it."""

from __future__ import annotations

from collections.abc import Callable

from ...decide.definition import change_record, hold
from ...decide.definition.impact import Instance
from ...formats import Element
from ...model.edits import Call
from ...model.records import DefinitionChange
from ...model.snapshot import Snapshot
from ...model.verdicts import End, Verdict, Wait, failed, refused
from ...reasons import Reason
from ..lease import Lease
from ..loop import READ_AGAIN, Task, writing
from ..session import Session
from . import reprobe


class Hold:
    def __init__(self, lease: Lease, plan: hold.Plan, record: DefinitionChange) -> None:
        """The lease must cover the plan's neighbours. `record` is written together with the hold."""
        self._lease, self._session = lease, lease.session
        self._plan = plan
        self._name = plan.resource
        self.before: Snapshot = self._session.snapshot  # the last in which the replicas can be seen
        self.resource_before: Element = self._session.pacemaker.verbatim(self._name)
        self.record = change_record.before_probes(self.before, self._name, record)
        self._has_begun = False  # its first write has been sent
        self._has_landed = False
        self._asked_at: dict[Instance, float] = {}

    def until_erased(self, then: Callable[[], Verdict] = lambda: None) -> Task[End | None]:
        """Put the hold in force and erase the history. Then ask `then` for as long as it says Wait."""
        session, name = self._session, self._name
        held = "every resource" if self._plan.bans_all_probes else ", ".join((name, *self._plan.neighbours))
        session.reporter.say(name, f"temporarily unmanaged: {held}")
        return session.loop.until(name, reprobe.timeout(session, name), lambda: self._erase() or then())

    @property
    def conditions(self) -> tuple[str, ...]:
        """Those under which a new definition may be written."""
        return hold.still_erased(self._plan.instances)

    def disturbance(self) -> End | None:
        """Return why the hold must end at once. While it lasts, Pacemaker cannot fail anything over."""
        snapshot, name = self._session.snapshot, self._name
        if lost := self._lease.lost():
            return lost
        nodes = sorted(_members(self.before) ^ _members(snapshot))
        if nodes and not snapshot.unsettled:  # in an election, nodes that have not left can look offline
            message = f"{', '.join(nodes)} left or joined the cluster while {name} was unmanaged."
            return refused(Reason.NODE_UNAVAILABLE, message, "Run this again once the cluster has settled.")
        if self._has_begun and not self._lease.renews_hold:
            message = f"This run was held up for so long that its hold on {name} expired."
            return failed(Reason.HOLD_LOST, message, "Run this again.")
        return None

    def end(self, failed_hosts: tuple[str, ...] = ()) -> Task[End | None]:
        """Let Pacemaker probe the replicas, and lift the hold."""
        return reprobe.Reprobe(self._lease, failed_hosts, self.before if self._has_landed else None).run()

    def _erase(self) -> Verdict:
        """Return None once the hold is in force and the history is gone."""
        snapshot, name = self._session.snapshot, self._name
        if end := self.disturbance():
            return end
        if snapshot.unsettled:
            return Wait(snapshot.unsettled)
        if not (hold.is_on_resource(snapshot, name) and hold.has_probe_ban(snapshot, name)):
            return self._put_in_force()
        self._has_landed = True
        left = hold.remembered(snapshot, self._plan.instances)
        if on_hosts := [instance for instance in left if instance.node not in snapshot.guests]:
            return self._refresh(on_hosts)
        # A guest counts as offline while its container is unknown, so crm_resource cannot reach it. Nor does
        # it need to: only the CIB keeps a guest's history.
        return writing(hold.erasure(left))

    def _put_in_force(self) -> Verdict:
        snapshot, name = self._session.snapshot, self._name
        if self._has_landed or name not in snapshot.resources:
            return failed(Reason.HOLD_LOST, f"Someone removed the hold on {name}.", "Run this again.")
        if verdict := await_turn(self._session, self._plan):  # another hold has won the race
            return verdict
        self._has_begun = self._lease.renews_hold = True
        date_in = self._session.loop.writer.date_in
        no_shutdowns = hold.put_off_shutdowns(snapshot, self._plan, date_in)
        if first := no_shutdowns + hold.pause_monitors(snapshot, self._plan, date_in):
            return writing(first)
        if hold.has_monitors(snapshot, self._plan):
            return Wait("Pacemaker is stopping the monitors in the containers")
        in_force = hold.begin(snapshot, self._plan, date_in)
        return writing(in_force + change_record.store(snapshot, name, self.record))

    def _refresh(self, instances: list[Instance]) -> Verdict:
        now = self._session.machine.monotonic()
        awaited = {instance for instance, at in self._asked_at.items() if now < at + reprobe.LOST_AFTER}
        due = [instance for instance in instances if instance not in awaited]
        # A refresh changes a cluster property, so no renewal can land beside one.
        if not due or self._lease.is_due:
            return Wait("Pacemaker is forgetting the replicas")
        for instance in due:
            self._session.loop.writer.call([Call("refresh", instance.node, instance.unit)])
            self._asked_at[instance] = now
            if self._lease.is_due:
                break
        return READ_AGAIN


def await_turn(session: Session, plan: hold.Plan) -> Verdict:
    """Return None unless another resource's hold must end before this one begins."""
    other = hold.conflicting(session.snapshot, plan)
    return reprobe.await_end(session, other) if other else None


def _members(snapshot: Snapshot) -> set[str]:
    nodes = (node for node in snapshot.nodes.values() if not node.container)
    return {node.name for node in nodes if node.state not in ("offline", "unclean")}
