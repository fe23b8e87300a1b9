"""A large CIB without the resources that a step cannot touch, since the scheduler's time grows with them."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

from ..formats.crm_mon import base_name
from ..model.snapshot import Snapshot

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_WORTH_IT = 20  # primitives that must go for the extra look to pay
_BY_ATTRIBUTE = "*[.//@score-attribute or .//expression[not(starts-with(@attribute,'#'))] or @node-attribute]"


def without_bystanders(snapshot: Snapshot, resource: str, *, all_of_them: bool) -> Element | None:
    """None if there is little to leave out.

    What is on every node neither moves nor tips the load. The others may, unless they are pinned.
    """
    cib = snapshot.cib
    if (
        not cib
        or resource not in snapshot.resources
        or cib.properties.get("placement-strategy", "default") != "default"
    ):
        return None
    hosting = {
        snapshot.owners.get(name or "") for node in snapshot.hosts for name in (node.name, node.container)
    }
    ruled = cib.root.xpath(f"configuration/constraints/{_BY_ATTRIBUTE}/descendant-or-self::*/@*")
    shared = (
        cib.root.xpath("configuration/resources/*[.//@id = //@id-ref]/@id")
        if cib.root.xpath("//@id-ref")
        else []
    )
    if hosting & snapshot.linked(resource) or cib.root.xpath(
        f"configuration/constraints/{_BY_ATTRIBUTE}/@rsc-pattern | configuration/tags/tag"
    ):
        return None
    needed = {resource, *hosting, *shared, *map(snapshot.owners.get, ruled)}
    for each in snapshot.resources.values():
        if each.is_fencing or not (all_of_them or len(each.replicas) >= len(snapshot.hosts)):
            needed.add(each.id)
    kept: set[str] = set()
    for name in filter(None, needed):
        kept |= set() if name in kept else snapshot.linked(name)
    gone = [each for each in snapshot.resources.values() if each.id not in kept and each.id in cib.resources]
    if sum(len(each.parts) for each in gone) < _WORTH_IT:
        return None
    names = {part.name for each in gone for part in each.parts}
    return _without(cib.root, names | {inner.id for each in gone for inner in cib.resources[each.id].walk()})


def _without(root: Element, names: set[str]) -> Element:
    root = copy.deepcopy(root)
    paths = (
        "configuration/resources",
        "configuration/constraints/*/resource_set",
        "status",
        ".//lrm_resources",
    )
    for parent in (each for path in paths for each in root.findall(path)):
        parent[:] = [each for each in parent if base_name(each.get("id", "")) not in names]
    for parent in root.findall("configuration/constraints/*"):
        parent[:] = [each for each in parent if each.tag != "resource_set" or len(each) or each.get("id-ref")]
    for parent in root.findall("configuration/constraints"):
        parent[:] = [each for each in parent if _concerns_others(each, names)]
    return root


def _concerns_others(constraint: Element, names: set[str]) -> bool:
    named = constraint.get("rsc") or constraint.get("first") or constraint.get("rsc-pattern")
    return named not in names if named else constraint.find("resource_set") is not None
