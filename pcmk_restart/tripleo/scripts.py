"""TripleO's three scripts: their arguments and environment, translated into requests to the engine."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ..classify import blockers
from ..decide.dry_run import DryRuns
from ..decide.restart import switchover
from ..deploy import guards
from ..engine.session import Session
from ..errors import ClusterError, Error, InputError
from ..formats import values
from ..formats.values import PROMOTED, STARTED, UNPROMOTED
from ..model import edits, verdicts
from ..model.progress import Progress
from ..model.request import Request
from ..model.verdicts import End
from ..options import STRATEGIES, Options
from ..reasons import DATA_LOSS, Outcome, Reason
from ..results import Event, Report, Result, failure
from ..system import ipc
from ..system.pacemaker import Pacemaker
from ..workflows import requests, restart, waiting
from .lock import ScriptLock

if TYPE_CHECKING:
    from .hiera import Hiera

SYSLOG_TAG = "pcmkrestart"
_TIMEOUT = "PCMK_RESTART_TIMEOUT"
_LEFT_ALONE = (Reason.DISABLED, Reason.UNMANAGED, Reason.MAINTENANCE)
_ROLES = (STARTED, UNPROMOTED, PROMOTED)  # each is further along than the one before


@dataclass(frozen=True)
class Settings:
    minor_update: bool
    resource_exists: bool | None  # None: hiera knows whether this is the first deployment
    timeout: float
    is_timeout_given: bool  # if not, the manifest's comes first
    stack_strategy: str
    strict_exit: bool
    hiera_config: str

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Settings:
        """An empty variable is an unset one, as in the scripts."""
        exists = environ.get("TRIPLEO_HA_WRAPPER_RESOURCE_EXISTS")
        strategy = environ.get("PCMK_RESTART_STACK_STRATEGY") or "all-at-once"
        strict = values.boolean(environ.get("PCMK_RESTART_STRICT_EXIT") or "false")
        timeout = values.duration(environ.get(_TIMEOUT) or "600")
        for is_wrong, name, wanted in (
            (strategy.lower() not in STRATEGIES, "PCMK_RESTART_STACK_STRATEGY", " or ".join(STRATEGIES)),
            (strict is None, "PCMK_RESTART_STRICT_EXIT", "true or false"),
            (not timeout, _TIMEOUT, "a duration above zero, such as 600 or 10min"),
        ):
            if is_wrong:
                raise InputError(Reason.BAD_USAGE, f"{name} is {environ[name]!r}. Set it to {wanted}.")
        return cls(
            minor_update=environ.get("TRIPLEO_MINOR_UPDATE", "").lower() == "true",
            resource_exists=exists.lower() != "false" if exists else None,
            timeout=timeout or 0,
            is_timeout_given=bool(environ.get(_TIMEOUT)),
            stack_strategy=strategy.lower(),
            strict_exit=bool(strict),
            hiera_config=environ.get("PCMK_RESTART_HIERA_CONFIG") or "/etc/puppet/hiera.yaml",
        )


class Call(NamedTuple):
    """The arguments that all three scripts have."""

    resource: str | None  # None in the call with two arguments
    bundle: str
    local_role: str | None
    anywhere_role: str | None

    @classmethod
    def parse(cls, resource: str | None, bundle: str, local_role: str, anywhere_role: str = "") -> Call:
        for name, value in (("RESOURCE", resource), ("BUNDLE", bundle)):
            if value == "":
                raise InputError(Reason.BAD_USAGE, f"{name} is empty. Is the variable behind it set?")
        return cls(resource, bundle, _role(local_role), _role(anywhere_role))


class Ending(NamedTuple):
    report: Report
    forgiven: bool = False  # whatever went wrong, the script exits with 0


class Scripts:
    """An `Error` that is raised means that the call itself, or what it runs in, needs mending."""

    def __init__(
        self, cluster: Pacemaker, listener: Callable[[Event], None], settings: Settings, manifest: str | None
    ) -> None:
        self._cluster = cluster
        self._listener = listener
        self._settings = settings
        self._manifest = manifest  # None for the default one

    def restart_bundle(self, service: str, call: Call) -> Ending:
        _check_service(service)
        if self._settings.minor_update:
            return self._on_this_node(call, "restart-bundle", self._minor_update)
        if skip := self._not_ours(service, call):
            return Ending(_report(call.bundle, skip), forgiven=True)
        session = self._guarded_session("restart-bundle")
        request = self._request(session, call)
        request = replace(request, options=replace(request.options, strategy=self._settings.stack_strategy))
        if skip := _left_alone(session, request):
            return Ending(_report(request.resource, skip), forgiven=True)
        # Where nothing runs the script only cleans up, and does not look at what comes of that.
        was_down = not any(replica.host for replica in session.snapshot.resources[request.resource].replicas)
        report = _restart(session, request)
        return Ending(report, forgiven=was_down and not _has_broken_tool(session, report))

    def early_restart_bundle(self, bundle: str, service: str) -> Ending:
        """The call of Stein and early Train. It names no roles, and may come before the bundle exists."""
        call = Call.parse(None, bundle, "_")
        absent = End(Outcome.SKIPPED, Reason.FIRST_DEPLOYMENT, f"{bundle} does not exist yet.")
        try:
            ending = self.restart_bundle(service, call)
        except InputError as error:
            if error.kind is not Reason.UNKNOWN_RESOURCE:
                raise
            return Ending(_report(bundle, absent))
        is_absent = ending.report.results[0].kind is Reason.UNKNOWN_RESOURCE
        return Ending(_report(bundle, absent)) if is_absent else ending

    def mutex_restart_bundle(self, service: str, call: Call) -> Ending:
        _check_service(service)

        def locked(session: Session, call: Call) -> Report:
            lock = ScriptLock(session, service)
            request = self._request(session, call, session.require_local())
            if skip := _left_alone(session, request):
                return _report(request.resource, skip)
            if not session.pacemaker.live:
                report = self._restart_here(session, request, call)
                report.results[0].notes += [f"Would wait first: {why}." for why in [lock.obstacle()] if why]
                return report
            try:
                session.loop.run([lock.acquire(request.resource, self._settings.timeout)])
                return self._restart_here(session, request, call)
            finally:
                lock.release()

        try:
            ending = self._on_this_node(call, "mutex-restart-bundle", locked)
        except ClusterError as error:
            if not (self._cluster.live and ipc.is_absent()):
                raise
            ending = Ending(failure([call.bundle], error))
        if ending.report.error_code == ClusterError.exit_code and ipc.is_absent():
            # A certificate is also renewed before the cluster exists, and while it is stopped.
            nothing = End(
                Outcome.SKIPPED, Reason.NO_CLUSTER, "No cluster runs on this node, so nothing is restarted."
            )
            return ending if ending.report.changed else Ending(_report(call.bundle, nothing))
        return ending

    def wait_bundle(self, call: Call, host: str, timeout: str) -> Ending:
        if not (call.local_role or call.anywhere_role):
            raise InputError(
                Reason.BAD_USAGE, "There is no role to wait for. Give LOCAL_ROLE or ANYWHERE_ROLE."
            )
        seconds = values.duration(timeout) if timeout else self._settings.timeout
        if seconds is None:
            raise InputError(Reason.BAD_USAGE, f"TIMEOUT is {timeout!r}. Give a number of seconds.")
        try:
            session = self._session("wait", "the argument TIMEOUT" if timeout else _TIMEOUT)
            where = [host or session.require_local()] if call.local_role else []
            request = self._request(session, call, *where)
            request = replace(request, options=Options(timeout=max(seconds, 0.01)))
            return Ending(_await(session, request, call), forgiven=True)
        except Error as error:
            return Ending(failure([call.bundle], error), forgiven=True)

    def _on_this_node(self, call: Call, command: str, work: Callable[[Session, Call], Report]) -> Ending:
        """One bad node must not stop an update. A broken tool, or a refusal to lose data, must."""
        try:
            session = self._guarded_session(command)
            report = work(session, call)
            is_fatal = _has_broken_tool(session, report) or _would_lose_data(report)
            return Ending(report, forgiven=not is_fatal)
        except Error as error:
            if error.kind is Reason.UNKNOWN_RESOURCE or _is_stopped_cluster(error.kind):
                return Ending(failure([call.bundle], error), forgiven=True)
            raise

    def _minor_update(self, session: Session, call: Call) -> Report:
        return self._restart_here(session, self._request(session, call, session.require_local()), call)

    def _restart_here(self, session: Session, request: Request, call: Call) -> Report:
        if skip := _left_alone(session, request):
            return _report(request.resource, skip)
        cleaned = _clean_up(session, request)
        report = _restart(session, request)
        result = report.results[0]
        result.notes += cleaned
        if not session.pacemaker.live or not (result.ok or result.kind is Reason.STOPPED):
            return report
        replicas = session.snapshot.resources[request.resource].replicas
        if all(replica.host not in (None, *request.hosts) for replica in replicas):
            call = call._replace(local_role=None)  # every replica has a place, and none is here
        if not (call.local_role or call.anywhere_role):
            return report
        waited = _await(session, request, call)
        if waited.exit_code or not result.ok:
            last = waited.results[0]
            result.outcome, result.reason, result.message = last.outcome, last.reason, last.message
        return Report([result], waited.error_code)

    def _not_ours(self, service: str, call: Call) -> End | None:
        """Why a stack update restarts nothing from this node. That takes no look at the cluster."""
        bundle, exists = call.bundle, self._settings.resource_exists
        action = self._hiera().lookup("stack_action") if exists is None else None
        if exists is False or action == "CREATE":
            return End(Outcome.SKIPPED, Reason.FIRST_DEPLOYMENT, f"This is the first deployment of {bundle}.")
        # The last releases go by the variable alone. The call with two arguments is older than either.
        if exists is None and action is None and call.resource:
            unknown = "TRIPLEO_HA_WRAPPER_RESOURCE_EXISTS is unset, and hiera has no stack_action"
            return End(Outcome.SKIPPED, Reason.FIRST_DEPLOYMENT, f"{unknown}, so {bundle} counts as new.")
        key = f"{service}_short_bootstrap_node_name"
        bootstrap = self._hiera().lookup(key)
        if bootstrap is None:
            message = f"Hiera has no {key}, so no node restarts {bundle}. Check the name of the service."
            return verdicts.refused(Reason.NO_BOOTSTRAP_NODE, message)
        here = (os.environ.get("PCMK_RESTART_LOCAL_NODE") or os.uname().nodename).partition(".")[0]
        if bootstrap.lower() != here.lower():
            return End(Outcome.SKIPPED, Reason.NOT_BOOTSTRAP_NODE, f"{bundle} is restarted from {bootstrap}.")
        return None

    def _hiera(self) -> Hiera:
        from .hiera import Hiera

        return Hiera(self._settings.hiera_config)

    def _session(self, command: str, timeout_setting: str = _TIMEOUT) -> Session:
        return Session(
            self._cluster, self._listener, command, SYSLOG_TAG, options={"timeout": timeout_setting}
        )

    def _guarded_session(self, command: str) -> Session:
        services = guards.load(self._manifest)
        session = self._session(command)
        guards.install(session, services)
        return session

    def _request(self, session: Session, call: Call, *hosts: str) -> Request:
        options = Options(timeout=self._settings.timeout)
        request = requests.of_name(session, call.bundle, hosts, local=False, options=options)
        if call.resource and session.snapshot.owners.get(call.resource) != request.resource:
            members = ", ".join(session.snapshot.resources[request.resource].members) or "no resource"
            text = f"It holds {members}, not {call.resource}. Going by the bundle's name."
            session.reporter.say(request.resource, text, kind="warning")
        guarded = session.service_options.get(request.resource, Options())
        if guarded.timeout and not self._settings.is_timeout_given:
            request = replace(request, options=Options(timeout=guarded.timeout))
        return replace(request, lenient=True)


def exit_code(ending: Ending, *, strict: bool) -> int:
    code = ending.report.exit_code
    if strict or code > 128:
        return code
    return 0 if ending.forgiven else min(code, 1)


def _would_lose_data(report: Report) -> bool:
    """Whether it was refused to keep data safe. The scripts stop for a peer only if data is at risk."""
    result = report.results[0]
    return result.ended is Outcome.REFUSED and result.kind in (*DATA_LOSS, Reason.PEER_NOT_READY)


def _has_broken_tool(session: Session, report: Report) -> bool:
    """A write that keeps failing ends as a timeout, and not as an error."""
    if report.error_code == ClusterError.exit_code:
        return not _is_stopped_cluster(report.results[0].kind)
    return bool(report.exit_code and session.loop.writer.failure)


def _is_stopped_cluster(reason: Reason | None) -> bool:
    return reason is Reason.NO_CLUSTER and ipc.is_absent()


def _restart(session: Session, request: Request) -> Report:
    """A switchover that no peer can take would leave no primary until the timeout."""
    snapshot, resource = session.snapshot, session.snapshot.resources[request.resource]
    hosts = [replica.host or "" for replica in resource.on(request.hosts) if replica in resource.primaries]
    options = request.guarded_by(session.service_options).options
    if resource.has_primary and hosts and (options.strategy, options.primary) == ("rolling", "switchover"):
        step = switchover.step(resource, hosts[0], None)
        if DryRuns(session.simulator).of(snapshot, request, Progress.begin(snapshot, request), step).problem:
            text = f"No other replica can take over from {hosts[0]}, so it restarts as the primary."
            session.reporter.say(resource.id, text, kind="warning")
            request = replace(request, options=replace(request.options, primary="in-place"))
    return restart.restart(session, [request])


def _await(session: Session, request: Request, call: Call) -> Report:
    roles = [call.local_role, call.anywhere_role]
    resource = session.snapshot.resources[request.resource]
    if resource.mode not in ("promotable", None) and set(roles) - {None, STARTED}:
        session.reporter.say(resource.id, "It is not promotable, so waiting for Started.", kind="warning")
        roles = [role and STARTED for role in roles]
    local, anywhere = roles
    if local and anywhere:  # either will do for the replica on this host
        local = min(local, anywhere, key=_ROLES.index)
    return waiting.await_goal(session, request if local else replace(request, hosts=()), local, anywhere)


def _left_alone(session: Session, request: Request) -> End | None:
    blocker = blockers.of_resource(session.snapshot, request)
    if not isinstance(blocker, End) or blocker.reason not in _LEFT_ALONE:
        return None
    resource = session.snapshot.resources[request.resource]
    containers = {replica.container for replica in resource.on(request.hosts)}
    if blocker.reason is not Reason.DISABLED and any(p.managed for p in resource.parts if p.id in containers):
        message = f"Not restarted, since its container would be killed under the service. {blocker.message}"
        return replace(blocker, message=message, outcome=Outcome.REFUSED, reason=Reason.INNER_UNMANAGED)
    return replace(blocker, outcome=Outcome.SKIPPED)


def _clean_up(session: Session, request: Request) -> list[str]:
    """Failures on a host that has no replica. Those of a replica are the engine's to clear."""
    resource, (host,) = session.snapshot.resources[request.resource], request.hosts
    has_failed = any(each.node == host for each in resource.failures)
    if resource.on([host]) or not has_failed:
        return []
    if not session.pacemaker.live:
        return [f"Would clear its failures on {host}."]
    session.reporter.say(resource.id, "clearing its failures", host)
    session.loop.run([session.loop.call(edits.Call("cleanup", host, resource.id))])
    return [f"Cleared its failures on {host}."] * session.loop.writer.has_written


def _report(name: str, end: End) -> Report:
    return Report([Result(name, end.outcome.value, end.reason.value if end.reason else None, end.message)])


def _role(text: str) -> str | None:
    if text in ("", "_"):
        return None
    if values.role(text) not in _ROLES:
        raise InputError(
            Reason.BAD_USAGE,
            f"{text!r} is not a role. Give Started, Slave, Master, Unpromoted, Promoted or _.",
        )
    return values.role(text)


def _check_service(service: str) -> None:
    """It becomes part of an id in the CIB."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", service):
        raise InputError(
            Reason.BAD_USAGE, f"{service!r} is not the name of a service, such as mysql or ovn_dbs."
        )
