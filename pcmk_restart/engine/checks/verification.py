"""Whether a replica that Pacemaker shows as ready really serves, and stays up.

1. It is waited for until it serves. While no other replica does, that is for its start timeout at the most.
2. It is watched: for 30 s if it is the first of several, and else for 5 s. `min_healthy` sets both.
3. It stays watched, while the run goes on with the others.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace

from ... import agents
from ...agents.base import YES, CannotAsk, No
from ...decide import step
from ...decide.checks.surroundings import is_address
from ...decide.step import Question, Step
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...model.verdicts import End, Site, Verdict, Wait, failed
from ...reasons import Outcome, Reason
from ...results import Result
from ..loop import Task
from ..session import Session
from . import evidence
from .post_start import PostStart
from .serving import Serving
from .watch import Place, Watch

# In seconds.
_PERIODS = {step.Watch.CANARY: 30.0, step.Watch.START: 5.0, step.Watch.ROLE: 5.0}
_WATCH_EVERY = 2.5  # each look at another node is logged on all of them
_MONITOR_EVERY = 10.0  # while a plain container that cannot be seen is yet to serve
_RECHECK_PATIENCE = 10.0  # for a replica that had passed to pass again
_ASKING_PATIENCE = 30.0  # for a service that has just started to become askable
_ADDRESS_PATIENCE = 5.0  # for an address that has moved to answer, while its clients get nothing


class Verification:
    def __init__(
        self, session: Session, request: Request, result: Result, serving: Serving, post_start: PostStart
    ) -> None:
        self._session, self._request, self._result = session, request, result
        self._serving, self._ports, self._post_start = serving, serving.ports, post_start
        self.watch = Watch(session, request)
        self.step: Step | None = None
        self.unhealthy: set[Place] = set()  # whose last answer was no
        self._awaited_since: dict[Question, float] = {}
        self._watched_since: dict[Question, float] = {}
        self._asked_at: dict[Question, float] = {}

    def forget(self) -> None:
        self._awaited_since.clear()
        self._watched_since.clear()
        self._asked_at.clear()

    def verify(self, question: Question, resource: Resource) -> Task[Verdict]:
        replicas = [replica for replica in resource.replicas if replica.host in question.hosts]
        clock = self._session.machine.monotonic
        if question not in self._watched_since:
            if verdict := (yield from self._await_service(question, resource, replicas)):
                return verdict
            self._watched_since[question] = self._asked_at[question] = clock()
            if question.watch is not step.Watch.ROLE:
                yield from self.watch.begin(resource, replicas)
        period, now = self._period(question, resource, replicas), clock()
        if not period or not replicas:
            return None
        as_what = " as the canary" if question.watch is step.Watch.CANARY else ""
        watching = Wait(f"watching it for {period:g} s{as_what}", idle=True, excused=True)
        is_over = now >= self._watched_since[question] + period
        if not is_over and now < self._asked_at[question] + _WATCH_EVERY:
            return watching
        self._asked_at[question] = now
        if is_over:
            self._ports.forget_answers()
        # A service that passed and then fails has fallen over, so nothing is waited for any more.
        for replica in replicas:
            answer = yield from self._serving.serves(resource, replica)
            if isinstance(answer, No) and not answer.is_catching_up:
                return self._unhealthy(resource, replica.host, answer)
        if death := (yield from self.first_death()):
            return death
        return (
            self._first((yield from self.watch.deaths_out_of_sight(resource, replicas)))
            if is_over
            else watching
        )

    def recheck(self, question: Question, resource: Resource) -> Task[Verdict]:
        """Every replica is asked, so that all that have died are known, and recover together."""
        replicas = [replica for replica in resource.replicas if replica.host in question.hosts]
        yield from self._session.nodes.look_ahead((resource, replica.host) for replica in replicas)
        dead = {
            **(yield from self.watch.deaths_out_of_sight(resource, replicas)),
            **(yield from self.watch.deaths()),
        }
        verdicts: list[Verdict] = [self._first(dead)]
        for replica in replicas:
            if (resource.id, replica.host) not in dead:
                verdicts.append((yield from self._has_come_up(resource, replica, _RECHECK_PATIENCE)))
        return next(filter(None, verdicts), None)

    def first_death(self) -> Task[End | None]:
        """Return the failure of a replica that this run has started, and that its node shows to be dead."""
        return self._first((yield from self.watch.deaths()))

    def _period(self, question: Question, resource: Resource, replicas: list[Replica]) -> float:
        options = self._request.options_for(resource.id)
        if options.min_healthy is not None:
            return options.min_healthy
        if is_address(resource) or resource.is_fencing:  # neither has a process to die
            return 0.0
        if question.watch is step.Watch.ROLE:  # only our own checks might show more than they just have
            has_ports = any(self._ports.expected(resource.id, replica.host or "") for replica in replicas)
            if agents.for_resource(resource).runs or not (options.health or has_ports):
                return 0.0
        return _PERIODS[question.watch]

    def _await_service(
        self, question: Question, resource: Resource, replicas: list[Replica]
    ) -> Task[Verdict]:
        machine = self._session.machine
        since = self._awaited_since.setdefault(question, machine.monotonic())
        for replica in replicas:
            verdict = yield from self._has_come_up(resource, replica, None)
            if not isinstance(verdict, Wait):
                if verdict:
                    return verdict
                continue
            now, patience = machine.monotonic(), self._patience(resource, replica)
            if now > self._asked_at.setdefault(question, now) + _MONITOR_EVERY:
                self._asked_at[question] = now  # a container that has died is not waited for
                if death := self._first(
                    (yield from self.watch.deaths_out_of_sight(resource, [replica], only_at_once=True))
                ):
                    return death
            if patience is None or verdict.patience is not None or verdict.excused:
                return verdict
            deadline = time.strftime(
                "%H:%M:%S", time.localtime(round(machine.now() - now + since + patience))
            )
            is_too_late = now > since + patience
            return (
                verdict.ending
                if is_too_late
                else replace(verdict, why=f"{verdict.why}; giving up at {deadline}")
            )
        return None

    def _patience(self, resource: Resource, replica: Replica) -> float | None:
        """Return how long a replica may take to serve if its clients have nothing meanwhile, or else None."""
        if is_address(resource):
            return _ADDRESS_PATIENCE
        is_the_only_one = resource.single or (resource.has_primary and replica in resource.primaries)
        if not is_the_only_one:
            return None
        return (
            self._request.options_for(resource.id).timeout
            or resource.start_timeout + agents.for_resource(resource).warm_up
        )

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
            end = self._unhealthy(resource, replica.host, answer)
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
        session = self._session
        if resource.is_bundle and session.local in self.step.vacated and replica.host in session.nodes.unseen:
            return None  # the drain has stopped the container that we asked in, after it had said yes
        refusal = evidence.cannot_ask(session, self._request, resource, answer)
        if not (refusal := evidence.unless_overridden(session, self._request, self._result, refusal)):
            return None
        ending = End(Outcome.FAILED, refusal.reason, refusal.message, refusal.advice)
        patience = None if replica.post_start_pending else _ASKING_PATIENCE
        return Wait(f"it cannot be asked: {answer.why}", idle=True, ending=ending, patience=patience)

    def _first(self, dead: Mapping[Place, No]) -> End | None:
        """Take note of all of these, and return the failure of the first."""
        resources = self._session.snapshot.resources
        endings = [
            self._unhealthy(resources[name], host, why)
            for (name, host), why in dead.items()
            if name in resources
        ]
        return next(iter(endings), None)

    def _unhealthy(self, resource: Resource, host: str | None, answer: No) -> End:
        place = resource.id, host or ""
        self.unhealthy.add(place)
        self._session.unverified.add(place)
        # A single instance that was only moved goes back to where it served, and needs no restart there.
        was_moved = resource.single and resource.id not in self._request.named
        then = "run this again." if was_moved else f"pcmk-restart restart {resource.id}"
        advice = answer.advice or (f"Fix the cause, then: {then}",)
        end = failed(Reason.UNHEALTHY, f"{resource.id} does not serve on {host}: {answer.why}.", *advice)
        return replace(end, at=Site(*place))
