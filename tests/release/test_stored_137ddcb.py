"""What release 137ddcb left in a CIB keeps its meaning. It wrote each of these files on a lab cluster."""

import hashlib
import json
import re

import pytest

from tests.files import FIXTURES, plan, run, status

NODES = ["node-0", "node-1", "node-2"]
TLS = {"mounts": [{"source": "/etc/ssl", "target": "/etc/tls", "options": "ro"}]}
CONFIG = "edition = 1\n"  # in /var/lib/lab/config/RESOURCE.conf with mode 0644, when `apply` ran
DECADE = 10 * 365 * 86400
# For each killed run: its resource, the replicas in mid-step, and those that it had finished.
KILLED = {
    "killed-ban": ("web-clone", ["node-1"], ["node-0"]),
    "killed-token": ("mq-bundle", ["node-1"], ["node-0"]),
    "killed-switchover": ("kv-bundle", ["node-0"], ["node-1", "node-2"]),
    "killed-target-role": ("single", ["node-0"], []),
    "killed-all-at-once": ("web-clone", NODES, []),
    "expired-target-role": ("single", ["node-0"], []),
    "expired-then-disabled": ("single", ["node-0"], []),
}


@pytest.fixture
def stored(tools, tmp_path):
    """The options that open a copy. Its times are moved, so that no test depends on today's date."""

    def stored(name, *, expired=True):
        text = (FIXTURES / f"release-137ddcb-{name}.cib.xml").read_text()
        text = re.sub(
            r'(last-rc-change="|renewed&quot;:)(\d+)', lambda m: f"{m[1]}{int(m[2]) - DECADE}", text
        )
        text = re.sub(r' end="\d{4}', f' end="{2016 if expired else 2116}', text)
        (tmp_path / "cib.xml").write_text(text)
        return "--cib", tmp_path / "cib.xml"

    return stored


@pytest.fixture
def apply(tmp_path, monkeypatch):
    def apply(files, node, **service):
        monkeypatch.setenv("PCMK_RESTART_LOCAL_NODE", node)
        (tmp_path / "services.yaml").write_text(json.dumps({"services": [{"name": "it", **service}]}))
        (result,) = run(*files, "apply", "--dry-run", "--json", tmp_path / "services.yaml").json["results"]
        return result

    return apply


def hosts(resource, field):
    return sorted(replica["node"] for replica in resource["replicas"] if replica[field])


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["rolled", "applied"])
def test_tokens_and_notes_leave_resources_ready_and_free_to_roll(stored, name):
    files = stored(name)
    resources = status(*files)
    assert list(resources) == ["proxy-bundle", "kv-bundle", "store-clone"]
    for each in resources.values():
        assert (each["state"], each["held"], each["run"], each["obstacles"]) == ("ready", False, None, [])
        assert (hosts(each, "ready"), hosts(each, "outdated")) == (NODES, [])
        planned = plan(files, "--dry-run", each["id"])
        assert (planned["outcome"], sorted(planned["nodes"])) == ("planned", NODES)


@pytest.mark.parametrize("node", NODES)
@pytest.mark.parametrize("resource", ["proxy-bundle", "store-clone"])
def test_a_note_says_that_nothing_is_owed_until_the_config_changes(stored, apply, tmp_path, resource, node):
    files = _, cib = stored("applied")
    config = tmp_path / f"{resource}.conf"
    # A note files the digest under a hash of the path, and here the file is elsewhere.
    there, here = (
        hashlib.sha256(f"{folder}/{config.name}".encode()).hexdigest()[:8]
        for folder in ("/var/lib/lab/config", tmp_path)
    )
    cib.write_text(cib.read_text().replace(there, here))
    service = {"resource": resource, "config": str(config), "after": [["true"]]}

    config.write_text(CONFIG)
    config.chmod(0o644)
    same = apply(files, node, **service)
    config.write_text("edition = 2\n")
    changed = apply(files, node, **service)

    assert (same["outcome"], same["because"], same["steps"]) == ("unchanged", [], [])
    assert (changed["outcome"], changed["because"]) == ("planned", ["config"])
    assert [step["node"] for step in changed["steps"]] == [node]


@pytest.mark.parametrize("expired", [False, True])
@pytest.mark.parametrize("name", KILLED)
def test_a_killed_run_is_cut_short_and_its_edits_are_not_the_operators(stored, name, expired):
    resource, restarting, done = KILLED[name]
    shown = status(*stored(name, expired=expired))[resource]
    killed = shown["run"]
    assert (killed["state"], killed["command"], killed["node"]) == ("cut-short", "restart", "node-0")
    assert (sorted(killed["restarting"]), killed["done"]) == (restarting, done)
    assert isinstance(killed["renewed"], int)
    assert (shown["held"], shown["bans"]) == (False, [])
    if name != "expired-then-disabled":
        assert shown["obstacles"] == []


@pytest.mark.parametrize("name", [name for name in KILLED if name != "expired-then-disabled"])
def test_a_killed_run_does_not_forbid_a_new_one(stored, name):
    planned = plan(stored(name), "--dry-run", KILLED[name][0])
    assert (planned["exit"], planned["outcome"]) == (0, "planned")


def test_a_disable_that_went_into_the_expired_set_has_stopped_nothing(stored):
    assert hosts(status(*stored("expired-then-disabled"))["single"], "ready") == ["node-0"]


@pytest.mark.parametrize("name", ["held-before-change", "held-after-change"])
def test_a_hold_covers_the_bundle_and_what_is_colocated_and_is_not_the_operators(stored, name):
    resources = status(*stored(name))
    assert list(resources) == ["proxy-bundle", "single"]
    for each in resources.values():
        assert (each["state"], each["held"]) == ("changing", True)
        assert (each["run"]["state"], each["run"]["command"]) == ("cut-short", "apply")
        assert "unmanaged" not in [obstacle["reason"] for obstacle in each["obstacles"]]


def test_a_definition_that_was_not_yet_written_is_still_owed(stored, apply):
    result = apply(stored("held-before-change"), "node-0", resource="proxy-bundle", bundle=TLS)
    assert result["because"] == ["definition"]
    assert any("/etc/tls" in line for line in result["diff"])


def test_a_definition_that_was_written_is_not_written_again(stored, apply):
    result = apply(stored("held-after-change"), "node-0", resource="proxy-bundle", bundle=TLS)
    assert (result["resource"], result["diff"]) == ("proxy-bundle", [])


def test_replicas_on_the_old_definition_are_outdated_and_owed_a_restart(stored, apply):
    files = stored("outdated")
    shown = status(*files)["proxy-bundle"]
    assert (shown["state"], shown["held"], shown["run"]) == ("ready", False, None)
    assert hosts(shown, "outdated") == ["node-1", "node-2"]
    results = [apply(files, node, resource="proxy-bundle", bundle=TLS) for node in NODES]
    assert [(each["outcome"], each["because"], each["diff"]) for each in results] == [
        ("unchanged", [], []),
        ("planned", ["definition"], []),
        ("planned", ["definition"], []),
    ]
