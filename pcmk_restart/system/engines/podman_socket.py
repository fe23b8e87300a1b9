"""podman, through its socket. This is the way in the sidecar, and it reaches podman 3 and later.

As a program, given the socket's URL and a container, it follows that container's log.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from podman import PodmanClient, errors

from . import base
from .base import PATIENCE, Execution, NoAnswer, Trial

_LONGEST_VARIABLE = 30_000  # characters; the kernel takes 128 KiB in one


@dataclass(frozen=True)
class PodmanSocket:
    url: str

    def inspect(self, kind: str, name: str) -> dict[str, Any] | None:
        with self._client() as client, contextlib.suppress(errors.NotFound, errors.ImageNotFound):
            return dict(getattr(client, f"{kind}s").get(name).attrs)
        return None

    def inspect_all(self, containers: Sequence[str], images: Sequence[str]) -> list[dict[str, Any]]:
        kinds = {"container": containers, "image": images}
        return [
            found for kind, names in kinds.items() for name in names if (found := self.inspect(kind, name))
        ]

    def execute(self, container: str, execution: Execution) -> tuple[int, str]:
        """The package cannot send input. That goes in variables, which the command itself does not get."""
        argv, text = list(execution.argv), execution.data.decode(errors="replace")
        starts = range(0, len(text), _LONGEST_VARIABLE)
        if pieces := {f"INPUT_{at}": text[at : at + _LONGEST_VARIABLE] for at in starts}:
            values = "".join(f"${name}" for name in pieces)
            argv = ["sh", "-c", f'printf %s "{values}" | (unset {" ".join(pieces)}; exec "$@")', "sh", *argv]
        with self._client(execution.timeout) as client:
            answer: Any = client.containers.get(container).exec_run(
                argv,
                environment={**execution.env, **pieces},
                privileged=execution.is_privileged,
                user="0" if execution.is_privileged else None,
                demux=True,
            )
        return base.output(answer[0], *answer[1])

    def try_out(self, trial: Trial) -> tuple[int, str]:
        with self._client(trial.timeout) as client:
            # Through its socket, podman 3 ignores a host's setting that it has no cgroups to give.
            has_none = client.containers.get(trial.beside).attrs["HostConfig"].get("Cgroups") == "disabled"
            container = client.containers.create(
                trial.image,
                list(trial.argv[1:]),
                entrypoint=[trial.argv[0]],
                volumes_from=[trial.beside],
                network_mode=trial.network,
                user=trial.user,
                working_dir=trial.directory,
                environment=dict(pair.partition("=")[::2] for pair in trial.environment),
                security_opt=["disable"],
                cgroups_mode="disabled" if has_none else None,
            )
            try:
                container.start()
                code = container.wait()
                return base.output(code, b"".join(_text(client, container.logs())), None)
            finally:
                container.remove(force=True)

    def send_signal(self, container: str, name: str) -> None:
        with self._client() as client:
            client.containers.get(container).kill(name)

    def following(self, container: str) -> list[str]:
        return [sys.executable, "-m", __name__, self.url, container]

    def follow(self, container: str) -> None:
        """Podman ends the log of a container that is only created, so this waits for the start."""
        started = ("running", "stopped", "exited")
        while (self.inspect("container", container) or {}).get("State", {}).get("Status") not in started:
            time.sleep(0.1)
        with self._client(None) as client:
            for piece in _text(client, client.containers.get(container).logs(stream=True)):
                sys.stdout.buffer.write(piece)
                sys.stdout.flush()

    @contextlib.contextmanager
    def _client(self, timeout: float | None = PATIENCE) -> Iterator[PodmanClient]:
        try:
            with PodmanClient(base_url=self.url, timeout=timeout) as client:
                yield client
        except (OSError, ValueError, errors.PodmanError) as error:
            cause = getattr(error, "explanation", None) or error
            raise NoAnswer(f"podman does not answer at {self.url} ({cause})") from None


def _text(client: Any, log: Any) -> Iterator[bytes]:
    """Yield the pieces of a log. Podman 3 sends lines without their ends. Later ones split lines."""
    lacks_ends = client.version()["Version"].startswith("3.")
    for piece in log:
        yield piece.removesuffix(b"\n") + b"\n" if lacks_ends else piece


if __name__ == "__main__":
    with contextlib.suppress(NoAnswer):
        PodmanSocket(sys.argv[1]).follow(sys.argv[2])
