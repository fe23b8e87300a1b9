"""A fresh monitor of a bundle's containers, on demand.

Pacemaker runs a recurring monitor again at once when its timeout changes. A bundle's containers have no
operations of their own, so a dated set in `op_defaults` changes theirs. It restarts nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lxml import etree

from ...formats import ids, rules, values
from ...formats.crm_mon import CONTAINER
from ...model import starts
from ...model.edits import Change, child
from ...model.snapshot import Replica, Resource, Snapshot

_INTERVAL = 60  # seconds, which Pacemaker gives the monitor of every bundle's container
_DEFAULT_TIMEOUT = 20.0


def can_be_forced(snapshot: Snapshot) -> bool:
    """Whether the cluster and its CIB's schema know rules about resources and operations."""
    version = values.version(snapshot.properties.get("dc-version", "").partition("-")[0])
    schema = values.version(snapshot.known_cib.root.get("validate-with"))
    return (not version or version >= (2, 0, 5)) and (not schema or schema >= (3, 4))


def other_timeout(snapshot: Snapshot, resource: Resource) -> str:
    """Return a timeout for the containers' monitor that is a little longer than the one in force.

    It also differs from the last that we set, whose removal Pacemaker may not have acted on yet.
    """
    return f"{int(_timeout(snapshot, resource) * 1000) + 1 + snapshot.known_cib.version[1] % 1000}ms"


def longest_wait(snapshot: Snapshot, resource: Resource) -> float:
    """Return the seconds within which the next regular monitor will have run."""
    return _INTERVAL + min(_timeout(snapshot, resource), _DEFAULT_TIMEOUT)


def forced(snapshot: Snapshot, resource: Resource, timeout: str, expiry: str) -> Change:
    """Return what is left to write for the containers' monitor to have this timeout."""
    name = ids.of(ids.MONITOR, resource.id)
    stored = snapshot.known_cib.facts.by_id.get(f"{name}-timeout")
    if (
        stored is not None
        and stored.get("value") == timeout
        and rules.holds(snapshot.known_cib.element(f"{name}-end"), snapshot.known_cib.facts)
    ):
        return Change()
    root = etree.Element("configuration")
    defaults = child(child(root, "op_defaults"), "meta_attributes", name, score="INFINITY")
    rule = child(defaults, "rule", f"{name}-rule", score="INFINITY")
    agent = {"class": "ocf", "provider": "heartbeat", "type": _engine(resource)}
    child(rule, "rsc_expression", f"{name}-agent", **agent)
    child(rule, "op_expression", f"{name}-op", name="monitor", interval=f"{_INTERVAL}s")
    child(rule, "date_expression", f"{name}-end", operation="lt", end=expiry)
    child(defaults, "nvpair", f"{name}-timeout", name="timeout", value=timeout)
    return Change(put=(root,))


def lifted(snapshot: Snapshot, resource: str) -> Change:
    """Return the removal of that set, with `op_defaults` itself if the set is all that it has."""
    name = ids.of(ids.MONITOR, resource)
    if not snapshot.cib or name not in snapshot.cib.facts.by_id:
        return Change()
    is_alone = len(snapshot.cib.root.findall("configuration/op_defaults/*")) == 1
    return Change(remove=("op_defaults" if is_alone else f"op_defaults/*[@id='{name}']",))


def is_first_run_pending(now: Snapshot, before: Snapshot, resource: Resource, replica: Replica) -> bool:
    """Whether a recurring monitor that Pacemaker has begun on the replica since `before` is yet to answer.

    A container's monitor does not count: it knows nothing of the service, and `forced` makes it run again.
    """
    nodes = {replica.host, replica.guest}
    services = (part for part in resource.parts if not CONTAINER.fullmatch(part.id))
    names = {name for part in services for name in (part.id, part.name)}

    def pending(snapshot: Snapshot) -> set[str | None]:
        return {
            entry.get("transition-key")
            for state in snapshot.known_cib.root.iterfind("status/node_state")
            if state.get("uname") in nodes
            for history in state.iter("lrm_resource")
            if history.get("id") in names
            for entry in history.iterfind("lrm_rsc_op[@operation='monitor'][@op-status='-1']")
        }

    return bool(now.cib and before.cib and pending(now) - pending(before))


class Watch:
    """Tells what has become of some replicas since a snapshot."""

    def __init__(self, first: Snapshot, resource: str, replicas: Sequence[Replica]) -> None:
        self._first, self._name, self._replicas = first, resource, replicas

    def is_over(self, snapshot: Snapshot) -> bool:
        """Whether each has been monitored since, or is known to have died."""
        dead = self.deaths(snapshot)
        return all(
            replica.host in dead
            or _last_monitor(snapshot, replica) not in (None, _last_monitor(self._first, replica))
            for replica in self._replicas
        )

    def deaths(self, snapshot: Snapshot) -> dict[str, str]:
        """Return, by host, what shows that a replica is not the running container that it was."""
        found = {replica.host or "": self._death(snapshot, replica) for replica in self._replicas}
        return {host: why for host, why in found.items() if why}

    def _death(self, snapshot: Snapshot, replica: Replica) -> str | None:
        resource = snapshot.resources.get(self._name)
        if resource is None or snapshot.unsettled:
            return None
        for failure in resource.failures_since(self._first.resources[self._name]):
            if (failure.resource, failure.node) == (replica.container, replica.host):
                return f"Pacemaker's monitor found {replica.container} dead ({failure.cause})"
        start, earlier = (starts.of_replica(s, self._name, replica) for s in (snapshot, self._first))
        if start.is_restart_of(earlier):
            return f"Pacemaker has had to start {replica.container} again"
        return None if replica.host in resource.hosts else f"{replica.container} has stopped"


def _last_monitor(snapshot: Snapshot, replica: Replica) -> str | None:
    """Return the transition key of the container's recurring monitor, if its first run has succeeded."""
    path = "status/node_state[@uname=$host]//lrm_rsc_op[@id=$id and @op-status='0' and @rc-code='0']"
    entry = f"{replica.container}_monitor_{_INTERVAL * 1000}"
    keys = snapshot.known_cib.root.xpath(f"{path}/@transition-key", host=replica.host or "", id=entry)
    return str(keys[0]) if keys else None


def _timeout(snapshot: Snapshot, resource: Resource) -> float:
    facts = replace(snapshot.known_cib.facts, agent=f"ocf:heartbeat:{_engine(resource)}", operation="monitor")
    defaults = rules.table(
        snapshot.known_cib.root.find("configuration/op_defaults"), "meta_attributes", facts
    )
    return values.duration(defaults.get("timeout")) or _DEFAULT_TIMEOUT


def _engine(resource: Resource) -> str:
    return next(match[2] for part in resource.parts if (match := CONTAINER.fullmatch(part.id)))
