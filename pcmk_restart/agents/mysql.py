"""MySQL and MariaDB with asynchronous replication, under the agents mysql and mariadb.

Neither agent tells Pacemaker whether a replica has the primary's data. The mysql agent scores a replica whose
replication has stopped like any other, and the mariadb agent scores no replica at all.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ..formats import values
from ..model.snapshot import Replica, Resource
from ..model.verdicts import Suggestion, overridable
from ..reasons import Reason
from . import base
from .base import YES, Agent, Answer, Case, Disruption, Guard, Inquiry, No, Reading, Unanswered
from .mysql_client import Client, Row, UnknownStatement, over_tcp

_T = TypeVar("_T")
_USUAL_SOCKET = "/var/run/mysqld/mysqld.sock"
_WRITES = "insert|update|delete|replace|load|alter|create|drop|truncate|optimize|rename|call"
_SERVER = (
    "select @@server_id as server_id, @@read_only + 0 as read_only, count(*) as long_write"
    " /*M!100002 , @@gtid_binlog_pos as written, @@gtid_slave_pos as applied */"  # only MariaDB reads this
    f" from information_schema.processlist where time >= {base.LONG_WRITE} and user != 'system user'"
    f" and lower(info) regexp '^([[:space:]]|/[*][^*]*[*]/)*({_WRITES})'"
)
# The second is the spelling of MySQL 8.4, which has dropped the first.
_SPELLINGS = (
    f"{_SERVER}; show master status; show slave status",
    f"{_SERVER}; show binary log status; show replica status",
)
_KEPT = (
    *("server_id", "read_only", "File", "Position", "Slave_IO_Running", "Slave_SQL_Running", "Last_IO_Errno"),
    *("Last_SQL_Errno", "Master_Server_Id", "Master_Host", "Relay_Master_Log_File", "Exec_Master_Log_Pos"),
    *("Seconds_Behind_Master", "Master_Log_File", "Read_Master_Log_Pos", "long_write", "written", "applied"),
)
# With "loose", each client takes the option that it knows: MySQL's the first, and MariaDB's the second.
_TLS = ("--loose-ssl-mode=REQUIRED", "--loose-ssl")


class MySql(Agent):
    only_if_promotable = True
    runs = "the agent's MySQL client, for whether each replica replicates and has caught up"
    pacemaker_is_enough = False
    reads_each_replica = True
    compares_positions = True
    demote_must_finish = True
    how_to_ask = (
        "The agent's replication_user must be able to log in, with REPLICATION CLIENT (on MariaDB 10.5 and "
        "later: BINLOG MONITOR and SLAVE MONITOR)."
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

    def read(self, case: Case, replica: Replica) -> Inquiry[Reading | No]:
        state, is_by_socket = yield from _as_the_agent(case, replica, partial(_state, replica))
        port = case.parameters.get("replication_port", "3306")
        return {**state, "port": port} if is_by_socket and not isinstance(state, No) else state

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        return base.ask_all(case.replicas, lambda replica: _serves(case, replica))

    def is_fit_to_promote(self, case: Case) -> Inquiry[Answer]:
        source = (yield from base.reading_of(case.primary)) if case.primary else {}
        if isinstance(source, No):
            return source
        if case.primary and (busy := base.long_write(case.primary, source)):
            return busy
        return (yield from self.is_ready(case._replace(replicas=self.needing_every_write(case))))

    def needing_every_write(self, case: Case) -> Sequence[Replica]:
        """The agent sets every replica to the new primary's position, whatever it lacks."""
        return [r for r in case.resource.replicas if r.ready and r not in case.resource.primaries]

    def has_last_write(self, replica: Replica, own: Reading, last: Reading, earlier: Reading) -> Answer:
        """After the demote, the agent lets a replica apply what it has fetched, and then resets its status.

        What remains then is MariaDB's GTID. MySQL has only the agent's word that all was fetched.
        """
        if "Slave_IO_Running" not in own:
            new = _gtids(last.get("written")).items() - _gtids(earlier.get("written")).items()
            applied = _gtids(own.get("applied"))
            has_all = all(applied.get(domain, 0) >= number for domain, number in new)
            return YES if has_all else base.lacks_last_write(replica, is_on_its_way=False)
        end = _position(last.get("File"), last.get("Position"))
        if _applied(own) >= end:
            return YES
        has_fetched = _position(own.get("Master_Log_File"), own.get("Read_Master_Log_Pos")) >= end
        is_coming = has_fetched or own["Slave_IO_Running"] == "Yes"
        return base.lacks_last_write(
            replica, is_on_its_way=is_coming and own.get("Slave_SQL_Running") == "Yes"
        )

    def is_left_half_way(self, own: Reading) -> bool:
        """A notification that times out leaves only the SQL thread running, on which the next one hangs."""
        is_idle = _applied(own) == _position(own.get("Master_Log_File"), own.get("Read_Master_Log_Pos"))
        return is_idle and (own.get("Slave_IO_Running"), own.get("Slave_SQL_Running")) == ("No", "Yes")

    def finish_demote(self, case: Case) -> Inquiry[Answer]:
        replica = case.replicas[0]

        def stop(client: Client, where: Sequence[str]) -> Inquiry[Answer]:
            own = yield from _state(replica, client, where)
            if not isinstance(own, No) and not case.primary and self.is_left_half_way(own):
                yield from _in_either_spelling(client, replica, where, ("stop slave", "stop replica"))
            return YES

        return (yield from _as_the_agent(case, replica, stop))[0]


class MariaDb(MySql):
    candidate_needs_score = True

    def is_left_half_way(self, own: Reading) -> bool:
        return False  # this agent's next notification copes

    def needing_every_write(self, case: Case) -> Sequence[Replica]:
        """By their GTIDs, those that are not candidates fetch what they lack later."""
        return case.replicas

    def stall(self, resource: Resource, taken: Sequence[Replica]) -> str:
        """We do not switch that off: the writes of those seconds would then be on one node only."""
        if not (resource.has_primary and resource.serving > 1 and base.left_serving(resource, taken) == 1):
            return ""
        return (
            f"While the primary of {resource.id} has no replica, writes wait for one, for up to "
            "rpl_semi_sync_master_timeout (10 s by default)."
        )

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


def _as_the_agent(
    case: Case, replica: Replica, ask: Callable[[Client, Sequence[str]], Inquiry[_T]]
) -> Inquiry[tuple[_T, bool]]:
    """Ask a server that is here over its socket, and any other over the network. True means the socket."""
    given, setup = case.parameters, case.setup
    password = yield from base.secret(case, "replication_passwd")
    options = _TLS if values.boolean(given.get("replication_require_ssl")) else ()
    client = Client(
        given.get("client_binary", "mysql"), given.get("replication_user", "root"), password, options
    )
    if replica.host == case.local:
        with contextlib.suppress(Unanswered):
            return (yield from ask(client, [f"--socket={given.get('socket', _USUAL_SOCKET)}"])), True
    node = setup.node_name(replica)
    host = setup.node_attribute(node, f"{setup.primitive}_mysql_master_IP") or node
    return (yield from ask(client, over_tcp(host, given.get("replication_port", "3306")))), False


def _in_either_spelling(
    client: Client, replica: Replica, where: Sequence[str], spellings: tuple[str, str]
) -> Inquiry[list[Row] | No]:
    try:
        return (yield from client.query(replica.host, where, spellings[0]))
    except UnknownStatement:
        return (yield from client.query(replica.host, where, spellings[1]))


def _state(replica: Replica, client: Client, where: Sequence[str]) -> Inquiry[Reading | No]:
    """Return the columns of the server's status, under their older names."""
    rows = yield from _in_either_spelling(client, replica, where, _SPELLINGS)
    if isinstance(rows, No):
        return rows
    columns = {
        name.replace("Source", "Master").replace("Replica_", "Slave_"): value
        for row in rows
        for name, value in row.items()
    }
    if "server_id" not in columns:
        raise Unanswered(f"{client.program} did not tell the state of {replica.host}")
    return {name: columns[name] for name in _KEPT if name in columns}


def _serves(case: Case, replica: Replica) -> Inquiry[Answer]:
    """Ask whether the primary takes writes, or whether another replica has what the primary has."""
    is_follower = case.primary is not None and replica not in case.resource.primaries
    source = yield from base.reading_of(case.primary if is_follower and case.primary else replica)
    if isinstance(source, No):
        return source
    if not is_follower:
        is_read_only = case.primary and source.get("read_only") != "0"
        return No(f"the primary on {replica.host} is read-only") if is_read_only else YES
    if "File" not in source:
        return No(f"the primary on {case.resource.primaries[0].host} writes no binary log", is_final=True)
    return (yield from base.caught_up(replica, partial(_judge, replica, source)))


def _position(file: str | None, offset: str | None) -> tuple[int, int]:
    return values.integer((file or "").rpartition(".")[2]), values.integer(offset)


def _applied(status: Reading) -> tuple[int, int]:
    return _position(status.get("Relay_Master_Log_File"), status.get("Exec_Master_Log_Pos"))


def _gtids(text: str | None) -> dict[str, int]:
    """Return the sequence number in each domain of a position such as 0-1-100,1-2-7."""
    return {domain: int(number) for domain, number in re.findall(r"(\d+)-\d+-(\d+)", text or "")}


def _judge(replica: Replica, source: Reading, status: Reading) -> Answer:
    """Judge a replica's status by the position that the primary has just had."""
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
    if status.get("Master_Server_Id") != source.get("server_id"):
        return No(f"{subject} follows {status.get('Master_Host')}, which is not the primary", advice=advice)
    if _applied(status) < _position(source.get("File"), source.get("Position")):
        seconds = values.integer(status.get("Seconds_Behind_Master"))
        lag = f" (it is {seconds} s behind)" if seconds else ""
        return No(f"{subject} has not caught up with the primary{lag}", is_catching_up=True)
    return YES
