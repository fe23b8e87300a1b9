"""Puts an ending into words: the cause, what the run did about it, how things stand, and what to type."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...model.standing import Standing
from ...model.verdicts import Advice, Confinement, End, PutBack, sentences

_IS_BACK = "The old definition is back."


def of(end: End, options: Mapping[str, str], state: Sequence[str] = ()) -> str:
    """Return the message. `options` are those that the command has, each as its user gives it."""
    advice = (_advice(each, options) for each in end.advice)
    return sentences(*_account(end), *state, *advice)


def of_standing(standing: Standing) -> Iterator[str]:
    """Yield the sentences that say where a resource serves, and where it does not."""
    name = standing.resource
    if standing.is_held:
        yield f"{name} is unmanaged for the moment, so Pacemaker may not show what runs."
        return
    if standing.serving:
        yield f"{name} serves on {_listed(standing.serving)}."
    elif not (standing.doubted or standing.stopping or standing.busy):
        yield f"{name} serves nowhere."
    if standing.serving and standing.lacks_primary:
        yield "It has no primary."
    if standing.doubted:
        yield f"{name} was not seen to serve on {_listed(standing.doubted)}, though Pacemaker shows it there."
    if standing.stopping:
        yield f"Pacemaker is stopping {name} on {_listed(standing.stopping)}."
    if standing.busy:
        yield f"Pacemaker is at work on {name} on {_listed(standing.busy)}."
    if standing.failed:
        yield f"It is down on {_listed(standing.failed)}."
    if standing.stopped:
        yield (
            "One replica is stopped."
            if standing.stopped == 1
            else f"{standing.stopped} replicas are stopped."
        )


def _account(end: End) -> Iterator[str]:
    yield end.message
    if end.changed:
        yield f"Changed: {_listed(end.changed)}."
    if end.log:
        yield f"Its log ends: {' / '.join(end.log)}"
    if end.unrecorded:
        yield f"That could not be recorded, so later runs will count it as serving. {end.unrecorded}"
    if end.confinement:
        yield from _of_confinement(end.confinement)
    yield from _of_way_back(end)


def _of_confinement(confinement: Confinement) -> Iterator[str]:
    name, first, nodes = confinement.resource, confinement.nodes[0], " and ".join(confinement.nodes)
    yield f'Since the agent answered "not configured" on {first}, Pacemaker stopped {name} on every node.'
    if confinement.has_worked:
        yield f"This run cleaned that up, and left a fail count that bars it from {nodes}."
    else:
        yield f"This run could not confine that to {nodes}."


def _of_way_back(end: End) -> Iterator[str]:
    def named(kind: PutBack) -> list[str]:
        return [each.resource or each.node or "" for each in end.undone if each.kind is kind]

    for node in named(PutBack.ONLINE):
        yield f"This run ended the standby of {node}."
    if moved := [*(f"the primary of {name}" for name in named(PutBack.PRIMARY)), *named(PutBack.MOVE)]:
        home = next(each.node for each in end.undone if each.node)
        yield f"This run moved {_listed(moved)} back to {home}."
    if named(PutBack.CONFIGURATION):
        yield "This run took that part of the file back."
    for node in named(PutBack.STANDBY):
        yield f"This run put {node} back in standby, so that no service moves there."
    failure = sentences(*_account(end.way_back_failure)) if end.way_back_failure else ""
    if named(PutBack.DEFINITION):
        yield f"The old definition is back, but restarting on it failed: {failure}" if failure else _IS_BACK
    elif failure:
        yield f"The way back failed too: {failure}"
    if end.left_on_new:
        yield f"The new definition still runs on {_listed(end.left_on_new)}."


def _advice(advice: Advice, options: Mapping[str, str]) -> str:
    """Return the advice as a sentence, or nothing if it needs an option that this command lacks."""
    if isinstance(advice, str):
        return advice
    if advice.option not in options:
        return ""
    return f"To {advice.purpose}, use {options[advice.option].format(advice.value).strip()}."


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names)
