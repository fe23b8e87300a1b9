"""The arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click
from click.core import ParameterSource

from ..errors import Error, InputError
from ..formats import values
from ..options import ACCEPTED, COMMANDS, OVERRIDABLE_CODES, PRIMARY_POLICIES, STRATEGIES, Options, flag
from ..reasons import Reason

Decorator = Callable[[Callable[..., int]], Callable[..., int]]


class Duration(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    name = "duration"

    def __init__(self, *, may_be_zero: bool) -> None:
        self.may_be_zero = may_be_zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = values.duration(str(value))
        if seconds is None or (seconds == 0 and not self.may_be_zero):
            wanted = "a duration" if self.may_be_zero else "a duration above zero"
            self.fail(f"{value!r} is not {wanted}, such as 90, 90s or 5min.")
        return seconds


def _complete_resource(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from ..api import Cluster

    given = context.find_root().params
    try:
        listed = Cluster(given.get("cib"), given.get("crm_mon")).status()["resources"]
    except Error:
        return []
    return [resource["id"] for resource in listed if resource["id"].startswith(typed)]


def _complete_reason(_context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return [code for code in OVERRIDABLE_CODES if code.startswith(typed)]


# How each field of Options is given on the command line.
_OPTIONS: dict[str, dict[str, Any]] = {
    "strategy": {
        "type": click.Choice(STRATEGIES, case_sensitive=False),
        "default": "rolling",
        "show_default": True,
        "help": "all-at-once stops every replica before it starts any.",
    },
    "primary": {
        "type": click.Choice(PRIMARY_POLICIES, case_sensitive=False),
        "default": "switchover",
        "show_default": True,
        "help": "What to do with a promoted replica that has unpromoted peers.",
    },
    "max_unavailable": {
        "type": click.IntRange(min=1),
        "default": 1,
        "show_default": True,
        "metavar": "N",
        "help": "How many replicas may be down at once, counting those that already are.",
    },
    "check": {"metavar": "CMD", "help": "A shell command that must succeed before anything changes."},
    "before_each": {
        "metavar": "CMD",
        "help": "A shell command to run before each replica stops, moves or reloads.",
    },
    "after_each": {"metavar": "CMD", "help": "A shell command to run after each replica is verified."},
    "health": {"metavar": "CMD", "help": "A shell command that succeeds if a replica serves."},
    "min_healthy": {
        "type": Duration(may_be_zero=True),
        "help": "How long each replica is watched. Default: 30s for the first of several, and else 5s.",
    },
    "timeout": {
        "type": Duration(may_be_zero=False),
        "help": "Bounds each step and each wait. Default: from the resource's timeouts.",
    },
    "allow_collateral": {
        "is_flag": True,
        "help": "Accept that a dependent clone restarts on several nodes at once.",
    },
    "override": {
        "multiple": True,
        "metavar": "REASON",
        "shell_complete": _complete_reason,
        "help": "Go ahead despite this one reason for a refusal. Repeatable.",
    },
    "force": {
        "is_flag": True,
        "help": "Override every reason that can be overridden, loss of data included.",
    },
}

resource = click.argument("resource", shell_complete=_complete_resource)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, also on failure.")
local = click.option("--local", is_flag=True, help="Only the replica on this node.")
comment = click.option("--comment", metavar="TEXT", help="Why. Shown by status, history and syslog.")
parallel = click.option(
    "--parallel", is_flag=True, help="Roll resources side by side where no constraint links them."
)


def dry_run(function: Callable[..., int]) -> Callable[..., int]:
    """Add the two flags that plan a change, and do not make it."""
    preflight = "Print the plan, and make every check on every node. No resource is touched."
    return _together(
        click.option("--dry-run", is_flag=True, help="Print the plan, and change nothing."),
        click.option("--preflight", is_flag=True, help=preflight),
    )(function)


def resources(*, required: bool) -> Decorator:
    metavar = "RESOURCE..." if required else "[RESOURCE]..."
    return click.argument(
        "resources", nargs=-1, required=required, metavar=metavar, shell_complete=_complete_resource
    )


def option(name: str) -> Decorator:
    """Return the flag for one field of Options."""
    return click.option(flag(name), name, **_OPTIONS[name])


def options_of(command: str) -> Decorator:
    """Return the flags for all the fields of Options that a command takes."""
    return _together(*map(option, ACCEPTED[command]))


def changing(command: str) -> Decorator:
    """Return the flags of a command that plans and makes a change."""
    return _together(options_of(command), comment, dry_run, as_json)


def shell(flag_name: str, line: str | None) -> tuple[str, ...]:
    """Return the arguments that run a shell line, or none if the flag was not given."""
    if line is None:
        return ()
    if not line.strip():
        raise InputError(Reason.BAD_USAGE, f"{flag_name} is empty. Is the variable behind it set?")
    return "/bin/sh", "-c", line


def keywords(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return a command's parameters as the keywords of its method in the API.

    Only the flags that were typed go into `options`, so that the manifest can fill in the others.
    """
    context = click.get_current_context()
    others = dict(parameters)
    typed: dict[str, Any] = {}
    for name in (field.name for field in fields(Options) if field.name in parameters):
        value = others.pop(name)
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            typed[name] = shell(flag(name), value) if name in COMMANDS else value
    return {**others, "options": Options(**typed)}


def _together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., int]) -> Callable[..., int]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate
