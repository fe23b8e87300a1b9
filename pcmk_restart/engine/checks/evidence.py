"""The evidence that a step needs before it disturbs anything. "Not known" is never "yes".

- Before a replica stops, its peers must serve, and nothing may live only on it.
- Before a primary is demoted, each candidate must serve and have its data.
- Before traffic moves to a replica, that must serve on the ports that the traffic uses, or else be alive.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ... import agents
from ...agents.base import Answer, CannotAsk, No, case_of
from ...decide.checks.surroundings import is_address
from ...decide.safety import guards
from ...decide.step import Question, Step
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...model.verdicts import Advice, End, Suggestion, Verdict, Wait, overridable, refused
from ...observer.questions import Topic
from ...reasons import Reason
from ...results import Result
from ..loop import Task
from ..session import Session
from . import agent_queries, liveness
from .serving import Serving

_INSTALL = "Install the package on every node, or after pip run `pcmk-restart install-observer` there."
_PEER_PATIENCE = 10.0  # seconds for a peer that is not ready to become so, before the run's first step


class Evidence:
    def __init__(self, session: Session, request: Request, result: Result, serving: Serving) -> None:
        self._session, self._request, self._result, self._serving = session, request, result, serving
        self.step: Step | None = None
        self._unscored_since: dict[str, float] = {}  # by resource: when the wait for fresh scores began

    def forget(self) -> None:
        self._unscored_since.clear()

    def of_peers(self, question: Question, resource: Resource) -> Task[Verdict]:
        session, request = self._session, self._request
        case = case_of(session.snapshot, resource, question.hosts, session.local)
        if not (stopping := [replica for replica in case.replicas if replica.ready]):
            return None  # what is down already can always be restarted
        yield from self._look_at_all(resource)
        is_blind = not request.lenient and (yield from self._serving.ports.is_blind(resource, stopping[0]))
        if is_blind and (refusal := unless_overridden(session, request, self._result, _blind(resource))):
            return refusal
        is_first = resource.id in request.named and not self._result.changed
        later = [replica.host for replica in resource.on(request.hosts) if replica.host and is_first]
        answer = yield from agent_queries.ask(session, resource, Topic.IS_SAFE_TO_STOP, question.hosts, later)
        if verdict := self._judge(resource, answer):
            return verdict
        for peer in case.peers:
            answer = yield from self._serving.serves(resource, peer)
            if isinstance(answer, No) and (yield from self._may_be_mended(resource, case.replicas, answer)):
                continue
            if verdict := self._judge(resource, answer):
                return verdict
        return None

    def of_candidates(self, question: Question, resource: Resource) -> Task[Verdict]:
        agent = agents.for_resource(resource)
        case = case_of(self._session.snapshot, resource, question.hosts, self._session.local)
        is_unasked = False
        yield from self._look_at_all(resource)
        answers = [self._serving.serves(resource, replica) for replica in case.replicas]
        fits = (
            agent_queries.ask(self._session, resource, Topic.IS_FIT_TO_PROMOTE, [r.host])
            for r in case.replicas
        )
        for pending in (*answers, *fits):
            answer = yield from pending
            if isinstance(answer, No) and (answer.is_from_module or pending not in answers):
                answer = replace(answer, risks_data=True)
            if verdict := self._judge(resource, answer):
                return verdict
            is_unasked |= isinstance(answer, CannotAsk)
        return self._await_scores(resource) if is_unasked and agent.scores_late else None

    def of_targets(self, question: Question, resource: Resource) -> Task[Verdict]:
        assert self.step
        for replica in resource.on(question.hosts):
            yield from self._serving.ports.expect_like(resource, replica, self.step.hosts)
            answer = yield from self._serving.serves(resource, replica)
            if isinstance(answer, CannotAsk):
                dead = yield from liveness.deaths(self._session, self._request, resource, [replica])
                answer = dead.get(replica.host or "", answer)
            if verdict := self._judge(resource, answer):
                return verdict
        return None

    def _look_at_all(self, resource: Resource) -> Task[None]:
        """The questions that follow then take one exchange with the observers, and not one each."""
        hosts = () if is_address(resource) else resource.hosts
        return self._session.nodes.look_ahead((resource, host) for host in hosts)

    def _may_be_mended(self, resource: Resource, replicas: Iterable[Replica], of_peer: No) -> Task[bool]:
        """Whether the named replicas serve no better than this peer, so that their restart costs nothing."""
        if resource.id not in self._request.named or of_peer.is_from_module:
            return False
        for replica in replicas:
            answer = yield from self._serving.serves(resource, replica)
            if not isinstance(answer, No) or answer.is_broken_check:
                return False
        return True

    def _judge(self, resource: Resource, answer: Answer) -> Verdict:
        """Return what an answer means for a step that has yet to begin."""
        if isinstance(answer, CannotAsk):
            return unless_overridden(
                self._session,
                self._request,
                self._result,
                cannot_ask(self._session, self._request, resource, answer),
            )
        if not isinstance(answer, No):
            return None
        advice = answer.advice or ("Mend that first.", overridable(answer.reason))
        refusal = refused(answer.reason, f"{resource.id} cannot spare a replica: {answer.why}.", *advice)
        request = replace(self._request, lenient=False) if answer.risks_data else self._request
        if not unless_overridden(self._session, request, self._result, refusal):
            return None
        if answer.is_final:
            return refusal
        # A peer that catches up, or that this run has restarted, may take as long as the step is allowed to.
        is_worth_waiting = answer.is_catching_up or self._result.changed
        return Wait(
            answer.why, idle=True, ending=refusal, patience=None if is_worth_waiting else _PEER_PATIENCE
        )

    def _await_scores(self, resource: Resource) -> Wait | None:
        now = self._session.machine.monotonic()
        if now < self._unscored_since.setdefault(resource.id, now) + resource.monitor_interval + 2:
            return Wait("waiting for the primary's next monitor to score its peers", idle=True, excused=True)
        return None


def cannot_ask(session: Session, request: Request, resource: Resource, answer: CannotAsk) -> End | None:
    """Return the refusal for a service that cannot be asked, unless something else is evidence enough."""
    agent = agents.for_resource(resource)
    if agent.pacemaker_is_enough or (agent.health_is_enough and request.options_for(resource.id).health):
        return None
    advice: list[Advice] = [agent.how_to_ask]
    if set(resource.hosts) & set(session.nodes.unseen):
        advice = [_how_to_see(resource) if session.local not in resource.hosts else _INSTALL, *advice]
    if agent.health_is_enough:
        advice.append(Suggestion("check it in your own way", "health"))
    message = f"Pacemaker's word is not enough for {resource.id}, and it cannot be asked: {answer.why}."
    return refused(Reason.CANNOT_ASK, message, *advice)


def _blind(resource: Resource) -> End:
    return refused(
        Reason.CANNOT_ASK,
        f"Nothing would show whether {resource.id} still serves: its node has no observer to tell its ports.",
        _how_to_see(resource),
        Suggestion("check it in your own way", "health"),
        overridable(Reason.CANNOT_ASK),
    )


def _how_to_see(resource: Resource) -> str:
    return f"{_INSTALL} Or run this as root on {' or '.join(resource.hosts)}."


def unless_overridden(session: Session, request: Request, result: Result, refusal: End | None) -> End | None:
    """Return the refusal, or make a warning of it if the operator has overridden its reason."""
    if refusal and guards.is_overridden(request, refusal):
        session.reporter.note(result, guards.going_ahead(refusal))
        return None
    return refusal
