"""The cgroups of nodes that boot systemd. They outlive their processes, so a record says what to remove."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from lab.host import LabError


def claim(record: Path) -> Path:
    """A cluster's cgroup. It is a child of the first caller's, so the machine's limits go on applying."""
    if not record.exists():
        mount = re.search(r"^\S+ (\S+) cgroup2 rw", Path("/proc/mounts").read_text(), re.MULTILINE)
        own = re.search(r"^0::/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
        if not mount or not own:
            raise LabError("nodes that boot systemd need a writable cgroup2 filesystem")
        record.write_text(str(Path(mount[1], own[1], f"pcmk-restart-lab-{record.stem}")))
    return Path(record.read_text())


def release(record: Path) -> None:
    """Remove a cluster's cgroups. While one of them is busy, the record stays for a later try."""
    with contextlib.suppress(OSError):
        for folder, _, _ in os.walk(record.read_text(), topdown=False):
            os.rmdir(folder)
        record.unlink()
