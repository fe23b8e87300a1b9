"""Whether a service would accept what it is about to get: the operator's check, and then its own test.

Each is made once in a run, however many steps, or phases of a change of definition, ask for it.
"""

from __future__ import annotations

from dataclasses import replace

from ...decide.step import Step
from ...formats import Element
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Resource
from ...model.verdicts import End, refused
from ...reasons import Reason
from ...results import Result
from .. import commands
from ..loop import Task
from ..session import Session
from . import before_start


class ConfigChecks:
    def __init__(self, session: Session, result: Result) -> None:
        self._session, self._result = session, result
        self._checked: set[str] = set()  # the resources that have passed the operator's check
        self._tested: set[str] = set()  # and their own test

    def of_step(self, request: Request, step: Step, resource: Resource, host: str | None) -> Task[End | None]:
        """Check one of the resources that a step disturbs."""
        if refusal := (yield from self._check(request, resource, host)):
            return refusal
        is_reload = step.mechanism is Mechanism.RELOAD and request.reload is not None
        is_restart = {*request.named, resource.id} <= step.taken.keys() and bool(request.named)
        is_here = not request.hosts or request.local in request.hosts  # no other replica can be asked
        if resource.id in (*self._tested, *step.moved) or not is_here or not (is_reload or is_restart):
            return None
        if resource.id not in request.named:  # it restarts in the wake of what was named
            request = replace(request, subject=resource.id, member=None)
        return (yield from self._test(request, None, is_reload=is_reload))

    def of_change(self, request: Request, new: Element) -> Task[End | None]:
        """Check the request's resource with a definition that is yet to be written."""
        resource = self._session.snapshot.resources[request.resource]
        return (yield from self._check(request, resource, None)) or (yield from self._test(request, new))

    def _check(self, request: Request, resource: Resource, host: str | None) -> Task[End | None]:
        session, options = self._session, request.options_for(resource.id)
        if options.check and resource.id not in self._checked:
            host = session.local if session.local and resource.on([session.local]) else host
            ran = yield from commands.for_replica(session, options.check, resource, host, options, quiet=True)
            if ran.code != 0:
                message = f"The check for {resource.id} {ran}. Nothing was stopped."
                return refused(Reason.CHECK_FAILED, message, "Correct that first.")
        self._checked.add(resource.id)
        return None

    def _test(self, request: Request, new: Element | None, *, is_reload: bool = False) -> Task[End | None]:
        refusal = yield from before_start.ask(self._session, request, self._result, new, is_reload=is_reload)
        if not refusal:
            self._tested.add(request.resource)
        return refusal
