"""The arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from ..errors import Error, InputError
from ..formats import values
from ..options import COMMANDS, PRIMARY_POLICIES, STRATEGIES, Options
from ..reasons import Reason

Decorator = Callable[[Callable[..., int]], Callable[..., int]]


class Duration(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    name = "duration"

    def __init__(self, *, zero: bool) -> None:
        self.zero = zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = values.duration(str(value))
        if seconds is None or not (seconds or self.zero):
            self.fail(
                f"{value!r} is not a duration{'' if self.zero else ' above zero'}, such as 90, 90s or 5min."
            )
        return seconds


def complete_resource(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from ..api import Cluster

    given = context.find_root().params
    try:
        listed = Cluster(given.get("cib"), given.get("crm_mon")).status()["resources"]
    except Error:
        return []
    return [each["id"] for each in listed if each["id"].startswith(typed)]


def resources(*, required: bool) -> Decorator:
    metavar = "RESOURCE..." if required else "[RESOURCE]..."
    return click.argument(
        "resources", nargs=-1, required=required, metavar=metavar, shell_complete=complete_resource
    )


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, also on failure.")
local = click.option("--local", is_flag=True, help="Only the replica on this node.")
dry_run = click.option("--dry-run", is_flag=True, help="Print the plan, and change nothing.")
parallel = click.option(
    "--parallel", is_flag=True, help="Roll resources side by side where no constraint links them."
)
health = click.option(
    "--health-cmd",
    "health",
    metavar="CMD",
    help="A shell command that must succeed for a replica to count as back.",
)
timeout = click.option(
    "--timeout",
    type=Duration(zero=False),
    help="Bounds each step and each wait. Default: from the resource's timeouts.",
)
resource = click.argument("resource", shell_complete=complete_resource)
comment = click.option("--comment", metavar="TEXT", help="Why. Shown by status, history and syslog.")
check = click.option(
    "--check-cmd", "check", metavar="CMD", help="A shell command that must succeed before anything stops."
)
before_each = click.option(
    "--before-each", metavar="CMD", help="A shell command to run before each replica stops."
)
after_each = click.option(
    "--after-each", metavar="CMD", help="A shell command to run after each replica is proven."
)
strategy = click.option(
    "--strategy",
    type=click.Choice(STRATEGIES, case_sensitive=False),
    default="rolling",
    show_default=True,
    help="all-at-once stops every replica before it starts any.",
)
primary = click.option(
    "--primary",
    type=click.Choice(PRIMARY_POLICIES, case_sensitive=False),
    default="switchover",
    show_default=True,
    help="What to do with a promoted replica that has unpromoted peers.",
)
max_unavailable = click.option(
    "--max-unavailable",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    metavar="N",
    help="How many replicas may be down at once, counting those that already are.",
)
min_healthy = click.option(
    "--min-healthy",
    type=Duration(zero=True),
    help="How long a replica must stay well. Default: 5s for a plain container on this node, else 0.",
)
allow_collateral = click.option(
    "--allow-collateral",
    is_flag=True,
    help="Accept that a dependent clone restarts on several nodes at once.",
)
force = click.option("--force", is_flag=True, help="Override the guards of particular agents.")


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., int]) -> Callable[..., int]:
        for each in reversed(decorators):
            function = each(function)
        return function

    return decorate


rolling = together(
    strategy, primary, max_unavailable, check, before_each, after_each, health, min_healthy, allow_collateral
)
changing = together(timeout, comment, dry_run, as_json)


def shell(flag: str, line: str | None) -> tuple[str, ...]:
    if line is not None and not line.strip():
        raise InputError(Reason.BAD_USAGE, f"{flag} is empty. Is the variable behind it set?")
    return () if line is None else ("/bin/sh", "-c", line)


def keywords(given: dict[str, Any]) -> dict[str, Any]:
    """For a method of the API: the values that belong to `Options` are gathered in one."""
    own: dict[str, Any] = {
        name: shell(COMMANDS[name], v) if name in COMMANDS else v
        for name, v in given.items()
        if hasattr(Options, name)
    }
    return {**{name: value for name, value in given.items() if name not in own}, "options": Options(**own)}
