"""Clients outside every node, which judge the real services. Each observes the body of a `with`."""

from lab.clients.amqp import AmqpClient
from lab.clients.galera import GaleraClient
from lab.clients.http import HttpClient
from lab.clients.load import Client, Report
from lab.clients.mysql import MySqlClient
from lab.clients.ovsdb import OvsdbClient
from lab.clients.redis import RedisClient
from lab.clients.sql import SqlClient

__all__ = [
    "AmqpClient",
    "Client",
    "GaleraClient",
    "HttpClient",
    "MySqlClient",
    "OvsdbClient",
    "RedisClient",
    "Report",
    "SqlClient",
]
