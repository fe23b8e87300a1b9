"""Finishing what a killed run left, and asking a live one to stop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..decide import leftovers, plan
from ..engine import redefinition, reprobe, tasks
from ..engine.lease import Lease
from ..engine.loop import Task
from ..engine.rollout import Rollout
from ..engine.session import Session
from ..errors import InputError
from ..formats import ids
from ..model import edits, names, records
from ..model.edits import Change
from ..model.request import Progress, Request
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Verdict, refused
from ..options import COMMANDS
from ..reasons import Outcome, Reason
from ..results import Report, Result

_PATIENCE = 120.0


def recover(session: Session, resources: Sequence[str], commands: Mapping[str, Any]) -> Report:
    """First all is tidied up, so that no dead run's ban counts against another's budget."""
    snapshot = session.snapshot
    results = _results(session, resources or _unfinished(snapshot))
    if (
        (drain := snapshot.runs.get(records.NODES))
        and {each.resource for each in results} & set(drain.covers)
        and resources
    ):
        results.insert(0, Result(records.NODES))
    jobs = [_Recovery(session, result, commands) for result in results]

    def one_after_another(lane: list[_Recovery]) -> Task[None]:
        for each in lane:
            session.reporter.conclude(each.result, (yield from each.resume()))
            if each.result.ended in (Outcome.FAILED, Outcome.TIMEOUT):
                return

    def work() -> None:
        session.loop.run(each.tidy() for each in jobs)
        open_jobs = [each for each in jobs if each.result.kind is Reason.NOT_REACHED]
        session.loop.run(
            map(
                one_after_another,
                tasks.lanes(session.snapshot, open_jobs, lambda each: each.result.resource, True),
            )
        )
        session.loop.run(
            [
                session.loop.store(
                    "cluster",
                    lambda: Change(remove=leftovers.ownerless(session.snapshot) * session.snapshot.quorum),
                )
            ]
        )

    return tasks.report(session, results, work)


def cancel(session: Session, resources: Sequence[str]) -> Report:
    results = _results(session, resources)

    def task(result: Result) -> Task[None]:
        session.reporter.conclude(result, (yield from _cancel(session, result)))

    return tasks.report(session, results, lambda: session.loop.run(map(task, results)))


class _Recovery:
    def __init__(self, session: Session, result: Result, commands: Mapping[str, Any]) -> None:
        self.session, self.result, self.name, self._commands = session, result, result.resource, commands
        self.lease = Lease(session, self.name)
        self._dead: records.Run | None = None

    def tidy(self) -> Task[None]:
        """Concludes the result, unless there is something to resume."""
        session, lease, name = self.session, self.lease, self.name
        yield from tasks.settle(session)
        end = yield from session.loop.until(name, _PATIENCE, self._claim)
        if not end:
            self._dead = lease.displaced
            self.result.changed = True
            is_cancelled = (
                self._dead and session.snapshot.properties.get(records.cancel_id(name)) == self._dead.id
            )
            self._dead = None if is_cancelled else self._dead
            end = yield from reprobe.take_over(lease, self.result)
        if end:
            yield from lease.release()
            session.reporter.conclude(self.result, end)
        elif len(session.snapshot.linked(name) & set(session.snapshot.runs)) > 1:
            displaced = lease.displaced
            yield from lease.release(keep=True)  # its neighbour's steps may need it
            lease.displaced = displaced

    def resume(self) -> Task[End]:
        session, lease, name = self.session, self.lease, self.name
        end = self._lacking()
        if end is None and (resumed := self._resumed()):
            end = yield from Rollout(session, resumed[0], self.result, resumed[1], lease=lease).run()
        is_kept = end is not None and end.is_setback
        if not lease.mine and not lease.lost():
            yield from session.loop.until(name, _PATIENCE, lease.claim)
        lease.note(hosts=lease.run.hosts * is_kept)
        if resource := session.snapshot.resources.get(name):
            is_proven = end and end.outcome in (Outcome.RESTARTED, Outcome.UNCHANGED)
            yield from redefinition.passed(session, name, resource.hosts if is_proven else ())
        if end:  # after a refusal the journal stays
            end = yield from lease.finish(end, changed=True, keep=is_kept)
        else:  # tidying vouches for no replica, and may set Pacemaker moving
            end = End(Outcome.READY, None, f"Tidied up after the run on {name} that was cut short.")
            yield from lease.release(end)
        resource = session.snapshot.resources.get(name)
        if (
            outdated := [replica.host or "" for replica in resource.replicas if replica.outdated]
            if resource
            else []
        ):
            advice = f"Run apply there, or: pcmk-restart restart {name} --outdated"
            session.reporter.note(
                self.result, f"The old definition still runs on {', '.join(outdated)}. {advice}"
            )
        return end

    def _claim(self) -> Verdict:
        lease, name = self.lease, self.name
        if (rival := lease.rival()) and lease.saw_renewal:
            advice = f"To stop it: pcmk-restart cancel {name}"
            return End(
                Outcome.SKIPPED,
                Reason.IN_PROGRESS,
                f"{rival.command} from {rival.node} is still at work. {advice}",
            )
        if (
            not rival
            and not lease.mine
            and name not in _unfinished(self.session.snapshot)
            and not self.session.snapshot.holder(name)
        ):
            return End(Outcome.UNCHANGED, None, f"No run on {name} was cut short.")
        return lease.claim()

    def _lacking(self) -> End | None:
        stored = self._dead.request.get("options") if self._dead else None
        had = [name for name in COMMANDS if isinstance(stored, dict) and stored.get(name) and name != "check"]
        if flags := " and ".join(COMMANDS[name] for name in had if not self._commands.get(name)):
            return refused(
                Reason.NEEDS_COMMAND,
                f"Tidied up, but the run on {self.name} had {flags}, and commands are not stored. "
                f"To restart the rest, run this again with {flags}.",
            )
        return None

    def _resumed(self) -> tuple[Request, Progress] | None:
        snapshot, dead = self.session.snapshot, self._dead
        if not (resource := snapshot.resources.get(self.name)):
            return None
        try:
            assert dead
            request, progress = Request.load(self.name, dead.request), Progress.load(dead.progress)
            # A replica that failed on a definition on trial is tried once more, which leads to the way back.
            retried = [each.key for each in resource.failures if snapshot.rollover(self.name).untried]
            progress = replace(
                progress, suspects=progress.suspects.union(dead.hosts), known=progress.known.union(retried)
            )
        except (AssertionError, KeyError, TypeError, ValueError, InputError):  # it had no request yet
            if not (hosts := tuple(each.host or "" for each in resource.replicas if each.post_start_pending)):
                return None
            request = Request(self.name, hosts)
            progress = plan.only_outdated(snapshot, request)
        return replace(
            request, local=self.session.local, options=replace(request.options, **self._commands)
        ), progress


def _results(session: Session, resources: Sequence[str]) -> list[Result]:
    snapshot = session.snapshot
    if not session.pacemaker.live:
        raise InputError(
            Reason.BAD_USAGE, f"{session.command} works on the live cluster. Leave out --cib and --crm-mon."
        )
    named = (
        name if name in snapshot.runs else names.owner(snapshot, name).id
        for name in names.untagged(snapshot, resources)
    )
    return [Result(name) for name in dict.fromkeys(named)]


def _unfinished(snapshot: Snapshot) -> list[str]:
    resources = snapshot.resources.values()
    held = filter(None, (snapshot.holder(each.id) for each in resources))
    left = (
        each.id
        for each in resources
        if snapshot.edits(each.id, *ids.DATED) or any(r.post_start_pending for r in each.replicas)
    )
    return list(dict.fromkeys((*snapshot.runs, *held, *left)))


def _cancel(session: Session, result: Result) -> Task[End]:
    runs = session.snapshot.runs
    covering = (
        run for run in runs.values() if run.resource == records.NODES and result.resource in run.covers
    )
    if (run := runs.get(result.resource) or next(covering, None)) is None:
        return End(Outcome.UNCHANGED, None, f"No run is restarting {result.resource}.")

    def mark() -> Change:
        snapshot, name = session.snapshot, records.cancel_id(run.resource)
        is_due = snapshot.runs.get(run.resource, records.Run()).id == run.id != snapshot.properties.get(name)
        return Change(put=(edits.record(name, run.id),) * is_due)

    if end := (yield from session.loop.store(result.resource, mark)):
        return end
    result.changed = True
    return End(
        Outcome.SKIPPED,
        Reason.CANCELLED,
        f"{run.command} from {run.node} stops after its current step. "
        f"If it has died, this now only tidies up: pcmk-restart recover {result.resource}",
    )
