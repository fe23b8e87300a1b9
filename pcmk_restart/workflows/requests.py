"""From the names that were given to requests, and the order in which those are carried out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..decide.failover import causes
from ..engine.session import Session
from ..errors import InputError
from ..model import names
from ..model.request import Request
from ..model.snapshot import Resource, Snapshot
from ..options import Options, Reload
from ..reasons import Outcome, Reason
from ..results import Result


def of_name(session: Session, name: str, nodes: Sequence[str], *, local: bool, options: Options) -> Request:
    snapshot = session.snapshot
    target = names.target(snapshot, name)
    hosts = tuple(
        dict.fromkeys([session.require_local()] if local else (names.node(snapshot, n) for n in nodes))
    )
    if target.host:
        if hosts and target.host not in hosts:
            raise InputError(
                Reason.BAD_USAGE, f"{name} is the replica on {target.host}, not on {', '.join(hosts)}."
            )
        if options.strategy == "all-at-once":
            raise InputError(
                Reason.BAD_USAGE, f"{name} is one replica. For all at once, name {target.resource}."
            )
        hosts = (target.host,)
    if options.strategy == "all-at-once" and snapshot.resources[target.resource].kind == "clone":
        target = target._replace(member=None)  # a constraint cannot name a member of a cloned group
    if name != target.resource:
        session.reporter.say(target.resource, _meaning(name, target))
    return Request(target.resource, hosts, target.member, options, session.local)


def _meaning(name: str, target: names.Target) -> str:
    if target.member:
        return f"{target.member} comes with the members after it in the group {target.resource}"
    if target.host:
        return f"{name} is the replica of {target.resource} on {target.host}"
    return f"{name} is a part of {target.resource}, which is taken as a whole"


def in_order(session: Session, given: Sequence[str] | None) -> list[str]:
    """Return the names in the order of their restarts. With None, return those of every service.

    Those, and a tag's, go leaders first, since a dependent may restart in its leader's wake.
    """
    snapshot = session.snapshot

    def is_service(resource: Resource) -> bool:
        is_connection = resource.id in snapshot.nodes  # to a remote node, whose resources would stop with it
        is_gone = all(part.orphaned for part in resource.parts)
        return not (
            resource.is_fencing or is_connection or is_gone or resource.state == "disabled"
        ) and not causes.is_off_by_design(session.pacemaker.scheduler, snapshot, resource)

    if given is None:
        return leaders_first(
            snapshot, (name for name, each in snapshot.resources.items() if is_service(each))
        )
    return [member for name in given for member in leaders_first(snapshot, names.untagged(snapshot, [name]))]


def leaders_first(snapshot: Snapshot, given: Iterable[str]) -> list[str]:
    def rank(name: str) -> tuple[int, bool]:
        resource = names.owner(snapshot, name)
        return -len(snapshot.dependents(resource.id)), resource.single

    return sorted(given, key=rank)


def in_group_order(snapshot: Snapshot, given: Iterable[str]) -> list[str]:
    """Of several members of one group, only the earliest: the others restart with it."""
    earliest: dict[str, tuple[int, str]] = {}
    for name in names.untagged(snapshot, given):
        target = names.target(snapshot, name)
        place = _position(snapshot.resources[target.resource], target.member), name
        earliest[target.resource] = min(earliest.get(target.resource, place), place)
    return [name for _, name in earliest.values()]


def ends_the_run(result: Result) -> bool:
    """A resource that is refused before any change does not stop the next one."""
    return not result.ok and (
        result.ended is not Outcome.REFUSED or result.changed or result.kind is Reason.CHECK_FAILED
    )


def check_reload(resource: Resource, how: Reload | None) -> None:
    if how == Reload() and not any(
        part.agent.startswith(("systemd:", "service:")) for part in resource.parts
    ):
        raise InputError(
            Reason.BAD_USAGE,
            f"{resource.id} has no systemd unit to reload it. Give a signal or a command.",
        )
    if how and how.signal and resource.kind != "bundle":
        raise InputError(
            Reason.BAD_USAGE,
            f"{resource.id} is not a plain bundle, so no container of its own would take the signal. Give "
            "a command that reloads it.",
        )


def united(snapshot: Snapshot, requests: Sequence[Request]) -> list[Request]:
    """One for each resource: on all the hosts that were asked for, from the earliest member on."""
    united: dict[str, Request] = {}
    for asked in requests:
        other, resource = united.get(asked.resource, asked), snapshot.resources[asked.resource]
        hosts = tuple(dict.fromkeys(other.hosts + asked.hosts)) if other.hosts and asked.hosts else ()
        member = min(other.member, asked.member, key=lambda name: _position(resource, name))
        united[asked.resource] = replace(asked, hosts=hosts, member=member)
    return list(united.values())


def _position(resource: Resource, member: str | None) -> int:
    return resource.members.index(member) if member else 0
