"""Asks the running services how they are, for `status --check`: by the same test as any step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from .. import agents
from ..agents.base import CannotAsk, No
from ..engine.checks import evidence
from ..engine.checks.serving import Serving
from ..engine.loop import Task
from ..engine.session import Session
from ..formats.crm_mon import Failure
from ..model.findings import Finding, Kind
from ..model.request import Request
from ..model.snapshot import CHECK, Replica, Resource, Snapshot
from ..model.verdicts import sentences
from ..observer.answers import Objections
from ..observer.questions import Question, Topic
from ..results import Result

_HEALTH_PATIENCE = 30.0  # seconds, unless the manifest gives the service a timeout


@dataclass
class Answers:
    """What the services said."""

    unhealthy: dict[str, dict[str, str]] = field(default_factory=dict)  # by resource, then host: why
    mended: set[tuple[str, str | None]] = field(default_factory=set)  # recorded as failed, and serving
    findings: list[Finding] = field(default_factory=list)  # what is wrong, and is no single replica's fault
    unchecked: list[str] = field(default_factory=list)  # what should be asked, and can be only elsewhere

    def applied_to(self, snapshot: Snapshot) -> Snapshot:
        """Return the snapshot in which the unhealthy replicas are not ready."""
        resources = dict(snapshot.resources)
        for name, host in self.mended:
            resources[name] = resources[name].with_serving(resources[name].on([host or ""])[0])
        for name, by_host in self.unhealthy.items():
            replicas = [_with_finding(name, replica, by_host) for replica in resources[name].replicas]
            resources[name] = replace(resources[name], replicas=tuple(replicas))
        return replace(snapshot, resources=resources)


def ask(session: Session, resources: Sequence[Resource]) -> Answers:
    """Check every replica of these resources that Pacemaker shows as serving."""
    answers = Answers()

    def check_all() -> Task[None]:
        for resource in resources:
            yield from _check(session, resource, answers)

    session.loop.run([check_all()])
    if unseen := session.nodes.unseen:
        answers.unchecked.append(f"processes, sockets and files were not seen on {', '.join(unseen)}")
    return answers


def ask_about_starts(session: Session, resources: Iterable[Resource]) -> list[Finding]:
    """Return why each of these would not start on this node, as far as its files tell."""
    configured = (r for r in resources if r.id in session.snapshot.known_cib.resources and not r.is_fencing)
    wanted = {Question(Topic.FILES, resource.id): [session.local or ""] for resource in configured}
    found = session.loop.result_of(session.nodes.ask(wanted))
    return [
        Finding(
            Kind.WOULD_NOT_START,
            end.message.rstrip("."),
            sentences(*(a for a in end.advice if isinstance(a, str))),
            question.resource,
            node,
        )
        for (question, node), each in found.items()
        if isinstance(each, Objections)
        for end in each.refusals
    ]


def _with_finding(resource: str, replica: Replica, by_host: dict[str, str]) -> Replica:
    if not replica.host or replica.host not in by_host:
        return replica
    failure = Failure(resource, replica.host, CHECK, by_host[replica.host], key="", fatal=False)
    return replace(replica, ready=False, failures=(*replica.failures, failure))


def _check(session: Session, resource: Resource, answers: Answers) -> Task[None]:
    request = Request(resource.id, local=session.local).guarded_by(session.service_options)
    serving = Serving(session, request, Result(resource.id))
    unasked: dict[str | None, CannotAsk] = {}
    for replica in resource.replicas:
        serving.deadline = session.machine.monotonic() + (request.options.timeout or _HEALTH_PATIENCE)
        if not replica.ready:
            if (yield from serving.serves_again(resource, replica)):
                answers.mended.add((resource.id, replica.host))
            continue
        answer = yield from serving.serves(resource, replica)
        if isinstance(answer, No):
            answers.unhealthy.setdefault(resource.id, {})[replica.host or ""] = answer.why
        elif isinstance(answer, CannotAsk) and evidence.cannot_ask(session, request, resource, answer):
            unasked[replica.host] = answer
    if session.local in unasked:
        how = agents.for_resource(resource).how_to_ask
        message = f"{resource.id} cannot be checked: {unasked[session.local].why}"
        answers.findings.append(Finding(Kind.CANNOT_CHECK, message, how, resource.id, session.local))
    elif unasked:
        answers.unchecked.append(f"{resource.id} can be checked only on a node that has a replica")
