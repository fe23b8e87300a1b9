"""What Pacemaker's scheduler would do, read from crm_simulate's transition graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, Optional

from ..formats.crm_mon import base_name
from ..model.snapshot import Snapshot
from ..model.verdicts import Collateral, Step

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

TAKE_DOWN = ("stop", "demote")
_COUNTED = (*TAKE_DOWN, "start", "promote", "probe", "migrate_to")


class Action(NamedTuple):
    resource: str  # top-level
    operation: str
    host: str
    unit: str = ""
    node: str = ""  # the guest, for the service in a bundle

    def __str__(self) -> str:
        verb = "migrate it from" if self.operation == "migrate_to" else f"{self.operation} it on"
        return f"Pacemaker is about to {verb} {self.host}"


Forecast = tuple[Action, ...]
# What follows from a step, or from doing nothing. None where there is no scheduler to ask.
Predict = Callable[[Optional[Step]], Optional[Forecast]]


def parse(graph: Element, snapshot: Snapshot) -> Forecast:
    actions = []
    for op in graph.iterfind("synapse/action_set/rsc_op"):
        operation = "probe" if op.get("operation_key", "").endswith("_monitor_0") else op.get("operation", "")
        primitive, node = op.find("primitive"), op.get("on_node", "")
        if operation in _COUNTED and primitive is not None:
            unit = primitive.get("id", "")
            host = snapshot.guests.get(node) or op.get("router_node") if node in snapshot.guests else node
            actions.append(
                Action(snapshot.owners.get(base_name(unit), unit), operation, host or node, unit, node)
            )
    return tuple(actions)


def hosts(actions: Iterable[Action] | None, resource: str, *operations: str) -> set[str]:
    """Where any of these operations, or any at all, is planned for the resource."""
    return {
        a.host
        for a in actions or ()
        if a.resource == resource and (not operations or a.operation in operations)
    }


def collateral(
    with_step: Forecast, without: Forecast, resource: str, snapshot: Snapshot
) -> tuple[Collateral, ...]:
    found = []
    for other in dict.fromkeys(action.resource for action in with_step if action.resource != resource):
        stopped, demoted, migrated = (
            hosts(with_step, other, operation) - hosts(without, other, operation)
            for operation in ("stop", "demote", "migrate_to")
        )
        started = hosts(with_step, other, "start")
        effects = {
            "restart": stopped & started,
            "move": (stopped - started if started - stopped else set()) | migrated,
            "stop": (set() if started - stopped else stopped - started) - migrated,
            "demote": demoted - stopped,
        }
        # A ban and its lifting are two transitions, and the second may stop what only the first started.
        now = {r.host for r in snapshot.resources[other].replicas} if other in snapshot.resources else set()
        found += [
            Collateral(other, effect, nodes)
            for effect, on in effects.items()
            if (nodes := tuple(sorted(host for host in on if host in now)))
        ]
    return tuple(found)
