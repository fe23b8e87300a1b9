"""The desired placement: how many replicas should run, where, and in which role.

We do not work that out ourselves. We ask the scheduler about a copy of the cluster in which all is well.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ..cib import SCORE, Cib
from ..formats import Element, ids, values
from ..formats.crm_mon import base_name
from ..model import edits
from ..model.snapshot import Replica, Resource, Snapshot
from . import cib_copy, transition
from .transition import Action

# The beginnings of the node attributes that keep resources off a node.
_NODE_BLOCKERS = ("standby", "shutdown", "terminate", "fail-count-", "last-failure-", "#health")
# The options by which an operator keeps Pacemaker from acting.
_SWITCHES = ("is-managed", "is-managed-default", "maintenance", "maintenance-mode", "stop-all-resources")
# With these, the scheduler places everything in its first transition.
_PROPERTIES = {
    "fencing-enabled": "false",
    "stonith-enabled": "false",
    "enable-startup-probes": "false",
    "no-quorum-policy": "ignore",
}
_MEMBER = {"in_ccm": "true", "crmd": "online", "join": "member", "expected": "member"}


class Expected(NamedTuple):
    """Where a resource should run."""

    hosts: tuple[str, ...]  # One for each replica.
    promoted: tuple[str, ...] | None  # None if that is not known.


def as_it_is(snapshot: Snapshot) -> dict[str, Expected]:
    """Return the present placement, for a cluster in which nothing is missing."""
    return {
        name: Expected(_hosts(resource.replicas), _hosts(_promoted(resource.replicas)))
        for name, resource in snapshot.resources.items()
    }


def made_well(cib: Cib, snapshot: Snapshot) -> Element:
    """Return a copy of the CIB in which all is well.

    Every node is back, nothing has failed or is switched off, and every replica may be promoted.
    """
    root = edits.Change(remove=edits.lifted([ids.PREFIX])).applied_to(cib.root)
    root.set("have-quorum", "1")
    _lift_blockers(root)
    _forget_unhealthy_replicas(root, snapshot)
    _bring_nodes_back(root, cib, snapshot)
    return root


def read(graph: Element, snapshot: Snapshot) -> Mapping[str, Expected]:
    """Return the placement after the transition that the scheduler plans for the CIB from `made_well`."""
    planned: dict[str, list[Action]] = defaultdict(list)
    for action in transition.parse(graph, snapshot):
        planned[action.resource].append(action)
    return {
        name: _placement_after(planned[name], resource, snapshot)
        for name, resource in snapshot.resources.items()
    }


def _placement_after(actions: list[Action], resource: Resource, snapshot: Snapshot) -> Expected:
    # A replica is counted by its container if it has one, and else by its first primitive.
    of_service = [action for action in actions if base_name(action.unit) in resource.members[:1]]
    of_service = [action for action in of_service if not action.is_container]
    of_replica = [action for action in actions if action.is_container] if resource.is_bundle else of_service
    healthy = _healthy_replicas(resource, snapshot)
    return Expected(
        hosts=_hosts_after(healthy, of_replica, leaving="stop", arriving=("start", "migrate_from")),
        promoted=_hosts_after(_promoted(healthy), of_service, leaving="demote", arriving=("promote",)),
    )


def _hosts_after(
    replicas: list[Replica], actions: list[Action], *, leaving: str, arriving: tuple[str, ...]
) -> tuple[str, ...]:
    hosts = Counter(_hosts(replicas))
    hosts -= Counter(action.host for action in actions if action.operation == leaving)
    for operation in arriving:
        hosts += Counter(action.host for action in actions if action.operation == operation)
    return tuple(hosts.elements())


def _hosts(replicas: Iterable[Replica]) -> tuple[str, ...]:
    return tuple(replica.host or "" for replica in replicas)


def _promoted(replicas: Iterable[Replica]) -> list[Replica]:
    return [replica for replica in replicas if replica.role == values.PROMOTED]


def _lift_blockers(root: Element) -> None:
    """Undo every setting that keeps a resource from being placed."""
    _switch_off(root, _is_blocker)
    for section in root.iterfind("configuration/crm_config"):
        holder = edits.child(section, "cluster_property_set", ids.of("well"))
        for name, value in _PROPERTIES.items():
            edits.child(holder, "nvpair", ids.of("well", name), name=name, value=value)


def manage_all(root: Element) -> None:
    """Undo every setting that keeps Pacemaker from acting, in a copy of a CIB."""
    _switch_off(root, lambda pair: pair.get("name") in _SWITCHES)


def _switch_off(root: Element, is_meant: Callable[[Element], bool]) -> None:
    """Rename these settings. An agent's parameter may have such a name too, and is left alone."""
    for pair in filter(
        is_meant, root.xpath(".//nvpair[not(parent::instance_attributes/ancestor::resources)]")
    ):
        pair.set("name", f"was-{pair.get('name')}")  # It stays, since an id-ref may lead to it.


def _is_blocker(pair: Element) -> bool:
    name = pair.get("name", "")
    if name == "target-role":
        return values.role(pair.get("value")) == values.STOPPED
    return name.startswith(_NODE_BLOCKERS) or name in (*_SWITCHES, *_PROPERTIES)


def _forget_unhealthy_replicas(root: Element, snapshot: Snapshot) -> None:
    """Erase all history but that of the healthy replicas, so that the scheduler starts the others anew."""
    kept = set()
    for resource in snapshot.resources.values():
        healthy = _healthy_replicas(resource, snapshot)
        guests = {replica.guest for replica in healthy}
        nodes = guests | {replica.host for replica in healthy}
        for part in resource.parts:
            # A guest's connection may run on another node than its container.
            kept |= {(node, part.name) for node in part.nodes if node in nodes or part.id in guests}
    for state in root.iterfind("status/node_state"):
        node = state.get("uname")
        for history in state.iterfind("lrm/lrm_resources"):
            history[:] = [entry for entry in history if (node, base_name(entry.get("id", ""))) in kept]


def _bring_nodes_back(root: Element, cib: Cib, snapshot: Snapshot) -> None:
    """Make every node a member, with the attributes that it would have and with promotion scores."""
    promotable = [resource for resource in snapshot.resources.values() if resource.promoted_max]
    score_names = [SCORE + member for resource in promotable for member in resource.members]
    usual = _usual_attributes(cib, snapshot)
    for node in snapshot.nodes.values():
        state = cib_copy.state_of(root, node.name, remote=node.remote)
        state.attrib.pop("node_fenced", "")
        if not node.remote:
            state.attrib.update(_MEMBER)
        own = cib.attributes.get(node.name, {})
        added = {} if node.available else {name: value for name, value in usual.items() if name not in own}
        added |= {name: "1" for name in score_names if values.score(own.get(name)) <= 0}
        cib_copy.set_attributes(root, node.name, added, remote=node.remote)


def _usual_attributes(cib: Cib, snapshot: Snapshot) -> dict[str, str]:
    """Return the transient attributes that all available hosts agree on. A node that is away has none."""
    tables = [cib_copy.transient(cib.root, node.name) for node in snapshot.hosts if node.available]
    if not tables:
        return {}
    return {
        name: value
        for name, value in tables[0].items()
        if not name.startswith(_NODE_BLOCKERS) and all(table.get(name) == value for table in tables)
    }


def _healthy_replicas(resource: Resource, snapshot: Snapshot) -> list[Replica]:
    return [replica for replica in resource.replicas if _is_healthy(replica, snapshot)]


def _is_healthy(replica: Replica, snapshot: Snapshot) -> bool:
    node = snapshot.nodes.get(replica.host or "")
    if node is None or node.state in ("offline", "unclean", "pending"):
        return False
    if replica.busy or replica.failed:
        return False
    return replica.ready or bool(replica.lag) or replica.role == values.UNPROMOTED
