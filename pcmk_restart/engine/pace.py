"""How long to pause between two looks, so that waiting costs a small share of one core."""

from __future__ import annotations

from typing import NamedTuple

from ..system.machine import Machine

_GAIN = 0.05  # how much of the difference to the right pause is made up at each look


class Pace(NamedTuple):
    share: float  # of one core, for us and the tools that we start
    least: float  # seconds
    most: float


ALERT = Pace(0.05, 0.05, 0.4)
THRIFTY = Pace(0.008, 0.05, 1.5)  # for a deployment, which runs on every node at once, with nobody watching
UNHURRIED = Pace(0.005, 0.25, 4.0)  # while another run has the lease


class Pacer:
    def __init__(self, machine: Machine, usual: Pace) -> None:
        self._machine, self._usual, self._pause = machine, usual, 0.0
        self._read = machine.monotonic(), machine.cpu()

    def pause(self, *, unhurried: bool) -> float:
        """It grows while we spend more than the share, and so settles where we spend just that."""
        pace, (seconds, cpu) = UNHURRIED if unhurried else self._usual, self._spent()
        self._pause = min(pace.most, max(pace.least, self._pause + _GAIN * (cpu / pace.share - seconds)))
        return self._pause

    def quicken(self) -> None:
        """After a write. Its effect may come soon, though hardly at once if the last wait was long."""
        self._spent()  # deciding was work, not waiting
        self._pause = min(self._pause, self._usual.most) / 2

    def _spent(self) -> tuple[float, float]:
        (then, before), self._read = self._read, (self._machine.monotonic(), self._machine.cpu())
        return self._read[0] - then, self._read[1] - before
