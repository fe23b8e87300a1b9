"""What Pacemaker's scheduler would do, read from crm_simulate's transition graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..formats import Element
from ..formats.crm_mon import CONTAINER, base_name
from ..model.snapshot import Snapshot

_OPERATIONS = ("stop", "demote", "start", "promote", "probe", "reload", "migrate_to", "migrate_from")
_ARRIVALS = ("start", "migrate_from")


class Action(NamedTuple):
    """One operation that the scheduler has planned. Recurring monitors and notifications are left out."""

    resource: str  # The top-level resource.
    operation: str
    host: str
    unit: str = ""  # The primitive, container or connection that is acted on.
    node: str = ""  # Where the agent runs. For the service in a bundle that is the guest, not the host.

    @property
    def is_container(self) -> bool:
        match = CONTAINER.fullmatch(self.unit)
        return match is not None and match[1] == self.resource

    def __str__(self) -> str:
        verb = "migrate" if self.operation.startswith("migrate") else self.operation
        return f"Pacemaker is about to {verb} it on {self.host}"


Actions = tuple[Action, ...]


class Collateral(NamedTuple):
    """What a step does besides restarting its replicas."""

    resource: str
    effect: str  # restart, stop, move or demote
    nodes: tuple[str, ...]

    def __str__(self) -> str:
        where = "off" if self.effect == "move" else "on"
        return f"{self.effect} {self.resource} {where} {', '.join(self.nodes)}"


def parse(
    graph: Element, snapshot: Snapshot, earlier: Iterable[Action] = (), *, connections: bool = False
) -> Actions:
    """Return the actions in a transition graph. `earlier` are those played since the snapshot.

    A bundle's connections are left out unless they are asked for: they serve no client, and may run on
    another node than their replica.
    """
    actions = [
        action for action in _actions(graph, snapshot) if connections or action.unit not in snapshot.guests
    ]
    new_hosts = {
        _guest_of(action.unit): action.node
        for action in (*earlier, *actions)
        if action.is_container and action.operation == "start"
    }

    def host_of(action: Action) -> str:
        """For a guest that moves, a stop is on its old host and a start on its new one."""
        old = snapshot.guests.get(action.node)
        new = new_hosts.get(action.node)
        if action.operation in ("stop", "demote"):
            return old or new or action.node
        return new or old or action.node

    return tuple(action._replace(host=host_of(action)) for action in actions)


def _actions(graph: Element, snapshot: Snapshot) -> Iterator[Action]:
    """Yield the graph's actions, with the node on which each runs standing in for its host."""
    for element in graph.iterfind("synapse/action_set/rsc_op"):
        operation = element.get("operation", "").removesuffix("-agent")  # as in reload-agent
        if element.get("operation_key", "").endswith("_monitor_0"):
            operation = "probe"
        primitive = element.find("primitive")
        unit = "" if primitive is None else primitive.get("id", "")
        if unit and operation in _OPERATIONS:
            node = element.get("on_node", "")
            yield Action(snapshot.owners.get(base_name(unit), unit), operation, node, unit, node)


def _guest_of(container: str) -> str:
    """Return the guest node in a bundle's container, as db-bundle-0 for db-bundle-podman-0."""
    return CONTAINER.sub(r"\1-\3", container)


def flatten(transitions: Iterable[Actions]) -> Actions:
    """Return the actions of several transitions, in their order."""
    return tuple(action for actions in transitions for action in actions)


def hosts(actions: Iterable[Action] | None, resource: str, *operations: str) -> set[str]:
    """Return the hosts on which the resource has one of these operations, or any if none is given."""
    return {
        action.host
        for action in actions or ()
        if action.resource == resource and (not operations or action.operation in operations)
    }


def effects(transitions: Sequence[Actions]) -> tuple[Collateral, ...]:
    """Return what these transitions demote, restart, move and stop, in their order."""
    found: list[Collateral] = []
    for number, actions in enumerate(transitions):
        for resource in dict.fromkeys(action.resource for action in actions):
            found += _effects_on(resource, transitions[number:])
    return tuple(found)


def _effects_on(resource: str, transitions: Sequence[Actions]) -> list[Collateral]:
    """Return the first transition's effects. What it stops may start again in a later one, or elsewhere."""
    stopped = hosts(transitions[0], resource, "stop")
    demoted = hosts(transitions[0], resource, "demote") - stopped
    arrivals = [hosts(actions, resource, *_ARRIVALS) for actions in transitions]
    first_arrivals: set[str] = next(filter(None, arrivals), set())
    all_arrivals = set().union(*arrivals)
    # What starts elsewhere first has moved, even if it comes back in the end.
    restarted = stopped & (first_arrivals if first_arrivals - stopped else all_arrivals)
    leaving = "move" if all_arrivals - stopped else "stop"
    by_effect = {"demote": demoted, "restart": restarted, leaving: stopped - restarted}
    return [
        Collateral(resource, effect, tuple(sorted(nodes))) for effect, nodes in by_effect.items() if nodes
    ]
