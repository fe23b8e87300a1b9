"""`wait`: until a resource is ready, or cannot be."""

from __future__ import annotations

from .. import wait
from ..engine import tasks
from ..engine.loop import Task
from ..engine.report import endings
from ..engine.session import Session
from ..errors import InputError
from ..formats import values
from ..model.request import Request
from ..model.verdicts import End, Wait, refused
from ..reasons import Reason
from ..results import Report, Result


def await_goal(session: Session, asked: Request, role: str | None, anywhere: str | None) -> Report:
    first, result = session.snapshot, Result(asked.resource)
    resource = first.resources[asked.resource]
    goal = wait.Goal(_role(role), _role(anywhere))
    if resource.mode not in ("promotable", None) and {goal.role, goal.anywhere} - {None, values.STARTED}:
        raise InputError(Reason.BAD_USAGE, f"{resource.id} is not promotable, so its only role is Started.")

    def verdict() -> Wait | End:
        found = wait.ready(
            session.snapshot, asked, goal, first, lambda: session.simulator.planned(session.snapshot)
        )
        if isinstance(found, Wait) and not session.pacemaker.live:
            return found.ending or refused(
                Reason.NOT_READY, f"In this file {resource.id} is not ready: {found.why}."
            )
        return found

    def task() -> Task[None]:
        if end := (
            yield from session.loop.until(resource.id, asked.timeout(resource), verdict, by_option=True)
        ):
            endings.conclude(session, result, end)

    return tasks.report(session, [result], lambda: session.loop.run([task()]))


def _role(text: str | None) -> str | None:
    role = values.role(text)
    if text is not None and role in (None, values.STOPPED):
        raise InputError(
            Reason.BAD_USAGE, f"Cannot wait for the role {text!r}. Give Started, Promoted or Unpromoted."
        )
    return role
