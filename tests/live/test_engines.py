"""podman gives the same answers through its socket as through its command line."""

import json

import pytest

from lab.host import CHECKOUT

SCRIPT = r"""
import json, subprocess, sys
from pcmk_restart.system.engines.base import Execution, NoAnswer, Trial
from pcmk_restart.system.engines.command_line import CommandLine
from pcmk_restart.system.engines.podman_socket import PodmanSocket
from pcmk_restart.system.machine import Machine

is_socket = sys.argv[1] == "socket"
engine = PodmanSocket("unix:///run/podman/podman.sock") if is_socket else CommandLine(Machine(), "podman")
name, image = f"by-{sys.argv[1]}", "localhost/ha:v1"
service = "trap 'echo got it; exit' USR2; echo up; while :; do sleep 0.1; done"
create = ["podman", "create", f"--name={name}", "--net=host", "--volume=/srv:/mnt", "--entrypoint=sh", image]
subprocess.run([*create, "-c", service], check=True, stdout=subprocess.DEVNULL)
open("/srv/seen", "w").write("mounted")
follower = subprocess.Popen(engine.following(name), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
subprocess.run(["podman", "start", name], check=True, stdout=subprocess.DEVNULL)

container = engine.inspect("container", name)
said = {
    "state": container["State"]["Status"],
    "same image": container["Image"] == engine.inspect("image", image)["Id"],
    "missing": [engine.inspect("container", "nothing"), engine.inspect("image", "localhost/nothing:v1")],
    "several": len(engine.inspect_all([name, "nothing"], [image])),
    "input": engine.execute(name, Execution(["sh", "-c", 'cat; echo "$A"'], 20, {"A": "a b"}, b"it's $x\n")),
    "failure": engine.execute(name, Execution(["sh", "-c", "echo no >&2; exit 3"], 20, {})),
    "trial": engine.try_out(Trial(image, ["sh", "-c", sys.argv[2]], name, "host", "0", "/", ["B=b"], 30)),
}
engine.send_signal(name, "USR2")
said["log"] = follower.communicate(timeout=30)[0].decode()
try:
    PodmanSocket("unix:///run/nothing.sock").inspect("container", name)
except NoAnswer:
    said["no socket"] = "no answer"
subprocess.run(["podman", "rm", "--force", name], check=True, stdout=subprocess.DEVNULL)
print(json.dumps(said))
"""


@pytest.mark.parametrize("way", ["command-line", "socket"])
def test_each_way_to_podman_does_all_that_we_need(cluster, way):
    cluster.podman_socket("node-0")

    # The socket of podman 3 does not tell a piece of a line from a whole one.
    in_pieces = 'cat /mnt/seen; sleep 0.3; echo " $B"; exit 4'
    trial = 'echo "$(cat /mnt/seen) $B"; exit 4' if cluster.release == "bullseye" else in_pieces

    said = cluster.run("node-0", "/opt/venv/bin/python", "-c", SCRIPT, way, trial, cwd=str(CHECKOUT)).stdout

    assert json.loads(said) == {
        "state": "running",
        "same image": True,
        "missing": [None, None],
        "several": 2,
        "input": [0, "it's $x\na b\n"],
        "failure": [3, "no\n"],
        "trial": [4, "mounted b\n"],
        "log": "up\ngot it\n",
        "no socket": "no answer",
    }


# What `podman run` has mounted just before it starts a node's only container, as another podman finds it.
STARTING = """
storage=/var/lib/containers/storage/overlay
mount --bind $storage $storage && mount --make-private $storage
mkdir -p $storage/new/merged && mount -t tmpfs none $storage/new/merged
"""
ENGINE = """
import subprocess
from pcmk_restart.system.engines.command_line import CommandLine
from pcmk_restart.system.machine import Machine
engine = CommandLine(Machine(), "podman")
"""


@pytest.mark.parametrize(
    "question",
    [
        'engine.inspect("container", "web")',
        'engine.inspect("image", "localhost/ha:v1")',
        'engine.inspect_all(["web"], ["localhost/ha:v1"])',
        'subprocess.run(["timeout", "3", *engine.following("web")])',
    ],
    ids=["container", "image", "several", "log"],
)
def test_a_question_to_podman_leaves_the_mounts_of_a_starting_container(cluster, question):
    cluster.run("node-0", "sh", "-ec", STARTING)

    cluster.run("node-0", "/opt/venv/bin/python", "-c", ENGINE + question, cwd=str(CHECKOUT))

    assert "/overlay/new/merged " in cluster.run("node-0", "cat", "/proc/mounts").stdout
