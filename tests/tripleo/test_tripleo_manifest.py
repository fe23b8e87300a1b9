"""TripleO's commands follow the manifest too."""

import json

import pytest

from pcmk_restart.cli import commands
from pcmk_restart.cli.commands import run
from pcmk_restart.system import ipc

CALL = ("tripleo", "restart-bundle", "web", "web", "web-clone", "Started")


@pytest.fixture
def minor_update(filed, tmp_path, monkeypatch):
    """Returns a function that makes the call under a manifest with these keys."""
    monkeypatch.setenv("TRIPLEO_MINOR_UPDATE", "true")
    monkeypatch.setattr(ipc, "_named_sockets", dict)
    monkeypatch.setattr(
        commands, "run", lambda words, machine: run([*words[:3], *words[4:]], machine)
    )  # no --json
    filed.add("web-clone")

    def minor_update(**keys):
        path = tmp_path / "services.yaml"
        path.write_text(json.dumps({"services": [{"name": "web", "resource": "web-clone", **keys}]}))
        return filed.run("--manifest", path, *CALL)

    return minor_update


def test_a_minor_update_runs_the_hooks(filed, minor_update, tmp_path):
    log = tmp_path / "log"

    ran = minor_update(before_each=f"echo out $PCMK_RESTART_NODE >>{log}", after_each=f"echo in >>{log}")

    assert (ran.code, log.read_text(), filed.starts("web-clone")) == (0, "out node-0\nin\n", {"node-0": 1})


def test_a_failed_check_stops_nothing_and_an_invalid_manifest_fails_the_update(filed, minor_update):
    refused = minor_update(check="exit 1")
    invalid = minor_update(chek="exit 1")

    assert (refused.code, "The check for web-clone exited with 1" in refused.err) == (0, True)
    assert (invalid.code, "did you mean `check`" in invalid.err) == (1, True)
    assert filed.log == []


@pytest.mark.parametrize(("variable", "seconds"), [("", 7), ("9", 9)])
def test_the_manifests_timeout_holds_unless_the_variable_is_set(
    filed, minor_update, monkeypatch, variable, seconds
):
    monkeypatch.setenv("PCMK_RESTART_TIMEOUT", variable)
    filed.frozen_until = filed.time + 600

    assert f"after {seconds} s" in minor_update(timeout=7).err
