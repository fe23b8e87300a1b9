"""`restart --old-binaries`: narrows requests to the replicas that an upgrade has left behind, on any node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..engine.report import endings
from ..engine.session import Session
from ..model.request import Request
from ..model.verdicts import End, refused
from ..observer.answers import Lines
from ..observer.questions import Question, Topic
from ..reasons import Outcome, Reason
from ..results import Result


def narrowed(session: Session, results: Mapping[Request, Result], *, dry_run: bool) -> dict[Request, Result]:
    """Return the requests that have any, limited to their hosts. The results of the others are concluded."""
    resources = session.snapshot.resources
    hosts = {
        asked: [r.host for r in resources[asked.resource].on(asked.hosts) if r.host] for asked in results
    }
    session.nodes.may_launch = session.is_preflight or not dry_run
    found = session.loop.result_of(session.nodes.ask({_question(asked): hosts[asked] for asked in results}))
    left = {}
    for asked, result in results.items():
        said = {
            host: each.lines
            for host in hosts[asked]
            if isinstance(each := found.get((_question(asked), host)), Lines)
        }
        for host, path in ((host, lines[0]) for host, lines in said.items() if lines):
            session.reporter.say(asked.resource, f"still runs on the old {path}", host)
        unseen, stale = [h for h in hosts[asked] if h not in said], tuple(host for host in said if said[host])
        if (end := _unseen(session, asked, result, unseen)) or not stale:
            endings.conclude(
                session, result, end or End(Outcome.UNCHANGED, None, f"{asked.resource} runs no old binary.")
            )
        else:
            result.because = ["binaries"]
            left[replace(asked, hosts=stale)] = result
    return left


def _question(asked: Request) -> Question:
    return Question(Topic.BINARIES, asked.resource)


def _unseen(session: Session, asked: Request, result: Result, hosts: Sequence[str]) -> End | None:
    """A run that could not look must not be taken for one that found nothing."""
    if not hosts:
        return None
    message = f"The binaries of {asked.resource} were not seen on {', '.join(hosts)}."
    if not session.nodes.may_launch or asked.options.overrides(Reason.CANNOT_ASK):
        session.reporter.note(result, f"{message} {session.nodes.why_unseen}")
        return None
    local = f"pcmk-restart restart {asked.resource} --old-binaries --local"
    return refused(Reason.CANNOT_ASK, message, f"Install the observer there, or run on each node: {local}")
