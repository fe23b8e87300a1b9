"""Patch day on an active/passive pair with fencing: drain, reboot and undrain each node, under a client."""

from __future__ import annotations

import os
import subprocess

from lab.clients import HttpClient
from lab.cluster import Cluster
from lab.host import LabError

SERVICE = "nginx-group"
LONGEST_GAP = 10.0  # Seconds. The one instance has to stop before it can start elsewhere.
DEADLINE = 300


def run(release: str) -> int:
    """Patch both nodes, the passive one first, and return the exit code of the demo."""
    print("Bringing up two nodes with fencing, and an address and nginx in a group", flush=True)
    with Cluster(f"demo-{os.getpid()}", release, nodes=2) as cluster:
        cluster.enable_fencing()
        cluster.add(SERVICE)
        (active,) = cluster.roles(SERVICE)
        (passive,) = set(cluster.nodes) - {active}
        with HttpClient(cluster) as client:
            _patch(cluster, passive)
            _patch(cluster, active)
    report = client.report
    servers = [answer.split()[-1] for answer in client.answers]
    moves = sum(earlier != later for earlier, later in zip(servers, servers[1:]))
    print("\nWhat the client saw:")
    print(f"  Requests answered             {report.acknowledged} in {report.seconds:.0f} s")
    print(f"  Failed requests               {report.failed}")
    print(f"  Longest time without one      {report.longest_gap:.1f} s")
    print(f"  Moves of the service          {moves}\n")
    if moves != 1 or report.longest_gap > LONGEST_GAP:
        print(f"FAILED: the service should move once, and be back within {LONGEST_GAP:g} s.")
        return 1
    print("Both nodes were rebooted, and the service moved once.")
    return 0


def _patch(cluster: Cluster, node: str) -> None:
    _show(cluster, node, "pcmk-restart", "drain", node)
    print(f"\n{node}# reboot", flush=True)
    cluster.stop_node(node)
    cluster.kill_node(node)
    cluster.boot_node(node)
    _show(cluster, node, "pcmk-restart", "undrain", node)


def _show(cluster: Cluster, node: str, *argv: str) -> None:
    """Run a command in a node with its output on this terminal, and raise LabError if it fails."""
    command = " ".join(argv)
    print(f"\n{node}# {command}", flush=True)
    env = {name: os.environ[name] for name in ("TERM", "NO_COLOR") if name in os.environ}
    try:
        code = cluster.spawn(node, *argv, env=env, stdout=None, stderr=None).wait(DEADLINE)
    except subprocess.TimeoutExpired:
        raise LabError(f"{command} did not end within {DEADLINE} s") from None
    if code:
        raise LabError(f"{command} exited with {code}")
