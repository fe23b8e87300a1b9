"""Leaves out of a large CIB the resources that a step cannot touch. The scheduler's time grows with them."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from functools import cached_property

from lxml import etree

from ..cib import Cib
from ..formats import Element
from ..formats.crm_mon import base_name
from ..model.snapshot import Snapshot

_FEWEST_PRIMITIVES = 20  # Leaving out fewer does not pay for the extra run of crm_mon.
# The constraints that depend on a node attribute, which any agent may set.
_BY_ATTRIBUTE = (
    "configuration/constraints/*"
    "[.//@score-attribute or .//expression[not(starts-with(@attribute,'#'))] or @node-attribute]"
)
# The elements whose children may belong to one resource, and the elements on the way to them.
_LISTS = (
    ". | configuration | configuration/resources | configuration/constraints"
    " | configuration/constraints/*[resource_set] | configuration/constraints/*/resource_set"
    " | status | status/node_state | status/node_state/lrm | status/node_state/lrm/lrm_resources"
)
_NOBODY = ""  # The owner of an element that belongs to no resource, and so is always kept.


class Pruner:
    """Makes copies of one CIB, each without the bystanders of a step on some resource.

    A bystander is a resource that no chain of constraints links to that one. The CIB is indexed once, so a
    copy takes time only for what it keeps.
    """

    def __init__(self, snapshot: Snapshot, cib: Cib) -> None:
        self.snapshot = snapshot
        self._cib = cib

    def without_bystanders(self, resource: str, *, all_of_them: bool) -> Element | None:
        """Return the copy for a step on this resource, or None if little can be left out.

        A bystander that runs on every node neither moves nor changes the balance of the load. The others
        may, so they are left out only with `all_of_them`.
        """
        snapshot = self.snapshot
        if resource not in snapshot.resources or self._size < _FEWEST_PRIMITIVES:
            return None
        linked = snapshot.linked(resource)
        if self._is_all_entangled or linked & self._node_providers:
            return None
        kept = linked | self._always_needed
        if not all_of_them:
            hosts = len(snapshot.hosts)
            movable = (other.id for other in snapshot.resources.values() if len(other.replicas) < hosts)
            kept |= self._with_linked(movable)
        if self._size - self._size_of(kept) < _FEWEST_PRIMITIVES:
            return None
        root = self._copy(self._cib.root, kept)
        _remove_emptied_sets(root)
        return root

    @cached_property
    def _size(self) -> int:
        return self._size_of(self._cib.resources)

    def _size_of(self, names: Iterable[str]) -> int:
        """Return how many primitive instances the configured ones among these resources have."""
        resources = self.snapshot.resources
        return sum(
            len(resources[name].parts) for name in names if name in resources and name in self._cib.resources
        )

    @cached_property
    def _is_all_entangled(self) -> bool:
        """Whether a step can reach a resource by some other way than the constraints that name it."""
        if self._cib.properties.get("placement-strategy", "default") != "default":
            return True
        return bool(self._cib.root.xpath(f"{_BY_ATTRIBUTE}/@rsc-pattern | configuration/tags/tag"))

    @cached_property
    def _node_providers(self) -> set[str]:
        """The resources behind remote and guest nodes, on which other resources can run."""
        owners = self.snapshot.owners
        names = [name for node in self.snapshot.hosts for name in (node.name, node.container)]
        return {owners[name] for name in names if name in owners}

    @cached_property
    def _always_needed(self) -> set[str]:
        """The resources that are no step's bystanders."""
        root = self._cib.root
        owners = self.snapshot.owners
        fencing = {resource.id for resource in self.snapshot.resources.values() if resource.is_fencing}
        mentioned = root.xpath(f"{_BY_ATTRIBUTE}/descendant-or-self::*/@*")
        placed_by_attribute = {owners[name] for name in mentioned if name in owners}
        references = set(root.xpath("configuration//@id-ref"))
        tops = root.iterfind("configuration/resources/*")
        referred_to = {top.get("id", "") for top in tops if references.intersection(top.xpath(".//@id"))}
        return self._with_linked(fencing | placed_by_attribute | referred_to | self._node_providers)

    def _with_linked(self, resources: Iterable[str]) -> set[str]:
        found: set[str] = set()
        for resource in resources:
            if resource not in found:
                found |= self.snapshot.linked(resource)
        return found

    @cached_property
    def _owners(self) -> dict[str, str]:
        """The top-level resource behind each id that may be left out."""
        owners = {}
        for name, configured in self._cib.resources.items():
            if resource := self.snapshot.resources.get(name):
                owners.update({part.name: name for part in resource.parts})
                owners.update({inner.id: name for inner in configured.walk()})
        return owners

    @cached_property
    def _index(self) -> dict[Element, dict[str, list[tuple[int, Element]]]]:
        """The children of each list, with their positions, by the resource that they belong to."""
        index = {}
        for parent in self._cib.root.xpath(_LISTS):
            by_owner: dict[str, list[tuple[int, Element]]] = {}
            for position, child in enumerate(parent):
                owner = self._owners.get(_subject(child), _NOBODY)
                by_owner.setdefault(owner, []).append((position, child))
            index[parent] = by_owner
        return index

    def _copy(self, element: Element, kept: set[str]) -> Element:
        """Return a copy of the element with only what belongs to these resources, or to none."""
        by_owner = self._index.get(element)
        if by_owner is None:
            return copy.deepcopy(element)
        children = [child for owner in by_owner.keys() & {_NOBODY, *kept} for child in by_owner[owner]]
        made = etree.Element(element.tag, dict(element.attrib))
        # The order of the resources matters: the scheduler places them in it.
        made.extend(self._copy(child, kept) for _, child in sorted(children, key=lambda entry: entry[0]))
        return made


def _subject(element: Element) -> str:
    """Return the name of the resource that an element of a list is about, if it is about one."""
    if element.tag in ("lrm", "transient_attributes", "resource_set"):
        return ""  # Their ids are a node's, or their own.
    if str(element.tag).startswith("rsc_"):
        return element.get("rsc") or element.get("first") or element.get("rsc-pattern") or ""
    return base_name(element.get("id", ""))


def _remove_emptied_sets(root: Element) -> None:
    """Remove the resource sets that have lost all their members, and the constraints that had no others."""
    for constraint in root.xpath("configuration/constraints/*[resource_set]"):
        for emptied in constraint.xpath("resource_set[not(*) and not(@id-ref)]"):
            constraint.remove(emptied)
        if constraint.find("resource_set") is None:
            constraint.getparent().remove(constraint)
