"""The end of the log of what has failed, from its own node."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ...model.snapshot import Replica
from ...model.verdicts import End, Site
from ...observer.answers import Lines
from ...observer.questions import Question, Topic
from ..loop import Task
from ..session import Session


def follow(session: Session, name: str, replicas: Iterable[Replica]) -> Task[object]:
    """These are about to start. Pacemaker removes a container that dies, and its log with it."""
    return session.nodes.ask(
        {Question(Topic.FOLLOW, name, r.container): [r.site] for r in replicas if r.container and r.site}
    )


def added_to(session: Session, end: End, otherwise: Site | None = None) -> Task[End]:
    """Return a failure with the log of where it happened, or else of this site."""
    site = end.at or otherwise
    if not site or not end.is_failure or end.log or not session.snapshot.quorum:
        return end
    found = yield from session.nodes.ask_one(site.host, Question(Topic.LOG, site.resource, site.member))
    return replace(end, log=tuple(found.lines)) if isinstance(found, Lines) else end
