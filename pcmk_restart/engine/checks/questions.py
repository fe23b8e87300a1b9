"""Puts a stage's questions to whoever can answer them, and remembers which have been answered well."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from ...decide.step import EVIDENCE, Phase, Question, Step, StepContext, Topic
from ...model.records import Note
from ...model.request import Request
from ...model.snapshot import Resource
from ...model.verdicts import End, Verdict, Wait
from ...results import Result
from ..loop import Task
from ..session import Session
from .configuration import ConfigChecks
from .evidence import Evidence
from .hooks import Hooks
from .last_write import LastWrite
from .post_start import PostStart
from .serving import Serving
from .verification import Verification

_BETWEEN_TRIES = 0.5  # seconds
_FRESH_FOR = 5.0  # seconds after which evidence is asked for again, if another question has held the step up
_ACTIONS = (Topic.CONFIG, Topic.BEFORE_HOOK, Topic.RELOAD, Topic.AFTER_HOOK)  # never repeated within a step


class Checks:
    """The checks of one run."""

    def __init__(self, session: Session, request: Request, result: Result, config: ConfigChecks) -> None:
        self.session, self.request, self.result = session, request, result
        self.config = config
        self._hooks = Hooks(session, request, result)
        self._serving = Serving(session, request, result)
        self._ports = self._serving.ports
        self._post_start = PostStart(session, request, result)
        self._evidence = Evidence(session, request, result, self._serving)
        self._last_write = LastWrite(session, request, result)
        self._verification = Verification(session, request, result, self._serving, self._post_start)
        self._answerers: dict[Topic, Callable[[Question, Resource], Task[Verdict]]] = {
            Topic.CONFIG: self._check_config,
            Topic.PEERS: self._of_peers,
            Topic.TARGET: self._evidence.of_targets,
            Topic.CANDIDATE: self._of_candidates,
            Topic.LAST_WRITE: self._last_write.of_candidates,
            Topic.BEFORE_HOOK: self._hooks.before,
            Topic.RECORD: self._record,
            Topic.RELOAD: self._hooks.reload,
            Topic.VERIFY: self._verification.verify,
            Topic.RECHECK: self._verification.recheck,
            Topic.AFTER_HOOK: self._hooks.after,
        }
        self._step: Step | None = None
        self._has_written = False  # in this step
        self._passed: dict[Question, float] = {}  # and when
        self._last_wait: tuple[float, Verdict] = (0.0, None)

    @property
    def unhealthy(self) -> Mapping[str, frozenset[int]]:
        """The hosts whose replica was last found not to serve, each with its expected ports."""
        own = ((name, host) for name, host in self._verification.unhealthy if name in self.request.named)
        return {host: self._ports.expected(name, host) for name, host in own}

    @property
    def is_reload_unproven(self) -> bool:
        return self._hooks.is_reload_unproven

    def test_ahead(self, contexts: Sequence[StepContext]) -> Task[End | None]:
        """Test the configuration for these steps of a plan, all at once."""
        tested = [context for context in contexts if context.step.has(Phase.TEST)]
        checks = [
            (q.resource, q.hosts) for context in tested for q in _before_writing(context, [Topic.CONFIG])
        ]
        return self.config.test(self.request, checks, [context.step for context in tested])

    def ask_ahead(self, context: StepContext, timeout: float) -> Task[End | None]:
        """Ask now for the evidence that a step of a plan would need."""
        yield from self.begin(context.step)
        asking = partial(self.ask, _before_writing(context, EVIDENCE))
        return (yield from self.session.loop.until(self.request.title, timeout, asking))

    def reconsider(self) -> Task[None]:
        """Strike out the record of each failed replica that serves now. It would count against the budget."""
        session = self.session
        for resource in session.snapshot.among(self.request.within_reach(session.snapshot)):
            for replica in (replica for replica in resource.replicas if replica.is_rejected):
                session.nodes.may_launch = True
                if session.snapshot.quorum and (yield from self._serving.serves_again(resource, replica)):
                    session.reporter.say(
                        resource.id, "serves again, so its failure is struck out", replica.host
                    )
                    yield from session.amend_notes(resource.id, [replica.host or ""], _without_rejection)

    def begin(self, step: Step) -> Task[None]:
        """A step begins. If it was decided anew for the same hosts, its hooks are not run a second time."""
        if self._step and self._step.hosts != step.hosts:
            yield from self.put_back()
        self._has_written = False
        self._step = self._evidence.step = self._verification.step = step
        self.forget_answers()

    def has_died(self) -> End | None:
        """Return the failure, by Pacemaker's history, of a replica that this run has started."""
        return self._verification.watch.failure()

    def set_deadline(self, deadline: float) -> None:
        self._serving.deadline = deadline

    def ask(self, questions: Iterable[Question]) -> Task[Verdict]:
        """Return the first answer that is not good, or None if all are."""
        clock = self.session.machine.monotonic
        if self._last_wait[1] and clock() < self._last_wait[0] + _BETWEEN_TRIES:
            return self._last_wait[1]
        watching: Wait | None = None
        for question in questions:
            resource = self.session.snapshot.resources.get(question.resource)
            if resource is None or self._is_answered(question):
                continue
            if watching and question.topic is not Topic.VERIFY:
                break
            verdict = yield from self._answerers[question.topic](question, resource)
            if isinstance(verdict, Wait) and verdict.excused and question.topic is Topic.VERIFY:
                watching = watching or verdict  # the watches of one stage run side by side
            elif verdict:
                self._last_wait = clock(), verdict if isinstance(verdict, Wait) else None
                return verdict
            else:
                self._passed[question] = clock()
        self._last_wait = 0.0, None
        return watching

    def forget_answers(self) -> None:
        """The cluster has moved on, so whatever was seen is to be seen again."""
        self._passed = {question: at for question, at in self._passed.items() if question.topic in _ACTIONS}
        self._last_wait = 0.0, None
        self._verification.forget()
        self._ports.forget_answers()
        self.session.nodes.forget_looks()

    def reached(self, phase: Phase) -> None:
        """A stage of this phase has written."""
        assert self._step
        if not self._has_written:
            self._verification.watch.release(self._step)
        self._has_written = True
        if phase >= Phase.STOP:  # from here on, a replica is put back only once it has been verified
            self._hooks.forget()
            self._post_start.forget()
        if phase >= Phase.START:
            self.session.unverified.update((self.request.resource, r.site or "") for r in self._step.replicas)

    def succeeded(self) -> None:
        """The step is over. The next one asks everything again, but for the configuration."""
        assert self._step
        self.session.unverified.difference_update(product(self.request.named, self._step.hosts))
        self._hooks.forget()
        self._post_start.forget()
        self._forget_step()

    def put_back(self) -> Task[None]:
        """Undo what the checks have done for a step that has ended before anything stopped."""
        yield from self._post_start.withdraw()
        yield from self._hooks.undo_before()
        self._forget_step()

    def _forget_step(self) -> None:
        self._passed.clear()
        self._evidence.forget()
        self._ports.forget_step()

    def _is_answered(self, question: Question) -> bool:
        if question not in self._passed:
            return False
        age = self.session.machine.monotonic() - self._passed[question]
        return question.topic not in EVIDENCE or age < _FRESH_FOR

    def _of_peers(self, question: Question, resource: Resource) -> Task[Verdict]:
        """A peer that this run has started, and that has died, is a failure and no mere obstacle."""
        return (yield from self._verification.first_death()) or (
            yield from self._evidence.of_peers(question, resource)
        )

    def _of_candidates(self, question: Question, resource: Resource) -> Task[Verdict]:
        yield from self._last_write.note_primary(resource)
        return (yield from self._evidence.of_candidates(question, resource))

    def _check_config(self, question: Question, resource: Resource) -> Task[Verdict]:
        assert self._step
        return self.config.test(self.request, [(resource.id, question.hosts)], [self._step])

    def _record(self, question: Question, resource: Resource) -> Task[Verdict]:
        yield from self._ports.note(resource, question.hosts)
        assert self._step
        if self._step.vacated and (problem := (yield from self._ports.store(resource, question.hosts))):
            return problem
        stops_there = self._step.taken.get(resource.id, ())
        return (yield from self._post_start.record(resource, [h for h in question.hosts if h in stops_there]))


def _before_writing(context: StepContext, topics: Collection[Topic]) -> list[Question]:
    stages = (stage for stage in context.step.stages if stage.phase <= Phase.CHECK)
    return [q for stage in stages for q in stage.questions(context) if q.topic in topics and not q.again]


def _without_rejection(note: Note, host: str) -> Note:
    return replace(note, rejected="", service="", ports=[], had_health=False)
