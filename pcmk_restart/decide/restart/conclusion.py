"""How a rolling restart ends, once it has no step left to take."""

from __future__ import annotations

from dataclasses import replace

from ... import wait
from ...classify.states import State
from ...formats import ids
from ...formats.crm_mon import base_name
from ...model.progress import Mechanism
from ...model.snapshot import Replica
from ...model.verdicts import End, Verdict, Wait, failed, refused
from ...reasons import Outcome, Reason
from ..procedure import Situation

_CLEARING = 5.0  # seconds that Pacemaker may take to clear a failure


def of_restart(situation: Situation) -> Wait | End:
    if shortfall := _never_reached(situation) or _lost_since(situation) or _still_outdated(situation):
        return shortfall
    resource, request, progress = situation.resource, situation.request, situation.progress
    name, skipped = resource.id, situation.table.replicas(State.STALE)  # only the primary can be left
    if skipped and not progress.done & (progress.wanted or progress.done):
        message = f"{name} is the primary on {skipped[0].host}, and was left as it is."
        return End(Outcome.SKIPPED, Reason.PRIMARY_SKIPPED, message)
    if progress.done - progress.interrupted or any(row.is_done and row.in_scope for row in situation.table):
        return _success(situation, skipped)
    if not resource.hosts:
        return _stopped(situation, f"{name} is not running anywhere.")
    elsewhere = ", ".join(sorted(resource.hosts))
    message = f"{name} has no replica on {', '.join(request.hosts)}; it runs on {elsewhere}."
    return End(Outcome.SKIPPED, Reason.NOT_HERE, message)


def of_plan(situation: Situation) -> Wait | End:
    """Return the end of a plan with no step. Nothing has happened yet, so only another plan can be why."""
    end, request = of_restart(situation), situation.request
    if isinstance(end, End) and end.outcome is Outcome.UNCHANGED and not request.outdated:
        return replace(end, message=f"{request.resource} would need no step: an earlier one restarts it too.")
    return end


def _success(situation: Situation, skipped: list[Replica]) -> Wait | End:
    resource, name = situation.resource, situation.resource.id
    if resource.has_primary and not resource.primaries:
        return Wait("waiting for a replica to be promoted", idle=True)
    made = set(situation.progress.made) - {Mechanism.VERIFY, Mechanism.RECHECK}
    if not made:
        state = (
            "runs its present definition"
            if situation.request.outdated
            else "has restarted since this request"
        )
        where = f" on {', '.join(situation.request.hosts)}" if situation.request.hosts else ""
        return End(Outcome.UNCHANGED, None, f"{name}{where} {state}, and is ready.")
    if made == {Mechanism.RELOAD}:
        return End(Outcome.RESTARTED, None, f"{name} has reloaded and is ready.")
    rest = f" The primary on {skipped[0].host} was left as it is." if skipped else ""
    return End(Outcome.RESTARTED, None, f"{name} restarted and is ready.{rest}")


def _has_vacancy(situation: Situation) -> bool:
    resource = situation.resource
    return not resource.single and not all(replica.host for replica in resource.replicas)


def _never_reached(situation: Situation) -> Verdict:
    """Return the verdict on a replica that was asked for, and that stopped or left before its turn."""
    if not _has_vacancy(situation):
        return None
    resource, request, progress = situation.resource, situation.request, situation.progress
    for node in resource.absent:
        if node.name in progress.wanted.union(request.hosts) - progress.done:
            return refused(
                Reason.NODE_UNAVAILABLE,
                f"{resource.id} was not restarted on {node.name}, which is {node.condition}. "
                "Its replica starts anew with the node.",
                "If the node was only cut off, run this again.",
            )
    stopped = progress.wanted - progress.done - {replica.host for replica in resource.on(request.hosts)}
    return (
        _stopped(situation, f"{resource.id} has stopped on {min(stopped)}.", min(stopped))
        if stopped
        else None
    )


def _lost_since(situation: Situation) -> Verdict:
    """Return the verdict on a replica that this run verified, and that no longer serves."""
    resource, progress = situation.resource, situation.progress
    ours = progress.done - progress.interrupted  # one may have moved out of the request's scope
    serving = {
        row.replica.host
        for row in situation.table
        if row.replica.ready and (resource.single or row.in_scope or row.replica.host in ours)
    }
    lost = (progress.wanted & progress.done) - serving
    if not lost or (len(serving) >= len(progress.wanted) and not _has_vacancy(situation)):
        return None
    lags = {replica.host: replica.lag for replica in resource.replicas if replica.lag}
    if lost <= set(lags):  # it was seen to serve, so a monitor may have looked just before that
        why = f"{resource.id} {lags[min(lost)]} on {min(lost)}"
        end = failed(Reason.REPLICA_LOST, f"{why}, where it had been ready.", "See its log there.")
        return Wait(why, idle=True, ending=end, patience=resource.monitor_interval + 2)
    message = f"{resource.id} was ready on {min(lost)}, but no longer serves there."
    return wait.stays_down(failed(Reason.REPLICA_LOST, message), resource, lost)


def _still_outdated(situation: Situation) -> End | None:
    name = situation.request.resource
    for replica in back_on_old_definition(situation):
        message = f"{name} came back on {replica.host} with its old definition."
        return failed(Reason.NO_EFFECT, message, f"Try again: pcmk-restart restart {name} --outdated")
    return None


def back_on_old_definition(situation: Situation) -> list[Replica]:
    """Return the replicas that started before their override could be removed, as when a ban expires."""
    done = (row.replica for row in situation.table if row.in_scope and row.is_done)
    return [replica for replica in done if situation.request.outdated and _is_outdated(situation, replica)]


def _is_outdated(situation: Situation, replica: Replica) -> bool:
    """In a group, the members before the one that is named are no part of the request."""
    request, cib = situation.request, situation.snapshot.cib
    if not (replica.outdated and request.member and cib):
        return replica.outdated
    units = map(base_name, request.units(replica))
    return any(cib.overrides_of(ids.OLD, request.resource, replica.host or "", unit) for unit in units)


def _stopped(situation: Situation, what: str, *hosts: str) -> Wait | End:
    """Pacemaker forgets a failure before it resets the fail count, and in between plans no start."""
    end = wait.stays_down(refused(Reason.STOPPED, what), situation.resource, hosts)
    if situation.progress.known or situation.progress.wanted:
        return Wait("it has stopped", ending=end, patience=_CLEARING)
    return end
