"""The commands and their options. Each validates, calls the API, and prints."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from .. import __version__
from ..errors import Error, InputError, Interrupted, Refusal
from ..options import COMMANDS
from ..reasons import Reason
from ..results import SCHEMA, Report, failure
from ..system.machine import Machine
from . import flags, monitoring, output, reports, status_table, tripleo
from .progress import Progress

if TYPE_CHECKING:
    from ..api import Cluster


@dataclass(frozen=True)
class _Globals:
    cib: str | None
    crm_mon: str | None
    manifest: str | None
    verbosity: int
    machine: Machine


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
@click.option(
    "--manifest",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Take each service's checks, hooks and limits from this file. "
    "Default: /etc/pcmk-restart/services.yaml, if it exists.",
)
@click.option("-v", "--verbose", is_flag=True, help="Also show each call of Pacemaker's tools.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress; only results, warnings and errors.")
@click.version_option(__version__, prog_name="pcmk-restart", message="%(prog)s %(version)s")
@click.pass_context
def cli(
    context: click.Context,
    cib: str | None,
    crm_mon: str | None,
    manifest: str | None,
    verbose: bool,
    quiet: bool,
) -> None:
    """Restart Pacemaker resources one replica at a time, without an outage."""
    context.obj = _Globals(cib, crm_mon, manifest, int(verbose) - int(quiet), context.obj)


@cli.command()
@flags.resources(required=False)
@click.option(
    "--check",
    is_flag=True,
    help="Print one line, and exit with 3 unless all serves, passes its checks and can fail over.",
)
@click.option("--failover", is_flag=True, help="Show what the loss of each node would do to each service.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(monitoring.FORMATS),
    help="With --check: answer as a Nagios plugin does, or for node_exporter's textfile collector.",
)
@flags.as_json
@click.pass_obj
def status(
    given: _Globals,
    resources: tuple[str, ...],
    check: bool,
    failover: bool,
    format_name: str | None,
    as_json: bool,
) -> int:
    """Show resources, their replicas, and what stands in the way of a restart or a failover."""

    def read(cluster: Cluster) -> dict[str, Any]:
        return cluster.status(*resources, check=check, failover=failover)

    if format_name and (failover or as_json or not check):
        raise click.UsageError("--format goes with --check, and with neither --json nor --failover.")
    if format_name:
        return _for_monitoring(given, format_name, read)

    def show(document: dict[str, Any]) -> tuple[str, int]:
        if not check and not failover:
            return status_table.table(document), 0
        from . import failover_table

        parts = [status_table.table(document), failover_table.table(document)] if failover else []
        if check:
            parts.append(failover_table.verdict(document))
        return "\n\n".join(parts), Refusal.exit_code if document.get("complaint") else 0

    return _document(given, "resources", as_json, read, show)


@cli.command()
@flags.resources(required=False)
@click.option("--all", is_flag=True, help="Every enabled resource but fencing devices, leaders first.")
@click.option("--node", "nodes", multiple=True, metavar="NAME", help="Only the replica on NAME. Repeatable.")
@flags.local
@click.option("--outdated", is_flag=True, help="Only replicas on an old definition, or here on an old image.")
@click.option(
    "--old-binaries", is_flag=True, help="Only replicas whose program or a library has been replaced."
)
@click.option(
    "--if-changed",
    multiple=True,
    type=click.Path(readable=False),
    help="Restart only this node's replica, and only if this file or folder changed. Repeatable.",
)
@click.option("--config-hash", metavar="VALUE", help="The same, given a ready-made digest.")
@flags.parallel
@flags.changing("restart")
@click.pass_obj
def restart(given: _Globals, /, resources: tuple[str, ...], as_json: bool, **rest: Any) -> int:
    """Restart one replica at a time, and verify each before the next."""
    return _report(
        given, resources, as_json, lambda cluster: cluster.restart(*resources, **flags.keywords(rest))
    )


@cli.command()
@flags.resource
@click.option("--signal", metavar="NAME", help="Send this signal to the container of a plain bundle.")
@click.option(
    "--cmd", metavar="CMD", help="Or run this shell command. With neither, systemd reloads the unit."
)
@click.option(
    "--if-changed",
    multiple=True,
    type=click.Path(readable=False),
    help="Only if this file or folder changed. Repeatable.",
)
@flags.changing("reload")
@click.pass_obj
def reload(given: _Globals, /, resource: str, cmd: str | None, as_json: bool, **rest: Any) -> int:
    """Have this node's replica read its files again, without a restart."""
    return _report(
        given,
        [resource],
        as_json,
        lambda cluster: cluster.reload(resource, command=flags.shell("--cmd", cmd), **flags.keywords(rest)),
    )


@cli.command()
@flags.resource
@click.argument("pairs", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--image", metavar="IMAGE", help="A bundle's new image.")
@click.option(
    "--container-options", metavar="TEXT", help="A bundle's extra arguments for its container engine."
)
@click.option(
    "--mount",
    "mounts",
    multiple=True,
    metavar="SOURCE:TARGET[:OPTIONS]",
    help="Add or change a mount. Repeatable.",
)
@click.option("--unmount", "unmounts", multiple=True, metavar="TARGET", help="Remove a mount. Repeatable.")
@click.option(
    "--rollback",
    is_flag=True,
    help="Go back to the definition before the last update that succeeded. "
    "Give again any secret that it changed.",
)
@flags.changing("update")
@click.pass_obj
def update(given: _Globals, /, resource: str, pairs: tuple[str, ...], as_json: bool, **rest: Any) -> int:
    """Change a definition, and roll it from this node. NAME= removes a parameter."""

    def work(cluster: Cluster) -> Report:
        return cluster.update(resource, _parameters(pairs), **flags.keywords(rest))

    return _report(given, [resource], as_json, work)


@cli.command()
@click.argument("file", type=click.Path(readable=False))
@click.option(
    "--base",
    type=click.Path(readable=False),
    metavar="FILE",
    help="The file before it was edited. Only the edits between the two are applied.",
)
@flags.changing("push")
@click.pass_obj
def push(given: _Globals, /, file: str, as_json: bool, **rest: Any) -> int:
    """Roll a configuration that was edited in a file, as with pcs -f or crmsh."""
    return _report(given, [file], as_json, lambda cluster: cluster.push(file, **flags.keywords(rest)))


@cli.command()
@flags.resource
@click.option("--to", metavar="NODE", help="The new primary's node. Default: Pacemaker's choice.")
@flags.changing("switchover")
@click.pass_obj
def switchover(given: _Globals, /, resource: str, as_json: bool, **rest: Any) -> int:
    """Move the primary to another replica."""
    return _report(
        given, [resource], as_json, lambda cluster: cluster.switchover(resource, **flags.keywords(rest))
    )


@cli.command()
@click.argument("node", required=False)
@click.option("--all", is_flag=True, help="Plan the drain and undrain of each node, in the best order.")
@flags.changing("drain")
@click.pass_obj
def drain(given: _Globals, /, node: str | None, as_json: bool, **rest: Any) -> int:
    """Empty a node safely, and leave it in standby."""
    return _report(given, [node or ""], as_json, lambda cluster: cluster.drain(node, **flags.keywords(rest)))


@cli.command()
@click.argument("node")
@flags.changing("undrain")
@click.pass_obj
def undrain(given: _Globals, /, node: str, as_json: bool, **rest: Any) -> int:
    """End a node's standby, and wait until everything serves again."""
    return _report(given, [node], as_json, lambda cluster: cluster.undrain(node, **flags.keywords(rest)))


@cli.command()
@flags.resource
@click.option("--node", metavar="NAME", help="Only the replica on NAME.")
@flags.local
@click.option(
    "--role",
    metavar="ROLE",
    help="Until those replicas have at least this role: Started, Unpromoted or Promoted.",
)
@click.option("--anywhere", metavar="ROLE", help="And until some replica has this role.")
@flags.options_of("wait")
@flags.as_json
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
@flags.option("override")
@flags.option("force")
@flags.parallel
@flags.comment
@flags.dry_run
@flags.as_json
@click.pass_obj
def apply(given: _Globals, /, manifest: str, as_json: bool, **options: Any) -> int:
    """Run init commands, then restart on this node what has changed."""
    return _report(given, [manifest], as_json, lambda cluster: cluster.apply(manifest, **options))


@cli.command()
@flags.resources(required=False)
@flags.options_of("recover")
@flags.comment
@flags.as_json
@click.pass_obj
def recover(
    given: _Globals, /, resources: tuple[str, ...], comment: str | None, as_json: bool, **lines: str | None
) -> int:
    """Finish or undo what a killed run left."""

    def work(cluster: Cluster) -> Report:
        commands = {name: flags.shell(COMMANDS[name], line) for name, line in lines.items()}
        return cluster.recover(*resources, comment=comment, **commands)

    return _report(given, resources, as_json, work)


@cli.command()
@flags.resources(required=False)
@flags.as_json
@click.pass_obj
def history(given: _Globals, resources: tuple[str, ...], as_json: bool) -> int:
    """Show the last runs: when, from where, why, and how they ended."""
    return _document(
        given,
        "runs",
        as_json,
        lambda cluster: cluster.history(*resources),
        lambda found: (reports.history(found), 0),
    )


@cli.command()
@flags.resources(required=True)
@flags.as_json
@click.pass_obj
def cancel(given: _Globals, resources: tuple[str, ...], as_json: bool) -> int:
    """From any node, have a run stop after its current step."""
    return _report(given, resources, as_json, lambda cluster: cluster.cancel(*resources))


@cli.command("install-observer")
@flags.as_json
@click.pass_obj
def install_observer(given: _Globals, as_json: bool) -> int:
    """After pip: let runs on other nodes see this one."""
    return _report(given, ["observer"], as_json, lambda cluster: cluster.install_observer())


@cli.command(hidden=True)
@click.pass_obj
def observe(given: _Globals) -> int:
    """Answer one run's questions about this node. Only the observer's resource agent calls this."""
    from ..observer.serve import serve
    from ..system.saved import source

    try:
        serve(source(None, None, lambda event: None, given.machine), os.environ)
    except Error as error:
        output.error(error.message)
        return error.exit_code
    return 0


cli.add_command(tripleo.group)


def run(arguments: Sequence[str], machine: Machine | None = None) -> int:
    """Run a command line, and return its exit code."""
    try:
        code = cli.main(list(arguments), "pcmk-restart", standalone_mode=False, obj=machine or Machine())
    except click.ClickException as error:
        try:
            error.show()
        except OSError as problem:
            output.give_up_on(output.STDERR, problem)
        if "--json" in arguments:
            output.document(failure([""], InputError(Reason.BAD_USAGE, error.format_message())).to_json())
        if {"--format=nagios", "--format nagios"} & {
            *arguments,
            *map(" ".join, zip(arguments, arguments[1:])),
        }:
            return _answer_monitoring(*monitoring.of_error("nagios", error.format_message()))  # 2 is CRITICAL
        return InputError.exit_code
    except OSError as problem:  # from click, which prints the help and the version itself
        output.give_up_on(output.STDOUT, problem)
        return Error.exit_code
    return int(code or 0)


def _parameters(pairs: Sequence[str]) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for pair in pairs:
        name, sign, value = pair.partition("=")
        if not sign or name in parameters:  # the argument is not quoted back, since it may be a password
            raise InputError(
                Reason.BAD_USAGE, "Give each parameter once, as NAME=VALUE, or as NAME= to remove it."
            )
        parameters[name] = value
    return parameters


def _cluster(given: _Globals, progress: Progress) -> Cluster:
    from ..api import Cluster

    return Cluster(
        given.cib, given.crm_mon, manifest=given.manifest, on_event=progress.show, _machine=given.machine
    )


def _document(
    given: _Globals,
    listing: str,
    as_json: bool,
    read: Callable[[Cluster], dict[str, Any]],
    show: Callable[[dict[str, Any]], tuple[str, int]],
) -> int:
    """Run a command that only reads, print its document, and return the exit code."""
    try:
        with Progress(given.verbosity) as progress:
            document = read(_cluster(given, progress))
    except Error as error:
        if as_json:
            output.document(
                {"schema": SCHEMA, listing: [], "error": {"reason": error.reason, "message": error.message}}
            )
        output.error(error.message)
        return error.exit_code
    text, code = show(document)
    is_shown = output.document(document) if as_json else output.echo(text)
    return code or (0 if is_shown else Error.exit_code)


def _for_monitoring(given: _Globals, format_name: str, read: Callable[[Cluster], dict[str, Any]]) -> int:
    try:
        with Progress(-1) as progress:
            document = read(_cluster(given, progress))
    except Error as error:
        output.error(error.message)
        return _answer_monitoring(*monitoring.of_error(format_name, error.message))
    return _answer_monitoring(*monitoring.of(format_name, document))


def _answer_monitoring(text: str, code: int) -> int:
    return code if output.echo(text) else Refusal.exit_code


def _report(given: _Globals, asked: Sequence[str], as_json: bool, work: Callable[[Cluster], Report]) -> int:
    """Run a command that makes a report, print that, and return the exit code."""
    try:
        with Progress(given.verbosity) as progress:
            report = work(_cluster(given, progress))
        reports.show(report, to_stdout=not as_json)
    except (Error, Interrupted) as error:
        output.error(error.message)
        report = failure(asked or [""], error)
    if as_json:
        output.document(report.to_json())
    return report.exit_code
