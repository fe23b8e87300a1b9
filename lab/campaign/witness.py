"""Runs the product under watch: what it wrote to the CIB and when, and what crm_mon showed meanwhile."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from xml.etree.ElementTree import ParseError, fromstring

from lab.campaign.judge import Order, Run, View
from lab.cluster import Cluster
from lab.cluster.node import LAB
from lab.cluster.status import Status
from lab.host import FILES, SYSTEM_PATH, LabError

LONGEST_RUN = 240.0
BETWEEN_VIEWS = 0.5


def ordered_hosts(write: str) -> set[str]:
    """The hosts named by a bundle's token or by a ban. A ban from one role takes nothing down."""
    root = fromstring(write)
    rules = root.findall(".//bundle/instance_attributes/rule") + root.findall(".//rsc_location/rule")
    names = (rule.iterfind(".//expression[@attribute='#uname']") for rule in rules if not rule.get("role"))
    return {name.attrib["value"] for each in names for name in each}


class WatchedRun:
    """`pcmk-restart restart RESOURCE`, started at once."""

    def __init__(self, cluster: Cluster, node: str, resource: str) -> None:
        inside = f"{LAB}/witness"
        self.node, self.folder = node, cluster.path(node, inside)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        shutil.copy(FILES / "witness-cibadmin", self.folder / "cibadmin")
        env = {"PATH": f"{inside}:{SYSTEM_PATH}", "LAB_WITNESS": inside}
        self.began, self.ended = time.time(), 0.0
        self.code: int | None = None
        self.output = ""
        argv = ("pcmk-restart", "restart", resource)
        self.program = cluster.spawn(node, *argv, env=env, stderr=subprocess.STDOUT)
        self.over = threading.Event()
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        try:
            self.output = self.program.communicate(timeout=LONGEST_RUN)[0]
            self.code = self.program.returncode
        except subprocess.TimeoutExpired as late:
            self.output = (late.stdout or b"").decode(errors="replace")
            self.program.kill()
        finally:
            self.ended = time.time()
            self.over.set()

    def record(self) -> Run:
        writes = sorted(self.folder.glob("*.write"))
        orders = [
            Order(float(file.stem), host) for file in writes for host in ordered_hosts(file.read_text())
        ]
        return Run(self.node, self.began, self.ended, self.code, self.output, orders)


def watch(cluster: Cluster, run: WatchedRun, healthy: Callable[[Status], set[str]]) -> list[View]:
    """A list that grows until the run ends. A view bears the time at which crm_mon had answered."""
    views: list[View] = []

    def look() -> None:
        while not run.over.is_set():
            with contextlib.suppress(LabError, ParseError):
                xml = cluster.run(run.node, "crm_mon", "--output-as=xml", "--inactive", timeout=10).stdout
                views.append(View(time.time(), frozenset(healthy(Status(xml)))))
            run.over.wait(BETWEEN_VIEWS)

    threading.Thread(target=look, daemon=True).start()
    return views
