"""One call that lists RabbitMQ's members and the queues that a restart can harm.

It is one call because each start of RabbitMQ's tools takes a second. Names are printed in hex.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum

from ..base import Inquiry, No, Unanswered
from .erlang import evaluate

# A member is in sync when it holds all that the others had committed just before it was asked.
# Counting messages calls the queue itself, so it is done only where the count matters. A queue that
# hangs would never answer.
_SURVEY = """
CountAll = %s,
Hex = fun(B) -> [io_lib:format("~2.16.0b", [C]) || <<C>> <= B] end,
Names = fun(L) -> lists:join(",", [atom_to_list(N) || N <- L]) end,
Get = fun proplists:get_value/2,
List = fun(F) -> case catch F() of L when is_list(L) -> L; _ -> [] end end,
Most = fun(Keys, Rows) -> lists:max([-1 | [I || R <- Rows, K <- Keys, I <- [Get(K, R)], is_integer(I)]]) end,
Members = fun(Q) -> maps:get(nodes, amqqueue:get_type_state(Q)) end,
Copies = fun(Q, V, N) -> case amqqueue:get_type(Q) of
  rabbit_quorum_queue ->
    Rows = fun() -> List(fun() -> rabbit_quorum_queue:status(V, N) end) end,
    InSync = fun(Now, Commit) ->
      [Get(<<"Node Name">>, R) || R <- Now, lists:member(Get(<<"Raft State">>, R), [leader, follower]),
       Most([<<"Log Index">>, <<"Last Log Index">>], [R]) >= Commit] end,
    First = Rows(), Commit = Most([<<"Commit Index">>], First), Good = InSync(First, Commit),
    {quorum, Members(Q), case Members(Q) -- Good of [] -> Good; _ -> InSync(Rows(), Commit) end};
  rabbit_stream_queue ->
    Rows = fun() -> List(fun() -> rabbit_stream_queue:status(V, N) end) end,
    Commit = Most([committed_offset], Rows()),
    {stream, Members(Q), [Get(node, R) || R <- Rows(), is_integer(Get(offset, R)), Get(offset, R) >= Commit]};
  rabbit_classic_queue ->
    Mirrors = fun(F) -> [node(P) || P <- List(fun() -> amqqueue:F(Q) end)] end,
    Home = case amqqueue:get_pid(Q) of P when is_pid(P) -> [node(P)]; _ -> [] end,
    Kind = case Mirrors(get_slave_pids) of [] -> classic; _ -> mirrored end,
    {Kind, Home ++ Mirrors(get_slave_pids), Home ++ Mirrors(get_sync_slave_pids)};
  _ -> {classic, [], []} end end,
Count = fun(Q, Kind, V, N) -> case Kind of
  stream -> Most([offset], List(fun() -> rabbit_stream_queue:status(V, N) end)) + 1;
  _ -> Ready = case catch rabbit_amqqueue:stat(Q) of {ok, R, _} -> [[{messages, R}]]; _ -> [] end,
       Most([messages], [List(fun() -> rabbit_amqqueue:info(Q, [messages]) end) | Ready]) end end,
CountInTime = fun(Q, Kind, V, N) ->
  {Pid, Ref} = spawn_monitor(fun() -> exit({counted, Count(Q, Kind, V, N)}) end),
  receive {'DOWN', Ref, _, _, {counted, Messages}} -> Messages after 5000 -> exit(Pid, kill), -1 end end,
Line = fun(Kind, V, N, Messages, All, Good) ->
  io_lib:format("queue ~s ~s ~s ~b :~s :~s~n", [Kind, Hex(V), Hex(N), Messages, Names(All), Names(Good)]) end,
Describe = fun(Q) ->
  {resource, V, queue, N} = amqqueue:get_name(Q),
  {Kind, All, Good} = Copies(Q, V, N),
  Lasts = amqqueue:is_durable(Q) andalso amqqueue:get_exclusive_owner(Q) == none andalso All /= [],
  Messages = case Lasts andalso (CountAll orelse Kind == classic) of
    true -> CountInTime(Q, Kind, V, N); false -> 0 end,
  case {Kind, Messages} of {classic, 0} -> []; _ -> Line(Kind, V, N, Messages, All, Good) end end,
SideBySide = fun Batch([]) -> []; Batch(Qs) ->
  {Now, Later} = lists:split(min(50, length(Qs)), Qs),
  Jobs = [spawn_monitor(fun() -> exit({done, iolist_to_binary(Describe(Q))}) end) || Q <- Now],
  Done = [receive {'DOWN', Ref, _, _, Exit} -> {done, Text} = Exit, Text end || {_, Ref} <- Jobs],
  [Done | Batch(Later)] end,
Queues = rabbit_amqqueue:list(),
Running = [N || N <- rabbit_nodes:all_running(), rabbit:is_running(N)],
Partitioned = lists:usort([P || N <- Running,
                           P <- List(fun() -> rpc:call(N, rabbit_node_monitor, partitions, [], 5000) end)]),
Coordinator = case lists:any(fun(Q) -> amqqueue:get_type(Q) == rabbit_stream_queue end, Queues) of
  false -> [];
  true ->
    Ids = [{rabbit_stream_coordinator, N} || N <- Running],
    Applied = fun() -> [{N, I} || {_, N} = Id <- Ids,
                        {ok, {{I, _}, _}, _} <- [catch ra:local_query(Id, fun erlang:is_tuple/1)]] end,
    Latest = lists:max([1 | [I || {_, I} <- Applied()]]),
    Voters = lists:usort([N || Id <- Ids, {ok, All, _} <- [catch ra:members(Id, 2000)], {_, N} <- All]),
    Line(coordinator, <<>>, <<>>, 0, Voters, [N || {N, I} <- Applied(), I >= Latest, lists:member(N, Voters)])
  end,
io:put_chars([SideBySide(Queues), Coordinator]),
io:format("running :~s :~s~n", [Names(Running), Names(Partitioned)]).
"""
_QUEUE_LINE = re.compile(r"^queue (\w+) (\w*) (\w*) (-?\d+) :(\S*) :(\S*)$", re.MULTILINE)
_LAST_LINE = re.compile(r"^running :(\S*) :(\S*)$", re.MULTILINE)


class Kind(Enum):
    QUORUM = "quorum"
    STREAM = "stream"
    COORDINATOR = "coordinator"  # the Raft cluster that manages all streams; it is treated as one more queue
    MIRRORED = "mirrored"
    CLASSIC = "classic"  # with no mirror; listed only if it is durable and holds messages


_NOUNS = {
    Kind.QUORUM: "quorum queue",
    Kind.STREAM: "stream",
    Kind.MIRRORED: "mirrored queue",
    Kind.CLASSIC: "durable classic queue",
}


@dataclass(frozen=True)
class Queue:
    kind: Kind
    vhost: bytes
    name: bytes
    messages: int  # durable ones, if they were counted; -1 if the queue did not say
    members: frozenset[str]
    synced: frozenset[str]

    @property
    def key(self) -> str:
        return f"{self.vhost.hex()}/{self.name.hex()}"

    @property
    def copies_needed(self) -> int:
        return 1 if self.kind in (Kind.MIRRORED, Kind.CLASSIC) else len(self.members) // 2 + 1

    @property
    def behind(self) -> frozenset[str]:
        return self.members - self.synced

    def __str__(self) -> str:
        if self.kind is Kind.COORDINATOR:
            return "the stream coordinator"
        where = "" if self.vhost == b"/" else f" in the virtual host {self.vhost.decode(errors='replace')!r}"
        return f"the {_NOUNS[self.kind]} {self.name.decode(errors='replace')!r}{where}"


@dataclass(frozen=True)
class Survey:
    """RabbitMQ as this node's member sees it."""

    queues: tuple[Queue, ...]
    running: frozenset[str]
    partitioned: frozenset[str]  # those that some member reports on the other side of a partition

    def of_kind(self, *kinds: Kind) -> list[Queue]:
        return [queue for queue in self.queues if queue.kind in kinds]


def take(node: str | None, *, count_all: bool = False) -> Inquiry[Survey | No]:
    """Return the survey, or No if the member on this node does not answer.

    With `count_all`, the messages of replicated queues are counted too.
    """
    output = yield from evaluate(node, _SURVEY % str(count_all).lower())
    if isinstance(output, No):
        return output
    last = _LAST_LINE.search(output)
    if not last:
        raise Unanswered("rabbitmqctl did not list the queues")
    queues = tuple(
        Queue(
            Kind(kind), bytes.fromhex(vhost), bytes.fromhex(name), int(count), _names(members), _names(synced)
        )
        for kind, vhost, name, count, members, synced in _QUEUE_LINE.findall(output)
    )
    return Survey(queues, _names(last[1]), _names(last[2]))


def _names(text: str) -> frozenset[str]:
    return frozenset(filter(None, text.split(",")))
