"""What particular agents cannot stand. `--force` overrides the refusals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from ..formats.values import PROMOTED

if TYPE_CHECKING:
    from ..model.snapshot import Replica, Resource
    from ..options import Options

    Test = Callable[[Resource, Options, list[Replica]], bool]


class Guard(NamedTuple):
    agent: str  # the start of the agent's name
    applies: Test  # given the replicas that are to restart
    reason: str | None  # None: only a warning
    message: str


def _full_stop_with_member_missing(resource: Resource, options: Options, _: list[Replica]) -> bool:
    return options.strategy == "all-at-once" and not all(replica.site for replica in resource.replicas)


def _budget_loses_majority(resource: Resource, options: Options, _: list[Replica]) -> bool:
    budget = options.max_unavailable if options.strategy == "rolling" else 0
    return budget > 1 and 2 * budget >= len(resource.replicas)


def _full_stop(_: Resource, options: Options, __: list[Replica]) -> bool:
    return options.strategy == "all-at-once"


def _rolls_unchecked(resource: Resource, options: Options, _: list[Replica]) -> bool:
    return options.strategy == "rolling" and not options.health and not resource.single


def _stops_primary(resource: Resource, _: Options, replicas: list[Replica]) -> bool:
    return not resource.single and any(replica.role == PROMOTED for replica in replicas)


_GALERA = "ocf:heartbeat:galera"
_RABBITMQ = "ocf:heartbeat:rabbitmq-cluster"
_HANA = (
    "SAP HANA's old primary rejoins only with AUTOMATED_REGISTER=true, and otherwise stays down. "
    "Leave it out with --primary skip."
)
_GUARDS = (
    Guard(
        _GALERA,
        _full_stop_with_member_missing,
        "member-missing",
        "After a full stop Galera waits for every member, and one is missing, so it would not come back. "
        "Bring that member back first.",
    ),
    Guard(
        _GALERA,
        _budget_loses_majority,
        "would-lose-majority",
        "That --max-unavailable would leave Galera without a majority of its members.",
    ),
    Guard(_RABBITMQ, _full_stop, None, "RabbitMQ loses its queued messages when all replicas stop."),
    Guard(
        _RABBITMQ, _rolls_unchecked, None, "RabbitMQ starts before its queues are in sync; see --health-cmd."
    ),
    Guard(
        "ocf:heartbeat:pgsql",
        _stops_primary,
        "primary-would-not-rejoin",
        "Stopping the pgsql primary beside a live standby leaves a lock file that blocks its next start. "
        "Leave it out with --primary skip.",
    ),
    Guard("ocf:heartbeat:SAPHana", _stops_primary, "primary-would-not-rejoin", _HANA),
    Guard("ocf:suse:SAPHana", _stops_primary, "primary-would-not-rejoin", _HANA),
)


def triggered(resource: Resource, options: Options, replicas: list[Replica]) -> Iterator[Guard]:
    return (g for g in _GUARDS if _is_for(g, resource.agent) and g.applies(resource, options, replicas))


def known(agent: str) -> bool:
    return any(_is_for(guard, agent) for guard in _GUARDS)


def promotes_all(agent: str) -> bool:
    """Its service runs only while promoted, and after a full stop it waits for every member."""
    return agent == _GALERA


def _is_for(guard: Guard, agent: str) -> bool:
    # SAPHanaController is a SAPHana; pgsqlms is no pgsql.
    return agent == guard.agent or (agent.startswith(guard.agent) and agent[len(guard.agent)].isupper())
