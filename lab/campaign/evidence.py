"""What is known about a round of chaos, from sources other than the product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

from lab.campaign.results import Result
from lab.cluster.journal import EVERY_RESOURCE, Entry, Journal

GRACE = 2.0  # seconds from Pacemaker showing a fault until the product must have seen it
CANARY_WATCH, WATCH = 30.0, 5.0  # seconds for which the first of several replicas is watched, and any other
ROLLING = ("restart", "update", "push")  # the commands that restart every replica from one node
KILLED = -9
ADDRESS = "vip"  # the resource of a shape's floating address

Places = Callable[[float], set[str]]  # the hosts on which something was, at a given time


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
    observers: Sequence[str] = ()  # what is left of them


class Order(NamedTuple):
    """A write, accepted by the cluster, that takes a host's replica down."""

    time: float
    host: str


class View(NamedTuple):
    """Where crm_mon, on the node that the run is on, showed a healthy replica."""

    time: float
    hosts: frozenset[str]
    standby: frozenset[str] = frozenset()


class Sighting(NamedTuple):
    """The nodes whose interface had the floating address, from this time until the next sighting."""

    time: float
    hosts: frozenset[str]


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
    configuration: str = ""  # the CIB's, as a run ended that says that it has undone something
    results: Sequence[Result] | None = ()  # None if it printed none that can be read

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
    is_plain: bool = False  # a plain container, of which Pacemaker sees little
    lifetime: float = 0.0  # seconds from the start of a service that dies late to its death
    unmanaged: frozenset[str] = frozenset()  # what crm_mon showed as unmanaged at `end`
    views: Sequence[View] = ()
    has_address: bool = False
    sightings: Sequence[Sighting] = ()
    fencing: bool = False
    fault: str = ""
    victim: str | None = None  # the host that the fault hit; none for a fault that takes no replica down
    struck: float = 0.0
    reconnected: float = 0.0  # for a victim that was cut off
    healed: float = 0.0  # when the lab had done its part: the ailment was cured, or the node was back
    had_no_spare: bool = False  # when the victim left the cluster, every other node was in standby
    rested: float = 0.0  # when all served again before `recover`, which no earlier order outlasts
    change: Change | None = None
    aftermath: Aftermath | None = None  # once the round is over

    # The runs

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

    @property
    def drained(self) -> set[str]:
        return {run.words[1] for run in self.runs if run.command == "drain"}

    def has_rival(self, run: Run) -> bool:
        """Whether another run was at work as this one ended."""
        return any(other is not run and other.began <= run.ended <= other.ended for other in self.runs)

    # The services

    def moments(self, since: float, until: float) -> list[float]:
        """Return the beginning of that time, and each moment in it at which anything changed."""
        times = [each.time for each in self.journal] + [each.time for each in self.sightings]
        return [since, *sorted(t for t in (*times, self.struck, self.reconnected) if since < t <= until)]

    def running(self, when: float) -> set[str]:
        """Return the hosts on which a client would have been served."""
        serves = {}
        for entry in self.journal:
            for unit in self.units:
                if entry.time <= when and entry.resource in (unit, EVERY_RESOURCE):
                    serves[entry.node, unit] = entry.serving
        nodes = {node for node, _ in serves if all(serves.get((node, unit)) for unit in self.units)}
        return nodes - self._out_of_reach(when)

    def serving(self, when: float) -> set[str]:
        """Return the hosts on which it served, and was not about to die within its watch."""
        return {host for host in self.running(when) if not self.is_doomed(host, when)}

    def primaries(self, when: float) -> set[str]:
        """Return the hosts on which a client would have found a primary."""
        last = self._last_actions(self.units[-1], when)
        return {
            host for host in self.running(when) if (last[host].action, last[host].result) == ("promote", 0)
        }

    def addressed(self, when: float) -> set[str]:
        """Return the hosts on which a client would have found the address."""
        return self.with_address(when) - self._out_of_reach(when)

    def has_service(self, when: float) -> bool:
        """Whether any replica served, and where one is needed, a primary."""
        return bool(self.primaries(when) if self.has_primary else self.running(when))

    def with_address(self, when: float) -> set[str]:
        earlier = [sighting for sighting in self.sightings if sighting.time <= when]
        return set(earlier[-1].hosts) if earlier else set()

    def promoted(self, when: float) -> set[str]:
        """Return the hosts on which a promote had begun, and no demote or stop had ended since."""
        last = self._last_actions(self.units[-1], when).values()
        return {e.node for e in last if e.action == "promote" or (e.action, e.phase) == ("demote", "begin")}

    def active(self, unit: str, when: float) -> set[str]:
        """Return the hosts on which a start had begun, and had neither failed nor been ended since."""
        last = self._last_actions(unit, when).values()
        return {entry.node for entry in last if entry.serving or entry.phase == "begin"}

    def _last_actions(self, unit: str, when: float) -> dict[str, Entry]:
        own = (e for e in self.journal if e.time <= when and e.resource in (unit, EVERY_RESOURCE))
        return {entry.node: entry for entry in own if entry.action not in ("monitor", "reload")}

    def _out_of_reach(self, when: float) -> set[str | None]:
        return {self.victim} if self.struck <= when < self.reconnected else set()

    def has_promoted(self, run: Run) -> bool:
        promotions = self.journal.select(action="promote", phase="end", since=run.began)
        return any(entry.result == 0 and entry.time <= run.ended for entry in promotions)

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
        return ended or host in self._out_of_reach(when)

    def has_changed(self, host: str, when: float) -> bool:
        """Whether the last start there was on the new definition."""
        assert self.change
        starts = [e for e in self.journal.select(self.change.unit, "start", node=host) if e.time <= when]
        return bool(starts) and self.change.is_in(starts[-1])

    def starts(self, unit: str, host: str | None, since: float, until: float) -> list[float]:
        began = self.journal.select(unit, "start", phase="begin", node=host, since=since)
        return [entry.time for entry in began if entry.time <= until]

    def is_back(self, order: Order, when: float) -> bool:
        """Whether the replica has started since the order, and has served since that start."""
        starts = self.starts(self.units[-1], order.host, order.time, when)
        entries = self.journal.select(self.units[-1], node=order.host, since=starts[0]) if starts else []
        return any(entry.serving and entry.time <= when for entry in entries)

    # The fault

    @cached_property
    def onset(self) -> float:
        """When the fault first showed. An ailment does at its victim's next start."""
        if self.fault in ("dies-late", "not-configured"):
            return min(self.starts(self.units[-1], self.victim, self.struck, self.healed), default=inf)
        return self.struck

    @cached_property
    def over(self) -> float:
        """When it was healed, and both the journal and crm_mon had its victim back. It excuses no more."""
        healed = max(self.struck, self.reconnected, self.healed)
        if self.victim is None:
            return healed
        moments = [healed, *(view.time for view in self.views if view.time > healed)]
        return min(next(filter(self._has_recovered, moments), inf), self.rested or inf)

    def _has_recovered(self, when: float) -> bool:
        earlier = [view for view in self.views if view.time <= when]
        if not earlier or earlier[-1].time < when - GRACE:
            return False
        back = earlier[-1].hosts & self.running(when)
        drained = earlier[-1].standby & self.drained  # crm_mon shows a standby while a node joins, too
        is_back = self.victim in back | drained if self.hosts else bool(back)
        return is_back and self.has_service(when)

    def has_lasted(self, since: float, until: float) -> bool:
        """Whether the fault was at work at any moment of that time."""
        return self.onset <= until and since <= self.over

    def was_hit(self, host: str | None, since: float, until: float) -> bool:
        return host is not None and host == self.victim and self.has_lasted(since, until)

    def is_hit(self, host: str | None, when: float) -> bool:
        """Whether the fault can be why that replica was down. None is the one replica of a group."""
        if host is None:
            return self.has_hit(lambda moment: self.active(self.units[-1], moment), when)
        return self.was_hit(host, when, when)

    def has_hit(self, places: Places, when: float) -> bool:
        """Whether the fault still lasted, and had found on its victim something that moves."""
        if not self.was_hit(self.victim, when, when):
            return False
        return any(self.victim in places(moment) for moment in self.moments(self.onset - GRACE, when))

    def was_away(self, node: str | None, since: float, until: float) -> bool:
        """Whether the fault had taken the whole node out of the cluster."""
        return self.fault in ("stop-dc", "cut-off", "power-off") and self.was_hit(node, since, until)

    def is_unfenced(self, node: str) -> bool:
        """Whether the fault cut that node off, and the others had no way to stop what ran there."""
        return self.fault == "cut-off" and node == self.victim and not self.fencing

    def is_after_fatal_start(self, when: float) -> bool:
        """Whether Pacemaker had cause to stop every replica: a start had answered "not configured"."""
        starts = self.journal.select(action="start", phase="end", since=self.struck)
        return when < self.healed and any(start.result == 6 and start.time <= when for start in starts)

    def is_doomed(self, host: str | None, when: float) -> bool:
        """Whether a replica had started that dies within its watch, or had died. A run has to see that."""
        if self.fault != "dies-late" or host != self.victim or not self.onset <= when < self.healed:
            return False
        starts = self.journal.select(self.units[-1], "start", phase="end", since=self.struck)
        is_canary = self.hosts and self.runs[0].command in ROLLING and starts and starts[0].node == host
        if self.lifetime + GRACE <= (CANARY_WATCH if is_canary else WATCH):
            return True
        own = [
            entry for entry in self.journal.select(self.units[-1], node=host) if entry.time <= when - GRACE
        ]
        later = self.journal.select(self.units[-1], node=host, since=when - GRACE)
        return bool(own) and own[-1].action == "exit" and not any(entry.time <= when for entry in later)

    # What the product could have known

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

    def clock(self, when: float) -> str:
        return f"{when - self.runs[0].began:.2f} s"
