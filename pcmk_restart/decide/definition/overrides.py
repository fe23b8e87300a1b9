"""Per-node overrides, by which new parameters reach each replica only at its own restart.

A replica that runs on other values gets a set with those values, under a rule for its node. A parameter that
is being added is hidden from it by a rule. So it is still monitored and stopped as it was started, and
deleting its overrides is all that it takes to bring it up to date.

The operator's word wins meanwhile. The new value is moved out of the set that other tools write to, and both
of our sets rank below that one:

    the operator's set (score 0)  >  a replica's old values (-1)  >  the new value (-2)
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ...cib import Cib
from ...formats import Element, definition, ids, rules, values
from ...model.edits import child, on_node
from ...model.snapshot import Resource

_ABOVE_ALL, _OLD_SCORE, _NEW_SCORE = "INFINITY", "-1", "-2"


class _Difference(NamedTuple):
    """Between the parameters that one replica runs with, and those that it is to get."""

    host: str
    node: str  # where the primitive runs: the host, or a bundle's guest
    kept: dict[str, str]  # the old values of those that change or go
    added: list[str]


def with_overrides(
    cib: Cib, resource: Resource, target: Element, running: Element, *, in_place: bool = False
) -> Element:
    """Add overrides to the whole resource `target`, so that each replica keeps the values of `running`.

    `in_place` leaves new values where they are, for a command that will look for them there again.
    """
    for primitive in target.iter("primitive"):
        differences = _differences(cib, resource, primitive, running)
        if not differences:
            continue
        names = {name for difference in differences for name in difference.kept}
        definition.ensure_first_set(primitive)
        ranks_low = not in_place and not _has_other_source(cib, primitive, names)
        if ranks_low:
            for name in sorted(names):
                _set_aside(primitive, name)
        for difference in differences:
            _override(primitive, resource.id, difference, _OLD_SCORE if ranks_low else _ABOVE_ALL)
    return target


def differ(cib: Cib, resource: Resource, one: Element, other: Element) -> bool:
    """Whether any running replica would get other values from one whole resource than from the other."""
    return any(_differences(cib, resource, primitive, other) for primitive in one.iter("primitive"))


def is_set_elsewhere(cib: Cib, resource: Resource, target: Element, primitive: str, name: str) -> bool:
    """Whether a rule, a shared set, a template or a parent gives some replica another value than its own."""
    element = next(found for found in target.iter("primitive") if found.get("id") == primitive)
    own = next((pair.get("value") for pair in definition.own_pairs(element, name)), None)
    nodes = [replica.guest or replica.host or "" for replica in resource.replicas]
    return any(cib.parameters(element, node).get(name) != own for node in nodes)


def _differences(cib: Cib, resource: Resource, primitive: Element, running: Element) -> list[_Difference]:
    before = next((old for old in running.iter("primitive") if old.get("id") == primitive.get("id")), None)
    if before is None:
        return []
    places = {(replica.host, replica.guest or replica.host) for replica in resource.replicas if replica.host}
    found = []
    for host, node in sorted(places):
        old, new = cib.parameters(before, node), cib.parameters(primitive, node)
        if old != new:
            kept = {name: value for name, value in old.items() if new.get(name) != value}
            found.append(_Difference(host, node, kept, sorted(new.keys() - old.keys())))
    return found


def _has_other_source(cib: Cib, primitive: Element, names: Collection[str]) -> bool:
    """Whether a set besides the primitive's first has one of these names, and so might outrank ours."""
    base = definition.base_set(primitive)
    sets = primitive.findall("instance_attributes")
    if template := primitive.get("template"):
        sets += cib.element(template).findall("instance_attributes")
    others = (rules.referent(found, cib.facts) for found in sets if found is not base)
    pairs = [pair for other in others for pair in other.iterchildren("nvpair")]
    pairs += base.findall("nvpair[@id-ref]")
    taken = {pair.get("name") or rules.referent(pair, cib.facts).get("name") for pair in pairs}
    return values.score(base.get("score")) < 0 or not taken.isdisjoint(names)


def _override(primitive: Element, resource: str, difference: _Difference, score: str) -> None:
    own = ids.of(ids.OLD, resource, difference.host, primitive.get("id", ""))
    if difference.kept:
        holder = child(primitive, "instance_attributes", own, score=score)
        on_node(child(holder, "rule", f"{own}-rule", score="INFINITY"), f"{own}-node", "eq", difference.node)
        for name, value in difference.kept.items():
            child(holder, "nvpair", f"{own}-{ids.checksum(name)}", name=name, value=value)
    for name in difference.added:
        if (rule := _set_aside(primitive, name)) is not None:
            on_node(rule, f"{own}-{ids.checksum(name)}", "ne", difference.node)


def _set_aside(primitive: Element, name: str) -> Element | None:
    """Move a parameter into a set of ours, and return that set's rule. None if it has no such parameter."""
    own = ids.of(ids.NEW, primitive.get("id", ""), name)
    if pairs := definition.own_pairs(primitive, name):
        holder = child(primitive, "instance_attributes", own, score=_NEW_SCORE)
        rule = child(holder, "rule", f"{own}-rule", score="INFINITY")
        # Always true. A guest that is yet to start has no attributes, not even its name.
        child(rule, "expression", f"{own}-any", attribute=ids.of("never"), operation="not_defined")
        holder.append(definition.set_aside(pairs[0], own))
        definition.set_parameter(primitive, name, None)
    return primitive.find(f"instance_attributes[@id='{own}']/rule")
