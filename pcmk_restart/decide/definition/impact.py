"""What a new definition would restart, and whose history Pacemaker must forget so that it restarts nothing.

Pacemaker restarts a resource when the digest in its history differs from that of its definition. A probe
records the present digest. So a resource that is probed anew after a change is taken for current.
"""

from __future__ import annotations

import copy
from collections.abc import Collection
from typing import NamedTuple

from ...formats import Element
from ...formats.crm_mon import base_name
from ...model.snapshot import Replica, Snapshot
from ...simulate import transition
from ...simulate.cib_copy import Scheduler
from ...simulate.transition import Actions


class Instance(NamedTuple):
    """A primitive or a container on one node, by its id in that node's history."""

    unit: str
    node: str

    @property
    def xpath(self) -> str:
        """Its history, below <cib>."""
        node = f"@uname='{self.node}'" if "'" not in self.node else f'@uname="{self.node}"'
        return f"status/node_state[{node}]/lrm/lrm_resources/lrm_resource[@id='{self.unit}']"


def protected(snapshot: Snapshot, name: str, failed_hosts: Collection[str] = ()) -> list[Replica]:
    """Return the replicas that must not restart by themselves: all that run and have not failed."""
    replicas = snapshot.resources[name].replicas
    return [r for r in replicas if r.host and r.host not in failed_hosts and not r.failed]


def containers(replicas: Collection[Replica]) -> list[Instance]:
    return [Instance(r.container, r.host) for r in replicas if r.container and r.host]


def services(snapshot: Snapshot, name: str, replicas: Collection[Replica]) -> list[Instance]:
    """Return the operator's primitives in these replicas. A remote connection drops if it is probed anew."""
    resource = snapshot.resources[name]
    nodes = {replica.guest or replica.host for replica in replicas}
    parts = (part for part in resource.parts if part.name in resource.members)
    return [
        Instance(part.id if part.id in snapshot.known_cib.history else part.name, node)
        for part in parts
        for node in part.nodes
        if node in nodes and part.name not in snapshot.nodes
    ]


def to_reprobe(
    scheduler: Scheduler, snapshot: Snapshot, changed: Element, name: str, replicas: Collection[Replica]
) -> list[Instance] | None:
    """Return what must be probed anew for the CIB `changed` to restart none of these replicas.

    None if no probe would do. Outside bundles only per-node overrides will: a probe with new parameters may
    miss what runs with the old.
    """
    played = scheduler.play(changed)
    if played is None or not restarts(snapshot, name, _parse(played[0], snapshot), replicas):
        return []
    if not snapshot.resources[name].is_bundle:
        return None
    for instances in (containers(replicas), containers(replicas) + services(snapshot, name, replicas)):
        probed = _with_history_of(played[1], changed, instances)
        if not restarts(snapshot, name, actions(scheduler, snapshot, probed), replicas):
            return instances
    return None


def actions(scheduler: Scheduler, snapshot: Snapshot, root: Element) -> Actions:
    """Return the next transition of a changed copy of the snapshot's CIB."""
    played = scheduler.play(root)
    return _parse(played[0], snapshot) if played else ()


def restarts(snapshot: Snapshot, name: str, planned: Actions, replicas: Collection[Replica]) -> Actions:
    """Return the stops and reloads among the actions by which these replicas would restart in place."""
    hosts = {replica.host for replica in replicas}
    own = [action for action in planned if action.resource == name and action.host in hosts]
    started = {(action.unit, action.node) for action in own if action.operation == "start"}
    return tuple(
        action
        for action in own
        if (action.operation == "stop" and (action.unit, action.node) in started)
        or (action.operation == "reload" and action.unit not in snapshot.guests)  # that one does nothing
    )


def probed(planned: Actions, instances: Collection[Instance]) -> list[Instance]:
    """Return those of the instances that these actions probe."""
    probes = {(base_name(action.unit), action.node) for action in planned if action.operation == "probe"}
    return [instance for instance in instances if (base_name(instance.unit), instance.node) in probes]


def with_status_of(snapshot: Snapshot, root: Element) -> Element:
    """Give a copy of a CIB the status section of the snapshot, and return it."""
    root[:] = [*root.findall("configuration"), *map(copy.deepcopy, snapshot.known_cib.root.findall("status"))]
    return root


def _parse(graph: Element, snapshot: Snapshot) -> Actions:
    return transition.parse(graph, snapshot, connections=True)


def _with_history_of(restarted: Element, root: Element, instances: Collection[Instance]) -> Element:
    """Return a copy of `root` in which the instances have the digests that they have in `restarted`."""
    root = copy.deepcopy(root)
    for instance in instances:
        for old, new in zip(root.xpath(instance.xpath), restarted.xpath(instance.xpath)):
            old.getparent().replace(old, copy.deepcopy(new))
    return root
