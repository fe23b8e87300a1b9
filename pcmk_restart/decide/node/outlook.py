"""What the scheduler would do without a node, and with it back. Each answer is remembered."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from ...formats import Element, ids
from ...model import edits
from ...model.edits import Edit
from ...model.snapshot import Resource, Snapshot
from ...simulate import cib_copy
from ...simulate.cib_copy import Scheduler, Settled
from ..failover import causes, restrictions
from ..failover.restrictions import Kind, Restriction

_NEVER = "2999-01-01 00:00:00Z"


class Outlook:
    """Every method returns None where there is no scheduler to ask."""

    def __init__(self, scheduler: Scheduler, node: str) -> None:
        self.scheduler = scheduler
        self.node = node
        self._known: dict[tuple[Hashable, int], Settled | None] = {}

    def in_standby(self, snapshot: Snapshot) -> Settled | None:
        """Return the cluster after a bare standby of the node."""
        return self._after("standby", snapshot, lambda root: self._stand_by(root, snapshot))

    def constrained(self, snapshot: Snapshot, constraints: tuple[Edit, ...]) -> Settled | None:
        """Return the cluster under these constraints of ours."""
        return self._after(constraints, snapshot, lambda root: _add(root, snapshot, constraints))

    def returned(self, snapshot: Snapshot, constraints: tuple[Edit, ...] = ()) -> Settled | None:
        """Return the cluster once the node has joined and its standby has ended, under these constraints."""

        def edit(root: Element) -> None:
            _add(root, snapshot, constraints)
            bring_back(root, snapshot, self.node)

        return self._after(("returned", constraints), snapshot, edit)

    def released(self, constrained: Snapshot) -> Settled | None:
        """Return one of those clusters once the constraints that were added to it are lifted."""

        def edit(root: Element) -> None:
            for constraint in root.xpath("configuration/constraints/*"):
                if ids.is_ours(constraint.get("id")):
                    constraint.getparent().remove(constraint)

        return self._after("released", constrained, edit)

    def healthy_without(self, snapshot: Snapshot) -> Settled | None:
        """Return the cluster with every fault mended, and only this node in standby."""

        def edit(root: Element) -> None:
            _lift(root, restrictions.faults(snapshot))
            self._stand_by(root, snapshot)

        return self._after("healthy without", snapshot, edit)

    def healthy_with(self, snapshot: Snapshot) -> Settled | None:
        """Return the cluster with every fault mended. Another node's standby is the operator's, and stays."""

        def edit(root: Element) -> None:
            faults = restrictions.faults(snapshot)
            _lift(root, (f for f in faults if f.kind is not Kind.STANDBY or f.node == self.node))
            _score_leaderless(root, snapshot)

        return self._after("healthy with", snapshot, edit)

    def _after(self, name: Hashable, snapshot: Snapshot, edit: Callable[[Element], None]) -> Settled | None:
        """Return the cluster at rest after an edit of its CIB. The answer is remembered under `name`."""
        if not snapshot.cib:
            return None
        key = name, snapshot.cib.state
        if key not in self._known:
            root = causes.copy_without(snapshot.cib.root, ())
            edit(root)
            self._known[key] = cib_copy.settle(self.scheduler, root, snapshot, snapshot)
        return self._known[key]

    def _stand_by(self, root: Element, snapshot: Snapshot) -> None:
        """Set the standby, and score the successors of a primary here whose agent has not scored them yet."""
        cib_copy.set_attributes(root, self.node, {"standby": "on"})
        for resource in snapshot.resources.values():
            is_here = any(primary.host == self.node for primary in resource.primaries)
            if is_here and restrictions.elects_after_loss(resource, snapshot.known_cib):
                for replica in resource.replicas:
                    if replica.ready and replica not in resource.primaries:
                        restrictions.give_promotion_score(resource, replica, root)


def bring_back(root: Element, snapshot: Snapshot, node: str) -> None:
    """End the node's standby on a copy of the CIB. If it is still rebooting, let it join."""
    faults = restrictions.faults(snapshot)
    _lift(root, (f for f in faults if f.node == node and f.kind in (Kind.OFFLINE, Kind.STANDBY)))


def serves(resource: Resource | None) -> bool:
    """Return whether clients get anything from the resource: it runs, and has a primary if it needs one."""
    return (
        resource is not None and resource.serving > 0 and bool(resource.primaries or not resource.promotions)
    )


def _score_leaderless(root: Element, snapshot: Snapshot) -> None:
    """Let each resource that lacks its primary get one. With some agents, a missing score is no fault."""
    for resource in snapshot.resources.values():
        if resource.has_primary and not resource.primaries:
            for replica in resource.replicas:
                if replica.host:
                    restrictions.give_promotion_score(resource, replica, root)


def _add(root: Element, snapshot: Snapshot, constraints: Iterable[Edit]) -> None:
    fragments = [edits.constraint(snapshot.known_cib, "trial", edit, _NEVER) for edit in constraints]
    edits.merged(root, fragments)


def _lift(root: Element, faults: Iterable[Restriction]) -> None:
    # A node that joins loses its transient attributes, so that must not undo another lift.
    for fault in sorted(faults, key=lambda fault: fault.kind is not Kind.OFFLINE):
        fault.lift(root)
