"""Whether a step is safe now. "Not yet" is a Wait; "cannot become safe" is a refusal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..agents import guards
from ..formats import values
from ..formats.values import PROMOTED, UNPROMOTED
from ..model import verdicts
from ..model.request import Progress, Request
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import Collateral, End, Step, Wait, refused
from . import forecast
from .forecast import TAKE_DOWN, Forecast, Predict


def hindrance(snapshot: Snapshot, request: Request) -> End | Wait | None:
    """What stops any work on the resource, before a step and during one. No option overrides these."""
    resource = snapshot.resources.get(request.resource)
    if resource is None:
        return refused("orphaned", f"{request.resource} has been removed from the cluster.")
    first = resource.members.index(request.member) if request.member in resource.members else 0
    for obstacle in resource.obstacles:
        if obstacle.host and request.hosts and obstacle.host not in request.hosts:
            continue
        if obstacle.member in resource.members:
            # A disabled member stops those after it; an unmanaged one holds up those before it.
            position = resource.members.index(obstacle.member)
            if position > first if obstacle.reason == "disabled" else position < first:
                continue
        return refused(obstacle.reason, obstacle.message)
    guest = snapshot.nodes.get(resource.id)
    if guest and guest.container:
        message = (
            f"{resource.id} is Pacemaker's own connection to a guest. Restart {guest.container} instead."
        )
        return refused("not-configured", message)
    if request.member and resource.kind == "clone" and request.options.strategy == "rolling":
        return refused(
            "member-of-clone",
            f"Pacemaker cannot stop {request.member} on one node without the members before it. "
            f"Restart {resource.id} instead, or add --strategy all-at-once.",
        )
    if snapshot.dc is not None and not snapshot.quorum:
        return verdicts.NO_QUORUM
    if (node := snapshot.unclean) and snapshot.dc is not None and not request.lenient:
        fencing = snapshot.properties.get("fencing-enabled") or snapshot.properties.get("stonith-enabled")
        if values.boolean(fencing) is False:  # then it counts as offline in a moment
            return Wait(f"{node.name} is unclean")
        return refused(
            "unclean-node",
            f"{node.name} is unclean, so nobody knows what runs there. Let fencing finish, or if the "
            f"node is really off: stonith_admin --confirm {node.name}",
        )
    return Wait(snapshot.unsettled) if snapshot.unsettled else None


def check(
    snapshot: Snapshot,
    resource: Resource,
    request: Request,
    progress: Progress,
    step: Step,
    predict: Predict,
    *,
    planning: bool = False,
) -> Step | Wait | End:
    """The step, with its collateral and notes, if it may go ahead."""
    after = () if step.mechanism == verdicts.PROVE else predict(step)
    # The second simulation tells our effects from what Pacemaker would do anyway. It is not needed in
    # mid-run if the first shows nothing but the step itself.
    alone = progress.done and after and all(a.resource == resource.id and a.host in step.hosts for a in after)
    before = () if alone and all(replica.ready for replica in step.replicas) else predict(None) or ()
    gate = _Gate(snapshot, resource, request, progress, step, before, after, planning)
    notes, waiting = [], None
    for objection in gate.objections():
        if isinstance(objection, str):
            notes.append(objection)
        elif isinstance(objection, End):
            if not request.lenient:
                return objection
            notes.append(f"Going ahead all the same: {objection.message}")
        elif planning:
            notes.append(f"Would wait first: {objection.why}.")
        elif not (request.lenient and objection.idle):
            waiting = waiting or objection
    return waiting or replace(step, collateral=gate.collateral, notes=tuple(notes))


@dataclass(frozen=True)
class _Gate:
    snapshot: Snapshot
    resource: Resource
    request: Request
    progress: Progress
    step: Step
    before: Forecast  # what Pacemaker is about to do in any case
    after: Forecast | None  # and with the step
    planning: bool

    @property
    def collateral(self) -> tuple[Collateral, ...]:
        return forecast.collateral(self.after or (), self.before, self.resource.id, self.snapshot)

    def objections(self) -> Iterator[End | Wait | str]:
        """A string is a note for the operator."""
        resource, step = self.resource, self.step
        underway = [
            action
            for action in self.before
            if action.resource == resource.id
            and (
                action.host in step.hosts
                or resource.single
                or (resource.has_primary and action.operation in ("promote", "demote"))
            )
        ]
        if self._is_leaving():
            yield refused(
                "would-not-return", f"Pacemaker is about to stop {resource.id} for good. {self._ask}"
            )
        elif underway:
            yield Wait(str(min(underway, key=lambda action: action.operation not in TAKE_DOWN)))
        if step.mechanism == verdicts.PROVE:
            return
        yield from self._guards()
        if self.request.options.strategy == "rolling":
            taken = [replica for replica in step.replicas if replica.ready]
            cascade = forecast.hosts(self.after, resource.id, "stop") - forecast.hosts(
                self.before, resource.id
            )
            taken += [r for r in resource.replicas if r.ready and r.host in cascade - set(step.hosts)]
            yield from self._budget(resource, taken)
        if self.after is None:
            yield "Effects on other resources are not predicted: that needs the CIB and crm_simulate."
        else:
            yield from self._dependents()
            if not underway and not any(replica.busy for replica in resource.replicas):
                yield from self._switchover() if step.mechanism == verdicts.SWITCHOVER else self._effect()

    @property
    def _ask(self) -> str:
        return f"See why with: crm_resource --why --resource {self.resource.id}"

    def _is_leaving(self) -> bool:
        name, replicas = self.resource.id, self.resource.replicas
        return (
            not self.resource.edited
            and all(replica.ready for replica in replicas)
            and {replica.host for replica in replicas} <= forecast.hosts(self.before, name, "stop")
            and not forecast.hosts(self.before, name, "start", "migrate_to")
        )

    def _guards(self) -> Iterator[End | str]:
        for guard in guards.triggered(self.resource, self.request.options, list(self.step.replicas)):
            if guard.reason and not self.request.options.force:
                yield refused(guard.reason, f"{guard.message} --force overrides this.")
            else:
                yield guard.message

    def _budget(self, resource: Resource, taken: list[Replica]) -> Iterator[End | Wait]:
        if not taken:  # what is down already can always be restarted
            return
        stopping = forecast.hosts(
            self.before, resource.id, *(("stop",) if resource.has_primary else TAKE_DOWN)
        )
        down = [r for r in resource.replicas if r not in taken and (not r.ready or r.host in stopping)]
        budget = self.request.options.max_unavailable
        if len(taken) + len(down) <= budget:
            return
        coming = forecast.hosts(self.before, resource.id, "start", "promote", "probe")
        arrivals = len(coming - {replica.site for replica in resource.replicas})
        lost = [
            r for r in down if not (r.busy or r.site in coming or (r.role == UNPROMOTED and not r.failed))
        ]
        lost = [r for r in lost if r.host] + [r for r in lost if not r.host][arrivals:]
        if len(taken) + len(lost) <= budget:
            idle = not coming and not any(replica.busy for replica in down)
            awaited = next(r for r in down if not any(r is each for each in lost))  # stopped ones are equal
            yield Wait(f"{resource.id} {_down(resource, awaited)}", idle)
            return
        hosts = [replica.host or "" for replica in taken]
        causes = [f"it {_down(resource, replica)}" for replica in lost]
        causes += [f"Pacemaker would restart it on {h} too" for h in hosts if h not in self.step.hosts]
        causes += [f"several share {host}" for host in hosts if hosts.count(host) > 1]
        because = f": {'; '.join(dict.fromkeys(causes))}" if causes else ""
        yield refused(
            "would-exceed-unavailable",
            f"Restarting {self.resource.id} on {', '.join(self.step.hosts)} would leave "
            f"{len(taken) + len(lost)} of {len(resource.replicas)} replicas of {resource.id} down{because}. "
            f"{'Mend that first, or allow' if lost else 'Allow'} it with "
            f"--max-unavailable {len(taken) + len(lost)}.",
        )

    def _dependents(self) -> Iterator[End | Wait]:
        options = self.request.options
        for each in self.collateral:
            other = self.snapshot.resources.get(each.resource)
            follows_primary = each.effect == "demote" and other is not None and other.has_primary
            if other is None or other.single or follows_primary or options.allow_collateral:
                continue
            # A remote node goes with its connection, and a guest with its machine.
            nodes = self.snapshot.nodes.values()
            hosted = {
                n.name for n in nodes if n.remote and {n.name, n.container} & set(self.resource.members)
            }
            if set(each.nodes) - set(self.step.hosts) - hosted or len(each.nodes) > options.max_unavailable:
                yield refused(
                    "collateral",
                    f"Restarting {self.resource.id} on {', '.join(self.step.hosts)} would also {each}. "
                    "A clone follows node by node only with interleave=true. "
                    "To accept this, add --allow-collateral.",
                )
            else:
                yield from self._budget(other, [replica for replica in other.on(each.nodes) if replica.ready])

    def _switchover(self) -> Iterator[End | Wait | str]:
        name, host = self.resource.id, self.step.hosts[0]
        running = (replica for replica in self.resource.replicas if replica.host)
        restarted = {r.host for r in running if self.progress.is_fresh(self.request, r)}
        if heirs := forecast.hosts(self.after, name, "promote") - {host}:
            if self.planning:
                yield f"By the present scores {min(heirs)} takes over; the agent may change them."
        elif self.progress.done or (forecast.hosts(self.before, name, "start") | restarted) - {host}:
            # A replica that has just started gets its score a little later.
            yield Wait(f"no other replica has a promotion score to take over from {host}", idle=True)
        else:
            yield refused(
                "no-peer-to-promote",
                f"No other replica of {name} can take over from {host}: none has a positive promotion score "
                "and is allowed the role. If one is still catching up, try again then. Or accept a moment "
                "without a primary with --primary in-place.",
            )

    def _effect(self) -> Iterator[End | str]:
        resource = self.resource
        healthy = {replica.host for replica in self.step.replicas if replica.host and replica.ready}
        if unmoved := healthy - forecast.hosts(self.after, resource.id, "stop"):
            yield refused(
                "would-not-stop",
                f"Pacemaker would not stop {resource.id} on {min(unmoved)}: something that depends on it is "
                "unmanaged or blocked. See: pcmk-restart status",
            )
        elif not forecast.hosts(self.after, resource.id, "start") and healthy:
            yield refused("would-not-return", f"Pacemaker would not start {resource.id} again. {self._ask}")
        if self.planning and any(replica.role == PROMOTED for replica in self.step.replicas):
            yield "Promotion depends on scores that the agent sets, which the scheduler cannot foresee."


def _down(resource: Resource, replica: Replica) -> str:
    if replica.failures:
        failure = replica.failures[0]
        return f"has failed on {replica.site or failure.node} ({failure.cause})"
    if replica.host:
        return f"is {'about to stop' if replica.ready else replica.role.lower()} on {replica.host}"
    causes = [f"{node.name} is {node.condition}" for node in resource.absent]
    causes += [f"{ban.id} bans it from {ban.node}" for ban in resource.bans if not ban.promoted_only]
    return "has a replica stopped" + (f" ({', '.join(causes[:4])})" if causes else "")
