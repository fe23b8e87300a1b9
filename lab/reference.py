"""Prints docs/cli.md from the options themselves: python -m lab.reference > docs/cli.md"""

from __future__ import annotations

from collections.abc import Iterator

import click

from pcmk_restart.cli.commands import cli

INTRODUCTION = """\
# Command reference

Generated from the options by `python -m lab.reference`.

`RESOURCE` is any name that an operator sees: a top-level id, the primitive inside, a container, a guest,
or `name:1`. A name for one replica means that replica, and a group's member means that member and what
follows it. A node's name may be short, fully qualified or in another case, if only one node matches.
`PCMK_RESTART_LOCAL_NODE` names this node where its host name does not. A duration is `90`, `90s`, `5min`,
`1h` or `PT5M`. `NO_COLOR` turns colour off.

The defaults below hold where [the manifest](manifest.md) says nothing for the resource. The reasons that
`--override` takes are in [codes.md](codes.md).
"""


def page() -> str:
    return "\n".join([INTRODUCTION, *_section(cli, "pcmk-restart")])


def _section(command: click.Command, name: str) -> Iterator[str]:
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    words = [name, "[OPTIONS]"] if options else [name]
    words += [_argument(parameter) for parameter in command.params if isinstance(parameter, click.Argument)]
    if isinstance(command, click.Group):
        words.append("COMMAND")
    yield f"## `{' '.join(words)}`\n"
    yield " ".join((command.help or "").split()) + "\n"
    if options:
        yield "\n".join(["| Option | Meaning |", "|---|---|", *map(_row, options)]) + "\n"
    if isinstance(command, click.Group):
        for word, subcommand in command.commands.items():
            yield from _section(subcommand, f"{name} {word}".removeprefix("pcmk-restart "))


def _argument(argument: click.Argument) -> str:
    name = (argument.name or "").upper()
    return argument.metavar or (name if argument.required else f"[{name}]")


def _row(option: click.Option) -> str:
    choices = "\\|".join(map(str, getattr(option.type, "choices", ())))
    value = "" if option.is_flag else f" {option.metavar or choices or option.type.name.upper()}"
    default = f" Default: {option.default}." if option.show_default else ""
    return f"| `{', '.join(option.opts)}{value}` | {option.help}{default} |"


if __name__ == "__main__":
    print(page(), end="")
