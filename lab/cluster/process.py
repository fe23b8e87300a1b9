"""Processes of the lab, named so that a recycled process id is never mistaken for one of them."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lab.host import until

STATE, PARENT, START_TIME = 0, 1, 19


def _fields(stat: str) -> list[str]:
    return stat.rpartition(")")[2].split()


def _stat(pid: int) -> list[str] | None:
    try:
        return _fields(Path(f"/proc/{pid}/stat").read_text(errors="replace"))
    except (FileNotFoundError, ProcessLookupError):
        return None


def _processes() -> dict[int, list[str]]:
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return {pid: stat for pid in pids if (stat := _stat(pid))}


@dataclass(frozen=True)
class Init:
    """The first process of a PID namespace. When it ends, the kernel ends all the others."""

    pid: int
    start_time: str

    @classmethod
    def read(cls, record: Path) -> Init | None:
        """The process that saved its /proc/self/stat in `record`, if it still runs."""
        try:
            stat = record.read_text()
        except (FileNotFoundError, ProcessLookupError):
            return None
        if not stat.endswith("\n"):
            return None
        init = cls(int(stat.split()[0]), _fields(stat)[START_TIME])
        return init if init.alive else None

    @property
    def alive(self) -> bool:
        # A process that is exiting has already let go of its root directory.
        return not self._gone() and os.path.exists(self.root)

    @property
    def root(self) -> Path:
        return Path(f"/proc/{self.pid}/root")

    def kill(self) -> None:
        if self.alive:
            # The namespace cannot end while a stopped nsenter fails to collect its child.
            stopped = [pid for pid, stat in _processes().items() if stat[STATE] == "T" and self._holds(pid)]
            for pid, number in [(self.pid, signal.SIGKILL), *((pid, signal.SIGCONT) for pid in stopped)]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
        until(self._gone, 60, f"process {self.pid} to end", every=0.02)

    def _holds(self, pid: int) -> bool:
        try:
            return os.path.samefile(f"/proc/{pid}/ns/mnt", f"/proc/{self.pid}/ns/mnt")
        except OSError:
            return False

    def _gone(self) -> bool:
        # It becomes a zombie only after everything else in its namespace has ended.
        stat = _stat(self.pid)
        return not stat or stat[STATE] == "Z" or stat[START_TIME] != self.start_time


class Program(subprocess.Popen[str]):
    """A program in a node. Signals go to it, and not to the nsenter that waits for it."""

    def send_signal(self, sig: int) -> None:
        until(lambda: self.poll() is not None or self._children(), 10, "nsenter to fork", every=0.005)
        if self.returncode is not None:
            return
        for pid in self._children():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, sig)
        if sig in (signal.SIGCONT, signal.SIGKILL):
            # nsenter stops itself when its child is stopped.
            super().send_signal(signal.SIGCONT)

    def _children(self) -> list[int]:
        # Not every kernel has /proc/PID/task/PID/children.
        return [pid for pid, stat in _processes().items() if int(stat[PARENT]) == self.pid]
