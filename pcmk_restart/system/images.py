"""Whether a replica here runs the image that its bundle's tag now names."""

from __future__ import annotations

from ..formats import definition
from ..model.snapshot import Replica, Snapshot
from . import containers
from .machine import Machine


def has_moved(machine: Machine, snapshot: Snapshot, bundle: str, replica: Replica) -> bool:
    """Return whether the tag names another image than the replica runs. Raises containers.NoAnswer."""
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


def outdated(machine: Machine, snapshot: Snapshot, local_node: str | None) -> set[str]:
    """Return the containers on this node whose tag has moved on, or none if the engine cannot be asked."""
    references = _references_on(snapshot, local_node) if local_node else {}
    if not references:
        return set()
    engine = containers.engine_of(min(references))
    image_ids = containers.image_ids(machine, engine, [*references, *set(references.values())])
    return {
        container
        for container, reference in references.items()
        if container in image_ids and reference in image_ids and image_ids[container] != image_ids[reference]
    }


def _references_on(snapshot: Snapshot, node: str) -> dict[str, str]:
    """Return the containers on a node, each with the image that its bundle names."""
    references = {}
    for resource in snapshot.resources.values():
        if not snapshot.cib or resource.id not in snapshot.cib.resources:
            continue
        for replica in resource.replicas:
            if replica.container and replica.host == node:
                engine = definition.engine(snapshot.cib.element(resource.id))
                references[replica.container] = engine.get("image", "")
    return references
