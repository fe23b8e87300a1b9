"""One step writes all that a file changes besides definitions. The scheduler says what that disturbs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ... import wait
from ...classify import blockers
from ...formats import Element, configuration, ids, merging
from ...model.edits import Change, Edit
from ...model.progress import Mechanism
from ...model.request import Request
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import End, PutBack, Undone, Verdict, Wait, overridable, refused
from ...reasons import Outcome, Reason
from ...simulate import cib_copy, placement, transition
from ...simulate.cib_copy import Scheduler, Settled
from .. import stages
from ..definition import impact
from ..dry_run import DryRun
from ..failover import causes
from ..procedure import Procedure, Situation
from ..safety import guards, losses
from ..safety.relocations import is_service
from ..stages.demote import DemoteBeforeFailback, about_failbacks
from ..step import Phase, Question, Stage, Step, StepContext, Topic
from . import edited


@dataclass(frozen=True)
class Rewrite:
    """The edits between two configurations, to be made on whichever the cluster has by then."""

    old: Element
    new: Element

    def change(self, snapshot: Snapshot) -> Change:
        """Return what is left to write. Raise Conflict."""
        live = next(snapshot.known_cib.root.iterchildren("configuration"))
        wanted = merging.merged(self.old, self.new, live)
        names = {*wanted.xpath("resources//@id"), None}
        for ours in wanted.xpath("constraints/*"):  # a constraint of ours goes with its resource
            if ids.is_ours(ours.get("id")) and ours.get("rsc") not in names:
                ours.getparent().remove(ours)
        return (
            Change()
            if configuration.canonical(wanted) == configuration.canonical(live)
            else Change(replace=wanted)
        )

    def played(self, scheduler: Scheduler, snapshot: Snapshot) -> Settled | None:
        """Return the cluster at rest after them."""
        root = self.change(snapshot).applied_to(snapshot.known_cib.root)
        cib_copy.finish_pending(root)
        return cib_copy.settle(scheduler, root, snapshot, snapshot)


@dataclass(frozen=True)
class Push(Procedure):
    scheduler: Scheduler
    rewrite: Rewrite
    _played: dict[int, Settled | None] = field(default_factory=dict)  # by Cib.state

    def blocker(self, snapshot: Snapshot, request: Request) -> Verdict:
        return blockers.of_cluster(snapshot) or _conflict(self.rewrite, snapshot)

    def delay(self, situation: Situation) -> Verdict:
        if situation.progress.made or not self.rewrite.change(situation.snapshot):
            return None
        return self._refusal(situation) or next(
            (Wait(f"{a.resource}: {a}") for a in situation.planned()), None
        )

    def next_step(self, situation: Situation) -> Step | None:
        before = situation.snapshot
        if situation.progress.made or not self.rewrite.change(before):
            return None
        after = self._after(before)
        assert after
        retired = tuple(resource.id for resource in _lessened(before, after.snapshot))
        deleted = tuple(name for name in retired if name not in after.snapshot.known_cib.resources)
        hosts = {
            action.host for action in after.actions if action.operation in ("stop", "demote", "migrate_to")
        }
        arriving = tuple(
            r.id
            for r in after.snapshot.resources.values()
            if r.serving and losses.is_worse(before.resources.get(r.id, replace(r, replicas=())), r)
        )
        stop = _StopDeleted(deleted)
        way = (
            *stages.CHECKS,
            stop,
            DemoteBeforeFailback(stop),
            _Write(self.rewrite, arriving),
            _Verify(self.rewrite, arriving),
        )
        return Step(Mechanism.PUSH, way, (), tuple(sorted(hosts)), stays_down=retired)

    def notes(self, situation: Situation, dry_run: DryRun) -> list[str]:
        return [guards.going_ahead(_would_stop(dry_run.step.retired))] if dry_run.step.retired else []

    def conclusion(self, situation: Situation) -> Wait | End:
        if situation.progress.made:
            return End(Outcome.READY, None, "The rest of the configuration is written, and all serves.")
        return End(Outcome.UNCHANGED, None, "The cluster has this configuration already.")

    def summary(self, request: Request, steps: Sequence[Step]) -> str:
        how = "" if steps[0].relocations else ", which disturbs nothing"
        return f"Would write the rest of the configuration{how}."

    def trouble(self, context: StepContext) -> Verdict:
        return blockers.of_cluster(context.now)

    def _after(self, snapshot: Snapshot) -> Settled | None:
        if (state := snapshot.known_cib.state) not in self._played:
            self._played.clear()
            self._played[state] = self.rewrite.played(self.scheduler, snapshot)
        return self._played[state]

    def _refusal(self, situation: Situation) -> End | None:
        before, request = situation.snapshot, situation.request
        if (after := self._after(before)) is None:
            return refused(
                Reason.MISSING_TOOL, "Without crm_simulate, nothing tells what the file would disturb."
            )
        lessened = _lessened(before, after.snapshot)
        if unmeant := [each.id for each in lessened if not self._is_meant(each, after.snapshot)]:
            end = refused(
                Reason.WOULD_NOT_RETURN, f"With this file, Pacemaker would leave {', '.join(unmeant)} down."
            )
            return causes.explained(end, causes.why_stopped(self.scheduler, after.snapshot, unmeant[0]))
        if lessened and not request.options.overrides(Reason.WOULD_STOP):
            return _would_stop([resource.id for resource in lessened])
        put_off = self._put_off(before, after.snapshot)
        for resource in before.resources.values():
            now = transition.hosts(after.actions, resource.id, "stop") & set(resource.hosts)
            hosts = now | {host for name, host in put_off if name == resource.id}
            when = "at once" if hosts == now else "at once when Pacemaker manages it again"
            is_over_budget = len(hosts) > request.options_for(resource.id).max_unavailable
            if is_over_budget and resource not in lessened and not request.options.allow_collateral:
                return refused(
                    Reason.CANNOT_ABSORB,
                    f"This file would restart {resource.id} on {', '.join(sorted(hosts))} {when}. "
                    "A change to its members, its template or what it depends on cannot be rolled.",
                    "Leave that change out, and make it in a maintenance window.",
                )
        return None

    def _put_off(self, before: Snapshot, after: Snapshot) -> set[tuple[str, str]]:
        """Return each unmanaged resource and host that the file would restart once it is managed again."""
        names = [r.id for r in after.among(before.resources) if r.unmanaged_by]
        if not names:
            return set()

        def stops(change: Change) -> set[tuple[str, str]]:
            placement.manage_all(root := change.applied_to(before.known_cib.root))
            planned = impact.actions(self.scheduler, before, root)
            restarts = (impact.restarts(before, n, planned, impact.protected(before, n)) for n in names)
            return {(a.resource, a.host) for each in restarts for a in each if a.operation == "stop"}

        return stops(self.rewrite.change(before)) - stops(Change())

    def _is_meant(self, earlier: Resource, after: Snapshot) -> bool:
        """Whether it is deleted or disabled, or the file asks for fewer replicas."""
        if earlier.id not in after.known_cib.resources.keys() & after.resources.keys():
            return True
        later = after.resources[earlier.id]
        has_disabled_member = any(blocker.reason is Reason.DISABLED for blocker in later.blockers)
        return (
            later.state == "ready"
            or has_disabled_member
            or causes.is_off_by_design(self.scheduler, after, later)
        )


@dataclass(frozen=True)
class _StopDeleted(Stage):
    """What is deleted stops first, in the order of its constraints. As an orphan it would have none."""

    names: tuple[str, ...]
    phase = Phase.STOP

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return [Edit(ids.DOWN, name, ()) for name in self.names if name in context.now.known_cib.resources]

    def announcement(self, context: StepContext) -> str | None:
        return f"stopping {', '.join(self.names)}"

    def verdict(self, context: StepContext) -> Verdict:
        """The budget is judged again here, since the next stage may leave a service with no primary."""
        if not self.names:
            return None
        running = (Wait(f"stopping {each.id}") for each in context.now.among(self.names) if each.hosts)
        return _failure(context, self.names) or next(running, None) or guards.late_objection(context)

    def questions(self, context: StepContext) -> Sequence[Question]:
        return about_failbacks(context)


@dataclass(frozen=True)
class _Write(Stage):
    """Done when Pacemaker has done all that the new configuration calls for."""

    rewrite: Rewrite
    arriving: tuple[str, ...]  # the resources that are new, or get more replicas
    phase = Phase.START
    lets_fail_back = True

    def change(self, context: StepContext, expiry: str) -> Change:
        is_possible = _conflict(self.rewrite, context.now) is None
        return (self.rewrite.change(context.now) if is_possible else None) or super().change(context, expiry)

    def objection(self, context: StepContext) -> Verdict:
        return _conflict(self.rewrite, context.now)

    def announcement(self, context: StepContext) -> str | None:
        return "writing"

    def verdict(self, context: StepContext) -> Verdict:
        names = {*self.arriving, *context.step.disturbed}
        busy = {a.resource for a in context.planned()}.union(
            filter(context.now.in_flight, context.now.resources)
        )
        if verdict := self.objection(context) or _failure(context, sorted(names)):
            return verdict
        late = (r.id for r in context.now.among(self.arriving) if not r.serving)
        waiting = next((Wait(f"waiting for {name}") for name in (*sorted(busy), *late)), None)
        return waiting or losses.not_back(context, context.step.disturbed)

    def undo(self, context: StepContext) -> Step | None:
        back = _Write(Rewrite(self.rewrite.new, self.rewrite.old), ())
        taken = context.step.taken
        return Step(
            Mechanism.UNDO,
            (back,),
            (),
            context.step.hosts,
            taken=taken,
            undoes=(Undone(PutBack.CONFIGURATION, None),),
        )


class _Verify(_Write):
    """What has started, moved or become the primary passes its checks."""

    lets_fail_back = False

    def questions(self, context: StepContext) -> Sequence[Question]:
        names = sorted({*self.arriving, *context.step.disturbed}.difference(context.step.retired))
        resources = (r for r in context.now.among(names) if is_service(context.now, r))
        return [Question(Topic.VERIFY, resource.id, resource.hosts) for resource in resources]


def _lessened(before: Snapshot, after: Snapshot) -> list[Resource]:
    """Return the services that serve less afterwards, have lost a member, or are gone."""

    def running(snapshot: Snapshot) -> set[str]:
        return {
            part.name for resource in snapshot.resources.values() for part in resource.parts if part.nodes
        }

    stopped, worse = running(before) - running(after), losses.worse_off(after, before)
    return [
        resource
        for resource in before.resources.values()
        if is_service(before, resource)
        and (resource.id in worse or not stopped.isdisjoint(part.name for part in resource.parts))
    ]


def _would_stop(names: Sequence[str]) -> End:
    return refused(
        Reason.WOULD_STOP,
        f"This file stops {', '.join(names)}, or a part of it.",
        overridable(Reason.WOULD_STOP, "accept that"),
    )


def _conflict(rewrite: Rewrite, snapshot: Snapshot) -> End | None:
    try:
        rewrite.change(snapshot)
    except merging.Conflict as conflict:
        return edited.in_conflict(conflict)
    return None


def _failure(context: StepContext, names: Sequence[str]) -> End | None:
    for resource in context.now.among(names):
        earlier = context.before.resources.get(resource.id, replace(resource, failures=()))
        for failure in resource.failures_since(earlier):
            return wait.ending_of(resource, context.now.guests.get(failure.node) or failure.node, failure)
    return None
