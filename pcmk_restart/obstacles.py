"""What forbids a restart, and where it is set. crm_mon says whether; the CIB says where."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from . import ids, values
from .cib import Cib, Configured
from .crm_mon import Failure, Listed, Part, Status
from .snapshot import Obstacle


def find(
    listed: Listed, status: Status, cib: Cib | None, failures: Iterable[Failure], hosts: dict[str, str]
) -> tuple[Obstacle, ...]:
    """`hosts` maps the bundle's guests to their hosts."""
    top = cib.resources.get(listed.id) if cib else None
    if all(part.orphaned for instance in listed.instances for part in instance) and not top:
        return (Obstacle("orphaned", f"{listed.id} is no longer configured, so it would not start again."),)
    finder = _Finder(listed, status, top, hosts)
    found: list[Obstacle] = []
    for instance in listed.instances:
        for position, part in enumerate(instance):
            member = part.name if listed.tag == "group" or listed.group else None
            # Without its first member nothing of a group runs.
            found += finder.disabled(part, member if position else None)
            found += finder.unmanaged(part, member) or finder.blocked(part, failures)
    return tuple(dict.fromkeys(found))


class _Finder:
    def __init__(self, listed: Listed, status: Status, top: Configured | None, hosts: dict[str, str]) -> None:
        self.name, self.status, self.top, self.hosts = listed.id, status, top, hosts
        self.configured = {each.id: each for each in top.walk()} if top else {}
        self.edits = [name for each in self.configured.values() for name in each.edits]

    def masked(self, kind: str) -> bool:
        """Our own edit hides from crm_mon what the operator has set."""
        return any(name.startswith(ids.of(kind)) for name in self.edits)

    def disabled(self, part: Part, member: str | None) -> Iterator[Obstacle]:
        if self.status.options.get("stop-all-resources") == "true":
            yield Obstacle(
                "disabled",
                f"{self.name} is disabled: the cluster property stop-all-resources is true. "
                "Undo that with: crm_attribute --name stop-all-resources --delete",
            )
        settings = self.configured.get(part.name, self.top)
        setting = settings.meta.get("target-role") if settings else None
        shown = None if self.masked(ids.DOWN) else part.target_role
        if setting and values.role(setting.value) == values.STOPPED and shown in (None, values.STOPPED):
            yield self._set("disabled", "target-role", "Stopped", setting.where, member)
        elif shown == values.STOPPED:
            message = f"{member or self.name} is disabled: its target-role is Stopped. Enable it first."
            yield Obstacle("disabled", message, member=member)

    def unmanaged(self, part: Part, member: str | None) -> list[Obstacle]:
        if self.status.options.get("maintenance-mode") == "true":
            message = (
                f"{self.name} is unmanaged: the cluster property maintenance-mode is true. "
                "When the maintenance is over: crm_attribute --name maintenance-mode --delete"
            )
            return [Obstacle("maintenance", message)]
        for node in filter(None, map(self.status.nodes.get, part.nodes)):
            if node.maintenance and not (node.container and (part.blocked or self._inherits(node.name))):
                message = (
                    f"{self.name} is unmanaged on {node.name}: that node is in maintenance. When that is "
                    f"over: crm_attribute --node {node.name} --name maintenance --delete"
                )
                return [Obstacle("maintenance", message, self.hosts.get(node.name, node.name))]
        if part.managed:
            return []
        settings = self.configured.get(part.name, self.top)
        for name, value, reason in (("maintenance", True, "maintenance"), ("is-managed", False, "unmanaged")):
            if settings and values.boolean(settings.value(name)) is value:
                return [self._set(reason, name, str(value).lower(), settings.meta[name].where, member)]
        if (
            part.blocked
            or self.masked(ids.HOLD)
            or any(map(self._host_in_maintenance, (part.id, *part.nodes)))
        ):
            return []
        message = (
            f"{member or self.name} is unmanaged. Look for is-managed or maintenance on it and its parents."
        )
        return [Obstacle("unmanaged", message, member=member)]

    def blocked(self, part: Part, failures: Iterable[Failure]) -> list[Obstacle]:
        own = [each for each in failures if each.resource in (part.id, part.name) and each.node in part.nodes]
        operations = {each.operation for each in own} if part.failed else set()
        # A failed start or promote left no service running, so replacing the replica is safe. After any
        # other failure, the service might be killed with its container, or run twice.
        if "stop" not in operations and (not part.blocked or operations & {"start", "promote"}):
            return []
        where = ", ".join(self.hosts.get(node, node) for node in part.nodes) or "every node"
        cause = f"its {own[0].operation} failed ({own[0].cause})" if own else "Pacemaker cannot act on it"
        message = (
            f"{part.name} is blocked on {where}: {cause}. Find out whether it still runs there, "
            f"then: crm_resource --cleanup --resource {self.name}"
        )
        return [Obstacle("blocked", message)]

    def _inherits(self, guest: str) -> bool:
        """A guest shows as in maintenance when its container is unmanaged, for whatever reason."""
        settings = self.top
        return (
            self.masked(ids.HOLD)
            or self._host_in_maintenance(guest)
            or (settings is not None and values.boolean(settings.value("maintenance")) is True)
            or (settings is not None and values.boolean(settings.value("is-managed")) is False)
        )

    def _host_in_maintenance(self, guest: str) -> bool:
        host = self.status.nodes.get(self.hosts.get(guest, ""))
        return host is not None and host.maintenance

    def _set(self, reason: str, name: str, value: str, where: str, member: str | None) -> Obstacle:
        undo = (
            f"crm_attribute --type rsc_defaults --name {name} --delete"
            if " " in where
            else f"remove {name} from {where}'s meta attributes"
        )
        state = "disabled" if reason == "disabled" else "unmanaged"
        message = f"{member or self.name} is {state}: {name}={value} is set on {where}. To undo that: {undo}"
        return Obstacle(reason, message, member=member)
