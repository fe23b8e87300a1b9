"""A resource's definition: the part of its XML whose change makes Pacemaker restart every replica."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from lxml import etree

from . import Element, ids, legacy, secrets

ENGINES = ("podman", "docker", "rkt")
RESOURCES = ("primitive", "group", "clone", "master", "bundle")
_SPARE_SET = "-instance_attributes-0000"  # ends the id of the set that `ensure_first_set` adds
_PARAMETER = "parameter"  # the first word of a parameter's label
_COMMAND_LINES = {f"{engine} {name}" for engine in ENGINES for name in secrets.COMMAND_LINES}  # labels


@dataclass(frozen=True)
class Mount:
    source: str | None  # None only if absent
    target: str
    options: str | None = None
    absent: bool = False


@dataclass(frozen=True)
class BundleSpec:
    """What to change in a bundle. None means that a field is left as it is."""

    image: str | None = None
    options: str | None = None
    mounts: tuple[Mount, ...] = ()


def of(resource: Element) -> Element:
    """Return a copy without meta attributes, and with the parameters that all replicas are to end up with."""
    result = copy.deepcopy(resource)
    result.tail = None
    for owner in list(result.iter(*RESOURCES)):
        new_values = [pair for child in owner if _is(child, ids.NEW) for pair in child.iterchildren("nvpair")]
        owner[:] = [child for child in owner if not _is_apart(child) and not _is(child, ids.OLD, ids.NEW)]
        for pair in sorted(new_values, key=_origin):
            _put_back(owner, pair)
        owner[:] = [child for child in owner if not _is_unused_spare(child)]
    return result


def has_override_sets(resource: Element) -> bool:
    """Whether any set is left that was added for per-node overrides, which `of` would take out."""
    sets = resource.iter("instance_attributes")
    return any(_is(found, ids.OLD, ids.NEW) or _is_unused_spare(found) for found in sets)


def grafted(definition: Element, resource: Element) -> Element:
    """Return the definition as a whole resource, with the meta attributes of `resource`."""
    result = copy.deepcopy(definition)
    owners = {owner.get("id"): owner for owner in resource.iter(*RESOURCES)}
    for owner in result.iter(*RESOURCES):
        for position, child in enumerate(owners.get(owner.get("id"), ())):
            if _is_apart(child):
                owner.insert(position, copy.deepcopy(child))
    return result


def engine(bundle: Element) -> Element:
    """Return the element that describes the bundle's containers, or the resource itself if it has none."""
    return next(bundle.iterchildren(*ENGINES), bundle)


def changed(
    current: Element, spec: BundleSpec | None, parameters: Mapping[tuple[str, str], str | None]
) -> Element:
    """Return a changed copy. Parameters go by primitive and name, and None removes one."""
    result = copy.deepcopy(current)
    primitives = {primitive.get("id"): primitive for primitive in result.iter("primitive")}
    for (primitive, name), value in parameters.items():
        set_parameter(primitives[primitive], name, value)
    if spec is None:
        return result
    for name, value in (("image", spec.image), ("options", spec.options)):
        if value is not None and engine(result).get(name, "") != value:
            engine(result).set(name, value)
    for mount in spec.mounts:
        _set_mount(result, mount)
    return result


def own_pairs(primitive: Element, name: str) -> list[Element]:
    """Return the primitive's own settings of a parameter that are under no rule."""
    return list(primitive.xpath("instance_attributes[not(rule)]/nvpair[@name=$name]", name=name))


def set_parameter(primitive: Element, name: str, value: str | None) -> None:
    """Set a parameter in place, or with None remove it."""
    pairs = own_pairs(primitive, name)
    for pair in pairs:
        if value is not None:
            pair.set("value", value)
        elif (parent := pair.getparent()) is not None:
            parent.remove(pair)
    if value is None or pairs:
        return
    holder = base_set(primitive)
    pair_id = f"{holder.get('id')}-{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}"
    if _has_id(primitive, pair_id):
        pair_id += f"-{ids.checksum(name)}"
    etree.SubElement(holder, "nvpair", id=pair_id, name=name, value=value)


def base_set(primitive: Element) -> Element:
    """Return the set of parameters that other tools write to, which is the first. Make it if need be."""
    sets: list[Element] = primitive.xpath("instance_attributes[@id and not(rule)]")
    if sets:
        return sets[0]
    made = etree.Element("instance_attributes", id=f"{primitive.get('id')}-instance_attributes")
    primitive.insert(0, made)
    return made


def ensure_first_set(primitive: Element) -> None:
    """Give tools a set to write to that is not one of ours. `of` drops it again if it has stayed empty."""
    if not primitive.xpath("instance_attributes[@id and not(rule)]"):
        primitive.insert(0, etree.Element("instance_attributes", id=f"{primitive.get('id')}{_SPARE_SET}"))


def set_aside(pair: Element, set_id: str) -> Element:
    """Return a copy of a parameter for our set of that id. Its own id tells `of` where to put it back."""
    holder = pair.getparent()
    assert holder is not None
    moved = copy.deepcopy(pair)
    moved.set("id", f"{set_id}.{holder.index(pair)}.{pair.get('id')}")
    return moved


def fields(definition: Element) -> dict[str, str]:
    """Return every value that counts, by a label that does not depend on ids or order."""
    found = {}
    for element in definition.iter(etree.Element):
        if element.tag == "nvpair":
            found[_parameter_label(element)] = element.get("value", "")
        elif not element.xpath("ancestor-or-self::rule"):
            ignored = ("id", "target-dir", "description") if element is definition else ("id", "target-dir")
            label = _element_label(element)
            found.update({f"{label} {name}": value for name, value in element.items() if name not in ignored})
    return found


def essence(definition: Element) -> bytes:
    """Return bytes that are equal for two definitions if all that counts in them is."""
    return repr(sorted(fields(definition).items())).encode()


def digest(definition: Element) -> str:
    import hashlib

    return hashlib.sha256(essence(definition)).hexdigest()[:16]


def differ(one: Element, other: Element) -> bool:
    return fields(one) != fields(other)


def parameters_differ(one: Element, other: Element) -> bool:
    return any(label.startswith(_PARAMETER) for label, _ in fields(one).items() ^ fields(other).items())


def diff(old: Element, new: Element, private: Collection[str] = ()) -> list[str]:
    """Return the difference as lines that show no secret. `private` has the agent's secret names."""
    before, after = fields(old), fields(new)
    lines: list[str] = []
    for label in sorted({*before, *after}):
        if before.get(label) == after.get(label):
            continue
        if label in _COMMAND_LINES:
            lines += _diff_of_options(label, before.get(label, ""), after.get(label, ""))
            continue
        values = {sign: side[label] for sign, side in (("-", before), ("+", after)) if label in side}
        is_secret = any(_is_secret(label, value, private) for value in values.values())
        lines += [f"{sign} {label}: {secrets.MASK if is_secret else value}" for sign, value in values.items()]
    return lines


def _is_secret(label: str, value: str, private: Collection[str]) -> bool:
    kind, _, rest = label.partition(" ")
    return kind == _PARAMETER and secrets.is_secret_parameter(rest.partition(" ")[0], value, private)


def _diff_of_options(label: str, old: str, new: str) -> Iterator[str]:
    before = [option.strip() for option in secrets.split_options(old)]
    after = [option.strip() for option in secrets.split_options(new)]
    removed = [option for option in before if option and option not in after]
    added = [option for option in after if option and option not in before]
    yield from (f"- {label}: {secrets.masked_option(option)}" for option in removed)
    yield from (f"+ {label}: {secrets.masked_option(option)}" for option in added)
    if not removed and not added:
        yield f"+ {label}: (the same ones, arranged otherwise)"


def _group_member(element: Element) -> str:
    """Return the id of the group member that it is in, since the same label would fit several."""
    return "".join(element.xpath("ancestor-or-self::primitive[parent::group]/@id"))


def _parameter_label(pair: Element) -> str:
    parents = "../parent::*[self::bundle or self::clone or self::master or self::group]/@id"
    words = [_PARAMETER, pair.get("name") or pair.get("id-ref")]
    if owner := _group_member(pair) or "".join(pair.xpath(parents)):
        words += ["of", owner]
    if tests := pair.xpath("../rule//@*[name() != 'id']"):
        words.append(f"if {' '.join(tests)}")
    return " ".join(filter(None, words))


def _element_label(element: Element) -> str:
    special = {"storage-mapping": f"mount {element.get('target-dir')}", "op": f"op {element.get('name')}"}
    kind = special.get(str(element.tag), str(element.tag))
    which = element.get("interval") or element.get("port") or element.get("range")
    return " ".join(filter(None, (_group_member(element), kind, which)))


def _is(element: Element, *kinds: str) -> bool:
    return (element.get("id") or "").startswith(tuple(map(ids.of, kinds)))


def _is_apart(element: Element) -> bool:
    """Whether it is no part of the definition, and stays as it is when that changes."""
    return element.tag == "meta_attributes" or legacy.is_token(element)


def _is_unused_spare(element: Element) -> bool:
    return (element.get("id") or "").endswith(_SPARE_SET) and len(element) == 0


def _has_id(root: Element, wanted: str) -> bool:
    return any(element.get("id") == wanted for element in root.iter())


def _origin(pair: Element) -> tuple[int, str]:
    """Return the position and the id that a parameter had before `set_aside`. The id is empty if unknown."""
    holder = pair.getparent()
    assert holder is not None
    match = re.match(r"\.(\d+)\.(.+)", pair.get("id", "").removeprefix(holder.get("id", "")))
    return (int(match[1]), match[2]) if match else (0, "")


def _put_back(primitive: Element, pair: Element) -> None:
    """Make a new value the primitive's own again, unless the operator has set another since."""
    name = pair.get("name", "")
    position, pair_id = _origin(pair)
    if own_pairs(primitive, name):
        return
    if pair_id and not _has_id(primitive, pair_id):
        pair.set("id", pair_id)
        base_set(primitive).insert(position, pair)
    else:
        set_parameter(primitive, name, pair.get("value", ""))


def _set_mount(bundle: Element, mount: Mount) -> None:
    target = mount.target.rstrip("/")
    storage = bundle.find("storage")
    mappings = bundle.iterfind("storage/storage-mapping")
    mapping = next((found for found in mappings if found.get("target-dir", "").rstrip("/") == target), None)
    if mount.absent:
        if storage is not None and mapping is not None:
            storage.remove(mapping)
        return
    if storage is None:
        storage = etree.SubElement(bundle, "storage")
    if mapping is None:
        mount_id = ids.of(ids.MOUNT, bundle.get("id", ""), target)
        mapping = etree.SubElement(storage, "storage-mapping", {"id": mount_id, "target-dir": mount.target})
    if mount.source is not None:
        mapping.attrib.pop("source-dir-root", "")
        mapping.set("source-dir", mount.source)
    if mount.options is not None:
        mapping.set("options", mount.options)
