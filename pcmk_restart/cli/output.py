"""Writes to standard output and standard error, whether they are a terminal, a file or a closed pipe."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

STDOUT, STDERR = 1, 2
_COLOURS = {
    **dict.fromkeys(("ready", "restarted", "unchanged", "planned"), "green"),
    **dict.fromkeys(("failed", "blocked", "refused", "timeout", "error"), "red"),
}


def echo(text: str, *, err: bool = False, newline: bool = True) -> bool:
    """Print the text, and return False if it is lost. A stream that fails never ends a run half-way.

    A reader that has closed its pipe wanted no more, so that is no loss.
    """
    descriptor = STDERR if err else STDOUT
    try:
        # On a terminal without colour, the escapes that redraw the progress line must still pass.
        click.echo(text, err=err, nl=newline, color=is_terminal(descriptor))
    except OSError as problem:
        return give_up_on(descriptor, problem)
    return True


def give_up_on(descriptor: int, problem: OSError) -> bool:
    """Discard all further output to a stream that has failed. Return False if that loses a result."""
    # Python would otherwise write the rest again as it exits, and replace our exit code with 120.
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, descriptor)
    os.close(null)
    if descriptor == STDERR or isinstance(problem, BrokenPipeError):
        return True
    error(f"Cannot write to standard output ({problem.strerror}).")
    return False


def error(message: str) -> None:
    echo(f"{coloured('error', descriptor=STDERR)}: {plain(message)}", err=True)


def document(content: dict[str, Any]) -> bool:
    """Print a JSON document, and return False if it is lost."""
    return echo(json.dumps(content, indent=2))


def plain(text: str) -> str:
    """Return the text with control characters as escapes, so that a name cannot forge a line."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def coloured(word: str, text: str | None = None, *, descriptor: int = STDOUT) -> str:
    """Return the word, or `text`, in the colour of the state or outcome that the word names."""
    text = word if text is None else text
    return click.style(text, fg=_COLOURS.get(word, "yellow")) if _has_colour(descriptor) else text


def aligned(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the cells of a table, with each column but the last padded to one width."""
    shown = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown)]
    return [[*map(str.ljust, row[:-1], widths), row[-1]] for row in shown]


def is_terminal(descriptor: int) -> bool:
    stream = sys.stdout if descriptor == STDOUT else sys.stderr
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def _has_colour(descriptor: int) -> bool:
    return is_terminal(descriptor) and not os.environ.get("NO_COLOR")
