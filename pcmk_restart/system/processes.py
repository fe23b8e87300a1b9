"""Names a process so that another on the same machine can tell at once that it has ended."""

from __future__ import annotations

import os


def identity(pid: int) -> str:
    """Return a name for the process, or "" if there is none. Its start time tells a reused pid apart."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return ""
    is_zombie = fields[0] == b"Z"
    start_time = int(fields[19])
    return "" if is_zombie else f"{_namespace()} {pid} {start_time}"


def has_exited(process: str) -> bool:
    """Whether the process was on this machine, in our PID namespace, and is gone."""
    where, _, rest = process.partition(" ")
    pid = rest.partition(" ")[0]
    return bool(where) and where == _namespace() and pid.isdecimal() and identity(int(pid[:10])) != process


def _namespace() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read(8)}-{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return ""
