"""New parameters that reach each replica only at its own restart.

A replica that runs on other values gets marks: a set under a rule for its node, which holds those values,
and a term in the rule of each added parameter, which hides that from it. So it is still monitored and
stopped as it was started. Deleting a replica's marks is all that it takes to bring it up to date.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..cib import Cib
from ..formats import definition, ids
from ..model.edits import child, on_node
from ..model.snapshot import Resource

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


def with_marks(cib: Cib, resource: Resource, target: Element, running: Element) -> Element:
    """`target`, a whole resource with no marks, under which each replica keeps the values of `running`."""
    for primitive, host, node, old, new in list(_differences(cib, resource, target, running)):
        mark = ids.of(ids.OLD, resource.id, host, primitive.get("id", ""))
        definition.base_set(primitive)
        if kept := {name: value for name, value in old.items() if new.get(name) != value}:
            holder = child(primitive, "instance_attributes", mark, score="INFINITY")
            on_node(child(holder, "rule", f"{mark}-rule", score="INFINITY"), f"{mark}-node", "eq", node)
            for name, value in kept.items():
                child(holder, "nvpair", f"{mark}-{ids.checksum(name)}", name=name, value=value)
        for name in sorted(new.keys() - old.keys()):
            on_node(_rule_of_added(primitive, name, new[name]), f"{mark}-{ids.checksum(name)}", "ne", node)
    return target


def differ(cib: Cib, resource: Resource, one: Element, other: Element) -> bool:
    """Whether any running replica would get other values."""
    return next(_differences(cib, resource, one, other), None) is not None


def overridden(cib: Cib, resource: Resource, target: Element, primitive: str, name: str) -> bool:
    """Whether a rule, a shared set, a template or a parent gives some replica another value than its own."""
    element = next(each for each in target.iter("primitive") if each.get("id") == primitive)
    own = next(
        (pair.get("value") for pair in definition.own_pairs(element) if pair.get("name") == name), None
    )
    nodes = [each.guest or each.host or "" for each in resource.replicas]
    return any(cib.parameters(element, node).get(name) != own for node in nodes)


def _differences(
    cib: Cib, resource: Resource, target: Element, running: Element
) -> Iterator[tuple[Element, str, str, dict[str, str], dict[str, str]]]:
    before = {each.get("id"): each for each in running.iter("primitive")}
    places = {(each.host, each.guest or each.host) for each in resource.replicas if each.host}
    for primitive in (each for each in target.iter("primitive") if each.get("id") in before):
        for host, node in sorted(places):
            old, new = (cib.parameters(each, node) for each in (before[primitive.get("id")], primitive))
            if old != new:
                yield primitive, host, node, old, new


def _rule_of_added(primitive: Element, name: str, value: str) -> Element:
    """Its score lets a value that the operator sets meanwhile win."""
    own = ids.of(ids.NEW, primitive.get("id", ""), name)
    for rule in primitive.iterfind(f"instance_attributes[@id='{own}']/rule"):
        return rule
    definition.set_parameter(primitive, name, None)
    holder = child(primitive, "instance_attributes", own, score="-1")
    rule = child(holder, "rule", f"{own}-rule", score="INFINITY")
    # Always true. A guest that is yet to start has no attributes, not even its name.
    child(rule, "expression", f"{own}-any", attribute=ids.of("never"), operation="not_defined")
    child(holder, "nvpair", f"{own}-value", name=name, value=value)
    return rule
