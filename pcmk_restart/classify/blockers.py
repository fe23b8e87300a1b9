"""What blocks all work on a resource or on the cluster, before a step and during one."""

from __future__ import annotations

from ..formats import values
from ..model.request import Request
from ..model.snapshot import Blocker, Resource, Snapshot
from ..model.verdicts import NO_QUORUM, Verdict, Wait, refused
from ..reasons import Reason

NO_STATUS = "This CIB holds no status, so nothing is known of what runs. Save all of it: cibadmin --query"


def of_resource(snapshot: Snapshot, request: Request) -> Verdict:
    """Return what blocks the request, if anything does. No option overrides it."""
    resource = snapshot.resources.get(request.resource)
    if resource is None:
        return refused(Reason.ORPHANED, f"{request.resource} has been removed from the cluster.")
    for blocker in resource.blockers:
        if applies(blocker, resource, request.hosts, request.member):
            return refused(blocker.reason, blocker.message)
    guest = snapshot.nodes.get(resource.id)
    if guest and guest.container:
        message = f"{resource.id} is Pacemaker's own connection to a guest."
        return refused(Reason.NOT_CONFIGURED, message, f"Restart {guest.container} instead.")
    if request.member and resource.kind == "clone":
        message = f"Pacemaker cannot ban {request.member} without the members before it."
        return refused(Reason.MEMBER_OF_CLONE, message, f"Restart {resource.id} instead.")
    return of_cluster(snapshot, lenient=request.lenient)


def applies(blocker: Blocker, resource: Resource, hosts: tuple[str, ...], member: str | None = None) -> bool:
    """Whether it blocks work on these hosts (none: any host), from this member of a group on."""
    if blocker.host and hosts and blocker.host not in hosts:
        return False
    if blocker.member not in resource.members:
        return True
    first = resource.members.index(member) if member in resource.members else 0
    position = resource.members.index(blocker.member)
    # A disabled member stops those after it; an unmanaged one holds up those before it.
    return position <= first if blocker.reason is Reason.DISABLED else position >= first


def of_cluster(snapshot: Snapshot, *, lenient: bool = False) -> Verdict:
    """Return what makes the cluster unsafe to change, if anything does."""
    if snapshot.lacks_status:
        return Wait("the cluster has no status yet", ending=refused(Reason.NO_STATUS, NO_STATUS), patience=30)
    if snapshot.dc is not None and not snapshot.quorum:
        return NO_QUORUM
    if (node := snapshot.unclean) and snapshot.dc is not None and not lenient:
        fencing = snapshot.properties.get("fencing-enabled") or snapshot.properties.get("stonith-enabled")
        if values.boolean(fencing) is False:  # then it counts as offline in a moment
            return Wait(f"{node.name} is unclean")
        return refused(
            Reason.UNCLEAN_NODE,
            f"{node.name} is unclean, so nobody knows what runs there.",
            f"Let fencing finish, or if the node is really off: stonith_admin --confirm {node.name}",
        )
    return Wait(snapshot.unsettled) if snapshot.unsettled else None
