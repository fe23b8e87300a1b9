"""What the wheel and the sdist hold, and that they work once installed. No package index is used."""

import email
import json
import os
import pty
import re
import select
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import time
import zipfile

import pytest

from pcmk_restart import __version__
from tests.packaging_support import CHECKOUT, SCRIPTS, Distributions, run

HEALTHY = CHECKOUT / "fixtures/cib/healthy.mon.xml"
STRAYS = ("notes.txt", "venv/lib/x.py", "pcmk_restart/__pycache__/x.pyc", "pcmk_restart/plan.py.orig")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not shutil.which("git"):
        lacking("git")
    return Distributions(tmp_path_factory.mktemp("dist"), STRAYS)


def lacking(program):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"CI must install {program}", pytrace=False)
    pytest.skip(f"needs {program}")


def test_the_wheel_holds_the_package_and_nothing_else(built):
    with zipfile.ZipFile(built.wheel) as wheel:
        files = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert built.wheel.name == f"pcmk_restart-{__version__}-py3-none-any.whl"
    assert files == {name for name in built.files if name.startswith("pcmk_restart/")}
    assert "pcmk_restart/py.typed" in files


def test_the_wheel_states_its_licence_and_its_python(built):
    with zipfile.ZipFile(built.wheel) as wheel:
        info = f"pcmk_restart-{__version__}.dist-info"
        metadata = email.message_from_bytes(wheel.read(f"{info}/METADATA"))
        assert wheel.read(f"{info}/licenses/LICENSE") == (CHECKOUT / "LICENSE").read_bytes()
    assert (metadata["License-Expression"], metadata["Requires-Python"]) == ("Apache-2.0", ">=3.9")


def test_the_sdist_holds_the_source_with_its_tests_and_no_strays(built):
    with tarfile.open(built.sdist) as sdist:
        members = {member.name.partition("/")[2]: member for member in sdist}
    folders = {name for name in built.files if "/" in name and not name.startswith(".")}
    at_the_top = {".gitignore", "CHANGELOG.md", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
    assert set(members) == folders | at_the_top
    assert members["lab/lab"].mode & 0o111


@pytest.mark.sampled
@pytest.mark.parametrize("source", ["wheel", "sdist", "git_url"])
def test_it_runs_once_installed_outside_the_checkout(built, tmp_path, source):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    python = tmp_path / "bin/python"
    (packages,) = tmp_path.glob("lib/python*/site-packages")
    # Lends the dependencies and pip. The .pth files there, which lead to the checkout, are not read.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed")

    run(python, "-m", "pip", "install", *offline, getattr(built, source))

    assert run(python, "-c", "import pcmk_restart; print(pcmk_restart.__file__)").startswith(str(packages))
    assert all(os.access(tmp_path / "bin" / name, os.X_OK) for name in SCRIPTS)
    assert run(tmp_path / "bin/pcmk-restart", "--version") == f"pcmk-restart {__version__}\n"
    status = json.loads(run(tmp_path / "bin/pcmk-restart", "--crm-mon", HEALTHY, "status", "--json"))
    assert status["resources"][0]["id"] == "galera-bundle"


SHELLS = {
    "bash": ("bash", "--noprofile", "--norc", "-i"),
    "zsh": ("zsh", "--no-rcs", "-i"),
    "fish": ("fish", "--no-config"),
}
COMPLETIONS = {
    "resta": "restart",
    "restart --max-u": "--max-unavailable",
    "restart --primary sw": "switchover",
    "--crm-mon healthy.mon.xml restart gal": "galera-bundle",
    "--crm-mon heal": "healthy.mon.xml",
}


@pytest.mark.sampled
@pytest.mark.parametrize("shell", SHELLS)
def test_completion_works_as_the_manual_sets_it_up(shell, tmp_path):
    if not shutil.which(shell):
        lacking(shell)
    shutil.copy(HEALTHY, tmp_path)
    (setup,) = re.findall(
        rf"^.*={shell}_source .*$", (CHECKOUT / "docs/install.md").read_text(), re.MULTILINE
    )
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb", "LANG": "C.UTF-8"}
    if shell == "fish":
        script = "\n".join([setup, *(f"complete -C 'pcmk-restart {typed}'" for typed in COMPLETIONS)])
        offered = run(*SHELLS[shell], "-c", script, cwd=tmp_path, env=env)
        assert [line.split("\t")[0] for line in offered.splitlines()] == list(COMPLETIONS.values())
    else:
        # Tab, then to the start of the line, to print the line instead of running it.
        keys = [f"pcmk-restart {typed}\t\x01echo >>lines \n" for typed in COMPLETIONS]
        type_into(SHELLS[shell], "".join([f"set -o emacs; {setup}\n", *keys, "exit\n"]), tmp_path, env)
        lines = (tmp_path / "lines").read_text().splitlines()
        assert [line.split()[-1] for line in lines] == list(COMPLETIONS.values())


def type_into(argv, keys, cwd, env):
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", *argv], stdin=theirs, stdout=theirs, stderr=theirs, cwd=cwd, env=env
    )
    try:
        os.write(ours, keys.encode())
        deadline = time.monotonic() + 120
        while shell.poll() is None:
            assert time.monotonic() < deadline
            if select.select([ours], [], [], 0.1)[0]:
                print(os.read(ours, 4096).decode(errors="replace"), end="")
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)
