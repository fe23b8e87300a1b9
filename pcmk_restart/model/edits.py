"""What we put in the CIB and take out of it, as values that apply to the cluster and to a copy alike."""

from __future__ import annotations

import copy
import datetime
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from lxml import etree

from ..cib import Cib
from ..formats import Element, ids, legacy
from . import records
from .snapshot import Snapshot

# Seconds until a dated edit expires, unless its run renews it. Corosync takes at least 2 s to notice that a
# node is lost, so an edit whose run died with that node delays the failover by 20 s at the most.
LIFE = 22.0
_OUTLASTS_BY = datetime.timedelta(seconds=15)  # for an edit of the kind RESUME


class Edit(NamedTuple):
    """A dated constraint that keeps a resource, or its promoted role, off all other nodes."""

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
    put: tuple[Element, ...] = ()  # fragments of <configuration> or <status>, merged by tag and id
    remove: tuple[str, ...] = ()  # XPaths below <configuration>
    replace: Element | None = None  # a top-level resource, or the whole <configuration>
    lease: str = ""  # a condition on <cib> that is enough for `remove`, whatever else has changed
    only_if: tuple[str, ...] = ()  # conditions on <cib> that `replace` needs besides the version

    def __bool__(self) -> bool:
        return bool(self.put or self.remove) or self.replace is not None

    def __add__(self, other: Change) -> Change:
        return Change(
            self.put + other.put, self.remove + other.remove, self.replace, self.lease, self.only_if
        )

    def applied_to(self, root: Element) -> Element:
        """Return a copy of a CIB, as cibadmin would leave it after this change."""
        root = copy.deepcopy(root)
        configuration = next(merged(root, self.put).iterchildren("configuration"))
        for element in [found for xpath in self.remove for found in configuration.xpath(xpath)]:
            if (parent := element.getparent()) is not None:
                parent.remove(element)
        if self.replace is not None:
            root.replace(configuration, with_replaced(configuration, self.replace))
            etree.strip_tags(root, etree.Comment)
        return root


def with_replaced(configuration: Element, new: Element) -> Element:
    """Return a new configuration, which is `new` or has that as one of its top-level resources."""
    if new.tag == "configuration":
        return copy.deepcopy(new)
    result = copy.deepcopy(configuration)
    for section in result.iterchildren("resources"):
        section[:] = [copy.deepcopy(new) if _identity(old) == _identity(new) else old for old in section]
    return result


def constraint(cib: Cib, owner: str, edit: Edit, end: str) -> Element:
    """Return the fragment that puts an edit in force until `end`."""
    name = edit.id(owner)
    holder = location(name, edit.target)
    rule = dated_rule(holder, name, _end_of(name, end), score="INFINITY" if edit.prefers else "-INFINITY")
    if edit.kind in (ids.DEMOTE, ids.RESUME):
        rule.set("role", cib.promoted_role)
    elif cib.element(edit.target).tag == "bundle" and cib.resources[edit.target].children:
        not_on_guests(rule, name)
    for number, node in enumerate(edit.nodes):
        on_node(rule, f"{name}-node-{number}", "eq" if edit.prefers else "ne", node)
    return holder.getroottree().getroot()


def only(snapshot: Snapshot, owner: str, edits: Iterable[Edit], end: str) -> Change:
    """Return what is left to write for these to be the owner's only dated edits."""
    wanted, present = {edit.id(owner): edit for edit in edits}, snapshot.edits(owner, *ids.DATED)
    new = (
        constraint(snapshot.known_cib, owner, edit, end)
        for name, edit in wanted.items()
        if name not in present
    )
    return Change(put=tuple(new), remove=lifted(ids.shortened(present - set(wanted), wanted)))


def renewal(cib: Cib, name: str, end: str) -> Element:
    """Return the fragment that gives the dated edit of that id a new end."""
    expression = path_to(cib.element(f"{name}-end"))
    expression.set("end", _end_of(name, end))
    return expression.getroottree().getroot()


def record(name: str, value: records.Record | str, key: str = "") -> Element:
    """Return the fragment that stores a cluster property in a set of its own. `key` defaults to the id."""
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
    """Return what is left to write for these hosts' notes to be as `amend` makes them."""
    fragments = []
    for host in hosts:
        stored = snapshot.note(resource, host)
        if (wanted := amend(stored, host)) != stored:
            fragments.append(record(records.note_id(resource, host), wanted))
    return Change(put=tuple(fragments))


def lease(run: records.Run) -> Element:
    """Return the fragment that stores a run's lease and journal."""
    template = unused_template(records.run_id(run.resource))
    template.set("description", records.dump(run))
    return template.getroottree().getroot()


def lifted(prefixes: Iterable[str]) -> tuple[str, ...]:
    """Return XPaths of the edits whose ids start so. A setting of the operator's in a set of ours stays."""
    named = " or ".join(f"starts-with(@id,'{prefix}')" for prefix in prefixes)
    if not named:
        return ()
    our_values = (f"@value='{value}'" for value in (ids.OUR_FALSE, *legacy.SETTING_VALUES))
    ours = " or ".join((f"starts-with(@name|@id-ref,'{ids.PREFIX}')", *our_values))
    sets = f"resources//meta_attributes[{named}]"
    return (
        f"constraints/rsc_location[{named}]",
        f"crm_config/cluster_property_set[{named}][nvpair/@value='{ids.OUR_FALSE}']",
        f"rsc_defaults/meta_attributes[{named}][nvpair/@value='{ids.OUR_FALSE}']",
        f"resources/template[{named}][meta_attributes]",
        f"{sets}/../meta_attributes[@id=concat(../@id,'{ids.SPARE_SET}')][not(*)]",
        f"{sets}[not(nvpair[not({ours})])]",
        f"{sets}[nvpair[not({ours})]]/*[self::rule or {ours}]",
    )


def in_resources(names: Iterable[str]) -> tuple[str, ...]:
    """Return XPaths of the elements with these ids inside resources."""
    return tuple(f"resources//*[@id='{name}']" for name in names)


def stored(*names: str) -> tuple[str, ...]:
    """Return XPaths of these cluster properties."""
    return tuple(f"crm_config/cluster_property_set[@id='{name}']" for name in names)


def joined(fragments: Iterable[Element]) -> list[Element]:
    """Return the fragments as one for each section, the configuration first. One write takes one section."""
    return sorted(merged(etree.Element("cib"), fragments), key=lambda section: str(section.tag))


def merged(parent: Element, children: Iterable[Element]) -> Element:
    """Merge as `cibadmin --modify` does: elements match by tag and id, and new ones are added."""
    present = {_identity(each): each for each in reversed(parent)}
    deeper: dict[Element, list[Element]] = {}
    for element in children:
        twin = present.get(_identity(element))
        if twin is None:
            twin = present[_identity(element)] = copy.deepcopy(element)
            parent.append(twin)
        else:
            twin.attrib.update(dict(element.items()))
            deeper.setdefault(twin, []).extend(element)
    for twin, its_children in deeper.items():
        merged(twin, its_children)
    return parent


def location(name: str, resource: str) -> Element:
    """Return an empty location constraint, inside a new fragment."""
    return child(child(etree.Element("configuration"), "constraints"), "rsc_location", name, rsc=resource)


def unused_template(name: str) -> Element:
    """Return a resource template, inside a new fragment. The schema wants it to name an agent."""
    agent = {"class": "ocf", "provider": "pacemaker", "type": "Dummy"}
    return child(child(etree.Element("configuration"), "resources"), "template", name, **agent)


def dated_rule(parent: Element, name: str, end: str, *, score: str) -> Element:
    """Add a rule that holds until `end`, and return it. `renewal` finds its date by `name`."""
    rule = child(parent, "rule", f"{name}-rule", score=score)
    child(rule, "date_expression", f"{name}-end", operation="lt", end=end)
    return rule


def on_node(rule: Element, name: str, operation: str, node: str) -> None:
    """Add a test of the node's name to a rule."""
    child(rule, "expression", name, attribute="#uname", operation=operation, value=node)


def not_on_guests(rule: Element, name: str) -> None:
    """Keep a bundle's rule from banning the service inside from its own guests."""
    child(rule, "expression", f"{name}-kind", attribute="#kind", operation="ne", value="container")


def path_to(element: Element) -> Element:
    """Return a bare copy of the element, inside bare copies of its ancestors up to <configuration>."""
    parent = element.getparent()
    if element.tag == "configuration" or parent is None:
        return etree.Element("configuration")
    return child(path_to(parent), str(element.tag), element.get("id"))


def child(parent: Element, tag: str, id: str | None = None, /, **attributes: str) -> Element:
    return etree.SubElement(parent, tag, {"id": id, **attributes} if id else attributes)


def _identity(element: Element) -> tuple[object, str | None]:
    return element.tag, element.get("id")


def _end_of(name: str, end: str) -> str:
    if not (end and name.startswith(ids.of(ids.RESUME))):
        return end
    moment = end.removesuffix("Z")
    return end.replace(moment, str(datetime.datetime.fromisoformat(moment) + _OUTLASTS_BY))
