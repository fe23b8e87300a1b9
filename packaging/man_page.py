"""Prints the man page, pcmk-restart(1), from the command's own options."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator

import click

from pcmk_restart import __version__
from pcmk_restart.cli.commands import cli

NAME = "pcmk-restart"
DESCRIPTION = (
    "pcmk-restart restarts Pacemaker resources and bundles one replica at a time, and verifies each replica "
    "before it stops the next. Run it on any cluster node, as root or as a member of the group haclient. "
    "It has no daemon, and keeps its state in the CIB. A service with one instance is down while it restarts "
    "or moves.",
    "RESOURCE is any name that crm_mon shows: a top-level id, the primitive inside, a container or a guest. "
    "A duration is written as 90, 90s, 5min, 1h or PT5M.",
    "pacemaker_restart_bundle.sh, pacemaker_wait_bundle.sh and pacemaker_mutex_restart_bundle.sh stand in "
    "for TripleO's scripts. They are the commands under pcmk-restart tripleo.",
)
EXIT_STATUS = {
    "0": "Done, or there was nothing to do.",
    "1": "A step failed. The message says what serves now, and what to type next.",
    "2": "The command line or an input file is wrong.",
    "3": "Refused, since going ahead would not be safe. For status --check: something is not ready.",
    "4": "Timed out.",
    "5": "The cluster cannot be reached, or Pacemaker's tools cannot be run.",
    "129, 130, 143": "Interrupted by SIGHUP, SIGINT or SIGTERM.",
}
ENVIRONMENT = {
    "PCMK_RESTART_LOCAL_NODE": "This node's name in the cluster, where its host name is another.",
    "NO_COLOR": "Turns colour off.",
    "TMPDIR": "Where private copies of the CIB are kept while Pacemaker's scheduler reads them.",
}
FILES = {
    "/etc/pcmk-restart/services.yaml": "The default manifest, with each service's checks and hooks. "
    "It is optional, and only root may be able to write to it.",
    "/usr/share/doc/pcmk-restart/examples/": "Manifests to start from.",
    "/usr/share/doc/pcmk-restart/docs/": "The manual. Start in tasks/; codes.md explains each reason.",
}
EXAMPLES = {
    "pcmk-restart restart galera-bundle --dry-run": "Show the plan, and change nothing.",
    "pcmk-restart restart galera-bundle": "Restart one replica at a time.",
    "pcmk-restart drain node-1": "Move every service off a node, and put the node in standby.",
    "pcmk-restart recover": "Finish what a killed run left undone.",
}


def page() -> Iterator[str]:
    """Yields the lines of the page, in roff."""
    built = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH") or time.time()))
    yield f'.TH {NAME.upper()} 1 {time.strftime("%Y-%m-%d", built)} "{NAME} {__version__}" "User Commands"'
    yield from (".nh", ".ad l")  # An option that is split over two lines cannot be searched for.
    yield from (".SH NAME", rf"{NAME} \- rolling restarts for Pacemaker clusters")
    context = click.Context(cli, info_name=NAME, **cli.context_settings)
    yield from (".SH SYNOPSIS", _usage(context), ".SH DESCRIPTION")
    yield from _paragraphs(DESCRIPTION)
    yield from (".SH OPTIONS", "These go before the command.")
    yield from _options(context)
    yield ".SH COMMANDS"
    yield from _commands(cli, context)
    tables = {"EXIT STATUS": EXIT_STATUS, "ENVIRONMENT": ENVIRONMENT, "FILES": FILES, "EXAMPLES": EXAMPLES}
    for title, table in tables.items():
        yield f".SH {title}"
        yield from _definitions(table.items())
    yield from (".SH SEE ALSO", ".BR crm_mon (8),", ".BR crm_resource (8),", ".BR crm_simulate (8)")


def _commands(group: click.Group, parent: click.Context) -> Iterator[str]:
    for name, command in group.commands.items():
        if command.hidden:
            continue
        context = click.Context(command, parent, info_name=name)
        yield f".SS {_escape(context.command_path.removeprefix(NAME))}"
        yield from (_usage(context), ".PP")
        yield from _paragraphs((command.help or "").split("\n\n"))
        yield from _options(context)
        if isinstance(command, click.Group):
            yield from _commands(command, context)


def _usage(context: click.Context) -> str:
    arguments = " ".join(context.command.collect_usage_pieces(context))
    return rf"\fB{_escape(context.command_path)}\fR {_escape(arguments)}"


def _options(context: click.Context) -> Iterator[str]:
    options = [option for option in context.command.params if isinstance(option, click.Option)]
    records = [option.get_help_record(context) for option in options]
    return _definitions(record for record in records if record)


def _definitions(entries: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, meaning in entries:
        yield from (".TP", rf"\fB{_escape(term)}\fR", _escape(meaning))


def _paragraphs(texts: Iterable[str]) -> Iterator[str]:
    yield "\n.PP\n".join(map(_escape, texts))


def _escape(text: str) -> str:
    """Returns the text as one line that roff prints as it is."""
    line = " ".join(text.replace("\b", "").split())
    line = line.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return rf"\&{line}" if line.startswith(".") else line


if __name__ == "__main__":
    print("\n".join(page()))
