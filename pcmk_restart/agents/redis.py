"""Redis: a replica serves once its link to the primary is up.

The agent's monitor does not look at that link, so Pacemaker would promote a replica that has fallen behind.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from functools import partial

from ..formats import values
from ..model.snapshot import Replica
from . import base
from .base import YES, Agent, Answer, Case, Command, Inquiry, No, Reading, Unanswered, host_map

_USUAL_CONFIGS = ("/etc/redis.conf", "/etc/redis/redis.conf")
_TURNED_AWAY = re.compile("DENIED|LOADING|Server closed the connection|max number of clients")
_PATIENCE = 5  # seconds for one answer
_KEPT = (
    "role",
    "master_link_status",
    "master_sync_in_progress",
    "master_replid",
    "master_repl_offset",
    "slave_repl_offset",
)


class Redis(Agent):
    only_if_promotable = True
    runs = "redis-cli, for whether each replica's link to the primary is up"
    pacemaker_is_enough = False
    reads_each_replica = True
    compares_positions = True
    how_to_ask = "The requirepass in the agent's config file must be the one that the servers use."

    def read(self, case: Case, replica: Replica) -> Inquiry[Reading | No]:
        password, (host, port) = (yield from _password(case)), _address(case, replica)
        if replica.host == case.local:
            given = case.parameters
            socket = f"{given.get('rundir', '/var/run/redis')}/{given.get('socket_name', 'redis.sock')}"
            with contextlib.suppress(Unanswered):
                info = yield from _replication_info(case, replica, ("-s", socket), password)
                is_tunnelled = host != case.setup.node_name(replica)
                return info if isinstance(info, No) or is_tunnelled else {**info, "port": port}
        return (yield from _replication_info(case, replica, ("-h", host, "-p", port), password))

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        return base.ask_all(case.replicas, lambda replica: _serves(case, replica))

    def is_fit_to_promote(self, case: Case) -> Inquiry[Answer]:
        return base.compared_with_primary(case, _has_caught_up)

    def has_last_write(self, replica: Replica, own: Reading, last: Reading, earlier: Reading) -> Answer:
        """A demoted server follows a host that does not exist, so its offset stays where its writes ended."""
        if _has_reached(replica, last, own) == YES:
            return YES
        return base.lacks_last_write(replica, is_on_its_way=own.get("master_link_status") == "up")


def _serves(case: Case, replica: Replica) -> Inquiry[Answer]:
    info = yield from base.reading_of(replica)
    if isinstance(info, No):
        return info
    if replica in case.resource.primaries:
        return YES if info.get("role") == "master" else No(f"the primary on {replica.host} takes no writes")
    if case.primary and info.get("master_link_status") != "up":
        return No(
            f"the replica on {replica.host} has no link to the primary",
            is_catching_up=info.get("master_sync_in_progress") == "1",
        )
    return YES


def _has_caught_up(replica: Replica, primary: Replica, source: Reading) -> Inquiry[Answer]:
    """Compare offsets, since a link that has gone silent counts as up for a minute."""
    return base.caught_up(replica, partial(_has_reached, replica, source))


def _has_reached(replica: Replica, source: Reading, info: Reading) -> Answer:
    if info.get("master_replid") != source.get("master_replid"):
        return No(f"the replica on {replica.host} follows another server than the primary")
    behind = values.integer(source.get("master_repl_offset")) - values.integer(info.get("slave_repl_offset"))
    if behind > 0:
        return No(f"the replica on {replica.host} is {behind} bytes behind the primary", is_catching_up=True)
    return YES


def _password(case: Case) -> Inquiry[str]:
    """Return the last requirepass of the config file, which is what the agent logs in with."""
    configs = [case.parameters["config"]] if "config" in case.parameters else _USUAL_CONFIGS
    for config in configs:
        reply = yield Command(("cat", config))
        if reply.code == 0:
            found = re.findall(
                r"""^[ \t]*requirepass[ \t]+(["']?)(.*?)\1[ \t\r]*$""", reply.output, re.MULTILINE
            )
            return str(found[-1][1]) if found else ""
    return ""


def _replication_info(
    case: Case, replica: Replica, where: Sequence[str], password: str
) -> Inquiry[Reading | No]:
    client = case.parameters.get("client_bin", "redis-cli")
    argv = (client, *where, "info", "replication")
    reply = yield Command(argv, {"REDISCLI_AUTH": password} if password else None).within(_PATIENCE)
    info = dict(re.findall(r"^(\w+):(\S*)", reply.output, re.MULTILINE))
    if "role" in info:
        return {name: info[name] for name in _KEPT if name in info}
    if reply.is_unreachable or _TURNED_AWAY.search(reply.output):
        cause = reply.first_line or f"no answer within {_PATIENCE} s"
        return No(
            f"the server on {replica.host} does not serve at {':'.join(where[1::2])} ({cause})",
            is_silence=reply.is_silence,
        )
    raise Unanswered(f"{client} could not ask {replica.host} ({reply.first_line})")


def _address(case: Case, replica: Replica) -> tuple[str, str]:
    """Return the host and port at which the agent has other replicas reach this one."""
    node = case.setup.node_name(replica)
    if tunnel := host_map(case.parameters.get("tunnel_port_map", "")).get(node):
        return case.parameters.get("tunnel_host", "127.0.0.1"), tunnel
    return node, case.parameters.get("port", "6379")
