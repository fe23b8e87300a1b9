"""The ids of what we put in the CIB. They are stored in clusters: changing one is a format change."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable

PREFIX = "pcmk-restart-"
DOWN, DEMOTE, PIN = DATED = ("down", "demote", "pin")  # constraints that expire
HOLD = "hold"
MONITOR = "monitor"  # a dated set of operation defaults, by which containers are monitored afresh
_CHECKSUM = 8  # characters
NEW = "new"  # a parameter that is being added, and is hidden from the replicas that run without it
TOKEN, OLD = MARKS = ("token", "old")  # parameters for one host, which can go only while its replica is down

# pcs and crm_resource reuse whichever pair already has the name, ours included. They never write upper
# case, so a value spelt otherwise shows that the operator has made the setting theirs.
OUR_FALSE, OUR_TRUE = "FALSE", "TRUE"
OUR_VALUES = (OUR_FALSE, OUR_TRUE, "STOPPED")  # the last is release 0.1's dated target-role


def of(kind: str, *names: str) -> str:
    """Readable, safe in XML and XPath whatever the names hold, and never the start of another name's id."""
    return PREFIX + kind + "".join(f"-{_slug(name)}" for name in names)


def is_ours(name: str | None) -> bool:
    """A mount that we added bears our name too, but is part of the operator's definition."""
    return name is not None and name.startswith(PREFIX) and not name.startswith(of("mount"))


def shortened(names: Iterable[str], others: Iterable[str] = ()) -> list[str]:
    """The fewest starts of ids that cover these dated edits, and none of the others."""
    kept = {name[:-_CHECKSUM] for name in others}
    return sorted({name if name[:-_CHECKSUM] in kept else name[:-_CHECKSUM] for name in names})


def is_plain(name: str) -> bool:
    return re.fullmatch(r"[\w.-]+", name) is not None


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _slug(name: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:40]}-{checksum(name)}"
