"""Proves a reload by its new workers. HAProxy and nginx keep their old ones if they reject a file."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from ...decide.checks import servers
from ...decide.checks.servers import Program
from ...model.request import Request
from ...model.verdicts import End, Suggestion, Verdict, Wait, failed
from ...reasons import Reason
from ...system.containers import NoAnswer
from ...system.probes import Place
from .. import commands
from ..loop import Task
from ..session import Session

_PATIENCE = 20.0  # seconds for a new worker to appear
_SURVIVAL = 1.0  # seconds that it must last: from 3.1 on, it is HAProxy's new worker that reads the files


@dataclass(frozen=True)
class Workers:
    """The worker processes of this node's replica at one moment."""

    program: Program
    pids: frozenset[int]


def workers_before(session: Session, request: Request) -> Task[Workers | None]:
    """Return the workers that the reload should replace, or None if it cannot be proved in this way."""
    assert request.reload
    if request.options.min_healthy == 0:
        return None
    workers = yield from _workers(session, request)
    if workers is None or not workers.pids:
        return None
    signal = request.reload.signal
    return workers if signal is None or signal in workers.program.reload_signals else None


def await_new_workers(session: Session, request: Request, before: Workers) -> Task[End | None]:
    """Wait until a new worker has lasted for a moment. Return a failure if none does."""
    patience = request.options.timeout or _PATIENCE
    rejected = failed(
        Reason.RELOAD_FAILED,
        f"{before.program.title} on {session.local} started no new worker within {patience:g} s, so "
        f"{request.resource} has not reloaded. It may have been unable to bind a new address.",
        "See its log, correct the cause, and run this again.",
        Suggestion("accept a reload that starts no workers", "min_healthy", "0"),
    )
    first_seen: dict[int, float] = {}

    def judge() -> Task[Verdict]:
        workers = yield from _workers(session, request)
        now = session.machine.monotonic()
        new = workers.pids - before.pids if workers else frozenset()
        ages = [now - first_seen.setdefault(pid, now) for pid in new]
        if ages and max(ages) >= _SURVIVAL:
            return None
        return Wait("waiting for new workers", idle=True, ending=rejected)

    return (yield from session.loop.until(request.resource, patience, judge, node=session.local))


def _workers(session: Session, request: Request) -> Task[Workers | None]:
    """Return the workers of this node's replica, or None unless it has exactly one HAProxy or nginx."""
    cib, resource = session.snapshot.cib, session.snapshot.resources.get(request.resource)
    replica = next(iter(resource.on([session.local or ""])), None) if resource else None
    if not (cib and resource and replica):
        return None
    agents = {part.name: part.agent for part in resource.parts if _has_workers(part.agent)}
    agent, values = None, {}
    if resource.kind != "bundle":
        if len(agents) != 1:
            return None
        primitive, agent = agents.popitem()
        values = cib.parameters(primitive, replica.guest or replica.host or "")
    with contextlib.suppress(NoAnswer):
        processes = yield from commands.in_background(
            session, Place(session.machine, replica.container).processes
        )
        if master := servers.master_of(processes, agent, values):
            return Workers(master.program, servers.workers(processes, master))
    return None


def _has_workers(agent: str) -> bool:
    program = servers.program_of(agent)
    return program is not None and bool(program.reload_signals)
