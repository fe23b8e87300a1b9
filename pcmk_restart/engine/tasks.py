"""What every command does around its own work: wait for a settled cluster, share out tasks, and report."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from ..decide.definition import hold
from ..errors import ClusterError, Error, InputError, Interrupted, Refusal
from ..model import edits
from ..model.snapshot import Snapshot
from ..model.verdicts import Verdict, Wait, failed
from ..reasons import Outcome, Reason
from ..results import Report, Result
from .lease import Lease
from .loop import Task
from .report import endings
from .session import Session

_T = TypeVar("_T")
_SETTLING = 120.0  # seconds


def settle(session: Session, *resources: str) -> Task[None]:
    """Wait out an election, a join, and holds and probes of these. Till then, what runs may look stopped."""

    def doubt() -> str | None:
        probed = (name for name in resources if session.simulator.is_being_probed(session.snapshot, name))
        return session.snapshot.unsettled or next((f"Pacemaker is probing {name}" for name in probed), None)

    def judge() -> Verdict:
        if not session.pacemaker.live:
            return None
        for name in resources:
            if hold.hides_replicas(session.snapshot, name):
                return Lease(session, name).turn() or Wait(f"the hold on {name} is about to expire")
        return Wait(why) if (why := doubt()) else None

    if (yield from session.loop.until("cluster", _SETTLING, judge)):
        raise ClusterError(
            Reason.NO_CLUSTER, f"Gave up after {_SETTLING:g} s: {doubt() or 'a hold does not expire'}."
        )


def lanes(
    snapshot: Snapshot, items: Iterable[_T], name: Callable[[_T], str], parallel: bool
) -> list[list[_T]]:
    """Group what must go one after another: everything, or with `parallel`, what constraints link."""
    found: dict[str, list[_T]] = {}
    for item in items:
        found.setdefault(min(snapshot.linked(name(item))) if parallel else "", []).append(item)
    return list(found.values())


def report(session: Session, results: list[Result], work: Callable[[], None]) -> Report:
    """Do the work and return its report, also if an error or a signal ends it early."""
    try:
        work()
    except (Error, Interrupted) as error:
        for result in results:
            if result.kind is Reason.NOT_REACHED:
                end = failed(error.kind, error.message, *_how_to_carry_on(session, result.resource))
                if isinstance(error, (InputError, Refusal)) and not result.changed:
                    end = replace(end, outcome=Outcome.REFUSED)
                endings.conclude(session, result, end, in_haste=True)
        return Report(results, error.exit_code)
    finally:
        session.close()
    return Report(results)


def _how_to_carry_on(session: Session, subject: str) -> list[str]:
    runs = (held.run for held in session.loop.writer.held if isinstance(held, Lease))
    advice = [f"To carry on: {run.to_carry_on}" for run in runs if subject in (run.subject, run.resource)]
    if hold.hides_replicas(session.snapshot, subject):
        expiry = f"Pacemaker manages {subject} again within {edits.LIFE:g} s."
        return [expiry, *(advice or [f"To carry on: pcmk-restart recover {subject}"])]
    return advice
