"""The command line of lab/chaos: shares rounds among clusters, and reports."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lab import host, rootfs
from lab.campaign import judge
from lab.campaign.draws import FAULTS, PLAYS, SHAPES, Draw, Shape
from lab.campaign.evidence import KILLED
from lab.campaign.judge import Violation
from lab.campaign.round import Round, furnish, sweep
from lab.cluster import Cluster
from lab.host import LabError


@dataclass
class Outcome:
    draw: Draw
    codes: list[str] = field(default_factory=list)  # of each run under the fault
    late: bool = False  # the run had ended before the fault
    violations: list[Violation] = field(default_factory=list)


class Campaign:
    def __init__(self, draws: Sequence[Draw], options: argparse.Namespace) -> None:
        self.waiting, self.options = list(draws), options
        self.outcomes: list[Outcome] = []
        self._lock = threading.Lock()

    def work(self, job: int) -> None:
        try:
            with Cluster(f"chaos-{os.getpid()}-{job}", self.options.release) as cluster:
                self._work_on(cluster)
        except LabError as error:
            print(f"chaos: {error}", file=sys.stderr)

    def _work_on(self, cluster: Cluster) -> None:
        installed: Shape | None = None
        used = False
        while draw := self._take(installed):
            if installed == draw.shape:
                try:
                    sweep(cluster, draw.shape)
                except LabError as error:
                    print(f"chaos: new nodes for round {draw.number}, because {error}", file=sys.stderr)
                    installed = None
            if installed != draw.shape:
                if used:
                    cluster.reset()
                furnish(cluster, draw.shape)
            used = True
            installed = None if self._play(Round(cluster, draw)).violations else draw.shape

    def _take(self, installed: Shape | None) -> Draw | None:
        """Changing the shape takes new nodes, so a cluster keeps to one for as long as it can."""
        with self._lock:
            left = Counter(draw.shape for draw in self.waiting)
            draw = max(self.waiting, key=lambda d: (d.shape == installed, left[d.shape]), default=None)
            if draw:
                self.waiting.remove(draw)
            return draw

    def _play(self, played: Round) -> Outcome:
        draw, began = played.draw, time.time()
        outcome = Outcome(draw)
        try:
            outcome.violations = judge.judge(*played.play())
        except LabError as error:
            outcome.violations = [Violation("unjudged", str(error))]
        names = {None: "hung", KILLED: "killed"}
        codes = {run: names.get(run.code, str(run.code)) for run in played.runs}
        outcome.codes = [codes[run] for run in played.exposed]
        outcome.late = bool(played.exposed) and all(
            0 < run.ended < played.struck for run in played.exposed[: len(played.script.struck)]
        )
        moment = played.struck - played.exposed[0].began if played.struck else 0
        others = ",".join(codes[run] for run in played.runs if run not in played.exposed)
        lines = [
            f"round {draw.number:<4}{'undrain' if draw.in_undrain else draw.play:<8}{draw.shape.name:<13}"
            f"from {draw.node}  {draw.fault:<15}"
            f"{played.victim or '':<7}at {moment:4.1f} s{' (late)' * outcome.late:<7} "
            f"exit {','.join(outcome.codes):<11}others {others:<8}{time.time() - began:4.0f} s  "
            + ("VIOLATION" if outcome.violations else "ok"),
            *(f"    {kind}: {detail}" for kind, detail in outcome.violations),
        ]
        if outcome.violations or self.options.keep_all:
            folder = self._folder() / f"seed-{self.options.seed}-round-{draw.number}"
            played.keep(folder)
            (folder / "verdict.txt").write_text("\n".join(lines) + "\n")
            lines += [f"    evidence: {folder}"] * bool(outcome.violations)
        with self._lock:
            self.outcomes.append(outcome)
            self.say("\n".join(lines))
        return outcome

    def say(self, text: str) -> None:
        """Once nobody reads, no further round begins."""
        try:
            print(text, flush=True)
        except BrokenPipeError:
            self.waiting.clear()
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits

    def _folder(self) -> Path:
        with self._lock:
            self.options.evidence = self.options.evidence or tempfile.mkdtemp(prefix="pcmk-restart-chaos-")
            return Path(self.options.evidence)


def summary(outcomes: Sequence[Outcome], wanted: int) -> tuple[str, int]:
    """The closing table, and the exit code."""
    codes = sorted({code for outcome in outcomes for code in outcome.codes})
    rows: list[Sequence[object]] = [
        ["rounds", "late", *(f"exit {c}" if c.isdigit() else c for c in codes), "bad"]
    ]
    for fault in (*FAULTS, "all"):
        own = [outcome for outcome in outcomes if fault in (outcome.draw.fault, "all")]
        exits = Counter(code for outcome in own for code in outcome.codes)
        bad = sum(bool(outcome.violations) for outcome in own)
        rows.append([len(own), sum(outcome.late for outcome in own), *(exits[code] for code in codes), bad])
    lines = [
        f"{title:<15}" + "".join(f"{cell:>8}" for cell in row)
        for title, row in zip(("fault", *FAULTS, "all"), rows)
    ]
    kinds = Counter(kind for outcome in outcomes for kind in {each.kind for each in outcome.violations})
    counts = ", ".join(f"{kinds[kind]} {kind}" for kind in judge.CHECKS)
    lines.append(f"\n{len(outcomes)} of {wanted} rounds played: {counts}")
    return "\n".join(lines), int(bool(kinds) or len(outcomes) < wanted)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab/chaos", description="Inject faults into runs, and judge.")
    add = parser.add_argument
    add("--seed", type=int, default=1, help="decides every round (default: %(default)s)")
    add("--rounds", type=_positive, default=40, metavar="N", help="play rounds 1 to N (default: %(default)s)")
    add("--round", type=_positive, action="append", metavar="N", help="play only this round; repeatable")
    add("--play", choices=PLAYS, action="append", help="what is run; repeat it to mix (default: restart)")
    add("--fault", choices=FAULTS, action="append", help="of those rounds, only the ones with this fault")
    add("--shape", choices=[s.name for s in SHAPES], action="append", help="or with this resource")
    add("--jobs", type=_positive, default=1, metavar="N", help="clusters side by side (default: %(default)s)")
    add("--release", choices=rootfs.RELEASES, default=os.environ.get("LAB_RELEASE", rootfs.DEFAULT_RELEASE))
    add("--evidence", metavar="DIR", help="where to keep bad rounds (default: a new temporary folder)")
    add("--keep-all", action="store_true", help="keep the evidence of good rounds too")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    plays = options.play or ["restart"]
    numbers = dict.fromkeys(options.round or range(1, options.rounds + 1))
    draws = [Draw.of(options.seed, number, plays) for number in numbers]
    draws = [draw for draw in draws if draw.fault in (options.fault or FAULTS)]
    draws = [draw for draw in draws if not options.shape or draw.shape.name in options.shape]
    if not draws:
        parser.error("none of these rounds has that fault and shape: raise --rounds")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if obstacle := host.obstacle():
            raise LabError(obstacle)
        if options.evidence:
            Path(options.evidence).mkdir(parents=True, exist_ok=True)
        rootfs.venv(options.release)
    except (LabError, OSError) as error:
        print(f"chaos: {error}", file=sys.stderr)
        return 2
    campaign = Campaign(draws, options)
    campaign.say(f"seed {options.seed}, {options.release}")
    # Daemons, so that Ctrl-C ends the process at once. Its clusters end with it.
    jobs = range(min(options.jobs, len(campaign.waiting)))
    threads = [threading.Thread(target=campaign.work, args=(job,), daemon=True) for job in jobs]
    interrupted = False
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except KeyboardInterrupt:
        interrupted = True
    text, code = summary(list(campaign.outcomes), len(draws))
    campaign.say(f"\n{text}")
    if bad := [outcome.draw.number for outcome in campaign.outcomes if outcome.violations]:
        again = [f"--release {options.release} --seed {options.seed}", *(f"--play {play}" for play in plays)]
        again += [f"--round {number}" for number in sorted(bad)]
        campaign.say(f"To play the bad ones again: lab/chaos {' '.join(again)}")
    return 130 if interrupted else code
