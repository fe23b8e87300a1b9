"""Steps as the operator is told of them: in a plan, as they begin, and when they have succeeded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ... import agents
from ...decide.safety import relocations
from ...decide.step import Phase, Step
from ...formats.values import PROMOTED
from ...model.progress import Mechanism
from ...model.records import Run
from ...model.request import Request
from ...model.snapshot import Replica, Snapshot
from ...results import Result, StepResult
from ..lease import Lease
from ..session import Session


def planned(
    session: Session, request: Request, result: Result, steps: Sequence[Step], rival: Run | None
) -> None:
    """Put a plan's steps and notes into the result."""
    snapshot = session.snapshot
    notes = [f"Would wait first: {rival.command} from {rival.node} holds the lease."] if rival else []
    notes += _commands(request, steps)
    notes += [f"Those on {', '.join(step.hosts)} go down together." for step in steps if len(step.hosts) > 1]
    for step in steps:
        notes += step.notes
        notes += _on_switchovers(snapshot, step)
        if step.mechanism is Mechanism.CLEANUP:
            notes.append(
                f"The replica on {place(step)} has failed, and is restarted by clearing its failure."
            )
        result.steps += _results(step, request.title, None, _destination(step, request))
    result.notes[:] = dict.fromkeys([*result.notes, *notes, *constraint_notes(snapshot, request)])


def place(step: Step) -> str | None:
    """Return where the step is, unless it is a node's, and that node is what is spoken of."""
    return ", ".join(step.hosts) if step.replicas else None


def written(lease: Lease, result: Result, step: Step, announcement: str | None) -> None:
    """Tell of a stage whose write has landed."""
    reporter, dead = lease.session.reporter, lease.displaced
    if dead and not result.changed:
        reporter.note(result, f"Took over from {dead.command} on {dead.node}, which was cut short.")
    for text in step.notes:
        reporter.note(result, text)
    if announcement:
        reporter.say(result.resource, announcement, place(step))


def succeeded(
    session: Session, result: Result, step: Step, before: Snapshot, arrived: Sequence[Replica], seconds: float
) -> None:
    """Tell of a step that has succeeded, and put it into the result, unless it only verified."""
    if not step.writes:
        return
    where, moved = place(step), [replica.host or "" for replica in arrived if replica.host not in step.hosts]
    new_place = f" on {', '.join(moved)}" if moved else ""
    session.reporter.say(result.resource, f"ready{new_place} after {seconds:.1f} s", where)
    if moved:
        session.reporter.note(result, f"It moved from {where} to {', '.join(moved)}.")
    moved_to = moved[0] if len(moved) == len(step.replicas) == 1 else None
    step = replace(step, relocations=relocations.of(before, session.snapshot, step))
    result.steps += _results(step, result.resource, round(seconds, 2), moved_to)


def constraint_notes(snapshot: Snapshot, request: Request) -> list[str]:
    """Return a sentence for each of the operator's first few bans on the resource."""
    resource = request.resource_in(snapshot)
    nodes: dict[tuple[str, bool], list[str]] = {}
    for ban in resource.bans if resource else []:
        nodes.setdefault((ban.id, ban.promoted_only), []).append(ban.node)
    return [
        f"The constraint {name} keeps it {'unpromoted on' if promoted_only else 'off'} {', '.join(hosts)}."
        for (name, promoted_only), hosts in list(nodes.items())[:5]
    ]


def _on_switchovers(snapshot: Snapshot, step: Step) -> Iterator[str]:
    for resource in snapshot.among(step.switched):
        if agents.for_resource(resource).demote_needs_stop:
            yield f"The old primary of {resource.id} stops before another replica is promoted."


def _commands(request: Request, steps: Sequence[Step]) -> Iterator[str]:
    """Yield a sentence for each of the operator's commands that these steps would run."""
    for step in steps:
        has_checks = step.has(Phase.CHECK)
        is_return = step.mechanism is Mechanism.RESUME
        names = [request.title] if step.replicas or is_return else []
        for name in dict.fromkeys((*names, *(name for name, hosts in step.taken.items() if hosts))):
            options = request.options_for(name)
            commands = {
                "check": has_checks and options.check,
                "before-each": has_checks and options.before_each,
                "after-each": not step.vacated and options.after_each,
                "health": options.health,
            }
            subject = step.hosts[0] if is_return else name
            yield from (
                f"Would run the {kind} command for {subject}." for kind, runs in commands.items() if runs
            )


def _destination(step: Step, request: Request) -> str | None:
    """Return the node to which the step moves the resource itself, if that is how it restarts it."""
    own = (edit for edit in step.moves if edit.target in request.named and edit.target in step.moved)
    return next((edit.nodes[0] for edit in own), None)


def _results(step: Step, name: str, seconds: float | None, moved_to: str | None) -> Iterator[StepResult]:
    mechanism = step.mechanism.value
    collateral = [{**effect._asdict(), "nodes": list(effect.nodes)} for effect in step.collateral]
    sites = [replica.site for replica in step.replicas] or [next(iter(step.hosts), None)]
    moves: dict[str | None, list[dict[str, Any]]] = {}
    for each in step.relocations:  # what else moves is told with the first of the step's replicas
        site = each.source if each.resource == name and each.source in sites else sites[0]
        moves.setdefault(site, []).append(dict(zip(("resource", "from", "to", "interrupts"), each)))
    for replica in step.replicas:
        is_switched, own = name in step.switched and replica.role == PROMOTED, moves.pop(replica.site, [])
        yield StepResult(
            replica.site, seconds, mechanism, replica.role, is_switched, moved_to, collateral, own
        )
    if not step.replicas:
        own = moves.get(sites[0], [])
        yield StepResult(sites[0], seconds, mechanism, "", bool(step.switched), None, collateral, own)
