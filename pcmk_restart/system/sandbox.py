"""Runs a command on a throwaway copy of this node's files: `python sandbox.py COMMAND...`, as root.

Validations and configuration tests write: the pgsql agent edits postgresql.conf, and nginx creates its logs.
Here each filesystem is seen through an overlay in memory, which ends with the command. It guards against
accidents, and is no barrier to a hostile program. It runs as a script, so it imports nothing of ours.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import stat
import sys

_UNAVAILABLE = 125  # the exit code if there is no sandbox. The command has not been run then
_NEW_MOUNT_NAMESPACE = 0x20000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _UNBINDABLE, _PRIVATE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 17, 1 << 18
_SCRATCH = "/dev/pts"  # a folder that every node has and no check needs, so that none has to be made
_ROOT = f"{_SCRATCH}/root"
_SHARED = ("/proc", "/sys", "/dev")
_libc = ctypes.CDLL(None, use_errno=True)


def _enter() -> None:
    _check(_libc.unshare(_NEW_MOUNT_NAMESPACE))
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    mount_points = _mount_points()
    _mount("scratch", _SCRATCH, "tmpfs", options="size=256m")
    os.mkdir(_ROOT)
    _cover("/", 0)
    for number, path in enumerate(mount_points, 1):
        with contextlib.suppress(OSError):  # what cannot be covered is left out
            _cover(path, number)
    _mount("none", _SCRATCH, flags=_UNBINDABLE)  # only now, since an overlay cannot be made on such a mount
    for path in _SHARED:
        _mount(path, _ROOT + path, flags=_BIND | _RECURSIVE)
    for path in _sockets():  # no connection passes through an overlay
        with contextlib.suppress(OSError):
            _mount(path, _ROOT + path, flags=_BIND)
    os.chroot(_ROOT)
    os.chdir("/")


def _cover(path: str, number: int) -> None:
    """Show a mount in the new root, through an overlay or else read-only."""
    upper, work, status = f"{_SCRATCH}/upper{number}", f"{_SCRATCH}/work{number}", os.stat(path)
    os.mkdir(work)
    os.mkdir(upper)
    os.chown(upper, status.st_uid, status.st_gid)
    os.chmod(upper, stat.S_IMODE(status.st_mode))
    try:
        _mount("overlay", _ROOT + path, "overlay", options=f"lowerdir={path},upperdir={upper},workdir={work}")
    except OSError:
        _mount(path, _ROOT + path, flags=_BIND)
        _mount("none", _ROOT + path, flags=_BIND | _REMOUNT | _READ_ONLY)


def _mount_points() -> list[str]:
    with open("/proc/self/mounts", errors="surrogateescape") as table:
        rows = [line.split() for line in table]
    escaped = {row[1] for row in rows if row[2] not in ("autofs", "nsfs") and row[1] != "/"}
    paths = (re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path) for path in escaped)
    return sorted(path for path in paths if not f"{path}/".startswith(tuple(f"{top}/" for top in _SHARED)))


def _sockets() -> set[str]:
    with open("/proc/net/unix", errors="surrogateescape") as table:
        return {os.path.realpath(path) for path in re.findall(r" (/.*)$", table.read(), re.MULTILINE)}


def _mount(source: str, target: str, kind: str = "", *, flags: int = 0, options: str = "") -> None:
    names = (os.fsencode(name) for name in (source, target, kind))
    _check(_libc.mount(*names, ctypes.c_ulong(flags), os.fsencode(options)))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    try:
        _enter()
    except OSError:
        sys.exit(_UNAVAILABLE)
    os.execvp(sys.argv[1], sys.argv[1:])
