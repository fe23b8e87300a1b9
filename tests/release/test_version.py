"""This release has a higher version than the previous one, so that installers replace it."""

import sys
import sysconfig

import pytest
import yaml

from lab.cluster import previous
from pcmk_restart import __version__
from tests.packaging_support import CHECKOUT, Distributions, run

PREVIOUS_VERSION = "0.2.0"


def numbers(version):
    return [int(part) for part in version.split(".")]


def test_the_package_and_the_collection_share_a_higher_version():
    collection = yaml.safe_load((CHECKOUT / "ansible/galaxy.yml").read_text())

    assert collection["version"] == __version__
    assert numbers(__version__) > numbers(PREVIOUS_VERSION)


@pytest.mark.long
def test_pip_upgrades_the_previous_release_to_the_new_wheel(tmp_path):
    source, venv, dist = (tmp_path / name for name in ("previous", "venv", "dist"))
    source.mkdir()
    dist.mkdir()
    git = ("git", "-c", f"safe.directory={CHECKOUT}", "-C", CHECKOUT)
    run(*git, "archive", "--output", tmp_path / "previous.tar", previous.COMMIT)
    run("tar", "--extract", "--file", tmp_path / "previous.tar", "--directory", source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # lends pip and the libraries
    install = (venv / "bin/python", "-m", "pip", "install", "--no-index", "--no-deps", "--no-cache-dir")
    run(*install, "--no-build-isolation", "--ignore-installed", source)
    assert run(venv / "bin/pcmk-restart", "--version") == f"pcmk-restart {PREVIOUS_VERSION}\n"

    run(*install, "--upgrade", Distributions(dist).wheel)

    assert run(venv / "bin/pcmk-restart", "--version") == f"pcmk-restart {__version__}\n"
