"""Running a contender on HAProxy, RabbitMQ, PostgreSQL or Redis, under the eyes of its client."""

from __future__ import annotations

import secrets
from collections.abc import Sequence

from lab.benchmark.judges import RECOVERY, trial_of
from lab.benchmark.results import Trial
from lab.benchmark.timing import DEADLINE, timed
from lab.clients import Client, HttpClient
from lab.clients.subjects import SUBJECTS, Subject
from lab.cluster import Cluster
from lab.cluster.services import HAPROXY_CONFIG

BY_HAND = "/opt/checkout/lab/files/by-hand"


def _observed(subject: Subject, client: Client, cluster: Cluster, node: str, argv: Sequence[str]) -> Trial:
    """Until the service is whole again: pcs returns before that."""
    with client:
        cost = timed(cluster, node, argv)
        cluster.wait_serving(subject.resource, deadline=RECOVERY)
    report = client.report
    counts = {name: getattr(report, name) for name in ("acknowledged", "failed", "lost", "members")}
    trial = trial_of(cost, gap=report.longest_gap, **{k: v for k, v in counts.items() if v is not None})
    trial.spoils = report.members not in (None, len(cluster.nodes))
    return trial


def restart(subject: Subject, argv: Sequence[str], cluster: Cluster) -> Trial:
    before = subject.processes(cluster)
    trial = _observed(subject, subject.client(cluster, DEADLINE + RECOVERY), cluster, cluster.nodes[0], argv)
    if missed := subject.not_restarted(cluster, before):
        trial.error = f"the command succeeded, but {', '.join(missed)} has no new {subject.program}"
    return trial


def switchover(cluster: Cluster) -> Trial:
    subject = SUBJECTS["postgres"]
    before = cluster.roles(subject.resource)
    trial = _observed(subject, subject.client(cluster), cluster, cluster.nodes[0], [BY_HAND, "switchover"])
    if cluster.roles(subject.resource) == before:
        trial.error = "the primary did not move"
    return trial


def reload(argv: Sequence[str], cluster: Cluster) -> Trial:
    """Of the HAProxy that has the address, after its answer was changed in the configuration."""
    subject, client, mark = SUBJECTS["haproxy"], HttpClient(cluster), secrets.token_hex(4)
    (node,) = cluster.roles("vip")
    config, before = cluster.path(node, HAPROXY_CONFIG), subject.processes(cluster)
    config.write_text(config.read_text().replace('string "', f'string "{mark} '))
    trial = _observed(subject, client, cluster, node, argv)
    if subject.processes(cluster) != before:
        trial.error = "HAProxy was restarted, not reloaded"
    elif mark not in client.answers[-1]:
        trial.error = "HAProxy still answers from its old configuration"
    return trial
