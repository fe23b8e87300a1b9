"""What release 512821d left in a CIB keeps its meaning, and upgrading from it restarts nothing.

That release wrote each of these files, on the cluster of tests/file_cluster.py. They are never regenerated.
"""

import re

import pytest

from tests.file_cluster import EACH_ONCE, NODES, FileCluster
from tests.files import FIXTURES
from tests.release.recorded_hash import assert_it_stands_until_they_change

DECADE = 10 * 365 * 86400
CONFIG = "edition = 1\n"  # in /tmp/lab/config/web-clone.conf with mode 0644, when `apply` ran
# For each killed run: its resource, its command, the replicas in mid-step, and those that it had finished.
KILLED = {
    "killed-ban": ("web-clone", "restart", ["node-1"], ["node-0"]),
    "killed-with-health-cmd": ("web-clone", "restart", ["node-1", "node-2"], ["node-0"]),
    "killed-switchover": ("store-clone", "restart", ["node-0"], ["node-1", "node-2"]),
    "killed-update": ("web-clone", "update", ["node-1"], ["node-0"]),
}


@pytest.fixture
def stored(tools, tmp_path):
    """Returns a cluster that starts from one of the files, with all its dates moved into the past."""

    def stored(name):
        text = (FIXTURES / f"release-512821d-{name}.cib.xml").read_text()
        text = re.sub(
            r'(last-rc-change="|renewed&quot;:)(\d+)', lambda m: f"{m[1]}{int(m[2]) - DECADE}", text
        )
        return FileCluster(tmp_path, re.sub(r' end="\d{4}', ' end="2016', text))

    return stored


def shown(filed):
    return {resource["id"]: resource for resource in filed.run("status").json["resources"]}


def parameter(filed, name):
    return filed.root.xpath("configuration/resources//nvpair[@name=$name]/@value", name=name)


@pytest.mark.parametrize("name", ["rolled", "applied", "updated", "rotated-password"])
def test_an_upgrade_restarts_nothing(stored, name):
    filed = stored(name)
    before = filed.configuration()

    assert filed.run("recover").code == 0
    outdated = filed.run("restart", "--all", "--outdated")
    filed.settle()

    assert {result["outcome"] for result in outdated.json["results"]} == {"unchanged"}
    assert (filed.log, filed.configuration()) == ([], before)
    for resource in shown(filed).values():
        assert (resource["state"], resource["run"], resource["obstacles"]) == ("ready", None, [])


def test_the_history_is_still_listed_and_a_new_run_adds_to_it(stored):
    filed = stored("rolled")

    def listed():
        runs = filed.run("history").json["runs"]
        return [(run["resource"], run["command"], run["node"], run["outcome"]) for run in runs]

    old_runs = [
        *(("store-clone", "restart", node, "restarted") for node in NODES),
        ("proxy-bundle", "restart", "node-0", "restarted"),
        (None, "drain node-2", "node-0", "ready"),
        (None, "undrain node-2", "node-0", "ready"),
    ]
    assert listed() == old_runs
    assert filed.run("history", "proxy-bundle").json["runs"][0]["comment"] == "New certificate"

    assert filed.run("switchover", "store-clone", on="node-1").code == 0

    assert set(listed()) == {*old_runs, ("store-clone", "switchover", "node-1", "ready")}


@pytest.mark.sampled
@pytest.mark.parametrize("node", ["node-0", "node-1"])
def test_a_recorded_digest_stands_until_another_is_given(stored, node):
    filed = stored("rolled")

    same = filed.run("restart", "store-clone", "--config-hash", "edition-1", on=node)
    other = filed.run("restart", "store-clone", "--config-hash", "edition-2", "--dry-run", on=node)

    assert (same.result["outcome"], filed.log) == ("unchanged", [])
    assert (other.result["because"], other.nodes) == (["config"], [node])


def test_a_recorded_hash_of_files_stands_until_they_change(stored, tmp_path):
    assert_it_stands_until_they_change(stored("applied"), tmp_path, "/tmp/lab/config", CONFIG)


def test_a_sealed_way_back_restores_a_parameter(stored):
    filed = stored("updated")

    assert filed.run("update", "web-clone", "--rollback").code == 0

    assert (parameter(filed, "edition"), filed.starts("web-clone")) == (["1"], EACH_ONCE)


@pytest.mark.long
def test_a_sealed_way_back_survives_a_write_to_another_resource_and_removes_a_mount(stored):
    filed = stored("updated")
    assert filed.run("restart", "web-clone", "--node", "node-1").code == 0

    assert filed.run("update", "proxy-bundle", "--rollback").code == 0

    assert "/etc/tls" not in str(filed.configuration())
    assert (filed.starts("proxy-bundle"), filed.most_down("proxy-bundle")) == (EACH_ONCE, 1)


def test_a_sealed_password_is_never_shown(stored):
    ran = stored("rotated-password").run("update", "web-clone", "--rollback", "--dry-run")

    assert "db_password" in ran.out
    assert not re.search("(old|new)-secret", ran.out + ran.err)


@pytest.mark.parametrize("name", KILLED)
def test_a_killed_run_is_cut_short_and_its_edits_are_not_the_operators(stored, name):
    resource, command, restarting, done = KILLED[name]

    status = shown(stored(name))[resource]

    run = status["run"]
    assert (run["state"], run["command"], run["node"]) == ("cut-short", command, "node-0")
    assert (sorted(run["restarting"]), run["done"]) == (restarting, done)
    assert (status["held"], status["bans"], status["obstacles"]) == (False, [], [])


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "remaining"), [("killed-ban", ["node-1", "node-2"]), ("killed-switchover", ["node-0"])]
)
def test_recover_restarts_only_what_a_killed_run_had_left(stored, name, remaining):
    filed = stored(name)
    resource = KILLED[name][0]
    filed.settle()

    assert filed.run("recover", on="node-1").code == 0

    assert filed.starts(resource) == dict.fromkeys(remaining, 1)
    assert (filed.most_down(resource), filed.leftovers()) == (1, [])


def test_recover_brings_a_killed_update_to_the_remaining_replicas(stored):
    filed = stored("killed-update")
    filed.settle()

    assert filed.run("recover", on="node-1").code == 0

    editions = {start.host: start.parameters["edition"] for start in filed.actions("web-clone", "start")}
    assert editions == {"node-1": "2", "node-2": "2"}
    assert (filed.most_down("web-clone"), filed.leftovers()) == (1, [])


@pytest.mark.long
def test_the_journal_still_says_that_the_killed_run_had_a_health_command(stored):
    filed = stored("killed-with-health-cmd")
    filed.settle()

    assert filed.run("recover").verdict == (3, "needs-command")
    assert filed.run("recover", "--health-cmd", "true").code == 0
    assert (filed.starts("web-clone"), filed.leftovers()) == ({"node-1": 1, "node-2": 1}, [])


@pytest.mark.parametrize(
    ("name", "starts"),
    [("held-before-change", {}), ("held-after-change", EACH_ONCE)],
    ids=["before", "after"],
)
def test_recover_ends_a_hold_and_restarts_nothing_together(stored, name, starts):
    filed = stored(name)
    filed.settle()
    for resource in shown(filed).values():
        assert (resource["held"], resource["run"]["state"]) == (True, "cut-short")
        assert "unmanaged" not in [obstacle["reason"] for obstacle in resource["obstacles"]]

    assert filed.run("recover").code == 0

    filed.settle()
    assert (filed.starts("proxy-bundle"), filed.leftovers()) == (starts, [])
    assert filed.most_down("proxy-bundle") <= 1
    assert ("/etc/tls" in str(filed.configuration())) == bool(starts)
    assert {resource["state"] for resource in shown(filed).values()} == {"ready"}
