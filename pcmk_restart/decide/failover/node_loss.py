"""Answers "can it fail over now?" by letting the scheduler play the loss of each node.

1. On a copy of the CIB, take one node away without warning, and let the scheduler fence and recover.
   That one simulation answers for every service.
2. If a service is left down, or without a primary, play the same loss in the cluster made healthy.
3. A service that is lost there too was never able to fail over, which is no alarm. For the others, find
   the faults that make the difference.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from ...formats import Element
from ...formats.crm_mon import Node
from ...formats.values import PROMOTED, UNPROMOTED
from ...model.snapshot import CHECK, Replica, Resource, Snapshot
from ...simulate import cib_copy
from ...simulate.cib_copy import Scheduler
from ..node import quorum
from ..node.quorum import Votes
from . import causes, fencing, restrictions
from .causes import Lifted, Trials
from .restrictions import Kind, Restriction


class Effect(Enum):
    """What the loss of a node does to a service. The values are in the JSON output."""

    CONTINUES = "continues"  # its other replicas carry on
    FAILS_OVER = "fails-over"  # it starts, or is promoted, on another node
    CANNOT_FAIL_OVER = "cannot-fail-over"  # it is lost, and would not be in a healthy cluster
    NOT_REDUNDANT = "not-redundant"  # it is lost, and would be in a healthy cluster too


@dataclass(frozen=True)
class NodeLoss:
    """What would become of one service if one node were lost."""

    node: str
    effect: Effect
    targets: tuple[str, ...] = ()  # the nodes that would serve, or have the primary, afterwards
    causes: tuple[Restriction, ...] = ()  # why it cannot fail over
    keeps_quorum: bool = True
    can_be_fenced: bool = True


def predict(
    scheduler: Scheduler, snapshot: Snapshot, votes: Votes, names: Collection[str]
) -> dict[str, list[NodeLoss]] | None:
    """Return, for each of these resources that serves, what the loss of each node it needs would do.

    None if there is no CIB, or no scheduler to ask.
    """
    if not snapshot.cib:
        return None
    services = [snapshot.resources[name] for name in names if _is_service(snapshot, snapshot.resources[name])]
    needed = _nodes_in_use(snapshot, services)
    faults = restrictions.faults(snapshot)
    losses: dict[str, list[NodeLoss]] = {service.id: [] for service in services}
    for node in snapshot.hosts:
        if not services or node.state in ("offline", "unclean"):
            continue
        scenario = _Scenario(scheduler, snapshot, votes, node, faults)
        if node.name not in needed and scenario.keeps_quorum():
            continue
        effects = scenario.effects_on(services)
        if effects is None:
            return None
        for name, loss in effects.items():
            losses[name].append(loss)
    return losses


def serving_hosts(resource: Resource, *, as_primary: bool) -> set[str]:
    """Return the hosts on which Pacemaker counts the resource as running, or as promoted."""
    return {
        replica.host
        for replica in resource.replicas
        if replica.host and _is_up_for_pacemaker(replica) and (replica.role == PROMOTED or not as_primary)
    }


def _is_up_for_pacemaker(replica: Replica) -> bool:
    """Pacemaker knows nothing of a lag, nor of our checks."""
    return (
        replica.ready or bool(replica.lag) or any(failure.operation == CHECK for failure in replica.failures)
    )


def _is_service(snapshot: Snapshot, resource: Resource) -> bool:
    """Return whether the resource serves now, and is not one of the cluster's own means."""
    return resource.serving > 0 and not resource.is_fencing and resource.id not in snapshot.nodes


def _nodes_in_use(snapshot: Snapshot, services: Sequence[Resource]) -> set[str]:
    """Return the nodes that run these services or anything linked to them, and what those nodes run on."""
    related: set[str] = set()
    for service in services:
        if service.id not in related:
            related |= snapshot.linked(service.id)
    hosts = {host for name in related & snapshot.resources.keys() for host in snapshot.resources[name].hosts}
    for node in snapshot.hosts:
        provider = snapshot.resources.get(snapshot.owners.get(node.container or node.name, ""))
        if node.remote and node.name in hosts and provider:
            hosts.update(provider.hosts)
    return hosts


class _Scenario:
    """The loss of one node."""

    def __init__(
        self,
        scheduler: Scheduler,
        snapshot: Snapshot,
        votes: Votes,
        node: Node,
        faults: Sequence[Restriction],
    ) -> None:
        self._snapshot = snapshot
        self._cib = snapshot.known_cib
        self._votes = votes
        self._node = node
        self._cluster_faults = faults
        self._trials = Trials(scheduler, snapshot, self._cib_after_loss)

    def effects_on(self, services: Sequence[Resource]) -> dict[str, NodeLoss] | None:
        """Return what the loss does to each service that needs the node, or None without a scheduler."""
        if self._trials.result(frozenset()) is None:
            return None
        effects = {service.id: loss for service in services if (loss := self._effect_on(service))}
        self._trials.forget()
        return effects

    def keeps_quorum(self, lifted: Lifted = frozenset()) -> bool:
        """Return whether the other nodes would have quorum."""
        votes = self._votes
        back = {fault.node for fault in lifted if fault.kind is Kind.OFFLINE and fault.node in votes.by_node}
        members = votes.members | {node for node in back if node}
        if votes.device_voters >= votes.members or self._silent_device in lifted:
            votes = replace(votes, device_voters=members)
        if self._node.name not in members:
            return True  # it has no vote
        return quorum.holds(replace(votes, members=members), members - {self._node.name})

    def _effect_on(self, service: Resource) -> NodeLoss | None:
        """Return what the loss does to the service, or None if the service does not need the node."""
        name = self._node.name
        survivors = self._survivors(service, frozenset())
        if survivors:
            undisturbed = survivors & (
                serving_hosts(service, as_primary=bool(service.primaries)) - self._gone
            )
            if undisturbed and self._gone.isdisjoint(service.hosts):
                return None
            effect = Effect.CONTINUES if undisturbed else Effect.FAILS_OVER
            return NodeLoss(name, effect, tuple(sorted(survivors)))
        healthy = frozenset(self._faults)
        if not self._survivors(service, healthy):
            return NodeLoss(name, Effect.NOT_REDUNDANT, keeps_quorum=self.keeps_quorum(healthy))
        candidates = restrictions.concerning(self._faults, self._snapshot, [service.id]) or self._faults
        blamed = causes.to_blame(candidates, lambda lifted: bool(self._survivors(service, lifted)))
        return NodeLoss(
            name,
            Effect.CANNOT_FAIL_OVER,
            causes=tuple(blamed),
            keeps_quorum=self.keeps_quorum(),
            can_be_fenced=self._can_be_fenced(frozenset()),
        )

    @cached_property
    def _gone(self) -> set[str]:
        """The node, and the guest nodes whose machines run on it. Those may come back on another host."""
        parts = (part for resource in self._snapshot.resources.values() for part in resource.parts)
        running_here = {part.id for part in parts if self._node.name in part.nodes}
        return {
            self._node.name,
            *(node.name for node in self._snapshot.hosts if node.container in running_here),
        }

    @cached_property
    def _faults(self) -> list[Restriction]:
        """The faults that would still matter once the node is gone."""
        faults = [fault for fault in self._cluster_faults if fault.node != self._node.name]
        return [*faults, *(fault for fault in (self._silent_device, self._fencing_fault) if fault)]

    @cached_property
    def _silent_device(self) -> Restriction | None:
        """The fault that the quorum device does not vote for all of the other nodes."""
        without_vote = self._votes.members - self._votes.device_voters - {self._node.name}
        if not self._votes.device_votes or not without_vote:
            return None
        nodes = ", ".join(sorted(without_vote))
        remedy = f"See why, on {nodes}: corosync-qdevice-tool -s"
        return Restriction(Kind.QUORUM_DEVICE, f"the quorum device does not vote for {nodes}", remedy)

    @cached_property
    def _fencing_fault(self) -> Restriction | None:
        is_needed = not self._node.remote and fencing.is_needed(self._cib)
        return fencing.obstacle(self._snapshot, self._node.name) if is_needed else None

    def _can_be_fenced(self, lifted: Lifted) -> bool:
        return self._fencing_fault is None or self._fencing_fault in lifted

    def _survivors(self, service: Resource, lifted: Lifted) -> set[str]:
        """Return the hosts that would serve after the loss. Where there is a primary, only that counts."""
        after = self._trials.result(lifted)
        if after is None or service.id not in after.resources:
            return set()
        # Pacemaker would count on a replica that lags, or has failed its checks. Its clients could not.
        unfit = {
            replica.host
            for replica in service.replicas
            if _is_up_for_pacemaker(replica) and not replica.ready
        }
        mended = {
            fault.node
            for fault in lifted
            if fault.kind in (Kind.REPLICATION, Kind.UNHEALTHY) and service.id in fault.resources
        }
        hosts = serving_hosts(after.resources[service.id], as_primary=bool(service.primaries))
        return hosts - (unfit - mended) - {self._node.name}

    def _cib_after_loss(self, lifted: Lifted) -> Element:
        root = causes.copy_without(self._cib.root, lifted)
        root.set("have-quorum", "1" if self.keeps_quorum(lifted) else "0")
        if self._node.remote:
            _lose_remote_node(root, self._node.name)
        else:
            _lose_cluster_node(root, self._node.name)
        if not self._can_be_fenced(lifted):
            _remove_fence_devices(root)
        self._elect_as_agents_would(root)
        return root

    def _elect_as_agents_would(self, root: Element) -> None:
        """Give a score to the healthy replicas of agents that give one only when the primary is gone."""
        for resource in self._snapshot.resources.values():
            if not restrictions.elects_after_loss(resource, self._cib):
                continue
            for replica in resource.replicas:
                if replica.ready and replica.role == UNPROMOTED and replica.host != self._node.name:
                    restrictions.give_promotion_score(resource, replica, root)


def _lose_cluster_node(root: Element, node: str) -> None:
    """Record what the DC does when a member vanishes. The node is then unclean, if fencing is on."""
    state = cib_copy.state_of(root, node)
    state.attrib.update({"in_ccm": "false", "crmd": "offline", "join": "down", "expected": "member"})
    state[:] = [child for child in state if child.tag != "transient_attributes"]


def _lose_remote_node(root: Element, node: str) -> None:
    """Leave it as it is once fenced: nothing runs on it, and nothing may start there."""
    cib_copy.state_of(root, node, remote=True)[:] = []
    cib_copy.set_attributes(root, node, {"standby": "on"}, remote=True)


def _remove_fence_devices(root: Element) -> None:
    """Make the scheduler wait as the cluster would. It counts on fencing if there is any device at all."""
    for device in root.xpath("configuration/resources//*[@class='stonith']"):
        device.attrib.update({"class": "ocf", "provider": "pacemaker", "type": "Dummy"})
