"""Puts an agent module's questions to the service, on the node that can best answer each."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ... import agents
from ...agents.base import YES, Answer, CannotAsk, Inquiry, No, Read, Reading, Reply, Unanswered, Yes, case_of
from ...model.snapshot import Replica, Resource
from ...model.verdicts import Wait
from ...observer.answers import Found, Remembered
from ...observer.questions import Question, Topic
from .. import commands
from ..loop import Task
from ..session import Session


def ask(
    session: Session,
    resource: Resource,
    topic: Topic,
    hosts: Collection[str | None],
    later: Sequence[str] = (),
) -> Task[Answer]:
    """Return the answer of the module's method of that name, about the replicas on these hosts."""
    agent, case = agents.for_resource(resource), case_of(session.snapshot, resource, hosts, session.local)
    if agent.reads_each_replica or not agent.runs or not case.replicas:
        return (
            yield from _by_readings(
                session, resource, getattr(agent, topic.value)(case) if case.replicas else None
            )
        )
    found = yield from _beside_a_replica(session, resource, topic, case.replicas, later)
    return found if isinstance(found, (Yes, No, CannotAsk)) else CannotAsk("its node did not answer")


def finish_demote(session: Session, resource: Resource, replica: Replica) -> Task[None]:
    """Whether that has worked shows once there is a primary for the replica to follow."""
    question = Question(Topic.FINISH_DEMOTE, resource.id, hosts=(replica.host or "",))
    if (yield from session.nodes.ask_one(replica.host, question)) is None:
        yield from session.nodes.ask_one(session.local, question)


def remember(session: Session, resource: Resource, replica: Replica) -> Task[str | CannotAsk]:
    """Return what the module will need to know after the replica's start."""
    agent = agents.for_resource(resource)
    if agent.reads_each_replica or not agent.runs:
        return ""
    found = yield from _beside_a_replica(session, resource, Topic.REMEMBER, [replica], ())
    if isinstance(found, Remembered):
        return found.text
    return found if isinstance(found, CannotAsk) else CannotAsk("its node did not answer")


def _beside_a_replica(
    session: Session, resource: Resource, topic: Topic, replicas: Sequence[Replica], later: Sequence[str]
) -> Task[Found | None]:
    """Ask on this node if it has a replica, unless only the replica's own can tell all."""
    hosts = tuple(dict.fromkeys(replica.site or "" for replica in replicas))
    question = Question(
        topic, resource.id, hosts=hosts, later=tuple(later), is_preflight=session.is_preflight
    )
    is_best_there = (
        agents.for_resource(resource).prefers_local_candidate or session.local not in resource.hosts
    )
    running = (host for host in (*hosts, *resource.hosts) if host in resource.hosts)
    for node in dict.fromkeys((*(running if is_best_there else ()), session.local)):
        if (found := (yield from session.nodes.ask_one(node, question))) is not None:
            return found
    return None


def _by_readings(session: Session, resource: Resource, inquiry: Inquiry[Answer] | None) -> Task[Answer]:
    if inquiry is None:
        return YES
    try:
        read = next(inquiry)
        while True:
            assert isinstance(read, Read)
            read = inquiry.send(Reply(0, "", (yield from reading(session, resource, read))))
    except StopIteration as over:
        answer: Answer = over.value
        return answer
    except Unanswered as error:
        return CannotAsk(str(error))


def reading(session: Session, resource: Resource, read: Read) -> Task[Reading | No | CannotAsk]:
    """Return what a server says of itself: on its own node, or else over the network."""
    nodes, place = session.nodes, (resource.id, read.replica.host or "")
    if read.after is not None:
        yield from session.loop.until("", read.after, lambda: Wait("") if read.after else None)
        nodes.forget_looks()
    if look := (yield from nodes.look(resource, read.replica.host)):
        if look.sight.death:
            return No(look.sight.death)
        return CannotAsk("its node read nothing") if look.reading is None else look.reading
    said = yield from _over_the_network(session, resource, read.replica)
    if not isinstance(said, No) or place in nodes.have_answered:
        return said
    if said.is_silence:
        return CannotAsk(f"{said.why}, which may be a firewall's doing")
    if (yield from _is_another_within_reach(session, resource, read.replica)):
        return said
    return CannotAsk(f"{said.why}, and no other replica can be reached that way")


def _over_the_network(
    session: Session, resource: Resource, replica: Replica
) -> Task[Reading | No | CannotAsk]:
    nodes, case = session.nodes, case_of(session.snapshot, resource, [replica.host], session.local)
    inquiry = agents.for_resource(resource).read(case._replace(local=None), replica)
    said = yield from commands.in_background(session, lambda: nodes.here.inquire(case, inquiry))
    if not isinstance(said, (No, CannotAsk)):
        nodes.have_answered.add((resource.id, replica.host or ""))
    return said


def _is_another_within_reach(session: Session, resource: Resource, refusing: Replica) -> Task[bool]:
    """Servers that speak only TLS, or listen on a network of their own, all turn us away alike."""
    if any(name == resource.id for name, _ in session.nodes.have_answered):
        return True
    for replica in (each for each in resource.replicas if each.ready and each.host != refusing.host):
        if not isinstance((yield from _over_the_network(session, resource, replica)), No):
            return True
    return False
