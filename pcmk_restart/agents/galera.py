"""Galera: its promote starts the server, and after a full stop it waits for every member."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..formats import values
from ..model.snapshot import Replica
from ..reasons import Reason
from . import base
from .base import YES, Agent, Answer, CannotAsk, Case, Disruption, Guard, Inquiry, No, Reading, Unanswered
from .mysql_client import Client, over_tcp

_STATUS = (
    "show global status where variable_name in "
    "('wsrep_local_state_comment', 'wsrep_cluster_status', 'wsrep_cluster_size'); "
    "show global variables like 'port'"
)
# The file is a shell script, which the agent runs too.
_READ_CLUSTERCHECK = """
for file in /etc/sysconfig/clustercheck /etc/default/clustercheck; do
    if [ -f "$file" ]; then . "$file" >/dev/null; break; fi
done
printf '%s\\n' "user=$MYSQL_USERNAME" "password=$MYSQL_PASSWORD" "host=$MYSQL_HOST" "port=$MYSQL_PORT"
"""


class _Login(NamedTuple):
    client: Client
    here: Sequence[str]  # the options with which the agent reaches this node's member


class Galera(Agent):
    runs = "the agent's MySQL client, for whether each member is synced"
    reads_each_replica = True
    promotes_all = True
    pacemaker_is_enough = True  # the promote waits for Synced, and the monitor fails outside the majority

    def guard_against(self, disruption: Disruption) -> Guard | None:
        resource = disruption.resource
        if disruption.left_serving or not any(replica.host for replica in disruption.taken):
            return base.majority_guard(disruption, "Galera")
        present = sum(bool(replica.site) for replica in resource.replicas)
        if present >= max(len(resource.replicas), resource.promoted_max or 0):
            return None
        return Guard(
            Reason.MEMBER_MISSING,
            "After a full stop Galera waits for every member, and one is missing, so it would not come back.",
            ("Bring that member back first.",),
        )

    def read(self, case: Case, member: Replica) -> Inquiry[Reading | No]:
        login = yield from _login(case)
        local = yield from _local_status(case, login)
        if member.host == case.local and not isinstance(local, CannotAsk):
            return local
        node = case.setup.node_name(member)
        host = base.host_map(case.parameters.get("cluster_host_map", "")).get(node, node)
        port = None if isinstance(local, (No, CannotAsk)) else local.get("port", "0")
        try:
            if port == "0":
                raise Unanswered("the servers listen on no port")
            return (yield from _status(login.client, member.host, over_tcp(host, port)))
        except Unanswered:
            # The check user is often let in only from localhost. This node's member still counts the others.
            if not isinstance(local, (No, CannotAsk)) and (split := _split(case, case.local, local)):
                return split
            raise

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        return base.ask_all(case.replicas, lambda member: _serves(case, member))


def _login(case: Case) -> Inquiry[_Login]:
    """Return the agent's login: its parameters first, then the clustercheck file, then root."""
    output = yield from base.output_of("sh", "-c", _READ_CLUSTERCHECK)
    file = {name: value for name, _, value in (line.partition("=") for line in output.splitlines())}
    password = (yield from base.secret(case, "check_passwd")) or file.get("password") or None
    if values.boolean(case.parameters.get("check_passwd_use_empty")):
        password = ""
    user = case.parameters.get("check_user") or file.get("user") or "root"
    here = [f"--{option}={file[option]}" for option in ("host", "port") if file.get(option)]
    return _Login(Client(case.parameters.get("client_binary", "mysql"), user, password), here)


def _local_status(case: Case, login: _Login) -> Inquiry[Reading | No | CannotAsk]:
    if not any(
        member.role == values.PROMOTED and member.host == case.local for member in case.resource.replicas
    ):
        return CannotAsk("no member serves on this node")
    try:
        return (yield from _status(login.client, case.local, login.here))
    except Unanswered as error:
        return CannotAsk(str(error))


def _serves(case: Case, member: Replica) -> Inquiry[Answer]:
    status = yield from base.reading_of(member)
    return status if isinstance(status, No) else _judge(case, member, status)


def _status(client: Client, node: str | None, where: Sequence[str]) -> Inquiry[Reading | No]:
    rows = yield from client.query(node, where, _STATUS)
    if isinstance(rows, No):
        return rows
    status = {row.get("Variable_name", ""): row.get("Value", "") for row in rows}
    if "wsrep_cluster_status" not in status:
        raise Unanswered(f"{client.program} did not tell the state of {node}")
    return {name: value for name, value in status.items() if (name, value) != ("port", "0")}


def _judge(case: Case, member: Replica, status: Reading) -> Answer:
    state = status.get("wsrep_local_state_comment", "not replicating")
    if state != "Synced":
        why = f"the member on {member.host} is {state[:40]}, not Synced"
        return No(why, is_catching_up=state.startswith("Join"))
    return _split(case, member.host, status) or YES


def _split(case: Case, node: str | None, status: Reading) -> No | None:
    """Return No if the member on this node is not in one cluster with all that Pacemaker shows as serving."""
    if status.get("wsrep_cluster_status") != "Primary":
        return No(f"the member on {node} is outside Galera's primary component")
    size = values.integer(status.get("wsrep_cluster_size"))
    if size < case.resource.serving:
        return No(
            f"the member on {node} is in a cluster of {size}, though {case.resource.serving} should serve"
        )
    return None
