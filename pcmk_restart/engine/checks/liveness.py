"""Whether a plain container is alive, on a node that cannot be asked.

Pacemaker monitors it once a minute, and shows Started in between. So it is made to run its monitor at once.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...agents.base import No
from ...decide.checks import monitor
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...model.verdicts import Verdict, Wait
from ..loop import Task
from ..session import Session


def deaths(
    session: Session,
    request: Request,
    resource: Resource,
    replicas: Sequence[Replica],
    *,
    only_at_once: bool = False,
) -> Task[dict[str, No]]:
    """Return, by host, why each of these that is not alive is not. Those that can be looked at are left out.

    With `only_at_once`, a Pacemaker that is too old to monitor on demand is not waited for.
    """
    is_watched = resource.kind == "bundle" and request.options_for(resource.id).min_healthy != 0
    if not is_watched or (only_at_once and not monitor.can_be_forced(session.snapshot)):
        return {}
    yield from session.nodes.look_ahead((resource, replica.host) for replica in replicas)
    unseen = []
    for replica in replicas:
        look = yield from session.nodes.look(resource, replica.host)
        if not (look and (look.sight.start or look.sight.death)):
            unseen.append(replica)
    return (yield from _monitor_afresh(session, resource, unseen)) if unseen else {}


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
