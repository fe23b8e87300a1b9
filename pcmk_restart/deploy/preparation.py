"""What comes before a service's restart on this node: its init commands, then its definition."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from .. import wait
from ..decide import definition_change, hold
from ..engine import commands, definitions, reprobe
from ..engine.held_init import Guard, HeldInit
from ..engine.lease import Lease
from ..engine.loop import Task
from ..engine.redefinition import Redefinition
from ..errors import InputError
from ..formats import definition
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Verdict, failed, refused
from ..reasons import Outcome, Reason
from ..workflows import wanted
from .deployment import Deployment
from .manifest import Init

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_LEASE_PATIENCE = 600.0  # seconds to get a free lease; waiting behind a live holder does not count


class Preparation:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.session, self.service = deployment, deployment.session, deployment.service
        self.result = deployment.result
        self.lease = Lease(self.session, deployment.name)

    def run(self) -> Task[End | None]:
        deployment = self.deployment
        end = yield from self.session.loop.until(deployment.name, _LEASE_PATIENCE, self._turn)
        deployment.before_init = self.session.snapshot if self.service.inits else None
        for init in self.service.inits:
            end = end or (yield from self._init(init)) or self.lease.cancelled
        if not end and deployment.resolve() and (self.service.bundle or self.service.parameters):
            if self.lease.resource != deployment.name:  # init has created it, under a parent
                yield from self.lease.release()
                self.lease = Lease(self.session, deployment.name)
            end = yield from self._define()
        yield from self.lease.release(
            (end or End(Outcome.READY, None, "")) if self.result.diff and self.result.changed else None
        )
        if not end and not deployment.resolve():
            return failed(
                Reason.UNKNOWN_RESOURCE,
                f"There is still no resource named {deployment.name} after init has run.",
            )
        if not end and deployment.restarted_by_init:
            self.session.reporter.note(
                self.result,
                "Init changed the definition outside a hold, so Pacemaker restarts every replica at once. "
                "Set init.roll to have such changes rolled.",
            )
            return (yield from self._await_all())
        return end

    def plan(self, looks: list[Snapshot]) -> End:
        deployment, inits = self.deployment, self.service.inits
        self.result.notes += [
            f"Would first run {init.command[0]}; what that changes is not in this plan." for init in inits
        ]
        if not deployment.resolve():
            return End(
                Outcome.PLANNED, None, f"{deployment.name} does not exist yet; an init command may create it."
            )
        if self.service.bundle or self.service.parameters:
            change = self._redefinition()
            old = definitions.current(self.session, deployment.name)
            new = self._wanted(old)
            if self.result.diff and isinstance(
                end := change.objection(old, new) or change.needed_hold(new), End
            ):
                return end
        try:
            deployment.read_config()
        except InputError:
            if not inits:
                raise
            return End(
                Outcome.PLANNED, None, "Its configuration does not exist yet; an init command may create it."
            )
        return deployment.plan(looks)

    def _redefinition(self) -> Redefinition:
        return Redefinition(self.lease, self.result, self.deployment.request)

    def _turn(self) -> Verdict | Task[Verdict]:
        snapshot, name = self.session.snapshot, self.deployment.name
        if snapshot.holder(name) or hold.is_left(snapshot, name):
            return self.lease.turn() or reprobe.taking_over(self.lease, self.result)
        return self.lease.claim() if self.service.inits else None

    def _init(self, init: Init) -> Task[End | None]:
        session, deployment, name = self.session, self.deployment, self.deployment.name
        old = (
            definition_change.current(session.snapshot, name)
            if deployment.resolve() and self.lease.resource == name
            else None
        )
        is_held = init.roll and old is not None
        before = session.snapshot
        env = commands.environment(name, deployment.node, deployment.replica)
        if is_held:
            end = yield from HeldInit(self._redefinition()).run(lambda guard: self._run(init, env, guard))
        else:
            end = yield from self._run(init, env, None)
        if old is not None and name in session.snapshot.resources:
            new = definition_change.current(session.snapshot, name)
            if is_held:
                deployment.adopted = definition.digest(new)
            elif not end and (diff := definitions.diff(session, before, name, old, new)):
                self.result.diff += diff
                self.result.changed = True
                planned = {
                    action.operation
                    for action in session.simulator.planned(session.snapshot)
                    if action.resource == name
                }
                deployment.restarted_by_init |= (
                    session.snapshot.resources[name].is_bundle or "stop" in planned
                )
        return self.lease.lost() or end

    def _run(self, init: Init, env: dict[str, str], guard: Guard | None) -> Task[End | None]:
        session, deployment = self.session, self.deployment
        session.reporter.say(deployment.name, f"running init: {init.command[0]}", deployment.node, "phase")
        ran = yield from commands.run(session, init.command, env, init.timeout, while_=guard)
        yield from session.loop.call()  # a look from after its last change
        if ran.code in init.ok_exit_codes:
            return None
        what = f"The init command {init.command[0]} {ran}"
        return failed(
            Reason.INIT_FAILED,
            f"{what}, so {deployment.name} was not restarted. Fix that and run this again.",
        )

    def _wanted(self, old: Element) -> Element:
        new = wanted.changed(
            self.session, self.deployment.name, old, self.service.bundle, self.service.parameters
        )
        self.deployment.adopted = definition.digest(new)
        if definition.differ(old, new) or not self.result.changed:
            self.result.diff = definitions.diff(
                self.session, self.session.snapshot, self.deployment.name, old, new
            )
        return new

    def _define(self) -> Task[End | None]:
        if self.service.bundle and not self.session.snapshot.resources[self.deployment.name].is_bundle:
            return refused(
                Reason.BAD_DEFINITION, f"{self.service.where}: {self.deployment.name} is not a bundle."
            )
        return (yield from self._redefinition().change(self._wanted))

    def _await_all(self) -> Task[End | None]:
        session, first = self.session, self.session.snapshot
        request = replace(self.deployment.request, hosts=())
        end = yield from session.loop.until(
            request.resource,
            request.timeout(first.resources[request.resource]),
            lambda: wait.ready(
                session.snapshot,
                request,
                wait.Goal(),
                first,
                lambda: session.simulator.planned(session.snapshot),
            ),
        )
        return None if not end or end.reason in (None, Reason.STOPPED) else end
