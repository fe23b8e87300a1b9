"""`drain` and `undrain`: empty a node safely, and return only when all serves again."""

from __future__ import annotations

from functools import partial

from ..decide.node.drain import Drain
from ..decide.node.outlook import Outlook
from ..decide.node.undrain import Undrain
from ..engine.driver import Driver
from ..engine.session import Session
from ..model import names
from ..model.request import OnNode, Request
from ..options import Options
from ..results import Report, Result
from ..system import corosync


def drain(session: Session, name: str, options: Options, *, dry_run: bool) -> Report:
    node = _node(session, name)
    votes = partial(corosync.votes, session.pacemaker)
    procedure = Drain(Outlook(session.simulator.scheduler, node), votes, live=session.pacemaker.live)
    return Driver(session, procedure, _request(session, node, options), Result(node)).report(dry_run=dry_run)


def undrain(session: Session, name: str, options: Options, *, dry_run: bool) -> Report:
    node = _node(session, name)
    procedure = Undrain(Outlook(session.simulator.scheduler, node), session.snapshot)
    return Driver(session, procedure, _request(session, node, options), Result(node)).report(dry_run=dry_run)


def _node(session: Session, name: str) -> str:
    """Return the node that a name means. The lease and the history know it as a part of the command."""
    node = names.node(session.snapshot, name)
    session.command += f" {node}"
    return node


def _request(session: Session, node: str, options: Options) -> Request:
    return Request(OnNode(node), options=options, local=session.local)
