"""What is done around a replica: the check of its configuration, the operator's hooks, and a reload."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...decide.step import Question, Step
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Resource
from ...model.verdicts import End, failed, refused
from ...reasons import Reason
from ...results import Result
from ...system import containers
from .. import commands
from ..loop import Task
from ..session import Session
from . import before_start, reload_proof


class Hooks:
    def __init__(self, session: Session, request: Request, result: Result) -> None:
        self._session, self._request, self._result = session, request, result
        self.step: Step | None = None
        self.checks_config = True
        self.is_reload_unproven = False
        self._checked: set[str] = set()  # the resources whose configuration has passed
        self._taken_out: list[tuple[str, str]] = []  # where before-each has run, and after-each has not

    def check_config(self, question: Question, resource: Resource) -> Task[End | None]:
        """Run the operator's check and then the service's own, once in a run."""
        if resource.id in self._checked or not self.checks_config:
            return None
        if argv := self._request.options_for(resource.id).check:
            local = self._session.local
            host = local if local and resource.on([local]) else next(iter(question.hosts), None)
            ran = yield from self._run(argv, resource, host, quiet=True)
            if ran.code != 0:
                message = f"The check for {resource.id} {ran}. Nothing was stopped."
                return refused(Reason.CHECK_FAILED, message, "Correct that first.")
        if refusal := (yield from self._preflight(resource)):
            return refusal
        self._checked.add(resource.id)
        return None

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
                containers.send_signal(self._session.machine, container, how.signal)
            except containers.NoAnswer as error:
                return failed(Reason.RELOAD_FAILED, f"{container} could not be signalled: {error}.")
            return None
        ran = yield from self._run(how.command, resource, host, quiet=True)
        if ran.code != 0:
            message = f"The reload command for {resource.id} {ran}."
            return failed(Reason.RELOAD_FAILED, message, "Fix that, and run this again.")
        return None

    def _preflight(self, resource: Resource) -> Task[End | None]:
        """Only this node's replica can be asked, and only if the run is to restart or reload it."""
        request, step = self._request, self.step
        if step is None or (request.hosts and request.local not in request.hosts):
            return None
        if step.mechanism is Mechanism.RELOAD and request.reload:
            return (yield from before_start.before_reload(self._session, request, self._result))
        is_restarted = request.resource in step.taken and resource.id in step.taken
        if not is_restarted or resource.id in step.moved:
            return None
        if resource.id != request.resource:  # it restarts in the wake of what was named
            request = replace(request, resource=resource.id, member=None)
        return (yield from before_start.before_restart(self._session, request, self._result))

    def _hook(self, kind: str, argv: Sequence[str], resource: Resource, host: str) -> Task[str | None]:
        """Run a hook, if there is one. Return a sentence if it fails."""
        if not argv:
            return None
        self._session.reporter.say(resource.id, f"running the {kind} command", host, "phase")
        ran = yield from self._run(argv, resource, host, quiet=False)
        return None if ran.code == 0 else f"The {kind} command for {resource.id} on {host} {ran}."

    def _run(
        self, argv: Sequence[str], resource: Resource, host: str | None, *, quiet: bool
    ) -> Task[commands.Ran]:
        replica = next(iter(resource.on([host])), None) if host else None
        timeout = self._request.options_for(resource.id).timeout or commands.HOOK_PATIENCE
        env = commands.environment(resource.id, host, replica)
        return commands.run(self._session, argv, env, timeout, quiet=quiet)
