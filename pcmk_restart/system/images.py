"""Whether a replica here runs the image that its bundle's tag now names."""

from __future__ import annotations

from ..formats import definition
from ..model.snapshot import Replica, Snapshot
from . import containers
from .machine import Machine


def has_moved(machine: Machine, snapshot: Snapshot, bundle: str, replica: Replica) -> bool:
    """Raises containers.NoAnswer if that cannot be known."""
    assert snapshot.cib
    if not replica.container or not replica.host:
        return False
    reference = definition.engine(snapshot.cib.element(bundle)).get("image", "")
    running = containers.inspect(machine, replica.container)
    if running is None:
        if not replica.ready:
            return False
        raise containers.NoAnswer(f"the container engine here has no container {replica.container}")
    named = containers.image_id(machine, containers.engine_of(replica.container), reference)
    if named is None:
        raise containers.NoAnswer(f"{reference} names no image on this node")
    return named != running.image


def outdated(machine: Machine, snapshot: Snapshot) -> set[str]:
    """The containers here whose tag has moved on, by one call. Empty where the engine cannot be asked."""
    cib, here = snapshot.cib, machine.hostname().partition(".")[0]
    wanted = {
        replica.container: definition.engine(cib.element(each.id)).get("image", "")
        for each in snapshot.resources.values()
        for replica in each.replicas
        if cib
        and each.id in cib.resources
        and replica.container
        and (replica.host or "").partition(".")[0] == here
    }
    if not wanted:
        return set()
    found = containers.image_ids(machine, containers.engine_of(min(wanted)), [*wanted, *set(wanted.values())])
    return {
        name
        for name, image in wanted.items()
        if name in found and found.get(image, found[name]) != found[name]
    }
