"""Answers a question about this node. A run calls this for its own node, and an observer for any other."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeVar

from .. import agents
from ..agents.base import CannotAsk, Case, Command, Inquiry, No, Reading, Reply, Unanswered, case_of
from ..decide.checks import surroundings
from ..formats import Element, secrets
from ..formats.crm_mon import CONTAINER
from ..model.sight import Sight
from ..model.snapshot import Resource, Snapshot
from ..system import binaries, containers, metadata, units
from ..system.jobs import Job
from ..system.tools import Tools
from . import before_stop, probe, sight
from .answers import Found, Lines, Look, Remembered
from .before_start import BeforeStart
from .questions import Question, Topic

_T = TypeVar("_T")
_PATIENCE = 120.0  # seconds for one of a module's commands
_LOG_LINES = 8
_LONGEST_LINE = 200  # characters


class Lookout:
    def __init__(self, tools: Tools, node: str) -> None:
        self._tools, self._machine, self.node = tools, tools.machine, node
        self.proposed: Callable[[Snapshot, str], Element | None] = lambda snapshot, name: None
        self._followed: dict[str, Job] = {}  # by resource: its container's log
        self._jobs = contextlib.ExitStack()

    def close(self) -> None:
        self._jobs.close()
        self._followed.clear()

    def answer(self, snapshot: Snapshot, question: Question) -> Found:
        """It blocks, for as long as the service takes."""
        machine, node, topic = self._machine, self.node, question.topic
        resource = snapshot.resources.get(question.resource)
        if resource is None or resource.id not in snapshot.known_cib.resources:
            return CannotAsk("it is not a resource of the configuration")
        if topic is Topic.LOOK:
            seen = sight.of(machine, snapshot, resource, node)
            return Look(seen, None if seen.death else self._reading(snapshot, resource, seen))
        if topic in (Topic.START, Topic.FILES, Topic.RELOAD):
            new = self.proposed(snapshot, resource.id)
            return BeforeStart(self._tools, snapshot, resource, node, question, new).objections()
        if topic is Topic.PROBE:
            return probe.of(machine, snapshot, resource, node)
        if topic is Topic.STOP:
            return before_stop.of_filesystems(machine, snapshot, resource, node, question.member)
        if topic is Topic.BOOT:
            return before_stop.of_boot(machine, resource, node)
        if topic is Topic.BINARIES:
            return Lines([*binaries.replaced(machine, snapshot, [resource], node).values()])
        if topic is Topic.FOLLOW:
            return self._follow(resource, question.member)
        if topic is Topic.LOG:
            return self._log(snapshot, resource, question.member)
        return self._of_module(snapshot, resource, question)

    def inquire(self, case: Case, inquiry: Inquiry[_T]) -> _T | CannotAsk:
        """Run a module's commands on this node, or for a bundle in this node's container."""
        try:
            command = next(inquiry)
            while True:
                assert isinstance(command, Command)
                command = inquiry.send(self._run(case.resource, command))
        except StopIteration as over:
            answer: _T = over.value
            return answer
        except Unanswered as error:
            return CannotAsk(str(error))

    def _run(self, resource: Resource, command: Command) -> Reply:
        container = next(
            (replica.container for replica in resource.replicas if replica.host == self.node), None
        )
        if resource.is_bundle and not container:
            raise Unanswered("no replica runs on this node to ask")
        data = command.stdin.encode()
        try:
            return Reply(
                *containers.execute(
                    self._machine, container, command.argv, _PATIENCE, env=command.env, data=data
                )
            )
        except containers.NoAnswer as error:
            raise Unanswered(str(error)) from None

    def _reading(
        self, snapshot: Snapshot, resource: Resource, seen: Sight
    ) -> Reading | No | CannotAsk | None:
        agent, case = agents.for_resource(resource), case_of(snapshot, resource, [self.node], self.node)
        if not (agent.reads_each_replica and case.replicas):
            return None
        reading = self.inquire(case, agent.read(case, case.replicas[0]))
        if isinstance(reading, (No, CannotAsk)) or not seen.listeners or "port" not in reading:
            return reading
        # The socket answers, and its peers and clients come by the network.
        if any(each.is_public and str(each.port) == reading["port"] for each in seen.listeners):
            return reading
        return No(f"the server on {self.node} does not listen for other hosts on port {reading['port']}")

    def _of_module(self, snapshot: Snapshot, resource: Resource, question: Question) -> Found:
        agent, case = agents.for_resource(resource), case_of(snapshot, resource, question.hosts, self.node)
        if (agent.reads_each_replica and question.topic is not Topic.FINISH_DEMOTE) or not case.replicas:
            return CannotAsk("its module has no such question")
        case = case._replace(
            owed=snapshot.note(resource.id, case.replicas[0].host or "").owed,
            later=resource.on(question.later) if question.later else (),
            is_preflight=question.is_preflight,
        )
        if question.topic is Topic.REMEMBER:
            text = self.inquire(case, agent.remember(case))
            return Remembered(text) if isinstance(text, str) else text
        if question.topic is Topic.AFTER_START and not case.owed:
            return CannotAsk("the CIB has nothing pending for it")
        methods = {
            Topic.IS_READY: agent.is_ready,
            Topic.IS_SAFE_TO_STOP: agent.is_safe_to_stop,
            Topic.IS_FIT_TO_PROMOTE: agent.is_fit_to_promote,
            Topic.FINISH_DEMOTE: agent.finish_demote,
            Topic.AFTER_START: agent.after_start,
        }
        return self.inquire(case, methods[question.topic](case))

    def _follow(self, resource: Resource, name: str | None) -> Lines:
        """The log cannot be read afterwards, since Pacemaker removes a container that has died."""
        for part in resource.parts:
            if part.id == name and CONTAINER.fullmatch(part.id):
                with contextlib.suppress(containers.NoAnswer):
                    argv = containers.engine_for(self._machine, part.id).following(part.id)
                    self._followed[resource.id] = self._jobs.enter_context(Job(argv, {}, quiet=True))
        return Lines([])

    def _log(self, snapshot: Snapshot, resource: Resource, member: str | None) -> Lines:
        """`member` may name the primitive that has failed."""
        parts = [part for part in resource.parts if part.name == member] or resource.parts
        lines = self._followed[resource.id].last_lines if resource.id in self._followed else []
        for name in filter(None, dict.fromkeys(units.name_of(part.agent) for part in parts)):
            with contextlib.suppress(containers.NoAnswer):
                lines += units.journal(self._machine, name, _LOG_LINES)
        private = metadata.private_names(self._tools, snapshot, resource.id, self.node) if lines else ()
        given = (
            pair
            for part in resource.parts
            for pair in surroundings.parameters(snapshot, part, self.node).items()
        )
        hidden = [value for name, value in given if secrets.is_secret_parameter(name, value, private)]
        return Lines([secrets.scrubbed(line, hidden)[:_LONGEST_LINE] for line in lines[-_LOG_LINES:]])
