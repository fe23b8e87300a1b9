"""Bytes as short text for an XML attribute."""

from __future__ import annotations

import binascii
import zlib


def pack(data: bytes) -> str:
    return binascii.b2a_base64(zlib.compress(data), newline=False).decode()


def unpack(text: str) -> bytes:
    """Return the bytes that were packed, or none if the text is damaged."""
    try:
        return zlib.decompress(binascii.a2b_base64(text))
    except (ValueError, zlib.error):
        return b""
