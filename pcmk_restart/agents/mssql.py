"""SQL Server's availability groups: the agent sets each replica's role, and does not restart the server."""

from __future__ import annotations

from ..model.snapshot import Replica
from ..reasons import Reason
from .base import Agent, Disruption, Guard, Setup


class AvailabilityGroup(Agent):
    only_if_promotable = True
    pacemaker_is_enough = True  # the agent's promote refuses a replica that lacks a committed transaction

    def lag(self, replica: Replica, setup: Setup) -> str:
        """Return "", since a healthy asynchronous or configuration-only replica has a negative score."""
        return ""

    def guard_against(self, disruption: Disruption) -> Guard | None:
        if not disruption.is_restart:
            return None
        name = disruption.resource.id
        return Guard(
            Reason.NEEDS_VENDOR_PROCEDURE,
            f"Restarting {name} would not restart SQL Server: the agent only changes each replica's role.",
            (
                "Run `systemctl restart mssql-server` on one secondary at a time, and wait until it is "
                f"SYNCHRONIZED. Then move the primary with `pcmk-restart switchover {name}`, and do the same "
                "on the old primary.",
            ),
        )
