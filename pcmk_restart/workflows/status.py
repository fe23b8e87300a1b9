"""A snapshot as the JSON document of `pcmk-restart status`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from ..cib import Cib
from ..classify import blockers
from ..formats import ids
from ..formats.crm_mon import UNNAMED, Failure
from ..formats.values import UNPROMOTED
from ..model import names, records
from ..model.request import Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End
from ..results import SCHEMA
from ..system import images, processes
from ..system.pacemaker import Pacemaker


def of(pacemaker: Pacemaker, asked: Iterable[str]) -> dict[str, Any]:
    snapshot = pacemaker.read()
    return document(
        snapshot,
        asked,
        pacemaker.machine.now(),
        images.outdated(pacemaker.machine, snapshot) if pacemaker.live else (),
    )


def document(
    snapshot: Snapshot, asked: Iterable[str], now: float, old_images: Collection[str] = ()
) -> dict[str, Any]:
    """`old_images` names the containers here whose tag has moved on."""
    named = (names.owner(snapshot, name) for name in names.untagged(snapshot, asked))
    chosen = {each.id: each for each in named} or snapshot.resources
    warnings = [f"This may be incomplete: {snapshot.unsettled}."] if snapshot.unsettled else []
    configured = snapshot.cib.resources if snapshot.cib else ()
    if unlisted := [name for name in configured if name not in snapshot.resources]:
        which = ", ".join(unlisted[:5]) + (", ..." if unlisted[5:] else "")
        warnings.append(f"crm_mon lists no instance of {which}. Without --inactive it omits what is stopped.")
    warnings = [blockers.NO_STATUS] if snapshot.lacks_status else [*warnings, *snapshot.warnings]
    return {
        "schema": SCHEMA,
        "cluster": {
            "name": snapshot.properties.get("cluster-name"),
            "dc": snapshot.dc,
            "quorum": snapshot.quorum,
            "nodes": [
                {
                    "name": node.name,
                    "state": "unknown" if snapshot.lacks_status else node.state,
                    "maintenance": node.maintenance,
                }
                for node in snapshot.nodes.values()
                if node.name not in snapshot.guests
            ],
            "warnings": warnings,
        },
        "resources": [_resource(snapshot, each, now, old_images) for each in chosen.values()],
    }


def _resource(
    snapshot: Snapshot, resource: Resource, now: float, old_images: Collection[str]
) -> dict[str, Any]:
    obstacles = [(each.reason.value, each.message) for each in resource.blockers]
    if isinstance(end := blockers.of_resource(snapshot, Request(resource.id)), End):
        obstacles.append(
            (end.reason.value if end.reason else "", " ".join((end.message, *map(str, end.advice))))
        )
    run = snapshot.runs.get(snapshot.holder(resource.id) or resource.id)
    if not run and (drain := snapshot.runs.get(records.NODES)) and resource.id in drain.covers:
        run = drain
    return {
        "id": resource.id,
        "kind": resource.kind,
        "mode": resource.mode,
        "state": resource.state,
        "agent": resource.agent or None,
        "replicas": [
            _replica(snapshot, resource, replica, replica.container in old_images)
            for replica in resource.replicas
        ],
        "obstacles": [{"reason": reason, "message": message} for reason, message in dict.fromkeys(obstacles)],
        "bans": [
            {"id": ban.id, "node": ban.node, "promoted_only": ban.promoted_only} for ban in resource.bans
        ],
        "held": bool(snapshot.holder(resource.id)) if snapshot.cib else None,
        "run": _run(run, now) if run else None,
        "tokens": _tokens(snapshot.cib, resource.id) if snapshot.cib else None,
    }


def _replica(snapshot: Snapshot, resource: Resource, replica: Replica, old_image: bool) -> dict[str, Any]:
    failure = replica.failures[0] if replica.failures else None
    if replica.failed and not failure:
        failure = Failure(resource.id, "", UNNAMED, "crm_mon does not say why", "", fatal=False)
    unknown = resource.promoted_max is None and replica.role == UNPROMOTED and replica.ready
    return {
        "node": snapshot.guests.get(replica.host or "", replica.host),
        "role": replica.role,
        "ready": None if unknown else replica.ready,
        "container": replica.container,
        "lag": replica.lag or None,
        "owed": replica.post_start_pending,
        "outdated": replica.outdated or old_image if snapshot.cib else None,
        "failure": failure
        and {"node": replica.site or failure.node, "operation": failure.operation, "cause": failure.cause},
    }


def _tokens(cib: Cib, bundle: str) -> list[str]:
    """The hosts for which release 0.1 left one."""
    own = map(cib.element, cib.marks_of(ids.TOKEN, bundle))
    return sorted(each.get("value", "") for each in own if each.tag == "expression")


def state_of(run: records.Run, now: float) -> str:
    return "in-progress" if run.seems_alive(now) and not processes.has_exited(run.process) else "cut-short"


def complaint(status: dict[str, Any]) -> str | None:
    """What `status --check` fails on, in one line."""
    found = [] if status["cluster"]["quorum"] else ["the cluster has no quorum"]
    for each in status["resources"]:
        outdated = [replica["node"] for replica in each["replicas"] if replica["outdated"]]
        faults = {
            f"is {each['state']}": each["state"] != "ready",
            "has a run that was cut short": (each["run"] or {}).get("state") == "cut-short",
            "is held": each["held"],
            f"is outdated on {', '.join(outdated)}": outdated,
            "is owed its agent's work after a start": any(replica["owed"] for replica in each["replicas"]),
        }
        found += [f"{each['id']} {fault}" for fault, applies in faults.items() if applies][:1]
    return "; ".join(found[:8]) + f"; and {len(found) - 8} more" * (len(found) > 8) or None


def _run(run: records.Run, now: float) -> dict[str, Any]:
    return {
        "state": state_of(run, now),
        "comment": run.comment or None,
        "command": run.command,
        "node": run.node,
        "restarting": run.hosts,
        "done": run.progress.get("done", []),
        "renewed": run.renewed,
    }
