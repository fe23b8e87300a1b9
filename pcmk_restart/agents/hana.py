"""SAP HANA with system replication, under SAPHana and SAPHanaController (classic and angi).

The agents' demote only sets an attribute. A takeover beside a primary that was merely demoted leaves two
primaries, so the old one is always stopped first.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..formats import values
from ..formats.values import PROMOTED, UNPROMOTED
from ..model.snapshot import Replica
from ..model.verdicts import Suggestion
from ..reasons import Reason
from .base import Agent, Disruption, Guard, Setup


class Hana(Agent):
    pacemaker_is_enough = True  # HANA's own hook reports each change of the replication's state to the CIB
    demote_needs_stop = True

    def lag(self, replica: Replica, setup: Setup) -> str:
        """Judge a node by its site, since Pacemaker calls the workers of both sites Unpromoted."""
        if replica.role != UNPROMOTED:
            return ""
        landscape = _Landscape(setup)
        site = landscape.site_members(replica)
        if any(member.role == PROMOTED for member in site):
            return ""
        state = landscape.sync_state(replica)
        if state not in ("", "SOK"):
            return f"is not in sync ({state})"
        if landscape.is_scale_out and not landscape.site(replica):
            return ""  # a worker's score is always negative, and its site's name server is not known
        return "" if any((member.score or 0) > 0 for member in site) else "is not known to be in sync"

    def guard_against(self, disruption: Disruption) -> Guard | None:
        landscape, primary = _Landscape(disruption.setup), disruption.primary
        running = [replica for replica in disruption.taken if replica.host]
        if running and landscape.is_scale_out:
            return _scale_out_guard(disruption, landscape, running[0])
        if primary is None or disruption.resource.single:
            return None
        what = f"The primary of {disruption.resource.id} would stop on {primary.host}"
        only_secondary = Suggestion("restart only the secondary", "primary", "skip")
        if not values.boolean(disruption.setup.parameters(primary.host).get("AUTOMATED_REGISTER")):
            return Guard(
                Reason.PRIMARY_WOULD_NOT_REJOIN,
                f"{what}. AUTOMATED_REGISTER is not true, so after a takeover it would stay down until "
                "it is registered as the secondary with `hdbnsutil -sr_register`.",
                (
                    only_secondary,
                    _by_hand(
                        disruption,
                        "run `hdbnsutil -sr_takeover --suspendPrimary` on the secondary, then stop, register "
                        "and start the old primary",
                    ),
                ),
            )
        if not disruption.is_handover:
            return Guard(
                Reason.NEEDS_VENDOR_PROCEDURE,
                f"{what} with no takeover, and the agent may not start it as the primary again.",
                (only_secondary, _by_hand(disruption, "stop and start HANA with sapcontrol")),
            )
        return None


@dataclass(frozen=True)
class _Landscape:
    """The sites of one HANA system, from the attributes that the agents keep."""

    setup: Setup

    @property
    def _running(self) -> list[Replica]:
        return [replica for replica in self.setup.resource.replicas if replica.host]

    def _name(self, suffix: str) -> str:
        sid = self.setup.parameters(None).get("SID", "")
        return f"hana_{sid.lower()}_{suffix}"

    def site(self, replica: Replica) -> str:
        return self.setup.node_attribute(replica.host, self._name("site"))

    def site_members(self, replica: Replica) -> list[Replica]:
        site = self.site(replica)
        return [other for other in self._running if self.site(other) == site] if site else [replica]

    @property
    def is_scale_out(self) -> bool:
        if self.setup.cluster_property(self._name("glob_topology")) == "ScaleOut":
            return True
        nodes = self.setup.cib.attributes if self.setup.cib else {}
        sites = [self.setup.node_attribute(node, self._name("site")) for node in nodes]
        named = [site for site in sites if site]
        roles = [self.setup.node_attribute(node, self._name("roles")) for node in nodes]
        has_workers = any("slave" in role.split(":") for role in roles)  # nodes with no name server's role
        return has_workers or len(set(named)) < len(named)

    def sync_state(self, replica: Replica) -> str:
        """Return SOK, SFAIL or the like, or "" if unknown. As in the agents, the hook outranks polling."""
        site, cluster_property = self.site(replica), self.setup.cluster_property
        states = (
            cluster_property(self._name(f"site_srHook_{site}")),
            cluster_property(self._name("glob_srHook")),
            cluster_property(self._name(f"site_srPoll_{site}")),
            self.setup.node_attribute(replica.host, self._name("sync_state")),
            cluster_property(self._name("glob_sync_state")),
        )
        # SWAIT means that the hook has yet to report. PRIM is what a demoted primary still has.
        return next((state for state in states if state not in ("", "SWAIT", "PRIM")), "")


def _scale_out_guard(disruption: Disruption, landscape: _Landscape, replica: Replica) -> Guard:
    site = landscape.site(replica)
    if not site:
        part = "part of a scale-out system"
    elif replica.role == PROMOTED:
        part = f"the name server of the primary site, {site}"
    elif any(member.role == PROMOTED for member in landscape.site_members(replica)):
        part = f"a worker of the primary site, {site}, though Pacemaker calls it Unpromoted"
    else:
        part = f"part of the secondary site, {site}"
    return Guard(
        Reason.NEEDS_VENDOR_PROCEDURE,
        f"In {disruption.resource.id}, {replica.host} is {part}. HANA's scale-out sites stop and start "
        "only as a whole, which cannot be done one node at a time.",
        (
            _by_hand(
                disruption,
                "work on the secondary site between sapcontrol's StopSystem and StartSystem, and on the "
                "primary site only after `hdbnsutil -sr_takeover --suspendPrimary` has made it the secondary",
            ),
        ),
    )


def _by_hand(disruption: Disruption, work: str) -> str:
    name = disruption.resource.id
    return (
        f"The vendor's procedure is to put {name} in maintenance, {work}, then refresh {name} and end the "
        "maintenance. See SAPHanaSR_maintenance_examples(7)."
    )
