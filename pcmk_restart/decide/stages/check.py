"""The checks before a step, and the operator's hook."""

from __future__ import annotations

from collections.abc import Sequence

from ...formats import ids
from ..restart import moves
from ..step import Phase, Question, Stage, StepContext, Topic


class TestConfig(Stage):
    phase = Phase.TEST

    def questions(self, context: StepContext) -> Sequence[Question]:
        return [Question(Topic.CONFIG, name, hosts) for name, hosts in disturbed_places(context).items()]


class Check(Stage):
    phase = Phase.CHECK

    def questions(self, context: StepContext) -> Sequence[Question]:
        places = disturbed_places(context)
        evidence = [*context.about_taken(Topic.PEERS), *_about_targets(context), *about_candidates(context)]
        hooks = [
            Question(Topic.BEFORE_HOOK, name, (host,))
            for name, hosts in places.items()
            if context.request.options_for(name).before_each
            for host in hosts
        ]
        # A hook may take minutes, so the evidence is asked for before it and again after it.
        evidence_again = [question._replace(again=True) for question in evidence] if hooks else []
        return [
            *evidence,
            *hooks,
            *(Question(Topic.RECORD, name, hosts) for name, hosts in places.items()),
            *evidence_again,
        ]


def disturbed_places(context: StepContext) -> dict[str, tuple[str, ...]]:
    """Return the hosts on which the step disturbs each resource, the one that was named first."""
    step, places = context.step, {}
    if step.replicas:
        places[context.request.resource] = step.hosts
    for name, hosts in step.taken.items():
        resource = context.before.resources.get(name)
        if hosts and resource and not resource.is_fencing:
            places.setdefault(name, tuple(sorted(hosts)))
    for name in step.switched:
        places.setdefault(name, step.hosts)
    return places


def about_candidates(context: StepContext) -> list[Question]:
    switchovers = (edit for edit in context.step.moves if edit.kind == ids.DEMOTE)
    return [Question(Topic.CANDIDATE, edit.target, edit.nodes) for edit in switchovers]


def _about_targets(context: StepContext) -> list[Question]:
    targets = moves.targets(context.before, context.step)
    return [Question(Topic.TARGET, leader, hosts) for leader, hosts in targets.items()]
