"""Recognises HAProxy and nginx, and says how each tests its configuration and shows that it has reloaded."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePosixPath

_NGINX_TITLE = "nginx: master process "
_NGINX_OPTION = re.compile(r" (-[ceg]|-p) ")
_NGINX_CONFIG = "/etc/nginx/nginx.conf"
_HAPROXY_CONFIG = "/etc/haproxy/haproxy.cfg"


class Program(Enum):
    HAPROXY = "haproxy"
    NGINX = "nginx"

    @property
    def title(self) -> str:
        return "HAProxy" if self is Program.HAPROXY else "nginx"

    @property
    def reload_signals(self) -> tuple[str, ...]:
        """Those on which its master process reads the configuration again and starts new workers."""
        return ("USR2", "HUP") if self is Program.HAPROXY else ("HUP",)


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    program: Program
    # The rest is known only for a process that may be trusted with it: one of our user and our filesystem,
    # or a container's first. Anyone can give a process any name, and we run what it names.
    arguments: tuple[str, ...] = ()
    executable: str = ""
    cgroup: str = ""


@dataclass(frozen=True)
class ConfigTest:
    program: Program
    argv: tuple[str, ...]
    files: tuple[str, ...]  # the configuration's main files and directories
    environment_of: int | None = None  # a process whose variables the configuration may use


def program_of(agent: str) -> Program | None:
    """Return what an agent runs, as in ocf:heartbeat:nginx, systemd:haproxy or systemd:nginx@site."""
    name = re.split("[@.]", agent.rpartition(":")[2])[0]
    return next((program for program in Program if program.value == name), None)


def masters(processes: Sequence[Process]) -> list[Process]:
    """Return the trusted processes that no other process of the list has started."""
    pids = {process.pid for process in processes}
    return [process for process in processes if process.arguments and process.parent not in pids]


def master_of(processes: Sequence[Process], agent: str | None, values: Mapping[str, str]) -> Process | None:
    """Return the master process of an agent's service, or without an agent of a plain container.

    It is None where several could be meant.
    """
    found = masters(processes)
    if agent is not None:
        found = [process for process in found if process.program is program_of(agent)]
    if agent is not None and len(found) > 1:
        found = [process for process in found if _is_run_by(process, agent, values)]
    return found[0] if len(found) == 1 else None


def workers(processes: Iterable[Process], master: Process) -> frozenset[int]:
    return frozenset(process.pid for process in processes if process.parent == master.pid)


def of_process(master: Process) -> ConfigTest | None:
    """Return the test of the configuration that a process was started with. None if that is not clear."""
    executable = master.executable.removesuffix(" (deleted)") or master.program.value
    if master.program is Program.NGINX:
        title = " ".join(master.arguments)
        if not title.startswith(_NGINX_TITLE):
            return None
        options = [word.strip() for word in _NGINX_OPTION.split(title)[1:]]
        return _of_nginx(executable, options)
    return _of_haproxy(executable, master.arguments[1:], master.pid if master.executable else None)


def of_agent(agent: str, values: Mapping[str, str]) -> ConfigTest | None:
    """Return the test of the configuration that an OCF agent would start its service with."""
    program = program_of(agent)
    if program is Program.NGINX:
        config = ["-c", values["configfile"]] if values.get("configfile") else []
        return _of_nginx(values.get("httpd") or "nginx", [*values.get("options", "").split(), *config])
    if program is Program.HAPROXY:
        arguments = ["-f", values.get("conffile") or _HAPROXY_CONFIG, *values.get("extraconf", "").split()]
        return _of_haproxy(values.get("binpath") or "haproxy", arguments, None)
    return None


def reads_from_mounts(test: ConfigTest, targets: Iterable[str]) -> bool:
    """Return whether a container's configuration comes from these mounts, and so outlasts the container."""
    files = [PurePosixPath(file) for file in test.files]
    return any(
        file.is_relative_to(target) or file.parent in PurePosixPath(target).parents
        for target in targets
        for file in files
    )


def complaint(output: str) -> str:
    """Return the lines of a config test's output that say what is wrong."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if "[ALERT]" in line or "[emerg]" in line]
    return " / ".join((errors or lines)[:2]).rstrip(".")[:400]


def _is_run_by(master: Process, agent: str, values: Mapping[str, str]) -> bool:
    if not agent.startswith("ocf:"):
        unit = agent.partition(":")[2].removesuffix(".service")
        return f"/{unit}.service" in master.cgroup
    running, configured = of_process(master), of_agent(agent, values)
    return running is not None and configured is not None and running.files == configured.files


def _of_nginx(executable: str, options: Sequence[str]) -> ConfigTest | None:
    given = dict(zip(options, options[1:]))
    if not all(given.get(option, "/").startswith("/") for option in ("-c", "-p")):
        return None  # the path is relative to a directory that we do not know
    return ConfigTest(Program.NGINX, (executable, "-t", *options), (given.get("-c", _NGINX_CONFIG),))


def _of_haproxy(executable: str, arguments: Sequence[str], pid: int | None) -> ConfigTest | None:
    """Keep the options that bear on the configuration. The others would start or stop something."""
    options = list(arguments[: arguments.index("--")] if "--" in arguments else arguments)
    pairs = list(zip(options, options[1:]))
    names = [value for option, value in pairs if option == "-f"] + list(arguments[len(options) + 1 :])
    directory = PurePosixPath(dict(pairs).get("-C", ""))
    files = [directory / name for name in names]
    if not files or not all(file.is_absolute() for file in files):
        return None
    kept = [word for pair in pairs if pair[0] in ("-C", "-L") for word in pair]
    kept += [option for option in options if option in ("-W", "-dr")]
    if "-Ws" in options:
        kept.append("-W")
    kept += [word for file in files for word in ("-f", str(file))]
    return ConfigTest(Program.HAPROXY, (executable, "-c", *kept), tuple(map(str, files)), pid)
