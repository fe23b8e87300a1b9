"""RabbitMQ: its agent wipes a member at each start, which takes it out of every quorum queue for good."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..formats import packing
from ..model.snapshot import Replica, Resource
from ..reasons import Reason
from .base import (
    YES,
    Agent,
    Answer,
    Case,
    Guard,
    Inquiry,
    No,
    Unanswered,
    left_serving,
    loses_majority,
    output_of,
)

# One call for all queues, since each call of RabbitMQ's tools takes a second. Names are printed in hex.
# A member has caught up when it holds all that the others had committed just before it was asked.
_SURVEY = """
Hex = fun(B) -> [io_lib:format("~2.16.0b", [C]) || <<C>> <= B] end,
Nodes = fun(L) -> lists:join(",", [atom_to_list(N) || N <- L]) end,
Get = fun(Key, Row) -> proplists:get_value(Key, Row) end,
Index = fun(Keys, Row) -> lists:max([0 | [I || K <- Keys, I <- [Get(K, Row)], is_integer(I)]]) end,
Survey = fun(Q, V, N) -> case amqqueue:get_type(Q) of
  rabbit_quorum_queue ->
    Rows = fun() -> case rabbit_quorum_queue:status(V, N) of L when is_list(L) -> L; _ -> [] end end,
    Commit = lists:max([0 | [Index([<<"Commit Index">>], R) || R <- Rows()]]),
    {quorum, maps:get(nodes, amqqueue:get_type_state(Q)),
     [Get(<<"Node Name">>, R) || R <- Rows(), lists:member(Get(<<"Raft State">>, R), [leader, follower]),
      Index([<<"Log Index">>, <<"Last Log Index">>], R) >= Commit]};
  rabbit_classic_queue ->
    Of = fun(F) -> case catch amqqueue:F(Q) of L when is_list(L) -> [node(P) || P <- L]; _ -> [] end end,
    Leader = node(amqqueue:get_pid(Q)),
    {classic, [Leader | Of(get_slave_pids)], [Leader | Of(get_sync_slave_pids)]};
  _ -> {other, [], []} end end,
[io:format("queue ~s ~s ~s :~s :~s~n", [Kind, Hex(V), Hex(N), Nodes(All), Nodes(Good)])
 || Q <- rabbit_amqqueue:list(), {resource, V, queue, N} <- [amqqueue:get_name(Q)],
    {Kind, All, Good} <- [Survey(Q, V, N)], Kind == quorum orelse length(All) > 1],
io:format("running :~s~n", [Nodes([N || N <- [node() | nodes()], rabbit:is_running(N)])]).
"""

# A member that begins from a snapshot replays deliveries to its node's former consumers, of messages that
# it never had. In RabbitMQ 3.10 that crashes it until its supervisor gives up. Each restart gets further.
_REVIVE = """
Node = list_to_atom(%s),
Own = [Name || Q <- rabbit_amqqueue:list(), amqqueue:get_type(Q) == rabbit_quorum_queue,
       lists:member(Node, maps:get(nodes, amqqueue:get_type_state(Q))), {Name, _} <- [amqqueue:get_pid(Q)]],
Revive = fun Again(Left) -> case Own -- rpc:call(Node, erlang, registered, [], 5000) of
  Dead when Dead == []; Left == 0 -> ok;
  Dead -> [catch ra:restart_server(quorum_queues, {Name, Node}) || Name <- Dead],
          timer:sleep(300), Again(Left - 1) end end,
Revive(20).
"""


class Queue(NamedTuple):
    kind: str
    vhost: str
    name: str
    members: list[str]
    synced: list[str]

    @property
    def key(self) -> str:
        return f"{self.vhost}/{self.name}"

    def awaits(self, member: str) -> bool:
        return member in self.members and member not in self.synced

    def __str__(self) -> str:
        return f"the {self.kind} queue {_text(self.name)!r}"


class RabbitMq(Agent):
    types = ("rabbitmq-cluster",)
    runs = "rabbitmqctl, for each queue's members; after each start, rabbitmq-queues grow, to restore them"
    pacemaker_is_enough = False
    health_is_enough = False  # only the module can put a member back into its queues

    def guard(self, resource: Resource, taken: Sequence[Replica]) -> Guard | None:
        if not left_serving(resource, taken):
            return Guard(None, "RabbitMQ loses its queued messages when all replicas stop.")
        if loses_majority(resource, taken):
            return Guard(
                Reason.WOULD_LOSE_MAJORITY,
                f"That would leave {resource.id} without a majority of RabbitMQ's members. "
                "Restart one at a time, with all the others serving.",
            )
        return None

    def is_safe_to_stop(self, case: Case) -> Inquiry[Answer]:
        queues, running = yield from _survey()
        leaving = {_member(running, each.host) for each in case.replicas if each.ready}
        for queue in queues:
            needed = len(queue.members) // 2 + 1 if queue.kind == "quorum" else 1
            if leaving & set(queue.members) and len(set(queue.synced) - leaving) < needed:
                have = f"{len(queue.synced)} of its {len(queue.members)} members are in step"
                return No(f"{queue} cannot do without it: {have}")
        return YES

    def remember(self, case: Case) -> Inquiry[str]:
        queues, running = yield from _survey()
        member = _member(running, case.replicas[0].host)
        own = [queue.key for queue in queues if queue.kind == "quorum" and member in queue.members]
        return packing.pack(" ".join(own).encode()) if own else ""

    def after_start(self, case: Case) -> Inquiry[Answer]:
        queues, running = yield from _survey()
        member, own = _member(running, case.replicas[0].host), packing.unpack(case.owed).decode().split()
        if member not in running:
            return No(f"{member} has not joined the others")
        lacking = [queue for queue in queues if queue.key in own and member not in queue.members]
        for vhost in dict.fromkeys(queue.vhost for queue in lacking):
            names = [queue.name for queue in lacking if queue.vhost == vhost]
            for first in range(0, len(names), 20):
                patterns = (
                    "--vhost-pattern",
                    _exactly([vhost]),
                    "--queue-pattern",
                    _exactly(names[first:][:20]),
                )
                yield from output_of("rabbitmq-queues", "grow", member, "all", *patterns)
        if any(queue.key in own and queue.awaits(member) for queue in queues):
            yield from output_of("rabbitmqctl", "eval", _REVIVE % [ord(each) for each in member])
        return No(f"{lacking[0]} has yet to take {member} back") if lacking else YES

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        queues, running = yield from _survey()
        for member in (_member(running, replica.host) for replica in case.replicas):
            if member not in running:
                return No(f"{member} has not joined the others")
            if behind := [queue for queue in queues if queue.awaits(member)]:
                return No(f"{member} has not caught up with {behind[0]}")
        return YES


def _survey() -> Inquiry[tuple[list[Queue], list[str]]]:
    answer = yield from output_of("rabbitmqctl", "eval", _SURVEY)
    if not (running := re.search(r"^running :(\S*)$", answer, re.MULTILINE)):
        raise Unanswered("rabbitmqctl did not list the queues")
    rows = re.findall(r"^queue (\w+) (\w*) (\w*) :(\S*) :(\S*)$", answer, re.MULTILINE)
    queues = [
        Queue(kind, vhost, name, _list(members), _list(good)) for kind, vhost, name, members, good in rows
    ]
    return queues, _list(running[1])


def _member(running: list[str], host: str | None) -> str:
    """RabbitMQ's name for a host, which may have another domain than Pacemaker's name has."""
    short = (host or "").partition(".")[0].lower()
    matches = (name for name in running if name.partition("@")[2].partition(".")[0].lower() == short)
    return next(matches, f"rabbit@{host}")


def _list(text: str) -> list[str]:
    return text.split(",") if text else []


def _text(name: str) -> str:
    return bytes.fromhex(name).decode(errors="replace")


def _exactly(names: Iterable[str]) -> str:
    return "^({})$".format("|".join(re.sub("..", r"\\x\g<0>", name) for name in names))
