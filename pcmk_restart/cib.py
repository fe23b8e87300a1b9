"""The CIB as frozen values: what is configured, and what Pacemaker has done on each node."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from lxml import etree

from .formats import constraints, ids, rules, values
from .formats.configured import Configured, Setting
from .formats.definition import ENGINES, RESOURCES
from .formats.rules import Facts

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

DEFAULTS = "the resource defaults"
_OPERATIONS = ("demote", "stop", "start", "promote")
_DEFAULT_TIMEOUT = 20.0
_ONE_OFF = re.compile(r"(.+)_(last|last_failure|migrate_to|migrate_from)_0")
SCORE = "master-"  # with a primitive's id, the node attribute that holds its promotion score
_INCIDENTAL = (SCORE, "standby", "last-lrm-refresh", "dc-version")


class Operation(NamedTuple):
    """The last thing that Pacemaker did with a resource on a node."""

    name: str
    key: str  # unique to this run of it
    pending: bool
    code: int
    began: int  # epoch seconds, on that node's clock
    digests: str = ""  # of all its parameters, and of those that the agent cannot reload

    @property
    def left_it_stopped(self) -> bool:
        return not self.pending and (self.name, self.code) in (("stop", 0), ("monitor", 7))


@dataclass(frozen=True)
class Cib:
    root: Element  # never changed; edits go to copies
    facts: Facts
    version: tuple[int, int]  # of the configuration: admin_epoch and epoch
    properties: Mapping[str, str]
    resources: Mapping[str, Configured]  # the top-level ones
    edits: frozenset[str]  # the ids of our constraints and meta attribute sets, expired or not
    history: Mapping[str, Mapping[str, Operation]]  # by resource, then node
    failure_keys: Mapping[tuple[str, str], str]  # by resource and node
    rejoining: tuple[str, ...]  # members that the DC has yet to admit, or whose history it is rewriting

    @cached_property
    def links(self) -> constraints.Links:
        return constraints.parse(self.root)

    @cached_property
    def marks(self) -> list[str]:
        """The ids of what ties a replica to a token, or to old parameters."""
        kinds = tuple(map(ids.of, ids.MARKS))
        return [name for name in self.facts.by_id if name.startswith(kinds)]

    def marks_of(self, kind: str, *names: str) -> list[str]:
        """`names` narrow it down: a resource, then a host, then a unit."""
        own = ids.of(kind, *names)
        return [mark for mark in self.marks if mark.startswith(own)]

    @cached_property
    def attributes(self) -> dict[str, dict[str, str]]:
        """By node. A transient one hides a permanent one."""
        found: dict[str, dict[str, str]] = {}
        for node in (
            *self.root.iterfind("configuration/nodes/node"),
            *self.root.iterfind("status/node_state"),
        ):
            for owner in (node, node.find("transient_attributes")):
                table = rules.table(owner, "instance_attributes", self.facts)
                found.setdefault(node.get("uname") or node.get("id", ""), {}).update(table)
        return found

    @cached_property
    def intent(self) -> int:
        """The same for two CIBs if the operator has asked the same of them."""

        def of(element: Element) -> int:
            theirs = (e for e in element if not ids.is_ours(e.get("id")))
            inner = (of(e) for e in theirs if not e.get("name", "").startswith(_INCIDENTAL))
            return hash((element.tag, *sorted(element.items()), *inner))

        return hash(tuple(map(of, self.root.iterfind("configuration"))))

    @cached_property
    def state(self) -> int:
        """The same for two CIBs that differ only in our records, and in when our edits expire."""
        status = map(etree.tostring, self.root.iterfind("status"))
        others = (*map(self.root.get, ("have-quorum", "dc-uuid")), *status)
        return hash((self.intent, self.edits, *self.marks, repr(self.attributes), *others))

    @property
    def promoted_role(self) -> str:
        """As this CIB may spell it."""
        schema = values.version(self.root.get("validate-with"))
        is_new = schema >= (3, 7) if schema else values.version(self.root.get("crm_feature_set")) >= (3, 9)
        return values.PROMOTED if is_new else "Master"

    def element(self, name: str) -> Element:
        return self.facts.by_id[name]

    def parameters(self, primitive: str | Element, node: str) -> dict[str, str]:
        """Those in force on a node, inherited ones included. An element need not be this CIB's."""
        facts = replace(self.facts, node={**self.attributes.get(node, {}), "#uname": node})
        element = self.element(primitive) if isinstance(primitive, str) else primitive
        sources = [element, facts.by_id.get(element.get("template", "?")), *element.iterancestors(*RESOURCES)]
        tables = (rules.table(source, "instance_attributes", facts) for source in reversed(sources))
        return {name: value for table in tables for name, value in table.items()}


def parse(root: Element, now: float) -> Cib:
    section = {child.tag: child for child in root.iterfind("configuration/*")}
    # A reference to a resource has the id of that resource.
    named = (e for e in root.iterfind("configuration//*[@id]") if e.tag not in ("resource_ref", "obj_ref"))
    facts = Facts(now, {e.get("id", ""): e for e in named if e.tag != "node"})
    reader = _Reader(facts, section.get("rsc_defaults"), section.get("op_defaults"))
    tops = [reader.resource(e, {}) for e in root.iterfind("configuration/resources/*") if e.tag in RESOURCES]
    dated = root.xpath("configuration/constraints/*/@id | configuration/resources//meta_attributes[rule]/@id")
    history, failure_keys = _history(root)
    return Cib(
        root=root,
        facts=facts,
        version=(values.integer(root.get("admin_epoch")), values.integer(root.get("epoch"))),
        properties=rules.table(section.get("crm_config"), "cluster_property_set", facts),
        resources={top.id: top for top in tops},
        edits=frozenset(filter(ids.is_ours, map(str, dated))).union(
            *(each.edits for top in tops for each in top.walk())
        ),
        history=history,
        failure_keys=failure_keys,
        rejoining=tuple(
            state.get("uname", "")
            for state in root.iterfind("status/node_state")
            if state.get("crmd", "0") not in ("offline", "0")
            # Without fencing, crm_mon shows such a node as offline, and what runs there as stopped.
            and (state.get("join") in ("down", "pending") or state.find("lrm") is None)
        ),
    )


def _history(root: Element) -> tuple[dict[str, dict[str, Operation]], dict[tuple[str, str], str]]:
    history: dict[str, dict[str, Operation]] = {}
    failure_keys = {}
    for state in root.iterfind("status/node_state"):
        node = state.get("uname") or state.get("id", "")
        found = ((_ONE_OFF.fullmatch(entry.get("id", "")), entry) for entry in state.iter("lrm_rsc_op"))
        # A migration has entries of its own, so the one called "last" need not be the last.
        for match, entry in sorted(((m, e) for m, e in found if m), key=lambda pair: _turn(pair[1])):
            if match[2] == "last_failure":
                failure_keys[match[1], node] = entry.get("transition-key", "")
                continue
            history.setdefault(match[1], {})[node] = Operation(
                name=entry.get("operation", ""),
                key=entry.get("transition-key", ""),
                pending=entry.get("op-status") == "-1",
                code=values.integer(entry.get("rc-code")),
                began=values.integer(entry.get("last-rc-change")),
                digests=f"{entry.get('op-digest', '')[:8]} {entry.get('op-restart-digest', '')[:8]}",
            )
    return history, failure_keys


def _turn(entry: Element) -> tuple[bool, int]:
    return entry.get("op-status") == "-1", values.integer(entry.get("call-id"))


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
            children=tuple(self.resource(child, handed_down) for child in element.iterchildren(*RESOURCES)),
            edits=frozenset(
                each.get("id", "")
                for each in element.iterchildren("meta_attributes")
                if any(map(_is_ours, each))
                and all(rules.holds(rule, facts) for rule in each.iterfind("rule"))
            ),
            promoted_max=promoted_max,
            monitor_interval=max(
                (values.duration(op.get("interval")) or 0 for op in _operations(sources, facts)), default=0
            ),
        )

    def _timeout(self, sources: list[Element], facts: Facts) -> float:
        for op in _operations(sources, facts):
            if op.get("name") == facts.operation:
                text = op.get("timeout") or rules.table(op, "meta_attributes", facts).get("timeout")
                if seconds := values.duration(text):
                    return seconds
        default = rules.table(self.operation_defaults, "meta_attributes", facts).get("timeout")
        return values.duration(default) or _DEFAULT_TIMEOUT


def _operations(sources: list[Element], facts: Facts) -> Iterator[Element]:
    lists = (rules.referent(each, facts) for source in sources for each in source.iterchildren("operations"))
    return (op for each in lists for op in each)


def _settings(owner: Element | None, where: str, facts: Facts) -> dict[str, Setting]:
    return {
        pair.get("name", ""): Setting(pair.get("value", ""), where, pair.get("id", ""))
        for pair in reversed(list(rules.pairs(owner, "meta_attributes", facts)))
        if not _is_ours(pair)
    }


def _is_ours(pair: Element) -> bool:
    return ids.is_ours(pair.get("id")) and pair.get("value") in ids.OUR_VALUES


def _promoted_max(element: Element, meta: Mapping[str, str]) -> int:
    engine = next(element.iterchildren(*ENGINES), None)
    if engine is not None:
        return values.integer(engine.get("promoted-max") or engine.get("masters"))
    if element.tag == "master" or (element.tag == "clone" and values.boolean(meta.get("promotable"))):
        return values.integer(meta.get("promoted-max") or meta.get("master-max"), 1)
    return 0
