"""`restart` and `reload`: from the names that were given to tasks in a session."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..classify import blockers, states
from ..decide import plan as plans
from ..decide.restart.rolling import ReloadOnly, RollingRestart, needs_restart
from ..decide.step import Step
from ..engine import tasks
from ..engine.driver import Driver
from ..engine.loop import Task
from ..engine.report import endings
from ..engine.report.planning import PlanProgress, Queue
from ..engine.session import Session
from ..errors import InputError, Refusal
from ..model import names
from ..model.progress import Progress
from ..model.request import Request, Staleness
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End, sentences
from ..options import Options, Reload
from ..reasons import Outcome, Reason
from ..results import Report, Result
from ..system import containers, images


def request(session: Session, name: str, nodes: Sequence[str], *, local: bool, options: Options) -> Request:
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


def in_order(snapshot: Snapshot, given: Sequence[str] | None) -> list[str]:
    """Return the names in the order of their restarts. With None, return those of every service.

    Those, and a tag's, go leaders first, since a dependent may restart in its leader's wake.
    """

    def rank(name: str) -> tuple[int, bool]:
        resource = names.owner(snapshot, name)
        return -len(snapshot.dependents(resource.id)), resource.single

    def is_service(resource: Resource) -> bool:
        is_connection = resource.id in snapshot.nodes  # to a remote node, whose resources would stop with it
        is_gone = all(part.orphaned for part in resource.parts)
        return not (resource.is_fencing or is_connection or is_gone or resource.state == "disabled")

    if given is None:
        return sorted(
            (name for name, resource in snapshot.resources.items() if is_service(resource)), key=rank
        )
    return [member for name in given for member in sorted(names.untagged(snapshot, [name]), key=rank)]


def in_group_order(snapshot: Snapshot, given: Iterable[str]) -> list[str]:
    """Of several members of one group, only the earliest: the others restart with it."""
    earliest: dict[str, tuple[int, str]] = {}
    for name in names.untagged(snapshot, given):
        target = names.target(snapshot, name)
        place = _position(snapshot.resources[target.resource], target.member), name
        earliest[target.resource] = min(earliest.get(target.resource, place), place)
    return [name for _, name in earliest.values()]


def restart(
    session: Session, requests: Sequence[Request], *, parallel: bool = False, dry_run: bool = False
) -> Report:
    """Plan or run these requests: one after another, or with `parallel`, side by side where unlinked."""
    session.loop.run(tasks.settle(session, asked.resource) for asked in requests if asked.outdated)
    # All requests date from now, so a resource that restarts in another's wake is not restarted again.
    results = {asked: Result(asked.resource) for asked in _united(session.snapshot, requests)}
    drivers = list(filter(None, (_driver(session, asked, result) for asked, result in results.items())))

    def plan() -> None:
        _plan_in_turn(session, drivers)

    def one_after_another(lane: list[Driver]) -> Task[None]:
        for driver in lane:
            endings.conclude(session, driver.result, (yield from driver.complete()))
            if ends_the_run(driver.result):
                return

    def run() -> None:
        lanes = tasks.lanes(session.snapshot, drivers, lambda driver: driver.request.resource, parallel)
        session.loop.run(map(one_after_another, lanes))

    return tasks.report(
        session, list(results.values()), plan if dry_run or not session.pacemaker.live else run
    )


def _plan_in_turn(session: Session, drivers: Sequence[Driver]) -> None:
    """Plan each request on the cluster that the plans before it leave."""
    queue = Queue(driver.situation for driver in drivers)
    progress = PlanProgress(session)

    def watch(step: Step, played: Sequence[Snapshot]) -> None:
        progress.played(step)
        queue.observe(played)

    # In a large cluster, resources that no constraint links are planned apart. Finishing with those that
    # are linked before going on lets their copy of the CIB go.
    is_large = plans.is_large(session.snapshot)
    lanes = tasks.lanes(session.snapshot, drivers, lambda driver: driver.request.resource, is_large)
    for number, driver in enumerate(itertools.chain(*lanes), 1):
        name = driver.request.resource
        progress.begin(f"{name} ({number} of {len(drivers)})")
        endings.conclude(session, driver.result, driver.plan_from(queue.take(name), watch))
        if driver.result.steps:
            queue.accept()


def ends_the_run(result: Result) -> bool:
    """A resource that is refused before any change does not stop the next one."""
    return not result.ok and (
        result.ended is not Outcome.REFUSED or result.changed or result.kind is Reason.CHECK_FAILED
    )


def check_reload(resource: Resource, how: Reload | None) -> None:
    if how and how.signal and resource.kind != "bundle":
        raise InputError(
            Reason.BAD_USAGE,
            f"{resource.id} is not a plain bundle, so no container of its own would take the signal. Give "
            "a command that reloads it.",
        )


def require_running_here(session: Session, asked: Request) -> None:
    """Refuse a reload of a replica that only a restart can mend, also if no file has changed."""
    if isinstance(blockers.of_resource(session.snapshot, asked), End):
        return
    if end := needs_restart(states.table(session.snapshot, asked), asked.resource):
        raise Refusal(Reason.NOT_READY, sentences(end.message, *map(str, end.advice)))


def _driver(session: Session, asked: Request, result: Result) -> Driver | None:
    """Return None, with the result concluded, if only what is outdated was asked for and nothing is."""
    if not asked.outdated:
        return Driver(session, ReloadOnly() if asked.reload else RollingRestart(), asked, result)
    snapshot, asked = session.snapshot, replace(asked, because=(Staleness.IMAGE,))
    progress = Progress.only_outdated(snapshot, asked)
    progress = progress.requiring(snapshot, asked, _on_old_image(session, asked, result))
    if any(row.because for row in states.table(snapshot, asked, progress)):
        return Driver(session, RollingRestart(), asked, result, progress)
    endings.conclude(
        session, result, End(Outcome.UNCHANGED, None, f"No replica of {asked.resource} is outdated.")
    )
    return None


def _on_old_image(session: Session, asked: Request, result: Result) -> list[Replica]:
    """Return this node's replicas whose image's tag has moved on."""
    snapshot, name = session.snapshot, asked.resource
    if not session.pacemaker.live:
        return []
    here = (replica for replica in snapshot.resources[name].on(asked.hosts) if replica.host == session.local)
    try:
        return [replica for replica in here if images.has_moved(session.machine, snapshot, name, replica)]
    except containers.NoAnswer as error:
        session.reporter.note(result, f"The image was not checked: {error}.")
    return []


def _united(snapshot: Snapshot, requests: Sequence[Request]) -> list[Request]:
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
