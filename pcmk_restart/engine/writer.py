"""The one write path. It owns the conditions, the renewals, the dates, and the retry of passing failures."""

from __future__ import annotations

import calendar
import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from ..errors import ClusterError
from ..formats import Element
from ..model import edits
from ..model.edits import Call, Change
from ..model.snapshot import Snapshot
from ..system.pacemaker import Pacemaker
from ..system.tools import PASSING

_T = TypeVar("_T")
_LEAST_PATIENCE = 10.0  # seconds to keep trying a cluster that does not answer
_TIDY_PATIENCE = 0.7  # seconds for each write after a signal


class Held(Protocol):
    """Something in the CIB that lapses unless it is renewed."""

    resource: str

    def renewal(self, *, alone: bool) -> Sequence[Element]:
        """Return what to write now. If it would be written `alone`, only what cannot wait."""

    def abandonment(self) -> Change:
        """Return what to write, on the condition of `Change.lease` alone, when we are interrupted."""


class Writer:
    def __init__(self, pacemaker: Pacemaker, on_silence: Callable[[], None]) -> None:
        """`on_silence` is called when the cluster does not answer, before we try again."""
        self.held: list[Held] = []
        self.deadline = 0.0  # of the waits in progress: until then, passing failures are retried
        self.has_written = False
        self.landed = False  # whether what the last commit added has landed
        self.failure = ""  # why the last commit was given up
        self._pacemaker = pacemaker
        self._machine = pacemaker.machine
        self._on_silence = on_silence
        self._clock_read_on: str | None = None  # the DC
        self._lead: float | None = None  # of the DC's wall clock over UTC by ours, unless the two agree

    @property
    def expiry(self) -> str:
        """The end date for an edit that is written now."""
        return self.date_in(edits.LIFE)

    def date_in(self, seconds: float) -> str:
        """Return that moment by the clock of the DC, which reads a time with no zone as its local time."""
        if self._lead is None:
            return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(self._machine.now() + seconds))
        return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(self._machine.now() + seconds + self._lead))

    def commit(self, snapshot: Snapshot, changes: Sequence[Change]) -> None:
        """Write the changes if the configuration is still that of the snapshot. The next snapshot tells."""
        self.landed = False
        self.failure = ""
        try:
            self._commit(snapshot, changes)
        except ClusterError as error:
            if not _is_passing(error):
                raise
            self.failure = f"no write landed: {error.message.rstrip('.')}"

    def call(self, calls: Sequence[Call]) -> None:
        """Make the calls in order, up to the first that finds no quorum. The next snapshot tells."""
        for call in calls:
            if not self.retrying(self._pacemaker.call, call):
                return
            self.has_written = True

    def abandon(self) -> None:
        """Give up all leases within two seconds. If the cluster does not answer, they lapse by themselves."""
        changes = [held.abandonment() for held in self.held]
        with contextlib.suppress(ClusterError):
            if paths := [(change.lease, xpath) for change in changes for xpath in change.remove]:
                self._pacemaker.delete(paths, _TIDY_PATIENCE)
            if journals := [change for change in changes if change.put]:
                condition = " and ".join(change.lease for change in journals)
                (fragment,) = edits.joined(fragment for change in journals for fragment in change.put)
                self._pacemaker.merge(condition, fragment, _TIDY_PATIENCE)

    def retrying(self, work: Callable[..., _T], *arguments: object) -> _T:
        """Return the result of `work`, and try it again while the cluster does not answer.

        A write that failed may have landed. Its condition then keeps it from landing twice.
        """
        try:
            return work(*arguments)
        except ClusterError as error:
            if not _is_passing(error):
                raise
        import tenacity  # it is slow to import, and seldom needed

        self._on_silence()
        deadline = max(self.deadline, self._machine.monotonic() + _LEAST_PATIENCE)
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            stop=lambda _: self._machine.monotonic() > deadline,
            wait=tenacity.wait_fixed(0.5),
            sleep=self._machine.sleep,
            reraise=True,
        )(work, *arguments)

    def _commit(self, snapshot: Snapshot, changes: Sequence[Change]) -> None:
        if not snapshot.cib:
            return
        admin_epoch, epoch = snapshot.cib.version
        replacing = next((change for change in changes if change.replace is not None), None)
        if replacing is not None:  # it needs a write of its own, so the other tasks decide again
            condition = " and ".join((_version_is(admin_epoch, epoch), *replacing.only_if))
            self.has_written |= self.retrying(self._pacemaker.replace, condition, replacing.replace)
            return
        added = [fragment for change in changes for fragment in change.put]
        renewals = [fragment for held in self.held for fragment in held.renewal(alone=not added)]
        for section in edits.joined(added + renewals):
            self.landed = self._merge(snapshot.dc, _version_is(admin_epoch, epoch), section)
            if not self.landed:
                break
            epoch += section.tag == "configuration"
        self._delete(_version_is(admin_epoch, epoch), [c for c in changes if self.landed or not c.put])

    def _merge(self, dc: str | None, condition: str, section: Element) -> bool:
        """Return whether it has landed."""
        began = self._machine.now()
        if not self.retrying(self._pacemaker.merge, condition, section):
            return False
        self.has_written = True
        if dc and dc != self._clock_read_on and section.tag == "configuration":
            self._read_clock(dc, began)
        return True

    def _delete(self, condition: str, changes: Sequence[Change]) -> None:
        if paths := [(change.lease or condition, xpath) for change in changes for xpath in change.remove]:
            self.retrying(self._pacemaker.delete, paths)
            self.has_written = True

    def _read_clock(self, dc: str, write_began: float) -> None:
        """Learn how far the DC's clock is from ours, by the time that it stamped on our last write."""
        try:
            stamp = calendar.timegm(time.strptime(self._pacemaker.last_written(dc) or ""))
        except ValueError:
            return
        now = self._machine.now()
        # The stamp is in local time and in whole seconds. It was made between `write_began` and now.
        by_our_zone = stamp - time.localtime(now).tm_gmtoff
        self._lead = None if write_began - 2 <= by_our_zone <= now + 1 else stamp - (write_began + now) / 2
        self._clock_read_on = dc


def _version_is(admin_epoch: int, epoch: int) -> str:
    return f"@admin_epoch='{admin_epoch}' and @epoch='{epoch}'"


def _is_passing(error: BaseException) -> bool:
    return isinstance(error, ClusterError) and error.kind in PASSING
