"""The catalogue: a resource of each shape, sized to the cluster's nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element, tostring

from lab.cluster import databases, nginx, services, units
from lab.cluster.definitions import ON_HOST, Resource, bundle, clone, inner_name, pairs, primitive

SERVICE = "lab:Service"


def kv_bundle(name: str, nodes: Sequence[str]) -> Resource:
    inner = primitive(inner_name(name), SERVICE, {"journal_as": name}, promotable=True, meta=ON_HOST)
    return Resource(name, bundle(name, len(nodes), inner, promoted=1), len(nodes), 1)


def db_bundle(name: str, nodes: Sequence[str]) -> Resource:
    parameters = {"journal_as": name, "serves_when": "promoted"}
    inner = primitive(inner_name(name), SERVICE, parameters, promotable=True, block=True, meta=ON_HOST)
    return Resource(name, bundle(name, len(nodes), inner, promoted=len(nodes)), len(nodes), len(nodes))


def mq_bundle(name: str, nodes: Sequence[str]) -> Resource:
    inner = primitive(inner_name(name), SERVICE, {"journal_as": name})
    return Resource(name, bundle(name, len(nodes), inner), len(nodes))


def proxy_bundle(name: str, nodes: Sequence[str]) -> Resource:
    return Resource(name, bundle(name, len(nodes)), len(nodes))


def volume(name: str, nodes: Sequence[str]) -> Resource:
    return Resource(name, bundle(name, 1), 1)


def web_clone(name: str, nodes: Sequence[str]) -> Resource:
    inner = primitive(inner_name(name), SERVICE, {"journal_as": name})
    return Resource(name, clone(name, inner, {}), len(nodes))


def store_clone(name: str, nodes: Sequence[str]) -> Resource:
    inner = primitive(inner_name(name), SERVICE, {"journal_as": name}, promotable=True)
    return Resource(name, clone(name, inner, {"promotable": "true"}), len(nodes), 1)


def multi_clone(name: str, nodes: Sequence[str]) -> Resource:
    inner = primitive(
        inner_name(name), SERVICE, {"journal_as": name, "serves_when": "promoted"}, promotable=True
    )
    xml = clone(name, inner, {"promotable": "true", "promoted-max": len(nodes)})
    return Resource(name, xml, len(nodes), len(nodes))


def app_group(name: str, nodes: Sequence[str]) -> Resource:
    group = Element("group", id=name)
    group.extend(
        [primitive(f"{inner_name(name)}-{member}", SERVICE, {}) for member in ("fs", "ip", "server")]
    )
    return Resource(name, tostring(group, "unicode"), len(group))


def single(name: str, nodes: Sequence[str]) -> Resource:
    return Resource(name, tostring(primitive(name, SERVICE, {}), "unicode"), 1)


CATALOGUE: dict[str, Callable[[str, Sequence[str]], Resource]] = {
    "galera-bundle": services.galera_bundle,
    "redis-bundle": services.redis_bundle,
    "haproxy-bundle": services.haproxy_bundle,
    "rabbitmq-bundle": services.rabbitmq_bundle,
    "pgsql-clone": services.pgsql_clone,
    "pgsql-stock-clone": databases.pgsql_stock_clone,
    "mysql-clone": databases.mysql_clone,
    "mariadb-clone": databases.mariadb_clone,
    "ovn-clone": databases.ovn_clone,
    "nginx-group": nginx.nginx_group,
    "nginx-unit": units.nginx_unit,
    "apache-unit": units.apache_unit,
    "pgsql-unit": units.pgsql_unit,
    "haproxy-unit": units.haproxy_unit,
    "worker-unit": units.worker_unit,
    "kv-bundle": kv_bundle,
    "db-bundle": db_bundle,
    "mq-bundle": mq_bundle,
    "proxy-bundle": proxy_bundle,
    "volume": volume,
    "web-clone": web_clone,
    "store-clone": store_clone,
    "multi-clone": multi_clone,
    "app-group": app_group,
    "single": single,
}


def remote(node: str) -> Resource:
    """The connection to a Pacemaker Remote node."""
    return Resource(node, tostring(primitive(node, "pacemaker:remote", {"server": node}), "unicode"), 1)


def fence_device() -> Resource:
    device = Element("primitive", {"id": "fence", "class": "stonith", "type": "fence_lab"})
    pairs(device, "instance_attributes", {"pcmk_host_check": "none"})
    return Resource("fence", tostring(device, "unicode"), 1)
