"""What the end of a standby does to the services that run elsewhere, and how the operator can prevent it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from functools import partial

from ...formats import Element, ids, values
from ...model import edits
from ...model.edits import Edit
from ...model.snapshot import Resource, Snapshot
from ...simulate import transition
from ...simulate.cib_copy import Settled
from ...simulate.transition import Action
from ..failover import causes
from ..failover.restrictions import Kind, Restriction
from ..restart import moves
from .outlook import Outlook, bring_back

_BY_MOVE_COMMAND = "cli-prefer-"  # how the id begins of what crm_resource --move leaves
_STICKINESS = "100"
ORDER_ADVICE = (
    "What is ordered after a clone restarts when an instance of that clone starts. To prevent it, set "
    "interleave=true on a dependent clone, or make the order optional."
)


def moved(before: Snapshot, after: Snapshot) -> list[str]:
    """Return the resources whose only instance, or whose primary, has changed places."""
    return [
        resource.id
        for resource in before.resources.values()
        if resource.id in after.resources and not resource.is_fencing and resource.id not in before.nodes
        if place(resource) and place(after.resources[resource.id]) not in (set(), place(resource))
    ]


def with_stopped_replicas(before: Snapshot, settled: Settled) -> list[Resource]:
    """Return the resources with several replicas, of which Pacemaker stops one on the way to `settled`."""
    return [
        resource
        for resource in before.resources.values()
        if not resource.single and transition.hosts(settled.actions, resource.id, "stop")
    ]


def holds(drained: Snapshot, outlook: Outlook) -> tuple[Edit, ...]:
    """Return the edits that keep everything where it is while the node's own replicas start.

    There are none if nothing would move, or if something would restart under them, or when they are lifted.
    """
    returned = outlook.returned(drained)
    if returned is None:
        return ()
    # A clone's running instance may go to the returning node, and a new one start where it was.
    restless = with_stopped_replicas(drained, returned)
    if not restless and not moved(drained, returned.snapshot):
        return ()
    bans = bans_from(drained, outlook.node)
    pins = [Edit(ids.PIN, r.id, (host,), prefers=True) for r in restless for host in r.hosts]
    for attempt in dict.fromkeys(((*bans, *pins), bans)):
        held = outlook.returned(drained, attempt)
        if held is None or any(a.operation in ("stop", "demote") for a in _on_services(drained, held)):
            continue
        released = outlook.released(held.snapshot)
        if released and all(drained.resources[name].single for name in _restarts(drained, released)):
            return attempt
    return ()


def restarted(drained: Snapshot, outlook: Outlook) -> list[str]:
    """Return the services that undraining the node restarts where they are, and that no hold can spare.

    A single instance that restarts in the wake of a move is a part of that move's interruption.
    """
    returned = outlook.returned(drained)
    if returned is None or holds(drained, outlook):
        return []
    names = _restarts(drained, returned)
    has_moves = bool(moved(drained, returned.snapshot))
    return [name for name in names if not (has_moves and drained.resources[name].single)]


def described(snapshot: Snapshot, names: Sequence[str]) -> str:
    """Return these as the object of "moves"."""
    return ", ".join(name if snapshot.resources[name].single else f"the primary of {name}" for name in names)


def notes(drained: Snapshot, outlook: Outlook) -> list[str]:
    """Return what undraining the node will do to a cluster in which it is drained."""
    returned = outlook.returned(drained)
    if returned is None:
        return []
    when, found = f"When {outlook.node} is undrained, Pacemaker", []
    if names := moved(drained, returned.snapshot):
        is_live = all(transition.hosts(returned.actions, name, "migrate_to") for name in names)
        how = "by live migration" if is_live else "and clients will see a second interruption"
        found.append(
            f"{when} moves {described(drained, names)} back, {how}. {_remedy(drained, outlook, names)}"
        )
    if names := restarted(drained, outlook):
        found.append(
            f"{when} restarts {', '.join(names)} on the other nodes. {ORDER_ADVICE} "
            f"To accept it, run: pcmk-restart undrain {outlook.node} --allow-collateral"
        )
    return found


def bans_from(snapshot: Snapshot, node: str) -> tuple[Edit, ...]:
    """Return the edits that keep every primary and every single instance off the node, as a standby does."""
    elsewhere = tuple(host.name for host in snapshot.hosts if host.name != node)
    found = []
    for resource in snapshot.resources.values():
        if resource.has_primary and resource.primaries:
            found.append(moves.switchover(resource, [node]))
        elif moves.is_movable(snapshot, resource):
            found.append(Edit(ids.PIN, resource.id, elsewhere))
    return tuple(found)


def _restarts(drained: Snapshot, settled: Settled) -> list[str]:
    """Return the services that stop and start again on the same node, or stop on several at once."""
    actions = _on_services(drained, settled)
    effects = transition.effects(settled.transitions)
    in_place = {effect.resource for effect in effects if effect.effect == "restart"}
    names = dict.fromkeys(action.resource for action in actions)
    return [name for name in names if name in in_place or len(transition.hosts(actions, name, "stop")) > 1]


def _on_services(drained: Snapshot, settled: Settled) -> list[Action]:
    """Return the actions on what serves clients now."""
    services = {r.id for r in drained.resources.values() if r.serving and not r.is_fencing}
    return [action for action in settled.actions if action.resource in services]


def place(resource: Resource) -> set[str | None]:
    """Return where the resource's clients go, if that is one place among several."""
    if resource.single:
        return {replica.host for replica in resource.replicas if replica.ready}
    return {replica.host for replica in resource.primaries} if resource.has_primary else set()


def _remedy(drained: Snapshot, outlook: Outlook, names: list[str]) -> str:
    """Return the cause of the move back and its remedy, which the scheduler has confirmed."""
    cib = drained.known_cib

    def situation(lifted: causes.Lifted) -> Element:
        root = causes.copy_without(cib.root, lifted)
        bring_back(root, drained, outlook.node)
        return root

    trials = causes.Trials(outlook.scheduler, drained, situation)

    def is_enough(lifted: causes.Lifted) -> bool:
        result = trials.result(lifted)
        return result is not None and set(names).isdisjoint(moved(drained, result))

    candidates = [*_preferences(drained, outlook.node, names), _low_stickiness(names)]
    if not is_enough(frozenset(candidates)):
        see = shlex.join(["crm_resource", "--constraints", "--resource", names[0]])
        return f"Constraints or the agent's scores draw it there. See: {see}"
    blamed = causes.to_blame(candidates, is_enough)
    return " ".join([f"That is because {causes.describe(blamed)}.", *(cause.remedy for cause in blamed)])


def _preferences(snapshot: Snapshot, node: str, names: list[str]) -> list[Restriction]:
    """Return the operator's location constraints that may draw these resources to the node."""
    linked = {other for name in names for other in snapshot.linked(name)}
    found = []
    for location in snapshot.known_cib.root.iterfind("configuration/constraints/rsc_location"):
        name, resource = location.get("id", ""), location.get("rsc", "")
        draws = any(values.score(score) > 0 for score in location.xpath("@score | rule/@score"))
        is_related = snapshot.owners.get(resource) in linked and location.get("node") in (node, None)
        if draws and is_related and not ids.is_ours(name):
            fact = f"the constraint {name} prefers {node} for {resource}"
            found.append(
                Restriction(Kind.LOCATION, fact, _how_to_end(name, resource), lift=partial(_disarm, name))
            )
    return found


def _how_to_end(constraint: str, resource: str) -> str:
    if constraint.startswith(_BY_MOVE_COMMAND):
        return f"To prevent it, first: {shlex.join(['crm_resource', '--clear', '--resource', resource])}"
    return f"To prevent it, give {resource} a resource-stickiness above the score of {constraint}."


def _disarm(constraint: str, root: Element) -> None:
    """Take the score from a preference. In an opt-in cluster the constraint itself is still needed."""
    for scored in root.xpath("configuration/constraints/*[@id=$id]//self::*[@score]", id=constraint):
        scored.set("score", "0")


def _low_stickiness(names: list[str]) -> Restriction:
    def lift(root: Element) -> None:
        for resource in root.iterfind("configuration/resources/*"):
            if (name := resource.get("id", "")) in names:
                holder = edits.child(resource, "meta_attributes", ids.of("sticky", name), score="INFINITY")
                edits.child(
                    holder,
                    "nvpair",
                    ids.of("stickiness", name),
                    name="resource-stickiness",
                    value=_STICKINESS,
                )

    setting = ["--meta", "--set-parameter", "resource-stickiness", "--parameter-value", _STICKINESS]
    command = shlex.join(["crm_resource", "--resource", names[0], *setting])
    lead = "To prevent it, first" if len(names) == 1 else "To prevent it, first do this for each"
    fact = f"the resource-stickiness of {', '.join(names)} is too low"
    return Restriction(Kind.LOCATION, fact, f"{lead}: {command}", lift=lift)
