"""A switchover: one step that moves the primary, and restarts nothing on purpose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ... import agents, wait
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Resource
from ...model.verdicts import End, Verdict, Wait, failed, refused
from ...reasons import Outcome, Reason
from .. import stages
from ..dry_run import DryRun
from ..procedure import Procedure, Situation
from ..step import Step
from . import moves


@dataclass(frozen=True)
class Switchover(Procedure):
    old: tuple[str, ...]  # where it was promoted when this was asked for
    to: str | None

    def next_step(self, situation: Situation) -> Step | None:
        resource = situation.resource
        if situation.progress.made or self._is_moot(resource) or self._obstacle(resource):
            return None
        return step(resource, primaries(resource)[0], self.to)

    def objection(self, situation: Situation, dry_run: DryRun) -> Verdict:
        after = dry_run.last.resources[situation.resource.id] if dry_run.last else None
        if dry_run.problem or after is None or self._has_moved(after):
            return None
        return refused(Reason.WOULD_NOT_STAY, *_taken_back(after))

    def conclusion(self, situation: Situation) -> Wait | End:
        resource = situation.resource
        where = f"The primary of {resource.id} is on {', '.join(primaries(resource))}"
        if situation.progress.made and self._has_moved(resource):
            return End(Outcome.READY, None, f"{where}.")
        if situation.progress.made:
            return failed(Reason.WOULD_NOT_STAY, *_taken_back(resource))
        return self._obstacle(resource) or End(Outcome.UNCHANGED, None, f"{where} already.")

    def summary(self, request: Request, steps: Sequence[Step]) -> str:
        return f"Would move the primary of {request.resource}{f' to {self.to}' if self.to else ''}."

    def _has_moved(self, resource: Resource) -> bool:
        return self.to in primaries(resource) if self.to else bool(set(primaries(resource)) - set(self.old))

    def _is_moot(self, resource: Resource) -> bool:
        return self._has_moved(resource) and bool(self.old or self.to)

    def _obstacle(self, resource: Resource) -> End | None:
        name = resource.id
        if not resource.primaries:
            return refused(
                Reason.NOT_READY, f"{name} has no primary to move.", f"See: pcmk-restart status {name}"
            )
        if self.to and not any(replica.ready for replica in resource.on([self.to])):
            message = f"{name} has no replica on {self.to} that is ready to take over."
            return wait.stays_down(refused(Reason.NO_PEER_TO_PROMOTE, message), resource, [self.to])
        return None


def step(resource: Resource, host: str, to: str | None) -> Step:
    """Return the step that moves the primary off a host. If it must stop for that, it is started again."""
    replicas, edit = tuple(resource.on([host])), moves.switchover(resource, [host], to)
    if agents.for_resource(resource).demote_needs_stop:
        restart = *stages.CHECKS, stages.MOVE_AWAY, stages.STOP, stages.START, stages.VERIFY, stages.RELEASE
        return Step(
            Mechanism.BAN, restart, replicas, (host,), (edit,), taken={resource.id: frozenset([host])}
        )
    way = *stages.CHECKS, *stages.MOVES, stages.VERIFY, stages.RELEASE
    return Step(Mechanism.SWITCHOVER, way, replicas, (host,), (edit,))


def primaries(resource: Resource) -> tuple[str, ...]:
    return tuple(replica.host or "" for replica in resource.primaries)


def _taken_back(resource: Resource) -> tuple[str, str]:
    return (
        "When our constraint is lifted, a preference or the agent's scores take the primary of "
        f"{resource.id} to {', '.join(primaries(resource))}.",
        f"See: crm_resource --constraints --resource {resource.id}",
    )
