"""What the CIB's constraints say about where resources may run, and which depend on which."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from . import rules, values

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


@dataclass(frozen=True)
class Constraints:
    """Resources are named by their top-level ids."""

    invited: Mapping[str, set[str]]  # the resources that run only where a constraint lets them, and where
    bound: Mapping[str, set[str]]  # mandatory colocations: a resource, and those that must run with it
    confined: set[str]  # resources that a colocation keeps off nodes which only the scheduler can name
    followers: Mapping[str, set[str]]  # ordered after, or colocated with; a set of resources is one vertex

    def dependents(self, resource: str) -> set[str]:
        return _reachable([resource], self.followers) - {resource}

    def bound_to(self, resources: Iterable[str]) -> set[str]:
        """All that cannot run on a node without one of these."""
        return _reachable((each for name in resources for each in self.bound.get(name, ())), self.bound)

    def linked(self, resource: str) -> set[str]:
        """The resource, and all that a chain of constraints ties to it, in either direction."""
        both_ways = {leader: set(followers) for leader, followers in self.followers.items()}
        for leader, followers in self.followers.items():
            for follower in followers:
                both_ways.setdefault(follower, set()).add(leader)
        return _reachable([resource], both_ways)


def parse(root: Element, facts: rules.Facts, *, opt_in: bool) -> Constraints:
    tops = _tops(root)
    nodes: dict[str, rules.Facts] = {}
    invited: dict[str, set[str]] = {top: set() for each in tops.values() for top in each if opt_in}
    bound: dict[str, set[str]] = {}
    followers: dict[str, set[str]] = {}
    exclusive: dict[str, set[str]] = {}
    confined: set[str] = set()

    def named(names: Iterable[str | None]) -> set[str]:
        return {top for name in names for top in tops.get(name or "", ())}

    for each in root.iterfind("configuration/constraints/*"):
        members = named(ref.get("id") for ref in each.iter("resource_ref"))
        is_exclusive = each.get("resource-discovery") == "exclusive"
        if each.tag == "rsc_location" and (opt_in or is_exclusive):
            nodes = nodes or _nodes(root, facts)
            welcoming = _welcoming(each, nodes)
            for resource in members | named([each.get("rsc"), *_matching(each.get("rsc-pattern"), tops)]):
                (exclusive if is_exclusive else invited).setdefault(resource, set()).update(welcoming)
        elif each.tag in ("rsc_order", "rsc_colocation"):
            leaders = named([each.get("first"), each.get("with-rsc")])
            others = named([each.get("then"), each.get("rsc")])
            vertex = f" {each.get('id')}"  # no resource's id holds a space
            followers[vertex] = members | others
            for leader in members | leaders:
                followers.setdefault(leader, set()).add(vertex)
            score = values.score(each.get("score")) if each.tag == "rsc_colocation" else 0
            if abs(score) < values.INFINITY or values.role(each.get("rsc-role")) == values.PROMOTED:
                continue
            by_role = values.role(each.get("with-rsc-role")) in (values.PROMOTED, values.UNPROMOTED)
            if score < 0 or by_role or each.get("node-attribute", "#uname") != "#uname":
                confined.update(members | others)
            else:
                for leader in leaders:
                    bound.setdefault(leader, set()).update(others)
    return Constraints({**invited, **exclusive}, bound, confined, followers)


def _matching(pattern: str | None, names: Iterable[str]) -> list[str]:
    """A pattern that Python would read otherwise than POSIX does is taken to match every name."""
    if not pattern:
        return []
    try:
        wanted = re.compile("" if "[:" in pattern else pattern.removeprefix("!"))
    except (re.error, RecursionError, OverflowError):
        return list(names)
    inverted = pattern.startswith("!") and bool(wanted.pattern)
    return [name for name in names if bool(wanted.search(name)) != inverted]


def _tops(root: Element) -> dict[str, set[str]]:
    """The top-level resources behind each name that a constraint may use: ids, templates and tags."""
    tops: dict[str, set[str]] = {}
    for top in root.iterfind("configuration/resources/*"):
        for each in top.iter("primitive", "group", "clone", "master", "bundle"):
            for name in filter(None, (each.get("id"), each.get("template"))):
                tops.setdefault(name, set()).add(top.get("id", ""))
    tags = {
        tag.get("id", ""): {top for ref in tag for top in tops.get(ref.get("id", ""), ())}
        for tag in root.iterfind("configuration/tags/tag")
    }
    return {**tags, **tops}


def _nodes(root: Element, facts: rules.Facts) -> dict[str, rules.Facts]:
    attributes: dict[str, dict[str, str]] = {}
    for node in (*root.iterfind("configuration/nodes/node"), *root.iterfind("status/node_state")):
        name = node.get("uname") or node.get("id", "")
        known = attributes.setdefault(name, {"#uname": name, "#id": node.get("id", ""), "#kind": "cluster"})
        if node.get("type") == "remote" or node.get("remote_node") == "true":
            known["#kind"] = "remote"
        for owner in (node, node.find("transient_attributes")):
            known.update(rules.table(owner, "instance_attributes", facts))
    return {name: replace(facts, node=known) for name, known in attributes.items()}


def _welcoming(location: Element, nodes: Mapping[str, rules.Facts]) -> set[str]:
    if (node := location.get("node")) is not None:
        return {node} if values.score(location.get("score")) >= 0 else set()
    positive = [rule for rule in location.iterchildren("rule") if values.score(rule.get("score")) >= 0]
    return {name for name, facts in nodes.items() if any(rules.holds(rule, facts) for rule in positive)}


def _reachable(starts: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    seen = set(starts)
    todo = list(seen)
    while todo:
        new = edges.get(todo.pop(), set()) - seen
        seen |= new
        todo += new
    return {name for name in seen if not name.startswith(" ")}
