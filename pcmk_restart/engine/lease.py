"""The lease on a resource, which also holds the journal of the run that has it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..decide import gate, leftovers
from ..formats import ids
from ..model import edits, records
from ..model.edits import Change
from ..model.records import Run
from ..model.verdicts import NO_QUORUM, End, Verdict, Wait, refused
from ..reasons import Reason
from ..system import processes
from .loop import Task, writing
from .session import Session

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_MARGIN = 5.0  # seconds before their expiry after which edits are not renewed any more


class Lease:
    run: Run
    _renewed: float  # when the last renewal that is known to have landed was sent

    def __init__(self, session: Session, resource: str) -> None:
        self.session, self.resource = session, resource
        self.edits: set[str] = set()  # the ids of the dated edits that this run has made, and renews
        self.displaced: Run | None = None  # the dead run that we took it from
        self.saw_renewal = False
        self.period = records.RENEW_EVERY  # of renewals that no other write carries
        self._reset()

    @property
    def stored(self) -> Run | None:
        return self.session.snapshot.runs.get(self.resource)

    @property
    def mine(self) -> bool:
        stored = self.stored
        if stored is None or stored.id != self.run.id or stored.released:
            return False
        self._had, self._renewed = True, self._sent.get(stored.beat, self._renewed)
        return True

    @property
    def is_sure(self) -> bool:
        """Whether it was renewed so lately that nobody can take it over within half of its life."""
        return self.mine and self.session.machine.monotonic() - self._renewed < records.LEASE_LIFE / 2

    @property
    def cancelled(self) -> End | None:
        if self.session.snapshot.properties.get(records.cancel_id(self.resource)) != self.run.id:
            return None
        return refused(
            Reason.CANCELLED, f"The {self.run.command} of {self.resource} was cancelled before its next step."
        )

    def lost(self) -> End | None:
        if self.mine or not self._had:
            return None
        taker = f"{self.stored.node} took it over" if self.stored else "it was removed"
        advice = f"See: pcmk-restart status {self.resource}"
        return refused(Reason.LEASE_LOST, f"This run lost its lease on {self.resource}: {taker}. {advice}")

    def rival(self, covers: Iterable[str] = ()) -> Run | None:
        """A live run that has a claim on the resource, or on one of these."""
        return self._rival_of(self.run, covers)

    def turn(self, covers: Iterable[str] = ()) -> Verdict:
        """None if no live run is in the way. A holder has its own deadline, so waiting for it has none."""
        if (lost := self.lost()) or not (rival := self.rival(covers)):
            return lost
        why = f"waiting for {rival.command} of {rival.resource} from {rival.node}, which holds the lease"
        is_free = not self.mine  # two holders must not wait for each other for ever
        return Wait(why, idle=True, excused=is_free, unhurried=is_free)

    def claim(self, covers: Iterable[str] = ()) -> Verdict:
        """None once the lease is ours and covers these too, and what a dead run had written is gone."""
        snapshot, covered = self.session.snapshot, sorted({*self.run.covers, *covers} - {self.resource})
        if self.mine and self.stored and self.stored.covers == covered:
            return self.write(Change(remove=leftovers.of_dead_run(snapshot, self.resource, self.edits)))
        if verdict := self.turn(covered):
            return verdict
        if snapshot.unsettled or not snapshot.quorum:
            return Wait(snapshot.unsettled) if snapshot.unsettled else NO_QUORUM
        if not self.mine and (dead := self.stored):
            # Its replica is unproven until someone proves it, so its journal lives on in ours.
            self.displaced = dead
            self.note(hosts=dead.hosts, request=dead.request, progress=dead.progress)
        if self not in self.session.loop.writer.held:
            self.session.loop.writer.held.append(self)
        self.note(covers=covered)
        return writing(Change(put=(self._record(),)))

    def note(self, **journal: Any) -> None:
        """It is stored with the next write."""
        self.run = replace(self.run, **journal)

    def write(self, change: Change) -> Verdict:
        if self._is_ahead:
            change = replace(change, put=(*change.put, self._record()))
        return writing(replace(change, lease=self._condition))

    def finish(self, end: End, *, changed: bool, keep: bool = False) -> Task[End]:
        """Release it, and return how the run ends: the write can take long, and a success may not last.

        A run that changed nothing leaves no history.
        """
        judged, run = self.session.snapshot, self.run
        vouches = changed and not end.reason and self in self.session.loop.writer.held
        yield from self.release(end if changed else None, keep=keep)
        if not vouches or self._rival_of(run, run.covers):  # the next in turn may have begun
            return end
        return gate.lapsed(self.session.snapshot, judged, (self.resource, *run.covers)) or end

    def release(self, end: End | None = None, *, keep: bool = False) -> Task[None]:
        """`end` goes into the history. The journal stays if asked for, or if its replica is unproven."""
        if self not in self.session.loop.writer.held:
            return
        keep |= bool(self.run.hosts or self.session.snapshot.edits(self.resource, ids.HOLD))
        self.edits.clear()

        def rest() -> Change:
            snapshot, last = self.session.snapshot, self.abandonment()
            if not self.mine or not snapshot.quorum:
                return Change()
            if not keep:
                return replace(
                    last, put=self._chronicle(end), remove=leftovers.after_run(snapshot, self.resource)
                )
            return (
                replace(last, put=())
                if snapshot.edits(self.resource, *ids.DATED)
                else replace(last, remove=())
            )

        self._is_leaving = True
        yield from self.session.loop.store(self.resource, rest)
        self.session.loop.writer.held.remove(self)
        self.displaced = None
        self._reset()

    def renewal(self, *, alone: bool) -> Sequence[Element]:
        cib = self.session.snapshot.cib
        if not cib or not self.mine or self._is_leaving:
            return []
        age = self.session.machine.monotonic() - self._renewed
        if age > edits.LIFE - _MARGIN:  # what they stopped may be back by now
            self.edits.clear()
        if age < (self.period if alone else records.RENEW_EVERY / 2) and (alone or not self._is_ahead):
            return []
        expiry = self.session.loop.writer.expiry
        return [self._record(), *(edits.renewal(cib, name, expiry) for name in self.edits & cib.edits)]

    def abandonment(self) -> Change:
        """Let what we stopped start again, and leave the journal for `recover`."""
        released = replace(self.run, released=True)
        dated = edits.lifted(ids.of(kind, self.resource) for kind in ids.DATED)
        return Change(put=(edits.lease(released),), remove=dated, lease=self._condition)

    def _rival_of(self, ours: Run, covers: Iterable[str]) -> Run | None:
        wanted = {self.resource, *covers}
        others = (run for run in self.session.snapshot.runs.values() if run.id != ours.id)
        alive = [run for run in others if wanted & {run.resource, *run.covers} and self._is_alive(run)]
        return alive[0] if alive else None

    def _chronicle(self, end: End | None) -> tuple[Element, ...]:
        old = new = self.session.snapshot.past_runs(self.resource)
        if self.displaced:
            new = new.with_run(self.displaced, "cut-short", None)
        if end:
            new = new.with_run(
                replace(self.run, renewed=self._began),
                end.outcome.value,
                end.reason.value if end.reason else None,
            )
        return (edits.record(records.history_id(self.resource), new),) if new != old else ()

    @property
    def _condition(self) -> str:
        ours = f"@id='{records.run_id(self.resource)}' and contains(@description,'{self.run.id}')"
        return f"configuration/{records.RUNS}[{ours}]"

    @property
    def _is_ahead(self) -> bool:
        """Whether the stored journal has yet to learn of the step in flight."""
        journals = (
            json.dumps([run.hosts, run.request, run.progress]) for run in (self.run, self.stored) if run
        )
        return bool(self.run.hosts) and len(set(journals)) > 1

    def _reset(self) -> None:
        session = self.session
        node = session.local or session.machine.hostname()
        self.run = Run(
            self.resource,
            os.urandom(6).hex(),
            node,
            processes.identity(os.getpid()),
            session.command,
            comment=session.comment,
        )
        self._had, self._is_leaving, self._renewed = False, False, 0.0
        self._began = int(session.machine.now())
        self._sent: dict[int, float] = {}  # when each beat was written

    def _record(self) -> Element:
        self.note(beat=self.run.beat + 1, renewed=int(self.session.machine.now()))
        self._sent[self.run.beat] = self.session.machine.monotonic()
        return edits.lease(self.run)

    def _is_alive(self, run: Run) -> bool:
        """By our own clock only. A wrong guess is safe, since each of a holder's writes tests its lease."""
        if run.released or processes.has_exited(run.process):
            return False
        now = self.session.machine.monotonic()
        beat, since = self.session.beats.get(run.id, (run.beat, now))
        self.saw_renewal |= beat != run.beat
        if beat != run.beat or self.session.snapshot.unsettled:
            since = now
        self.session.beats[run.id] = run.beat, since
        return now - since < records.LEASE_LIFE
