"""What the container engine on this host knows: through podman's API, or else its command line."""

from __future__ import annotations

import json
import os
import re
import subprocess
from datetime import datetime
from typing import Any, NamedTuple

from ..formats.crm_mon import CONTAINER

_SOCKET = "/run/podman/podman.sock"  # podman-py's own default misses root's
_PATIENCE = 5.0


class NoAnswer(Exception):
    """Neither the API nor the command line answered."""


class Container(NamedTuple):
    running: bool
    image: str  # its ID
    created: float  # epoch seconds; Pacemaker makes a new container at each start
    exit_code: int


def inspect(name: str) -> Container | None:
    """None if there is no such container."""
    found = _inspect(name, "container", name)
    if found is None:
        return None
    state = found.get("State", {})
    return Container(
        bool(state.get("Running")), _bare(found.get("Image")), _instant(found), state.get("ExitCode", 0)
    )


def image_id(container: str, reference: str) -> str | None:
    """What the reference names now, for the engine that runs this container."""
    found = _inspect(container, "image", reference)
    return None if found is None else _bare(found.get("Id"))


def _inspect(container: str, kind: str, name: str) -> dict[str, Any] | None:
    match = CONTAINER.fullmatch(container)
    engine = match[2] if match else "podman"
    address = os.environ.get("CONTAINER_HOST", "")
    path = address[len("unix://") :] if address.startswith("unix://") else _SOCKET
    if engine == "podman" and os.path.exists(path):
        import podman  # slow, so only when there is something to talk to
        from podman.errors import ImageNotFound, NotFound, PodmanError

        try:
            with podman.PodmanClient(base_url=f"unix://{path}", timeout=_PATIENCE) as client:
                return dict((client.images if kind == "image" else client.containers).get(name).attrs)
        except (NotFound, ImageNotFound):
            return None
        except (OSError, ValueError, PodmanError):
            pass  # the socket is there but the service is not; try the command line
    try:
        argv = [engine, "inspect", f"--type={kind}", "--", name]
        done = subprocess.run(argv, capture_output=True, timeout=_PATIENCE, env={**os.environ, "LC_ALL": "C"})
        if done.returncode == 0:
            return dict(json.loads(done.stdout)[0])
    except (OSError, ValueError, LookupError, subprocess.TimeoutExpired):
        raise NoAnswer(f"{engine} does not answer on this node, by its socket or by its command") from None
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
