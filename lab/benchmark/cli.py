"""lab/bench: runs the suites, keeps each result as it comes, and reports."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from lab.benchmark import tables, targets, timeline
from lab.benchmark.results import Results, Trial
from lab.benchmark.suites import SUITES, Suite
from lab.cluster import Cluster
from lab.host import CHECKOUT, LabError


def turns(suite: Suite, repeats: int) -> Iterator[str]:
    """Every contender once in each round, and another one first each time."""
    names = list(suite.contenders)
    for number in range(repeats * suite.rounds):
        first = number % len(names)
        yield from names[first:] + names[:first]


def choose(only: Sequence[str] | None, patterns: Sequence[str] | None) -> dict[str, Suite]:
    """The suites to run, each with the contenders that match a pattern."""
    suites = {name: suite for name, suite in SUITES.items() if name in (only or SUITES)}
    known = dict.fromkeys(each for suite in suites.values() for each in suite.contenders)
    wanted = set()
    for pattern in patterns or ["*"]:
        matches = [each for each in known if fnmatchcase(each, pattern)]
        if not matches:
            raise LabError(f"no contender matches {pattern!r}. These suites have:\n  " + "\n  ".join(known))
        wanted.update(matches)
    return {
        name: dataclasses.replace(suite, contenders=kept)
        for name, suite in suites.items()
        if (kept := {each: run for each, run in suite.contenders.items() if each in wanted})
    }


def trials(suite: Suite, repeats: int, results: Results) -> Iterator[tuple[str, Trial]]:
    """Yield each contender's runs. They share a cluster, until one leaves it unfit for the next."""
    waiting = list(turns(suite, repeats))
    while waiting:
        load = os.getloadavg()[0]
        with Cluster(f"bench-{os.getpid()}", nodes=suite.nodes) as cluster:
            results.machine = results.machine or f"{_machine(cluster)} Load average at first: {load:.1f}."
            try:
                suite.prepare(cluster)
                _warm_up(cluster)
            except LabError as error:
                yield waiting[0], Trial(error=f"could not prepare the cluster: {error}")
                return
            while waiting:
                contender = waiting.pop(0)
                try:
                    trial = suite.contenders[contender](cluster)
                except LabError as error:
                    trial = Trial(error=str(error), spoils=True)
                yield contender, trial
                if trial.spoils:
                    break


def _warm_up(cluster: Cluster) -> None:
    """Run both programs once, so that neither is timed while it compiles bytecode or reads its files."""
    cluster.run(cluster.nodes[0], "pcs", "resource", "status")
    cluster.run(cluster.nodes[0], "pcmk-restart", "status")
    # A node keeps the bytecode of the read-only checkout under this prefix.
    compile_all = ("-X", "pycache_prefix=/var/cache/bytecode", "-m", "compileall", "-q")
    cluster.run(cluster.nodes[0], "/opt/venv/bin/python", *compile_all, str(CHECKOUT / "pcmk_restart"))


def _measure(results: Results, options: argparse.Namespace) -> None:
    for name, suite in choose(options.only, options.contender).items():
        _say(f"{name}: preparing a cluster")
        for contender, trial in trials(suite, options.repeats, results):
            results.trials.append(dataclasses.replace(trial, suite=name, contender=contender))
            if options.json:
                results.save(options.json)
            words = [f"{figure} {targets.shown(figure, value)}" for figure, value in trial.figures.items()]
            if trial.error:
                words.append(f"FAILED: {trial.error}")
            _say(f"{name}: {contender}: {', '.join(words)}")


def _machine(cluster: Cluster) -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    pacemaker, pcs, podman = (
        cluster.run(cluster.nodes[0], tool, "--version").stdout.splitlines()[0].split()[-1]
        for tool in ("pacemakerd", "pcs", "podman")
    )
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}. "
        f"Debian {cluster.release}, Pacemaker {pacemaker}, pcs {pcs}, podman {podman}."
    )


def _say(line: str) -> None:
    print(time.strftime("%H:%M:%S"), line, file=sys.stderr, flush=True)


def _options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lab/bench", description="Measure pcmk-restart beside pcs.")
    add = parser.add_argument
    add("--only", action="append", choices=SUITES, help="run only this suite; repeatable")
    add("--contender", action="append", metavar="PATTERN", help="run only these, as in 'pcs*'; repeatable")
    add("--repeats", type=int, default=3, metavar="N", help="runs of each contender (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="keep every run's results here, as they come")
    add("--svg", type=Path, metavar="FILE", help="draw the galera suite's timeline here")
    add("--from", type=Path, metavar="FILE", dest="saved", nargs="+", help="report on what --json kept")
    options = parser.parse_args(argv)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.saved and (options.only or options.contender or options.json):
        parser.error("--from measures nothing: leave out --only, --contender and --json")
    if options.svg and "galera" not in (options.only or SUITES):
        parser.error("--svg draws the galera suite: add --only galera")
    for file in filter(None, (options.json, options.svg)):
        if file.is_dir() or not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
            parser.error(f"cannot write {file}: name a file in a folder that exists and is writable")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = _options(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = Results("")
    try:
        try:
            for file in options.saved or ():
                results = results.updated(Results.load(file))
            if not options.saved:
                _measure(results, options)
        finally:
            if results.trials:
                print(tables.markdown(results))
        if options.svg:
            options.svg.write_text(timeline.svg(results))
    except (LabError, OSError) as error:
        print(f"lab/bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    good = all(verdict.word == "met" for verdict in targets.verdicts(results))
    return 0 if good and not any(trial.error for trial in results.trials) else 1
