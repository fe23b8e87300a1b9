"""Finishing what a killed run left, and asking a live one to stop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..engine import absorb
from ..engine.lease import Lease
from ..engine.rollout import Rollout
from ..engine.session import Session, Task
from ..errors import InputError
from ..model import edits, names, records
from ..model.request import Progress, Request
from ..model.snapshot import Snapshot
from ..model.verdicts import NO_WRITE, End
from ..results import Report, Result

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_PATIENCE = 120.0


def recover(session: Session, resources: Sequence[str], health: tuple[str, ...]) -> Report:
    return _for_each(
        session, resources or _unfinished(session.snapshot), lambda result: _recover(session, result, health)
    )


def cancel(session: Session, resources: Sequence[str]) -> Report:
    return _for_each(session, resources, lambda result: _cancel(session, result))


def _for_each(session: Session, resources: Sequence[str], work: Callable[[Result], Task[End]]) -> Report:
    snapshot = session.snapshot
    if not session.pacemaker.live:
        raise InputError(
            "bad-usage", f"{session.command} works on the live cluster. Leave out --cib and --crm-mon."
        )
    results = [
        Result(name if name in snapshot.runs else names.owner(snapshot, name).id) for name in resources
    ]

    def task(result: Result) -> Task[None]:
        session.conclude(result, (yield from work(result)))

    return session.report(results, lambda: session.run(map(task, results)))


def _unfinished(snapshot: Snapshot) -> list[str]:
    edited = (snapshot.holder(each.id) or each.id for each in snapshot.resources.values() if each.edited)
    return list(dict.fromkeys((*snapshot.runs, *edited)))


def _recover(session: Session, result: Result, health: tuple[str, ...]) -> Task[End]:
    name = result.resource
    lease = Lease(session, name)
    yield from session.settle()
    while rival := lease.rival():
        if lease.saw_renewal:
            message = f"{rival.command} from {rival.node} is still at work."
            return End(
                "skipped", "in-progress", f"{message} To stop it: pcmk-restart cancel {rival.resource}"
            )
        yield from lease.queue(rival)
    dead, owner = lease.stored, session.snapshot.holder(name)
    if not (dead or owner or name in _unfinished(session.snapshot)):
        return End("unchanged", None, f"No run on {name} was cut short.")

    cancelled = dead and session.snapshot.properties.get(records.cancel_id(name)) == dead.id
    resumable = (
        dead
        and not cancelled
        and name in session.snapshot.resources
        and _resume(session, dead, health, result)
    )
    end: End | None = None
    if resumable:
        end = yield from Rollout(session, resumable[0], result, resumable[1], lease=lease).run()
        if end.outcome == "refused" and not lease.mine:
            return end  # the journal stays, for another try
    if not lease.lost() and (problem := (yield from lease.acquire(_PATIENCE))):
        return problem
    if not end:
        end = yield from absorb.take_over(session, lease, owner or name, result)
    lease.release()
    result.changed = True
    resource = session.snapshot.resources.get(name)
    if (
        outdated := [replica.host or "" for replica in resource.replicas if replica.outdated]
        if resource
        else []
    ):
        session.note(
            result, f"The old definition still runs on {', '.join(outdated)}. Run apply there, or restart."
        )
    return end or End("ready", None, f"Tidied up after the run on {name} that was cut short.")


def _cancel(session: Session, result: Result) -> Task[End]:
    name = result.resource
    run = session.snapshot.runs.get(name)
    if run is None:
        return End("unchanged", None, f"No run is restarting {name}.")

    def mark() -> list[Element]:
        now = session.snapshot.runs.get(name)
        return [edits.record(records.cancel_id(name), run.id)] if now and now.id == run.id else []

    if not (yield from session.persist(mark)):
        return NO_WRITE
    result.changed = True
    return End(
        "skipped",
        "cancelled",
        f"{run.command} from {run.node} stops after its current step. "
        f"If it has died, this now only tidies up: pcmk-restart recover {name}",
    )


def _resume(
    session: Session, dead: records.Run, health: tuple[str, ...], result: Result
) -> tuple[Request, Progress] | None:
    try:
        request, progress = Request.load(dead.resource, dead.request), Progress.load(dead.progress)
    except (KeyError, TypeError, ValueError):  # it died in init or under a hold, before it had a request
        return None
    if dead.request["options"].get("health") and not health:
        session.note(
            result, "That run had a health command, which is not stored. Give it again with --health-cmd."
        )
    return replace(request, local=session.local, options=replace(request.options, health=health)), progress
