"""Quorum without one node, judged on what Corosync's own tools printed in the lab."""

from dataclasses import replace

import pytest
from lxml import etree

from pcmk_restart import cib
from pcmk_restart.decide.node import quorum
from pcmk_restart.formats.crm_mon import Node
from pcmk_restart.model.snapshot import Snapshot
from pcmk_restart.reasons import Reason
from pcmk_restart.system import corosync
from tests.files import FIXTURES, pairs

NAMES = {"1": "a", "2": "b"}


def printed(name):
    folder = FIXTURES.parent / "corosync"
    return [(folder / f"{name}.{tool}.txt").read_text() for tool in ("quorumtool", "cmapctl")]


def cluster(**states):
    nodes = {name: Node(name, False, None, state, False) for name, state in states.items()}
    return Snapshot({}, nodes, "a", True)


PAIR = cluster(a="online", b="online")


def refusals(votes, snapshot=PAIR, *, live=True):
    found = {node: quorum.refusal(snapshot, votes, node, live=live) for node in snapshot.nodes}
    return {node: end for node, end in found.items() if end}


@pytest.mark.parametrize(
    ("name", "refused", "cause"),
    [
        ("two-node", "", ""),
        ("device", "", ""),
        ("tie-breaker", "a", "a is the tie-breaker"),
        ("weighted", "b", "b has 2 votes"),
        ("device-unreachable", "ab", "The quorum device does not vote for"),
        ("device-never-started", "ab", "The quorum device does not vote for"),
        ("device-stopped-on-peer", "a", "The quorum device does not vote for b"),
        ("device-stopped-here", "a", "The quorum device does not vote for b"),
    ],
)
def test_a_drain_is_refused_where_the_survivor_would_lose_quorum(name, refused, cause):
    found = refusals(corosync.parse(*printed(name), NAMES))
    assert "".join(found) == refused
    assert all(end.reason is Reason.WOULD_LOSE_QUORUM and cause in end.message for end in found.values())


@pytest.mark.parametrize(("choice", "refused"), [("highest", "b"), ("2 1", "b"), ("7 1 2", "a")])
def test_the_tie_breaker_is_the_one_that_the_operator_chose(choice, refused):
    status, settings = printed("tie-breaker")
    settings += f"quorum.auto_tie_breaker_node (str) = {choice}\n"
    assert "".join(refusals(corosync.parse(status, settings, NAMES))) == refused


def test_four_nodes_with_one_away_need_the_quorum_device():
    snapshot = cluster(a="online", b="online", c="online", d="offline")
    votes = quorum.Votes(dict.fromkeys("abcd", 1), frozenset("abc"), 5, 3, 1, frozenset("abc"))
    assert not refusals(votes, snapshot)
    found = refusals(replace(votes, device_voters=frozenset()), snapshot)
    assert "".join(found) == "abc"
    assert "d is offline" in found["a"].message


@pytest.mark.parametrize(
    ("watchdog", "refused"),
    [
        ({}, ""),
        ({"have-watchdog": "true"}, ""),
        ({"have-watchdog": "true", "stonith-watchdog-timeout": "10"}, "a"),
    ],
    ids=["no sbd", "sbd with a disk", "diskless sbd"],
)
def test_quorum_that_pacemaker_ignores_counts_with_diskless_sbd(watchdog, refused):
    properties = pairs("cluster_property_set", {"no-quorum-policy": "ignore", **watchdog})
    root = etree.XML(f"<cib><configuration><crm_config>{properties}</crm_config></configuration></cib>")
    snapshot = replace(PAIR, cib=cib.parse(root, 0))
    assert "".join(refusals(corosync.parse(*printed("tie-breaker"), NAMES), snapshot)) == refused


def test_a_node_in_standby_votes():
    snapshot = cluster(a="online", b="online", c="standby")
    votes = quorum.assumed(snapshot)
    assert not refusals(votes, snapshot)
    needed, unknown = quorum.notes(snapshot, votes, "a")
    assert needed.startswith("c is in standby, and its vote is needed")
    assert "Corosync was not asked" in unknown


def test_two_node_is_assumed_for_a_saved_file_but_not_for_a_live_pair():
    votes = quorum.assumed(PAIR)
    assert not refusals(votes, live=False)
    assert {end.reason for end in refusals(votes).values()} == {Reason.CANNOT_ASK}


@pytest.mark.parametrize("status", ["", "Cannot initialize QUORUM service\n", "Quorum: 2\n"])
def test_what_holds_no_figures_is_no_answer(status):
    assert corosync.parse(status, "", NAMES) is None
