"""A node's standby: how to tell it, and the stage that sets it. It is an ordinary one, as pcs would set."""

from __future__ import annotations

from collections.abc import Sequence

from ...formats import Element, values
from ...model.edits import Call
from ...model.snapshot import Snapshot
from ...model.verdicts import End, Verdict, Wait, refused
from ...reasons import Reason
from ...simulate import cib_copy
from ..step import Phase, Stage, StepContext


class Standby(Stage):
    """Done when the node is in standby, and nothing runs there."""

    phase = Phase.STOP

    def calls(self, context: StepContext) -> Sequence[Call]:
        return [Call(action, context.step.hosts[0]) for action in ("standby", "unstandby-until-reboot")]

    def pretend(self, context: StepContext, root: Element) -> None:
        cib_copy.set_attributes(root, context.step.hosts[0], {"standby": "on"})

    def announcement(self, context: StepContext) -> str | None:
        return "setting the standby"

    def verdict(self, context: StepContext) -> Verdict:
        node = context.step.hosts[0]
        if left := occupants(context.now, node):
            return Wait(f"stopping {', '.join(left[:3])}")
        return None if is_set(context.now, node) else Wait("waiting for the standby")

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        return would_not_stop(context.now, context.step.hosts[0])


def calls_to_end(node: str) -> list[Call]:
    """Return the calls that end a standby, whether or not it was to last beyond a reboot."""
    return [Call(action, node) for action in ("unstandby", "unstandby-until-reboot")]


def is_set(snapshot: Snapshot, node: str) -> bool:
    """Return whether the node is in standby. crm_mon does not show that while the node is away."""
    attributes = snapshot.cib.attributes.get(node, {}) if snapshot.cib else {}
    return snapshot.nodes[node].state == "standby" or bool(values.boolean(attributes.get("standby")))


def outlasts_reboot(snapshot: Snapshot, node: str) -> bool:
    if snapshot.cib is None:
        return not snapshot.nodes[node].has_failed_into_standby
    return "standby" in snapshot.cib.attributes.get(node, {}).keys() - cib_copy.transient(
        snapshot.cib.root, node
    )


def occupants(snapshot: Snapshot, node: str) -> list[str]:
    """Return the resources of which any part is active on the node."""
    resources = snapshot.resources.values()
    return [resource.id for resource in resources if any(node in part.nodes for part in resource.parts)]


def would_not_stop(snapshot: Snapshot, node: str) -> End:
    """Return the refusal for a node in standby on which Pacemaker leaves something running."""
    name = next(iter(occupants(snapshot, node)), node)
    blockers = snapshot.resources[name].blockers if name in snapshot.resources else ()
    causes = [blocker.message for blocker in blockers]
    return refused(Reason.WOULD_NOT_STOP, f"Pacemaker would not stop {name} on {node}.", *causes[:1])
