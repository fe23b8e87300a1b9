"""`recover` and `cancel`: finish what a killed run left, and ask a live one to stop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..decide import leftovers
from ..engine import tasks
from ..engine.definition import recording, reprobe
from ..engine.definition.pipeline import Pipeline
from ..engine.lease import Lease
from ..engine.loop import Task
from ..engine.report import endings
from ..engine.session import Session
from ..errors import InputError
from ..formats import ids
from ..model import edits, names, records
from ..model.edits import Change
from ..model.progress import Progress
from ..model.request import Request
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Suggestion, Verdict, refused
from ..options import Options
from ..reasons import Outcome, Reason
from ..results import Report, Result

_PATIENCE = 120.0  # seconds to get a lease
_NEEDED_AGAIN = ("health", "before_each", "after_each")  # the check has passed already


def recover(session: Session, resources: Sequence[str], commands: Mapping[str, Any]) -> Report:
    """Tidy up after every dead run, so that no ban counts against another's budget. Then carry each on."""
    owners = _owners(session, resources or _unfinished(session.snapshot))
    drain = session.snapshot.runs.get(records.NODES)
    if drain and not set(owners).isdisjoint(drain.covers):
        owners = list(dict.fromkeys((records.NODES, *owners)))
    recoveries = [_Recovery(session, owner, commands) for owner in owners]
    results = [recovery.result for recovery in recoveries]

    def one_after_another(lane: list[_Recovery]) -> Task[None]:
        for recovery in lane:
            endings.conclude(session, recovery.result, (yield from recovery.resume()))
            if recovery.result.ended in (Outcome.FAILED, Outcome.TIMEOUT):
                return

    def work() -> None:
        session.loop.run(recovery.tidy() for recovery in recoveries)
        unfinished = [recovery for recovery in recoveries if recovery.result.kind is Reason.NOT_REACHED]
        lanes = tasks.lanes(session.snapshot, unfinished, lambda recovery: recovery.name, parallel=True)
        session.loop.run(map(one_after_another, lanes))
        session.loop.run([_remove_ownerless(session)])

    return tasks.report(session, results, work)


def _owners(session: Session, resources: Sequence[str]) -> list[str]:
    """Return the name of each lease that is meant. Its resource may have been deleted."""
    snapshot = session.snapshot
    if not session.pacemaker.live:
        message = f"{session.command} works on the live cluster. Leave out --cib and --crm-mon."
        raise InputError(Reason.BAD_USAGE, message)
    named = names.untagged(snapshot, resources)
    owners = (name if name in snapshot.runs else names.owner(snapshot, name).id for name in named)
    return list(dict.fromkeys(owners))


class _Recovery:
    def __init__(self, session: Session, name: str, commands: Mapping[str, Any]) -> None:
        run = session.snapshot.runs.get(name)
        self.session, self.result, self.name = session, Result(run.subject if run else name), name
        self.lease = Lease(session, self.name)
        self.lease.result = self.result
        self._given = Options(**commands).over(session.service_options.get(self.name, Options()))
        self._dead: records.Run | None = None  # the run to carry on with

    def tidy(self) -> Task[None]:
        """Take the dead run's lease and remove its edits. If there is nothing to resume, conclude."""
        session, lease, name = self.session, self.lease, self.name
        yield from tasks.settle(session)
        end = yield from session.loop.until(self.result.resource, _PATIENCE, self._claim)
        if not end:
            dead, cancelled_id = lease.displaced, session.snapshot.properties.get(records.cancel_id(name))
            self._dead = dead if dead and dead.id != cancelled_id else None
            self.result.changed = True
            end = yield from reprobe.take_over(lease, self.result)
        if end:
            yield from lease.release()
            endings.conclude(session, self.result, end)
        elif len(session.snapshot.linked(name) & set(session.snapshot.runs)) > 1:
            displaced = lease.displaced
            yield from lease.release(keep=True)  # its neighbour's steps may need the lease
            lease.displaced = displaced

    def resume(self) -> Task[End]:
        """Take the steps that the dead run had left, and give up the lease."""
        end = self._lacking_commands()
        if end is None and (pipeline := self._pipeline()):
            end = yield from pipeline.roll()
        elif self.name in self.session.snapshot.resources:
            yield from recording.passed(self.session, self.result, ())
        end = yield from self._finish(end)
        resource = self.session.snapshot.resources.get(self.name)
        if outdated := [r.host or "" for r in (resource.replicas if resource else ()) if r.outdated]:
            hosts, roll = ", ".join(outdated), f"pcmk-restart restart {self.name} --outdated"
            change = self.session.snapshot.definition_change(self.name)
            if change.failed and change.failed == change.before:  # apply refuses that definition
                text = f"The definition that was taken back still runs on {hosts}. Run: {roll}"
            else:
                text = f"The old definition still runs on {hosts}. Run apply there, or: {roll}"
            self.session.reporter.note(self.result, text)
        return end

    def _finish(self, end: End | None) -> Task[End]:
        session, lease = self.session, self.lease
        keeps_journal = end is not None and end.is_setback
        if not lease.mine and not lease.lost():
            yield from session.loop.until(self.result.resource, _PATIENCE, lease.claim)
        if not keeps_journal:
            lease.note(hosts=[])
        if end:
            return (yield from lease.finish(end, changed=True, keep=keeps_journal))
        # Tidying up vouches for no replica, and may set Pacemaker moving, so nothing is judged after it.
        end = End(
            Outcome.READY, None, f"Tidied up after the run on {self.result.resource} that was cut short."
        )
        if self._dead and self._dead.resource == records.NODES:  # its checks and hooks are not stored
            message = f"Tidied up, but the {self._dead.title} was cut short, and may be unfinished."
            end = refused(Reason.NEEDS_COMMAND, message, f"Run it again: {self._dead.to_carry_on}")
        yield from lease.release(end)
        return end

    def _claim(self) -> Verdict:
        lease, name, snapshot = self.lease, self.name, self.session.snapshot
        rival = lease.rival()
        if rival and lease.saw_renewal:
            message = f"{rival.command} from {rival.node} is still at work."
            advice = [
                f"To stop it: pcmk-restart cancel {each}"
                for each in (name, *rival.covers)
                if each in snapshot.resources
            ]
            return End(Outcome.SKIPPED, Reason.IN_PROGRESS, message, tuple(advice[:1]))
        if rival or lease.mine or name in _unfinished(snapshot) or snapshot.holder(name):
            return lease.claim()
        return End(Outcome.UNCHANGED, None, f"No run on {name} was cut short.")

    def _lacking_commands(self) -> End | None:
        """Return a refusal if the dead run had a command that neither the caller nor the manifest gives."""
        stored = self._dead.request.get("options") if self._dead else None
        had = [name for name in _NEEDED_AGAIN if isinstance(stored, dict) and stored.get(name)]
        lacking = [name for name in had if not getattr(self._given, name)]
        if not lacking:
            return None
        return refused(
            Reason.NEEDS_COMMAND,
            f"Tidied up, but the run on {self.name} had commands of its own, and commands are not stored.",
            *(Suggestion("restart the rest", name) for name in lacking),
        )

    def _pipeline(self) -> Pipeline | None:
        """Return the pipeline for what is left to do, if anything is."""
        resumed = self._from_journal() or self._from_pending_actions()
        if resumed is None:
            return None
        request, progress = resumed
        options = replace(request.options, **{name: getattr(self._given, name) for name in _NEEDED_AGAIN})
        request = replace(request, local=self.session.local, options=options)
        pipeline = Pipeline(self.session, request, self.result, lease=self.lease)
        pipeline.aim(request, progress)
        return pipeline

    def _from_journal(self) -> tuple[Request, Progress] | None:
        snapshot, dead = self.session.snapshot, self._dead
        if dead is None or self.name not in snapshot.resources:
            return None
        try:
            request, progress = Request.load(self.name, dead.request), Progress.load(dead.progress)
        except (AttributeError, KeyError, TypeError, ValueError, InputError):  # it had no request yet
            return None
        progress = replace(progress, interrupted=progress.interrupted.union(dead.hosts))
        # A replica that failed on a definition on trial is tried once more, which leads to the way back.
        if snapshot.definition_change(self.name).untried:
            failures = snapshot.resources[self.name].failures
            progress = replace(progress, known=progress.known.union(failure.key for failure in failures))
        return request, progress

    def _from_pending_actions(self) -> tuple[Request, Progress] | None:
        snapshot = self.session.snapshot
        replicas = snapshot.resources[self.name].replicas if self.name in snapshot.resources else ()
        request = Request(self.name, tuple(r.host or "" for r in replicas if r.post_start_pending))
        return (request, Progress.only_outdated(snapshot, request)) if request.hosts else None


def _remove_ownerless(session: Session) -> Task[None]:
    def ownerless() -> Change:
        return Change(remove=leftovers.ownerless(session.snapshot)) if session.snapshot.quorum else Change()

    if problem := (yield from session.loop.store("cluster", ownerless)):
        session.reporter.say("cluster", problem.message, kind="warning")


def _unfinished(snapshot: Snapshot) -> list[str]:
    """Return the resources that have a run, a hold, an edit or a pending action of ours."""
    held = filter(None, map(snapshot.holder, snapshot.resources))
    others = (
        name
        for name, resource in snapshot.resources.items()
        if snapshot.edits(name, *ids.DATED)
        or any(replica.post_start_pending for replica in resource.replicas)
    )
    return list(dict.fromkeys((*snapshot.runs, *held, *others)))


def cancel(session: Session, resources: Sequence[str]) -> Report:
    """Ask the runs on these resources to end after their present step."""
    results = [Result(name) for name in _owners(session, resources)]

    def task(result: Result) -> Task[None]:
        endings.conclude(session, result, (yield from _cancel(session, result)))

    return tasks.report(session, results, lambda: session.loop.run(map(task, results)))


def _cancel(session: Session, result: Result) -> Task[End]:
    runs, drain = session.snapshot.runs, session.snapshot.runs.get(records.NODES)
    run = runs.get(result.resource) or (drain if drain and result.resource in drain.covers else None)
    if run is None:
        return End(Outcome.UNCHANGED, None, f"No run is restarting {result.resource}.")

    def flag() -> Change:
        snapshot, name = session.snapshot, records.cancel_id(run.resource)
        is_running = snapshot.runs.get(run.resource, records.Run()).id == run.id
        if not is_running or snapshot.properties.get(name) == run.id:
            return Change()
        return Change(put=(edits.record(name, run.id),))

    if end := (yield from session.loop.store(result.resource, flag)):
        return end
    result.changed = True
    message = f"{run.command} from {run.node} stops after its current step."
    advice = f"If it has died, this now only tidies up: pcmk-restart recover {result.resource}"
    return End(Outcome.SKIPPED, Reason.CANCELLED, message, (advice,))
