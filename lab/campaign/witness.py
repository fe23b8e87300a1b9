"""Runs the product under watch: what it wrote to the CIB and when, and what crm_mon showed meanwhile."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError, fromstring

from lab.campaign.evidence import Order, Run, View
from lab.campaign.faults import lab_folder
from lab.campaign.plays import Command
from lab.cluster import Cluster
from lab.cluster.node import LAB
from lab.cluster.status import Status
from lab.host import FILES, SYSTEM_PATH, LabError

LONGEST_RUN = 240.0
BETWEEN_VIEWS = 0.5


def ordered_hosts(write: str, nodes: Sequence[str]) -> set[str]:
    """Those that a ban does not spare. A renewal has no score, and a pin or a switchover stops nothing."""
    hosts = set()
    for ban in fromstring(write).iter("rsc_location"):
        if ban.get("id", "").startswith("pcmk-restart-down-"):
            for rule in ban.iterfind("rule[@score='-INFINITY']"):
                spared = rule.iterfind("expression[@attribute='#uname'][@operation='ne']")
                hosts |= set(nodes) - {each.attrib["value"] for each in spared}
    return hosts


def in_standby(status: Status) -> frozenset[str]:
    nodes = status.root.iterfind("nodes/node[@standby='true'][@type='member']")
    return frozenset(node.attrib["name"] for node in nodes)


def unmanaged(status: Status) -> frozenset[str]:
    resources = status.root.iterfind("resources//resource[@managed='false']")
    return frozenset(resource.attrib["id"] for resource in resources)


def _look(cluster: Cluster, node: str) -> Status | None:
    try:
        return Status(cluster.run(node, "crm_mon", "--output-as=xml", "--inactive", timeout=10).stdout)
    except (LabError, ParseError):
        return None


class WatchedRun:
    """A command of the product, started at once. Its number sets it apart from others of the round."""

    def __init__(self, cluster: Cluster, command: Command, number: int) -> None:
        inside = f"{LAB}/witness-{number}"
        self.cluster, (self.node, self.words) = cluster, command
        self.folder = lab_folder(cluster, self.node) / f"witness-{number}"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        shutil.copy(FILES / "witness-cibadmin", self.folder / "cibadmin")
        env = {"PATH": f"{inside}:{SYSTEM_PATH}", "LAB_WITNESS": inside}
        self.began, self.ended = time.time(), 0.0
        self.code: int | None = None
        self.output = ""
        self.standby: frozenset[str] | None = None
        self.program = cluster.spawn(
            self.node, "pcmk-restart", *self.words, env=env, stderr=subprocess.STDOUT
        )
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
            if self.words[0] in ("drain", "undrain") and (status := _look(self.cluster, self.node)):
                self.standby = in_standby(status)
            self.over.set()

    def writes(self) -> dict[float, Path]:
        """Those that the cluster accepted, by their time."""
        return {float(file.stem): file for file in sorted(self.folder.glob("*.write"))}

    def record(self) -> Run:
        orders = [
            Order(when, host)
            for when, file in self.writes().items()
            for host in ordered_hosts(file.read_text(), self.cluster.nodes)
        ]
        return Run(
            self.node, self.began, self.ended, self.code, self.output, orders, self.words, self.standby
        )


@contextlib.contextmanager
def watch(cluster: Cluster, node: str, healthy: Callable[[Status], set[str]]) -> Iterator[list[View]]:
    """A list that grows meanwhile. A view bears the time at which crm_mon had answered."""
    views: list[View] = []
    over = threading.Event()

    def look() -> None:
        while not over.is_set():
            if status := _look(cluster, node):
                views.append(View(time.time(), frozenset(healthy(status)), in_standby(status)))
            over.wait(BETWEEN_VIEWS)

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    try:
        yield views
    finally:
        over.set()
        thread.join(30)
