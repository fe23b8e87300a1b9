"""`restart` and `reload`: plans requests, or runs them as tasks in a session."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from ..classify import blockers, states
from ..classify.staleness import OnItsNode
from ..decide import plan as plans
from ..decide.restart.rolling import ReloadOnly, RollingRestart, needs_restart
from ..decide.step import Step
from ..engine import tasks
from ..engine.driver import Driver
from ..engine.loop import Task
from ..engine.report import endings
from ..engine.report.planning import PlanProgress, Queue
from ..engine.session import Session
from ..errors import Refusal
from ..model.progress import Progress
from ..model.request import Request, Staleness
from ..model.snapshot import Snapshot
from ..model.verdicts import End, sentences
from ..reasons import Outcome, Reason
from ..results import Report, Result
from .old_binaries import narrowed
from .requests import ends_the_run, united


def restart(
    session: Session,
    requests: Sequence[Request],
    *,
    parallel: bool = False,
    dry_run: bool = False,
    old_binaries: bool = False,
) -> Report:
    """Plan or run these requests: one after another, or with `parallel`, side by side where unlinked."""
    session.loop.run(tasks.settle(session, a.resource) for a in requests if a.outdated or old_binaries)
    results = {asked: Result(asked.resource) for asked in united(session.snapshot, requests)}

    def one_after_another(lane: list[Driver]) -> Task[None]:
        for driver in lane:
            endings.conclude(session, driver.result, (yield from driver.complete()))
            if ends_the_run(driver.result):
                return

    def work() -> None:
        due = narrowed(session, results, dry_run=dry_run) if old_binaries else results
        # All requests date from now, so a resource that restarts in another's wake is not restarted again.
        drivers = list(filter(None, (_driver(session, asked, result) for asked, result in due.items())))
        if dry_run or not session.pacemaker.live:
            _plan_in_turn(session, drivers)
            return
        lanes = tasks.lanes(session.snapshot, drivers, lambda driver: driver.request.resource, parallel)
        session.loop.run(map(one_after_another, lanes))

    return tasks.report(session, list(results.values()), work)


def _plan_in_turn(session: Session, drivers: Sequence[Driver]) -> None:
    """Plan each request on the cluster that the plans before it leave."""
    queue = Queue(driver.situation for driver in drivers)
    progress = PlanProgress(session)

    def watch(step: Step, played: Sequence[Snapshot]) -> None:
        progress.played(step)
        queue.observe(played)

    # In a large cluster, resources that no constraint links are planned apart. Finishing with those that
    # are linked before going on lets their copy of the CIB go.
    is_large = plans.is_large(session.snapshot)
    lanes = tasks.lanes(session.snapshot, drivers, lambda driver: driver.request.resource, is_large)
    for number, driver in enumerate(itertools.chain(*lanes), 1):
        name = driver.request.resource
        progress.begin(f"{name} ({number} of {len(drivers)})")
        endings.conclude(session, driver.result, driver.rehearsed(driver.plan_from(queue.take(name), watch)))
        if driver.result.steps:
            queue.accept()


def require_running_here(session: Session, asked: Request) -> None:
    """Refuse a reload of a replica that only a restart can mend, also if no file has changed."""
    if isinstance(blockers.of_resource(session.snapshot, asked), End):
        return
    if end := needs_restart(states.table(session.snapshot, asked), asked.resource):
        raise Refusal(Reason.NOT_READY, sentences(end.message, *map(str, end.advice)))


def _driver(session: Session, asked: Request, result: Result) -> Driver | None:
    """Return None, with the result concluded, if only what is outdated was asked for and nothing is."""
    if not asked.outdated:
        return Driver(session, ReloadOnly() if asked.reload else RollingRestart(), asked, result)
    snapshot, asked = session.snapshot, replace(asked, because=(Staleness.IMAGE,))
    table = states.table(snapshot, asked, seen=OnItsNode(session.moved_images(asked.resource)))
    for doubt in table.doubts:
        session.reporter.note(result, doubt)
    if table.because:
        on_old_image = (row.replica for row in table if Staleness.IMAGE in row.because)
        progress = Progress.only_outdated(snapshot, asked).requiring(snapshot, asked, on_old_image)
        return Driver(session, RollingRestart(), asked, result, progress)
    endings.conclude(
        session, result, End(Outcome.UNCHANGED, None, f"No replica of {asked.resource} is outdated.")
    )
    return None
