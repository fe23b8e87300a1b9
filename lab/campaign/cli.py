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
from lab.campaign.draws import FAULTS, NODES, PLAYS, POWER_OFF, SHAPES, Deck, Draw, Shape
from lab.campaign.evidence import KILLED
from lab.campaign.judge import Violation
from lab.campaign.round import Round, furnish, sweep
from lab.campaign.witness import WatchedRun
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
            with Cluster(f"chaos-{os.getpid()}-{job}", self.options.release, self.options.nodes) as cluster:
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
                furnish(cluster, draw.shape, fencing=draw.deck.fencing)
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
        began = time.time()
        try:
            violations = judge.judge(*played.play())
        except LabError as error:
            violations = [Violation("unjudged", str(error))]
        outcome = Outcome(played.draw, [_code(run) for run in played.exposed], _is_late(played), violations)
        lines = [_headline(played, outcome, time.time() - began)]
        lines += [f"    {kind}: {detail}" for kind, detail in violations]
        if violations or self.options.keep_all:
            folder = self._folder() / f"seed-{self.options.seed}-round-{played.draw.number}"
            played.keep(folder)
            (folder / "verdict.txt").write_text("\n".join(lines) + "\n")
            if violations:
                lines.append(f"    evidence: {folder}")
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


def _code(run: WatchedRun) -> str:
    return {None: "hung", KILLED: "killed"}.get(run.code, str(run.code))


def _is_late(played: Round) -> bool:
    runs = played.exposed[: len(played.script.struck)]
    return bool(runs) and all(0 < run.ended < played.injector.struck for run in runs)


def _headline(played: Round, outcome: Outcome, seconds: float) -> str:
    draw, injector = played.draw, played.injector
    moment = max(0, injector.struck - played.exposed[0].began) if played.exposed else 0
    others = ",".join(_code(run) for run in played.runs if run not in played.exposed)
    return (
        f"round {draw.number:<4}{'undrain' if draw.in_undrain else draw.play:<11}{draw.shape.name:<13}"
        f"from {draw.node}  {draw.fault:<15}{injector.victim or '':<7}"
        f"at {moment:4.1f} s{' (late)' if outcome.late else '':<7} "
        f"exit {','.join(outcome.codes):<11}others {others:<8}{seconds:4.0f} s  "
        f"{'VIOLATION' if outcome.violations else 'ok'}"
    )


def summary(outcomes: Sequence[Outcome], wanted: int) -> tuple[str, int]:
    """Return the closing table, and the exit code."""
    codes = sorted({code for outcome in outcomes for code in outcome.codes})
    titles = [f"exit {code}" if code.isdigit() else code for code in codes]
    lines = [_row("fault", ["rounds", "late", *titles, "bad"])]
    for fault in FAULTS:
        if own := [outcome for outcome in outcomes if outcome.draw.fault == fault]:
            lines.append(_row(fault, _counts(own, codes)))
    lines.append(_row("all", _counts(outcomes, codes)))
    kinds = Counter(kind for outcome in outcomes for kind in {found.kind for found in outcome.violations})
    counts = ", ".join(f"{kinds[kind]} {kind}" for kind in judge.CHECKS)
    lines.append(f"\n{len(outcomes)} of {wanted} rounds played: {counts}")
    return "\n".join(lines), int(bool(kinds) or len(outcomes) < wanted)


def _counts(outcomes: Sequence[Outcome], codes: Sequence[str]) -> list[int]:
    exits = Counter(code for outcome in outcomes for code in outcome.codes)
    late = sum(outcome.late for outcome in outcomes)
    bad = sum(bool(outcome.violations) for outcome in outcomes)
    return [len(outcomes), late, *(exits[code] for code in codes), bad]


def _row(title: str, cells: Sequence[object]) -> str:
    return f"{title:<15}" + "".join(f"{cell:>8}" for cell in cells)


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
    add("--fault", choices=FAULTS, action="append", help="draw only from these; repeatable")
    add("--shape", choices=[s.name for s in SHAPES], action="append", help="the same, for resources")
    add("--nodes", type=int, choices=(2, 3), default=3, help="of each cluster (default: %(default)s)")
    add("--fencing", action="store_true", help=f"turn fencing on, and draw the fault {POWER_OFF} too")
    add("--jobs", type=_positive, default=1, metavar="N", help="clusters side by side (default: %(default)s)")
    add("--release", choices=rootfs.RELEASES, default=os.environ.get("LAB_RELEASE", rootfs.DEFAULT_RELEASE))
    add("--evidence", metavar="DIR", help="where to keep bad rounds (default: a new temporary folder)")
    add("--keep-all", action="store_true", help="keep the evidence of good rounds too")
    return parser


def deck_of(options: argparse.Namespace) -> Deck:
    """Return what the options ask for. Raises ValueError if it cannot be played."""
    usual = FAULTS if options.fencing else Deck.faults
    deck = Deck(
        plays=tuple(options.play or Deck.plays),
        faults=tuple(fault for fault in FAULTS if fault in (options.fault or usual)),
        shapes=tuple(shape for shape in SHAPES if not options.shape or shape.name in options.shape),
        nodes=NODES[: options.nodes],
        fencing=options.fencing,
    )
    if not deck.fencing and POWER_OFF in deck.faults:
        raise ValueError(f"the fault {POWER_OFF} needs --fencing")
    if not deck.fencing and len(deck.nodes) == 2:
        raise ValueError("two nodes need --fencing, or each would run everything once they are parted")
    if "switchover" in deck.plays and not deck.shapes_with_primary:
        raise ValueError("a switchover needs the shape kv-bundle or store-clone")
    return deck


def _replay(options: argparse.Namespace, numbers: Sequence[int]) -> str:
    """Return the command that plays these rounds again."""
    words = [f"lab/chaos --release {options.release} --seed {options.seed} --nodes {options.nodes}"]
    if options.fencing:
        words.append("--fencing")
    for name in ("play", "fault", "shape"):
        words += [f"--{name} {value}" for value in getattr(options, name) or ()]
    return " ".join([*words, *(f"--round {number}" for number in sorted(numbers))])


def _play_all(campaign: Campaign) -> bool:
    """Play until no round is left, and return whether that was interrupted."""
    # Daemons, so that Ctrl-C ends the process at once. Its clusters end with it.
    jobs = range(min(campaign.options.jobs, len(campaign.waiting)))
    threads = [threading.Thread(target=campaign.work, args=(job,), daemon=True) for job in jobs]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except KeyboardInterrupt:
        return True
    return False


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        deck = deck_of(options)
    except ValueError as error:
        parser.error(str(error))
    numbers = dict.fromkeys(options.round or range(1, options.rounds + 1))
    draws = [Draw.of(options.seed, number, deck) for number in numbers]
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
    fencing = "on" if deck.fencing else "off"
    campaign.say(f"seed {options.seed}, {options.release}, {len(deck.nodes)} nodes, fencing {fencing}")
    was_interrupted = _play_all(campaign)
    text, code = summary(list(campaign.outcomes), len(draws))
    campaign.say(f"\n{text}")
    if bad := [outcome.draw.number for outcome in campaign.outcomes if outcome.violations]:
        campaign.say(f"To play the bad ones again: {_replay(options, bad)}")
    return 130 if was_interrupted else code
