"""RabbitMQ: its agent wipes a member at each start, and has the others forget it.

So a queue with no other copy is deleted, and the member is out of its replicated queues until it is put back.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...model.snapshot import Replica
from ...reasons import Reason
from ..base import (
    YES,
    Agent,
    Answer,
    Case,
    Command,
    Disruption,
    Guard,
    Inquiry,
    No,
    Unanswered,
    majority_guard,
)
from . import repairs, survey
from .memberships import Memberships
from .survey import Kind, Queue, Survey

_NAMED = 3  # queues in one message


class RabbitMq(Agent):
    runs = "rabbitmqctl, for each queue's members; after each start, rabbitmq-queues grow, to restore them"
    pacemaker_is_enough = False
    health_is_enough = False  # no health command puts a member back into its queues

    def guard_against(self, disruption: Disruption) -> Guard | None:
        if not disruption.left_serving:
            return Guard(None, "RabbitMQ loses its queued messages when all replicas stop.")
        return majority_guard(disruption, "RabbitMQ")

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        seen = yield from _survey_once_joined(case)
        if isinstance(seen, No):
            return seen
        # A mirror may wait to be told to sync. That is done where a stop needs it, and after a start.
        replicated = [queue for queue in seen.queues if queue.kind is not Kind.MIRRORED]
        for replica in case.replicas:
            member = _member(case, seen, replica)
            if behind := [queue for queue in replicated if member in queue.behind]:
                return No(f"{member} has not caught up with {_listed(behind)}")
        return YES

    def is_safe_to_stop(self, case: Case) -> Inquiry[Answer]:
        seen = yield from survey.take(case.local, count_all=not case.peers)
        if isinstance(seen, No):
            return seen
        if not case.peers:
            return _full_stop(seen)
        leaving = {_member(case, seen, replica) for replica in case.replicas if replica.ready}
        needy = [
            queue
            for queue in seen.queues
            if queue.members & leaving and len(queue.synced - leaving) < queue.copies_needed
        ]
        if lost := _only_copies(case, seen) or _too_small(case, seen, needy, leaving):
            return lost
        if apart := _apart(case, seen, case.peers):
            return apart
        unsynced = [queue for queue in needy if queue.kind is Kind.MIRRORED]
        if unsynced and not case.is_preflight:  # the run itself will sync them, which blocks their queues
            yield repairs.sync_mirrors()
            why = f"no other member has an up-to-date copy of {_listed(unsynced)}"
            return No(why, is_catching_up=True, risks_data=True)
        if short := [queue for queue in needy if queue.kind is not Kind.MIRRORED]:
            return No(f"{_listed(short)} would have too few members that are in sync", risks_data=True)
        return YES

    def remember(self, case: Case) -> Inquiry[str]:
        seen = yield from survey.take(case.local)
        if isinstance(seen, No):
            raise Unanswered(seen.why)
        member = _member(case, seen, case.replicas[0])
        return Memberships.unpack(case.owed).updated(member, seen.of_kind(Kind.QUORUM, Kind.STREAM)).pack()

    def after_start(self, case: Case) -> Inquiry[Answer]:
        seen = yield from _survey_once_joined(case)
        if isinstance(seen, No):
            return seen
        member, memberships = _member(case, seen, case.replicas[0]), Memberships.unpack(case.owed)
        own = [queue for queue in seen.of_kind(Kind.QUORUM, Kind.STREAM) if memberships.includes(queue)]
        own += seen.of_kind(Kind.COORDINATOR)
        unfinished = [queue for queue in own if member not in queue.synced]
        # Where a policy wants a number of mirrors, another member took this one's place, and is behind too.
        unfinished += [queue for queue in seen.of_kind(Kind.MIRRORED) if queue.behind]
        if not unfinished:
            return YES
        for command in _repairs(member, unfinished):
            reply = yield command
            if reply.code in (126, 127):
                raise Unanswered(f"{command.argv[0]} could not be run ({reply.first_line})")
        return No(f"{member} is not yet back in sync in {_listed(unfinished)}", is_catching_up=True)


def _repairs(member: str, queues: Sequence[Queue]) -> Iterator[Command]:
    """Yield the commands that bring the member into these queues, none of which has it in sync."""
    kinds = {queue.kind for queue in queues}
    quorum_queues = [queue for queue in queues if queue.kind is Kind.QUORUM]
    yield from repairs.add_to_quorum_queues(member, [q for q in quorum_queues if member not in q.members])
    if any(member in queue.members for queue in quorum_queues):
        yield repairs.revive_in_quorum_queues(member)
    if Kind.COORDINATOR in kinds:
        yield repairs.rejoin_coordinator(member)
    streams = [queue for queue in queues if queue.kind is Kind.STREAM and member not in queue.members]
    yield from repairs.add_to_streams(member, streams)
    if Kind.MIRRORED in kinds:
        yield repairs.sync_mirrors()


def _full_stop(seen: Survey) -> Answer:
    holding = [queue for queue in seen.queues if queue.messages]
    if not holding:
        return YES
    return No(
        f"with every member stopped, the agent would wipe {_listed(holding)}",
        Reason.WOULD_LOSE_DATA,
        ("Let the consumers empty those queues first, or keep a member running that has a copy of each.",),
    )


def _only_copies(case: Case, seen: Survey) -> No | None:
    """Return No if a member that the run would wipe, now or later, has messages that no other has."""
    for replica in (*case.replicas, *case.later):
        member = _member(case, seen, replica)
        queues = [queue for queue in seen.of_kind(Kind.CLASSIC) if member in queue.members]
        if queues and replica.ready:
            remedy = (
                "Let its consumers empty it, move its messages to a quorum queue, or before RabbitMQ 4 "
                "mirror it with a policy that sets ha-mode."
            )
            why = f"the agent would wipe {member}, which has the only copy of {_listed(queues)}"
            return No(why, Reason.WOULD_LOSE_DATA, (remedy,))
    return None


def _too_small(case: Case, seen: Survey, needy: Sequence[Queue], leaving: set[str]) -> No | None:
    """Return No for replicated queues that have too few other members, whether in sync or not."""
    who = ", ".join(sorted(leaving))
    if alone := [queue for queue in needy if queue.members <= leaving]:
        why = f"the agent would wipe {who}, which has the only copy of {_listed(alone)}"
        return No(why, Reason.WOULD_LOSE_DATA, (_more_members(case, seen, alone[0]),))
    short = [queue for queue in needy if len(queue.members - leaving) < queue.copies_needed]
    if not short:
        return None
    why = f"without {who}, {_listed(short)} would lose its majority"
    return No(why, advice=(_more_members(case, seen, short[0]),), risks_data=True)


def _more_members(case: Case, seen: Survey, queue: Queue) -> str:
    """Return the advice for a replicated queue that has too few members."""
    spare = min(seen.running - queue.members, default=None)
    if spare is None:
        return f"Give {case.resource.id} another replica first."
    if queue.kind is Kind.QUORUM:
        return f"Give it more members first, as with: rabbitmq-queues grow {spare} all"
    if queue.kind is Kind.STREAM:
        return f"Give it more replicas first, as with: rabbitmq-streams add_replica NAME {spare}"
    return f"Wait until it has a copy on {spare}."


def _survey_once_joined(case: Case) -> Inquiry[Survey | No]:
    """Return the survey, unless it cannot be taken or the replicas are not in one cluster with the rest."""
    seen = yield from survey.take(case.local)
    if isinstance(seen, No):
        return seen
    return _apart(case, seen, case.replicas) or seen


def _apart(case: Case, seen: Survey, replicas: Sequence[Replica]) -> No | None:
    """Return No unless these replicas are in one cluster with this node's member, which is not split."""
    advice = ("See `rabbitmqctl cluster_status` on each node.",)
    if seen.partitioned:
        return No(f"RabbitMQ reports a partition from {', '.join(sorted(seen.partitioned))}", advice=advice)
    is_local = any(replica.host == case.local for replica in replicas)
    serving = [replica for replica in case.resource.replicas if replica.ready]
    members = [_member(case, seen, replica) for replica in replicas]
    if missing := [member for member in members if member not in seen.running]:
        return No(f"{missing[0]} is not in one cluster with the member on {case.local}", advice=advice)
    if is_local and len(seen.running) == 1 and len(serving) > 1:
        return No(f"the member on {case.local} is in a cluster of its own", advice=advice)
    return None


def _member(case: Case, seen: Survey, replica: Replica) -> str:
    """Return RabbitMQ's name for a replica. The agent records it; otherwise go by the host's name."""
    setup = case.setup
    attribute = f"rmq-node-attr-last-known-{setup.primitive}"
    recorded = setup.node_attribute(setup.node_name(replica), attribute)
    if recorded in seen.running:
        return recorded
    short = (replica.host or "").partition(".")[0].lower()
    matches = (name for name in seen.running if name.partition("@")[2].partition(".")[0].lower() == short)
    return next(matches, recorded or f"rabbit@{replica.host}")


def _listed(queues: Sequence[Queue]) -> str:
    names = [_with_count(queue) for queue in queues[:_NAMED]]
    if len(queues) > _NAMED:
        names.append(f"{len(queues) - _NAMED} more")
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _with_count(queue: Queue) -> str:
    if queue.messages < 0:
        return f"{queue}, which does not say how many messages it holds"
    if not queue.messages:
        return str(queue)
    return f"{queue} with {queue.messages} message{'s' if queue.messages > 1 else ''}"
