"""What earlier releases left in a CIB, read into today's terms. No other module knows these forms.

| Release | Left                                                                                        |
|---------|---------------------------------------------------------------------------------------------|
| 137ddcb | Tokens; a dated target-role; whole definitions in the record's `previous` and `target`      |
| 512821d | Whole definitions under a cipher in `sealed`; a copy of the resource in the hold of an init |
| Both    | A hold with no date, which is made of named meta attributes                                 |

Their other records lack only fields that are optional.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from . import Element, documents, ids, packing

# A token is a dummy parameter for one host. Like any per-node override, it can go only while that host's
# replica is down. Unlike the others, it does not mean that the replica is outdated.
_TOKEN = "token"
OVERRIDE_KINDS = (_TOKEN,)

# The values by which their meta attributes are told from the operator's: maintenance, and target-role.
SETTING_VALUES = (ids.OUR_TRUE, "STOPPED")

_SALT_LENGTH = 16


class Definitions(NamedTuple):
    good: Element | None  # the last that is known to work, while a newer one is on trial
    undo: Element | None  # the one before the last change that succeeded


def is_token(element: Element) -> bool:
    return (element.get("id") or "").startswith(ids.of(_TOKEN))


def hosts_with_tokens(resource: Element | None) -> list[str]:
    if resource is None:
        return []
    tests = "self::bundle//expression[starts-with(@id,$own)]/@value"
    return sorted(map(str, resource.xpath(tests, own=ids.of(_TOKEN, resource.attrib["id"]))))


def is_undated_hold(sets: Iterable[Element]) -> bool:
    """Whether these meta attribute sets of one hold will stay in force until somebody removes them."""
    return any(attribute_set.find("rule") is None for attribute_set in sets)


def has_whole_definitions(record: str | None) -> bool:
    """Whether this record of a definition change has yet to be converted."""
    return any(_text(record, field) for field in ("sealed", "previous", "target"))


def earlier_definitions(record: str | None, key: bytes, *, is_unfinished: bool) -> Definitions:
    """Return the definitions in a record of a change. `key` is the essence of the present definition."""
    for sealed in _text(record, "sealed").split():
        if data := _unseal(sealed, key):
            good, _, undo = data.partition(b"\0")
            return Definitions(_resource(good), _resource(undo))
    previous = packing.unpack(_text(record, "previous")) if is_unfinished else b""
    return Definitions(_resource(previous), None)


def definition_to_write(record: str | None) -> Element | None:
    """Return the definition that the run meant to write under its hold."""
    return _resource(packing.unpack(_text(record, "target")))


def resource_before_init(resource: Element) -> Element | None:
    """Return the whole resource as it was when it was held for an init command."""
    pair = resource.find(f"meta_attributes/nvpair[@name='{ids.PREFIX}previous']")
    return None if pair is None else _resource(packing.unpack(pair.get("value", "")))


def _text(record: str | None, field: str) -> str:
    try:
        value = json.loads(record or "{}").get(field)
    except (ValueError, RecursionError, AttributeError):
        return ""
    return value if isinstance(value, str) else ""


def _unseal(text: str, key: bytes) -> bytes:
    """Return the content, or nothing if it was sealed with another key. zlib's checksum tells."""
    import hashlib

    data = packing.unpack(text)
    salt, masked = data[:_SALT_LENGTH], data[_SALT_LENGTH:]
    stream = hashlib.shake_256(salt + key).digest(len(masked))
    try:
        return zlib.decompress(bytes(a ^ b for a, b in zip(masked, stream)))
    except zlib.error:
        return b""


def _resource(data: bytes) -> Element | None:
    if not data:
        return None
    return documents.parse_xml(data, "cib", "a stored definition").find("configuration/resources/*")
