"""What particular resource agents need. These modules name commands, and run none."""

from __future__ import annotations

from functools import cache
from importlib import import_module

from ..model.snapshot import Resource
from .base import Agent

ORDINARY = Agent()
# By the last part of ocf:provider:type. A module is imported only for a cluster that has its agent.
KNOWN = {
    "ag": "mssql.AvailabilityGroup",
    "agv2": "mssql.AvailabilityGroup",
    "db2": "db2.Db2",
    "drbd": "drbd.Drbd",
    "galera": "galera.Galera",
    "mariadb": "mysql.MariaDb",
    "mysql": "mysql.MySql",
    "nfs-kernel-server": "nfs.NfsServer",
    "nfs-server": "nfs.NfsServer",
    "nfsserver": "nfs.NfsServer",
    "ovndb-servers": "ovn.Ovn",
    "pgsql": "postgres.Pgsql",
    "pgsqlms": "postgres.Pgsqlms",
    "podman-etcd": "etcd.PodmanEtcd",
    "rabbitmq-cluster": "rabbitmq.RabbitMq",
    "redis": "redis.Redis",
    "SAPHana": "hana.Hana",
    "SAPHanaController": "hana.Hana",
    "SAPInstance": "sap_instance.SapInstance",
}

_KNOWN_KINDS = ("ocf:", "systemd:nfs-", "service:nfs-")


@cache
def of(agent: str) -> Agent:
    """Return the module for `class:provider:type`. Vendors ship one agent under several providers."""
    known = KNOWN.get(agent.rpartition(":")[2]) if agent.startswith(_KNOWN_KINDS) else None
    if known is None:
        return ORDINARY
    module, name = known.split(".")
    found: Agent = getattr(import_module(f".{module}", __name__), name)()
    return found


def for_resource(resource: Resource) -> Agent:
    """Return the module that applies to a resource."""
    agent = of(resource.agent)
    if agent.only_if_promotable and resource.mode != "promotable":
        return ORDINARY
    return agent
