"""The contenders that move a database's primary, under heavy writes and with a long statement in flight."""

from __future__ import annotations

import time
from collections.abc import Sequence

from lab.benchmark import services
from lab.benchmark.results import Trial
from lab.benchmark.timing import DEADLINE, RECOVERY, shell
from lab.clients.subjects import SUBJECTS
from lab.clients.writer import Writer
from lab.cluster import Cluster
from lab.cluster.databases import MYSQL_CLIENT
from lab.cluster.services import POSTGRES_ADDRESS, PROBE

_LONG = 5  # seconds that the long statement takes
_HEAD_START = 2.5  # seconds


def move(database: str, command: str, cluster: Cluster, *, is_loaded: bool) -> Trial:
    """`command` is a shell line, with {resource} and {primary}. It is typed on the first node."""
    subject = SUBJECTS[database]
    (old,) = services.primaries(subject, cluster)
    assert issubclass(subject.client, Writer)
    client = subject.client(cluster, DEADLINE + RECOVERY, is_heavy=is_loaded)
    line = command.format(resource=subject.resource, primary=old)
    statements = []

    def begin() -> None:
        if is_loaded and database != "redis":  # which runs one command at a time
            statements.append(cluster.spawn(old, *_long_statement(database, f"long-{time.time()}")))
            time.sleep(_HEAD_START)

    trial = services.observed(subject, client, cluster, cluster.nodes[0], shell(line), begin)
    if any(statement.wait(RECOVERY) for statement in statements):
        trial.error = "the long statement was cut off"
    elif services.primaries(subject, cluster) == {old}:
        trial.error = "the primary did not move"
    return trial


def _long_statement(database: str, value: str) -> Sequence[str]:
    if database == "postgres":
        statement = f"insert into {PROBE} values ('{value}'); select pg_sleep({_LONG})"
        return "runuser", "-u", "postgres", "--", "psql", "-h", POSTGRES_ADDRESS, "-Xc", statement
    statement = f"insert into {PROBE} select concat('{value}', seq) from seq_1_to_{_LONG} where sleep(1) = 0"
    return *MYSQL_CLIENT, "-e", statement
