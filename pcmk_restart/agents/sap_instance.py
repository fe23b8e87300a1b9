"""SAP's central services. The enqueue server gets its locks back from the ERS; in ENSA1, only on its node."""

from __future__ import annotations

import re

from ..reasons import Reason
from .base import Agent, Disruption, Guard, Setup

_CENTRAL_INSTANCE = re.compile(r"(\w{3})_A?SCS\d\d(_.*)?")  # InstanceName is SID_INSTANCE_HOST


class SapInstance(Agent):
    pacemaker_is_enough = True  # the agent's start waits until sapcontrol shows the instance's processes

    def next_host(self, setup: Setup) -> str | None:
        attribute = _ers_attribute(setup)
        if setup.cib is None or attribute is None:
            return None
        others = sorted(set(setup.cib.attributes) - set(setup.resource.hosts))
        return next((node for node in others if setup.node_attribute(node, attribute) == "1"), None)

    def guard_against(self, disruption: Disruption) -> Guard | None:
        setup, name = disruption.setup, disruption.resource.id
        if disruption.primary and not disruption.is_handover:  # one clone runs both, and promotes the central
            return _locks_guard(name, "would start again without a switchover", "Move it with a switchover.")
        if not any(replica.ready for replica in disruption.taken):
            return None
        if _ers_attribute(setup) is None:
            ers_hosts = _ers_hosts(setup)
            leaving = {replica.host for replica in disruption.taken if disruption.is_handover}
            return None if ers_hosts is None or ers_hosts - leaving else _without_ers(name)
        ers_host = self.next_host(setup)
        if ers_host is None:
            return _without_ers(name)
        if not disruption.is_handover:
            advice = (
                f"The vendor's procedure is to move it to {ers_host}, with sapcontrol's HAFailoverToNode or "
                f"with `crm_resource --move --resource {name} --node {ers_host}` and then `--clear`."
            )
            return _locks_guard(name, f"would not start on {ers_host}, where the ERS runs", advice)
        return None

    def weakness(self, setup: Setup) -> Guard | None:
        ers_hosts, own = _ers_hosts(setup), set(setup.resource.hosts)
        if ers_hosts is None or not own or ers_hosts - own:
            return None
        message = (
            f"{setup.resource.id} has no ERS on another node, so the loss of {min(own)} would lose its locks"
        )
        return Guard(Reason.WOULD_LOSE_DATA, message, ("Start the ERS on another node.",))


def _ers_hosts(setup: Setup) -> set[str] | None:
    """Return where the ERS of this central instance serves, or None if it is no such instance or has none."""
    names = (setup.parameters(None, primitive).get("InstanceName", "") for primitive in setup.primitives)
    systems = tuple(f"{central[1]}_ERS" for name in names if (central := _CENTRAL_INSTANCE.fullmatch(name)))
    replicators = [
        part
        for other in setup.others
        for part in other.parts
        if systems and part.agent == setup.resource.agent
        if setup.parameters(None, part.name).get("InstanceName", "").startswith(systems)
    ]
    return {node for part in replicators if not part.failed for node in part.nodes} if replicators else None


def _without_ers(name: str) -> Guard:
    return _locks_guard(name, "has no ERS on another node", "Start the ERS on another node first.")


def _ers_attribute(setup: Setup) -> str | None:
    """Return the node attribute that marks the ERS's node, if this is a central instance under ENSA1.

    Only ENSA1 needs the rule that draws the central instance to that node, so the rule tells the two apart.
    """
    if setup.cib is None:
        return None
    for primitive in setup.primitives:
        central = _CENTRAL_INSTANCE.fullmatch(setup.parameters(None, primitive).get("InstanceName", ""))
        if central:
            attribute = f"runs_ers_{central[1]}"
            if setup.cib.root.xpath("configuration/constraints//expression[@attribute=$a]", a=attribute):
                return attribute
    return None


def _locks_guard(name: str, problem: str, advice: str) -> Guard:
    message = f"The central instance in {name} {problem}. It would lose every enqueue lock."
    return Guard(Reason.WOULD_LOSE_DATA, message, (advice,))
