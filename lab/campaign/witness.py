"""Runs the product under watch: its writes to the CIB, what crm_mon showed, and where the address was."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError, fromstring

from lab.campaign import results
from lab.campaign.evidence import Order, Run, Sighting, View
from lab.campaign.faults import lab_folder
from lab.campaign.plays import Command
from lab.cluster import Cluster
from lab.cluster.node import LAB, Node
from lab.cluster.status import Status
from lab.host import FILES, SYSTEM_PATH, LabError

LONGEST_RUN = 240.0
BETWEEN_VIEWS = 0.5
BETWEEN_SIGHTINGS = 0.05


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
        self.output = ""  # standard error, and then standard output
        self.results: list[results.Result] | None = None
        self.standby: frozenset[str] | None = None
        self.configuration = ""
        self.program = cluster.spawn(self.node, "pcmk-restart", *self.words, "--json", env=env)
        self.over = threading.Event()
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        try:
            document, progress = self.program.communicate(timeout=LONGEST_RUN)
            self.code, self.output = self.program.returncode, progress + document
            self.results = results.parse(document)
        except subprocess.TimeoutExpired as late:
            self.output = (late.stderr or b"").decode(errors="replace")
            self.program.kill()
        finally:
            self.ended = time.time()
            self._look_back()
            self.over.set()

    def _look_back(self) -> None:
        """Note what the run has left, before the next one changes it."""
        if self.words[0] in ("drain", "undrain") and (status := _look(self.cluster, self.node)):
            self.standby = in_standby(status)
        if any(result.undone for result in self.results or ()):
            with contextlib.suppress(LabError):
                query = ("cibadmin", "--query", "--scope", "configuration")
                self.configuration = self.cluster.run(self.node, *query, timeout=10).stdout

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
            node=self.node,
            began=self.began,
            ended=self.ended,
            code=self.code,
            output=self.output,
            orders=orders,
            words=self.words,
            standby=self.standby,
            configuration=self.configuration,
            results=self.results,
        )


@contextlib.contextmanager
def watch(cluster: Cluster, node: str, healthy: Callable[[Status], set[str]]) -> Iterator[list[View]]:
    """A list that grows meanwhile. A view bears the time at which crm_mon had answered."""
    views: list[View] = []

    def look() -> None:
        if status := _look(cluster, node):
            views.append(View(time.time(), frozenset(healthy(status)), in_standby(status)))

    with _repeating(look, BETWEEN_VIEWS):
        yield views


@contextlib.contextmanager
def watch_address(cluster: Cluster, address: str) -> Iterator[list[Sighting]]:
    """A list that grows whenever the address comes to a node's interface or leaves it."""
    sightings: list[Sighting] = []
    nodes = [Node(cluster.rack, cluster.release, name) for name in cluster.nodes]

    def look() -> None:
        # The nodes are read in turn, so an address that moves meanwhile could be found on two.
        found = [node for node in nodes if _has_address(node, address)]
        hosts = frozenset(node.name for node in found if _has_address(node, address))
        if not sightings or sightings[-1].hosts != hosts:
            sightings.append(Sighting(time.time(), hosts))

    look()
    with _repeating(look, BETWEEN_SIGHTINGS):
        yield sightings


def _has_address(node: Node, address: str) -> bool:
    """Ask the kernel, which needs nothing of the node. One that is off has no address."""
    try:
        return f"|-- {address}\n" in Path(f"/proc/{node.init.pid}/net/fib_trie").read_text()
    except (LabError, OSError):
        return False


@contextlib.contextmanager
def _repeating(action: Callable[[], None], pause: float) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.is_set():
            action()
            over.wait(pause)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(30)
