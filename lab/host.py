"""Running commands on the host, and waiting with a deadline."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

CHECKOUT = Path(__file__).resolve().parent.parent
FILES = CHECKOUT / "lab" / "files"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class LabError(Exception):
    """The lab could not do what it was asked."""


class MissingPackagesError(LabError):
    """The lab does not have a service on this Debian release."""


def call(*argv: str | Path, timeout: float = 60) -> str:
    """Run a command of the host that must succeed, and return its output."""
    words = [str(word) for word in argv]
    env = {**os.environ, "PATH": SYSTEM_PATH}
    try:
        done = subprocess.run(
            words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
        )
    except FileNotFoundError:
        raise LabError(f"{words[0]} is not installed: run lab/setup") from None
    except subprocess.TimeoutExpired:
        raise LabError(f"{shlex.join(words)} did not end within {timeout:g} s") from None
    if done.returncode:
        raise failure(words, done)
    return done.stdout


def failure(argv: Sequence[str], done: subprocess.CompletedProcess[str]) -> LabError:
    output = (done.stdout + done.stderr).strip()[-4000:]
    return LabError(f"{shlex.join(argv)} exited with {done.returncode}:\n{output}")


def until(
    predicate: Callable[[], T | None], deadline: float = 60, what: str = "", *, every: float = 0.2
) -> T:
    """Poll for at most `deadline` seconds, and return the first true value."""
    end = time.monotonic() + deadline
    while True:
        value = predicate()
        if value:
            return value
        if time.monotonic() > end:
            what = what or getattr(predicate, "__qualname__", repr(predicate))
            raise LabError(f"gave up after {deadline:g} s waiting for {what}")
        time.sleep(every)


def obstacle() -> str | None:
    """Why this machine cannot run a cluster, or None if it can."""
    if os.geteuid() != 0:
        return "the lab needs root"
    for tool in ("unshare", "nsenter", "ip"):
        if not shutil.which(tool, path=SYSTEM_PATH):
            return f"{tool} is not installed: run lab/setup"
    try:
        call("unshare", "--mount", "--net", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "true")
    except LabError as error:
        return f"the lab needs namespaces: {error}"
    return None
