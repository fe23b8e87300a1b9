"""How a restart is to be done: the settings shared by the command line, manifests and Python callers."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import InputError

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

    def __post_init__(self) -> None:
        for is_wrong, problem in (
            (self.strategy not in STRATEGIES, f"strategy must be one of {', '.join(STRATEGIES)}"),
            (self.primary not in PRIMARY_POLICIES, f"primary must be one of {', '.join(PRIMARY_POLICIES)}"),
            (self.max_unavailable < 1, "max_unavailable must be 1 or more"),
            (self.timeout is not None and not self.timeout > 0, "timeout must be above 0"),
            (self.min_healthy is not None and not self.min_healthy >= 0, "min_healthy must be 0 or more"),
            (isinstance(self.health, str), "health must be a tuple: a command and its arguments"),
        ):
            if is_wrong:
                raise InputError("bad-usage", f"The option {problem}.")
