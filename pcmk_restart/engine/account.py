"""Steps as the operator is told of them: in a plan, as they begin, and when they are proven."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .. import agents
from ..decide import stages
from ..decide.step import CLEANUP, PROVE, RELOAD, RESUME, STANDBY, Stage, Step
from ..formats.values import PROMOTED
from ..model.records import Run
from ..model.request import Request
from ..model.snapshot import Replica, Resource
from ..model.verdicts import End
from ..options import COMMANDS
from ..reasons import Outcome
from ..results import Result, StepResult
from . import checks
from .session import Session

WAITING = End(Outcome.PLANNED, None, "Would wait until the cluster has settled.")


def planned(
    session: Session, request: Request, result: Result, steps: Sequence[Step], rival: Run | None
) -> End:
    resources, options = session.snapshot.resources, request.options
    notes = [f"Would wait first: {rival.command} from {rival.node} holds the lease."] if rival else []
    asked = (
        resources[name]
        for name in dict.fromkeys(name for step in steps for name in step.taken)
        if name in resources
    )
    for each in asked if options.strategy == "rolling" else ():
        is_remote = session.pacemaker.live and session.local not in each.hosts and each.serving > 1
        if is_remote and (end := checks.must_ask(each, request, "no replica runs on this node to ask")):
            return end
        notes += [
            f"Would ask {each.id} itself, with {runs}." for runs in [agents.of(each.agent).runs] if runs
        ]
    notes += [
        f"Would run the command given as {flag}."
        for name, flag in COMMANDS.items()
        if name != "health" and getattr(options, name)
    ]
    notes += [f"Those on {', '.join(step.hosts)} go down together." for step in steps if len(step.hosts) > 1]
    resource = resources.get(request.resource)
    for step in steps:
        notes += step.notes
        if resource and resource.kind == "bundle" and not options.health:
            notes += [checks.unvouched(each) for each in step.replicas if each.site != request.local]
        if step.switched:
            notes.append("The primary moves by the present scores; the agent may change them.")
        result.steps += _results(step, request.resource, None, None)
    result.notes[:] = dict.fromkeys(
        [*result.notes, *notes, *(constraint_notes(resource) if resource else ())]
    )
    count = len(result.steps)
    verb = "reload" if {step.mechanism for step in steps} == {RELOAD} else "restart"
    return End(
        Outcome.PLANNED, None, f"Would {verb} {count} replica{'s' * (count != 1)} of {request.resource}."
    )


def place(step: Step) -> str | None:
    """Where the step is, unless the node itself is what is spoken of."""
    return None if step.mechanism in (STANDBY, RESUME) else ", ".join(step.hosts)


def announce(session: Session, result: Result, step: Step, stage: Stage) -> None:
    where = place(step)
    for text in step.notes:
        session.reporter.note(result, text)
    if stage is stages.MOVE_AWAY and step.moves:
        names = ("the primary" if e.target == result.resource else e.target for e in step.moves)
        session.reporter.say(result.resource, f"first moving {', '.join(names)} away", where)
    elif stage in (stages.STOP, stages.RELOADING) or (stage, step.mechanism) == (stages.FORGET, CLEANUP):
        verb = "recovering" if any(replica.failures for replica in step.replicas) else "restarting"
        verb = "reloading" if step.mechanism == RELOAD else f"{verb} by {step.mechanism}"
        session.reporter.say(
            result.resource, verb + "".join(f"; will also {each}" for each in step.collateral), where
        )


def proven(session: Session, result: Result, step: Step, arrived: Sequence[Replica], seconds: float) -> None:
    if step.mechanism == PROVE:
        return
    where, moved = place(step), [each.host or "" for each in arrived if each.host not in step.hosts]
    session.reporter.say(
        result.resource, f"ready{' on ' * bool(moved)}{', '.join(moved)} after {seconds:.1f} s", where
    )
    if moved:
        session.reporter.note(result, f"It moved from {where} to {', '.join(moved)}.")
    result.steps += _results(
        step, result.resource, round(seconds, 2), moved[0] if len(moved) == len(step.replicas) == 1 else None
    )


def constraint_notes(resource: Resource) -> list[str]:
    nodes: dict[tuple[str, bool], list[str]] = {}
    for ban in resource.bans:
        nodes.setdefault((ban.id, ban.promoted_only), []).append(ban.node)
    return [
        f"The constraint {name} keeps it {'unpromoted on' if role else 'off'} {', '.join(hosts)}."
        for (name, role), hosts in list(nodes.items())[:5]
    ]


def _results(step: Step, name: str, seconds: float | None, moved_to: str | None) -> Iterator[StepResult]:
    collateral = [{**each._asdict(), "nodes": list(each.nodes)} for each in step.collateral]
    for each in step.replicas:
        switched = name in step.switched and each.role == PROMOTED
        yield StepResult(each.site, seconds, step.mechanism, each.role, switched, moved_to, collateral)
    if not step.replicas:
        yield StepResult(step.hosts[0], seconds, step.mechanism, "", bool(step.switched), None, collateral)
