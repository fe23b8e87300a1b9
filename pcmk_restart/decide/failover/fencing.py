"""Whether the configuration lets the cluster fence a node. The scheduler takes that for granted."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...cib import Cib
from ...classify import settings
from ...formats import values
from ...formats.configured import Configured
from .restrictions import Kind, Restriction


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


def has_device(cib: Cib, node: str) -> bool:
    """Return whether any fence device is configured for the node, be it disabled or not."""
    return bool(_devices(cib, node))


def disabled_devices(cib: Cib, node: str) -> Restriction | None:
    """Return the restriction that every fence device of the node is disabled, if that is so."""
    devices = _devices(cib, node)
    if not devices or not all(settings.disabling(device) for _, device in devices):
        return None
    top, device = devices[0]
    attribute = settings.disabling(device)
    assert attribute
    fact = f"{node} cannot be fenced, since its fence device {device.id} is disabled"
    return Restriction(Kind.FENCING, fact, f"To enable it: {attribute.undo_command(top)}", node)


def _devices(cib: Cib, node: str) -> list[tuple[Configured, Configured]]:
    """Return the fence devices that may be able to fence the node, each after its top-level resource."""
    return [
        (top, inner)
        for top in cib.resources.values()
        for inner in top.walk()
        if inner.agent.startswith("stonith:") and _may_fence(cib.parameters(inner.id, node), node)
    ]


def _may_fence(parameters: dict[str, str], node: str) -> bool:
    """Return False only if the device has a fixed list of hosts, and the node is not on it."""
    hosts = f"{parameters.get('pcmk_host_list', '')} {parameters.get('pcmk_host_map', '')}".lower()
    if not hosts.strip() or parameters.get("pcmk_host_check", "static-list") != "static-list":
        return True
    return node.lower() in re.split(r"[\s,;:=]+", hosts)
