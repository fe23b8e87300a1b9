"""`switchover`: move the primary, and restart nothing on purpose."""

from __future__ import annotations

from ..classify import blockers
from ..decide import moves, plan, stages
from ..decide.step import SWITCHOVER, Step
from ..engine.session import Session
from ..engine.solo import NO_PROGRESS, Solo
from ..errors import InputError
from ..model import names
from ..model.request import Request
from ..model.snapshot import Resource
from ..model.verdicts import End, Wait, failed, refused
from ..options import Options
from ..reasons import Outcome, Reason
from ..results import Report, Result


def step(resource: Resource, host: str, to: str | None) -> Step:
    way = stages.CHECKING, stages.MOVE_AWAY, stages.PROVING, stages.LET_GO
    return Step(
        SWITCHOVER, way, tuple(resource.on([host])), (host,), (moves.switchover(resource, [host], to),)
    )


def switchover(session: Session, name: str, to: str | None, options: Options, *, dry_run: bool) -> Report:
    first = names.owner(session.snapshot, name)
    name, heir = first.id, names.node(session.snapshot, to) if to else None
    if first.mode != "promotable" or (first.promoted_max or 0) >= len(first.replicas):
        raise InputError(Reason.BAD_USAGE, f"{name} has no primary that another replica could take over.")
    request = Request(name, options=options, local=session.local)
    old = [replica.host or "" for replica in first.primaries]

    def primaries(resource: Resource) -> list[str]:
        return [replica.host or "" for replica in resource.primaries]

    def has_moved(resource: Resource) -> bool:
        return heir in primaries(resource) if heir else bool(set(primaries(resource)) - set(old))

    def stays(where: Resource) -> str:
        return (
            "When our constraint is lifted, a preference or the agent's scores take the primary of "
            f"{name} to {', '.join(primaries(where))}. See: crm_resource --constraints --resource {name}"
        )

    def choose() -> Step | Wait | End:
        snapshot = session.snapshot
        if verdict := blockers.of_resource(snapshot, request) or plan.unrest(
            snapshot, snapshot.resources[name], session.dry_runs
        ):
            return verdict
        resource = snapshot.resources[name]
        if has_moved(resource) and old:
            return End(
                Outcome.UNCHANGED,
                None,
                f"The primary of {name} is on {', '.join(primaries(resource))} already.",
            )
        if not resource.primaries:
            return refused(
                Reason.NOT_READY, f"{name} has no primary to move. See: pcmk-restart status {name}"
            )
        if heir and not any(replica.ready for replica in resource.on([heir])):
            return refused(
                Reason.NO_PEER_TO_PROMOTE, f"{name} has no replica on {heir} that is ready to take over."
            )
        wanted = step(resource, primaries(resource)[0], heir)
        last = session.dry_runs.of(snapshot, request, NO_PROGRESS, wanted).played.get(stages.LET_GO)
        if last and not has_moved(last.snapshot.resources[name]):
            return refused(Reason.WOULD_NOT_STAY, stays(last.snapshot.resources[name]))
        return plan.judged(snapshot, request, NO_PROGRESS, wanted, session.dry_runs)

    def done() -> End:
        resource = session.snapshot.resources[name]
        if not has_moved(resource):
            return failed(Reason.WOULD_NOT_STAY, stays(resource))
        return End(Outcome.READY, None, f"The primary of {name} is on {', '.join(primaries(resource))}.")

    would = f"Would move the primary of {name}" + f" to {heir}" * bool(heir) + "."
    return Solo(session, request, Result(name), choose, done).report(would, dry_run=dry_run)
