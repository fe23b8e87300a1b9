"""Reads a definition from the cluster, and asks its agents which of its parameters are secret."""

from __future__ import annotations

from ...decide.definition import change_record, overrides
from ...formats import Element, definition
from ...model.edits import Change
from ...model.snapshot import Resource, Snapshot
from ...system import metadata
from ..session import Session


def current(session: Session, name: str) -> Element:
    """Return the definition that the CIB has, with the operator's comments."""
    return definition.of(session.pacemaker.verbatim(name))


def with_overrides(session: Session, seen: Snapshot, name: str, target: Element) -> Element:
    """Return the whole resource with the definition `target`, under which each replica keeps its parameters.

    `seen` is a snapshot in which the replicas can be seen.
    """
    whole = session.pacemaker.verbatim(name)
    return overrides.with_overrides(
        seen.known_cib, seen.resources[name], definition.grafted(target, whole), whole
    )


def agent_parameters(session: Session, resource: Resource, agent: str) -> metadata.Parameters | None:
    """Return what one of the resource's agents says of its parameters, or None if it cannot be asked here."""
    return metadata.on_node(session.pacemaker.tools, resource, agent, _here(session))


def private_parameters(session: Session, seen: Snapshot, name: str) -> set[str]:
    """Return the names of the parameters that the resource's agents call secret."""
    return metadata.private_names(session.pacemaker.tools, seen, name, _here(session))


def diff(session: Session, seen: Snapshot, name: str, old: Element, new: Element) -> list[str]:
    """Return the difference between two definitions, as lines that show no secret."""
    private = private_parameters(session, seen, name) if definition.parameters_differ(old, new) else ()
    return definition.diff(old, new, private)


def conversion(session: Session, name: str) -> Change:
    """Return the write that takes whole definitions out of an earlier release's record, if it has any."""
    snapshot = session.snapshot
    if not change_record.needs_converting(snapshot, name):
        return Change()
    known = change_record.past(snapshot, name)
    if known.good is not None:
        session.replaced[known.good_digest] = known.good
    record = change_record.converted(snapshot, name, private_parameters(session, snapshot, name))
    return change_record.store(snapshot, name, record)


def _here(session: Session) -> str | None:
    return session.local if session.pacemaker.live else None
