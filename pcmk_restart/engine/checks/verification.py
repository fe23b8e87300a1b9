"""Whether a replica that Pacemaker shows as ready really serves, and stays up.

1. It is waited for until it serves.
2. It is watched for as long as `min_healthy` says. The default is five seconds, unless it has a module, or
   nothing but its agent could tell that it has died.
3. For a plain container on another node Pacemaker runs a fresh monitor.
"""

from __future__ import annotations

from dataclasses import replace

from ... import agents
from ...agents.base import YES, CannotAsk, No
from ...decide.checks.surroundings import is_address
from ...decide.step import Question, Step
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...model.verdicts import End, Site, Verdict, Wait, failed
from ...reasons import Outcome, Reason
from ...results import Result
from ..loop import Task
from ..session import Session
from . import evidence, liveness
from .post_start import PostStart
from .serving import Serving

_WATCH = 5.0  # seconds; Pacemaker may take a monitor's whole interval to notice a death
_WATCH_EVERY = 2.0  # seconds. Each look at another node is logged on all of them
_MONITOR_EVERY = 10.0  # seconds, while a plain container is yet to serve
_RECHECK_PATIENCE = 10.0  # seconds for a replica that had passed to pass again
_ASKING_PATIENCE = 30.0  # seconds for a service that has just started to become askable
_ADDRESS_PATIENCE = 5.0  # seconds for an address that has moved to answer, while its clients get nothing


class Verification:
    def __init__(
        self, session: Session, request: Request, result: Result, serving: Serving, post_start: PostStart
    ) -> None:
        self._session, self._request, self._result = session, request, result
        self._serving, self._ports, self._post_start = serving, serving.ports, post_start
        self.step: Step | None = None
        self.unhealthy: set[tuple[str, str]] = set()  # the resources and hosts whose last answer was no
        self._watched_since: dict[Question, float] = {}
        self._asked_at: dict[Question, float] = {}
        self._monitored_at: dict[Question, float] = {}

    def forget(self) -> None:
        self._watched_since.clear()
        self._asked_at.clear()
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
        watching = Wait(f"watching it for {period:g} s", idle=True, excused=True)
        is_over = now >= self._watched_since[question] + period
        if is_over:
            self._ports.forget_answers()
        elif now < self._asked_at.get(question, self._watched_since[question]) + _WATCH_EVERY:
            return watching
        self._asked_at[question] = now
        # A service that passed and then fails has fallen over, so nothing is waited for any more.
        for replica in replicas:
            answer = yield from self._serving.serves(resource, replica)
            if isinstance(answer, No) and not answer.is_catching_up:
                return self._unhealthy(resource, replica, answer)
        if not is_over:
            return watching
        return (yield from self._first_death(resource, replicas))

    def recheck(self, question: Question, resource: Resource) -> Task[Verdict]:
        """Every replica is asked, so that all that have died are known, and recover together."""
        replicas = [replica for replica in resource.replicas if replica.host in question.hosts]
        yield from self._session.nodes.look_ahead((resource, replica.host) for replica in replicas)
        death = yield from self._first_death(resource, replicas)
        verdicts: list[Verdict] = [death]
        for replica in replicas:
            if not death or (resource.id, replica.host) not in self.unhealthy:
                verdicts.append((yield from self._has_come_up(resource, replica, _RECHECK_PATIENCE)))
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
            verdict = yield from self._has_come_up(resource, replica, patience)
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

    def _has_come_up(self, resource: Resource, replica: Replica, patience: float | None) -> Task[Verdict]:
        """Do what must follow the replica's start, and return None once it serves."""
        yield from self._ports.expect_back(resource, replica)
        answer = yield from self._post_start.perform(resource, replica)
        if not isinstance(answer, No):
            is_performed, served = answer, (yield from self._serving.serves(resource, replica))
            answer = served if is_performed == YES or isinstance(served, No) else is_performed
        if isinstance(answer, CannotAsk) and (verdict := self._unasked(resource, replica, answer)):
            return verdict
        if isinstance(answer, No):
            end = self._unhealthy(resource, replica, answer)
            return end if answer.is_final else Wait(answer.why, idle=True, ending=end, patience=patience)
        self.unhealthy.discard((resource.id, replica.host or ""))
        self._session.unverified.discard((resource.id, replica.host or ""))
        if answer != YES:
            return None
        if problem := (yield from self._ports.forget_stored(resource, replica)):
            self._session.reporter.note(self._result, problem.message)
        return (yield from self._post_start.finish(resource, replica))

    def _unasked(self, resource: Resource, replica: Replica, answer: CannotAsk) -> Verdict:
        assert self.step
        if resource.is_bundle and self._session.local in self.step.vacated:
            return None  # the drain has stopped the container that we asked in, after it had said yes
        refusal = evidence.cannot_ask(self._session, self._request, resource, answer)
        if not (refusal := evidence.unless_overridden(self._session, self._request, self._result, refusal)):
            return None
        ending = End(Outcome.FAILED, refusal.reason, refusal.message, refusal.advice)
        patience = None if replica.post_start_pending else _ASKING_PATIENCE
        return Wait(f"it cannot be asked: {answer.why}", idle=True, ending=ending, patience=patience)

    def _first_death(
        self, resource: Resource, replicas: list[Replica], *, only_at_once: bool = False
    ) -> Task[End | None]:
        """Return the failure of the first of these plain containers that has died, wherever it runs."""
        dead = yield from liveness.deaths(
            self._session, self._request, resource, replicas, only_at_once=only_at_once
        )
        endings = [self._unhealthy(resource, r, dead[r.host]) for r in replicas if r.host and r.host in dead]
        return next(iter(endings), None)

    def _unhealthy(self, resource: Resource, replica: Replica, answer: No) -> End:
        place = resource.id, replica.host or ""
        self.unhealthy.add(place)
        self._session.unverified.add(place)
        # A single instance that was only moved goes back to where it served, and needs no restart there.
        was_moved = resource.single and resource.id not in self._request.named
        then = "run this again." if was_moved else f"pcmk-restart restart {resource.id}"
        advice = answer.advice or (f"Fix the cause, then: {then}",)
        end = failed(
            Reason.UNHEALTHY, f"{resource.id} does not serve on {replica.host}: {answer.why}.", *advice
        )
        return replace(end, at=Site(*place))
