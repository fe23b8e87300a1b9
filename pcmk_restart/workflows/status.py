"""Builds the JSON document of `pcmk-restart status` from a snapshot."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..classify import blockers, states
from ..classify.staleness import OnItsNode
from ..classify.states import Row, Table
from ..decide.failover import restrictions
from ..decide.failover.restrictions import Restriction
from ..formats import legacy
from ..formats.crm_mon import UNNAMED
from ..formats.values import UNPROMOTED
from ..model import names, records
from ..model.request import Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End, sentences
from ..results import SCHEMA
from ..system import binaries, images, processes
from ..system.pacemaker import Pacemaker

_MOST_NAMES = 5


def of(pacemaker: Pacemaker, asked: Iterable[str]) -> dict[str, Any]:
    """Read the cluster, and return the document for the resources asked for, or for all."""
    snapshot = pacemaker.read()
    return document(snapshot, asked, pacemaker.machine.now(), seen_here(pacemaker, snapshot))


def document(snapshot: Snapshot, asked: Iterable[str], now: float, seen: OnItsNode) -> dict[str, Any]:
    """Return the document for the resources asked for, or for all."""
    barred = restrictions.certain(snapshot)
    return {
        "schema": SCHEMA,
        "cluster": _cluster(snapshot),
        "resources": [
            _resource(snapshot, resource, now, barred, seen) for resource in chosen(snapshot, asked)
        ],
    }


def chosen(snapshot: Snapshot, asked: Iterable[str]) -> list[Resource]:
    """Return the top-level resources behind these names, or all of them if no name is given."""
    named = [names.owner(snapshot, name).id for name in names.untagged(snapshot, asked)]
    return [snapshot.resources[name] for name in dict.fromkeys(named or snapshot.resources)]


def is_in_progress(run: records.Run, now: float) -> bool:
    """Return whether a run still goes on, or else was cut short."""
    return run.seems_alive(now) and not processes.has_exited(run.process)


def state_of(run: records.Run, now: float) -> str:
    """Return the state of a run as the JSON documents spell it."""
    return "in-progress" if is_in_progress(run, now) else "cut-short"


def table_of(snapshot: Snapshot, resource: Resource, seen: OnItsNode) -> Table:
    """Return the state of each replica, as every command sees it."""
    return states.table(snapshot, Request(resource.id), seen=seen)


def restriction_as_json(restriction: Restriction) -> dict[str, str | None]:
    return {
        "kind": restriction.kind.value,
        "node": restriction.node,
        "message": restriction.fact,
        "remedy": restriction.remedy,
    }


def run_on(snapshot: Snapshot, resource: Resource) -> records.Run | None:
    """Return the run that works on the resource or keeps it unmanaged, or else a drain that covers it."""
    if run := snapshot.runs.get(snapshot.holder(resource.id) or resource.id):
        return run
    drain = snapshot.runs.get(records.NODES)
    return drain if drain and resource.id in drain.covers else None


def seen_here(pacemaker: Pacemaker, snapshot: Snapshot) -> OnItsNode:
    """Return what this node shows of its own replicas' staleness."""
    machine, resources = pacemaker.machine, snapshot.resources.values()
    if not pacemaker.live or not (node := pacemaker.local_node(snapshot)):
        return OnItsNode()
    replaced = binaries.replaced(machine, snapshot, resources, node)
    return OnItsNode(
        images.have_moved(machine, snapshot, resources, node),
        old_binaries={(name, node): path for name, path in replaced.items()},
    )


def _cluster(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "name": snapshot.properties.get("cluster-name"),
        "dc": snapshot.dc,
        "quorum": snapshot.quorum,
        "nodes": [
            {
                "name": node.name,
                "state": "unknown" if snapshot.lacks_status else node.state,
                "maintenance": node.maintenance,
            }
            for node in snapshot.hosts
        ],
        "warnings": _warnings(snapshot),
    }


def _warnings(snapshot: Snapshot) -> list[str]:
    """Return sentences on what this snapshot cannot tell."""
    if snapshot.lacks_status:
        return [blockers.NO_STATUS]
    warnings = []
    if snapshot.unsettled:
        warnings.append(f"This may be incomplete: {snapshot.unsettled}.")
    configured = snapshot.cib.resources if snapshot.cib else {}
    if unlisted := [name for name in configured if name not in snapshot.resources]:
        which = ", ".join(unlisted[:_MOST_NAMES]) + (", ..." if len(unlisted) > _MOST_NAMES else "")
        warnings.append(f"crm_mon lists no instance of {which}. Without --inactive it omits what is stopped.")
    return [*warnings, *snapshot.warnings]


def _resource(
    snapshot: Snapshot, resource: Resource, now: float, barred: list[Restriction], seen: OnItsNode
) -> dict[str, Any]:
    run = run_on(snapshot, resource)
    return {
        "id": resource.id,
        "kind": resource.kind,
        "mode": resource.mode,
        "state": resource.state,
        "agent": resource.agent or None,
        "replicas": [_replica(snapshot, resource, row, seen) for row in table_of(snapshot, resource, seen)],
        "obstacles": _blockers(snapshot, resource),
        "bans": [
            {"id": ban.id, "node": ban.node, "promoted_only": ban.promoted_only} for ban in resource.bans
        ],
        "restrictions": [restriction_as_json(found) for found in barred if resource.id in found.resources],
        "failover": None,
        "held": bool(snapshot.holder(resource.id)) if snapshot.cib else None,
        "run": _run(run, now) if run else None,
        "tokens": legacy.hosts_with_tokens(snapshot.cib.facts.by_id.get(resource.id))
        if snapshot.cib
        else None,
    }


def _blockers(snapshot: Snapshot, resource: Resource) -> list[dict[str, str]]:
    """Return all the resource's own blockers, and the one of the cluster that would refuse a restart."""
    found = [(blocker.reason, blocker.message) for blocker in resource.blockers]
    refusal = blockers.of_resource(snapshot, Request(resource.id))
    if isinstance(refusal, End) and refusal.reason:
        in_words = [advice for advice in refusal.advice if isinstance(advice, str)]
        found.append((refusal.reason, sentences(refusal.message, *in_words)))
    return [{"reason": reason.value, "message": message} for reason, message in dict.fromkeys(found)]


def _replica(snapshot: Snapshot, resource: Resource, row: Row, seen: OnItsNode) -> dict[str, Any]:
    replica = row.replica
    # crm_mon alone does not always tell whether an unpromoted replica should have been promoted.
    is_unknown = resource.promoted_max is None and replica.role == UNPROMOTED and replica.ready
    return {
        "node": snapshot.guests.get(replica.host or "", replica.host),
        "role": replica.role,
        "state": row.state.name.lower(),
        "ready": None if is_unknown else replica.ready,
        "container": replica.container,
        "lag": replica.lag or None,
        "owed": replica.post_start_pending,
        "outdated": bool(row.because) if snapshot.cib else None,
        "old_binary": seen.old_binaries.get((resource.id, replica.host or "")),
        "failure": _failure(replica),
    }


def _failure(replica: Replica) -> dict[str, str] | None:
    if replica.failures:
        failure = replica.failures[0]
        return {"node": replica.site or failure.node, "operation": failure.operation, "cause": failure.cause}
    if replica.failed:
        return {"node": replica.site or "", "operation": UNNAMED, "cause": "crm_mon does not say why"}
    return None


def _run(run: records.Run, now: float) -> dict[str, Any]:
    return {
        "state": state_of(run, now),
        "comment": run.comment or None,
        "command": run.command,
        "node": run.node,
        "restarting": run.hosts,
        "done": run.progress.get("done", []),
        "renewed": run.renewed,
        "to_carry_on": run.to_carry_on,
    }
