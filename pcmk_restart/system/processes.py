"""Names a process so that another on the same machine can tell at once that it has ended."""

from __future__ import annotations

import os


def identity(pid: int) -> str:
    """Empty if there is no such process. The start time guards against a reused pid."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if fields[0] == b"Z" else f"{_namespace()} {pid} {int(fields[19])}"


def has_exited(process: str) -> bool:
    """True only if it was on this machine, in our PID namespace, and is gone."""
    where, _, rest = process.partition(" ")
    pid = rest.partition(" ")[0]
    return bool(where) and where == _namespace() and pid.isdecimal() and identity(int(pid[:10])) != process


def _namespace() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read(8)}-{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return ""
