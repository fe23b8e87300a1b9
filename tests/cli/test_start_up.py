"""Imports take most of the time of a command that has nothing to do."""

import re
import subprocess
import sys

from tests.files import FIXTURES


def imported(*arguments):
    argv = [sys.executable, "-Ximporttime", "-m", "pcmk_restart", "--cib", FIXTURES / "healthy.cib.xml"]
    done = subprocess.run([*argv, *arguments], capture_output=True, text=True, timeout=60, check=True)
    return set(re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE))


def test_status_loads_no_engine(tools):
    modules = imported("status")

    assert "pcmk_restart.workflows.status" in modules
    assert not {"pcmk_restart.engine", "pcmk_restart.agents.rabbitmq.survey", "yaml", "tenacity"} & modules


def test_an_apply_with_nothing_to_do_loads_no_driver(tools, tmp_path):
    (tmp_path / "m.yaml").write_text("services: [{name: kv, resource: kv-bundle}]")

    modules = imported("apply", tmp_path / "m.yaml")

    assert "pcmk_restart.deploy.deployment" in modules
    assert not {"pcmk_restart.engine.driver", "pcmk_restart.decide.dry_run"} & modules
