"""A node that boots systemd as PID 1, runs the cluster as units, and can reboot by itself."""

from __future__ import annotations

import contextlib
import os
import secrets
import shlex
import socket
import stat
import sys

from lab import rootfs
from lab.cluster import config
from lab.cluster.node import Node
from lab.cluster.process import Init
from lab.cluster.rack import DISKS
from lab.host import FILES, LabError, until

UNITS = "etc/systemd/system"
# The lab has only the daemon of Debian's pacemaker-remote.
REMOTE_UNIT = """\
[Unit]
Description=Pacemaker Remote executor daemon
After=dbus.service resource-agents-deps.target
Wants=dbus.service resource-agents-deps.target

[Service]
ExecStart=/usr/sbin/pacemaker-remoted
KillMode=process
TimeoutStopSec=30min

[Install]
WantedBy=multi-user.target
"""


class SystemdNode(Node):
    namespaces = (*Node.namespaces, "--cgroup")

    @property
    def in_service(self) -> bool:
        """A reboot stops and starts Pacemaker without the lab, so this goes by what systemd says."""
        init = Init.read(self.lab / "init")
        return init is not None and os.path.lexists(
            init.root / "run/systemd/units/invocation:pacemaker.service"
        )

    def install(self, members: list[str], authkey: str) -> None:
        """Write a new disk, on which no service that Debian's packages enable starts at boot."""
        super().install(members, authkey)
        root = rootfs.systemd(self.release)
        for link in root.glob(f"{UNITS}/*.target.wants/*"):
            whiteout = self.disk / "upper" / link.relative_to(root)
            whiteout.parent.mkdir(parents=True, exist_ok=True)
            os.mknod(whiteout, stat.S_IFCHR, os.makedev(0, 0))
        texts = {
            "etc/machine-id": f"{secrets.token_hex(16)}\n",
            f"{UNITS}/pacemaker_remote.service": REMOTE_UNIT,
        }
        self._write(texts, {"usr/local/bin/lab-unit": (FILES / "lab-unit").read_bytes()})

    def power_on(self) -> None:
        """Boot until systemd has started what is enabled."""
        if self._supply():
            raise LabError(f"{self.name} is already on")
        self._write_network()
        boot = self._boot(rootfs.systemd(self.release), "systemd")
        where = (self.name, DISKS / self.name, self.rack.cgroup / self.name)
        supply = [sys.executable, "-I", "-S", FILES / "power.py", *where]
        unshare = ("unshare", "--mount", "--uts", "--ipc", "--pid", "--cgroup", "--fork")
        command = shlex.join(map(str, ["unshare", "--net", *supply, *unshare, *boot]))
        self.rack.launch("sh", "-c", f"exec {command} >{DISKS / self.name}/boot.log 2>&1")
        holder = self._await(self._supply, 30)
        self.rack.unplug(self.name)
        self.rack.plug(self.name, holder.pid)
        self._await(self._booted, 120)

    def power_off(self) -> None:
        supply = self._supply()
        if supply:
            with socket.socket(socket.AF_UNIX) as switch, contextlib.suppress(ConnectionError):
                switch.connect(str(self.rack.disks / "power" / self.name))
            until(lambda: not supply.alive, 90, f"{self.name} to lose power", every=0.02)

    def reboot(self, deadline: float) -> None:
        before = self.init
        # The shutdown may kill systemctl before it has returned.
        self.run("systemctl", "reboot", check=False)
        until(lambda: not before.alive, deadline, f"{self.name} to shut down")
        self._await(self._booted, 120)

    def _supply(self) -> Init | None:
        return Init.read(self.disk / "supply")

    def _booted(self) -> bool:
        if not self.on:
            return False
        state = self.run("systemctl", "is-system-running", "--wait", check=False).stdout
        return state.strip() in ("running", "degraded")

    def syslog(self) -> str:
        return self.run("journalctl", "--no-pager", "--quiet").stdout

    def _cluster_units(self) -> list[str]:
        if self.name.startswith("remote-"):
            return ["pacemaker_remote"]
        device = ["corosync-qdevice"] if "device {" in self.path(config.COROSYNC).read_text() else []
        return ["corosync", *device, "pacemaker"]

    def enable_cluster(self) -> None:
        self.run("systemctl", "add-wants", "multi-user.target", *self._cluster_units())

    def start_cluster(self) -> None:
        self.run("systemctl", "start", *self._cluster_units())

    def stop_cluster(self, deadline: float) -> None:
        self.run("systemctl", "stop", *self._cluster_units(), timeout=deadline)
