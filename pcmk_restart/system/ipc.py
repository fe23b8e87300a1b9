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

USER = "hacluster"
GROUP = "haclient"
_MARKER = "/etc/libqb/force-filesystem-sockets"
_CIB = "cib_ro"
_SCHEDULER = "pengine"  # A bundle's guest shares the host's network, and has every socket but this one.
_LISTENING = "00010000"  # The flags of a listening socket in /proc/net/unix.
_UNMAPPED = 65534  # How a user namespace shows an id from outside it.
_CREDENTIALS = struct.Struct("iII")  # The pid, uid and gid that SO_PEERCRED returns.


class Server(NamedTuple):
    """The host's CIB manager."""

    folder: str | None  # Where its sockets are, or None if they are abstract.
    ids: tuple[int, int] | None  # Its uid and gid, or None if we cannot reach the socket.


class Facts(NamedTuple):
    server: Server | None
    contained: bool  # We are in a container beside the cluster, not on a node.
    any_socket: bool  # Every host has some named socket, and a container's own network has none.
    shared_memory: bool  # We see libqb's buffers.
    marker: bool  # Our libqb uses sockets in the filesystem.
    ids: tuple[int, int] | None  # Those of USER and GROUP here.
    privileged: bool


def diagnose() -> ClusterError:
    """Return the error that says why the tools cannot connect."""
    return explain(gather())


def is_absent() -> bool:
    """Whether it is certain that no Pacemaker runs on this host."""
    facts = gather()
    return facts.server is None and explain(facts).kind is Reason.NO_CLUSTER


def explain(facts: Facts) -> ClusterError:
    """Return the error for the first cause that these facts show."""
    if facts.server is None:
        return _no_server(facts)
    return (
        _no_access(facts, facts.server)
        or _other_kind_of_socket(facts, facts.server)
        or _other_ids(facts, facts.server)
        or _not_accepting(facts)
    )


def _no_server(facts: Facts) -> ClusterError:
    if facts.contained and not facts.any_socket:
        return ClusterError(
            Reason.NO_HOST_NETWORK,
            "This container has a network of its own, so it cannot see the host's Pacemaker. "
            "Run it with --net=host --ipc=host.",
        )
    return ClusterError(
        Reason.NO_CLUSTER, "Pacemaker is not running on this node. Start it, or run this on another node."
    )


def _no_access(facts: Facts, server: Server) -> ClusterError | None:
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
    return None


def _other_kind_of_socket(facts: Facts, server: Server) -> ClusterError | None:
    if facts.contained and server.folder and not server.ids:
        return ClusterError(
            Reason.SOCKET_KIND,
            f"The host has {_MARKER}, so Pacemaker's sockets are files in {server.folder}, which this "
            f"container does not see. Run it with --volume {server.folder}:{server.folder}",
        )
    if facts.marker == bool(server.folder):
        return None
    state = "exists" if facts.marker else "is missing"
    remedy = "Remove" if facts.marker else "Create"
    return ClusterError(
        Reason.SOCKET_KIND,
        f"{_MARKER} {state} here, so the tools look for another kind of socket than the one that "
        f"Pacemaker listens on. {remedy} that file.",
    )


def _other_ids(facts: Facts, server: Server) -> ClusterError | None:
    if server.ids is None or _trusts(facts.ids, server.ids):
        return None
    uid, gid = server.ids
    ours = f"are {facts.ids[0]}:{facts.ids[1]}" if facts.ids else "do not exist"
    return ClusterError(
        Reason.ID_MISMATCH,
        f"Pacemaker runs as {uid}:{gid}, but here {USER} and {GROUP} {ours}, so its "
        "tools do not trust it. Run the container with --volume /etc/passwd:/etc/passwd:ro "
        "--volume /etc/group:/etc/group:ro",
    )


def _not_accepting(facts: Facts) -> ClusterError:
    advice = "Check it with: crm_mon -1"
    if facts.contained:
        advice = (
            "If crm_mon -1 works on the host, build this image on another base: its tools and the host's "
            "daemons must be on the same side of Pacemaker 3.0.1, which changed how they talk."
        )
    return ClusterError(
        Reason.NO_CLUSTER,
        f"Pacemaker does not accept connections on this node; it may be starting or stopping. {advice}",
    )


def gather() -> Facts:
    """Return what the kernel and the filesystem show of Pacemaker and of this process."""
    sockets = _named_sockets()
    server = _server(sockets)
    shared_memory = any(Path("/dev/shm").glob("qb-*"))
    ids = _own_ids()
    is_in_group = ids is not None and ids[1] in (os.getegid(), *os.getgroups())
    return Facts(
        server=server,
        contained=_is_sidecar(sees_pacemaker=server is not None or shared_memory),
        any_socket=bool(sockets),
        shared_memory=shared_memory,
        marker=os.path.exists(_MARKER),
        ids=ids,
        privileged=os.geteuid() == 0 or is_in_group,
    )


def _is_sidecar(*, sees_pacemaker: bool) -> bool:
    """Whether this is a container beside a cluster. One can also be a whole node, or have no cluster."""
    if os.environ.get("PCMK_RESTART_SIDECAR"):
        return True
    is_container = os.path.exists("/run/.containerenv") or os.path.exists("/.dockerenv")
    is_node = os.path.exists("/var/lib/pacemaker/cib/cib.xml")
    return is_container and sees_pacemaker and not is_node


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
    """Make this the first entry of a passwd or group file, in place of the one with the same name.

    It goes first because another name may have the same id. The file is replaced and not written to, so
    one that is mounted from the host is never changed.
    """
    name = entry.partition(":")[0].encode()
    others = [line for line in Path(path).read_bytes().splitlines() if line.partition(b":")[0] != name]
    draft = Path(f"{path}.pcmk-restart")
    draft.write_bytes(b"\n".join([entry.encode(), *others, b""]))
    draft.chmod(0o644)
    draft.replace(path)


def _trusts(ours: tuple[int, int] | None, theirs: tuple[int, int]) -> bool:
    """Whether tools that know these ids trust the server. Pacemaker Remote runs as root, which they do."""
    return ours is not None and (theirs[0] == 0 or theirs == ours)


def _own_ids() -> tuple[int, int] | None:
    try:
        return pwd.getpwnam(USER).pw_uid, grp.getgrnam(GROUP).gr_gid
    except KeyError:
        return None


def _named_sockets() -> dict[str, bool]:
    """Return whether each named Unix socket listens. In an abstract name, every NUL byte shows as "@"."""
    try:
        with open("/proc/net/unix", errors="replace") as table:
            rows = [line.rstrip("\n").split(None, 7) for line in table]
    except OSError:
        return {}
    listens: dict[str, bool] = {}
    for row in rows[1:]:
        if len(row) == 8:
            _, _, _, flags, _, _, _, name = row
            listens[name] = listens.get(name, False) or flags == _LISTENING
    return listens


def _server(sockets: dict[str, bool]) -> Server | None:
    """Return the host's CIB manager, or None if these sockets show no Pacemaker."""
    listening = [name for name, listens in sockets.items() if listens]
    abstract = {name.strip("@"): name for name in listening if name.startswith("@")}
    if _CIB in abstract:
        return Server(None, _ids_of_listener(abstract[_CIB].replace("@", "\0")))
    for path in listening:
        folder, name = os.path.split(path)
        if name == _CIB:
            ids = _ids_of_listener(path)
            if ids or os.path.join(folder, _SCHEDULER) in listening:
                return Server(folder, ids)
    if _SCHEDULER in abstract:
        return Server(None, None)  # The CIB manager is being respawned, and the cluster is still there.
    return None


def _ids_of_listener(address: str) -> tuple[int, int] | None:
    """Return the uid and gid of the process that listens on a socket, or None if we cannot connect."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            connection.connect(address)
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    except OSError:
        return None
    _, uid, gid = _CREDENTIALS.unpack(credentials)
    return uid, gid
