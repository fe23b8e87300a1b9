"""Pacemaker's rules, and the sets of name-value pairs that they switch on and off."""

from __future__ import annotations

import operator
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from . import values

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_DATE = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d)(?:[T ](\d\d):?(\d\d)(?::?(\d\d))?)?\s*(?:Z|([+-])(\d\d):?(\d\d)?)?", re.ASCII
)
_ORDER = {"lt": operator.lt, "gt": operator.gt, "lte": operator.le, "gte": operator.ge}


@dataclass(frozen=True)
class Facts:
    """What a rule may ask about."""

    now: float
    by_id: Mapping[str, Element]  # the targets of id-ref
    node: Mapping[str, str] = field(default_factory=dict)
    agent: str = ""
    operation: str = ""


def pairs(owner: Element | None, tag: str, facts: Facts) -> Iterator[Element]:
    """The pairs in force in `owner`'s sets. Of two with one name, the first wins."""
    # Of sets with equal scores, Pacemaker 2.0.5 to 3.0.0 take the one that is listed last.
    sets = [] if owner is None else [referent(e, facts) for e in owner.iterchildren(tag, reversed=True)]
    sets.sort(key=lambda each: (each.get("id") != "cib-bootstrap-options", -values.score(each.get("score"))))
    for each in sets:
        rules = each.findall("rule")
        if not rules or any(holds(rule, facts) for rule in rules):
            found = (referent(pair, facts) for pair in each.iterchildren("nvpair"))
            yield from (pair for pair in found if pair.get("value", "").lower() != "#default")


def table(owner: Element | None, tag: str, facts: Facts) -> dict[str, str]:
    return {pair.get("name", ""): pair.get("value", "") for pair in reversed(list(pairs(owner, tag, facts)))}


def holds(rule: Element, facts: Facts) -> bool:
    """Calendar specifications and durations count as false: crm_mon has the last word on their effect."""
    if rule.tag == "rule":
        # Only the outermost rule follows id-ref, so that rules which name each other cannot loop.
        rule = referent(rule, facts)
    return _evaluate(rule, facts)


def _evaluate(test: Element, facts: Facts) -> bool:
    if test.tag == "rule":
        combine = any if test.get("boolean-op") == "or" else all
        return combine(_evaluate(child, facts) for child in test)
    if test.tag == "expression":
        return _compare(test, facts.node.get(test.get("attribute", "")))
    if test.tag == "date_expression":
        start, end = _instant(test.get("start")), _instant(test.get("end"))
        if len(test) or (start is None and end is None):
            return False
        return (start is None or start <= facts.now) and (end is None or facts.now < end)
    if test.tag == "rsc_expression":
        return all(
            test.get(key, "") in ("", *facts.agent.split(":")) for key in ("class", "provider", "type")
        )
    return test.tag == "op_expression" and test.get("name") == facts.operation


def _compare(test: Element, actual: str | None) -> bool:
    operation, expected = test.get("operation", ""), test.get("value", "")
    if operation in ("defined", "not_defined"):
        return (actual is None) == (operation == "not_defined")
    if operation in _ORDER:
        return actual is not None and bool(_ORDER[operation](values.score(actual), values.score(expected)))
    return (actual is not None and actual.lower() == expected.lower()) == (operation == "eq")


def _instant(text: str | None) -> float | None:
    match = _DATE.fullmatch((text or "").strip())
    if not match:
        return None
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    local = time.mktime((max(year, 1971), month, day, hour, minute, second, 0, 0, -1))
    if not match[7] and not match[0].endswith("Z"):
        return local
    offset = (int(match[8] or 0) * 3600 + int(match[9] or 0) * 60) * (-1 if match[7] == "-" else 1)
    return local + time.localtime(local).tm_gmtoff - offset


def referent(element: Element, facts: Facts) -> Element:
    """What the element's id-ref names, or else the element."""
    reference = element.get("id-ref")
    return element if reference is None else facts.by_id.get(reference, element)
