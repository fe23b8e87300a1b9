"""Bytes as short text for an XML attribute, open or sealed."""

from __future__ import annotations

import binascii
import os
import zlib

_SALT = 16


def pack(data: bytes) -> str:
    return binascii.b2a_base64(zlib.compress(data), newline=False).decode()


def unpack(text: str) -> bytes:
    """Empty if it is damaged."""
    try:
        return zlib.decompress(binascii.a2b_base64(text))
    except (ValueError, zlib.error):
        return b""


def seal(data: bytes, key: bytes) -> str:
    salt = os.urandom(_SALT)
    return pack(salt + _masked(zlib.compress(data), salt + key))


def unseal(text: str, key: bytes) -> bytes:
    """Empty unless it was sealed with this key: zlib's checksum tells."""
    data = unpack(text)
    try:
        return zlib.decompress(_masked(data[_SALT:], data[:_SALT] + key))
    except zlib.error:
        return b""


def _masked(data: bytes, key: bytes) -> bytes:
    import hashlib

    return bytes(a ^ b for a, b in zip(data, hashlib.shake_256(key).digest(len(data))))
