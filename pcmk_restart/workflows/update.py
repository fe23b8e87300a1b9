"""`update`: change a definition, and roll it from this node."""

from __future__ import annotations

from ..engine import tasks
from ..engine.definition import pipeline
from ..engine.definition.pipeline import Pipeline
from ..engine.loop import Task
from ..engine.session import Session
from ..errors import InputError
from ..formats import Element
from ..formats.definition import BundleSpec
from ..model import names
from ..model.request import Request, Staleness
from ..options import Options
from ..reasons import Reason
from ..results import Report, Result
from . import wanted


def update(
    session: Session,
    name: str,
    spec: BundleSpec | None,
    given: wanted.Given,
    options: Options,
    *,
    rollback: bool,
    dry_run: bool,
) -> Report:
    """Change the definition as asked, restart each replica on it, and return the report."""
    snapshot, target = session.snapshot, names.target(session.snapshot, name)
    if snapshot.cib is None or target.resource not in snapshot.cib.resources:
        message = f"update needs the definition of {name}, which is in the CIB. Add --cib."
        raise InputError(Reason.BAD_USAGE, message)
    resource = snapshot.resources[target.resource]
    if target.host:
        raise InputError(Reason.BAD_USAGE, f"{name} is one replica. Name {resource.id}.")
    if spec and not resource.is_bundle:
        raise InputError(Reason.BAD_USAGE, f"{name} is not a bundle, so it has no image or mounts.")
    wanted.parameters(session, given)
    earlier = wanted.rolled_back(session, resource.id, spec, given) if rollback else None

    def new(old: Element) -> Element:
        return wanted.changed(session, resource.id, old, spec, given) if earlier is None else earlier

    member = target.member if resource.kind == "group" and not rollback else None
    result = Result(resource.id, because=[Staleness.DEFINITION.value])
    change = Pipeline(session, Request(resource.id, (), member, options, session.local), result, new)

    def run() -> Task[None]:
        yield from tasks.settle(session, resource.id)
        yield from pipeline.in_turn(session, [change])

    if dry_run or not session.pacemaker.live:
        return tasks.report(session, [result], lambda: pipeline.plan_in_turn(session, [change]))
    return tasks.report(session, [result], lambda: session.loop.run([run()]))
