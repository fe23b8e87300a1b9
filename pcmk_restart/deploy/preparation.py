"""What comes before a service's restart on this node: its init commands, then its definition."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from .. import wait
from ..decide.definition import change_record, hold
from ..engine import commands
from ..engine.definition import definitions, reprobe
from ..engine.definition.held_init import Guard, HeldInit
from ..engine.definition.redefinition import Redefinition
from ..engine.lease import Lease
from ..engine.loop import Task
from ..errors import InputError
from ..formats import definition
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Verdict, failed, refused
from ..reasons import Outcome, Reason
from ..simulate import transition
from ..workflows import wanted
from .deployment import Deployment
from .manifest import Init

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_LEASE_PATIENCE = 600.0  # seconds to get a free lease; waiting behind a live holder does not count


class Preparation:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._session = deployment.session
        self._service = deployment.service
        self._result = deployment.result
        self._lease = Lease(self._session, deployment.name)

    def run(self) -> Task[End | None]:
        """Run the init commands and write the definition. Return None if the restart may follow."""
        deployment, result = self._deployment, self._result
        end = yield from self._under_lease()
        has_redefined = result.diff and result.changed
        yield from self._lease.release((end or End(Outcome.READY, None, "")) if has_redefined else None)
        if end:
            return end
        if not deployment.resolve():
            message = f"There is still no resource named {deployment.name} after init has run."
            return failed(Reason.UNKNOWN_RESOURCE, message)
        if deployment.restarted_by_init:
            self._session.reporter.note(
                result,
                "Init changed the definition outside a hold, so Pacemaker restarts every replica at once. "
                "Set init.roll to have such changes rolled.",
            )
            return (yield from self._await_all())
        return None

    def plan(self, snapshots: list[Snapshot]) -> End:
        """Return what `run` and the restart would come to. `snapshots` are those of the plans before it."""
        deployment, inits = self._deployment, self._service.inits
        for init in inits:
            self._result.notes.append(
                f"Would first run {init.command[0]}; what that changes is not in this plan."
            )
        if not deployment.resolve():
            return _left_to_init(deployment.name)
        if self._has_definition and (refusal := self._plan_definition()):
            return refusal
        try:
            deployment.read_config()
        except InputError:
            if not inits:
                raise
            return _left_to_init("Its configuration")
        return deployment.plan(snapshots)

    @property
    def _has_definition(self) -> bool:
        return bool(self._service.bundle or self._service.parameters)

    def _redefinition(self) -> Redefinition:
        return Redefinition(self._lease, self._result, self._deployment.request)

    def _plan_definition(self) -> End | None:
        """Put the difference into the result, and return why the change would be refused."""
        change, old = self._redefinition(), definitions.current(self._session, self._deployment.name)
        new = self._wanted(old)
        if not definition.differ(old, new):
            return None
        needed = change.objection(old, new) or change.needed_hold(new)
        return needed if isinstance(needed, End) else None

    def _under_lease(self) -> Task[End | None]:
        session, deployment = self._session, self._deployment
        if end := (yield from session.loop.until(deployment.name, _LEASE_PATIENCE, self._turn)):
            return end
        deployment.before_init = session.snapshot if self._service.inits else None
        for init in self._service.inits:
            if end := (yield from self._init(init)) or self._lease.lost() or self._lease.cancelled:
                return self._lease.lost() or end
        resource = deployment.resolve()
        if resource is None or not self._has_definition:
            return None
        if self._service.bundle and not resource.is_bundle:
            return refused(Reason.BAD_DEFINITION, f"{self._service.where}: {resource.id} is not a bundle.")
        if self._lease.resource != resource.id:  # init has created it, under a parent
            yield from self._lease.release()
            self._lease = Lease(session, resource.id)
        return (yield from self._redefinition().change(self._wanted))

    def _turn(self) -> Verdict | Task[Verdict]:
        """Return None once no hold is left, and the lease is ours if an init command needs it."""
        snapshot, name = self._session.snapshot, self._deployment.name
        if snapshot.holder(name) or hold.is_left(snapshot, name):
            return self._lease.turn() or reprobe.taking_over(self._lease, self._result)
        return self._lease.claim() if self._service.inits else None

    def _init(self, init: Init) -> Task[End | None]:
        """Run one init command, and take note of what it does to the definition."""
        session, deployment, before = self._session, self._deployment, self._session.snapshot
        name = self._lease.resource
        exists = deployment.resolve() is not None and deployment.name == name
        env = commands.environment(deployment.name, deployment.node, deployment.replica)
        if not (exists and init.roll):
            end = yield from self._run(init, env, None)
            if exists and not end and name in session.snapshot.resources:
                self._note_unheld_change(before, name)
            return end
        end = yield from HeldInit(self._redefinition()).run(lambda guard: self._run(init, env, guard))
        if name in session.snapshot.resources:
            deployment.adopted = definition.digest(change_record.current(session.snapshot, name))
        return end

    def _note_unheld_change(self, before: Snapshot, name: str) -> None:
        session, now = self._session, self._session.snapshot
        old, new = change_record.current(before, name), change_record.current(now, name)
        if not definition.differ(old, new):
            return
        self._result.diff += definitions.diff(session, before, name, old, new)
        self._result.changed = True
        if now.resources[name].is_bundle or transition.hosts(session.simulator.planned(now), name, "stop"):
            self._deployment.restarted_by_init = True

    def _run(self, init: Init, env: dict[str, str], guard: Guard | None) -> Task[End | None]:
        session, deployment = self._session, self._deployment
        session.reporter.say(deployment.name, f"running init: {init.command[0]}", deployment.node, "phase")
        ran = yield from commands.run(session, init.command, env, init.timeout, while_=guard)
        yield from session.loop.call()  # for a snapshot from after its last change
        if ran.code in init.ok_exit_codes:
            return None
        message = f"The init command {init.command[0]} {ran}, so {deployment.name} was not restarted."
        return failed(Reason.INIT_FAILED, message, "Fix that and run this again.")

    def _wanted(self, old: Element) -> Element:
        """Return the manifest's definition, and put the difference into the result, where it stays."""
        session, service, name = self._session, self._service, self._deployment.name
        new = wanted.changed(session, name, old, service.bundle, service.parameters)
        self._deployment.adopted = definition.digest(new)
        if definition.differ(old, new) or not self._result.changed:
            self._result.diff = definitions.diff(session, session.snapshot, name, old, new)
        return new

    def _await_all(self) -> Task[End | None]:
        """Wait until Pacemaker has restarted every replica, and return an End if one has failed."""
        session, first = self._session, self._session.snapshot
        request = replace(self._deployment.request, hosts=())

        def judge() -> Verdict:
            now = session.snapshot
            return wait.ready(now, request, wait.Goal(), first, lambda: session.simulator.planned(now))

        timeout = request.timeout(first.resources[request.resource])
        end = yield from session.loop.until(request.resource, timeout, judge)
        return None if not end or end.reason in (None, Reason.STOPPED) else end


def _left_to_init(what: str) -> End:
    return End(Outcome.PLANNED, None, f"{what} does not exist yet; an init command may create it.")
