"""One round of chaos: draw it from the seed, start a restart, strike, heal, and gather the evidence."""

from __future__ import annotations

import contextlib
import random
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lab.campaign.judge import Evidence, View
from lab.campaign.witness import LONGEST_RUN, WatchedRun, watch
from lab.cluster import Cluster
from lab.cluster.status import Status
from lab.host import LabError, until

NODES = ("node-0", "node-1", "node-2")
FAULTS = ("kill-tool", "kill-container", "stop-dc", "cut-off", "rival")
# Seconds for everything to serve again. A dated edit lasts 45, and a plain container is monitored every 60.
PATIENCE = {**dict.fromkeys(FAULTS, 90.0), "kill-tool": 60.0}


class Shape(NamedTuple):
    name: str  # in the lab's catalogue
    entries: int  # how many lines an undisturbed restart adds to the journal
    members: tuple[str, ...] = ()  # of a group

    @property
    def units(self) -> tuple[str, ...]:
        return self.members or (self.name,)


SHAPES = (
    Shape("proxy-bundle", 12),
    Shape("mq-bundle", 12),
    Shape("kv-bundle", 16),
    Shape("db-bundle", 24),
    Shape("web-clone", 12),
    Shape("store-clone", 16),
    Shape("multi-clone", 24),
    Shape("app-group", 12, ("app-fs", "app-ip", "app-server")),
)


@dataclass(frozen=True)
class Draw:
    number: int
    shape: Shape
    fault: str
    node: str  # where the restart runs
    target: str  # the node to cut off or to kill a container on
    rival: str
    # The moment is counted in journal entries, so that it falls within the run however fast the machine is.
    entries: int
    delay: float
    hold: float  # seconds that a node stays away once the others have noticed

    @classmethod
    def of(cls, seed: int, number: int) -> Draw:
        """Rounds come in shuffled decks of every shape with every fault. Each five have all the faults."""
        deck, card = divmod(number - 1, len(SHAPES) * len(FAULTS))
        hand, position = divmod(card, len(FAULTS))
        fault = random.Random(f"{seed} {deck} {hand}").sample(FAULTS, len(FAULTS))[position]
        shape = random.Random(f"{seed} {deck} {fault}").sample(SHAPES, len(SHAPES))[hand]
        dice = random.Random(f"{seed} round {number}")
        node, rival = dice.sample(NODES, 2)
        moment = dice.randrange(shape.entries - 1), dice.uniform(0, 0.7)
        return cls(number, shape, fault, node, dice.choice(NODES), rival, *moment, dice.uniform(0, 5))


def furnish(cluster: Cluster, shape: Shape) -> None:
    cluster.add(shape.name)
    # With instant actions, two replicas that were wrongly ordered down together might still not overlap.
    for unit in shape.units:
        cluster.fault(unit, stop=0.3)
        if shape.name != "proxy-bundle":  # Pacemaker does not wait for what is in a plain container
            cluster.fault(unit, start=0.5, promote=0.3)


def sweep(cluster: Cluster, shape: Shape) -> None:
    """Once a round is judged, remove its failures and what a dead run left, so that rounds stand alone."""
    left = " or ".join(f"starts-with(@id,'pcmk-restart-{kind}-')" for kind in ("run", "down", "demote"))
    cluster.ask("cibadmin", "--delete-all", "--force", "--xpath", f"//*[{left}][not(ancestor::*[{left}])]")
    if cluster.status().root.find("failures/failure") is not None:
        cluster.ask("crm_resource", "--cleanup")
    cluster.settle()
    cluster.wait_serving(shape.name, deadline=15)


class Round:
    def __init__(self, cluster: Cluster, draw: Draw) -> None:
        self.cluster, self.draw, self.shape = cluster, draw, draw.shape
        self.resource = cluster.resource(draw.shape.name)
        self.runs: list[WatchedRun] = []
        self.views: list[View] = []
        self.victim: str | None = None
        self.struck = self.reconnected = 0.0

    def play(self) -> Evidence:
        draw, cluster = self.draw, self.cluster
        dc = cluster.dc()
        run = WatchedRun(cluster, draw.node, self.shape.name)
        self.runs.append(run)
        if draw.fault not in ("kill-tool", "rival"):
            self.views = watch(cluster, run, self._healthy)

        def is_time() -> bool:
            return run.over.is_set() or len(cluster.journal().select(since=run.began)) >= draw.entries

        until(is_time, LONGEST_RUN + 30, "the moment to strike", every=0.05)
        run.over.wait(draw.delay)
        self.struck = time.time()
        if draw.fault == "kill-tool":
            run.program.kill()
        elif draw.fault == "rival":
            self.runs.append(WatchedRun(cluster, draw.rival, self.shape.name))
        elif draw.fault == "kill-container":
            until(self._kill_replica, 60, "a replica to kill")
        elif draw.fault == "stop-dc":
            self._stop(dc)
        else:
            self._cut_off(self._target())
        for each in self.runs:
            each.over.wait(LONGEST_RUN + 30)
        settled = False
        with contextlib.suppress(LabError):
            settled = until(self._is_whole, PATIENCE[draw.fault], every=0.5)
        return self.evidence(settled=settled)

    def evidence(self, *, settled: bool) -> Evidence:
        return Evidence(
            journal=self.cluster.journal(),
            units=self.shape.units,
            hosts=() if self.shape.members else NODES,
            runs=[run.record() for run in self.runs],
            end=time.time(),
            settled=settled,
            views=list(self.views),
            victim=self.victim,
            struck=self.struck,
            reconnected=self.reconnected,
        )

    def _target(self) -> str:
        """A group is hit where it was last seen, since a fault elsewhere would hardly touch it."""
        if self.shape.members:
            return self.cluster.journal().select(self.shape.members[-1])[-1].node
        return self.draw.target

    def _kill_replica(self) -> bool:
        """Outside a bundle there is no container, so the service itself dies. False if none runs now."""
        name, unit = self.shape.name, self.shape.units[-1]
        node = self._target()
        if name.endswith("-bundle"):
            find = f"podman ps --filter name={name}-podman --format '{{{{.Pid}}}}'"
            kill = f'pid=$({find}); [ "$pid" -gt 1 ]; now=$(date +%s.%N); kill -KILL "$pid"'
        else:
            kill = f"now=$(date +%s.%N); rm /run/lab-{unit.removesuffix('-clone')}.role"
        note = f"resource={unit}; . /usr/local/lib/lab/journal.sh; journal exit end 137 0"
        done = self.cluster.run(node, "sh", "-ec", f"{kill}; {note}; echo $now", check=False)
        if done.returncode == 0:
            self.victim, self.struck = node, float(done.stdout)
        return done.returncode == 0

    def _stop(self, node: str) -> None:
        self.victim = node
        self.cluster.stop_node(node, deadline=120)
        time.sleep(self.draw.hold)
        self.cluster.start_node(node)

    def _cut_off(self, node: str) -> None:
        cluster = self.cluster
        self.victim = node
        cluster.cut_off(node)

        def is_noticed() -> bool:
            status = cluster.status()
            return status.dc is not None and node not in status.online

        until(is_noticed, 90, f"the others to miss {node}", every=1)
        time.sleep(self.draw.hold)
        self.reconnected = time.time()
        cluster.reconnect(node)

    def _healthy(self, status: Status) -> set[str]:
        all_primary = self.resource.promoted == self.resource.running
        roles = status.roles(self.shape.name)
        counts = Counter(host for host, role in roles if role == "Promoted" or not all_primary)
        return {host for host, count in counts.items() if count >= len(self.shape.units)} & status.online

    def _is_whole(self) -> bool:
        """By the journal, since after a partition crm_mon can show a finished action as pending for good."""
        wanted = 1 if self.shape.members else len(NODES)

        def all_serve() -> bool:
            journal = self.cluster.journal()
            last = {entry.node: (entry.action, entry.result) for entry in journal}
            primaries = sum(each == ("promote", 0) for each in last.values())
            serving = {len(journal.serving(unit)) for unit in self.shape.units}
            return serving == {wanted} and primaries == self.resource.promoted

        with contextlib.suppress(LabError):
            if all_serve():
                self.cluster.settle(5)
                return all_serve()
        return False

    def keep(self, folder: Path) -> None:
        """Save all that is needed to find out what went wrong."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "timeline.txt").write_text(self._timeline())
        (folder / "crm_mon.txt").write_text(self.cluster.describe())
        for run in self.runs:
            (folder / f"run-{run.node}.txt").write_text(run.output)
        for node in NODES:
            with contextlib.suppress(LabError, OSError):
                log = self.cluster.path(node, "/var/log/pacemaker/pacemaker.log").read_bytes()
                (folder / f"pacemaker-{node}.log").write_bytes(log)
                cib = self.cluster.run(node, "cibadmin", "--query", timeout=10).stdout
                (folder / f"cib-{node}.xml").write_text(cib)

    def _timeline(self) -> str:
        if not self.runs:
            return ""
        evidence = self.evidence(settled=False)
        began = evidence.runs[0].began
        events = [
            (self.struck, f"FAULT {self.draw.fault} {self.victim or ''}"),
            (self.reconnected, "reconnected"),
        ]
        for run in evidence.runs:
            events += [
                (run.began, f"run on {run.node} begins"),
                (run.ended, f"run on {run.node}: {run.code}"),
            ]
            events += [(order.time, f"run on {run.node} orders {order.host} down") for order in run.orders]
        for before, view in zip([None, *evidence.views], evidence.views):
            if before is None or before.hosts != view.hosts:
                events.append((view.time, f"crm_mon shows healthy: {' '.join(sorted(view.hosts))}"))
        for e in evidence.journal:
            state = "serving" if e.serving else "down"
            events.append((e.time, f"  {e.node} {e.resource} {e.action} {e.phase}: {state}"))
        return "".join(
            f"{time.strftime('%H:%M:%S', time.gmtime(when))} {when - began:7.2f}  {text}\n"
            for when, text in sorted(events)
            if when >= began
        )
