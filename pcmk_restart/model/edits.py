"""What we put in the CIB and take out of it, as values that apply to the cluster and to a copy alike."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from lxml import etree

from ..cib import Cib
from ..formats import ids
from . import records
from .snapshot import Snapshot

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

# Seconds until a dated edit expires, unless its run renews it. Corosync takes at least 2 s to notice that a
# node is lost, so an edit whose run died with that node delays the failover by 20 s at the most.
LIFE = 22.0


class Edit(NamedTuple):
    """A dated constraint that keeps a resource, or with DEMOTE its promoted role, off all other nodes."""

    kind: str
    target: str
    nodes: tuple[str, ...]
    prefers: bool = False  # instead it draws the resource to its one node, and so still allows a failover

    def id(self, owner: str) -> str:
        return f"{ids.of(self.kind, owner)}-{ids.checksum(repr(tuple(self)))}"


class Call(NamedTuple):
    """What only a tool other than cibadmin can change."""

    action: str  # cleanup, refresh, standby or unstandby
    node: str
    resource: str = ""


@dataclass(frozen=True)
class Change:
    put: tuple[Element, ...] = ()  # fragments of <configuration>, merged by tag and id
    remove: tuple[str, ...] = ()  # XPaths below <configuration>
    replace: Element | None = None  # a top-level resource
    lease: str = ""  # a condition on <cib> that is enough for `remove`, whatever else has changed
    only_if: tuple[str, ...] = ()  # conditions on <cib> that `replace` needs besides the version

    def __bool__(self) -> bool:
        return bool(self.put or self.remove) or self.replace is not None

    def __add__(self, other: Change) -> Change:
        return Change(
            self.put + other.put, self.remove + other.remove, self.replace, self.lease, self.only_if
        )

    def applied_to(self, root: Element) -> Element:
        """A copy of a CIB, as cibadmin would leave it."""
        root = copy.deepcopy(root)
        configuration = merged(self.put, next(root.iterchildren("configuration")))
        for xpath in self.remove:
            for element in configuration.xpath(xpath):
                element.getparent().remove(element)
        if (new := self.replace) is not None:
            for section in configuration.iterchildren("resources"):
                section[:] = [copy.deepcopy(new) if _twins(each, new) else each for each in section]
            etree.strip_tags(root, etree.Comment)
        return root


def constraint(cib: Cib, owner: str, edit: Edit, end: str) -> Element:
    name = edit.id(owner)
    root = etree.Element("configuration")
    location = child(child(root, "constraints"), "rsc_location", name, rsc=edit.target)
    rule = child(location, "rule", f"{name}-rule", score="INFINITY" if edit.prefers else "-INFINITY")
    child(rule, "date_expression", f"{name}-end", operation="lt", end=end)
    if edit.kind == ids.DEMOTE:
        rule.set("role", cib.promoted_role)
    elif cib.element(edit.target).tag == "bundle" and cib.resources[edit.target].children:
        # Otherwise the service inside would be banned from its own guests.
        child(rule, "expression", f"{name}-kind", attribute="#kind", operation="ne", value="container")
    for number, node in enumerate(edit.nodes):
        on_node(rule, f"{name}-node-{number}", "eq" if edit.prefers else "ne", node)
    return root


def renewal(cib: Cib, name: str, end: str) -> Element:
    expression = path_to(cib.element(f"{name}-end"))
    expression.set("end", end)
    return expression.getroottree().getroot()


def record(name: str, value: records.Record | str, key: str = "") -> Element:
    root = etree.Element("configuration")
    holder = child(child(root, "crm_config"), "cluster_property_set", name)
    text = value if isinstance(value, str) else records.dump(value)
    child(holder, "nvpair", f"{name}-value", name=key or name, value=text)
    return root


def notes(
    snapshot: Snapshot,
    resource: str,
    hosts: Iterable[str],
    amend: Callable[[records.Note, str], records.Note],
) -> Change:
    """What is left to write for these hosts' notes to be as `amend` makes them."""
    pairs = ((host, snapshot.note(resource, host)) for host in hosts)
    amended = ((host, amend(note, host), note) for host, note in pairs)
    return Change(
        put=tuple(record(records.note_id(resource, host), new) for host, new, old in amended if new != old)
    )


def lease(run: records.Run) -> Element:
    root = etree.Element("configuration")
    agent = {"class": "ocf", "provider": "pacemaker", "type": "Dummy"}  # the schema wants one
    name = records.run_id(run.resource)
    child(child(root, "resources"), "template", name, **agent, description=records.dump(run))
    return root


def lifted(prefixes: Iterable[str]) -> tuple[str, ...]:
    """XPaths of the edits whose ids start so. A setting of the operator's in a set of ours stays."""
    named = " or ".join(f"starts-with(@id,'{prefix}')" for prefix in prefixes)
    ours = " or ".join(("starts-with(@name,'pcmk-restart-')", *(f"@value='{v}'" for v in ids.OUR_VALUES)))
    sets = f"resources//meta_attributes[{named}]"
    paths = (
        f"constraints/rsc_location[{named}]",
        f"crm_config/cluster_property_set[{named}][nvpair/@value='{ids.OUR_FALSE}']",
        f"{sets}[not(nvpair[not({ours})])]",
        f"{sets}[nvpair[not({ours})]]/*[self::rule or {ours}]",
    )
    return paths if named else ()


def in_resources(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"resources//*[@id='{name}']" for name in names)


def stored(*names: str) -> tuple[str, ...]:
    """XPaths of these cluster properties."""
    return tuple(f"crm_config/cluster_property_set[@id='{name}']" for name in names)


def merged(fragments: Iterable[Element], into: Element | None = None) -> Element:
    """As `cibadmin --modify` does it: elements match by tag and id, and new ones are added."""
    result = etree.Element("configuration") if into is None else into
    for fragment in fragments:
        result.attrib.update(dict(fragment.items()))
        for each in fragment:
            if (twin := next((e for e in result if _twins(e, each)), None)) is None:
                result.append(copy.deepcopy(each))
            else:
                merged([each], twin)
    return result


def on_node(rule: Element, name: str, operation: str, node: str) -> None:
    child(rule, "expression", name, attribute="#uname", operation=operation, value=node)


def path_to(element: Element) -> Element:
    """A bare copy of the element and of its ancestors up to <configuration>."""
    parent = element.getparent()
    if element.tag == "configuration" or parent is None:
        return etree.Element("configuration")
    return child(path_to(parent), str(element.tag), element.get("id"))


def child(parent: Element, tag: str, id: str | None = None, /, **attributes: str) -> Element:
    return etree.SubElement(parent, tag, {"id": id, **attributes} if id else attributes)


def _twins(one: Element, other: Element) -> bool:
    return one.tag == other.tag and one.get("id") == other.get("id")
