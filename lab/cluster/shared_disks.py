"""The disks that all nodes share when they boot systemd: loop devices that end with the rack."""

from __future__ import annotations

import contextlib
import shlex
from functools import partial
from pathlib import Path

from lab.cluster.rack import DISKS, Rack
from lab.host import FILES, LabError, call, until

WEB, DATABASE = "/dev/shared", "/dev/shared-db"


def renew(rack: Rack) -> None:
    """Give each disk an empty ext4 filesystem. Every node must be off."""
    (rack.disks / "dev").mkdir(exist_ok=True)
    for path in (WEB, DATABASE):
        device = path.lstrip("/")
        if not (rack.disks / device).exists():
            hold = shlex.join(map(str, [FILES / "shared-disk", DISKS / Path(path).name, DISKS / device]))
            rack.launch("sh", "-c", f"exec {hold} >/dev/null 2>&1")
            until((rack.disks / device).exists, 30, f"a loop device for {path}", every=0.02)
        # The kernel unmounts a dead node's filesystems in its own time.
        until(partial(_format, rack.disks / device), 30, f"mke2fs to succeed on {path}")


def _format(device: Path) -> bool:
    with contextlib.suppress(LabError):
        call("mke2fs", "-q", "-F", "-t", "ext4", device)
        return True
    return False
