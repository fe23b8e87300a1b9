"""Asks this node, or a container on it, what a start or a reload would meet there. Nothing here changes it.

Every function raises containers.NoAnswer if it cannot ask. Values go by standard input, since a command
line can be read by every user.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ..agents.base import Reply
from ..decide.checks.servers import ConfigTest, Process, Program
from . import containers, proc
from .containers import NoAnswer
from .engines.base import Engine, Trial
from .machine import Machine

_PATIENCE = 60.0  # seconds for one command
_NOT_RUN = (125, 126, 127)  # the exit codes of an engine or a shell that could not run the command

_SANDBOX = os.path.join(os.path.dirname(__file__), "sandbox.py")

# The CIB's file has no name, so a kill leaves no password behind.
_ON_A_CIB = r"""
file=$(mktemp) || exit 126
exec 3<>"$file"
rm -f "$file"
cat >&3
export CIB_file=/proc/$$/fd/3
"""
# Level 10 asks for the checks of the node.
_VALIDATE = (
    _ON_A_CIB + 'OCF_CHECK_LEVEL=10 crm_resource --validate --verbose --resource="$1" --timeout=120s 2>&1'
)
_MONITOR = _ON_A_CIB + 'crm_resource --force-check --force --resource="$1" --timeout=20s 2>&1'

_CHANGE_TIMES = r"""while IFS= read -r path; do stat -L -c %Z -- "$path" 2>/dev/null || echo; done"""

# A line for each process. For one that can be trusted, its executable, cgroup and arguments follow.
_PROCESSES = r"""
field() { printf '\037'; tr -d '\n\037'; }
me=$(id -u)
for p in /proc/[0-9]*; do
    read -r name <"$p/comm" || continue
    case $name in haproxy | nginx) ;; *) continue ;; esac
    state=Z parent=0 user=
    while read -r key value _; do
        case $key in State:) state=$value ;; PPid:) parent=$value ;; Uid:) user=$value ;; esac
    done <"$p/status"
    [ "$state" != Z ] || continue
    printf '%s %s %s' "${p#/proc/}" "$parent" "$name"
    if [ "$user" = "$me" ] && [ "$p/root" -ef / ]; then
        readlink "$p/exe" | field
        cat "$p/cgroup" | field
        cat "$p/cmdline" | field
    elif [ "$p" = /proc/1 ]; then
        printf '\037\037'
        cat "$p/cmdline" | field
    fi
    echo
done 2>/dev/null
"""

# HAProxy's own variables would make the test behave as a process that is reloading.
_WITH_ENVIRONMENT = r"""
pid=$1
shift
tr '\0' '\n' <"/proc/$pid/environ" | {
    while IFS= read -r pair; do
        case ${pair%%=*} in
        "" | [0-9]* | *[!A-Za-z0-9_]* | HAPROXY_MWORKER* | HAPROXY_PROCESSES | HAPROXY_STARTUPLOGS_FD) ;;
        *) export "$pair" ;;
        esac
    done
    exec "$@"
}
"""


@dataclass(frozen=True)
class Launch:
    """How the engine has started a container."""

    command: tuple[str, ...]
    mounts: Mapping[str, str]  # the source of each target
    environment: tuple[str, ...]
    user: str
    directory: str
    has_host_network: bool


@dataclass(frozen=True)
class Place:
    """This node, or one container on it."""

    machine: Machine
    container: str | None

    def validate(self, primitive: str, cib: bytes, *, writes: bool) -> Reply:
        """Have Pacemaker run the agent's `validate-all` for a primitive of this CIB."""
        return self._harmlessly(_VALIDATE, primitive, data=cib, writes=writes)

    def monitor(self, primitive: str, cib: bytes) -> Reply:
        """Have Pacemaker's tool run the agent's monitor once, as a probe does."""
        return self._harmlessly(_MONITOR, primitive, data=cib)

    def change_times(self, paths: Collection[str]) -> dict[str, float | None]:
        """Return when each file last changed, or None for one that is missing."""
        if not paths:
            return {}
        reply = self._shell(_CHANGE_TIMES, data="".join(f"{path}\n" for path in paths).encode())
        lines = reply.output.splitlines()
        if reply.code or len(lines) != len(paths):
            raise NoAnswer("the files could not be examined")
        return {path: float(line) if line.isdecimal() else None for path, line in zip(paths, lines)}

    def processes(self) -> list[Process]:
        """Return those of HAProxy and nginx."""
        reply = self._shell(_PROCESSES)
        try:
            return [_process(line) for line in reply.output.split("\n") if line]
        except ValueError:
            raise NoAnswer("the processes could not be listed") from None

    def run_test(self, test: ConfigTest) -> Reply:
        argv = ("runuser", "-u", test.user, "--", *test.argv) if test.user else test.argv
        if test.environment_of is not None:
            return self._harmlessly(_WITH_ENVIRONMENT, str(test.environment_of), *argv)
        variables = "".join(
            f"export {shlex.quote(f'{name}={value}')}\n"
            for name, value in test.environment.items()
            if name.isidentifier()
        )
        return self._harmlessly(
            'eval "$(cat)"; exec "$@"', *argv, data=variables.encode(), writes=test.program.test_writes
        )

    def launch(self) -> Launch:
        found = self._engine.inspect("container", self._name) or {}
        try:
            config = found["Config"]
            return Launch(
                command=tuple(config.get("Cmd") or ()),
                mounts={mount["Destination"]: mount["Source"] for mount in found.get("Mounts") or ()},
                environment=tuple(config.get("Env") or ()),
                user=config.get("User") or "0",
                directory=config.get("WorkingDir") or "/",
                has_host_network=found["HostConfig"]["NetworkMode"] == "host",
            )
        except LookupError:
            raise NoAnswer(f"the engine does not describe {self.container}") from None

    def stale_mounts(self, launch: Launch) -> list[str]:
        """Return the targets whose source has been replaced. The container still sees the old one there."""
        sources = {target: source for target, source in launch.mounts.items() if os.path.exists(source)}
        if not sources:
            return []
        seen = _run(self.machine, self.container, ["stat", "-L", "-c", "%i", "--", *sources])
        if seen.code:
            raise NoAnswer(f"the mounts of {self.container} could not be examined")
        inodes = dict(zip(sources, seen.output.split()))
        return [
            target for target, source in sources.items() if inodes.get(target) != str(os.stat(source).st_ino)
        ]

    def run_test_in_new_container(self, test: ConfigTest, launch: Launch, image: str) -> Reply:
        """Run it in a passing container from this image, with the mounts and settings of ours."""
        network = "host" if launch.has_host_network else f"container:{self._name}"
        argv = launch.command[0], *test.argv[1:]
        trial = Trial(
            image, argv, self._name, network, launch.user, launch.directory, launch.environment, _PATIENCE
        )
        return _if_run(argv, Reply(*self._engine.try_out(trial)))

    @property
    def _name(self) -> str:
        assert self.container
        return self.container

    @property
    def _engine(self) -> Engine:
        return containers.engine_for(self.machine, self._name)

    def _harmlessly(self, script: str, *arguments: str, data: bytes = b"", writes: bool = False) -> Reply:
        """Run a script in the sandbox. Where there is none, as in a container, only if it does not write."""
        if not self.container:
            if not proc.sees_the_node():
                raise NoAnswer("the files that an agent would see cannot be seen")
            with contextlib.suppress(NoAnswer):
                argv = [sys.executable, "-IS", _SANDBOX, "sh", "-c", script, "sh", *arguments]
                reply = Reply(*containers.execute(self.machine, None, argv, _PATIENCE, data=data))
                # What no overlay can cover is read-only there, which says nothing of the service.
                if reply.code not in _NOT_RUN and not (
                    reply.code and os.strerror(errno.EROFS) in reply.output
                ):
                    return reply
        if writes:
            raise NoAnswer("the check would change files")
        return self._shell(script, *arguments, data=data)

    def _shell(self, script: str, *arguments: str, data: bytes = b"") -> Reply:
        return _run(self.machine, self.container, ["sh", "-c", script, "sh", *arguments], data)


def _run(machine: Machine, container: str | None, argv: Sequence[str], data: bytes = b"") -> Reply:
    return _if_run(argv, Reply(*containers.execute(machine, container, argv, _PATIENCE, data=data)))


def _if_run(argv: Sequence[str], reply: Reply) -> Reply:
    if reply.code in _NOT_RUN:
        raise NoAnswer(f"{argv[0]} exited with {reply.code}")
    return reply


def _process(line: str) -> Process:
    head, *details = line.split("\x1f")
    pid, parent, name = head.split()
    if not details:
        return Process(int(pid), int(parent), Program(name))
    executable, cgroup, command_line = details
    arguments = tuple(filter(None, command_line.split("\0")))
    return Process(int(pid), int(parent), Program(name), arguments, executable, cgroup)
