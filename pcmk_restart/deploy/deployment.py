"""One service of a manifest on this node, and the restart that it may be owed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from ..classify import blockers
from ..decide import definition_change
from ..engine import redefinition
from ..engine.loop import Task
from ..engine.rollout import Rollout
from ..engine.session import Session
from ..errors import InputError
from ..formats import definition
from ..model import edits, names, records
from ..model.request import Progress, Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End
from ..reasons import Outcome, Reason
from ..results import Result
from ..simulate import transition
from ..system import containers, images
from . import changes
from .changes import Config
from .manifest import Service


class Deployment:
    """After its `Preparation`: `read_config`, then `assess` on a later look, then `converge`."""

    def __init__(self, session: Session, service: Service, node: str, config: Config | None = None) -> None:
        """Given `config`, only that is watched, and not the image."""
        self.session, self.service, self.node = session, service, node
        self.result = Result(service.resource, service=service.name or None)
        self.config = config
        self.hooks = [changes.short_digest(hook) for hook in service.after]
        self.before_init: Snapshot | None = None
        self.restarted_by_init = False
        self.adopted = ""  # the digest of the definition that this run asked for
        self._check_image = config is None and session.pacemaker.live
        self._rollout: Rollout | None = None
        self.resolve()

    def resolve(self) -> Resource | None:
        """Init may create it."""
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
        """From this look on, any start of the replica is late enough."""
        session, snapshot, because = self.session, self.session.snapshot, self.result.because
        replicas = snapshot.resources[self.name].on([self.node])
        is_unrecorded = self._is_unrecorded()
        if is_unrecorded and any(replica.failures or not self._is_current(replica) for replica in replicas):
            because.append("config")
        if (redefining and replicas) or any(replica.outdated for replica in replicas):
            because.append("definition")
        if self._check_image:
            try:
                is_old = any(
                    images.has_moved(session.machine, snapshot, self.name, each)
                    for each in replicas
                    if not each.outdated
                )
                because += ["image"] * (is_old and "definition" not in because)
            except containers.NoAnswer as error:
                session.reporter.note(self.result, f"The image was not checked: {error}.")
        is_pending = set(self.hooks) & set(self.note.hooks) or any(
            replica.post_start_pending for replica in replicas
        )
        is_inits = self._is_new() or self.restarted_by_init
        if because or is_unrecorded or is_pending or is_inits or self._is_untried(replicas):
            request = replace(
                self.request,
                reload=self.service.reload if because == ["config"] else None,
                outdated=because == ["definition"],
            )
            progress = Progress.begin(snapshot, request)
            progress = progress if because else progress.forgiving(request, replicas)
            self._rollout = Rollout(session, request, self.result, progress, amend=self._owe, veto=self._veto)

    def converge(self) -> Task[End]:
        rollout, because = self._rollout, self.result.because
        if rollout is None:
            yield from redefinition.passed(self.session, self.name, [self.node])
            return self._nothing_owed()
        known = self.config is not None and self.config.key in self.note.config
        end = yield from rollout.complete()
        if end.reason not in (None, Reason.NOT_HERE):
            return end
        yield from self._record(hooks_due=end.reason is None and (known or bool(because)))
        if self._is_new() and not self.result.steps:
            self.result.changed = True
            return End(
                Outcome.READY if end.reason is None else Outcome.UNCHANGED,
                None,
                f"Init has created {self.name}.",
            )
        if self.restarted_by_init and not self.result.steps:
            return End(Outcome.RESTARTED, None, f"Pacemaker has restarted {self.name} for init's change.")
        return end if self.result.steps or (because and not end.reason) else self._nothing_owed()

    def plan(self, looks: list[Snapshot]) -> End:
        self.assess(redefining=bool(self.result.diff))
        end = self._rollout.plan(looks) if self._rollout and self.result.because else None
        if end and end.reason is not Reason.NOT_HERE:
            return replace(end, message=f"{end.message} Changed: {', '.join(self.result.because)}.")
        if self.result.diff or set(self.hooks) & set(self.note.hooks):
            return End(
                Outcome.PLANNED,
                None,
                f"Would {'change its definition' if self.result.diff else 'run its hooks'}.",
            )
        return self._nothing_owed()

    def strike_hook(self, digest: str) -> Task[None]:
        return self._update_note(
            lambda note: replace(note, hooks=[each for each in note.hooks if each != digest])
        )

    def _update_note(self, amend: Callable[[records.Note], records.Note]) -> Task[None]:
        session = self.session
        if (
            yield from session.loop.store(
                self.name,
                lambda: edits.notes(session.snapshot, self.name, [self.node], lambda note, _: amend(note)),
            )
        ):
            session.reporter.note(
                self.result, "The cluster took no write, so the next run may repeat some of this."
            )

    def _veto(self) -> End | None:
        """While we waited, our definition may have failed on another node. Our files may need it."""
        snapshot = self.session.snapshot
        if not self.adopted or snapshot.rollover(self.name).failed != self.adopted:
            return None
        is_taken_back = definition.digest(definition_change.current(snapshot, self.name)) != self.adopted
        return redefinition.known_bad(self.name) if is_taken_back else None

    def _is_new(self) -> bool:
        return self.before_init is not None and self.name not in self.before_init.resources

    def _is_untried(self, replicas: list[Replica]) -> bool:
        """Whether Pacemaker is bringing it to the new definition by itself, which it has yet to prove."""
        snapshot = self.session.snapshot
        return self.node in snapshot.rollover(self.name).untried and (
            not any(replica.ready for replica in replicas)
            or self.node in transition.hosts(self.session.simulator.planned(snapshot), self.name)
        )

    def _is_unrecorded(self) -> bool:
        assert self.config
        start = changes.start_of(self.session.snapshot, self.name, self.replica)
        return self.config.differs(self.note) or self.config.is_void(self.note, start)

    def _is_current(self, replica: Replica) -> bool:
        session, before = self.session, self.before_init
        assert self.config
        earlier = before.history(replica.units[0]).get(replica.host or "") if before else None
        by_init = before is not None and (
            earlier is None or earlier.left_it_stopped or self.restarted_by_init
        )
        machine = session.machine if session.pacemaker.live else None
        return changes.started_since(session.snapshot, replica, self.config, by_init=by_init, machine=machine)

    def _owe(self, note: records.Note) -> records.Note:
        """Written with the restart itself, so that a kill cannot lose the debt."""
        assert self.config
        return replace(self.config.noted(note, changes.UNPROVEN), hooks=sorted({*note.hooks, *self.hooks}))

    def _record(self, *, hooks_due: bool) -> Task[None]:
        config = self.config
        assert config
        digest, is_unrecorded = config.digest, self._is_unrecorded()
        if self.service.config and self.result.steps:
            digest = changes.UNPROVEN
            with contextlib.suppress(InputError):
                digest = (
                    config.digest if Config.of_files(self.service.config).digest == config.digest else digest
                )
        if digest == changes.UNPROVEN:
            self.session.reporter.note(
                self.result, "The files changed during the restart; the next run looks at them again."
            )
        due = self.hooks if hooks_due and (config.differs(self.note) or self.result.because) else []
        start = changes.start_of(self.session.snapshot, self.name, self.replica)

        def recorded(note: records.Note) -> records.Note:
            note = config.noted(note, digest, start) if is_unrecorded else note
            return replace(note, hooks=sorted({*note.hooks, *due}))

        yield from self._update_note(recorded)

    def _nothing_owed(self) -> End:
        if (replica := self.replica) and replica.failed:
            self.session.reporter.note(
                self.result, f"Its replica here has failed. See: pcmk-restart status {self.name}"
            )
        what = "Its definition has changed, but nothing" if self.result.diff else "Nothing"
        return End(Outcome.UNCHANGED, None, f"{what} needs a restart on {self.node}.")
