"""Whether a resource has come out of a step worse than it went in."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ... import wait
from ...model.progress import Mechanism
from ...model.snapshot import Resource, Snapshot
from ...model.verdicts import Advice, End, Verdict, Wait, failed, refused
from ...reasons import Reason
from ..step import StepContext


def is_worse(now: Resource, earlier: Resource, vacated: Collection[str] = ()) -> bool:
    """Whether it has fewer replicas or primaries. It may lose those on a vacated host, but not its last."""
    lost = sum(replica.ready and replica.host in vacated for replica in earlier.replicas)
    lost = lost if lost < earlier.serving or earlier.is_fencing else 0
    primaries = len(earlier.primaries) - (0 if earlier.has_primary else lost)
    return now.serving < earlier.serving - lost or len(now.primaries) < primaries


def worse_off(now: Snapshot, before: Snapshot, vacated: Collection[str] = ()) -> list[str]:
    both = (name for name in before.resources if name in now.resources)
    return [name for name in both if is_worse(now.resources[name], before.resources[name], vacated)]


def not_back(context: StepContext, names: Iterable[str]) -> Verdict:
    """Return the wait for, or the failure of, the first of these that serves less than before the step."""
    for name in sorted(set(names).difference(context.step.stays_down)):
        now, earlier = context.now.resources.get(name), context.before.resources.get(name)
        if not now or not earlier or not is_worse(now, earlier, context.step.vacated):
            continue
        if failure := wait.failed_action(context.now, context.before, name):
            return failure
        # What the operator has switched off is not awaited. A blocker on another host explains nothing.
        if not any(blocker.host in (None, *context.step.hosts) for blocker in now.blockers):
            return Wait(f"waiting for {name} to serve again", idle=True)
    return None


def lapsed(now: Snapshot, judged: Snapshot, names: Collection[str]) -> End | None:
    """Return a failure if one of these has lost a replica since a run was judged to have succeeded."""
    lost = {*names} & {*worse_off(now, judged)}
    if not lost:
        return None
    name = min(lost, key=lambda name: (now.resources[name].is_fencing, name))  # a service matters more
    message = f"The work was done, but then {name} lost a replica."
    return failed(Reason.REPLICA_LOST, message, f"See: pcmk-restart status {name}")


def stranded(context: StepContext, *advice: Advice) -> End | None:
    """Return a refusal if, in a dry run, something has stayed down or without a primary."""
    worse = worse_off(context.now, context.before, context.step.vacated)
    names = [name for name in worse if name not in context.step.stays_down]
    if not names:
        return None
    return refused(
        Reason.WOULD_NOT_RETURN,
        f"{doing(context)} would leave {', '.join(names)} down, or without a primary: Pacemaker would not "
        "bring it back.",
        f"See what confines it with `crm_resource --constraints --resource {names[0]}`.",
        *advice,
    )


def doing(context: StepContext) -> str:
    """Return the step as the subject of a sentence."""
    hosts, name = ", ".join(context.step.hosts), context.request.title
    if context.step.mechanism is Mechanism.PUSH:
        return "The new configuration"
    if context.step.is_for_node:
        return f"Draining {hosts}" if context.step.vacated else f"Undraining {hosts}"
    if context.step.mechanism is Mechanism.SWITCHOVER:
        return f"Moving the primary of {name} off {hosts}"
    return f"{'Reloading' if context.step.mechanism is Mechanism.RELOAD else 'Restarting'} {name} on {hosts}"
