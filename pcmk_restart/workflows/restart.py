"""`restart` and `wait`: from the names that were given to tasks in a session."""

from __future__ import annotations

from collections.abc import Sequence

from .. import wait
from ..engine.rollout import Rollout
from ..engine.session import Session, Task
from ..errors import InputError
from ..formats import values
from ..model import names
from ..model.request import Request
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Wait, refused
from ..options import Options
from ..results import Event, Report, Result


def request(session: Session, name: str, nodes: Sequence[str], *, local: bool, options: Options) -> Request:
    snapshot = session.snapshot
    target = names.target(snapshot, name)
    hosts = tuple(
        dict.fromkeys([session.require_local()] if local else (names.node(snapshot, n) for n in nodes))
    )
    if target.host:
        if hosts and target.host not in hosts:
            raise InputError(
                "bad-usage", f"{name} is the replica on {target.host}, not on {', '.join(hosts)}."
            )
        if options.strategy == "all-at-once":
            raise InputError("bad-usage", f"{name} is one replica. For all at once, name {target.resource}.")
        hosts = (target.host,)
    if name != target.resource:
        part = f"{target.member} and what follows it in " if target.member else ""
        where = f"the replica on {target.host} of " if target.host else ""
        session.say(Event(target.resource, f"{name} means {part}{where}{target.resource}"))
    return Request(target.resource, hosts, target.member, options, session.local)


def restart(
    session: Session, requests: Sequence[Request], *, parallel: bool = False, dry_run: bool = False
) -> Report:
    # All requests date from now, so a resource that restarts in another's wake is not restarted again.
    rollouts = [Rollout(session, each, Result(each.resource)) for each in requests]

    def plan() -> None:
        for rollout in rollouts:
            session.conclude(rollout.result, rollout.plan())

    def one_after_another(lane: list[Rollout]) -> Task[None]:
        for rollout in lane:
            end = yield from rollout.run()
            rollout.lease.release()
            session.conclude(rollout.result, end)
            if not rollout.result.ok and (end.outcome != "refused" or rollout.result.changed):
                return
            if rollout is not lane[-1]:
                yield from session.write([])  # a look from after the release

    def run() -> None:
        session.run(
            map(one_after_another, session.lanes(rollouts, lambda each: each.request.resource, parallel))
        )

    return session.report(
        [each.result for each in rollouts], plan if dry_run or not session.pacemaker.live else run
    )


def await_goal(session: Session, asked: Request, role: str | None, anywhere: str | None) -> Report:
    first, result = session.snapshot, Result(asked.resource)
    resource = first.resources[asked.resource]
    goal = wait.Goal(_role(role), _role(anywhere))
    if resource.mode not in ("promotable", None) and {goal.role, goal.anywhere} - {None, values.STARTED}:
        raise InputError("bad-usage", f"{resource.id} is not promotable, so its only role is Started.")

    def verdict(snapshot: Snapshot) -> Wait | End:
        found = wait.ready(snapshot, asked, goal, first, session.predictor(asked))
        if isinstance(found, Wait) and not session.pacemaker.live:
            return refused("not-ready", f"In this file {resource.id} is not ready: {found.why}.")
        return found

    def task() -> Task[None]:
        session.conclude(result, (yield from session.until(resource.id, asked.timeout(resource), verdict)))

    return session.report([result], lambda: session.run([task()]))


def _role(text: str | None) -> str | None:
    role = values.role(text)
    if text is not None and role in (None, values.STOPPED):
        raise InputError(
            "bad-usage", f"Cannot wait for the role {text!r}. Give Started, Promoted or Unpromoted."
        )
    return role
