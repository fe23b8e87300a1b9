"""How a restart is to be done: the settings shared by the command line, manifests and Python callers."""

from __future__ import annotations

from dataclasses import dataclass

STRATEGIES = ("rolling", "all-at-once")
PRIMARY_POLICIES = ("switchover", "in-place", "skip")


@dataclass(frozen=True)
class Options:
    """Times are in seconds. None means that the default comes from the resource."""

    strategy: str = "rolling"
    primary: str = "switchover"
    max_unavailable: int = 1
    health: tuple[str, ...] = ()  # a command and its arguments
    min_healthy: float | None = None
    timeout: float | None = None
    allow_collateral: bool = False
    force: bool = False
