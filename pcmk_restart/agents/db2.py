"""Db2 with HADR: the agent scores a standby only while it is in peer state."""

from __future__ import annotations

from ..formats.values import UNPROMOTED
from ..model.snapshot import Replica
from .base import Agent, Setup


class Db2(Agent):
    only_if_promotable = True
    pacemaker_is_enough = True  # the score tells the state, and Db2 itself checks it again in a takeover
    scores_late = True

    def lag(self, replica: Replica, setup: Setup) -> str:
        is_behind = replica.role == UNPROMOTED and (replica.score or 0) <= 0
        return "is not in HADR's peer state" if is_behind else ""
