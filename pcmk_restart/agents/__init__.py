"""What particular resource agents need. These modules name commands, and run none."""

from __future__ import annotations

from ..model.snapshot import Resource
from .base import Agent
from .db2 import Db2
from .drbd import Drbd
from .etcd import PodmanEtcd
from .galera import Galera
from .hana import Hana
from .mssql import AvailabilityGroup
from .mysql import MariaDb, MySql
from .ovn import Ovn
from .postgres import Pgsql, Pgsqlms
from .rabbitmq import RabbitMq
from .redis import Redis
from .sap_instance import SapInstance

ORDINARY = Agent()
KNOWN = (
    AvailabilityGroup(),
    Db2(),
    Drbd(),
    Galera(),
    Hana(),
    MariaDb(),
    MySql(),
    Ovn(),
    Pgsql(),
    Pgsqlms(),
    PodmanEtcd(),
    RabbitMq(),
    Redis(),
    SapInstance(),
)
_BY_TYPE = {name: agent for agent in KNOWN for name in agent.types}


def of(agent: str) -> Agent:
    """Return the module for `class:provider:type`. Vendors ship one agent under several providers."""
    if not agent.startswith("ocf:"):
        return ORDINARY
    return _BY_TYPE.get(agent.rpartition(":")[2], ORDINARY)


def for_resource(resource: Resource) -> Agent:
    """Return the module that applies to a resource."""
    agent = of(resource.agent)
    if agent.only_if_promotable and resource.mode != "promotable":
        return ORDINARY
    return agent
