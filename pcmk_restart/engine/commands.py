"""Runs the user's commands (init, health, hooks) while the session goes on renewing its leases."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import IO

from ..model.snapshot import Replica
from .session import Session, Task

NOT_RUNNABLE = (126, 127)  # as the shell has it

# If we are killed, an init command that ran on could change a bundle after its hold has been lifted.
_WATCHDOG = 'read _ || kill -s KILL -- "-$0"'


def environment(resource: str, node: str | None, replica: Replica | None) -> dict[str, str]:
    return {
        "PCMK_RESTART_RESOURCE": resource,
        "PCMK_RESTART_NODE": node or "",
        "PCMK_RESTART_ROLE": replica.role if replica else "",
        "PCMK_RESTART_CONTAINER": replica.container or "" if replica else "",
    }


def run(
    session: Session, argv: Sequence[str], env: dict[str, str], timeout: float, output: IO[bytes] | int = 2
) -> Task[int | None]:
    """Its exit code, or None if it was killed for taking too long. Standard output is kept for results."""
    try:
        process = subprocess.Popen(
            argv, env={**os.environ, **env}, stdin=subprocess.DEVNULL, stdout=output, stderr=output,
            start_new_session=True,
        )  # fmt: skip
    except OSError as error:
        return 127 if isinstance(error, FileNotFoundError) else 126
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, str(process.pid)], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL, start_new_session=True,
    )  # fmt: skip
    deadline = time.monotonic() + timeout
    try:
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(0.2)
            yield from session.pause(deadline)
        return None
    finally:
        for each in (signal.SIGTERM, signal.SIGKILL) if process.poll() is None else ():
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, each)
                process.wait(0.2)
        watchdog.communicate(b"\n")


def describe(code: int | None, timeout: float) -> str:
    if code is None:
        return f"did not end within {timeout:g} s"
    if code in NOT_RUNNABLE:
        return "was not found" if code == 127 else "could not be run"
    return f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
