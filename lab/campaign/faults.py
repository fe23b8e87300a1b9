"""Does a round's fault to the cluster, and heals it as an operator would."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from lab.campaign.draws import AILMENTS, Draw, Shape
from lab.cluster import Cluster
from lab.cluster.node import Node
from lab.host import LabError, until

SLOW_START = 8  # seconds: longer than a replica is watched for its own sake
PLAIN_PORT = 8080


def set_pace(cluster: Cluster, shape: Shape) -> None:
    """Give the service its usual behaviour, whatever it had.

    With instant actions, two replicas that were wrongly ordered down together might still not overlap.
    """
    cluster.clear_faults()
    for unit in shape.units:
        cluster.fault(unit, stop=0.3)
        if not shape.is_plain:  # Pacemaker does not wait for what is in a plain container
            cluster.fault(unit, start=0.5, promote=0.3)
    if shape.is_plain:
        for node in cluster.nodes:
            _fault_file(cluster, node, f"{shape.name}.port").write_text(f"{PLAIN_PORT}\n")


def clean_up(cluster: Cluster) -> None:
    """Remove every failure, if there is one."""
    attributes = cluster.cib().iterfind("status/node_state/transient_attributes//nvpair")
    if any(attribute.attrib["name"].startswith("fail-count-") for attribute in attributes):
        cluster.ask("crm_resource", "--cleanup")


def lab_folder(cluster: Cluster, node: str) -> Path:
    """Return the node's /var/lib/lab, by a path that also holds while the node is off."""
    return Node(cluster.rack, cluster.release, node).lab


def _fault_file(cluster: Cluster, node: str, name: str) -> Path:
    return lab_folder(cluster, node) / "faults" / name


class Injector:
    def __init__(self, cluster: Cluster, draw: Draw) -> None:
        self.cluster, self.draw, self.shape = cluster, draw, draw.shape
        self.victim: str | None = None
        self.struck = 0.0
        self.reconnected = 0.0  # for a victim that was cut off
        self.healed = 0.0  # when the ailment was cured, or the node was back
        self.had_no_spare = False  # when the victim left the cluster, every other node was in standby
        self._refreshed = 0.0

    def target(self) -> str:
        """Return the node to hit. For a group it is where that was last seen."""
        if self.shape.members:
            return self.cluster.journal().select(self.shape.members[-1])[-1].node
        return self.draw.target

    # Ailments

    def infect(self) -> None:
        """Give the service its ailment, which shows at its next start."""
        node, unit = self.target(), self.shape.units[-1]
        if self.shape.members and self.draw.play == "drain":  # the node that it will move to
            node = next(name for name in self.cluster.nodes if name != node)
        self.struck = time.time()
        if self.draw.fault == "slow-start" and self.draw.play == "switchover":
            self.cluster.fault(unit, promote=SLOW_START)
        elif self.draw.fault == "slow-start":
            self.cluster.fault(unit, None if self.shape.is_plain else node, start=SLOW_START)
        elif self.draw.fault == "dies-late":
            self.victim = node
            _fault_file(self.cluster, node, f"{unit}.dies_after").write_text(f"{self.draw.lifetime}\n")
        else:
            self.victim = node
            _fault_file(self.cluster, node, f"{unit}.start").write_text("not-configured\n")

    def cure(self) -> None:
        """End an ailment, and clean up the failures that it has caused."""
        if self.draw.fault not in AILMENTS:
            return
        self.healed = time.time()
        set_pace(self.cluster, self.shape)
        clean_up(self.cluster)

    # Blows

    def kill_replica(self) -> None:
        until(self._kill_replica, 60, "a replica to kill")
        self.healed = time.time()

    def stop(self, node: str) -> None:
        self.victim = node
        self.cluster.stop_node(node, deadline=120)
        self._look_for_spare(node)
        time.sleep(self.draw.hold)
        if self._is_on(node):
            self.cluster.start_node(node)
        self.healed = time.time()

    def cut_off(self, node: str) -> None:
        self.victim = node
        # Each of two nodes fences the other. A real pair has a delay that decides that race.
        delay = _fault_file(self.cluster, node, "fence.delay")
        delay.write_text("30\n")
        self.cluster.cut_off(node)
        self._await_loss(node)
        self._look_for_spare(node)
        delay.unlink()
        time.sleep(self.draw.hold)
        self.reconnected = time.time()
        if self._is_on(node):
            self.cluster.reconnect(node)
        else:
            self.cluster.boot_node(node)
        self.healed = time.time()

    def power_off(self, node: str, has_failed_over: Callable[[], bool]) -> None:
        """Cut the node's power, and keep it off until the others have had their time to take over."""
        self.victim = node
        self.cluster.kill_node(node)
        self._await_loss(node)
        self._look_for_spare(node)
        with contextlib.suppress(LabError):  # the judge finds how long it has taken
            until(lambda: self.had_no_spare or has_failed_over(), 60, every=0.5)
        self.cluster.boot_node(node)
        self.healed = time.time()

    # What an operator does for a cluster that does not heal

    def nurse(self) -> None:
        for node in self.cluster.nodes:
            if not self._is_on(node):
                self.cluster.boot_node(node)
        if self.draw.fault == "kill-container":
            self._forget_killed_start()
        if self.shape.is_plain and self.victim:
            self._report_dead_container(self.victim)

    def _forget_killed_start(self) -> None:
        """Clean up a start that the kill has made fail, since Pacemaker never tries one again."""
        path = f"status/node_state[@uname='{self.victim}']//lrm_rsc_op[@operation='start'][@rc-code='1']"
        starts = self.cluster.cib().iterfind(path)
        if any(int(start.attrib["last-rc-change"]) <= self.struck for start in starts):
            self.cluster.ask("crm_resource", "--cleanup")

    def _report_dead_container(self, node: str) -> None:
        """Have Pacemaker probe a plain container that has died, which saves a minute until its monitor."""
        last = self.cluster.journal().select(self.shape.name, node=node)[-1]
        if last.serving or last.phase != "end" or last.action == "stop" or last.time < self._refreshed:
            return
        started = f"resources/bundle/replica/resource[@role='Started']/node[@name='{node}']/.."
        container = self.cluster.status().root.find(started)
        if container is not None:
            self._refreshed = time.time()
            name = container.attrib["id"]
            self.cluster.ask("crm_resource", "--refresh", "--force", "--resource", name, "--node", node)

    def _kill_replica(self) -> bool:
        """Kill its container, or outside a bundle the service itself. Return False if none runs now."""
        name, unit = self.shape.name, self.shape.units[-1]
        node = self.target()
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

    def _await_loss(self, node: str) -> None:
        """Wait until the others have missed the node, and have fenced it if they can."""

        def is_given_up() -> bool:
            with contextlib.suppress(LabError):
                status = self.cluster.status()
                lost = status.root.find(f"nodes/node[@name='{node}'][@online='false'][@unclean='false']")
                return status.dc is not None and lost is not None
            return False

        until(is_given_up, 90, f"the others to give up on {node}", every=1)

    def _look_for_spare(self, victim: str) -> None:
        nodes = self.cluster.status().root.iterfind("nodes/node[@type='member'][@standby='false']")
        self.had_no_spare = all(node.get("name") == victim for node in nodes)

    def _is_on(self, node: str) -> bool:
        return Node(self.cluster.rack, self.cluster.release, node).on
