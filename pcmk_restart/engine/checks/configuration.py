"""Whether each node is ready for what a run will do there: the nodes' own tests, and the operator's check.

Each is made once in a run, however many steps, or phases of a change of definition, ask for it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ... import agents
from ...decide.checks import surroundings
from ...decide.step import Step
from ...formats import Element
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import End, refused
from ...observer.answers import Objections
from ...observer.questions import Question, Topic
from ...reasons import Reason
from ...results import Result
from ...system import units
from .. import commands
from ..definition import definitions
from ..loop import Task
from ..session import Session
from . import evidence

Test = tuple[Question, str]  # and the node that it is put to
Check = tuple[str, Sequence[str]]  # a resource that may have an operator's check, and the hosts in question


class ConfigChecks:
    def __init__(self, session: Session, result: Result) -> None:
        self._session, self._result = session, result
        self._checked: set[str] = set()  # the resources that have passed the operator's check
        self._made: set[Test] = set()
        self._proposed: list[Test] = []
        self._provisional: set[Test] = set()  # made without a new secret, so to be made again after the write
        self.unseen: set[str] = set()  # the nodes that could not be asked

    def propose(self, request: Request, new: Element) -> None:
        """Have the next tests take this for the definition, on the node of each replica that is to get it."""
        session, name = self._session, request.resource
        question = Question(Topic.START, name, request.member)
        self._proposed = [
            (question, r.site) for r in session.snapshot.resources[name].on(request.hosts) if r.site
        ]
        self._made.difference_update(self._proposed)
        if not session.nodes.propose(new, definitions.private_parameters(session, session.snapshot, name)):
            self._provisional = {test for test in self._proposed if test[1] != session.local}

    def written(self, name: str) -> None:
        self._session.nodes.withdraw(name)
        self._made -= self._provisional
        self._provisional = set()

    def test(self, request: Request, checks: Iterable[Check], steps: Iterable[Step]) -> Task[End | None]:
        """Run the operator's checks, whose refusal says most, and then the nodes' tests for these steps."""
        for name, hosts in checks:
            for resource in self._session.snapshot.among([name]):
                if refusal := (yield from self._by_operator(request, resource, next(iter(hosts), None))):
                    return refusal
        return (yield from self.on_nodes(request, steps))

    def on_nodes(self, request: Request, steps: Iterable[Step]) -> Task[End | None]:
        """Ask every node at once about all that these steps would start, stop or reload there."""
        session = self._session
        due = (*self._proposed, *(test for step in steps for test in _tests(session.snapshot, request, step)))
        tests, self._proposed = [test for test in dict.fromkeys(due) if test not in self._made], []
        if not tests:
            return None
        wanted: dict[Question, list[str]] = {}
        for question, node in tests:
            wanted.setdefault(question, []).append(node)
        answers = yield from session.nodes.ask(wanted)
        self.unseen.update(node for question, node in tests if (question, node) not in answers)
        for found in (found for found in map(answers.get, tests) if isinstance(found, Objections)):
            for refusal in found.refusals:
                if evidence.unless_overridden(session, request, self._result, refusal):
                    return refusal
            for doubt in found.doubts:
                session.reporter.note(self._result, doubt)
        self._made.update(tests)
        return None

    def _by_operator(self, request: Request, resource: Resource, host: str | None) -> Task[End | None]:
        """Run the operator's check, for this node's replica or else for the one on `host`."""
        session, options = self._session, request.options_for(resource.id)
        if options.check and resource.id not in self._checked:
            host = session.local if session.local and resource.on([session.local]) else host
            ran = yield from commands.for_replica(session, options.check, resource, host, options, quiet=True)
            if ran.code != 0:
                message = f"The check for {resource.id} {ran}. Nothing was stopped."
                return refused(Reason.CHECK_FAILED, message, "Correct that first.")
        self._checked.add(resource.id)
        return None


def _tests(snapshot: Snapshot, request: Request, step: Step) -> Iterator[Test]:
    def put(topic: Topic, resource: Resource, hosts: Iterable[str]) -> Iterator[Test]:
        question = Question(topic, resource.id, request.member if resource.id in request.named else None)
        is_service = resource.id in snapshot.known_cib.resources and not resource.is_fencing
        return ((question, host) for host in sorted(hosts) if is_service)

    for resource in snapshot.among(step.started):
        yield from put(Topic.START, resource, step.started[resource.id])
    for resource in snapshot.among(step.switched):
        if agents.for_resource(resource).demote_restarts:
            yield from put(Topic.START, resource, step.hosts)
    if step.mechanism is Mechanism.RELOAD and request.reload:
        yield from put(Topic.RELOAD, snapshot.resources[request.resource], step.hosts)
    for resource in snapshot.among(step.taken):
        hosts = step.taken[resource.id]
        yield from put(
            Topic.STOP,
            resource,
            (h for h in hosts if any(surroundings.filesystems(snapshot, resource, h, mounted=True))),
        )
    for resource in snapshot.resources.values():
        if resource.single and any(units.name_of(part.agent) for part in resource.parts):
            yield from put(Topic.BOOT, resource, step.vacated)
