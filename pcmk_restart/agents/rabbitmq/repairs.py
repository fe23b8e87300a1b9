"""Commands that give a wiped member its copies back. Each may fail and be repeated: the next survey tells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..base import Command
from .erlang import atom, binary
from .survey import Queue

_BATCH = 50  # queues for one call

# A member that begins from a snapshot replays deliveries to its node's former consumers, of messages that
# it never had. In RabbitMQ 3.10 that crashes it until its supervisor gives up. Each restart gets further.
_REVIVE = """
Node = %s,
Own = [Name || Q <- rabbit_amqqueue:list(), amqqueue:get_type(Q) == rabbit_quorum_queue,
       lists:member(Node, maps:get(nodes, amqqueue:get_type_state(Q))), {Name, _} <- [amqqueue:get_pid(Q)]],
Revive = fun Again(Left) -> case Own -- rpc:call(Node, erlang, registered, [], 5000) of
  Dead when Dead == []; Left == 0 -> ok;
  Dead -> [catch ra:restart_server(quorum_queues, {Name, Node}) || Name <- Dead],
          timer:sleep(300), Again(Left - 1) end end,
Revive(20).
"""

# The coordinator takes in a node that it does not know, but never restarts one that it knows and that has
# lost its data. So it is made to forget the node first, and to look for new ones now rather than in a minute.
_REJOIN_COORDINATOR = """
Node = %s,
Own = {rabbit_stream_coordinator, Node},
[{Members, Leader} | _] = [{All, L} || N <- rabbit_nodes:all_running(), N /= Node,
                           {ok, All, L} <- [catch ra:members({rabbit_stream_coordinator, N}, 2000)]],
IsDead = rpc:call(Node, erlang, whereis, [rabbit_stream_coordinator], 5000) == undefined,
IsDead andalso lists:member(Own, Members) andalso ra:remove_member(Leader, Own),
ra:cast_aux_command(Leader, maybe_resize_coordinator_cluster).
"""

_ADD_TO_STREAMS = "[catch rabbit_stream_queue:add_replica(V, N, %s) || {V, N} <- [%s]]."

# A queue does nothing else while it syncs, so this does not wait for it, and syncs one queue at a time.
_SYNC_MIRRORS = """
Sync = fun() ->
  register(pcmk_restart_sync, self()),
  [catch rabbit_amqqueue:sync_mirrors(Q)
   || Q <- rabbit_amqqueue:list(), amqqueue:get_type(Q) == rabbit_classic_queue,
      amqqueue:get_slave_pids(Q) /= amqqueue:get_sync_slave_pids(Q)] end,
spawn(fun() -> catch Sync() end), ok.
"""


def add_to_quorum_queues(member: str, queues: Sequence[Queue]) -> Iterator[Command]:
    for vhost in dict.fromkeys(queue.vhost for queue in queues):
        for batch in _batches([queue for queue in queues if queue.vhost == vhost]):
            names = _exactly([queue.name for queue in batch])
            patterns = ("--vhost-pattern", _exactly([vhost]), "--queue-pattern", names)
            yield Command(("rabbitmq-queues", "grow", member, "all", *patterns))


def add_to_streams(member: str, streams: Sequence[Queue]) -> Iterator[Command]:
    for batch in _batches(streams):
        names = ",".join(f"{{{binary(stream.vhost)},{binary(stream.name)}}}" for stream in batch)
        yield _eval(_ADD_TO_STREAMS % (atom(member), names))


def revive_in_quorum_queues(member: str) -> Command:
    return _eval(_REVIVE % atom(member))


def rejoin_coordinator(member: str) -> Command:
    return _eval(_REJOIN_COORDINATOR % atom(member))


def sync_mirrors() -> Command:
    """Under a policy with manual sync, a new mirror gets older messages only when it is told to."""
    return _eval(_SYNC_MIRRORS)


def _eval(expressions: str) -> Command:
    return Command(("rabbitmqctl", "eval", expressions))


def _batches(queues: Sequence[Queue]) -> Iterator[Sequence[Queue]]:
    return (queues[first : first + _BATCH] for first in range(0, len(queues), _BATCH))


def _exactly(names: Sequence[bytes]) -> str:
    """Return a regular expression that matches these names, and no others."""
    escaped = ("".join(f"\\x{byte:02x}" for byte in name) for name in names)
    return f"^({'|'.join(escaped)})$"
