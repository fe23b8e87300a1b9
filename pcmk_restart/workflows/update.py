"""`update`: change a definition, and roll it from this node. `apply` shares what is asked for here."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from ..decide import definition_change, parameters
from ..decide.restart import RollingRestart
from ..engine import endings, redefinition, reprobe, tasks
from ..engine.driver import Driver
from ..engine.lease import Lease
from ..engine.loop import Task
from ..engine.redefinition import Redefinition
from ..engine.session import Session
from ..errors import InputError, Refusal
from ..formats import definition
from ..formats.crm_mon import base_name
from ..formats.definition import BundleSpec
from ..model import names
from ..model.edits import Change
from ..model.progress import Progress
from ..model.request import Request
from ..model.snapshot import Snapshot
from ..model.verdicts import End, Verdict
from ..options import Options
from ..reasons import Outcome, Reason
from ..results import Report, Result
from ..system import metadata

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

Given = Iterable[tuple[str, str, "str | None"]]  # the resource as it was named, a name, and a value or None
_ANY_AGENTS = re.compile(r"trace_(ra|file|dir)|pcmk_\w+|OCF_CHECK_LEVEL")


def parameters_of(session: Session, given: Given) -> dict[tuple[str, str], str | None]:
    """By primitive and name. A name that the agent does not know is an error, unless it is set already."""
    snapshot, found = session.snapshot, {}
    assert snapshot.cib
    for resource, name, value in given:
        owner = names.owner(snapshot, resource)
        primitives = [base_name(resource)] if base_name(resource) in owner.members else owner.members
        if len(primitives) != 1:
            advice = f"Name one of {', '.join(primitives)}." if primitives else "Use --container-options."
            raise InputError(Reason.BAD_USAGE, f"{resource} has no parameters of its own. {advice}")
        if name not in (pair.get("name") for pair in snapshot.cib.element(primitives[0]).iter("nvpair")):
            _require_known(session, owner.id, primitives[0], name)
        found[primitives[0], name] = value
    return found


def wanted(session: Session, name: str, old: Element, spec: BundleSpec | None, given: Given) -> Element:
    snapshot, values = session.snapshot, parameters_of(session, given)
    assert snapshot.cib
    new = definition.changed(old, spec, values)
    for primitive, parameter in values:
        if parameters.overridden(snapshot.cib, snapshot.resources[name], new, primitive, parameter):
            raise Refusal(
                Reason.BAD_DEFINITION,
                f"{parameter} of {primitive} is also set by a rule, a shared set, a template or a parent, so "
                "changing its own value would not do. Change it there, from an init command with roll: true.",
            )
    return new


def update(
    session: Session,
    name: str,
    spec: BundleSpec | None,
    given: Given,
    options: Options,
    *,
    rollback: bool,
    dry_run: bool,
) -> Report:
    snapshot, target = session.snapshot, names.target(session.snapshot, name)
    if snapshot.cib is None or target.resource not in snapshot.cib.resources:
        raise InputError(
            Reason.BAD_USAGE, f"update needs the definition of {name}, which is in the CIB. Add --cib."
        )
    if target.host or (spec and not snapshot.resources[target.resource].is_bundle):
        problem = (
            f"is one replica. Name {target.resource}."
            if target.host
            else "is not a bundle, so it has no image or mounts."
        )
        raise InputError(Reason.BAD_USAGE, f"{name} {problem}")
    parameters_of(session, given)
    back = _way_back(snapshot, target.resource) if rollback else None
    member = target.member if snapshot.resources[target.resource].kind == "group" and not rollback else None
    request = Request(target.resource, (), member, options, session.local, outdated=True)
    job = _Update(
        session,
        request,
        lambda old: wanted(session, target.resource, old, spec, given) if back is None else back,
    )
    if dry_run or not session.pacemaker.live:
        return tasks.report(
            session, [job.result], lambda: endings.conclude(session, job.result, job.plan(job.result))
        )
    return tasks.report(session, [job.result], lambda: session.loop.run([job.run()]))


class _Update:
    def __init__(self, session: Session, request: Request, new: Callable[[Element], Element]) -> None:
        self.session, self.request, self.name, self._new = session, request, request.resource, new
        self.result = Result(self.name)
        self._is_checked = False  # the check has run before the definition was written
        self.lease = Lease(session, self.name)
        self.change = Redefinition(self.lease, self.result, force=request.options.force)

    def plan(self, result: Result) -> End:
        session, snapshot, old = (
            self.session,
            self.session.snapshot,
            reprobe.current(self.session, self.name),
        )
        assert snapshot.cib
        new = self._wanted(old)
        if not self.result.diff:
            return self._driver(result).plan() if self._is_unfinished else self._unchanged
        if end := self.change.objection(old, new):
            return end
        marked = Change(replace=reprobe.marked(session, self.name, new))
        if self.change.needs_hold(new):  # after that, every replica is outdated
            return Driver(session, RollingRestart(), replace(self.request, outdated=False), result).plan()
        end = self._driver(result).plan(
            [session.pacemaker.scheduler.snapshot_of(marked.applied_to(snapshot.cib.root))]
        )
        return (
            End(Outcome.PLANNED, None, f"Would change the definition of {self.name}, and restart nothing.")
            if end.outcome is Outcome.UNCHANGED
            else end
        )

    def run(self) -> Task[None]:
        session = self.session
        yield from tasks.settle(session, self.name)
        end = (yield from session.loop.until(self.name, 120, self._is_safe)) or (
            yield from self.change.change(self._wanted)
        )
        if not end and (self.result.changed or self._is_unfinished):
            driver = self._driver(self.result)
            if self._is_checked:
                driver.checks.skip_config_checks()
            end = yield from driver.run()
            yield from redefinition.passed(
                session, self.name, session.snapshot.resources[self.name].hosts if end.reason is None else ()
            )
            if end.outcome is Outcome.UNCHANGED:
                end = End(
                    Outcome.READY, None, f"The definition of {self.name} has changed, and needed no restart."
                )
        end = end or self._unchanged
        may_resume = (
            end.is_setback or end.reason is Reason.REPLICA_FAILED
        )  # and the definition was not to blame
        is_owed = self._is_unfinished or bool(session.snapshot.rollover(self.name).untried)
        is_kept = self.result.changed and may_resume and is_owed
        end = yield from self.lease.finish(end, changed=self.result.changed, keep=is_kept)
        endings.conclude(session, self.result, end)

    @property
    def _is_unfinished(self) -> bool:
        resource = self.session.snapshot.resources.get(self.name)
        return resource is not None and any(replica.outdated for replica in resource.replicas)

    @property
    def _unchanged(self) -> End:
        return End(Outcome.UNCHANGED, None, f"{self.name} has this definition already.")

    def _wanted(self, old: Element) -> Element:
        new = self._new(old)
        self.result.diff = definition.diff(old, new) or self.result.diff * self.result.changed
        return new

    def _driver(self, result: Result) -> Driver:
        result.because = ["definition"]
        return Driver(
            self.session,
            RollingRestart(),
            self.request,
            result,
            Progress.only_outdated(self.session.snapshot, self.request),
            lease=self.lease,
        )

    def _is_safe(self) -> Verdict | Task[Verdict]:
        """The definition is written only if the whole roll would be allowed, and the check passes."""
        if turn := self.lease.turn():
            return turn
        if self.name not in self.session.snapshot.resources or self.session.snapshot.holder(self.name):
            return None
        end = self.plan(Result(self.name))
        if end.outcome in (Outcome.REFUSED, Outcome.FAILED, Outcome.UNCHANGED):
            return end
        # From the first write on, `recover` can carry on.
        driver = self._driver(Result(self.name))
        self.lease.note(request=driver.request.dump(), progress=driver.journal.progress.dump())
        self._is_checked = True
        return driver.checks.check_config()


def _way_back(snapshot: Snapshot, name: str) -> Element:
    known = definition_change.past(snapshot, name)
    for each in known:
        if each is not None:
            return each
    raise Refusal(
        Reason.NO_ROLLBACK,
        f"No earlier definition of {name} is known: it has had no update, or has been changed by other "
        "means since.",
    )


def _require_known(session: Session, resource: str, primitive: str, name: str) -> None:
    owner = session.snapshot.resources[resource]
    agent = next(part.agent for part in owner.parts if part.name == primitive)
    container = next(
        (each.container for each in owner.on([session.local or ""]) if session.pacemaker.live), None
    )
    known = metadata.parameters(session.pacemaker.tools, agent, container)
    if known is None:
        session.reporter.say(
            resource,
            f"The names were not checked: {agent} does not describe itself on this node.",
            kind="warning",
        )
    elif name not in known and not _ANY_AGENTS.fullmatch(name):
        near = difflib.get_close_matches(name[:100], known, n=1, cutoff=0.4)
        hint = f"Did you mean {near[0]}?" if near else f"It has {', '.join(known) or 'none'}."
        raise InputError(Reason.UNKNOWN_PARAMETER, f"{agent} has no parameter named {name!r}. {hint}")
