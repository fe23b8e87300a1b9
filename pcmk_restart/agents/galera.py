"""Galera: its promote starts the server, and after a full stop it waits for every member."""

from __future__ import annotations

from collections.abc import Sequence

from ..model.snapshot import Replica, Resource
from ..reasons import Reason
from .base import (
    YES,
    Agent,
    Answer,
    Case,
    Guard,
    Inquiry,
    No,
    Unanswered,
    left_serving,
    loses_majority,
    output_of,
)

_STATE = "show status like 'wsrep_local_state_comment'"


class Galera(Agent):
    types = ("galera",)
    runs = "mysql, for whether each member is synced"
    promotes_all = True

    def guard(self, resource: Resource, taken: Sequence[Replica]) -> Guard | None:
        present = sum(bool(replica.site) for replica in resource.replicas)
        if not left_serving(resource, taken) and any(replica.host for replica in taken):
            if present >= max(len(resource.replicas), resource.promoted_max or 0):
                return None
            return Guard(
                Reason.MEMBER_MISSING,
                "After a full stop Galera waits for every member, and one is missing, so it would not come "
                "back. Bring that member back first.",
            )
        if loses_majority(resource, taken):
            return Guard(
                Reason.WOULD_LOSE_MAJORITY,
                f"That would leave {resource.id} without a majority of Galera's members. "
                "Restart one at a time, with all the others serving.",
            )
        return None

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        # This node's first: it needs no login, so it is checked even where the others cannot be.
        for replica in sorted(case.replicas, key=lambda replica: replica.host != case.local):
            socket = [f"--socket={path}" for path in [case.parameters.get("socket")] if path]
            where = socket if replica.host == case.local else [f"--host={replica.host}"]
            answer = yield from output_of("mysql", *where, "--connect-timeout=3", "-NBe", _STATE)
            name, _, state = answer.strip().partition("\t")
            if name != "wsrep_local_state_comment":
                raise Unanswered(f"mysql did not tell the state of {replica.host}")
            if state != "Synced":
                return No(f"the member on {replica.host} is {state[:40]}, not Synced")
        return YES
