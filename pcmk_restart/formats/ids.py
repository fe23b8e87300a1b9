"""The ids of what we put in the CIB. They are stored in clusters: changing one is a format change."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable

PREFIX = "pcmk-restart-"
OBSERVER = f"{PREFIX}observer-"  # begins the id of the resource that starts a run's observers
# The constraints of a step, which expire. RESUME draws the promoted role back to a primary that we have
# demoted. It outlasts the others, so that a run that dies leaves no replica promoted that lacks a write.
DOWN, DEMOTE, PIN, RESUME = DATED = ("down", "demote", "pin", "resume")
HOLD = "hold"  # all that keeps a resource unmanaged while its definition changes
OLD = "old"  # a per-node override: the parameters that one replica was started with
NEW = "new"  # the new value of a parameter, while some replicas run without it
MONITOR = "monitor"  # a dated set of operation defaults, by which containers are monitored afresh
MOUNT = "mount"
# Ends the id of an empty set of meta attributes that a hold adds. It is the operator's once a tool uses it.
SPARE_SET = "-meta_attributes-0000"

# pcs and crm_resource reuse whichever pair already has the name, ours included. They never write upper
# case, so a value spelt otherwise shows that the operator has made the setting theirs.
OUR_FALSE = "FALSE"
OUR_TRUE = "TRUE"

_CHECKSUM_LENGTH = 8


def of(kind: str, *names: str) -> str:
    """Return an id that is safe in XML and XPath, and is never the start of the id for other names."""
    return PREFIX + kind + "".join(f"-{_slug(name)}" for name in names)


def is_ours(name: str | None) -> bool:
    """Whether we own the element. A mount that we added bears our prefix, but is the operator's."""
    return name is not None and name.startswith(PREFIX) and not name.startswith(of(MOUNT))


def shortened(names: Iterable[str], others: Iterable[str] = ()) -> list[str]:
    """Return the fewest prefixes that match these dated edits, and none of the others."""
    needed_whole = {name[:-_CHECKSUM_LENGTH] for name in others}
    prefixes = set()
    for name in names:
        stem = name[:-_CHECKSUM_LENGTH]
        prefixes.add(name if stem in needed_whole else stem)
    return sorted(prefixes)


def is_plain(name: str) -> bool:
    """Whether the id can go into an XPath as it is."""
    return re.fullmatch(r"[\w.-]+", name) is not None


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _slug(name: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:40]}-{checksum(name)}"
