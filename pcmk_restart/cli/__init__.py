"""The command line. Only this package prints or exits."""

from __future__ import annotations

import io
import signal
import sys
from types import FrameType

from ..errors import Interrupted


def main() -> None:
    # First of all: as PID 1 of a container, we would otherwise ignore SIGTERM.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:
            signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        from .commands import run

        sys.exit(run(sys.argv[1:]))
    except Interrupted as interrupted:
        sys.exit(interrupted.exit_code)


def _interrupt(number: int, _: FrameType | None) -> None:
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)  # tidying up is bounded, and must not be cut short
    raise Interrupted(number)
