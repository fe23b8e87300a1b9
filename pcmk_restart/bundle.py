"""Join crm_mon's view and the CIB into classified resources and replicas: host, container, service."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Optional

from . import agents
from .cib import Cib
from .classify import replicas, settings
from .formats import ids
from .formats.configured import Configured
from .formats.crm_mon import Ban, Failure, Listed, Node, Status, base_name
from .formats.values import PROMOTED, STARTED, STOPPED, UNPROMOTED
from .model.snapshot import Resource, Snapshot
from .reasons import Reason
from .simulate.placement import Expected

_MARGIN = 30.0  # seconds on top of the operation timeouts, for probes and the scheduler
_CONNECTION_TIMEOUT = 60.0  # what Pacemaker gives a bundle's connection to start
_UNASKED = "How many replicas should run is a guess: only the CIB and crm_simulate can tell."
_GROUPED = "Output grouped by node leaves out the names of healthy clones and groups. Add --cib."

# Where the scheduler would run everything if all were well. None if it cannot be asked.
Expect = Callable[[], Optional[Mapping[str, Expected]]]


def join(status: Status, cib: Cib | None, expect: Expect = lambda: None) -> Snapshot:
    """`expect` is called only if something is not running or not promoted."""
    owners = {part.name: each.id for each in status.resources for part in each.parts}
    owners.update({each.group: each.id for each in status.resources if each.group})
    failures: dict[str, list[Failure]] = {}
    for failure in status.failures:
        # Call ids repeat inside a guest, so only the transition tells two failures apart.
        transition = cib.failure_keys.get((failure.resource, failure.node), "") if cib else ""
        owner = owners.get(base_name(failure.resource), "")
        failures.setdefault(owner, []).append(failure._replace(key=f"{failure.key} {transition[:24]}"))
    bans: dict[str, list[Ban]] = {}
    for ban in status.bans:
        name = base_name(ban.resource)
        bans.setdefault(owners.get(name, name), []).append(ban)
    listed = [
        _resource(
            replicas.with_actions(each, cib), status, cib, failures.get(each.id, []), bans.get(each.id, [])
        )
        for each in status.resources
    ]
    hosts = [node for node in status.nodes.values() if not node.is_bundles_guest]
    expected = expect() if any(_is_open(each, hosts) for each in listed) else {}
    resources = {
        each.id: _as_wanted(each, hosts, (expected or {}).get(each.id) or _guess(each, hosts, status))
        for each in listed
    }
    warnings = (_UNASKED,) * (expected is None) + (_GROUPED,) * status.guessed
    return Snapshot(resources, status.nodes, status.dc, status.quorum, cib, warnings)


def _resource(
    listed: Listed, status: Status, cib: Cib | None, failures: list[Failure], bans: list[Ban]
) -> Resource:
    """With a replica for every instance that crm_mon lists."""
    top = cib.resources.get(listed.id) if cib else None
    found = settings.find(listed, status, cib, failures)
    instances = tuple(
        replicas.of(listed, status, failures, {o.member for o in found if o.reason is Reason.DISABLED})
    )
    services = listed.services
    known = (part.agent for part in services if agents.of(part.agent) is not agents.ORDINARY)
    resource = Resource(
        id=listed.id,
        kind="ocf-bundle" if listed.tag == "bundle" and services else listed.tag,
        mode=_mode(listed, top),
        replicas=instances,
        agent=next(known, services[0].agent if services else ""),
        members=tuple(dict.fromkeys(part.name for part in services)),
        single=len(listed.instances) == 1,
        timeout=_timeout(top),
        monitor_interval=max(each.monitor_interval for each in top.walk()) if top else 0,
        blockers=found,
        failures=tuple(failures),
        bans=tuple(ban for ban in bans if not ids.is_ours(ban.id)),
        edited=any(ids.is_ours(ban.id) and not ban.id.startswith(ids.of(ids.PIN)) for ban in bans)
        or any(each.edits for each in (top.walk() if top else ())),
        parts=listed.parts,
        group=listed.group,
    )
    resource = replace(resource, promoted_max=_promoted_max(resource, listed, top))
    if not cib or not top:
        return resource
    recorded = tuple(replicas.with_records(resource, replica, cib) for replica in instances)
    checks = (failure for replica in recorded for failure in replica.failures)
    return replace(resource, replicas=recorded, failures=tuple(dict.fromkeys((*failures, *checks))))


def _is_open(resource: Resource, hosts: Sequence[Node]) -> bool:
    """Whether it takes the scheduler to tell a replica that is missing from one that is not wanted."""
    promoted = sum(replica.role == PROMOTED for replica in resource.replicas)
    # A clone lists a stopped instance for each guest of a bundle too. Only a unique one numbers them.
    is_everywhere = len(resource.hosts) >= len(hosts) and all(part.id == part.name for part in resource.parts)
    is_placed = (
        resource.single
        or all(r.host for r in resource.replicas)
        or (resource.kind == "clone" and is_everywhere)
    )
    return not is_placed or promoted < min(
        resource.promoted_max or 0, sum(bool(r.host) for r in resource.replicas)
    )


def _guess(resource: Resource, hosts: Sequence[Node], status: Status) -> Expected:
    """From crm_mon's bans alone. A bundle is taken to want all that it states."""
    banned = {ban.node for ban in resource.bans if not ban.promoted_only}
    opt_in = status.options.get("symmetric-cluster") == "false"
    troubled = {failure.node for failure in resource.failures}
    names = [replica.host for replica in resource.replicas if replica.host]
    for node in hosts:
        is_likely = not node.available or node.name in troubled or not (node.remote or opt_in)
        if is_likely and node.name not in {*names, *banned}:
            names.append(node.name)
    return Expected((*names, *[""] * len(resource.replicas) * resource.is_bundle), None)


def _as_wanted(resource: Resource, hosts: Sequence[Node], expected: Expected) -> Resource:
    """crm_mon lists instances that have no node to run on. Those are not down."""
    running = [replica for replica in resource.replicas if replica.host]
    stopped = [replica for replica in resource.replicas if not replica.host]
    vacant = list((Counter(expected.hosts) - Counter(replica.host or "" for replica in running)).elements())
    missing = max(0, len(expected.hosts) - len(running))
    if resource.kind == "clone":  # any instance may fill any vacancy
        available = {node.name for node in hosts if node.available}
        causes = [
            tuple(f for f in resource.failures if f.node == host and host in available) for host in vacant
        ]
        down = [
            replace(spare, failures=own, failed=any(each.fatal for each in own))
            for spare, own in zip(stopped[:missing], sorted(causes, key=lambda own: not own))
        ]
        wanted = running + down or [replace(stopped[0], failures=(), failed=False)]
    else:
        spares = sorted(stopped, key=lambda replica: not replica.failures)[missing:] if running else []
        wanted = [replica for replica in resource.replicas if not any(replica is each for each in spares)]
    most = resource.promoted_max or 0
    promotions = min(most, len(wanted if expected.promoted is None else expected.promoted))
    for number, replica in enumerate(wanted):
        is_due = most >= len(wanted) and (expected.promoted is None or replica.host in expected.promoted)
        if replica.lag or (replica.role == UNPROMOTED and (is_due or agents.of(resource.agent).promotes_all)):
            wanted[number] = replace(replica, ready=False)
    single = resource.single or len(wanted) == 1
    return replace(
        resource,
        replicas=tuple(replicas.with_sites(wanted)),
        single=single,
        promotions=promotions,
        absent=tuple(
            node
            for node in hosts
            if not node.available and node.name not in resource.hosts and (single or node.name in vacant)
        ),
    )


def _promoted_max(resource: Resource, listed: Listed, top: Configured | None) -> int | None:
    if any(part.target_role == UNPROMOTED for part in listed.services) or resource.mode != "promotable":
        return 0
    if top:
        return top.promoted_max
    if agents.of(resource.agent).promotes_all:
        return len(resource.replicas)
    return 1 if sum(replica.role == PROMOTED for replica in resource.replicas) == 1 else None


def _mode(listed: Listed, top: Configured | None) -> str | None:
    roles = {part.role for part in listed.services}
    if listed.promotable or (top and top.promoted_max and roles):
        return "promotable"
    if listed.tag == "bundle" and roles and not top and STARTED not in roles:
        return "promotable" if roles - {STOPPED, "Starting", "Stopping"} else None
    return "active-passive" if len(listed.instances) == 1 else "active-active"


def _timeout(top: Configured | None) -> float:
    if not top:
        return Resource.timeout
    operations = ("demote", "stop", "start", "promote") if top.promoted_max else ("stop", "start")
    seconds = sum(each.timeouts[op] for each in top.walk() if each.tag == "primitive" for op in operations)
    if top.tag == "bundle":
        seconds += top.timeouts["stop"] + top.timeouts["start"] + _CONNECTION_TIMEOUT * bool(top.children)
    return seconds + _MARGIN
