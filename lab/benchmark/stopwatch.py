"""usage: stopwatch.py INTERVAL COMMAND...

Runs inside a node, so that entering the node is not on the clock. Prints what the command cost as JSON.
With an INTERVAL above 0, it also reads the CPU time used so far every so many seconds.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

PARENT, TIMES = 1, slice(11, 15)  # in /proc/PID/stat: its own CPU time, and that of the children it reaped


def cpu_of_family(pid: int) -> float:
    stats = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            stats[int(name)] = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
    family = [pid] if pid in stats else []
    for member in family:
        family.extend(child for child, stat in stats.items() if int(stat[PARENT]) == member)
    return sum(int(ticks) for member in family for ticks in stats[member][TIMES]) / os.sysconf("SC_CLK_TCK")


def main(interval: float, argv: list[str]) -> None:
    samples: list[tuple[float, float]] = []
    over = threading.Event()

    def sample() -> None:
        while interval and not over.wait(interval):
            used = cpu_of_family(pid)
            samples.append((time.time(), used))

    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        outputs = [(os.POSIX_SPAWN_DUP2, stdout.fileno(), 1), (os.POSIX_SPAWN_DUP2, stderr.fileno(), 2)]
        began = time.time()
        pid = os.posix_spawnp(argv[0], argv, os.environ, file_actions=outputs)
        threading.Thread(target=sample, daemon=True).start()
        _, status, usage = os.wait4(pid, 0)
        ended = time.time()
        over.set()
        stdout.seek(0)
        stderr.seek(0)
        cost = {
            "began": began,
            "ended": ended,
            "code": os.waitstatus_to_exitcode(status),
            "cpu": usage.ru_utime + usage.ru_stime,
            "megabytes": usage.ru_maxrss * 1024 / 1e6,
            "samples": [each for each in samples if each[0] < ended],
            "stdout": stdout.read().decode(errors="replace"),
            "stderr": stderr.read().decode(errors="replace"),
        }
    print(json.dumps(cost))


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
