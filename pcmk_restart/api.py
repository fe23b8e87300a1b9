"""The public Python API: the names in `__all__`, and nothing else in this package.

The engine is imported by the methods that need it, which keeps `status` quick to start.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .errors import ClusterError, Error, InputError, Refusal
from .formats.definition import BundleSpec, Mount
from .model.records import LONGEST_COMMENT
from .options import Options, Reload, signal_name
from .options import command as _command
from .reasons import Reason
from .results import Event, Report, Result, StepResult
from .system.machine import Machine
from .system.saved import source

if TYPE_CHECKING:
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
        on_event: Callable[[Event], None] | None = None,
        _machine: Machine | None = None,
    ) -> None:
        self._on_event = on_event or (lambda event: None)
        self._pacemaker = source(cib, crm_mon, self._on_event, _machine or Machine())

    def status(self, *resources: str) -> dict[str, Any]:
        """The document that `status --json` prints."""
        from .workflows import status

        self._pacemaker.forget()
        return status.of(self._pacemaker, resources)

    def history(self, *resources: str) -> dict[str, Any]:
        """The document that `history --json` prints."""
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
        parallel: bool = False,
        dry_run: bool = False,
        comment: str | None = None,
    ) -> Report:
        options = options or Options()
        conditional = bool(if_changed) or config_hash is not None
        _refuse_if(
            (not resources and not all, "Name at least one RESOURCE, or give --all."),
            (resources and all, "Give resources or --all, not both."),
            (any(not isinstance(each, str) for each in resources), "Give each resource as an argument."),
            (isinstance(nodes, str) or isinstance(if_changed, str), "nodes and if_changed take lists."),
            (nodes and local, "Give --node or --local, not both."),
            (if_changed and config_hash is not None, "Give --if-changed or --config-hash, not both."),
            (config_hash == "", "--config-hash is empty. Is the variable behind it set?"),
            (
                conditional and nodes,
                "--if-changed and --config-hash concern this node only. Leave out --node.",
            ),
            (
                conditional and outdated,
                "--if-changed and --config-hash restart what is outdated too. Leave out --outdated.",
            ),
            (
                options.strategy == "all-at-once"
                and (nodes or local or conditional or options.primary == "skip"),
                "--strategy all-at-once restarts every replica, so it cannot be limited to some.",
            ),
        )
        from .workflows import restart

        session = self._session("restart", comment)
        named = restart.in_order(session.snapshot, None if all else resources)
        if conditional and named:
            from .deploy import apply

            deployments = apply.if_changed(session, named, options, if_changed, config_hash)
            return apply.Apply(deployments, strict=True, parallel=parallel).report(dry_run=dry_run)
        requests = (restart.request(session, name, nodes, local=local, options=options) for name in named)
        return restart.restart(
            session,
            [replace(each, outdated=outdated) for each in requests],
            parallel=parallel,
            dry_run=dry_run,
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
        comment: str | None = None,
    ) -> Report:
        how, options = (
            Reload(signal and signal_name(signal), _command("command", command)),
            options or Options(),
        )
        _refuse_if(
            ((signal is None) == (not command), "Give either --signal or --cmd."),
            (
                signal is not None and not how.signal,
                f"{signal!r} is not a signal. Give one such as HUP or USR2.",
            ),
            (isinstance(if_changed, str), "if_changed takes a list."),
            (options.strategy != "rolling", "A reload concerns this node's replica only."),
        )
        from .workflows import restart

        session = self._session("reload", comment)
        request = replace(restart.request(session, resource, (), local=True, options=options), reload=how)
        restart.check_reload(session.snapshot.resources[request.resource], how)
        restart.require_running_here(session, request)
        if not if_changed:
            return restart.restart(session, [request], dry_run=dry_run)
        from .deploy import apply

        deployments = apply.if_changed(session, [resource], options, if_changed, None, how)
        return apply.Apply(deployments, strict=True, parallel=False).report(dry_run=dry_run)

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
        comment: str | None = None,
    ) -> Report:
        given = [
            (resource, name, None if value in (None, "") else str(value))
            for name, value in (parameters or {}).items()
        ]
        _refuse_if((isinstance(mounts, str) or isinstance(unmounts, str), "mounts and unmounts take lists."))
        changes = (*map(_mount, mounts), *(Mount(None, target, absent=True) for target in unmounts))
        spec = BundleSpec(image, container_options, changes)
        texts = [image, container_options, *mounts, *unmounts, *(text for each in given for text in each)]
        _refuse_if(
            (rollback and (given or spec != BundleSpec()), "--rollback takes no other change."),
            (not rollback and not given and spec == BundleSpec(), "Give something to change, or --rollback."),
            (image is not None and not image.strip(), "--image is empty. Is the variable behind it set?"),
            (any(not name.strip() for _, name, _ in given), "A parameter needs a name: NAME=VALUE."),
            (
                any(re.search(_NOT_XML, text or "") for text in texts),
                "A value holds a character that the CIB cannot.",
            ),
            (
                len({each.target.rstrip("/") for each in changes}) < len(changes),
                "Name each mount's target once.",
            ),
        )
        from .workflows import update

        session, bundle = self._session("update", comment), None if spec == BundleSpec() else spec
        return update.update(
            session, resource, bundle, given, options or Options(), rollback=rollback, dry_run=dry_run
        )

    def switchover(
        self,
        resource: str,
        *,
        to: str | None = None,
        options: Options | None = None,
        dry_run: bool = False,
        comment: str | None = None,
    ) -> Report:
        from .workflows import switchover

        _refuse_if((to == "", "--to is empty. Is the variable behind it set?"))
        return switchover.switchover(
            self._session("switchover", comment), resource, to, options or Options(), dry_run=dry_run
        )

    def drain(
        self, node: str, *, options: Options | None = None, dry_run: bool = False, comment: str | None = None
    ) -> Report:
        from .workflows import drain

        return drain.drain(
            self._session(f"drain {node}", comment), node, options or Options(), dry_run=dry_run
        )

    def undrain(
        self, node: str, *, options: Options | None = None, dry_run: bool = False, comment: str | None = None
    ) -> Report:
        from .workflows import drain

        return drain.undrain(
            self._session(f"undrain {node}", comment), node, options or Options(), dry_run=dry_run
        )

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
        _refuse_if((node and local, "Give --node or --local, not both."))
        from .workflows import restart, waiting

        session = self._session("wait", None)
        request = restart.request(
            session, resource, [node] if node else [], local=local, options=Options(timeout=timeout)
        )
        return waiting.await_goal(session, request, role, anywhere)

    def apply(
        self,
        manifest: str,
        *,
        step: int | None = None,
        strict: bool = False,
        force: bool = False,
        parallel: bool = False,
        dry_run: bool = False,
        comment: str | None = None,
    ) -> Report:
        from .deploy import apply
        from .deploy.manifest import load

        services = load(manifest)
        deployments = apply.of_manifest(self._session("apply", comment), services, step, force=force)
        if not deployments:
            return Report([])
        return apply.Apply(deployments, strict=strict, parallel=parallel).report(dry_run=dry_run)

    def recover(
        self,
        *resources: str,
        health: Sequence[str] = (),
        before_each: Sequence[str] = (),
        after_each: Sequence[str] = (),
        comment: str | None = None,
    ) -> Report:
        given = {"health": health, "before_each": before_each, "after_each": after_each}
        commands = {name: _command(name, words) for name, words in given.items()}
        from .workflows import recover

        return recover.recover(self._session("recover", comment), resources, commands)

    def cancel(self, *resources: str) -> Report:
        from .workflows import recover

        return recover.cancel(self._session("cancel", None), resources)

    def _session(self, command: str, comment: str | None) -> Session:
        from .engine.session import Session

        _refuse_if(
            (len(comment or "") > LONGEST_COMMENT, f"--comment may have up to {LONGEST_COMMENT} characters.")
        )
        self._pacemaker.forget()
        return Session(self._pacemaker, self._on_event, command, "pcmk-restart", comment or "")


def _refuse_if(*faults: tuple[object, str]) -> None:
    for is_wrong, problem in faults:
        if is_wrong:
            raise InputError(Reason.BAD_USAGE, problem)


def _mount(text: str) -> Mount:
    source, target, options = [*text.split(":", 2), "", ""][:3]
    _refuse_if(
        (
            not source or not target.startswith("/"),
            f"{text!r} is not a mount. Give SOURCE:TARGET[:OPTIONS], with an absolute target.",
        )
    )
    return Mount(source, target, options or None)
