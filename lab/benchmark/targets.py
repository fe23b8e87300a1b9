"""The targets, and whether a set of results meets them."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from lab.benchmark import suites
from lab.benchmark.results import Results, Trial, values
from lab.benchmark.suites import APPLY, BAN, DRAIN_AND_UNDRAIN, PCS_STATUS, RESTART

REPLICAS = 3
LONGER_CANARY = 25  # seconds by which the first replica is watched for longer than in the previous release
COUNTS = ("most_down", "acknowledged", "failed", "lost", "members")  # The other figures are seconds.


@dataclass(frozen=True)
class Verdict:
    measure: str
    target: str
    measured: str
    word: str  # met, missed, or failed: a run went wrong, and the rest are not judged without it.


def shown(figure: str, value: float) -> str:
    """Return a figure's value as the tables print it."""
    if figure in COUNTS:
        return f"{value:g}"
    if value < 1:
        return f"{value:.3f} s"
    return f"{value:.2f} s" if value < 10 else f"{value:.1f} s"


@dataclass(frozen=True)
class Target:
    """One figure of one contender, and the bound that it must keep."""

    measure: str
    suite: str
    contender: str
    figure: str
    bound: Always | AtMost | Beside

    def judge(self, results: Results) -> Verdict | None:
        """Return the verdict, or None if the results lack a contender that it needs."""
        names = [self.contender, self.bound.rival] if isinstance(self.bound, Beside) else [self.contender]
        sides = [results.of(self.suite, name) for name in names]
        if not all(sides):
            return None
        trials = [trial for side in sides for trial in side]
        if any(self._has_failed(trial) for trial in trials):
            return Verdict(self.measure, self.bound.describe(self.figure), "", "failed")
        measured, is_met = self.bound.judge(self.figure, [values(side, self.figure) for side in sides])
        return Verdict(
            self.measure, self.bound.describe(self.figure), measured, "met" if is_met else "missed"
        )

    def _has_failed(self, trial: Trial) -> bool:
        return bool(trial.error) or self.figure not in trial.figures


@dataclass(frozen=True)
class Always:
    """Every single run must have this count."""

    count: int

    def describe(self, figure: str) -> str:
        return f"{self.count} in every run"

    def judge(self, figure: str, sides: list[list[float]]) -> tuple[str, bool]:
        (ours,) = sides
        return ", ".join(shown(figure, value) for value in ours), set(ours) == {self.count}


@dataclass(frozen=True)
class AtMost:
    """The median must not exceed so many seconds."""

    seconds: float

    def describe(self, figure: str) -> str:
        return f"at most {self.seconds:g} s"

    def judge(self, figure: str, sides: list[list[float]]) -> tuple[str, bool]:
        ours = statistics.median(sides[0])
        return shown(figure, ours), ours <= self.seconds


@dataclass(frozen=True)
class Beside:
    """Our figure must not exceed a rival's, multiplied by `times` and increased by `plus`."""

    rival: str
    times: float = 1
    plus: float = 0
    summary: Callable[[list[float]], float] = statistics.median

    def describe(self, figure: str) -> str:
        share = "that" if self.times == 1 else f"{self.times:g}"
        unit = "" if figure in COUNTS else " s"
        allowance = f", plus {self.plus:g}{unit}" if self.plus else ""
        return f"at most {share} of {self.rival}{allowance}"

    def judge(self, figure: str, sides: list[list[float]]) -> tuple[str, bool]:
        ours, theirs = map(self.summary, sides)
        measured = f"{shown(figure, ours)} against {shown(figure, theirs)}"
        if self.times != 1 and theirs:
            measured = f"{ours / theirs:.2f} ({measured})"
        return measured, ours <= self.times * theirs + self.plus


def _mysql(agent: str) -> list[Target]:
    targets = []
    for command, contender in {"restart": RESTART, "drain": DRAIN_AND_UNDRAIN}.items():
        targets += [
            Target(f"The {agent} agent's rows lost in a {command}", agent, contender, "lost", Always(0)),
            Target(f"The {agent} agent's write gap in a {command}", agent, contender, "gap", Beside(BAN)),
        ]
    return targets


def _handover(database: str) -> list[Target]:
    suite, as_before = f"handover-{database}", Beside(suites.PREVIOUS_SWITCHOVER)
    return [
        Target(
            f"The write gap of {database} in a switchover", suite, suites.OUR_SWITCHOVER, "gap", as_before
        ),
        *(
            Target(f"Writes lost by {database} in a {name}", suite, name, "lost", Always(0))
            for name in suites.UNDER_LOAD
        ),
    ]


TARGETS = (
    Target("HAProxy's failed requests in a restart", "haproxy", RESTART, "failed", Always(0)),
    Target("HAProxy's failed requests in a reload", "haproxy", suites.RELOAD, "failed", Always(0)),
    Target(
        "Rolling HAProxy", "haproxy", RESTART, "wall", Beside(suites.PREVIOUS_RESTART, plus=LONGER_CANARY + 2)
    ),
    Target("Rolling Galera with no watch", "galera", suites.QUICK_RESTART, "wall", Beside(suites.TRIPLEO)),
    Target("Galera's write gap in a restart", "galera", RESTART, "gap", AtMost(3)),
    Target("Galera's write gap in `update`", "definition", suites.UPDATE, "gap", AtMost(3)),
    Target("Galera's write gap in `apply`", "definition", APPLY, "gap", AtMost(3)),
    Target("RabbitMQ's messages lost", "rabbitmq", RESTART, "lost", Always(0)),
    Target("RabbitMQ's queue members afterwards", "rabbitmq", RESTART, "members", Always(REPLICAS)),
    Target("PostgreSQL's rows lost", "postgres", RESTART, "lost", Always(0)),
    Target(
        "PostgreSQL's write gap", "postgres", RESTART, "gap", Beside(suites.SWITCHOVER, plus=1, summary=max)
    ),
    *(target for agent in suites.MYSQL_AGENTS for target in _mysql(agent)),
    *(target for database in suites.DATABASES for target in _handover(database)),
    Target("The observers' cost", "observers", suites.OBSERVED, "wall", Beside(suites.UNOBSERVED, plus=2)),
    Target(
        "A pair's failed requests in a drain",
        "pair",
        suites.DRAIN,
        "failed",
        Beside(suites.PCS_STANDBY, times=1.25, plus=10),
    ),
    Target("`status`", "status", suites.STATUS, "wall", Beside(PCS_STATUS, times=0.5)),
    Target("`apply` with nothing changed", "status", APPLY, "wall", Beside(PCS_STATUS, times=0.75)),
    Target("Planning in a large cluster", "planning", suites.DRY_RUN, "wall", AtMost(5)),
)


def verdicts(results: Results) -> list[Verdict]:
    """Return a verdict on each target that these results bear on."""
    return [verdict for target in TARGETS if (verdict := target.judge(results))]
