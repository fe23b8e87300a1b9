"""One round of chaos: start the commands, strike, heal, recover, and gather the evidence."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import tostring

from lab.campaign import plays
from lab.campaign.draws import AILMENTS, FAULTS, POWER_OFF, Draw, Shape
from lab.campaign.evidence import ADDRESS, Aftermath, Evidence, Sighting, View
from lab.campaign.faults import Injector, set_pace
from lab.campaign.plays import Command
from lab.campaign.timeline import timeline
from lab.campaign.witness import LONGEST_RUN, WatchedRun, in_standby, unmanaged, watch, watch_address
from lab.cluster import Cluster, observers, services
from lab.cluster.config import PACEMAKER_LOG
from lab.cluster.rack import SUBNET
from lab.cluster.status import Status
from lab.host import LabError, until

# Seconds for everything to serve again. A dated edit lasts 22.
# Pacemaker waits 120 for an action that died with its container: the action's timeout, and cluster-delay.
PATIENCE = {**dict.fromkeys(FAULTS, 90.0), "kill-tool": 60.0, "kill-container": 150.0}
OBSERVERS_END = 30  # seconds
FLOATING_IP = f"{SUBNET}.204"

# The product's notes on replicas that have failed its checks.
REJECTIONS = (
    """//cluster_property_set[contains(*/@value,'"rejected":') and not(contains(*/@value,'"rejected":""'))]"""
)


def furnish(cluster: Cluster, shape: Shape, *, fencing: bool = False) -> None:
    if fencing:
        cluster.enable_fencing()
    set_pace(cluster, shape)
    cluster.add(shape.name)
    if shape.has_address:
        cluster.create(_address(shape))
        cluster.until(lambda: cluster.roles(ADDRESS), 60, "the address to start")
        cluster.settle()


def _address(shape: Shape) -> str:
    if shape.has_primary:
        return services.primarys_address(ADDRESS, FLOATING_IP, shape.name)
    colocation = (
        f'<rsc_colocation id="with-replica" rsc="{ADDRESS}" with-rsc="{shape.name}" score="INFINITY"/>'
    )
    return services.address(ADDRESS, FLOATING_IP, 10) + colocation


def sweep(cluster: Cluster, shape: Shape) -> None:
    """Once a round is judged, remove its failures, so that rounds stand alone."""
    if cluster.status().root.find("failures/failure") is not None:
        cluster.ask("crm_resource", "--cleanup")
    cluster.ask("cibadmin", "--delete-all", "--force", "--xpath", REJECTIONS)
    cluster.settle()
    cluster.wait_serving(shape.name, deadline=15)


class Round:
    def __init__(self, cluster: Cluster, draw: Draw) -> None:
        self.cluster, self.draw, self.shape = cluster, draw, draw.shape
        self.resource = cluster.resource(draw.shape.name)
        self.injector = Injector(cluster, draw)
        self.script = plays.script(draw, self.injector.target())
        self.runs: list[WatchedRun] = []
        self.exposed: list[WatchedRun] = []  # those under the fault, a rival included
        self.views: list[View] = []
        self.sightings: list[Sighting] = []
        self.rested = 0.0

    def play(self) -> list[Evidence]:
        """Return the evidence before `recover`, and at the end."""
        before = self._configuration()
        known = self._prepare_nodes()
        with contextlib.ExitStack() as watching:
            if self.draw.fault not in ("kill-tool", "rival", "slow-start"):
                self.views = watching.enter_context(watch(self.cluster, self.draw.node, self._healthy))
            if self.shape.has_address:
                self.sightings = watching.enter_context(watch_address(self.cluster, FLOATING_IP))
            self._suffer()
            first = self.evidence(settled=self._comes_to_rest(), status=self.cluster.status())
            self.rested = first.end if first.settled else 0.0
            self._finish(self._start([Command(self.draw.node, ("recover",))]))
            self._finish(self._start(self.script.again))
            settled = self._comes_to_rest()
        status = self.cluster.status()
        aftermath = Aftermath(before, self._configuration(), in_standby(status), self._observers_left(known))
        return [first, self.evidence(settled=settled, status=status, aftermath=aftermath)]

    def evidence(
        self, *, settled: bool, status: Status | None = None, aftermath: Aftermath | None = None
    ) -> Evidence:
        return Evidence(
            journal=self.cluster.journal(),
            units=self.shape.units,
            hosts=() if self.shape.members else self.cluster.nodes,
            runs=[run.record() for run in self.runs],
            end=time.time(),
            settled=settled,
            name=self.shape.name,
            has_primary=self.shape.has_primary,
            is_plain=self.shape.is_plain,
            lifetime=self.draw.lifetime,
            unmanaged=unmanaged(status) if status else frozenset(),
            views=list(self.views),
            has_address=self.shape.has_address,
            sightings=list(self.sightings),
            fencing=self.draw.deck.fencing,
            fault=self.draw.fault,
            victim=self.injector.victim,
            struck=self.injector.struck,
            reconnected=self.injector.reconnected,
            healed=self.injector.healed,
            had_no_spare=self.injector.had_no_spare,
            rested=self.rested,
            change=self.script.change,
            aftermath=aftermath,
        )

    def keep(self, folder: Path) -> None:
        """Save all that is needed to find out what went wrong."""
        folder.mkdir(parents=True, exist_ok=True)
        if self.runs:
            (folder / "timeline.txt").write_text(timeline(self.evidence(settled=False)))
        (folder / "crm_mon.txt").write_text(self.cluster.describe())
        for number, run in enumerate(self.runs):
            (folder / f"run-{number}-{run.words[0]}-{run.node}.txt").write_text(run.output)
        for node in self.cluster.nodes:
            with contextlib.suppress(LabError, OSError):
                log = self.cluster.path(node, PACEMAKER_LOG).read_bytes()
                (folder / f"pacemaker-{node}.log").write_bytes(log)
                cib = self.cluster.run(node, "cibadmin", "--query", timeout=10).stdout
                (folder / f"cib-{node}.xml").write_text(cib)

    def _prepare_nodes(self) -> frozenset[str]:
        """Give each node its files, and its observer or none. Return the attributes of earlier observers."""
        cluster, script = self.cluster, self.script
        for node in cluster.nodes:
            cluster.set_observer(node, on=node not in self.draw.unobserved)
            cluster.path(node, plays.MANIFEST).write_text(script.manifest)
            if script.edit:
                cluster.path(node, plays.FILE).write_text(cluster.ask("cibadmin", "--query"))
                cluster.run(node, *script.edit, env={"CIB_file": plays.FILE})
        return frozenset(name for node in cluster.nodes for name in observers.attribute_names(cluster, node))

    def _observers_left(self, known: frozenset[str]) -> Sequence[str]:
        with contextlib.suppress(LabError):
            until(
                lambda: not observers.traces(self.cluster, self.cluster.nodes, known), OBSERVERS_END, every=1
            )
            return ()
        return observers.traces(self.cluster, self.cluster.nodes, known)

    def _suffer(self) -> None:
        for command in self.script.opening:
            self._finish(self._start([command]))
        if self.draw.fault in AILMENTS:
            self.injector.infect()
            self.exposed = self._start(self.script.struck)
        else:
            dc = self.cluster.dc()
            self.exposed = self._start(self.script.struck)
            until(self._is_time, LONGEST_RUN + 30, "the moment to strike", every=0.05)
            time.sleep(self.draw.delay)
            self._strike(dc)
        self._finish(self.exposed)
        self.injector.cure()
        # An undrain waits for every replica, so the node that a rival did get to drain comes first.
        standby = in_standby(self.cluster.status()) if len(self.script.closing) > 1 else ()
        for command in sorted(self.script.closing, key=lambda command: command.words[-1] not in standby):
            self._finish(self._start([command]))

    def _start(self, commands: Sequence[Command]) -> list[WatchedRun]:
        numbered = enumerate(commands, len(self.runs))
        started = [WatchedRun(self.cluster, command, number) for number, command in numbered]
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
        fault, injector = self.draw.fault, self.injector
        at_work = max(self.exposed, key=lambda run: (not run.ended, max(run.writes(), default=0)))
        injector.struck = time.time()
        if fault == "kill-tool":
            at_work.program.kill()
        elif fault == POWER_OFF:
            injector.power_off(at_work.node, lambda: self.evidence(settled=False).has_service(time.time()))
        elif fault == "rival":
            self.exposed += self._start([self.script.rival])
        elif fault == "kill-container":
            injector.kill_replica()
        elif fault == "stop-dc":
            injector.stop(dc)
        else:
            injector.cut_off(injector.target())

    def _configuration(self) -> str:
        """Return <configuration>, with the transient attributes added, since a hold writes there too."""
        cib = self.cluster.cib()
        (configuration,) = cib.findall("configuration")
        configuration.extend(cib.findall("status/node_state/transient_attributes"))
        return tostring(configuration, encoding="unicode")

    def _comes_to_rest(self) -> bool:
        """Wait until all serves and is managed. Return whether all serves then."""

        def has_healed() -> bool:
            with contextlib.suppress(LabError):
                if self._is_whole() and not unmanaged(self.cluster.status()):
                    return True
                self.injector.nurse()
            return False

        try:
            return until(has_healed, PATIENCE[self.draw.fault], every=1)
        except LabError:
            return self._is_whole()

    def _healthy(self, status: Status) -> set[str]:
        all_primary = self.resource.promoted == self.resource.running
        roles = status.roles(self.shape.name)
        counts = Counter(host for host, role in roles if role == "Promoted" or not all_primary)
        return {host for host, count in counts.items() if count >= len(self.shape.units)} & status.online

    def _is_whole(self) -> bool:
        """Judge by the journal, since after a partition crm_mon can show an action as pending for good."""
        wanted = 1 if self.shape.members else len(self.cluster.nodes)

        def all_serve() -> bool:
            journal = self.cluster.journal()
            last = {e.node: (e.action, e.result) for e in journal if e.action not in ("monitor", "reload")}
            primaries = sum(outcome == ("promote", 0) for outcome in last.values())
            serving = {len(journal.serving(unit)) for unit in self.shape.units}
            return serving == {wanted} and primaries == self.resource.promoted

        with contextlib.suppress(LabError):
            if all_serve() and self.cluster.status().online.issuperset(self.cluster.nodes):
                self.cluster.settle(5)
                return all_serve()
        return False
