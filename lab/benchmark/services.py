"""The contenders on HAProxy, RabbitMQ, PostgreSQL, Redis and MySQL, each watched by the service's client."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence

from lab.benchmark.results import Trial
from lab.benchmark.timing import DEADLINE, RECOVERY, Timed, shell, timed
from lab.clients import Client, HttpClient
from lab.clients.load import Report
from lab.clients.subjects import SUBJECTS, Subject
from lab.cluster import Cluster
from lab.cluster.services import HAPROXY_CONFIG

BY_HAND = "/opt/checkout/lab/files/by-hand"


def observed(
    subject: Subject,
    client: Client,
    cluster: Cluster,
    node: str,
    argv: Sequence[str],
    first: Callable[[], None] = lambda: None,
) -> Trial:
    """Run a command under the client, which goes on until the service is whole. pcs returns before that."""
    with client:
        first()
        run = timed(cluster, node, argv)
        cluster.wait_serving(subject.resource, deadline=RECOVERY)
    trial = _trial(run, client.report)
    trial.spoils = client.report.members not in (None, len(cluster.nodes))
    return trial


def _trial(run: Timed, report: Report) -> Trial:
    counts = {name: getattr(report, name) for name in ("acknowledged", "failed", "lost", "members")}
    measured = {name: count for name, count in counts.items() if count is not None}
    return run.trial(gap=report.longest_gap, **measured)


def restart(subject: Subject, argv: Sequence[str], cluster: Cluster) -> Trial:
    before = subject.processes(cluster)
    trial = observed(subject, subject.client(cluster, DEADLINE + RECOVERY), cluster, cluster.nodes[0], argv)
    if missed := subject.not_restarted(cluster, before):
        trial.error = f"the command succeeded, but {', '.join(missed)} has no new {subject.program}"
    return trial


def switchover(cluster: Cluster) -> Trial:
    subject = SUBJECTS["postgres"]
    before = cluster.roles(subject.resource)
    trial = observed(subject, subject.client(cluster), cluster, cluster.nodes[0], [BY_HAND, "switchover"])
    if cluster.roles(subject.resource) == before:
        trial.error = "the primary did not move"
    return trial


def drain_primary(subject: Subject, cluster: Cluster) -> Trial:
    """Drain the primary's node, and undrain it."""
    (node,) = primaries(subject, cluster)
    before = subject.processes(cluster)
    argv = shell(f"pcmk-restart drain {node}; pcmk-restart undrain {node}")
    trial = observed(subject, subject.client(cluster, DEADLINE + RECOVERY), cluster, node, argv)
    if node in subject.not_restarted(cluster, before):
        trial.error = f"the command succeeded, but {node} has no new {subject.program}"
    return trial


def ban_primary(subject: Subject, cluster: Cluster) -> Trial:
    """Ban the resource from the primary's node, and wait for the new primary.

    The ban is not cleared, since the old primary may have writes that keep it from replicating again.
    """
    (node,) = primaries(subject, cluster)
    with subject.client(cluster, DEADLINE + RECOVERY) as client:
        run = timed(cluster, node, ["crm_resource", "--ban", "--resource", subject.resource, "--node", node])
        cluster.until(lambda: primaries(subject, cluster) - {node}, RECOVERY, "a new primary")
        cluster.settle(RECOVERY)
    trial = _trial(run, client.report)
    trial.spoils = True
    return trial


def primaries(subject: Subject, cluster: Cluster) -> set[str]:
    return {node for node, role in cluster.roles(subject.resource).items() if role == "Promoted"}


def reload(argv: Sequence[str], cluster: Cluster) -> Trial:
    """Change the answer of the HAProxy that has the address, and reload it."""
    subject = SUBJECTS["haproxy"]
    client = HttpClient(cluster)
    mark = secrets.token_hex(4)
    (node,) = cluster.roles("vip")
    before = subject.processes(cluster)
    config = cluster.path(node, HAPROXY_CONFIG)
    config.write_text(config.read_text().replace('string "', f'string "{mark} '))
    trial = observed(subject, client, cluster, node, argv)
    if subject.processes(cluster) != before:
        trial.error = "HAProxy was restarted, not reloaded"
    elif mark not in client.answers[-1]:
        trial.error = "HAProxy still answers from its old configuration"
    return trial
