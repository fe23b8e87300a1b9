"""Agents whose old primary does not come back by itself."""

from __future__ import annotations

from collections.abc import Sequence

from ..formats.values import PROMOTED
from ..model.snapshot import Replica, Resource
from ..reasons import Reason
from .base import Agent, Guard, left_serving


class _NoRejoin(Agent):
    cause = ""

    def guard(self, resource: Resource, taken: Sequence[Replica]) -> Guard | None:
        primary = next((replica for replica in taken if replica.role == PROMOTED), None)
        if resource.single or primary is None:
            return None
        advice = "Leave that node out with --node, or the primary with --primary skip."
        if left_serving(resource, taken):
            advice += " To mend the old primary by hand afterwards, add --force."
        what = f"The primary of {resource.id} would go down on {primary.host}."
        return Guard(Reason.PRIMARY_WOULD_NOT_REJOIN, f"{what} {self.cause} {advice}")


class Pgsql(_NoRejoin):
    types = ("pgsql",)
    cause = "Beside a live standby, pgsql then leaves a lock file that blocks its next start."


class Hana(_NoRejoin):
    types = ("SAPHana", "SAPHanaController")
    cause = "SAP HANA's old primary rejoins only with AUTOMATED_REGISTER=true, and otherwise stays down."
