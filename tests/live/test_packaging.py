"""Installed on a node in each of the documented ways, with its real dependencies, it restarts a bundle."""

import json
import os
import shutil
import sys
import time

import pytest

from lab import Cluster, rootfs
from tests.packaging_support import SCRIPTS, Distributions, run

NODE = "node-0"
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/srv/wheels", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return Distributions(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def wheels(release):
    """Nodes have no route out, so the release's own pip fetches what they need on the host."""
    root, wanted = rootfs.base(release), [*rootfs.requirements(), "hatchling", "pip", "pipx"]
    loader = next(root.glob("lib/*-linux-*/ld-linux*.so.?"))
    libraries = f"{loader.parent}:{root}/usr/lib/{loader.parent.name}"
    (packages,) = rootfs.venv(release).glob("lib/python3*/site-packages")
    env = {"PIP_CERT": "/etc/ssl/certs/ca-certificates.crt", **os.environ}
    env |= {"PYTHONHOME": str(root / "usr"), "PYTHONPATH": str(packages), "PYTHONDONTWRITEBYTECODE": "1"}

    def download(folder):
        pip = (loader, "--library-path", libraries, root / "usr/bin/python3", "-m", "pip")
        run(*pip, "download", "--only-binary=:all:", "--dest", folder, *wanted, env=env)

    return rootfs.cached(f"{release}-wheels", [root.name, *wanted], download)


@pytest.fixture(scope="module")
def pair(release, wheels):
    with Cluster(f"install-{os.getpid()}", release, nodes=2) as cluster:
        cluster.add("mq-bundle")
        shutil.copytree(wheels, cluster.path(NODE, OFFLINE["PIP_FIND_LINKS"]))
        yield cluster


@pytest.mark.parametrize("way", ["wheel", *(way for way in ("sdist", "git", "pipx"))])
def test_an_installed_copy_restarts_a_bundle(pair, built, tmp_path, way):
    archive, home = built.sdist if way == "sdist" else built.wheel, f"/srv/{way}"
    if way == "git":  # nodes have no git, so pip takes its first step on the host
        options = ("--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", tmp_path)
        run(sys.executable, "-m", "pip", "wheel", *options, built.git_url)
        (archive,) = tmp_path.glob("*.whl")
    shutil.copy(archive, pair.path(NODE, "/srv"))
    pair.run(NODE, "python3", "-m", "venv", home)
    wanted = "pipx" if way == "pipx" else f"/srv/{archive.name}"
    pair.run(NODE, f"{home}/bin/pip", "install", "--no-compile", wanted, env=OFFLINE, timeout=300)
    programs = f"{home}/bin"
    if way == "pipx":
        programs = f"{home}/exposed"
        env = {**OFFLINE, "PIPX_HOME": f"{home}/pipx", "PIPX_BIN_DIR": programs}
        pair.run(NODE, f"{home}/bin/pipx", "install", f"/srv/{archive.name}", env=env, timeout=300)
    since = time.time()

    done = pair.run(NODE, f"{programs}/pcmk-restart", "restart", "mq-bundle", "--json")

    assert json.loads(done.stdout)["results"][0]["outcome"] == "restarted"
    assert pair.journal().starts("mq-bundle", since) == {"node-0": 1, "node-1": 1}
    assert pair.journal().most_down("mq-bundle", since) == 1
    assert set(SCRIPTS) <= set(pair.run(NODE, "ls", programs).stdout.split())
