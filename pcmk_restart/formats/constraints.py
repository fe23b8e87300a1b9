"""Which resources the CIB's constraints link. What a link leads to is for the scheduler to say."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from . import values

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


@dataclass(frozen=True)
class Links:
    """Resources are named by their top-level ids."""

    followers: Mapping[str, set[str]]  # ordered after, or colocated with
    companions: Mapping[str, set[str]]  # drawn to where it runs
    of_primary: Mapping[str, set[str]]  # drawn to where it is promoted

    def dependents(self, resource: str) -> set[str]:
        return _reachable(resource, self.followers) - {resource}

    def linked(self, resource: str) -> set[str]:
        """The resource, and all that a chain of constraints ties to it, in either direction."""
        return _reachable(resource, self._both_ways)

    @cached_property
    def _both_ways(self) -> dict[str, set[str]]:
        edges = {leader: set(followers) for leader, followers in self.followers.items()}
        for leader, followers in self.followers.items():
            for follower in followers:
                edges.setdefault(follower, set()).add(leader)
        return edges


def parse(root: Element) -> Links:
    tops = _tops(root)
    followers: dict[str, set[str]] = {}
    companions: dict[str, set[str]] = {}
    of_primary: dict[str, set[str]] = {}

    def named(names: Iterable[str | None]) -> set[str]:
        return {top for name in names for top in tops.get(name or "", ())}

    for each in root.iterfind("configuration/constraints/*"):
        members = [(ref.get("id"), group.get("role")) for group in each for ref in group.iter("resource_ref")]
        chain = [name for name, _ in members] or [each.get("first"), each.get("then")]
        for first, then in zip(chain, chain[1:]) if each.tag == "rsc_order" else ():
            for leader in named([first]):
                followers.setdefault(leader, set()).update(named([then]))
        if each.tag == "rsc_colocation":
            # The direction within sets is left open: each member may follow any other.
            others = named([name for name, _ in members] or [each.get("rsc")])
            draws = values.score(each.get("score")) > 0
            for name, role in members or [(each.get("with-rsc"), each.get("with-rsc-role"))]:
                drawn = of_primary if values.role(role) == values.PROMOTED else companions
                for leader in named([name]):
                    for edges in (followers, drawn) if draws else (followers,):
                        edges.setdefault(leader, set()).update(others - {leader})
    return Links(followers, companions, of_primary)


def tags(root: Element) -> dict[str, list[str]]:
    found = root.iterfind("configuration/tags/tag")
    return {tag.get("id", ""): [ref.get("id", "") for ref in tag] for tag in found}


def _tops(root: Element) -> dict[str, set[str]]:
    """The top-level resources behind each name that a constraint may use: ids, templates and tags."""
    tops: dict[str, set[str]] = {}
    for top in root.iterfind("configuration/resources/*"):
        for each in top.iter("primitive", "group", "clone", "master", "bundle"):
            for name in filter(None, (each.get("id"), each.get("template"))):
                tops.setdefault(name, set()).add(top.get("id", ""))
    tagged = {name: {top for ref in refs for top in tops.get(ref, ())} for name, refs in tags(root).items()}
    return {**tagged, **tops}


def _reachable(start: str, edges: Mapping[str, set[str]]) -> set[str]:
    seen, todo = {start}, [start]
    while todo:
        new = edges.get(todo.pop(), set()) - seen
        seen |= new
        todo += new
    return seen
