"""What systemd knows of a unit. Every function raises containers.NoAnswer if systemd cannot be asked."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import containers
from .containers import NoAnswer
from .machine import Machine

_PATIENCE = 10.0  # seconds
_PROPERTIES = (
    "LoadState,UnitFileState,ActiveState,SubState,Result,InvocationID,CanReload,ExecStart,Environment,"
    "EnvironmentFiles,User,WantedBy"
)
_SUFFIXES = (".service", ".socket", ".mount", ".timer", ".path")


@dataclass(frozen=True)
class Unit:
    name: str
    properties: Mapping[str, Sequence[str]]

    def __getitem__(self, name: str) -> str:
        return next(iter(self.properties.get(name, ())), "")

    @property
    def death(self) -> str:
        """Why it does not run, if it does not."""
        if self["ActiveState"] in ("active", "reloading"):
            return ""
        cause = self["Result"] if self["Result"] not in ("", "success") else self["SubState"]
        return f"{self.name} is {self['ActiveState']} ({cause})"

    @property
    def is_masked(self) -> bool:
        return self["LoadState"] == "masked" or self["UnitFileState"].startswith("masked")

    @property
    def environment(self) -> dict[str, str]:
        """The variables that it starts with. Its files are read now, as they would be at a start."""
        lines = [self["Environment"]]
        for entry in self.properties.get("EnvironmentFiles", ()):
            with contextlib.suppress(OSError):
                lines += Path(entry.rpartition(" (")[0]).read_text(errors="replace").splitlines()
        words: list[str] = []
        for line in lines:
            with contextlib.suppress(ValueError):  # an open quote
                words += shlex.split(line, comments=True)
        return dict(word.partition("=")[::2] for word in words if "=" in word)

    @property
    def command(self) -> list[str]:
        """What it starts, with its variables filled in. systemd does not show how that was quoted."""
        found, variables = re.search(r"argv\[\]=(.*?) ; ignore_errors=", self["ExecStart"]), self.environment
        line = re.sub(r"\$\{?(\w+)\}?", lambda match: variables.get(match[1], ""), found[1] if found else "")
        return line.split()


def name_of(agent: str) -> str:
    """Return the unit behind an agent such as systemd:nginx, or "" for an agent of another class."""
    standard, _, name = agent.partition(":")
    if standard not in ("systemd", "service"):
        return ""
    return name if name.endswith(_SUFFIXES) else f"{name}.service"


def show(machine: Machine, name: str) -> Unit:
    properties: dict[str, list[str]] = {}
    for line in _run(machine, "systemctl", "show", f"--property={_PROPERTIES}", "--", name).splitlines():
        key, _, value = line.partition("=")
        properties.setdefault(key, []).append(value)
    if "LoadState" not in properties:
        raise NoAnswer(f"systemd does not describe {name}")
    return Unit(name, properties)


def enabled_by(machine: Machine, unit: Unit) -> str:
    """Return the enabled unit by which this one starts at boot: itself, or a service that wants it."""
    wanting = (show(machine, name) for name in unit["WantedBy"].split() if name.endswith(".service"))
    return next((each.name for each in (unit, *wanting) if each["UnitFileState"] == "enabled"), "")


def journal(machine: Machine, name: str, lines: int) -> list[str]:
    return _run(
        machine, "journalctl", f"--unit={name}", f"--lines={lines}", "--output=cat", "--quiet"
    ).splitlines()


def _run(machine: Machine, *argv: str) -> str:
    code, output = containers.execute(machine, None, argv, _PATIENCE)
    if code:
        raise NoAnswer(f"{argv[0]} exited with {code}")
    return output
