"""The lease on a resource, which also holds the journal of the run that has it.

Renewing the lease renews the run's dated edits too. So when a run dies or hangs, they all expire together.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..decide import leftovers
from ..decide.definition import hold
from ..decide.safety import losses
from ..formats import Element, ids
from ..model import edits, records
from ..model.edits import Change
from ..model.records import Run
from ..model.verdicts import NO_QUORUM, End, Verdict, Wait, refused
from ..reasons import Reason
from ..results import Result
from ..system import processes, users
from .loop import Task, writing
from .session import Session

# An edit that is this many seconds from its expiry is not renewed: the write might revive an expired one.
_MOST_DETAILS = 12  # moves, and lines of a difference, in one entry of the history
_MARGIN = 2.0


class Lease:
    run: Run
    _renewed_at: float

    def __init__(self, session: Session, resource: str) -> None:
        self.session, self.resource = session, resource
        self.edits: set[str] = set()  # the ids of the dated edits that this run has made, and renews
        self.renews_hold = False  # this run has made a hold, which has not expired
        self.displaced: Run | None = None  # the dead run that we took it from
        self.saw_renewal = False  # of a rival's lease
        self.period = records.RENEW_EVERY  # of renewals that no other write carries
        self.is_demoting = False  # and that must be left to finish
        self.result: Result | None = None  # what the history is to tell of this run
        self._writer = session.loop.writer
        self._reset()

    @property
    def stored(self) -> Run | None:
        """The run that the CIB has for this resource, whoever it belongs to."""
        return self.session.snapshot.runs.get(self.resource)

    @property
    def mine(self) -> bool:
        stored = self.stored
        if stored is None or stored.id != self.run.id or stored.released:
            return False
        self._was_mine = True
        self._renewed_at = self._sent_at.get(stored.beat, self._renewed_at)
        return True

    @property
    def age(self) -> float:
        """Seconds since we sent the last renewal that is known to have landed."""
        return self.session.machine.monotonic() - self._renewed_at

    @property
    def is_due(self) -> bool:
        """Whether it needs a renewal now, even if that takes a write of its own."""
        return self.mine and self.age >= self.period

    @property
    def cancelled(self) -> End | None:
        """The ending of this run, if someone has cancelled it."""
        if self.session.snapshot.properties.get(records.cancel_id(self.resource)) != self.run.id:
            return None
        return refused(Reason.CANCELLED, f"The {self.run.title} was cancelled before its next step.")

    def lost(self) -> End | None:
        """Return the ending of this run if it had the lease and has it no longer."""
        if self.mine or not self._was_mine:
            return None
        how = f"{self.stored.node} took it over" if self.stored else "it was removed"
        return refused(
            Reason.LEASE_LOST,
            f"This run lost its lease on {self.run.subject}: {how}.",
            "See: pcmk-restart status",
        )

    def rival(self, covers: Iterable[str] = ()) -> Run | None:
        """Return a live run that has a claim on the resource, or on one of `covers`."""
        return self._rival_of(self.run, covers)

    def turn(self, covers: Iterable[str] = ()) -> Verdict:
        """Return None if no live run is in the way. A holder has its own deadline, so the wait has none."""
        if lost := self.lost():
            return lost
        rival = self.rival(covers)
        if rival is None:
            return None
        why = f"waiting for {rival.title} from {rival.node}, which holds the lease"
        holds_nothing = not self.mine  # two holders must not wait for each other for ever
        return Wait(why, idle=True, excused=holds_nothing, unhurried=holds_nothing)

    def claim(self, covers: Iterable[str] = ()) -> Verdict:
        """Return None once the lease is ours and covers these too, and a dead run's edits are gone."""
        snapshot = self.session.snapshot
        covered = sorted({*self.run.covers, *covers} - {self.resource})
        if self.mine and self.stored and self.stored.covers == covered:
            dead_edits = leftovers.of_dead_run(snapshot, self.resource, self.edits)
            dead_hold = () if self.renews_hold else leftovers.expired_hold(snapshot, self.resource)
            return self.write(Change(remove=dead_edits + dead_hold))
        if verdict := self.turn(covered):
            return verdict
        if snapshot.unsettled:
            return Wait(snapshot.unsettled)
        if not snapshot.quorum:
            return NO_QUORUM
        if not self.mine and (dead := self.stored):
            # Its replica is unverified until someone verifies it, so its journal lives on in ours.
            self.displaced = dead
            self.note(hosts=dead.hosts, request=dead.request, progress=dead.progress)
        if self not in self._writer.held:
            self._writer.held.append(self)
        self.note(covers=covered)
        return writing(Change(put=self._renewed()))

    def note(self, **journal: Any) -> None:
        """Change the journal. It is stored with the next write."""
        self.run = replace(self.run, **journal)

    def write(self, change: Change) -> Verdict:
        """Return a Wait that writes the change, with the journal if that has news. None if neither is due."""
        if self._has_unstored_step:
            change = replace(change, put=(*self._renewed(), *change.put))
        return writing(replace(change, lease=self._condition))

    def finish(self, end: End, *, changed: bool, keep: bool = False) -> Task[End]:
        """Release the lease, and return how the run ends: the write can take long, and success may not last.

        A run that changed nothing leaves no history.
        """
        judged, run = self.session.snapshot, self.run
        vouches = changed and not end.reason and self in self._writer.held
        problem = yield from self._give_up(end if changed else None, keep)
        if vouches and not self._rival_of(run, run.covers):  # else the next in turn may have begun
            end = losses.lapsed(self.session.snapshot, judged, (self.resource, *run.covers)) or end
        return replace(end, advice=(*end.advice, problem)) if problem else end

    def release(self, end: End | None = None, *, keep: bool = False) -> Task[None]:
        """Release the lease, put `end` into the history, and warn if the cluster does not take that.

        The journal stays if `keep` is set, or if a replica in it is unverified.
        """
        if problem := (yield from self._give_up(end, keep)):
            self.session.reporter.say(self.run.subject, problem, kind="warning")

    def renewal(self, *, alone: bool) -> Sequence[Element]:
        """Return what renews the lease and our edits, if that is due. Beside another write it is sooner."""
        if not self.mine or self._is_leaving:
            return ()
        rides_along = not alone and (self.age >= records.RENEW_EVERY / 2 or self._has_unstored_step)
        return self._renewed() if self.is_due or rides_along else ()

    def abandonment(self) -> Change:
        """Return the change that lets what we stopped start again, and leaves the journal for `recover`.

        A hold is left to expire, since Pacemaker must probe the replicas before it manages them again. So is
        what gives a demoted primary its role back, and a demote that must finish.
        """
        return self._released(ids.DOWN, ids.PIN, *(() if self.is_demoting else (ids.DEMOTE,)))

    def _released(self, *kinds: str) -> Change:
        released = replace(self.run, released=True)
        dated = edits.lifted(ids.of(kind, self.resource) for kind in kinds)
        return Change(put=(edits.lease(released),), remove=dated, lease=self._condition)

    def _give_up(self, end: End | None, keep: bool) -> Task[str]:
        """Release the lease. Return a sentence for the user if that could not be written."""
        if self not in self._writer.held:
            return ""
        keep |= bool(self.run.hosts) or self.session.snapshot.holder(self.resource) == self.resource
        self.edits.clear()
        self.renews_hold = False
        self._is_leaving = True
        problem = yield from self.session.loop.store(self.run.subject, lambda: self._last_write(end, keep))
        is_left_behind, to_carry_on = self.mine, self.run.to_carry_on
        self._writer.held.remove(self)
        self.displaced = None
        self._reset()
        if not is_left_behind:
            return ""
        cause = problem.message if problem else NO_QUORUM.message
        return (
            f"The end of this run could not be recorded in the CIB. {cause} Its constraints expire by "
            f"themselves. To tidy up: {to_carry_on}"
        )

    def _last_write(self, end: End | None, keep: bool) -> Change:
        snapshot, abandonment = self.session.snapshot, self._released(*ids.DATED)
        if not self.mine or not snapshot.quorum:
            return Change()
        if not keep:
            everything = leftovers.after_run(snapshot, self.resource)
            return replace(abandonment, put=self._history(end), remove=everything)
        # Once the journal says "released" the lease is no longer ours, so the edits must go first.
        if snapshot.edits(self.resource, *ids.DATED):
            return replace(abandonment, put=())
        return replace(abandonment, remove=())

    def _rival_of(self, ours: Run, covers: Iterable[str]) -> Run | None:
        wanted = {self.resource, *covers}
        others = (run for run in self.session.snapshot.runs.values() if run.id != ours.id)
        alive = [run for run in others if wanted & {run.resource, *run.covers} and self._is_alive(run)]
        return alive[0] if alive else None

    def _history(self, end: End | None) -> tuple[Element, ...]:
        """Return the history with the dead run that we displaced and with this one, unless it is stored."""
        old = new = self.session.snapshot.past_runs(self.resource)
        if self.displaced:
            new = new.with_run(self.displaced, "cut-short", None)
        if end:
            reason = end.reason.value if end.reason else None
            new = new.with_run(
                replace(self.run, renewed=self._began), end.outcome.value, reason, **self._details
            )
        return (edits.record(records.history_id(self.resource), new),) if new != old else ()

    @cached_property
    def _details(self) -> dict[str, Any]:
        """They are made once, so that the history that is being written stays the same."""
        result = self.result or Result(self.resource)
        moves = [move for step in result.steps if step.seconds is not None for move in step.moves]
        return {
            "seconds": int(self.session.machine.now()) - self._began,
            "moves": [move for move in moves if move["from"] != move["to"]][:_MOST_DETAILS],
            "changes": [line[: records.LONGEST_COMMENT] for line in result.diff[:_MOST_DETAILS]],
        }

    @property
    def _condition(self) -> str:
        ours = f"@id='{records.run_id(self.resource)}' and contains(@description,'{self.run.id}')"
        return f"configuration/{records.RUNS}[{ours}]"

    @property
    def _has_unstored_step(self) -> bool:
        """Whether the stored journal has yet to learn of the step in flight."""

        def journal(run: Run) -> str:
            return json.dumps([run.hosts, run.request, run.progress])

        stored = self.stored
        return bool(self.run.hosts) and stored is not None and journal(stored) != journal(self.run)

    def _reset(self) -> None:
        session = self.session
        vars(self).pop("_details", None)
        self.run = Run(
            resource=self.resource,
            id=os.urandom(6).hex(),
            node=session.local or session.machine.hostname(),
            process=processes.identity(os.getpid()),
            command=session.command,
            comment=session.comment,
            user=users.caller(),
        )
        self._was_mine = False
        self._is_leaving = False
        self._began = int(session.machine.now())
        self._renewed_at = 0.0
        self._sent_at: dict[int, float] = {}  # by beat

    def _renewed(self) -> tuple[Element, ...]:
        """Return the lease with its next beat, and new dates for our edits that have not expired."""
        snapshot, machine = self.session.snapshot, self.session.machine
        cib = snapshot.known_cib
        shortest_life = hold.PROBE_BAN_LIFE if hold.has_probe_ban(snapshot, self.resource) else edits.LIFE
        if self.age > shortest_life - _MARGIN:
            self.renews_hold = False
        if self.age > edits.LIFE - _MARGIN:  # what they stopped may be back by now
            self.edits.clear()
        self.note(beat=self.run.beat + 1, renewed=int(machine.now()))
        self._sent_at[self.run.beat] = machine.monotonic()
        dates = [edits.renewal(cib, name, self._writer.expiry) for name in self.edits & cib.edits]
        if self.renews_hold:
            dates += hold.renewal(cib, self.resource, self._writer.date_in)
        return edits.lease(self.run), *dates

    def _is_alive(self, run: Run) -> bool:
        """Judge by our own clock only. A wrong guess is safe: each of a holder's writes tests its lease."""
        if run.released or processes.has_exited(run.process):
            return False
        now = self.session.machine.monotonic()
        beat, since = self.session.beats.get(run.id, (run.beat, now))
        self.saw_renewal |= beat != run.beat
        if beat != run.beat or self.session.snapshot.unsettled:
            since = now
        self.session.beats[run.id] = run.beat, since
        return now - since < records.LEASE_LIFE
