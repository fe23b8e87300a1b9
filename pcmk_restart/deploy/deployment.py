"""One service of a manifest on this node, and the restart that it may need."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ..classify import blockers, outdated, states
from ..classify.staleness import Finding, OnItsNode
from ..engine.definition import definitions, recording
from ..engine.loop import Task
from ..engine.session import Session
from ..errors import InputError
from ..formats import Element, definition
from ..model import names, records, starts
from ..model.progress import Progress
from ..model.request import Request, Staleness
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.starts import StartId
from ..model.verdicts import End, refused
from ..reasons import Outcome, Reason
from ..results import Result
from ..simulate import transition
from ..workflows import wanted
from . import changes
from .changes import Config
from .manifest import Service

if TYPE_CHECKING:
    from ..engine.definition.pipeline import Pipeline


class Deployment:
    """After its init commands: `read_config`, `redefine`, `assess` on a later snapshot, and `converge`."""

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
        self._has_work = False
        self._pipeline: Pipeline | None = None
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
        member = names.target(self.session.snapshot, self.service.resource).member if self.resolve() else None
        return Request(self.name, (self.node,), member, self.service.options, self.node)

    @property
    def note(self) -> records.Note:
        return self.session.snapshot.note(self.name, self.node)

    @property
    def replica(self) -> Replica | None:
        resource = self.session.snapshot.resources.get(self.name)
        return next(iter(resource.on([self.node])), None) if resource else None

    @property
    def pipeline(self) -> Pipeline:
        """That of its resource, which an init command may have created under another name."""
        from ..engine.definition.pipeline import Pipeline  # slow to import, and most runs have nothing to do

        if self._pipeline is None or self._pipeline.request.resource != self.name:
            self._pipeline = Pipeline(self.session, self.request, self.result, self._wanted)
        return self._pipeline

    def blocker(self) -> End | None:
        verdict = blockers.of_resource(self.session.snapshot, self.request) if self.resolve() else None
        return verdict if isinstance(verdict, End) else None

    def read_config(self) -> None:
        self.config = self.config or Config.of_files(self.service.config)

    def redefine(self) -> Task[End | None]:
        """Check and write the manifest's definition. Return None if the restart may follow."""
        if end := self._left_to_others():
            return end
        if not self._redefines():
            return None
        end = yield from self.pipeline.write()
        has_written = self.result.diff and self.result.changed
        yield from self.pipeline.lease.release((end or End(Outcome.READY, None, "")) if has_written else None)
        return end

    def assess(self, *, redefining: bool = False) -> None:
        """Find out why this node's replica is stale, if it is. From now on, any start is late enough."""
        assert self.config
        session, snapshot = self.session, self.session.snapshot
        images = session.moved_images(self.name) if self._checks_image and not redefining else {}
        table = states.table(snapshot, self.request, seen=OnItsNode(images, self._has_old_files))
        replicas = [row.replica for row in table if row.in_scope]
        because = [
            *dict.fromkeys((*table.because, *([Staleness.DEFINITION] if redefining and replicas else [])))
        ]
        self.result.because += [staleness.value for staleness in because]
        for doubt in table.doubts:
            session.reporter.note(self.result, doubt)
        if not because and not self._needs_verifying(replicas):
            return
        from . import rolls  # slow to import

        request = replace(
            self.request,
            reload=self.service.reload if because == [Staleness.CONFIG] or self._only_reloads else None,
            outdated=because == [Staleness.DEFINITION],
            because=tuple(because),
        )
        progress = Progress.begin(snapshot, request) if because else Progress.only_outdated(snapshot, request)
        kind = rolls.DeployedReload if self._only_reloads else rolls.DeployedRestart
        self.pipeline.aim(request, progress, kind(self.config, tuple(self.hooks), self.adopted))
        self._has_work = True

    def converge(self) -> Task[End]:
        """Restart or reload the replica if it is stale, record its configuration, and return the ending."""
        if not self._has_work:
            yield from recording.passed(self.session, self.result, [self.node])
            return self._nothing_to_do()
        was_recorded = self.config is not None and self.config.key in self.note.config
        end = yield from self.pipeline.finish((yield from self.pipeline.roll()))
        if end.reason not in (None, Reason.NOT_HERE):
            return end
        yield from self._record(hooks_due=end.reason is None and (was_recorded or bool(self.result.because)))
        return end if self.result.steps else self._without_steps(end)

    def plan(self, snapshots: list[Snapshot]) -> End:
        if end := self._left_to_others():
            return end
        redefining = self._redefines()
        self.assess(redefining=redefining)
        end = self.pipeline.plan(snapshots) if redefining or self.result.because else None
        if end and end.reason is not Reason.NOT_HERE:
            return replace(end, changed=tuple(self.result.because))
        if self._has_pending_hooks:
            return End(Outcome.PLANNED, None, "Would run its hooks.")
        return self._nothing_to_do()

    def _wanted(self, old: Element) -> Element:
        """Return the manifest's definition."""
        service = self.service
        if not (service.bundle or service.parameters):
            return old
        new = wanted.changed(self.session, self.name, old, service.bundle, service.parameters)
        self.adopted = definition.digest(new)
        return new

    def _redefines(self) -> bool:
        """Whether the manifest has another definition than the CIB."""
        if not (self.service.bundle or self.service.parameters):
            return False
        old = definitions.current(self.session, self.name)
        return definition.differ(old, self._wanted(old))

    def _left_to_others(self) -> End | None:
        """Return the ending if the definition is not to be written from here, where nothing could try it."""
        resource = self.session.snapshot.resources[self.name]
        if self.service.bundle and not resource.is_bundle:
            return refused(Reason.BAD_DEFINITION, f"{self.service.where}: {resource.id} is not a bundle.")
        if self.replica or not resource.hosts or not self._redefines():
            return None
        message = (
            f"The definition of {self.name} differs from the manifest's, and was not written, since "
            f"{self.node} has no replica to try it."
        )
        return End(
            Outcome.SKIPPED, Reason.NOT_HERE, message, (f"Run apply on {' or '.join(resource.hosts)}.",)
        )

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

    def _has_old_files(self, replica: Replica) -> Finding:
        return self._is_unrecorded() and bool(replica.failures or not self._has_read_the_files(replica))

    def _needs_verifying(self, replicas: list[Replica]) -> bool:
        """Whether a replica that is not stale must be seen to serve, before anything is recorded for it."""
        is_pending = self._has_pending_hooks or any(replica.post_start_pending for replica in replicas)
        is_from_init = self._is_new or self.restarted_by_init
        return is_pending or is_from_init or self._is_unrecorded() or self._is_untried(replicas)

    def _is_untried(self, replicas: list[Replica]) -> bool:
        """Whether Pacemaker is bringing it to a new definition by itself, which is yet to be verified."""
        snapshot = self.session.snapshot
        if not (untried := snapshot.definition_change(self.name).untried):
            return False
        if self.node in untried and not any(replica.ready for replica in replicas):
            return True
        # A node that was away when the definition was written is not among the untried.
        planned = self.session.simulator.planned(snapshot)
        return any(replica.busy for replica in replicas) or self.node in transition.hosts(planned, self.name)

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
        if (yield from self.session.amend_notes(self.name, [self.node], lambda note, _: amend(note))):
            text = "The cluster took no write, so the next run may repeat some of this."
            self.session.reporter.note(self.result, text)

    def _nothing_to_do(self) -> End:
        if (replica := self.replica) and replica.failed:
            text = f"Its replica here has failed. See: pcmk-restart status {self.name}"
            self.session.reporter.note(self.result, text)
        what = "Its definition has changed, but nothing" if self.result.diff else "Nothing"
        return End(Outcome.UNCHANGED, None, f"{what} needs a restart on {self.node}.")
