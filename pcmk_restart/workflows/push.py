"""`push`: roll a configuration that was edited in a file.

1. Plan and check all of it. Nothing is written if any part is refused.
2. Roll each changed definition by the pipeline, leaders first.
3. Write the rest in one step.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ..decide.push import edited
from ..decide.push.edited import Edited
from ..decide.push.rest import Push, Rewrite
from ..engine import tasks
from ..engine.definition import pipeline
from ..engine.definition.pipeline import Pipeline
from ..engine.driver import Driver
from ..engine.loop import Task
from ..engine.report import endings
from ..engine.session import Session
from ..errors import InputError
from ..formats import Element, configuration, documents
from ..model import records
from ..model.edits import Change
from ..model.request import OnNode, Request, Staleness
from ..model.verdicts import End, refused
from ..options import Options
from ..reasons import Outcome, Reason
from ..results import Report, Result
from ..simulate import transition
from ..system import files, metadata
from . import requests


def read(path: str) -> Element:
    return documents.parse_configuration(files.read(path), path)


def push(session: Session, file: Element, base: Element | None, options: Options, *, dry_run: bool) -> Report:
    if session.snapshot.cib is None:
        raise InputError(Reason.BAD_USAGE, "push compares the file with the cluster's CIB. Add --cib.")
    session.loop.run([tasks.settle(session, *session.snapshot.resources)])
    result = Result(records.CONFIGURATION)
    edits = edited.of(session.snapshot, session.pacemaker.configuration(), file, base)
    if end := edits if isinstance(edits, End) else _invalid(session, edits):
        return tasks.report(session, [result], lambda: endings.conclude(session, result, end))
    assert isinstance(edits, Edited)
    work = _Work(session, edits, options, result)
    results = [*(each.result for each in work.pipelines), result]
    if dry_run or not session.pacemaker.live:
        return tasks.report(session, results, work.plan)
    return tasks.report(session, results, lambda: session.loop.run([work.run()]))


class _Work:
    def __init__(self, session: Session, edits: Edited, options: Options, result: Result) -> None:
        self._session, self._edits, self._result = session, edits, result
        whole = Rewrite(edits.present, edits.wanted)
        self._plain = whole.played(session.pacemaker.scheduler, session.snapshot)
        self._rest = Rewrite(edits.before_rest, edits.wanted)
        self._request = Request(OnNode(records.CONFIGURATION), options=options, local=session.local)
        self.pipelines = [
            Pipeline(
                session,
                Request(name, options=options, local=session.local),
                Result(name, because=[Staleness.DEFINITION.value]),
                partial(self._definition, name),
            )
            for name in requests.leaders_first(session.snapshot, edits.rolled)
        ]
        result.diff = configuration.diff(edits.before_rest, edits.wanted, self._private_names())

    def plan(self) -> None:
        pipeline.plan_in_turn(self._session, self.pipelines)
        driver = self._driver(self._result)
        end = driver.rehearsed(driver.plan())
        if end.outcome is Outcome.UNCHANGED and self.pipelines:
            end = End(Outcome.PLANNED, None, "Nothing else changes in the configuration.")
        effects = transition.effects(self._plain.transitions) if self._plain else ()
        if effects:
            self._result.notes.insert(0, f"A plain cib-push would at once: {'; '.join(map(str, effects))}.")
        endings.conclude(self._session, self._result, end)

    def run(self) -> Task[None]:
        session, trial = self._session, self._driver(Result(records.CONFIGURATION))
        yield from trial.checks.reconsider()
        planned = trial.plan()
        if end := planned if planned.is_bad else (yield from trial.vet()):
            endings.conclude(session, self._result, end)
            return
        yield from pipeline.in_turn(session, self.pipelines)
        if all(each.result.ok and each.result.kind is not Reason.NOT_REACHED for each in self.pipelines):
            end = yield from self._driver(self._result).complete()
            if end.outcome is Outcome.UNCHANGED and self.pipelines:
                end = replace(end, message="Nothing else changes in the configuration.")
            endings.conclude(session, self._result, end)

    def _driver(self, result: Result) -> Driver:
        return Driver(
            self._session, Push(self._session.pacemaker.scheduler, self._rest), self._request, result
        )

    def _definition(self, name: str, present: Element) -> Element:
        return self._edits.definition_of(name)

    def _private_names(self) -> set[str]:
        """Return the parameters that are secret for the agent of any primitive that changes."""
        old, new = (
            {repr(configuration.canonical(each)): each for each in side.iter("primitive", "template")}
            for side in (self._rest.old, self._rest.new)
        )
        changed = [{**old, **new}[form] for form in old.keys() ^ new.keys()]
        agents = {":".join(filter(None, map(each.get, ("class", "provider", "type")))) for each in changed}
        described = (
            metadata.parameters(self._session.pacemaker.tools, agent, None) for agent in agents if agent
        )
        return {name for each in described if each for name in each.private}


def _invalid(session: Session, edits: Edited) -> End | None:
    root = session.snapshot.known_cib.root
    if session.pacemaker.scheduler.accepts(Change(replace=edits.wanted).applied_to(root)):
        return None
    message = "Pacemaker rejects the configuration with the edits of this file."
    return refused(Reason.BAD_DEFINITION, message, "Check it with: crm_verify -V --xml-file FILE")
