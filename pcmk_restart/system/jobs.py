"""Programs that run while we go on reading the cluster."""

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
_MOMENT = 0.2  # seconds

# Kills the job if we die or, given a time, fall silent for that long. A dot means that the job is over.
_WATCHDOG = """
import os, select, signal, sys
group, silence = int(sys.argv[1]), float(sys.argv[2]) or None
while select.select([0], [], [], silence)[0] and (heard := os.read(0, 999)):
    if b"." in heard:
        sys.exit()
os.killpg(group, signal.SIGKILL)
"""

# Copies the job's output to our standard error, and discards it once nobody reads that. Otherwise the job
# would die of SIGPIPE. It is a process, so that it lasts as long as anything that the job leaves running.
_RELAY = "cat 2>/dev/null; exec cat >/dev/null"


class Job:
    """A running program. Used in `with`, it does not outlive that block, nor this process."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], *, quiet: bool, silence: float = 0
    ) -> None:
        """Start the program, or raise OSError. Its output goes to our standard error unless it is `quiet`.

        With `silence`, it is killed when `reassure` has not been called for so many seconds.
        """
        self._process = subprocess.Popen(
            argv,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._watchdog = subprocess.Popen(
            [sys.executable, "-ISc", _WATCHDOG, str(self._process.pid), str(silence)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._tail = b""
        self._reader = threading.Thread(target=self._keep_tail if quiet else self._relay, daemon=True)
        self._reader.start()

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.poll() is None:
            self._signal(signal.SIGTERM)
            self._signal(signal.SIGKILL)
        self._watchdog.communicate(b".")
        self._reader.join(_MOMENT)

    def wait(self, seconds: float) -> int | None:
        """Return its exit code, or None if it has not ended within that time."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None

    def reassure(self) -> None:
        """Tell the watchdog that the program may go on."""
        assert self._watchdog.stdin
        with contextlib.suppress(OSError):
            self._watchdog.stdin.write(b"!")

    @property
    def last_lines(self) -> list[str]:
        """The end of its output, if it is quiet."""
        self._reader.join(_MOMENT / 2)
        return self._tail.decode(errors="replace").strip().splitlines()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)
        self.wait(_MOMENT)

    def _keep_tail(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._tail = (self._tail + chunk[-_TAIL:])[-_TAIL:]

    def _relay(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            subprocess.call(_RELAY, shell=True, stdin=pipe, stdout=2, start_new_session=True)
