"""What forbids a restart, and where it is set. crm_mon says whether; the CIB says where."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..cib import Cib
from ..formats import ids, values
from ..formats.configured import Configured, Setting
from ..formats.crm_mon import CONTAINER, UNNAMED, Failure, Listed, Node, Part, Status
from ..model.snapshot import Blocker
from ..reasons import Reason


def find(listed: Listed, status: Status, cib: Cib | None, failures: Iterable[Failure]) -> tuple[Blocker, ...]:
    top = cib.resources.get(listed.id) if cib else None
    if all(part.orphaned for part in listed.parts) and not top:
        return (
            Blocker(Reason.ORPHANED, f"{listed.id} is no longer configured, so it would not start again."),
        )
    finder = _Finder(listed, status, cib)
    found: list[Blocker] = []
    for instance in listed.instances:
        for position, part in enumerate(instance):
            member = part.name if listed.tag == "group" or listed.group else None
            # Without its first member nothing of a group runs.
            found += finder.disabled(part, member if position else None)
            found += finder.unmanaged(part, member) or finder.blocked(part, failures)
    if any(each.reason is Reason.DISABLED and not each.member for each in found):
        found = [each for each in found if each.reason is not Reason.DISABLED or not each.member]
    return tuple(dict.fromkeys(found))


class _Finder:
    def __init__(self, listed: Listed, status: Status, cib: Cib | None) -> None:
        self.name, self.status, self.cib = listed.id, status, cib
        containers = (part for part in listed.parts if part.nodes and CONTAINER.fullmatch(part.id))
        self.hosts = {CONTAINER.sub(r"\1-\3", part.id): part.nodes[0] for part in containers}  # by guest
        self.top = top = cib.resources.get(listed.id) if cib else None
        self.unmanaged_parts = {part.id for part in listed.parts if not part.managed}
        self.configured = {each.id: each for each in top.walk()} if top else {}
        self.edits = [name for each in self.configured.values() for name in each.edits]

    def masked(self, kind: str) -> bool:
        """Our own edit hides from crm_mon what the operator has set."""
        return any(name.startswith(ids.of(kind)) for name in self.edits)

    def disabled(self, part: Part, member: str | None) -> Iterator[Blocker]:
        if self.status.options.get("stop-all-resources") == "true":
            yield Blocker(
                Reason.DISABLED,
                "Every resource is disabled: the cluster property stop-all-resources is true. "
                "Undo that with: crm_attribute --name stop-all-resources --delete",
            )
        settings = self.configured.get(part.name, self.top)
        setting = settings.meta.get("target-role") if settings else None
        shown = None if self.masked(ids.DOWN) else part.target_role
        if setting and values.role(setting.value) == values.STOPPED and shown in (None, values.STOPPED):
            yield self._set(Reason.DISABLED, "target-role", setting, member)
        elif shown == values.STOPPED:
            message = (
                f"{member or self.name} is disabled: its target-role is Stopped. "
                f"Enable it first, as with: pcs resource enable {member or self.name}"
            )
            yield Blocker(Reason.DISABLED, message, member=member)

    def unmanaged(self, part: Part, member: str | None) -> list[Blocker]:
        if self.status.options.get("maintenance-mode") == "true":
            message = (
                "Every resource is unmanaged: the cluster property maintenance-mode is true. "
                "When the maintenance is over: crm_attribute --name maintenance-mode --delete"
            )
            return [Blocker(Reason.MAINTENANCE, message)]
        if not part.managed and (found := _switched_off(self.configured.get(part.name, self.top))):
            return [self._set(*found, member)]
        for node in filter(None, map(self.status.nodes.get, part.nodes)):
            if node.maintenance and not (node.container and (part.blocked or self._inherits(node))):
                return [self._node_in_maintenance(node)]
        if part.managed:
            return []
        if (
            part.blocked
            or self.masked(ids.HOLD)
            or any(map(self._host_in_maintenance, (part.id, *part.nodes)))
        ):
            return []
        if self.cib and values.boolean(self.cib.properties.get("is-managed-default")) is False:
            message = (
                f"{self.name} is unmanaged: the cluster property is-managed-default is false. "
                "Undo that with: crm_attribute --name is-managed-default --delete"
            )
            return [Blocker(Reason.UNMANAGED, message)]
        what = "maintenance=true" if part.maintenance else "is-managed=false or maintenance=true"
        message = f"{member or self.name} is unmanaged. Look for {what} on it, its parents and the defaults."
        return [Blocker(Reason.MAINTENANCE if part.maintenance else Reason.UNMANAGED, message, member=member)]

    def blocked(self, part: Part, failures: Iterable[Failure]) -> list[Blocker]:
        own = [f for f in failures if f.concerns(part) and f.node in part.nodes and f.operation != UNNAMED]
        operations = {each.operation for each in own} if part.failed else set()
        # A failed start or promote left no service running, so replacing the replica is safe. After any
        # other failure, the service might be killed with its container, or run twice.
        if "stop" not in operations and (not part.blocked or operations & {"start", "promote"}):
            return []
        where = " on " * bool(part.nodes) + ", ".join(self.hosts.get(node, node) for node in part.nodes)
        cause = f"its {own[0].operation} failed ({own[0].cause})" if own else "Pacemaker cannot act on it"
        message = (
            f"{part.name} is blocked{where}: {cause}. Find out whether it still runs, "
            f"then: crm_resource --cleanup --resource {self.name}"
        )
        return [Blocker(Reason.BLOCKED, message)]

    def _inherits(self, guest: Node) -> bool:
        """A guest shows as in maintenance when its container is unmanaged, for whatever reason."""
        return (
            self.masked(ids.HOLD)
            or self._host_in_maintenance(guest.name)
            or guest.container in self.unmanaged_parts
            or _switched_off(self.top) is not None
        )

    def _host_in_maintenance(self, guest: str) -> bool:
        host = self.status.nodes.get(self.hosts.get(guest, ""))
        return host is not None and host.maintenance

    def _node_in_maintenance(self, node: Node) -> Blocker:
        cause = "that node is in maintenance"
        undo = f"crm_attribute --node {node.name} --name maintenance --delete"
        # A remote node takes that over from the resource that connects to it, and a guest from its machine.
        behind = self.cib.resources.get(node.container or node.name) if self.cib and node.remote else None
        if found := _switched_off(behind):
            _, name, setting = found
            cause, undo = (
                f"{name}={setting.value} is set on {setting.where}",
                self._undo(name, setting, behind),
            )
        message = f"Everything on {node.name} is unmanaged: {cause}. When that is over: {undo}"
        return Blocker(Reason.MAINTENANCE, message, self.hosts.get(node.name, node.name))

    def _set(self, reason: Reason, name: str, setting: Setting, member: str | None) -> Blocker:
        state = "disabled" if reason is Reason.DISABLED else "unmanaged"
        # What a group's members inherit is said once, of the group.
        subject = member if member == setting.where else self.name
        message = (
            f"{subject} is {state}: {name}={setting.value} is set on {setting.where}. "
            f"To undo that: {self._undo(name, setting, self.top)}"
        )
        return Blocker(reason, message, member=member)

    def _undo(self, name: str, setting: Setting, top: Configured | None) -> str:
        # crm_resource finds neither the defaults, nor a template, nor the primitive in a bundle.
        if top and setting.where in ([top.id] if top.tag == "bundle" else [each.id for each in top.walk()]):
            return f"crm_resource --resource {setting.where} --meta --delete-parameter {name}"
        return f"""cibadmin --delete --xml-text '<nvpair id="{setting.pair}"/>'"""


def _switched_off(resource: Configured | None) -> tuple[Reason, str, Setting] | None:
    """The reason, name and setting of a meta attribute that makes the resource unmanaged."""
    for reason, name, value in (
        (Reason.MAINTENANCE, "maintenance", True),
        (Reason.UNMANAGED, "is-managed", False),
    ):
        if resource and values.boolean(resource.value(name)) is value:
            return reason, name, resource.meta[name]
    return None
