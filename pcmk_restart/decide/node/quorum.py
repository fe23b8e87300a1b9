"""Whether the nodes that are left would have quorum. The rules are Corosync's, and are not in the CIB."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ...model.snapshot import Snapshot
from ...model.verdicts import Advice, End, overridable, refused
from ...reasons import Reason
from ..failover import fencing

_AWAY = ("offline", "unclean", "shutting down")
_RULES = "two_node, auto_tie_breaker, a quorum device or weighted votes"


@dataclass(frozen=True)
class Votes:
    by_node: Mapping[str, int]  # every Corosync node, present or not
    members: frozenset[str]  # those that are present
    expected: int
    needed: int
    device_votes: int = 0  # what the quorum device gives when it votes; 0 if there is none
    device_voters: frozenset[str] = frozenset()  # the nodes that have the device's vote
    tie_breakers: tuple[str, ...] = ()  # with auto_tie_breaker, the first of these that is a member decides
    is_assumed: bool = False  # Corosync was not asked, so these are its usual rules

    @property
    def tie_breaker(self) -> str | None:
        return next((node for node in self.tie_breakers if node in self.members), None)

    def of(self, nodes: Collection[str]) -> int:
        """Return the votes that each of these nodes can count on when only they are present."""
        own = sum(self.by_node.get(node, 0) for node in nodes)
        if nodes and self.device_voters.issuperset(nodes):
            return own + self.device_votes
        return own

    def is_tie(self, nodes: Collection[str]) -> bool:
        return self.of(nodes) == self.expected // 2


def assumed(snapshot: Snapshot) -> Votes:
    """Return the votes under Corosync's usual rules: one for each node, and two_node for a pair."""
    nodes = [node for node in snapshot.nodes.values() if not node.remote]
    return Votes(
        by_node={node.name: 1 for node in nodes},
        members=frozenset(node.name for node in nodes if node.state not in _AWAY),
        expected=len(nodes),
        needed=1 if len(nodes) == 2 else len(nodes) // 2 + 1,
        is_assumed=True,
    )


def holds(votes: Votes, present: Collection[str]) -> bool:
    """Return whether these nodes would have quorum if all other members were lost."""
    return votes.of(present) >= votes.needed or (votes.is_tie(present) and votes.tie_breaker in present)


def refusal(snapshot: Snapshot, votes: Votes, node: str, *, live: bool) -> End | None:
    """Return why the node must not be drained, if the others could not go on while it reboots."""
    if not _matters(snapshot, votes, node):
        return None
    survivors = votes.members - {node}
    if not holds(votes, survivors):
        return _would_lose_quorum(snapshot, votes, node)
    if live and votes.is_assumed and 2 * len(survivors) <= votes.expected:
        return refused(
            Reason.CANNOT_ASK,
            f"Corosync cannot be asked from here whether {_listed(survivors)} would keep quorum "
            f"without {node}.",
            "Run this as root on a cluster node that has corosync-quorumtool and corosync-cmapctl.",
            overridable(Reason.CANNOT_ASK, "rely on two_node"),
        )
    return None


def notes(snapshot: Snapshot, votes: Votes, node: str) -> list[str]:
    """Return what the operator should know about quorum while the drained node is down."""
    if not _matters(snapshot, votes, node):
        return []
    survivors = votes.members - {node}
    found = [
        f"{name} is in standby, and its vote is needed for as long as {node} is down."
        for name in sorted(survivors & snapshot.nodes.keys())
        if snapshot.nodes[name].state == "standby" and not holds(votes, survivors - {name})
    ]
    if votes.is_assumed:
        rule = "two_node is set" if votes.expected == 2 else "each node has one vote"
        found.append(f"Corosync was not asked, so it is not known whether it has {_RULES}. Assuming {rule}.")
    return found


def _matters(snapshot: Snapshot, votes: Votes, node: str) -> bool:
    """Return whether the node has a vote now, and Pacemaker or sbd would act on a loss of quorum."""
    is_ignored = snapshot.properties.get("no-quorum-policy", "").lower() == "ignore"
    return node in votes.members and (not is_ignored or fencing.is_by_watchdog(snapshot.properties))


def _would_lose_quorum(snapshot: Snapshot, votes: Votes, node: str) -> End:
    survivors = votes.members - {node}
    facts = [
        f"Without {node}, only {votes.of(survivors)} of {votes.expected} votes would be left, and quorum "
        f"needs {votes.needed}. The cluster would lose quorum when {node} reboots."
    ]
    advice: list[Advice] = []
    if absent := sorted(votes.by_node.keys() - votes.members):
        for name in absent:
            facts.append(f"{name} is {snapshot.nodes[name].condition if name in snapshot.nodes else 'away'}.")
        advice.append(f"Bring {_listed(absent)} back first.")
    if votes.device_votes and (without := survivors - votes.device_voters):
        facts.append(f"The quorum device does not vote for {_listed(without)}.")
        advice.append("See why with `corosync-qdevice-tool -s` there.")
    if votes.is_tie(survivors) and votes.tie_breaker == node:
        facts.append(f"auto_tie_breaker is on, and {node} is the tie-breaker.")
        advice.append("Add a quorum device, or make another node the auto_tie_breaker_node.")
    if votes.by_node[node] > 1:
        facts.append(f"{node} has {votes.by_node[node]} votes.")
    if votes.is_assumed:
        facts.append(f"Corosync was not asked, so it is not known whether it has {_RULES}.")
    advice.append(overridable(Reason.WOULD_LOSE_QUORUM, f"drain {node} and leave Corosync running there"))
    return refused(Reason.WOULD_LOSE_QUORUM, " ".join(facts), *advice)


def _listed(nodes: Collection[str]) -> str:
    return ", ".join(sorted(nodes))
