"""An observer's answers, and how they are written into a node attribute."""

from __future__ import annotations

import ipaddress
from dataclasses import fields
from typing import Any, NamedTuple, Union

from ..agents.base import YES, Answer, CannotAsk, No, Reading, Yes
from ..model.sight import Listener, Sight
from ..model.verdicts import Advice, End, Suggestion, refused
from ..reasons import Reason

_LONGEST_TEXT = 1000  # characters


class Look(NamedTuple):
    sight: Sight
    reading: Reading | No | CannotAsk | None = None  # None unless its module reads each replica


class Objections(NamedTuple):
    refusals: list[End]
    doubts: list[str]  # warnings


class Probed(NamedTuple):
    """The primitives that their monitor has found so."""

    running: list[str]
    stopped: list[str]


class Lines(NamedTuple):
    lines: list[str]


class Remembered(NamedTuple):
    """What a module will need to know after a start."""

    text: str


Found = Union[Look, Objections, Probed, Lines, Remembered, Answer]


def dump(found: Found | Reading | None) -> Any:
    """Return it as JSON, under a key that says what it is."""
    if isinstance(found, Look):
        heard = found.sight.listeners
        sight = {**found.sight._asdict(), "listeners": None if heard is None else sorted(heard)}
        return {"look": {**sight, "reading": dump(found.reading)}}
    if isinstance(found, Objections):
        refusals = [[end.reason and end.reason.value, end.message, end.advice] for end in found.refusals]
        return {"objections": refusals, "doubts": found.doubts}
    if isinstance(found, Probed):
        return found._asdict()
    if isinstance(found, Lines):
        return {"lines": found.lines}
    if isinstance(found, Remembered):
        return {"remembered": found.text}
    if isinstance(found, No):
        flags = [field.name for field in fields(No) if getattr(found, field.name) is True]
        return {"no": found.why, "reason": found.reason.value, "advice": found.advice, "flags": flags}
    if isinstance(found, CannotAsk):
        return {"cannot_ask": found.why}
    return None if found is None else {"yes": True} if isinstance(found, Yes) else {"read": dict(found)}


def load(stored: Any) -> Found | None:
    """Return the answer, or None if it is not one that this release knows."""
    try:
        return _load(stored)
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def _load(stored: Any) -> Found:
    if "look" in stored:
        return _look(stored["look"])
    if "objections" in stored:
        refusals = [
            refused(Reason(reason), _text(message), *_advice(advice))
            for reason, message, advice in stored["objections"]
        ]
        return Objections(refusals, [_text(doubt) for doubt in stored["doubts"]])
    if "running" in stored:
        return Probed(*([_text(name) for name in stored[field]] for field in Probed._fields))
    if "lines" in stored:
        return Lines([_text(line) for line in stored["lines"]])
    if "remembered" in stored:
        return Remembered(str(stored["remembered"]))
    return YES if stored.get("yes") is True else _objection(stored)


def _look(stored: Any) -> Look:
    heard, read = stored["listeners"], stored["reading"]
    listeners = None if heard is None else frozenset(Listener(_address(a), int(port)) for a, port in heard)
    sight = Sight(_text(stored["death"]), _text(stored["start"]), listeners, _text(stored["server"]))
    if read is None or "read" not in read:
        return Look(sight, read and _objection(read))
    return Look(sight, {_text(name): _text(value) for name, value in read["read"].items()})


def _objection(stored: Any) -> No | CannotAsk:
    if "cannot_ask" in stored:
        return CannotAsk(_text(stored["cannot_ask"]))
    flags = {
        field.name: True for field in fields(No) if field.default is False and field.name in stored["flags"]
    }
    return No(_text(stored["no"]), Reason(stored["reason"]), _advice(stored["advice"]), **flags)


def _advice(stored: Any) -> tuple[Advice, ...]:
    return tuple(_text(each) if isinstance(each, str) else Suggestion(*map(_text, each)) for each in stored)


def _address(stored: Any) -> str:
    return str(ipaddress.ip_address(_text(stored)))


def _text(stored: Any) -> str:
    if not isinstance(stored, str):
        raise TypeError(stored)
    return stored[:_LONGEST_TEXT]
