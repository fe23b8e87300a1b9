"""What the playbook `patch` does and leaves alone, with a script in place of the program."""

import json
import sys

import pytest

from tests.ansible_support import Ansible

pytestmark = pytest.mark.long

DOWN = {"kind": "down", "resource": "web", "message": "web is stopped", "remedy": "See."}
WHOLE = [f"{what} {node}" for node in "ab" for what in ("drain", "reboot", "undrain")]


@pytest.fixture(scope="module")
def ansible(tmp_path_factory):
    return Ansible(tmp_path_factory.mktemp("ansible"))


@pytest.mark.parametrize(
    ("situation", "done"),
    [
        ({"refused": "b"}, []),
        ({"findings": [DOWN]}, []),
        ({"findings": [DOWN], "variables": {"patch_may_be_down": ["web"]}}, WHOLE),
        ({"b": "standby"}, WHOLE[:-1]),
        ({"order": "ba"}, [*WHOLE[3:], *WHOLE[:3]]),
        ({"later": [{**DOWN, "kind": "degraded"}]}, WHOLE[:3]),
    ],
    ids=[
        "last-node-refused",
        "service-down",
        "meant-to-be-down",
        "earlier-standby",
        "passive-first",
        "canary",
    ],
)
def test_the_playbook_touches_only_what_it_may(ansible, tmp_path, situation, done):
    log, program, reboot = tmp_path / "log", tmp_path / "program", tmp_path / "reboot.yml"
    nodes = [{"name": name, "state": situation.get(name, "online")} for name in "ab"]
    cluster = {"dc": "a", "quorum": True, "nodes": nodes, "warnings": []}
    status = {"schema": 1, "cluster": cluster, "resources": [], "findings": situation.get("findings", [])}
    later = {**status, "findings": situation.get("later", status["findings"])}
    planned = {"outcome": "planned", "reason": None, "message": "", "steps": []}
    night = [{**planned, "resource": node} for node in situation.get("order", "ab")]
    order = {"schema": 1, "changed": False, "results": night}
    log.touch()
    program.write_text(
        f"""#!/bin/sh
        [ $1 = status ] && [ -s {log} ] && exec echo '{json.dumps(later)}'
        case "$*" in *--all*) exec echo '{json.dumps(order)}';; esac
        [ $1 = status ] && exec echo '{json.dumps(status)}'
        for node; do :; done
        case "$*" in *--preflight*) ;; *) echo $1 $node >>{log};; esac
        echo '{json.dumps({"schema": 1, "changed": True, "results": []})}'
        [ $node != '{situation.get("refused")}' ]"""
    )
    program.chmod(0o755)
    reboot.write_text(json.dumps([{"ansible.builtin.command": f"{program} reboot {{{{ patch_name }}}}"}]))
    given = {
        "pcmk_restart_executable": [str(program)],
        "reboot_tasks": str(reboot),
        "patch_canary_seconds": 0,
    }
    given.update(situation.get("variables", {}))

    hosts = dict.fromkeys("ab", sys.executable)
    ansible.play(hosts, "pcmk_restart.cluster.patch", "-e", json.dumps(given), code=0 if len(done) > 3 else 2)

    assert log.read_text().splitlines() == done
