"""The power supply of a node that boots systemd: it boots the node again when that reboots.

usage: power.py NAME DISK CGROUP BOOT-COMMAND...

It runs outside the node's PID namespace, holds its network namespace, and is the switch that fence_lab
presses. It ends when the node is off, and that closes the connection of whoever pressed the switch.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

REBOOT = -signal.SIGHUP  # How the kernel ends the first process of a PID namespace that reboots.
PATIENCE = 60


def empty(cgroup: Path) -> None:
    """Kill everything in a cgroup, and remove it."""
    (cgroup / "cgroup.kill").write_text("1")
    end = time.monotonic() + PATIENCE
    while "populated 1" in (cgroup / "cgroup.events").read_text() and time.monotonic() < end:
        time.sleep(0.02)
    for folder, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(folder)


def await_cable() -> None:
    end = time.monotonic() + PATIENCE
    while "eth0" not in dict(socket.if_nameindex()).values() and time.monotonic() < end:
        time.sleep(0.02)


def run_once(boot: list[str], disk: Path, cgroup: Path, switch: socket.socket) -> bool:
    """Boot the node and wait for its end. Return whether it asked to be booted again."""
    subprocess.run(["ip", "address", "flush", "dev", "eth0"], check=True)
    subprocess.run(["ip", "-batch", disk / "network"], check=True)
    cgroup.mkdir(parents=True, exist_ok=True)
    node = subprocess.Popen(boot, preexec_fn=lambda: (cgroup / "cgroup.procs").write_text("0"))
    ended = os.pidfd_open(node.pid)
    pressed = switch.fileno() in select.select([switch.fileno(), ended], [], [])[0]
    os.close(ended)
    empty(cgroup)
    return node.wait() in (REBOOT, 128 - REBOOT) and not pressed


def main(name: str, disk: Path, cgroup: Path, boot: list[str]) -> None:
    address = disk.parent / "power" / name
    address.unlink(missing_ok=True)
    switch = socket.socket(socket.AF_UNIX)
    switch.bind(str(address))
    switch.listen()
    # /proc is still the host's, so this holds the process id that the host knows us by.
    (disk / "supply").write_text(Path("/proc/self/stat").read_text())
    await_cable()
    again = True
    while again:
        again = run_once(boot, disk, cgroup, switch)
        with (disk / "lab/journal").open("a") as journal:
            print(time.time(), name, "*", "power-off", "end", 0, 0, "", "", "", sep="\t", file=journal)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
