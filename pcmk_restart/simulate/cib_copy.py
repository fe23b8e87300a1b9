"""A copy of the cluster, played forward by Pacemaker's scheduler. We add only what the agents would do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..agents import attributes
from ..cib import SCORE
from ..formats import ids, values
from ..formats.crm_mon import Failure, base_name
from ..model import edits
from ..model.snapshot import Resource, Snapshot
from . import transition
from .transition import Actions

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_MOST_TRANSITIONS = 6
_PENDING = "status//lrm_rsc_op[@op-status='-1']"


class Scheduler(Protocol):
    def play(self, root: Element) -> tuple[Element, Element] | None:
        """The next transition's graph, and the CIB after it. None where there is no scheduler to ask."""

    def snapshot_of(self, root: Element) -> Snapshot: ...


class Settled(NamedTuple):
    snapshot: Snapshot
    transitions: tuple[Actions, ...]

    @property
    def actions(self) -> Actions:
        return tuple(action for each in self.transitions for action in each)


def settle(scheduler: Scheduler, root: Element, last: Snapshot, first: Snapshot) -> Settled | None:
    """Play until nothing is left to do. `last` is the look before `root`, `first` that before the step."""
    transitions: list[Actions] = []
    given = root
    while len(transitions) < _MOST_TRANSITIONS:
        if not (played := scheduler.play(root)):
            return None
        graph, root = played
        if not (
            actions := transition.parse(graph, last, [action for each in transitions for action in each])
        ):
            break
        transitions.append(actions)
        touched = [last.resources[name] for name in {a.resource for a in actions} if name in last.resources]
        promotable = [each for each in touched if each.promoted_max]
        for each in promotable:
            _score(root, actions, each, first.resources.get(each.id, each))
        is_alone = len(touched) == 1 and len(last.linked(touched[0].id)) == 1
        if not _feed(root, actions, first) and is_alone and not promotable:
            break  # nothing else can follow, so spare the scheduler
    is_same = not transitions and last.cib is not None and given is last.cib.root
    return Settled(last if is_same else scheduler.snapshot_of(root), tuple(transitions))


def has_pending(root: Element) -> bool:
    return root.find(_PENDING) is not None


def finish_pending(root: Element) -> None:
    """The scheduler leaves an action that is under way as it is. Let it succeed."""
    for entry in root.iterfind(_PENDING):
        _succeed(entry, 999999)


def finish_outlived(root: Element) -> None:
    """A partition can lose a result for good. The action is over if a later transition has acted there."""
    for entry in root.iterfind(_PENDING):
        number, dc = _transition(entry)
        done = (each for each in entry.xpath("../lrm_rsc_op[@op-status='0']") if _transition(each)[1] == dc)
        if calls := [values.integer(each.get("call-id")) for each in done if _transition(each)[0] > number]:
            _succeed(entry, min(calls) - 1)


def _transition(entry: Element) -> tuple[int, str]:
    """Its number, and the DC that counts it."""
    _, number, _, dc, *_ = f"{entry.get('transition-key', '')}:::".split(":")
    return values.integer(number), dc


def _succeed(entry: Element, call: int) -> None:
    key = entry.get("transition-key", "::0:")
    code = [*key.split(":"), "0", "0"][2]
    entry.attrib.update(
        {"op-status": "0", "rc-code": code, "call-id": str(call), "transition-magic": f"0:{code};{key}"}
    )


def forget(root: Element, failures: Iterable[Failure]) -> None:
    """What a cleanup does: it erases the fail count and the history."""
    doomed = {(each.node, base_name(each.resource)) for each in failures}
    for state in root.iterfind("status/node_state") if doomed else ():
        for each in list(state.iter("lrm_resource", "nvpair")):
            name = each.get("name", "").partition("#")[0].replace("fail-count-", "", 1) or each.get("id", "")
            parent = each.getparent()
            if (state.get("uname"), base_name(name)) in doomed and parent is not None:
                parent.remove(each)


def state_of(root: Element, node: str, *, remote: bool = False) -> Element:
    for state in root.iterfind("status/node_state"):
        if state.get("uname") == node:
            return state
    known = (
        each.get("id") for each in root.iterfind("configuration/nodes/node") if each.get("uname") == node
    )
    status = next(root.iterchildren("status"), None)
    state = edits.child(
        edits.child(root, "status") if status is None else status, "node_state", next(known, node), uname=node
    )
    state.attrib.update({"remote_node": "true"} if remote else {})
    return state


def transient(root: Element, node: str) -> dict[str, str]:
    pairs = root.xpath("status/node_state[@uname=$node]/transient_attributes/*/nvpair", node=node)
    return {pair.get("name", ""): pair.get("value", "") for pair in pairs}


def set_attributes(
    root: Element, node: str, wanted: Mapping[str, str | None], *, remote: bool = False
) -> None:
    """Transient ones. None deletes."""
    if not wanted:
        return
    state, kept = state_of(root, node, remote=remote), {**transient(root, node), **wanted}
    state[:] = [each for each in state if each.tag != "transient_attributes"]
    holder = edits.child(state, "transient_attributes", state.get("id"))
    pairs = edits.child(holder, "instance_attributes", f"status-{state.get('id')}")
    for name, value in kept.items():
        if value is not None:
            edits.child(pairs, "nvpair", ids.of("status", node, name), name=name, value=value)


def _feed(root: Element, actions: Actions, first: Snapshot) -> bool:
    """Attributes go with the stop of what feeds them, and return with its start."""
    assert first.cib
    fed = False
    for action in sorted(actions, key=lambda action: action.operation == "start"):
        name = base_name(action.unit)
        had = transient(first.cib.root, action.host) if action.operation in ("stop", "start") else {}
        owner = first.cib.resources.get(action.resource)
        for each in (each for each in owner.walk() if each.id == name) if had and owner else ():
            left = attributes.after_stop(name, each.agent, first.cib.parameters(name, action.host), had)
            set_attributes(
                root, action.host, left if action.operation == "stop" else {k: had[k] for k in left}
            )
            fed |= bool(left)
    return fed


def _score(root: Element, actions: Actions, resource: Resource, before: Resource) -> None:
    """Agents score the primary highest, and give a score to a replica that has started."""
    demoted, promoted, started = (
        transition.hosts(actions, resource.id, op) for op in ("demote", "promote", "start")
    )
    known = {
        each.host: each.score for each in (*before.replicas, *resource.replicas) if each.score is not None
    }
    scores: dict[str, int] = {}
    for old, new in zip(sorted(demoted - promoted), sorted(promoted - demoted)):
        if known.get(old, 0) > known.get(new, 0) > 0:
            scores |= {old: known[new], new: known[old]}
    # One that served without a score will not have one after a restart either.
    served = {replica.host for replica in before.replicas if replica.ready and before.has_primary}
    scores |= {host: 1 for host in started - served if host not in known or not before.has_primary}
    for host, node in {(a.host, a.node) for a in actions if a.resource == resource.id and a.host in scores}:
        others = {SCORE + name: "0" for name in resource.members[1:] if SCORE + name in transient(root, node)}
        set_attributes(
            root, node, {**others, SCORE + resource.members[0]: str(scores[host])}, remote=node != host
        )
        set_attributes(root, host, {SCORE + resource.members[0]: str(scores[host])})
