"""What one run of one contender measured, and the file that keeps it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lab.host import LabError

Outages = dict[str, list[tuple[float, float]]]


@dataclass
class Trial:
    """Moments are in seconds from the start of the command."""

    suite: str = ""
    contender: str = ""
    figures: dict[str, float] = field(default_factory=dict)
    down: Outages = field(default_factory=dict)
    output: str = ""
    error: str = ""
    spoils: bool = False  # It left something in the cluster that would affect the next run.


@dataclass
class Results:
    machine: str
    trials: list[Trial] = field(default_factory=list)

    def of(self, suite: str, contender: str) -> list[Trial]:
        return [trial for trial in self.trials if (trial.suite, trial.contender) == (suite, contender)]

    def updated(self, later: Results) -> Results:
        """Whole suites are replaced, so that contenders are only compared within one run."""
        again = {trial.suite for trial in later.trials}
        kept = [trial for trial in self.trials if trial.suite not in again]
        both = kept and self.machine != later.machine
        return Results(f"{self.machine}\n\n{later.machine}" if both else later.machine, kept + later.trials)

    def save(self, file: Path) -> None:
        draft = file.with_name(f"{file.name}.draft")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(file)

    @classmethod
    def load(cls, file: Path) -> Results:
        try:
            saved = json.loads(file.read_text())
            return cls(saved["machine"], [Trial(**each) for each in saved["trials"]])
        except (ValueError, LookupError, TypeError):
            raise LabError(f"{file} is not a file that lab/bench --json wrote") from None


def values(trials: Iterable[Trial], figure: str) -> list[float]:
    """Return a figure of each trial that went well."""
    return [trial.figures[figure] for trial in trials if not trial.error and figure in trial.figures]
