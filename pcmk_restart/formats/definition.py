"""A bundle's definition: the part of its XML whose change makes Pacemaker restart every replica."""

from __future__ import annotations

import binascii
import copy
import re
import zlib
from typing import TYPE_CHECKING

from lxml import etree

from ..cib import ENGINES
from . import documents, ids

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

    from ..deploy.manifest import BundleSpec

SECTIONS = (*ENGINES, "network", "storage", "primitive")
_SECRET = re.compile(
    r"""((?:^|\s)(?:-e|--env)[ =]?["']?\w+=|(?:pass|secret|token|key|cred)[\w-]*[ =])""", re.I
)


def of(bundle: Element) -> Element:
    """A copy, without meta attributes: those are the operator's, or our hold."""
    result = etree.Element("bundle", id=bundle.get("id", ""))
    result.extend(copy.deepcopy(section) for section in bundle.iterchildren(*SECTIONS))
    for meta in result.findall("primitive/meta_attributes"):
        parent = meta.getparent()
        assert parent is not None
        parent.remove(meta)
    return result


def engine(bundle: Element) -> Element:
    return next(bundle.iterchildren(*ENGINES), bundle)


def changed(current: Element, spec: BundleSpec) -> Element:
    """The definition with the fields that a manifest names; the rest stays."""
    result = copy.deepcopy(current)
    for name, value in (("image", spec.image), ("options", spec.options)):
        if value is not None and engine(result).get(name, "") != value:
            engine(result).set(name, value)
    for mount in spec.mounts:
        storage = result.find("storage")
        if storage is None:
            storage = etree.SubElement(result, "storage")
        target = mount.target.rstrip("/")
        mapping = next((each for each in storage if each.get("target-dir", "").rstrip("/") == target), None)
        if mount.absent:
            if mapping is not None:
                storage.remove(mapping)
            continue
        if mapping is None:
            name = ids.of("mount", result.get("id", ""), target)
            mapping = etree.SubElement(storage, "storage-mapping", {"id": name, "target-dir": mount.target})
        if mount.source is not None:
            mapping.attrib.pop("source-dir-root", "")
            mapping.set("source-dir", mount.source)
        if mount.options is not None:
            mapping.set("options", mount.options)
    return result


def fields(element: Element) -> dict[str, str]:
    """Every value that counts, by a label that does not depend on ids or order."""
    found = {}
    for each in element.iter():
        if each.tag == "nvpair":
            found[f"parameter {each.get('name')}"] = each.get("value", "")
            continue
        label = {"storage-mapping": f"mount {each.get('target-dir')}", "op": f"op {each.get('name')}"}.get(
            str(each.tag), str(each.tag)
        )
        suffix = each.get("interval") or each.get("port") or each.get("range")
        for name, value in each.items():
            if name not in ("id", "target-dir"):
                found[" ".join(filter(None, (label, suffix, name)))] = value
    return found


def digest(definition: Element) -> str:
    import hashlib

    return hashlib.sha256(repr(sorted(fields(definition).items())).encode()).hexdigest()[:16]


def diff(old: Element, new: Element) -> list[str]:
    before, after = fields(old), fields(new)
    return [
        f"{sign} {label}: {_masked(label, side[label])}"
        for label in sorted({*before, *after})
        if before.get(label) != after.get(label)
        for sign, side in (("-", before), ("+", after))
        if label in side
    ]


def _masked(label: str, value: str) -> str:
    """Parameters, environment variables and anything named like a password stay out of output and logs."""
    if label.startswith("parameter"):
        return "***"
    value = re.sub(r"(://[^/\s:@]*:)[^\s@]*@", r"\1***@", value)
    return re.sub(_SECRET.pattern + r"""(?:(?<==)"[^"]*"|(?<==)'[^']*'|\S+)""", r"\1***", value, flags=re.I)


def pack(definition: Element) -> str:
    """Short, and not readable by a glance at the cluster's properties."""
    holder = etree.Element("cib")
    etree.SubElement(etree.SubElement(holder, "configuration"), "resources").append(copy.deepcopy(definition))
    return binascii.b2a_base64(zlib.compress(etree.tostring(holder)), newline=False).decode()


def unpack(text: str) -> Element:
    return documents.parse_xml(zlib.decompress(binascii.a2b_base64(text)), "cib", "a stored definition")[0][
        0
    ][0]
