"""Following the log of a container that is yet to start."""

import os
import subprocess

import pytest

from pcmk_restart.system import containers

# Each inspection finds the next state. As with podman, `logs` does not wait for a created container.
ENGINE = """#!/bin/sh
cd "$(dirname "$0")"
case $1 in
container) [ "$(wc -l <states)" -gt 1 ] && sed -i 1d states; head -1 states | grep -v none ;;
logs) head -1 states | grep -q -e created -e initialized || echo "bad config" ;;
esac
"""


@pytest.mark.parametrize("last", ["running", "stopped", "exited"])
def test_the_log_is_followed_only_once_the_container_has_started(tmp_path, last):
    (tmp_path / "states").write_text(f"none\nnone\ncreated\ninitialized\n{last}\n")
    (tmp_path / "podman").write_text(ENGINE)
    (tmp_path / "podman").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    done = subprocess.run(containers.following("web-podman-0"), env=env, capture_output=True, timeout=20)

    assert done.stdout == b"bad config\n"
