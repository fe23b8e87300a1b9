"""A drain: whether a node can be spared, and whether it has been. evacuation.py has the step itself."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ... import wait
from ...classify import blockers
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import End, Stuck, Verdict, Wait, failed, overridable, refused
from ...reasons import Outcome, Reason
from ..dry_run import DryRun
from ..failover import causes
from ..procedure import Situation, lost_target, pacemaker_at_work
from ..safety import guards
from ..step import Phase, Question, Stage, Step, StepContext, Topic
from . import evacuation, moves_back, quorum, standby
from .outlook import serves
from .procedure import NodeProcedure


@dataclass(frozen=True)
class Drain(NodeProcedure):
    votes: Callable[[Snapshot], quorum.Votes]
    live: bool

    def delay(self, situation: Situation) -> Verdict:
        """Wait for Pacemaker's work on what runs on the node, and on whatever does not serve yet."""
        is_in_standby = standby.is_set(situation.snapshot, self.node)
        for resource in situation.snapshot.resources.values():
            if is_in_standby or self.node in resource.hosts or not serves(resource):
                at_work = pacemaker_at_work(situation, resource)
                if isinstance(at_work, Wait):
                    return replace(at_work, why=f"{resource.id}: {at_work.why}")
        return None

    def next_step(self, situation: Situation) -> Step | None:
        snapshot, node = situation.snapshot, self.node
        if situation.progress.made:
            return None
        if standby.is_set(snapshot, node) and standby.occupants(snapshot, node):
            return None
        if standby.is_set(snapshot, node) and standby.outlasts_reboot(snapshot, node):
            return Step(Mechanism.VERIFY, (_StillHealthy(),), (), (node,), writes=False)
        return evacuation.step(snapshot, self.outlook, self._bound(snapshot))

    def objection(self, situation: Situation, dry_run: DryRun) -> Verdict:
        return self._refusal(situation) or self._down_for_good(dry_run)

    def notes(self, situation: Situation, dry_run: DryRun) -> list[str]:
        snapshot = situation.snapshot
        found = [guards.going_ahead(end) for end in self._objections(snapshot)]  # or it would be refused
        found += quorum.notes(snapshot, self.votes(snapshot), self.node)
        if dry_run.last and not dry_run.problem:
            found += moves_back.notes(dry_run.last, self.outlook)
        return found

    def conclusion(self, situation: Situation) -> Wait | End:
        if standby.occupants(situation.snapshot, self.node):
            return standby.would_not_stop(situation.snapshot, self.node)
        message = f"{self.node} is empty, and in standby."
        if Mechanism.STANDBY in situation.progress.made:
            return End(Outcome.READY, None, message)
        # The standby is only a setting. Whether the node can be spared is for the services to show.
        return self._refusal(situation) or End(Outcome.UNCHANGED, None, message)

    def summary(self, request: Request, steps: Sequence[Step]) -> str:
        return f"Would empty {self.node}, and leave it in standby."

    def trouble(self, context: StepContext) -> Verdict:
        """A failed stop comes first: it is the cause of the unclean node and of the fencing that follow."""
        now, before = context.now, context.before
        if context.step.mechanism is not Mechanism.STANDBY:
            return blockers.of_cluster(now)
        for resource in now.among(context.step.disturbed):
            if failure := _new_failure(resource, context):
                return failure
        node = now.nodes[self.node]
        if before.nodes[self.node].available and node.state in ("unclean", "offline"):
            return failed(
                Reason.NODE_UNAVAILABLE,
                f"{node.name} became {node.state} while it was drained. A stop that fails has that effect.",
                f"See: stonith_admin --history {node.name}",
            )
        return blockers.of_cluster(now) or lost_target(context)

    def _refusal(self, situation: Situation) -> End | None:
        objections = self._objections(situation.snapshot)
        return next((end for end in objections if not guards.is_overridden(situation.request, end)), None)

    def _down_for_good(self, dry_run: DryRun) -> End | None:
        """Return a refusal if what stops with the node would not start again when that is undrained."""
        bound = dry_run.step.stays_down
        returned = self.outlook.returned(dry_run.last) if bound and dry_run.last else None
        lost = [name for name in bound if returned and not returned.snapshot.resources[name].hosts]
        if not lost:
            return None
        return refused(
            Reason.WOULD_NOT_RETURN,
            f"{', '.join(lost)} can run only on {self.node}, and would stay down even after undrain, since "
            "what it must run with would not move back.",
            f"See: {shlex.join(['crm_resource', '--constraints', '--resource', lost[0]])}",
        )

    def _objections(self, snapshot: Snapshot) -> list[End]:
        """Return all that speaks against doing without the node, besides each service's budget."""
        bound = self._bound(snapshot)
        down = [name for name in self._down(snapshot) if name not in bound]
        found = [
            self._service_down(snapshot, down) if down else None,
            quorum.refusal(snapshot, self.votes(snapshot), self.node, live=self.live),
            self._node_bound(snapshot, bound) if bound else None,
        ]
        return list(filter(None, found))

    def _down(self, snapshot: Snapshot) -> list[str]:
        """Return the services that do not serve, and would if it were not for a fault or this standby."""
        down = [
            resource.id
            for resource in _services(snapshot)
            if not serves(resource) and resource.state not in ("disabled", "unmanaged")
        ]
        healthy = self.outlook.healthy_with(snapshot) if down else None
        return [name for name in down if healthy and serves(healthy.snapshot.resources.get(name))]

    def _bound(self, snapshot: Snapshot) -> list[str]:
        """Return the services that could not run without the node, even if all else were well."""
        in_standby = self.outlook.in_standby(snapshot)
        if in_standby is None:
            return []
        due = {resource.id for resource in _services(snapshot) if resource.serving}.union(
            self._down(snapshot)
        )
        stopped = [r.id for r in _services(in_standby.snapshot) if r.id in due and not r.hosts]
        healthy = self.outlook.healthy_without(snapshot) if stopped else None
        return [name for name in stopped if healthy and not healthy.snapshot.resources[name].hosts]

    def _node_bound(self, snapshot: Snapshot, names: list[str]) -> End:
        refusal = refused(
            Reason.NODE_BOUND,
            f"Without {self.node}, no node could run {', '.join(names)} until it is undrained.",
            overridable(Reason.NODE_BOUND, "accept that"),
        )
        in_standby = self.outlook.in_standby(snapshot)
        assert in_standby

        def all_run(after: Snapshot) -> bool:
            return all(after.resources[name].hosts for name in names)

        return replace(
            refusal, stuck=Stuck(tuple(names), all_run, snapshot, in_standby.snapshot, (self.node,))
        )

    def _service_down(self, snapshot: Snapshot, names: list[str]) -> End:
        refusal = refused(
            Reason.SERVICE_DOWN,
            f"{self.node} cannot be spared while {', '.join(names)} does not serve.",
            f"See `pcmk-restart status {names[0]}`.",
            overridable(Reason.SERVICE_DOWN),
        )
        return causes.explained(refusal, causes.why_stopped(self.outlook.scheduler, snapshot, names[0]))


class _StillHealthy(Stage):
    """For a node that is in standby already: every service passes the operator's health command."""

    phase = Phase.VERIFY

    def questions(self, context: StepContext) -> Sequence[Question]:
        return [
            Question(Topic.RECHECK, resource.id, resource.hosts)
            for resource in _services(context.now)
            if resource.serving and context.request.options_for(resource.id).health
        ]


def _services(snapshot: Snapshot) -> list[Resource]:
    """Return the resources that have clients. Fence devices and connections to guests have none."""
    guests = {node.name for node in snapshot.nodes.values() if node.container}
    return [r for r in snapshot.resources.values() if not r.is_fencing and r.id not in guests]


def _new_failure(resource: Resource, context: StepContext) -> End | None:
    """Return the ending for a failure since the step began. A monitor counts where the service has landed."""
    earlier = context.before.resources.get(resource.id, resource)
    failures = sorted(resource.failures_since(earlier), key=lambda failure: failure.operation == "monitor")
    for failure in failures:
        host = context.now.guests.get(failure.node) or failure.node
        if failure.operation == "monitor" and host in earlier.hosts:
            continue
        cleanup = shlex.join(["crm_resource", "--cleanup", "--resource", resource.id])
        advice = f"Fix the cause on {host}, and clear the failure before you run this again: {cleanup}"
        return replace(wait.ending_of(resource, host, failure), advice=(advice,))
    return None
