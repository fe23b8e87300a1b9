"""Whether the containers on this node run the images that their bundles' tags now name."""

from __future__ import annotations

from collections.abc import Iterable

from ..classify.staleness import CURRENT, Finding, Unknown
from ..formats import definition
from ..model.snapshot import Replica, Resource, Snapshot
from . import containers
from .machine import Machine


def have_moved(
    machine: Machine, snapshot: Snapshot, resources: Iterable[Resource], node: str | None
) -> dict[str, Finding]:
    """Return the answer for each container that these resources have on this node."""
    cib = snapshot.cib
    tags = {
        replica: definition.engine(cib.element(resource.id)).get("image", "")
        for resource in resources
        for replica in resource.replicas
        if cib and resource.id in cib.resources and replica.container and node and replica.host == node
    }
    names = [replica.container or "" for replica in tags]
    # One call is much quicker than two for each, but it tells nothing if any object is missing.
    ids = containers.image_ids(machine, names, sorted({*tags.values()})) if tags else {}
    return {
        name: ids[name] != ids[tag] if ids else _has_moved(machine, name, replica, tag)
        for name, (replica, tag) in zip(names, tags.items())
    }


def _has_moved(machine: Machine, container: str, replica: Replica, tag: str) -> Finding:
    try:
        running = containers.inspect(machine, container)
        if running is None:
            return (
                Unknown(f"the container engine here has no container {container}")
                if replica.ready
                else CURRENT
            )
        named = containers.image_id(machine, containers.engine_of(container), tag)
    except containers.NoAnswer as error:
        return Unknown(str(error))
    return Unknown(f"{tag} names no image on this node") if named is None else named != running.image
