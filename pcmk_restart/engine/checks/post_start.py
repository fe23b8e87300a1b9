"""What an agent's module must do after a replica's start, such as rejoining its queues.

What it will need to know is recorded in the replica's note before the stop, so that a kill cannot lose it.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ...agents.base import YES, CannotAsk, No, Yes, left_serving
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...model.verdicts import End, sentences
from ...observer.questions import Topic
from ...results import Result
from ..loop import Task
from ..session import Session
from . import agent_queries, evidence


class PostStart:
    def __init__(self, session: Session, request: Request, result: Result) -> None:
        self._session, self._request, self._result = session, request, result
        self._replaced: dict[tuple[str, str], str] = {}  # by resource and host: the record before this step's

    def record(self, resource: Resource, hosts: Collection[str]) -> Task[End | None]:
        """Record afresh what the replicas on these hosts must get back, if any peer stays to give it."""
        session = self._session
        replicas = [replica for replica in resource.replicas if replica.site in hosts]
        if not left_serving(resource, replicas):
            return None
        for replica in (replica for replica in replicas if replica.ready):
            host = replica.host or ""
            earlier = session.snapshot.note(resource.id, host).owed
            pending = yield from agent_queries.remember(session, resource, replica)
            if isinstance(pending, CannotAsk):
                refusal = evidence.cannot_ask(session, self._request, resource, pending)
                return evidence.unless_overridden(session, self._request, self._result, refusal)
            self._replaced.setdefault((resource.id, host), earlier)
            if problem := (yield from self._store(resource.id, host, pending)):
                return problem
        return None

    def perform(self, resource: Resource, replica: Replica) -> Task[Yes | No | CannotAsk]:
        """Do what is pending for a replica that has started. The record stays until `finish`."""
        pending = self._session.snapshot.note(resource.id, replica.host or "").owed
        if not pending:
            return YES
        return (yield from agent_queries.ask(self._session, resource, Topic.AFTER_START, [replica.host]))

    def finish(self, resource: Resource, replica: Replica) -> Task[End | None]:
        """The replica has been seen to serve, so nothing is pending any more."""
        return self._store(resource.id, replica.host or "", "")

    def withdraw(self) -> Task[None]:
        """Put the records back as they were, since nothing has stopped."""
        for (name, host), earlier in self._replaced.items():
            if problem := (yield from self._store(name, host, earlier)):
                self._session.reporter.note(
                    self._result, sentences(problem.message, f"Run: pcmk-restart recover {name}")
                )
        self.forget()

    def forget(self) -> None:
        self._replaced.clear()

    def _store(self, name: str, host: str, pending: str) -> Task[End | None]:
        return self._session.amend_notes(name, [host], lambda note, _: replace(note, owed=pending))
