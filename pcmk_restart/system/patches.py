"""The patch by which `cibadmin --patch` turns one configuration into another, and touches nothing else."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from lxml import etree

from ..formats import Element
from ..formats.configuration import canonical

_ROOT = "/cib/configuration"


def between(cib: Element, old: Element, new: Element) -> Element:
    """`cib` has the attributes of the one version to which the patch applies. `old` has its comments."""
    source = {name: cib.get(name, "0") for name in ("admin_epoch", "epoch", "num_updates")}
    target = {**source, "epoch": str(int(source["epoch"]) + 1), "num_updates": "0"}
    diff = etree.Element("diff", format="2")
    version = etree.SubElement(diff, "version")
    etree.SubElement(version, "source", source)
    etree.SubElement(version, "target", target)
    changes = list(_changes(_ROOT, old, new))
    diff.extend(sorted(changes, key=lambda change: change.get("operation") != "delete"))
    return diff


def _changes(path: str, old: Element, new: Element) -> Iterator[Element]:
    """Below the sections, an item that differs is deleted and created anew."""
    import difflib

    def keys(children: list[Element]) -> list[str]:
        return [str(child.tag) if path == _ROOT else repr(canonical(child)) for child in children]

    before, after = (list(parent.iterchildren(etree.Element)) for parent in (old, new))
    left = list(old)  # comments count towards a position
    previous: Element | None = None
    matcher = difflib.SequenceMatcher(None, keys(before), keys(after), autojunk=False)
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        gone, come = before[old_start:old_end], after[new_start:new_end]
        if kind == "equal":
            previous = gone[-1]
            for section, wanted in zip(gone, come) if path == _ROOT else ():
                yield from _changes(f"{path}/{section.tag!s}", section, wanted)
            continue
        position = left.index(gone[0]) if gone else 0 if previous is None else left.index(previous) + 1
        for child in gone:
            left.remove(child)
            own = f"[@id='{child.get('id')}']" if child.get("id") else ""
            yield etree.Element("change", operation="delete", path=f"{path}/{child.tag!s}{own}")
        for offset, child in enumerate(come):
            left.insert(position + offset, child)
            creation = etree.Element("change", operation="create", path=path, position=str(position + offset))
            creation.append(copy.deepcopy(child))
            yield creation
