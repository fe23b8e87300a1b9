"""Whether a plain container is alive. Pacemaker monitors it once a minute, and shows Started in between.

On this node the container engine tells. For any other, Pacemaker is made to run its monitor at once.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...agents.base import YES, Answer, CannotAsk, No
from ...decide.checks import monitor
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...model.verdicts import Verdict, Wait
from ...system import containers
from ..loop import Task
from ..session import Session


def is_watched(request: Request, resource: Resource) -> bool:
    """Whether it is a plain container, and the operator has not turned the watching off."""
    return resource.kind == "bundle" and request.options_for(resource.id).min_healthy != 0


def ask_engine(session: Session, replica: Replica) -> Answer:
    if replica.host != session.local or not replica.container:
        return CannotAsk("it runs on another node")
    try:
        found = containers.inspect(session.machine, replica.container)
    except containers.NoAnswer as error:
        return CannotAsk(str(error))
    if found and found.running:
        return YES
    how = f"exited with {found.exit_code}" if found else "is gone"
    return No(f"{replica.container} {how}, though Pacemaker still shows Started", is_final=True)


def ask(
    session: Session, resource: Resource, replicas: Sequence[Replica], *, only_at_once: bool = False
) -> Task[dict[str, No]]:
    """Return, by host, why each of these that is not alive is not.

    With `only_at_once`, a Pacemaker that is too old to monitor on demand is not waited for.
    """
    answers = {replica: ask_engine(session, replica) for replica in replicas}
    dead = {replica.host or "": answer for replica, answer in answers.items() if isinstance(answer, No)}
    unseen = [replica for replica, answer in answers.items() if isinstance(answer, CannotAsk)]
    if unseen and (monitor.can_be_forced(session.snapshot) or not only_at_once):
        dead |= yield from _monitor_afresh(session, resource, unseen)
    return dead


def _monitor_afresh(session: Session, resource: Resource, replicas: Sequence[Replica]) -> Task[dict[str, No]]:
    loop, name = session.loop, resource.id
    watch = monitor.Watch(session.snapshot, name, replicas)
    if monitor.can_be_forced(session.snapshot):
        timeout = monitor.other_timeout(session.snapshot, resource)
        # If this write fails, the wait below lasts until the next regular monitor.
        yield from loop.store(
            name, lambda: monitor.forced(session.snapshot, resource, timeout, loop.writer.expiry)
        )

    def judge() -> Verdict:
        return None if watch.is_over(session.snapshot) else Wait("waiting for Pacemaker's monitor", idle=True)

    # A regular monitor that succeeds leaves no trace, so an interval without a failure counts as well.
    yield from loop.until(name, monitor.longest_wait(session.snapshot, resource), judge)
    dead = {host: No(why, is_final=True) for host, why in watch.deaths(session.snapshot).items()}
    yield from loop.store(name, lambda: monitor.lifted(session.snapshot, name))  # or else it expires
    return dead
