"""Applies the edits between two versions of an XML tree to a third. Elements match by their tags and ids."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Hashable

from lxml import etree

from . import Element
from .configuration import canonical, operators_part

# A pair is known by its name, since tools differ in the ids that they give.
_IDENTITY = ("name", "id", "id-ref")


class Conflict(Exception):
    """The third has changed what the edits change too, and otherwise. Its argument names that."""


def merged(base: Element, edited: Element, live: Element) -> Element:
    """Return a copy of `live` with the edits that lead from `base` to `edited`. Raise Conflict."""
    if canonical(base) == canonical(edited):
        return copy.deepcopy(live)
    result = etree.Element(str(live.tag))
    for name in dict.fromkeys((*live.keys(), *edited.keys(), *base.keys())):
        was, wanted, present = (each.get(name) for each in (base, edited, live))
        if was != wanted and present not in (was, wanted) and name != "id":
            raise Conflict(_title(live))
        if (value := present if was == wanted else wanted) is not None:
            result.set(name, value)
    before, after, now = map(_children, (base, edited, live))
    result.extend(copy.deepcopy(comment) for comment in edited.iterchildren(etree.Comment))
    for key in _in_order(list(before), list(after), list(now)):
        if (child := _merged_child(before.get(key), after.get(key), now.get(key))) is not None:
            result.append(child)
    return result


def _merged_child(was: Element | None, wanted: Element | None, present: Element | None) -> Element | None:
    if present is None:
        if was is not None and wanted is not None and canonical(was) != canonical(wanted):
            raise Conflict(_title(wanted))
        return copy.deepcopy(wanted) if was is None else None
    if was is None and wanted is None:
        return copy.deepcopy(present)
    empty = etree.Element(str(present.tag), {"id": present.attrib["id"]} if present.get("id") else {})
    if was is not None and wanted is None and not _is_container(present):
        if canonical(was) != canonical(operators_part(present)):
            raise Conflict(_title(present))
        return None
    result = merged(empty if was is None else was, empty if wanted is None else wanted, present)
    return None if wanted is None and not len(result) and result.tag != "crm_config" else result


def _is_container(element: Element) -> bool:
    """Whether it may hold more than the operator has put there, which is to stay."""
    return str(element.tag).endswith(("_attributes", "_property_set", "_defaults"))


def _children(parent: Element) -> dict[Hashable, Element]:
    found: dict[Hashable, Element] = {}
    seen: Counter[Hashable] = Counter()
    for child in parent.iterchildren(etree.Element):
        names = _IDENTITY if child.tag == "nvpair" else _IDENTITY[1:]
        key = str(child.tag), next(filter(None, map(child.get, names)), None)
        found[key, seen[key]] = child
        seen[key] += 1
    return found


def _in_order(before: list[Hashable], after: list[Hashable], now: list[Hashable]) -> list[Hashable]:
    """Return the edited order if that has changed, and else the live one, with the other's additions."""
    is_reordered = [key for key in before if key in after] != [key for key in after if key in before]
    order, other = (list(after), now) if is_reordered else (list(now), after)
    for position, key in enumerate(other):
        if key not in order:
            order.insert(order.index(other[position - 1]) + 1 if position else 0, key)
    return order


def _title(element: Element) -> str:
    if element.tag == "nvpair" and (holder := element.getparent()) is not None:
        return f"{element.get('name')} in {holder.get('id')}"
    return f"{element.tag!s} {element.get('id', '')}".strip()
