"""The record of which quorum queues and streams a member belongs in, kept in the CIB while it restarts.

The record is packed text: words that list the member's own queues, then "!", then words that list the small
queues that it was not in. A list is either the queues' keys or, if those are too long, one Bloom filter. The
filter misses no queue. Rarely it matches another, which then merely gains a member.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ...formats import packing
from .survey import Queue

_SEPARATOR = "!"
_FILTER = "~"  # begins the word that is a filter
_LONGEST_LIST = 8000  # characters of keys
_FILTER_BITS = 1 << 16
_USUAL_SIZE = 3  # the members that RabbitMQ gives a new queue, if so many run


@dataclass(frozen=True)
class _QueueSet:
    keys: frozenset[str] = frozenset()
    bits: int = 0

    @classmethod
    def of(cls, queues: Iterable[Queue]) -> _QueueSet:
        keys = frozenset(queue.key for queue in queues)
        if sum(map(len, keys)) <= _LONGEST_LIST:
            return cls(keys)
        bits = 0
        for key in keys:
            bits |= _bits_of(key)
        return cls(bits=bits)

    @classmethod
    def parse(cls, text: str) -> _QueueSet:
        text = text.strip()
        if text.startswith(_FILTER):
            return cls(bits=int(text[1:], 16))
        return cls(frozenset(text.split()))

    def __str__(self) -> str:
        return f"{_FILTER}{self.bits:x}" if self.bits else " ".join(sorted(self.keys))

    def __contains__(self, queue: Queue) -> bool:
        if not self.bits:
            return queue.key in self.keys
        wanted = _bits_of(queue.key)
        return self.bits & wanted == wanted


@dataclass(frozen=True)
class Memberships:
    own: _QueueSet = _QueueSet()
    small_others: _QueueSet | None = None  # None: not recorded

    @classmethod
    def unpack(cls, record: str) -> Memberships:
        """A damaged record reads as an empty one."""
        try:
            own, separator, others = packing.unpack(record).decode().partition(_SEPARATOR)
            return cls(_QueueSet.parse(own), _QueueSet.parse(others) if separator else None)
        except ValueError:
            return cls()

    def pack(self) -> str:
        return packing.pack(f"{self.own} {_SEPARATOR} {self.small_others or ''}".encode())

    def updated(self, member: str, queues: Collection[Queue]) -> Memberships:
        """Return the record as of now. It keeps the queues that the member has yet to get back."""
        own = [queue for queue in queues if member in queue.members or self.includes(queue)]
        keys = {queue.key for queue in own}
        others = (queue for queue in queues if queue.key not in keys and len(queue.members) < _USUAL_SIZE)
        return Memberships(_QueueSet.of(own), _QueueSet.of(others))

    def includes(self, queue: Queue) -> bool:
        """Whether the member was in this queue, or the queue is new and came out small for lack of it."""
        if queue in self.own:
            return True
        is_small = len(queue.members) < _USUAL_SIZE
        return is_small and self.small_others is not None and queue not in self.small_others


def _bits_of(key: str) -> int:
    """Return the filter's bits for a key: up to eight, each chosen by two bytes of its hash."""
    digest = hashlib.sha256(key.encode()).digest()
    bits = 0
    for start in range(0, 16, 2):
        bits |= 1 << (int.from_bytes(digest[start : start + 2], "big") % _FILTER_BITS)
    return bits
