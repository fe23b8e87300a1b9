"""The ids of what we put in the CIB. They are stored in clusters: changing one is a format change."""

from __future__ import annotations

import re
import zlib

PREFIX = "pcmk-restart-"
DOWN, DEMOTE, HOLD = "down", "demote", "hold"  # the kinds of temporary edit

# pcs and crm_resource reuse whichever pair already has the name, ours included. They never write upper
# case, so a value spelt otherwise shows that the operator has made the setting theirs.
OUR_STOPPED, OUR_FALSE = "STOPPED", "FALSE"


def of(kind: str, *names: str) -> str:
    """Readable, safe in XML and XPath whatever the names hold, and never the start of another name's id."""
    return PREFIX + kind + "".join(f"-{_slug(name)}" for name in names)


def _slug(name: str) -> str:
    checksum = zlib.crc32(name.encode(errors="replace"))
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:40]}-{checksum:08x}"
