"""Puts an agent module's questions to the service, by running the commands that the module names."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar

from ...agents.base import CannotAsk, Case, Command, Inquiry, Reply, Setup, Unanswered
from ...model.snapshot import Resource
from ...system import containers
from .. import commands
from ..loop import Task
from ..session import Session

_T = TypeVar("_T")
_PATIENCE = 120.0  # seconds for one command


def case_of(session: Session, resource: Resource, hosts: Collection[str | None]) -> Case:
    """Return what a question about the replicas on these hosts is about."""
    cib = session.snapshot.cib
    parameters = Setup(resource, cib).parameters(session.local)
    replicas = [replica for replica in resource.replicas if replica.site in hosts]
    return Case(resource, replicas, session.local, parameters, cib=cib)


def is_in_reach(session: Session, resource: Resource) -> bool:
    """Whether its module can be run from here. A bundle's client programs are in its containers."""
    return not (session.pacemaker.live and resource.is_bundle) or session.local in resource.hosts


def ask(session: Session, resource: Resource, inquiry: Inquiry[_T]) -> Task[_T | CannotAsk]:
    """Run the inquiry's commands beside this node's replica, and return its answer."""
    try:
        command = next(inquiry)
        while True:
            command = inquiry.send((yield from run_beside(session, resource, command)))
    except StopIteration as over:
        answer: _T = over.value
        return answer
    except Unanswered as error:
        return CannotAsk(str(error))


def run_beside(session: Session, resource: Resource, command: Command) -> Task[Reply]:
    """Run a command on this node, or for a bundle in this node's container. Raises Unanswered."""
    here = (replica for replica in resource.replicas if replica.host and replica.host == session.local)
    container = next((replica.container for replica in here), None)
    if resource.is_bundle and not container:
        raise Unanswered("no replica runs on this node to ask")

    def execute() -> tuple[int, str]:
        return containers.execute(
            session.machine, container, command.argv, _PATIENCE, env=command.env, data=command.stdin.encode()
        )

    try:
        return Reply(*(yield from commands.in_background(session, execute)))
    except containers.NoAnswer as error:
        raise Unanswered(str(error)) from None
