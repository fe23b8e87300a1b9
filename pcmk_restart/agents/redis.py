"""Redis: a replica serves once its link to the primary is up.

The agent's monitor does not look at that link, so Pacemaker would promote a replica that has fallen behind.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..formats import values
from ..model.snapshot import Replica
from .base import YES, Agent, Answer, Case, Command, Inquiry, No, Unanswered, ask_all, host_map

_USUAL_CONFIGS = ("/etc/redis.conf", "/etc/redis/redis.conf")
_TURNED_AWAY = re.compile("DENIED|LOADING|Server closed the connection|max number of clients")
_PATIENCE = 5  # seconds for one answer
_READINGS = 3  # of a candidate's offset, since under load a healthy one is always a moment behind

Info = Mapping[str, str]


class Redis(Agent):
    only_if_promotable = True
    runs = "redis-cli, for whether each replica's link to the primary is up"
    pacemaker_is_enough = False
    how_to_ask = (
        "Run this as root on a node that has a replica. The requirepass in the agent's config file there "
        "must be the one that the servers use."
    )

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        password = yield from _password(case)
        return (yield from ask_all(case.replicas, lambda replica: _serves(case, replica, password)))

    def is_fit_to_promote(self, case: Case) -> Inquiry[Answer]:
        password = yield from _password(case)
        return (yield from ask_all(case.replicas, lambda replica: _has_caught_up(case, replica, password)))


def _serves(case: Case, replica: Replica, password: str) -> Inquiry[Answer]:
    info = yield from _replication_info(case, replica, password)
    if isinstance(info, No):
        return info
    if replica in case.resource.primaries:
        return YES if info["role"] == "master" else No(f"the primary on {replica.host} takes no writes")
    if case.primary and info.get("master_link_status") != "up":
        return No(
            f"the replica on {replica.host} has no link to the primary",
            is_catching_up=info.get("master_sync_in_progress") == "1",
        )
    return YES


def _has_caught_up(case: Case, replica: Replica, password: str) -> Inquiry[Answer]:
    """Compare offsets too, since a link that has gone silent counts as up for a minute."""
    answer = yield from _serves(case, replica, password)
    if answer != YES or case.primary in (None, replica):
        return answer
    source = yield from _replication_info(case, case.resource.primaries[0], password)
    if isinstance(source, No):
        return source
    for _ in range(_READINGS):
        info = yield from _replication_info(case, replica, password)
        if isinstance(info, No):
            return info
        if info.get("master_replid") != source.get("master_replid"):
            return No(f"the replica on {replica.host} follows another server than the primary")
        behind = values.integer(source.get("master_repl_offset")) - values.integer(
            info.get("slave_repl_offset")
        )
        if behind <= 0:
            return YES
    return No(f"the replica on {replica.host} is {behind} bytes behind the primary", is_catching_up=True)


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


def _replication_info(case: Case, replica: Replica, password: str) -> Inquiry[Info | No]:
    client = case.parameters.get("client_bin", "redis-cli")
    host, port = _address(case, replica)
    argv = (client, "-h", host, "-p", port, "info", "replication")
    reply = yield Command(argv, {"REDISCLI_AUTH": password} if password else None).within(_PATIENCE)
    info = dict(re.findall(r"^(\w+):(\S*)", reply.output, re.MULTILINE))
    if "role" in info:
        return info
    if reply.is_unreachable or _TURNED_AWAY.search(reply.output):
        cause = reply.first_line or f"no answer within {_PATIENCE} s"
        return No(f"the server on {replica.host} does not serve at {host}:{port} ({cause})")
    raise Unanswered(f"{client} could not ask {replica.host} ({reply.first_line})")


def _address(case: Case, replica: Replica) -> tuple[str, str]:
    """Return the host and port at which the agent has other replicas reach this one."""
    node = case.setup.node_name(replica)
    if tunnel := host_map(case.parameters.get("tunnel_port_map", "")).get(node):
        return case.parameters.get("tunnel_host", "127.0.0.1"), tunnel
    return node, case.parameters.get("port", "6379")
