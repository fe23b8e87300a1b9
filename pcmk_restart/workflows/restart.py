"""`restart` and `reload`: from the names that were given to tasks in a session."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..classify import blockers
from ..decide import plan
from ..engine import tasks
from ..engine.loop import Task
from ..engine.rollout import Rollout
from ..engine.session import Session
from ..errors import InputError, Refusal
from ..model import names
from ..model.request import Request
from ..model.snapshot import Resource, Snapshot
from ..model.verdicts import End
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
        part = f"{target.member} and what follows it in " if target.member else ""
        where = f"the replica on {target.host} of " if target.host else ""
        session.reporter.say(target.resource, f"{name} means {part}{where}{target.resource}")
    return Request(target.resource, hosts, target.member, options, session.local)


def in_order(snapshot: Snapshot, given: Sequence[str] | None) -> list[str]:
    """None is every service. Those, and a tag's, go leaders first: a follower may restart in their wake."""

    def rank(name: str) -> tuple[int, bool]:
        resource = names.owner(snapshot, name)
        return -len(snapshot.dependents(resource.id)), resource.single

    if given is not None:
        return [each for name in given for each in sorted(names.untagged(snapshot, [name]), key=rank)]
    # The connection to a remote node is no service, and would take all that runs there with it.
    every = (
        each for each in snapshot.resources.values() if not each.is_fencing and each.id not in snapshot.nodes
    )
    return sorted(
        (each.id for each in every if each.state != "disabled" and not all(p.orphaned for p in each.parts)),
        key=rank,
    )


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
    session.loop.run(tasks.settle(session, each.resource) for each in requests if each.outdated)
    # All requests date from now, so a resource that restarts in another's wake is not restarted again.
    results = {each: Result(each.resource) for each in _united(session.snapshot, requests)}
    rollouts = list(filter(None, (_rollout(session, *each) for each in results.items())))

    def rehearse() -> None:
        looks: list[Snapshot] = []
        for rollout in rollouts:
            session.reporter.conclude(rollout.result, rollout.plan(looks))

    def one_after_another(lane: list[Rollout]) -> Task[None]:
        for rollout in lane:
            session.reporter.conclude(rollout.result, (yield from rollout.complete()))
            if ends_the_run(rollout.result):
                return

    def run() -> None:
        session.loop.run(
            map(
                one_after_another,
                tasks.lanes(session.snapshot, rollouts, lambda each: each.request.resource, parallel),
            )
        )

    return tasks.report(
        session, list(results.values()), rehearse if dry_run or not session.pacemaker.live else run
    )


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
    """`reload` is never to turn into a restart."""
    blocker = blockers.of_resource(session.snapshot, asked)
    for replica in (
        () if isinstance(blocker, End) else session.snapshot.resources[asked.resource].on(asked.hosts)
    ):
        if (replica.failed or replica.failures or replica.outdated) and not replica.busy:
            state = "runs an old definition" if replica.outdated else "has failed"
            raise Refusal(
                Reason.NOT_READY,
                f"{asked.resource} {state} on {replica.site}, which no reload mends. Use: pcmk-restart "
                f"restart {asked.resource} --local",
            )


def _rollout(session: Session, asked: Request, result: Result) -> Rollout | None:
    """None, with the result concluded, if only what is outdated was asked for and nothing is."""
    snapshot, old = session.snapshot, []
    if not asked.outdated:
        return Rollout(session, asked, result)
    scope = snapshot.resources[asked.resource].on(asked.hosts)
    here = (each for each in scope if each.host == session.local and session.pacemaker.live)
    try:
        old = [each for each in here if images.has_moved(session.machine, snapshot, asked.resource, each)]
    except containers.NoAnswer as error:
        session.reporter.note(result, f"The image was not checked: {error}.")
    if not old and not any(each.outdated for each in scope):
        session.reporter.conclude(
            result, End(Outcome.UNCHANGED, None, f"No replica of {asked.resource} is outdated.")
        )
        return None
    return Rollout(session, asked, result, plan.only_outdated(snapshot, asked).owing(snapshot, asked, old))


def _united(snapshot: Snapshot, requests: Sequence[Request]) -> list[Request]:
    """One for each resource: on all the hosts that were asked for, from the earliest member on."""
    united: dict[str, Request] = {}
    for each in requests:
        other, resource = united.get(each.resource, each), snapshot.resources[each.resource]
        hosts = tuple(dict.fromkeys(other.hosts + each.hosts)) if other.hosts and each.hosts else ()
        member = min(other.member, each.member, key=lambda name: _position(resource, name))
        united[each.resource] = replace(each, hosts=hosts, member=member)
    return list(united.values())


def _position(resource: Resource, member: str | None) -> int:
    return resource.members.index(member) if member else 0
