"""The real Ansible, with the collection built and installed as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

COLLECTION = Path(__file__).parent.parent / "ansible"
MODULE = "pcmk_restart.cluster.run"

# ansible-core has no callback that writes a playbook's results as data.
RECORDER = """
import json, os
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "recorder"

    def record(self, result, failed):
        entry = [result._task.get_name(), result._host.get_name(), {**result._result, "failed": failed}]
        with open(os.environ["RECORD"], "a") as file:
            print(json.dumps(entry, default=str), file=file)

    def v2_runner_on_ok(self, result):
        self.record(result, False)

    def v2_runner_on_failed(self, result, ignore_errors=False):
        self.record(result, True)
"""


class Ansible:
    def __init__(self, home):
        self.home = home
        (home / "callbacks").mkdir()
        (home / "callbacks/recorder.py").write_text(RECORDER)
        (home / "ansible.cfg").write_text("[defaults]\ncallback_plugins=callbacks\n")
        self.run("galaxy", "collection", "build", COLLECTION)
        (self.archive,) = home.glob("*.tar.gz")
        self.run("galaxy", "collection", "install", "--offline", self.archive)

    def run(self, tool, *arguments, code=0):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
        settings = {
            "ANSIBLE_CONFIG": str(self.home / "ansible.cfg"),
            "ANSIBLE_HOME": str(self.home),
            "ANSIBLE_PIPELINING": "true",
            "LC_ALL": "C.UTF-8",
            "RECORD": str(self.home / "record"),
        }
        done = subprocess.run(
            [Path(sys.executable).with_name(f"ansible-{tool}"), *map(str, arguments)],
            cwd=self.home,
            env={**inherited, **settings},
            input="",
            capture_output=True,
            text=True,
            timeout=600,
        )
        print(done.stdout, done.stderr)
        assert done.returncode == code
        self.output = done.stdout + done.stderr
        return done.stdout

    def play(self, interpreters, playbook, *arguments, code=0):
        """Results by task, then by host. Each host is the Python given for it, run on this machine."""
        hosts = {
            name: {"ansible_connection": "local", "ansible_python_interpreter": str(python)}
            for name, python in interpreters.items()
        }
        (self.home / "inventory.json").write_text(json.dumps({"all": {"hosts": hosts}}))
        if isinstance(playbook, dict):
            play = {"hosts": "all", "gather_facts": False, **playbook}
            playbook = self.home / "play.yml"
            playbook.write_text(json.dumps([play]))
        (self.home / "record").write_text("")
        self.run("playbook", "--inventory", "inventory.json", playbook, *arguments, code=code)
        results = {}
        for task, host, result in map(json.loads, (self.home / "record").read_text().splitlines()):
            results.setdefault(task, {})[host] = result
        return results


def task(name, keywords=None, **options):
    return {"name": name, MODULE: options, **(keywords or {})}
