"""Reads a file that a user has named, within a limit, and unpacks it if need be."""

from __future__ import annotations

import io
import os
import re
import sys

from ..errors import InputError
from ..formats.documents import MAX_BYTES, bad_file

MAX_PACKED, MAX_UNPACKED = 4 << 20, 20 << 20  # bzip2 does not tell its size, and more takes it over a second


def read(path: str, *, limit: int = MAX_BYTES) -> bytes:
    """Return the content of a file, or of standard input for `-`, unpacked if it is bzip2 or gzip."""
    try:
        data = _read_stdin(limit) if path == "-" else _read_file(path, limit)
    except IsADirectoryError:
        raise bad_file(path, "is a folder; name a file in it") from None
    except FileNotFoundError:
        raise bad_file(path, "does not exist; check the path") from None
    except OSError as error:
        fault = f"cannot be read ({error.strerror}); check the path and its permissions"
        raise bad_file(path, fault) from None
    _refuse_tar(data, path)
    if len(data) <= limit and re.match(rb"BZh[1-9]|\x1f\x8b", data):
        data = _unpack(data, path, limit)
    if len(data) > limit:
        raise _too_large(path, limit)
    return data


def _read_stdin(limit: int) -> bytes:
    return sys.stdin.buffer.read(limit + 1) if sys.stdin else b""


def _read_file(path: str, limit: int) -> bytes:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise _too_large(path, limit)
        return file.read(limit + 1)


def _unpack(data: bytes, name: str, limit: int) -> bytes:
    """Return the unpacked data, up to one byte more than `limit`."""
    import bz2
    import gzip
    import zlib

    is_large = len(data) > MAX_PACKED
    tool, unpack = ("bzcat", bz2.open) if data.startswith(b"BZh") else ("zcat", gzip.open)
    try:
        with unpack(io.BytesIO(data)) as file:
            data = file.read(512 if is_large else min(limit, MAX_UNPACKED) + 1)  # 512 tell a tar archive
    except (OSError, EOFError, zlib.error):
        raise bad_file(name, "is compressed, but damaged or cut off; copy it again") from None
    _refuse_tar(data, name)
    if is_large or len(data) > MAX_UNPACKED:
        limits = f"{MAX_PACKED >> 20} MiB, or {MAX_UNPACKED >> 20} MiB once unpacked"
        fault = f"is over the limit for compressed files ({limits}); unpack it first with {tool}"
        raise bad_file(name, fault)
    return data


def _refuse_tar(data: bytes, name: str) -> None:
    if data[256:262] == b"\0ustar":
        raise bad_file(name, "is a tar archive; extract it, and name a file in it")


def _too_large(name: str, limit: int) -> InputError:
    return bad_file(name, f"is larger than the limit of {limit >> 20} MiB; check that it is the right file")
