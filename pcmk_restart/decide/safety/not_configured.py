"""Finds the failures that make Pacemaker stop a resource on every node, and not only where it has failed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ...formats import ids
from ...formats.crm_mon import base_name
from ...model.edits import Edit
from ...model.snapshot import Snapshot

_NOT_CONFIGURED = (
    "status/node_state//lrm_rsc_op[@rc-code='6' and @op-status='0' and contains(@id,'_last_failure_')]"
)
_FAILED_DEMOTE = (
    "status/node_state//lrm_rsc_op[@rc-code='7' and @operation='demote' and contains(@id,'_last_failure_')]"
)


class Fatal(NamedTuple):
    """An action that has answered "not configured"."""

    resource: str  # top-level
    unit: str  # as Pacemaker's history names it
    node: str
    key: str  # unique to this run of the action


def failures(snapshot: Snapshot) -> list[Fatal]:
    """Return those in the history.

    Left out are those in a bundle, which stop one replica only, and failed stops, which call for fencing.
    """
    if snapshot.cib is None:
        return []
    found = []
    for entry in snapshot.cib.root.xpath(_NOT_CONFIGURED):
        unit = entry.getparent().get("id", "")
        owner = snapshot.resources.get(snapshot.owners.get(base_name(unit), ""))
        if owner and not owner.is_bundle and entry.get("operation") != "stop":
            node = "".join(entry.xpath("ancestor::node_state/@uname"))
            found.append(Fatal(owner.id, unit, node, entry.get("transition-key")))
    return found


def since(snapshot: Snapshot, before: Snapshot) -> list[Fatal]:
    """Return the fatal failures that the earlier snapshot did not have."""
    known = failures(before)
    return [failure for failure in failures(snapshot) if failure not in known]


def overwritten(snapshot: Snapshot, before: Snapshot) -> set[str]:
    """Return the resources that may have had such a failure, which the history no longer shows.

    Pacemaker can demote an instance that did not start. That fails too, and takes the first failure's place.
    """

    def failed_demotes(seen: Snapshot) -> set[tuple[str, str]]:
        entries = seen.cib.root.xpath(_FAILED_DEMOTE) if seen.cib else ()
        return {(entry.getparent().get("id"), entry.get("transition-key")) for entry in entries}

    units = (base_name(unit) for unit, _ in failed_demotes(snapshot) - failed_demotes(before))
    return {snapshot.owners[unit] for unit in units if unit in snapshot.owners}


def bans(snapshot: Snapshot, fatal: Iterable[Fatal]) -> list[Edit]:
    """Return the constraints that keep each of these resources off the nodes where it has failed."""
    failed_on: dict[str, set[str]] = {}
    for failure in fatal:
        failed_on.setdefault(failure.resource, set()).add(failure.node)
    return [
        Edit(ids.DOWN, resource, tuple(host.name for host in snapshot.hosts if host.name not in nodes))
        for resource, nodes in failed_on.items()
    ]


def has_fail_count(snapshot: Snapshot, failure: Fatal) -> bool:
    """Return whether the node has any fail count for what has failed on it."""
    attributes = snapshot.cib.attributes.get(failure.node, {}) if snapshot.cib else {}
    return any(name.startswith(f"fail-count-{failure.unit}#") for name in attributes)
