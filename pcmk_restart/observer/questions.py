"""What an observer can be asked, and how that is written into a node attribute.

Whoever can set a node attribute can ask, and the observer runs as root. So a question has a topic from a
fixed list, and names that are only ever compared with those in the CIB. Nothing else in it is read.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, NamedTuple

from ..formats import ids

FORMAT = 1
MOST_AT_ONCE = 64
_LONGEST = 60_000  # characters
_LONGEST_NAME = 255


class Topic(Enum):
    LOOK = "look"  # is it alive, which start is it, what does it listen on, and what does its module read?
    PROBE = "probe"  # what does its agent's monitor say?
    START = "start"  # would it start here?
    FILES = "files"  # the same, without its agent's validation
    RELOAD = "reload"  # would it accept its configuration?
    STOP = "stop"  # who holds its filesystems?
    BOOT = "boot"  # would the node start it by itself?
    FOLLOW = "follow"  # keep the log of the container that is about to start, which Pacemaker may remove
    BINARIES = "binaries"  # does it run a program or a library that has been replaced?
    LOG = "log"  # how does its log end?
    # These are the methods of a module that has to run beside a replica.
    IS_READY = "is_ready"
    IS_SAFE_TO_STOP = "is_safe_to_stop"
    IS_FIT_TO_PROMOTE = "is_fit_to_promote"
    REMEMBER = "remember"
    FINISH_DEMOTE = "finish_demote"
    AFTER_START = "after_start"


class Question(NamedTuple):
    topic: Topic
    resource: str
    member: str | None = None  # of a group: it, and those that follow it
    hosts: tuple[str, ...] = ()  # for a module: those of the replicas that it is about
    later: tuple[str, ...] = ()  # and of those that the run will stop later
    is_preflight: bool = False


class Asked(NamedTuple):
    number: int  # its answer carries the same
    nodes: tuple[str, ...]
    question: Question


def launcher_id(run: str) -> str:
    return f"{ids.OBSERVER}{run}"


def asking(run: str) -> str:
    """Return the name of the attribute that the run's own node has."""
    return f"{ids.PREFIX}ask-{run}"


def answering(run: str) -> str:
    """Return the name of the attribute that each observer's node has."""
    return f"{ids.PREFIX}answer-{run}"


def dump(beat: int, pending: Iterable[Asked]) -> str:
    """`beat` must change now and then, which shows that the run lives."""
    entries = (
        {"number": number, "nodes": nodes, **question._asdict(), "topic": question.topic.value}
        for number, nodes, question in pending
    )
    asked = [{name: value for name, value in entry.items() if value} for entry in entries]
    return packed({"beat": beat, "asked": asked})


def load(text: str) -> list[Asked]:
    """Return the questions that are well formed. Whatever else the text holds is ignored."""
    entries = unpacked(text).get("asked")
    found = []
    for entry in entries[:MOST_AT_ONCE] if isinstance(entries, list) else ():
        try:
            found.append(_asked(entry))
        except (LookupError, TypeError, ValueError, AttributeError):
            continue
    return found


def packed(content: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **content}, separators=(",", ":"))


def unpacked(text: str) -> dict[str, Any]:
    """Return what `packed` was given, or nothing for any other text, or for another release's format."""
    try:
        content = json.loads(text) if len(text) <= _LONGEST else None
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) and content.get("format") == FORMAT else {}


def _asked(entry: Any) -> Asked:
    number, member = entry["number"], entry.get("member")
    if type(number) is not int or not 0 < number < 1 << 31:
        raise ValueError(number)
    hosts, later, nodes = (_names(entry.get(field, [])) for field in ("hosts", "later", "nodes"))
    question = Question(
        Topic(entry["topic"]),
        _name(entry["resource"]),
        None if member is None else _name(member),
        hosts,
        later,
        entry.get("is_preflight") is True,
    )
    return Asked(number, nodes, question)


def _names(given: Any) -> tuple[str, ...]:
    if not isinstance(given, list):
        raise TypeError(given)
    return tuple(map(_name, given))


def _name(given: Any) -> str:
    if not (isinstance(given, str) and 0 < len(given) <= _LONGEST_NAME and given.isprintable()):
        raise ValueError(given)
    return given
