"""`drain` and `undrain`: empty a node safely, and return only when all serves again."""

from __future__ import annotations

from dataclasses import replace

from ..classify import blockers
from ..decide import plan, standby
from ..decide.step import Step
from ..engine.session import Session
from ..engine.solo import NO_PROGRESS, Solo
from ..model import names, records
from ..model.request import Request
from ..model.verdicts import End, Wait
from ..options import Options
from ..reasons import Outcome
from ..results import Report, Result


def drain(session: Session, name: str, options: Options, *, dry_run: bool) -> Report:
    node, request = (
        names.node(session.snapshot, name),
        Request(records.NODES, options=options, local=session.local),
    )
    empty = f"{node} is empty, and in standby."

    def choose() -> Step | Wait | End:
        snapshot = session.snapshot
        if blocker := blockers.of_cluster(snapshot):
            return blocker
        is_off = standby.is_in_standby(snapshot, node)
        for each in snapshot.resources.values():
            if (is_off or node in each.hosts) and isinstance(
                unrest := plan.unrest(snapshot, each, session.dry_runs), Wait
            ):
                return replace(unrest, why=f"{each.id}: {unrest.why}")
        if is_off and standby.occupants(snapshot, node):
            return standby.stuck(snapshot, node)
        if is_off and standby.outlasts_reboot(snapshot, node):
            return End(Outcome.UNCHANGED, None, empty)
        verdict = plan.judged(
            snapshot, request, NO_PROGRESS, standby.draining(snapshot, node), session.dry_runs
        )
        is_voting = snapshot.nodes[node].available and not options.force
        return (
            standby.loses_quorum(snapshot, node) if is_voting and isinstance(verdict, Step) else None
        ) or verdict

    solo = Solo(session, request, Result(node), choose, lambda: End(Outcome.READY, None, empty))
    return solo.report(f"Would empty {node}, and leave it in standby.", dry_run=dry_run)


def undrain(session: Session, name: str, options: Options, *, dry_run: bool) -> Report:
    node, request = (
        names.node(session.snapshot, name),
        Request(records.NODES, options=options, local=session.local),
    )
    result = Result(node)

    def choose() -> Step | Wait | End:
        if not standby.is_in_standby(session.snapshot, node) and (dry_run or not session.pacemaker.live):
            return End(Outcome.UNCHANGED, None, f"{node} is not in standby.")
        return blockers.of_cluster(session.snapshot) or standby.resuming(session.snapshot, node)

    def done() -> End:
        return End(
            Outcome.READY if result.changed else Outcome.UNCHANGED, None, f"{node} is back, and all serves."
        )

    would = f"Would end the standby of {node}, and wait until all serves."
    return Solo(session, request, result, choose, done).report(would, dry_run=dry_run)
