"""Ends a hold: lets Pacemaker probe the replicas, checks that none would restart, and lifts the hold.

All that it goes by is in the CIB, so any later run can end the hold of one that was killed.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ...decide.definition import change_record, hold, impact, overrides
from ...decide.definition.impact import Instance
from ...formats import Element, definition, legacy
from ...model.edits import Call, Change
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import End, Verdict, Wait, failed
from ...reasons import Reason
from ...results import Result
from ...simulate import transition
from ...simulate.transition import Actions
from ..lease import Lease
from ..loop import READ_AGAIN, Task, writing
from ..session import Session
from . import definitions

LOST_AFTER = 10.0  # seconds; Pacemaker drops a refresh for a node that is cut off, and does not say so
_PROBING = Wait("Pacemaker is probing the replicas")


class Reprobe:
    def __init__(
        self, lease: Lease, failed_hosts: Collection[str] = (), before: Snapshot | None = None
    ) -> None:
        """The replicas on `failed_hosts` may restart at once. `before` is from before the hold, if known."""
        self._lease, self._session = lease, lease.session
        self._name = lease.resource
        self._failed_hosts = failed_hosts
        self._before = before or self._session.snapshot
        self._was_in_force = before is not None or hold.is_on_resource(self._session.snapshot, self._name)
        self._refreshed: dict[Instance, str | None] = {}  # the operation that each probe is to replace
        self._refreshed_at = 0.0
        self._probes_due_in: int | None = None  # the state of the CIB in which Pacemaker had some to run
        self._was_safe_to_lift = False
        self._would_restart = False

    def run(self) -> Task[End | None]:
        """End the hold. After an End it is left to expire, unless it has no date."""
        session, name = self._session, self._name
        end = yield from session.loop.until(name, timeout(session, name), self._judge)
        self._lease.renews_hold = False
        if end and hold.is_undated(session.snapshot, name):
            stays = f"{name} stays unmanaged, or every replica would restart."
            return replace(end, advice=(*end.advice, stays, f"Then: pcmk-restart recover {name}"))
        return end

    def _judge(self) -> Verdict | Task[Verdict]:
        snapshot, name = self._session.snapshot, self._name
        if lost := self._lease.lost():
            return lost
        if name not in snapshot.resources or not snapshot.cib or name not in snapshot.cib.resources:
            return writing(hold.lift(name)) if hold.is_left(snapshot, name) else None
        if self._was_safe_to_lift and not hold.is_left(snapshot, name):
            return all_at_once(name) if self._would_restart else None
        if hold.has_probe_ban(snapshot, name):
            return writing(hold.allow_probes(name))
        if verdict := self._finish_undated() or self._await_probes():
            return verdict
        planned = self._actions_after(hold.lift(name))
        if self._are_probes_due(planned):
            return _PROBING
        replicas = impact.protected(snapshot, name, self._failed_hosts)
        restarts = impact.restarts(snapshot, name, planned, replicas)
        if hold.is_on_resource(snapshot, name):
            return self._hide(restarts) or self._lift(restarts)
        if hold.is_left(snapshot, name):
            return writing(hold.lift(name))
        is_harmed = self._was_in_force and (restarts or self._has_restarted())
        return _ended_too_soon(name) if is_harmed else None

    def _finish_undated(self) -> Verdict:
        """Write what an earlier release had left unwritten under its hold, which does not expire."""
        session, snapshot, name = self._session, self._session.snapshot, self._name
        if not hold.is_undated(snapshot, name):
            return None
        now, record = definitions.current(session, name), snapshot.definition_change(name)
        target = legacy.definition_to_write(change_record.stored_text(snapshot, name))
        is_unchanged = definition.digest(now) == record.before
        if (target is not None or not is_unchanged) and (blocker := snapshot.resources[name].unmanaged_by):
            return failed(blocker.reason, blocker.message)
        if target is not None and is_unchanged and definition.differ(now, target):
            return writing(Change(replace=definitions.with_overrides(session, snapshot, name, target)))
        before_init = legacy.resource_before_init(snapshot.known_cib.element(name))
        if before_init is not None and (rest := restored_overrides(session, snapshot, name, before_init)):
            return writing(rest)
        return writing(definitions.conversion(session, name))

    def _await_probes(self) -> Verdict:
        snapshot, name = self._session.snapshot, self._name
        if snapshot.unsettled or snapshot.unclean or not snapshot.quorum or snapshot.in_flight(name):
            return _PROBING
        # A monitor's result that lands just after a refresh makes the container known, so it is not probed.
        containers = impact.containers(impact.protected(snapshot, name))
        if unprobed := [instance for instance in containers if self._last_key(instance) is None]:
            return self._refresh(unprobed)
        if self._session.machine.monotonic() > self._refreshed_at + LOST_AFTER:
            self._refreshed = {at: key for at, key in self._refreshed.items() if self._last_key(at) != key}
        for instance, replaced in self._refreshed.items():
            if instance.node in snapshot.up and self._last_key(instance) in (None, replaced):
                return _PROBING
        return _PROBING if snapshot.known_cib.state == self._probes_due_in else None

    def _are_probes_due(self, after_lift: Actions) -> bool:
        """Whether Pacemaker has probes to run now.

        Some follow a start, so they come only after the hold. Those on a lost Remote node may never come.
        """
        snapshot, name = self._session.snapshot, self._name
        if snapshot.up.isdisjoint(transition.hosts(after_lift, name, "probe")):
            return False
        if snapshot.up.isdisjoint(transition.hosts(self._actions_after(Change()), name, "probe")):
            return False
        self._probes_due_in = snapshot.known_cib.state
        return True

    def _hide(self, restarts: Actions) -> Verdict:
        """Probe anew what would restart, if a probe may help. Its history predates the last change."""
        snapshot, name = self._session.snapshot, self._name
        resource = snapshot.resources[name]
        # With no replica on a node that stays, the scheduler cannot tell whether the change needs a restart.
        is_unseen = resource.hosts and not any(snapshot.nodes[host].available for host in resource.hosts)
        if not resource.is_bundle or not (restarts or is_unseen):
            return None
        record = change_record.before_probes(snapshot, name, snapshot.definition_change(name))
        if change := change_record.store(snapshot, name, record):
            return writing(change)
        replicas = resource.on({action.host for action in restarts}) if restarts else []
        for instances in (impact.containers(replicas), impact.services(snapshot, name, replicas)):
            if due := [instance for instance in instances if instance not in self._refreshed]:
                self._refreshed.update({instance: self._last_key(instance) for instance in due})
                return self._refresh(due)
        return None

    def _lift(self, restarts: Actions) -> Verdict:
        snapshot, name = self._session.snapshot, self._name
        if restarts and hold.is_undated(snapshot, name):
            return all_at_once(name, "Put the old definition back with your usual tool.")
        # A hold with a date would expire all the same. If the definition is as it was, the cause is not ours.
        present = definition.digest(change_record.current(snapshot, name))
        self._would_restart = bool(restarts) and present != snapshot.definition_change(name).before
        self._was_safe_to_lift = True
        return writing(hold.lift(name))

    def _has_restarted(self) -> bool:
        """Whether a replica that was healthy before the hold is down, or has been started since."""
        snapshot, before, name = self._session.snapshot, self._before, self._name
        replicas = impact.protected(before, name, self._failed_hosts)
        for instance in (*impact.containers(replicas), *impact.services(before, name, replicas)):
            last = snapshot.history(instance.unit).get(instance.node)
            earlier = before.history(instance.unit).get(instance.node)
            if last is None or last.left_it_stopped or (last.name == "start" and last != earlier):
                return True
        return bool(self._refreshed)  # our own probes erase the history that would show it

    def _refresh(self, instances: list[Instance]) -> Verdict:
        session = self._session
        for unit, node in instances:
            # Without its number, the service inside a bundle is refreshed only in the first guest.
            number = f":{node.rpartition('-')[2]}" if node in session.snapshot.guests else ""
            session.loop.writer.call([Call("refresh", node, unit + number)])
        self._refreshed_at = session.machine.monotonic()
        return _PROBING

    def _last_key(self, instance: Instance) -> str | None:
        last = self._session.snapshot.history(instance.unit).get(instance.node)
        return last.key if last else None

    def _actions_after(self, change: Change) -> Actions:
        snapshot = self._session.snapshot
        root = change.applied_to(snapshot.known_cib.root)
        return impact.actions(self._session.pacemaker.scheduler, snapshot, root)


def take_over(lease: Lease, result: Result) -> Task[End | None]:
    """End the hold that a dead run has left on the lease's resource, which may be for a neighbour's sake."""
    session = lease.session
    owner = session.snapshot.holder(lease.resource) or lease.resource
    theirs = lease if owner == lease.resource else Lease(session, owner)
    end = yield from session.loop.until(owner, timeout(session, owner), theirs.claim)
    if not end and hold.is_left(session.snapshot, owner):
        session.reporter.note(result, f"Finishing the change of {owner}'s definition, which was cut short.")
        result.changed = True
        end = yield from Reprobe(theirs).run()
    if theirs is not lease:
        yield from theirs.release(keep=True)
    return end


def taking_over(lease: Lease, result: Result) -> Task[Verdict]:
    """Do `take_over` for a judge, which is then asked again on a new snapshot."""
    return (yield from take_over(lease, result)) or READ_AGAIN


def await_end(session: Session, name: str) -> Verdict:
    """Return the Wait for the end of another run's hold on this resource, whether that run lives or not."""
    return Lease(session, name).turn() or Wait(f"the hold on {name} is about to expire")


def restored_overrides(session: Session, seen: Snapshot, name: str, before_init: Element) -> Change:
    """Return the write after which each replica has the parameters that it had before an init command.

    `seen` is a snapshot in which the replicas can be seen.
    """
    resource, whole = seen.resources[name], session.pacemaker.verbatim(name)
    target = definition.grafted(definition.of(whole), whole)
    wanted = overrides.with_overrides(seen.known_cib, resource, target, before_init, in_place=True)
    return Change(replace=wanted) if overrides.differ(seen.known_cib, resource, whole, wanted) else Change()


def timeout(session: Session, name: str) -> float:
    return session.snapshot.resources.get(name, Resource).timeout


def all_at_once(name: str, *advice: str) -> End:
    message = f"Pacemaker would restart every replica of {name} at once for this change."
    return failed(Reason.CANNOT_ABSORB, message, *advice)


def _ended_too_soon(name: str) -> End:
    return failed(
        Reason.HOLD_LOST,
        f"The hold on {name} was removed before that was safe, so Pacemaker may have restarted every replica "
        "at once.",
        f"Check the service, and see: pcmk-restart status {name}",
    )
