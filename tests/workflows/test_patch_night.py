"""The plan of a whole patch night, what history keeps of it, and what monitoring is told."""

import itertools
import re
import shutil
import subprocess

import pytest

from tests.conftest import CHECKOUT
from tests.file_cluster import NODES, FileCluster, empty, shape


def single_on(node, name, score=1):
    return shape("single", name), f'<rsc_location id="{name}-at" rsc="{name}" node="{node}" score="{score}"/>'


def interruptions(results):
    return sum(move["interrupts"] for result in results for step in result["steps"] for move in step["moves"])


def night(cluster, order):
    return interruptions(
        cluster.run(command, node, "--min-healthy=0").result
        for node in order
        for command in ("drain", "undrain")
    )


@pytest.mark.parametrize("active", NODES[:2])
def test_a_pair_is_patched_passive_node_first(tools, tmp_path, active):
    pair = FileCluster(tmp_path, empty(NODES[:2], stickiness=100)).add(*single_on(active, "db"))
    pair.programs["corosync-quorumtool"] = pair.programs["corosync-cmapctl"] = lambda node, arguments: (1, "")

    results = pair.run("drain", "--all", "--dry-run", "--override=cannot-ask").json["results"]

    assert results[-1]["resource"] == active
    assert interruptions(results) == 1
    assert results[-1]["notes"][-1] == "In all, clients see 1 interruption."


@pytest.mark.sampled
@pytest.mark.parametrize("places", [(0, 1), (2, 2), (0, 1, 2)], ids=str)
def test_no_order_has_fewer_interruptions_than_the_planned_one(tools, tmp_path, places):
    def cluster():
        services = (single_on(NODES[place], f"s{number}") for number, place in enumerate(places))
        return FileCluster(tmp_path, empty(stickiness=100)).add(*itertools.chain(*services))

    results = cluster().run("drain", "--all", "--dry-run").json["results"]

    really = {order: night(cluster(), order) for order in itertools.permutations(NODES)}
    assert (
        really[tuple(result["resource"] for result in results)]
        == interruptions(results)
        == min(really.values())
    )


def test_all_nodes_are_only_ever_planned(filed):
    assert filed.run("drain", "--all").result["reason"] == "bad-usage"
    assert filed.run("drain", "--all", "node-0", "--dry-run").result["reason"] == "bad-usage"


def test_a_plan_is_a_table(filed, cli):
    filed.add("store-clone")
    old = filed.primary("store-clone")

    lines = cli("--cib", filed.path, "drain", old).stdout.splitlines()

    assert lines[1].split() == ["STEP", "RESOURCE", "FROM", "TO", "CLIENTS", "SEE"]
    assert re.fullmatch(rf" +1 drain +store-clone \(primary\) +{old} +node-. +an interruption", lines[2])
    assert re.fullmatch(rf" +1 drain +store-clone +{old} +\(stops\) +nothing", lines[3])


def test_history_has_durations_moves_and_the_values_that_are_no_secret(filed, cli):
    filed.add("web-clone", *single_on("node-1", "db"))
    assert filed.run("update", "web-clone", "edition=2", "tuning=--password hunter2").code == 0
    assert filed.run("drain", "node-1").code == 0

    update, drain = filed.run("history").json["runs"]

    assert update["seconds"] >= 30
    assert update["changes"] == ["+ parameter edition: 2", "+ parameter tuning: ***"]
    assert {"resource": "db", "from": "node-1", "to": "node-0", "interrupts": True} in drain["moves"]
    assert "db: node-1 -> node-0" in cli("--cib", filed.path, "history").stdout


def test_the_refusal_for_a_node_that_only_votes_names_clone_max(filed):
    filed.add("web-clone").set("node-2", "instance_attributes", standby="on")
    filed.settle()

    assert "set clone-max=2 on web-clone" in filed.run("restart", "web-clone").result["message"]
    filed.set("web-clone", "meta_attributes", clone_max=2)
    assert filed.run("restart", "web-clone", "--dry-run").result["outcome"] == "planned"
    assert filed.run("status", "--check").json["findings"] == []


@pytest.fixture
def situations(filed, tmp_path):
    """Saved CIBs that are well, that have a warning, and that are critical."""
    filed.add("web-clone", *single_on("node-1", "db"))
    files = [shutil.copy(filed.path, tmp_path / "well.xml")]
    for number, node in enumerate(("node-0", "node-2", "node-1")):
        filed.add(f'<rsc_location id="cli-ban-db-on-{node}" rsc="db" node="{node}" score="-INFINITY"/>')
        files += [shutil.copy(filed.path, tmp_path / f"{number}.xml")] if number else []
    return files


def test_nagios_gets_its_line_its_performance_data_and_its_exit_codes(cli, situations):
    for code, (state, file) in enumerate(
        zip(("OK", "WARNING", "CRITICAL", "UNKNOWN"), (*situations, "/none|x"))
    ):
        ran = cli("--cib", file, "status", "--check", "--format", "nagios")

        assert (ran.returncode, ran.stdout.split()[:2]) == (code, ["PACEMAKER", state])
        assert ran.stdout.count("|") == (state != "UNKNOWN")
    assert (
        cli("status", "--format", "nagios").returncode
        == cli("status", "--format=nagios", "-x").returncode
        == 3
    )


def test_a_manifest_marks_a_known_exception(cli, situations, tmp_path):
    (tmp_path / "m.yaml").write_text("services: [{name: db, resource: db, accept: [cannot-fail-over]}]")

    known, down = (
        cli("--cib", file, "--manifest", tmp_path / "m.yaml", "status", "--check", "--json")
        for file in situations[1:]
    )

    assert (known.returncode, known.json["findings"], len(known.json["accepted"])) == (0, [], 1)
    assert down.returncode == 3


def test_prometheus_gets_exit_0_whatever_is_found(cli, situations):
    ran = [cli("--cib", file, "status", "--check", "--format=prometheus") for file in (*situations, "/none")]

    assert [each.returncode for each in ran] == [0] * 4
    assert 'pcmk_restart_finding{resource="db",node="",kind="down",severity="critical"} 1' in ran[2].stdout
    assert ["pcmk_restart_up 1" in each.stdout for each in ran] == [True, True, True, False]


@pytest.mark.long
def test_their_own_tools_accept_both_formats(cli, situations):
    """It needs Debian's prometheus and libmonitoring-plugin-perl."""
    parse = "print join ' ', map { $_->label } Monitoring::Plugin::Performance->parse_perfstring($ARGV[0])"
    for file in situations:
        metrics, nagios = (
            cli("--cib", file, "status", "--check", f"--format={each}").stdout
            for each in ("prometheus", "nagios")
        )
        subprocess.run(["promtool", "check", "metrics"], input=metrics.encode(), check=True, timeout=60)
        data = nagios.splitlines()[0].partition("| ")[2]
        labels = subprocess.check_output(
            ["perl", "-MMonitoring::Plugin::Performance", "-e", parse, data], timeout=60
        )
        assert labels == b"critical warning nodes_online resources_ready"
    subprocess.run(
        ["promtool", "check", "rules", CHECKOUT / "examples/prometheus-alerts.yaml"], check=True, timeout=60
    )
