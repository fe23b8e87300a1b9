"""The real services that have a client, as the demo and the benchmark see them."""

from __future__ import annotations

from dataclasses import dataclass

from lab.clients import AmqpClient, Client, HttpClient, MySqlClient, OvsdbClient, RedisClient, SqlClient
from lab.cluster import Cluster


@dataclass(frozen=True)
class Subject:
    resource: str
    client: type[Client]
    program: str

    def processes(self, cluster: Cluster) -> dict[str, str]:
        """Each node's server, by its process id: a restart changes that, and a reload does not."""
        find = ("pgrep", "--oldest", "--exact", self.program)
        return {node: cluster.run(node, *find, check=False).stdout.strip() for node in cluster.nodes}

    def not_restarted(self, cluster: Cluster, before: dict[str, str]) -> list[str]:
        return [node for node, process in self.processes(cluster).items() if process in ("", before[node])]


SUBJECTS = {
    "haproxy": Subject("haproxy-bundle", HttpClient, "haproxy"),
    "rabbitmq": Subject("rabbitmq-bundle", AmqpClient, "beam.smp"),
    "postgres": Subject("pgsql-clone", SqlClient, "postgres"),
    "redis": Subject("redis-bundle", RedisClient, "redis-server"),
    "mysql": Subject("mysql-clone", MySqlClient, "mariadbd"),
    "mariadb": Subject("mariadb-clone", MySqlClient, "mariadbd"),
    "ovn": Subject("ovn-clone", OvsdbClient, "ovsdb-server"),
}
