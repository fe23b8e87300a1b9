"""The public Python API: the names in `__all__`, and nothing else in this package.

The engine is imported by the methods that need it, which keeps `status` quick to start.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .deploy import guards
from .errors import ClusterError, Error, InputError, Refusal
from .formats.definition import BundleSpec, Mount
from .model import names
from .model.records import LONGEST_COMMENT
from .options import Options, Reload, accepted_by, signal_name
from .options import command as _command
from .reasons import Reason
from .results import Event, Report, Result, StepResult
from .system.machine import Machine
from .system.saved import source

if TYPE_CHECKING:
    from .deploy.manifest import Service
    from .engine.session import Session

__all__ = [
    "Cluster",
    "ClusterError",
    "Error",
    "Event",
    "InputError",
    "Options",
    "Refusal",
    "Report",
    "Result",
    "StepResult",
]

_NOT_XML = r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]"


class Cluster:
    """The cluster that this machine belongs to or, given saved files, those files.

    A problem found before any work begins is raised as an `Error`. After that, it is in the `Report`.
    """

    def __init__(
        self,
        cib: str | None = None,
        crm_mon: str | None = None,
        *,
        manifest: str | None = None,
        on_event: Callable[[Event], None] | None = None,
        _machine: Machine | None = None,
    ) -> None:
        """Read `manifest` now. Without one, each method that needs it reads the default manifest."""
        self._on_event = on_event or (lambda event: None)
        self._pacemaker = source(cib, crm_mon, self._on_event, _machine or Machine())
        self._services = None if manifest is None else guards.load(os.fspath(manifest))

    def status(self, *resources: str, check: bool = False, failover: bool = False) -> dict[str, Any]:
        """Return the document that `status --json` prints.

        `failover` adds what the loss of each node would do. `check` adds that, `findings`, and `complaint`,
        which is None if all is well.
        """
        if check or failover:
            from .workflows.check import document

            session = self._guarded_session("status") if check else self._session("status")
            return document(session, resources, check=check)
        from .workflows import status

        self._pacemaker.forget()
        return status.of(self._pacemaker, resources)

    def history(self, *resources: str) -> dict[str, Any]:
        """Return the document that `history --json` prints."""
        from .workflows import history

        return history.document(self._pacemaker.read(), resources, self._pacemaker.machine.now())

    def restart(
        self,
        *resources: str,
        all: bool = False,
        nodes: Sequence[str] = (),
        local: bool = False,
        options: Options | None = None,
        if_changed: Sequence[str] = (),
        config_hash: str | None = None,
        outdated: bool = False,
        old_binaries: bool = False,
        parallel: bool = False,
        dry_run: bool = False,
        preflight: bool = False,
        comment: str | None = None,
    ) -> Report:
        """Restart one replica at a time, and verify each before the next."""
        options = accepted_by("restart", options)
        _require_lists(nodes=nodes, if_changed=if_changed)
        _check_resources(resources, every=all)
        _check_hosts(nodes, local=local)
        is_conditional = bool(if_changed) or config_hash is not None
        if is_conditional:
            _check_condition(if_changed, config_hash, nodes, outdated=outdated)
        if old_binaries and (outdated or is_conditional or not self._pacemaker.live):
            raise _bad_usage("--old-binaries asks the nodes of a live cluster, and takes no other condition.")
        if options.strategy == "all-at-once" and (nodes or local or is_conditional or old_binaries):
            raise _bad_usage(
                "--strategy all-at-once restarts every replica, so it cannot be limited to some."
            )
        from .workflows import requests

        session = self._guarded_session("restart", comment, preflight=preflight)
        named = requests.in_order(session, None if all else resources)
        _check_budget(session, named, options)
        if is_conditional and named:
            from .deploy import apply

            deployments = apply.if_changed(session, named, options, if_changed, config_hash)
            return apply.Apply(deployments, strict=True, parallel=parallel).report(
                dry_run=dry_run or preflight
            )
        from .workflows import restart

        asked = [
            replace(requests.of_name(session, name, nodes, local=local, options=options), outdated=outdated)
            for name in named
        ]
        return restart.restart(
            session, asked, parallel=parallel, dry_run=dry_run or preflight, old_binaries=old_binaries
        )

    def reload(
        self,
        resource: str,
        *,
        signal: str | None = None,
        command: Sequence[str] = (),
        options: Options | None = None,
        if_changed: Sequence[str] = (),
        dry_run: bool = False,
        preflight: bool = False,
        comment: str | None = None,
    ) -> Report:
        """Have this node's replica read its files again, without a restart."""
        options = accepted_by("reload", options)
        _require_lists(if_changed=if_changed)
        how = _reload(signal, command)
        from .workflows import requests, restart

        session = self._guarded_session("reload", comment, preflight=preflight)
        request = replace(requests.of_name(session, resource, (), local=True, options=options), reload=how)
        requests.check_reload(session.snapshot.resources[request.resource], how)
        restart.require_running_here(session, request)
        if not if_changed:
            return restart.restart(session, [request], dry_run=dry_run or preflight)
        from .deploy import apply

        deployments = apply.if_changed(session, [resource], options, if_changed, None, how)
        return apply.Apply(deployments, strict=True, parallel=False).report(dry_run=dry_run or preflight)

    def update(
        self,
        resource: str,
        parameters: Mapping[str, str | int | None] | None = None,
        *,
        image: str | None = None,
        container_options: str | None = None,
        mounts: Sequence[str] = (),
        unmounts: Sequence[str] = (),
        rollback: bool = False,
        options: Options | None = None,
        dry_run: bool = False,
        preflight: bool = False,
        comment: str | None = None,
    ) -> Report:
        """Change a definition, and restart one replica at a time on the new one."""
        options = accepted_by("update", options)
        changes = _parameter_changes(resource, parameters or {})
        bundle = _bundle_changes(image, container_options, mounts, unmounts)
        if not (rollback or changes or bundle):
            raise _bad_usage("Give something to change, or --rollback.")
        from .workflows import update

        session = self._guarded_session("update", comment, preflight=preflight)
        _check_budget(session, [resource], options)
        return update.update(
            session, resource, bundle, changes, options, rollback=rollback, dry_run=dry_run or preflight
        )

    def push(
        self,
        file: str,
        *,
        base: str | None = None,
        options: Options | None = None,
        dry_run: bool = False,
        preflight: bool = False,
        comment: str | None = None,
    ) -> Report:
        """Roll a configuration that was edited in a file. With `base`, only the edits between the two."""
        options = accepted_by("push", options)
        if file == base == "-":
            raise _bad_usage("Only one of FILE and --base can be standard input.")
        from .workflows import push

        edited, original = push.read(file), None if base is None else push.read(base)
        session = self._guarded_session("push", comment, preflight=preflight)
        return push.push(session, edited, original, options, dry_run=dry_run or preflight)

    def switchover(
        self,
        resource: str,
        *,
        to: str | None = None,
        options: Options | None = None,
        dry_run: bool = False,
        preflight: bool = False,
        comment: str | None = None,
    ) -> Report:
        """Move the primary to another replica."""
        options = accepted_by("switchover", options)
        if to == "":
            raise _empty("--to")
        from .workflows import switchover

        session = self._guarded_session("switchover", comment, preflight=preflight)
        return switchover.switchover(session, resource, to, options, dry_run=dry_run or preflight)

    def drain(
        self,
        node: str | None = None,
        *,
        all: bool = False,
        options: Options | None = None,
        dry_run: bool = False,
        preflight: bool = False,
        comment: str | None = None,
    ) -> Report:
        """Empty a node safely, and leave it in standby. With `all`, plan that for each node in turn."""
        options = accepted_by("drain", options)
        if (node is not None) == all:
            raise _bad_usage("Name one NODE, or give --all.")
        if all and self._pacemaker.live and not (dry_run or preflight):
            raise _bad_usage("--all only plans the order of the nodes. Add --dry-run or --preflight.")
        from .workflows import drain

        session = self._guarded_session("drain", comment, preflight=preflight)
        if node is None:
            return drain.plan_all(session, options)
        return drain.drain(session, node, options, dry_run=dry_run or preflight)

    def undrain(
        self,
        node: str,
        *,
        options: Options | None = None,
        dry_run: bool = False,
        preflight: bool = False,
        comment: str | None = None,
    ) -> Report:
        """End a node's standby, and wait until everything serves again."""
        options = accepted_by("undrain", options)
        from .workflows import drain

        session = self._guarded_session("undrain", comment, preflight=preflight)
        return drain.undrain(session, node, options, dry_run=dry_run or preflight)

    def wait(
        self,
        resource: str,
        *,
        node: str | None = None,
        local: bool = False,
        role: str | None = None,
        anywhere: str | None = None,
        timeout: float | None = None,
    ) -> Report:
        """Wait until a resource is ready, and give up early if it cannot be."""
        nodes = [node] if node else []
        _check_hosts(nodes, local=local)
        from .workflows import requests, waiting

        session = self._session("wait")
        request = requests.of_name(session, resource, nodes, local=local, options=Options(timeout=timeout))
        return waiting.await_goal(session, request, role, anywhere)

    def apply(
        self,
        manifest: str,
        *,
        step: int | None = None,
        strict: bool = False,
        force: bool = False,
        override: Sequence[str] = (),
        parallel: bool = False,
        dry_run: bool = False,
        preflight: bool = False,
        comment: str | None = None,
    ) -> Report:
        """Run a manifest's init commands, then restart on this node what has changed."""
        from .deploy import apply
        from .deploy.manifest import load

        reasons = Options(override=override).override  # type: ignore[arg-type]  # any sequence will do
        services = tuple(service.overriding(reasons) for service in load(manifest))
        session = self._guarded_session("apply", comment, preflight=preflight, applied=services)
        deployments = apply.of_manifest(session, services, step, force=force)
        if not deployments:
            return Report([])
        return apply.Apply(deployments, strict=strict, parallel=parallel).report(dry_run=dry_run or preflight)

    def recover(
        self,
        *resources: str,
        health: Sequence[str] = (),
        before_each: Sequence[str] = (),
        after_each: Sequence[str] = (),
        comment: str | None = None,
    ) -> Report:
        """Finish or undo what a killed run left."""
        given = {"health": health, "before_each": before_each, "after_each": after_each}
        commands = {name: _command(name, words) for name, words in given.items()}
        from .workflows import recover

        return recover.recover(self._guarded_session("recover", comment), resources, commands)

    def cancel(self, *resources: str) -> Report:
        """Have a run stop after its current step."""
        from .workflows import recover

        return recover.cancel(self._session("cancel"), resources)

    def install_observer(self) -> Report:
        """Let runs on other nodes see this one. The packages need no such step."""
        from .observer import install

        path, has_changed = install.install()
        message = f"Installed {path}." if has_changed else f"{path} is installed already."
        return Report(
            [Result("observer", "ready" if has_changed else "unchanged", None, message, changed=has_changed)]
        )

    def _session(self, command: str, comment: str | None = None) -> Session:
        from .engine.session import Session

        if comment and len(comment) > LONGEST_COMMENT:
            raise _bad_usage(f"--comment may have up to {LONGEST_COMMENT} characters.")
        self._pacemaker.forget()
        return Session(self._pacemaker, self._on_event, command, "pcmk-restart", comment or "")

    def _guarded_session(
        self,
        command: str,
        comment: str | None = None,
        applied: Sequence[Service] | None = None,
        *,
        preflight: bool = False,
    ) -> Session:
        """Return a session that knows the manifest's options for each resource."""
        services = guards.load(None) if self._services is None else self._services
        if preflight and not self._pacemaker.live:
            raise _bad_usage("--preflight asks the nodes of a live cluster. For saved files, use --dry-run.")
        session = self._session(command, comment)
        session.is_preflight = preflight
        guards.install(session, services, applied)
        return session


def _check_resources(resources: Sequence[str], *, every: bool) -> None:
    if not resources and not every:
        raise _bad_usage("Name at least one RESOURCE, or give --all.")
    if resources and every:
        raise _bad_usage("Give resources or --all, not both.")
    if not all(isinstance(resource, str) for resource in resources):
        raise _bad_usage("Give each resource as an argument of its own.")


def _check_hosts(nodes: Sequence[str], *, local: bool) -> None:
    if nodes and local:
        raise _bad_usage("Give --node or --local, not both.")


def _check_condition(
    if_changed: Sequence[str], config_hash: str | None, nodes: Sequence[str], *, outdated: bool
) -> None:
    if if_changed and config_hash is not None:
        raise _bad_usage("Give --if-changed or --config-hash, not both.")
    if config_hash == "":
        raise _empty("--config-hash")
    if nodes:
        raise _bad_usage("--if-changed and --config-hash concern this node only. Leave out --node.")
    if outdated:
        raise _bad_usage("--if-changed and --config-hash restart what is outdated too. Leave out --outdated.")


def _check_budget(session: Session, resources: Iterable[str], options: Options) -> None:
    """Reject a limit on the replicas that are down, if the strategy would not keep to it."""
    if options.strategy != "all-at-once" or options.max_unavailable == Options.max_unavailable:
        return
    for name in resources:
        resource = names.owner(session.snapshot, name)
        if len(resource.replicas) > options.max_unavailable:
            raise _bad_usage(
                f"--strategy all-at-once stops all {len(resource.replicas)} replicas of {resource.id}, so it "
                f"cannot keep to --max-unavailable {options.max_unavailable}. Leave out one of the two."
            )


def _reload(signal: str | None, command: Sequence[str]) -> Reload:
    if signal is not None and command:
        raise _bad_usage("Give either --signal or --cmd.")
    if signal is None:
        return Reload(command=_command("command", command))
    if not (name := signal_name(signal)):
        raise _bad_usage(f"{signal!r} is not a signal. Give one such as HUP or USR2.")
    return Reload(signal=name)


def _parameter_changes(
    resource: str, parameters: Mapping[str, str | int | None]
) -> list[tuple[str, str, str | None]]:
    """Return the resource, the name and the new value of each parameter. None removes the parameter."""
    changes = []
    for name, value in parameters.items():
        if not name.strip():
            raise _bad_usage("A parameter needs a name: NAME=VALUE.")
        text = None if value in (None, "") else str(value)
        _require_xml_text(resource, name, text)
        changes.append((resource, name, text))
    return changes


def _bundle_changes(
    image: str | None, container_options: str | None, mounts: Sequence[str], unmounts: Sequence[str]
) -> BundleSpec | None:
    """Return what is to change in a bundle's own definition, or None if nothing is."""
    _require_lists(mounts=mounts, unmounts=unmounts)
    _require_xml_text(image, container_options, *mounts, *unmounts)
    if image is not None and not image.strip():
        raise _empty("--image")
    changes = (*map(_mount, mounts), *(Mount(None, target, absent=True) for target in unmounts))
    if len({mount.target.rstrip("/") for mount in changes}) < len(changes):
        raise _bad_usage("Name each mount's target once.")
    spec = BundleSpec(image, container_options, changes)
    return None if spec == BundleSpec() else spec


def _mount(text: str) -> Mount:
    source, _, rest = text.partition(":")
    target, _, options = rest.partition(":")
    if not source or not target.startswith("/"):
        raise _bad_usage(f"{text!r} is not a mount. Give SOURCE:TARGET[:OPTIONS], with an absolute target.")
    return Mount(source, target, options or None)


def _require_lists(**arguments: Sequence[str]) -> None:
    for name, value in arguments.items():
        if isinstance(value, str):
            raise _bad_usage(f"{name} takes a list.")


def _require_xml_text(*texts: str | None) -> None:
    if any(re.search(_NOT_XML, text) for text in texts if text):
        raise _bad_usage("A value holds a character that the CIB cannot store.")


def _empty(flag: str) -> InputError:
    return _bad_usage(f"{flag} is empty. Is the variable behind it set?")


def _bad_usage(problem: str) -> InputError:
    return InputError(Reason.BAD_USAGE, problem)
