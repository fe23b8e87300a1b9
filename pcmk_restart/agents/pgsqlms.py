"""PostgreSQL under PAF: a standby is a good copy only while it streams."""

from __future__ import annotations

from ..formats.values import UNPROMOTED
from ..model.snapshot import Replica
from .base import YES, Agent, Answer, Case, Inquiry, No, output_of

# PAF requires each standby to give its node's name as its application_name.
_STREAMING = "select application_name from pg_stat_replication where state = 'streaming'"


class Pgsqlms(Agent):
    types = ("pgsqlms",)
    runs = "psql, for which standbys stream from the primary"
    demote_restarts = True
    scores_late = True

    def lag(self, replica: Replica) -> str:
        is_behind = replica.role == UNPROMOTED and (replica.score or 0) <= 0
        return "is not known to replicate" if is_behind else ""

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        primaries, given = case.resource.primaries, case.parameters
        standbys = [replica.host for replica in case.replicas if replica not in primaries]
        if not standbys or not primaries:
            return YES
        host = given.get("pghost", "/tmp") if primaries[0].host == case.local else primaries[0].host
        answer = yield from output_of(
            *("runuser", "-u", given.get("system_user", "postgres"), "--"),
            *("env", "PGCONNECT_TIMEOUT=3", f"{given.get('bindir', '/usr/bin')}/psql", "-XAtw"),
            *(f"--host={host}", f"--port={given.get('pgport', '5432')}", "postgres", "-c", _STREAMING),
        )
        if behind := [name for name in standbys if name not in answer.split()]:
            return No(f"the standby on {behind[0]} does not stream from the primary")
        return YES
