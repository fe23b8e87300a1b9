"""Puts the document of `status` into a table, with remarks below it."""

from __future__ import annotations

from typing import Any

from .output import aligned, coloured, plain

_HEADING = ("RESOURCE", "KIND", "STATE", "READY", "REPLICAS")
_STATE_COLUMN = _HEADING.index("STATE")
_MOST_BANS = 5


def table(document: dict[str, Any]) -> str:
    """Return a line for each resource, followed by whatever needs the operator's attention."""
    heading, *rows = aligned([_HEADING, *map(_row, document["resources"])])
    for row in rows:
        row[_STATE_COLUMN] = coloured(row[_STATE_COLUMN].strip(), row[_STATE_COLUMN])
    lines = ["  ".join(row) for row in (heading, *rows)]
    remarks = [*document["cluster"]["warnings"], *_node_remarks(document["cluster"]["nodes"])]
    for resource in document["resources"]:
        remarks += _resource_remarks(resource) + _replica_remarks(resource) + _run_remarks(resource)
    if _has_lost_a_node(document):
        remarks.append("To see whether every service can still fail over: pcmk-restart status --failover")
    if remarks:
        lines += ["", *map(plain, dict.fromkeys(remarks))]
    return "\n".join(lines)


def _has_lost_a_node(document: dict[str, Any]) -> bool:
    """Return whether a node is closed to a resource that looks well, and failover was not simulated."""
    is_node_away = any(node["state"] not in ("online", "unknown") for node in document["cluster"]["nodes"])
    return any(
        resource["state"] == "ready" and (is_node_away or resource["restrictions"])
        for resource in document["resources"]
    ) and ("unchecked" not in document)


def _row(resource: dict[str, Any]) -> tuple[str, ...]:
    replicas = resource["replicas"]
    ready = sum(replica["ready"] is not False for replica in replicas)
    return (
        resource["id"],
        resource["kind"],
        resource["state"],
        f"{ready}/{len(replicas)}",
        _places(replicas),
    )


def _places(replicas: list[dict[str, Any]]) -> str:
    """Return each role with the nodes that have it, such as "Promoted a; Unpromoted b c"."""

    def order(replica: dict[str, Any]) -> tuple[bool, str, str]:
        return replica["node"] is None, replica["role"], replica["node"] or ""

    by_role: dict[str, list[str]] = {}
    for replica in sorted(replicas, key=order):
        if failure := replica["failure"]:
            by_role.setdefault("FAILED", []).append(replica["node"] or failure["node"])
        else:
            by_role.setdefault(replica["role"], []).append(replica["node"] or "-")
    return "; ".join(f"{role} {' '.join(nodes)}".rstrip(" -") for role, nodes in by_role.items())


def _node_remarks(nodes: list[dict[str, Any]]) -> list[str]:
    remarks = []
    for node in nodes:
        if node["maintenance"]:
            remarks.append(f"{node['name']} is in maintenance.")
        elif node["state"] == "standby":
            remarks.append(f"{node['name']} is in standby.")
        elif node["state"] not in ("online", "unknown"):
            remarks.append(f"{node['name']} is {node['state']}.")
    return remarks


def _resource_remarks(resource: dict[str, Any]) -> list[str]:
    name = resource["id"]
    remarks = [obstacle["message"] for obstacle in resource["obstacles"]]
    for replica in resource["replicas"]:
        if failure := replica["failure"]:
            remarks.append(f"{name} on {failure['node']}: {failure['operation']} failed: {failure['cause']}")
    return remarks + _restriction_remarks(resource)


def _restriction_remarks(resource: dict[str, Any]) -> list[str]:
    """Return what keeps the resource off a node. Constraints by design are named only if it is not ready."""
    name = resource["id"]
    failed_on = {replica["failure"]["node"] for replica in resource["replicas"] if replica["failure"]}
    restrictions = [found for found in resource["restrictions"] if found["node"] not in failed_on]
    remarks = [f"{name} is restricted: {found['message']}. {found['remedy']}" for found in restrictions]
    if resource["state"] != "ready":
        explained = {found["node"] for found in restrictions}
        for ban in [ban for ban in resource["bans"] if ban["node"] not in explained][:_MOST_BANS]:
            what = f"promotion on {ban['node']}" if ban["promoted_only"] else ban["node"]
            remarks.append(f"{name} is banned from {what} by {ban['id']}.")
    return remarks


def _replica_remarks(resource: dict[str, Any]) -> list[str]:
    name = resource["id"]
    replicas = resource["replicas"]
    remarks = []
    if outdated := [replica["node"] for replica in replicas if replica["outdated"]]:
        remarks.append(f"{name} still runs an old definition or image on {', '.join(outdated)}.")
    remarks += [
        f"{name} on {replica['node']} still runs on the old {replica['old_binary']}. "
        f"Run: pcmk-restart restart {name} --old-binaries"
        for replica in replicas
        if replica["old_binary"]
    ]
    remarks += [f"{name} {replica['lag']} on {replica['node']}." for replica in replicas if replica["lag"]]
    unfinished = [replica["node"] for replica in replicas if replica["owed"]]
    if unfinished and not resource["run"]:
        remarks.append(
            f"{name} on {', '.join(unfinished)} has restarted, but has not fully rejoined its peers. "
            f"Run: pcmk-restart recover {name}"
        )
    if resource["tokens"]:
        remarks.append(
            f"{name} still has the tokens of an earlier release for {', '.join(resource['tokens'])}. "
            "The next restart removes them."
        )
    return remarks


def _run_remarks(resource: dict[str, Any]) -> list[str]:
    name = resource["id"]
    run = resource["run"]
    remarks = []
    if resource["held"]:
        remarks.append(f"{name} is temporarily unmanaged while a definition changes.")
    if run:
        subject = f"{name}: {run['command']} from {run['node']}"
        comment = f" ({run['comment']})" if run["comment"] else ""
        if run["state"] == "in-progress":
            where = f", at {', '.join(map(str, run['restarting']))}" if run["restarting"] else ""
            remarks.append(f"{subject} is in progress{where}{comment}.")
        else:
            remarks.append(f"{subject} was cut short{comment}. Finish it with: {run['to_carry_on']}")
    elif resource["held"]:
        remarks.append(f"{name}: a run was cut short. Finish it with: pcmk-restart recover {name}")
    return remarks
