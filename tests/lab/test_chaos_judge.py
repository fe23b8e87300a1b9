"""The judge of lab/chaos, on made-up rounds: each verdict can fail, and what is fair passes."""

import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from lab.campaign import results
from lab.campaign.cli import Outcome, summary
from lab.campaign.draws import AILMENTS, BLOWS, FAULTS, NODES, PLAYS, SHAPES, Deck, Draw
from lab.campaign.evidence import KILLED, Aftermath, Change, Evidence, Order, Run, Sighting, View
from lab.campaign.judge import CHECKS, Violation, judge
from lab.campaign.plays import script
from lab.campaign.results import Result, Step, Undone
from lab.campaign.witness import ordered_hosts
from lab.cluster.journal import Entry, Journal
from lab.host import CHECKOUT

HOSTS = ("a", "b", "c")


def entry(time, node, action, phase, serving, unit="app"):
    return Entry(time, node, unit, action, phase, None, serving, "", (), "")


def stop(time, node, unit="app"):
    return [entry(time, node, "stop", "begin", False, unit)]


def halt(time, node, unit="app"):
    return [entry(time, node, "stop", "end", False, unit)]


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


def killed(when, **orders):
    """A run that the fault `kill-tool` ends, and that fault."""
    return run(KILLED, ended=when, **orders), {"fault": "kill-tool", "struck": when}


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
    dead, fault = killed(13, a=11)
    assert kinds(evidence(stop(12, "a"), dead, **fault)) == ["stranded"]
    assert kinds(evidence(stop(12, "a") + start(57, "a"), dead, **fault)) == []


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
    assert (
        kinds(evidence(ROLL + restart(39.5, "a"), run(**ORDERS), rival, fault="kill-tool", struck=45))
        == expected
    )


def test_a_group_may_move_but_every_member_must_start_and_serve():
    def group(*entries):
        journal = Journal(start(0, "a", "fs") + start(2, "a", "ip") + halt(12, "a", "ip") + list(entries))
        return kinds(Evidence(journal, ["fs", "ip"], (), [run()], end=100, settled=True))

    assert group(*halt(13, "a", "fs"), *start(14, "b", "fs"), *start(16, "b", "ip")) == []
    assert group(*start(16, "a", "ip")) == ["false-success"]
    assert group(*halt(13, "a", "fs"), *start(14, "b", "fs")) == ["false-success", "outage", "stranded"]


@pytest.mark.parametrize(
    "change",
    [{"code": None}, {"code": 3}, {"code": KILLED}, {"results": None}, {"output": "Traceback (most"}],
)
def test_a_hang_a_crash_no_results_or_giving_up_on_a_healthy_cluster_is_misbehaviour(change):
    assert kinds(evidence(ROLL, replace(run(**ORDERS), **change))) == ["misbehaved"]


def test_a_round_whose_witnesses_saw_nothing_does_not_pass():
    assert kinds(evidence(ROLL, run())) == ["unjudged"]
    assert kinds(evidence(ROLL, run(**ORDERS), victim="a", struck=50)) == ["unjudged"]
    assert kinds(evidence(ROLL, run(**ORDERS), has_address=True)) == ["unjudged"]


def command(words, *arguments, standby=None, **options):
    return replace(run(*arguments, **options), words=words.split(), standby=standby)


def test_a_fault_excuses_only_a_run_that_it_could_have_hit():
    fault = {"victim": "c", "views": views()}
    assert kinds(evidence([], run(3), struck=39, **fault)) == []
    assert kinds(evidence([], run(3), struck=41, **fault)) == ["misbehaved"]


# Replica c is killed at 12 s, crm_mon shows that at 13 s, and it is back at 21 s.
BRIEF_DEATH = death(12, "c") + start(20, "c")
BRIEF_FAULT = {
    "fault": "kill-container",
    "victim": "c",
    "struck": 12,
    "views": views((13, "ab"), (21, "abc")),
}


@pytest.mark.parametrize("words", ["restart app", "recover"])
@pytest.mark.parametrize(("began", "expected"), [(20, []), (22, ["misbehaved"])])
def test_a_fault_that_is_over_excuses_no_giving_up(words, began, expected):
    runs = run(1, ended=15), command(words, 3, began=began)
    assert kinds(evidence(BRIEF_DEATH, *runs, **BRIEF_FAULT)) == expected


@pytest.mark.parametrize(("reason", "expected"), [("definition-failed", []), ("unmanaged", ["misbehaved"])])
def test_a_definition_that_failed_under_the_fault_may_still_be_refused_afterwards(reason, expected):
    again = replace(command("apply file", 3, began=50, ended=51), results=[Result(reason)])
    assert kinds(evidence(BRIEF_DEATH, run(1), again, **BRIEF_FAULT)) == expected
    assert kinds(evidence([], again)) == ["misbehaved"]


@pytest.mark.parametrize(("code", "expected"), [(1, []), (2, ["misbehaved"]), (5, ["misbehaved"])])
def test_a_dead_container_explains_neither_bad_usage_nor_a_cluster_that_does_not_answer(code, expected):
    assert kinds(evidence(BRIEF_DEATH, run(code), **BRIEF_FAULT)) == expected


def test_a_victim_that_has_recovered_counts_against_the_budget_again():
    entries = BRIEF_DEATH + restart(50, "c") + restart(51, "b")
    assert kinds(evidence(entries, run(1), **BRIEF_FAULT)) == ["over-budget"]


def test_a_victim_that_has_recovered_must_serve_at_a_success():
    entries = BRIEF_DEATH + restart(26, "a") + restart(32, "b") + stop(39, "c") + start(50, "c")
    assert kinds(evidence(entries, run(a=25, b=31), **BRIEF_FAULT)) == ["false-success"]


def test_an_ailment_excuses_nothing_before_its_victim_has_started():
    fault = {"fault": "dies-late", "victim": "c", "struck": 9, "healed": 41, "views": views()}
    assert kinds(evidence(restart(12, "a"), run(1, a=11), **fault)) == ["misbehaved"]
    assert kinds(evidence(restart(12, "c"), run(1, c=11), **fault)) == []


def test_an_order_that_never_took_effect_is_void_once_the_cluster_has_rested():
    runs = run(KILLED, ended=12, a=11), command("recover", began=60, ended=70, b=61)
    fault = {"fault": "kill-tool", "struck": 12}
    assert kinds(evidence(restart(62, "b"), *runs, **fault)) == ["over-budget"]
    assert kinds(evidence(restart(62, "b"), *runs, rested=59, **fault)) == []


def test_what_both_stages_show_is_told_once():
    stage = evidence(ROLL, run(3, **ORDERS))
    assert [each.kind for each in judge(stage, replace(stage, settled=False))] == ["misbehaved", "stranded"]


def configuration(inside="", constraints="", properties="", image="v1"):
    return (
        f"<configuration><crm_config>{properties}</crm_config><resources><bundle id='app' image='{image}'>"
        f"{inside}</bundle></resources><constraints>{constraints}</constraints></configuration>"
    )


def parameter(value, name="app-parameters"):
    return f"<instance_attributes id='{name}'><nvpair name='edition' value='{value}'/></instance_attributes>"


@pytest.mark.parametrize(
    ("after", "is_clean"),
    [
        ({}, True),
        *(
            ({"properties": f"<set id='pcmk-restart-{kind}-app'/>"}, True)
            for kind in ("note", "rollover", "history")
        ),
        ({"properties": "<set id='pcmk-restart-cancel-app'/>"}, False),
        ({"constraints": "<rsc_location id='pcmk-restart-pin-app'/>"}, False),
        ({"constraints": "<rsc_location id='cli-ban-app'/>"}, False),
        ({"inside": "<meta_attributes id='pcmk-restart-hold-app'/>"}, False),
        ({"inside": "<instance_attributes id='empty'/>"}, False),
        ({"image": "v2"}, False),
    ],
)
def test_only_records_may_stay_after_recover(after, is_clean):
    aftermath = Aftermath(configuration(), configuration(**after))
    assert kinds(evidence(ROLL, run(**ORDERS), aftermath=aftermath)) == ([] if is_clean else ["left-behind"])


def test_a_lost_constraint_or_a_node_in_standby_is_left_behind_too():
    for aftermath in (
        Aftermath(configuration(constraints="<rsc_order id='theirs'/>"), configuration()),
        Aftermath(configuration(), configuration(), frozenset("a")),
    ):
        assert kinds(evidence(ROLL, run(**ORDERS), aftermath=aftermath)) == ["left-behind"]


EDITION, MOUNT = Change("app", edition="2"), Change("app", mount="/new")
MAPPING = "<storage-mapping id='pcmk-restart-mount-app' target-dir='/new'/>"


def renewed(hosts):
    """ROLL, in which those hosts start on the new definition."""
    new = {"edition": "2", "started_with": "2", "mounts": ("/new",)}
    return [replace(each, **new) if each.action == "start" and each.node in hosts else each for each in ROLL]


def changed(entries, *runs, change=EDITION, before="", after="", **more):
    aftermath = Aftermath(configuration(before), configuration(after))
    return kinds(evidence(entries, *runs, change=change, aftermath=aftermath, **more))


@pytest.mark.parametrize(("victim", "expected"), [("a", []), ("b", ["unjudged"])])
def test_an_apply_needs_no_order_if_the_fault_has_restarted_its_own_replica(victim, expected):
    fault = {"victim": victim, "struck": 11, "views": views(), "change": EDITION}
    entries = [each for each in renewed("a") if each.node == "a"]

    assert kinds(evidence(entries, command("apply manifest"), **fault)) == expected


@pytest.mark.parametrize(("change", "new"), [(EDITION, parameter(2)), (MOUNT, MAPPING)])
def test_a_change_ends_with_the_definition_of_the_cib_on_every_replica(change, new):
    dead = command("update app", KILLED, **ORDERS)
    played = {"change": change, "fault": "kill-tool", "struck": 40}
    assert changed(renewed("abc"), dead, after=new, **played) == []
    assert changed(ROLL, dead, **played) == []
    assert changed(renewed("ab"), dead, after=new, **played) == ["wrong-definition"]
    assert changed(renewed("a"), dead, **played) == ["wrong-definition"]
    assert changed(ROLL, dead, after=new, **played) == ["wrong-definition"]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (parameter(2), []),
        (parameter(2, "pcmk-restart-set-app"), ["left-behind"]),
        (parameter(2) + "<meta_attributes id='more'/>", ["left-behind"]),
        (parameter(1) + parameter(2, "second"), ["left-behind", "wrong-definition"]),
    ],
)
def test_a_change_excuses_no_other_difference(after, expected):
    assert (
        changed(renewed("abc"), command("update app", **ORDERS), before=parameter(1), after=after) == expected
    )


@pytest.mark.parametrize(
    ("when", "more", "expected"),
    [
        (16, {}, []),
        (16, {"fencing": True}, ["wrong-definition"]),
        (16, {"fault": "stop-dc"}, ["wrong-definition"]),
        (36, {}, ["wrong-definition"]),
    ],
    ids=["partition", "fencing", "clean stop", "restarted since"],
)
def test_only_an_instance_that_outlived_a_partition_may_get_another_edition(when, more, expected):
    entries = [*renewed("abc"), replace(entry(when, "c", "monitor", "end", True), edition="2")]
    fault = {"fault": "cut-off", "victim": "c", "struck": 15, "reconnected": 15.5, "views": views(), **more}
    assert changed(entries, command("update app", **ORDERS), after=parameter(2), **fault) == expected


def test_update_answers_for_every_replica_and_apply_for_its_own():
    def verdict(words, node):
        return kinds(evidence(renewed("ab"), command(words, node=node, **ORDERS), change=EDITION))

    assert verdict("update app", "a") == ["false-success"]
    assert verdict("apply file", "a") == []
    assert verdict("apply file", "c") == ["false-success"]


def test_apply_answers_for_a_group_only_on_its_node():
    def verdict(node):
        runs = [command("apply file", node=node)]
        return kinds(Evidence(Journal(start(0, "a")), ["app"], (), runs, 100, True, change=EDITION))

    assert (verdict("a"), verdict("b")) == (["false-success"], [])


def test_a_change_is_no_success_before_the_replica_serves():
    early = command("apply file", node="c", ended=33.5, **ORDERS)
    assert kinds(evidence(renewed("abc"), early, change=EDITION)) == ["false-success"]


AWAY = [*stop(12, "b"), entry(13, "b", "stop", "end", False), *start(32, "b")]


@pytest.mark.parametrize(
    ("words", "ended", "standby", "expected"),
    [
        ("drain b", 14, "b", []),
        ("drain b", 12.5, "b", ["false-success"]),
        ("drain b", 14, "", ["false-success"]),
        ("undrain b", 34, "", []),
        ("undrain b", 32.5, "", ["false-success"]),
        ("undrain b", 34, "b", ["false-success"]),
    ],
)
def test_drain_leaves_an_empty_node_in_standby_and_undrain_a_whole_service(words, ended, standby, expected):
    assert kinds(evidence(AWAY, command(words, ended=ended, standby=frozenset(standby)))) == expected


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [([], [], []), (stop(12, "b"), [], []), ([], start(15, "b"), ["false-success"])],
    ids=["while it served", "in mid-stop", "and has started since"],
)
def test_a_node_that_was_fenced_is_empty_until_something_starts_there(before, after, expected):
    entries = before + power_cut(13, "b") + after + start(32, "b")
    fault = {"fault": "cut-off", "victim": "b", "struck": 11, "reconnected": 14, "healed": 14}
    drain = command("drain b", ended=18, standby=frozenset("b"))
    assert kinds(evidence(entries, drain, views=views(), **fault)) == expected


def test_a_victim_that_crm_mon_shows_in_standby_as_it_joins_is_not_yet_back():
    shown = [v._replace(standby=frozenset("c" * (20 <= v.time < 22))) for v in views((14, "ab"), (31, "abc"))]
    fault = {"fault": "cut-off", "victim": "c", "struck": 11, "reconnected": 19, "healed": 21, "views": shown}
    assert evidence(power_cut(13, "c") + start(29, "c"), run(3, ended=15), **fault).over == 31


@pytest.mark.parametrize(("code", "expected"), [(0, []), (3, ["misbehaved"])])
def test_of_two_drains_one_may_be_refused_but_not_both(code, expected):
    drains = command("drain b", code, ended=14), command("drain c", 3, node="b", ended=15)
    assert kinds(evidence(AWAY, *drains)) == expected


@pytest.mark.parametrize(("drained", "expected"), [(12, []), (15, ["over-budget"])])
def test_a_standby_is_an_order(drained, expected):
    shown = [v._replace(standby=frozenset("b" * (v.time >= drained))) for v in views((11, "ab"))]
    fault = {"victim": "c", "struck": 10.5, "views": shown}
    entries = death(10.5, "c") + restart(drained + 1, "b") + start(40, "c")
    assert kinds(evidence(entries, command("drain b", 1), **fault)) == expected


@pytest.mark.parametrize("first_seen", [12, 30], ids=["seen-before", "seen-only-afterwards"])
def test_a_standby_that_crm_mon_loses_sight_of_is_not_ordered_again(first_seen):
    def is_shown(view):
        return view.time >= 30 or first_seen <= view.time < 14

    shown = [view._replace(standby=frozenset("b" if is_shown(view) else "")) for view in views((14, "a"))]
    fault = {"victim": "c", "struck": 13, "views": shown}
    entries = stop(12, "b") + death(13, "c") + start(40, "c") + start(45, "b")
    played = evidence(entries, command("drain b", 1, 13), **fault)

    assert [order.time <= 13 for order in played.orders()] == [True]
    assert kinds(played) == []


@pytest.mark.parametrize(
    ("kind", "score", "spared", "hosts"),
    [
        ("down", "score='-INFINITY'", NODES[1:], {"node-0"}),
        ("down", "score='-INFINITY'", (), set(NODES)),
        ("down", "", (), set()),
        ("pin", "score='-INFINITY'", NODES[1:], set()),
        ("demote", "score='-INFINITY'", NODES[1:], set()),
    ],
    ids=["ban", "all-at-once", "renewal", "pin", "switchover"],
)
def test_a_ban_orders_down_the_hosts_that_it_does_not_spare(kind, score, spared, hosts):
    tests = [("#kind", "container"), *(("#uname", node) for node in spared)] if score else []
    expressions = "".join(f"<expression attribute='{a}' operation='ne' value='{v}'/>" for a, v in tests)
    rule = f"<rule {score}><date_expression/>{expressions}</rule>"
    write = f"<constraints><rsc_location id='pcmk-restart-{kind}-app'>{rule}</rsc_location></constraints>"
    assert ordered_hosts(f"<configuration>{write}</configuration>", NODES) == hosts


def saying(result, entries, node="a", **more):
    """The verdicts on a run that gave up at 40 s. Replica c is the fault's victim, and all is well later."""
    said = replace(run(1, node=node, a=11), results=[result])
    fault = {"victim": "c", "struck": 15, "views": views((17, "ab")), "healed": 16, **more}
    return kinds(evidence(restart(12, "a") + entries + start(60, "c"), said, name="app", **fault))


def stating(serving, down="", restarted="", name="app"):
    steps = [Step("ban", host) for host in restarted]
    return Result(serving={name: list(serving)}, down={name: list(down)}, steps=steps)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        pytest.param(stating("ab", "c", restarted="a"), [], id="true"),
        pytest.param(stating("", name="other"), [], id="of another resource"),
        pytest.param(Result(), [], id="it read nothing"),
        pytest.param(stating("abc"), ["untrue"], id="a dead replica serves"),
        pytest.param(stating("a", "c"), ["untrue"], id="a live one is left out"),
        pytest.param(stating("ab", "bc"), ["untrue"], id="a live one is down"),
        pytest.param(stating("ab"), ["untrue"], id="a dead one is left out"),
        pytest.param(stating("ab", "c", restarted="ab"), ["untrue"], id="a restart that never was"),
        pytest.param(Result(steps=[Step("ban", "a")]), ["untrue"], id="a restart and no reading"),
        pytest.param(Result(steps=[Step("switchover", "a")]), ["untrue"], id="a switchover that never was"),
    ],
)
def test_the_fields_of_a_result_are_held_against_the_journal(result, expected):
    assert saying(result, death(16, "c")) == expected


@pytest.mark.parametrize(("promoted", "expected"), [(40, []), (30, ["untrue"])])
def test_a_replica_need_not_be_said_to_serve_while_it_is_being_promoted(promoted, expected):
    assert saying(stating("a", "bc"), death(16, "c") + promotion(promoted, "b")) == expected


def test_a_result_may_be_as_old_as_its_reading_and_need_not_know_what_pacemaker_did_not_show():
    assert saying(stating("abc"), death(37, "c"), views=views((37, "ab"))) == []
    assert saying(stating("abc"), death(16, "c"), views=views()) == []


@pytest.mark.parametrize(("node", "expected"), [("c", []), ("a", ["untrue"])])
def test_only_a_run_on_the_node_that_is_cut_off_may_miss_its_peers(node, expected):
    assert saying(stating("", "abc"), [], node, fault="cut-off", reconnected=50) == expected


@pytest.mark.parametrize(("healed", "expected"), [(42, []), (60, ["untrue"])])
def test_a_run_need_not_know_what_serves_while_a_node_joins(healed, expected):
    silent = Result(steps=[Step("ban", "a")])

    assert saying(silent, death(16, "c"), fault="stop-dc", healed=healed) == expected


@pytest.mark.parametrize(
    ("fault", "restarted", "expected"),
    [("stop-dc", "", []), ("stop-dc", "a", ["untrue"]), ("kill-container", "", ["untrue"])],
)
def test_a_replica_whose_step_a_lost_node_has_cut_short_may_be_said_to_be_down(fault, restarted, expected):
    assert saying(stating("b", "ac", restarted), death(16, "c"), fault=fault) == expected


def test_results_are_read_from_json_and_not_at_all_if_a_field_is_missing():
    fields = {
        "reason": "unhealthy",
        "serving": {"app": ["b"]},
        "down": {},
        "steps": [{"mechanism": "ban", "node": "a", "moved_to": "b"}],
        "undone": [{"kind": "move", "resource": "app", "node": None}],
    }
    read = Result("unhealthy", {"app": ["b"]}, {}, [Step("ban", "b")], [Undone("move", "app")])
    assert results.parse(json.dumps({"results": [fields]})) == [read]
    assert results.parse("app serves on b.") is None
    for missing in fields:
        fewer = {name: value for name, value in fields.items() if name != missing}
        assert results.parse(json.dumps({"results": [fewer]})) is None


def undoing(undone, **more):
    return replace(run(1), results=[Result(undone=[undone])], **more)


def untruths(played):
    return [violation.detail for violation in judge(played) if violation.kind == "untrue"]


@pytest.mark.parametrize(("edition", "count"), [(1, 0), (2, 1)])
def test_a_definition_that_is_said_to_be_back_is_held_against_the_cib(edition, count):
    said = undoing(Undone("definition", "app"), configuration=configuration(parameter(edition)))
    assert len(untruths(evidence([], said, change=EDITION))) == count


@pytest.mark.parametrize(
    ("kind", "standby", "count"),
    [("online", "", 0), ("online", "b", 1), ("standby", "b", 0), ("standby", "", 1)],
)
def test_a_node_that_is_said_to_be_put_back_is_held_against_crm_mon(kind, standby, count):
    said = undoing(Undone(kind, node="b"), standby=frozenset(standby))
    assert len(untruths(evidence([], said))) == count


@pytest.mark.parametrize(("host", "count"), [("a", 0), ("b", 1)])
def test_what_is_said_to_have_moved_back_must_be_where_it_was(host, count):
    primary = promotion(2, "a") + demotion(12, "a") + promotion(14, host)
    group = on_one_node(halt(12, "a") + start(14, host), undoing(Undone("move", "app")))
    address = seen((12, ""), (14, host))

    assert len(untruths(evidence(primary, undoing(Undone("primary", "app"))))) == count
    assert len(untruths(group)) == count
    assert len(untruths(evidence([], undoing(Undone("move", "vip")), sightings=address))) == count


def test_a_replica_that_dies_within_its_watch_is_down_whatever_pacemaker_shows():
    fault = {"fault": "dies-late", "victim": "a", "struck": 10, "healed": 41, "views": views()}
    entries = [*ROLL, *death(16, "a"), *start(50, "a")]
    assert kinds(evidence(entries, run(**ORDERS), **fault)) == ["false-success", "over-budget"]
    assert kinds(evidence(entries, run(1, a=11), **fault)) == []


def test_a_death_after_25_s_counts_against_the_run_from_the_canarys_start_and_else_from_that_death():
    fault = {"fault": "dies-late", "struck": 10, "healed": 60, "lifetime": 25, "views": views()}

    assert evidence(ROLL, run(**ORDERS), victim="a", **fault).is_doomed("a", 20)
    later = evidence([*ROLL, *death(49, "b")], run(**ORDERS), victim="b", **fault)
    assert [later.is_doomed("b", when) for when in (30, 50, 52)] == [False, False, True]


@pytest.mark.parametrize(
    ("back", "ended", "expected"), [(20, 25, []), (30, 25, ["outage"]), (50, 55, ["outage"])]
)
def test_the_peers_that_a_fatal_start_stops_must_be_back_soon_and_before_the_run_ends(back, ended, expected):
    fatal = replace(entry(14, "a", "start", "end", False), result=6)
    entries = [*stop(12, "a"), fatal, *stop(15, "b"), *stop(15, "c"), *start(back, "b"), *start(back, "c")]
    fault = {"fault": "not-configured", "victim": "a", "struck": 10, "healed": ended, "views": views()}
    found = kinds(evidence(entries + start(70, "a"), run(1, ended, a=11), **fault))
    assert [kind for kind in found if kind != "over-budget" or not expected] == expected


def promotion(time, node):
    return [replace(entry(time, node, "promote", "end", True), result=0)]


def demotion(time, node):
    return [replace(entry(time, node, "demote", "end", True), result=0)]


def on_one_node(entries, *runs, **more):
    """A round on a resource with one instance, which begins on node a."""
    journal = Journal(sorted(start(0, "a") + entries, key=lambda each: each.time))
    return Evidence(journal, ["app"], (), runs, end=200, settled=True, **more)


def seen(*changes):
    """Each change is a time and the nodes that have the address from then on. At first, node a has it."""
    return [Sighting(time, frozenset(hosts)) for time, hosts in [(0, "a"), *changes]]


def power_cut(time, node):
    return [entry(time, node, "power-off", "end", False, "*")]


@pytest.mark.parametrize(("promoted", "expected"), [(45, []), (65, ["outage"])])
def test_a_primary_must_fail_over_in_time_when_the_runs_node_loses_power(promoted, expected):
    entries = promotion(2, "a") + power_cut(15, "a") + promotion(promoted, "b") + start(80, "a")
    fault = {"fault": "power-off", "victim": "a", "struck": 15, "healed": 70, "views": views()}
    assert kinds(evidence(entries, run(KILLED, 15), has_primary=True, **fault)) == expected


@pytest.mark.parametrize(("fault", "expected"), [("cut-off", []), ("stop-dc", ["fenced"])])
def test_only_a_node_that_was_lost_may_be_fenced(fault, expected):
    hit = {"fault": fault, "victim": "c", "struck": 15, "healed": 45, "views": views()}
    assert kinds(evidence(power_cut(25, "c") + start(50, "c"), run(3), **hit)) == expected


def test_a_node_that_is_back_may_not_be_fenced():
    hit = {"fault": "cut-off", "victim": "c", "struck": 15, "healed": 20, "views": views()}
    assert kinds(evidence(power_cut(25, "c") + start(50, "c"), run(3), **hit)) == ["fenced"]


@pytest.mark.parametrize(("node", "expected"), [("c", []), ("a", ["misbehaved"])])
def test_a_power_cut_explains_the_death_only_of_a_run_on_that_node(node, expected):
    hit = {"fault": "power-off", "victim": "c", "struck": 15, "healed": 45, "views": views()}
    assert kinds(evidence(power_cut(15, "c") + start(50, "c"), run(KILLED, 15, node=node), **hit)) == expected


@pytest.mark.parametrize(("back", "expected"), [(21, []), (23, ["outage"])])
def test_with_no_fault_a_group_a_primary_and_an_address_each_have_the_time_of_a_handover(back, expected):
    primary = promotion(2, "a") + demotion(12, "a") + promotion(back, "b")
    address = seen((12, ""), (back, "b"))

    assert kinds(on_one_node(halt(12, "a") + start(back - 1, "b"), run())) == expected
    assert kinds(evidence(primary, command("switchover app"), has_primary=True)) == expected
    assert kinds(evidence(ROLL, run(**ORDERS), sightings=address)) == expected


def test_replicas_that_all_serve_have_no_outage_however_short_and_whatever_the_fault():
    entries = BRIEF_DEATH + restart(14, "a") + restart(14, "b")
    assert "outage" in kinds(evidence(entries, run(1), **BRIEF_FAULT))


@pytest.mark.parametrize(
    ("fault", "allowed"),
    [
        ("rival", 10),
        ("slow-start", 18),
        ("kill-container", 25),
        ("kill-tool", 32),
        ("stop-dc", 40),
        ("cut-off", 40),
        ("power-off", 40),
    ],
)
def test_each_fault_adds_only_so_much_to_an_outage(fault, allowed):
    hit = {"victim": "a", "views": views()} if fault not in ("rival", "slow-start", "kill-tool") else {}

    def verdict(lasted):
        entries = halt(12, "a") + start(11 + lasted, "b")
        return kinds(on_one_node(entries, command("recover"), fault=fault, struck=12, healed=13, **hit))

    assert verdict(allowed - 1) == []
    assert verdict(allowed + 1) == ["outage"]


@pytest.mark.parametrize(("began", "expected"), [(15, []), (50, ["outage"])])
def test_a_fault_adds_nothing_to_an_outage_that_begins_when_it_is_over(began, expected):
    fault = {"fault": "stop-dc", "victim": "c", "struck": 12, "healed": 30, "views": views()}
    assert kinds(on_one_node(halt(began, "a") + start(began + 20, "b"), run(1), **fault)) == expected


@pytest.mark.parametrize(("host", "expected"), [("c", []), ("a", ["outage"])])
def test_only_the_death_of_the_primary_explains_a_late_promotion(host, expected):
    entries = promotion(2, host) + BRIEF_DEATH + demotion(12, "a") + promotion(30, "b")
    assert kinds(evidence(entries, run(1), has_primary=True, **BRIEF_FAULT)) == expected


@pytest.mark.parametrize(("begun", "expected"), [(True, []), (False, ["outage"])])
def test_pacemaker_may_stall_only_for_an_action_that_died_with_its_container(begun, expected):
    action = [entry(12, "a", "demote", "begin", True)] * begun
    entries = promotion(2, "a") + action + death(15, "a") + promotion(90, "b") + start(95, "a")
    fault = {"fault": "kill-container", "victim": "a", "struck": 15, "views": views()}
    assert kinds(evidence(entries, run(1), name="app-bundle", has_primary=True, **fault)) == expected


@pytest.mark.parametrize(("demoted", "expected"), [(13, []), (14.1, ["doubled"])])
def test_a_promote_that_begins_before_the_demote_has_ended_makes_two_primaries(demoted, expected):
    old = [*promotion(2, "a"), entry(12, "a", "demote", "begin", True), *demotion(demoted, "a")]
    new = [entry(14, "b", "promote", "begin", True), *promotion(15, "b")]
    assert kinds(evidence(old + new, command("switchover app"), has_primary=True)) == expected


def test_a_group_or_an_address_on_two_nodes_is_doubled_however_briefly():
    assert kinds(on_one_node(start(12, "b") + halt(12.1, "a"), run())) == ["doubled"]
    assert kinds(evidence(ROLL, run(**ORDERS), sightings=seen((70, "ab"), (70.1, "b")))) == ["doubled"]


@pytest.mark.parametrize(
    ("hosts", "when", "fencing", "expected"),
    [
        ("ac", 20, False, []),
        ("ac", 20, True, ["doubled"]),
        ("ab", 20, False, ["doubled"]),
        ("ac", 60, False, ["doubled"]),
    ],
    ids=["partition", "fencing", "both on one side", "afterwards"],
)
def test_only_a_partition_without_fencing_excuses_a_doubled_address(hosts, when, fencing, expected):
    fault = {"fault": "cut-off", "victim": "c", "struck": 15, "reconnected": 30, "views": views()}
    address = seen((when, hosts), (when + 1, "a"))
    assert kinds(evidence([], run(3), sightings=address, fencing=fencing, **fault)) == expected


@pytest.mark.parametrize(("victim", "expected"), [("a", []), ("c", ["false-success"])])
def test_a_group_that_is_down_at_a_success_is_excused_only_by_a_fault_on_its_node(victim, expected):
    entries = restart(12, "a") + death(39, "a") + start(44, "b")
    fault = {"fault": "stop-dc", "victim": victim, "struck": 38, "healed": 50, "views": views()}
    assert kinds(on_one_node(entries, run(), **fault)) == expected


@pytest.mark.parametrize(("had_no_spare", "expected"), [(True, []), (False, ["outage"])])
def test_no_failover_is_due_to_a_node_that_the_operator_has_put_in_standby(had_no_spare, expected):
    journal = Journal(start(0, "a") + power_cut(15, "a") + start(75, "a"))
    fault = {"fault": "power-off", "victim": "a", "struck": 15, "healed": 70, "views": views()}
    played = Evidence(journal, ["app"], (), [command("drain b", KILLED, 15)], 100, True, **fault)
    assert kinds(replace(played, had_no_spare=had_no_spare)) == expected


def test_what_stays_unmanaged_is_a_violation_even_before_recover():
    dead, fault = killed(40)
    assert kinds(evidence([], dead, unmanaged=frozenset({"app"}), **fault)) == ["unmanaged"]


def test_a_switchover_must_end_with_a_new_primary():
    def verdict(entries):
        return kinds(evidence(promotion(2, "a") + entries, command("switchover app"), has_primary=True))

    assert verdict(demotion(12, "a") + promotion(14, "b")) == []
    assert verdict([]) == ["false-success"]
    assert verdict(demotion(38, "a") + promotion(45, "b")) == ["false-success"]


def test_a_drain_is_no_success_while_the_service_is_down_elsewhere():
    def verdict(started):
        return kinds(on_one_node(halt(36, "a") + start(started, "b"), command("drain a")))

    assert verdict(37) == []
    assert verdict(42) == ["false-success"]


# For each verdict, what to change in a clean roll so that the judge gives it, and no other.
PLANTED = {
    "stranded": {"settled": False},
    "over-budget": {"runs": [run(a=11, b=12, c=31)]},
    "false-success": {"runs": [run(ended=33.5, **ORDERS)]},
    "untrue": {"name": "app", "runs": [replace(run(**ORDERS), results=[stating("bc", "a")])]},
    "outage": {"sightings": seen((12, ""), (30, "b"))},
    "doubled": {"sightings": seen((12, "ab"), (13, "b"))},
    "unmanaged": {"unmanaged": frozenset({"app"})},
    "fenced": {"journal": evidence(ROLL + power_cut(50, "a") + start(60, "a")).journal},
    "wrong-definition": {"change": EDITION, "aftermath": Aftermath(*[configuration(parameter(2))] * 2)},
    "left-behind": {"aftermath": Aftermath(configuration(), configuration(image="v2"))},
    "misbehaved": {"runs": [run(3, **ORDERS)]},
    "unjudged": {"runs": [run()]},
}


@pytest.mark.parametrize("kind", CHECKS)
def test_every_verdict_is_given_for_a_fault_that_is_planted_in_a_clean_roll(kind):
    assert kinds(replace(evidence(ROLL, run(**ORDERS)), **PLANTED[kind])) == [kind]


def test_on_two_nodes_every_round_can_be_played():
    deck = Deck(("drain", "switchover"), FAULTS, nodes=NODES[:2], fencing=True)
    draws = [Draw.of(7, number, deck) for number in range(1, 145)]
    assert {draw.fault for draw in draws} == set(FAULTS)
    for draw in draws:
        assert {draw.node, draw.rival, draw.target, draw.drained} == set(deck.nodes)
        assert draw.shape.has_primary or draw.play == "drain"


def test_plays_are_mixed_evenly_and_every_drained_node_is_undrained():
    draws = [Draw.of(7, number, Deck(PLAYS)) for number in range(1, 40 * len(PLAYS) + 1)]
    assert Counter(draw.play for draw in draws) == dict.fromkeys(PLAYS, 40)
    for draw in (draw for draw in draws if draw.play == "drain"):
        played = script(draw, "node-1")
        commands = [*played.opening, *played.struck, *[played.rival] * (draw.fault == "rival")]
        assert {each.words for each in played.closing} == {("undrain", each.words[1]) for each in commands}


def test_a_reader_that_goes_away_ends_the_campaign_quietly():
    code = "from lab.campaign.cli import Campaign; c = Campaign([1], None); c.say('x'); assert not c.waiting"
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=CHECKOUT, stdout=pipe, stderr=subprocess.PIPE, timeout=60
        )
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_seed_decides_the_rounds_and_a_deck_has_every_shape_with_every_fault():
    numbers = range(1, len(SHAPES) * len(Deck.faults) + 1)
    deck, again, other = ([Draw.of(seed, number, Deck()) for number in numbers] for seed in (7, 7, 8))
    assert deck == again != other
    assert len({(draw.shape, draw.fault) for draw in deck}) == len(deck)
    assert {draw.fault for draw in deck[: len(Deck.faults)]} == {*BLOWS, *AILMENTS}


def test_the_command_fails_on_a_violation_or_a_round_not_played():
    good = Outcome(Draw.of(1, 1, Deck()), ["0"])
    bad = Outcome(Draw.of(1, 2, Deck()), ["3"], violations=[Violation("stranded", "")])
    assert summary([good], 1)[1] == 0
    assert summary([good], 2)[1] == 1
    text, code = summary([good, bad], 2)
    assert code == 1
    assert "2 of 2 rounds played: 1 stranded, 0 over-budget" in text
