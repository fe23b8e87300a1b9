"""Answers what a stage asks of the world outside Pacemaker: the user's commands, the agent, the container."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from .. import agents
from ..agents.base import Agent, Answer, CannotAsk, Case, Inquiry, No, Unanswered, left_serving
from ..decide import step as topics
from ..decide.step import Question
from ..model import edits
from ..model.request import Request
from ..model.snapshot import Replica, Resource
from ..model.verdicts import LEFT_ALONE, End, Verdict, Wait, failed, refused
from ..reasons import Reason
from ..results import Result
from ..system import containers
from ..system.jobs import NOT_RUNNABLE
from . import agent_queries, commands
from .loop import Task
from .session import Session

_WATCH = 5.0  # seconds for a plain container, whose death Pacemaker may take a minute to notice
_BETWEEN_TRIES = 0.5
_PEER_PATIENCE = 10.0  # seconds for a peer that is not ready to become so


class Checks:
    """For one run. A question that has been answered well is not asked again within a step."""

    def __init__(self, session: Session, request: Request, result: Result) -> None:
        self.session, self.request, self.result = session, request, result
        self.deadline = 0.0  # of the step
        self.accused: set[str | None] = set()  # the host whose replica was last found wanting
        self._passed: set[Question] = set()
        self._since: dict[Question, float] = {}  # when the waiting for it to last began
        self._last: tuple[float, Verdict] = (0.0, None)
        self._answers: dict[str, Callable[[Question, Case], Task[Verdict]]] = {
            topics.CONFIG: self._config,
            topics.SAFE: self._is_safe,
            topics.FIT: self._is_fit,
            topics.BEFORE: self._hook,
            topics.DEBTS: self._remember,
            topics.REREAD: self._reread,
            topics.READY: self._is_ready,
            topics.AFTER: self._hook,
        }

    def ask(self, questions: list[Question]) -> Task[Verdict]:
        session = self.session
        if self._last[1] and session.machine.monotonic() < self._last[0] + _BETWEEN_TRIES:
            return self._last[1]
        for question in questions:
            key = question._replace(hosts=()) if question.topic == topics.CONFIG else question
            if key not in self._passed and (resource := session.snapshot.resources.get(question.resource)):
                if verdict := (
                    yield from self._answers[question.topic](question, self._case(resource, question))
                ):
                    self._last = session.machine.monotonic(), verdict if isinstance(verdict, Wait) else None
                    return verdict
                self._passed.add(key)
        self._last = 0.0, None
        return None

    def forget(self, *kept: str) -> None:
        """All answers but those on these topics."""
        self._passed = {each for each in self._passed if each.topic in (topics.CONFIG, *kept)}
        self._since = {each: since for each, since in self._since.items() if each.topic in kept}
        self._last = 0.0, None

    def _case(self, resource: Resource, question: Question) -> Case:
        cib, local = self.session.snapshot.cib, self.session.local
        replicas = [each for each in resource.replicas if each.site in question.hosts]
        primitive = next((part.name for part in resource.parts if part.agent == resource.agent), "")
        is_known = agents.of(resource.agent) is not agents.ORDINARY
        return Case(
            resource, replicas, local, cib.parameters(primitive, local or "") if cib and is_known else {}
        )

    def _command(
        self, argv: tuple[str, ...], name: str, replica: Replica | None, timeout: float, *, quiet: bool
    ) -> Task[commands.Ran]:
        env = commands.environment(name, replica.site if replica else None, replica)
        return commands.run(self.session, argv, env, timeout, quiet=quiet)

    def _config(self, _: Question, case: Case) -> Task[Verdict]:
        argv, name = self.request.options.check, self.request.resource
        replica = next(iter(case.resource.on([case.local or ""]) or case.replicas), None)
        if (
            argv
            and (ran := (yield from self._command(argv, name, replica, self._patience, quiet=True))).code != 0
        ):
            return refused(
                Reason.CHECK_FAILED, f"The check for {name} {ran}. Nothing was stopped. Correct that first."
            )
        return None

    def _hook(self, question: Question, case: Case) -> Task[Verdict]:
        options, name, host = self.request.options, self.request.resource, question.hosts[0]
        is_before = question.topic == topics.BEFORE
        if argv := options.before_each if is_before else options.after_each:
            when = "before" if is_before else "after"
            self.session.reporter.say(name, f"running the {when}-each command", host, "phase")
            ran = yield from self._command(
                argv, name, next(iter(case.replicas), None), self._patience, quiet=False
            )
            if ran.code != 0:
                state = "That replica was not touched" if is_before else "That replica has restarted"
                return failed(
                    Reason.HOOK_FAILED, f"The {when}-each command for {host} {ran}. {state}.{LEFT_ALONE}"
                )
        return None

    def _reread(self, _: Question, case: Case) -> Task[Verdict]:
        how, name, (replica, *_others) = self.request.reload, self.request.resource, case.replicas
        assert how
        self.session.reporter.say(name, "reloading", replica.host)
        try:
            if how.signal:
                containers.send_signal(self.session.machine, replica.container or "", how.signal)
            elif (
                ran := (yield from self._command(how.command, name, replica, self._patience, quiet=True))
            ).code != 0:
                return failed(
                    Reason.RELOAD_FAILED,
                    f"The reload command for {name} {ran}. Fix that, and run this again.",
                )
        except containers.NoAnswer as error:
            return failed(Reason.RELOAD_FAILED, f"{replica.container} could not be signalled: {error}.")
        return None

    @property
    def _patience(self) -> float:
        return self.request.options.timeout or commands.HOOK_PATIENCE

    def _is_safe(self, _: Question, case: Case) -> Task[Verdict]:
        if not _spares_peers(case):
            return None
        return (yield from self._about_peers(case, agents.of(case.resource.agent).is_safe_to_stop(case)))

    def _is_fit(self, question: Question, case: Case) -> Task[Verdict]:
        agent, resource = agents.of(case.resource.agent), case.resource
        try:
            verdict = yield from _inquire(self.session, resource, agent.is_fit_to_promote(case))
        except Unanswered as error:
            self._unchecked(resource, error)
            left = self._left(question, resource.monitor_interval + 2 if agent.scores_late else 0)
            return (
                Wait("waiting for the primary's next monitor to score its peers", idle=True, excused=True)
                if left
                else None
            )
        return self._as_objection(resource, verdict)

    def _about_peers(self, case: Case, inquiry: Inquiry[Answer]) -> Task[Verdict]:
        try:
            return self._as_objection(
                case.resource, (yield from _inquire(self.session, case.resource, inquiry))
            )
        except Unanswered as error:
            return self._unasked(case.resource, error)

    def _as_objection(self, resource: Resource, verdict: Verdict) -> Verdict:
        if not isinstance(verdict, Wait):
            return verdict
        if self.request.lenient or self.request.options.force:
            self.session.reporter.note(self.result, f"Going ahead all the same: {verdict.why}.")
            return None
        end = refused(
            Reason.PEER_NOT_READY, f"{resource.id} cannot spare a replica: {verdict.why}. Mend that first."
        )
        return replace(verdict, ending=end, patience=None if self.result.steps else _PEER_PATIENCE)

    def _unasked(self, resource: Resource, error: Unanswered) -> Verdict:
        if end := must_ask(resource, self.request, str(error)):
            return end
        self._unchecked(resource, error)
        return None

    def _unchecked(self, resource: Resource, error: Unanswered) -> None:
        self.session.reporter.note(
            self.result,
            f"{resource.id} was judged by what Pacemaker shows, since its own check could not be run: "
            f"{error}.",
        )

    def _remember(self, _: Question, case: Case) -> Task[Verdict]:
        session, resource = self.session, case.resource
        for replica in (
            each
            for each in case.replicas
            if each.ready and not each.post_start_pending and _spares_peers(case)
        ):
            inquiry = agents.of(resource.agent).remember(case._replace(replicas=[replica]))
            try:
                owed = yield from agent_queries.ask(session, resource, inquiry)
                if isinstance(owed, CannotAsk):
                    raise Unanswered(owed.why)
            except Unanswered as error:
                return self._unasked(resource, error)
            if end := (yield from self._record(resource, replica, owed=owed)):
                return end
        return None

    def _is_ready(self, question: Question, case: Case) -> Task[Verdict]:
        resource, options = case.resource, self.request.options
        is_own = resource.id == self.request.resource
        period = options.min_healthy or 0.0
        for replica in case.replicas:
            verdict = None if question in self._since else (yield from self._agent_is_content(case, replica))
            if is_own and not verdict:
                verdict, is_watched = self._container(resource, replica)
                verdict = verdict or (yield from self._health(question, replica))
                period = _WATCH if is_watched and options.min_healthy is None else period
            if verdict:
                self.accused = {replica.host} if is_own else set()
                return verdict
        if is_own and self._left(question, period):
            return Wait(f"watching it for {period:g} s", idle=True, excused=True)
        return None

    def _left(self, question: Question, period: float) -> bool:
        now = self.session.machine.monotonic()
        return now < self._since.setdefault(question, now) + period

    def _agent_is_content(self, case: Case, replica: Replica) -> Task[Verdict]:
        session, resource = self.session, case.resource
        agent, owed = agents.of(resource.agent), session.snapshot.note(resource.id, replica.host or "").owed
        case = case._replace(replicas=[replica], owed=owed)
        try:
            verdict = yield from _inquire(session, resource, _after_start(agent, case))
        except Unanswered as error:
            if not owed or self.request.lenient or self.request.options.force:
                self._unchecked(resource, error)
                return None
            verdict = Wait(f"its agent's work after the start is not done, since {error}", idle=True)
        if isinstance(verdict, Wait):
            return replace(
                verdict, ending=self._unhealthy(f"{resource.id} runs on {replica.host}, but {verdict.why}")
            )
        return verdict or (yield from self._record(resource, replica, owed=""))

    def _container(self, resource: Resource, replica: Replica) -> tuple[End | None, bool]:
        """What is wrong with a plain container, and whether the engine could be asked."""
        options, is_here = self.request.options, replica.host == self.request.local
        if resource.kind != "bundle" or not replica.container or (is_here and options.min_healthy == 0):
            return None, False
        try:
            if not is_here:
                raise containers.NoAnswer
            found = containers.inspect(self.session.machine, replica.container)
        except containers.NoAnswer:
            if not options.health:
                self.session.reporter.note(self.result, unvouched(replica))
            return None, False
        if found and found.running:
            return None, True
        how = f"exited with {found.exit_code}" if found else "is gone"
        return self._unhealthy(
            f"{replica.container} {how} on {replica.host}, though Pacemaker still shows Started"
        ), True

    def _health(self, question: Question, replica: Replica) -> Task[Verdict]:
        argv = self.request.options.health
        allowed = round(
            max(10.0 if question in self._since else 1.0, self.deadline - self.session.machine.monotonic()), 1
        )
        if (
            not argv
            or (ran := (yield from self._command(argv, question.resource, replica, allowed, quiet=True))).code
            == 0
        ):
            return None
        end = self._unhealthy(f"The health command for {replica.host} {ran}")
        # A service that is still warming up may pass later; one that passed and then failed has fallen over.
        if ran.code in NOT_RUNNABLE or question in self._since:
            return end
        return Wait("waiting for the health command to pass", idle=True, ending=end)

    def _unhealthy(self, what: str) -> End:
        return failed(
            Reason.UNHEALTHY,
            f"{what}.{LEFT_ALONE} Fix the cause, then: pcmk-restart restart {self.request.resource}",
        )

    def _record(self, resource: Resource, replica: Replica, *, owed: str) -> Task[End | None]:
        hosts = [replica.host or ""]
        return self.session.loop.store(
            resource.id,
            lambda: edits.notes(
                self.session.snapshot, resource.id, hosts, lambda note, _: replace(note, owed=owed)
            ),
        )


def _inquire(session: Session, resource: Resource, inquiry: Inquiry[Answer]) -> Task[Verdict]:
    answer = yield from agent_queries.ask(session, resource, inquiry)
    if isinstance(answer, CannotAsk) and agents.of(resource.agent).runs:
        raise Unanswered(answer.why)
    return Wait(answer.why, idle=True) if isinstance(answer, No) else None


def must_ask(resource: Resource, request: Request, why: str) -> End | None:
    if agents.of(resource.agent).pacemaker_is_enough or request.options.force or request.lenient:
        return None
    where = " or ".join(each.host or "" for each in resource.replicas if each.ready)
    return refused(
        Reason.CANNOT_ASK,
        f"Restarting {resource.id} unasked could lose what it holds, and {why}. "
        f"Run this as root on {where}, with the replica's own tools in reach.",
    )


def unvouched(replica: Replica) -> str:
    return f'Nothing but "Started" vouches for the container on {replica.site}; --health-cmd would check it.'


def _spares_peers(case: Case) -> bool:
    """Whether something that serves goes down, and something stays."""
    return any(each.ready for each in case.replicas) and left_serving(case.resource, case.replicas) > 0


def _after_start(agent: Agent, case: Case) -> Inquiry[Answer]:
    unpaid = (yield from agent.after_start(case)) if case.owed else None
    return unpaid if isinstance(unpaid, No) else (yield from agent.is_ready(case))
