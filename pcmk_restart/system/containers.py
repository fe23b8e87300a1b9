"""Asks the container engine on this host, podman or docker."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ..formats import values
from ..formats.crm_mon import CONTAINER
from .engines import command_line
from .engines.base import Engine, Execution
from .engines.base import NoAnswer as NoAnswer
from .machine import Machine

_SOCKET = "/run/podman/podman.sock"
_TIMESTAMP = re.compile(r"(?P<seconds>.{19})(?P<fraction>\.[0-9]+)?(?P<zone>Z|[+-][0-9:]{5})")


class Container(NamedTuple):
    running: bool
    image: str  # The image's ID.
    created: float  # Seconds since the epoch. Pacemaker makes a new container at each start.
    exit_code: int
    # The main process, or 0 if none runs. The number is the host's: a sidecar sees it only with --pid=host.
    pid: int = 0
    control_port: int = 0  # On which Pacemaker Remote listens in it, or 0 in a plain container.


def inspect(machine: Machine, name: str) -> Container | None:
    """Return the state of a container on this host, or None if there is no such container."""
    found = engine_for(machine, name).inspect("container", name)
    if found is None:
        return None
    state = found.get("State", {})
    environment = dict(setting.partition("=")[::2] for setting in found.get("Config", {}).get("Env") or ())
    return Container(
        running=bool(state.get("Running")),
        image=_without_algorithm(found.get("Image")),
        created=_epoch_seconds(found.get("Created")),
        exit_code=state.get("ExitCode", 0),
        pid=state.get("Pid", 0),
        control_port=values.integer(environment.get("PCMK_remote_port")),
    )


def image_id(machine: Machine, engine: str, reference: str) -> str | None:
    """Return the ID of the image that a reference names now, or None if it names none on this host."""
    found = _reach(machine, engine).inspect("image", reference)
    return None if found is None else _without_algorithm(found.get("Id"))


def image_ids(machine: Machine, names: Sequence[str], references: Sequence[str]) -> dict[str, str]:
    """Return the image ID of each container and image reference, or nothing unless all of them exist."""
    try:
        objects = engine_for(machine, names[0]).inspect_all(names, references)
    except NoAnswer:
        return {}
    ids, asked = (
        [_without_algorithm(found.get("Image") or found.get("Id")) for found in objects],
        [*names, *references],
    )
    return dict(zip(asked, ids)) if len(ids) == len(asked) else {}


def execute(
    machine: Machine,
    container: str | None,
    argv: Sequence[str],
    timeout: float,
    *,
    env: Mapping[str, str] | None = None,
    data: bytes = b"",
) -> tuple[int, str]:
    """Run a command in a container, or on this host if that is None. Return its exit code and output.

    The output has standard error too if the command failed.
    """
    execution = Execution(argv, timeout, env or {}, data)
    if container:
        return engine_for(machine, container).execute(container, execution)
    return command_line.run(machine, argv, execution)


def engine_for(machine: Machine, container: str) -> Engine:
    """Return the way to a container's engine."""
    return _reach(machine, engine_of(container))


def engine_of(container: str) -> str:
    """Return the engine's command, which Pacemaker puts into the name of a bundle's container."""
    match = CONTAINER.fullmatch(container)
    return match[2] if match else "podman"


def _reach(machine: Machine, engine: str) -> Engine:
    url = os.environ.get("CONTAINER_HOST") or (f"unix://{_SOCKET}" if os.path.exists(_SOCKET) else "")
    if engine != "podman" or not url or shutil.which(engine):
        return command_line.CommandLine(machine, engine)
    try:
        from .engines.podman_socket import PodmanSocket  # it is slow to import
    except ImportError:
        raise NoAnswer("neither podman nor its Python package is installed here") from None
    return PodmanSocket(url)


def _without_algorithm(image: object) -> str:
    """Return an image ID without the "sha256:" that only docker puts before it."""
    return str(image).rpartition(":")[2]


def _epoch_seconds(timestamp: object) -> float:
    """Return an engine's timestamp in seconds since the epoch, or 0 if it cannot be read."""
    match = _TIMESTAMP.fullmatch(str(timestamp))
    if not match:
        return 0.0
    # Before Python 3.11, fromisoformat takes neither nanoseconds nor a Z.
    whole = datetime.fromisoformat(match["seconds"] + match["zone"].replace("Z", "+00:00"))
    return whole.timestamp() + float(match["fraction"] or 0)
