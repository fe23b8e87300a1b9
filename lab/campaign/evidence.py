"""What is known about a round of chaos, from sources other than the product."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lab.cluster.journal import EVERY_RESOURCE, Entry, Journal

GRACE = 2.0  # seconds from Pacemaker showing a fault until the product must have seen it
KILLED = -9


class Change(NamedTuple):
    """A new definition: one more mount, or another value of the parameter `edition`."""

    unit: str
    mount: str = ""
    edition: str = ""

    def is_in(self, start: Entry) -> bool:
        return self.mount in start.mounts if self.mount else start.edition == self.edition


class Aftermath(NamedTuple):
    """The CIB's <configuration> before the round and after `recover`, and the nodes then in standby."""

    before: str
    after: str
    standby: frozenset[str] = frozenset()


class Order(NamedTuple):
    """A write, accepted by the cluster, that takes a host's replica down."""

    time: float
    host: str


class View(NamedTuple):
    """Where crm_mon, on the node that the run is on, showed a healthy replica."""

    time: float
    hosts: frozenset[str]
    standby: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Run:
    node: str
    began: float
    ended: float
    code: int | None  # None if it hung
    output: str = ""
    orders: Sequence[Order] = ()
    words: Sequence[str] = ("restart",)  # the command and its arguments
    standby: frozenset[str] | None = None  # as a drain or undrain ended; None if crm_mon did not answer

    @property
    def command(self) -> str:
        return self.words[0]

    @property
    def title(self) -> str:
        return f"{self.command} on {self.node}"


@dataclass(frozen=True)
class Evidence:
    journal: Journal
    units: Sequence[str]  # the journal's names for what one replica consists of
    hosts: Sequence[str]  # those with a replica; none if there is one replica, which may be anywhere
    runs: Sequence[Run]
    end: float  # when all served again, or when we gave up on that
    settled: bool  # whether Pacemaker was then idle, and the journal showed the right number of primaries
    name: str = ""  # of the resource
    has_primary: bool = False  # it is of use only with a promoted replica
    is_plain: bool = False  # a plain container, which the product has to watch itself
    unmanaged: frozenset[str] = frozenset()  # what crm_mon showed as unmanaged at `end`
    views: Sequence[View] = ()
    fault: str = ""
    victim: str | None = None  # the host that the fault hit; none for a fault that hits only the tool
    struck: float = 0.0
    reconnected: float = 0.0  # for a victim that was cut off
    healed: float = 0.0  # when the victim was cured of its ailment, or was powered on again
    had_no_spare: bool = False  # when the victim lost power, every other node was in standby
    rested: float = 0.0  # when all served again before `recover`, which no earlier order outlasts
    change: Change | None = None
    aftermath: Aftermath | None = None  # once the round is over

    def orders(self) -> list[Order]:
        """Return the bans of all runs and the standbys of the drains, oldest first."""
        standbys = filter(None, (self._standby_of(run) for run in self.runs if run.command == "drain"))
        return sorted([*standbys, *(order for run in self.runs for order in run.orders)])

    def _standby_of(self, drain: Run) -> Order | None:
        """Return its standby, dated at the last moment of the drain at which crm_mon did not yet show it.

        While a node leaves or joins, its crm_mon may show no standby although there is one.
        """
        host, unseen = drain.words[1], None
        for view in self.views:
            if host not in view.standby and view.time <= drain.ended:
                unseen = view.time
            elif host in view.standby and view.time >= drain.began:
                return None if unseen is None else Order(unseen, host)
        return None

    def running(self, when: float) -> set[str]:
        """Return the hosts on which a client would have been served."""
        serves = {}
        for entry in self.journal:
            for unit in self.units:
                if entry.time <= when and entry.resource in (unit, EVERY_RESOURCE):
                    serves[entry.node, unit] = entry.serving
        nodes = {node for node, _ in serves if all(serves.get((node, unit)) for unit in self.units)}
        return nodes - {self.victim} if self.struck <= when < self.reconnected else nodes

    def serving(self, when: float) -> set[str]:
        """Return the hosts on which it served, and was not about to die within its watch."""
        return {host for host in self.running(when) if not self.is_doomed(host, when)}

    def is_doomed(self, host: str | None, when: float) -> bool:
        """Whether a plain container had started that soon dies. Only the product can see that."""
        if not (self.is_plain and self.fault == "dies-late" and host == self.victim and when < self.healed):
            return False
        return bool(self.starts(self.units[-1], host, self.struck, when))

    def has_service(self, when: float) -> bool:
        """Whether any replica served, and where one is needed, a primary."""
        if not self.has_primary:
            return bool(self.running(when))
        acts = [e for e in self.journal if e.time <= when and e.action not in ("monitor", "reload")]
        last = {entry.node: (entry.action, entry.result) for entry in acts}
        return any(last[host] == ("promote", 0) for host in self.running(when))

    def longest_outage(self, since: float, until: float) -> float:
        moments = [since, *(entry.time for entry in self.journal if since < entry.time < until), until]
        longest = lasted = 0.0
        for begin, end in zip(moments, moments[1:]):
            lasted = 0.0 if self.has_service(begin) else lasted + end - begin
            longest = max(longest, lasted)
        return longest

    def is_after_fatal_start(self, when: float) -> bool:
        """Whether Pacemaker had cause to stop every replica: a start had answered "not configured"."""
        starts = self.journal.select(action="start", phase="end", since=self.struck)
        return when < self.healed and any(start.result == 6 and start.time <= when for start in starts)

    def is_empty(self, host: str, when: float) -> bool:
        """Whether all has stopped there, or lost its power. Of a node that is cut off, nobody can know."""
        last: dict[str, Entry] = {}
        for entry in self.journal.select(node=host):
            if entry.time > when:
                break
            if entry.action == "power-off":
                last.clear()
            else:
                last[entry.resource] = entry
        ended = all(entry.phase == "end" and entry.action in ("stop", "exit") for entry in last.values())
        return ended or (host == self.victim and self.struck <= when < self.reconnected)

    def has_changed(self, host: str, when: float) -> bool:
        """Whether the last start there was on the new definition."""
        assert self.change
        starts = [e for e in self.journal.select(self.change.unit, "start", node=host) if e.time <= when]
        return bool(starts) and self.change.is_in(starts[-1])

    def starts(self, unit: str, host: str | None, since: float, until: float) -> list[float]:
        began = self.journal.select(unit, "start", phase="begin", node=host, since=since)
        return [entry.time for entry in began if entry.time <= until]

    def is_hit(self, host: str | None, when: float) -> bool:
        return self.victim is not None and host in (self.victim, None) and self.struck <= when

    def is_known_down(self, host: str | None, when: float) -> bool:
        """Whether crm_mon had shown that without a break for the whole of the grace period."""
        if self.is_doomed(host, when):
            return True
        earlier = [view for view in self.views if view.time <= when - GRACE]
        since = [view for view in self.views if when - GRACE < view.time <= when]
        return bool(earlier) and not any(
            host in view.hosts if host else view.hosts for view in (earlier[-1], *since)
        )

    def is_shown_down(self, host: str, when: float) -> bool:
        earlier = [view for view in self.views if view.time <= when]
        return bool(earlier) and host not in earlier[-1].hosts

    def is_back(self, order: Order, when: float) -> bool:
        """Whether the replica has started since the order, and has served since that start."""
        starts = self.starts(self.units[-1], order.host, order.time, when)
        entries = self.journal.select(self.units[-1], node=order.host, since=starts[0]) if starts else []
        return any(entry.serving and entry.time <= when for entry in entries)

    def clock(self, when: float) -> str:
        return f"{when - self.runs[0].began:.2f} s"
