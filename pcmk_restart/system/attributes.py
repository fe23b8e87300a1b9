"""Private node attributes. They reach every node, and are never written to the CIB."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

from .tools import INVALID_CONFIGURATION, NOT_FOUND, Tools

_PATIENCE = 5.0  # seconds
_UNKNOWN = NOT_FOUND, INVALID_CONFIGURATION  # how a name that no node has is answered. 2.1.5 has the second
_VALUE = re.compile(r'^name="[^"]*" host="[^"]*" value="(.+)"$', re.MULTILINE)
# Pacemaker 3 escapes quotes when it prints a value, and 2 does not. So a value is percent-encoded.
_AS_THEY_ARE = " {}[]:,/="


def put(tools: Tools, name: str, node: str, value: str) -> None:
    tools.run(*_about(name, node), f"--update={quote(value, _AS_THEY_ARE)}", timeout=_PATIENCE)


def deletion(name: str, node: str) -> list[str]:
    """Return the command that deletes a node's value."""
    return [*_about(name, node), "--delete"]


def get(tools: Tools, name: str, node: str) -> str | None:
    """Return a node's value, if it has one. Pacemaker 2.1.5 does not tell those of all nodes at once."""
    done = tools.run(
        "attrd_updater", "--query", f"--name={name}", f"--node={node}", ok=_UNKNOWN, timeout=_PATIENCE
    )
    found = _VALUE.search(done.stdout.decode(errors="replace"))
    return unquote(found[1]) if found and found[1] != "(null)" else None


def _about(name: str, node: str) -> list[str]:
    return ["attrd_updater", "--private", f"--name={name}", f"--node={node}"]
