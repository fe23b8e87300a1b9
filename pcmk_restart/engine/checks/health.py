"""The operator's health command, as a check that says yes or no."""

from __future__ import annotations

from ...agents.base import YES, Answer, CannotAsk, No
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...system.jobs import NOT_RUNNABLE
from .. import commands
from ..loop import Task
from ..session import Session

_LEAST_PATIENCE = 10.0  # seconds for one run, however little is left of the step's time


class Health:
    def __init__(self, session: Session, request: Request) -> None:
        self._session, self._request = session, request
        self.deadline = 0.0  # of the stage that asks

    def ask(self, resource: Resource, replica: Replica) -> Task[Answer]:
        argv = self._request.options_for(resource.id).health
        if not argv:
            return CannotAsk("there is no health command")
        allowed = round(max(_LEAST_PATIENCE, self.deadline - self._session.machine.monotonic()), 1)
        env = commands.environment(resource.id, replica.host, replica)
        ran = yield from commands.run(self._session, argv, env, allowed, quiet=True)
        if ran.code == 0:
            return YES
        return No(f"the health command for {replica.host} {ran}", is_final=ran.code in NOT_RUNNABLE)
