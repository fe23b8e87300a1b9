"""crm_mon's XML, from 1.1 to 3.0, as frozen values in today's spelling."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from . import Element, values

if TYPE_CHECKING:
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
    has_failed_into_standby: bool = False  # by on-fail=standby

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
        """Whether the part is a container, connection or address that Pacemaker made for a bundle."""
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
    transition: str = ""  # the transition key, which only the CIB has

    def concerns(self, part: Part) -> bool:
        """Whether this is a failure of that part. In an anonymous clone, either may lack the number."""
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
    """Return a resource's id without its instance number."""
    return name.partition(":")[0]


def parse(root: Element, configured: Mapping[str, Configured] | None = None) -> Status:
    """Return the status that crm_mon's XML shows. `configured` are the CIB's top-level resources."""
    dc = root.find("summary/current_dc")
    options = root.find("summary/cluster_options")
    listed = [_listed(element) for element in root.iterfind("resources/*") if element.tag != "node"]
    known = {part.name for resource in listed for part in resource.parts}
    loose = [part for part in map(_part, root.iterfind("nodes/node/resource")) if part.name not in known]
    if loose:
        listed = _in_cib_order(listed + _regrouped(loose, configured or {}), configured or {})
    return Status(
        dc=dc.get("name", "") if dc is not None and _flag(dc, "present") else None,
        quorum=dc is not None and _flag(dc, "with_quorum"),
        options={} if options is None else dict(options.items()),
        nodes={node.name: node for node in map(_node, root.iterfind("nodes/node"))},
        resources=tuple(resource for resource in listed if resource.instances),
        failures=tuple(_failures(root)),
        bans=tuple(map(_ban, root.iterfind("bans/ban"))),
        guessed=bool(loose) and configured is None,
    )


def _in_cib_order(listed: list[Listed], configured: Mapping[str, Configured]) -> list[Listed]:
    positions = {name: position for position, name in enumerate(configured)}
    return sorted(listed, key=lambda resource: positions.get(resource.id, len(positions)))


def _ban(element: Element) -> Ban:
    return Ban(
        id=element.get("id", ""),
        resource=element.get("resource", ""),
        node=element.get("node", ""),
        promoted_only=_flag(element, "promoted-only") or _flag(element, "master_only"),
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
        has_failed_into_standby=_flag(element, "standby_onfail"),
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
    """Yield each failed action, and each fail count that bars a node though its action is not listed."""
    exhausted = {
        (base_name(entry.get("id", "")), node.get("name", "")): entry.get("id", "")
        for node in root.iterfind("node_history/node")
        for entry in node
        if 0 < values.score(entry.get("migration-threshold")) <= values.score(entry.get("fail-count"))
    }
    unexplained = dict(exhausted)
    for failure in root.iterfind("failures/failure"):
        resource = _OPERATION.sub("", failure.get("op_key") or failure.get("id", ""))
        node = failure.get("node", "")
        unexplained.pop((base_name(resource), node), None)
        yield Failure(
            resource=resource,
            node=node,
            operation=failure.get("task", "action"),
            cause=_cause(failure),
            key=f"{resource} {node} {failure.get('call')}",
            fatal=(base_name(resource), node) in exhausted,
        )
    for (_, node), resource in unexplained.items():
        cause = "its fail count has reached migration-threshold, and Pacemaker no longer says why"
        yield Failure(resource, node, UNNAMED, cause, f"{resource} {node}", fatal=True)


def _cause(failure: Element) -> str:
    """Return the agent's own words, or else its exit status, or else why the action did not complete."""
    if reason := _exit_reason(failure.get("exitreason", "")):
        return reason
    status = failure.get("status", "complete")
    return failure.get("exitstatus", "") if status.lower() in ("complete", "done") else status


def _exit_reason(text: str) -> str:
    """Return the text unescaped. crm_mon escapes it twice, and some versions spell bytes in octal."""
    text = re.sub("|".join(_ENTITIES), lambda match: _ENTITIES[match[0]], text)
    raw = _OCTAL.sub(lambda match: bytes([int(match[1], 8) & 0xFF]), text.encode())
    return "" if text == "none" else raw.decode(errors="replace")


def _regrouped(parts: list[Part], configured: Mapping[str, Configured]) -> list[Listed]:
    """Return the top-level resources of these primitives. Output that is grouped by node omits parents."""
    in_bundles, others = _split_off_bundles(parts)
    owners = {inner.id: top for top in configured.values() for inner in top.walk()}
    by_resource: dict[str, dict[tuple[str, ...], list[Part]]] = {}
    for part in others:
        name = owners[part.name].id if part.name in owners else part.name
        by_resource.setdefault(name, {}).setdefault(part.nodes, []).append(part)
    resources = [
        Listed(name, "bundle", False, tuple(tuple(replicas[number]) for number in sorted(replicas)))
        for name, replicas in in_bundles.items()
    ]
    resources += [
        _parent(name, tuple(map(tuple, by_node.values())), configured.get(name))
        for name, by_node in by_resource.items()
    ]
    positions = {part: position for position, part in enumerate(parts)}
    return sorted(resources, key=lambda resource: min(positions[part] for part in resource.parts))


def _split_off_bundles(parts: list[Part]) -> tuple[dict[str, dict[int, list[Part]]], list[Part]]:
    """Return the parts of each bundle by the number of their replica, and the parts that are in none."""
    containers = [(part, match) for part in parts if (match := CONTAINER.fullmatch(part.id))]
    by_guest = {f"{match[1]}-{match[3]}": match for _, match in containers}
    by_host = {(match[1], part.nodes): match for part, match in containers}
    in_bundles: dict[str, dict[int, list[Part]]] = {}
    others = []
    for part in parts:
        container = CONTAINER.fullmatch(part.id) or by_guest.get(part.id) or by_guest.get("".join(part.nodes))
        if not container and (address := _ADDRESS.fullmatch(part.id)):
            container = by_host.get((address[1], part.nodes))
        if container:
            in_bundles.setdefault(container[1], {}).setdefault(int(container[3]), []).append(part)
        else:
            others.append(part)
    return in_bundles, others


def _parent(name: str, instances: tuple[tuple[Part, ...], ...], configured: Configured | None) -> Listed:
    """Return the resource that these instances make up. Without the CIB, its kind is a guess."""
    has_roles = instances[0][0].role in (values.PROMOTED, values.UNPROMOTED)
    if configured is None:
        return Listed(name, "clone" if has_roles or len(instances) > 1 else "primitive", has_roles, instances)
    group = next((child.id for child in configured.children if child.children), None)
    return Listed(name, configured.tag, has_roles and configured.tag == "clone", instances, group)
