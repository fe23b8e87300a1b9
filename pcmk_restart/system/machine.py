"""The clock and the command runner. Everything above takes them from here, so tests can pass in their own."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence


class Machine:
    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def join(self, thread: threading.Thread, seconds: float) -> None:
        thread.join(seconds)

    def hostname(self) -> str:
        return os.uname().nodename

    def run(
        self, argv: Sequence[str], timeout: float, data: bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a program to its end, and return its output. Raise OSError or subprocess.TimeoutExpired."""
        # cron and certificate hooks have no sbin on their PATH.
        path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
        environment = {**os.environ, "LC_ALL": "C", "PATH": path, **(env or {})}
        return subprocess.run(argv, input=data, capture_output=True, env=environment, timeout=timeout)
