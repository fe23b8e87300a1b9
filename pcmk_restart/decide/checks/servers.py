"""Recognises well-known servers, and says how each tests its configuration and shows that it has reloaded."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import PurePosixPath

_NGINX_TITLE = "nginx: master process "
_NGINX_OPTION = re.compile(r" (-[ceg]|-p) ")
_NGINX_CONFIG = "/etc/nginx/nginx.conf"
_HAPROXY_CONFIG = "/etc/haproxy/haproxy.cfg"
_TITLES = {
    "haproxy": "HAProxy",
    "nginx": "nginx",
    "apache": "Apache",
    "postgres": "PostgreSQL",
    "mariadb": "MariaDB",
}
# The names of agents, units and processes that are not those of their program.
_ALIASES = {
    "apache2": "apache",
    "httpd": "apache",
    "postgresql": "postgres",
    "pgsql": "postgres",
    "pgsqlms": "postgres",
}
_DEBIAN_CLUSTER = re.compile(r"(\d+(?:\.\d+)?)[-/](.+)")
_APACHE_VARIABLES = 'for file in $1; do [ ! -f "$file" ] || . "$file"; done; shift; exec "$@"'
_ERROR_MARKS = ("[ALERT]", "[emerg]", "[ERROR]", "LOG:", "FATAL:")


class Program(Enum):
    HAPROXY = "haproxy"
    NGINX = "nginx"
    APACHE = "apache"
    POSTGRES = "postgres"
    MARIADB = "mariadb"

    @property
    def title(self) -> str:
        return _TITLES[self.value]

    @property
    def reload_signals(self) -> tuple[str, ...]:
        """Those on which its master process reads the configuration again and starts new workers."""
        return {Program.HAPROXY: ("USR2", "HUP"), Program.NGINX: ("HUP",)}.get(self, ())

    @property
    def usual_ports(self) -> tuple[int, ...]:
        return {Program.POSTGRES: (5432,), Program.MARIADB: (3306,)}.get(self, (80, 443, 8080, 8443))

    @property
    def test_writes(self) -> bool:
        """Whether its test may touch the service's data."""
        return self is Program.MARIADB

    def is_rejection(self, code: int) -> bool:
        """With 2, HAProxy would not start for lack of a listener. With 7, MariaDB lacks a variable."""
        return code in (1, 2, 7)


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
    environment: Mapping[str, str] = field(default_factory=dict)  # or those of its unit
    user: str = ""


def program_of(agent: str) -> Program | None:
    """Return what an agent runs, as in ocf:heartbeat:nginx, systemd:haproxy or systemd:nginx@site."""
    name = re.split(r"[@.]|-\d", agent.rpartition(":")[2])[0]
    return next((program for program in Program if program.value == _ALIASES.get(name, name)), None)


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
        return _of_nginx(executable, _nginx_options(title))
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
    if program is Program.APACHE:
        config = ["-f", values["configfile"]] if values.get("configfile") else []
        # Without its own `httpd`, the agent looks for the distribution's, as apachectl does.
        command = (
            values.get("httpd") or "apachectl",
            "-t",
            "-DSTATUS",
            *values.get("options", "").split(),
            *config,
        )
        variables = values.get("envfiles") or "/etc/apache2/envvars"
        return ConfigTest(
            program, ("sh", "-c", _APACHE_VARIABLES, "sh", variables, *command), tuple(config[1:])
        )
    if program is Program.POSTGRES:
        folder = values.get("bindir") or str(PurePosixPath(values.get("pgctl", "/usr/bin/pg_ctl")).parent)
        named = re.search(r"config[-_]file=(\S+)", values.get("start_opts") or values.get("start_opt", ""))
        config_file = values.get("config") or (named[1] if named else "")
        user = values.get("system_user") or values.get("pgdba") or "postgres"
        return _of_postgres(
            f"{folder}/postgres", values.get("pgdata", "/var/lib/pgsql/data"), config_file, user
        )
    return None


def of_unit(
    agent: str, command: Sequence[str], environment: Mapping[str, str], user: str
) -> ConfigTest | None:
    """Return the test of the configuration that a unit's command would read. None if that is not clear."""
    program, started = program_of(agent), PurePosixPath(command[0] if command else "")
    test = None
    if started.name == "nginx":
        test = _of_nginx(str(started), _nginx_options(" ".join(command)))
    elif started.name == "haproxy":
        test = _of_haproxy(str(started), command[1:], None)
    elif started.name in ("apachectl", "apache2ctl"):
        test = ConfigTest(Program.APACHE, (str(started), "-t"), ())
    elif started.name == "httpd":
        test = ConfigTest(Program.APACHE, (*command, "-t"), ())
    elif started.name in ("postgres", "postmaster") and "-D" in command[:-1]:
        test = _of_postgres(str(started), command[command.index("-D") + 1], "", user)
    elif started.name == "pg_ctlcluster" and (cluster := _DEBIAN_CLUSTER.fullmatch(command[-2])):
        version, name = cluster.groups()
        server = f"/usr/lib/postgresql/{version}/bin/postgres"
        test = _of_postgres(server, f"/etc/postgresql/{version}/{name}", "", "postgres")
    elif program is Program.MARIADB and started.name in ("mariadbd", "mysqld"):
        test = ConfigTest(program, (*command, "--help", "--verbose"), (), user=user)
    return replace(test, environment=environment) if test else None


def lacks_only(output: str, folders: Collection[str], addresses: Collection[str]) -> bool:
    """Whether a test has failed for want of a filesystem, or an address, that is yet to move to its node."""
    said = "\n".join(_errors(output))
    paths = {os.path.realpath(path) for path in re.findall(r"/[\w.@+/-]*\w", said)}
    if any(PurePosixPath(path).is_relative_to(folder) for path in paths for folder in folders):
        return True
    is_about_binding = re.search("(?i)bind|assign requested address", said) is not None
    return (bool(folders) and "DocumentRoot" in said) or (
        is_about_binding and any(a in said for a in addresses)
    )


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
    return " / ".join(_errors(output)[:2]).rstrip(".")[:400]


def _errors(output: str) -> list[str]:
    lines = [line.strip() for line in output.splitlines() if line.strip() and "AH00558" not in line]
    return [line for line in lines if any(mark in line for mark in _ERROR_MARKS)] or lines


def _nginx_options(command_line: str) -> list[str]:
    return [word.strip() for word in _NGINX_OPTION.split(command_line)[1:]]


def _of_postgres(executable: str, folder: str, config: str, user: str) -> ConfigTest:
    """To print one setting, the server reads all of its configuration, and starts nothing."""
    argv = (executable, "-C", "port", "-D", folder, *([f"--config-file={config}"] if config else []))
    return ConfigTest(Program.POSTGRES, argv, (config or f"{folder}/postgresql.conf",), user=user)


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
