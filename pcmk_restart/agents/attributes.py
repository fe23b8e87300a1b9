"""Node attributes that an agent keeps only while it runs. The scheduler cannot foresee their loss."""

from __future__ import annotations

import re
from collections.abc import Mapping

_NOT_THE_AGENTS = ("master-", "fail-count-", "last-failure-", "#feature-set", "standby", "shutdown")
# By the agent's type: the start of the name, unless the parameter `name` gives another.
_USUAL = {
    "ping": "pingd",
    "pingd": "pingd",
    "ethmonitor": "ethmonitor-{interface}",
    "HealthCPU": "#health-cpu",
    "HealthIOWait": "#health-iowait",
    "HealthSMART": "#health-smart",
}


def after_stop(
    primitive: str, agent: str, parameters: Mapping[str, str], transient: Mapping[str, str]
) -> dict[str, str | None]:
    """Those of a node's transient attributes that it seems to feed, and what its stop makes of them."""
    kind = agent.rpartition(":")[2]
    usual = _USUAL.get(kind, "").format(interface=parameters.get("interface", ""))
    named = {value for name, value in parameters.items() if re.search("name|attr", name)}
    named |= set() if "name" in parameters else {usual}
    left = parameters.get("inactive_value", "0") if kind == "attribute" else None
    return {
        name: left
        for name in transient
        if not name.startswith(_NOT_THE_AGENTS)
        and (name in named or re.search(rf"(^|[-_]){re.escape(primitive)}($|[-_])", name))
    }
