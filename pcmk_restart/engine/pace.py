"""How long to pause between two looks, so that waiting costs a small share of one core."""

from __future__ import annotations

from typing import NamedTuple

_LEAST = 0.05  # seconds
_GAIN = 0.075  # how much of the difference to the right pause is made up at each look


class Pace(NamedTuple):
    share: float  # of one core, for us and the tools that we start
    longest: float  # seconds


ALERT = Pace(0.05, 0.5)
AT_EASE = Pace(0.015, 2.0)  # for what we cannot hasten, such as another run


class Pacer:
    def __init__(self, now: float, cpu: float) -> None:
        self._pause, self._now, self._cpu = _LEAST, now, cpu

    def pause(self, pace: Pace, now: float, cpu: float) -> float:
        """It grows while we spend more than the share, and so settles where we spend just that."""
        lacking = (cpu - self._cpu) / pace.share - (now - self._now)
        self._pause = min(pace.longest, max(_LEAST, self._pause + _GAIN * lacking))
        self._now, self._cpu = now, cpu
        return self._pause
