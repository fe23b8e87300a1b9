"""The contenders on Galera: restarting it, and adding a mount, while a client writes to every node."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence

from lab.benchmark.manifest import MANIFEST, write_manifest
from lab.benchmark.results import Trial
from lab.benchmark.timing import DEADLINE, RECOVERY, shell, timed_at_once
from lab.clients import GaleraClient
from lab.cluster import Cluster
from lab.host import LabError, until

GALERA = "galera-bundle"
MOUNT_SOURCE = "/etc/galera"


def restart_by_pcs(cluster: Cluster) -> Trial:
    return _observed(cluster, ["pcs", "resource", "restart", GALERA])


def restart_as_tripleo(cluster: Cluster) -> Trial:
    script = f"""
        for node in {" ".join(cluster.nodes)}; do
            pcs resource restart {GALERA} $node
            until crm_mon --one-shot | grep -q "[[:space:]]Promoted $node$"; do sleep 4; done
        done
    """
    return _observed(cluster, shell(script))


def restart_by_us(command: Sequence[str], cluster: Cluster) -> Trial:
    return require_rolling(_observed(cluster, [*command, GALERA]))


def mount_by_pcs(cluster: Cluster) -> Trial:
    target = _new_target()
    mapping = ["storage-map", "add", f"source-dir={MOUNT_SOURCE}", f"target-dir={target}", "options=ro"]
    trial = _observed(cluster, ["pcs", "resource", "bundle", "update", GALERA, *mapping, "--wait"])
    _require_mount(cluster, target)
    return trial


def mount_by_update(command: Sequence[str], cluster: Cluster) -> Trial:
    target = _new_target()
    trial = _observed(cluster, [*command, GALERA, "--mount", f"{MOUNT_SOURCE}:{target}:ro"])
    _require_mount(cluster, target)
    return require_rolling(trial)


def mount_by_apply(cluster: Cluster) -> Trial:
    target = _new_target()
    mount = {"source": MOUNT_SOURCE, "target": target, "options": "ro"}
    write_manifest(cluster, resource=GALERA, bundle={"mounts": [mount]})
    trial = _observed(cluster, ["pcmk-restart", "apply", MANIFEST], everywhere=True)
    _require_mount(cluster, target)
    return require_rolling(trial)


def require_rolling(trial: Trial) -> Trial:
    """Return the trial, failed unless it was a clean roll. Our time counts only if we kept our promises."""
    errors = [f"{node} went down {len(spans)} times" for node, spans in trial.down.items() if len(spans) != 1]
    if trial.figures["most_down"] > 1:
        errors.append(f"{trial.figures['most_down']:.0f} replicas were down at once")
    if trial.figures["serving"] > trial.figures["wall"]:
        errors.append("it returned before every replica served")
    trial.error = "; ".join(errors)
    return trial


def _observed(cluster: Cluster, argv: Sequence[str], *, everywhere: bool = False) -> Trial:
    """Run a command under the client, which goes on until Galera is whole. pcs returns before that."""

    def is_whole() -> bool:
        return list(cluster.roles(GALERA).values()).count("Promoted") == len(cluster.nodes)

    with GaleraClient(cluster, DEADLINE + 2 * RECOVERY) as client:
        opened = time.time()
        run = timed_at_once(cluster, cluster.nodes if everywhere else cluster.nodes[:1], argv)
        # Ask seldom, so as not to slow the recovery. The figures are the client's, not this loop's.
        until(is_whole, RECOVERY, "Galera to be promoted on every node", every=2)
        cluster.settle(RECOVERY)
    report = client.report
    if not report.all_serving_at_end:
        raise LabError("Galera is promoted on every node, but not every node takes writes")
    if missed := [node for node, spans in report.down.items() if not spans]:
        raise LabError(f"the command succeeded, but never restarted {', '.join(missed)}")
    lead = run.began - opened
    down = {
        node: [(since - lead, till - lead) for since, till in spans] for node, spans in report.down.items()
    }
    all_back = max(till for spans in down.values() for _, till in spans)
    trial = run.trial(gap=report.longest_gap, most_down=report.most_down, serving=all_back)
    trial.down = down
    return trial


def _new_target() -> str:
    return f"/mnt/bench-{secrets.token_hex(4)}"


def _require_mount(cluster: Cluster, target: str) -> None:
    container = f'"$(podman ps --quiet --filter name={GALERA}-podman)"'
    for node in cluster.nodes:
        if cluster.run(node, *shell(f"podman exec {container} test -d {target}"), check=False).returncode:
            raise LabError(f"the container on {node} did not get the new mount")
