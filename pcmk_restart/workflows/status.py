"""A snapshot as the JSON document of `pcmk-restart status`."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from ..decide import gate
from ..formats.crm_mon import Failure
from ..formats.values import UNPROMOTED
from ..model import names, records
from ..model.request import Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End
from ..results import SCHEMA
from ..system import processes


def document(snapshot: Snapshot, asked: Iterable[str]) -> dict[str, Any]:
    chosen = {each.id: each for each in (names.owner(snapshot, name) for name in asked)} or snapshot.resources
    warnings = [f"This may be incomplete: {snapshot.unsettled}."] if snapshot.unsettled else []
    configured = snapshot.cib.resources if snapshot.cib else ()
    if unlisted := [name for name in configured if name not in snapshot.resources]:
        which = ", ".join(unlisted[:5]) + (", ..." if unlisted[5:] else "")
        warnings.append(f"crm_mon lists no instance of {which}. Without --inactive it omits what is stopped.")
    if snapshot.guessed:
        warnings.append(
            "Output grouped by node leaves out the names of healthy clones and groups. Add --cib."
        )
    return {
        "schema": SCHEMA,
        "cluster": {
            "name": snapshot.properties.get("cluster-name"),
            "dc": snapshot.dc,
            "quorum": snapshot.quorum,
            "nodes": [
                {"name": node.name, "state": node.state, "maintenance": node.maintenance}
                for node in snapshot.nodes.values()
                if node.name not in snapshot.guests
            ],
            "warnings": warnings,
        },
        "resources": [_resource(snapshot, each) for each in chosen.values()],
    }


def _resource(snapshot: Snapshot, resource: Resource) -> dict[str, Any]:
    obstacles = [(each.reason, each.message) for each in resource.obstacles]
    if isinstance(end := gate.hindrance(snapshot, Request(resource.id)), End):
        obstacles.append((end.reason or "", end.message))
    run = snapshot.runs.get(snapshot.holder(resource.id) or resource.id)
    return {
        "id": resource.id,
        "kind": resource.kind,
        "mode": resource.mode,
        "state": resource.state,
        "agent": resource.agent or None,
        "replicas": [_replica(snapshot, resource, replica) for replica in resource.replicas],
        "obstacles": [{"reason": reason, "message": message} for reason, message in dict.fromkeys(obstacles)],
        "bans": [
            {"id": ban.id, "node": ban.node, "promoted_only": ban.promoted_only} for ban in resource.bans
        ],
        "held": bool(snapshot.holder(resource.id)) if snapshot.cib else None,
        "run": _run(run) if run else None,
    }


def _replica(snapshot: Snapshot, resource: Resource, replica: Replica) -> dict[str, Any]:
    failure = replica.failures[0] if replica.failures else None
    if replica.failed and not failure:
        failure = Failure(resource.id, "", "an operation", "crm_mon does not say why", "", fatal=False)
    unknown = resource.promoted_max is None and replica.role == UNPROMOTED and replica.ready
    return {
        "node": snapshot.guests.get(replica.host or "", replica.host),
        "role": replica.role,
        "ready": None if unknown else replica.ready,
        "container": replica.container,
        "outdated": replica.outdated if snapshot.cib else None,
        "failure": failure
        and {"node": replica.site or failure.node, "operation": failure.operation, "cause": failure.cause},
    }


def _run(run: records.Run) -> dict[str, Any]:
    alive = run.seems_alive(time.time()) and not processes.has_exited(run.process)
    return {
        "state": "in-progress" if alive else "cut-short",
        "command": run.command,
        "node": run.node,
        "restarting": run.hosts,
        "done": run.progress.get("done", []),
        "renewed": run.renewed,
    }
