"""What is done around a replica: the operator's hooks, and a reload."""

from __future__ import annotations

from collections.abc import Sequence

from ...decide.step import Question
from ...model.request import Request
from ...model.snapshot import Resource
from ...model.verdicts import End, failed
from ...reasons import Reason
from ...results import Result
from ...system import containers, units
from .. import commands
from ..loop import Task
from ..session import Session
from . import reload_proof


class Hooks:
    def __init__(self, session: Session, request: Request, result: Result) -> None:
        self._session, self._request, self._result = session, request, result
        self.is_reload_unproven = False
        self._taken_out: list[tuple[str, str]] = []  # where before-each has run, and after-each has not

    def before(self, question: Question, resource: Resource) -> Task[End | None]:
        (host,) = question.hosts
        argv = self._request.options_for(resource.id).before_each
        problem = yield from self._hook("before-each", argv, resource, host)
        if problem:
            return failed(Reason.HOOK_FAILED, f"{problem} That replica was not touched.")
        self._taken_out.append((resource.id, host))
        return None

    def after(self, question: Question, resource: Resource) -> Task[End | None]:
        (host,) = question.hosts
        if (resource.id, host) in self._taken_out:
            self._taken_out.remove((resource.id, host))
        argv = self._request.options_for(resource.id).after_each
        problem = yield from self._hook("after-each", argv, resource, host)
        return (
            failed(Reason.HOOK_FAILED, f"{problem} That replica has passed its checks.") if problem else None
        )

    def undo_before(self) -> Task[None]:
        """Run after-each wherever before-each has run, so that no replica stays out of its balancer."""
        for name, host in list(self._taken_out):
            resource, argv = (
                self._session.snapshot.resources.get(name),
                self._request.options_for(name).after_each,
            )
            if resource and (problem := (yield from self._hook("after-each", argv, resource, host))):
                self._session.reporter.note(self._result, problem)
        self.forget()

    def forget(self) -> None:
        self._taken_out.clear()

    def reload(self, question: Question, resource: Resource) -> Task[End | None]:
        """Have this node's replica read its files again, and see that it has, where that shows."""
        session, request = self._session, self._request
        workers = yield from reload_proof.workers_before(session, request)
        if problem := (yield from self._send_reload(resource, question.hosts[0])):
            return problem
        self.is_reload_unproven = workers is None
        return (yield from reload_proof.await_new_workers(session, request, workers)) if workers else None

    def _send_reload(self, resource: Resource, host: str) -> Task[End | None]:
        how = self._request.reload
        assert how
        if how.signal:
            container = resource.on([host])[0].container or ""
            try:
                containers.engine_for(self._session.machine, container).send_signal(container, how.signal)
            except containers.NoAnswer as error:
                return failed(Reason.RELOAD_FAILED, f"{container} could not be signalled: {error}.")
            return None
        command = how.command or self._unit_reload(resource)
        if isinstance(command, End):
            return command
        ran = yield from self._run(command, resource, host, quiet=True)
        if ran.code != 0:
            message = f"The reload command for {resource.id} {ran}."
            return failed(Reason.RELOAD_FAILED, message, "Fix that, and run this again.")
        return None

    def _unit_reload(self, resource: Resource) -> Sequence[str] | End:
        """Return the command that has systemd reload the member that was named, or else each that it can."""
        agents = (part.agent for part in resource.parts if self._request.member in (None, part.name))
        names = list(filter(None, dict.fromkeys(map(units.name_of, agents))))
        try:
            able = [name for name in names if units.show(self._session.machine, name)["CanReload"] == "yes"]
        except containers.NoAnswer as error:
            return failed(Reason.RELOAD_FAILED, f"systemd cannot be asked to reload {resource.id}: {error}.")
        if not able:
            message = (
                f"{', '.join(names) or self._request.member} has no ExecReload, so nothing was reloaded."
            )
            return failed(
                Reason.RELOAD_FAILED,
                message,
                f"Name a command that reloads it, or use: pcmk-restart restart {resource.id} --local",
            )
        return "systemctl", "reload", "--", *able

    def _hook(self, kind: str, argv: Sequence[str], resource: Resource, host: str) -> Task[str | None]:
        """Run a hook, if there is one. Return a sentence if it fails."""
        if not argv:
            return None
        self._session.reporter.say(resource.id, f"running the {kind} command", host, "phase")
        ran = yield from self._run(argv, resource, host, quiet=False)
        self._session.nodes.forget_looks()  # it may have changed what the replicas show
        return None if ran.code == 0 else f"The {kind} command for {resource.id} on {host} {ran}."

    def _run(
        self, argv: Sequence[str], resource: Resource, host: str | None, *, quiet: bool
    ) -> Task[commands.Ran]:
        options = self._request.options_for(resource.id)
        return commands.for_replica(self._session, argv, resource, host, options, quiet=quiet)
