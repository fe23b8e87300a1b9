"""What particular resource agents need. These modules name commands, and run none."""

from __future__ import annotations

from .base import Agent
from .drbd import Drbd
from .galera import Galera
from .no_rejoin import Hana, Pgsql
from .pgsqlms import Pgsqlms
from .rabbitmq import RabbitMq
from .redis import Redis

ORDINARY = Agent()
_KNOWN = (Drbd(), Galera(), Hana(), Pgsql(), Pgsqlms(), RabbitMq(), Redis())
_BY_TYPE = {name: agent for agent in _KNOWN for name in agent.types}


def of(agent: str) -> Agent:
    """By the last part of `class:provider:type`, since vendors ship one agent under several providers."""
    return _BY_TYPE.get(agent.rpartition(":")[2], ORDINARY) if agent.startswith("ocf:") else ORDINARY
