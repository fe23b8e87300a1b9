"""How a restart is to be done: the options that the command line, manifests and Python callers share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from .errors import InputError
from .reasons import OVERRIDABLE, Reason

STRATEGIES = ("rolling", "all-at-once")
PRIMARY_POLICIES = ("switchover", "in-place", "skip")
OVERRIDABLE_CODES = tuple(sorted(reason.value for reason in OVERRIDABLE))
# The options that hold a command, and their flags.
COMMANDS = {
    "check": "--check-cmd",
    "before_each": "--before-each",
    "after_each": "--after-each",
    "health": "--health-cmd",
}
# What a service's entry in the manifest says to every command that disturbs it.
GUARDING = ("primary", "max_unavailable", *COMMANDS, "min_healthy", "timeout")

_VERIFYING = ("health", "min_healthy", "timeout")
_OVERRIDING = ("override", "force")
_ROLLING = (*GUARDING, "allow_collateral", *_OVERRIDING)
# The options that each command takes. Its flags, and the advice that it may give, are made from this table.
ACCEPTED = {
    "restart": ("strategy", *_ROLLING),
    "update": ("strategy", *_ROLLING),
    "push": ("strategy", *_ROLLING),
    "apply": _ROLLING,  # as keys of the manifest
    "reload": ("check", "before_each", "after_each", *_VERIFYING, *_OVERRIDING),
    "switchover": ("check", "before_each", "after_each", *_VERIFYING, "allow_collateral", *_OVERRIDING),
    "drain": ("max_unavailable", "check", "before_each", *_VERIFYING, "allow_collateral", *_OVERRIDING),
    "undrain": ("max_unavailable", "check", "after_each", *_VERIFYING, "allow_collateral", *_OVERRIDING),
    "recover": ("before_each", "after_each", "health"),
    "wait": ("timeout",),
}


class _Default:
    """Marks a default value. A caller who gives the same value overrules the manifest; a default does not."""


class _DefaultText(_Default, str):
    pass


class _DefaultNumber(_Default, int):
    pass


_SWITCHOVER = _DefaultText("switchover")
_ONE = _DefaultNumber(1)


@dataclass(frozen=True)
class Options:
    """How a command is to do its work. Times are in seconds, and None leaves them to the resource."""

    strategy: str = "rolling"
    primary: str = _SWITCHOVER
    max_unavailable: int = _ONE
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
        if self.strategy not in STRATEGIES:
            raise _must_be("strategy", f"one of {', '.join(STRATEGIES)}")
        if self.primary not in PRIMARY_POLICIES:
            raise _must_be("primary", f"one of {', '.join(PRIMARY_POLICIES)}")
        if not (_is_number(self.max_unavailable) and self.max_unavailable >= 1):
            raise _must_be("max_unavailable", "1 or more")
        if self.timeout is not None and not (_is_number(self.timeout) and self.timeout > 0):
            raise _must_be("timeout", "a number of seconds above 0")
        if self.min_healthy is not None and not (_is_number(self.min_healthy) and self.min_healthy >= 0):
            raise _must_be("min_healthy", "a number of seconds, 0 or more")
        for name in COMMANDS:
            object.__setattr__(self, name, command(name, getattr(self, name)))
        object.__setattr__(self, "override", _reason_codes(self.override))

    def overrides(self, reason: Reason | None) -> bool:
        """Whether the operator has said to go ahead despite this reason."""
        return reason is not None and reason in OVERRIDABLE and (self.force or reason.value in self.override)

    def over(self, base: Options) -> Options:
        """Return these options, with the manifest's for whatever they leave open."""
        left_open = [name for name in GUARDING if _is_open(getattr(self, name))]
        if self.strategy == "all-at-once":  # it has neither an order nor a budget
            left_open = [name for name in left_open if name not in ("primary", "max_unavailable")]
        return replace(self, **{name: getattr(base, name) for name in left_open})


@dataclass(frozen=True)
class Reload:
    """How a service is made to read its files again: by a signal, by a command, or else by its unit."""

    signal: str | None = None
    command: tuple[str, ...] = ()


def accepted_by(command_name: str, options: Options | None) -> Options:
    """Return the options, or the defaults for None. Raise InputError if the command would ignore one."""
    if options is None:
        return Options()
    if not isinstance(options, Options):
        raise InputError(Reason.BAD_USAGE, "Give options as an instance of Options.")
    for field in fields(Options):
        if field.name not in ACCEPTED[command_name] and getattr(options, field.name) != field.default:
            takers = ", ".join(name for name, accepted in ACCEPTED.items() if field.name in accepted)
            raise InputError(
                Reason.BAD_USAGE,
                f"{command_name} does not take the option {field.name}, which is for {takers}.",
            )
    if options.strategy == "all-at-once" and options.primary == "skip":
        raise InputError(
            Reason.BAD_USAGE,
            "The strategy all-at-once restarts every replica, so it cannot skip the primary.",
        )
    return options


def flag(name: str) -> str:
    """Return the command line's flag for a field of Options."""
    return COMMANDS.get(name, "--" + name.replace("_", "-"))


def spellings(command_name: str) -> dict[str, str]:
    """Return the options that a command may advise, as its user gives them, each with {} for its value.

    `force` is never among them, since it also turns off the guards on data.
    """
    names = [name for name in ACCEPTED.get(command_name, ()) if name != "force"]
    if command_name == "apply":
        return {name: _spelling_for_apply(name) for name in names}
    return {name: flag(name) + " {}" for name in names}


def signal_name(text: str) -> str | None:
    """Return the name of a signal without SIG, or None if no signal has this name or number."""
    import signal

    word = text.strip().upper()
    by_number = {str(int(member)): member.name for member in signal.Signals}
    name = by_number.get(word, word).removeprefix("SIG")
    return name if f"SIG{name}" in signal.Signals.__members__ else None


def command(name: str, words: Sequence[str] | None) -> tuple[str, ...]:
    """Return a command and its arguments as a tuple. `name` is the option that an error names."""
    if isinstance(words, str) or not all(isinstance(word, str) and "\0" not in word for word in words or ()):
        raise _must_be(name, "a list: a command and its arguments")
    return tuple(words or ())


def _spelling_for_apply(name: str) -> str:
    if name == "override":  # it is usually meant for one run, and the manifest would keep it for all
        return "--override {}"
    if name == "allow_collateral":
        return "`allow_collateral: true` in the manifest"
    if name in ("timeout", *COMMANDS):  # advice gives these no value
        return f"`{name}` in the manifest"
    return f"`{name}: {{}}` in the manifest"


def _reason_codes(given: Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(given, str):
        raise _must_be("override", "a list of reasons")
    for code in given or ():
        if code not in OVERRIDABLE_CODES:
            known = ", ".join(OVERRIDABLE_CODES)
            raise InputError(
                Reason.BAD_USAGE, f"{code!r} is not a reason that can be overridden. Give one of: {known}."
            )
    return tuple(dict.fromkeys(given or ()))


def _is_open(value: object) -> bool:
    return value is None or value == () or isinstance(value, _Default)


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float))


def _must_be(name: str, wanted: str) -> InputError:
    return InputError(Reason.BAD_USAGE, f"The option {name} must be {wanted}.")
