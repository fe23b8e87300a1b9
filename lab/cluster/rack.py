"""What holds a cluster's nodes: their network switch, their disks and their power.

A rack is one process, first in a PID namespace that contains all the nodes. The switch is a bridge in its
network namespace, with no route out, and the disks are a tmpfs in its mount namespace. So when that process
ends, for whatever reason, the kernel takes away the whole cluster.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from lab.cluster import cgroups
from lab.cluster.process import Init
from lab.host import FILES, SYSTEM_PATH, LabError, call, until

REGISTRY = Path("/run/pcmk-restart-lab")
DISKS = REGISTRY / "disks"
SUBNET = "192.0.2"


@contextlib.contextmanager
def _registry() -> Iterator[None]:
    DISKS.mkdir(parents=True, exist_ok=True)
    with (REGISTRY / "lock").open("w") as lock:
        # Each holder is bounded by its own deadlines.
        fcntl.flock(lock, fcntl.LOCK_EX)
        for record in REGISTRY.glob("*.rack"):
            if not Init.read(record):
                record.unlink()
        for record in REGISTRY.glob("*.cgroup"):
            if not record.with_suffix(".rack").exists():
                cgroups.release(record)
        yield


def names() -> list[str]:
    """The clusters that are up."""
    with _registry():
        return sorted(record.stem for record in REGISTRY.glob("*.rack"))


class Rack:
    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
            raise LabError(f"{name!r} cannot name a cluster: use letters, digits, '.', '_' and '-'")
        self.name = name
        self._record = REGISTRY / f"{name}.rack"
        self._lifeline: int | None = None

    @property
    def up(self) -> bool:
        return Init.read(self._record) is not None

    @property
    def init(self) -> Init:
        init = Init.read(self._record)
        if not init:
            raise LabError(f"cluster {self.name} is not up: run lab/lab up --name {self.name}")
        return init

    @property
    def disks(self) -> Path:
        """DISKS as the rack sees it, for use from outside."""
        return self.init.root / DISKS.relative_to("/")

    @property
    def cgroup(self) -> Path:
        """The parent of the cgroups of nodes that boot systemd."""
        with _registry():
            return cgroups.claim(self._record.with_suffix(".cgroup"))

    def start(self, *, detach: bool) -> None:
        """Unless detached, the rack ends when this process does, even by SIGKILL."""
        with _registry():
            if self.up:
                raise LabError(f"cluster {self.name} is already up: run lab/lab down --name {self.name}")
            reader, self._lifeline = os.pipe()
            unshare = ["setsid", "--fork", "unshare", "--mount", "--net", "--pid", "--fork"]
            rack = [str(FILES / "rack"), str(self._record), str(DISKS), f"{SUBNET}.1/24"]
            try:
                subprocess.run(
                    [*unshare, *rack, "detached" if detach else "tied"],
                    stdin=reader,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={"PATH": SYSTEM_PATH},
                    cwd="/",
                    check=True,
                    timeout=30,
                )
            finally:
                os.close(reader)
            until(lambda: self.up, 30, "a bridge and a tmpfs in new namespaces", every=0.02)

    def stop(self) -> None:
        init = Init.read(self._record)
        if init:
            init.kill()
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None
        names()

    def on_network(self, *argv: str) -> list[str]:
        """The command line that runs a program of the host on the cluster's network."""
        return ["nsenter", f"--target={self.init.pid}", "--net", "--", *argv]

    def launch(self, *argv: str | Path) -> None:
        """Start a process that lives as long as the rack does."""
        inside = ("nsenter", f"--target={self.init.pid}", "--mount", "--net", "--pid", "--")
        call(*inside, "env", "-i", "--default-signal", f"PATH={SYSTEM_PATH}", "setsid", "--fork", *argv)

    def plug(self, port: str, pid: int) -> None:
        """Give the network namespace of `pid` an eth0."""
        self._link("add", port, "up", "master", "switch", "type", "veth", "peer", "eth0", "netns", str(pid))

    def unplug(self, port: str) -> None:
        # The kernel removes a dead node's port too, but in its own time.
        with contextlib.suppress(LabError):
            self._link("delete", port)

    def forward(self, port: str, *, on: bool) -> None:
        """The node keeps its carrier and its address either way: its packets just go nowhere."""
        self._link("set", port, *(("master", "switch") if on else ("nomaster",)))

    def _link(self, *argv: str) -> None:
        call(*self.on_network("ip", "link", *argv))
