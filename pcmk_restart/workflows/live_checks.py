"""Asks the running services how they are, for `status --check`: the agents' checks, and `health`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .. import agents
from ..agents.base import Answer, CannotAsk, No
from ..engine import commands
from ..engine.checks import agent_queries
from ..engine.loop import Task
from ..engine.session import Session
from ..formats.crm_mon import Failure
from ..model.snapshot import CHECK, Replica, Resource, Snapshot
from ..options import Options

_HEALTH_PATIENCE = 30.0  # seconds, unless the manifest gives the service a timeout


@dataclass
class Findings:
    """What the services said."""

    unhealthy: dict[str, dict[str, str]] = field(default_factory=dict)  # by resource, then host: why
    complaints: list[str] = field(default_factory=list)  # what is wrong, and is no single replica's fault
    unchecked: list[str] = field(default_factory=list)  # what should be asked, and can be only elsewhere

    def applied_to(self, snapshot: Snapshot) -> Snapshot:
        """Return the snapshot in which the unhealthy replicas are not ready."""
        resources = dict(snapshot.resources)
        for name, by_host in self.unhealthy.items():
            replicas = [_with_finding(name, replica, by_host) for replica in resources[name].replicas]
            resources[name] = replace(resources[name], replicas=tuple(replicas))
        return replace(snapshot, resources=resources)


def ask(session: Session, resources: Sequence[Resource]) -> Findings:
    """Check every replica of these resources that Pacemaker shows as serving."""
    findings = Findings()

    def check_all() -> Task[None]:
        for resource in resources:
            if resource.serving:
                yield from _ask_agent(session, resource, findings)
                yield from _run_health(session, resource, findings)

    session.loop.run([check_all()])
    return findings


def _with_finding(resource: str, replica: Replica, by_host: dict[str, str]) -> Replica:
    if not replica.host or replica.host not in by_host:
        return replica
    failure = Failure(resource, replica.host, CHECK, by_host[replica.host], key="", fatal=False)
    return replace(replica, ready=False, failures=(*replica.failures, failure))


def _ask_agent(session: Session, resource: Resource, findings: Findings) -> Task[None]:
    hosts = list(
        dict.fromkeys(replica.host for replica in resource.replicas if replica.host and replica.ready)
    )
    answer = yield from _is_ready(session, resource, hosts)
    if isinstance(answer, CannotAsk):
        _note_unasked(session, resource, answer, findings)
    elif isinstance(answer, No):
        # Only now is it worth asking about each replica, to learn which one it is.
        for host in hosts:
            about_one = yield from _is_ready(session, resource, [host])
            if isinstance(about_one, No):
                findings.unhealthy.setdefault(resource.id, {})[host] = about_one.why
        if resource.id not in findings.unhealthy:
            findings.complaints.append(f"{resource.id} is unhealthy: {answer.why}")


def _is_ready(session: Session, resource: Resource, hosts: Sequence[str]) -> Task[Answer]:
    case = agent_queries.case_of(session, resource, hosts)
    return agent_queries.ask(session, resource, agents.for_resource(resource).is_ready(case))


def _note_unasked(session: Session, resource: Resource, answer: CannotAsk, findings: Findings) -> None:
    agent = agents.for_resource(resource)
    has_health = bool(session.service_options.get(resource.id, Options()).health)
    if agent.pacemaker_is_enough or (agent.health_is_enough and has_health):
        return
    if session.local in resource.hosts:
        findings.complaints.append(f"{resource.id} cannot be checked: {answer.why} ({agent.how_to_ask})")
    else:
        findings.unchecked.append(f"{resource.id} can be checked only on a node that has a replica")


def _run_health(session: Session, resource: Resource, findings: Findings) -> Task[None]:
    options = session.service_options.get(resource.id, Options())
    if not options.health:
        return
    for replica in resource.replicas:
        if not replica.host or not replica.ready:
            continue
        environment = commands.environment(resource.id, replica.host, replica)
        patience = options.timeout or _HEALTH_PATIENCE
        ran = yield from commands.run(session, options.health, environment, patience, quiet=True)
        if ran.code != 0:
            findings.unhealthy.setdefault(resource.id, {}).setdefault(
                replica.host, f"the health command {ran}"
            )
