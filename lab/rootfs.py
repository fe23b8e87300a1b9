"""Building and caching a release's root filesystem, and the product's dependencies for it."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from lab.host import CHECKOUT, LabError, MissingPackagesError, call, until

STABLE_RELEASES = ("bullseye", "bookworm", "trixie")
RELEASES = (*STABLE_RELEASES, "forky")
DEFAULT_RELEASE = "bookworm"

PACKAGES = (
    "corosync crun galera-4 iproute2 lsof mariadb-server pacemaker pacemaker-cli-utils "
    "pacemaker-resource-agents pcs podman procps psmisc python3 python3-pymysql python3-venv redis-server "
    "resource-agents rsync"
)
MORE_PACKAGES = {
    "bullseye": "bc",  # Without it, the mariadb agent silently elects no primary.
    "bookworm": "corosync-qdevice corosync-qnetd crmsh curl faketime haproxy iputils-arping nginx",
    "trixie": "crmsh",
}
# Large, and wanted only by long tests: these are in a root filesystem of their own.
HEAVY_PACKAGES = {
    "bookworm": "ovn-central postgresql-15 rabbitmq-server resource-agents-paf",
    # Without xmllint, each of RabbitMQ's nodes silently forms a cluster of its own.
    "trixie": "haproxy iputils-arping libxml2-utils postgresql-17 rabbitmq-server resource-agents-paf",
}
# For nodes that boot systemd. These too are in a root filesystem of their own.
SYSTEMD_PACKAGES = {"bookworm": "apache2 dbus docker.io e2fsprogs kmod postgresql-15 systemd-sysv"}
MINIMAL = (
    "--mode=root",
    "--variant=minbase",
    "--dpkgopt=force-unsafe-io",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
)
BUILD_DEADLINE = 1800


def cache() -> Path:
    return Path(os.environ.get("LAB_CACHE") or "/var/cache/pcmk-restart-lab").resolve()


def cached(name: str, recipe: Sequence[str], build: Callable[[Path], None]) -> Path:
    """The directory that `build` fills, made once for each recipe however many callers ask at once."""
    key = hashlib.sha256("\0".join(recipe).encode()).hexdigest()[:12]
    target = cache() / f"{name}-{key}"
    if target.is_dir():
        return target
    if os.geteuid() != 0:
        raise LabError(f"{target} is not built yet: run lab/lab build as root")
    cache().mkdir(parents=True, exist_ok=True)
    with (cache() / f"{name}.lock").open("w") as lock:
        until(lambda: _take(lock.fileno()), BUILD_DEADLINE, f"another build of {name}")
        if not target.is_dir():
            print(f"lab: building {target} (once)", file=sys.stderr)
            draft = cache() / f"{name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                build(draft)
                draft.rename(target)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return target


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _isolated(*argv: str | Path) -> None:
    """Run a build step whose mounts and processes cannot outlive it, or us."""
    unshare = ("unshare", "--mount", "--pid", "--kill-child", "--mount-proc")
    call("setpriv", "--pdeathsig=KILL", *unshare, *argv, timeout=BUILD_DEADLINE)


def mirror() -> str:
    """The Debian mirror that this machine's apt uses."""
    if os.environ.get("LAB_MIRROR"):
        return os.environ["LAB_MIRROR"]
    found = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not found:
        raise LabError("apt knows no Debian mirror: run apt-get update, or name one in LAB_MIRROR")
    return found[0]


def packages(release: str) -> list[str]:
    """What the ordinary root filesystem of a release has."""
    if release not in RELEASES:
        raise LabError(f"unknown release {release!r}: choose from {', '.join(RELEASES)}")
    return [*PACKAGES.split(), *MORE_PACKAGES.get(release, "").split()]


def heavy_packages(release: str) -> list[str]:
    return HEAVY_PACKAGES.get(release, "").split()


def systemd_packages(release: str) -> list[str]:
    return SYSTEMD_PACKAGES.get(release, "").split()


def _recipe(release: str) -> list[str]:
    return [
        *MINIMAL,
        # The index of Debian testing expires after a week, so that of a mirror that lags is always too old.
        *(['--aptopt=Acquire::Check-Valid-Until "false"'] if release == "forky" else []),
        "--include=" + ",".join(packages(release)),
        # Debian's pacemaker-remote conflicts with pacemaker, so only its daemon is taken.
        '--customize-hook=cd "$1/tmp" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download pacemaker-remote'
        " && dpkg-deb --extract pacemaker-remote_*.deb remote"
        ' && cp remote/usr/sbin/pacemaker-remoted "$1/usr/sbin/"',
    ]


def _bootstrap(name: str, release: str, recipe: Sequence[str]) -> Path:
    return cached(name, recipe, lambda draft: _isolated("mmdebstrap", *recipe, release, draft, mirror()))


def base(release: str) -> Path:
    """The read-only root filesystem under every node and container of a release."""
    return _bootstrap(f"{release}-root", release, _recipe(release))


def _extended(release: str, name: str, more: str) -> Path:
    """As `base`, with more packages. They come last, so that users have the same ids in both."""
    install = (
        '--customize-hook=APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -o DPkg::Chroot-Directory="$1"'
        f" install --yes {more}"
    )
    return _bootstrap(f"{release}-{name}", release, [*_recipe(release), install])


def heavy(release: str) -> Path:
    """As `base`, with the heavy packages."""
    if not heavy_packages(release):
        raise LabError(f"only {' and '.join(HEAVY_PACKAGES)} have a root filesystem with the heavy packages")
    return _extended(release, "heavy", HEAVY_PACKAGES[release])


def systemd(release: str) -> Path:
    """As `base`, with systemd and the services that run as its units."""
    if release not in SYSTEMD_PACKAGES:
        raise MissingPackagesError(f"nodes boot systemd only on {' and '.join(SYSTEMD_PACKAGES)}")
    return _extended(release, "systemd", SYSTEMD_PACKAGES[release])


def requirements() -> list[str]:
    # Python has no TOML parser before 3.11.
    text = (CHECKOUT / "pyproject.toml").read_text()
    block = text.partition("\ndependencies = [")[2].partition("\n]")[0]
    return re.findall(r'^\s*"(.+)",$', block, re.MULTILINE)


def _pip_options() -> list[str]:
    """How this machine's pip reaches its index. pip's environment variables are inherited as well."""
    try:
        listing = call(sys.executable, "-m", "pip", "config", "list")
    except LabError:
        return []
    found = re.findall(r"^(?:global|install)\.(index-url|proxy|trusted-host)='(.+)'$", listing, re.MULTILINE)
    return [f"--{name}={value}" for name, value in found]


def venv(release: str) -> Path:
    """The product's dependencies for a release's own Python. Nodes see it as /opt/venv."""
    root, wanted = base(release), requirements()

    def build(draft: Path) -> None:
        _isolated(CHECKOUT / "lab/files/build-venv", root, draft, *_pip_options(), *wanted)

    return cached(f"{release}-venv", [root.name, *wanted], build)


def bytecode(release: str) -> Path:
    """Where nodes keep the bytecode of the read-only checkout."""
    directory = cache() / f"{release}-bytecode"
    directory.mkdir(exist_ok=True)
    return directory
