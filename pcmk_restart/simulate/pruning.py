"""Leaves out of a large CIB the resources that a step cannot touch. The scheduler's time grows with them."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..cib import Cib
from ..formats.crm_mon import base_name
from ..model.snapshot import Snapshot

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_FEWEST_PRIMITIVES = 20  # Leaving out fewer does not pay for the extra run of crm_mon.
# The constraints that depend on a node attribute, which any agent may set.
_BY_ATTRIBUTE = (
    "configuration/constraints/*"
    "[.//@score-attribute or .//expression[not(starts-with(@attribute,'#'))] or @node-attribute]"
)
# The elements whose children have the id of a resource, or of a node that a resource provides.
_LISTS_OF_RESOURCES = (
    "configuration/resources",
    "configuration/constraints/*/resource_set",
    "status",
    ".//lrm_resources",
)


def without_bystanders(snapshot: Snapshot, resource: str, *, all_of_them: bool) -> Element | None:
    """Return a copy of the CIB without the bystanders of a step, or None if little can be left out.

    A bystander is a resource that no chain of constraints links to this one. One that runs on every node
    neither moves nor changes the balance of the load. The others may, so they go only with `all_of_them`.
    """
    cib = snapshot.cib
    if not cib or resource not in snapshot.resources or _may_affect_anything(snapshot, cib, resource):
        return None
    needed = {resource, *_always_needed(snapshot, cib)}
    if not all_of_them:
        hosts = len(snapshot.hosts)
        needed |= {other.id for other in snapshot.resources.values() if len(other.replicas) < hosts}
    kept = _with_linked(snapshot, needed)
    bystanders = [
        other for other in snapshot.resources.values() if other.id not in kept and other.id in cib.resources
    ]
    if sum(len(bystander.parts) for bystander in bystanders) < _FEWEST_PRIMITIVES:
        return None
    names = set()
    for bystander in bystanders:
        names |= {part.name for part in bystander.parts}
        names |= {inner.id for inner in cib.resources[bystander.id].walk()}
    return _without(cib.root, names)


def _may_affect_anything(snapshot: Snapshot, cib: Cib, resource: str) -> bool:
    """Whether a step can reach a resource by some other way than the constraints that name it."""
    if cib.properties.get("placement-strategy", "default") != "default":
        return True
    if _node_providers(snapshot) & snapshot.linked(resource):
        return True
    return bool(cib.root.xpath(f"{_BY_ATTRIBUTE}/@rsc-pattern | configuration/tags/tag"))


def _node_providers(snapshot: Snapshot) -> set[str]:
    """Return the resources behind remote and guest nodes, on which other resources can run."""
    names = [name for node in snapshot.hosts for name in (node.name, node.container)]
    return {snapshot.owners[name] for name in names if name in snapshot.owners}


def _always_needed(snapshot: Snapshot, cib: Cib) -> set[str]:
    """Return the resources that are no step's bystanders."""
    fencing = {resource.id for resource in snapshot.resources.values() if resource.is_fencing}
    mentioned = cib.root.xpath(f"{_BY_ATTRIBUTE}/descendant-or-self::*/@*")
    placed_by_attribute = {snapshot.owners[name] for name in mentioned if name in snapshot.owners}
    referred_to = set()
    if cib.root.xpath("//@id-ref"):
        referred_to = set(cib.root.xpath("configuration/resources/*[.//@id = //@id-ref]/@id"))
    return fencing | placed_by_attribute | referred_to | _node_providers(snapshot)


def _with_linked(snapshot: Snapshot, resources: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for resource in resources:
        if resource not in found:
            found |= snapshot.linked(resource)
    return found


def _without(root: Element, names: set[str]) -> Element:
    """Return a copy of the CIB without these resources, their history and their constraints."""
    root = copy.deepcopy(root)
    for path in _LISTS_OF_RESOURCES:
        for parent in root.findall(path):
            parent[:] = [child for child in parent if base_name(child.get("id", "")) not in names]
    for constraint in root.findall("configuration/constraints/*"):
        constraint[:] = [child for child in constraint if not _is_empty_set(child)]
    for section in root.findall("configuration/constraints"):
        section[:] = [constraint for constraint in section if _concerns_others(constraint, names)]
    return root


def _is_empty_set(element: Element) -> bool:
    return element.tag == "resource_set" and len(element) == 0 and not element.get("id-ref")


def _concerns_others(constraint: Element, names: set[str]) -> bool:
    subject = constraint.get("rsc") or constraint.get("first") or constraint.get("rsc-pattern")
    if subject:
        return subject not in names
    return constraint.find("resource_set") is not None
