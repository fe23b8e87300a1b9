"""What Pacemaker's scheduler would do, read from crm_simulate's transition graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..formats.crm_mon import CONTAINER, base_name
from ..model.snapshot import Snapshot

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_COUNTED = ("stop", "demote", "start", "promote", "probe", "reload", "migrate_to", "migrate_from")
_ARRIVALS = ("start", "migrate_from")


class Action(NamedTuple):
    resource: str  # top-level
    operation: str
    host: str
    unit: str = ""
    node: str = ""  # the guest, for the service in a bundle

    @property
    def is_container(self) -> bool:
        match = CONTAINER.fullmatch(self.unit)
        return match is not None and match[1] == self.resource

    def __str__(self) -> str:
        verb = "migrate it on" if self.operation.startswith("migrate") else f"{self.operation} it on"
        return f"Pacemaker is about to {verb} {self.host}"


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
    """A bundle's connections may run on another node than their replica, and serve nobody."""
    actions = []
    for op in graph.iterfind("synapse/action_set/rsc_op"):
        operation = "probe" if op.get("operation_key", "").endswith("_monitor_0") else op.get("operation", "")
        primitive, node = op.find("primitive"), op.get("on_node", "")
        unit = "" if primitive is None else primitive.get("id", "")
        if (
            (operation := operation.removesuffix("-agent")) in _COUNTED
            and unit
            and (connections or unit not in snapshot.guests)
        ):
            actions.append(Action(snapshot.owners.get(base_name(unit), unit), operation, node, unit, node))
    starting = (each for each in (*earlier, *actions) if each.is_container and each.operation == "start")
    arriving = {CONTAINER.sub(r"\1-\3", each.unit): each.node for each in starting}

    def host(action: Action) -> str:
        now, then = snapshot.guests.get(action.node), arriving.get(action.node)
        return (now or then if action.operation in ("stop", "demote") else then or now) or action.node

    return tuple(action._replace(host=host(action)) for action in actions)


def hosts(actions: Iterable[Action] | None, resource: str, *operations: str) -> set[str]:
    """Where any of these operations, or any at all, is planned for the resource."""
    return {
        a.host
        for a in actions or ()
        if a.resource == resource and (not operations or a.operation in operations)
    }


def effects(transitions: Sequence[Actions]) -> tuple[Collateral, ...]:
    """In their order. What stops in one transition may start again, there or elsewhere, in a later one."""
    found: list[Collateral] = []
    for number, actions in enumerate(transitions):
        for name in dict.fromkeys(action.resource for action in actions):
            stopped = hosts(actions, name, "stop")
            later = (hosts(each, name, *_ARRIVALS) for each in transitions[number:])
            back = next(filter(None, later), set())
            ever = hosts((action for each in transitions[number:] for action in each), name, *_ARRIVALS)
            gone = stopped - (back if back - stopped else ever)
            by_effect = {
                "demote": hosts(actions, name, "demote") - stopped,
                "restart": stopped - gone,
                "move" if ever - stopped else "stop": gone,
            }
            found += [Collateral(name, effect, tuple(sorted(on))) for effect, on in by_effect.items() if on]
    return tuple(found)
