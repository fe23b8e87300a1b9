"""Why Pacemaker's tools could not connect, and what the sidecar image can do about it by itself.

The tools say "Transport endpoint is not connected" whatever the cause. The kernel knows more: which sockets
listen in this network namespace, and as whom.
"""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import socket
import struct
from pathlib import Path
from typing import NamedTuple

from ..errors import ClusterError
from ..reasons import Reason

USER, GROUP = "hacluster", "haclient"
_MARKER = "/etc/libqb/force-filesystem-sockets"
_CIB = "cib_ro"
_SCHEDULER = "pengine"  # a bundle's guest shares the host's network, and has every socket but this one
_LISTENING = "00010000"
_UNMAPPED = 65534  # how a user namespace shows an id from outside it


class Server(NamedTuple):
    """The host's CIB manager."""

    folder: str | None  # of its sockets; None if they are abstract
    ids: tuple[int, int] | None  # its uid and gid; None if we cannot reach the socket


class Facts(NamedTuple):
    server: Server | None
    contained: bool  # we are in a container beside the cluster, not on a node
    any_socket: bool  # every host has some named socket, and a container's own network has none
    shared_memory: bool  # we see libqb's buffers
    marker: bool  # our libqb uses sockets in the filesystem
    ids: tuple[int, int] | None  # of our USER and GROUP
    privileged: bool


def diagnose() -> ClusterError:
    return explain(gather())


def is_absent() -> bool:
    """Whether it is certain that no Pacemaker runs on this host."""
    facts = gather()
    return facts.server is None and explain(facts).kind is Reason.NO_CLUSTER


def explain(facts: Facts) -> ClusterError:
    server = facts.server
    if server is None:
        if facts.contained and not facts.any_socket:
            return ClusterError(
                Reason.NO_HOST_NETWORK,
                "This container has a network of its own, so it cannot see the host's Pacemaker. "
                "Run it with --net=host --ipc=host.",
            )
        return ClusterError(
            Reason.NO_CLUSTER, "Pacemaker is not running on this node. Start it, or run this on another node."
        )
    if not facts.privileged:
        return ClusterError(
            Reason.NO_PRIVILEGES,
            f"Pacemaker denied access. Run this as root, or as a member of the group {GROUP}.",
        )
    if server.ids and server.ids[0] == _UNMAPPED:
        return ClusterError(
            Reason.USER_NAMESPACE,
            "This container has user ids of its own, so it and Pacemaker do not trust each other. "
            "Start it as root, with --userns=host.",
        )
    if facts.contained and not facts.shared_memory:
        return ClusterError(
            Reason.NO_HOST_IPC,
            "Pacemaker runs on the host, but this container does not share its /dev/shm. "
            "Run it with --ipc=host.",
        )
    if facts.contained and server.folder and not server.ids:
        return ClusterError(
            Reason.SOCKET_KIND,
            f"The host has {_MARKER}, so Pacemaker's sockets are files in {server.folder}, which this "
            f"container does not see. Run it with --volume {server.folder}:{server.folder}",
        )
    if facts.marker != bool(server.folder):
        problem, mend = ("exists", "Remove") if facts.marker else ("is missing", "Create")
        return ClusterError(
            Reason.SOCKET_KIND,
            f"{_MARKER} {problem} here, so the tools look for another kind of socket than the one that "
            f"Pacemaker listens on. {mend} that file.",
        )
    if server.ids and not _trusts(facts.ids, server.ids):
        ours = "are {}:{}".format(*facts.ids) if facts.ids else "do not exist"
        return ClusterError(
            Reason.ID_MISMATCH,
            f"Pacemaker runs as {server.ids[0]}:{server.ids[1]}, but here {USER} and {GROUP} {ours}, so its "
            "tools do not trust it. Run the container with --volume /etc/passwd:/etc/passwd:ro "
            "--volume /etc/group:/etc/group:ro",
        )
    advice = (
        "If crm_mon -1 works on the host, build this image on another base: its tools and the host's "
        "daemons must be on the same side of Pacemaker 3.0.1, which changed how they talk."
        if facts.contained
        else "Check it with: crm_mon -1"
    )
    return ClusterError(
        Reason.NO_CLUSTER,
        f"Pacemaker does not accept connections on this node; it may be starting or stopping. {advice}",
    )


def gather() -> Facts:
    sockets = _named_sockets()
    shared_memory = any(Path("/dev/shm").glob("qb-*"))
    server = _server(sockets)
    # A container can also be a whole node, or a machine that has nothing to do with any cluster.
    foreign = os.path.exists("/run/.containerenv") or os.path.exists("/.dockerenv")
    foreign &= bool(server or shared_memory) and not os.path.exists("/var/lib/pacemaker/cib/cib.xml")
    ids = _own_ids()
    return Facts(
        server=server,
        contained=bool(os.environ.get("PCMK_RESTART_SIDECAR")) or foreign,
        any_socket=bool(sockets),
        shared_memory=shared_memory,
        marker=os.path.exists(_MARKER),
        ids=ids,
        privileged=os.geteuid() == 0 or (ids is not None and ids[1] in (os.getegid(), *os.getgroups())),
    )


def adapt() -> None:
    """Make this container's /etc agree with the host's Pacemaker. `diagnose` names whatever remains."""
    server = _server(_named_sockets())
    if server is None or server.ids is None:
        return
    marker = Path(_MARKER)
    with contextlib.suppress(OSError):
        if server.folder:
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
        else:
            marker.unlink(missing_ok=True)
    uid, gid = server.ids
    if uid not in (0, _UNMAPPED) and _own_ids() != server.ids:
        with contextlib.suppress(OSError):
            put_first("/etc/group", f"{GROUP}:x:{gid}:")
            put_first("/etc/passwd", f"{USER}:x:{uid}:{gid}::/var/lib/pacemaker:/usr/sbin/nologin")


def put_first(path: str, entry: str) -> None:
    """First, since another name may have the same id. A file that is mounted here cannot be replaced."""
    name = entry.partition(":")[0].encode()
    others = [line for line in Path(path).read_bytes().splitlines() if line.partition(b":")[0] != name]
    draft = Path(f"{path}.pcmk-restart")
    draft.write_bytes(b"\n".join([entry.encode(), *others, b""]))
    draft.chmod(0o644)
    draft.replace(path)


def _trusts(ours: tuple[int, int] | None, theirs: tuple[int, int]) -> bool:
    """Pacemaker Remote runs as root, which the tools always trust."""
    return ours is not None and theirs[0] in (0, ours[0]) and (theirs[0] == 0 or theirs[1] == ours[1])


def _own_ids() -> tuple[int, int] | None:
    try:
        return pwd.getpwnam(USER).pw_uid, grp.getgrnam(GROUP).gr_gid
    except KeyError:
        return None


def _named_sockets() -> dict[str, bool]:
    """Whether each listens. In an abstract name, every NUL byte shows as "@"."""
    found: dict[str, bool] = {}
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="replace") as table:
        for fields in (line.rstrip("\n").split(None, 7) for line in list(table)[1:]):
            if len(fields) == 8:
                found[fields[7]] = found.get(fields[7], False) or fields[3] == _LISTENING
    return found


def _server(sockets: dict[str, bool]) -> Server | None:
    listening = [name for name, listens in sockets.items() if listens]
    for name in listening:
        if name.startswith("@") and name.strip("@") == _CIB:
            return Server(None, _peer(name.replace("@", "\0")))
    for name in listening:
        folder, base = os.path.split(name)
        if base == _CIB and ((ids := _peer(name)) or os.path.join(folder, _SCHEDULER) in listening):
            return Server(folder, ids)
    # While the CIB manager is being respawned, the cluster is still there.
    return Server(None, None) if f"@{_SCHEDULER}" in (name.rstrip("@") for name in listening) else None


def _peer(address: str) -> tuple[int, int] | None:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            connection.connect(address)
            _, uid, gid = struct.unpack(
                "iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
    except OSError:
        return None
    return uid, gid
