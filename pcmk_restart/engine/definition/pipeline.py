"""The one way in which a definition changes, for `update`, `apply` and `recover`.

1. Plan: play the whole roll on a copy of the cluster that has the new definition.
2. Check: the new definition, the configuration of all that the roll disturbs, and the peers.
3. Write: only now, and so that nothing restarts.
4. Roll: one replica at a time. If one fails, the driver puts the old definition back.
5. Record which replicas have proved the new one.

A run that carries on after another, or that has nothing to write, joins at the roll.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...decide.definition import hold
from ...decide.procedure import Procedure
from ...decide.restart.rolling import RollingRestart
from ...formats import Element, definition
from ...model.edits import Change
from ...model.progress import Progress
from ...model.request import Request
from ...model.snapshot import Replica, Snapshot
from ...model.verdicts import End, PutBack, Undone, Verdict
from ...reasons import Outcome, Reason
from ...results import Result
from ..checks.configuration import ConfigChecks
from ..driver import Driver
from ..lease import Lease
from ..loop import READ_AGAIN, Task
from ..report import endings
from ..session import Session
from . import definitions, recording, reprobe
from .held_init import Guard, HeldInit
from .redefinition import Redefinition

_REJECTIONS = (Reason.CHECK_FAILED, Reason.IMAGE_MISSING, Reason.INVALID_CONFIG, Reason.INVALID_PARAMETERS)


class Pipeline:
    def __init__(
        self,
        session: Session,
        request: Request,
        result: Result,
        wanted: Callable[[Element], Element] = lambda old: old,
        lease: Lease | None = None,
    ) -> None:
        """`wanted` makes the new definition from the present one, which a rival may be changing too."""
        self._session, self._name, self._wanted = session, request.resource, wanted
        self.request = replace(request, outdated=True)
        self.result = result
        self.lease = lease or Lease(session, self._name)
        self.lease.result = result
        self._guarded = self.request.guarded_by(session.service_options)
        self._redefinition = Redefinition(self.lease, result, self._guarded)
        self._config = ConfigChecks(session, result)
        self._aimed: Driver | None = None
        self._accepted: set[str] = set()  # the digests of the definitions that have passed their checks

    def aim(self, request: Request, progress: Progress, procedure: Procedure | None = None) -> None:
        """Roll these replicas, and not just the outdated ones. Any start from now on is taken note of."""
        self._aimed = self._driver(self.result, request, progress, procedure)

    def plan(self, earlier: list[Snapshot]) -> End:
        """Put the difference and the steps into the result. `earlier` are the snapshots of earlier plans."""
        planned, driver = self._plan(self._aimed or self._of_outdated(self.result), earlier)
        return driver.rehearsed(planned)

    def take_over(self) -> Verdict | Task[Verdict]:
        """Return None once no other run's hold is on the resource. That of a dead run is ended."""
        snapshot = self._session.snapshot
        if snapshot.holder(self._name) or hold.is_left(snapshot, self._name):
            return self.lease.turn() or reprobe.taking_over(self.lease, self.result)
        return None

    def check(self) -> Task[End | None]:
        """Return None once the new definition has passed every check."""
        return self._until_written(lambda old, new: None)

    def write(self) -> Task[End | None]:
        """Write the new definition, after any check that it has yet to pass."""
        return self._until_written(self._redefinition.write)

    def init(self, command: Callable[[Guard], Task[End | None]]) -> Task[End | None]:
        """Run a command that may write a definition itself, so that its change restarts nothing."""
        return HeldInit(self._redefinition).run(command)

    def roll(self) -> Task[End]:
        """Restart the replicas, by default those that are outdated, and record which have passed."""
        self._config.written(self._name)
        end = yield from (self._aimed or self._of_outdated(self.result)).run()
        if end.reason in _REJECTIONS and self.result.diff and self._is_untried:
            # An init command's change, or a secret on another node, could not be checked beforehand.
            problem = yield from self._redefinition.go_back((), has_failed=False)
            undone = () if problem else (Undone(PutBack.DEFINITION, self._name),)
            end = replace(end, undone=undone, way_back_failure=problem)
        if not end.is_bad or self.result.changed:
            yield from self.record(is_proved=end.reason is None)
        return end

    def record(self, *, is_proved: bool) -> Task[None]:
        """Strike off the request's replicas if they have proved the definition. Drop needless overrides."""
        hosts = [replica.host or "" for replica in self._replicas] if is_proved else []
        return recording.passed(self._session, self.result, hosts)

    def finish(self, end: End, *, keep: bool = False) -> Task[End]:
        """Give up the lease. With `keep`, its journal stays for `recover`."""
        return self.lease.finish(end, changed=self.result.changed, keep=keep)

    def complete(self) -> Task[End]:
        """Write, roll and record, and give up the lease."""
        name, end = self._name, (yield from self.write())
        if end is None and not (self.result.changed or self._has_outdated):
            yield from self.record(is_proved=False)
            end = self._unchanged
        if end is None and name not in self._session.snapshot.resources:
            end = End(Outcome.REFUSED, Reason.ORPHANED, f"{name} has been removed from the cluster.")
        if end is None and (end := (yield from self.roll())).outcome is Outcome.UNCHANGED:
            end = End(Outcome.READY, None, f"The definition of {name} has changed, and needed no restart.")
        is_held_up = end.is_setback or end.reason is Reason.REPLICA_FAILED  # and not by the definition
        return (yield from self.finish(end, keep=self.result.changed and is_held_up and self._is_under_way))

    def _until_written(
        self, write: Callable[[Element, Element], Verdict | Task[Verdict]]
    ) -> Task[End | None]:
        session, name = self._session, self._name

        def judge() -> Verdict | Task[Verdict]:
            if name not in session.snapshot.resources:
                return self._redefinition.await_calm()
            # A rival that is rolling this very definition may yet take it back.
            if verdict := self.take_over() or (self.lease.turn() if self._is_under_way else None):
                return verdict
            old, new = self._old_and_new()
            if not definition.differ(old, new):
                return None
            if verdict := self._redefinition.await_calm():
                return verdict
            if definition.digest(new) not in self._accepted:
                return self._check(new)
            return self._redefinition.known_bad(new) or write(old, new)  # a rival may have tried it since

        return session.loop.until(name, reprobe.timeout(session, name), judge)

    def _check(self, new: Element) -> Task[Verdict]:
        trial = self._of_outdated(Result(self._name))
        yield from trial.checks.reconsider()
        planned, driver = self._plan(trial, [])
        if planned.is_bad:
            return planned
        if end := (yield from driver.vet()) or (
            yield from self._config.test(self._guarded, [(self._name, ())], ())
        ):
            return end
        self._accepted.add(definition.digest(new))
        if not self.request.hosts:  # `recover` can carry on from the first write. One host's needs its files
            progress = Progress.only_outdated(self._session.snapshot, self.request)
            self.lease.note(request=self._guarded.dump(), progress=progress.dump())
        for line in self.result.diff:
            self._session.reporter.say(self._name, f"definition: {line}")
        return READ_AGAIN

    def _plan(self, driver: Driver, snapshots: list[Snapshot]) -> tuple[End, Driver]:
        """Return what would come of the change, and the driver that has planned its roll."""
        session, now, name = self._session, self._session.snapshot, self._name
        old, new = self._old_and_new()
        if hold.hides_replicas(now, name):
            return driver.plan(snapshots), driver
        if not definition.differ(old, new):
            return driver.plan(snapshots) if self._has_outdated or self._aimed else self._unchanged, driver
        needed = self._redefinition.objection(old, new) or self._redefinition.needed_hold(new)
        if isinstance(needed, End):
            return needed, driver
        if session.pacemaker.live:
            self._config.propose(self._guarded, new)
        if needed:  # after the hold, every replica is outdated
            everything = replace(driver.request, outdated=False)
            driver = self._driver(
                driver.result, everything, Progress.begin(now, everything), driver.procedure
            )
            return driver.plan(snapshots), driver
        base = next((each for each in reversed(snapshots) if name in each.resources), now)
        written = Change(replace=definitions.with_overrides(session, base, name, new))
        snapshots.append(session.pacemaker.scheduler.snapshot_of(written.applied_to(base.known_cib.root)))
        if (end := driver.plan(snapshots)).outcome is Outcome.UNCHANGED:
            end = End(Outcome.PLANNED, None, f"Would change the definition of {name}, and restart nothing.")
        return end, driver

    def _old_and_new(self) -> tuple[Element, Element]:
        """Return both, and keep their difference in the result, where it stays once it has been written."""
        session, old = self._session, definitions.current(self._session, self._name)
        new = self._wanted(old)
        if definition.differ(old, new) or not self.result.changed:
            self.result.diff = definitions.diff(session, session.snapshot, self._name, old, new)
        return old, new

    def _of_outdated(self, result: Result) -> Driver:
        return self._driver(
            result, self.request, Progress.only_outdated(self._session.snapshot, self.request)
        )

    def _driver(
        self, result: Result, request: Request, progress: Progress, procedure: Procedure | None = None
    ) -> Driver:
        procedure = procedure or RollingRestart()
        return Driver(
            self._session, procedure, request, result, progress, lease=self.lease, config=self._config
        )

    @property
    def _replicas(self) -> list[Replica]:
        resource = self._session.snapshot.resources.get(self._name)
        return resource.on(self.request.hosts) if resource else []

    @property
    def _has_outdated(self) -> bool:
        return any(replica.outdated for replica in self._replicas)

    @property
    def _is_under_way(self) -> bool:
        """Whether a replica of the request's has yet to get, or to prove, the present definition."""
        untried = self._session.snapshot.definition_change(self._name).untried
        return self._has_outdated or not set(untried).isdisjoint(self.request.hosts or untried)

    @property
    def _is_untried(self) -> bool:
        """Whether no replica at all has been started on the present definition."""
        resource = self._session.snapshot.resources.get(self._name)
        return resource is not None and all(replica.outdated for replica in resource.replicas if replica.host)

    @property
    def _unchanged(self) -> End:
        return End(Outcome.UNCHANGED, None, f"{self._name} has this definition already.")


def plan_in_turn(session: Session, pipelines: Sequence[Pipeline]) -> None:
    """Plan each change on the cluster that the plans before it leave."""
    snapshots: list[Snapshot] = []
    for pipeline in pipelines:
        endings.conclude(session, pipeline.result, pipeline.plan(snapshots))


def in_turn(session: Session, pipelines: Sequence[Pipeline]) -> Task[None]:
    """Check all of the changes before any is written. Then make one after another, until one ends badly."""
    for pipeline in pipelines:
        if end := (yield from pipeline.check()):
            endings.conclude(session, pipeline.result, (yield from pipeline.finish(end)))
            return
    for pipeline in pipelines:
        endings.conclude(session, pipeline.result, (yield from pipeline.complete()))
        if not pipeline.result.ok:
            return
