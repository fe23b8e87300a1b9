"""The benchmark's arithmetic and its picture, on made-up runs. Nothing here is timed."""

import json
import subprocess
import sys
from xml.etree.ElementTree import fromstring

import pytest

from lab.benchmark import cli, floor, judges, stopwatch, suites, tables, targets, timeline
from lab.benchmark.results import Results, Trial
from lab.benchmark.suites import PCS_LOOP, PCS_RESTART, RESTART
from lab.benchmark.timing import Cost
from lab.cluster.journal import Entry
from lab.host import CHECKOUT, LabError

SVG = "{http://www.w3.org/2000/svg}"
MIDNIGHT = 20000 * 86400


def runs(suite, contender, figure, *values):
    return [Trial(suite, contender, {figure: value}) for value in values]


def verdict(measure, trials):
    (found,) = [each for each in targets.verdicts(Results("", trials)) if each.measure == measure]
    return found.measured, found.word


@pytest.mark.parametrize(
    ("middle", "expected"),
    [(5, ("0.33 (5.00 s against 15.0 s)", "met")), (7, ("0.47 (7.00 s against 15.0 s)", "missed"))],
)
def test_a_ratio_is_of_the_medians(middle, expected):
    trials = runs("plain", RESTART, "wall", 60, middle, 1) + runs("plain", PCS_LOOP, "wall", 14, 15, 99)
    assert verdict("Rolling a plain bundle", trials) == expected


@pytest.mark.parametrize(("own", "word"), [(2.5, "met"), (2.6, "missed")])
def test_our_own_time_may_be_half_a_second_a_replica_and_one_a_run(own, word):
    assert verdict("Our time beyond the floor, Galera", runs("galera", RESTART, "own", own))[1] == word


@pytest.mark.parametrize("unlucky", [RESTART, PCS_LOOP])
def test_one_failed_run_on_either_side_fails_the_target(unlucky):
    trials = runs("plain", RESTART, "wall", 1, 1) + runs("plain", PCS_LOOP, "wall", 9, 9)
    trials.append(Trial("plain", unlucky, error="exited with 1"))
    assert verdict("Rolling a plain bundle", trials)[1] == "failed"


def test_memory_is_the_worst_of_our_runs_and_not_of_pcs():
    trials = runs("plain", RESTART, "megabytes", 20, 61, 20) + runs("plain", PCS_LOOP, "megabytes", 90)
    assert verdict("Peak memory", trials) == ("61.0 MB", "missed")


def test_every_target_names_contenders_that_run():
    trials = [Trial(name, each) for name, suite in suites.SUITES.items() for each in suite.contenders]
    trials[1].figures["megabytes"] = 1
    assert len(targets.verdicts(Results("", trials))) == len(targets.TARGETS)


def test_a_later_file_replaces_whole_suites():
    kept, again = runs("galera", RESTART, "wall", 1), runs("plain", RESTART, "wall", 2)
    earlier = Results("A", kept + runs("plain", PCS_LOOP, "wall", 3))
    assert earlier.updated(Results("A", again)) == Results("A", kept + again)


def test_contenders_alternate_and_take_turns_to_go_first():
    suite = suites.Suite("", print, dict.fromkeys("abc", print))
    assert "".join(cli.turns(suite, 3)) == "abcbcacab"


@pytest.mark.parametrize(
    ("suite", "figure", "found", "measure", "expected"),
    [
        ("haproxy", "failed", (0, 0, 0), "HAProxy's failed requests in a restart", ("0, 0, 0", "met")),
        ("haproxy", "failed", (0, 1, 0), "HAProxy's failed requests in a restart", ("0, 1, 0", "missed")),
        ("rabbitmq", "members", (3, 3, 2), "RabbitMQ's queue members afterwards", ("3, 3, 2", "missed")),
        ("postgres", "wall", (1,), "PostgreSQL's rows lost", ("", "missed")),
    ],
)
def test_one_run_that_harms_a_client_misses_the_target(suite, figure, found, measure, expected):
    assert verdict(measure, runs(suite, RESTART, figure, *found)) == expected


@pytest.mark.parametrize(("longest", "word"), [(5, "met"), (5.1, "missed")])
def test_no_gap_of_postgresql_may_be_a_second_above_a_switchovers(longest, word):
    trials = runs("postgres", RESTART, "gap", 3, longest, 3) + runs(
        "postgres", suites.SWITCHOVER, "gap", 3, 4
    )
    assert verdict("PostgreSQL's write gap", trials)[1] == word


def test_the_tables_add_up_what_was_lost():
    trials = [Trial("redis", RESTART, {"wall": 20, "lost": lost}) for lost in (0, 2, 0)]
    assert "| 20.0 s to 20.0 s | 2 |" in tables.markdown(Results("", trials))


def test_contenders_are_chosen_by_pattern_and_a_suite_without_one_is_left_out():
    chosen = cli.choose(["plain", "haproxy", "redis"], ["release *", "*reload"])
    assert {name: list(suite.contenders) for name, suite in chosen.items()} == {
        "plain": [suites.OLD_RESTART],
        "haproxy": [suites.RELOAD],
    }
    with pytest.raises(LabError, match="no contender matches 'by hand'"):
        cli.choose(["plain"], ["pcs*", "by hand"])


def change(stamp, what):
    return f"{stamp} node-0 pacemaker-based [76] (cib_perform_op) \tinfo: {what}\n"


def action(stamp):
    return f"{stamp} node-1 pacemaker-controld [78] (x) \tnotice: Initiating stop operation c_stop_0 on n\n"


def result(stamp, what="start", outcome="ok"):
    return (
        f"{stamp} n pacemaker-controld [81] (x) \tnotice: Result of {what} operation for c on n: {outcome}\n"
    )


CREATED = '++ /cib/configuration/constraints:  <rsc_location id="pcmk-restart-down-c" rsc="c"/>'
RENEWED = (
    "+  /cib/configuration/constraints/rsc_location[@id='pcmk-restart-down-c']/rule/date_expression:  @end=1"
)
LOGS = [
    change("Dec 31 23:59:50.000", CREATED)  # an earlier run
    + change("Dec 31 23:59:58.500", CREATED)
    + change("Dec 31 23:59:58.500", '++    <rule id="pcmk-restart-down-c-rule" score="-INFINITY">')
    + change("Dec 31 23:59:58.600", CREATED.replace('"c"', '"another"'))
    + change("Dec 31 23:59:58.700", CREATED.replace("-down-", "-pin-"))
    + result("Dec 31 23:59:59.000", "stop")
    + change(
        "Dec 31 23:59:59.100", "-- /cib/configuration/constraints/rsc_location[@id='pcmk-restart-down-c']"
    )
    + result("Dec 31 23:59:59.750")
    + change("Jan 01 00:00:00.000", CREATED)
    + change("Jan 01 00:00:00.500", RENEWED),
    action("Dec 31 23:59:58.750")
    + action("Jan 01 00:00:01.000")
    + result("Jan 01 00:00:01.500", outcome="error")
    + result("Jan 01 00:00:02.000")
    + result("Jan 01 00:00:09.000"),  # after the command had returned
]


def test_the_floor_runs_from_each_ban_to_its_replica_being_ready_also_over_midnight():
    steps = floor.steps(LOGS, "c", "start operation for c", MIDNIGHT - 2, MIDNIGHT + 3)
    assert steps == [(0.5, 0.75, 1.75), (2.0, 3.0, 4.0)]


def test_there_is_no_floor_if_the_command_returned_before_a_replica_was_ready():
    with pytest.raises(LabError, match="do not show 2 restarts in turn"):
        floor.steps(LOGS, "c", "start operation for c", MIDNIGHT - 2, MIDNIGHT + 1.75)


def test_a_replica_is_down_from_its_stop_until_it_serves():
    states = [(101, False), (102, False), (104, True), (107, False), (108, True)]
    entries = [Entry(when, "n", "r", "", "", None, serving, "", (), "") for when, serving in states]
    assert judges.outages(entries, 100) == [(1, 4), (7, 8)]


@pytest.mark.parametrize(
    ("figures", "spans", "complaint"),
    [
        ({}, 1, ""),
        ({}, 2, "node-0 went down 2 times"),
        ({"most_down": 2}, 1, "2 replicas were down at once"),
        ({"serving": 11}, 1, "it returned before every replica served"),
    ],
)
def test_a_run_of_ours_that_breaks_a_promise_does_not_count(figures, spans, complaint):
    trial = Trial(
        figures={"wall": 10, "serving": 9, "most_down": 1, **figures}, down={"node-0": [(1, 2)] * spans}
    )
    judges.require_rolling(trial)
    assert trial.error == complaint


def test_the_cpu_share_leaves_out_what_was_spent_before_and_after_the_wait():
    cost = Cost(0, 13, 0, 3, 0, [(1, 0.9), (2, 1.0), (12, 2.0), (13, 3.0)], "", "")
    assert cost.cpu_share(1.5, 12.5) == pytest.approx(0.1)


def test_the_stopwatch_counts_the_cpu_and_memory_of_the_tools_a_command_starts():
    tool = "import time\nheld = b'x' * 80_000_000\nwhile time.process_time() < 0.2: pass"
    argv = ["sh", "-c", '"$0" -c "$1"; echo done; exit 3', sys.executable, tool]
    cost = json.loads(subprocess.check_output([sys.executable, stopwatch.__file__, "0", *argv], timeout=60))
    assert (cost["code"], cost["stdout"]) == (3, "done\n")
    assert cost["cpu"] >= 0.19
    assert cost["megabytes"] > 80


def galera(contender, wall, *spans):
    down = {f"node-{number}": [span] for number, span in enumerate(spans)}
    figures = {"wall": wall, "serving": max(till for _, till in spans), "gap": 1, "most_down": 1}
    return Trial("galera", contender, figures, down)


@pytest.fixture
def saved(tmp_path):
    trials = [
        galera(PCS_RESTART, 15, (0, 25), (0, 30), (-0.1, 35)),
        galera(RESTART, 90, (0, 30), (30, 60), (60, 89)),
        galera(RESTART, 45, (0, 15), (15, 30), (30, 40)),
        galera(RESTART, 30, (0, 10), (10, 20), (20, 29)),
    ]
    Results("A machine.", trials).save(tmp_path / "results.json")
    return tmp_path / "results.json"


def test_the_timeline_draws_the_median_runs_on_one_scale(saved):
    root = fromstring(timeline.svg(Results.load(saved)))
    ticks = {text.text: float(text.get("x")) for text in root.iter(f"{SVG}text")}

    def second(x):
        return round((x - ticks["0 s"]) / (ticks["10 s"] - ticks["0 s"]) * 10, 1)

    bars = [(float(bar.get("x")), float(bar.get("width"))) for bar in root.findall("*[@class='down']")]
    spans = [(second(x), second(x + width)) for x, width in bars]
    assert spans == [(0, 25), (0, 30), (0, 35), (0, 15), (15, 30), (30, 40)]
    assert [second(float(line.get("x1"))) for line in root.findall("*[@class='returned']")] == [15, 45]


def test_saved_results_give_the_tables_and_the_picture_without_a_cluster(saved, tmp_path):
    argv = [sys.executable, "lab/bench", "--from", saved, "--svg", tmp_path / "timeline.svg"]
    done = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True, timeout=60)
    assert "| Galera's write gap in a restart | at most 3 s | 1.00 s | met |" in done.stdout
    assert "| pcmk-restart restart | 3 | 45.0 s | 30.0 s to 90.0 s | 40.0 s | 1.00 s | 1 |" in done.stdout
    assert done.returncode == 1  # These runs have no floor, so that target is not met.
    assert fromstring((tmp_path / "timeline.svg").read_text()).tag == f"{SVG}svg"
