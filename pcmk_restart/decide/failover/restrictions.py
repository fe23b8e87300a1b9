"""Everything that may keep a resource from running, or from being promoted, on a node.

Each restriction says what it is, what to do about it, and how to lift it on a copy of the CIB. Whether it
matters to a resource is for the scheduler to say: see causes.py.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import partial

from ... import agents
from ...agents.base import Setup
from ...cib import SCORE, Cib
from ...classify import settings
from ...formats import Element, ids, values
from ...formats.crm_mon import UNNAMED, Failure, Node, base_name
from ...model.snapshot import CHECK, Replica, Resource, Snapshot
from ...simulate import cib_copy
from . import healthy_attributes
from .healthy_attributes import Healthy

_BY_BAN_COMMAND = "cli-ban-"  # how the id begins of what crm_resource --ban and --move leave
_BY_DRBD = "drbd-fence-by-"
_ON_DATE_OR_SITE = ".//date_expression | .//expression[@attribute='#cluster-name' or @attribute='#site-name']"
_FAIL_COUNT = "fail-count-"
# These results of a probe bar the node with no fail count, and crm_mon may not list them as failures.
_HARD_ERRORS = {"2": "invalid parameter", "4": "insufficient privileges", "5": "not installed"}


class Kind(Enum):
    """The values are in the JSON output."""

    # Faults: a healthy cluster has none of these.
    OFFLINE = "offline"
    STANDBY = "standby"
    MAINTENANCE = "maintenance"
    NODE_HEALTH = "node-health"
    CONNECTIVITY = "connectivity"
    ATTRIBUTE = "attribute"
    FAIL_COUNT = "fail-count"
    BAN = "ban"
    REPLICATION = "replication"
    UNHEALTHY = "unhealthy"
    FENCING = "fencing"
    QUORUM_DEVICE = "quorum-device"

    # The operator's design.
    DISABLED = "disabled"
    LOCATION = "location"
    SCHEDULE = "schedule"  # a location rule on the date, or on the site
    TICKET = "ticket"
    OPT_IN = "opt-in"
    CAPACITY = "capacity"
    COLOCATION = "colocation"
    ORDER = "order"


def _change_nothing(root: Element) -> None:
    """The lift of a restriction that the CIB does not hold."""


@dataclass(frozen=True)
class Restriction:
    kind: Kind
    fact: str  # a clause, such as "node-1 is in standby"
    remedy: str  # whole sentences
    node: str | None = None
    resources: frozenset[str] = frozenset()  # the top-level resources that it is about; none: any
    lift: Callable[[Element], None] = field(default=_change_nothing, compare=False)  # edits a copy of the CIB


def faults(snapshot: Snapshot) -> list[Restriction]:
    """Return what would not be there in a healthy cluster."""
    cib = snapshot.cib
    if not cib:
        return []
    shown = [failure for resource in snapshot.resources.values() for failure in resource.failures]
    found = [
        *_of_nodes(snapshot, cib),
        *_failures(snapshot, [*shown, *_failed_probes(cib), *_fail_counts(cib)]),
        *(_of_leftover_ban(snapshot, ban) for ban in _leftover_bans(cib)),
        *_unfit_replicas(snapshot),
        *_unmanaged(cib),
    ]
    return list(dict.fromkeys(found))


def certain(snapshot: Snapshot) -> list[Restriction]:
    """Return the faults that bar a resource from a node whatever else holds, so need no simulation."""
    cib = snapshot.cib
    shown = [failure for resource in snapshot.resources.values() for failure in resource.failures]
    fatal = [failure for failure in shown if failure.fatal]
    if not cib:
        return list(_failures(snapshot, fatal))
    # crm_mon lists a ban that has a rule under the rule's id, and only while that rule holds.
    in_force = {ban.id for resource in snapshot.resources.values() for ban in resource.bans}
    bans = [ban for ban in _leftover_bans(cib) if in_force.intersection(ban.xpath("@id | rule/@id"))]
    return [
        *_failures(snapshot, [*fatal, *_failed_probes(cib)]),
        *(_of_leftover_ban(snapshot, ban) for ban in bans),
    ]


def placement_rules(snapshot: Snapshot) -> list[Restriction]:
    """Return what the operator has configured about whether and where single resources run."""
    cib = snapshot.cib
    if not cib:
        return []
    return list(dict.fromkeys([*_disabled(cib), *_locations(snapshot, cib), *_placement_properties(cib)]))


def dependencies(snapshot: Snapshot) -> list[Restriction]:
    """Return the colocation and order constraints."""
    found = []
    for kind, tag in ((Kind.COLOCATION, "rsc_colocation"), (Kind.ORDER, "rsc_order")):
        for constraint in _constraints(snapshot.cib, tag):
            named = _named_by(constraint)
            fact = f"the {kind.value} constraint {constraint.get('id')} ties {' to '.join(named[:4])}"
            found.append(_of_constraint(snapshot, constraint, kind, fact, _review(named)))
    return found


def concerning(
    restrictions: Iterable[Restriction], snapshot: Snapshot, names: Collection[str]
) -> list[Restriction]:
    """Return the restrictions that can affect these resources, directly or through others."""
    if snapshot.properties.get("placement-strategy", "default") != "default":
        return list(restrictions)  # any resource may take up the room that another needs
    providers = {
        snapshot.owners.get(node.container or node.name, "") for node in snapshot.hosts if node.remote
    }
    related: set[str] = set()
    for name in (*names, *providers):
        related |= snapshot.linked(name)
    return [
        restriction
        for restriction in restrictions
        if not restriction.resources or restriction.resources & related
    ]


def elects_after_loss(resource: Resource, cib: Cib) -> bool:
    """Return whether the resource's agent scores its healthy replicas only once the primary is gone."""
    return resource.has_primary and agents.for_resource(resource).elects_after_loss(Setup(resource, cib))


def give_promotion_score(resource: Resource, replica: Replica, root: Element) -> None:
    """Score the replica as high as any of its peers, on a copy of the CIB."""
    best = max(1, *(peer.score or 0 for peer in resource.replicas))
    scores = {SCORE + member: str(best) for member in resource.members}
    cib_copy.set_attributes(root, replica.host or "", scores)
    if replica.guest:
        cib_copy.set_attributes(root, replica.guest, scores, remote=True)


def _command(*words: str) -> str:
    return shlex.join(words)


# Nodes


def _of_nodes(snapshot: Snapshot, cib: Cib) -> Iterator[Restriction]:
    healthy = healthy_attributes.of(snapshot)
    for node in snapshot.hosts:
        name = node.name
        own = cib.attributes.get(name, {})
        if node.state not in ("online", "standby"):
            lift = partial(_bring_back, snapshot, node, healthy)
            yield Restriction(
                Kind.OFFLINE, f"{name} is {node.state}", _how_to_bring_back(node), name, lift=lift
            )
        if values.boolean(own.get("standby")):
            remedy = f"To end the standby: {_command('pcmk-restart', 'undrain', name)}"
            lift = partial(_end_standby, name, healthy)
            yield Restriction(Kind.STANDBY, f"{name} is in standby", remedy, name, lift=lift)
        if values.boolean(own.get("maintenance")):
            undo = _command("crm_attribute", "--node", name, "--name", "maintenance", "--delete")
            lift = partial(_delete_node_attribute, name, "maintenance")
            yield Restriction(
                Kind.MAINTENANCE, f"{name} is in maintenance", f"When that is over: {undo}", name, lift=lift
            )
        if node.available:
            yield from _of_node_attributes(name, own, healthy)


def _of_node_attributes(node: str, own: dict[str, str], healthy: Healthy) -> Iterator[Restriction]:
    def restriction(kind: Kind, fact: str, remedy: str, name: str, value: str) -> Restriction:
        return Restriction(
            kind, fact, remedy, node, lift=partial(cib_copy.set_attributes, node=node, wanted={name: value})
        )

    for name, value in own.items():
        is_colour = value.lower() in ("red", "yellow")
        if name.startswith("#health") and (is_colour or values.score(value) < 0):
            fact, remedy = f"{name} is {value} on {node}", f"Mend what {name} reports on {node}."
            yield restriction(Kind.NODE_HEALTH, fact, remedy, name, "green" if is_colour else "0")
    for name, best in healthy.connectivity.items():
        if values.score(own.get(name)) < values.score(best):
            fact = f"{node} lacks connectivity ({name} is {own.get(name, 'not set')} there)"
            yield restriction(Kind.CONNECTIVITY, fact, f"Check the network of {node}.", name, best)
    for name, usual in healthy.others.items():
        if own.get(name) != usual:
            fact = f"the node attribute {name} is {own.get(name, 'not set')} on {node}"
            yield restriction(
                Kind.ATTRIBUTE, fact, f"Mend what the agent that sets {name} finds on {node}.", name, usual
            )


def _how_to_bring_back(node: Node) -> str:
    if node.state == "unclean":
        return f"Let the fencing of {node.name} finish, and start the cluster there."
    if node.state == "pending":
        return f"Wait until {node.name} has joined."
    if node.remote:
        cleanup = _command("crm_resource", "--cleanup", "--resource", node.container or node.name)
        return f"Start Pacemaker Remote on {node.name}, then: {cleanup}"
    return f"Start the cluster on {node.name}."


def _bring_back(snapshot: Snapshot, node: Node, healthy: Healthy, root: Element) -> None:
    """Make it a node that has just joined, with nothing running on it."""
    state = cib_copy.state_of(root, node.name, remote=node.remote)
    state[:] = []
    state.attrib.pop("node_fenced", "")
    if node.remote:
        provider = snapshot.resources.get(snapshot.owners.get(node.container or node.name, ""))
        cib_copy.forget(root, provider.failures if provider else ())
    else:
        state.attrib.update({"in_ccm": "true", "crmd": "online", "join": "member", "expected": "member"})
    cib_copy.set_attributes(root, node.name, healthy.every)


def _end_standby(node: str, healthy: Healthy, root: Element) -> None:
    _delete_node_attribute(node, "standby", root)
    cib_copy.set_attributes(root, node, healthy.every)  # the scheduler cannot foresee what agents will set


def _delete_node_attribute(node: str, name: str, root: Element) -> None:
    holders = "(configuration/nodes/node | status/node_state)[@uname=$node]"
    _delete(root.xpath(f"{holders}//instance_attributes/nvpair[@name=$name]", node=node, name=name))


# Failures, and replicas that are unfit to take over


def _failures(snapshot: Snapshot, all_failures: list[Failure]) -> Iterator[Restriction]:
    """Yield one restriction for each resource and node that a cleanup would change."""
    by_place: dict[tuple[str, str], list[Failure]] = {}
    for failure in all_failures:
        owner = snapshot.owners.get(base_name(failure.resource))
        if owner and failure.operation != CHECK:
            by_place.setdefault((owner, failure.node), []).append(failure)
    for (owner, node), failures in by_place.items():
        yield _of_failures(snapshot, snapshot.resources[owner], node, failures)


def _of_failures(snapshot: Snapshot, resource: Resource, node: str, failures: list[Failure]) -> Restriction:
    """Return the restriction that these failures of a resource on one node amount to."""
    host = snapshot.guests.get(node) or node
    first = failures[0]
    fact = f"{base_name(first.resource)} has a fail count on {host}"
    if first.operation == "probe":
        fact = f"the probe of {base_name(first.resource)} failed on {host} ({first.cause})"
    elif first.operation != UNNAMED:
        fact += f" (its {first.operation} failed: {first.cause})"
    cleanup = ["crm_resource", "--cleanup", "--resource", resource.id]
    if not resource.is_bundle:  # with --node, the failures inside a bundle's containers would stay
        cleanup += ["--node", node]
    remedy = f"Fix what failed, then: {_command(*cleanup)}"
    lift = partial(cib_copy.forget, failures=failures)
    return Restriction(Kind.FAIL_COUNT, fact, remedy, host, frozenset([resource.id]), lift)


def _failed_probes(cib: Cib) -> Iterator[Failure]:
    """Yield the probes whose result bars a resource from a node, as when its software is missing there."""
    for resource, by_node in cib.history.items():
        for node, last in by_node.items():
            if last.name == "monitor" and not last.pending and str(last.code) in _HARD_ERRORS:
                yield Failure(resource, node, "probe", _HARD_ERRORS[str(last.code)], last.key, fatal=True)


def _fail_counts(cib: Cib) -> Iterator[Failure]:
    for node, own in cib.attributes.items():
        for name, value in own.items():
            if name.startswith(_FAIL_COUNT) and values.score(value) > 0:
                resource = name.removeprefix(_FAIL_COUNT).partition("#")[0]
                yield Failure(resource, node, UNNAMED, cause="", key="", fatal=False)


def _unfit_replicas(snapshot: Snapshot) -> Iterator[Restriction]:
    """Yield the replicas that run, but have failed a check or have no score to be promoted with."""
    for resource in snapshot.resources.values():
        for replica in resource.replicas:
            if replica.host and (restriction := _of_replica(resource, replica, replica.host)):
                yield restriction


def _of_replica(resource: Resource, replica: Replica, host: str) -> Restriction | None:
    about = frozenset([resource.id])
    is_secondary = resource.has_primary and replica.role == values.UNPROMOTED
    lift = partial(give_promotion_score, resource, replica) if is_secondary else _change_nothing
    if any(failure.operation == CHECK for failure in replica.failures):
        fact = f"{resource.id} has failed its checks on {host}"
        remedy = f"Mend {resource.id} on {host}."
        if replica.failed:  # it was rejected after its start, and only a new start ends that
            remedy += f" Then: {_command('pcmk-restart', 'restart', resource.id, '--node', host)}"
        return Restriction(Kind.UNHEALTHY, fact, remedy, host, about, lift)
    if replica.lag:
        fact = f"{resource.id} {replica.lag} on {host}"
    elif is_secondary and replica.score is None and not agents.for_resource(resource).candidate_needs_score:
        fact = f"{resource.id} has no promotion score on {host}"
    elif is_secondary and replica.score is not None and replica.score <= 0:
        score = "-INFINITY" if replica.score == -values.INFINITY else replica.score
        fact = f"the promotion score of {resource.id} on {host} is {score}"
    else:
        return None
    # To set a score by hand would promote a replica that lacks data, so that is never advised.
    remedy = f"Mend the replication to {host}, or wait until it has caught up."
    return Restriction(Kind.REPLICATION, fact, remedy, host, about, lift)


# Meta attributes and cluster properties


def _unmanaged(cib: Cib) -> Iterator[Restriction]:
    if values.boolean(cib.properties.get("maintenance-mode")):
        remedy = "When the maintenance is over: crm_attribute --name maintenance-mode --delete"
        yield _of_property("maintenance-mode", Kind.MAINTENANCE, "the cluster is in maintenance mode", remedy)
    for top in cib.resources.values():
        for inner in top.walk():
            if attribute := settings.unmanaging(inner):
                yield _of_meta_attribute(cib, top.id, attribute, Kind.MAINTENANCE)


def _disabled(cib: Cib) -> Iterator[Restriction]:
    for top in cib.resources.values():
        for inner in top.walk():
            if attribute := settings.disabling(inner):
                yield _of_meta_attribute(cib, top.id, attribute, Kind.DISABLED)


def _of_meta_attribute(cib: Cib, top: str, attribute: settings.MetaAttribute, kind: Kind) -> Restriction:
    remedy = f"To undo that: {attribute.undo_command(cib.resources[top])}"
    is_own = any(inner.id == attribute.setting.where for inner in cib.resources[top].walk())
    about = frozenset([top]) if is_own else frozenset()
    lift = partial(_delete_meta_attribute, attribute.setting.pair)
    return Restriction(kind, str(attribute), remedy, resources=about, lift=lift)


def _delete_meta_attribute(pair: str, root: Element) -> None:
    _delete(root.xpath("configuration//nvpair[@id=$id or @id-ref=$id]", id=pair))


def _placement_properties(cib: Cib) -> Iterator[Restriction]:
    if values.boolean(cib.properties.get("symmetric-cluster")) is False:
        fact = "symmetric-cluster is false, and no location constraint allows a node that could take over"
        yield _of_property(
            "symmetric-cluster", Kind.OPT_IN, fact, "Add a location constraint for such a node."
        )
    if cib.properties.get("placement-strategy", "default") != "default":
        fact = "no node that could take over has enough capacity left"
        remedy = "See the utilization with: crm_simulate --live-check --show-utilization"
        yield _of_property("placement-strategy", Kind.CAPACITY, fact, remedy)


def _of_property(name: str, kind: Kind, fact: str, remedy: str) -> Restriction:
    def lift(root: Element) -> None:
        _delete(root.xpath("configuration/crm_config//nvpair[@name=$name]", name=name))

    return Restriction(kind, fact, remedy, lift=lift)


# Constraints


def _leftover_bans(cib: Cib) -> list[Element]:
    return [location for location in _constraints(cib, "rsc_location") if _is_leftover_ban(location)]


def _is_leftover_ban(location: Element) -> bool:
    """Return whether a tool made this constraint for a passing purpose."""
    return location.get("id", "").startswith((_BY_BAN_COMMAND, _BY_DRBD))


def _of_leftover_ban(snapshot: Snapshot, constraint: Element) -> Restriction:
    name = constraint.get("id", "")
    resource = constraint.get("rsc", "")
    if name.startswith(_BY_DRBD):
        fact = f"DRBD has fenced the peer of {resource} with the constraint {name}"
        remedy = "Reconnect DRBD. It removes that constraint itself, once the peer is up to date."
        return _of_constraint(snapshot, constraint, Kind.REPLICATION, fact, remedy)
    clear = ["crm_resource", "--clear", "--resource", resource]
    if node := _node_of(constraint):
        clear += ["--node", node]
    remedy = f"If that ban is no longer wanted: {_command(*clear)}"
    return _of_constraint(snapshot, constraint, Kind.BAN, _describe_location(constraint), remedy)


def _locations(snapshot: Snapshot, cib: Cib) -> Iterator[Restriction]:
    for constraint in _constraints(cib, "rsc_location"):
        if not _is_leftover_ban(constraint) and _can_exclude_nodes(constraint):
            remedy = _review(_named_by(constraint))
            kind = Kind.SCHEDULE if constraint.xpath(_ON_DATE_OR_SITE) else Kind.LOCATION
            yield _of_constraint(snapshot, constraint, kind, _describe_location(constraint), remedy)
    for constraint in _constraints(cib, "rsc_ticket"):
        fact = f"the ticket {constraint.get('ticket')} is not granted here, or is in standby"
        yield _of_constraint(snapshot, constraint, Kind.TICKET, fact, "See: crm_ticket --details")


def _constraints(cib: Cib | None, tag: str) -> list[Element]:
    """Return the operator's constraints of one type."""
    found = cib.root.findall(f"configuration/constraints/{tag}") if cib else []
    return [constraint for constraint in found if not ids.is_ours(constraint.get("id"))]


def _can_exclude_nodes(location: Element) -> bool:
    if location.get("resource-discovery") == "exclusive" or location.xpath(
        "rule[@score-attribute or @id-ref]"
    ):
        return True
    return any(values.score(score) < 0 for score in location.xpath("@score | rule/@score"))


def _describe_location(location: Element) -> str:
    subject = ", ".join(_named_by(location)[:4]) or f"what matches {location.get('rsc-pattern')}"
    if any(values.role(role) == values.PROMOTED for role in location.xpath("@role | rule/@role")):
        subject = f"the primary of {subject}"
    node = _node_of(location)
    if node and location.get("resource-discovery") != "exclusive":
        return f"the constraint {location.get('id')} keeps {subject} off {node}"
    return f"the constraint {location.get('id')} limits where {subject} may run"


def _node_of(location: Element) -> str | None:
    """Return the one node that a location constraint names, directly or in its rule."""
    tests = location.findall(".//expression")
    if len(tests) == 1 and (tests[0].get("attribute"), tests[0].get("operation")) == ("#uname", "eq"):
        return tests[0].get("value")
    return location.get("node")


def _named_by(constraint: Element) -> list[str]:
    """Return the resources, tags and templates that a constraint names."""
    return [str(name) for name in constraint.xpath("@rsc | @with-rsc | @first | @then | .//resource_ref/@id")]


def _review(named: list[str]) -> str:
    if not named:
        return "Review it with: cibadmin --query --scope constraints"
    return f"Review it with: {_command('crm_resource', '--constraints', '--resource', named[0])}"


def _of_constraint(
    snapshot: Snapshot, constraint: Element, kind: Kind, fact: str, remedy: str
) -> Restriction:
    def lift(root: Element) -> None:
        _delete(root.xpath("configuration/constraints/*[@id=$id]", id=constraint.get("id", "")))

    named = _named_by(constraint)
    about: frozenset[str] = frozenset()  # a tag, a template or a pattern may stand for any resource
    if all(name in snapshot.owners for name in named):
        about = frozenset(snapshot.owners[name] for name in named)
    return Restriction(kind, fact, remedy, _node_of(constraint), about, lift)


def _delete(elements: Iterable[Element]) -> None:
    for element in elements:
        parent = element.getparent()
        if parent is not None:
            parent.remove(element)
