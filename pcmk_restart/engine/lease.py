"""The lease on a resource. It is taken by the same atomic write as the first change made under it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..errors import ClusterError
from ..formats import ids
from ..model import edits, records
from ..model.records import Run
from ..model.verdicts import NO_QUORUM, End, Wait, refused
from ..results import Event
from ..system import processes
from .session import Session, Task, timed_out

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_TIDY_PATIENCE = 0.7  # seconds for each of the two writes after a signal


class Lease:
    def __init__(self, session: Session, resource: str) -> None:
        self.session, self.resource = session, resource
        self.run = self._new_run()
        self._had = False
        self._renewed = 0.0
        self._displaced: Run | None = None  # the dead run that we took it from
        self._watched: dict[str, tuple[int, float]] = {}  # by run: its last beat, and when we first saw that
        self.saw_renewal = False

    @property
    def stored(self) -> Run | None:
        return self.session.snapshot.runs.get(self.resource)

    @property
    def mine(self) -> bool:
        held = self.stored is not None and self.stored.id == self.run.id
        self._had |= held
        return held

    @property
    def condition(self) -> str:
        """For writes that need only the lease, whatever else has changed."""
        ours = f"@id='{records.run_id(self.resource)}' and contains(@description,'{self.run.id}')"
        return f"configuration/{records.RUNS}[{ours}]"

    @property
    def cancelled(self) -> bool:
        return self.session.snapshot.properties.get(records.cancel_id(self.resource)) == self.run.id

    def lost(self) -> End | None:
        if self.mine or not self._had:
            return None
        taker = f"{self.stored.node} took it over" if self.stored else "it was removed"
        message = (
            f"This run lost its lease on {self.resource}: {taker}. See: pcmk-restart status {self.resource}"
        )
        return refused("lease-lost", message)

    def rival(self, covers: Iterable[str] = ()) -> Run | None:
        """A live run that has a claim on the resource, or on one of these."""
        wanted = {self.resource, *covers}
        others = (run for run in self.session.snapshot.runs.values() if run.id != self.run.id)
        alive = [run for run in others if wanted & {run.resource, *run.covers} and self._is_alive(run)]
        return alive[0] if alive else None

    def queue(self, rival: Run) -> Task[None]:
        """One look's wait behind a rival. That has no deadline: the holder has its own, or stops renewing."""
        text = f"waiting for {rival.command} of {rival.resource} from {rival.node}, which holds the lease"
        self.session.say(Event(self.resource, text, kind="phase"))
        yield from self.session.pause(time.monotonic() + 3 * records.LEASE_LIFE)

    def write(self, fragments: Iterable[Element] = (), **journal: Any) -> Task[bool]:
        """Take or renew the lease and make these changes, all or nothing. Ask `rival` first."""
        if self.lost():
            return False
        self._displaced = self._displaced if self.mine else self.stored
        before, self.run = self.run, replace(self.run, **journal)
        if self not in self.session.held:
            self.session.held.append(self)
        if (yield from self.session.write([*fragments, self._record()])):
            self._had = True
            return True
        self.run = replace(before, beat=self.run.beat)
        return False

    def acquire(self, timeout: float, covers: Iterable[str] = ()) -> Task[End | None]:
        covered = sorted({*self.run.covers, *covers})
        deadline = time.monotonic() + timeout
        while not (self.mine and covered == self.run.covers):
            snapshot = self.session.snapshot
            if lost := self.lost():
                return lost
            if snapshot.dc is not None and not snapshot.quorum:
                return NO_QUORUM
            rival = self.rival(covered)
            if time.monotonic() > deadline:
                if why := "another run has a claim on it or its dependents" if rival else snapshot.unsettled:
                    return timed_out(self.resource, timeout, Wait(why))
                return self.session.unwritable(self.resource, timeout)
            if rival:
                yield from self.queue(rival)
                if not self.mine:  # two holders must not wait for each other for ever
                    deadline = time.monotonic() + timeout
            elif snapshot.unsettled:
                yield from self.session.pause(deadline)
            else:
                yield from self.write(covers=covered)
        return None

    def lift(self, *kinds: str) -> None:
        self.session.pacemaker.delete(self.condition, edits.temporary(self.resource, *kinds))

    def release(self) -> None:
        """If the cluster does not answer, the lease and the dated edits lapse by themselves."""
        if self in self.session.held:
            own = edits.of_run(self.resource)
            with contextlib.suppress(ClusterError):
                self.session.pacemaker.delete(
                    self.condition, edits.temporary(self.resource, ids.DOWN, ids.DEMOTE) + own
                )
            self.session.held.remove(self)
            self.run, self._had = self._new_run(), False

    def hand_back(self) -> None:
        """Release it without having restarted anything. A replica that a dead run left is still unproven."""
        if (dead := self._displaced) and dead.hosts and self.mine:
            with contextlib.suppress(ClusterError):
                self.session.pacemaker.write(self.condition, edits.lease(replace(dead, released=True)))
        self.release()

    def renewal(self, *, urgent: bool) -> list[Element]:
        cib = self.session.snapshot.cib
        due = time.monotonic() - self._renewed > records.RENEW_EVERY * (1 if urgent else 0.5)
        if not (
            cib and self.mine and (due or (urgent and self.stored and self.stored.beat != self.run.beat))
        ):
            return []
        return [self._record(), *edits.renewals(cib, self.resource, time.time())]

    def abandon(self) -> None:
        """Let what we stopped start again, and leave the journal for `recover`."""
        cluster = self.session.pacemaker
        cluster.delete(self.condition, edits.temporary(self.resource, ids.DOWN, ids.DEMOTE), _TIDY_PATIENCE)
        self.run = replace(self.run, released=True)
        cluster.write(self.condition, self._record(), _TIDY_PATIENCE)

    def _new_run(self) -> Run:
        node = self.session.local or os.uname().nodename
        return Run(
            self.resource, os.urandom(6).hex(), node, processes.identity(os.getpid()), self.session.command
        )

    def _record(self) -> Element:
        self.run = replace(self.run, beat=self.run.beat + 1, renewed=int(time.time()))
        self._renewed = time.monotonic()
        return edits.lease(self.run)

    def _is_alive(self, run: Run) -> bool:
        """By our own clock only. A wrong guess is safe, since each of a holder's writes tests its lease."""
        if run.released or processes.has_exited(run.process):
            return False
        now = time.monotonic()
        beat, since = self._watched.get(run.id, (run.beat, now))
        self.saw_renewal |= beat != run.beat
        if beat != run.beat or self.session.snapshot.unsettled:
            since = now
        self._watched[run.id] = run.beat, since
        return now - since < records.LEASE_LIFE
