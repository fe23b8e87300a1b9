"""Runs an agent's monitor once, for a service whose process we cannot tell and which no module can ask.

Pacemaker may take a minute to run its own. Ours runs in the sandbox and on a CIB of its own, so it sets no
score. It may therefore be wrong, and is believed only where it has once found the same replica running.
"""

from __future__ import annotations

import contextlib

from .. import agents
from ..decide.checks import surroundings, validation
from ..formats import definition
from ..model.snapshot import Resource, Snapshot
from ..system.containers import NoAnswer
from ..system.machine import Machine
from ..system.probes import Place
from .answers import Probed

_RUNNING, _NOT_RUNNING = (0, 8), 7  # OCF's exit codes


def primitives(resource: Resource) -> set[str]:
    """Return the members of which a monitor may tell more than anything else does."""
    if agents.for_resource(resource) is not agents.ORDINARY:
        return set()
    own = (part for part in resource.parts if part.name in resource.members and part.agent.startswith("ocf:"))
    return {part.name for part in own if not surroundings.has_no_process(part)}


def of(machine: Machine, snapshot: Snapshot, resource: Resource, node: str) -> Probed:
    found = Probed([], [])
    for replica in resource.on([node])[:1]:
        present = definition.of(snapshot.known_cib.element(resource.id))
        for start in validation.starts(snapshot, resource, replica, present, None):
            with contextlib.suppress(NoAnswer):
                if start.primitive in primitives(resource):
                    cib = validation.as_cib(start, start.running_values)
                    code = Place(machine, replica.container).monitor(start.primitive, cib).code
                    found.running.extend([start.primitive] if code in _RUNNING else [])
                    found.stopped.extend([start.primitive] if code == _NOT_RUNNING else [])
    return found
