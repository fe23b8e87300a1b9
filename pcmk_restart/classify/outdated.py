"""Whether a replica runs an older definition than the CIB has. Pacemaker itself cannot tell."""

from __future__ import annotations

from ..cib import Cib
from ..formats import definition, ids
from ..model import records
from ..model.snapshot import Replica, history


def is_outdated(cib: Cib, name: str, replica: Replica) -> bool:
    """Whether per-node overrides keep it on old parameters, or a probe has hidden a change from Pacemaker."""
    host = replica.host or ""
    if cib.overrides_of(ids.OLD, name, host) and _needs_its_overrides(cib, name, replica):
        return True
    running = records.load(records.DefinitionChange, cib.properties.get(records.change_id(name))).running
    if host not in running or not is_known_by_probe(cib, replica):
        return False
    return running[host] != definition.digest(definition.of(cib.element(name)))


def is_known_by_probe(cib: Cib, replica: Replica) -> bool:
    """Whether Pacemaker has found it running, and has not started it since.

    Only then can the digest in its history be that of another definition than it was started with.
    """
    last = history(cib, replica.units[0]).get(replica.host or "")
    return last is None or last.name in ("monitor", "stop")


def _needs_its_overrides(cib: Cib, name: str, replica: Replica) -> bool:
    """Whether they still decide any value. They do not once the operator has set all of those anew."""
    node = replica.guest or replica.host or ""
    element = cib.element(name)
    for primitive, wanted in zip(element.iter("primitive"), definition.of(element).iter("primitive")):
        last = history(cib, primitive.get("id", "")).get(node)
        if last is None or last.name == "monitor":  # a probe may have hidden what it was started with
            return True
        if cib.parameters(primitive, node) != cib.parameters(wanted, node):
            return True
    return False
