"""One machine of a cluster: its disk, its power and the programs on it."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from lab import rootfs
from lab.cluster import config, image, journal, network
from lab.cluster.process import Init, Program
from lab.cluster.rack import DISKS, Rack
from lab.host import CHECKOUT, FILES, SYSTEM_PATH, LabError, failure, until

T = TypeVar("T")

LAB = "/var/lib/lab"
PODMAN_SOCKET = "/run/podman/podman.sock"
OBSERVER_SOURCE = CHECKOUT / "pcmk_restart/observer/agent"
OBSERVER_AGENT = "/usr/lib/ocf/resource.d/pcmk-restart/observer"
ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": "/root", "LANG": "C.UTF-8"}


class Node:
    namespaces: ClassVar[tuple[str, ...]] = ("--mount", "--net", "--uts", "--ipc", "--pid")

    def __init__(self, rack: Rack, release: str, name: str) -> None:
        self.rack, self.name, self._first_release = rack, name, release

    @property
    def release(self) -> str:
        upgraded = self.disk / "release"
        return upgraded.read_text() if upgraded.exists() else self._first_release

    @property
    def disk(self) -> Path:
        return self.rack.disks / self.name

    @property
    def lab(self) -> Path:
        """The node's /var/lib/lab, which can be reached also while the node is off."""
        return self.disk / "lab"

    @property
    def on(self) -> bool:
        return Init.read(self.lab / "init") is not None

    @property
    def in_service(self) -> bool:
        """Whether it is on, and its Pacemaker has not been stopped."""
        return self.on and not (self.lab / "stopped").exists()

    @property
    def heavy(self) -> bool:
        """Whether it boots from the root filesystem with the heavy packages."""
        return (self.disk / "heavy").exists()

    @property
    def init(self) -> Init:
        init = Init.read(self.lab / "init")
        if not init:
            raise LabError(f"{self.name} is off")
        return init

    def path(self, path: str) -> Path:
        return self.init.root / path.lstrip("/")

    def syslog(self) -> str:
        return self.path("/var/log/syslog").read_text(errors="replace")

    def install(self, members: list[str], authkey: str) -> None:
        """Write a new disk."""
        for folder in ("root", "work", "containers", "lab/faults", "lab/scores", "lab/config"):
            (self.disk / folder).mkdir(parents=True)
        (self.lab / "node").write_text(f"{self.name}\n")
        (self.lab / "journal").touch()
        texts = {
            "etc/hostname": f"{self.name}\n",
            "etc/hosts": config.hosts(),
            "etc/resolv.conf": "",
            "etc/containers/containers.conf": config.CONTAINERS,
            "etc/containers/storage.conf": config.STORAGE,
            "etc/corosync/corosync.conf": config.corosync(self.rack.name, members, config.Voting()),
            "etc/pacemaker/authkey": authkey,
            "etc/galera/my.cnf": config.galera(self.name, members),
            "etc/redis-lab/redis.conf": config.REDIS,
        }
        programs = {
            **image.service_files(),
            "usr/local/bin/pcmk-restart": (FILES / "pcmk-restart").read_bytes(),
            "usr/sbin/fence_lab": (FILES / "fence_lab").read_bytes(),
        }
        self._write(texts, programs)

    def _write(self, texts: Mapping[str, str], programs: Mapping[str, bytes]) -> None:
        """Put files on the disk of a node that is off."""
        for name, content in {**{name: text.encode() for name, text in texts.items()}, **programs}.items():
            file = self.disk / "upper" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(0o755 if name in programs else 0o644)
        # Pacemaker's own user must get through these, whatever the caller's umask.
        for directory in self.disk.glob("upper/**/"):
            directory.chmod(0o755)

    def erase(self) -> None:
        self.power_off()
        shutil.rmtree(self.disk)

    def power_on(self) -> None:
        """Boot as far as a working network."""
        if self.on:
            raise LabError(f"{self.name} is already on")
        root = rootfs.heavy(self.release) if self.heavy else rootfs.base(self.release)
        boot = shlex.join(map(str, ["unshare", *self.namespaces, "--fork", *self._boot(root, "plain")]))
        self.rack.launch("sh", "-c", f"exec {boot} >{DISKS / self.name}/boot.log 2>&1")
        self._await(lambda: self.on, 30)
        self.rack.unplug(self.name)
        self.rack.plug(self.name, self.init.pid)
        self.run("ip", "-batch", "-", input=self._write_network())

    def _boot(self, root: Path, init: str) -> list[str | Path]:
        """The command line of its first process."""
        layers = (root, rootfs.venv(self.release), rootfs.bytecode(self.release))
        return [FILES / "boot", self.name, DISKS / self.name, *layers, CHECKOUT, init]

    def _await(self, stage: Callable[[], T | None], deadline: float) -> T:
        """Wait for a stage of the boot. The error shows what the boot printed."""
        try:
            return until(stage, deadline, f"{self.name} to boot", every=0.03)
        except LabError as error:
            raise LabError(f"{error}:\n{(self.disk / 'boot.log').read_text()}") from None

    def _write_network(self) -> str:
        """Save and return the lines for `ip -batch` that set its network up at boot."""
        firewall = self.rack.disks / "firewall"
        steps = network.interface(self.name) + (firewall.read_text() if firewall.exists() else "")
        (self.disk / "network").write_text(steps)
        return steps

    def apply_firewall(self) -> None:
        """Follow the cluster's firewall, now and after each boot."""
        self._write_network()
        if self.on:
            self.run("ip", "-batch", "-", input=(self.rack.disks / "firewall").read_text())

    def power_off(self) -> None:
        init = Init.read(self.lab / "init")
        if init:
            init.kill()
            journal.record_power_off(self.lab / "journal", self.name)

    def reboot_heavy(self) -> None:
        """Boot again with the same changes to its disk, over the heavy root filesystem."""
        self.stop_cluster(60)
        self.init.kill()
        (self.disk / "heavy").touch()
        self.power_on()

    def upgrade(self, release: str) -> None:
        """Boot again with the same changes to its disk, over another release. Its images get that too."""
        self.stop_cluster(120)
        self.power_off()
        (self.disk / "release").write_text(release)
        self.power_on()
        self.run("chown", "-R", "hacluster:haclient", "/var/lib/pacemaker", "/var/log/pacemaker")

    def command(self, *argv: str, env: Mapping[str, str] | None = None, cwd: str = "/") -> list[str]:
        """The command line that, on the host, runs a program in this node."""
        enter = ["nsenter", f"--target={self.init.pid}", *self.namespaces, "--"]
        settings = [f"{name}={value}" for name, value in {**ENVIRONMENT, **(env or {})}.items()]
        # A shell's background jobs inherit SIGINT as ignored, and would pass that on.
        return [*enter, "/usr/bin/env", "-i", "--default-signal", f"--chdir={cwd}", *settings, *argv]

    def spawn(
        self, *argv: str, env: Mapping[str, str] | None = None, cwd: str = "/", **options: Any
    ) -> Program:
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        text = {"encoding": "utf-8", "errors": "replace"}
        merged: dict[str, Any] = {**defaults, **text, "start_new_session": True, **options}
        return Program(self.command(*argv, env=env, cwd=cwd), **merged)

    def run(
        self,
        *argv: str,
        check: bool = True,
        input: str = "",
        timeout: float = 120,
        env: Mapping[str, str] | None = None,
        cwd: str = "/",
    ) -> subprocess.CompletedProcess[str]:
        program = self.spawn(*argv, env=env, cwd=cwd, stdin=subprocess.PIPE)
        try:
            stdout, stderr = program.communicate(input, timeout)
        except subprocess.TimeoutExpired as late:
            said = ((late.stdout or b"") + (late.stderr or b"")).decode(errors="replace")
            raise LabError(f"{shlex.join(argv)} on {self.name} took over {timeout:g} s:\n{said}") from None
        finally:
            if program.poll() is None:
                program.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    program.communicate(timeout=5)
        done = subprocess.CompletedProcess(list(argv), program.returncode, stdout, stderr)
        if check and done.returncode:
            raise failure(argv, done)
        return done

    def daemon(self, *argv: str) -> None:
        self.run("sh", "-c", 'exec setsid --fork "$@" </dev/null >>/var/log/daemons.log 2>&1', "sh", *argv)

    def running(self, program: str) -> bool:
        return self.on and self.run("pgrep", "--ns", "1", "-x", program[:15], check=False).returncode == 0

    def terminate(self, program: str, deadline: float) -> None:
        """End a daemon of the node, and not its namesakes in containers."""
        self.run("pkill", "--ns", "1", "-x", program[:15], check=False)
        until(lambda: not self.running(program), deadline, f"{program} to end on {self.name}")

    def seed_cib(self) -> None:
        cib = "/var/lib/pacemaker/cib/cib.xml"
        self.path(cib).write_text(config.first_cib(self.run("cibadmin", "--empty").stdout))
        self.run("chown", "hacluster:haclient", cib)

    def enable_cluster(self) -> None:
        """Have the cluster start at boot. Without systemd, nothing starts by itself."""

    def start_cluster(self) -> None:
        if self.name.startswith("remote-"):
            self.daemon("pacemaker-remoted")
            return
        if self.name == config.ARBITER:
            self.run("mkdir", "-p", "/run/corosync-qnetd")
            self.daemon("corosync-qnetd", "-f", "-s", "off")
            return
        if not self.running("corosync"):
            self.run("sh", "-c", "corosync </dev/null >>/var/log/daemons.log 2>&1")
        if "device {" in self.path(config.COROSYNC).read_text() and not self.running("corosync-qdevice"):
            self._start_quorum_device()
        self.daemon("pacemakerd")

    def _start_quorum_device(self) -> None:
        """Start corosync-qdevice once Corosync answers, since it tries to connect only once."""
        until(lambda: not self.run("corosync-cmapctl", check=False).returncode, 30, "Corosync to answer")
        self.run("mkdir", "-p", "/run/corosync-qdevice")
        self.daemon("corosync-qdevice", "-f")

    def stop_cluster(self, deadline: float) -> None:
        if self.name.startswith("remote-"):
            # On 2.1.5 it exits before the cluster has let it go, so the node may be fenced a moment later.
            self.terminate("pacemaker-remoted", deadline)
            return
        for program in ("pacemakerd", "corosync-qdevice", "corosync-qnetd", "corosync"):
            self.terminate(program, deadline)

    def set_observer(self, *, on: bool) -> None:
        if on:
            self.run("pcmk-restart", "install-observer")
        else:
            self.path(OBSERVER_AGENT).unlink(missing_ok=True)

    def load_image(self, variant: str, tag: str) -> str:
        archive, identity = image.archive(variant, tag)
        self.path("/run/image.tar").write_bytes(archive)
        self.run("podman", "load", "--quiet", "--input", "/run/image.tar")
        for placeholder in self.disk.glob(f"containers/storage/overlay/*/diff/{image.PLACEHOLDER}"):
            shutil.rmtree(placeholder.parent)
            placeholder.parent.symlink_to("/opt/base")
        return identity

    def podman_socket(self, *, on: bool) -> None:
        service = ("podman", "system", "service", "--time=0", f"unix://{PODMAN_SOCKET}")
        find = ("--ns", "1", "--full", "--exact", " ".join(service))
        self.run("pkill", "-KILL", *find, check=False)
        socket = self.path(PODMAN_SOCKET)
        socket.unlink(missing_ok=True)
        if on:
            socket.parent.mkdir(exist_ok=True)
            self.daemon(*service)
            until(socket.exists, 30, f"podman's socket on {self.name}", every=0.05)
