"""A dated ban stops the step's replicas, and their failures are cleaned up while it holds."""

from __future__ import annotations

from collections.abc import Sequence

from ...formats import ids
from ...formats.crm_mon import Failure, base_name
from ...formats.values import PROMOTED
from ...model.edits import Edit
from ...model.snapshot import CHECK, Replica
from ...model.verdicts import Verdict, Wait, refused
from ...reasons import Reason
from .. import leftovers
from ..safety import guards
from ..step import Phase, Stage, StepContext
from .start import until_started


class Stop(Stage):
    phase = Phase.STOP

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return _with_ban(context)

    def cleaned(self, context: StepContext) -> Sequence[Failure]:
        """What is blocked stops only after a cleanup. In a bundle, the container's stop takes it down."""
        return () if context.earlier.is_bundle else failures_to_clean(context)

    def objection(self, context: StepContext) -> Verdict:
        return guards.late_objection(context)

    def announcement(self, context: StepContext) -> str | None:
        return _announcement(context)

    def verdict(self, context: StepContext) -> Verdict:
        # A lost node records no stop, and our ban must not keep its resource from starting elsewhere.
        lost = {node.name for node in context.now.hosts if node.state == "offline" and context.earlier.single}
        running = [replica for replica in context.step.replicas if replica.host and replica.host not in lost]
        # Just after the write, Pacemaker still shows the old replica as healthy. Only history counts.
        has_stopped = all(context.progress.has_restarted(context.request, replica) for replica in running)
        if has_stopped and not _has_yet_to_obey(context, running):
            return None
        roles = {replica.role for replica in context.resource.on(context.step.hosts)}
        return Wait("demoting" if roles & {PROMOTED, "Demoting"} else "stopping")

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        return refused(
            Reason.WOULD_NOT_STOP,
            f"Pacemaker would not stop {context.earlier.id} on {', '.join(context.step.hosts)}: something "
            "that depends on it is unmanaged or blocked.",
            "See: pcmk-restart status",
        )


class CleanUp(Stage):
    """Under the ban, since a start that races with a cleanup fails without running, and gives no reason."""

    phase = Phase.CLEAN_UP

    def edits(self, context: StepContext) -> Sequence[Edit]:
        return _with_ban(context)

    def ended_overrides(self, context: StepContext) -> Sequence[str]:
        """They go now: after the cleanup, nothing shows that the replica is stopped until it is probed."""
        return leftovers.idle_overrides(context.now, context.request.resource)

    def cleaned(self, context: StepContext) -> Sequence[Failure]:
        return failures_to_clean(context)

    def announcement(self, context: StepContext) -> str | None:
        return None if context.step.has(Phase.STOP) else _announcement(context)


def failures_to_clean(context: StepContext) -> list[Failure]:
    """Return the failures of the step's replicas that only a cleanup clears."""
    hosts = context.request.hosts

    def needs_cleanup(replica: Replica, failure: Failure) -> bool:
        if failure.resource == replica.guest:  # a connection fails on every host in turn
            return True
        if failure.operation == CHECK:  # Pacemaker knows nothing of it
            return False
        if failure.node == replica.guest:  # it goes when the guest stops
            return replica.host is None
        return not hosts or failure.node in hosts

    return [f for replica in context.step.replicas for f in replica.failures if needs_cleanup(replica, f)]


def _with_ban(context: StepContext) -> Sequence[Edit]:
    peers = tuple(host for host in context.earlier.hosts if host not in context.step.hosts)
    return *until_started(context), Edit(ids.DOWN, context.request.member or context.request.resource, peers)


def _has_yet_to_obey(context: StepContext, replicas: list[Replica]) -> bool:
    """Whether one runs under our ban. Pacemaker may have recovered it since the step began."""
    places = {(base_name(unit), r.host) for r in replicas for unit in context.request.units(r)}
    is_up = any((part.name, node) in places for part in context.resource.parts for node in part.nodes)
    return is_up and context.resource.edited


def _announcement(context: StepContext) -> str:
    step = context.step
    verb = "recovering" if any(replica.failures for replica in step.replicas) else "restarting"
    return f"{verb} by {step.mechanism.value}" + "".join(f"; will also {e}" for e in step.collateral)
