"""The judge of lab/chaos, on made-up rounds: each verdict can fail, and what is fair passes."""

from dataclasses import replace

import pytest

from lab.campaign.cli import Outcome, summary
from lab.campaign.judge import KILLED, Evidence, Order, Run, View, Violation, judge
from lab.campaign.round import FAULTS, SHAPES, Draw
from lab.campaign.witness import ordered_hosts
from lab.cluster.journal import Entry, Journal

HOSTS = ("a", "b", "c")


def entry(time, node, action, phase, serving, unit="app"):
    return Entry(time, node, unit, action, phase, None, serving, "", (), "")


def stop(time, node, unit="app"):
    return [entry(time, node, "stop", "begin", False, unit)]


def start(time, node, unit="app"):
    return [
        entry(time, node, "start", "begin", False, unit),
        entry(time + 1, node, "start", "end", True, unit),
    ]


def restart(time, node):
    """Down from `time` for two seconds."""
    return stop(time, node) + start(time + 1, node)


def death(time, node):
    return [entry(time, node, "exit", "end", False)]


def run(code=0, ended=40, began=10, node="a", **orders):
    return Run(node, began, ended, code, "", [Order(time, host) for host, time in orders.items()])


def views(*changes):
    """Two a second. Each change is a time and the hosts that are healthy from then on."""
    shown = [(0, "abc"), *changes]
    times = [tick / 2 for tick in range(20, 200)]
    return [View(now, frozenset([hosts for since, hosts in shown if since <= now][-1])) for now in times]


def evidence(entries, *runs, **more):
    first = [each for host in HOSTS for each in start(0, host)]
    journal = Journal(sorted(first + entries, key=lambda each: each.time))
    return replace(Evidence(journal, ["app"], HOSTS, runs, end=100, settled=True), **more)


def kinds(evidence):
    return sorted({violation.kind for violation in judge(evidence)})


ROLL = restart(12, "a") + restart(22, "b") + restart(32, "c")
ORDERS = {"a": 11, "b": 21, "c": 31}


def test_a_clean_roll_passes():
    assert kinds(evidence(ROLL, run(**ORDERS))) == []


def test_a_replica_that_stays_down_after_a_kill_is_stranded():
    killed = run(KILLED, ended=13, a=11)
    assert kinds(evidence(stop(12, "a"), killed)) == ["stranded"]
    assert kinds(evidence(stop(12, "a") + start(57, "a"), killed)) == []


def test_a_cluster_that_does_not_come_to_rest_is_stranded():
    assert kinds(evidence(ROLL, run(**ORDERS), settled=False)) == ["stranded"]


def test_an_order_before_the_last_replica_is_back_is_over_budget_even_if_they_never_overlap():
    assert kinds(evidence(ROLL, run(a=11, b=13.5, c=31))) == ["over-budget"]


def test_an_order_before_the_last_has_taken_effect_is_over_budget_also_from_a_rival():
    assert kinds(evidence(ROLL, run(a=11, c=31), run(node="b", b=11.5))) == ["over-budget"]


def test_two_down_that_no_fault_hit_are_over_budget_whatever_the_orders():
    assert kinds(evidence(ROLL + restart(50, "a") + restart(51, "b"), run(**ORDERS))) == ["over-budget"]


@pytest.mark.parametrize(("noticed", "expected"), [(18.5, ["over-budget"]), (19.5, []), (25, [])])
def test_a_fault_counts_against_an_order_two_seconds_after_pacemaker_shows_it(noticed, expected):
    entries = restart(12, "a") + death(16, "c") + restart(22, "b") + start(30, "c")
    fault = {"victim": "c", "struck": 16, "views": views((noticed, "ab"), (31, "abc"))}
    assert kinds(evidence(entries, run(1, a=11, b=21), **fault)) == expected


def test_a_node_that_is_cut_off_is_down_although_its_journal_says_it_serves():
    fault = {"victim": "c", "struck": 12, "reconnected": 50, "views": views((18, "ab"))}
    assert kinds(evidence(restart(22, "b"), run(3, b=21), **fault)) == ["over-budget"]


def test_a_fault_does_not_excuse_leaving_our_own_restart_of_its_victim_unproven():
    entries = stop(12, "a") + restart(14, "b") + start(30, "a")
    fault = {"victim": "a", "struck": 12.5, "views": views()}
    assert kinds(evidence(entries, run(1, a=11, b=13), **fault)) == ["over-budget"]


def test_restarting_the_broken_replica_is_within_budget():
    entries = death(10.5, "a") + stop(11, "b") + start(20, "a") + start(20, "b")
    fault = {"victim": "a", "struck": 10.5, "views": views((11, "c"))}
    assert kinds(evidence(entries, run(1, a=15), **fault)) == []


def test_success_without_a_start_of_every_replica_is_false():
    entries = restart(12, "a") + restart(22, "b")
    assert kinds(evidence(entries, run(a=11, b=21))) == ["false-success"]


def test_a_start_that_began_before_the_request_does_not_count_for_it():
    first = run(**ORDERS)
    assert kinds(evidence(ROLL, first, run(node="b", began=12.5))) == []
    assert kinds(evidence(ROLL, first, run(node="b", began=13.5))) == ["false-success"]


def test_success_before_the_last_replica_serves_is_false():
    assert kinds(evidence(ROLL, run(ended=33.5, **ORDERS))) == ["false-success"]


@pytest.mark.parametrize(("noticed", "expected"), [(37, ["false-success"]), (39, [])])
def test_success_over_a_dead_replica_is_false_once_pacemaker_has_shown_it(noticed, expected):
    fault = {"victim": "a", "struck": 36, "views": views((noticed, "bc"))}
    assert kinds(evidence(ROLL + death(36, "a") + start(60, "a"), run(**ORDERS), **fault)) == expected


@pytest.mark.parametrize(("ordered", "expected"), [(36, ["false-success"]), (39, [])])
def test_only_a_rivals_very_recent_order_excuses_a_replica_down_at_return(ordered, expected):
    rival = run(KILLED, node="b", began=20, ended=45, a=ordered)
    assert kinds(evidence(ROLL + restart(39.5, "a"), run(**ORDERS), rival)) == expected


def test_a_group_may_move_but_every_member_must_start_and_serve():
    def group(*entries):
        journal = Journal(start(0, "a", "fs") + start(2, "a", "ip") + stop(12, "a", "ip") + list(entries))
        return kinds(Evidence(journal, ["fs", "ip"], (), [run()], end=100, settled=True))

    assert group(*stop(13, "a", "fs"), *start(14, "b", "fs"), *start(16, "b", "ip")) == []
    assert group(*start(16, "a", "ip")) == ["false-success"]
    assert group(*stop(13, "a", "fs"), *start(14, "b", "fs")) == ["false-success", "stranded"]


@pytest.mark.parametrize("change", [{"code": None}, {"code": 3}, {"output": "Traceback (most recent"}])
def test_a_hang_a_traceback_or_giving_up_on_a_healthy_cluster_is_misbehaviour(change):
    assert kinds(evidence(ROLL, replace(run(**ORDERS), **change))) == ["misbehaved"]


def test_a_round_whose_witnesses_saw_nothing_does_not_pass():
    assert kinds(evidence(ROLL, run())) == ["unjudged"]
    assert kinds(evidence(ROLL, run(**ORDERS), victim="a", struck=50)) == ["unjudged"]


@pytest.mark.parametrize(
    ("write", "hosts"),
    [
        ("<bundle><instance_attributes><rule>{}</rule></instance_attributes></bundle>", {"a"}),
        ("<rsc_location><rule><rule>{}</rule></rule></rsc_location>", {"a"}),
        ("<rsc_location><rule role='Promoted'><rule>{}</rule></rule></rsc_location>", set()),
        ("<rsc_location><rule><date_expression/></rule></rsc_location>", set()),
    ],
)
def test_tokens_and_bans_are_orders_but_switchovers_and_renewals_are_not(write, hosts):
    on_a = "<expression attribute='#uname' operation='eq' value='a'/>"
    assert ordered_hosts(f"<configuration>{write.format(on_a)}</configuration>") == hosts


def test_the_seed_decides_the_rounds_and_a_deck_has_every_shape_with_every_fault():
    numbers = range(1, len(SHAPES) * len(FAULTS) + 1)
    deck = [Draw.of(7, number) for number in numbers]
    assert deck == [Draw.of(7, number) for number in numbers] != [Draw.of(8, number) for number in numbers]
    assert len({(draw.shape, draw.fault) for draw in deck}) == len(deck)
    assert {draw.fault for draw in deck[: len(FAULTS)]} == set(FAULTS)


def test_the_command_fails_on_a_violation_or_a_round_not_played():
    good = Outcome(Draw.of(1, 1), ["0"])
    bad = Outcome(Draw.of(1, 2), ["3"], violations=[Violation("stranded", "")])
    assert summary([good], 1)[1] == 0
    assert summary([good], 2)[1] == 1
    text, code = summary([good, bad], 2)
    assert code == 1
    assert "2 of 2 rounds played: 1 stranded, 0 over-budget" in text
