"""crm_mon's XML, from 1.1 to 3.0, as frozen values in today's spelling."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from . import values

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

    from .configured import Configured

CONTAINER = re.compile(r"(.+)-(podman|docker|rkt)-([0-9]+)")
UNNAMED = "an operation"  # in a failure whose action crm_mon does not list
_ADDRESS = re.compile(r"(.+)-ip-[0-9a-fA-F._]+")
_OPERATION = re.compile(r"_(migrate_to|migrate_from|[a-z-]+)_[0-9]+$")
_OCTAL = re.compile(rb"\\(37777777[67][0-7]{2}|[23][0-7]{2})")  # the long form where char is signed
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&amp;": "&"}
# What crm_mon calls an instance while this operation is under way.
DURING = {
    "start": "Starting",
    "stop": "Stopping",
    "promote": "Promoting",
    "demote": "Demoting",
    "migrate_to": "Migrating",
    "migrate_from": "Migrating",
}
_IN_FLIGHT = frozenset(DURING.values())


class Node(NamedTuple):
    name: str
    remote: bool
    container: str | None  # for a guest, the resource that it runs in
    state: str  # online, standby, shutting down, pending, offline or unclean
    maintenance: bool

    @property
    def available(self) -> bool:
        return self.state == "online"

    @property
    def is_bundles_guest(self) -> bool:
        return CONTAINER.fullmatch(self.container or "") is not None

    @property
    def condition(self) -> str:
        return "in standby" if self.state == "standby" else self.state


class Part(NamedTuple):
    """One instance of a primitive."""

    id: str
    agent: str
    role: str
    nodes: tuple[str, ...]
    target_role: str | None
    managed: bool
    blocked: bool
    failed: bool
    orphaned: bool
    maintenance: bool = False  # shown since 2.1.6

    @property
    def name(self) -> str:
        return base_name(self.id)

    @property
    def busy(self) -> bool:
        return self.role in _IN_FLIGHT


class Listed(NamedTuple):
    """A top-level resource."""

    id: str
    tag: str
    promotable: bool
    instances: tuple[tuple[Part, ...], ...]
    group: str | None = None  # the id of a clone's group

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(part for instance in self.instances for part in instance)

    @property
    def services(self) -> list[Part]:
        return [part for part in self.parts if not self.is_plumbing(part)]

    def is_plumbing(self, part: Part) -> bool:
        """A container, connection or address that Pacemaker made for a bundle."""
        if self.tag != "bundle" or not part.id.startswith(f"{self.id}-"):
            return False
        rest = part.id[len(self.id) + 1 :]
        return rest.isdigit() or rest.startswith("ip-") or bool(CONTAINER.fullmatch(part.id))


class Failure(NamedTuple):
    resource: str
    node: str
    operation: str
    cause: str
    key: str  # tells this failure from an earlier one of the same kind
    fatal: bool  # Pacemaker will not try again on that node

    def concerns(self, part: Part) -> bool:
        """Of an anonymous clone, either may lack the instance number."""
        return self.resource in (part.id, part.name) or base_name(self.resource) == part.id


class Ban(NamedTuple):
    id: str
    resource: str
    node: str
    promoted_only: bool


@dataclass(frozen=True)
class Status:
    dc: str | None
    quorum: bool
    options: Mapping[str, str]
    nodes: Mapping[str, Node]
    resources: tuple[Listed, ...]
    failures: tuple[Failure, ...]
    bans: tuple[Ban, ...]
    guessed: bool  # some clones and groups could not be named


def base_name(name: str) -> str:
    """A resource's id without its instance number."""
    return name.partition(":")[0]


def parse(root: Element, configured: Mapping[str, Configured] | None = None) -> Status:
    dc = root.find("summary/current_dc")
    present = dc is not None and _flag(dc, "present")
    options = root.find("summary/cluster_options")
    listed = [_listed(each) for each in root.iterfind("resources/*") if each.tag != "node"]
    known = {part.name for each in listed for instance in each.instances for part in instance}
    loose = [part for part in map(_part, root.iterfind("nodes/node/resource")) if part.name not in known]
    if loose:
        listed += _regrouped(loose, configured or {})
        rank = {name: position for position, name in enumerate(configured or ())}
        listed.sort(key=lambda each: rank.get(each.id, len(rank)))
    return Status(
        dc=dc.get("name", "") if dc is not None and present else None,
        quorum=dc is not None and _flag(dc, "with_quorum"),
        options={} if options is None else dict(options.items()),
        nodes={node.name: node for node in map(_node, root.iterfind("nodes/node"))},
        resources=tuple(each for each in listed if each.instances),
        failures=tuple(_failures(root)),
        bans=tuple(
            Ban(
                ban.get("id", ""),
                ban.get("resource", ""),
                ban.get("node", ""),
                promoted_only=_flag(ban, "promoted-only") or _flag(ban, "master_only"),
            )
            for ban in root.iterfind("bans/ban")
        ),
        guessed=bool(loose) and configured is None,
    )


def _flag(element: Element, name: str) -> bool:
    return element.get(name) == "true"


def _node(element: Element) -> Node:
    states = {
        "unclean": _flag(element, "unclean"),
        "pending": _flag(element, "pending"),
        "offline": not _flag(element, "online"),
        "shutting down": _flag(element, "shutdown"),
        "standby": _flag(element, "standby") or _flag(element, "standby_onfail"),
    }
    return Node(
        name=element.get("name", ""),
        remote=element.get("type") == "remote",
        container=element.get("id_as_resource") or element.get("container_id"),
        state=next((state for state, applies in states.items() if applies), "online"),
        maintenance=_flag(element, "maintenance"),
    )


def _part(element: Element) -> Part:
    role = element.get("role", values.STOPPED)
    pending = element.get("pending", "")
    return Part(
        id=element.get("id", ""),
        agent=element.get("resource_agent", "").replace("::", ":"),
        role=pending if pending in _IN_FLIGHT else values.role(role) or role,
        nodes=tuple(node.get("name", "") for node in element.iterchildren("node")),
        target_role=values.role(element.get("target_role")),
        managed=element.get("managed") != "false" and not _flag(element, "maintenance"),
        blocked=_flag(element, "blocked"),
        failed=_flag(element, "failed") and not _flag(element, "failure_ignored"),
        orphaned=_flag(element, "orphaned") or _flag(element, "removed"),
        maintenance=_flag(element, "maintenance"),
    )


def _listed(element: Element) -> Listed:
    tag = "primitive" if element.tag == "resource" else str(element.tag)
    holders = list(element) if tag in ("clone", "bundle") else [element]
    instances = (tuple(map(_part, holder.iter("resource"))) for holder in holders)
    group = element.find("group")
    return Listed(
        id=element.get("id", ""),
        tag=tag if tag in ("primitive", "clone", "bundle") else "group",
        promotable=_flag(element, "multi_state"),
        instances=tuple(filter(None, instances)),
        group=None if group is None else base_name(group.get("id", "")),
    )


def _failures(root: Element) -> Iterable[Failure]:
    exhausted = {
        (base_name(entry.get("id", "")), node.get("name", "")): entry.get("id", "")
        for node in root.iterfind("node_history/node")
        for entry in node
        if 0 < values.score(entry.get("migration-threshold")) <= values.score(entry.get("fail-count"))
    }
    unexplained = dict(exhausted)
    for each in root.iterfind("failures/failure"):
        resource = _OPERATION.sub("", each.get("op_key") or each.get("id", ""))
        node, status = each.get("node", ""), each.get("status", "complete")
        unexplained.pop((base_name(resource), node), None)
        yield Failure(
            resource=resource,
            node=node,
            operation=each.get("task", "action"),
            cause=_exit_reason(each.get("exitreason", ""))
            or (each.get("exitstatus", "") if status.lower() in ("complete", "done") else status),
            key=f"{resource} {node} {each.get('call')}",
            fatal=(base_name(resource), node) in exhausted,
        )
    for (_, node), resource in unexplained.items():
        cause = "its fail count has reached migration-threshold, and Pacemaker no longer says why"
        yield Failure(resource, node, UNNAMED, cause, f"{resource} {node}", fatal=True)


def _exit_reason(text: str) -> str:
    """crm_mon escapes it twice, and some versions spell the bytes beyond ASCII in octal."""
    text = re.sub("|".join(_ENTITIES), lambda match: _ENTITIES[match[0]], text)
    raw = _OCTAL.sub(lambda match: bytes([int(match[1], 8) & 0xFF]), text.encode())
    return "" if text == "none" else raw.decode(errors="replace")


def _regrouped(parts: list[Part], configured: Mapping[str, Configured]) -> list[Listed]:
    """Output grouped by node lists running primitives without their parents. Put those back."""
    owners = {each.id: top for top in configured.values() for each in top.walk()}
    guests = {f"{match[1]}-{match[3]}": match for part in parts if (match := CONTAINER.fullmatch(part.id))}
    on_host = {
        (match[1], part.nodes): match for part in parts if (match := CONTAINER.fullmatch(part.id))
    }  # fmt: skip
    tags: dict[str, str] = {}
    found: dict[str, dict[object, list[Part]]] = {}
    for part in parts:
        address = _ADDRESS.fullmatch(part.id)
        container = (
            CONTAINER.fullmatch(part.id)
            or guests.get(part.id)
            or guests.get("".join(part.nodes))
            or (address and on_host.get((address[1], part.nodes)))
        )
        top = owners.get(part.name)
        name = container[1] if container else top.id if top else part.name
        tags[name] = "bundle" if container else top.tag if top else ""
        found.setdefault(name, {}).setdefault(int(container[3]) if container else part.nodes, []).append(part)
    result = []
    for name, by_place in found.items():
        places = sorted(by_place, key=str) if tags[name] == "bundle" else by_place
        instances = tuple(tuple(by_place[place]) for place in places)
        promotable = instances[0][0].role in (values.PROMOTED, values.UNPROMOTED)
        tag = tags[name] or ("clone" if promotable or len(instances) > 1 else "primitive")
        group = (
            next((e.id for e in configured[name].children if e.children), None) if name in owners else None
        )
        result.append(Listed(name, tag, promotable and tag == "clone", instances, group))
    return result
