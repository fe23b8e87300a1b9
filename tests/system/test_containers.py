"""Asking the container engine through its command line."""

import json
import os
import subprocess

import pytest

from pcmk_restart.system import containers
from pcmk_restart.system.machine import Machine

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

    done = subprocess.run(
        containers.engine_for(Machine(), "web-podman-0").following("web-podman-0"),
        env=env,
        capture_output=True,
        timeout=20,
    )

    assert done.stdout == b"bad config\n"


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Installs a shell script under an engine's name."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(script, name="podman"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install


NO_SOCKET = "echo 'Error: dial unix /run/podman/podman.sock: no such file or directory' >&2; exit 125"
NO_CONTAINER = "echo '[]'; echo 'Error: no such container web-podman-0' >&2; exit 125"


@pytest.mark.parametrize(("name", "image"), [("podman", "0abc"), ("docker", "sha256:0abc")])
def test_both_engines_give_the_same_container(engine, name, image):
    state = {"Running": True, "ExitCode": 0, "Pid": 4242}
    answer = [{"Image": image, "Created": "1970-01-01T01:00:10.500000000+01:00", "State": state}]
    engine(f"echo '{json.dumps(answer)}'", name)

    assert containers.inspect(Machine(), f"web-{name}-0") == containers.Container(True, "0abc", 10.5, 0, 4242)


def test_an_engine_that_cannot_be_reached_says_nothing_about_the_service(engine):
    engine(NO_SOCKET)

    with pytest.raises(containers.NoAnswer, match=r"podman\.sock"):
        containers.inspect(Machine(), "web-podman-0")
    with pytest.raises(containers.NoAnswer, match=r"podman\.sock"):
        containers.execute(Machine(), "web-podman-0", ["true"], 5)
    assert containers.image_ids(Machine(), ["web-podman-0"], []) == {}
    assert (
        subprocess.run(
            containers.engine_for(Machine(), "web-podman-0").following("web-podman-0"),
            capture_output=True,
            timeout=20,
        ).stdout
        == b""
    )


def test_a_container_that_is_gone_is_an_answer(engine):
    engine(NO_CONTAINER)

    assert containers.inspect(Machine(), "web-podman-0") is None
    assert containers.execute(Machine(), "web-podman-0", ["true"], 5)[0] == 125
