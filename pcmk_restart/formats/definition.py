"""A resource's definition: the part of its XML whose change makes Pacemaker restart every replica."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lxml import etree

from . import documents, ids

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

ENGINES = ("podman", "docker", "rkt")
RESOURCES = ("primitive", "group", "clone", "master", "bundle")
_SECRET = r"(?:pass|pwd|secret|token|key|cred|auth|community|cookie)"
_SECRET_FOLLOWS = rf"""((?:^|\s)(?:-e|--env)[ =]?["']?\w+=|{_SECRET}[\w-]*[ =:]|(?:^|\s)-p ?(?![\d:]))"""


@dataclass(frozen=True)
class Mount:
    source: str | None  # None only if absent
    target: str
    options: str | None = None
    absent: bool = False


@dataclass(frozen=True)
class BundleSpec:
    """None means that a field is left as it is."""

    image: str | None = None
    options: str | None = None
    mounts: tuple[Mount, ...] = ()


def of(resource: Element) -> Element:
    """A copy, without meta attributes, and with the parameters that every replica is to end up with."""
    result = copy.deepcopy(resource)
    result.tail = None
    for owner in list(result.iter(*RESOURCES)):
        owner[:] = [e for e in owner if e.tag != "meta_attributes" and not _is(e, *ids.MARKS)]
        for added in [each for each in owner if _is(each, ids.NEW)]:
            owner.remove(added)
            for pair in added.iterchildren("nvpair"):
                if pair.get("name") not in (each.get("name") for each in own_pairs(owner)):
                    set_parameter(owner, pair.get("name", ""), pair.get("value", ""))
    return result


def grafted(definition: Element, resource: Element) -> Element:
    """The definition, with what `of` leaves out taken from the resource: its meta attributes and tokens."""
    result = copy.deepcopy(definition)
    owners = {each.get("id"): each for each in resource.iter(*RESOURCES)}
    for owner in result.iter(*RESOURCES):
        for position, each in enumerate(owners.get(owner.get("id"), ())):
            if each.tag == "meta_attributes" or _is(each, ids.TOKEN):
                owner.insert(position, copy.deepcopy(each))
    return result


def engine(bundle: Element) -> Element:
    return next(bundle.iterchildren(*ENGINES), bundle)


def changed(
    current: Element, spec: BundleSpec | None, parameters: Mapping[tuple[str, str], str | None]
) -> Element:
    """Parameters go by primitive and name, and None removes one. What is not named stays."""
    result = copy.deepcopy(current)
    primitives = {each.get("id"): each for each in result.iter("primitive")}
    for (primitive, name), value in parameters.items():
        set_parameter(primitives[primitive], name, value)
    for name, value in (("image", spec.image), ("options", spec.options)) if spec else ():
        if value is not None and engine(result).get(name, "") != value:
            engine(result).set(name, value)
    for mount in spec.mounts if spec else ():
        _set_mount(result, mount)
    return result


def own_pairs(primitive: Element) -> Iterator[Element]:
    """Its parameters that are under no rule."""
    yield from primitive.xpath("instance_attributes[not(rule)]/nvpair")


def set_parameter(primitive: Element, name: str, value: str | None) -> None:
    pairs = [pair for pair in own_pairs(primitive) if pair.get("name") == name]
    for pair in pairs:
        if value is not None:
            pair.set("value", value)
        elif (parent := pair.getparent()) is not None:
            parent.remove(pair)
    if value is not None and not pairs:
        holder = base_set(primitive)
        plain = f"{holder.get('id')}-{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}"
        is_taken = any(each.get("id") == plain for each in primitive.iter())
        etree.SubElement(
            holder, "nvpair", id=plain + f"-{ids.checksum(name)}" * is_taken, name=name, value=value
        )


def base_set(primitive: Element) -> Element:
    """The set that other tools write to: the first. It is made if there is none."""
    for each in primitive.xpath("instance_attributes[@id and not(rule)]"):
        found: Element = each
        return found
    made = etree.Element("instance_attributes", id=f"{primitive.get('id')}-instance_attributes")
    primitive.insert(0, made)
    return made


def fields(definition: Element) -> dict[str, str]:
    """Every value that counts, by a label that does not depend on ids or order."""
    found = {}
    for each in definition.iter(etree.Element):
        if each.xpath("ancestor-or-self::rule"):
            continue
        # In a group, the same label would fit several members.
        member = "".join(each.xpath("ancestor-or-self::primitive[parent::group]/@id"))
        if each.tag == "nvpair":
            owner = "".join(
                each.xpath("../parent::*[self::bundle or self::clone or self::master or self::group]/@id")
            )
            tests = each.xpath("../rule//@*[name() != 'id']")
            scope = (
                f"of {member or owner}" if member or owner else "",
                f"if {' '.join(tests)}" if tests else "",
            )
            found[" ".join(filter(None, ("parameter", each.get("name") or each.get("id-ref"), *scope)))] = (
                each.get("value", "")
            )
            continue
        labels = {"storage-mapping": f"mount {each.get('target-dir')}", "op": f"op {each.get('name')}"}
        label = (
            member,
            labels.get(str(each.tag), str(each.tag)),
            each.get("interval") or each.get("port") or each.get("range"),
        )
        for name, value in each.items():
            if name not in ("id", "target-dir") and (name != "description" or each is not definition):
                found[" ".join(filter(None, (*label, name)))] = value
    return found


def essence(definition: Element) -> bytes:
    return repr(sorted(fields(definition).items())).encode()


def digest(definition: Element) -> str:
    import hashlib

    return hashlib.sha256(essence(definition)).hexdigest()[:16]


def diff(old: Element, new: Element) -> list[str]:
    before, after = fields(old), fields(new)
    return [
        f"{sign} {label}: {_masked(label, side[label])}"
        for label in sorted({*before, *after})
        if before.get(label) != after.get(label)
        for sign, side in (("-", before), ("+", after))
        if label in side
    ]


def dump(resource: Element) -> bytes:
    return b"<cib><configuration><resources>%s</resources></configuration></cib>" % etree.tostring(
        resource, with_tail=False
    )


def load(data: bytes) -> Element | None:
    return documents.parse_xml(data, "cib", "a stored definition")[0][0][0] if data else None


def _is(element: Element, *kinds: str) -> bool:
    return (element.get("id") or "").startswith(tuple(map(ids.of, kinds)))


def _set_mount(bundle: Element, mount: Mount) -> None:
    target = mount.target.rstrip("/")
    mappings = bundle.iterfind("storage/storage-mapping")
    mapping = next((each for each in mappings if each.get("target-dir", "").rstrip("/") == target), None)
    storage = bundle.find("storage")
    if mount.absent:
        if storage is not None and mapping is not None:
            storage.remove(mapping)
        return
    if mapping is None:
        name = ids.of("mount", bundle.get("id", ""), target)
        storage = etree.SubElement(bundle, "storage") if storage is None else storage
        mapping = etree.SubElement(storage, "storage-mapping", {"id": name, "target-dir": mount.target})
    if mount.source is not None:
        mapping.attrib.pop("source-dir-root", "")
        mapping.set("source-dir", mount.source)
    if mount.options is not None:
        mapping.set("options", mount.options)


def _masked(label: str, value: str) -> str:
    """Environment variables, and anything named like a password, stay out of output and logs."""
    if label.startswith("parameter") and re.search(_SECRET, label.split()[1], re.IGNORECASE):
        return "***"
    value = re.sub(r"(://[^/\s:@]*:)\S*@", r"\1***@", value)
    return re.sub(_SECRET_FOLLOWS + r"""(?:"[^"]*"|'[^']*'|\S+)""", r"\1***", value, flags=re.IGNORECASE)
