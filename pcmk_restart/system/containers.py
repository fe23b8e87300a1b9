"""Asks the container engine on this host, podman or docker, through its command line.

In the sidecar image, `podman` is a client of the host's socket.
"""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ..formats import values
from ..formats.crm_mon import CONTAINER
from .machine import Machine

_TIMEOUT = 5.0
_ENGINE_ERROR = 125  # The exit code by which `exec` tells its own failure from the command's.
# The engines have no exit code that tells a missing object from any other failure.
_NOT_FOUND = re.compile(rb"no such (container|image|object)|image not known", re.IGNORECASE)
_TIMESTAMP = re.compile(r"(?P<seconds>.{19})(?P<fraction>\.[0-9]+)?(?P<zone>Z|[+-][0-9:]{5})")

# `logs --follow` ends at once on a container that is only created, so the script waits for the start.
_FOLLOW_LOG = """
engine=$0 container=$1
"$engine" version >/dev/null 2>&1 || exit
state() { "$engine" container inspect --format '{{.State.Status}}' "$container" 2>&1; }
until state | grep -qxE 'running|stopped|exited'; do sleep 0.1; done
exec "$engine" logs --follow "$container"
"""


class NoAnswer(Exception):
    """The engine, or a command given to it, could not be run or did not answer."""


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
    found = _inspect(machine, engine_of(name), "container", name)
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
    found = _inspect(machine, engine, "image", reference)
    return None if found is None else _without_algorithm(found.get("Id"))


def image_ids(machine: Machine, engine: str, names: Sequence[str]) -> dict[str, str]:
    """Return the image ID of each container and image reference, or nothing unless all of them exist."""
    try:
        objects = json.loads(_run(machine, engine, "inspect", "--", *names).stdout)
        ids = [_without_algorithm(found.get("Image") or found.get("Id")) for found in objects]
    except (NoAnswer, ValueError, TypeError, AttributeError):
        return {}
    return dict(zip(names, ids)) if len(ids) == len(names) else {}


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
    command = list(argv)
    if container:
        # A variable is passed on by its name alone, so that its value is on no command line.
        options = [f"--env={name}" for name in env or ()]
        if data:
            options.append("--interactive")
        command = [engine_of(container), "exec", *options, container, *argv]
    try:
        done = machine.run(command, timeout, data, {"LC_ALL": "C.UTF-8", **(env or {})})
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{argv[0]} did not end within {timeout:g} s") from None
    except OSError as error:
        raise NoAnswer(f"{command[0]} cannot be run on this node ({error.strerror})") from None
    if container and done.returncode == _ENGINE_ERROR:
        inspect(machine, container)  # An engine that cannot be reached says nothing about the service.
    output = done.stderr + done.stdout if done.returncode else done.stdout
    return done.returncode, output.decode(errors="replace")


def send_signal(machine: Machine, container: str, name: str) -> None:
    """Send the signal of this name to a container's main process."""
    engine = engine_of(container)
    done = _run(machine, engine, "kill", f"--signal={name}", container)
    if done.returncode:
        raise _failure(f"{engine} kill", done)


def following(container: str) -> list[str]:
    """Return a command that waits for a container to start, and then prints its log as it grows.

    The log cannot be read afterwards, since Pacemaker removes a container that has died.
    """
    return ["/bin/sh", "-c", _FOLLOW_LOG, engine_of(container), container]


def engine_of(container: str) -> str:
    """Return the engine's command, which Pacemaker puts into the name of a bundle's container."""
    match = CONTAINER.fullmatch(container)
    return match[2] if match else "podman"


def _run(machine: Machine, engine: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return machine.run([engine, *arguments], _TIMEOUT)
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{engine} did not answer on this node within {_TIMEOUT:g} s") from None
    except OSError as error:
        raise NoAnswer(f"{engine} cannot be run on this node ({error.strerror})") from None


def _inspect(machine: Machine, engine: str, kind: str, name: str) -> dict[str, Any] | None:
    done = _run(machine, engine, "inspect", f"--type={kind}", "--", name)
    try:
        return dict(json.loads(done.stdout)[0])
    except (ValueError, LookupError, TypeError):
        if _NOT_FOUND.search(done.stderr):
            return None
        raise _failure(f"{engine} inspect", done) from None


def _failure(command: str, done: subprocess.CompletedProcess[bytes]) -> NoAnswer:
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    cause = f" ({last_line[-200:]})" if last_line else ""
    return NoAnswer(f"{command} exited with {done.returncode} on this node{cause}")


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
