"""Whether the configuration lets the cluster fence a node. The scheduler takes that for granted."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from ...cib import Cib
from ...classify import settings
from ...formats import Element, values
from ...formats.configured import Configured
from ...model.snapshot import Snapshot
from .restrictions import Kind, Restriction

_WATCHDOG = "watchdog"  # the device that Pacemaker adds by itself


class _Flaw(NamedTuple):
    fact: str
    remedy: str
    is_by_nature: bool = False  # so another device's flaw is the one to mend


def is_needed(cib: Cib) -> bool:
    """Return whether recovery from a lost node waits for a fence device."""
    properties = cib.properties
    if values.boolean(properties.get("fencing-enabled") or properties.get("stonith-enabled")) is False:
        return False
    return not is_by_watchdog(properties)


def is_by_watchdog(properties: Mapping[str, str]) -> bool:
    """Return whether sbd runs with no disk. A node that loses quorum then resets itself."""
    timeout = properties.get("fencing-watchdog-timeout") or properties.get("stonith-watchdog-timeout")
    is_waited_out = timeout is not None and values.duration(timeout) != 0
    return bool(values.boolean(properties.get("have-watchdog"))) and is_waited_out


def obstacle(snapshot: Snapshot, node: str) -> Restriction | None:
    """Return why the other nodes could not fence this one, if they could not."""
    cib = snapshot.known_cib
    devices = {
        inner.id: (top, inner)
        for top in cib.resources.values()
        for inner in top.walk()
        if inner.agent.startswith("stonith:")
    }
    knowing = [name for name in devices if _may_fence(cib.parameters(name, node), node)]

    def flaw(name: str) -> _Flaw | None:
        if name in knowing:
            return _flaw(snapshot, *devices[name], node)
        remedy = f"Correct its fencing levels, or the hosts of {name}."
        return None if name == _WATCHDOG else _Flaw(f"its fence device {name} does not know it", remedy)

    # Every device of one level must succeed. Without levels, any one device will do.
    flaws = [
        next(filter(None, map(flaw, level)), None) for level in _levels(cib, node) or [[n] for n in knowing]
    ]
    if not all(flaws):
        return None
    unknown = _Flaw(
        "no fence device knows it", f"Add {node} to the pcmk_host_list or pcmk_host_map of its device."
    )
    first = min(filter(None, flaws), key=lambda each: each.is_by_nature, default=unknown)
    return Restriction(Kind.FENCING, f"{node} cannot be fenced, since {first.fact}", first.remedy, node)


def _flaw(snapshot: Snapshot, top: Configured, device: Configured, node: str) -> _Flaw | None:
    if "kdump" in device.agent:
        fact = f"{device.id} only listens for a crash dump"
        return _Flaw(fact, f"Add a device that can power {node} off.", is_by_nature=True)
    if attribute := settings.disabling(device):
        return _Flaw(
            f"its fence device {device.id} is disabled", f"To enable it: {attribute.undo_command(top)}"
        )
    bans = [ban for resource in snapshot.among([top.id]) for ban in resource.bans if not ban.promoted_only]
    others = {
        each.name for each in snapshot.hosts if not each.remote and each.state in ("online", "standby")
    } - {node}
    if others and others <= {ban.node for ban in bans}:
        ban = next(ban for ban in bans if ban.node in others)
        fact = f"the constraint {ban.id} keeps its fence device {device.id} off the nodes that would be left"
        return _Flaw(
            fact, f"Review it with: {shlex.join(['crm_resource', '--constraints', '--resource', top.id])}"
        )
    return None


def _levels(cib: Cib, node: str) -> list[list[str]]:
    """Return the devices of each fencing level that the node has."""

    def is_for_node(level: Element) -> bool:
        if name := level.get("target-attribute"):
            return cib.attributes.get(node, {}).get(name) == level.get("target-value")
        with contextlib.suppress(re.error):
            if pattern := level.get("target-pattern"):
                return re.search(pattern, node) is not None
        return level.get("target", "").lower() == node.lower()

    by_index: dict[str | None, list[str]] = {}
    for level in filter(is_for_node, cib.root.iterfind("configuration/fencing-topology/fencing-level")):
        by_index.setdefault(level.get("index"), []).extend(level.get("devices", "").split(","))
    return list(by_index.values())


def _may_fence(parameters: dict[str, str], node: str) -> bool:
    """Return False only if the device has a fixed list of hosts, and the node is not on it."""
    hosts = f"{parameters.get('pcmk_host_list', '')} {parameters.get('pcmk_host_map', '')}".lower()
    if not hosts.strip() or parameters.get("pcmk_host_check", "static-list") != "static-list":
        return True
    return node.lower() in re.split(r"[\s,;:=]+", hosts)
