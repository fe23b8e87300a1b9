"""Programs that run while we go on looking at the cluster."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

NOT_RUNNABLE = (126, 127)  # as the shell has it
_TAIL = 2000  # bytes of output that are kept

# Kills the job if we die or, given a time, fall silent for that long. A dot means that the job is over.
_WATCHDOG = """
import os, select, sys
heard = b"!"
while heard and b"." not in heard:
    heard = select.select([0], [], [], float(sys.argv[2]) or None)[0] and os.read(0, 999)
heard or os.killpg(int(sys.argv[1]), 9)
"""


class Job:
    """Used in `with`, it does not outlive that block, nor us."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], *, quiet: bool, silence: float = 0
    ) -> None:
        """Its output goes to our standard error, unless it is `quiet`. Raises OSError."""
        output = subprocess.PIPE if quiet else 2
        self._process = subprocess.Popen(
            argv, env={**os.environ, **env}, stdin=subprocess.DEVNULL, stdout=output,
            stderr=subprocess.STDOUT, start_new_session=True,
        )  # fmt: skip
        self._watchdog = subprocess.Popen(
            [sys.executable, "-ISc", _WATCHDOG, str(self._process.pid), str(silence)], bufsize=0,
            stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
            start_new_session=True,
        )  # fmt: skip
        self._tail = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        for each in (signal.SIGTERM, signal.SIGKILL) if self._process.poll() is None else ():
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, each)
                self._process.wait(0.2)
        self._watchdog.communicate(b".")

    def wait(self, seconds: float) -> int | None:
        """Its exit code, if it has ended by then."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None

    def reassure(self) -> None:
        with contextlib.suppress(OSError):
            assert self._watchdog.stdin
            self._watchdog.stdin.write(b"!")

    @property
    def last_lines(self) -> list[str]:
        self._reader.join(0.1)
        return self._tail.decode(errors="replace").strip().splitlines()

    def _read(self) -> None:
        if self._process.stdout:
            with self._process.stdout as pipe:
                while chunk := os.read(pipe.fileno(), 1 << 16):
                    self._tail = (self._tail + chunk[-_TAIL:])[-_TAIL:]
