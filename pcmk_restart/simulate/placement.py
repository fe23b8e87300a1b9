"""How many replicas should run, where and in which role: what the scheduler says of a cluster made well."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ..cib import SCORE, Cib
from ..formats import ids, values
from ..formats.crm_mon import base_name
from ..model import edits
from ..model.snapshot import Replica, Resource, Snapshot
from . import cib_copy, transition

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_TROUBLES = ("standby", "shutdown", "terminate", "fail-count-", "last-failure-", "#health")
_SWITCHES = ("is-managed", "is-managed-default", "maintenance", "maintenance-mode", "stop-all-resources")
_PROPERTIES = {"stonith-enabled": "false", "enable-startup-probes": "false", "no-quorum-policy": "ignore"}


class Expected(NamedTuple):
    hosts: tuple[str, ...]  # one for each replica
    promoted: tuple[str, ...] | None  # None: not known


def as_it_is(snapshot: Snapshot) -> dict[str, Expected]:
    return {
        name: Expected(
            tuple(r.host or "" for r in each.replicas),
            tuple(r.host or "" for r in each.replicas if r.role == values.PROMOTED),
        )
        for name, each in snapshot.resources.items()
    }


def made_well(cib: Cib, snapshot: Snapshot) -> Element:
    """Every node is back, nothing has failed or is switched off, and every replica may be promoted."""
    root = edits.Change(remove=edits.lifted([ids.PREFIX])).applied_to(cib.root)
    root.set("have-quorum", "1")
    for pair in list(root.iter("nvpair")):
        name, value = pair.get("name", ""), pair.get("value")
        is_off = name == "target-role" and values.role(value) == values.STOPPED
        is_trouble = name.startswith(_TROUBLES) and not pair.xpath("ancestor::resources")
        if is_off or is_trouble or name in (*_SWITCHES, *_PROPERTIES, "fencing-enabled"):
            pair.set("name", f"was-{name}")
    for section in root.iterfind("configuration/crm_config"):
        holder = edits.child(section, "cluster_property_set", ids.of("well"))
        for name, value in _PROPERTIES.items():
            edits.child(holder, "nvpair", ids.of("well", name), name=name, value=value)
    sound = {
        (node, part.name)
        for each in snapshot.resources.values()
        for replica in _sound(each, snapshot)
        for part in each.parts
        for node in part.nodes
        if node in (replica.host, replica.guest) or part.id == replica.guest
    }
    for state in root.iterfind("status/node_state"):
        for history in state.iterfind("lrm/lrm_resources"):
            history[:] = [e for e in history if (state.get("uname"), base_name(e.get("id", ""))) in sound]
    scores = {
        SCORE + m: "1" for each in snapshot.resources.values() if each.promoted_max for m in each.members
    }
    # A node that is away has lost its transient attributes. It will get those that its peers agree on.
    present = [cib_copy.transient(cib.root, node.name) for node in snapshot.hosts if node.available]
    usual = dict(set.intersection(*(set(each.items()) for each in present))) if present else {}
    usual = {name: value for name, value in usual.items() if not name.startswith(_TROUBLES)}
    for node in snapshot.nodes.values():
        state, own = cib_copy.state_of(root, node.name, remote=node.remote), cib.attributes.get(node.name, {})
        state.attrib.pop("node_fenced", "")
        if not node.remote:
            state.attrib.update({"in_ccm": "true", "crmd": "online", "join": "member", "expected": "member"})
        lacking = {name: value for name, value in usual.items() if name not in own and not node.available}
        unscored = {name: value for name, value in scores.items() if values.score(own.get(name)) <= 0}
        cib_copy.set_attributes(root, node.name, {**lacking, **unscored}, remote=node.remote)
    return root


def read(graph: Element, snapshot: Snapshot) -> Mapping[str, Expected]:
    """From the transition that follows `made_well`."""
    planned: dict[tuple[str, str, str], Counter[str]] = {}
    for action in transition.parse(graph, snapshot):
        unit = "" if action.is_container else base_name(action.unit)
        planned.setdefault((action.resource, unit, action.operation), Counter())[action.host] += 1

    def after(name: str, unit: str, now: list[Replica], loses: str, gains: str) -> tuple[str, ...]:
        hosts = Counter(replica.host or "" for replica in now) - planned.get((name, unit, loses), Counter())
        for operation in (gains, "migrate_from") if gains == "start" else (gains,):
            hosts += planned.get((name, unit, operation), Counter())
        return tuple(hosts.elements())

    expected = {}
    for name, each in snapshot.resources.items():
        sound, first = list(_sound(each, snapshot)), next(iter(each.members), "")
        promoted = [replica for replica in sound if replica.role == values.PROMOTED]
        expected[name] = Expected(
            after(name, "" if each.is_bundle else first, sound, "stop", "start"),
            after(name, first, promoted, "demote", "promote"),
        )
    return expected


def _sound(resource: Resource, snapshot: Snapshot) -> Iterator[Replica]:
    """Those that keep their history. The others start anew."""
    for replica in resource.replicas:
        node = snapshot.nodes.get(replica.host or "")
        is_up = node is not None and node.state not in ("offline", "unclean", "pending")
        if (
            is_up
            and not replica.busy
            and (replica.ready or replica.lag or replica.role == values.UNPROMOTED)
            and not replica.failed
        ):
            yield replica
