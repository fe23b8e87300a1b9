"""Whether a replica that Pacemaker shows as ready really serves, and stays up.

1. It is waited for until its agent's module, and the health command or else its ports, say yes.
2. It is watched for as long as `min_healthy` says. The default is five seconds, unless it has a module, or
   nothing but its agent could tell that it has died.
3. It is asked once more, and for a plain container on another node Pacemaker runs a fresh monitor.
"""

from __future__ import annotations

from ... import agents
from ...agents.base import Answer, CannotAsk, No, Yes
from ...decide.step import Question, Step
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...model.verdicts import End, Verdict, Wait, failed
from ...reasons import Outcome, Reason
from ...results import Result
from ..loop import Task
from ..session import Session
from . import agent_queries, evidence, liveness
from .health import Health
from .port_discovery import is_address
from .ports import Ports
from .post_start import PostStart

_WATCH = 5.0  # seconds; Pacemaker may take a monitor's whole interval to notice a death
_MONITOR_EVERY = 10.0  # seconds, while a plain container is yet to serve
_RECHECK_PATIENCE = 10.0  # seconds for a replica that had passed to pass again
_ASKING_PATIENCE = 30.0  # seconds for a service that has just started to become askable
_ADDRESS_PATIENCE = 5.0  # seconds for an address that has moved to answer, while its clients get nothing


class Verification:
    def __init__(
        self,
        session: Session,
        request: Request,
        result: Result,
        health: Health,
        ports: Ports,
        post_start: PostStart,
    ) -> None:
        self._session, self._request, self._result = session, request, result
        self._health, self._ports, self._post_start = health, ports, post_start
        self.step: Step | None = None
        self.unhealthy: set[tuple[str, str]] = set()  # the resources and hosts whose last answer was no
        self._watched_since: dict[Question, float] = {}
        self._monitored_at: dict[Question, float] = {}

    def forget(self) -> None:
        self._watched_since.clear()
        self._monitored_at.clear()

    def verify(self, question: Question, resource: Resource) -> Task[Verdict]:
        replicas = [replica for replica in resource.replicas if replica.host in question.hosts]
        now = self._session.machine.monotonic()
        if question not in self._watched_since:
            if verdict := (yield from self._await_service(question, resource, replicas)):
                return verdict
            now = self._watched_since[question] = self._session.machine.monotonic()
        period = self._watch_period(resource, replicas)
        if not period or not replicas:
            return None
        is_over = now >= self._watched_since[question] + period
        # A service that passed and then fails has fallen over, so nothing is waited for any more.
        for replica in replicas:
            answer = yield from self._still_serves(resource, replica, knocks=is_over)
            if isinstance(answer, No):
                return self._unhealthy(resource, replica, answer)
        if not is_over:
            return Wait(f"watching it for {period:g} s", idle=True, excused=True)
        return (yield from self._first_death(resource, replicas))

    def recheck(self, question: Question, resource: Resource) -> Task[Verdict]:
        """Every replica is asked, so that all that have died are known, and recover together."""
        replicas = [replica for replica in resource.replicas if replica.host in question.hosts]
        death = yield from self._first_death(resource, replicas)
        verdicts: list[Verdict] = [death]
        for replica in replicas:
            if not death or (resource.id, replica.host) not in self.unhealthy:
                verdicts.append((yield from self._serves(resource, replica, _RECHECK_PATIENCE)))
        return next(filter(None, verdicts), None)

    def _watch_period(self, resource: Resource, replicas: list[Replica]) -> float:
        options = self._request.options_for(resource.id)
        if options.min_healthy is not None:
            return options.min_healthy
        if resource.kind == "bundle":
            return _WATCH
        # A module has seen the replica rejoin its peers. An address or a fence device has no process to die.
        if agents.for_resource(resource).runs or is_address(resource) or resource.is_fencing:
            return 0.0
        has_ports = any(self._ports.expected(resource.id, replica.host or "") for replica in replicas)
        return _WATCH if options.health or has_ports else 0.0

    def _await_service(
        self, question: Question, resource: Resource, replicas: list[Replica]
    ) -> Task[Verdict]:
        patience = _ADDRESS_PATIENCE if is_address(resource) else None
        for replica in replicas:
            verdict = yield from self._serves(resource, replica, patience)
            now = self._session.machine.monotonic()
            if (
                isinstance(verdict, Wait)
                and now > self._monitored_at.setdefault(question, now) + _MONITOR_EVERY
            ):
                self._monitored_at[question] = now  # a container that has died is not waited for
                return (yield from self._first_death(resource, [replica], only_at_once=True)) or verdict
            if verdict:
                return verdict
        return None

    def _serves(self, resource: Resource, replica: Replica, patience: float | None) -> Task[Verdict]:
        """Return None if every check that can be made says yes."""
        answer = self._is_alive_here(resource, replica)
        module: Answer = CannotAsk("")
        if not isinstance(answer, No):
            answer = module = yield from self._ask_module(resource, replica)
        if isinstance(answer, CannotAsk) and (verdict := self._unasked(resource, replica, answer)):
            return verdict
        if not isinstance(answer, No):
            answer = yield from self._health.ask(resource, replica)
        if isinstance(answer, CannotAsk):
            answer = yield from self._ports.ask(resource, replica)
        if isinstance(answer, No):
            end = self._unhealthy(resource, replica, answer)
            return end if answer.is_final else Wait(answer.why, idle=True, ending=end, patience=patience)
        self.unhealthy.discard((resource.id, replica.host or ""))
        self._session.unverified.discard((resource.id, replica.host or ""))
        return (yield from self._post_start.finish(resource, replica)) if isinstance(module, Yes) else None

    def _still_serves(self, resource: Resource, replica: Replica, *, knocks: bool) -> Task[Answer]:
        answer = self._is_alive_here(resource, replica)
        if not isinstance(answer, No):
            answer = yield from self._health.ask(resource, replica)
        if isinstance(answer, CannotAsk) and knocks:  # not at each try, or the service may block this host
            answer = yield from self._ports.ask(resource, replica)
        return answer

    def _ask_module(self, resource: Resource, replica: Replica) -> Task[Answer]:
        answer = yield from self._post_start.perform(resource, replica)
        if not isinstance(answer, Yes):
            return answer
        case = agent_queries.case_of(self._session, resource, [replica.host])
        return (
            yield from agent_queries.ask(
                self._session, resource, agents.for_resource(resource).is_ready(case)
            )
        )

    def _unasked(self, resource: Resource, replica: Replica, answer: CannotAsk) -> Verdict:
        assert self.step
        if resource.is_bundle and self._session.local in self.step.vacated:
            return None  # the drain has stopped the container that we asked in, after it had said yes
        refusal = evidence.cannot_ask(self._request, resource, answer)
        if not (refusal := evidence.unless_overridden(self._session, self._request, self._result, refusal)):
            return None
        ending = End(Outcome.FAILED, refusal.reason, refusal.message, refusal.advice)
        patience = None if replica.post_start_pending else _ASKING_PATIENCE
        return Wait(f"it cannot be asked: {answer.why}", idle=True, ending=ending, patience=patience)

    def _is_alive_here(self, resource: Resource, replica: Replica) -> Answer:
        if not liveness.is_watched(self._request, resource):
            return CannotAsk("it is not watched")
        return liveness.ask_engine(self._session, replica)

    def _first_death(
        self, resource: Resource, replicas: list[Replica], *, only_at_once: bool = False
    ) -> Task[End | None]:
        """Return the failure of the first of these plain containers that has died, wherever it runs."""
        if not liveness.is_watched(self._request, resource):
            return None
        dead = yield from liveness.ask(self._session, resource, replicas, only_at_once=only_at_once)
        endings = [self._unhealthy(resource, r, dead[r.host]) for r in replicas if r.host and r.host in dead]
        return next(iter(endings), None)

    def _unhealthy(self, resource: Resource, replica: Replica, answer: No) -> End:
        place = resource.id, replica.host or ""
        self.unhealthy.add(place)
        self._session.unverified.add(place)
        # A single instance that was only moved goes back to where it served, and needs no restart there.
        was_moved = resource.single and resource.id != self._request.resource
        then = "run this again." if was_moved else f"pcmk-restart restart {resource.id}"
        advice = answer.advice or (f"Fix the cause, then: {then}",)
        return failed(
            Reason.UNHEALTHY, f"{resource.id} does not serve on {replica.host}: {answer.why}.", *advice
        )
