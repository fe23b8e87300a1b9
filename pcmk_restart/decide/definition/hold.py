"""The hold: what keeps Pacemaker from acting on a resource while its definition changes.

It has three parts, and all expire unless the run renews them:

1. The probe ban forbids probes and starts of the resource, so that its history can be erased and stay so.
2. The resource, and what is tied to it, is unmanaged. That lasts a few seconds longer.
3. The nodes that run them cannot shut down. They would leave them running.

When the probe ban ends, Pacemaker probes the replicas, and records the digest of whichever definition the CIB
has by then. So the end of the second part restarts nothing, however far the run has come.

docs/dev/hold.md says why each part exists.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from lxml import etree

from ...cib import DEFAULTS, Cib
from ...formats import Element, ids, legacy, values
from ...model import edits
from ...model.edits import Change, child
from ...model.request import Request
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import End, refused
from ...reasons import Reason
from ...simulate.cib_copy import Scheduler
from ...simulate.transition import Actions
from . import impact
from .impact import Instance

PROBE_BAN_LIFE = edits.LIFE - 6  # seconds; Pacemaker must begin the probes before the rest expires
_SHUTDOWN_BAN_LIFE = 2 * edits.LIFE  # longer, so that it seldom needs a renewal
DateIn = Callable[[float], str]  # the date that lies so many seconds ahead


@dataclass(frozen=True)
class Plan:
    resource: str
    instances: tuple[Instance, ...]  # whose history is to be erased
    neighbours: tuple[str, ...]  # the other resources that must be unmanaged meanwhile
    # A constraint with resource-discovery=exclusive outranks our ban. Then only the cluster property will do.
    bans_all_probes: bool = False
    is_for_init: bool = False  # an init command runs under it


def plan(scheduler: Scheduler, snapshot: Snapshot, name: str, instances: Collection[Instance]) -> Plan | End:
    """Return a hold under which, by the scheduler, the history can be erased with no probe and no move."""
    linked = snapshot.linked(name) & set(snapshot.resources)
    leaders = [other for other in linked if name in snapshot.dependents(other)]
    held = Plan(name, tuple(instances), tuple(sorted({*snapshot.dependents(name), *leaders})))
    on_hosts = [instance for instance in instances if instance.node not in snapshot.guests]
    while True:
        planned = _once_erased(scheduler, snapshot, held, Change())
        moved = _moved(snapshot, planned) - {name, *held.neighbours}
        if moved:
            held = replace(held, neighbours=tuple(sorted({*held.neighbours, *moved})))
        elif not impact.probed(planned, instances):
            break
        elif not held.bans_all_probes:
            held = replace(held, bans_all_probes=True)
        else:
            return refused(
                Reason.CANNOT_ABSORB,
                f"Probes of {name} cannot be put off while its definition changes: a constraint has "
                "resource-discovery=exclusive, and the cluster property enable-startup-probes is set.",
                "It is true by default, so delete it: crm_attribute --name enable-startup-probes --delete",
            )
    if impact.probed(_once_erased(scheduler, snapshot, held, allow_probes(name)), on_hosts) != on_hosts:
        return refused(
            Reason.CANNOT_ABSORB,
            f"Pacemaker would not probe {name} on every node where it runs, and only a probe keeps a new "
            "definition from restarting all replicas.",
            "Look for resource-discovery=never and enable-startup-probes=false.",
        )
    return held


def pause_monitors(snapshot: Snapshot, held: Plan, date_in: DateIn) -> Change:
    """Return what is left to write for the services inside the bundles to be in maintenance.

    This comes before the hold. Under that a guest is in maintenance, and Pacemaker cancels its monitors even
    when its host is lost. It would then wait for the answer, and fail nothing over for minutes.
    """
    cib, name, end = snapshot.cib, held.resource, date_in(edits.LIFE)
    assert cib
    services = (member for bundle in _bundles(snapshot, held) for member in bundle.members)
    sets = {service: _part(name, f"pause-{ids.checksum(service)}") for service in services}
    pauses = (
        _dated_pair(cib, service, own, end, "maintenance", ids.OUR_TRUE)
        for service, own in sets.items()
        if own not in cib.facts.by_id
    )
    return Change(put=tuple(pauses))


def put_off_shutdowns(snapshot: Snapshot, held: Plan, date_in: DateIn) -> Change:
    """Return what is left to write for a shutdown of a node with held resources to wait for the hold's end.

    A node that shuts down stops nothing that is unmanaged or forgotten. It would be fenced for that, or keep
    a primary running beside the one that Pacemaker promotes next.

    The scheduler learns of a shutdown by the transient attribute `shutdown`, so two dated sets give that the
    value 0: the set with the lowest score wins on Pacemaker 2, and that with the highest on Pacemaker 3.
    """
    root, name = snapshot.known_cib.root, held.resource
    hosts = {host for resource in snapshot.among((name, *held.neighbours)) for host in resource.hosts}
    covered = {
        state.get("uname") for state in root.xpath(f"{_on_nodes(_part(name, 'shutdown'))}[rule]/../..")
    }
    bans = list(_without_shutdowns(root, name, hosts - covered - set(snapshot.guests), date_in))
    # The template shows in the configuration that a hold is there, to be lifted.
    return Change(
        put=(*bans, _template(name).getroottree().getroot()) if not is_left(snapshot, name) else tuple(bans)
    )


def _without_shutdowns(
    root: Element, name: str, hosts: Collection[str | None], date_in: DateIn
) -> Iterator[Element]:
    for state in root.iterfind("status/node_state"):
        if (host := state.get("uname", "")) in hosts:
            node, status = state.get("id"), etree.Element("status")
            attributes = child(child(status, "node_state", node, uname=host), "transient_attributes", node)
            child(attributes, "instance_attributes", f"status-{node}")  # tools write to the first set
            for rank, score in (("lowest", "-INFINITY"), ("highest", "INFINITY")):
                own = _part(name, f"shutdown-{rank}-{ids.checksum(host)}")
                holder = child(attributes, "instance_attributes", own, score=score)
                edits.dated_rule(holder, own, date_in(_SHUTDOWN_BAN_LIFE), score="0")
                child(holder, "nvpair", f"{own}-value", name="shutdown", value="0")
            yield status


def has_monitors(snapshot: Snapshot, held: Plan) -> bool:
    """Whether a healthy service inside one of the bundles still has a recurring monitor."""
    monitors = "lrm_rsc_op[@interval!='0' and @op-status='0' and not(contains(@id,'_last_failure_'))]"
    for bundle in _bundles(snapshot, held):
        for instance in impact.services(snapshot, bundle.id, impact.protected(snapshot, bundle.id)):
            if snapshot.known_cib.root.xpath(f"{instance.xpath}/{monitors}"):
                return True
    return False


def begin(snapshot: Snapshot, held: Plan, date_in: DateIn) -> Change:
    """Return the write that unmanages the resources and forbids the probes."""
    cib, name, end = snapshot.cib, held.resource, date_in(edits.LIFE)
    assert cib
    bystanders = (other for other in snapshot.resources.values() if other.id not in (name, *held.neighbours))
    fragments = [
        _template(name).getroottree().getroot(),
        *(_unmanaged(cib, held, target, end) for target in _targets(cib, (name, *held.neighbours))),
        *(_stay(name, other, end) for other in bystanders if _may_drift(cib, other)),
        # If an init command lowers `replicas`, the surplus containers would be killed under their service.
        _property(_part(name, "orphans"), _orphans_property(cib), end),
        _probe_ban(cib, name, date_in(PROBE_BAN_LIFE)),
    ]
    if held.bans_all_probes:
        fragments += _freeze(cib, held, date_in(PROBE_BAN_LIFE))
    return Change(put=tuple(fragments))


def renewal(cib: Cib, name: str, date_in: DateIn) -> list[Element]:
    """Return new dates for what is left of the hold."""
    ends = cib.root.xpath(
        "configuration//date_expression/@id[starts-with(.,$own)]", own=ids.of(ids.HOLD, name)
    )
    lives = {end: PROBE_BAN_LIFE if end.startswith(_probe_ban_id(name)) else edits.LIFE for end in ends}
    dates = [edits.renewal(cib, end.removesuffix("-end"), date_in(life)) for end, life in lives.items()]
    # From 2.1.7, each write to the status section sets off an election.
    shutdown_bans = cib.root.xpath(f"{_on_nodes(_part(name, 'shutdown'))}/rule/date_expression")
    due = (ban for ban in shutdown_bans if ban.get("end") < date_in(edits.LIFE))
    hosts = {state.get("uname") for ban in due for state in ban.iterancestors("node_state")}
    return [*dates, *_without_shutdowns(cib.root, name, hosts, date_in)]


def allow_probes(name: str) -> Change:
    return Change(remove=edits.lifted([_probe_ban_id(name)]))


def lift(name: str) -> Change:
    own = ids.of(ids.HOLD, name)
    return Change(remove=(*edits.lifted([own]), f"../{_on_nodes(own)}"))


def dangling(snapshot: Snapshot) -> tuple[str, ...]:
    """Return XPaths of what the nodes have of holds that went with a replaced configuration."""
    names = map(str, snapshot.known_cib.root.xpath(f"{_on_nodes(ids.of(ids.HOLD))}/@id"))
    owners = {name.rpartition(".")[0] for name in names if ids.is_plain(name)}
    in_use = {ids.of(ids.HOLD, name) for name in snapshot.runs if is_left(snapshot, name)}
    return tuple(f"../{_on_nodes(owner)}" for owner in sorted(owners - in_use) if owner)


def is_left(snapshot: Snapshot, name: str) -> bool:
    """Whether any part of a hold for this resource is in the CIB, expired or not."""
    if not snapshot.cib:
        return False
    outside_resources = (_part(name, "template"), ids.of(ids.HOLD, name))
    return bool(snapshot.edits(name, ids.HOLD)) or any(
        key in snapshot.cib.facts.by_id for key in outside_resources
    )


def has_probe_ban(snapshot: Snapshot, name: str) -> bool:
    """Whether the probe ban is in the CIB, expired or not."""
    own = _probe_ban_id(name)
    return snapshot.cib is not None and any(key.startswith(own) for key in snapshot.cib.facts.by_id)


def hides_replicas(snapshot: Snapshot, name: str) -> bool:
    """Whether its replicas may look stopped only because a hold, which will end by itself, is in force."""
    return snapshot.holder(name) == name and not is_undated(snapshot, name)


def hiding(snapshot: Snapshot, request: Request) -> str | None:
    """Return a resource whose hold may hide replicas that the request would disturb."""
    concerned = request.named or snapshot.resources
    hidden = next((other for other in concerned if hides_replicas(snapshot, other)), None)
    return hidden or freezing(snapshot, request)


def freezing(snapshot: Snapshot, request: Request) -> str | None:
    """Return another resource whose hold lets nothing in the cluster start or stop for now."""
    if snapshot.properties.get("enable-startup-probes") != ids.OUR_FALSE:
        return None
    others = (name for name in snapshot.resources if name != request.owner)
    return next((name for name in others if _all_probes_id(name) in snapshot.known_cib.facts.by_id), None)


def conflicting(snapshot: Snapshot, held: Plan) -> str | None:
    """Return another resource whose hold must end first. A ban on all probes would keep off the other's."""
    for other in snapshot.resources:
        is_cluster_wide = held.bans_all_probes or _all_probes_id(other) in snapshot.known_cib.facts.by_id
        if other != held.resource and is_cluster_wide and hides_replicas(snapshot, other):
            return other
    return None


def is_on_resource(snapshot: Snapshot, name: str) -> bool:
    """Whether the resource still has the set that unmanages it. Rebuilding a resource drops that."""
    return ids.of(ids.HOLD, name, name) in snapshot.edits(name, ids.HOLD)


def is_undated(snapshot: Snapshot, name: str) -> bool:
    """Whether an earlier release has left it, so that it does not expire."""
    parts = map(snapshot.known_cib.element, snapshot.edits(name, ids.HOLD))
    return legacy.is_undated_hold(part for part in parts if part.tag == "meta_attributes")


def remembered(snapshot: Snapshot, instances: Collection[Instance]) -> list[Instance]:
    """Return those of the instances that have any history."""
    return [
        instance for instance in instances if snapshot.known_cib.root.xpath(f"{instance.xpath}/lrm_rsc_op")
    ]


def erasure(instances: Collection[Instance]) -> Change:
    """Return the write that deletes their history from the CIB."""
    return Change(remove=tuple(f"../{instance.xpath}" for instance in instances))


def still_erased(instances: Collection[Instance]) -> tuple[str, ...]:
    """Return the conditions on <cib> under which none of them has been probed."""
    return tuple(f"not({instance.xpath}/lrm_rsc_op)" for instance in instances)


def _once_erased(scheduler: Scheduler, snapshot: Snapshot, held: Plan, then: Change) -> Actions:
    in_force = begin(snapshot, held, lambda _: "2999-01-01 00:00:00Z")
    others = (_all_probes_id(other) for other in snapshot.resources if other != held.resource)
    awaited = Change(remove=edits.stored(*(key for key in others if key in snapshot.known_cib.facts.by_id)))
    root = (in_force + awaited + erasure(held.instances) + then).applied_to(snapshot.known_cib.root)
    return impact.actions(scheduler, snapshot, root)


def _moved(snapshot: Snapshot, planned: Actions) -> set[str]:
    taken_down = (action for action in planned if action.operation in ("stop", "demote", "migrate_to"))
    return {action.resource for action in taken_down} & set(snapshot.known_cib.resources)


def _bundles(snapshot: Snapshot, held: Plan) -> list[Resource]:
    """Return the bundles among the held resources, unless the operator has switched them off."""
    resources = (snapshot.resources.get(name) for name in (held.resource, *held.neighbours))
    return [resource for resource in resources if resource and resource.is_bundle and not resource.blockers]


def _part(name: str, part: str) -> str:
    return f"{ids.of(ids.HOLD, name)}.{part}"


def _on_nodes(prefix: str) -> str:
    return f"status/node_state/transient_attributes/*[starts-with(@id,'{prefix}')]"


def _probe_ban_id(name: str) -> str:
    return _part(name, "probes")


def _all_probes_id(name: str) -> str:
    return f"{_probe_ban_id(name)}-all"


def _targets(cib: Cib, names: Collection[str]) -> list[str]:
    """Return what to unmanage. A child follows its parent, unless it has a setting of its own."""
    targets = []
    for top in (cib.resources[name] for name in names if name in cib.resources):
        for part in top.walk():
            setting = part.meta.get("is-managed")
            if part is top or (setting and setting.where == part.id):
                targets.append(part.id)
    return targets


def _template(name: str) -> Element:
    """Return a template that nothing uses, with the pair that unmanages for the held resources to refer to.

    crm_resource changes whichever pair in a resource has the name, and would do so in our set after that has
    expired, to no effect. It does not find a reference.
    """
    template = edits.unused_template(_part(name, "template"))
    holder = child(template, "meta_attributes", _part(name, "settings"))
    child(holder, "nvpair", _part(name, "unmanaged"), name="is-managed", value=ids.OUR_FALSE)
    return template


def _unmanaged(cib: Cib, held: Plan, target: str, end: str) -> Element:
    """Return the dated set that unmanages `target`, by a reference to the shared pair where that works.

    Pacemaker 3.0.0 resolves no reference inside a bundle's primitive. And an init command may run
    `pcs resource config`, which in pcs 0.10.8 crashes on one.
    """
    own = ids.of(ids.HOLD, held.resource, target)
    if held.is_for_init or cib.element(target).xpath("parent::bundle"):
        return _dated_pair(cib, target, own, end, "is-managed", ids.OUR_FALSE)
    holder = _dated_set(cib, target, own, end)
    etree.SubElement(holder, "nvpair", {"id-ref": _part(held.resource, "unmanaged")})
    return holder.getroottree().getroot()


def _dated_pair(cib: Cib, target: str, own: str, end: str, key: str, value: str) -> Element:
    holder = _dated_set(cib, target, own, end)
    child(holder, "nvpair", f"{own}-{key}", name=key, value=value)
    return holder.getroottree().getroot()


def _dated_set(cib: Cib, target: str, own: str, end: str) -> Element:
    element = cib.element(target)
    owner = edits.path_to(element)
    if element.find("meta_attributes") is None:  # pcs writes to the first set, so that must not expire
        child(owner, "meta_attributes", target + ids.SPARE_SET)
    holder = child(owner, "meta_attributes", own, score="INFINITY")
    edits.dated_rule(holder, own, end, score="0")
    return holder


def _probe_ban(cib: Cib, name: str, end: str) -> Element:
    """It bans starts too. If a tool drops the rest of the hold, what looks stopped must not start twice."""
    own = _probe_ban_id(name)
    location = edits.location(own, name)
    location.set("resource-discovery", "never")
    rule = edits.dated_rule(location, own, end, score="-INFINITY")
    if cib.element(name).tag == "bundle":
        edits.not_on_guests(rule, own)
    return location.getroottree().getroot()


def _freeze(cib: Cib, held: Plan, end: str) -> list[Element]:
    """Return what turns all probes off, and for as long leaves everything unmanaged.

    Without probes, a resource whose history someone refreshes is taken for stopped, and would start twice.
    """
    own, root = _all_probes_id(held.resource), etree.Element("configuration")
    default = child(child(root, "rsc_defaults"), "meta_attributes", f"{own}-default", score="INFINITY")
    edits.dated_rule(default, f"{own}-default", end, score="0")
    child(default, "nvpair", f"{own}-default-value", name="is-managed", value=ids.OUR_FALSE)
    others = cib.resources.keys() - {held.resource, *held.neighbours}
    exceptions = (
        _dated_pair(cib, part.id, f"{own}-{ids.checksum(part.id)}", end, "is-managed", ids.OUR_FALSE)
        for name in sorted(others)
        for part in cib.resources[name].walk()
        if (setting := part.meta.get("is-managed")) and setting.where != DEFAULTS
    )
    return [_property(own, "enable-startup-probes", end), root, *exceptions]


def _orphans_property(cib: Cib) -> str:
    """Pacemaker 3.0.2 has a new name for it, which outranks the old one."""
    is_renamed = values.version(cib.properties.get("dc-version", "").partition("-")[0]) >= (3, 0, 2)
    return "stop-removed-resources" if is_renamed else "stop-orphan-resources"


def _property(own: str, key: str, end: str) -> Element:
    """Return a set that makes a cluster property false for a time."""
    root = etree.Element("configuration")
    holder = child(child(root, "crm_config"), "cluster_property_set", own, score="INFINITY")
    edits.dated_rule(holder, own, end, score="0")
    child(holder, "nvpair", f"{own}-value", name=key, value=ids.OUR_FALSE)
    return root


def _may_drift(cib: Cib, resource: Resource) -> bool:
    """Whether Pacemaker would move it to even out the load. A clone is sticky by default."""
    top = cib.resources.get(resource.id)
    if top is None or resource.kind == "clone" or not resource.hosts:
        return False
    leaves = (part for part in top.walk() if not part.children)
    return any(values.score(part.value("resource-stickiness")) <= 0 for part in leaves)


def _stay(name: str, resource: Resource, end: str) -> Element:
    """Return the weakest preference for where a resource is. Erased replicas no longer count as load."""
    own = _part(name, f"stay-{ids.checksum(resource.id)}")
    location = edits.location(own, resource.id)
    rule = edits.dated_rule(location, own, end, score="1")
    hosts = child(rule, "rule", f"{own}-hosts", **{"score": "0", "boolean-op": "or"})
    for number, host in enumerate(resource.hosts):
        edits.on_node(hosts, f"{own}-host-{number}", "eq", host)
    return location.getroottree().getroot()
