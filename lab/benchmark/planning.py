"""Planning a restart in a large cluster, which is a saved CIB."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from lab import rootfs, scale, tools
from lab.benchmark.results import Trial
from lab.benchmark.timing import DEADLINE, timed
from lab.cluster import Cluster
from lab.host import LabError, call

RESOURCES = 200
BUNDLE = "r0"
SAVED = "/var/tmp/large.xml"


def prepare(cluster: Cluster) -> None:
    generated = "".join(scale.cib(list(scale.resources(RESOURCES, cluster.nodes)), cluster.nodes))
    simulate = tools.directory(cluster.release) / "crm_simulate"

    def settle(draft: Path) -> None:
        """The generated history has made-up digests, for which the scheduler would restart everything."""
        file = draft / "cib.xml"
        file.write_text(generated)
        call(simulate, "--xml-file", file, "--simulate", "--save-output", file, timeout=DEADLINE)

    folder = rootfs.cached(f"{cluster.release}-large-cib", [generated, str(simulate)], settle)
    shutil.copyfile(folder / "cib.xml", cluster.path(cluster.nodes[0], SAVED))


def by_us(cluster: Cluster) -> Trial:
    argv = ["pcmk-restart", "--cib", SAVED, "restart", BUNDLE, "--dry-run", "--json"]
    run = timed(cluster, cluster.nodes[0], argv)
    if {step["node"] for step in json.loads(run.stdout)["results"][0]["steps"]} != set(cluster.nodes):
        raise LabError(f"the plan does not cover every replica:\n{run.stdout}")
    return run.trial()


def by_scheduler(cluster: Cluster) -> Trial:
    return timed(cluster, cluster.nodes[0], ["crm_simulate", "--xml-file", SAVED, "--run"]).trial()
