"""Does this replica serve? The checks before a step, those after it, and `status --check` all ask here.

A replica serves if it is alive, and its agent's module, and the health command or else its ports, say so.
"""

from __future__ import annotations

from dataclasses import replace

from ... import agents
from ...agents.base import YES, Answer, CannotAsk, No
from ...decide.checks.surroundings import is_address
from ...model.request import Request
from ...model.sight import Sight
from ...model.snapshot import Replica, Resource
from ...observer.questions import Topic
from ...results import Result
from ...system.jobs import NOT_RUNNABLE
from .. import commands
from ..loop import Task
from ..session import Session
from . import agent_queries
from .ports import Ports

_LEAST_PATIENCE = 10.0  # seconds for one run of the health command, however little is left of the step's time


class Serving:
    def __init__(self, session: Session, request: Request, result: Result) -> None:
        self._session, self._request = session, request
        self.ports = Ports(session, request, result)
        self.deadline = 0.0  # of whoever asks

    def serves(self, resource: Resource, replica: Replica) -> Task[Answer]:
        """Return the first No. CannotAsk means that its module cannot be asked, or that it has no check."""
        session, agent = self._session, agents.for_resource(resource)
        look = None if is_address(resource) else (yield from session.nodes.look(resource, replica.host))
        sight = look.sight if look else Sight()
        if sight.death:
            return No(sight.death, is_final=True)
        module = yield from agent_queries.ask(session, resource, Topic.IS_READY, [replica.host])
        if isinstance(module, No):
            return replace(module, is_from_module=True)
        own = yield from self._health(resource, replica)
        if isinstance(own, CannotAsk):
            own = yield from self.ports.ask(resource, replica, sight.server)
        return module if agent.runs and not isinstance(own, No) else own

    def serves_again(self, resource: Resource, replica: Replica) -> Task[bool]:
        """Whether a replica that our checks have rejected passes them now."""
        options, note = (
            self._request.options_for(resource.id),
            self._session.snapshot.note(resource.id, replica.host or ""),
        )
        if (
            len(replica.failures) != 1
            or not replica.is_rejected
            or replica.busy
            or (note.had_health and not options.health)
        ):
            return False
        self.ports.expect_stored(resource, replica)
        mended = resource.with_serving(replica)
        return (yield from self.serves(mended, mended.on([replica.host or ""])[0])) == YES

    def _health(self, resource: Resource, replica: Replica) -> Task[Answer]:
        argv = self._request.options_for(resource.id).health
        if not argv:
            return CannotAsk("there is no health command")
        allowed = round(max(_LEAST_PATIENCE, self.deadline - self._session.machine.monotonic()), 1)
        env = commands.environment(resource.id, replica.host, replica)
        ran = yield from commands.run(self._session, argv, env, allowed, quiet=True)
        if ran.code == 0:
            return YES
        is_broken = ran.code in NOT_RUNNABLE
        return No(
            f"the health command for {replica.host} {ran}", is_final=is_broken, is_broken_check=is_broken
        )
