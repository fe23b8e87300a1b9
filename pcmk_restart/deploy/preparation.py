"""What comes before a service's restart on this node: its init commands."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from .. import wait
from ..decide.definition import change_record, hold
from ..engine import commands
from ..engine.definition import definitions
from ..engine.loop import Task
from ..errors import InputError
from ..formats import definition
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Verdict, failed
from ..reasons import Outcome, Reason
from ..simulate import transition
from .deployment import Deployment
from .manifest import Init

if TYPE_CHECKING:
    from ..engine.definition.held_init import Guard
    from ..engine.definition.pipeline import Pipeline

_LEASE_PATIENCE = 600.0  # seconds to get a free lease; waiting behind a live holder does not count


class Preparation:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._session = deployment.session
        self._service = deployment.service
        self._result = deployment.result

    def run(self) -> Task[End | None]:
        """End a dead run's hold, and run the init commands. Return None if the deployment may go on."""
        deployment, result, snapshot = self._deployment, self._result, self._session.snapshot
        if self._service.inits or snapshot.holder(deployment.name) or hold.is_left(snapshot, deployment.name):
            pipeline = deployment.pipeline
            end = yield from self._under_lease(pipeline)
            has_redefined = result.diff and result.changed
            yield from pipeline.lease.release(
                (end or End(Outcome.READY, None, "")) if has_redefined else None
            )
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
        try:
            deployment.read_config()
        except InputError:
            if not inits:
                raise
            return _left_to_init("Its configuration")
        return deployment.plan(snapshots)

    def _under_lease(self, pipeline: Pipeline) -> Task[End | None]:
        session, deployment, lease, inits = (
            self._session,
            self._deployment,
            pipeline.lease,
            self._service.inits,
        )

        def turn() -> Verdict | Task[Verdict]:
            return pipeline.take_over() or (lease.claim() if inits else None)

        if end := (yield from session.loop.until(deployment.name, _LEASE_PATIENCE, turn)):
            return end
        deployment.before_init = session.snapshot if inits else None
        for init in inits:
            if end := (yield from self._init(init, pipeline)) or lease.lost() or lease.cancelled:
                return lease.lost() or end
        return None

    def _init(self, init: Init, pipeline: Pipeline) -> Task[End | None]:
        """Run one init command, and take note of what it does to the definition."""
        session, deployment, before = self._session, self._deployment, self._session.snapshot
        name = pipeline.request.resource
        exists = deployment.resolve() is not None and deployment.name == name
        env = commands.environment(deployment.name, deployment.node, deployment.replica)
        if not (exists and init.roll):
            end = yield from self._run(init, env, None)
            if exists and not end and name in session.snapshot.resources:
                self._note_unheld_change(before, name)
            return end
        end = yield from pipeline.init(lambda guard: self._run(init, env, guard))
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
