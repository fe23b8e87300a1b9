"""One consistent look at a cluster: its resources, classified, with their replicas."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..cib import Cib, Operation
from ..formats import ids
from ..formats.crm_mon import UNNAMED, Ban, Failure, Node, Part, base_name
from ..formats.values import PROMOTED
from ..reasons import Reason
from . import records

CHECK = "check"  # the operation in a failure that we found, and Pacemaker knows nothing of


def new_failures(failures: Iterable[Failure], known: Collection[str]) -> list[Failure]:
    """`known` holds keys. A fail count alone is never news: it is what is left of an earlier failure."""
    return [each for each in failures if each.key not in known and each.operation != UNNAMED]


class Blocker(NamedTuple):
    """Something that forbids a restart until the operator changes it."""

    reason: Reason  # disabled, unmanaged, maintenance, blocked or orphaned
    message: str
    host: str | None = None  # None: wherever the resource runs
    member: str | None = None  # set if it concerns one member of a group


@dataclass(frozen=True)
class Replica:
    host: str | None
    role: str
    ready: bool
    units: tuple[str, ...]  # the resources whose start is this replica's start
    busy: bool = False  # an action is in flight
    failed: bool = False
    failures: tuple[Failure, ...] = ()  # those that may explain why it is not ready
    failed_on: str | None = None  # for one that is nowhere
    container: str | None = None
    guest: str | None = None
    outdated: bool = False  # it runs an older definition
    score: int | None = None  # for promotion
    lag: str = ""  # why its agent does not call it ready, though it runs
    post_start_pending: bool = False  # its agent has yet to do what follows its start

    @property
    def site(self) -> str | None:
        """Where it runs, or would have."""
        return self.host or self.failed_on

    @property
    def is_rejected(self) -> bool:
        """Whether Pacemaker shows it as running, and our checks have found that it does not serve."""
        return any(failure.operation == CHECK for failure in self.failures)


@dataclass(frozen=True)
class Resource:
    id: str
    kind: str
    mode: str | None
    replicas: tuple[Replica, ...]  # as many as are wanted, running or not
    agent: str = ""
    members: tuple[str, ...] = ()  # the primitives that the operator configured, in order
    promoted_max: int | None = 0  # None where only the CIB could tell
    promotions: int = 0  # how many should be promoted
    single: bool = False  # one replica is wanted, even if it is active twice
    timeout: float = 120.0  # the longest that Pacemaker lets one replica's restart take
    start_timeout: float = 20.0  # the longest that it gives any one of its parts to start
    blockers: tuple[Blocker, ...] = ()
    failures: tuple[Failure, ...] = ()
    bans: tuple[Ban, ...] = ()  # the operator's
    absent: tuple[Node, ...] = ()  # unavailable nodes that could have a replica
    edited: bool = False  # an edit of ours is in force on it
    monitor_interval: float = 0.0
    parts: tuple[Part, ...] = ()
    group: str | None = None

    @property
    def is_bundle(self) -> bool:
        return self.kind in ("bundle", "ocf-bundle")

    @property
    def is_fencing(self) -> bool:
        return self.agent.startswith("stonith:")

    @property
    def has_primary(self) -> bool:
        """Some replicas are to be promoted, and some are not."""
        return bool(self.promotions) and (self.promoted_max or 0) < len(self.replicas)

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(replica.host for replica in self.replicas if replica.host))

    @property
    def primaries(self) -> list[Replica]:
        return [replica for replica in self.replicas if replica.ready and replica.role == PROMOTED]

    @property
    def serving(self) -> int:
        return sum(replica.ready for replica in self.replicas)

    @property
    def state(self) -> str:
        if blocked := self._blocked_state:
            return blocked
        if self.edited:
            return "changing"
        if any(replica.failed for replica in self.replicas):
            return "failed"
        if any(replica.busy for replica in self.replicas):
            return "changing"
        if not any(replica.host for replica in self.replicas):
            return "stopped"
        lacks_primary = (self.promotions or self.promoted_max is None) and not self.primaries
        return "degraded" if self.serving < len(self.replicas) or lacks_primary or self.blockers else "ready"

    @property
    def unmanaged_by(self) -> Blocker | None:
        """The operator's setting that keeps Pacemaker from acting on it. The scheduler shows no restart."""
        return next((b for b in self.blockers if b.reason in (Reason.UNMANAGED, Reason.MAINTENANCE)), None)

    @property
    def _blocked_state(self) -> str | None:
        # A disabled member leaves the members before it running.
        reasons = {b.reason for b in self.blockers if b.reason is not Reason.DISABLED or not b.member}
        if Reason.DISABLED in reasons:
            return "disabled"
        if self.unmanaged_by:
            return "unmanaged"
        return "blocked" if Reason.BLOCKED in reasons or any(part.blocked for part in self.parts) else None

    def is_banned(self, replica: Replica) -> bool:
        """Whether the operator keeps it off its node, or from being promoted there."""
        return any(ban.node in (replica.host, replica.guest) for ban in self.bans)

    def with_serving(self, replica: Replica) -> Resource:
        """Return the resource as it would be if this replica served, and had never failed."""
        mended = replace(replica, ready=True, failures=(), failed=False)
        return replace(self, replicas=tuple(mended if each == replica else each for each in self.replicas))

    def failures_since(self, earlier: Resource) -> list[Failure]:
        return new_failures(self.failures, {each.key for each in earlier.failures})

    def on(self, hosts: Collection[str]) -> list[Replica]:
        """The replicas that run on these hosts or failed there; all of them if no host is given."""
        return [
            replica
            for replica in self.replicas
            if not hosts
            or replica.site in hosts
            or (not replica.host and self.single and any(each.node in hosts for each in replica.failures))
        ]


@dataclass(frozen=True)
class Snapshot:
    resources: Mapping[str, Resource]
    nodes: Mapping[str, Node]
    dc: str | None
    quorum: bool
    cib: Cib | None = None
    warnings: tuple[str, ...] = ()  # what is not known

    @property
    def known_cib(self) -> Cib:
        """The CIB, for code that crm_mon's output alone never leads to."""
        assert self.cib
        return self.cib

    @property
    def lacks_status(self) -> bool:
        """Then crm_mon calls every node unclean, or offline."""
        is_blank = self.cib is not None and self.cib.root.find("status/node_state") is None
        return is_blank and not any(node.available for node in self.nodes.values())

    @cached_property
    def unclean(self) -> Node | None:
        return next((n for n in self.nodes.values() if n.state == "unclean" and not n.container), None)

    @cached_property
    def unsettled(self) -> str | None:
        """Why nothing can be concluded from this look. An election erases history and then restores it."""
        if self.dc is None:
            return "the cluster is electing a DC"
        joining = [node.name for node in self.nodes.values() if node.state == "pending" and not node.remote]
        joining += self.cib.rejoining if self.cib else ()
        return f"{joining[0]} is joining the cluster" if joining else None

    @cached_property
    def owners(self) -> dict[str, str]:
        """The top-level resource behind every id."""
        owners = {part.name: each.id for each in self.resources.values() for part in each.parts}
        owners.update({each.group: each.id for each in self.resources.values() if each.group})
        return {**owners, **{name: name for name in self.resources}}

    @cached_property
    def hosts(self) -> list[Node]:
        return [
            node for node in self.nodes.values() if node.name not in self.guests and not node.is_bundles_guest
        ]

    @cached_property
    def up(self) -> set[str]:
        """The nodes, guests too, from which a result may still come.

        crm_mon shows a Remote node as online as soon as Pacemaker tries to connect to it.
        """
        connections = (part for remote in self.among(self.nodes) for part in remote.parts)
        connecting = {part.id for part in connections if part.role == "Starting"}
        return {node.name for node in self.nodes.values() if node.state != "offline"} - connecting

    @cached_property
    def guests(self) -> dict[str, str | None]:
        """The host of each bundle's guest node."""
        return {r.guest: r.host for each in self.resources.values() for r in each.replicas if r.guest}

    @cached_property
    def runs(self) -> dict[str, records.Run]:
        return records.runs(self.cib.root) if self.cib else {}

    @property
    def properties(self) -> Mapping[str, str]:
        return self.cib.properties if self.cib else {}

    def among(self, names: Iterable[str]) -> list[Resource]:
        """Return the resources of these names that exist."""
        return [self.resources[name] for name in names if name in self.resources]

    def note(self, resource: str, host: str) -> records.Note:
        return records.load(records.Note, self.properties.get(records.note_id(resource, host)))

    def definition_change(self, resource: str) -> records.DefinitionChange:
        return records.load(records.DefinitionChange, self.properties.get(records.change_id(resource)))

    def past_runs(self, resource: str) -> records.History:
        return records.load(records.History, self.properties.get(records.history_id(resource)))

    def history(self, unit: str) -> Mapping[str, Operation]:
        return history(self.cib, unit)

    def unprobed(self, name: str) -> set[str]:
        """The hosts on which a replica that looks stopped may yet be found, as just after a join."""
        resource = self.resources[name]
        histories = [self.history(unit) for each in resource.replicas if not each.host for unit in each.units]

        def is_unknown(host: str) -> bool:
            lasts = [each[host] for each in histories if host in each]
            return not lasts or any(last.pending and last.name == "monitor" for last in lasts)

        return {node.name for node in self.hosts if histories and is_unknown(node.name)} - {*resource.hosts}

    def in_flight(self, resource: str) -> bool:
        """Whether an action on it is under way. crm_mon shows no probes, so ask the history too."""
        parts = self.resources[resource].parts
        pending = (node for part in parts for node, last in self.history(part.id).items() if last.pending)
        return any(part.busy for part in parts) or not self.up.isdisjoint(pending)

    def edits(self, owner: str, *kinds: str) -> set[str]:
        prefixes = tuple(ids.of(kind, owner) for kind in kinds)
        return {name for name in self.cib.edits if name.startswith(prefixes)} if self.cib else set()

    def dependents(self, resource: str) -> list[str]:
        return sorted(self.cib.links.dependents(resource) & set(self.resources)) if self.cib else []

    def linked(self, resource: str) -> set[str]:
        return self.cib.links.linked(resource) if self.cib else {resource}

    def holder(self, resource: str) -> str | None:
        """The resource whose definition change keeps this resource unmanaged."""
        top = self.cib.resources.get(resource) if self.cib else None
        edits = [name for each in top.walk() for name in each.edits] if top else []
        known = (*self.resources, *self.runs) if edits else ()
        owners = (owner for edit in edits for owner in known if edit.startswith(ids.of(ids.HOLD, owner)))
        return next(owners, None)


def history(cib: Cib | None, unit: str) -> Mapping[str, Operation]:
    """By node. Only a unique clone keeps its instance numbers in the history."""
    return cib.history.get(unit) or cib.history.get(base_name(unit), {}) if cib else {}
