"""A rolling restart: which replicas go next, and how. The first of these that has any is the next step:

1. Broken replicas, all together. They are down already, and Galera's members can only come back together.
2. Unverified replicas, which others restarted. We add no restart of our own until those are seen to serve.
3. Stale replicas, one at a time, in the order of `_Turn`.
4. All that this run restarted, to be verified once more.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ... import agents, wait
from ...classify.states import State, Table
from ...formats.values import PROMOTED
from ...model.edits import Edit
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Replica, new_failures
from ...model.verdicts import End, Verdict, Wait, refused
from ...reasons import Reason
from .. import stages
from ..procedure import Procedure, Situation
from ..stages.demote import DemoteBeforeFailback
from ..step import Stage, Step
from . import conclusion, handover, moves


class _Turn(NamedTuple):
    """The order of stale replicas. For each field, False or the lower value goes first."""

    serves: bool
    is_whole: bool  # no action after its last start is pending
    is_primary: bool  # last, after one switchover
    traffic: int  # the addresses that it has: late, so that each moves once
    is_undisturbed: bool  # no dead run left it in mid-step
    is_remote: bool  # ours first, so that a bad configuration shows where its log can be read
    host: str


class RollingRestart(Procedure):
    restarts = True
    _checks: tuple[Stage, ...] = stages.CHECKS  # with which each step begins
    _verify: Stage = stages.VERIFY_WITH_CANARY

    def delay(self, situation: Situation) -> Verdict:
        """What fails while we work or wait may be failing of the very change that we are about to spread."""
        resource, known = situation.resource, situation.progress.known
        failures = [
            (r, f) for r in resource.on(situation.request.hosts) for f in new_failures(r.failures, known)
        ]
        for replica, failure in failures:
            if failure.operation != "monitor":
                return wait.ending_of(resource, replica.site, failure)
        # Pacemaker may yet recover from a failed monitor.
        endings = (wait.ending_of(resource, replica.site, failure) for replica, failure in failures)
        return super().delay(situation) or next(endings, None)

    def next_step(self, situation: Situation) -> Step | None:
        table = situation.table
        broken = [
            row.replica for row in table if row.state is State.BROKEN and row.in_scope and not row.is_done
        ]
        unverified = [row.replica for row in table if row.state is State.UNVERIFIED]
        stale = table.replicas(State.STALE)
        if situation.request.options.strategy == "all-at-once" and (broken or stale):
            running = table.replicas(State.STALE, State.UNVERIFIED, State.VERIFIED)
            return self._restart(situation, broken + running)
        if broken:
            return self._restart(situation, broken)
        if unverified:
            return _checks_only(Mechanism.VERIFY, unverified, stages.VERIFY, stages.RELEASE)
        if chosen := _next_stale(situation, stale or _due_again(situation)):
            return self._restart(situation, chosen)
        return _recheck(situation)

    def conclusion(self, situation: Situation) -> Wait | End:
        return conclusion.of_restart(situation)

    def without_steps(self, situation: Situation) -> Wait | End:
        return conclusion.of_plan(situation)

    def summary(self, request: Request, steps: Sequence[Step]) -> str:
        count = sum(len(step.replicas) for step in steps)
        verb = "reload" if all(step.mechanism is Mechanism.RELOAD for step in steps) else "restart"
        return f"Would {verb} {count} {'replica' if count == 1 else 'replicas'} of {request.resource}."

    def _restart(self, situation: Situation, replicas: list[Replica]) -> Step:
        resource = situation.resource
        if not any(replica.host for replica in replicas):
            return self._step(situation, Mechanism.CLEANUP, replicas, (stages.CLEAN_UP, stages.START))
        if situation.request.reload and all(map(_can_reload, replicas)):
            return self._step(situation, Mechanism.RELOAD, replicas, (stages.RELOAD_FILES,))
        if pin := _restart_by_moving(situation, replicas):
            return self._step(situation, Mechanism.BAN, replicas, (stages.MOVE_AWAY,), [pin])
        leaving = _traffic(situation, replicas)
        if _needs_switchover(situation, replicas):
            leaving.insert(0, moves.switchover(resource, _hosts(replicas)))
            if _demote_is_enough(situation, replicas):
                return self._step(situation, Mechanism.SWITCHOVER, replicas, stages.MOVES, leaving)
        way: list[Stage] = [*stages.MOVES, stages.STOP]
        if resource.is_bundle and any(replica.failures for replica in replicas):
            way.append(stages.CLEAN_UP)
        return self._step(situation, Mechanism.BAN, replicas, (*way, stages.START), leaving)

    def _step(
        self,
        situation: Situation,
        mechanism: Mechanism,
        replicas: list[Replica],
        middle: Sequence[Stage],
        leaving: Sequence[Edit] = (),
    ) -> Step:
        failback = [DemoteBeforeFailback(self._verify)] if leaving else []
        way, hosts = (*self._checks, *middle, self._verify, *failback, stages.RELEASE), _hosts(replicas)
        taken = {} if mechanism is Mechanism.RELOAD else {situation.request.resource: frozenset(hosts)}
        return Step(mechanism, way, tuple(replicas), hosts, tuple(leaving), taken=taken)


class TakingBack(RollingRestart):
    """The roll onto a definition that has been put back. It has served, so no test or canary holds it up."""

    _checks = (stages.CHECK,)
    _verify = stages.VERIFY

    def given_up(self, step: Step) -> Sequence[Replica]:
        """Any replica may die of the definition that it still runs, but a primary must live to hand over."""
        return () if step.switched else step.replicas


class ReloadOnly(RollingRestart):
    """The command `reload`, which refuses where `apply` would restart."""

    def delay(self, situation: Situation) -> Verdict:
        return needs_restart(situation.table, situation.request.resource) or super().delay(situation)


def needs_restart(table: Table, name: str) -> End | None:
    """Return the refusal to reload a replica that only a restart can mend."""
    for row in table:
        replica = row.replica
        if row.in_scope and (row.state is State.BROKEN or replica.outdated) and not replica.busy:
            state = "has failed" if row.state is State.BROKEN else "runs an old definition"
            message = f"{name} {state} on {replica.site}, which no reload mends."
            return refused(Reason.NOT_READY, message, f"Use: pcmk-restart restart {name} --local")
    return None


def _due_again(situation: Situation) -> list[Replica]:
    """A run has one step to spare for a replica that did not get the new definition."""
    progress = situation.progress
    has_spare_step = progress.made.count(Mechanism.BAN) <= len(progress.wanted)
    return conclusion.back_on_old_definition(situation) if has_spare_step else []


def _next_stale(situation: Situation, stale: list[Replica]) -> list[Replica]:
    """Return the replicas of the host whose turn it is, and of as many more as the budget allows."""
    resource, options = situation.resource, situation.request.options
    turns = sorted(_turn(situation, replica, stale) for replica in stale)
    primaries = {turn.host for turn in turns if turn.is_primary}
    hosts = [*dict.fromkeys(turn.host for turn in turns if not turn.is_primary or options.primary != "skip")]
    chosen = [replica for replica in stale if replica.host in hosts[:1]]
    # A budget above one is used only after a first replica has come back well.
    if not situation.progress.done or not all(replica.ready for replica in chosen):
        return chosen
    spare = options.max_unavailable - (len(resource.replicas) - resource.serving)
    for host in hosts[1:]:
        more = [replica for replica in stale if replica.host == host]
        if host not in primaries and len(chosen) + len(more) <= spare:
            chosen += more
    return chosen


def _turn(situation: Situation, replica: Replica, stale: list[Replica]) -> _Turn:
    resource, host = situation.resource, replica.host or ""
    return _Turn(
        serves=replica.ready,
        is_whole=not replica.post_start_pending,
        is_primary=resource.has_primary and any(r.host == host and r.role == PROMOTED for r in stale),
        traffic=len(moves.followers(situation.snapshot, resource, [host])),
        is_undisturbed=host not in situation.progress.interrupted,
        is_remote=host != situation.request.local,
        host=host,
    )


def _recheck(situation: Situation) -> Step | None:
    made = situation.progress.made
    replicas = [row.replica for row in situation.table if row.is_done and row.replica.ready]
    if not replicas or not set(made) - {Mechanism.VERIFY} or made[-1] is Mechanism.RECHECK:
        return None
    return _checks_only(Mechanism.RECHECK, replicas, stages.RECHECK)


def _can_reload(replica: Replica) -> bool:
    """Whether reading its files again can make it current. It may lag, or wait for its promotion."""
    return not (replica.outdated or replica.failed or replica.failures)


def _traffic(situation: Situation, replicas: list[Replica]) -> list[Edit]:
    resource = situation.resource
    current = situation.progress.done or {r.host or "" for r in resource.replicas if not r.outdated}
    return moves.traffic(situation.snapshot, resource, _hosts(replicas), current)


def _restart_by_moving(situation: Situation, replicas: list[Replica]) -> Edit | None:
    """Return the edit that restarts a single instance on another node, if its agent needs that."""
    resource = situation.resource
    is_current = all(replica.ready and not replica.outdated for replica in replicas)
    if not is_current or not handover.reaches_agent(situation.request, resource):
        return None
    return handover.pin_to_next_host(situation.snapshot, resource)


def _needs_switchover(situation: Situation, replicas: list[Replica]) -> bool:
    resource, options = situation.resource, situation.request.options
    is_primary = resource.has_primary and any(replica in resource.primaries for replica in replicas)
    return is_primary and options.strategy == "rolling" and options.primary == "switchover"


def _demote_is_enough(situation: Situation, replicas: list[Replica]) -> bool:
    """Whether the agent's demote restarts all that there is to restart, as that of PAF does."""
    resource = situation.resource
    is_bare_clone = resource.kind == "clone" and len(resource.members) == 1
    is_current = not any(replica.outdated for replica in replicas)
    return agents.for_resource(resource).demote_restarts and is_bare_clone and is_current


def _checks_only(mechanism: Mechanism, replicas: list[Replica], *way: Stage) -> Step:
    return Step(mechanism, way, tuple(replicas), _hosts(replicas), writes=False)


def _hosts(replicas: Iterable[Replica]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(replica.site for replica in replicas if replica.site))
