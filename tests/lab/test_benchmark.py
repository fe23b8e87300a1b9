"""The benchmark's arithmetic and its picture, on made-up runs. Nothing here is timed."""

import json
import subprocess
import sys
from xml.etree.ElementTree import fromstring

import pytest

from lab.benchmark import cli, stopwatch, suites, tables, targets, timeline
from lab.benchmark.galera import require_rolling
from lab.benchmark.results import Results, Trial
from lab.benchmark.suites import PCS_RESTART, PCS_STATUS, RESTART, STATUS
from lab.host import CHECKOUT, LabError

SVG = "{http://www.w3.org/2000/svg}"


def runs(suite, contender, figure, *values):
    return [Trial(suite, contender, {figure: value}) for value in values]


def verdict(measure, trials):
    (found,) = [each for each in targets.verdicts(Results("", trials)) if each.measure == measure]
    return found.measured, found.word


@pytest.mark.parametrize(
    ("middle", "expected"),
    [(5, ("0.33 (5.00 s against 15.0 s)", "met")), (8, ("0.53 (8.00 s against 15.0 s)", "missed"))],
)
def test_a_ratio_is_of_the_medians(middle, expected):
    trials = runs("status", STATUS, "wall", 60, middle, 1) + runs("status", PCS_STATUS, "wall", 14, 15, 99)
    assert verdict("`status`", trials) == expected


@pytest.mark.parametrize(
    ("measure", "suite", "ours", "rival", "figure", "theirs", "most"),
    [
        ("Rolling HAProxy", "haproxy", RESTART, suites.PREVIOUS_RESTART, "wall", 10, 37),
        ("Rolling Galera with no watch", "galera", suites.QUICK_RESTART, suites.TRIPLEO, "wall", 63, 63),
        ("A pair's failed requests in a drain", "pair", suites.DRAIN, suites.PCS_STANDBY, "failed", 40, 60),
        ("A pair's failed requests in a drain", "pair", suites.DRAIN, suites.PCS_STANDBY, "failed", 0, 10),
        ("The mariadb agent's write gap in a restart", "mariadb", RESTART, suites.BAN, "gap", 11, 11),
    ],
)
def test_a_target_beside_a_rival_is_met_up_to_its_bound(measure, suite, ours, rival, figure, theirs, most):
    rivals = runs(suite, rival, figure, theirs)
    assert verdict(measure, rivals + runs(suite, ours, figure, most))[1] == "met"
    assert verdict(measure, rivals + runs(suite, ours, figure, most + 1))[1] == "missed"


@pytest.mark.parametrize("unlucky", [STATUS, PCS_STATUS])
def test_one_failed_run_on_either_side_fails_the_target(unlucky):
    trials = runs("status", STATUS, "wall", 1, 1) + runs("status", PCS_STATUS, "wall", 9, 9)
    trials.append(Trial("status", unlucky, error="exited with 1"))
    assert verdict("`status`", trials)[1] == "failed"


def test_every_target_names_contenders_that_run():
    trials = [Trial(name, each) for name, suite in suites.SUITES.items() for each in suite.contenders]
    assert len(targets.verdicts(Results("", trials))) == len(targets.TARGETS)


def test_a_later_file_replaces_whole_suites():
    kept, again = runs("galera", RESTART, "wall", 1), runs("redis", RESTART, "wall", 2)
    earlier = Results("A", kept + runs("redis", PCS_RESTART, "wall", 3))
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
        ("postgres", "wall", (1,), "PostgreSQL's rows lost", ("", "failed")),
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
    chosen = cli.choose(["pair", "haproxy", "redis"], ["*standby", "*reload"])
    assert {name: list(suite.contenders) for name, suite in chosen.items()} == {
        "pair": [suites.PCS_STANDBY],
        "haproxy": [suites.RELOAD],
    }
    with pytest.raises(LabError, match="no contender matches 'by hand'"):
        cli.choose(["pair"], ["pcs*", "by hand"])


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
    assert require_rolling(trial).error == complaint


def test_the_stopwatch_gives_the_time_the_code_and_the_output():
    argv = [sys.executable, stopwatch.__file__, "sh", "-c", "sleep 0.1; echo done; exit 3"]
    run = json.loads(subprocess.check_output(argv, timeout=60))
    assert (run["code"], run["stdout"]) == (3, "done\n")
    assert run["ended"] - run["began"] >= 0.1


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
    assert done.returncode == 0
    assert fromstring((tmp_path / "timeline.svg").read_text()).tag == f"{SVG}svg"
