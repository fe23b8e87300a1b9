"""A reader that stops reading, as `head -1` does, changes neither the run nor its exit code."""

import os
import subprocess
import sys

import pytest

from tests.files import pair


def exit_code_with_closed(streams, *arguments):
    reader, writer = os.pipe()
    os.close(reader)
    sinks = {name: writer if name in streams else subprocess.DEVNULL for name in ("stdout", "stderr")}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    try:
        argv = [sys.executable, "-m", "pcmk_restart", *arguments]
        return subprocess.run(argv, env=environment, timeout=60, **sinks).returncode
    finally:
        os.close(writer)


@pytest.mark.sampled
@pytest.mark.parametrize("streams", ["stdout stderr", "stdout", "stderr"])
def test_a_plan_with_progress_still_exits_with_0(streams):
    assert exit_code_with_closed(streams, *pair("healthy")[2:], "restart", "galera", "mq") == 0


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ((*pair("cluster-maintenance")[2:], "restart", "galera", "--json"), 3),
        ((*pair("node-standby"), "status", "--check"), 3),
        (("restart", "--no-such-flag", "--json"), 2),
    ],
    ids=["refused", "not-ready", "bad-usage"],
)
def test_every_other_ending_keeps_its_code(tools, arguments, code):
    assert exit_code_with_closed("stdout stderr", *arguments) == code
