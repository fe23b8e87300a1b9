"""How the CIB's configuration differs after a round from what it should be."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring

from lab.campaign.evidence import Change

OURS = "pcmk-restart-"
MAY_STAY = {
    "crm_config": (f"{OURS}note-", f"{OURS}rollover-", f"{OURS}history-"),
    "resources": (f"{OURS}mount-",),
}


def is_configured(configuration: str, change: Change) -> bool:
    parts = [each for each in fromstring(configuration).iterfind("resources//*") if _is_part(each, change)]
    return len(parts) == 1 and parts[0].get("value", "") == change.edition


def differences(before: str, after: str, change: Change | None) -> list[str]:
    """Elements of <resources> and <constraints> that came (+) or went (-), other than the change."""
    made = change if change and is_configured(after, change) else None
    old, new = (
        [
            line
            for section in root
            if section.tag in ("resources", "constraints")
            for line in _lines(section, made)
        ]
        for root in map(fromstring, (before, after))
    )
    return [line for line in difflib.unified_diff(old, new, n=0) if line[1:2] == "<"]


def ours(configuration: str) -> list[str]:
    """The ids of what the product should have removed."""
    return [
        name
        for section in fromstring(configuration)
        for name in _ours(section, MAY_STAY.get(section.tag, ()))
    ]


def _ours(parent: Element, may_stay: tuple[str, ...]) -> Iterator[str]:
    for element in parent:
        name = element.get("id", "")
        if not name.startswith(OURS):
            yield from _ours(element, may_stay)
        elif not name.startswith(may_stay):
            yield name


def _is_part(element: Element, change: Change) -> bool:
    if change.mount:
        return element.get("target-dir") == change.mount
    return element.get("name") == "edition"


def _lines(parent: Element, ignored: Change | None) -> Iterator[str]:
    for element in parent:
        inner = list(_lines(element, ignored))
        # A resource's first parameter brings a set with it.
        if ignored and (_is_part(element, ignored) or (element.tag == "instance_attributes" and not inner)):
            continue
        attributes = "".join(f' {name}="{value}"' for name, value in sorted(element.items()))
        yield f"<{element.tag}{attributes}> in {parent.get('id', parent.tag)}"
        yield from inner
