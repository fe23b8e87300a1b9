"""Save a cluster of each release, healthy and broken, as the fixtures in fixtures/cib/."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from lab import rootfs
from lab.cluster import Cluster
from lab.host import CHECKOUT, LabError

RESOURCES = ("kv-bundle", "proxy-bundle", "store-clone", "web-clone", "app-group", "single")
CRM_MON = ("crm_mon", "--output-as=xml", "--inactive")


def states(cluster: Cluster) -> Iterator[str]:
    """Takes the cluster through the states, and names each when it is reached."""
    cluster.add(*RESOURCES)
    remote = cluster.add_remote()
    cluster.until(
        lambda: remote in cluster.roles("web-clone") and remote in cluster.roles("store-clone"),
        what=f"the clones to spread to {remote}",
    )
    yield "healthy"

    # The bundles would otherwise move their third replica there.
    cluster.create(
        "".join(
            f'<rsc_location id="{name}-local" rsc="{name}" node="{remote}" score="-INFINITY"/>'
            for name in ("kv-bundle", "proxy-bundle")
        )
    )
    cluster.stop_node("node-2")
    cluster.dc()
    yield "node-down"

    for name in ("kv-bundle", "web-clone"):
        cluster.fault(name, "node-2", start="fail")
    cluster.start_node("node-2")
    cluster.settle()
    for name, key, value in (
        ("app-group", "target-role", "Stopped"),
        ("proxy-bundle", "is-managed", "false"),
    ):
        cluster.ask("crm_resource", "--resource", name, "--meta", "-p", key, "-v", value)
    cluster.fault("single", stop="fail", monitor="fail")
    blocked = "resources/resource[@id='single'][@blocked='true']"
    cluster.until(lambda: cluster.status().root.findall(blocked), what="the stop of single to fail")
    yield "broken"


def capture(release: str, folder: Path) -> None:
    with Cluster(f"capture-{os.getpid()}", release) as cluster:
        for state in states(cluster):
            cluster.settle()
            commands = {"cib": ("cibadmin", "--query"), "mon": CRM_MON}
            if state == "broken":
                commands["by-node"] = (*CRM_MON, "--group-by-node")
            for kind, command in commands.items():
                path = folder / f"{release}-{state}.{kind}.xml"
                path.write_text(cluster.ask(*command))
                print(path, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="lab/capture", description=__doc__)
    parser.add_argument(
        "--release", action="append", choices=rootfs.RELEASES, help="default: the stable ones"
    )
    parser.add_argument("--into", type=Path, default=CHECKOUT / "fixtures/cib", metavar="FOLDER")
    options = parser.parse_args()
    try:
        options.into.mkdir(parents=True, exist_ok=True)
        for release in options.release or rootfs.STABLE_RELEASES:
            capture(release, options.into)
    except (LabError, OSError) as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1
    return 0
