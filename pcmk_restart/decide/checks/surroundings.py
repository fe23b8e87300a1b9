"""The addresses and filesystems that go with a service, as the CIB has them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...formats import values
from ...formats.crm_mon import Part
from ...model.snapshot import Resource, Snapshot

_ADDRESS_AGENTS = ("IPaddr", "IPaddr2")
_SETTINGS = (
    "Filesystem",
    "LVM",
    "LVM-activate",
    "Route",
    "exportfs",
    "portblock",
    "attribute",
    "ping",
    "remote",
)


class Filesystem(NamedTuple):
    id: str
    directory: str
    kills_holders: bool  # or else its stop fails while the mount is busy


def is_address(resource: Resource) -> bool:
    """Whether the resource is nothing but IP addresses."""
    return all(_type(part) in _ADDRESS_AGENTS for part in resource.parts)


def has_no_process(part: Part) -> bool:
    """Whether it is only a setting of its node or of Pacemaker, which cannot crash."""
    return _type(part) in _ADDRESS_AGENTS or _type(part) in _SETTINGS


def tied_to(snapshot: Snapshot, resource: Resource) -> list[Resource]:
    """Return the resource, and all that constraints tie to it."""
    return snapshot.among(sorted(snapshot.linked(resource.id)))


def addresses(snapshot: Snapshot, resource: Resource, host: str | None = None) -> list[str]:
    """Return the IP addresses that go wherever the replica on this host goes, or with None any replica."""
    parts = [p for p in resource.parts if _type(p) in _ADDRESS_AGENTS and (host is None or host in p.nodes)]
    if resource.is_bundle:  # Pacemaker names these after the address
        return [part.id.rpartition("-ip-")[2].replace("_", ":") for part in parts]
    found = (parameters(snapshot, part, host or "").get("ip") for part in parts)
    return [address for address in found if address] if resource.single else []


def addresses_near(snapshot: Snapshot, resource: Resource) -> list[str]:
    """Return those of the resource, and of all that is tied to it."""
    return [address for other in tied_to(snapshot, resource) for address in addresses(snapshot, other)]


def filesystems(snapshot: Snapshot, resource: Resource, node: str, *, mounted: bool) -> Iterator[Filesystem]:
    """Yield those of the resource that are mounted on the node, or those that are not."""
    parts = [part for part in resource.parts if _type(part) == "Filesystem"]
    here = {part.name for part in parts if node in part.nodes}
    for part in {part.name: part for part in parts if (part.name in here) is mounted}.values():
        given = parameters(snapshot, part, node)
        if directory := given.get("directory"):
            yield Filesystem(part.name, directory, values.boolean(given.get("force_unmount")) is not False)


def parameters(snapshot: Snapshot, part: Part, node: str) -> dict[str, str]:
    cib = snapshot.known_cib
    return cib.parameters(part.name, node) if part.name in cib.facts.by_id else {}


def _type(part: Part) -> str:
    return part.agent.rpartition(":")[2]
