"""One round of chaos: start the commands, strike, heal, recover, and gather the evidence."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lab.campaign import plays
from lab.campaign.draws import FAULTS, NODES, Draw, Shape
from lab.campaign.evidence import Aftermath, Evidence, View
from lab.campaign.plays import Command
from lab.campaign.timeline import timeline
from lab.campaign.witness import LONGEST_RUN, WatchedRun, in_standby, watch
from lab.cluster import Cluster
from lab.cluster.status import Status
from lab.host import LabError, until

# Seconds for everything to serve again. A dated edit lasts 45, and a plain container is monitored every 60.
# Pacemaker waits 120 for an action that died with its container: the action's timeout, and cluster-delay.
PATIENCE = {**dict.fromkeys(FAULTS, 90.0), "kill-tool": 60.0, "kill-container": 150.0}


def furnish(cluster: Cluster, shape: Shape) -> None:
    cluster.add(shape.name)
    # With instant actions, two replicas that were wrongly ordered down together might still not overlap.
    for unit in shape.units:
        cluster.fault(unit, stop=0.3)
        if shape.name != "proxy-bundle":  # Pacemaker does not wait for what is in a plain container
            cluster.fault(unit, start=0.5, promote=0.3)


def sweep(cluster: Cluster, shape: Shape) -> None:
    """Once a round is judged, remove its failures, so that rounds stand alone."""
    if cluster.status().root.find("failures/failure") is not None:
        cluster.ask("crm_resource", "--cleanup")
    cluster.settle()
    cluster.wait_serving(shape.name, deadline=15)


class Round:
    def __init__(self, cluster: Cluster, draw: Draw) -> None:
        self.cluster, self.draw, self.shape = cluster, draw, draw.shape
        self.resource = cluster.resource(draw.shape.name)
        self.script = plays.script(draw, self._target())
        self.runs: list[WatchedRun] = []
        self.exposed: list[WatchedRun] = []  # those under the fault, a rival included
        self.views: list[View] = []
        self.victim: str | None = None
        self.struck = self.reconnected = self.rested = 0.0

    def play(self) -> list[Evidence]:
        """The evidence before `recover`, and at the end."""
        before = self._configuration()
        for node in NODES if self.script.manifest else ():
            self.cluster.path(node, plays.MANIFEST).write_text(self.script.manifest)
        with contextlib.ExitStack() as watching:
            if self.draw.fault not in ("kill-tool", "rival"):
                self.views = watching.enter_context(watch(self.cluster, self.draw.node, self._healthy))
            self._suffer()
            first = self.evidence(settled=self._comes_to_rest())
            self.rested = first.end if first.settled else 0.0
            self._finish(self._start([Command(self.draw.node, ("recover",))]))
            self._finish(self._start(self.script.again))
            settled = self._comes_to_rest()
        aftermath = Aftermath(before, self._configuration(), in_standby(self.cluster.status()))
        last = self.evidence(settled=settled, aftermath=aftermath)
        # A change whose run lost the cluster may keep its hold until `recover`, and nothing starts under it.
        return [last] if self.script.change and self.draw.fault in ("stop-dc", "cut-off") else [first, last]

    def _suffer(self) -> None:
        for command in self.script.opening:
            self._finish(self._start([command]))
        dc = self.cluster.dc()
        self.exposed = self._start(self.script.struck)
        until(self._is_time, LONGEST_RUN + 30, "the moment to strike", every=0.05)
        time.sleep(self.draw.delay)
        self._strike(dc)
        self._finish(self.exposed)
        # An undrain waits for every replica, so the node that a rival did get to drain comes first.
        standby = in_standby(self.cluster.status()) if len(self.script.closing) > 1 else ()
        for command in sorted(self.script.closing, key=lambda each: each.words[-1] not in standby):
            self._finish(self._start([command]))

    def _start(self, commands: Sequence[Command]) -> list[WatchedRun]:
        started = [WatchedRun(self.cluster, each, n) for n, each in enumerate(commands, len(self.runs))]
        self.runs += started
        return started

    def _finish(self, runs: Sequence[WatchedRun]) -> None:
        for run in runs:
            run.over.wait(LONGEST_RUN + 30)

    def _is_time(self) -> bool:
        if all(run.over.is_set() for run in self.exposed):
            return True
        if self.draw.writes:
            return sum(len(run.writes()) for run in self.exposed) >= self.draw.writes
        return len(self.cluster.journal().select(since=self.exposed[0].began)) >= self.draw.entries

    def _strike(self, dc: str) -> None:
        fault, self.struck = self.draw.fault, time.time()
        if fault == "kill-tool":  # Of several, the one at work is the one that wrote last.
            run = max(self.exposed, key=lambda run: (not run.ended, max(run.writes(), default=0)))
            run.program.kill()
        elif fault == "rival":
            self.exposed += self._start([self.script.rival])
        elif fault == "kill-container":
            until(self._kill_replica, 60, "a replica to kill")
        elif fault == "stop-dc":
            self._stop(dc)
        else:
            self._cut_off(self._target())

    def _configuration(self) -> str:
        return self.cluster.ask("cibadmin", "--query", "--scope", "configuration")

    def _comes_to_rest(self) -> bool:
        def has_healed() -> bool:
            if self._is_whole():
                return True
            with contextlib.suppress(LabError):
                self._forget_killed_start()
            return False

        try:
            return until(has_healed, PATIENCE[self.draw.fault], every=0.5)
        except LabError:
            return False

    def evidence(self, *, settled: bool, aftermath: Aftermath | None = None) -> Evidence:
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
            rested=self.rested,
            change=self.script.change,
            aftermath=aftermath,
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

    def _forget_killed_start(self) -> None:
        """A kill inside the agent's start makes that start fail, which Pacemaker never tries again."""
        if self.draw.fault != "kill-container":
            return
        path = f"status/node_state[@uname='{self.victim}']//lrm_rsc_op[@operation='start'][@rc-code='1']"
        if any(
            int(each.attrib["last-rc-change"]) <= self.struck for each in self.cluster.cib().iterfind(path)
        ):
            self.cluster.ask("crm_resource", "--cleanup")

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
            last = {e.node: (e.action, e.result) for e in journal if e.action not in ("monitor", "reload")}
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
        if self.runs:
            (folder / "timeline.txt").write_text(timeline(self.evidence(settled=False), self.draw.fault))
        (folder / "crm_mon.txt").write_text(self.cluster.describe())
        for number, run in enumerate(self.runs):
            (folder / f"run-{number}-{run.words[0]}-{run.node}.txt").write_text(run.output)
        for node in NODES:
            with contextlib.suppress(LabError, OSError):
                log = self.cluster.path(node, "/var/log/pacemaker/pacemaker.log").read_bytes()
                (folder / f"pacemaker-{node}.log").write_bytes(log)
                cib = self.cluster.run(node, "cibadmin", "--query", timeout=10).stdout
                (folder / f"cib-{node}.xml").write_text(cib)
