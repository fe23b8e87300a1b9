"""The attributes that agents keep on a healthy node, and by which location rules choose among the nodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...agents import attributes
from ...formats import values
from ...formats.crm_mon import Part
from ...model.snapshot import Resource, Snapshot
from ...simulate import cib_copy

_CONNECTIVITY_AGENTS = ("ping", "pingd", "ethmonitor", "ovsmonitor")
_OF_ONE_NODE = ("#", "runs_ers_", "hana_")  # Pacemaker's own, and those that differ among healthy nodes


class Healthy(NamedTuple):
    connectivity: dict[str, str]  # the highest value on any node, of what a ping or a link's monitor sets
    others: dict[str, str]  # the value on a node that the rule lets its resource run on

    @property
    def every(self) -> dict[str, str]:
        return {**self.others, **self.connectivity}


def of(snapshot: Snapshot) -> Healthy:
    root = snapshot.known_cib.root
    transient = {node.name: cib_copy.transient(root, node.name) for node in snapshot.hosts}
    connectivity: dict[str, str] = {}
    for resource in snapshot.resources.values():
        monitors = (part for part in resource.parts if part.agent.rpartition(":")[2] in _CONNECTIVITY_AGENTS)
        for name, value in (pair for part in monitors for pair in _kept_by(snapshot, part, transient)):
            connectivity[name] = max(connectivity.get(name, "0"), value, key=values.score)
    tested = dict(_where_rules_are_met(snapshot, transient))
    for resource in snapshot.resources.values() if tested else ():
        # These tell where a resource runs, or in which role.
        markers = (
            p for p in resource.parts if resource.mode == "promotable" or p.agent.endswith(":attribute")
        )
        for name, _ in (pair for part in markers for pair in _kept_by(snapshot, part, transient)):
            tested.pop(name, None)
    has_keeper = any(map(_runs_alike_everywhere, snapshot.resources.values()))
    return Healthy(connectivity, {n: v for n, v in tested.items() if has_keeper and n not in connectivity})


def _runs_alike_everywhere(resource: Resource) -> bool:
    return resource.kind == "clone" and resource.mode != "promotable"


def _kept_by(
    snapshot: Snapshot, part: Part, transient: dict[str, dict[str, str]]
) -> Iterator[tuple[str, str]]:
    cib = snapshot.known_cib
    for node in part.nodes if part.name in cib.facts.by_id else ():
        own = transient.get(node, {})
        yield from (
            (name, own[name])
            for name in attributes.after_stop(part.name, part.agent, cib.parameters(part.name, node), own)
        )


def _where_rules_are_met(
    snapshot: Snapshot, transient: dict[str, dict[str, str]]
) -> Iterator[tuple[str, str]]:
    """Yield each transient attribute that a rule tests, with its value where the rule's resource runs."""
    for location in snapshot.known_cib.root.iterfind("configuration/constraints/rsc_location[rule]"):
        names = (str(name) for name in location.xpath(".//@attribute | .//@score-attribute"))
        tested = [name for name in names if not name.startswith((*_OF_ONE_NODE, *attributes.NOT_THE_AGENTS))]
        owner = snapshot.resources.get(snapshot.owners.get(location.get("rsc", ""), ""))
        for name in tested:
            hosts = owner.hosts if owner and owner.hosts else transient
            if found := [transient[host][name] for host in hosts if name in transient.get(host, {})]:
                yield name, max(found, key=values.score)
