"""Results as Markdown."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence

from lab.benchmark.results import Results, Trial, values
from lab.benchmark.suites import SUITES
from lab.benchmark.targets import shown, verdicts

COLUMNS = {
    "serving": "All back after",
    "acknowledged": "Acknowledged, in all",
    "failed": "Failed, in all",
    "lost": "Lost, in all",
    "members": "Fewest members",
    "gap": "Longest gap",
    "most_down": "Most down",
}
# A median would hide the one run in three that did harm.
SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "acknowledged": sum,
    "failed": sum,
    "lost": sum,
    "members": min,
}


def markdown(results: Results) -> str:
    judged = ([each.measure, each.target, each.measured, each.word] for each in verdicts(results))
    parts = [results.machine, "### Targets", _table(["Measure", "Target", "Measured", "Verdict"], judged)]
    for name, suite in SUITES.items():
        runs = {each: trials for each in suite.contenders if (trials := results.of(name, each))}
        if runs:
            parts += [f"### {suite.title}", _contenders(runs)]
    if failed := [trial for trial in results.trials if trial.error]:
        lines = (f"- {each.suite}, {each.contender}: {each.error.splitlines()[0]}" for each in failed)
        parts += ["### Runs that failed", "\n".join(lines)]
    return "\n\n".join(parts)


def _contenders(runs: dict[str, list[Trial]]) -> str:
    figures = [figure for figure in COLUMNS if any(values(trials, figure) for trials in runs.values())]
    rows = []
    for contender, trials in runs.items():
        walls = values(trials, "wall")
        count = f"{len(walls)}" if len(walls) == len(trials) else f"{len(walls)} of {len(trials)}"
        spread = f"{shown('wall', min(walls))} to {shown('wall', max(walls))}" if walls else ""
        rows.append([contender, count, *_summaries(trials, ["wall"]), spread, *_summaries(trials, figures)])
    return _table(["Contender", "Runs", "Wall time", "Range", *(COLUMNS[each] for each in figures)], rows)


def _summaries(trials: list[Trial], figures: Iterable[str]) -> list[str]:
    found = {figure: values(trials, figure) for figure in figures}
    return [
        shown(figure, SUMMARIES.get(figure, statistics.median)(each)) if each else ""
        for figure, each in found.items()
    ]


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])
