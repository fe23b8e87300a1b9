"""Roll Galera under the eyes of an SQL client, and say whether it noticed."""

from __future__ import annotations

import os
import subprocess

from lab.cluster import Cluster
from lab.host import LabError
from lab.observer import Observer, Report

COMMAND = ("pcmk-restart", "restart", "galera-bundle")
LONGEST_GAP = 3.0
DEADLINE = 600


def faults(code: int, report: Report) -> list[str]:
    """What was wrong with a roll, if anything."""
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
    return "\n".join(f"  {label:<30}{value}" for label, value in rows.items())


def run(release: str) -> int:
    print("Bringing up three nodes with Corosync, Pacemaker and podman", flush=True)
    with Cluster(f"demo-{os.getpid()}", release) as cluster:
        print("Starting Galera in a bundle (about a minute)", flush=True)
        cluster.add("galera-bundle")
        print(f"Writing to every node ten times a second\n\nnode-0# {' '.join(COMMAND)}", flush=True)
        env = {name: os.environ[name] for name in ("TERM", "NO_COLOR") if name in os.environ}
        with Observer(cluster, DEADLINE) as observer:
            try:
                code = cluster.spawn("node-0", *COMMAND, env=env, stdout=None, stderr=None).wait(DEADLINE)
            except subprocess.TimeoutExpired:
                raise LabError(f"the roll did not end within {DEADLINE} s") from None
    found = faults(code, observer.report)
    print(f"\nWhat the SQL client saw:\n{summary(observer.report)}\n")
    print(f"FAILED: {'; '.join(found)}." if found else "Each node restarted once, and writes never stopped.")
    return 1 if found else 0
