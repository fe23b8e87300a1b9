"""The targets, and whether a set of results meets them."""

from __future__ import annotations

from dataclasses import dataclass

from lab.benchmark import suites
from lab.benchmark.results import Results, Trial, median, values
from lab.benchmark.suites import APPLY, PCS_STATUS, RESTART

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
    formats = {"most_down": "{:g}", "megabytes": "{:.1f} MB", "share": "{:.1%}"}
    return formats.get(figure, "{:.3f} s" if value < 1 else "{:.2f} s" if value < 10 else "{:.1f} s").format(
        value
    )


def _verdict(measure: str, target: str, measured: str, trials: list[Trial], *, met: bool) -> Verdict:
    word = "failed" if any(trial.error for trial in trials) else "met" if met else "missed"
    return Verdict(measure, f"at most {target}", measured, word)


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
        target = f"{self.most:.0%}" if self.figure == "share" else f"{self.most:g} s"
        met = value is not None and value <= self.most
        return _verdict(self.measure, target, shown(self.figure, value), trials, met=met)


@dataclass(frozen=True)
class Ratio:
    """Of the median wall times."""

    measure: str
    suite: str
    contender: str
    rival: str
    most: float
    of: str

    def judge(self, results: Results) -> Verdict | None:
        ours, theirs = results.of(self.suite, self.contender), results.of(self.suite, self.rival)
        if not ours or not theirs:
            return None
        a, b = median(ours, "wall"), median(theirs, "wall")
        measured = f"{a / b:.2f} ({shown('wall', a)} against {shown('wall', b)})" if a and b else ""
        met = bool(a and b and a / b <= self.most)
        return _verdict(self.measure, f"{self.most:g} of {self.of}", measured, ours + theirs, met=met)


@dataclass(frozen=True)
class Memory:
    """The worst of all our runs, not a median."""

    most: float

    def judge(self, results: Results) -> Verdict | None:
        found = values((each for each in results.trials if each.contender.startswith(suites.US)), "megabytes")
        if not found:
            return None
        peak = max(found)
        return _verdict(
            "Peak memory", f"{self.most:g} MB", shown("megabytes", peak), [], met=peak <= self.most
        )


TARGETS: tuple[Limit | Ratio | Memory, ...] = (
    Limit("Our time beyond the floor, plain bundle", "plain", RESTART, "own", OWN_TIME),
    Limit("Our time beyond the floor, Galera", "galera", RESTART, "own", OWN_TIME),
    Ratio("Rolling a plain bundle", "plain", RESTART, suites.PCS_LOOP, 0.4, "the pcs loop"),
    Ratio("Rolling Galera", "galera", RESTART, suites.TRIPLEO, 0.85, "TripleO's procedure"),
    Limit("Galera's write gap in a restart", "galera", RESTART, "gap", 3),
    Limit("Galera's write gap in a definition change", "definition", APPLY, "gap", 3),
    Ratio("`status`", "status", suites.STATUS, PCS_STATUS, 0.45, f"`{PCS_STATUS}`"),
    *(
        Ratio(f"`apply` with nothing changed, by {way}", "status", name, PCS_STATUS, 0.75, f"`{PCS_STATUS}`")
        for way, name in [
            ("podman's command", suites.APPLY_BY_COMMAND),
            ("podman's socket", suites.APPLY_BY_SOCKET),
        ]
    ),
    Ratio("Four bundles with `--parallel`", "parallel", suites.PARALLEL, RESTART, 0.6, "one after another"),
    Limit("Share of one core during a slow start", "cpu", suites.SLOW_START, "share", 0.15),
    Limit("Share of one core during `--min-healthy`", "cpu", suites.WATCHING, "share", 0.15),
    Memory(60),
)


def verdicts(results: Results) -> list[Verdict]:
    """For the targets that these results bear on."""
    return [verdict for target in TARGETS if (verdict := target.judge(results))]
