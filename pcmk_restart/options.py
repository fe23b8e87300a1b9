"""How a restart is to be done: the settings shared by the command line, manifests and Python callers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .errors import InputError
from .reasons import OVERRIDABLE, Reason

STRATEGIES = ("rolling", "all-at-once")
PRIMARY_POLICIES = ("switchover", "in-place", "skip")
# The options that hold a command, and their flags.
COMMANDS = {
    "health": "--health-cmd",
    "check": "--check-cmd",
    "before_each": "--before-each",
    "after_each": "--after-each",
}
# What a service's entry in the manifest says to every command that disturbs it.
GUARDING = (*COMMANDS, "min_healthy", "max_unavailable", "primary", "timeout")
_OVERRIDES = ("force", "override")
_ROLLING = (*GUARDING, "allow_collateral", *_OVERRIDES)
# The options that each command takes.
ACCEPTED = {
    "restart": (*_ROLLING, "strategy"),
    "update": (*_ROLLING, "strategy"),
    "apply": _ROLLING,
    "reload": ("check", "health", "min_healthy", "timeout"),
    "switchover": ("health", "allow_collateral", "timeout", *_OVERRIDES),
    "drain": ("max_unavailable", "allow_collateral", "timeout", *_OVERRIDES),
    "undrain": ("timeout",),
    "recover": ("health", "before_each", "after_each"),
    "wait": ("timeout",),
}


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
    check: tuple[str, ...] = ()
    before_each: tuple[str, ...] = ()
    after_each: tuple[str, ...] = ()
    override: tuple[str, ...] = ()  # reason codes

    def __post_init__(self) -> None:
        for is_wrong, problem in (
            (self.strategy not in STRATEGIES, f"strategy must be one of {', '.join(STRATEGIES)}"),
            (self.primary not in PRIMARY_POLICIES, f"primary must be one of {', '.join(PRIMARY_POLICIES)}"),
            (self.max_unavailable < 1, "max_unavailable must be 1 or more"),
            (self.timeout is not None and not self.timeout > 0, "timeout must be above 0"),
            (self.min_healthy is not None and not self.min_healthy >= 0, "min_healthy must be 0 or more"),
        ):
            if is_wrong:
                raise InputError(Reason.BAD_USAGE, f"The option {problem}.")
        for name in (*COMMANDS, "override"):
            object.__setattr__(self, name, command(name, getattr(self, name)))

    def overrides(self, reason: Reason | None) -> bool:
        """Whether the operator has said to go ahead despite this reason."""
        return reason is not None and reason in OVERRIDABLE and (self.force or reason.value in self.override)

    def over(self, base: Options) -> Options:
        """Return these options, with the manifest's for whatever they leave open."""
        left_open = (name for name in GUARDING if getattr(self, name) == getattr(Options, name))
        return replace(self, **{name: getattr(base, name) for name in left_open})


def spellings(command: str) -> dict[str, str]:
    """Return the options of a command as its user gives them, each with {} for its value."""
    if command == "apply":
        return {name: f"`{name}: {{}}` in the manifest" for name in ACCEPTED[command]}
    return {
        name: COMMANDS.get(name, "--" + name.replace("_", "-")) + " {}" for name in ACCEPTED.get(command, ())
    }


@dataclass(frozen=True)
class Reload:
    """How a service is made to read its files again: by a signal to its container, or by a command."""

    signal: str | None = None
    command: tuple[str, ...] = ()


def signal_name(text: str) -> str | None:
    """Without SIG. None if no signal has that name or number."""
    import signal

    word = text.strip().upper()
    known = {str(int(each)): each.name for each in signal.Signals}
    name = known.get(word, word).removeprefix("SIG")
    return name if f"SIG{name}" in signal.Signals.__members__ else None


def command(name: str, words: Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(words, str) or not all(isinstance(word, str) and "\0" not in word for word in words or ()):
        raise InputError(Reason.BAD_USAGE, f"The option {name} must be a list: a command and its arguments.")
    return tuple(words or ())
