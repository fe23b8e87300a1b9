"""MySQL and MariaDB with asynchronous replication, under the agents mysql and mariadb.

Neither agent tells Pacemaker whether a replica has the primary's data. The mysql agent scores a replica whose
replication has stopped like any other, and the mariadb agent scores no replica at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..formats import values
from ..model.snapshot import Replica
from ..model.verdicts import Suggestion, overridable
from ..reasons import Reason
from . import base
from .base import YES, Agent, Answer, Case, Disruption, Guard, Inquiry, No, Unanswered
from .mysql_client import Client, Row, UnknownStatement, over_tcp

_USUAL_SOCKET = "/var/run/mysqld/mysqld.sock"
_SERVER = "select @@server_id as server_id, @@read_only + 0 as read_only"
_CATCHING_UP = 2  # seconds in which a replica must reach the position that the primary has just had


class MySql(Agent):
    only_if_promotable = True
    runs = "the agent's MySQL client, for whether each replica replicates and has caught up"
    pacemaker_is_enough = False
    how_to_ask = (
        "Run this as root on a node that has a replica, and let the agent's replication_user log in from "
        "there to every node, with REPLICATION CLIENT (on MariaDB 10.5 and later: BINLOG MONITOR and "
        "SLAVE MONITOR)."
    )

    def guard_against(self, disruption: Disruption) -> Guard | None:
        resource = disruption.resource
        is_one_stopped = any(not replica.host and not replica.ready for replica in resource.replicas)
        if not (disruption.primary and disruption.is_handover and is_one_stopped):
            return None
        return Guard(
            Reason.WOULD_LOSE_DATA,
            f"A replica of {resource.id} is stopped. After a switchover the mysql agent would start it at "
            "the new primary's position, without the rows that were written while it was down.",
            (
                "Bring that replica back first.",
                overridable(Reason.WOULD_LOSE_DATA, "switch over, and copy that replica's data anew by hand"),
            ),
        )

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        password = yield from base.secret(case, "replication_passwd")
        given = case.parameters
        options = ("--ssl-mode=REQUIRED",) if values.boolean(given.get("replication_require_ssl")) else ()
        user = given.get("replication_user", "root")
        servers = _Servers(case, Client(given.get("client_binary", "mysql"), user, password, options))
        return (yield from base.ask_all(case.replicas, servers.serves))

    def is_fit_to_promote(self, case: Case) -> Inquiry[Answer]:
        """Ask about every replica. The agent sets all to the new primary's position, whatever they lack."""
        resource = case.resource
        replicas = [
            replica for replica in resource.replicas if replica.ready and replica not in resource.primaries
        ]
        return self.is_ready(case._replace(replicas=replicas))


class MariaDb(MySql):
    candidate_needs_score = True

    def is_fit_to_promote(self, case: Case) -> Inquiry[Answer]:
        """It is enough that the candidates serve. By their GTIDs, the others fetch what they lack later."""
        return Agent.is_fit_to_promote(self, case)

    def guard_against(self, disruption: Disruption) -> Guard | None:
        primary = disruption.primary
        if primary is None or disruption.is_handover or not disruption.left_serving:
            return None
        return Guard(
            Reason.WOULD_LOSE_DATA,
            f"The primary of {disruption.resource.id} would stop on {primary.host} with no switchover. The "
            "mariadb agent would then elect one of the replicas, none of which has been checked.",
            (Suggestion("hand over to a replica that has caught up", "primary", "switchover"),),
        )


@dataclass(frozen=True)
class _Servers:
    """The replicas of one resource, as the agent's replication user sees them."""

    case: Case
    client: Client

    def serves(self, replica: Replica) -> Inquiry[Answer]:
        """Ask whether the primary takes writes, or whether another replica has what the primary has."""
        primary = self.case.primary
        if primary and replica not in self.case.resource.primaries:
            return (yield from self._replicates(replica, primary))
        server = yield from self._query(replica, [_SERVER])
        if isinstance(server, No):
            return server
        if primary and server["read_only"] != "0":
            return No(f"the primary on {replica.host} is read-only")
        return YES

    def _replicates(self, replica: Replica, primary: Replica) -> Inquiry[Answer]:
        # Each list ends with the spelling of MySQL 8.4, which has dropped the older one.
        source = yield from self._query(
            primary, [f"{_SERVER}; show master status", f"{_SERVER}; show binary log status"]
        )
        if isinstance(source, No):
            return source
        if "File" not in source:
            return No(f"the primary on {primary.host} writes no binary log", is_final=True)
        position = f"0x{source['File'].encode().hex()}, {values.integer(source['Position'])}, {_CATCHING_UP}"
        status = yield from self._query(
            replica,
            [
                f"{_SERVER}; select master_pos_wait({position}) as waited; show slave status",
                f"{_SERVER}; select source_pos_wait({position}) as waited; show replica status",
            ],
        )
        return status if isinstance(status, No) else _judge(replica, status, source)

    def _query(self, replica: Replica, spellings: Sequence[str]) -> Inquiry[Row | No]:
        """Run the first spelling that the server knows, and return its columns under their older names."""
        try:
            rows = yield from self._connect_and_run(replica, spellings[0])
        except UnknownStatement:
            rows = yield from self._connect_and_run(replica, spellings[-1])
        if isinstance(rows, No):
            return rows
        columns = {
            name.replace("Source", "Master").replace("Replica_", "Slave_"): value
            for row in rows
            for name, value in row.items()
        }
        if "server_id" not in columns:
            raise Unanswered(f"{self.client.program} did not tell the state of {replica.host}")
        return columns

    def _connect_and_run(self, replica: Replica, statements: str) -> Inquiry[list[Row] | No]:
        """Use the address that other replicas follow. On this node, the agent's socket is a second way."""
        case, setup = self.case, self.case.setup
        node = setup.node_name(replica)
        host = setup.node_attribute(node, f"{setup.primitive}_mysql_master_IP") or node
        address = over_tcp(host, case.parameters.get("replication_port", "3306"))
        try:
            return (yield from self.client.query(replica.host, address, statements))
        except Unanswered:
            if replica.host != case.local:
                raise
        socket = case.parameters.get("socket", _USUAL_SOCKET)
        return (yield from self.client.query(replica.host, [f"--socket={socket}"], statements))


def _judge(replica: Replica, status: Row, source: Row) -> Answer:
    """Judge a replica's status, read after it has waited for the primary's position."""
    subject = f"the replica on {replica.host}"
    advice = (f"See SHOW SLAVE STATUS on {replica.host}, and get it to replicate from the primary again.",)
    if "Slave_IO_Running" not in status:
        return No(f"{subject} is not set up to replicate", advice=advice)
    for thread in ("IO", "SQL"):
        if status.get(f"Slave_{thread}_Running") != "Yes":
            error = values.integer(status.get(f"Last_{thread}_Errno"))
            cause = f" (error {error})" if error else ""
            return No(
                f"{subject} does not replicate: its {thread} thread is not running{cause}", advice=advice
            )
    if status.get("Master_Server_Id") != source["server_id"]:
        return No(f"{subject} follows {status.get('Master_Host')}, which is not the primary", advice=advice)
    if not status.get("waited", "").isdigit():  # -1 after the time limit, and NULL if a thread has stopped
        seconds = values.integer(status.get("Seconds_Behind_Master"))
        lag = f" (it is {seconds} s behind)" if seconds else ""
        return No(f"{subject} has not caught up with the primary{lag}", is_catching_up=True)
    return YES
