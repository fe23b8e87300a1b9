"""An entry of the catalogue, and the pieces of XML that entries are made of."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from lab.cluster import image
from lab.cluster.node import LAB

ON_HOST = {"container-attribute-target": "host"}


@dataclass(frozen=True)
class Resource:
    name: str
    xml: str
    running: int  # How many instances run when it serves; containers around an agent are not counted.
    promoted: int = 0
    prepare: str = ""  # A shell script for every node, before it is created.
    finish: str = ""  # A shell script for one node, once it serves.
    ready: str = ""  # A shell script for one node, which fails while Pacemaker's word is not yet the truth.
    packages: tuple[str, ...] = ()  # What it needs that not every root filesystem has.


def pairs(owner: Element, kind: str, values: Mapping[str, object]) -> None:
    if values:
        prefix = f"{owner.attrib['id']}-{kind}"
        group = SubElement(owner, kind, id=prefix)
        for name, value in values.items():
            SubElement(group, "nvpair", id=f"{prefix}-{name}", name=name, value=str(value))


def primitive(
    name: str,
    agent: str,
    parameters: Mapping[str, object],
    *,
    promotable: bool = False,
    block: bool = False,
    timeout: int = 60,
    monitor: int = 10,
    meta: Mapping[str, object] | None = None,
) -> Element:
    """`agent` is an OCF provider and type, such as heartbeat:nginx, or a unit, such as systemd:nginx."""
    provider, kind = agent.split(":")
    standard = {"class": "systemd"} if provider == "systemd" else {"class": "ocf", "provider": provider}
    element = Element("primitive", {"id": name, **standard, "type": kind})
    pairs(element, "instance_attributes", parameters)
    pairs(element, "meta_attributes", meta or {})
    operations = SubElement(element, "operations")

    def operation(action: str, interval: int = 0, **more: str) -> Element:
        times = {"interval": f"{interval}s", "timeout": f"{timeout}s"}
        return SubElement(
            operations, "op", {"id": f"{name}-{action}-{interval}", "name": action, **times, **more}
        )

    operation("start")
    operation("stop")
    operation("monitor", monitor)
    if promotable:
        operation("monitor", monitor + 1, role="Promoted")
        operation("demote")
        promote = operation("promote")
        if block:
            promote.set("on-fail", "block")
    return element


def bundle(
    name: str,
    replicas: int,
    inner: Element | None = None,
    *,
    promoted: int = 0,
    mounts: Sequence[str] = (),
    command: str = "",
    meta: Mapping[str, object] | None = None,
) -> str:
    """Without `inner`, the containers run `command`, or else the test service."""
    element = Element("bundle", id=name)
    engine = SubElement(element, "podman", image=image.NAME, replicas=str(replicas), network="host")
    if promoted:
        engine.set("promoted-max", str(promoted))
    if inner is None:
        engine.set("run-command", command or f"/usr/local/bin/lab-service {name}")
        engine.set("options", "--user=root")
    else:
        engine.set("run-command", f"/usr/local/bin/lab-guest {name}")
        # Pacemaker Remote lingers for 10 s after SIGTERM, when the service inside has already stopped.
        engine.set("options", "--user=root --stop-signal=SIGKILL")
        # Bundles share the node's network, so each needs a port of its own.
        SubElement(element, "network", {"control-port": str(10000 + zlib.crc32(name.encode()) % 20000)})
    storage = SubElement(element, "storage")
    for number, path in enumerate([LAB, *mounts]):
        mapping = {"id": f"{name}-mount-{number}", "source-dir": path, "target-dir": path, "options": "rw"}
        SubElement(storage, "storage-mapping", mapping)
    pairs(element, "meta_attributes", meta or {})
    if inner is not None:
        element.append(inner)
    return tostring(element, "unicode")


def clone(name: str, inner: Element, meta: Mapping[str, object]) -> str:
    element = Element("clone", id=name)
    element.append(inner)
    pairs(element, "meta_attributes", meta)
    return tostring(element, "unicode")


def inner_name(name: str) -> str:
    """kv for kv-bundle, and other-service for other."""
    stem, _, suffix = name.rpartition("-")
    return stem if suffix in ("bundle", "clone", "group") else f"{name}-service"


def fresh_copy(folder: str) -> str:
    return f"rm -rf {folder} && cp -a /opt/base{folder} {folder}"
