"""A definition that is yet to be written, as the observers are told of it: a patch that holds no secret."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ..formats import Element, definition, undo
from ..model.snapshot import Snapshot


def dump(snapshot: Snapshot, new: Element, private: Collection[str]) -> dict[str, Any]:
    """Return the patch under the digest of the definition that it is for."""
    present = _present(snapshot, new.attrib["id"])
    return {definition.digest(present): undo.patch(present, definition.of(new), private)}


def load(patches: Mapping[str, Any], snapshot: Snapshot, name: str) -> Element | None:
    """Return the definition that is proposed for a resource, if one is.

    If it has new secrets, only its image is taken: the rest cannot be tested without them.
    """
    present = _present(snapshot, name)
    new = undo.apply(present, patches.get(definition.digest(present)))
    if new is None or not undo.gaps(new):
        return new
    if image := definition.engine(new).get("image"):
        definition.engine(present).set("image", image)
    return present


def is_whole(patches: Mapping[str, Any], snapshot: Snapshot, new: Element) -> bool:
    """Whether the observers learn all of the new definition from it."""
    told = load(patches, snapshot, new.attrib["id"])
    return told is not None and not definition.differ(told, new)


def _present(snapshot: Snapshot, name: str) -> Element:
    return definition.of(snapshot.known_cib.element(name))
