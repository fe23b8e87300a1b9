"""How to get an earlier definition back from the present one, as JSON: the changed fields, less the secrets.

A patch is a list of entries, one for each element that differs. Each has the `path` of the element, and:

    "remove": true    if the earlier definition lacks the element;
    "insert": 2       if the present one does: its position among its siblings;
    "set": {...}      the attributes that differ.

An attribute's value is its text, or null if it was absent, or a list of pieces to join. A piece is text, or
the number of an option in the present value, or null for a secret that was left out.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from lxml import etree

from . import Element, definition, secrets

Patch = list[dict[str, Any]]
_Path = tuple[str, ...]
_LEFT_OUT = "\ue000"  # stands for a secret in a definition that a patch has given back


class Gap(NamedTuple):
    """An attribute of an earlier definition whose value was not stored."""

    element: Element
    attribute: str

    @property
    def primitive(self) -> str:
        """The id of the primitive that it belongs to, or nothing."""
        return "".join(self.element.xpath("ancestor::primitive/@id"))

    @property
    def name(self) -> str:
        return self.element.get("name") or f"the container's {self.attribute}"


def patch(present: Element, earlier: Element, private: Collection[str]) -> Patch:
    """Return what turns the present definition into the earlier one. `private` names secret parameters."""
    now, then = dict(_walk(present)), dict(_walk(earlier))
    entries: Patch = [
        {"path": list(path), "remove": True} for path in now if path not in then and path[:-1] in then
    ]
    for path, element in then.items():
        attributes = dict(now[path].items()) if path in now else {}
        names = [
            name for name in {**element.attrib, **attributes} if element.get(name) != attributes.get(name)
        ]
        stored = {name: _stored(element, name, attributes.get(name, ""), private) for name in names}
        parent = element.getparent()
        if path not in now and parent is not None:
            entries.append({"path": list(path), "insert": parent.index(element), "set": stored})
        elif stored:
            entries.append({"path": list(path), "set": stored})
    return entries


def apply(present: Element, entries: Any) -> Element | None:
    """Return the earlier definition, or None if the patch is absent, damaged or made for other XML."""
    result = copy.deepcopy(present)
    elements = dict(_walk(result))
    try:
        for entry in entries:
            _apply(entry, elements)
    except (LookupError, TypeError, ValueError, AttributeError):
        return None
    return result


def gaps(earlier: Element) -> list[Gap]:
    """Return where an earlier definition lacks a secret. It must not be written until there is none."""
    elements = earlier.iter(etree.Element)
    return [
        Gap(element, name) for element in elements for name, value in element.items() if _LEFT_OUT in value
    ]


def has_gap(value: str) -> bool:
    return _LEFT_OUT in value


def _walk(element: Element, path: _Path = ()) -> Iterator[tuple[_Path, Element]]:
    """Yield the element and all below it, parents first. Tools renumber pairs, so those go by name."""
    yield path, element
    for child in element.iterchildren(etree.Element):
        name = child.get("name") if child.tag == "nvpair" else None
        key = name or child.get("id") or child.get("id-ref", "")
        yield from _walk(child, (*path, f"{child.tag!s} {key}"))


def _stored(element: Element, attribute: str, present: str, private: Collection[str]) -> Any:
    value = element.get(attribute)
    if value is None:
        return None
    if element.tag in definition.ENGINES and attribute in secrets.COMMAND_LINES:
        return list(_pieces(value, secrets.split_options(present)))
    if element.tag == "nvpair" and attribute == "value":
        name = element.get("name", "")
        # What a secret has replaced is as likely to be one.
        if any(secrets.is_secret_parameter(name, text, private) for text in (value, present)):
            return [None]
    return [None] if _LEFT_OUT in value else value


def _pieces(command_line: str, present: list[str]) -> Iterator[int | str | None]:
    bare = [option.strip() for option in present]
    for option in secrets.split_options(command_line):
        text = option.strip()
        before, _, after = option.partition(text) if text else (option, "", "")
        if _LEFT_OUT not in text and text in bare:
            yield from (before, bare.index(text), after)
        elif _LEFT_OUT in text or secrets.is_secret_option(option):
            yield from (before, None)
        else:
            yield option


def _apply(entry: dict[str, Any], elements: dict[_Path, Element]) -> None:
    path = tuple(entry["path"])
    if "remove" in entry:
        elements[path[:-1]].remove(elements[path])
        return
    if "insert" in entry:
        elements[path] = etree.Element(path[-1].partition(" ")[0])
        elements[path[:-1]].insert(entry["insert"], elements[path])
    element = elements[path]
    for name, value in entry["set"].items():
        if value is None:
            element.attrib.pop(name, "")
        else:
            element.set(name, value if isinstance(value, str) else _joined(value, element.get(name, "")))


def _joined(pieces: list[int | str | None], present: str) -> str:
    options = secrets.split_options(present)
    texts = (options[piece].strip() if isinstance(piece, int) else piece for piece in pieces)
    return "".join(_LEFT_OUT if text is None else text for text in texts)
