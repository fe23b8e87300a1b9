"""Shows on standard error what a run is doing."""

from __future__ import annotations

import os
import threading
import time

from ..results import Event
from . import output
from .output import STDERR

_ERASE_LINE = "\r\x1b[K"
_LEAST_VERBOSITY = {"warning": -1, "debug": 1}  # for the other kinds of event it is 0


class Progress:
    """On a terminal, all that is being waited for shares one live line. In a log, each event is a line."""

    def __init__(self, verbosity: int) -> None:
        self._verbosity = verbosity
        self._is_live = output.is_terminal(STDERR) and verbosity == 0
        self._phases: dict[str, tuple[str, float]] = {}  # by resource: the text, and since when it holds
        self._lock = threading.RLock()
        self._ended = threading.Event()

    def __enter__(self) -> Progress:
        if self._is_live:
            threading.Thread(target=self._keep_redrawing, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with self._lock:
            self._phases.clear()
            self._redraw()

    def show(self, event: Event) -> None:
        if self._verbosity < _LEAST_VERBOSITY.get(event.kind, 0):
            return
        with self._lock:
            self._phases.pop(event.resource, None)
            self._phases.pop("cluster", None)
            if not self._is_live:
                output.echo(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {_line(event)}", err=True)
            elif event.kind == "phase":
                self._phases[event.resource] = _line(event), time.monotonic()
            else:
                output.echo(f"{_ERASE_LINE}{time.strftime('%H:%M:%S')} {_line(event)}", err=True)
            self._redraw()

    def _keep_redrawing(self) -> None:
        while not self._ended.wait(0.5):
            with self._lock:
                self._redraw()

    def _redraw(self) -> None:
        if not self._is_live:
            return
        try:
            width = os.get_terminal_size(STDERR).columns or 80
        except OSError:  # the terminal has hung up
            return
        now = time.monotonic()
        line = " | ".join(f"{text} ({now - since:.0f} s)" for text, since in self._phases.values())
        output.echo(_ERASE_LINE + line[: width - 1], err=True, newline=False)


def _line(event: Event) -> str:
    subject = f"{event.resource} on {event.node}" if event.node else event.resource
    if event.kind == "warning":
        return output.coloured(
            "warning", output.plain(f"{subject}: warning: {event.text}"), descriptor=STDERR
        )
    return output.plain(f"{subject}: {event.text}")
