"""PostgreSQL under the agents pgsqlms (PAF) and pgsql: a standby is a good copy only while it streams."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from ..formats import values
from ..formats.values import UNPROMOTED
from ..model.snapshot import Replica
from ..model.verdicts import Advice, Suggestion
from ..reasons import Reason
from . import base
from .base import (
    YES,
    Agent,
    Answer,
    CannotAsk,
    Case,
    Command,
    Disruption,
    Guard,
    Inquiry,
    No,
    Reading,
    Setup,
    Unanswered,
)

# Under both agents, a standby gives its node's name as its application_name.
_STATE = f"""
select 'streaming', string_agg(lower(application_name), ' ') from pg_stat_replication
  where state = 'streaming'
union all select 'long_write', count(*)::text from pg_stat_activity
  where backend_xid is not null and state = 'active' and backend_type = 'client backend'
  and query_start < now() - interval '{base.LONG_WRITE} s'
union all select 'position', (case when pg_is_in_recovery()
  then greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())
  else pg_current_wal_flush_lsn() end - '0/0')::text
union all select 'flushed ' || lower(application_name), (flush_lsn - '0/0')::text from pg_stat_replication
"""
_STREAMING_STATES = ("HS:sync", "HS:async", "HS:potential")
_NOT_SERVING = "the database system is"  # starting up, shutting down, in recovery mode...
_PATIENCE = 10  # seconds for one call


class _Psql(NamedTuple):
    """How the agent runs psql."""

    program: str
    system_user: str
    local_host: str  # usually the folder of the socket; empty for psql's own default
    port: str

    def query(self, replica: Replica, host: str, statement: str) -> Inquiry[str | No]:
        """Return the output, or No if the server does not serve. Raises Unanswered if it denies the login."""
        argv = (
            *("runuser", "-u", self.system_user, "--", self.program, "-XAtw"),
            *(f"--host={host}", f"--port={self.port}", "postgres", "-c", statement),
        )
        reply = yield Command(argv, {"PGCONNECT_TIMEOUT": "3", "LC_ALL": "C"}).within(_PATIENCE)
        if reply.code == 0:
            return reply.output
        errors = (line for line in reply.output.splitlines() if line.startswith("psql:"))
        cause = next(errors, reply.first_line)[:200] or f"no answer within {_PATIENCE} s"
        if reply.is_unreachable or _NOT_SERVING in reply.output:
            return No(f"the server on {replica.host} does not serve ({cause})", is_silence=reply.is_silence)
        raise Unanswered(f"psql could not ask {replica.host} ({cause})")


class _Postgres(Agent):
    only_if_promotable = True
    runs = "psql, for which standbys stream from the primary"
    pacemaker_is_enough = True  # the primary's monitor puts the same facts into the CIB
    scores_late = True
    reads_each_replica = True

    def psql(self, parameters: Mapping[str, str]) -> _Psql:
        raise NotImplementedError

    def read(self, case: Case, replica: Replica) -> Inquiry[Reading | No]:
        psql, is_here = self.psql(case.parameters), replica.host == case.local
        try:
            output = yield from psql.query(
                replica, psql.local_host if is_here else case.setup.node_name(replica), _STATE
            )
        except Unanswered:
            if replica in case.resource.primaries:
                raise
            return {}  # pg_hba.conf need not let us in: only a server that is not there counts
        if isinstance(output, No):
            return output
        state = dict(re.findall(r"^(.+?)\|(.*?)\r?$", output, re.MULTILINE))
        return {**state, "port": psql.port} if is_here else state

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        return base.ask_all(case.replicas, lambda replica: _serves(case, replica))

    def is_fit_to_promote(self, case: Case) -> Inquiry[Answer]:
        return base.compared_with_primary(case, partial(_has_caught_up, case))

    def has_last_write(self, replica: Replica, own: Reading, last: Reading, earlier: Reading) -> Answer:
        if "position" not in own or "position" not in last:
            return CannotAsk("a standby does not let us log in")
        if values.integer(own["position"]) >= values.integer(last["position"]):
            return YES
        return base.lacks_last_write(
            replica, is_on_its_way=False
        )  # the old primary's stop has cut its stream


def _has_caught_up(case: Case, replica: Replica, primary: Replica, source: Reading) -> Inquiry[Answer]:
    """Compare positions, since a standby that has stalled counts as streaming for a minute."""
    wanted, name = values.integer(source.get("position")), case.setup.node_name(replica).lower()

    def judge(reading: Reading) -> Answer:
        if values.integer(reading.get(f"flushed {name}")) >= wanted:
            return YES
        return No(f"the standby on {replica.host} has not caught up with the primary", is_catching_up=True)

    return base.long_write(primary, source) or (yield from base.caught_up(primary, judge))


def _serves(case: Case, replica: Replica) -> Inquiry[Answer]:
    own = yield from base.reading_of(replica)
    if isinstance(own, No):
        return own
    if case.primary is None or replica == case.primary:
        return YES
    source = yield from base.reading_of(case.primary)
    if isinstance(source, No):
        return source
    if case.setup.node_name(replica).lower() not in source.get("streaming", "").split():
        return No(f"the standby on {replica.host} does not stream from the primary")
    return YES


class Pgsqlms(_Postgres):
    demote_restarts = True
    compares_positions = True

    def psql(self, parameters: Mapping[str, str]) -> _Psql:
        return _Psql(
            program=f"{parameters.get('bindir', '/usr/bin')}/psql",
            system_user=parameters.get("system_user", "postgres"),
            local_host=parameters.get("pghost", "/tmp"),
            port=parameters.get("pgport", "5432"),
        )

    def lag(self, replica: Replica, setup: Setup) -> str:
        is_behind = replica.role == UNPROMOTED and (replica.score or 0) <= 0
        return "is not known to replicate" if is_behind else ""


class Pgsql(_Postgres):
    demote_needs_stop = True  # its demote leaves the server stopped, which Pacemaker would take for a failure

    def psql(self, parameters: Mapping[str, str]) -> _Psql:
        return _Psql(
            program=parameters.get("psql", "/usr/bin/psql"),
            system_user=parameters.get("pgdba", "postgres"),
            local_host=parameters.get("pghost") or parameters.get("socketdir", ""),
            port=parameters.get("pgport", "5432"),
        )

    def lag(self, replica: Replica, setup: Setup) -> str:
        """Go by the agent's attributes, since it scores a healthy asynchronous standby -INFINITY."""
        if replica.role != UNPROMOTED:
            return ""
        node = setup.node_name(replica)
        status = setup.node_attribute(node, f"{setup.primitive}-status")
        if not status:
            return super().lag(replica, setup)
        if status not in _STREAMING_STATES:
            return f"does not replicate ({status})"
        # The primary's monitor sets this one, and the standby's own changes the other only later.
        data_status = setup.node_attribute(node, f"{setup.primitive}-data-status")
        return f"does not replicate ({data_status})" if data_status == "DISCONNECT" else ""

    def elects_after_loss(self, setup: Setup) -> bool:
        return setup.parameters(None).get("rep_mode") == "async"

    def guard_against(self, disruption: Disruption) -> Guard | None:
        primary = disruption.primary
        if primary is None or disruption.resource.single:
            return None
        folder = disruption.setup.parameters(primary.host).get("tmpdir", "/var/lib/pgsql/tmp")
        advice: list[Advice] = [Suggestion("restart only the standbys", "primary", "skip")]
        if disruption.is_handover and disruption.left_serving:  # only a drain does not wait for its return
            drain = f"pcmk-restart drain {primary.host} --override {Reason.PRIMARY_WOULD_NOT_REJOIN.value}"
            advice.append(f"To hand over, and do that by hand: {drain}")
        return Guard(
            Reason.PRIMARY_WOULD_NOT_REJOIN,
            f"The primary of {disruption.resource.id} would go down on {primary.host}. Beside a live "
            "standby, pgsql then leaves a lock file that blocks its next start. It rejoins only after its "
            "data has been copied from the new primary, with pg_basebackup or pg_rewind, and "
            f"{folder}/PGSQL.lock has been removed.",
            tuple(advice),
        )
