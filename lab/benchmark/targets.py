"""The targets, and whether a set of results meets them."""

from __future__ import annotations

from dataclasses import dataclass

from lab.benchmark import suites
from lab.benchmark.results import Results, Trial, median, values
from lab.benchmark.suites import APPLY, OLD, OLD_RESTART, PCS_STATUS, RESTART, UPDATE

REPLICAS = 3
OWN_TIME = 0.5 * REPLICAS + 1


@dataclass(frozen=True)
class Verdict:
    measure: str
    target: str
    measured: str
    word: str  # met, missed, or failed: a run went wrong, and the rest are not judged without it.


def shown(figure: str, value: float | None) -> str:
    if value is None:
        return ""
    formats = {"megabytes": "{:.1f} MB", "share": "{:.1%}", "over_floor": "{:.3f}"}
    formats.update(dict.fromkeys(("most_down", "acknowledged", "failed", "lost", "members"), "{:g}"))
    return formats.get(figure, "{:.3f} s" if value < 1 else "{:.2f} s" if value < 10 else "{:.1f} s").format(
        value
    )


def _verdict(measure: str, target: str, measured: str, trials: list[Trial], *, met: bool) -> Verdict:
    word = "failed" if any(trial.error for trial in trials) else "met" if met else "missed"
    return Verdict(measure, target, measured, word)


@dataclass(frozen=True)
class Limit:
    measure: str
    suite: str
    contender: str
    figure: str
    most: float

    def judge(self, results: Results) -> Verdict | None:
        trials = results.of(self.suite, self.contender)
        if not trials:
            return None
        value = median(trials, self.figure)
        target = {"share": "at most {:.0%}", "over_floor": "at most {:g} of the floor"}.get(
            self.figure, "at most {:g} s"
        ).format(self.most)
        met = value is not None and value <= self.most
        return _verdict(self.measure, target, shown(self.figure, value), trials, met=met)


@dataclass(frozen=True)
class Ratio:
    """Of two medians."""

    measure: str
    suite: str
    contender: str
    rival: str
    most: float
    of: str
    figure: str = "wall"

    def judge(self, results: Results) -> Verdict | None:
        ours, theirs = results.of(self.suite, self.contender), results.of(self.suite, self.rival)
        if not ours or not theirs:
            return None
        a, b = median(ours, self.figure), median(theirs, self.figure)
        measured = f"{a / b:.2f} ({shown('wall', a)} against {shown('wall', b)})" if a and b else ""
        met = bool(a and b and a / b <= self.most)
        return _verdict(self.measure, f"at most {self.most:g} of {self.of}", measured, ours + theirs, met=met)


@dataclass(frozen=True)
class Always:
    """A count that every single run must have."""

    measure: str
    suite: str
    contender: str
    figure: str
    wanted: int

    def judge(self, results: Results) -> Verdict | None:
        trials = results.of(self.suite, self.contender)
        if not trials:
            return None
        found = values(trials, self.figure)
        measured = ", ".join(shown(self.figure, value) for value in found)
        met = found == [self.wanted] * len(trials)
        return _verdict(self.measure, f"{self.wanted} in every run", measured, trials, met=met)


@dataclass(frozen=True)
class GapAbove:
    """Our longest gap in any run, less the rival's longest."""

    measure: str
    suite: str
    contender: str
    rival: str
    most: float

    def judge(self, results: Results) -> Verdict | None:
        ours, theirs = results.of(self.suite, self.contender), results.of(self.suite, self.rival)
        if not ours or not theirs:
            return None
        a, b = (max(values(trials, "gap"), default=None) for trials in (ours, theirs))
        measured = f"{shown('gap', a)} against {shown('gap', b)}" if a and b else ""
        met = bool(a and b and a <= b + self.most)
        return _verdict(
            self.measure, f"at most {self.most:g} s above {self.rival}", measured, ours + theirs, met=met
        )


@dataclass(frozen=True)
class Memory:
    """The worst of all our runs, not a median."""

    most: float

    def judge(self, results: Results) -> Verdict | None:
        ours = (each for each in results.trials if each.contender.startswith(suites.US))
        # In a large cluster the largest process is Pacemaker's scheduler.
        found = values((each for each in ours if each.suite != "planning"), "megabytes")
        if not found:
            return None
        peak = max(found)
        return _verdict(
            "Peak memory", f"at most {self.most:g} MB", shown("megabytes", peak), [], met=peak <= self.most
        )


TARGETS: tuple[Always | GapAbove | Limit | Ratio | Memory, ...] = (
    Always("HAProxy's failed requests in a restart", "haproxy", RESTART, "failed", 0),
    Always("HAProxy's failed requests in a reload", "haproxy", suites.RELOAD, "failed", 0),
    Always("RabbitMQ's messages lost", "rabbitmq", RESTART, "lost", 0),
    Always("RabbitMQ's queue members afterwards", "rabbitmq", RESTART, "members", REPLICAS),
    Always("PostgreSQL's rows lost", "postgres", RESTART, "lost", 0),
    GapAbove("PostgreSQL's write gap", "postgres", RESTART, suites.SWITCHOVER, 1),
    Limit("Our time beyond the floor, plain bundle", "plain", RESTART, "own", OWN_TIME),
    Limit("Our time beyond the floor, Galera", "galera", RESTART, "own", OWN_TIME),
    Ratio("Rolling a plain bundle", "plain", RESTART, suites.PCS_LOOP, 0.4, "the pcs loop"),
    Ratio("Rolling a plain bundle, beside the last release", "plain", RESTART, OLD_RESTART, 1.25, OLD),
    Limit("Rolling Galera", "galera", RESTART, "over_floor", 1.03),
    Ratio("Rolling Galera, beside the last release", "galera", RESTART, OLD_RESTART, 1.1, OLD),
    Limit("Galera's write gap in a restart", "galera", RESTART, "gap", 3),
    Limit("Galera's write gap in a definition change", "definition", APPLY, "gap", 3),
    Limit("Galera's write gap in `update`", "definition", UPDATE, "gap", 3),
    Ratio("A new mount on Galera by `update`", "definition", UPDATE, RESTART, 1.15, "a plain roll"),
    Ratio("CPU time of `apply` on three nodes", "definition", APPLY, suites.OLD_APPLY, 0.5, OLD, "cpu"),
    Limit("Planning in a large cluster", "planning", suites.DRY_RUN, "wall", 5),
    Ratio("`status`, beside the last release", "status", suites.STATUS, suites.OLD_STATUS, 1, OLD),
    Ratio("`status`", "status", suites.STATUS, PCS_STATUS, 0.45, f"`{PCS_STATUS}`"),
    *(
        Ratio(f"`apply` with nothing changed, by {way}", "status", name, PCS_STATUS, 0.75, f"`{PCS_STATUS}`")
        for way, name in [
            ("podman's command", suites.APPLY_BY_COMMAND),
            ("podman's socket", suites.APPLY_BY_SOCKET),
        ]
    ),
    Limit("Four bundles with `--parallel`", "parallel", suites.PARALLEL, "over_floor", 1.15),
    Limit("Share of one core during a slow start", "cpu", suites.SLOW_START, "share", 0.15),
    Limit("Share of one core during `--min-healthy`", "cpu", suites.WATCHING, "share", 0.15),
    Memory(60),
)


def verdicts(results: Results) -> list[Verdict]:
    """For the targets that these results bear on."""
    return [verdict for target in TARGETS if (verdict := target.judge(results))]
