"""Roll a real service under the eyes of its client, and say whether it noticed."""

from __future__ import annotations

import os
import subprocess

from lab import clients, two_nodes
from lab.clients.galera import GaleraClient, Report
from lab.clients.subjects import SUBJECTS, Subject
from lab.cluster import Cluster
from lab.host import LabError

SERVICES = ("galera", *SUBJECTS, "two-nodes")
LONGEST_GAP = 3.0
DEADLINE = 600


def faults(code: int, report: Report) -> list[str]:
    """What was wrong with a roll of Galera, if anything."""
    checks = [
        (code == 0, f"pcmk-restart exited with {code}"),
        (report.longest_gap <= LONGEST_GAP, f"writes stopped for {report.longest_gap:.1f} s"),
        (report.most_down <= 1, f"{report.most_down} nodes were down at once"),
        (report.all_serving_at_end, "not every node served when the command returned"),
        *((len(down) == 1, f"{node} went down {len(down)} times") for node, down in report.down.items()),
    ]
    return [complaint for good, complaint in checks if not good]


def summary(report: Report) -> str:
    rows = {
        "Writes acknowledged": f"{report.writes} in {report.seconds:.0f} s",
        "Longest time without a write": f"{report.longest_gap:.1f} s",
        "Most nodes down at once": str(report.most_down),
        "All serving on return": "yes" if report.all_serving_at_end else "no",
    }
    for node, down in sorted(report.down.items(), key=lambda item: item[1]):
        rows[f"{node} down"] = ", ".join(f"from {a:.0f} s to {b:.0f} s" for a, b in down) or "never"
    return _table(rows)


def client_summary(report: clients.Report) -> str:
    rows = {
        "Acknowledged": f"{report.acknowledged} in {report.seconds:.0f} s",
        "Failed requests": report.failed,
        "Acknowledged, then lost": report.lost,
        "Members of the queue": report.members,
        "Longest time without one": f"{report.longest_gap:.1f} s",
    }
    return _table({label: str(value) for label, value in rows.items() if value is not None})


def _table(rows: dict[str, str]) -> str:
    return "\n".join(f"  {label:<30}{value}" for label, value in rows.items())


def _roll(cluster: Cluster, resource: str) -> int:
    argv = ("pcmk-restart", "restart", resource)
    print(f"\nnode-0# {' '.join(argv)}", flush=True)
    env = {name: os.environ[name] for name in ("TERM", "NO_COLOR") if name in os.environ}
    try:
        return cluster.spawn("node-0", *argv, env=env, stdout=None, stderr=None).wait(DEADLINE)
    except subprocess.TimeoutExpired:
        raise LabError(f"the roll did not end within {DEADLINE} s") from None


def _galera(cluster: Cluster) -> list[str]:
    print("Starting Galera in a bundle (about a minute)", flush=True)
    cluster.add("galera-bundle")
    print("Writing to every node ten times a second", flush=True)
    with GaleraClient(cluster, DEADLINE) as client:
        code = _roll(cluster, "galera-bundle")
    print(f"\nWhat the SQL client saw:\n{summary(client.report)}\n")
    return faults(code, client.report)


def _other(cluster: Cluster, subject: Subject) -> list[str]:
    print(f"Starting {subject.resource}, and a client outside the nodes", flush=True)
    cluster.add(subject.resource)
    before = subject.processes(cluster)
    with subject.client(cluster) as client:
        code = _roll(cluster, subject.resource)
    print(f"\nWhat the client saw:\n{client_summary(client.report)}\n")
    if code:
        return [f"pcmk-restart exited with {code}", *client.report.losses]
    return [
        *client.report.losses,
        *(f"{node} did not restart" for node in subject.not_restarted(cluster, before)),
    ]


def run(release: str, service: str) -> int:
    if service == "two-nodes":
        return two_nodes.run(release)
    print("Bringing up three nodes with Corosync, Pacemaker and podman", flush=True)
    with Cluster(f"demo-{os.getpid()}", release) as cluster:
        if service == "galera":
            found, success = _galera(cluster), "Each node restarted once, and writes never stopped."
        else:
            found, success = _other(cluster, SUBJECTS[service]), "Each node restarted, and nothing was lost."
    print(f"FAILED: {'; '.join(found)}." if found else success)
    return 1 if found else 0
