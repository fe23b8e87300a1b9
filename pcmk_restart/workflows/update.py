"""`update`: change a definition, and roll it from this node."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ..decide.definition import hold
from ..decide.restart.rolling import RollingRestart
from ..engine import tasks
from ..engine.definition import definitions, redefinition, reprobe
from ..engine.definition.redefinition import Redefinition
from ..engine.driver import Driver
from ..engine.lease import Lease
from ..engine.loop import Task
from ..engine.report import endings
from ..engine.session import Session
from ..errors import InputError
from ..formats import definition
from ..formats.definition import BundleSpec
from ..model import names
from ..model.edits import Change
from ..model.progress import Progress
from ..model.request import Request
from ..model.verdicts import End, Verdict
from ..options import Options
from ..reasons import Outcome, Reason
from ..results import Report, Result
from . import wanted

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_PATIENCE = 120.0  # seconds for the checks before the change; waiting behind a live run does not count


def update(
    session: Session,
    name: str,
    spec: BundleSpec | None,
    given: wanted.Given,
    options: Options,
    *,
    rollback: bool,
    dry_run: bool,
) -> Report:
    """Change the definition as asked, restart each replica on it, and return the report."""
    snapshot, target = session.snapshot, names.target(session.snapshot, name)
    if snapshot.cib is None or target.resource not in snapshot.cib.resources:
        message = f"update needs the definition of {name}, which is in the CIB. Add --cib."
        raise InputError(Reason.BAD_USAGE, message)
    resource = snapshot.resources[target.resource]
    if target.host:
        raise InputError(Reason.BAD_USAGE, f"{name} is one replica. Name {resource.id}.")
    if spec and not resource.is_bundle:
        raise InputError(Reason.BAD_USAGE, f"{name} is not a bundle, so it has no image or mounts.")
    wanted.parameters(session, given)
    earlier = wanted.rolled_back(session, resource.id, spec, given) if rollback else None

    def new(old: Element) -> Element:
        return wanted.changed(session, resource.id, old, spec, given) if earlier is None else earlier

    member = target.member if resource.kind == "group" and not rollback else None
    job = _Update(session, Request(resource.id, (), member, options, session.local, outdated=True), new)

    def work() -> None:
        if dry_run or not session.pacemaker.live:
            endings.conclude(session, job.result, job.plan(job.result))
        else:
            session.loop.run([job.run()])

    return tasks.report(session, [job.result], work)


class _Update:
    def __init__(self, session: Session, request: Request, new: Callable[[Element], Element]) -> None:
        """`new` makes the wanted definition from the present one."""
        self._session, self._request = session, request
        self._name = request.resource
        self._new = new
        self.result = Result(self._name)
        self._lease = Lease(session, self._name)
        self._change = Redefinition(self._lease, self.result, request.guarded_by(session.service_options))
        self._is_checked = False  # the operator's check has run before the definition was written

    def plan(self, result: Result) -> End:
        """Put the steps of the roll into `result`, and return what would come of the change."""
        session, snapshot, name = self._session, self._session.snapshot, self._name
        assert snapshot.cib
        old = definitions.current(session, name)
        new = self._wanted(old)
        if hold.hides_replicas(snapshot, name):
            return self._driver(result).plan()
        if not definition.differ(old, new):
            return self._driver(result).plan() if self._has_outdated else self._unchanged
        needed = self._change.objection(old, new) or self._change.needed_hold(new)
        if isinstance(needed, End):
            return needed
        if needed:  # after the hold, every replica is outdated
            return Driver(session, RollingRestart(), replace(self._request, outdated=False), result).plan()
        written = Change(replace=definitions.with_overrides(session, snapshot, name, new))
        then = session.pacemaker.scheduler.snapshot_of(written.applied_to(snapshot.cib.root))
        end = self._driver(result).plan([then])
        if end.outcome is Outcome.UNCHANGED:
            return End(Outcome.PLANNED, None, f"Would change the definition of {name}, and restart nothing.")
        return end

    def run(self) -> Task[None]:
        session = self._session
        yield from tasks.settle(session, self._name)
        end = yield from session.loop.until(self._name, _PATIENCE, self._check)
        end = end or (yield from self._change.change(self._wanted))
        if end is None:
            end = (yield from self._roll()) if self.result.changed or self._has_outdated else self._unchanged
        end = yield from self._lease.finish(end, changed=self.result.changed, keep=self._can_be_resumed(end))
        endings.conclude(session, self.result, end)

    def _check(self) -> Verdict | Task[Verdict]:
        """Return None if the whole roll would be allowed, and the operator's check passes."""
        snapshot = self._session.snapshot
        if turn := self._lease.turn():
            return turn
        if self._name not in snapshot.resources:
            return None
        if snapshot.holder(self._name):
            return reprobe.taking_over(self._lease, self.result)
        end = self.plan(Result(self._name))
        if end.outcome in (Outcome.REFUSED, Outcome.FAILED, Outcome.UNCHANGED):
            return end
        # From the first write on, `recover` can carry on.
        driver = self._driver(Result(self._name))
        self._lease.note(request=driver.request.dump(), progress=driver.journal.progress.dump())
        self._is_checked = True
        return driver.checks.check_config()

    def _roll(self) -> Task[End]:
        session, name = self._session, self._name
        if name not in session.snapshot.resources:
            return End(Outcome.REFUSED, Reason.ORPHANED, f"{name} has been removed from the cluster.")
        driver = self._driver(self.result)
        if self._is_checked:
            driver.checks.skip_config_checks()
        end = yield from driver.run()
        proven = session.snapshot.resources[name].hosts if end.reason is None else ()
        if problem := (yield from redefinition.passed(session, name, proven)):
            session.reporter.note(self.result, f"The end of the change was not recorded. {problem.message}")
        if end.outcome is Outcome.UNCHANGED:
            return End(Outcome.READY, None, f"The definition of {name} has changed, and needed no restart.")
        return end

    def _can_be_resumed(self, end: End) -> bool:
        """Whether something other than the definition has held the roll up, so that `recover` may go on."""
        is_held_up = end.is_setback or end.reason is Reason.REPLICA_FAILED
        is_unfinished = self._has_outdated or self._session.snapshot.definition_change(self._name).untried
        return bool(self.result.changed and is_held_up and is_unfinished)

    @property
    def _has_outdated(self) -> bool:
        resource = self._session.snapshot.resources.get(self._name)
        return resource is not None and any(replica.outdated for replica in resource.replicas)

    @property
    def _unchanged(self) -> End:
        return End(Outcome.UNCHANGED, None, f"{self._name} has this definition already.")

    def _wanted(self, old: Element) -> Element:
        """Return the wanted definition, and keep the difference in the result once it has been written."""
        new = self._new(old)
        if definition.differ(old, new) or not self.result.changed:
            self.result.diff = definitions.diff(self._session, self._session.snapshot, self._name, old, new)
        return new

    def _driver(self, result: Result) -> Driver:
        result.because = ["definition"]
        progress = Progress.only_outdated(self._session.snapshot, self._request)
        return Driver(self._session, RollingRestart(), self._request, result, progress, lease=self._lease)
