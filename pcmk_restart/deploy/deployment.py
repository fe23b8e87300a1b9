"""One service of a manifest on this node, and the restart that it may need."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..classify import blockers, outdated, states
from ..decide.definition import change_record
from ..decide.procedure import Situation
from ..decide.restart.rolling import ReloadOnly, RollingRestart
from ..engine.definition import redefinition
from ..engine.driver import Driver
from ..engine.loop import Task
from ..engine.session import Session
from ..errors import InputError
from ..formats import definition
from ..model import edits, names, records, starts
from ..model.progress import Progress
from ..model.request import Request, Staleness
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.starts import StartId
from ..model.verdicts import End, Verdict
from ..reasons import Outcome, Reason
from ..results import Result
from ..simulate import transition
from ..system import containers, images
from . import changes
from .changes import Config
from .manifest import Service


class Deployment:
    """After its `Preparation`: `read_config`, then `assess` on a later snapshot, then `converge`."""

    def __init__(self, session: Session, service: Service, node: str, config: Config | None = None) -> None:
        """Given `config`, only that is watched, and not the image."""
        self.session, self.service, self.node = session, service, node
        self.result = Result(service.resource, service=service.name or None)
        self.config = config
        self.hooks = [changes.short_digest(hook) for hook in service.after]
        self.before_init: Snapshot | None = None
        self.restarted_by_init = False
        self.adopted = ""  # the digest of the definition that this run asked for
        self._checks_image = config is None and session.pacemaker.live
        self._driver: Driver | None = None
        self.resolve()

    def resolve(self) -> Resource | None:
        """Return the service's resource, if it exists yet. An init command may create it."""
        with contextlib.suppress(InputError):
            self.result.resource = names.owner(self.session.snapshot, self.service.resource).id
        return self.session.snapshot.resources.get(self.name)

    @property
    def name(self) -> str:
        return self.result.resource

    @property
    def request(self) -> Request:
        member = names.target(self.session.snapshot, self.service.resource).member
        return Request(self.name, (self.node,), member, self.service.options, self.node)

    @property
    def note(self) -> records.Note:
        return self.session.snapshot.note(self.name, self.node)

    @property
    def replica(self) -> Replica | None:
        resource = self.session.snapshot.resources.get(self.name)
        return next(iter(resource.on([self.node])), None) if resource else None

    def blocker(self) -> End | None:
        verdict = blockers.of_resource(self.session.snapshot, self.request) if self.resolve() else None
        return verdict if isinstance(verdict, End) else None

    def read_config(self) -> None:
        self.config = self.config or Config.of_files(self.service.config)

    def assess(self, *, redefining: bool = False) -> None:
        """Find out why this node's replica is stale, if it is. From now on, any start is late enough."""
        assert self.config
        snapshot = self.session.snapshot
        rows = [row for row in states.table(snapshot, self.request) if row.in_scope]
        because = self._staleness(rows, redefining)
        self.result.because += [staleness.value for staleness in because]
        if not because and not self._needs_verifying([row.replica for row in rows]):
            return
        request = replace(
            self.request,
            reload=self.service.reload if because == [Staleness.CONFIG] or self._only_reloads else None,
            outdated=because == [Staleness.DEFINITION],
            because=tuple(because),
        )
        progress = Progress.begin(snapshot, request) if because else Progress.only_outdated(snapshot, request)
        kind = _DeployedReload if self._only_reloads else _DeployedRestart
        procedure = kind(self.config, tuple(self.hooks), self.adopted)
        self._driver = Driver(self.session, procedure, request, self.result, progress)

    def converge(self) -> Task[End]:
        """Restart or reload the replica if it is stale, record its configuration, and return the ending."""
        if self._driver is None:
            yield from self._passed((self.node,))
            return self._nothing_to_do()
        was_recorded = self.config is not None and self.config.key in self.note.config
        end = yield from self._driver.complete()
        if end.reason not in (None, Reason.NOT_HERE):
            if self.result.changed:  # no replica has passed, but none may need its overrides any more
                yield from self._passed(())
            return end
        yield from self._record(hooks_due=end.reason is None and (was_recorded or bool(self.result.because)))
        return end if self.result.steps else self._without_steps(end)

    def plan(self, snapshots: list[Snapshot]) -> End:
        self.assess(redefining=bool(self.result.diff))
        end = self._driver.plan(snapshots) if self._driver and self.result.because else None
        if end and end.reason is not Reason.NOT_HERE:
            return end.adding(f"Changed: {', '.join(self.result.because)}.")
        if self.result.diff:
            return End(Outcome.PLANNED, None, "Would change its definition.")
        if self._has_pending_hooks:
            return End(Outcome.PLANNED, None, "Would run its hooks.")
        return self._nothing_to_do()

    def _passed(self, hosts: tuple[str, ...]) -> Task[None]:
        if problem := (yield from redefinition.passed(self.session, self.name, hosts)):
            self.session.reporter.note(self.result, problem.message)

    def strike_hook(self, digest: str) -> Task[None]:
        """Record that a hook has run."""
        return self._update_note(lambda note: replace(note, hooks=[h for h in note.hooks if h != digest]))

    @property
    def _only_reloads(self) -> bool:
        """Whether it stands for the command `reload`, and not for an entry of a manifest."""
        return self.service.reload is not None and not self.service.name

    @property
    def _is_new(self) -> bool:
        return self.before_init is not None and self.name not in self.before_init.resources

    @property
    def _has_pending_hooks(self) -> bool:
        return not set(self.hooks).isdisjoint(self.note.hooks)

    @property
    def _start(self) -> StartId:
        replica = self.replica
        return starts.of_replica(self.session.snapshot, self.name, replica, unit=-1) if replica else StartId()

    def _staleness(self, rows: list[states.Row], redefining: bool) -> list[Staleness]:
        found = []
        replicas = [row.replica for row in rows]
        if self._is_unrecorded() and any(r.failures or not self._has_read_the_files(r) for r in replicas):
            found.append(Staleness.CONFIG)
        if any(redefining or Staleness.DEFINITION in row.because for row in rows):
            found.append(Staleness.DEFINITION)
        elif self._checks_image and self._has_old_image(replicas):
            found.append(Staleness.IMAGE)
        return found

    def _needs_verifying(self, replicas: list[Replica]) -> bool:
        """Whether a replica that is not stale must be seen to serve, before anything is recorded for it."""
        is_pending = self._has_pending_hooks or any(replica.post_start_pending for replica in replicas)
        is_from_init = self._is_new or self.restarted_by_init
        return is_pending or is_from_init or self._is_unrecorded() or self._is_untried(replicas)

    def _has_old_image(self, replicas: list[Replica]) -> bool:
        session = self.session
        try:
            return any(images.has_moved(session.machine, session.snapshot, self.name, r) for r in replicas)
        except containers.NoAnswer as error:
            session.reporter.note(self.result, f"The image was not checked: {error}.")
        return False

    def _is_untried(self, replicas: list[Replica]) -> bool:
        """Whether Pacemaker is bringing it to a new definition by itself, which is yet to be verified."""
        snapshot = self.session.snapshot
        if self.node not in snapshot.definition_change(self.name).untried:
            return False
        if not any(replica.ready for replica in replicas):
            return True
        return self.node in transition.hosts(self.session.simulator.planned(snapshot), self.name)

    def _is_unrecorded(self) -> bool:
        assert self.config
        return self.config.differs(self.note) or self.config.is_void(self.note, self._start)

    def _has_read_the_files(self, replica: Replica) -> bool:
        session, before = self.session, self.before_init
        assert self.config
        earlier = before.history(replica.units[0]).get(replica.host or "") if before else None
        by_init = before is not None and (
            earlier is None or earlier.left_it_stopped or self.restarted_by_init
        )
        machine = session.machine if session.pacemaker.live else None
        seen = session.snapshot
        if before and not by_init and seen.cib and outdated.is_known_by_probe(seen.cib, replica):
            seen = before  # the hold for an init command has erased the start
        return changes.started_since(seen, replica, self.config, by_init=by_init, machine=machine)

    def _without_steps(self, end: End) -> End:
        """Return the ending of a run that has only verified the replica."""
        if self._is_new:
            self.result.changed = True
            return End(
                Outcome.UNCHANGED if end.reason else Outcome.READY, None, f"Init has created {self.name}."
            )
        if self.restarted_by_init:
            return End(Outcome.RESTARTED, None, f"Pacemaker has restarted {self.name} for init's change.")
        return end if self.result.because and not end.reason else self._nothing_to_do()

    def _record(self, *, hooks_due: bool) -> Task[None]:
        config = self.config
        assert config
        digest, is_unrecorded, start = self._digest_read(), self._is_unrecorded(), self._start
        due = self.hooks if hooks_due and (config.differs(self.note) or self.result.because) else []

        def recorded(note: records.Note) -> records.Note:
            note = config.noted(note, digest, start) if is_unrecorded else note
            return replace(note, hooks=sorted({*note.hooks, *due}))

        yield from self._update_note(recorded)

    def _digest_read(self) -> str:
        """Return the digest of the files that the replica has read, unless they changed meanwhile."""
        assert self.config
        if not (self.service.config and self.result.steps):
            return self.config.digest
        with contextlib.suppress(InputError):
            if Config.of_files(self.service.config).digest == self.config.digest:
                return self.config.digest
        text = "The files changed during the restart; the next run looks at them again."
        self.session.reporter.note(self.result, text)
        return changes.UNVERIFIED

    def _update_note(self, amend: Callable[[records.Note], records.Note]) -> Task[None]:
        session = self.session
        problem = yield from session.loop.store(
            self.name,
            lambda: edits.notes(session.snapshot, self.name, [self.node], lambda note, _: amend(note)),
        )
        if problem:
            session.reporter.note(
                self.result, "The cluster took no write, so the next run may repeat some of this."
            )

    def _nothing_to_do(self) -> End:
        if (replica := self.replica) and replica.failed:
            text = f"Its replica here has failed. See: pcmk-restart status {self.name}"
            self.session.reporter.note(self.result, text)
        what = "Its definition has changed, but nothing" if self.result.diff else "Nothing"
        return End(Outcome.UNCHANGED, None, f"{what} needs a restart on {self.node}.")


@dataclass(frozen=True)
class _DeployedRestart(RollingRestart):
    config: Config
    hooks: tuple[str, ...]
    adopted: str  # the digest of the definition that the deployment asked for

    def delay(self, situation: Situation) -> Verdict:
        """While we waited, our definition may have failed on another node. Our files may need it."""
        snapshot, name = situation.snapshot, situation.request.resource
        has_failed = self.adopted and snapshot.definition_change(name).failed == self.adopted
        if has_failed and definition.digest(change_record.current(snapshot, name)) != self.adopted:
            return redefinition.known_bad(name)
        return super().delay(situation)

    def noted(self, note: records.Note) -> records.Note:
        """That the restart and its hooks are due is written with its first edit, so no kill loses it."""
        return replace(self.config.noted(note, changes.UNVERIFIED), hooks=sorted({*note.hooks, *self.hooks}))


class _DeployedReload(_DeployedRestart, ReloadOnly):
    pass
