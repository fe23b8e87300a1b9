"""The catalogue: a resource of each shape, sized to the cluster's nodes."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from lab.cluster import image
from lab.cluster.node import LAB


@dataclass(frozen=True)
class Resource:
    name: str
    xml: str
    running: int  # How many instances run when it serves; containers around an agent are not counted.
    promoted: int = 0
    prepare: str = ""  # A shell script for every node, before it is created.
    finish: str = ""  # A shell script for one node, once it serves.


def _pairs(owner: Element, kind: str, values: Mapping[str, object]) -> None:
    if values:
        prefix = f"{owner.attrib['id']}-{kind}"
        group = SubElement(owner, kind, id=prefix)
        for name, value in values.items():
            SubElement(group, "nvpair", id=f"{prefix}-{name}", name=name, value=str(value))


def _primitive(
    name: str,
    agent: str,
    parameters: Mapping[str, object],
    *,
    promotable: bool = False,
    block: bool = False,
    timeout: int = 60,
    meta: Mapping[str, object] | None = None,
) -> Element:
    provider, kind = agent.split(":")
    primitive = Element("primitive", {"id": name, "class": "ocf", "provider": provider, "type": kind})
    _pairs(primitive, "instance_attributes", parameters)
    _pairs(primitive, "meta_attributes", meta or {})
    operations = SubElement(primitive, "operations")

    def operation(action: str, interval: int = 0, **more: str) -> Element:
        times = {"interval": f"{interval}s", "timeout": f"{timeout}s"}
        return SubElement(
            operations, "op", {"id": f"{name}-{action}-{interval}", "name": action, **times, **more}
        )

    operation("start")
    operation("stop")
    operation("monitor", 10)
    if promotable:
        operation("monitor", 11, role="Promoted")
        operation("demote")
        promote = operation("promote")
        if block:
            promote.set("on-fail", "block")
    return primitive


def _bundle(
    name: str, replicas: int, inner: Element | None = None, *, promoted: int = 0, mounts: Sequence[str] = ()
) -> str:
    bundle = Element("bundle", id=name)
    engine = SubElement(bundle, "podman", image=image.NAME, replicas=str(replicas), network="host")
    if promoted:
        engine.set("promoted-max", str(promoted))
    if inner is None:
        engine.set("run-command", f"/usr/local/bin/lab-service {name}")
        engine.set("options", "--user=root")
    else:
        engine.set("run-command", f"/usr/local/bin/lab-guest {name}")
        # Pacemaker Remote lingers for 10 s after SIGTERM, when the service inside has already stopped.
        engine.set("options", "--user=root --stop-signal=SIGKILL")
        # Bundles share the node's network, so each needs a port of its own.
        SubElement(bundle, "network", {"control-port": str(10000 + zlib.crc32(name.encode()) % 20000)})
    storage = SubElement(bundle, "storage")
    for number, path in enumerate([LAB, *mounts]):
        mapping = {"id": f"{name}-mount-{number}", "source-dir": path, "target-dir": path, "options": "rw"}
        SubElement(storage, "storage-mapping", mapping)
    if inner is not None:
        bundle.append(inner)
    return tostring(bundle, "unicode")


def _clone(name: str, inner: Element, meta: Mapping[str, object]) -> str:
    clone = Element("clone", id=name)
    clone.append(inner)
    _pairs(clone, "meta_attributes", meta)
    return tostring(clone, "unicode")


def _inner(name: str) -> str:
    """kv for kv-bundle, and other-service for other."""
    stem, _, suffix = name.rpartition("-")
    return stem if suffix in ("bundle", "clone", "group") else f"{name}-service"


SERVICE = "lab:Service"
ON_HOST = {"container-attribute-target": "host"}


def _fresh(folder: str) -> str:
    return f"rm -rf {folder} && cp -a /opt/base{folder} {folder}"


def galera_bundle(name: str, nodes: Sequence[str]) -> Resource:
    parameters = {
        "config": "/etc/galera/my.cnf",
        "log": "/var/lib/mysql/mysqld.log",
        "enable_creation": "true",
        "wsrep_cluster_address": "gcomm://" + ",".join(nodes),
        "cluster_host_map": ";".join(f"{node}:{node}" for node in nodes),
    }
    meta = {**ON_HOST, "ordered": "true"}
    inner = _primitive(
        _inner(name), "heartbeat:galera", parameters, promotable=True, block=True, timeout=300, meta=meta
    )
    xml = _bundle(name, len(nodes), inner, promoted=len(nodes), mounts=["/var/lib/mysql", "/etc/galera"])
    for_observer = (
        "create database lab; create table lab.writes (id bigint auto_increment primary key, node text);"
        "create user observer; grant all on lab.* to observer"
    )
    finish = f'podman exec "$(podman ps --quiet --filter name={name}-podman)" mariadb -e "{for_observer}"'
    return Resource(name, xml, len(nodes), len(nodes), _fresh("/var/lib/mysql"), finish)


def redis_bundle(name: str, nodes: Sequence[str]) -> Resource:
    parameters = {"config": "/etc/redis-lab/redis.conf", "wait_last_known_master": "true"}
    meta = {**ON_HOST, "notify": "true", "ordered": "true", "interleave": "true"}
    inner = _primitive(_inner(name), "heartbeat:redis", parameters, promotable=True, timeout=120, meta=meta)
    xml = _bundle(name, len(nodes), inner, promoted=1, mounts=["/var/lib/redis", "/etc/redis-lab"])
    return Resource(name, xml, len(nodes), 1, _fresh("/var/lib/redis"))


def kv_bundle(name: str, nodes: Sequence[str]) -> Resource:
    inner = _primitive(_inner(name), SERVICE, {"journal_as": name}, promotable=True, meta=ON_HOST)
    return Resource(name, _bundle(name, len(nodes), inner, promoted=1), len(nodes), 1)


def db_bundle(name: str, nodes: Sequence[str]) -> Resource:
    parameters = {"journal_as": name, "serves_when": "promoted"}
    inner = _primitive(_inner(name), SERVICE, parameters, promotable=True, block=True, meta=ON_HOST)
    return Resource(name, _bundle(name, len(nodes), inner, promoted=len(nodes)), len(nodes), len(nodes))


def mq_bundle(name: str, nodes: Sequence[str]) -> Resource:
    inner = _primitive(_inner(name), SERVICE, {"journal_as": name})
    return Resource(name, _bundle(name, len(nodes), inner), len(nodes))


def proxy_bundle(name: str, nodes: Sequence[str]) -> Resource:
    return Resource(name, _bundle(name, len(nodes)), len(nodes))


def volume(name: str, nodes: Sequence[str]) -> Resource:
    return Resource(name, _bundle(name, 1), 1)


def web_clone(name: str, nodes: Sequence[str]) -> Resource:
    inner = _primitive(_inner(name), SERVICE, {"journal_as": name})
    return Resource(name, _clone(name, inner, {}), len(nodes))


def store_clone(name: str, nodes: Sequence[str]) -> Resource:
    inner = _primitive(_inner(name), SERVICE, {"journal_as": name}, promotable=True)
    return Resource(name, _clone(name, inner, {"promotable": "true"}), len(nodes), 1)


def multi_clone(name: str, nodes: Sequence[str]) -> Resource:
    inner = _primitive(
        _inner(name), SERVICE, {"journal_as": name, "serves_when": "promoted"}, promotable=True
    )
    xml = _clone(name, inner, {"promotable": "true", "promoted-max": len(nodes)})
    return Resource(name, xml, len(nodes), len(nodes))


def app_group(name: str, nodes: Sequence[str]) -> Resource:
    group = Element("group", id=name)
    group.extend([_primitive(f"{_inner(name)}-{member}", SERVICE, {}) for member in ("fs", "ip", "server")])
    return Resource(name, tostring(group, "unicode"), len(group))


def single(name: str, nodes: Sequence[str]) -> Resource:
    return Resource(name, tostring(_primitive(name, SERVICE, {}), "unicode"), 1)


CATALOGUE: dict[str, Callable[[str, Sequence[str]], Resource]] = {
    "galera-bundle": galera_bundle,
    "redis-bundle": redis_bundle,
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
    return Resource(node, tostring(_primitive(node, "pacemaker:remote", {"server": node}), "unicode"), 1)


def fence_device() -> Resource:
    device = Element("primitive", {"id": "fence", "class": "stonith", "type": "fence_lab"})
    _pairs(device, "instance_attributes", {"pcmk_host_check": "none"})
    return Resource("fence", tostring(device, "unicode"), 1)
