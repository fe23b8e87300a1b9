"""All our edits are lifted. The operator's preferences can then move things back, which is waited for."""

from __future__ import annotations

from collections.abc import Sequence

from ... import agents
from ...model.verdicts import Verdict, Wait
from ...simulate import transition
from ..safety import losses
from ..step import Phase, Question, Stage, StepContext, Topic, Watch
from .check import disturbed_places
from .move import about_new_primaries


class Release(Stage):
    phase = Phase.RELEASE
    lets_fail_back = True

    def verdict(self, context: StepContext) -> Verdict:
        named, now = context.request.named, context.now
        ours = {*named, *context.step.disturbed}
        for resource in now.among(sorted(ours.union(*map(now.dependents, named)))):
            is_busy = any(replica.busy for replica in resource.replicas)
            is_moving = is_busy or transition.hosts(context.planned(), resource.id)
            if is_moving and (resource.id in ours or not resource.edited):  # else another run is at it
                return Wait(f"waiting for {resource.id} to settle")
        if context.request.resource_in(now) and _has_lost_its_primary(context):
            return Wait("waiting for a replica to be promoted", idle=True)
        return losses.not_back(context, ours.difference(named))

    def questions(self, context: StepContext) -> Sequence[Question]:
        places = _places_to_put_back(context).items()
        hooks = (Question(Topic.AFTER_HOOK, name, (host,)) for name, hosts in places for host in hosts)
        return [*about_new_primaries(context), *_about_followers(context), *hooks]

    def hopeless(self, context: StepContext, waiting: Wait) -> Verdict:
        return losses.stranded(context) or super().hopeless(context, waiting)


def _about_followers(context: StepContext) -> list[Question]:
    """Return the questions whether the replicas on other hosts follow each new primary."""
    questions = []
    for resource in context.now.among(context.step.switched):
        followers = (r for r in resource.replicas if r.ready and r not in resource.primaries)
        hosts = tuple(r.host for r in followers if r.host and r.host not in context.step.hosts)
        if hosts and agents.for_resource(resource).runs:
            questions.append(Question(Topic.VERIFY, resource.id, hosts, watch=Watch.ROLE))
    return questions


def _has_lost_its_primary(context: StepContext) -> bool:
    return context.resource.has_primary and bool(context.earlier.primaries) and not context.resource.primaries


def _places_to_put_back(context: StepContext) -> dict[str, tuple[str, ...]]:
    """Return where the hook before the step has run: ours, or that of a run that died."""
    step = context.step
    if step.vacated:  # they return with `undrain`
        return {}
    if step.has(Phase.CHECK):
        return disturbed_places(context)
    return {
        context.request.resource: tuple(host for host in step.hosts if host in context.progress.interrupted)
    }
