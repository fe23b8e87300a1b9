"""Keeps the record of a change of definition up to date."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ...decide import leftovers
from ...decide.definition import change_record
from ...formats import definition
from ...model.edits import Change
from ...model.records import DefinitionChange
from ...model.snapshot import Snapshot
from ...results import Result
from ..loop import Task
from ..session import Session
from . import definitions


def store(session: Session, result: Result, name: str, record: DefinitionChange) -> Task[None]:
    """Store the record of a change."""
    return _write(session, result, name, lambda: change_record.store(session.snapshot, name, record))


def passed(session: Session, result: Result, hosts: Collection[str]) -> Task[None]:
    """Record that these hosts' replicas work. After the last, nothing of ours stays in the resource."""
    name = result.resource

    def rest() -> Change:
        snapshot = session.snapshot
        if not _is_writable(snapshot, name):
            return Change()
        if leftovers.has_only_needless_overrides(snapshot, name):
            whole = session.pacemaker.verbatim(name)
            return Change(replace=definition.grafted(definition.of(whole), whole))
        change = change_record.passed(snapshot, name, hosts)
        if change or session.loop.writer.has_written:  # a run with nothing to do writes nothing
            return definitions.conversion(session, name) or change
        return change

    return _write(session, result, name, rest)


def _is_writable(snapshot: Snapshot, name: str) -> bool:
    is_there = snapshot.cib is not None and name in snapshot.cib.resources and name in snapshot.resources
    return is_there and snapshot.quorum and not snapshot.holder(name)


def _write(session: Session, result: Result, name: str, rest: Callable[[], Change]) -> Task[None]:
    if end := (yield from session.loop.store(name, rest)):
        session.reporter.note(result, f"The change of {name} could not be recorded. {end.message}")
