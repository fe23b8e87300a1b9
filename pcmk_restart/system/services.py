"""A resource's primitives, as the processes of this node are told by them."""

from __future__ import annotations

import re

from ..decide.checks import surroundings
from ..model.snapshot import Resource, Snapshot
from . import proc, units


def on(snapshot: Snapshot, resource: Resource, node: str) -> list[proc.Service]:
    """Return those that run on the node itself, and not in a container."""
    found = []
    for part in (part for part in resource.parts if node in part.nodes and part.name in resource.members):
        given = surroundings.parameters(snapshot, part, node)
        pid_files = tuple(path for name, path in given.items() if re.fullmatch("pid(_?file)?", name))
        found.append(proc.Service(part.name, part.agent, pid_files, units.name_of(part.agent)))
    return found
