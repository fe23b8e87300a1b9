"""From the names that an operator types to resources, replicas and nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..errors import InputError
from ..formats import constraints
from ..formats.crm_mon import base_name
from ..reasons import Reason
from .snapshot import Replica, Resource, Snapshot

_MOST_LISTED = 12


class Target(NamedTuple):
    resource: str
    host: str | None = None  # the name was one replica's, and it is here
    member: str | None = None  # the name was that of a group's member, other than the first


def target(snapshot: Snapshot, name: str) -> Target:
    """Return the top-level resource that a name means, and the replica or member if it means only one."""
    if name in snapshot.resources:
        return Target(name)
    resource = owner(snapshot, name)
    base = base_name(name)
    member = base if base in resource.members[1:] and not resource.is_bundle else None
    if name == base and (name in resource.members or name == resource.group):
        return Target(resource.id, member=member)
    return Target(resource.id, _host_of_replica(resource, name), member)


def untagged(snapshot: Snapshot, names: Iterable[str]) -> list[str]:
    """Return the names, with each tag replaced by the resources in it."""
    tags = constraints.tags(snapshot.cib.root) if snapshot.cib else {}
    result = []
    for name in names:
        members = [member for member in tags.get(name, ()) if member in snapshot.owners]
        result += members or [name]
    return result


def owner(snapshot: Snapshot, name: str) -> Resource:
    """Return the top-level resource that a name belongs to."""
    top = name if name in snapshot.resources else snapshot.owners.get(base_name(name))
    if top is None:
        raise _unknown(Reason.UNKNOWN_RESOURCE, "resource", name, snapshot.owners, snapshot.resources)
    return snapshot.resources[top]


def node(snapshot: Snapshot, name: str) -> str:
    """Return the node of this name, or else the one that differs only in case, or only in its domain."""
    if name in snapshot.guests:
        raise InputError(
            Reason.UNKNOWN_NODE, f"{name} is a bundle's guest. Give it as the resource, or name its host."
        )
    hosts = [host for host in snapshot.nodes if host not in snapshot.guests]
    if name in hosts:
        return name
    wanted = name.lower().rstrip(".")
    in_any_case = [host for host in hosts if host.lower() == wanted]
    in_any_domain = [host for host in hosts if _differ_in_domain(host.lower(), wanted)]
    for matches in (in_any_case, in_any_domain):
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                Reason.AMBIGUOUS_NAME, f"{name} could be {' or '.join(matches)}. Give the exact name."
            )
    raise _unknown(Reason.UNKNOWN_NODE, "node", name, (), hosts)


def _differ_in_domain(one: str, other: str) -> bool:
    short, full = sorted((one, other), key=len)
    is_address = full.replace(".", "").isdigit()
    return full.startswith(f"{short}.") and not is_address


def _host_of_replica(resource: Resource, name: str) -> str:
    replicas = _replicas_named(resource, name)
    if not replicas or not (host := replicas[0].site):
        raise InputError(
            Reason.UNKNOWN_RESOURCE,
            f"No replica {name} runs anywhere. See: pcmk-restart status {resource.id}",
        )
    if len(resource.on([host])) > 1:
        raise InputError(
            Reason.AMBIGUOUS_NAME,
            f"{name} shares {host} with other replicas, and they can only restart together. "
            f"To do that, run: pcmk-restart restart {resource.id} --node {host}",
        )
    return host


def _replicas_named(resource: Resource, name: str) -> Sequence[Replica]:
    """Return the replicas that a guest, a container, an address or `name:N` stands for."""
    if exact := [replica for replica in resource.replicas if name in (replica.guest, *replica.units)]:
        return exact
    number = name.partition(":")[2]
    if resource.is_bundle and number:
        return [replica for replica in resource.replicas if (replica.container or "").endswith(f"-{number}")]
    hosts = _hosts_of_part(resource, name)
    return resource.on(hosts) if hosts else []


def _hosts_of_part(resource: Resource, name: str) -> Sequence[str]:
    """Return where the address of a bundle's replica runs, or a clone's instance `name:N`."""
    if resource.is_bundle:
        return [host for part in resource.parts if part.id == name for host in part.nodes]
    # crm_mon prints no numbers for an anonymous clone, but lists its instances in their order.
    instances = [part for part in resource.parts if part.name == resource.members[0]]
    number = name.partition(":")[2]
    if number.isdecimal() and len(number) < 9 and int(number) < len(instances):
        return instances[int(number)].nodes
    return ()


def _unknown(
    reason: Reason, noun: str, name: str, every: Collection[str], main: Collection[str]
) -> InputError:
    """Return an error that offers the nearest of `every` name, or else lists the `main` ones."""
    import difflib

    near = [candidate for candidate in main if name and name.lower() in candidate.lower()]
    near = near or difflib.get_close_matches(name[:200], every)
    if near:
        hint = f"Did you mean {_listing(near)}?"
    elif main:
        hint = f"There is {_listing(list(main))}."
    else:
        hint = "The cluster has none."
    return InputError(reason, f"There is no {noun} named {name!r}. {hint}")


def _listing(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MOST_LISTED], "..."] if len(names) > _MOST_LISTED else names)
