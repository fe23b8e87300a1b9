"""What the container engine on this host knows: through podman's API, or else its command line."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ..formats.crm_mon import CONTAINER
from .machine import Machine

_SOCKET = "/run/podman/podman.sock"  # podman-py's own default misses root's
_PATIENCE = 5.0


class NoAnswer(Exception):
    """Neither the API nor the command line answered."""


class Container(NamedTuple):
    running: bool
    image: str  # its ID
    created: float  # epoch seconds; Pacemaker makes a new container at each start
    exit_code: int


def inspect(machine: Machine, name: str) -> Container | None:
    """None if there is no such container."""
    found = _inspect(machine, engine_of(name), "container", name)
    if found is None:
        return None
    state = found.get("State", {})
    return Container(
        bool(state.get("Running")), _bare(found.get("Image")), _instant(found), state.get("ExitCode", 0)
    )


def image_id(machine: Machine, engine: str, reference: str) -> str | None:
    """What the reference names now."""
    found = _inspect(machine, engine, "image", reference)
    return None if found is None else _bare(found.get("Id"))


def image_ids(machine: Machine, engine: str, names: Sequence[str]) -> dict[str, str]:
    """Of containers and of image references. Empty unless all of them exist."""
    with contextlib.suppress(NoAnswer, ValueError, AttributeError):
        found = json.loads(_command(machine, engine, "inspect", "--", *names).stdout)
        if len(found) == len(names):
            return {name: _bare(each.get("Image") or each.get("Id")) for name, each in zip(names, found)}
    return {}


def execute(
    machine: Machine,
    container: str | None,
    argv: Sequence[str],
    timeout: float,
    *,
    env: Mapping[str, str] | None = None,
    data: bytes = b"",
) -> tuple[int, str]:
    """Its exit code and output, run in the container or else on this host."""
    engine = engine_of(container) if container else ""
    # A variable is passed on by its name alone, so that its value is on no command line.
    passed = [*(f"--env={name}" for name in env or ()), *(["--interactive"] if data else [])]
    try:
        done = machine.run(
            [engine, "exec", *passed, container, *argv] if container else argv,
            timeout,
            data,
            {"LC_ALL": "C.UTF-8", **(env or {})},
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{argv[0]} did not end within {timeout:g} s") from None
    except OSError as error:
        with _api(engine, timeout) as client:
            if client:
                code, output = client.containers.get(container).exec_run(list(argv), tty=True)
                return code, output.decode(errors="replace").replace("\r\n", "\n")
        raise NoAnswer(f"{engine or argv[0]} cannot be run on this node ({error.strerror})") from None
    return done.returncode, (done.stderr + done.stdout if done.returncode else done.stdout).decode(
        errors="replace"
    )


def send_signal(machine: Machine, container: str, name: str) -> None:
    engine = engine_of(container)
    with _api(engine) as client:
        if client:
            client.containers.get(container).kill(name)
            return
    if (done := _command(machine, engine, "kill", f"--signal={name}", container)).returncode:
        raise NoAnswer(f"{engine} kill exited with {done.returncode}")


def following(container: str) -> list[str]:
    """A command that prints its log. Pacemaker removes a container that has died, log and all.

    It waits for the start, since `logs --follow` ends at once on a container that is only created.
    """
    script = (
        'command -v "$0" >/dev/null && until "$0" container inspect --format "{{.State.Status}}" "$1" 2>&1 | '
        'grep -qxE "running|stopped|exited"; do sleep 0.1; done && exec "$0" logs --follow "$1"'
    )
    return ["/bin/sh", "-c", script, engine_of(container), container]


def engine_of(container: str) -> str:
    match = CONTAINER.fullmatch(container)
    return match[2] if match else "podman"


@contextlib.contextmanager
def _api(engine: str, timeout: float = _PATIENCE) -> Iterator[Any]:
    """A client, or None. If the socket is there but its service is not, the block is left."""
    address = os.environ.get("CONTAINER_HOST", "")
    path = address[len("unix://") :] if address.startswith("unix://") else _SOCKET
    if engine != "podman" or not os.path.exists(path):
        yield None
        return
    import podman  # slow, so only when there is something to talk to

    with (
        contextlib.suppress(OSError, ValueError, podman.errors.PodmanError),
        podman.PodmanClient(base_url=f"unix://{path}", timeout=timeout) as client,
    ):
        yield client


def _command(machine: Machine, engine: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return machine.run([engine, *arguments], _PATIENCE)
    except (OSError, subprocess.TimeoutExpired):
        raise NoAnswer(f"{engine} does not answer on this node, by its socket or by its command") from None


def _inspect(machine: Machine, engine: str, kind: str, name: str) -> dict[str, Any] | None:
    with _api(engine) as client:
        if client:
            manager = client.images if kind == "image" else client.containers
            return dict(manager.get(name).attrs) if manager.exists(name) else None
    done = _command(machine, engine, "inspect", f"--type={kind}", "--", name)
    with contextlib.suppress(ValueError, LookupError):
        return dict(json.loads(done.stdout)[0])
    if re.search(rb"no such (container|image|object)|image not known", done.stderr, re.IGNORECASE):
        return None
    raise NoAnswer(f"{engine} inspect exited with {done.returncode} on this node")


def _bare(image: object) -> str:
    return str(image).rpartition(":")[2]


def _instant(found: dict[str, Any]) -> float:
    """0 if unreadable. Engines give nanoseconds, which fromisoformat does not take."""
    match = re.fullmatch(r"(.{19})(\.[0-9]+)?(Z|[+-][0-9:]{5})", str(found.get("Created")))
    if not match:
        return 0.0
    return datetime.fromisoformat(match[1] + match[3].replace("Z", "+00:00")).timestamp() + float(
        match[2] or 0
    )
