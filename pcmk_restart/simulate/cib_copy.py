"""Plays a copy of the CIB forward with Pacemaker's scheduler, and adds only what the agents would do.

The functions that take a `root` and return nothing change it in place.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from ..agents import attributes
from ..cib import SCORE
from ..formats import Element, ids, values
from ..formats.crm_mon import Failure, base_name
from ..model import edits
from ..model.snapshot import Resource, Snapshot
from . import transition
from .probes import WithoutProbes
from .transition import Action, Actions

_MOST_TRANSITIONS = 6
_PENDING = "status//lrm_rsc_op[@op-status='-1']"
_LATEST_CALL = 999999  # Pacemaker orders a resource's history by call id.


class Scheduler(Protocol):
    def play(self, root: Element) -> tuple[Element, Element] | None:
        """Return the next transition's graph and the CIB after it, or None if there is no scheduler."""

    def snapshot_of(self, root: Element) -> Snapshot:
        """Return the cluster that this CIB describes."""

    def agent_defaults(self, agent: str) -> Mapping[str, str] | None:
        """Return the defaults of an agent's parameters, or None if its metadata cannot be read here."""


class Settled(NamedTuple):
    """A cluster in which Pacemaker has nothing left to do, and the transitions that led there."""

    snapshot: Snapshot
    transitions: tuple[Actions, ...]

    @property
    def actions(self) -> Actions:
        return transition.flatten(self.transitions)


class _TransitionKey(NamedTuple):
    """The parts of a history entry's transition-key, which reads ACTION:TRANSITION:EXPECTED_CODE:DC."""

    number: int
    expected_code: str
    dc: str

    @classmethod
    def of(cls, entry: Element) -> _TransitionKey:
        _, number, code, dc, *_ = f"{entry.get('transition-key', '')}:::".split(":")
        return cls(values.integer(number), code or "0", dc)


def settle(scheduler: Scheduler, draft: Element, last: Snapshot, first: Snapshot) -> Settled | None:
    """Play transitions until nothing is left to do. Return None if there is no scheduler to ask.

    `draft` is an edited copy of the CIB of `last`, and is used up. `first` is from before the whole step.
    """
    lighter = WithoutProbes(draft)
    if (played := _play_all(scheduler, draft, last, first)) is None:
        return None
    root, transitions = played
    lighter.restore(root)
    return Settled(scheduler.snapshot_of(root), transitions)


def settle_as_it_is(scheduler: Scheduler, snapshot: Snapshot) -> Settled | None:
    """The same for a cluster that is left alone. Its probes are played too."""
    root = own = snapshot.known_cib.root
    if has_pending(own):
        root = copy.deepcopy(own)
        finish_pending(root)
    if (played := _play_all(scheduler, root, snapshot, snapshot)) is None:
        return None
    after, transitions = played
    return Settled(snapshot if root is own and not transitions else scheduler.snapshot_of(after), transitions)


def _play_all(
    scheduler: Scheduler, root: Element, last: Snapshot, first: Snapshot
) -> tuple[Element, tuple[Actions, ...]] | None:
    transitions: list[Actions] = []
    while len(transitions) < _MOST_TRANSITIONS:
        played = scheduler.play(root)
        if played is None:
            return None
        graph, root = played
        actions = transition.parse(graph, last, transition.flatten(transitions))
        if not actions:
            break
        transitions.append(actions)
        agents_acted = _act_as_agents(scheduler, root, actions, last, first)
        if not agents_acted and _concerns_one_unlinked_resource(actions, last):
            break  # Nothing else can follow, so the scheduler need not confirm that.
    return root, tuple(transitions)


def has_pending(root: Element) -> bool:
    """Whether any action is under way."""
    return root.find(_PENDING) is not None


def finish_pending(root: Element) -> None:
    """Let every action that is under way succeed. The scheduler would leave it as it is."""
    for entry in root.iterfind(_PENDING):
        _succeed(entry, _LATEST_CALL)


def finish_outlived(root: Element) -> None:
    """End each pending action after which a later transition has acted on that resource and node.

    A partition can lose a result for good, and the action would then look pending for ever.
    """
    for entry in root.iterfind(_PENDING):
        pending = _TransitionKey.of(entry)
        later_calls = []
        for finished in entry.xpath("../lrm_rsc_op[@op-status='0']"):
            key = _TransitionKey.of(finished)
            if key.dc == pending.dc and key.number > pending.number:
                later_calls.append(values.integer(finished.get("call-id")))
        if later_calls:
            _succeed(entry, min(later_calls) - 1)


def _succeed(entry: Element, call: int) -> None:
    code = _TransitionKey.of(entry).expected_code
    entry.set("op-status", "0")
    entry.set("rc-code", code)
    entry.set("call-id", str(call))
    entry.set("transition-magic", f"0:{code};{entry.get('transition-key', '::0:')}")


def forget(root: Element, failures: Iterable[Failure]) -> None:
    """Erase the fail count and the history behind each failure, as a cleanup does."""
    cleaned = {(failure.node, base_name(failure.resource)) for failure in failures}
    if not cleaned:
        return
    for state in root.iterfind("status/node_state"):
        for element in list(state.iter("lrm_resource", "nvpair")):
            # A fail count is named fail-count-RESOURCE#OPERATION_INTERVAL. A history has the resource's id.
            counted = element.get("name", "").partition("#")[0].replace("fail-count-", "", 1)
            resource = base_name(counted or element.get("id", ""))
            parent = element.getparent()
            if (state.get("uname"), resource) in cleaned and parent is not None:
                parent.remove(element)


def state_of(root: Element, node: str, *, remote: bool = False) -> Element:
    """Return a node's <node_state>, which is added if there is none."""
    for state in root.iterfind("status/node_state"):
        if state.get("uname") == node:
            return state
    status = root.find("status")
    if status is None:
        status = edits.child(root, "status")
    node_ids = root.xpath("configuration/nodes/node[@uname=$node]/@id", node=node)
    state = edits.child(status, "node_state", str(node_ids[0]) if node_ids else node, uname=node)
    if remote:
        state.set("remote_node", "true")
    return state


def transient(root: Element, node: str) -> dict[str, str]:
    """Return a node's transient attributes."""
    pairs = root.xpath("status/node_state[@uname=$node]/transient_attributes/*/nvpair", node=node)
    return {pair.get("name", ""): pair.get("value", "") for pair in pairs}


def set_attributes(
    root: Element, node: str, wanted: Mapping[str, str | None], *, remote: bool = False
) -> None:
    """Set some of a node's transient attributes. The value None deletes one."""
    if not wanted:
        return
    state = state_of(root, node, remote=remote)
    merged = {**transient(root, node), **wanted}
    for old in state.findall("transient_attributes"):
        state.remove(old)
    holder = edits.child(state, "transient_attributes", state.get("id"))
    pairs = edits.child(holder, "instance_attributes", f"status-{state.get('id')}")
    for name, value in merged.items():
        if value is not None:
            edits.child(pairs, "nvpair", ids.of("status", node, name), name=name, value=value)


def _acted_on(actions: Actions, snapshot: Snapshot) -> list[Resource]:
    names = dict.fromkeys(action.resource for action in actions)
    return [snapshot.resources[name] for name in names if name in snapshot.resources]


def _concerns_one_unlinked_resource(actions: Actions, snapshot: Snapshot) -> bool:
    resources = _acted_on(actions, snapshot)
    return len(resources) == 1 and len(snapshot.linked(resources[0].id)) == 1


def _act_as_agents(
    scheduler: Scheduler, root: Element, actions: Actions, last: Snapshot, first: Snapshot
) -> bool:
    """Set the node attributes that the agents would after these actions. Return whether any may differ."""
    promotable = [resource for resource in _acted_on(actions, last) if resource.promoted_max]
    for resource in promotable:
        _set_promotion_scores(root, actions, resource, first.resources.get(resource.id, resource))
    has_changed = _set_agents_attributes(scheduler, root, actions, first)
    return has_changed or bool(promotable)


def _set_agents_attributes(scheduler: Scheduler, root: Element, actions: Actions, first: Snapshot) -> bool:
    """Have an attribute such as pingd go with its agent's stop, and return with its start.

    Return whether there was any such attribute.
    """
    stops = [action for action in actions if action.operation == "stop"]
    starts = [action for action in actions if action.operation == "start"]
    has_changed = False
    for action in (*stops, *starts):
        while_running = transient(first.known_cib.root, action.host)
        after_stop = _attributes_after_stop(scheduler, first, action, while_running)
        if action.operation == "stop":
            set_attributes(root, action.host, after_stop)
        else:
            set_attributes(root, action.host, {name: while_running[name] for name in after_stop})
        has_changed = has_changed or bool(after_stop)
    return has_changed


def _attributes_after_stop(
    scheduler: Scheduler, first: Snapshot, action: Action, while_running: Mapping[str, str]
) -> Mapping[str, str | None]:
    """Return the attributes that the action's primitive keeps on its host, as its stop leaves them."""
    owner = first.known_cib.resources.get(action.resource)
    if owner is None or not while_running:
        return {}
    name = base_name(action.unit)
    agent = next((part.agent for part in owner.walk() if part.id == name), None)
    if agent is None:
        return {}
    parameters = first.known_cib.parameters(name, action.host)
    kept = attributes.after_stop(name, agent, parameters, while_running)
    if unexplained := attributes.unexplained(first.known_cib, action.host, while_running):
        defaults = scheduler.agent_defaults(agent)
        if defaults is None:
            more = attributes.presumed(unexplained, first.known_cib, first.resources[owner.id], agent)
        else:
            more = attributes.by_default(unexplained, parameters, defaults)
        kept.update(dict.fromkeys(more))
    return kept


def _set_promotion_scores(root: Element, actions: Actions, resource: Resource, before: Resource) -> None:
    scores = _new_promotion_scores(actions, resource, before)
    own_actions = [action for action in actions if action.resource == resource.id]
    for host, node in {(action.host, action.node) for action in own_actions if action.host in scores}:
        score = {SCORE + resource.members[0]: str(scores[host])}
        # The scores of a group's members add up, so the first member gets the whole of it.
        present = transient(root, node)
        zeroed = {SCORE + member: "0" for member in resource.members[1:] if SCORE + member in present}
        set_attributes(root, node, {**zeroed, **score}, remote=node != host)
        set_attributes(root, host, score)


def _new_promotion_scores(actions: Actions, resource: Resource, before: Resource) -> dict[str, int]:
    """Return the scores that change, by host. Agents score the primary highest, and score what starts."""
    demoted = transition.hosts(actions, resource.id, "demote")
    promoted = transition.hosts(actions, resource.id, "promote")
    if not resource.primaries:  # an earlier stage has demoted it
        demoted |= {replica.host or "" for replica in before.primaries}
    replicas = (*before.replicas, *resource.replicas)
    known = {replica.host: replica.score for replica in replicas if replica.score is not None}
    scores: dict[str, int] = {}
    for old, new in zip(sorted(demoted - promoted), sorted(promoted - demoted)):
        if known.get(old, 0) > known.get(new, 0) > 0:
            scores[old] = known[new]
            scores[new] = known[old]
    # Beside a primary, a replica keeps its score. One that served without any gets none by a restart.
    unchanged: set[str | None] = set()
    if before.has_primary:
        unchanged = {*known, *(replica.host for replica in before.replicas if replica.ready)}
    for host in transition.hosts(actions, resource.id, "start") - unchanged:
        scores[host] = 1
    return scores
