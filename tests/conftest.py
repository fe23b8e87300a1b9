"""Fixtures for the tests that need no cluster."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lab import LabError, host
from lab import tools as lab_tools
from tests.file_cluster import FileCluster

CHECKOUT = Path(__file__).parent.parent


class Ran(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def result(self):
        (only,) = self.json["results"]
        return only


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in (each for each in items if each.get_closest_marker("sampled")):
        if item.function in seen:
            item.add_marker(pytest.mark.long)
        seen.add(item.function)


@pytest.fixture(scope="session")
def tools_path():
    """A PATH with crm_mon and crm_simulate: the lab's, or else this machine's."""
    path = os.environ.get("PATH", os.defpath)
    try:
        return f"{lab_tools.directory()}:{path}"
    except (LabError, OSError) as error:
        if shutil.which("crm_simulate", path=f"{path}:/usr/sbin"):
            return path
        why = f"needs Pacemaker's tools, which the lab cannot build here: {host.obstacle() or error}"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(why, pytrace=False)
    pytest.skip(why)


@pytest.fixture
def tools(tools_path, monkeypatch):
    monkeypatch.setenv("PATH", tools_path)


@pytest.fixture
def filed(tools, tmp_path):
    """A cluster in a file, with three nodes and no resources."""
    return FileCluster(tmp_path)


@pytest.fixture(scope="session")
def cli():
    """Runs the real command. No input may make it end in a traceback."""

    def run(*arguments, input=b"", env=None, timeout=120):
        done = subprocess.run(
            [sys.executable, "-m", "pcmk_restart", *map(str, arguments)],
            input=input.encode() if isinstance(input, str) else input,
            capture_output=True,
            cwd=CHECKOUT,
            env={**os.environ, **(env or {})},
            timeout=timeout,
        )
        ran = Ran(done.args, done.returncode, done.stdout.decode(), done.stderr.decode())
        assert "Traceback" not in ran.stderr, ran.stderr
        return ran

    return run
