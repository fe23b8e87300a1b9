"""Builds container/Containerfile with a node's podman, and runs the image on nodes."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import host, rootfs
from lab.cluster import Cluster, config

IMAGE = "localhost/pcmk-restart"
SHARED = ("--net=host", "--ipc=host")

_BASE = "localhost/base"
_WORK = "/var/tmp/sidecar"


def base(release: str) -> Path:
    """A bare Debian as a tar file. The nodes' own has Pacemaker, so it would not test the list of packages.

    For Debian testing it is the nodes' own all the same, since only that one's apt takes a mirror that lags.
    """
    root = None if release in rootfs.STABLE_RELEASES else rootfs.base(release)

    def build(draft: Path) -> None:
        if root:
            rootfs._isolated("tar", "--create", "--file", draft / "base.tar", "--directory", root, ".")
        else:
            rootfs._isolated("mmdebstrap", *rootfs.MINIMAL, release, draft / "base.tar", rootfs.mirror())

    return (
        rootfs.cached(f"{release}-sidecar-base", [root.name] if root else rootfs.MINIMAL, build) / "base.tar"
    )


def default_release() -> str:
    """Return the Debian release that the Containerfile builds on unless it is given another base."""
    recipe = (host.CHECKOUT / "container/Containerfile").read_text()
    return str(re.findall(r"^ARG BASE=debian:([a-z]+)", recipe, re.MULTILINE)[0])


def build(cluster: Cluster, archive: Path, release: str) -> None:
    """Save an image of the checkout on this Debian release as `archive`. The first node builds it."""
    node = cluster.nodes[0]
    work = cluster.path(node, _WORK)
    work.mkdir()
    shutil.copyfile(base(release), work / "base.tar")
    cluster.run(node, "podman", "import", "--quiet", f"{_WORK}/base.tar", _BASE, timeout=300)

    # apt and pip must find and trust their mirrors as the host does.
    trusted = os.environ.get("PIP_CERT") or os.environ.get("REQUESTS_CA_BUNDLE")
    shutil.copyfile(trusted or "/etc/ssl/certs/ca-certificates.crt", work / "trusted.crt")
    options = ["cert=/etc/trusted.crt", *(option.lstrip("-") for option in rootfs._pip_options())]
    (work / "pip.conf").write_text("\n".join(["[global]", *dict.fromkeys(options), ""]))
    volumes = [f"--volume={_WORK}/{name}:/etc/{name}:ro" for name in ("trusted.crt", "pip.conf")]
    proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    command = cluster.command(
        node,
        *("podman", "build", "--isolation=chroot", "--network=host", "--layers=false", *volumes),
        *(f"--build-arg=BASE={_BASE}", "--file=container/Containerfile", f"--tag={IMAGE}", "."),
        env=proxies,
        cwd=str(host.CHECKOUT),
    )
    command.remove("--net")  # The nodes' network has no route to the mirrors.
    own = {name: cluster.path(node, name).read_text() for name in ("/etc/hosts", "/etc/resolv.conf")}
    try:
        for name, text in own.items():
            cluster.path(node, name).write_text(text + Path(name).read_text())
        host.call(*command, timeout=rootfs.BUILD_DEADLINE)
    finally:
        for name, text in own.items():
            cluster.path(node, name).write_text(text)

    cluster.run(node, "podman", "save", "--quiet", f"--output={_WORK}/image.tar", IMAGE, timeout=300)
    shutil.copyfile(work / "image.tar", archive)
    shutil.rmtree(work)


def load(cluster: Cluster, archive: Path, *nodes: str) -> None:
    def on(node: str) -> None:
        # For a container with a network of its own podman would write to /proc/sys, which is read-only.
        settings = config.CONTAINERS.replace("[containers]\n", "[containers]\ndefault_sysctls = []\n")
        cluster.path(node, "/etc/containers/containers.conf").write_text(settings)
        if cluster.run(node, "podman", "image", "exists", IMAGE, check=False).returncode:
            copy = cluster.path(node, f"{_WORK}.tar")
            shutil.copyfile(archive, copy)
            cluster.run(node, "podman", "load", "--quiet", f"--input={_WORK}.tar", timeout=300)
            copy.unlink()

    with ThreadPoolExecutor() as pool:
        list(pool.map(on, nodes or cluster.nodes))


def command(*argv: str, options: Sequence[str] = SHARED, env: Mapping[str, str] | None = None) -> list[str]:
    """The command line that, on a node, runs the image once."""
    variables = [f"--env={name}={value}" for name, value in (env or {}).items()]
    return ["podman", "run", "--rm", *options, *variables, IMAGE, *argv]
