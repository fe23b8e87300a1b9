"""The one write path. It owns the conditions, the renewals, the dates, and the retry of passing failures."""

from __future__ import annotations

import calendar
import contextlib
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from ..errors import ClusterError
from ..model import edits
from ..model.edits import Call, Change
from ..model.snapshot import Snapshot
from ..system.pacemaker import Pacemaker
from ..system.tools import PASSING

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_T = TypeVar("_T")
_LEAST_PATIENCE = 10.0  # seconds to keep trying a cluster that does not answer
_TIDY_PATIENCE = 0.7  # seconds for each write after a signal
_AGREEMENT = 10.0  # seconds by which two clocks may differ and still count as one


class Held(Protocol):
    """Something in the CIB that lapses unless it is renewed."""

    resource: str

    def renewal(self, *, alone: bool) -> Sequence[Element]:
        """What to write now. If it would be written `alone`, only what cannot wait for another write."""

    def abandonment(self) -> Change:
        """What to write, on the condition of `Change.lease` alone, when we are interrupted."""


class Writer:
    def __init__(self, pacemaker: Pacemaker, on_silence: Callable[[], None]) -> None:
        self.held: list[Held] = []
        self.deadline = 0.0  # of the waits in progress: until then, passing failures are retried
        self.has_written = self.landed = False  # ever, and at the last commit
        self.failure = ""  # why the last commit was given up
        self._pacemaker, self._machine, self._on_silence = pacemaker, pacemaker.machine, on_silence
        self._judge: str | None = None  # the DC whose clock has been read
        self._lead: float | None = None  # of its wall clock over UTC by ours, unless the two agree

    @property
    def expiry(self) -> str:
        """For an edit written now. The DC judges it, and reads a time with no zone as its local time."""
        when = time.gmtime(self._machine.now() + edits.LIFE + (self._lead or 0))
        return time.strftime("%Y-%m-%d %H:%M:%S", when) + "Z" * (self._lead is None)

    def commit(self, snapshot: Snapshot, changes: Sequence[Change]) -> None:
        """It lands only if the configuration is still that of this look. The next look tells."""
        self.landed, self.failure = False, ""
        try:
            self._commit(snapshot, changes)
        except ClusterError as error:
            if error.kind not in PASSING:
                raise
            self.failure = f"no write landed: {error.message.rstrip('.')}"

    def _commit(self, snapshot: Snapshot, changes: Sequence[Change]) -> None:
        if not snapshot.cib:
            return
        admin_epoch, epoch = snapshot.cib.version
        unchanged = f"@admin_epoch='{admin_epoch}' and @epoch='{epoch}'"
        for resource in (each.replace for each in changes if each.replace is not None):
            self.has_written |= self.retrying(self._pacemaker.replace, unchanged, resource)
            return  # the others decide again
        put = [fragment for each in changes for fragment in each.put]
        put += [fragment for held in self.held for fragment in held.renewal(alone=not put)]
        merged = bool(put) and self.retrying(self._pacemaker.merge, unchanged, edits.merged(put))
        self.landed = merged
        if merged:
            unchanged = f"@admin_epoch='{admin_epoch}' and @epoch='{epoch + 1}'"
            self._read_clock(snapshot.dc)
        due = (each for each in changes if merged or not each.put)
        if paths := [(each.lease or unchanged, xpath) for each in due for xpath in each.remove]:
            self.retrying(self._pacemaker.delete, paths)
        self.has_written |= merged or bool(paths)

    def call(self, calls: Sequence[Call]) -> None:
        for each in calls:
            if not self.retrying(self._pacemaker.call, each):
                return  # the next look tells
            self.has_written = True

    def abandon(self) -> None:
        """Within two seconds. If the cluster does not answer, leases and edits lapse by themselves."""
        changes = [held.abandonment() for held in self.held]
        with contextlib.suppress(ClusterError):
            if paths := [(each.lease, xpath) for each in changes for xpath in each.remove]:
                self._pacemaker.delete(paths, _TIDY_PATIENCE)
            if kept := [each for each in changes if each.put]:
                fragment = edits.merged(fragment for each in kept for fragment in each.put)
                self._pacemaker.merge(" and ".join(each.lease for each in kept), fragment, _TIDY_PATIENCE)

    def retrying(self, work: Callable[..., _T], *arguments: object) -> _T:
        """A write that failed may have landed. Its condition then keeps it from landing twice."""
        try:
            return work(*arguments)
        except ClusterError as error:
            if error.kind not in PASSING:
                raise
        import tenacity  # it is slow to import, and seldom needed

        self._on_silence()
        deadline = max(self.deadline, self._machine.monotonic() + _LEAST_PATIENCE)
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, ClusterError) and e.kind in PASSING),
            stop=lambda _: self._machine.monotonic() > deadline,
            wait=tenacity.wait_fixed(0.5),
            sleep=self._machine.sleep,
            reraise=True,
        )(work, *arguments)

    def _read_clock(self, dc: str | None) -> None:
        """Each node stamps its copy of the CIB at a write, so just after ours the DC's stamp is its time."""
        if dc is None or dc == self._judge:
            return
        with contextlib.suppress(ValueError):
            stamp = time.strptime(self._pacemaker.last_written(dc) or "")
            now = self._machine.now()
            lead = calendar.timegm(stamp) - now
            self._lead = None if abs(lead - time.localtime(now).tm_gmtoff) < _AGREEMENT else lead
            self._judge = dc
