"""From the names that an operator types to resources, replicas and nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..errors import InputError
from ..formats import constraints
from ..formats.crm_mon import base_name
from ..reasons import Reason
from .snapshot import Resource, Snapshot


class Target(NamedTuple):
    resource: str
    host: str | None = None  # the name was one replica's, and it is here
    member: str | None = None  # the name was that of a group's member, other than the first


def target(snapshot: Snapshot, name: str) -> Target:
    if name in snapshot.resources:
        return Target(name)
    resource = owner(snapshot, name)
    base = base_name(name)
    member = base if base in resource.members[1:] and not resource.is_bundle else None
    if name == base and (name in resource.members or name == resource.group):
        return Target(resource.id, member=member)
    return Target(resource.id, _host_of_replica(resource, name), member)


def untagged(snapshot: Snapshot, names: Iterable[str]) -> list[str]:
    """With each tag replaced by the resources in it."""
    tags = constraints.tags(snapshot.cib.root) if snapshot.cib else {}
    members = {name: [each for each in refs if each in snapshot.owners] for name, refs in tags.items()}
    return [each for name in names for each in members.get(name) or [name]]


def owner(snapshot: Snapshot, name: str) -> Resource:
    top = name if name in snapshot.resources else snapshot.owners.get(base_name(name))
    if top is None:
        raise _unknown("resource", name, snapshot.owners, snapshot.resources)
    return snapshot.resources[top]


def node(snapshot: Snapshot, name: str) -> str:
    """Exact first; otherwise the one node that differs only in case, or else only in its domain."""
    if name in snapshot.guests:
        raise InputError(
            Reason.UNKNOWN_NODE, f"{name} is a bundle's guest. Give it as the resource, or name its host."
        )
    hosts = [each for each in snapshot.nodes if each not in snapshot.guests]
    wanted = name.lower().rstrip(".")
    for matches in (
        [host for host in hosts if host == name],
        [host for host in hosts if host.lower() == wanted],
        [
            host
            for host in hosts
            if _is_short_for(host.lower(), wanted) or _is_short_for(wanted, host.lower())
        ],
    ):
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                Reason.AMBIGUOUS_NAME, f"{name} could be {' or '.join(matches)}. Give the exact name."
            )
    raise _unknown("node", name, (), hosts)


def _is_short_for(short: str, full: str) -> bool:
    return full.startswith(f"{short}.") and not full.replace(".", "").isdigit()


def _host_of_replica(resource: Resource, name: str) -> str:
    number = name.partition(":")[2]
    matches = [r for r in resource.replicas if name in (r.guest, *r.units)]
    if not matches and resource.is_bundle and number:
        matches = [r for r in resource.replicas if (r.container or "").endswith(f"-{number}")]
    elif not matches and resource.is_bundle:  # a replica's address
        hosts = [node for part in resource.parts if part.id == name for node in part.nodes]
        matches = resource.on(hosts) if hosts else []
    elif not matches and number.isdecimal() and len(number) < 9:
        # crm_mon prints no numbers for an anonymous clone, but lists its instances in their order.
        instances = [part for part in resource.parts if part.name == resource.members[0]]
        hosts = [node for part in instances[int(number) :][:1] for node in part.nodes]
        matches = resource.on(hosts) if hosts else []
    if not matches or not matches[0].site:
        raise InputError(
            Reason.UNKNOWN_RESOURCE,
            f"No replica {name} runs anywhere. See: pcmk-restart status {resource.id}",
        )
    if len(resource.on([matches[0].site])) > 1:
        raise InputError(
            Reason.AMBIGUOUS_NAME,
            f"{name} shares {matches[0].site} with other replicas, and they can only restart together. "
            f"To do that, name {resource.id} with --node {matches[0].site}",
        )
    return matches[0].site


def _unknown(what: str, name: str, every: Collection[str], main: Collection[str]) -> InputError:
    import difflib

    near = [each for each in main if name and name.lower() in each.lower()]
    near = near or difflib.get_close_matches(name[:200], every)
    shown = list(near or main)
    hint = "Did you mean {}?" if near else "There is {}." if shown else "The cluster has none."
    listing = ", ".join(shown[:12]) + (", ..." if shown[12:] else "")
    return InputError(f"unknown-{what}", f"There is no {what} named {name!r}. {hint.format(listing)}")
