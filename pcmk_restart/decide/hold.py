"""The hold: a resource and its dependents stay unmanaged while Pacemaker is made to accept a new definition.

It is undated. If it lapsed before the definition was absorbed, every replica would restart at once.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from ..formats import definition, ids, packing
from ..model import edits
from ..model.edits import Call, Change, child
from ..model.records import Rollover
from ..model.snapshot import Snapshot, started_since_probe
from ..model.verdicts import End, failed
from ..reasons import Reason
from ..simulate import transition
from ..simulate.transition import Action, Actions
from . import definition_change

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_PREVIOUS = f"{ids.PREFIX}previous"


def begin(snapshot: Snapshot, name: str, *, for_init: bool) -> Change:
    """An init command may change anything, so for one the hold also keeps the resource as it was."""
    cib = snapshot.cib
    assert cib
    held = (
        each
        for top in (name, *snapshot.dependents(name))
        if top in cib.resources
        for each in cib.resources[top].walk()
    )
    # A child follows its parent, unless it has a setting of its own.
    pairs = {
        e.id: {"is-managed": ids.OUR_FALSE}
        for e in held
        if e.id in cib.resources or e.meta.get("is-managed", ("", ""))[1] == e.id
    }
    put = []
    if for_init:
        pairs[name][_PREVIOUS] = packing.pack(definition.dump(cib.element(name)))
        # Under is-managed=false alone, a monitor would at once run with the new parameters.
        for each in (each for each in cib.resources[name].walk() if each.tag == "primitive"):
            pairs.setdefault(each.id, {})["maintenance"] = ids.OUR_TRUE
        # The containers beyond a lower `replicas` would be killed under their service.
        put.append(edits.record(ids.of(ids.HOLD, name), ids.OUR_FALSE, "stop-orphan-resources"))
    for target, values in pairs.items():
        own = ids.of(ids.HOLD, name, target)
        holder = child(edits.path_to(cib.element(target)), "meta_attributes", own, score="INFINITY")
        for number, (key, value) in enumerate(values.items()):
            child(holder, "nvpair", f"{own}-value{number or ''}", name=key, value=value)
        put.append(holder.getroottree().getroot())
    return Change(put=tuple(put))


def lift(name: str) -> Change:
    return Change(remove=edits.lifted([ids.of(ids.HOLD, name)]))


def previous(snapshot: Snapshot, name: str) -> Element | None:
    """The whole resource as it was before an init command."""
    pairs = (
        snapshot.cib.element(name).xpath("meta_attributes/nvpair[@name=$name]", name=_PREVIOUS)
        if snapshot.cib
        else ()
    )
    return next((definition.load(packing.unpack(pair.get("value"))) for pair in pairs), None)


def victims(snapshot: Snapshot, name: str, actions: Actions, spare: Collection[str]) -> list[Action]:
    """Of what lifting it would lead to, the restarts of healthy replicas, outermost first."""
    replicas = [r for r in snapshot.resources[name].replicas if r.host and r.ready and r.host not in spare]
    own = [
        action
        for action in actions
        if action.resource == name and any(r.host == action.host for r in replicas)
    ]
    starts = {(action.unit, action.node) for action in own if action.operation == "start"}
    reloads = [a for a in own if a.operation == "reload" and a.unit not in snapshot.guests]  # else a no-op
    restarts = [a for a in own if a in reloads or (a.operation == "stop" and (a.unit, a.node) in starts)]
    # Even if only the service inside has changed: a container's probe is what marks a replica as outdated.
    containers = [
        Action(name, "stop", r.host or "", r.container, r.host or "")
        for r in replicas
        if r.container and r.host in transition.hosts(restarts, name) and started_since_probe(snapshot.cib, r)
    ]
    return [action for action in restarts if action.is_container] or containers or restarts


def probe(snapshot: Snapshot, action: Action) -> Call:
    """Without its number, the service inside a bundle is refreshed only in the first guest."""
    number = f":{action.node.rpartition('-')[2]}" if action.node in snapshot.guests else ""
    return Call("refresh", action.node, action.unit + number)


def with_running(snapshot: Snapshot, name: str) -> Rollover:
    """After a probe Pacemaker cannot tell that a replica is outdated. This record can.

    It has them all: a node that leaves under the hold keeps its container, and is probed when it returns.
    """
    record, resource = snapshot.rollover(name), snapshot.resources[name]
    running = {
        **{node.name: record.before for node in resource.absent},
        **record.running,
    }
    for replica in resource.replicas:
        if replica.host and (replica.host not in running or started_since_probe(snapshot.cib, replica)):
            running[replica.host] = record.before
    return replace(record, running=running)


def unprobed(snapshot: Snapshot, name: str) -> list[Call]:
    """A new definition makes Pacemaker reschedule each container's monitor. If that lands just after our
    refresh, the container counts as known, and is never probed."""
    replicas = (r for r in snapshot.resources[name].replicas if r.container and r.host and r.ready)
    return [
        Call("refresh", r.host or "", r.units[0])
        for r in replicas
        if r.host not in snapshot.history(r.units[0])
    ]


def blinded(snapshot: Snapshot, name: str) -> End | None:
    """While the operator has it unmanaged too, the scheduler does not show what a change would restart."""
    record = snapshot.rollover(name)
    if record.target or record.before != definition.digest(definition_change.current(snapshot, name)):
        for each in snapshot.resources[name].blockers:
            if each.reason in (Reason.UNMANAGED, Reason.MAINTENANCE):
                return failed(each.reason, each.message.rstrip(".") + ".")
    return None
