"""Pacemaker's spellings of booleans, scores, roles and durations."""

from __future__ import annotations

import re

INFINITY = 1_000_000

STARTED = "Started"
STOPPED = "Stopped"
PROMOTED = "Promoted"
UNPROMOTED = "Unpromoted"

_ROLES = {
    "started": STARTED,
    "stopped": STOPPED,
    "promoted": PROMOTED,
    "master": PROMOTED,
    "unpromoted": UNPROMOTED,
    "slave": UNPROMOTED,
}
_TRUE = ("true", "yes", "y", "on", "1")
_FALSE = ("false", "no", "n", "off", "0")
_UNITS = {
    **dict.fromkeys(("us", "usec"), 1e-6),
    **dict.fromkeys(("ms", "msec"), 1e-3),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PLAIN = re.compile(rf"({_NUMBER})\s*([a-z]*)")
_ISO = re.compile(rf"p(?:({_NUMBER})d)?(?:t(?:({_NUMBER})h)?(?:({_NUMBER})m)?(?:({_NUMBER})s)?)?")


def boolean(text: str | None) -> bool | None:
    """Return the boolean that the text spells, or None if Pacemaker would not take it as one."""
    word = (text or "").strip().lower()
    if word in _TRUE:
        return True
    return False if word in _FALSE else None


def integer(text: str | None, default: int = 0) -> int:
    try:
        return int((text or "")[:20])
    except ValueError:
        return default


def version(text: str | None) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"[0-9]{1,4}", (text or "")[:40]))


def score(text: str | None) -> int:
    word = (text or "").strip().upper()
    if word.lstrip("+-") == "INFINITY":
        return -INFINITY if word.startswith("-") else INFINITY
    return max(-INFINITY, min(INFINITY, integer(word)))


def role(text: str | None) -> str | None:
    """Return today's spelling of a role given in any case or generation, or None if it is not one."""
    return _ROLES.get((text or "").strip().lower())


def duration(text: str | None) -> float | None:
    """Return the seconds in `300`, `5min`, `500ms` or `PT5M`, or None if it is not a duration."""
    word = (text or "").strip().lower()
    if (plain := _PLAIN.fullmatch(word)) and plain[2] in _UNITS:
        return float(plain[1]) * _UNITS[plain[2]]
    if (iso := _ISO.fullmatch(word)) and any(iso.groups()):
        return sum(float(part or 0) * unit for part, unit in zip(iso.groups(), (86400, 3600, 60, 1)))
    return None
