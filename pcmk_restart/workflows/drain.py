"""`drain` and `undrain`: empty a node safely, and return only when all serves again."""

from __future__ import annotations

from functools import partial

from ..decide.node.drain import Drain
from ..decide.node.outlook import Outlook
from ..decide.node.undrain import Undrain
from ..engine.driver import Driver
from ..engine.session import Session
from ..model import names, records
from ..model.request import Request
from ..options import Options
from ..results import Report, Result
from ..system import corosync


def drain(session: Session, name: str, options: Options, *, dry_run: bool) -> Report:
    node = names.node(session.snapshot, name)
    votes = partial(corosync.votes, session.pacemaker)
    procedure = Drain(Outlook(session.simulator.scheduler, node), votes, live=session.pacemaker.live)
    return Driver(session, procedure, _request(session, options), Result(node)).report(dry_run=dry_run)


def undrain(session: Session, name: str, options: Options, *, dry_run: bool) -> Report:
    node = names.node(session.snapshot, name)
    procedure = Undrain(Outlook(session.simulator.scheduler, node), session.snapshot)
    return Driver(session, procedure, _request(session, options), Result(node)).report(dry_run=dry_run)


def _request(session: Session, options: Options) -> Request:
    return Request(records.NODES, options=options, local=session.local)
