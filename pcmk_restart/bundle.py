"""Joins crm_mon's output and the CIB into a snapshot: every resource, with the replicas that it should have.

1. Describe each resource, with a replica for every instance that crm_mon lists.
2. crm_mon also lists instances that have no node to run on, and those are not down. If any instance is
   stopped or unpromoted, ask the scheduler what a healthy cluster would run.
3. Keep the replicas that run, and one stopped replica for each that is missing.
"""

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
from .model.snapshot import Replica, Resource, Snapshot
from .reasons import Reason
from .simulate.placement import Expected

_MARGIN = 30.0  # seconds on top of the operation timeouts, for probes and the scheduler
_CONNECTION_TIMEOUT = 60.0  # what Pacemaker gives a bundle's connection to start
_NO_SCHEDULER = "How many replicas should run is a guess: only the CIB and crm_simulate can tell."
_GROUPED_BY_NODE = "Output grouped by node leaves out the names of healthy clones and groups. Add --cib."

# Returns where the scheduler would run everything in a healthy cluster, or None if it cannot be asked.
Expect = Callable[[], Optional[Mapping[str, Expected]]]


def join(status: Status, cib: Cib | None, expect: Expect = lambda: None) -> Snapshot:
    """Return the snapshot. `expect` runs the scheduler, so it is called only if an instance is idle."""
    owners = _owners(status)
    failures = _failures_by_resource(status, cib, owners)
    bans = _bans_by_resource(status, owners)
    described = [
        _describe(listed, status, cib, failures.get(listed.id, []), bans.get(listed.id, []))
        for listed in status.resources
        if not listed.id.startswith(ids.OBSERVER)
    ]
    hosts = [node for node in status.nodes.values() if not node.is_bundles_guest]
    warnings = []
    placements: Mapping[str, Expected] = {}
    if any(_needs_scheduler(resource, hosts) for resource in described):
        answer = expect()
        if answer is None:
            warnings.append(_NO_SCHEDULER)
        else:
            placements = answer
    if status.guessed:
        warnings.append(_GROUPED_BY_NODE)
    resources = {}
    for resource in described:
        expected = placements.get(resource.id) or _guess_placement(resource, hosts, status)
        resources[resource.id] = _with_wanted_replicas(resource, hosts, expected)
    return Snapshot(resources, status.nodes, status.dc, status.quorum, cib, tuple(warnings))


def _owners(status: Status) -> dict[str, str]:
    """Return the top-level resource of every primitive and cloned group."""
    owners = {part.name: listed.id for listed in status.resources for part in listed.parts}
    owners.update({listed.group: listed.id for listed in status.resources if listed.group})
    return owners


def _failures_by_resource(
    status: Status, cib: Cib | None, owners: dict[str, str]
) -> dict[str, list[Failure]]:
    failures: dict[str, list[Failure]] = {}
    for failure in status.failures:
        # Call ids repeat inside a guest, so only the transition tells two failures apart.
        transition = cib.failure_keys.get((failure.resource, failure.node), "") if cib else ""
        owner = owners.get(base_name(failure.resource), "")
        key = f"{failure.key} {transition[:24]}"
        failures.setdefault(owner, []).append(failure._replace(key=key, transition=transition))
    return failures


def _bans_by_resource(status: Status, owners: dict[str, str]) -> dict[str, list[Ban]]:
    bans: dict[str, list[Ban]] = {}
    for ban in status.bans:
        name = base_name(ban.resource)
        bans.setdefault(owners.get(name, name), []).append(ban)
    return bans


def _describe(
    listed: Listed, status: Status, cib: Cib | None, failures: list[Failure], bans: list[Ban]
) -> Resource:
    """Return the resource, with a replica for every instance that crm_mon lists."""
    listed = replicas.with_actions(listed, cib)
    configured = cib.resources.get(listed.id) if cib else None
    blockers = settings.find(listed, status, cib, failures)
    disabled_members = {blocker.member for blocker in blockers if blocker.reason is Reason.DISABLED}
    resource = Resource(
        id=listed.id,
        kind="ocf-bundle" if listed.tag == "bundle" and listed.services else listed.tag,
        mode=_mode(listed, configured),
        replicas=tuple(replicas.of(listed, status, failures, disabled_members)),
        agent=_main_agent(listed),
        members=tuple(dict.fromkeys(part.name for part in listed.services)),
        single=len(listed.instances) == 1,
        timeout=_restart_timeout(configured) + agents.of(_main_agent(listed)).warm_up,
        start_timeout=_start_timeout(configured),
        monitor_interval=max(inner.monitor_interval for inner in configured.walk()) if configured else 0,
        blockers=blockers,
        failures=tuple(failures),
        bans=tuple(ban for ban in bans if not ids.is_ours(ban.id)),
        edited=_is_edited(bans, configured),
        parts=listed.parts,
        group=listed.group,
    )
    resource = replace(resource, promoted_max=_promoted_max(resource, listed, configured))
    return _with_records(resource, cib) if cib and configured else resource


def _with_records(resource: Resource, cib: Cib) -> Resource:
    """Add what only the CIB tells of the replicas. A check of ours that failed counts as a failure."""
    recorded = tuple(replicas.with_records(resource, replica, cib) for replica in resource.replicas)
    failures = [*resource.failures, *(failure for replica in recorded for failure in replica.failures)]
    resource = replace(resource, replicas=recorded, failures=tuple(dict.fromkeys(failures)))
    return replace(resource, replicas=replicas.with_lags(resource, cib))


def _main_agent(listed: Listed) -> str:
    """Return the first agent in the resource that we have a module for, or else the first of all."""
    for part in listed.services:
        if agents.of(part.agent) is not agents.ORDINARY:
            return part.agent
    return listed.services[0].agent if listed.services else ""


def _is_edited(bans: list[Ban], configured: Configured | None) -> bool:
    """Return whether a ban or a meta attribute of ours is in force. A pin alone takes nothing down."""
    if any(ids.is_ours(ban.id) and not ban.id.startswith(ids.of(ids.PIN)) for ban in bans):
        return True
    return configured is not None and any(inner.edits for inner in configured.walk())


def _mode(listed: Listed, configured: Configured | None) -> str | None:
    """Return promotable, active-active or active-passive, or None where crm_mon alone cannot tell."""
    roles = {part.role for part in listed.services}
    if listed.promotable or (configured and configured.promoted_max and roles):
        return "promotable"
    # crm_mon does not say whether a bundle is promotable. Only the roles of its service can show that.
    if listed.tag == "bundle" and roles and not configured and STARTED not in roles:
        return "promotable" if roles - {STOPPED, "Starting", "Stopping"} else None
    return "active-passive" if len(listed.instances) == 1 else "active-active"


def _promoted_max(resource: Resource, listed: Listed, configured: Configured | None) -> int | None:
    """Return how many replicas may be promoted, or None where crm_mon alone cannot tell."""
    if resource.mode != "promotable" or any(part.target_role == UNPROMOTED for part in listed.services):
        return 0
    if configured:
        return configured.promoted_max
    if agents.of(resource.agent).promotes_all:
        return len(resource.replicas)
    return 1 if _count_promoted(resource) == 1 else None


def _count_promoted(resource: Resource) -> int:
    return sum(replica.role == PROMOTED for replica in resource.replicas)


def _restart_timeout(configured: Configured | None) -> float:
    """Return the most seconds that Pacemaker lets the restart of one replica take."""
    if not configured:
        return Resource.timeout
    operations = ("demote", "stop", "start", "promote") if configured.promoted_max else ("stop", "start")
    primitives = [inner for inner in configured.walk() if inner.tag == "primitive"]
    seconds = sum(primitive.timeouts[operation] for primitive in primitives for operation in operations)
    if configured.tag == "bundle":
        seconds += configured.timeouts["stop"] + configured.timeouts["start"]
        if configured.children:
            seconds += _CONNECTION_TIMEOUT
    return seconds + _MARGIN


def _start_timeout(configured: Configured | None) -> float:
    started = (
        (part for part in configured.walk() if part.tag in ("primitive", "bundle")) if configured else ()
    )
    return max((part.timeouts["start"] for part in started), default=Resource.start_timeout)


def _needs_scheduler(resource: Resource, hosts: Sequence[Node]) -> bool:
    """Return whether it takes the scheduler to tell a missing replica or primary from an unwanted one."""
    running = sum(replica.host is not None for replica in resource.replicas)
    if _count_promoted(resource) < min(resource.promoted_max or 0, running):
        return True
    if resource.single or running == len(resource.replicas):
        return False
    # An anonymous clone that runs on every host still lists a stopped instance for each bundle's guest.
    is_anonymous_clone = resource.kind == "clone" and all(part.id == part.name for part in resource.parts)
    return not (is_anonymous_clone and len(resource.hosts) >= len(hosts))


def _guess_placement(resource: Resource, hosts: Sequence[Node], status: Status) -> Expected:
    """Return where the resource probably belongs, judged by the bans that crm_mon lists."""
    banned = {ban.node for ban in resource.bans if not ban.promoted_only}
    failed_on = {failure.node for failure in resource.failures}
    is_opt_in = status.options.get("symmetric-cluster") == "false"
    names = [replica.host for replica in resource.replicas if replica.host]
    for node in hosts:
        is_allowed_by_default = not node.remote and not is_opt_in
        is_likely = is_allowed_by_default or not node.available or node.name in failed_on
        if is_likely and node.name not in names and node.name not in banned:
            names.append(node.name)
    if resource.is_bundle:  # it is taken to want every replica that it states, whatever the hosts
        names += [""] * len(resource.replicas)
    return Expected(tuple(names), promoted=None)


def _with_wanted_replicas(resource: Resource, hosts: Sequence[Node], expected: Expected) -> Resource:
    """Return the resource without the instances that would not run in a healthy cluster either."""
    running = Counter(replica.host for replica in resource.replicas if replica.host)
    vacant_hosts = list((Counter(expected.hosts) - running).elements())
    missing = max(0, len(expected.hosts) - sum(running.values()))
    if resource.kind == "clone":
        wanted = _wanted_of_clone(resource, missing, vacant_hosts, hosts)
    else:
        wanted = _wanted_of_others(resource, missing)
    wanted = [
        replace(replica, ready=False) if _falls_short(resource, replica, len(wanted), expected) else replica
        for replica in wanted
    ]
    promotable = len(wanted) if expected.promoted is None else len(expected.promoted)
    single = resource.single or len(wanted) == 1
    unavailable = [node for node in hosts if not node.available and node.name not in resource.hosts]
    return replace(
        resource,
        replicas=tuple(replicas.with_sites(wanted)),
        single=single,
        promotions=min(resource.promoted_max or 0, promotable),
        absent=tuple(node for node in unavailable if single or node.name in vacant_hosts),
    )


def _wanted_of_clone(
    clone: Resource, missing: int, vacant_hosts: list[str], hosts: Sequence[Node]
) -> list[Replica]:
    """Return the running instances, and `missing` stopped ones. There is always at least one.

    Any instance of a clone may fill any vacancy, so each stopped one is given the failures of one vacant
    host, and hosts with failures come first.
    """
    wanted = [replica for replica in clone.replicas if replica.host]
    stopped = [replica for replica in clone.replicas if not replica.host]
    available = {node.name for node in hosts if node.available}
    relevant = [failure for failure in clone.failures if failure.node in available]
    by_vacancy = [tuple(failure for failure in relevant if failure.node == host) for host in vacant_hosts]
    by_vacancy.sort(key=lambda failures: not failures)
    for replica, failures in zip(stopped[:missing], by_vacancy):
        wanted.append(replace(replica, failures=failures, failed=any(failure.fatal for failure in failures)))
    return wanted or [replace(stopped[0], failures=(), failed=False)]


def _wanted_of_others(resource: Resource, missing: int) -> list[Replica]:
    """Return the running replicas, and `missing` stopped ones, failed ones first. If none runs, all."""
    stopped = [number for number, replica in enumerate(resource.replicas) if not replica.host]
    if len(stopped) == len(resource.replicas):
        return list(resource.replicas)
    stopped.sort(key=lambda number: not resource.replicas[number].failures)
    idle = stopped[missing:]
    return [replica for number, replica in enumerate(resource.replicas) if number not in idle]


def _falls_short(resource: Resource, replica: Replica, wanted: int, expected: Expected) -> bool:
    """Return whether a replica that Pacemaker may show as healthy lags, or should have been promoted."""
    if replica.lag:
        return True
    if replica.role != UNPROMOTED:
        return False
    if agents.of(resource.agent).promotes_all:
        return True
    all_are_promoted = (resource.promoted_max or 0) >= wanted
    return all_are_promoted and (expected.promoted is None or replica.host in expected.promoted)
