"""The CIB as frozen values: what is configured, and what Pacemaker has done on each node."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from lxml import etree

from .formats import Element, constraints, ids, legacy, rules, values
from .formats.configured import Configured, Setting
from .formats.definition import ENGINES, RESOURCES
from .formats.rules import Facts

DEFAULTS = "the resource defaults"
SCORE = "master-"  # with a primitive's id, the node attribute that holds its promotion score
_OPERATIONS = ("demote", "stop", "start", "promote")
_DEFAULT_TIMEOUT = 20.0
_NOT_RUNNING = 7  # an agent's exit code
_PENDING = "-1"  # the op-status of an action that has no result yet
# The id of a history entry that is not a recurring monitor's: the resource, and the kind of entry.
_ONE_OFF_ENTRY = re.compile(r"(.+)_(last|last_failure|migrate_to|migrate_from)_0")
# Attributes and properties that change in ordinary operation, and say nothing of where resources belong.
_INCIDENTAL = (SCORE, "standby", "last-lrm-refresh", "dc-version")


class Operation(NamedTuple):
    """The last thing that Pacemaker did with a resource on a node."""

    name: str
    key: str  # the transition key, which no other run of the operation shares
    pending: bool
    code: int
    began: int  # epoch seconds, on that node's clock
    digests: str = ""  # of all its parameters, and of those that the agent cannot reload

    @property
    def left_it_stopped(self) -> bool:
        """Whether it was a successful stop, or a probe that found the resource stopped."""
        return not self.pending and (self.name, self.code) in (("stop", 0), ("monitor", _NOT_RUNNING))


@dataclass(frozen=True)
class Cib:
    """One version of the CIB."""

    root: Element  # never changed; edits go to copies
    facts: Facts
    version: tuple[int, int]  # of the configuration: admin_epoch and epoch
    properties: Mapping[str, str]
    resources: Mapping[str, Configured]  # the top-level ones
    edits: frozenset[str]  # the ids of our constraints and meta attribute sets, expired or not
    history: Mapping[str, Mapping[str, Operation]]  # by resource, then node
    failure_keys: Mapping[tuple[str, str], str]  # the last failure's transition key, by resource and node
    rejoining: tuple[str, ...]  # members that the DC has yet to admit, or whose history it is rewriting

    @cached_property
    def links(self) -> constraints.Links:
        """Which resources the constraints tie together."""
        return constraints.parse(self.root)

    @cached_property
    def overrides(self) -> list[str]:
        """The ids of our per-node overrides, which keep one replica on a token or on old parameters."""
        prefixes = tuple(ids.of(kind) for kind in (ids.OLD, *legacy.OVERRIDE_KINDS))
        return [name for name in self.facts.by_id if name.startswith(prefixes)]

    def overrides_of(self, kind: str, *names: str) -> list[str]:
        """Return the ids of one kind of override. `names` narrow them: a resource, a host, a primitive."""
        prefix = ids.of(kind, *names)
        return [name for name in self.overrides if name.startswith(prefix)]

    @cached_property
    def attributes(self) -> dict[str, dict[str, str]]:
        """The node attributes, by node. A transient one hides a permanent one of the same name."""
        by_node: dict[str, dict[str, str]] = {}
        for path in ("configuration/nodes/node", "status/node_state"):
            for node in self.root.iterfind(path):
                attributes = by_node.setdefault(_node_name(node), {})
                for owner in (node, node.find("transient_attributes")):
                    attributes.update(rules.table(owner, "instance_attributes", self.facts))
        return by_node

    @cached_property
    def intent(self) -> int:
        """A hash of the operator's configuration, without our edits, standbys and promotion scores."""
        return hash(tuple(_hash_of_intent(section) for section in self.root.iterfind("configuration")))

    @cached_property
    def state(self) -> int:
        """A hash of all that crm_mon goes by. It leaves out our records, and when our edits expire."""
        in_force = tuple(part.edits for top in self.resources.values() for part in top.walk())
        configuration = (self.intent, self.edits, in_force, tuple(self.overrides), repr(self.attributes))
        membership = (self.root.get("have-quorum"), self.root.get("dc-uuid"))
        status = tuple(etree.tostring(section) for section in self.root.iterfind("status"))
        return hash((configuration, membership, status))

    @property
    def promoted_role(self) -> str:
        """The name of the promoted role that this CIB's schema accepts."""
        schema = values.version(self.root.get("validate-with"))
        feature_set = values.version(self.root.get("crm_feature_set"))
        has_new_names = schema >= (3, 7) if schema else feature_set >= (3, 9)
        return values.PROMOTED if has_new_names else "Master"

    def has_monitor(self, transition: str) -> bool:
        """Whether that transition key is a recurring monitor's. It keeps the key until it is cancelled."""
        return bool(
            self.root.xpath("status//lrm_rsc_op[@transition-key=$key and @interval>0]", key=transition)
        )

    def element(self, name: str) -> Element:
        """Return the element of the configuration that has this id."""
        return self.facts.by_id[name]

    def parameters(self, primitive: str | Element, node: str) -> dict[str, str]:
        """Return a primitive's parameters on a node, with those of its template and its parents.

        The primitive is an id, or an element that need not be part of this CIB.
        """
        facts = replace(self.facts, node=self._tested_by_rules(node))
        element = self.element(primitive) if isinstance(primitive, str) else primitive
        strongest_first = [element, _template(element, facts), *element.iterancestors(*RESOURCES)]
        parameters: dict[str, str] = {}
        for source in reversed(strongest_first):
            parameters.update(rules.table(source, "instance_attributes", facts))
        return parameters

    def _tested_by_rules(self, node: str) -> dict[str, str]:
        """Return a node's attributes, with those that Pacemaker gives every node."""
        own, cluster = self.attributes.get(node, {}), self.properties.get("cluster-name")
        configured = next(iter(self.root.xpath("configuration/nodes/node[@uname=$node]", node=node)), None)
        is_member = configured is not None and configured.get("type") != "remote"
        built_in = {
            "#uname": node,
            "#id": configured.get("id") if configured is not None else node,
            "#kind": "cluster" if is_member else "remote" if node in self.resources else "container",
            "#cluster-name": cluster,
            "#site-name": own.get("site-name", cluster),
        }
        return {**own, **{name: value for name, value in built_in.items() if value is not None}}


def parse(root: Element, now: float) -> Cib:
    """Read a <cib> element. Rules with dates are judged at the time `now`."""
    sections = {section.tag: section for section in root.iterfind("configuration/*")}
    facts = Facts(now, _elements_by_id(root))
    reader = _ResourceReader(facts, sections.get("rsc_defaults"), sections.get("op_defaults"))
    resources = [
        reader.read(element, inherited={})
        for element in root.iterfind("configuration/resources/*")
        if element.tag in RESOURCES
    ]
    history, failure_keys = _history(root)
    properties = rules.table(sections.get("crm_config"), "cluster_property_set", facts)
    is_probing = properties.get("enable-startup-probes") != ids.OUR_FALSE
    return Cib(
        root=root,
        facts=facts,
        version=(values.integer(root.get("admin_epoch")), values.integer(root.get("epoch"))),
        properties=properties,
        resources={resource.id: resource for resource in resources},
        edits=_our_edits(root, resources),
        history=history,
        failure_keys=failure_keys,
        rejoining=tuple(
            state.get("uname", "")
            for state in root.iterfind("status/node_state")
            if _is_rejoining(state, is_probing)
        ),
    )


def _elements_by_id(root: Element) -> dict[str, Element]:
    # A reference has the id of the resource that it names, and a node may share its id with anything.
    return {
        element.get("id", ""): element
        for element in root.iterfind("configuration//*[@id]")
        if element.tag not in ("resource_ref", "obj_ref", "node")
    }


def _our_edits(root: Element, resources: list[Configured]) -> frozenset[str]:
    """Return the ids of our constraints and meta attribute sets."""
    dated = root.xpath("configuration/constraints/*/@id | configuration/resources//meta_attributes[rule]/@id")
    edits = {str(name) for name in dated if ids.is_ours(name)}
    for resource in resources:
        for inner in resource.walk():
            edits |= inner.edits
    return frozenset(edits)


def _hash_of_intent(element: Element) -> int:
    children = [
        _hash_of_intent(child)
        for child in element
        if not ids.is_ours(child.get("id")) and not child.get("name", "").startswith(_INCIDENTAL)
    ]
    return hash((element.tag, *sorted(element.items()), *children))


def _node_name(node: Element) -> str:
    return node.get("uname") or node.get("id", "")


def _is_rejoining(state: Element, is_probing: bool) -> bool:
    """Return whether a node's controller runs, while the DC has not admitted it or lacks its history.

    Without fencing, crm_mon shows such a node as offline, and what runs there as stopped. While our hold has
    probes off, a history that someone has refreshed does not come back, so its lack shows nothing.
    """
    if state.get("crmd", "0") in ("offline", "0"):
        return False
    return state.get("join") in ("down", "pending") or (is_probing and state.find("lrm") is None)


def _history(root: Element) -> tuple[dict[str, dict[str, Operation]], dict[tuple[str, str], str]]:
    """Return the last operation, and the key of the last failure, of every resource on every node."""
    history: dict[str, dict[str, Operation]] = {}
    failure_keys: dict[tuple[str, str], str] = {}
    for state in root.iterfind("status/node_state"):
        node = _node_name(state)
        # A migration has entries of its own, so the entry called "last" need not be the latest.
        for entry in sorted(state.iter("lrm_rsc_op"), key=_order_of_execution):
            match = _ONE_OFF_ENTRY.fullmatch(entry.get("id", ""))
            if not match:
                continue
            resource, kind = match.groups()
            if kind == "last_failure":
                failure_keys[resource, node] = entry.get("transition-key", "")
            else:
                history.setdefault(resource, {})[node] = _operation(entry)
    return history, failure_keys


def _order_of_execution(entry: Element) -> tuple[bool, int]:
    """Sort by call id. A pending action has none yet, and is the latest."""
    return entry.get("op-status") == _PENDING, values.integer(entry.get("call-id"))


def _operation(entry: Element) -> Operation:
    return Operation(
        name=entry.get("operation", ""),
        key=entry.get("transition-key", ""),
        pending=entry.get("op-status") == _PENDING,
        code=values.integer(entry.get("rc-code")),
        began=values.integer(entry.get("last-rc-change")),
        digests=f"{entry.get('op-digest', '')[:8]} {entry.get('op-restart-digest', '')[:8]}",
    )


@dataclass(frozen=True)
class _ResourceReader:
    """Reads resources, with what they get from templates, parents and the defaults."""

    facts: Facts
    resource_defaults: Element | None
    operation_defaults: Element | None

    def read(self, element: Element, inherited: Mapping[str, Setting]) -> Configured:
        """Read a resource and those inside it. `inherited` holds its parents' meta attributes."""
        template = _template(element, self.facts)
        sources = [element] if template is None else [element, template]
        agent = _agent(sources[-1])
        facts = replace(self.facts, agent=agent)
        # The children do not inherit the defaults, since a rule there may depend on the agent.
        heritable = dict(inherited)
        for source in reversed(sources):
            heritable.update(_settings(source, source.get("id", ""), facts))
        meta = {**_settings(self.resource_defaults, DEFAULTS, facts), **heritable}
        operations = _operations(sources, facts)
        return Configured(
            id=element.get("id", ""),
            tag="clone" if element.tag == "master" else str(element.tag),
            agent=agent,
            meta=meta,
            timeouts={
                name: self._timeout(operations, replace(facts, operation=name)) for name in _OPERATIONS
            },
            children=tuple(self.read(child, heritable) for child in element.iterchildren(*RESOURCES)),
            edits=_our_sets_in_force(element, facts),
            promoted_max=_promoted_max(element, {name: setting.value for name, setting in meta.items()}),
            monitor_interval=max((values.duration(op.get("interval")) or 0 for op in operations), default=0),
        )

    def _timeout(self, operations: list[Element], facts: Facts) -> float:
        """Return the seconds that Pacemaker allows the operation which `facts` names."""
        for op in operations:
            if op.get("name") == facts.operation:
                text = op.get("timeout") or rules.table(op, "meta_attributes", facts).get("timeout")
                if seconds := values.duration(text):
                    return seconds
        default = rules.table(self.operation_defaults, "meta_attributes", facts).get("timeout")
        return values.duration(default) or _DEFAULT_TIMEOUT


def _template(resource: Element, facts: Facts) -> Element | None:
    name = resource.get("template")
    return None if name is None else facts.by_id.get(name)


def _agent(primitive: Element) -> str:
    """Return `class:provider:type`, without the parts that are not set."""
    parts = (primitive.get("class"), primitive.get("provider"), primitive.get("type"))
    return ":".join(part for part in parts if part)


def _operations(sources: list[Element], facts: Facts) -> list[Element]:
    """Return the <op> elements of a resource and of its template."""
    operations: list[Element] = []
    for source in sources:
        for section in source.iterchildren("operations"):
            operations.extend(rules.referent(section, facts))
    return operations


def _settings(owner: Element | None, where: str, facts: Facts) -> dict[str, Setting]:
    """Return the operator's meta attributes that are in force on one element."""
    return {
        pair.get("name", ""): Setting(pair.get("value", ""), where, pair.get("id", ""))
        for pair in reversed(list(rules.pairs(owner, "meta_attributes", facts)))
        if not _is_ours(pair)
    }


def _our_sets_in_force(resource: Element, facts: Facts) -> frozenset[str]:
    """Return the ids of the meta attribute sets that hold a setting of ours, and have not expired."""
    return frozenset(
        attribute_set.get("id", "")
        for attribute_set in resource.iterchildren("meta_attributes")
        if any(_is_ours(rules.referent(pair, facts)) for pair in attribute_set)
        and all(rules.holds(rule, facts) for rule in attribute_set.iterfind("rule"))
    )


def _is_ours(pair: Element) -> bool:
    """Return whether we wrote this nvpair, and the operator has not given it a value since."""
    return ids.is_ours(pair.get("id")) and pair.get("value") in (ids.OUR_FALSE, *legacy.SETTING_VALUES)


def _promoted_max(element: Element, meta: Mapping[str, str]) -> int:
    """Return how many instances may be promoted, which is 0 for a resource that is not promotable."""
    engine = next(element.iterchildren(*ENGINES), None)
    if engine is not None:
        return values.integer(engine.get("promoted-max") or engine.get("masters"))
    if element.tag == "master" or (element.tag == "clone" and values.boolean(meta.get("promotable"))):
        return values.integer(meta.get("promoted-max") or meta.get("master-max"), 1)
    return 0
