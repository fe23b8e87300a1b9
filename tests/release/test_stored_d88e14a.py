"""What release d88e14a left in a CIB keeps its meaning, and upgrading from it restarts nothing.

That release wrote each of these files in the lab, on Pacemaker 2.1.5. They are never regenerated.
"""

import re

import pytest

from tests.file_cluster import EACH_ONCE, NODES, FileCluster
from tests.files import FIXTURES
from tests.release.recorded_hash import assert_it_stands_until_they_change

DECADE = 10 * 365 * 86400
CONFIG = "edition = 1\n"  # in /var/lib/lab/config/web-clone.conf with mode 0644, when `apply` ran


@pytest.fixture
def stored(tools, tmp_path):
    """Returns a cluster that starts from one of the files, with all its dates moved into the past."""

    def stored(name):
        text = (FIXTURES / f"release-d88e14a-{name}.cib.xml").read_text()
        text = re.sub(
            r'(last-rc-change="|renewed&quot;:)(\d+)', lambda m: f"{m[1]}{int(m[2]) - DECADE}", text
        )
        filed = FileCluster(tmp_path, re.sub(r' end="\d{4}', ' end="2016', text))
        filed.after_transition = lambda: drop_stale_digests(filed)
        if name.startswith("held-"):
            filed._found |= forgotten_containers(filed)
        return filed

    return stored


def drop_stale_digests(filed):
    """crm_simulate writes a start over a real one, but keeps its digest, and would restart it for ever."""
    with filed.editing(configuration=False) as root:
        for entry in root.xpath("status//lrm_rsc_op[@crm-debug-origin='crm_simulate']"):
            for name in ("op-force-restart", "op-restart-digest"):
                entry.attrib.pop(name, None)


def forgotten_containers(filed):
    """Those that still ran when the hold had erased their history, each with its node."""
    every = {(f"proxy-bundle-podman-{number}", node) for number in range(len(NODES)) for node in NODES}
    history = "status/node_state[@uname=$node]//lrm_resource[@id=$unit]/*"
    return {(unit, node) for unit, node in every if not filed.root.xpath(history, unit=unit, node=node)}


def shown(filed):
    return {resource["id"]: resource for resource in filed.run("status").json["resources"]}


def history(filed):
    runs = filed.run("history").json["runs"]
    return [(run["resource"], run["command"], run["node"], run["outcome"]) for run in runs]


def editions(filed):
    return filed.root.xpath("configuration/resources//nvpair[@name='edition']/@value")


def in_standby(filed):
    return filed.root.xpath("configuration/nodes/node[.//nvpair[@name='standby' and @value='on']]/@uname")


@pytest.mark.parametrize("name", ["rolled", "applied", "updated", "failed-definition"])
def test_an_upgrade_restarts_nothing(stored, name):
    filed = stored(name)
    before = filed.configuration()

    assert filed.run("recover").code == 0
    outdated = filed.run("restart", "--all", "--outdated")
    filed.settle()

    assert {result["outcome"] for result in outdated.json["results"]} == {"unchanged"}
    assert filed.log == []
    assert filed.configuration() == before
    for resource in shown(filed).values():
        assert resource["state"] == "ready"
        assert resource["run"] is None
        assert resource["obstacles"] == []


def test_the_history_is_still_listed_and_a_new_run_adds_to_it(stored):
    filed = stored("rolled")
    old_runs = [
        *(("store-clone", "restart", node, "restarted") for node in NODES),
        ("proxy-bundle", "restart", "node-0", "restarted"),
        (None, "drain node-2", "node-0", "ready"),
        (None, "undrain node-2", "node-0", "ready"),
    ]
    assert history(filed) == old_runs
    assert filed.run("history", "proxy-bundle").json["runs"][0]["comment"] == "New certificate"

    assert filed.run("switchover", "store-clone", on="node-1").code == 0

    assert set(history(filed)) == {*old_runs, ("store-clone", "switchover", "node-1", "ready")}


@pytest.mark.sampled
@pytest.mark.parametrize("node", NODES)
def test_a_recorded_digest_stands_until_another_is_given(stored, node):
    filed = stored("rolled")

    same = filed.run("restart", "store-clone", "--config-hash", "edition-1", on=node)
    other = filed.run("restart", "store-clone", "--config-hash", "edition-2", "--dry-run", on=node)

    assert same.result["outcome"] == "unchanged"
    assert filed.log == []
    assert other.result["because"] == ["config"]
    assert other.nodes == [node]


def test_a_recorded_hash_of_files_stands_until_they_change(stored, tmp_path):
    assert_it_stands_until_they_change(stored("applied"), tmp_path, "/var/lib/lab/config", CONFIG)


def test_the_way_back_restores_a_parameter(stored):
    filed = stored("updated")

    assert filed.run("update", "web-clone", "--rollback").code == 0

    assert editions(filed) == ["1"]
    assert filed.starts("web-clone") == EACH_ONCE


@pytest.mark.long
def test_the_way_back_removes_a_mount(stored):
    filed = stored("updated")

    assert filed.run("update", "proxy-bundle", "--rollback").code == 0

    assert "/etc/tls" not in str(filed.configuration())
    assert filed.starts("proxy-bundle") == EACH_ONCE
    assert filed.most_down("proxy-bundle") == 1


def test_a_definition_that_has_failed_is_still_refused(stored):
    filed = stored("failed-definition")

    ran = filed.run("update", "web-clone", "edition=bad")

    assert ran.code == 3
    assert ran.result["reason"] == "definition-failed"
    assert editions(filed) == ["1"]
    assert filed.log == []


@pytest.mark.parametrize(("name", "command"), [("killed-ban", "restart"), ("killed-update", "update")])
def test_a_killed_run_is_cut_short_and_its_edits_are_not_the_operators(stored, name, command):
    status = shown(stored(name))["web-clone"]

    assert status["run"]["state"] == "cut-short"
    assert status["run"]["command"] == command
    assert status["run"]["node"] == "node-0"
    assert status["run"]["restarting"] == ["node-1"]
    assert status["run"]["done"] == ["node-0"]
    assert not status["held"]
    assert status["bans"] == []
    assert status["obstacles"] == []


def test_recover_restarts_only_what_a_killed_restart_had_left(stored):
    filed = stored("killed-ban")
    filed.settle()

    assert filed.run("recover", on="node-1").code == 0

    assert filed.starts("web-clone") == {"node-1": 1, "node-2": 1}
    assert filed.most_down("web-clone") == 1
    assert filed.leftovers() == []


def test_recover_brings_a_killed_update_to_the_remaining_replicas(stored):
    filed = stored("killed-update")
    filed.settle()

    assert filed.run("recover", on="node-1").code == 0

    started = {start.host: start.parameters["edition"] for start in filed.actions("web-clone", "start")}
    assert started == {"node-1": "2", "node-2": "2"}
    assert editions(filed) == ["2"]
    assert filed.most_down("web-clone") == 1
    assert filed.leftovers() == []


@pytest.mark.parametrize("name", ["held-before-change", "held-after-change"])
def test_a_hold_that_has_expired_is_not_the_operators_and_restarts_nothing(stored, name):
    filed = stored(name)
    filed.settle()

    status = shown(filed)["proxy-bundle"]

    assert status["run"]["state"] == "cut-short"
    assert "unmanaged" not in [obstacle["reason"] for obstacle in status["obstacles"]]
    assert filed.actions("proxy-bundle", "stop", "start") == []


@pytest.mark.parametrize(
    ("name", "starts"),
    [("held-before-change", {}), ("held-after-change", EACH_ONCE)],
    ids=["before", "after"],
)
def test_recover_ends_a_hold_and_restarts_nothing_together(stored, name, starts):
    filed = stored(name)
    filed.settle()

    assert filed.run("recover").code == 0

    filed.settle()
    assert filed.starts("proxy-bundle") == starts
    assert filed.most_down("proxy-bundle") <= 1
    assert filed.leftovers() == []
    assert ("/etc/tls" in str(filed.configuration())) == bool(starts)
    assert shown(filed)["proxy-bundle"]["state"] == "ready"


def test_a_killed_drain_is_listed_as_cut_short(stored):
    assert history(stored("killed-drain")) == [(None, "drain node-0", "node-0", "cut-short")]


def test_recover_clears_a_killed_drain_and_moves_nothing(stored):
    filed = stored("killed-drain")
    filed.settle()

    assert filed.run("recover", on="node-1").result["message"].endswith("pcmk-restart drain node-0")

    filed.settle()
    assert filed.leftovers() == []
    assert in_standby(filed) == []
    assert filed.log == []


def test_a_new_drain_finishes_a_killed_one_and_does_not_move_the_group_again(stored):
    filed = stored("killed-drain")

    assert filed.run("drain", "node-0", on="node-1").code == 0

    assert in_standby(filed) == ["node-0"]
    assert filed.starts("app-group") == {}
    assert filed.leftovers() == []


def test_a_drained_node_is_still_drained(stored):
    filed = stored("drained")

    assert filed.run("recover").code == 0
    again = filed.run("drain", "node-2")

    assert again.code == 0
    assert not again.result["changed"]
    assert filed.run("history").json["runs"][0]["comment"] == "New kernel"


def test_undrain_brings_back_a_drained_node(stored):
    """The ports that the drain has noted take a network. tests/live/test_upgrade.py has them asked."""
    filed = stored("drained")

    assert filed.run("undrain", "node-2", "--min-healthy", "0").code == 0

    assert in_standby(filed) == []
    assert filed.starts("proxy-bundle") == {"node-2": 1}
    assert filed.starts("web-clone") == {"node-2": 1}
    assert filed.leftovers() == []


def test_a_replica_that_failed_its_checks_still_uses_up_the_budget(stored):
    filed = stored("rejected")

    ran = filed.run("restart", "web-clone", "--node", "node-0")

    assert ran.code == 3
    assert ran.result["reason"] == "would-exceed-unavailable"
    assert filed.log == []


def test_a_replica_that_failed_its_checks_goes_first_and_is_then_forgiven(stored):
    filed = stored("rejected")
    assert filed.run("status", "--check").code == 3

    ran = filed.run("restart", "web-clone")

    assert ran.nodes == ["node-1", "node-0", "node-2"]
    assert filed.run("status", "--check").code == 0
