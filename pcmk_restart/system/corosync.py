"""Asks Corosync for the votes, the quorum device and the tie-breaker."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..decide.node import quorum
from ..decide.node.quorum import Votes
from ..errors import ClusterError
from ..model.snapshot import Snapshot
from .pacemaker import Pacemaker

_PATIENCE = 5.0  # seconds
_QUORATE_OR_NOT = (1, 2)  # how corosync-quorumtool tells which, in Corosync 2 and in Corosync 3

_FIGURE = re.compile(r"^(Expected votes|Quorum): +(\d+)", re.MULTILINE)
_MEMBER = re.compile(r"^ *([1-9]\d*) +(\d+) +(?:(N?A,N?V,N?MW|NR) +)?\S", re.MULTILINE)
_DEVICE = re.compile(r"^ *0 +(\d+) +\S+(?: \(votes (\d+)\))?", re.MULTILINE)
_SETTING = re.compile(r"^(\S+) \(\w+\) = (.*)$", re.MULTILINE)


def votes(pacemaker: Pacemaker, snapshot: Snapshot) -> Votes:
    """Return Corosync's figures. Where it cannot be asked, as for saved files, return assumed ones."""
    if not (pacemaker.live and snapshot.cib):
        return quorum.assumed(snapshot)
    run = pacemaker.tools.run
    try:
        status = run("corosync-quorumtool", "-s", ok=_QUORATE_OR_NOT, timeout=_PATIENCE).stdout
        settings = run("corosync-cmapctl", "quorum.", "nodelist.", timeout=_PATIENCE).stdout
    except ClusterError:
        return quorum.assumed(snapshot)
    nodes = snapshot.cib.root.iterfind("configuration/nodes/node")
    names = {node.get("id", ""): node.get("uname", "") for node in nodes}
    found = parse(status.decode(errors="replace"), settings.decode(errors="replace"), names)
    return found or quorum.assumed(snapshot)


def parse(status: str, listing: str, names: Mapping[str, str]) -> Votes | None:
    """Return the votes in what corosync-quorumtool and corosync-cmapctl printed, or None if it has none.

    `names` has Pacemaker's name for each node id. Corosync may know a node only by its address.
    """
    figures = dict(_FIGURE.findall(status))
    members = _MEMBER.findall(status)
    if len(figures) < 2 or not members:
        return None
    settings = dict(_SETTING.findall(listing))
    by_id = {**_configured_votes(settings), **{node: int(count) for node, count, _ in members}}

    def name(node: str) -> str:
        return names.get(node) or f"the node with the id {node}"

    has_tie_breaker = "AutoTieBreaker" in status
    return Votes(
        by_node={name(node): count for node, count in by_id.items()},
        members=frozenset(name(node) for node, _, _ in members),
        expected=int(figures["Expected votes"]),
        needed=int(figures["Quorum"]),
        device_votes=_device_votes(status, settings),
        device_voters=frozenset(name(node) for node, _, flags in members if flags.startswith("A,V,")),
        tie_breakers=tuple(map(name, _tie_breakers(settings, list(by_id)))) if has_tie_breaker else (),
    )


def _configured_votes(settings: Mapping[str, str]) -> dict[str, int]:
    """Return the votes of every node in the node list, by its id."""
    return {
        node: int(settings.get(key.removesuffix("nodeid") + "quorum_votes", "1"))
        for key, node in settings.items()
        if re.fullmatch(r"nodelist\.node\.\d+\.nodeid", key)
    }


def _device_votes(status: str, settings: Mapping[str, str]) -> int:
    """Return what the quorum device gives when it votes. One that never started is only in the settings."""
    if listed := _DEVICE.search(status):
        return int(listed[2] or listed[1])
    if settings.get("quorum.device.model"):
        return int(settings.get("quorum.device.votes", "1"))
    return 0


def _tie_breakers(settings: Mapping[str, str], nodes: list[str]) -> list[str]:
    """Return the ids of the nodes that can break a tie, in the order in which Corosync tries them."""
    choice = settings.get("quorum.auto_tie_breaker_node", "lowest")
    if choice in ("lowest", "highest"):
        return sorted(nodes, key=int, reverse=choice == "highest")
    return choice.split()
