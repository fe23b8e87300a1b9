"""The public Python API: the names in `__all__`, and nothing else in this package.

The engine is imported by the methods that need it, which keeps `status` quick to start.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .errors import ClusterError, Error, InputError, Refusal
from .options import Options
from .results import Event, Report, Result, StepResult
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
    ) -> None:
        self._on_event = on_event or (lambda event: None)
        self._pacemaker = source(cib, crm_mon, self._on_event)

    def status(self, *resources: str) -> dict[str, Any]:
        """The document that `status --json` prints."""
        from .workflows import status

        return status.document(self._pacemaker.look(), resources)

    def restart(
        self,
        *resources: str,
        nodes: Sequence[str] = (),
        local: bool = False,
        options: Options | None = None,
        if_changed: Sequence[str] = (),
        config_hash: str | None = None,
        parallel: bool = False,
        dry_run: bool = False,
    ) -> Report:
        options = options or Options()
        if not resources:
            raise InputError("bad-usage", "Name at least one resource.")
        conditional = bool(if_changed) or config_hash is not None
        for is_wrong, problem in (
            (not all(isinstance(each, str) for each in resources), "Give each resource as an argument."),
            (isinstance(nodes, str) or isinstance(if_changed, str), "nodes and if_changed take lists."),
            (nodes and local, "Give --node or --local, not both."),
            (if_changed and config_hash is not None, "Give --if-changed or --config-hash, not both."),
            (config_hash == "", "--config-hash is empty. Is the variable behind it set?"),
            (
                conditional and nodes,
                "--if-changed and --config-hash concern this node only. Leave out --node.",
            ),
            (
                options.strategy == "all-at-once"
                and (nodes or local or conditional or options.primary == "skip"),
                "--strategy all-at-once restarts every replica, so it cannot be limited to some.",
            ),
        ):
            if is_wrong:
                raise InputError("bad-usage", problem)
        if conditional:
            from .deploy import apply

            deployments = apply.if_changed(
                self._session("restart"), resources, options, if_changed, config_hash
            )
            return apply.Apply(deployments, strict=True, parallel=parallel).report(dry_run=dry_run)
        from .workflows import restart as operations

        session = self._session("restart")
        requests = [
            operations.request(session, name, nodes, local=local, options=options) for name in resources
        ]
        return operations.restart(session, requests, parallel=parallel, dry_run=dry_run)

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
        if node and local:
            raise InputError("bad-usage", "Give --node or --local, not both.")
        from .workflows import restart as operations

        session = self._session("wait")
        request = operations.request(
            session, resource, [node] if node else [], local=local, options=Options(timeout=timeout)
        )
        return operations.await_goal(session, request, role, anywhere)

    def apply(
        self,
        manifest: str,
        *,
        step: int | None = None,
        strict: bool = False,
        force: bool = False,
        parallel: bool = False,
        dry_run: bool = False,
    ) -> Report:
        from .deploy import apply
        from .deploy.manifest import load

        services = load(manifest)
        deployments = apply.of_manifest(self._session("apply"), services, step, force=force)
        if not deployments:
            return Report([])
        return apply.Apply(deployments, strict=strict, parallel=parallel).report(dry_run=dry_run)

    def recover(self, *resources: str, health: Sequence[str] = ()) -> Report:
        if isinstance(health, str):
            raise InputError("bad-usage", "health takes a list: a command and its arguments.")
        from .workflows import recover

        return recover.recover(self._session("recover"), resources, tuple(health))

    def cancel(self, *resources: str) -> Report:
        from .workflows import recover

        return recover.cancel(self._session("cancel"), resources)

    def _session(self, command: str) -> Session:
        from .engine.session import Session

        return Session(self._pacemaker, self._on_event, command, "pcmk-restart")
