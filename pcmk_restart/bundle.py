"""Join crm_mon's view and the CIB into classified resources and replicas: host, container, service."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .agents import guards
from .cib import Cib
from .decide import obstacles
from .formats import definition, ids
from .formats.crm_mon import CONTAINER, Ban, Failure, Listed, Node, Part, Status, base_name
from .formats.values import PROMOTED, STARTED, STOPPED, UNPROMOTED
from .model import records
from .model.snapshot import CHECK, Replica, Resource, Snapshot, history, started_since_probe

_MARGIN = 30.0  # seconds on top of the operation timeouts, for probes and the scheduler
_CONNECTION_TIMEOUT = 60.0  # what Pacemaker gives a bundle's connection to start


def join(status: Status, cib: Cib | None) -> Snapshot:
    owners = {p.name: each.id for each in status.resources for parts in each.instances for p in parts}
    owners.update({each.group: each.id for each in status.resources if each.group})
    failures: dict[str, list[Failure]] = {}
    for failure in status.failures:
        # Call ids repeat inside a guest, so only the transition tells two failures apart.
        transition = cib.failure_keys.get((failure.resource, failure.node), "") if cib else ""
        owner = owners.get(base_name(failure.resource), "")
        failures.setdefault(owner, []).append(failure._replace(key=f"{failure.key} {transition[:24]}"))
    bans: dict[str, list[Ban]] = {}
    for ban in status.bans:
        name = base_name(ban.resource)
        bans.setdefault(owners.get(name, name), []).append(ban)
    eligible = _eligible(status, cib, bans)
    resources = {
        each.id: _Classifier(each, status, cib, failures.get(each.id, []), bans.get(each.id, [])).resource(
            eligible[each.id]
        )
        for each in status.resources
    }
    return Snapshot(resources, status.nodes, status.dc, status.quorum, cib, status.guessed)


def _eligible(status: Status, cib: Cib | None, bans: dict[str, list[Ban]]) -> dict[str, list[Node]]:
    """For each resource, the nodes that the operator's constraints leave open, whatever their state."""
    banned: dict[str, set[str]] = {}
    for name, own in bans.items():
        for ban in own:
            if not ban.promoted_only and not ban.id.startswith(ids.PREFIX):
                banned.setdefault(ban.node, set()).add(name)
    # A resource with no instance left to place will not come to another node, nor will what must be with it.
    placed = {
        each.id: {node for parts in each.instances for part in parts for node in part.nodes}
        for each in status.resources
        if cib and each.id in cib.constraints.bound and all(parts[0].nodes for parts in each.instances)
    }
    eligible: dict[str, list[Node]] = {each.id: [] for each in status.resources}
    for node in status.nodes.values():
        if CONTAINER.fullmatch(node.container or ""):
            continue
        closed = banned.get(node.name, set())
        if cib:
            limits = cib.constraints
            closed |= {name for name, where in limits.invited.items() if node.name not in where}
            closed |= limits.bound_to(closed | {name for name in placed if node.name not in placed[name]})
        for name in eligible.keys() - closed:
            eligible[name].append(node)
    return eligible


def _with_sites(replicas: list[Replica]) -> list[Replica]:
    """Pacemaker tries a failing replica on every free host. Count each of those hosts for one replica."""
    taken = {replica.host for replica in replicas}
    result = []
    for replica in replicas:
        tried = (f.node for f in replica.failures if not replica.host and f.node != replica.guest)
        site = next((node for node in tried if node not in taken), None)
        taken.add(site)
        result.append(replace(replica, failed_on=site))
    return result


class _Classifier:
    def __init__(
        self,
        listed: Listed,
        status: Status,
        cib: Cib | None,
        failures: list[Failure],
        bans: list[Ban],
    ) -> None:
        self.listed, self.status, self.cib = listed, status, cib
        self.failures, self.bans = failures, bans
        self.id = listed.id
        self.top = cib.resources.get(listed.id) if cib else None
        self.parts = tuple(part for instance in listed.instances for part in instance)
        self.services = [part for part in self.parts if not self._is_plumbing(part)]
        self.guests = {
            f"{match[1]}-{match[3]}": part.nodes[0]
            for part in self.parts
            if listed.tag == "bundle" and part.nodes and (match := CONTAINER.fullmatch(part.id))
        }
        self.obstacles = obstacles.find(listed, status, cib, failures, self.guests)

    def resource(self, eligible: list[Node]) -> Resource:
        listed = self.listed
        # After clone-max has been lowered, the instances beyond it linger as stopped orphans.
        wanted = [parts for parts in listed.instances if any(p.nodes or not p.orphaned for p in parts)]
        replicas = [self._replica(parts) for parts in wanted or listed.instances]
        if listed.tag == "clone":
            replicas = self._without_spares(replicas, eligible)
        promoted_max = self._promoted_max(replicas)
        if (promoted_max or 0) >= len(replicas):
            replicas = [replace(r, ready=False) if r.role == UNPROMOTED else r for r in replicas]
        replicas = [self._with_records(replica) for replica in _with_sites(replicas)]
        occupied = {replica.host for replica in replicas}
        return Resource(
            id=self.id,
            kind="ocf-bundle" if listed.tag == "bundle" and self.services else listed.tag,
            mode=self._mode(),
            replicas=tuple(replicas),
            agent=next((p.agent for p in self.services if guards.known(p.agent)), self._first_agent()),
            members=tuple(dict.fromkeys(part.name for part in self.services)),
            promoted_max=promoted_max,
            timeout=self._timeout(bool(promoted_max)),
            obstacles=self.obstacles,
            failures=tuple(dict.fromkeys((*self.failures, *(f for r in replicas for f in r.failures)))),
            bans=tuple(ban for ban in self.bans if not ban.id.startswith(ids.PREFIX)),
            absent=tuple(node for node in eligible if not node.available and node.name not in occupied),
            edited=any(ban.id.startswith(ids.PREFIX) for ban in self.bans)
            or any(each.edits for each in (self.top.walk() if self.top else ())),
            parts=self.parts,
            group=listed.group,
        )

    def _first_agent(self) -> str:
        return self.services[0].agent if self.services else ""

    def _is_plumbing(self, part: Part) -> bool:
        """A container, connection or address that Pacemaker made for a bundle."""
        if self.listed.tag != "bundle" or not part.id.startswith(f"{self.id}-"):
            return False
        rest = part.id[len(self.id) + 1 :]
        return rest.isdigit() or rest.startswith("ip-") or bool(CONTAINER.fullmatch(part.id))

    def _replica(self, parts: Sequence[Part]) -> Replica:
        off = {each.member for each in self.obstacles if each.reason == "disabled"}
        parts = parts[: next((n for n, part in enumerate(parts) if n and part.name in off), len(parts))]
        match = next(filter(None, (CONTAINER.fullmatch(p.id) for p in parts if self._is_plumbing(p))), None)
        container = next((part for part in parts if match and part.id == match[0]), None)
        guest = f"{match[1]}-{match[3]}" if match and self.services else None
        anchor = container or next((part for part in parts if part.nodes), parts[0])
        host = anchor.nodes[0] if anchor.nodes else None
        service = (
            next((part for part in parts if not self._is_plumbing(part)), anchor) if container else anchor
        )
        busy = next((part for part in (service, *parts) if part.busy), None)
        node = self.status.nodes.get(host or "")
        ready = (node is None or node.state not in ("offline", "unclean")) and all(
            part.role in (STARTED, PROMOTED, UNPROMOTED) and len(part.nodes) == 1 and not part.failed
            for part in parts
        )
        failures = () if ready else tuple(f for f in self.failures if self._explains(f, parts, host, guest))
        return Replica(
            host=host,
            role=(busy or service).role,
            ready=ready,
            units=(container.id,) if container else tuple(part.id for part in parts),
            busy=busy is not None,
            failed=any(part.failed for part in parts) or (not busy and any(each.fatal for each in failures)),
            failures=failures,
            container=container.id if container else None,
            guest=guest,
        )

    def _explains(self, failure: Failure, parts: Sequence[Part], host: str | None, guest: str | None) -> bool:
        part = next((part for part in parts if failure.concerns(part)), None)
        if part is None or (part.nodes and not part.failed):
            return False
        if guest and not self._is_plumbing(part):
            return failure.node == guest
        if host and part.id != guest:
            return failure.node == host
        node = self.status.nodes.get(failure.node)
        return node is None or node.available

    def _without_spares(self, replicas: list[Replica], eligible: list[Node]) -> list[Replica]:
        """A clone lists an instance for every node. Only those that have a node to run on can be down."""
        running = [replica for replica in replicas if replica.host]
        stopped = [replica for replica in replicas if not replica.host]
        occupied = {replica.host for replica in running}
        banned_by_us = {ban.node for ban in self.bans if ban.id.startswith(ids.PREFIX)}
        vacancies = []
        for node in eligible:
            failures = tuple(f for f in self.failures if f.node == node.name and node.available)
            explained = failures or node.name in banned_by_us or not node.available
            if node.name not in occupied and (explained or self._should_run_on(node)):
                vacancies.append(failures)
        vacancies.sort(key=lambda failures: not failures)
        down = [
            replace(spare, failures=own, failed=any(each.fatal for each in own))
            for spare, own in zip(stopped, vacancies)
        ]
        return running + down or [replace(stopped[0], failures=(), failed=False)]

    def _should_run_on(self, node: Node) -> bool:
        """Whether only a fault could keep the clone off this healthy node."""
        if node.remote and self._first_agent().startswith("stonith:"):
            return False
        if not self.cib:
            return not node.remote and self.status.options.get("symmetric-cluster") != "false"
        by_capacity = self.cib.properties.get("placement-strategy", "default") != "default"
        return not by_capacity and self.id not in self.cib.constraints.confined

    def _promoted_max(self, replicas: list[Replica]) -> int | None:
        if any(part.target_role == UNPROMOTED for part in self.services):
            return 0
        if self.top:
            return self.top.promoted_max
        if self._mode() != "promotable":
            return 0
        if guards.promotes_all(self._first_agent()):
            return len(replicas)
        return 1 if sum(replica.role == PROMOTED for replica in replicas) == 1 else None

    def _mode(self) -> str | None:
        roles = {part.role for part in self.services}
        if self.listed.promotable or (self.top and self.top.promoted_max and self.services):
            return "promotable"
        if self.listed.tag == "bundle" and self.services and not self.top and STARTED not in roles:
            return "promotable" if roles - {STOPPED, "Starting", "Stopping"} else None
        return "active-passive" if len(self.listed.instances) == 1 else "active-active"

    def _timeout(self, promotable: bool) -> float:
        if not self.top:
            return Resource.timeout
        operations = ("demote", "stop", "start", "promote") if promotable else ("stop", "start")
        seconds = sum(e.timeouts[op] for e in self.top.walk() if e.tag == "primitive" for op in operations)
        if self.listed.tag == "bundle":
            seconds += self.top.timeouts["stop"] + self.top.timeouts["start"]
            seconds += _CONNECTION_TIMEOUT if self.services else 0
        return seconds + _MARGIN

    def _with_records(self, replica: Replica) -> Replica:
        """Add what only we know about it."""
        if not self.cib or not self.top or not replica.host:
            return replica
        stored = self.cib.properties
        last = history(self.cib, replica.units[0]).get(replica.host)
        note = records.load(records.Note, stored.get(records.note_id(self.id, replica.host)))
        if last and note.rejected and note.rejected == last.key:
            cause = "Pacemaker shows it as running, but it did not pass our checks after its last start"
            failure = Failure(self.id, replica.host, CHECK, cause, note.rejected, fatal=True)
            replica = replace(replica, ready=False, failed=True, failures=(*replica.failures, failure))
        running = records.load(records.Rollover, stored.get(records.rollover_id(self.id))).running
        if replica.host in running and not started_since_probe(self.cib, replica):
            current = definition.digest(definition.of(self.cib.element(self.id)))
            replica = replace(replica, outdated=running[replica.host] != current)
        return replica
