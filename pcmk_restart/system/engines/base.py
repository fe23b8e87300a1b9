"""What we need of a container engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

PATIENCE = 5.0  # seconds for an answer of the engine itself


class NoAnswer(Exception):
    """The engine, or a command given to it, could not be run or did not answer."""


class Execution(NamedTuple):
    """A command to run beside a container's service."""

    argv: Sequence[str]
    timeout: float
    env: Mapping[str, str]  # this and `data`, its input, are for secrets
    data: bytes = b""
    is_privileged: bool = False


class Trial(NamedTuple):
    """A container that runs one command with the mounts of another, and is then removed."""

    image: str
    argv: Sequence[str]
    beside: str
    network: str  # "host", or "container:NAME"
    user: str
    directory: str
    environment: Sequence[str]
    timeout: float


class Engine(Protocol):
    """Every method raises NoAnswer if the engine cannot be asked."""

    def inspect(self, kind: str, name: str) -> dict[str, Any] | None:
        """Return the description of a "container" or an "image", or None if there is no such one."""

    def inspect_all(self, containers: Sequence[str], images: Sequence[str]) -> list[dict[str, Any]]:
        """Return the descriptions of those that exist, in order."""

    def execute(self, container: str, execution: Execution) -> tuple[int, str]:
        """Return the exit code, and the output. That has standard error too if the command failed."""

    def try_out(self, trial: Trial) -> tuple[int, str]:
        """Return the exit code, and the output."""

    def send_signal(self, container: str, name: str) -> None: ...

    def following(self, container: str) -> list[str]:
        """Return a command that waits for a container to start, and then prints its log as it grows."""


def output(code: int, stdout: bytes | None, stderr: bytes | None) -> tuple[int, str]:
    return code, (((stderr or b"") if code else b"") + (stdout or b"")).decode(errors="replace")
