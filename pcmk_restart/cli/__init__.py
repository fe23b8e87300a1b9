"""The command line. Only this package prints or exits."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from types import FrameType

from ..errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ALLOCATIONS_PER_COLLECTION = 50_000  # with Python's own 700, the imports alone set off a hundred
_SCRIPTS = {
    "pacemaker_restart_bundle.sh": "restart-bundle",
    "pacemaker_wait_bundle.sh": "wait-bundle",
    "pacemaker_mutex_restart_bundle.sh": "mutex-restart-bundle",
}


def main() -> None:
    # First of all: as PID 1 of a container, we would otherwise ignore SIGTERM.
    for number in _SIGNALS:
        is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        from .commands import run

        if os.environ.get("PCMK_RESTART_SIDECAR"):
            from ..system import ipc

            ipc.adapt()
        sys.exit(run(_arguments(sys.argv)))
    except Interrupted as interrupted:
        sys.exit(interrupted.exit_code)
    finally:
        gc.freeze()  # spares the collection at exit


def _arguments(argv: list[str]) -> list[str]:
    """Return the arguments to run, with a call of one of TripleO's scripts turned into our command for it.

    The script's name comes first where we are installed under it, and second where we are an entrypoint.
    """
    for position, word in enumerate(argv[:2]):
        if command := _SCRIPTS.get(os.path.basename(word)):
            return ["tripleo", command, *argv[position + 1 :]]
    return argv[1:]


def _interrupt(number: int, _: FrameType | None) -> None:
    for later in _SIGNALS:
        signal.signal(later, signal.SIG_IGN)  # tidying up is bounded, and must not be cut short
    raise Interrupted(number)
