"""A real Corosync and Pacemaker cluster, and what tests can do to it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import secrets
import subprocess
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, TypeVar, Union
from xml.etree.ElementTree import Element, fromstring, tostring

from lab import host, rootfs
from lab.cluster import config, image, network, previous, resources, shared_disks, units
from lab.cluster.definitions import Resource
from lab.cluster.journal import Journal
from lab.cluster.node import LAB, OBSERVER_SOURCE, Node
from lab.cluster.process import Program
from lab.cluster.rack import Rack
from lab.cluster.status import Status
from lab.cluster.systemd import SystemdNode
from lab.host import LabError

T = TypeVar("T")
Fault = Union[Literal["fail"], float, None]

SECTIONS = {
    **dict.fromkeys(("primitive", "group", "clone", "bundle", "template"), "resources"),
    **dict.fromkeys(("rsc_location", "rsc_colocation", "rsc_order", "rsc_ticket"), "constraints"),
    "cluster_property_set": "crm_config",
}


class Cluster:
    """Used in `with`, it comes up and goes down. One from `attach` is left as it is."""

    def __init__(
        self,
        name: str = "lab",
        release: str = rootfs.DEFAULT_RELEASE,
        nodes: int = 3,
        *,
        systemd: bool = False,
    ) -> None:
        if not 1 <= nodes <= config.MOST_NODES:
            raise LabError(f"a cluster has from 1 to {config.MOST_NODES} nodes")
        self.name, self.release = name, release
        self.nodes = [f"node-{number}" for number in range(nodes)]
        self.rack = Rack(name)
        self._attached = False
        self._first_with_systemd = systemd

    @classmethod
    def attach(cls, name: str) -> Cluster:
        cluster = cls(name, **json.loads((Rack(name).disks / "cluster.json").read_text()))
        cluster._attached = True
        return cluster

    def __enter__(self) -> Cluster:
        if not self._attached:
            self.up()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._attached:
            self.down()

    # Life of the cluster

    @property
    def systemd(self) -> bool:
        """Whether the nodes boot systemd."""
        return (self.rack.disks / "systemd").exists()

    def up(self, *, detach: bool = False) -> None:
        """Bring up an empty cluster. Unless detached, it cannot outlive this process."""
        obstacle = host.obstacle()
        if obstacle:
            raise LabError(obstacle)
        rootfs.venv(self.release)
        self.rack.start(detach=detach)
        try:
            description = {"release": self.release, "nodes": len(self.nodes)}
            (self.rack.disks / "cluster.json").write_text(json.dumps(description))
            (self.rack.disks / "authkey").write_text(secrets.token_hex(128))
            (self.rack.disks / "power").mkdir()
            self.reset(systemd=self._first_with_systemd)
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        try:
            if self.rack.up:
                self._each(lambda node: node.power_off(), self._installed())
        finally:
            self.rack.stop()

    def reset(self, *, systemd: bool | None = None) -> None:
        """Replace every node by a new one. That is as quick as stopping resources, and misses nothing.

        The new nodes are of the same kind as the old, unless `systemd` says otherwise.
        """
        systemd = self.systemd if systemd is None else systemd
        if systemd:
            rootfs.systemd(self.release)  # A release without it is refused while the nodes still run.
        self._each(Node.erase, self._installed())
        for setting in ("systemd", "firewall"):
            (self.rack.disks / setting).unlink(missing_ok=True)
        if systemd:
            (self.rack.disks / "systemd").touch()
            shared_disks.renew(self.rack)
        self._each(self._commission, self.nodes)
        self._await_online(self.nodes)

    def _commission(self, node: Node) -> None:
        node.install(self.nodes, (self.rack.disks / "authkey").read_text())
        node.power_on()
        if node.name in self.nodes:
            node.seed_cib()
        else:
            node.path("/etc/corosync/corosync.conf").unlink()
        if OBSERVER_SOURCE.exists():
            node.set_observer(on=True)
        node.enable_cluster()
        node.start_cluster()
        node.load_image("v1", image.NAME)

    def _installed(self) -> list[str]:
        return sorted(folder.parent.name for folder in self.rack.disks.glob("*-*/lab"))

    def _each(self, action: Callable[[Node], T], names: Iterable[str]) -> list[T]:
        with ThreadPoolExecutor(config.MOST_NODES) as pool:
            return list(pool.map(action, map(self._machine, names)))

    def _machine(self, name: str) -> Node:
        kind = SystemdNode if self.systemd and name != config.ARBITER else Node
        return kind(self.rack, self.release, name)

    def _node(self, name: str) -> Node:
        node = self._machine(name)
        if name not in self._installed():
            raise LabError(f"cluster {self.name} has no {name}, only {', '.join(self._installed())}")
        return node

    def _chosen(self, name: str | None) -> list[Node]:
        return [self._node(each) for each in ([name] if name else self._installed())]

    # Programs and files

    def run(
        self,
        node: str,
        *argv: str,
        check: bool = True,
        input: str = "",
        timeout: float = 120,
        env: Mapping[str, str] | None = None,
        cwd: str = "/",
    ) -> subprocess.CompletedProcess[str]:
        return self._node(node).run(*argv, check=check, input=input, timeout=timeout, env=env, cwd=cwd)

    def spawn(self, node: str, *argv: str, **options: Any) -> Program:
        """A Popen with text pipes, whose signals reach the program itself. Options are Popen's."""
        return self._node(node).spawn(*argv, **options)

    def command(
        self, node: str, *argv: str, env: Mapping[str, str] | None = None, cwd: str = "/"
    ) -> list[str]:
        """The command line that, on the host, runs a program in a node."""
        return self._node(node).command(*argv, env=env, cwd=cwd)

    def path(self, node: str, path: str) -> Path:
        """A node's file as seen from outside, until that node loses power."""
        return self._node(node).path(path)

    def address(self, node: str) -> str:
        return config.address(node)

    def syslog(self, node: str) -> str:
        return self._node(node).syslog()

    def agents_errors(self) -> list[str]:
        """The lines in which agents have complained. Pacemaker keeps only an action's last exit reason."""
        logs = (self.path(node, config.PACEMAKER_LOG) for node in self.nodes if self._node(node).on)
        lines = (
            line for log in logs if log.exists() for line in log.read_text(errors="replace").splitlines()
        )
        return [line for line in lines if "ocf-exit-reason:" in line]

    # Looking

    def until(self, predicate: Callable[[], T | None], deadline: float = 60, what: str = "") -> T:
        """The predicate's first true value within `deadline` seconds. The error shows crm_mon's view."""
        try:
            return host.until(predicate, deadline, what)
        except LabError as error:
            raise LabError(f"{error}\n{self.describe()}") from None

    def describe(self) -> str:
        try:
            return self.ask("crm_mon", "--one-shot", "--inactive", "--failcounts")
        except LabError as error:
            return str(error)

    def ask(self, *argv: str, input: str = "") -> str:
        """Run a Pacemaker tool on the first node that is running and connected, and return its output."""
        nodes = [node for node in map(self._node, self.nodes) if node.in_service]
        if nodes:
            first = min(nodes, key=lambda node: (node.lab / "cut-off").exists())
            return first.run(*argv, input=input).stdout
        raise LabError(f"no node of {self.name} runs Pacemaker")

    def cib(self) -> Element:
        return fromstring(self.ask("cibadmin", "--query"))

    def status(self) -> Status:
        return Status(self.ask("crm_mon", "--output-as=xml", "--inactive"))

    def roles(self, resource: str) -> dict[str, str]:
        """Started, Promoted or Unpromoted, for each host with a healthy replica."""
        return dict(self.status().roles(resource))

    def dc(self) -> str:
        return self.until(self._elected, 60, "a DC with quorum")

    def _elected(self) -> str | None:
        """By the controller, since after a partition crm_mon can go on naming the DC that lost."""
        with contextlib.suppress(LabError):
            if named := self.status().dc:
                said = self.run(named, "crmadmin", "--dc_lookup", timeout=10).stdout
                return next((node for node in self.nodes if node in said.split()), None)
        return None

    def settle(self, deadline: float = 120) -> None:
        """Wait until Pacemaker has nothing left to do."""

        def idle() -> bool:
            with contextlib.suppress(LabError):
                if dc := self._elected():
                    state = self.run(dc, "crmadmin", "--status", dc, timeout=10)
                    return "S_IDLE" in state.stdout + state.stderr
            return False

        self.until(idle, deadline, "Pacemaker to be idle")

    def _await_online(self, nodes: list[str]) -> None:
        def online() -> bool:
            with contextlib.suppress(LabError):
                views = [Status(self.run(node, "crm_mon", "--output-as=xml").stdout) for node in nodes]
                return all(view.root.find("summary/current_dc[@name]") is not None for view in views) and all(
                    view.online.issuperset(nodes) for view in views
                )
            return False

        self.until(online, 120, f"{', '.join(nodes)} to join")

    # Resources

    def resource(self, kind: str, name: str | None = None) -> Resource:
        """An entry of the catalogue for this cluster, optionally under another name."""
        if kind not in resources.CATALOGUE:
            raise LabError(f"the catalogue has no {kind}, only {', '.join(resources.CATALOGUE)}")
        resource = resources.CATALOGUE[kind](name or kind, self.nodes)
        return dataclasses.replace(resource, xml=self._spelled(resource.xml))

    def _spelled(self, xml: str) -> str:
        """With the name that this release has for the promoted role."""
        return xml.replace('role="Promoted"', 'role="Master"') if self.release == "bullseye" else xml

    def add(self, *wanted: str | Resource, wait: bool = True) -> None:
        """Create resources, by their names in the catalogue or from `resource`, and wait until they serve."""
        chosen = [self.resource(each) if isinstance(each, str) else each for each in wanted]
        for resource in chosen:
            self._provide(resource)
            if resource.prepare:
                for node in self.nodes:
                    self.run(node, "sh", "-ec", resource.prepare)
        self.create("".join(resource.xml for resource in chosen))
        if wait:
            self.wait_serving(*chosen)
            for resource in chosen:
                if resource.finish:
                    self.ask("sh", "-ec", resource.finish)

    def _provide(self, resource: Resource) -> None:
        """Give the nodes the packages that a resource needs."""
        missing = set(resource.packages).difference(rootfs.packages(self.release))
        if self.systemd:
            if missing.difference(rootfs.systemd_packages(self.release)):
                raise LabError(f"the lab does not have {resource.name} on nodes that boot systemd")
            return
        if units.SYSTEMD in missing:
            raise LabError(f"{resource.name} needs nodes that boot systemd: run lab/lab up --systemd")
        if not missing or self._node(self.nodes[0]).heavy:
            return
        if not missing.issubset(rootfs.heavy_packages(self.release)):
            raise host.MissingPackagesError(f"the lab does not have {resource.name} on {self.release}")
        if self.cib().find("configuration/resources/*") is not None:
            raise LabError(f"{resource.name} reboots the nodes to get its packages: add it before the others")
        rootfs.heavy(self.release)
        self._each(Node.reboot_heavy, self.nodes)
        self._each(Node.start_cluster, self.nodes)
        self._await_online(self.nodes)

    def wait_serving(self, *wanted: str | Resource, deadline: float = 300) -> None:
        chosen = [self.resource(each) if isinstance(each, str) else each for each in wanted]

        def serves(status: Status, resource: Resource) -> bool:
            roles = [role for _, role in status.roles(resource.name)]
            return len(roles) >= resource.running and roles.count("Promoted") == resource.promoted

        def all_serve() -> bool:
            status = self.status()
            return all(serves(status, resource) for resource in chosen)

        def all_ready() -> bool:
            with contextlib.suppress(LabError):
                for script in filter(None, (resource.ready for resource in chosen)):
                    self.ask("sh", "-ec", script)
                return True
            return False

        names = ", ".join(resource.name for resource in chosen)
        self.until(lambda: all_serve() and all_ready(), deadline, f"{names} to serve")
        self.settle()

    def create(self, xml: str) -> None:
        """Add resources, constraints or property sets to the CIB, all in one write and without waiting."""
        configuration = Element("configuration")
        for element in fromstring(f"<all>{self._spelled(xml)}</all>"):
            if element.tag in SECTIONS:
                section = Element(SECTIONS[element.tag])
                section.append(element)
                element = section
            existing = configuration.find(element.tag)
            if existing is None:
                configuration.append(element)
            else:
                existing.extend(element)
        merge = ("cibadmin", "--modify", "--allow-create", "--scope", "configuration", "--xml-pipe")
        self.ask(*merge, input=tostring(configuration, "unicode"))

    def remove(self, *names: str) -> None:
        """Stop top-level resources, then delete them, their history and the constraints that name them."""
        for name in names:
            self.ask("crm_resource", "--resource", name, "--meta", "-p", "target-role", "-v", "Stopped")
        self.until(lambda: not any(map(self.status().roles, names)), 300, f"{', '.join(names)} to stop")
        self.settle()
        cib = self.cib()
        for name in names:
            top = cib.findall(f"configuration/resources/*[@id='{name}']")[0]
            ids = {element.get("id") for element in top.iter()}
            for constraint in cib.iterfind("configuration/constraints/*"):
                if any(ids.intersection(element.attrib.values()) for element in constraint.iter()):
                    self._delete(constraint)
            self.ask("crm_resource", "--cleanup", "--resource", name)
            self._delete(top)
        self.settle()

    def _delete(self, element: Element) -> None:
        bare = tostring(Element(element.tag, id=element.attrib["id"]), "unicode")
        self.ask("cibadmin", "--delete", "--xml-text", bare)

    # The test services

    def journal(self) -> Journal:
        return Journal.read(node.lab / "journal" for node in self._chosen(None))

    def fault(
        self,
        resource: str,
        node: str | None = None,
        *,
        start: Fault = None,
        promote: Fault = None,
        demote: Fault = None,
        stop: Fault = None,
        monitor: Literal["fail"] | None = None,
        score: int | str | None = None,
        exit_after: float | None = None,
        dies_after: float | None = None,
    ) -> None:
        """Make actions fail or take so many seconds, on one node or on all, until `clear_faults`.

        A monitor fails once. A promotion score applies at once. Containers that start from now on exit
        after `exit_after` seconds. A test service that starts from now on dies after `dies_after` seconds,
        unless the fault has been cleared by then.
        """
        actions = {"start": start, "promote": promote, "demote": demote, "stop": stop, "monitor": monitor}
        lifetimes = {"exit_after": exit_after, "dies_after": dies_after}
        for each in self._chosen(node):
            for name, value in {**actions, "score": score, **lifetimes}.items():
                if value is not None:
                    text = f"{value:g}" if isinstance(value, float) else str(value)
                    (each.lab / "faults" / f"{resource}.{name}").write_text(f"{text}\n")
            if score is not None:
                self._set_score(each, resource, str(score))

    def clear_faults(self) -> None:
        for node in self._chosen(None):
            for file in (node.lab / "faults").iterdir():
                file.unlink(missing_ok=True)
                if file.suffix == ".score":
                    self._set_score(node, file.stem, None)

    def _set_score(self, node: Node, resource: str, score: str | None) -> None:
        record = node.lab / "scores" / resource
        if node.on and record.exists():
            usual, *where = record.read_text().split()
            node.run("crm_attribute", *where, "--update", score or usual)

    def configure(self, resource: str, node: str | None, text: str) -> str:
        """Write the config file that the journal records at each start. Returns its path in the node."""
        for each in self._chosen(node):
            (each.lab / "config" / f"{resource}.conf").write_text(text)
        return f"{LAB}/config/{resource}.conf"

    # podman

    def load_image(self, variant: str, node: str | None = None, *, tag: str = image.NAME) -> str:
        """Point a tag at a variant of the image, and return its ID. The original variant is v1."""
        (identity,) = {each.load_image(variant, tag) for each in self._chosen(node)}
        return identity

    def podman_socket(self, node: str | None = None, *, on: bool = True) -> None:
        """Switch podman's API socket, which is off on a new node."""
        for each in self._chosen(node):
            each.podman_socket(on=on)

    # Trouble

    def stop_node(self, node: str, deadline: float = 300) -> None:
        """Stop Pacemaker and Corosync cleanly. The node stays on."""
        self._node(node).stop_cluster(deadline)
        (self._node(node).lab / "stopped").touch()

    def start_node(self, node: str, *, wait: bool = True) -> None:
        self._node(node).start_cluster()
        (self._node(node).lab / "stopped").unlink(missing_ok=True)
        if wait:
            self._await_online([node])

    def kill_node(self, node: str) -> None:
        """Cut its power. The others take several seconds to notice."""
        self._node(node).power_off()

    def boot_node(self, node: str, *, wait: bool = True) -> None:
        """Power it on, with its disk as it was, and start the cluster on it."""
        self._node(node).power_on()
        (self._node(node).lab / "cut-off").unlink(missing_ok=True)
        self.start_node(node, wait=wait)

    def reboot_node(self, node: str, deadline: float = 300) -> None:
        """Run `systemctl reboot`, and wait until the node has booted and joined by itself."""
        machine = self._node(node)
        if not isinstance(machine, SystemdNode):
            raise LabError(f"{node} does not boot systemd, so it cannot reboot by itself")
        machine.reboot(deadline)
        self._await_online([node])

    def upgrade_node(self, node: str, release: str) -> None:
        """Give it another Debian release, and so another Pacemaker, and wait until it has joined again."""
        self._node(node).upgrade(release)
        self.start_node(node)

    def firewall(self, ports: Iterable[int], *, reject: bool = False) -> None:
        """Drop or reject TCP to these ports between nodes. It replaces the last call, and survives boots."""
        (self.rack.disks / "firewall").write_text(network.firewall(ports, reject=reject))
        self._each(Node.apply_firewall, self._installed())

    def cut_off(self, node: str) -> None:
        """Drop all its traffic. The others take several seconds to notice."""
        (self._node(node).lab / "cut-off").touch()
        self.rack.forward(node, on=False)

    def reconnect(self, node: str, *, wait: bool = True) -> None:
        self.rack.forward(node, on=True)
        if wait:
            self.until(lambda: node in self.status().online, 120, f"{node} to be back")
            self._await_online([node])
        (self._node(node).lab / "cut-off").unlink(missing_ok=True)

    # Extras

    def install_release(self) -> str:
        """Put the previous release on every node, beside the checkout's. Returns its command."""
        archive = previous.archive()
        self._each(lambda node: previous.install(node, archive), self._installed())
        return previous.COMMAND

    def set_observer(self, node: str | None = None, on: bool = True) -> None:
        """Install or delete the product's observer agent, on one node or on all. A new node has it."""
        for each in self._chosen(node):
            each.set_observer(on=on)

    def add_remote(self) -> str:
        """Add a Pacemaker Remote node, and return its name: remote-0, remote-1..."""
        remotes = [name for name in self._installed() if name.startswith("remote-")]
        name = f"remote-{len(remotes)}"
        self._each(self._commission, [name])
        self.add(resources.remote(name))
        return name

    def set_voting(self, voting: config.Voting) -> None:
        """Restart the whole cluster under other rules of quorum. A quorum device gets the machine ARBITER."""
        if voting.device and "corosync-qnetd" not in rootfs.packages(self.release):
            raise LabError(f"a quorum device runs only on {rootfs.DEFAULT_RELEASE}, not on {self.release}")
        if voting.device and config.ARBITER not in self._installed():
            self._each(self._commission, [config.ARBITER])
        self._each(lambda node: node.stop_cluster(120), self.nodes)
        for node in self.nodes:
            self.path(node, config.COROSYNC).write_text(config.corosync(self.name, self.nodes, voting))
        self._each(lambda node: node.enable_cluster(), self.nodes)
        self._each(lambda node: node.start_cluster(), self.nodes)
        self._await_online(self.nodes)
        if voting.device:
            self.until(self.device_votes, 60, "the quorum device to vote")
        self.settle()

    def device_votes(self) -> bool:
        """Whether every node has the vote of the quorum device."""
        listing = self.run(self.nodes[0], "corosync-quorumtool", "-s", check=False).stdout
        return listing.count("A,V,") == len(self.nodes)

    def enable_fencing(self) -> None:
        """Add the device `fence`. A node that it fences stays off until `boot_node`."""
        self.add(resources.fence_device())
        self.ask("crm_attribute", "--name", "stonith-enabled", "--update", "true")
        self.settle()
