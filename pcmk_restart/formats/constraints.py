"""Which resources the CIB's constraints link. What a link leads to is for the scheduler to say."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from . import Element, values


@dataclass(frozen=True)
class Links:
    """Resources are named by their top-level ids."""

    followers: Mapping[str, set[str]]  # ordered after, or colocated with
    companions: Mapping[str, set[str]]  # drawn to where it runs
    of_primary: Mapping[str, set[str]]  # drawn to where it is promoted

    def dependents(self, resource: str) -> set[str]:
        """Return all that follows the resource, directly or through others."""
        return _reachable(resource, self.followers) - {resource}

    def linked(self, resource: str) -> set[str]:
        """Return the resource, and all that a chain of constraints ties to it, in either direction."""
        return _reachable(resource, self._both_ways)

    @cached_property
    def _both_ways(self) -> dict[str, set[str]]:
        edges = {leader: set(followers) for leader, followers in self.followers.items()}
        for leader, followers in self.followers.items():
            for follower in followers:
                edges.setdefault(follower, set()).add(leader)
        return edges


def parse(root: Element) -> Links:
    """Return the links that a CIB's order and colocation constraints make."""
    top_levels = _top_levels(root)
    followers: dict[str, set[str]] = {}
    companions: dict[str, set[str]] = {}
    of_primary: dict[str, set[str]] = {}
    for constraint in root.iterfind("configuration/constraints/rsc_order"):
        for first, then in _ordered(constraint, top_levels):
            followers.setdefault(first, set()).update(then)
    for constraint in root.iterfind("configuration/constraints/rsc_colocation"):
        attracts = values.score(constraint.get("score")) > 0
        for leader, role, others in _colocated(constraint, top_levels):
            followers.setdefault(leader, set()).update(others)
            if attracts:
                drawn = of_primary if role == values.PROMOTED else companions
                drawn.setdefault(leader, set()).update(others)
    return Links(followers, companions, of_primary)


def tags(root: Element) -> dict[str, list[str]]:
    """Return the ids in each of a CIB's tags."""
    found = root.iterfind("configuration/tags/tag")
    return {tag.get("id", ""): [ref.get("id", "") for ref in tag] for tag in found}


def _ordered(constraint: Element, top_levels: Mapping[str, set[str]]) -> Iterator[tuple[str, set[str]]]:
    """Yield each resource of an order constraint, with those that come directly after it."""
    chain = [name for name, _ in _set_members(constraint)]
    chain = chain or [constraint.get("first"), constraint.get("then")]
    for first, then in zip(chain, chain[1:]):
        for leader in _resolved([first], top_levels):
            yield leader, _resolved([then], top_levels)


def _colocated(
    constraint: Element, top_levels: Mapping[str, set[str]]
) -> Iterator[tuple[str, str | None, set[str]]]:
    """Yield each resource that others are placed by, with the role that counts and those others."""
    if leaders := _set_members(constraint):  # the direction in sets is left open: any may follow any other
        others = _resolved([name for name, _ in leaders], top_levels)
    else:
        leaders = [(constraint.get("with-rsc"), constraint.get("with-rsc-role"))]
        others = _resolved([constraint.get("rsc")], top_levels)
    for name, role in leaders:
        for leader in _resolved([name], top_levels):
            yield leader, values.role(role), others - {leader}


def _set_members(constraint: Element) -> list[tuple[str | None, str | None]]:
    """Return the name and the role of each resource in a constraint's sets."""
    return [(ref.get("id"), group.get("role")) for group in constraint for ref in group.iter("resource_ref")]


def _resolved(names: Iterable[str | None], top_levels: Mapping[str, set[str]]) -> set[str]:
    return {top for name in names for top in top_levels.get(name or "", ())}


def _top_levels(root: Element) -> dict[str, set[str]]:
    """Return the top-level resources behind each name that a constraint may use: id, template or tag."""
    by_name: dict[str, set[str]] = {}
    for top in root.iterfind("configuration/resources/*"):
        for resource in top.iter("primitive", "group", "clone", "master", "bundle"):
            for name in filter(None, (resource.get("id"), resource.get("template"))):
                by_name.setdefault(name, set()).add(top.get("id", ""))
    by_tag = {name: _resolved(members, by_name) for name, members in tags(root).items()}
    return {**by_tag, **by_name}


def _reachable(start: str, edges: Mapping[str, set[str]]) -> set[str]:
    seen = {start}
    pending = [start]
    while pending:
        new = edges.get(pending.pop(), set()) - seen
        seen |= new
        pending += new
    return seen
