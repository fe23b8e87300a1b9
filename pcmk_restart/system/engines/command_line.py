"""podman or docker, through its command line. This is the way on a host."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..machine import Machine
from . import base
from .base import PATIENCE, Execution, NoAnswer, Trial

_ENGINE_ERROR = 125  # The exit code by which `exec` tells its own failure from the command's.
# The engines have no exit code that tells a missing object from any other failure.
_NOT_FOUND = re.compile(rb"no such (container|image|object)|image not known", re.IGNORECASE)

# A podman that finds no container mounted unmounts its storage as it ends. If an agent is just starting the
# node's only container, that takes the container's files away, and the start fails. So podman is asked in a
# mount namespace of its own, which still follows the host's unmounts. A rootless podman has one already.
_APART = ("unshare", "--mount", "--propagation=slave")

# `logs --follow` ends at once on a container that is only created, so the script waits for the start.
_FOLLOW_LOG = """
container=$0 engine=$1
shift
"$@" version >/dev/null 2>&1 || exit
state() { "$@" container inspect --format '{{.State.Status}}' "$container" 2>&1; }
until state "$@" | grep -qxE 'running|stopped|exited'; do sleep 0.1; done
exec "$engine" logs --follow "$container"
"""


@dataclass(frozen=True)
class CommandLine:
    machine: Machine
    program: str

    def inspect(self, kind: str, name: str) -> dict[str, Any] | None:
        done = self._run("inspect", f"--type={kind}", "--", name)
        try:
            return dict(json.loads(done.stdout)[0])
        except (ValueError, LookupError, TypeError):
            if _NOT_FOUND.search(done.stderr):
                return None
            raise self._failure("inspect", done) from None

    def inspect_all(self, containers: Sequence[str], images: Sequence[str]) -> list[dict[str, Any]]:
        done = self._run("inspect", "--", *containers, *images)
        try:
            return [dict(found) for found in json.loads(done.stdout)]
        except (ValueError, TypeError):
            raise self._failure("inspect", done) from None

    def execute(self, container: str, execution: Execution) -> tuple[int, str]:
        # A variable is passed on by its name alone, so that its value is on no command line.
        options = [f"--env={name}" for name in execution.env]
        options += ["--interactive"] if execution.data else []
        options += ["--privileged", "--user=0"] if execution.is_privileged else []
        command = [self.program, "exec", *options, container, *execution.argv]
        code, text = run(self.machine, command, execution)
        if code == _ENGINE_ERROR:
            self.inspect("container", container)  # An engine that is down says nothing about the service.
        return code, text

    def try_out(self, trial: Trial) -> tuple[int, str]:
        command = [
            *(self.program, "run", "--rm", "--pull=never", "--security-opt=label=disable"),
            *(f"--volumes-from={trial.beside}", f"--network={trial.network}"),
            *(f"--user={trial.user}", f"--workdir={trial.directory}", "--env-file=/dev/stdin"),
            *(f"--entrypoint={trial.argv[0]}", "--", trial.image, *trial.argv[1:]),
        ]
        variables = "".join(f"{pair}\n" for pair in trial.environment if "\n" not in pair)
        return run(self.machine, command, Execution(trial.argv, trial.timeout, {}, variables.encode()))

    def send_signal(self, container: str, name: str) -> None:
        if (done := self._run("kill", f"--signal={name}", container)).returncode:
            raise self._failure("kill", done)

    def following(self, container: str) -> list[str]:
        return ["/bin/sh", "-c", _FOLLOW_LOG, container, self.program, *self._asking]

    @property
    def _asking(self) -> tuple[str, ...]:
        """The command line for what may be asked while no container runs."""
        return (*_APART, self.program) if self.program == "podman" and os.geteuid() == 0 else (self.program,)

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        try:
            return self.machine.run([*self._asking, *arguments], PATIENCE)
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"{self.program} did not answer on this node within {PATIENCE:g} s") from None
        except OSError as error:
            raise NoAnswer(f"{self.program} cannot be run on this node ({error.strerror})") from None

    def _failure(self, command: str, done: subprocess.CompletedProcess[bytes]) -> NoAnswer:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = f" ({last_line[-200:]})" if last_line else ""
        return NoAnswer(f"{self.program} {command} exited with {done.returncode} on this node{cause}")


def run(machine: Machine, command: Sequence[str], execution: Execution) -> tuple[int, str]:
    """Run on this host the command line that carries out the execution."""
    try:
        done = machine.run(command, execution.timeout, execution.data, {"LC_ALL": "C.UTF-8", **execution.env})
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{execution.argv[0]} did not end within {execution.timeout:g} s") from None
    except OSError as error:
        raise NoAnswer(f"{command[0]} cannot be run on this node ({error.strerror})") from None
    return base.output(done.returncode, done.stdout, done.stderr)
