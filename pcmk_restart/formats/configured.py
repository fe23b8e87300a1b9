"""A resource as the CIB configures it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Setting(NamedTuple):
    value: str
    where: str  # the id of the resource or template that holds it, or the resource defaults
    pair: str  # the id of its nvpair


@dataclass(frozen=True)
class Configured:
    """A resource at any level."""

    id: str
    tag: str
    agent: str
    meta: Mapping[str, Setting]  # in force, inherited ones included, ours left out
    timeouts: Mapping[str, float]
    children: tuple[Configured, ...]
    edits: frozenset[str]  # the ids of our meta attribute sets that are in force on it
    promoted_max: int
    monitor_interval: float  # the longest

    def value(self, name: str) -> str | None:
        return self.meta[name].value if name in self.meta else None

    def walk(self) -> Iterator[Configured]:
        yield self
        for child in self.children:
            yield from child.walk()
