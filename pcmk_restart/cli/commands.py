"""The commands and their options. Each validates, calls the API, and prints."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from .. import __version__
from ..errors import Error, InputError, Interrupted
from ..formats import values
from ..options import PRIMARY_POLICIES, STRATEGIES, Options
from ..results import SCHEMA, Report, failure
from . import output, tripleo

if TYPE_CHECKING:
    from ..api import Cluster


@dataclass(frozen=True)
class _Globals:
    cib: str | None
    crm_mon: str | None
    verbosity: int


class _Duration(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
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


def _complete_resource(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from ..api import Cluster

    given = context.find_root().params
    try:
        listed = Cluster(given.get("cib"), given.get("crm_mon")).status()["resources"]
    except Error:
        return []
    return [each["id"] for each in listed if each["id"].startswith(typed)]


def _resources(*, required: bool) -> Callable[[Callable[..., int]], Callable[..., int]]:
    metavar = "RESOURCE..." if required else "[RESOURCE]..."
    return click.argument(
        "resources", nargs=-1, required=required, metavar=metavar, shell_complete=_complete_resource
    )


_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, also on failure.")
_local = click.option("--local", is_flag=True, help="Only the replica on this node.")
_dry_run = click.option("--dry-run", is_flag=True, help="Print the plan, and change nothing.")
_parallel = click.option(
    "--parallel", is_flag=True, help="Roll resources side by side where no constraint links them."
)
_health = click.option(
    "--health-cmd", metavar="CMD", help="A shell command that must succeed for a replica to count as back."
)
_timeout = click.option(
    "--timeout",
    type=_Duration(zero=False),
    help="Bounds each step and each wait. Default: from the resource's timeouts.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--cib",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Read this saved CIB instead of the cluster; - is standard input.",
)
@click.option(
    "--crm-mon",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Read this saved crm_mon XML instead of the cluster.",
)
@click.option("-v", "--verbose", is_flag=True, help="Also show each call of Pacemaker's tools.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress; only results, warnings and errors.")
@click.version_option(__version__, prog_name="pcmk-restart", message="%(prog)s %(version)s")
@click.pass_context
def cli(context: click.Context, cib: str | None, crm_mon: str | None, verbose: bool, quiet: bool) -> None:
    """Restart Pacemaker resources one replica at a time, without an outage."""
    context.obj = _Globals(cib, crm_mon, verbose - quiet)


@cli.command()
@_resources(required=False)
@_json
@click.pass_obj
def status(given: _Globals, resources: tuple[str, ...], as_json: bool) -> int:
    """Show resources, their replicas, and what stands in the way of a restart."""
    try:
        with output.Progress(given.verbosity) as progress:
            document = _cluster(given, progress).status(*resources)
    except Error as error:
        if as_json:
            problem = {"reason": error.reason, "message": error.message}
            click.echo(json.dumps({"schema": SCHEMA, "resources": [], "error": problem}, indent=2))
        output.error(error.message)
        return error.exit_code
    click.echo(
        json.dumps(document, indent=2) if as_json else output.table(document), color=output.in_colour(1)
    )
    return 0


@cli.command()
@_resources(required=True)
@click.option("--node", "nodes", multiple=True, metavar="NAME", help="Only the replica on NAME. Repeatable.")
@_local
@click.option(
    "--strategy",
    type=click.Choice(STRATEGIES, case_sensitive=False),
    default="rolling",
    show_default=True,
    help="all-at-once stops every replica before it starts any.",
)
@click.option(
    "--primary",
    type=click.Choice(PRIMARY_POLICIES, case_sensitive=False),
    default="switchover",
    show_default=True,
    help="What to do with a promoted replica that has unpromoted peers.",
)
@click.option(
    "--max-unavailable",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    metavar="N",
    help="How many replicas may be down at once, counting those that already are.",
)
@_health
@click.option(
    "--min-healthy",
    type=_Duration(zero=True),
    help="How long a replica must stay well. Default: 5s for a plain container on this node, else 0.",
)
@_timeout
@click.option(
    "--if-changed",
    multiple=True,
    type=click.Path(readable=False),
    help="Restart only this node's replica, and only if this file or folder changed. Repeatable.",
)
@click.option("--config-hash", metavar="VALUE", help="The same, given a ready-made digest.")
@click.option(
    "--allow-collateral",
    is_flag=True,
    help="Accept that a dependent clone restarts on several nodes at once.",
)
@click.option("--force", is_flag=True, help="Override the guards of particular agents.")
@_parallel
@_dry_run
@_json
@click.pass_obj
def restart(
    given: _Globals,
    /,
    resources: tuple[str, ...],
    nodes: tuple[str, ...],
    local: bool,
    health_cmd: str | None,
    if_changed: tuple[str, ...],
    config_hash: str | None,
    parallel: bool,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Restart one replica at a time, and prove each before the next."""
    return _report(
        given,
        resources,
        as_json,
        lambda cluster: cluster.restart(
            *resources,
            nodes=nodes,
            local=local,
            options=Options(health=_shell(health_cmd), **options),
            if_changed=if_changed,
            config_hash=config_hash,
            parallel=parallel,
            dry_run=dry_run,
        ),
    )


@cli.command()
@click.argument("resource", shell_complete=_complete_resource)
@click.option("--node", metavar="NAME", help="Only the replica on NAME.")
@_local
@click.option(
    "--role",
    metavar="ROLE",
    help="Until those replicas have at least this role: Started, Unpromoted or Promoted.",
)
@click.option("--anywhere", metavar="ROLE", help="And until some replica has this role.")
@_timeout
@_json
@click.pass_obj
def wait(given: _Globals, /, resource: str, as_json: bool, **options: Any) -> int:
    """Wait until a resource is ready, and give up early if it cannot be."""
    return _report(given, [resource], as_json, lambda cluster: cluster.wait(resource, **options))


@cli.command()
@click.argument("manifest", type=click.Path(readable=False))
@click.option("--step", type=int, metavar="N", help="Only the services of this step.")
@click.option(
    "--strict",
    is_flag=True,
    help="Exit with 3 if a service is disabled or unmanaged, instead of skipping it.",
)
@click.option(
    "--force", is_flag=True, help="Try a definition that has failed before, and override the agents' guards."
)
@_parallel
@_dry_run
@_json
@click.pass_obj
def apply(given: _Globals, /, manifest: str, as_json: bool, **options: Any) -> int:
    """Run init commands, then restart on this node what has changed."""
    return _report(given, [manifest], as_json, lambda cluster: cluster.apply(manifest, **options))


@cli.command()
@_resources(required=False)
@_health
@_json
@click.pass_obj
def recover(given: _Globals, resources: tuple[str, ...], health_cmd: str | None, as_json: bool) -> int:
    """Finish or undo what a killed run left."""
    return _report(
        given, resources, as_json, lambda cluster: cluster.recover(*resources, health=_shell(health_cmd))
    )


@cli.command()
@_resources(required=True)
@_json
@click.pass_obj
def cancel(given: _Globals, resources: tuple[str, ...], as_json: bool) -> int:
    """From any node, have a run stop after its current step."""
    return _report(given, resources, as_json, lambda cluster: cluster.cancel(*resources))


cli.add_command(tripleo.group)


def run(arguments: Sequence[str]) -> int:
    try:
        return int(cli.main(list(arguments), "pcmk-restart", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        if "--json" in arguments:
            click.echo(
                json.dumps(failure([""], InputError("bad-usage", error.format_message())).to_json(), indent=2)
            )
        return InputError.exit_code


def _shell(command: str | None) -> tuple[str, ...]:
    if command is not None and not command.strip():
        raise InputError("bad-usage", "--health-cmd is empty. Is the variable behind it set?")
    return () if command is None else ("/bin/sh", "-c", command)


def _cluster(given: _Globals, progress: output.Progress) -> Cluster:
    from ..api import Cluster

    return Cluster(given.cib, given.crm_mon, on_event=progress.show)


def _report(given: _Globals, asked: Sequence[str], as_json: bool, work: Callable[[Cluster], Report]) -> int:
    try:
        with output.Progress(given.verbosity) as progress:
            report = work(_cluster(given, progress))
        output.results(report, to_stdout=not as_json)
    except (Error, Interrupted) as error:
        output.error(error.message)
        report = failure(asked or [""], error)
    if as_json:
        click.echo(json.dumps(report.to_json(), indent=2))
    return report.exit_code
