"""The command lines of TripleO's scripts. They check their own arguments, since bad ones exit with 1."""

from __future__ import annotations

import os
import syslog
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from ..errors import Error, InputError, Interrupted
from ..reasons import Reason
from ..results import failure
from . import output, reports
from .progress import Progress

if TYPE_CHECKING:
    from ..tripleo.scripts import Call, Ending, Scripts

_RESTART = "SERVICE RESOURCE BUNDLE LOCAL_ROLE [ANYWHERE_ROLE]"
_EARLY_RESTART = "BUNDLE SERVICE"
_WAIT = "RESOURCE BUNDLE LOCAL_ROLE [ANYWHERE_ROLE] [HOST] [TIMEOUT]"
_MUTEX = f"--lock {_RESTART}"


@click.group("tripleo")
def group() -> None:
    """Stand in for TripleO's restart scripts."""


def _script(name: str, usage: str) -> Callable[[Callable[..., int]], click.Command]:
    command = group.command(name, context_settings={"ignore_unknown_options": True})
    words = click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar=usage)
    return lambda function: command(words(function))


@_script("restart-bundle", _RESTART)
def restart_bundle(words: tuple[str, ...]) -> int:
    """As pacemaker_restart_bundle.sh: this node's replica in a minor update, or all in a stack update."""
    if len(words) == 2:
        return _run(words, _EARLY_RESTART, lambda scripts: scripts.early_restart_bundle(*words))
    return _run(words, _RESTART, lambda scripts: scripts.restart_bundle(words[0], _call(words[1:])))


@_script("wait-bundle", _WAIT)
def wait_bundle(words: tuple[str, ...]) -> int:
    """As pacemaker_wait_bundle.sh: wait for a role on one host, and for a role anywhere."""
    host = words[4] if len(words) > 4 else ""
    timeout = words[5] if len(words) > 5 else ""
    return _run(words, _WAIT, lambda scripts: scripts.wait_bundle(_call(words[:4]), host, timeout))


@_script("mutex-restart-bundle", _MUTEX)
def mutex_restart_bundle(words: tuple[str, ...]) -> int:
    """As pacemaker_mutex_restart_bundle.sh: restart this node's replica under a cluster-wide lock."""
    return _run(words, _MUTEX, lambda scripts: scripts.mutex_restart_bundle(words[1], _call(words[2:])))


def _call(words: Sequence[str]) -> Call:
    from ..tripleo.scripts import Call

    return Call.parse(*words)


def _fits(words: Sequence[str], usage: str) -> bool:
    """Whether the arguments are as many as the usage allows, with its flags and no others."""
    wanted = usage.split()
    if not len(wanted) - usage.count("[") <= len(words) <= len(wanted):
        return False
    return all(
        word == name if name.startswith("-") else not word.startswith("--")
        for word, name in zip(words, wanted)
    )


def _run(words: Sequence[str], usage: str, work: Callable[[Scripts], Ending]) -> int:
    """Do a script's work, print the result, and return the exit code that the script would give."""
    from ..system import saved
    from ..tripleo import scripts as tripleo

    context = click.get_current_context()
    given = context.obj
    strict = False
    try:
        settings = tripleo.Settings.read(os.environ)
        strict = settings.strict_exit
        if not _fits(words, usage):
            raise InputError(Reason.BAD_USAGE, f"Wrong arguments. Usage: {context.command_path} {usage}")
        with Progress(given.verbosity) as progress:
            cluster = saved.source(given.cib, given.crm_mon, progress.show, given.machine)
            ending = work(tripleo.Scripts(cluster, progress.show, settings, given.manifest))
        reports.show(ending.report, to_stdout=True)
    except (Error, Interrupted) as error:
        output.error(error.message)
        ending = tripleo.Ending(failure([""], error))
    code = tripleo.exit_code(ending, strict=strict)
    if given.cib is None and given.crm_mon is None:
        # Like the scripts, and unlike our other commands, we log also when nothing was done.
        (result,) = ending.report.results
        call = " ".join((context.info_name or "", *words))
        syslog.openlog(tripleo.SYSLOG_TAG, syslog.LOG_PID, syslog.LOG_DAEMON)
        syslog.syslog(
            syslog.LOG_NOTICE, output.plain(f"{call}: exit {code}, {result.outcome}: {result.message}")
        )
    return code
