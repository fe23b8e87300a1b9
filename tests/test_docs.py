"""The manual says what the code does."""

import json
import re
import shlex
from pathlib import Path

import pytest

from lab import reference
from pcmk_restart.model.findings import Kind
from pcmk_restart.observer.questions import Topic
from pcmk_restart.reasons import Reason
from tests.engine.test_push import File
from tests.file_cluster import EACH_ONCE, NODES, FileCluster, empty
from tests.workflows.test_drain import with_corosync

CHECKOUT = Path(__file__).parent.parent
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
TASKS = "".join(page.read_text() for page in sorted(CHECKOUT.glob("docs/tasks/*.md")))


def test_the_command_reference_is_current():
    assert (CHECKOUT / "docs" / "cli.md").read_text() == reference.page()


def test_every_reason_is_documented():
    manual = "".join(
        (CHECKOUT / "docs" / f"{name}.md").read_text() for name in ("codes", "container", "tripleo")
    )

    assert not [reason for reason in Reason if f"`{reason.value}`" not in manual]


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_commands_on_fixtures_work(cli, tools):
    text = "".join(page.read_text() for page in PAGES)
    commands = re.findall(r"^(?:\$ )?\S*pcmk-restart (--\S+ fixtures/[^#|\n]*)", text, re.MULTILINE)

    assert commands
    for command in commands:
        ran = cli(*shlex.split(command))
        assert (ran.returncode, bool(ran.stdout)) == (0, True), command


def section(title):
    return re.split("^##? [A-Z].*[^.\n]\n\n", TASKS.partition(f"# {title}\n")[2], flags=re.MULTILINE)[0]


@pytest.fixture
def task(filed, tmp_path):
    """Gives a task's commands, each a function that runs it on a node and expects exit 0."""

    def command(line):
        def run(on="node-0", *, cluster=filed, first=(), code=0):
            local = re.sub(r"/etc/(?:pki|pcmk-restart)/|(?=\b\w+\.xml)", f"{tmp_path}/", line)
            ran = cluster.run(*first, *shlex.split(local), on=on)
            assert ran.code == code, ran.out
            return ran

        return run

    def commands(title):
        return [command(line) for line in re.findall("^pcmk-restart (.*)", section(title), re.MULTILINE)]

    return commands


@pytest.fixture
def signals(filed):
    """The nodes on which podman was asked to send one. It has every image, and its containers run."""
    sent = []

    def podman(node, arguments):
        sent.extend([node] * (arguments[0] == "kill"))
        return 0, json.dumps([{"Id": "same", "Image": "same", "State": {"Running": True}}])

    filed.programs["podman"] = podman
    return sent


@pytest.fixture
def pair(tools, tmp_path):
    """Two nodes, with a group on node-0."""
    (folder := tmp_path / "pair").mkdir()
    cluster = with_corosync(FileCluster(folder, empty(NODES[:2], stickiness=100))).add("app-group")
    assert set(cluster.roles("app-group")) == {"node-0"}
    return cluster


def test_every_task_is_run_here():
    headings = re.findall("^##? (.*[^.\n])\n\n", TASKS, re.MULTILINE)
    titles = [title for title in headings if "\npcmk-restart " in section(title)]
    assert set(titles) == set(re.findall(r'\b(?:task|section)\("(.*?)"\)', Path(__file__).read_text()))


def test_the_task_of_restarting_a_service(filed, task):
    primary = filed.add("store-clone").primary("store-clone")
    plan, restart = task("Restart a service")
    assert (plan().nodes[-1], filed.log) == (primary, [])
    assert restart().nodes[-1] == primary
    assert (filed.starts("store-clone"), filed.most_down("store-clone")) == (EACH_ONCE, 1)


def test_the_task_of_moving_a_primary(filed, task):
    before = filed.add("store-clone").configuration()
    assert filed.primary("store-clone") != "node-2"
    for command in task("Move a primary"):
        command()
    filed.settle()
    assert (filed.primary("store-clone"), filed.starts("store-clone")) == ("node-2", {})
    assert filed.configuration() == before


def test_the_task_of_patching_a_pair(pair, task):
    for command in task("Patch a two-node pair"):
        command(cluster=pair)
    assert (pair.starts("app-group", "app-server"), pair.leftovers()) == ({"node-1": 1}, [])


def test_the_task_of_taking_a_member_out_of_the_balancer(filed, task, tmp_path):
    filed.add("db-bundle")
    (hook := tmp_path / "haproxy-backend").write_text(
        f"#!/bin/sh\necho $1 $PCMK_RESTART_NODE >>{tmp_path}/log"
    )
    hook.chmod(0o755)
    (sample,) = re.findall("```yaml\n(.*?)```", section("Take a member out of the balancer"), re.DOTALL)
    (manifest := tmp_path / "services.yaml").write_text(sample.replace("/usr/local/bin", str(tmp_path)))

    restart, *_ = [run(first=("--manifest", manifest)) for run in task("Take a member out of the balancer")]

    expected = [f"{action} {node}" for node in (*restart.nodes, "node-1") for action in ("drain", "enable")]
    assert (sorted(restart.nodes), (tmp_path / "log").read_text().splitlines()) == (list(NODES), expected)


def test_the_task_of_monitoring_failover(pair, task):
    (check,) = task("Check that all serves and can fail over")
    check(cluster=pair)
    pair.set("node-1", "instance_attributes", standby="on")
    pair.settle()
    assert "standby" in check(cluster=pair, code=3).json["complaint"]


def test_the_task_of_renewing_a_certificate(filed, task, signals, tmp_path):
    filed.add("proxy-bundle", "db-bundle")
    for name in ("proxy", "db"):
        (tmp_path / name).write_text("renewed")
    for node in (*NODES, "node-0"):
        for command in task("Renew a certificate"):
            command(node)
    assert (signals, filed.starts("proxy-bundle")) == (list(NODES), {})
    assert filed.starts("db-bundle") == EACH_ONCE


def test_the_task_of_changing_a_parameter(filed, task):
    before = filed.add("web-clone").configuration()
    for command in task("Change a parameter"):
        command()
    editions = [each.parameters.get("edition") for each in filed.actions("web-clone", "start")]
    assert (editions, filed.most_down("web-clone")) == (["2"] * 3 + [None] * 3, 1)
    assert filed.configuration() == before


def test_the_task_of_rolling_an_image(filed, task, signals):
    filed.add("proxy-bundle")
    for command in task("Roll a new image"):
        command()
    images = [each.parameters["image"] for each in filed.actions("proxy-bundle", "start")]
    assert (images, filed.most_down("proxy-bundle")) == (["registry.example/proxy:2"] * 3, 1)


def test_the_task_of_patching_a_node(filed, task):
    filed.add("store-clone")
    drain, undrain, check = task("Patch one node")
    drain()
    assert set(filed.roles("store-clone")) == {"node-0", "node-2"}
    undrain()
    assert (check().json["complaint"], filed.starts("store-clone")) == (None, {"node-1": 1})


def test_the_task_of_finishing_a_killed_run(filed, task):
    assert filed.add("web-clone").run("restart", "web-clone", killed_after=2) is None
    filed.sleep(60)
    status, recover, history = (command().json for command in task("A run was killed"))
    assert status["resources"][0]["run"]["state"] == "cut-short"
    assert (recover["changed"], filed.starts("web-clone"), filed.leftovers()) == (True, EACH_ONCE, [])
    assert [each["command"] for each in history["runs"]] == ["restart", "recover"]


def test_the_task_of_bringing_a_replica_back(filed, task):
    filed.add("db-bundle").fail("db", "start", "node-1")
    assert filed.run("restart", "db-bundle", "--node", "node-1").verdict == (1, "replica-failed")
    filed.settle()
    status, restart = task("A replica will not come back")
    replicas = status().json["resources"][0]["replicas"]
    assert [each["failure"]["node"] for each in replicas if each["failure"]] == ["node-1"]
    filed.faults.clear()
    assert restart().nodes[0] == "node-1"
    assert filed.roles("db-bundle") == dict.fromkeys(NODES, "Promoted")


def test_the_task_of_pushing_a_file(filed, task, tmp_path):
    (tmp_path / "base.xml").write_text(filed.add("web-clone").path.read_text())
    (tmp_path / "edited.xml").write_text(File(filed).parameter("web-clone", edition="2").path.read_text())
    plan, push = task("Edit, review and push")
    plan()
    assert filed.log == []
    push()
    assert [each.parameters["edition"] for each in filed.actions("web-clone", "start")] == ["2"] * 3
    assert filed.most_down("web-clone") == 1


def test_the_task_of_deploying(filed, task, tmp_path):
    filed.add("web-clone")
    (tmp_path / "services.yaml").write_text(
        "services: [{name: web, resource: web-clone, parameters: {edition: 2}}]"
    )
    for node in NODES:
        for command in task("Deploy from a manifest"):
            command(node)
    assert filed.starts("web-clone") == EACH_ONCE


def test_the_task_of_planning_the_night(pair, task):
    (plan,) = task("Plan the night")
    assert [each["resource"] for each in plan(cluster=pair).json["results"]] == ["node-1", "node-0"]


def test_the_task_of_restarting_old_binaries_needs_observers(filed, task):
    """A cluster in a file has no processes. The live tests replace a real binary."""
    filed.add("web-clone")
    (restart,) = task("Restart old binaries")
    assert restart(code=3).result["reason"] == "cannot-ask"


def test_the_task_of_upgrading_pacemaker(filed, task):
    filed.add("store-clone")
    for command in task("Upgrade node by node"):
        command()
    assert filed.starts("store-clone") == {"node-1": 1}


def test_the_task_of_feeding_a_monitoring_system(cli, tools):
    nagios, prometheus = (
        cli("--cib", "fixtures/cib/drain-blames-constraints.cib.xml", *line.split())
        for line in re.findall("^pcmk-restart (.*)", section("Nagios and Prometheus"), re.MULTILINE)
    )
    assert nagios.returncode == 1
    assert prometheus.returncode == 0
    for name in re.findall(r"# TYPE pcmk_restart_(\w+)", prometheus.stdout):
        assert f"`{name}`" in section("Nagios and Prometheus")


def test_every_kind_of_finding_is_documented():
    assert [kind for kind in Kind if f"`{kind.value}`" not in TASKS] == []


def test_every_question_to_an_observer_is_documented():
    page = (CHECKOUT / "docs/dev/records.md").read_text()
    assert [topic for topic in Topic if f"`{topic.value}`" not in page] == []
