"""What the playbook `patch` does and leaves alone, with a script in place of the program."""

import json
import sys

import pytest

from tests.ansible_support import Ansible

pytestmark = pytest.mark.long

SERVING = {"id": "web", "state": "ready", "mode": None, "replicas": [{"ready": True, "role": "Started"}]}
STOPPED = {**SERVING, "state": "stopped", "replicas": [{"ready": False, "role": "Stopped"}]}
NO_PRIMARY = {**SERVING, "mode": "promotable", "replicas": [{"ready": True, "role": "Unpromoted"}]}
WHOLE = [f"{what} {node}" for node in "ab" for what in ("drain", "reboot", "undrain")]


@pytest.fixture(scope="module")
def ansible(tmp_path_factory):
    return Ansible(tmp_path_factory.mktemp("ansible"))


@pytest.mark.parametrize(
    ("situation", "done"),
    [
        ({"refused": "b"}, []),
        ({"resource": STOPPED}, []),
        ({"resource": NO_PRIMARY}, []),
        ({"resource": STOPPED, "variables": {"patch_may_be_down": ["web"]}}, WHOLE),
        ({"resource": {**STOPPED, "state": "disabled"}, "b": "standby"}, WHOLE[:-1]),
    ],
    ids=["last-node-refused", "service-down", "no-primary", "meant-to-be-down", "earlier-standby"],
)
def test_the_playbook_touches_only_what_it_may(ansible, tmp_path, situation, done):
    log, program, reboot = tmp_path / "log", tmp_path / "program", tmp_path / "reboot.yml"
    nodes = [{"name": name, "state": situation.get(name, "online")} for name in "ab"]
    cluster = {"dc": "a", "quorum": True, "nodes": nodes, "warnings": []}
    status = {"schema": 1, "cluster": cluster, "resources": [situation.get("resource", SERVING)]}
    log.touch()
    program.write_text(
        f"""#!/bin/sh
        [ $1 = status ] && exec echo '{json.dumps(status)}'
        for node; do :; done
        case "$*" in *--preflight*) ;; *) echo $1 $node >>{log};; esac
        echo '{json.dumps({"schema": 1, "changed": True, "results": []})}'
        [ $node != '{situation.get("refused")}' ]"""
    )
    program.chmod(0o755)
    reboot.write_text(json.dumps([{"ansible.builtin.command": f"{program} reboot {{{{ patch_name }}}}"}]))
    given = {"pcmk_restart_executable": [str(program)], "reboot_tasks": str(reboot)}
    given.update(situation.get("variables", {}))

    hosts = dict.fromkeys("ab", sys.executable)
    ansible.play(hosts, "pcmk_restart.cluster.patch", "-e", json.dumps(given), code=0 if done else 2)

    assert log.read_text().splitlines() == done
