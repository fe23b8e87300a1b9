"""Pacemaker's rules, and the sets of name-value pairs that they switch on and off."""

from __future__ import annotations

import operator
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import Element, values

_DATE = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d)(?:[T ](\d\d):?(\d\d)(?::?(\d\d))?)?\s*(?:Z|([+-])(\d\d):?(\d\d)?)?", re.ASCII
)
_COMPARISONS = {
    "lt": operator.lt,
    "gt": operator.gt,
    "lte": operator.le,
    "gte": operator.ge,
    "eq": operator.eq,
    "ne": operator.ne,
}
_NUMBERS = {"integer": r"[+-]?[0-9]+", "number": r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"}


@dataclass(frozen=True)
class Facts:
    """What a rule may ask about."""

    now: float
    by_id: Mapping[str, Element]  # the targets of id-ref
    node: Mapping[str, str] = field(default_factory=dict)
    agent: str = ""
    operation: str = ""


def pairs(owner: Element | None, tag: str, facts: Facts) -> Iterator[Element]:
    """Yield the pairs in force in `owner`'s sets. Of two with one name, the first wins."""
    if owner is None:
        return
    # Of sets with equal scores, Pacemaker 2.0.5 to 3.0.0 take the one that is listed last.
    sets = [referent(element, facts) for element in owner.iterchildren(tag, reversed=True)]
    for pair_set in sorted(sets, key=_precedence):
        rules = pair_set.findall("rule")
        if not rules or any(holds(rule, facts) for rule in rules):
            found = (referent(pair, facts) for pair in pair_set.iterchildren("nvpair"))
            yield from (pair for pair in found if pair.get("value", "").lower() != "#default")


def _precedence(pair_set: Element) -> tuple[bool, int]:
    return pair_set.get("id") != "cib-bootstrap-options", -values.score(pair_set.get("score"))


def table(owner: Element | None, tag: str, facts: Facts) -> dict[str, str]:
    """Return the value in force for each name in `owner`'s sets."""
    return {pair.get("name", ""): pair.get("value", "") for pair in reversed(list(pairs(owner, tag, facts)))}


def holds(rule: Element, facts: Facts) -> bool:
    """Whether a rule is true. Calendar specifications and durations count as false, and crm_mon decides."""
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
        return _is_within_dates(test, facts.now)
    if test.tag == "rsc_expression":
        return all(
            test.get(key, "") in ("", *facts.agent.split(":")) for key in ("class", "provider", "type")
        )
    return test.tag == "op_expression" and test.get("name") == facts.operation


def _is_within_dates(test: Element, now: float) -> bool:
    start = _instant(test.get("start"))
    end = _instant(test.get("end"))
    if len(test) or (start is None and end is None):
        return False
    return (start is None or start <= now) and (end is None or now < end)


def _compare(test: Element, actual: str | None) -> bool:
    operation = test.get("operation", "")
    expected = test.get("value", "")
    if operation == "defined":
        return actual is not None
    if operation == "not_defined":
        return actual is None
    if actual is None or operation not in _COMPARISONS:
        return operation == "ne"
    by_default = "number" if "." in actual + expected else "integer"
    kind = test.get("type") or ("string" if operation in ("eq", "ne") else by_default)
    pair = [_comparable(text, kind) for text in (actual, expected)]
    if None in pair:  # Pacemaker compares as text what is not of the type
        pair = [actual.lower(), expected.lower()]
    return bool(_COMPARISONS[operation](*pair))


def _comparable(text: str, kind: str) -> Any:
    """Return the text as a value of one of a rule's types, or None if it is not one."""
    if kind == "version":
        return values.version(re.sub(r"(\.0+)+$", "", text))
    number = re.match(_NUMBERS[kind], text.strip()) if kind in _NUMBERS else None
    return float(number[0]) if number else None


def _instant(text: str | None) -> float | None:
    """Return an ISO 8601 date in epoch seconds, or None if it is not one. With no zone, it is local."""
    match = _DATE.fullmatch((text or "").strip())
    if not match:
        return None
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    sign, offset_hours, offset_minutes = match.groups()[6:]
    local = time.mktime((max(year, 1971), month, day, hour, minute, second, 0, 0, -1))
    if not sign and not match[0].endswith("Z"):
        return local
    offset = int(offset_hours or 0) * 3600 + int(offset_minutes or 0) * 60
    return local + time.localtime(local).tm_gmtoff - (-offset if sign == "-" else offset)


def referent(element: Element, facts: Facts) -> Element:
    """Return what the element's id-ref names, or else the element."""
    reference = element.get("id-ref")
    return element if reference is None else facts.by_id.get(reference, element)
