"""What `status --check` can find amiss."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    """The values are in the JSON output, and in a manifest's `accept`."""

    NO_STATUS = "no-status"
    NO_QUORUM = "no-quorum"
    UNCLEAN_NODE = "unclean-node"
    DOWN = "down"  # its clients get nothing

    DEGRADED = "degraded"
    UNMANAGED = "unmanaged"
    CUT_SHORT = "cut-short"
    OUTDATED = "outdated"
    NOT_REJOINED = "not-rejoined"
    CANNOT_CHECK = "cannot-check"
    WOULD_NOT_START = "would-not-start"
    CANNOT_FAIL_OVER = "cannot-fail-over"
    OLD_BINARIES = "old-binaries"

    @property
    def severity(self) -> str:
        return (
            "critical"
            if self in (Kind.NO_STATUS, Kind.NO_QUORUM, Kind.UNCLEAN_NODE, Kind.DOWN)
            else "warning"
        )


class Finding(NamedTuple):
    kind: Kind
    message: str  # a clause
    remedy: str  # whole sentences
    resource: str | None = None
    node: str | None = None

    def to_json(self) -> dict[str, str | None]:
        return {
            "resource": self.resource,
            "node": self.node,
            "kind": self.kind.value,
            "severity": self.kind.severity,
            "message": self.message,
            "remedy": self.remedy,
        }
