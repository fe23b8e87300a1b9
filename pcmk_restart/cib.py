"""The CIB as frozen values: what is configured, and what Pacemaker has done on each node."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from .formats import constraints, ids, rules, values
from .formats.rules import Facts

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

ENGINES = ("podman", "docker", "rkt")
DEFAULTS = "the resource defaults"
_RESOURCES = ("primitive", "group", "clone", "master", "bundle")
_OPERATIONS = ("demote", "stop", "start", "promote")
_DEFAULT_TIMEOUT = 20.0


class Setting(NamedTuple):
    value: str
    where: str  # the id of the resource or template that holds it, or DEFAULTS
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
    edits: frozenset[str]  # the ids of our temporary sets on it
    promoted_max: int

    def value(self, name: str) -> str | None:
        return self.meta[name].value if name in self.meta else None

    def walk(self) -> Iterator[Configured]:
        yield self
        for child in self.children:
            yield from child.walk()


class Operation(NamedTuple):
    """The last thing that Pacemaker did with a resource on a node."""

    name: str
    key: str  # unique to this run of it
    pending: bool
    code: int
    began: int  # epoch seconds, on that node's clock

    @property
    def left_it_stopped(self) -> bool:
        return not self.pending and (self.name, self.code) in (("stop", 0), ("monitor", 7))


@dataclass(frozen=True)
class Cib:
    root: Element  # never changed; edits go to copies
    version: tuple[int, int]  # of the configuration: admin_epoch and epoch
    schema: tuple[int, ...]
    properties: Mapping[str, str]
    resources: Mapping[str, Configured]  # the top-level ones
    constraints: constraints.Constraints
    edits: frozenset[str]  # the ids of all our temporary edits
    history: Mapping[str, Mapping[str, Operation]]  # by resource, then node
    failure_keys: Mapping[tuple[str, str], str]  # by resource and node
    rejoining: tuple[str, ...]  # members whose history is being rewritten

    def element(self, resource: str) -> Element:
        return next(e for e in self.root.iterfind("configuration/resources/*") if e.get("id") == resource)


def parse(root: Element, now: float) -> Cib:
    section = {child.tag: child for child in root.iterfind("configuration/*")}
    facts = Facts(now, {e.get("id", ""): e for e in root.iterfind("configuration//*[@id]")})
    reader = _Reader(facts, section.get("rsc_defaults"), section.get("op_defaults"))
    tops = [reader.resource(e, {}) for e in root.iterfind("configuration/resources/*") if e.tag in _RESOURCES]
    bans = (e.get("id", "") for e in root.iterfind("configuration/constraints/rsc_location"))
    history, failure_keys = _history(root)
    properties = rules.table(section.get("crm_config"), "cluster_property_set", facts)
    return Cib(
        root=root,
        version=(values.integer(root.get("admin_epoch")), values.integer(root.get("epoch"))),
        schema=tuple(int(n) for n in re.findall(r"[0-9]{1,4}", root.get("validate-with", ""))),
        properties=properties,
        resources={top.id: top for top in tops},
        constraints=constraints.parse(
            root, facts, opt_in=values.boolean(properties.get("symmetric-cluster")) is False
        ),
        edits=frozenset(name for name in bans if name.startswith(ids.PREFIX)).union(
            *(each.edits for top in tops for each in top.walk())
        ),
        history=history,
        failure_keys=failure_keys,
        rejoining=tuple(
            state.get("uname", "")
            for state in root.iterfind("status/node_state")
            if state.get("crmd", "0") not in ("offline", "0") and state.find("lrm") is None
        ),
    )


def _history(root: Element) -> tuple[dict[str, dict[str, Operation]], dict[tuple[str, str], str]]:
    history: dict[str, dict[str, Operation]] = {}
    failure_keys = {}
    for state in root.iterfind("status/node_state"):
        node = state.get("uname") or state.get("id", "")
        for entry in state.iter("lrm_rsc_op"):
            resource, _, which = entry.get("id", "").rpartition("_last_")
            if which == "0":
                history.setdefault(resource, {})[node] = Operation(
                    name=entry.get("operation", ""),
                    key=entry.get("transition-key", ""),
                    pending=entry.get("op-status") == "-1",
                    code=values.integer(entry.get("rc-code")),
                    began=values.integer(entry.get("last-rc-change")),
                )
            elif which == "failure_0":
                failure_keys[resource, node] = entry.get("transition-key", "")
    return history, failure_keys


@dataclass(frozen=True)
class _Reader:
    facts: Facts
    resource_defaults: Element | None
    operation_defaults: Element | None

    def resource(self, element: Element, inherited: Mapping[str, Setting]) -> Configured:
        name = element.get("id", "")
        template = self.facts.by_id.get(element.get("template", "?"))
        sources = [element] if template is None else [element, template]
        agent = ":".join(filter(None, (sources[-1].get(key) for key in ("class", "provider", "type"))))
        facts = replace(self.facts, agent=agent)
        handed_down = dict(inherited)
        for source in reversed(sources):
            handed_down.update(_settings(source, source.get("id", ""), facts))
        meta = {**_settings(self.resource_defaults, DEFAULTS, facts), **handed_down}
        promoted_max = _promoted_max(element, {key: each.value for key, each in meta.items()})
        return Configured(
            id=name,
            tag="clone" if element.tag == "master" else str(element.tag),
            agent=agent,
            meta=meta,
            timeouts={op: self._timeout(sources, replace(facts, operation=op)) for op in _OPERATIONS},
            children=tuple(self.resource(child, handed_down) for child in element.iterchildren(*_RESOURCES)),
            edits=frozenset(
                each.get("id", "")
                for each in element.iterchildren("meta_attributes")
                if any(_is_ours(pair) for pair in each)
            ),
            promoted_max=promoted_max,
        )

    def _timeout(self, sources: list[Element], facts: Facts) -> float:
        for source in sources:
            lists = (rules.referent(each, facts) for each in source.iterchildren("operations"))
            for op in (op for each in lists for op in each):
                if op.get("name") == facts.operation:
                    text = op.get("timeout") or rules.table(op, "meta_attributes", facts).get("timeout")
                    if seconds := values.duration(text):
                        return seconds
        default = rules.table(self.operation_defaults, "meta_attributes", facts).get("timeout")
        return values.duration(default) or _DEFAULT_TIMEOUT


def _settings(owner: Element | None, where: str, facts: Facts) -> dict[str, Setting]:
    return {
        pair.get("name", ""): Setting(pair.get("value", ""), where, pair.get("id", ""))
        for pair in reversed(list(rules.pairs(owner, "meta_attributes", facts)))
        if not _is_ours(pair)
    }


def _is_ours(pair: Element) -> bool:
    return pair.get("id", "").startswith(ids.PREFIX) and pair.get("value") in (ids.OUR_STOPPED, ids.OUR_FALSE)


def _promoted_max(element: Element, meta: Mapping[str, str]) -> int:
    engine = next(element.iterchildren(*ENGINES), None)
    if engine is not None:
        return values.integer(engine.get("promoted-max") or engine.get("masters"))
    if element.tag == "master" or (element.tag == "clone" and values.boolean(meta.get("promotable"))):
        return values.integer(meta.get("promoted-max") or meta.get("master-max"), 1)
    return 0
