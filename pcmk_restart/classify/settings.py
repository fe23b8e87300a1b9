"""Finds what keeps Pacemaker from restarting a resource: it is disabled, unmanaged or blocked.

crm_mon says whether that is so. The CIB says where the setting is, and so how to undo it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..cib import Cib
from ..formats import ids, values
from ..formats.configured import Configured, Setting
from ..formats.crm_mon import CONTAINER, UNNAMED, Failure, Listed, Node, Part, Status
from ..model.snapshot import Blocker
from ..reasons import Reason

_ALL_DISABLED = Blocker(
    Reason.DISABLED,
    "Every resource is disabled: the cluster property stop-all-resources is true. "
    "Undo that with: crm_attribute --name stop-all-resources --delete",
)
_ALL_IN_MAINTENANCE = Blocker(
    Reason.MAINTENANCE,
    "Every resource is unmanaged: the cluster property maintenance-mode is true. "
    "When the maintenance is over: crm_attribute --name maintenance-mode --delete",
)


class MetaAttribute(NamedTuple):
    """A meta attribute that disables a resource or makes it unmanaged."""

    reason: Reason
    name: str
    setting: Setting

    def __str__(self) -> str:
        return f"{self.name}={self.setting.value} is set on {self.setting.where}"

    def undo_command(self, top: Configured | None) -> str:
        """Return the command that deletes it. `top` is the top-level resource that it affects."""
        # crm_resource finds neither the defaults, nor a template, nor the primitive in a bundle.
        reachable = []
        if top:
            reachable = [top.id] if top.tag == "bundle" else [inner.id for inner in top.walk()]
        if self.setting.where in reachable:
            return f"crm_resource --resource {self.setting.where} --meta --delete-parameter {self.name}"
        return f"""cibadmin --delete --xml-text '<nvpair id="{self.setting.pair}"/>'"""


def find(listed: Listed, status: Status, cib: Cib | None, failures: Iterable[Failure]) -> tuple[Blocker, ...]:
    """Return the blockers of a top-level resource, each once."""
    finder = _Finder(listed, status, cib)
    if not finder.top and all(part.orphaned for part in listed.parts):
        message = f"{listed.id} is no longer configured, so it would not start again."
        return (Blocker(Reason.ORPHANED, message),)
    has_members = listed.tag == "group" or listed.group is not None
    blockers: list[Blocker] = []
    for instance in listed.instances:
        for position, part in enumerate(instance):
            member = part.name if has_members else None
            # Nothing of a group runs without its first member, so that one disables the whole group.
            blockers += finder.disabled(part, member if position > 0 else None)
            if blocker := finder.unmanaged(part, member) or finder.blocked(part, failures):
                blockers.append(blocker)
    return tuple(dict.fromkeys(_without_needless_members(blockers)))


def unmanaging(resource: Configured | None) -> MetaAttribute | None:
    """Return the meta attribute that makes the resource unmanaged, if there is one."""
    if resource is None:
        return None
    if values.boolean(resource.value("maintenance")) is True:
        return MetaAttribute(Reason.MAINTENANCE, "maintenance", resource.meta["maintenance"])
    if values.boolean(resource.value("is-managed")) is False:
        return MetaAttribute(Reason.UNMANAGED, "is-managed", resource.meta["is-managed"])
    return None


def disabling(resource: Configured | None) -> MetaAttribute | None:
    """Return the meta attribute that disables the resource, if there is one."""
    if resource and values.role(resource.value("target-role")) == values.STOPPED:
        return MetaAttribute(Reason.DISABLED, "target-role", resource.meta["target-role"])
    return None


def _without_needless_members(blockers: list[Blocker]) -> list[Blocker]:
    """Leave out that single members are disabled, where the whole resource is."""
    if any(blocker.reason is Reason.DISABLED and not blocker.member for blocker in blockers):
        return [
            blocker for blocker in blockers if blocker.reason is not Reason.DISABLED or not blocker.member
        ]
    return blockers


class _Finder:
    """Examines the parts of one top-level resource. `member` is the part's name, if it is in a group."""

    def __init__(self, listed: Listed, status: Status, cib: Cib | None) -> None:
        self.top = cib.resources.get(listed.id) if cib else None
        self._name = listed.id
        self._status = status
        self._cib = cib
        self._configured = {inner.id: inner for inner in self.top.walk()} if self.top else {}
        self._our_edits = [edit for inner in self._configured.values() for edit in inner.edits]
        if cib and cib.properties.get("enable-startup-probes") == ids.OUR_FALSE:  # that hold unmanages all
            self._our_edits.append(ids.of(ids.HOLD))
        self._unmanaged_parts = {part.id for part in listed.parts if not part.managed}
        self._host_of_guest = {
            CONTAINER.sub(r"\1-\3", part.id): part.nodes[0]
            for part in listed.parts
            if part.nodes and CONTAINER.fullmatch(part.id)
        }

    def disabled(self, part: Part, member: str | None) -> list[Blocker]:
        """Return the settings that disable the part."""
        blockers = []
        if self._status.options.get("stop-all-resources") == "true":
            blockers.append(_ALL_DISABLED)
        shown_role = None if self._has_our_edit(ids.DOWN) else part.target_role
        attribute = disabling(self._configured.get(part.name, self.top))
        if attribute and shown_role in (None, values.STOPPED):
            blockers.append(self._blocker_for(attribute, member))
        elif shown_role == values.STOPPED:
            subject = member or self._name
            message = (
                f"{subject} is disabled: its target-role is Stopped. "
                f"Enable it first, as with: pcs resource enable {subject}"
            )
            blockers.append(Blocker(Reason.DISABLED, message, member=member))
        return blockers

    def unmanaged(self, part: Part, member: str | None) -> Blocker | None:
        """Return the setting of the cluster, the resource or its node that makes the part unmanaged."""
        if self._status.options.get("maintenance-mode") == "true":
            return _ALL_IN_MAINTENANCE
        attribute = unmanaging(self._configured.get(part.name, self.top))
        if attribute and not part.managed:
            return self._blocker_for(attribute, member)
        if node := self._node_in_maintenance(part):
            return self._blocker_for_node(node)
        if part.managed or part.blocked or self._has_our_edit(ids.HOLD):
            return None
        if any(self._is_host_in_maintenance(guest) for guest in (part.id, *part.nodes)):
            return None  # that is reported for the container
        return self._blocker_without_attribute(part, member)

    def blocked(self, part: Part, failures: Iterable[Failure]) -> Blocker | None:
        """Return the blocker for a failure after which nobody knows whether the service runs.

        Such a service might be killed with its container, or run twice. A failed start or promote left no
        service running, so it is safe to replace that replica, even if Pacemaker has blocked it.
        """
        own_failures = [
            failure
            for failure in failures
            if failure.concerns(part) and failure.node in part.nodes and failure.operation != UNNAMED
        ]
        failed_operations = {failure.operation for failure in own_failures} if part.failed else set()
        may_still_run = part.blocked and not failed_operations & {"start", "promote"}
        if "stop" not in failed_operations and not may_still_run:
            return None
        hosts = ", ".join(self._host_of_guest.get(node, node) for node in part.nodes)
        where = f" on {hosts}" if hosts else ""
        cause = "Pacemaker cannot act on it"
        if own_failures:
            cause = f"its {own_failures[0].operation} failed ({own_failures[0].cause})"
        message = (
            f"{part.name} is blocked{where}: {cause}. Find out whether it still runs, "
            f"then: crm_resource --cleanup --resource {self._name}"
        )
        return Blocker(Reason.BLOCKED, message)

    def _has_our_edit(self, kind: str) -> bool:
        """Return whether such an edit is in force. If so, crm_mon shows our value and not the operator's."""
        return any(edit.startswith(ids.of(kind)) for edit in self._our_edits)

    def _node_in_maintenance(self, part: Part) -> Node | None:
        """Return a node of the part that the operator has put in maintenance."""
        for name in part.nodes:
            node = self._status.nodes.get(name)
            if node is None or not node.maintenance:
                continue
            if not node.container or not (part.blocked or self._inherits_maintenance(node)):
                return node
        return None

    def _inherits_maintenance(self, guest: Node) -> bool:
        """Return whether a guest shows as in maintenance only because its container is unmanaged."""
        return (
            self._has_our_edit(ids.HOLD)
            or self._is_host_in_maintenance(guest.name)
            or guest.container in self._unmanaged_parts
            or unmanaging(self.top) is not None
        )

    def _is_host_in_maintenance(self, guest: str) -> bool:
        host = self._status.nodes.get(self._host_of_guest.get(guest, ""))
        return host is not None and host.maintenance

    def _blocker_for(self, attribute: MetaAttribute, member: str | None) -> Blocker:
        state = "disabled" if attribute.reason is Reason.DISABLED else "unmanaged"
        # What a group's members inherit is said once, of the group.
        subject = member if member == attribute.setting.where else self._name
        message = f"{subject} is {state}: {attribute}. To undo that: {attribute.undo_command(self.top)}"
        return Blocker(attribute.reason, message, member=member)

    def _blocker_for_node(self, node: Node) -> Blocker:
        cause = "that node is in maintenance"
        undo = f"crm_attribute --node {node.name} --name maintenance --delete"
        # A remote node inherits maintenance from the resource that connects to it, a guest from its machine.
        provider = self._cib.resources.get(node.container or node.name) if self._cib and node.remote else None
        if attribute := unmanaging(provider):
            cause = str(attribute)
            undo = attribute.undo_command(provider)
        message = f"Everything on {node.name} is unmanaged: {cause}. When that is over: {undo}"
        return Blocker(Reason.MAINTENANCE, message, self._host_of_guest.get(node.name, node.name))

    def _blocker_without_attribute(self, part: Part, member: str | None) -> Blocker:
        """Return the blocker for a part that crm_mon shows as unmanaged, where we found no meta attribute."""
        if self._cib and values.boolean(self._cib.properties.get("is-managed-default")) is False:
            message = (
                f"{self._name} is unmanaged: the cluster property is-managed-default is false. "
                "Undo that with: crm_attribute --name is-managed-default --delete"
            )
            return Blocker(Reason.UNMANAGED, message)
        reason = Reason.MAINTENANCE if part.maintenance else Reason.UNMANAGED
        what = "maintenance=true" if part.maintenance else "is-managed=false or maintenance=true"
        message = f"{member or self._name} is unmanaged. Look for {what} on it, its parents and the defaults."
        return Blocker(reason, message, member=member)
