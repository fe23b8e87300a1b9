"""A manifest on this node, step by step: init and definitions, then restarts, then hooks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace

from ..engine import commands, tasks
from ..engine.loop import Task
from ..engine.report import endings
from ..engine.session import Session
from ..errors import InputError
from ..model import names
from ..model.snapshot import Snapshot
from ..model.verdicts import End, failed
from ..options import Options, Reload
from ..reasons import Outcome, Reason
from ..results import Report
from ..system.confighash import ConfigSource
from ..workflows import requests, wanted
from . import changes, manifest
from .changes import Config
from .deployment import Deployment
from .manifest import Service
from .preparation import Preparation

# The operator has put the service out of our reach on purpose. Its change is left for a later run.
_SKIPPED = (Reason.DISABLED, Reason.UNMANAGED, Reason.MAINTENANCE, Reason.NODE_UNAVAILABLE)


def of_manifest(
    session: Session, loaded: tuple[Service, ...], step: int | None, *, force: bool
) -> list[Deployment]:
    """Merged, and checked against the cluster before anything runs."""
    if session.snapshot.cib is None:
        raise InputError(Reason.BAD_USAGE, "apply needs the CIB, which holds its records. Add --cib.")

    def canonical(name: str) -> str:
        with contextlib.suppress(InputError):
            target = names.target(session.snapshot, name)
            return target.member or target.resource
        return name

    chosen = [service for service in manifest.merge(loaded, canonical) if step in (None, service.step)]
    for service in chosen:
        try:
            target = names.target(session.snapshot, service.resource)
        except InputError as error:
            if any(other.inits and other.step <= service.step for other in chosen):
                continue  # it may be about to be created
            raise InputError(error.kind, f"{service.where}: {error.message}") from None
        if target.host:
            problem = (
                f"{service.resource} is one replica. Name {target.resource}: each node restarts only its own."
            )
            raise InputError(Reason.BAD_MANIFEST, f"{service.where}: {problem}")
        if service.bundle and not session.snapshot.resources[target.resource].is_bundle:
            raise InputError(
                Reason.BAD_MANIFEST, f"{service.where}: `bundle` is given, but {target.resource} is not one."
            )
        try:
            wanted.parameters(session, service.parameters)
            requests.check_reload(session.snapshot.resources[target.resource], service.reload)
        except InputError as error:
            raise InputError(Reason.BAD_MANIFEST, f"{service.where}: {error.message}") from None
    node = _this_node(session)
    forced = (
        replace(service, options=replace(service.options, force=force or service.options.force))
        for service in chosen
    )
    return [Deployment(session, service, node) for service in forced]


def if_changed(
    session: Session,
    resources: Iterable[str],
    options: Options,
    paths: Iterable[str],
    digest: str | None,
    reload: Reload | None = None,
) -> list[Deployment]:
    """`restart --if-changed` and `--config-hash`: a service without a manifest."""
    sources = tuple(ConfigSource(os.path.abspath(path)) for path in paths)
    config = Config.of_files(sources) if digest is None else Config.of_digest(digest)
    node, deployments = _this_node(session), []
    for name in requests.in_group_order(session.snapshot, resources):
        if names.target(session.snapshot, name).host not in (None, node):
            raise InputError(
                Reason.BAD_USAGE,
                f"{name} is a replica on another node, whose files cannot be seen from here.",
            )
        deployments.append(
            Deployment(
                session, Service("", name, config=sources, options=options, reload=reload), node, config
            )
        )
    return deployments


def _this_node(session: Session) -> str:
    if session.pacemaker.live or session.local or not session.snapshot.nodes:
        return session.require_local()
    node = next(iter(session.snapshot.nodes))
    session.reporter.say(
        "cluster", f"Planning as {node}; set PCMK_RESTART_LOCAL_NODE for another.", kind="warning"
    )
    return node


class Apply:
    def __init__(self, deployments: list[Deployment], *, strict: bool, parallel: bool) -> None:
        self.session = deployments[0].session
        self.deployments, self.strict, self.parallel = deployments, strict, parallel

    def report(self, *, dry_run: bool) -> Report:
        work = self._plan if dry_run or not self.session.pacemaker.live else self._run
        return tasks.report(self.session, [deployment.result for deployment in self.deployments], work)

    def _plan(self) -> None:
        snapshots: list[Snapshot] = []
        for deployment in self.deployments:
            self._conclude(deployment, self._skipped(deployment) or Preparation(deployment).plan(snapshots))

    def _run(self) -> None:
        session = self.session
        for number in sorted({deployment.service.step for deployment in self.deployments}):
            step = [deployment for deployment in self.deployments if deployment.service.step == number]
            going: list[Deployment] = []
            session.loop.run([self._prepare(step, going)])
            lanes = tasks.lanes(session.snapshot, going, lambda deployment: deployment.name, self.parallel)
            session.loop.run(map(self._converge, lanes))
            session.loop.run([self._hooks(number)])
            if not all(deployment.result.ok for deployment in self.deployments):
                return

    def _prepare(self, step: list[Deployment], going: list[Deployment]) -> Task[None]:
        yield from tasks.settle(self.session)
        going += step
        # Every init comes first, since one may write the files that another's definition is checked with.
        for phase in (self._initialise, self._redefine):
            for deployment in list(going):
                if end := (yield from phase(deployment)):
                    going.remove(deployment)
                    self._conclude(deployment, end)
                    if end.reason is Reason.CANCELLED:
                        going.clear()
                        return
        yield from self.session.loop.call()
        yield from tasks.settle(self.session, *(deployment.name for deployment in going))
        for deployment in going:
            deployment.assess()

    def _initialise(self, deployment: Deployment) -> Task[End | None]:
        return self._skipped(deployment) or (yield from Preparation(deployment).run())

    def _redefine(self, deployment: Deployment) -> Task[End | None]:
        try:
            deployment.read_config()
        except InputError as error:
            return failed(error.kind, error.message)
        return (yield from deployment.redefine())

    def _skipped(self, deployment: Deployment) -> End | None:
        """A plain `--if-changed` with nothing changed has no quarrel with an unmanaged resource."""
        end = deployment.blocker() if deployment.result.service else None
        return end if end and end.reason in _SKIPPED else None

    def _converge(self, lane: Iterable[Deployment]) -> Task[None]:
        for deployment in lane:
            self._conclude(deployment, (yield from deployment.converge()))
            # The services of one step stand side by side. Resources on a command line come one after another.
            if deployment.result.kind is Reason.CANCELLED or (
                not deployment.result.service and requests.ends_the_run(deployment.result)
            ):
                return

    def _hooks(self, step: int) -> Task[None]:
        """Each once, in the step of the last service that names it."""
        for hook in dict.fromkeys(
            hook for deployment in self.deployments for hook in deployment.service.after
        ):
            digest = changes.short_digest(hook)
            naming = [deployment for deployment in self.deployments if digest in deployment.hooks]
            pending = [
                deployment
                for deployment in naming
                if digest in deployment.note.hooks and deployment.result.ended is not Outcome.SKIPPED
            ]
            if (
                not pending
                or naming[-1].service.step != step
                or not all(deployment.result.ok for deployment in naming)
            ):
                continue
            first = pending[0]
            self.session.reporter.say(first.name, f"running hook: {hook[0]}", first.node)
            env = commands.environment(first.name, first.node, first.replica)
            ran = yield from commands.run(self.session, hook, env, commands.HOOK_PATIENCE)
            for deployment in pending:
                deployment.result.changed = True
                if ran.code == 0:
                    yield from deployment.strike_hook(digest)
                else:
                    what = f"The hook {hook[0]} {ran}"
                    self._conclude(
                        deployment, failed(Reason.HOOK_FAILED, f"{what}. The next run tries it again.")
                    )

    def _conclude(self, deployment: Deployment, end: End) -> None:
        if end.outcome is Outcome.REFUSED and end.reason in _SKIPPED and not self.strict:
            end = replace(
                end, outcome=Outcome.SKIPPED, advice=(*end.advice, "Any change is left for a later run.")
            )
        endings.conclude(self.session, deployment.result, end)
