"""One service of a manifest on this node: its init, its definition, and the restart that it may be owed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import wait
from ..decide import gate
from ..engine import absorb, commands
from ..engine.lease import Lease
from ..engine.rollout import Rollout
from ..engine.session import Session, Task
from ..errors import InputError
from ..formats import definition
from ..model import edits, names, records
from ..model.request import Progress, Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import End, failed, refused
from ..results import Event, Result
from ..system import containers
from . import changes
from .changes import Config
from .manifest import Init, Service

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_LEASE_PATIENCE = 600.0  # seconds to get a free lease; waiting behind a live holder does not count


class Deployment:
    """Call `prepare`, then `assess` on a look taken after `read_config`, then `converge`."""

    def __init__(self, session: Session, service: Service, node: str, config: Config | None = None) -> None:
        """Given `config`, only that is watched, and not the image."""
        self.session, self.service, self.node = session, service, node
        self.result = Result(service.resource, service=service.name or None)
        self.config = config
        self.hooks = [changes.short_digest(hook) for hook in service.after]
        self._check_image = config is None and session.pacemaker.live
        self._before_init: Snapshot | None = None
        self._restarted_by_init = False
        self._adopted = ""  # the digest of the definition that this run asked for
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

    def hindrance(self) -> End | None:
        verdict = gate.hindrance(self.session.snapshot, self.request) if self.resolve() else None
        return verdict if isinstance(verdict, End) else None

    def prepare(self) -> Task[End | None]:
        lease = Lease(self.session, self.name)
        end = (yield from self._finish_hold(lease)) or (yield from self._init(lease))
        if not end and self.service.bundle and self.resolve():
            if lease.resource != self.name:
                lease.release()
                lease = Lease(self.session, self.name)
            end = yield from self._define(lease)
        lease.hand_back()
        if not end and not self.resolve():
            return failed(
                "unknown-resource", f"There is still no resource named {self.name} after init has run."
            )
        if not end and self._restarted_by_init:
            self.session.note(
                self.result,
                "Init changed the bundle outside a hold, so Pacemaker restarts every replica at once. "
                "Set init.roll to have such changes rolled.",
            )
            end = yield from self._await_all()
        return end

    def read_config(self) -> None:
        self.config = self.config or Config.of_files(self.service.config)

    def assess(self, *, redefining: bool = False) -> None:
        """From this look on, any start of the replica is late enough."""
        snapshot, request, because = self.session.snapshot, self.request, self.result.because
        assert self.config
        replicas = snapshot.resources[self.name].on([self.node])
        changed = self.config.differs(self.note)
        if changed and any(replica.failures or not self._is_current(replica) for replica in replicas):
            because.append("config")
        if (redefining and replicas) or any(replica.outdated for replica in replicas):
            because.append("definition")
        if self._check_image and "definition" not in because:
            try:
                because += ["image"] * any(changes.image_has_moved(snapshot, self.name, r) for r in replicas)
            except containers.NoAnswer as error:
                self.session.note(self.result, f"The image was not checked: {error}.")
        if because or changed or self._is_new() or set(self.hooks) & set(self.note.hooks):
            progress = Progress.begin(snapshot, request)
            progress = progress if because else progress.forgiving(request, replicas)
            self._rollout = Rollout(
                self.session, request, self.result, progress, amend=self._owe, veto=self._veto
            )

    def converge(self) -> Task[End]:
        session, rollout = self.session, self._rollout
        if rollout is None:
            yield from session.persist(lambda: absorb.passed(session.snapshot, self.name, [self.node]))
            return self._nothing_owed()
        known = self.config is not None and self.config.key in self.note.config
        end = yield from rollout.run()
        rollout.lease.release()
        if end.reason in (None, "not-here"):
            yield from self._record(hooks_due=end.reason is None and (known or bool(self.result.because)))
            if self._is_new():
                self.result.changed = True
                return End(
                    "ready" if end.reason is None else "unchanged", None, f"Init has created {self.name}."
                )
            if self._restarted_by_init and not self.result.steps:
                return End("restarted", None, f"Pacemaker has restarted {self.name} for init's change.")
            return (
                end if self.result.steps or (self.result.because and not end.reason) else self._nothing_owed()
            )
        return end

    def plan(self) -> End:
        for init in self.service.inits:
            self.result.notes.append(
                f"Would first run {init.command[0]}; what that changes is not in this plan."
            )
        if not self.resolve():
            return End("planned", None, f"{self.name} does not exist yet; an init command may create it.")
        target = self._target() if self.service.bundle else None
        if isinstance(target, End):
            return target
        try:
            self.read_config()
        except InputError:
            if not self.service.inits:
                raise
            return End(
                "planned", None, "Its configuration does not exist yet; an init command may create it."
            )
        self.assess(redefining=target is not None)
        end = self._rollout.plan() if self._rollout and self.result.because else None
        if end and end.reason != "not-here":
            return replace(end, message=f"{end.message} Changed: {', '.join(self.result.because)}.")
        if self.result.diff or set(self.hooks) & set(self.note.hooks):
            return End(
                "planned", None, f"Would {'change its definition' if self.result.diff else 'run its hooks'}."
            )
        return self._nothing_owed()

    def strike_hook(self, digest: str) -> Task[None]:
        return self._update_note(
            lambda note: replace(note, hooks=[each for each in note.hooks if each != digest])
        )

    def _update_note(self, change: Callable[[records.Note], records.Note]) -> Task[None]:
        def fragments() -> list[Element]:
            new = change(self.note)
            return [edits.record(records.note_id(self.name, self.node), new)] * (new != self.note)

        if not (yield from self.session.persist(fragments)):
            self.session.note(
                self.result, "The cluster took no write, so the next run may repeat some of this."
            )

    def _finish_hold(self, lease: Lease) -> Task[End | None]:
        while owner := self.session.snapshot.holder(self.name):
            if rival := lease.rival():
                yield from lease.queue(rival)
            elif end := (yield from absorb.take_over(self.session, lease, owner, self.result)):
                return end
        return None

    def _init(self, lease: Lease) -> Task[End | None]:
        session = self.session
        if not self.service.inits:
            return None
        if end := (yield from lease.acquire(_LEASE_PATIENCE)) or (yield from self._finish_hold(lease)):
            return end
        self._before_init = session.snapshot
        for init in self.service.inits:
            resource = self.resolve()
            is_bundle = resource is not None and resource.is_bundle and lease.resource == self.name
            if is_bundle and init.roll and (end := (yield from absorb.hold(session, lease, lambda: None))):
                return end
            old = absorb.current(session.snapshot, self.name) if is_bundle else None
            end = yield from self._run(init)
            yield from session.write([])  # a look from after its last change
            end = lease.lost() or end
            if old is not None:
                end = (yield from self._absorb_init(lease, old)) or end
            if end:
                return end
        return None

    def _run(self, init: Init) -> Task[End | None]:
        self.session.say(Event(self.name, f"running init: {init.command[0]}", self.node, "phase"))
        env = commands.environment(self.name, self.node, self.replica)
        code = yield from commands.run(self.session, init.command, env, init.timeout)
        if code in init.ok_exit_codes:
            return None
        what = f"The init command {init.command[0]} {commands.describe(code, init.timeout)}"
        return failed(
            "init-failed", f"{what}, so {self.name} was not restarted. Fix that and run this again."
        )

    def _absorb_init(self, lease: Lease, old: Element) -> Task[End | None]:
        session, name = self.session, self.name
        new = absorb.current(session.snapshot, name) if name in session.snapshot.resources else old
        diff = definition.diff(old, new)
        self.result.diff += diff
        if not session.snapshot.holder(name):  # there was no hold, or init has removed it
            self._restarted_by_init |= bool(diff)
        elif diff and (end := self._known_bad(new)):
            return (yield from absorb.go_back(session, lease, (), self.result)) or end
        else:
            self._adopted = definition.digest(new)
        self.result.changed |= bool(diff)
        return (yield from absorb.finish(session, lease, self.result))

    def _define(self, lease: Lease) -> Task[End | None]:
        session = self.session
        # Behind another run, look again each time: the node before us is probably making this very change.
        while not lease.mine and (rival := lease.rival()) and self._target(validate=False) is not None:
            yield from lease.queue(rival)
        if end := (yield from self._finish_hold(lease)):
            return end
        target = self._target()
        if target is None or isinstance(target, End):
            return target
        made = End("unchanged", None, "Another node has made the change while we waited.")
        if end := (
            yield from absorb.hold(session, lease, lambda: made if (t := self._target()) is None else t)
        ):
            return (yield from self._finish_hold(lease)) if end is made else end
        for line in self.result.diff:
            session.say(Event(self.name, f"definition: {line}"))
        return (yield from absorb.finish(session, lease, self.result))

    def _target(self, *, validate: bool = True) -> Element | End | None:
        """The definition that the manifest asks for; None if the bundle has it."""
        snapshot = self.session.snapshot
        assert self.service.bundle
        if not snapshot.resources[self.name].is_bundle:
            return refused("bad-definition", f"{self.service.where}: {self.name} is not a bundle.")
        old = absorb.current(snapshot, self.name)
        new = definition.changed(old, self.service.bundle)
        self._adopted, self.result.diff = definition.digest(new), definition.diff(old, new)
        if not self.result.diff:
            return None
        end = self._known_bad(new) or (absorb.validate(self.session, self.name, new) if validate else None)
        return end or new

    def _known_bad(self, new: Element) -> End | None:
        is_bad = self.session.snapshot.rollover(self.name).failed == definition.digest(new)
        return self._definition_failed() if is_bad and not self.service.options.force else None

    def _definition_failed(self) -> End:
        return refused(
            "definition-failed",
            f"A replica of {self.name} has failed on this very definition, and the old one was put back. "
            "Correct it, or try it again with --force.",
        )

    def _veto(self) -> End | None:
        """While we waited, our definition may have failed on another node. Our files may need it."""
        snapshot = self.session.snapshot
        if self._adopted and snapshot.rollover(self.name).failed == self._adopted:
            taken_back = definition.digest(absorb.current(snapshot, self.name)) != self._adopted
            return self._definition_failed() if taken_back else None
        return None

    @property
    def replica(self) -> Replica | None:
        resource = self.session.snapshot.resources.get(self.name)
        return next(iter(resource.on([self.node])), None) if resource else None

    def _is_new(self) -> bool:
        return self._before_init is not None and self.name not in self._before_init.resources

    def _await_all(self) -> Task[End | None]:
        session, first = self.session, self.session.snapshot
        request = replace(self.request, hosts=())
        self.result.changed = True
        end = yield from session.until(
            self.name,
            request.timeout(first.resources[self.name]),
            lambda snapshot: wait.ready(snapshot, request, wait.Goal(), first, session.predictor(request)),
        )
        return None if end.reason in (None, "stopped") else end

    def _is_current(self, replica: Replica) -> bool:
        snapshot, before = self.session.snapshot, self._before_init
        assert self.config
        unit, host = replica.units[0], replica.host or ""
        earlier = before.history(unit).get(host) if before else None
        by_init = before is not None and (
            earlier is None or earlier.left_it_stopped or self._restarted_by_init
        )
        live = self.session.pacemaker.live
        return changes.started_since(snapshot, replica, self.config, by_init=by_init, ask_engine=live)

    def _owe(self, note: records.Note) -> records.Note:
        """Written with the restart itself, so that a kill cannot lose the debt."""
        assert self.config
        return replace(self.config.noted(note, changes.UNPROVEN), hooks=sorted({*note.hooks, *self.hooks}))

    def _record(self, *, hooks_due: bool) -> Task[None]:
        config = self.config
        assert config
        digest = config.digest
        if self.service.config and self.result.steps:
            with contextlib.suppress(InputError):
                digest = changes.UNPROVEN
                digest = (
                    config.digest if Config.of_files(self.service.config).digest == config.digest else digest
                )
        if digest == changes.UNPROVEN:
            self.session.note(
                self.result, "The files changed during the restart; the next run looks at them again."
            )
        due = self.hooks if hooks_due and (config.differs(self.note) or self.result.because) else []

        def recorded(note: records.Note) -> records.Note:
            note = config.noted(note, digest) if config.differs(note) else note
            return replace(note, hooks=sorted({*note.hooks, *due}))

        yield from self._update_note(recorded)

    def _nothing_owed(self) -> End:
        replica = self.replica
        if replica and replica.failed:
            self.session.note(
                self.result, f"Its replica here has failed. See: pcmk-restart status {self.name}"
            )
        what = "Its definition has changed, but nothing" if self.result.diff else "Nothing"
        return End("unchanged", None, f"{what} needs a restart on {self.node}.")
