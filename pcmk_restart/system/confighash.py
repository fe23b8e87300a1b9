"""What a service's configuration files are, and when they last changed.

Digests are stored in clusters, and a digest that differs restarts the service. Upgrading this tool must
never do that, so what is hashed, and how, is frozen. tests/system/test_confighash.py pins it.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ..errors import InputError
from ..reasons import Reason

_CHUNK = 1 << 20
_LONGEST_STAMP = 4096
# Puppet dates each file that it writes, in a comment.
_STAMP = re.compile(rb"^#(?!.{%d}).*HEADER.*\n?" % _LONGEST_STAMP, re.MULTILINE)
_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@dataclass(frozen=True)
class ConfigSource:
    path: str  # a file or a folder
    ignore: tuple[str, ...] = ()  # shell patterns for what does not count inside a folder


@dataclass(frozen=True)
class Fingerprint:
    digest: str  # SHA-256, in hex
    changed_at: float  # the newest ctime, in seconds since the epoch


def fingerprint(sources: Iterable[ConfigSource]) -> Fingerprint:
    """Return the files' digest and time. Where they are mounted, and their order, make no difference."""
    digests = []
    changed_at = 0.0
    for path, ignore in dict.fromkeys((Path(source.path), frozenset(source.ignore)) for source in sources):
        check(str(path))
        digest = hashlib.sha256()
        for name, description, ctime in _walk(path.absolute(), ignore):
            digest.update(os.fsencode(f"{name}\0{description}\0"))
            changed_at = max(changed_at, ctime)
        digests.append(digest.digest())
    return Fingerprint(hashlib.sha256(b"".join(sorted(digests))).hexdigest(), changed_at)


def check(path: str) -> None:
    """Raise `bad-path` unless this is a file or folder that we may read."""
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        raise _unreadable(path, error.strerror) from None
    except ValueError:
        raise _unreadable(path, "Not a valid name in this locale") from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise _unreadable(path, "Not a file or a folder")
    if not os.access(path, os.R_OK):
        raise _unreadable(path, os.strerror(errno.EACCES))


def _walk(root: Path, ignore: frozenset[str]) -> Iterator[tuple[str, str, float]]:
    """Yield the name, description and ctime of all that counts: depth first, by bytes, through links."""
    # A folder is entered once. Those above the root count as entered, or a link to / would hash the host.
    entered = {_identity(above.stat()): ".." for above in root.resolve().parents}
    pending = [("" if root.is_dir() else root.name, root)]
    while pending:
        name, path = pending.pop()
        try:
            is_link = path.is_symlink()
            relinked = _relinked_at(path) if is_link or path is root else 0.0
            found = _follow(path)
            if found and stat.S_ISREG(found.st_mode):
                description = f"file {stat.S_IMODE(found.st_mode):o} {_content(path)}"
            elif found and _identity(found) in entered:
                yield name, f"same {entered[_identity(found)]}", relinked
                continue
            elif found and stat.S_ISDIR(found.st_mode):
                entered[_identity(found)] = name
                description = f"folder {stat.S_IMODE(found.st_mode):o}"
                pending += reversed(_children(name, path, ignore))
            else:
                # Sockets and the like come and go with the service; links are put there on purpose.
                if is_link:
                    yield name, f"link {os.readlink(path)}", relinked
                continue
            # Asked after reading, so that the time covers a write that the digest has seen.
            yield name, description, max(relinked, path.stat().st_ctime)
        except OSError as error:
            if path is root or error.errno not in _LEADS_NOWHERE:
                raise _unreadable(str(path), error.strerror) from None


def _children(name: str, folder: Path, ignore: frozenset[str]) -> list[tuple[str, Path]]:
    """Return the name and path of each entry in a folder that is not ignored, in byte order."""
    entries = (
        (os.path.join(name, child), folder / child) for child in sorted(os.listdir(folder), key=os.fsencode)
    )
    return [(inner, path) for inner, path in entries if not _is_ignored(inner, path, ignore)]


def _follow(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError as error:
        if error.errno in _LEADS_NOWHERE:
            return None
        raise


def _identity(found: os.stat_result) -> tuple[int, int]:
    return found.st_dev, found.st_ino


def _is_ignored(name: str, path: Path, patterns: Iterable[str]) -> bool:
    for pattern in patterns:
        spellings = (str(path),) if pattern.startswith("/") else (name, path.name)
        if any(fnmatchcase(spelling, os.path.normpath(pattern)) for spelling in spellings):
            return True
    return False


def _relinked_at(path: Path) -> float:
    """Return the newest ctime of the links on the way to a path. One may now point at an older file."""
    ctimes: dict[tuple[int, int], float] = {}
    pending = [path]
    while pending:
        way = pending.pop()
        for link in filter(os.path.islink, (way, *way.parents)):
            found = link.lstat()
            if _identity(found) not in ctimes:
                ctimes[_identity(found)] = found.st_ctime
                pending.append(link.parent / os.readlink(link))
    return max(ctimes.values(), default=0.0)


def _content(path: Path) -> str:
    """Return the SHA-256 of a file without its stamps."""
    digest = hashlib.sha256()
    # Without O_NONBLOCK, a FIFO that has just taken the file's place would hang us.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        left = os.fstat(file.fileno()).st_size  # a file that keeps growing must end too
        mid_line = False
        # Reading on to the end of the line keeps every stamp within one chunk.
        while left > 0 and (chunk := file.read(_CHUNK) + file.readline(_LONGEST_STAMP + 1)):
            left -= len(chunk)
            start = (chunk.find(b"\n") + 1 or len(chunk)) if mid_line else 0
            mid_line = not chunk.endswith(b"\n")
            digest.update(chunk[:start] + _STAMP.sub(b"", chunk[start:]) if b"HEADER" in chunk else chunk)
    return digest.hexdigest()


def _unreadable(path: str, cause: str | None) -> InputError:
    message = f"cannot read the configuration at {path!r} ({cause}); check the path and its permissions"
    return InputError(Reason.BAD_PATH, message)
