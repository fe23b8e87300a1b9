"""Node attributes that an agent keeps only while it runs. The scheduler cannot foresee their loss."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from ..cib import Cib
from ..model.snapshot import Resource
from . import ORDINARY, of

NOT_THE_AGENTS = ("master-", "fail-count-", "last-failure-", "#feature-set", "standby", "shutdown")
# By the agent's type: the attribute's name, unless the parameter `name` gives another.
_USUAL = {
    "ping": "pingd",
    "pingd": "pingd",
    "ethmonitor": "ethmonitor-{interface}",
    "ovsmonitor": "ovsmonitor-{bond}",
    "HealthCPU": "#health-cpu",
    "HealthIOWait": "#health-iowait",
    "HealthSMART": "#health-smart",
}
_STOCK_PROVIDERS = ("ocf:heartbeat:", "ocf:pacemaker:")  # those of their agents that matter are in _USUAL


def after_stop(
    primitive: str, agent: str, parameters: Mapping[str, str], transient: Mapping[str, str]
) -> dict[str, str | None]:
    """Return those of a node's transient attributes that a primitive keeps, as its stop leaves them.

    An attribute counts if a parameter names it, or if its name contains the primitive's id. None is deleted.
    """
    if not agent.startswith("ocf:"):
        return {}
    kind = agent.rpartition(":")[2]
    named = _named_by(parameters)
    if "name" not in parameters:
        named.add(_USUAL.get(kind, "").format_map(defaultdict(str, parameters)))
    contains_id = re.compile(rf"(^|[-_]){re.escape(primitive)}($|[-_])")
    left = parameters.get("inactive_value", "0") if kind == "attribute" else None
    return {
        name: left
        for name in transient
        if not name.startswith(NOT_THE_AGENTS) and (name in named or contains_id.search(name))
    }


def unexplained(cib: Cib, node: str, transient: Mapping[str, str]) -> set[str]:
    """Return the transient attributes that location rules test, and that no primitive is known to keep."""
    tested = cib.root.xpath("configuration/constraints/rsc_location//expression/@attribute")
    names = {str(name) for name in tested if name in transient and not name.startswith(NOT_THE_AGENTS)}
    for top in cib.resources.values():
        for part in top.walk():
            if names and part.agent:
                names -= after_stop(part.id, part.agent, cib.parameters(part.id, node), transient).keys()
    return names


def by_default(
    names: Collection[str], parameters: Mapping[str, str], defaults: Mapping[str, str]
) -> set[str]:
    """Return those of these attributes that the default of one of the agent's unset parameters names."""
    unset = {name: value for name, value in defaults.items() if name not in parameters}
    return _named_by(unset).intersection(names)


def presumed(names: Collection[str], cib: Cib, resource: Resource, agent: str) -> set[str]:
    """Return those of these attributes that an agent may keep, when its metadata cannot be read.

    Something must set a transient attribute after each boot. A clone of an unknown agent is the likely one,
    unless the clone itself runs only where the attribute is.
    """
    is_unknown = agent.startswith("ocf:") and not agent.startswith(_STOCK_PROVIDERS) and of(agent) is ORDINARY
    if not is_unknown or resource.kind != "clone":
        return set()
    own_rules = "configuration/constraints/rsc_location[@rsc=$id]//expression/@attribute"
    needed = (
        str(name) for id_ in (resource.id, *resource.members) for name in cib.root.xpath(own_rules, id=id_)
    )
    return set(names).difference(needed)


def _named_by(parameters: Mapping[str, str]) -> set[str]:
    return {value for name, value in parameters.items() if re.search("name|attr", name)}
