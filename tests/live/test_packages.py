"""The .deb and the RPM on a node that has no network: install, roll a bundle, upgrade and remove."""

import json
import os
import shutil
import time

import pytest

from lab import Cluster, rootfs
from pcmk_restart import __version__
from tests.live.support import epoch
from tests.packaging_support import CHECKOUT, SCRIPTS, run

NODE = "node-0"
COMMAND = "/usr/bin/pcmk-restart"
MANIFEST = "/etc/pcmk-restart/services.yaml"
LIBRARY = "/usr/lib/python3/dist-packages/pcmk_restart"
COMPLETE = """
source /usr/share/bash-completion/completions/pcmk-restart
COMP_WORDS=(pcmk-restart restart mq) COMP_CWORD=2
_pcmk_restart_completion pcmk-restart
echo "${COMPREPLY[@]}"
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(CHECKOUT / "packaging/build", folder)
    return folder


@pytest.fixture
def pair(release):
    """Two nodes with a bundle. The first has lost the checkout's command, so only a package can serve."""
    with Cluster(f"packages-{os.getpid()}", release, nodes=2) as cluster:
        cluster.add("mq-bundle")
        cluster.run(NODE, "rm", "/usr/local/bin/pcmk-restart")
        cluster.run(NODE, "umount", "/opt/venv")
        cluster.run(NODE, "rm", "/etc/dpkg/dpkg.cfg.d/99mmdebstrap")  # It drops manuals and man pages.
        yield cluster


def carry_over(cluster, wanted, folder):
    """Downloads on the host what the node lacks for these packages, and copies it to the node's /srv."""
    root = rootfs.base(cluster.release)
    for name in ("lists/partial", "archives/partial"):
        (folder / name).mkdir(parents=True)
    settings = {
        "Dir::State": folder,
        "Dir::Cache": folder,
        "Dir::State::status": root / "var/lib/dpkg/status",
        "Dir::Etc::sourcelist": root / "etc/apt/sources.list",
        "Dir::Etc::sourceparts": "-",
        "Acquire::Languages": "none",
    }
    apt = ("apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items()))
    run(*apt, "update")
    run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", wanted)
    found = list(folder.glob("archives/*.deb"))
    for file in found:
        shutil.copy(file, cluster.path(NODE, "/srv"))
    return [f"/srv/{file.name}" for file in found]


def older_copy(deb, folder):
    """Returns the same package under a lower version, with a module that the real one does not have."""
    run("dpkg-deb", "--raw-extract", deb, folder / "older")
    run("sed", "--in-place", "s/^Version: .*/Version: 0.0.1-1/", folder / "older/DEBIAN/control")
    (folder / f"older{LIBRARY}/obsolete.py").touch()
    run("dpkg-deb", "-Znone", "--build", folder / "older", folder / "older.deb")
    return folder / "older.deb"


def install(cluster, *files):
    cluster.run(NODE, "dpkg", "--install", *files, timeout=300)


def leftovers(cluster):
    patterns = ("-name", "*pcmk?restart*", "-o", "-name", "pacemaker_*_bundle.sh*")
    return cluster.run(NODE, "find", "/usr", "/etc", *patterns).stdout.split()


def check_that_it_works(cluster):
    since = time.time()
    done = cluster.run(NODE, COMMAND, "restart", "mq-bundle", "--json", timeout=300)
    assert json.loads(done.stdout)["results"][0]["outcome"] == "restarted"
    assert cluster.journal().starts("mq-bundle", since) == {"node-0": 1, "node-1": 1}
    assert cluster.journal().most_down("mq-bundle", since) == 1

    assert cluster.run(NODE, COMMAND, "--version").stdout == f"pcmk-restart {__version__}\n"
    for script in SCRIPTS[1:]:
        word = script.removeprefix("pacemaker_").removesuffix(".sh").replace("_", "-")
        assert f"tripleo {word}" in cluster.run(NODE, f"/usr/bin/{script}", "--help").stdout
    assert cluster.run(NODE, "bash", "-c", COMPLETE).stdout == "mq-bundle\n"
    assert "max\\-unavailable" in cluster.run(NODE, "zcat", "/usr/share/man/man1/pcmk-restart.1.gz").stdout
    assert list(cluster.path(NODE, "/usr/share/doc/pcmk-restart/examples").glob("*.yaml"))
    assert not cluster.path(NODE, MANIFEST).exists()


def test_the_deb_is_installed_upgraded_and_removed(pair, dist, tmp_path):
    if pair.release == "bullseye":
        pytest.skip("Debian 11 has click 7, which is too old for the .deb")
    (deb,) = dist.glob("*.deb")
    libraries = carry_over(pair, deb, tmp_path)
    for file in (deb, older_copy(deb, tmp_path)):
        shutil.copy(file, pair.path(NODE, "/srv"))
    install(pair, *libraries, "/srv/older.deb")
    since, before = time.time(), epoch(pair)

    install(pair, f"/srv/{deb.name}")

    assert (pair.journal().starts("mq-bundle", since), epoch(pair)) == ({}, before)
    assert not list(pair.path(NODE, LIBRARY).glob("**/obsolete*"))
    check_that_it_works(pair)

    pair.path(NODE, MANIFEST).write_text("services: []\n")
    pair.run(NODE, "dpkg", "--purge", "pcmk-restart", timeout=300)

    assert leftovers(pair) == ["/etc/pcmk-restart"]
    assert pair.path(NODE, MANIFEST).read_text() == "services: []\n"


def test_the_unpacked_rpm_needs_only_lxml_and_pyyaml(pair, dist, tmp_path):
    (rpm,) = dist.glob("*.noarch.rpm")
    if libraries := carry_over(pair, "python3-yaml", tmp_path):
        install(pair, *libraries)
    pair.run(NODE, "sh", "-c", "rm -rf /usr/lib/python3/dist-packages/click /usr/lib/python3/*/tenacity")
    run("sh", "-c", 'rpm2archive - <"$0" >"$1"', rpm, pair.path(NODE, "/srv/rpm.tgz"))

    pair.run(NODE, "tar", "--extract", "--file=/srv/rpm.tgz", "--directory=/")

    check_that_it_works(pair)
