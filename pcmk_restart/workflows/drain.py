"""`drain` and `undrain`: empty a node safely, and return only when all serves again."""

from __future__ import annotations

from functools import partial

from ..decide.node import night
from ..decide.node.drain import Drain
from ..decide.node.outlook import Outlook
from ..decide.node.undrain import Undrain
from ..decide.procedure import Situation
from ..engine import tasks
from ..engine.driver import Driver
from ..engine.report import endings
from ..engine.session import Session
from ..model import names
from ..model.progress import Progress
from ..model.request import OnNode, Request
from ..model.snapshot import Snapshot
from ..model.verdicts import End
from ..options import Options
from ..reasons import Outcome
from ..results import Report, Result
from ..system import corosync


def drain(session: Session, name: str, options: Options, *, dry_run: bool) -> Report:
    node = _node(session, name)
    return _draining(session, node, options, Result(node)).report(dry_run=dry_run)


def undrain(session: Session, name: str, options: Options, *, dry_run: bool) -> Report:
    node = _node(session, name)
    return _undraining(session, node, options, Result(node), session.snapshot).report(dry_run=dry_run)


def plan_all(session: Session, options: Options) -> Report:
    """Plan the drain and the undrain of each node in turn, each on the cluster that the last has left."""
    snapshot = session.simulator.at_rest(session.snapshot)
    # A node that is away has nothing to lose, and one that is in standby is to stay so.
    nodes = [node.name for node in snapshot.hosts if node.available]
    away = [node.name for node in snapshot.hosts if not node.available]
    results = [Result(node) for node in (*away, *night.order(session.simulator.scheduler, snapshot, nodes))]

    def work() -> None:
        now = snapshot
        said: set[str] = set()
        for result in results:
            now = _plan_turn(session, options, result, now)
            result.notes[:] = [note for note in result.notes if note not in said]
            said.update(result.notes)
        total = sum(move["interrupts"] for result in results for step in result.steps for move in step.moves)
        if all(result.ok for result in results) and results:
            results[-1].notes.append(f"In all, clients see {total} interruption{'' if total == 1 else 's'}.")

    return tasks.report(session, results, work)


def _plan_turn(session: Session, options: Options, result: Result, before: Snapshot) -> Snapshot:
    """Put one node's steps into its result, and return the cluster after them."""
    node, snapshots = result.resource, [before]

    def plan(driver: Driver) -> End:
        situation = Situation(snapshots[-1], driver.request, Progress.begin(snapshots[-1], driver.request))
        return driver.rehearsed(driver.plan_from(situation, lambda _, played: snapshots.append(played[-1])))

    end = plan(_draining(session, node, options, result))
    if end.outcome is Outcome.PLANNED and before.nodes[node].available:
        end = plan(_undraining(session, node, options, result, snapshots[-1]))
        end = end if end.is_bad else End(Outcome.PLANNED, None, f"Would drain {node}, and undrain it.")
    endings.conclude(session, result, end)
    return before if end.is_bad else snapshots[-1]


def _draining(session: Session, node: str, options: Options, result: Result) -> Driver:
    votes = partial(corosync.votes, session.pacemaker)
    procedure = Drain(Outlook(session.simulator.scheduler, node), votes, live=session.pacemaker.live)
    return Driver(session, procedure, _request(session, node, options), result)


def _undraining(session: Session, node: str, options: Options, result: Result, first: Snapshot) -> Driver:
    procedure = Undrain(Outlook(session.simulator.scheduler, node), first)
    return Driver(session, procedure, _request(session, node, options), result)


def _node(session: Session, name: str) -> str:
    """Return the node that a name means. The lease and the history know it as a part of the command."""
    node = names.node(session.snapshot, name)
    session.command += f" {node}"
    return node


def _request(session: Session, node: str, options: Options) -> Request:
    return Request(OnNode(node), options=options, local=session.local)
