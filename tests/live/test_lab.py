"""The lab does what the other live tests rely on."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lab import Cluster, LabError, tools, until
from lab.clients import GaleraClient
from lab.cluster import rack
from lab.cluster.services import REDIS_LOGIN
from lab.host import CHECKOUT


def set_role(cluster: Cluster, resource: str, role: str) -> None:
    cluster.ask("crm_resource", "--resource", resource, "--meta", "-p", "target-role", "-v", role)


def test_every_test_service_serves_and_can_be_removed(cluster: Cluster) -> None:
    everywhere = [
        "kv-bundle",
        "db-bundle",
        "mq-bundle",
        "proxy-bundle",
        "web-clone",
        "store-clone",
        "multi-clone",
    ]
    for name in everywhere:  # all their containers at once can outlast Pacemaker's 20 s on a busy machine
        cluster.add(name)
    cluster.add("volume", "app-group", "single", cluster.resource("volume", "other"))

    journal = cluster.journal()
    for name in everywhere:
        assert journal.serving(name) == set(cluster.nodes), name
    for name in ("volume", "other", "app-fs", "app-ip", "app-server", "single"):
        assert len(journal.serving(name)) == 1, name
    assert sorted(cluster.roles("kv-bundle").values()) == ["Promoted", "Unpromoted", "Unpromoted"]

    cluster.create('<rsc_order id="order" first="web-clone" then="single"/>')
    cluster.remove("kv-bundle", "proxy-bundle", "web-clone")
    for name in ("kv-bundle", "proxy-bundle", "web-clone"):
        assert not cluster.journal().serving(name)
        assert cluster.cib().find(f"configuration//*[@id='{name}']") is None
    assert cluster.cib().find("configuration/constraints/*") is None


def test_the_journal_tells_one_replica_down_from_all(cluster: Cluster) -> None:
    cluster.add("multi-clone")
    since = time.time()
    assert cluster.journal().most_down("multi-clone", since) == 0

    cluster.ask("crm_resource", "--restart", "--resource", "multi-clone", "--node", "node-1")
    cluster.wait_serving("multi-clone")
    assert cluster.journal().starts("multi-clone", since) == {"node-1": 1}
    assert cluster.journal().most_down("multi-clone", since) == 1

    since = time.time()
    set_role(cluster, "multi-clone", "Slave" if cluster.release == "bullseye" else "Unpromoted")
    cluster.until(lambda: cluster.journal().most_down("multi-clone", since) == 3)
    assert cluster.journal().starts("multi-clone", since) == {}


def test_actions_are_slow_or_fail_on_the_chosen_node(cluster: Cluster) -> None:
    cluster.fault("mq-bundle", "node-0", start=2)
    cluster.fault("mq-bundle", "node-1", start="fail")
    cluster.add("mq-bundle", wait=False)

    cluster.until(lambda: cluster.roles("mq-bundle").keys() == {"node-0", "node-2"}, 120)
    begin, end = cluster.journal().select("mq-bundle", "start", node="node-0")[:2]
    assert end.time - begin.time >= 2
    cluster.until(lambda: "mq-bundle was told to fail its start on node-1" in cluster.describe())


def test_a_score_moves_the_promotion(cluster: Cluster) -> None:
    cluster.add("kv-bundle")
    peer = next(node for node, role in cluster.roles("kv-bundle").items() if role == "Unpromoted")
    cluster.fault("kv-bundle", peer, score=1000)
    cluster.until(lambda: cluster.roles("kv-bundle").get(peer) == "Promoted")
    cluster.settle()

    cluster.clear_faults()
    scores = cluster.ask("attrd_updater", "--query", "--all", "--name", "master-kv")
    assert f'host="{peer}" value="10"' in scores


def test_a_plain_container_can_die_behind_pacemakers_back(cluster: Cluster) -> None:
    cluster.fault("volume", exit_after=5)
    cluster.add("volume")
    cluster.until(lambda: cluster.journal().select("volume", "exit"))
    assert not cluster.journal().serving("volume")
    assert list(cluster.roles("volume").values()) == ["Started"]


def test_a_start_records_its_config_mounts_and_image(cluster: Cluster) -> None:
    path = cluster.configure("proxy-bundle", "node-1", "two\tlines\nof text\n")
    identity = cluster.load_image("v2", "node-1")
    mount = '<storage-mapping id="tls" source-dir="/etc/ssl" target-dir="/tls"/>'
    cluster.create(cluster.resource("proxy-bundle").xml.replace("</storage>", f"{mount}</storage>"))
    cluster.wait_serving("proxy-bundle")

    starts = cluster.journal().select("proxy-bundle", "start", phase="begin")
    assert {entry.node: (entry.config, entry.mounts, entry.image) for entry in starts} == {
        "node-0": ("", ("/tls",), "v1"),
        "node-1": (cluster.path("node-1", path).read_text(), ("/tls",), "v2"),
        "node-2": ("", ("/tls",), "v1"),
    }
    inspect = ("podman", "image", "inspect", "--format={{.Id}}", "localhost/ha:v1")
    assert cluster.run("node-1", *inspect).stdout.strip() == identity
    assert cluster.run("node-0", *inspect).stdout.strip() != identity


def test_nodes_have_a_syslog_and_a_switch_for_podmans_socket(cluster: Cluster) -> None:
    cluster.run("node-0", "logger", "a line to find")
    until(lambda: "a line to find" in cluster.syslog("node-0"), 10)

    for on in (True, False):
        cluster.podman_socket("node-0", on=on)
        assert (cluster.run("node-0", "podman", "--remote", "version", check=False).returncode == 0) == on


def test_signals_reach_a_spawned_program(cluster: Cluster) -> None:
    for number, code in [(signal.SIGINT, 7), (signal.SIGTERM, 8), (signal.SIGKILL, -signal.SIGKILL)]:
        script = "trap 'exit 7' INT; trap 'exit 8' TERM; echo ready; for i in $(seq 300); do sleep 0.1; done"
        with cluster.spawn("node-0", "sh", "-c", script) as program:
            assert program.stdout and program.stdout.readline() == "ready\n"
            program.send_signal(number)
            assert program.wait(10) == code

    with pytest.raises(LabError, match="took over"):
        cluster.run("node-0", "sleep", "60", timeout=0.5)
    assert cluster.run("node-0", "pgrep", "-f", "^sleep 60", check=False).returncode == 1


def test_nodes_leave_and_come_back(cluster: Cluster) -> None:
    cluster.add("proxy-bundle", "mq-bundle")
    for node, leave, come_back in [
        ("node-0", cluster.stop_node, cluster.start_node),
        ("node-1", cluster.kill_node, cluster.boot_node),
        ("node-2", cluster.cut_off, cluster.reconnect),
    ]:
        leave(node)
        cluster.until(lambda node=node: cluster.status().online == set(cluster.nodes) - {node})
        cluster.until(lambda node=node: node not in cluster.journal().serving("proxy-bundle"))
        come_back(node)
        cluster.wait_serving("proxy-bundle", "mq-bundle")
        assert cluster.journal().serving("proxy-bundle") == set(cluster.nodes)
        assert cluster.journal().serving("mq-bundle") == set(cluster.nodes)


def test_a_reset_undoes_everything(cluster: Cluster) -> None:
    cluster.add("single")
    cluster.fault("single", stop="fail")
    cluster.ask("crm_attribute", "--name", "maintenance-mode", "--update", "true")
    left_running = cluster.spawn("node-0", "sleep", "600")
    left_running.send_signal(signal.SIGSTOP)
    cluster.kill_node("node-1")
    cluster.cut_off("node-2")

    cluster.reset()

    left_running.communicate(timeout=10)
    assert cluster.status().online == set(cluster.nodes)
    assert cluster.cib().find("configuration/resources/*") is None
    assert cluster.cib().find(".//nvpair[@name='maintenance-mode']") is None
    assert cluster.journal() == []


def test_a_resource_runs_on_a_remote_node(cluster: Cluster) -> None:
    remote = cluster.add_remote()
    cluster.add("web-clone")
    cluster.until(lambda: cluster.journal().serving("web-clone") == {*cluster.nodes, remote})
    assert remote in cluster.run(remote, "crm_mon", "--one-shot").stdout


def test_a_failed_stop_gets_the_node_fenced(cluster: Cluster) -> None:
    cluster.enable_fencing()
    cluster.add("web-clone")
    cluster.fault("web-clone", "node-2", stop="fail")
    set_role(cluster, "web-clone", "Stopped")

    cluster.until(lambda: cluster.journal().select(action="power-off", node="node-2"))
    cluster.until(lambda: cluster.status().online == {"node-0", "node-1"})
    with pytest.raises(LabError, match="node-2 is off"):
        cluster.run("node-2", "true")
    cluster.boot_node("node-2")
    assert cluster.status().online == set(cluster.nodes)


def test_redis_replicates(cluster: Cluster) -> None:
    cluster.add("redis-bundle")
    primary = next(node for node, role in cluster.roles("redis-bundle").items() if role == "Promoted")
    cluster.run(primary, "redis-cli", "set", "key", "value", env=REDIS_LOGIN)
    for node in cluster.nodes:
        cluster.until(
            lambda node=node: (
                cluster.run(node, "redis-cli", "get", "key", env=REDIS_LOGIN).stdout == "value\n"
            )
        )


def test_galeras_client_sees_an_outage(cluster: Cluster) -> None:
    cluster.add("galera-bundle")
    with GaleraClient(cluster) as quiet:
        time.sleep(1)
    assert (quiet.report.most_down, quiet.report.all_serving_at_end) == (0, True)

    with GaleraClient(cluster) as outage:
        set_role(cluster, "galera-bundle", "Stopped")
        cluster.until(lambda: not cluster.roles("galera-bundle"), 180)
        time.sleep(3)
    assert (outage.report.most_down, outage.report.all_serving_at_end) == (3, False)
    assert outage.report.longest_gap > 3


def test_a_second_cluster_dies_with_the_process_that_owns_it(cluster: Cluster, release: str) -> None:
    name = f"second-{os.getpid()}"
    script = (
        f"import lab, time; lab.Cluster({name!r}, {release!r}, 1).up(); print(flush=True); time.sleep(120)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=CHECKOUT, stdout=subprocess.PIPE) as owner:
        try:
            assert owner.stdout and owner.stdout.readline()
            second = Cluster.attach(name)
            assert second.status().online == {"node-0"}
            node = second.path("node-0", "/")
        finally:
            owner.kill()

    until(lambda: name not in rack.names() and not node.exists(), 30)
    assert cluster.status().online == set(cluster.nodes)


def test_the_tools_work_on_a_saved_cib(cluster: Cluster, release: str, tmp_path: Path) -> None:
    cluster.add("single")
    saved = tmp_path / "cib.xml"
    saved.write_text(cluster.ask("cibadmin", "--query"))
    (node,) = cluster.roles("single")

    def tool(*argv: str) -> str:
        env = {"PATH": str(tools.directory(release)), "CIB_file": str(saved)}
        return subprocess.run(argv, env=env, check=True, capture_output=True, text=True, timeout=60).stdout

    tool("crm_verify", "--xml-file", str(saved))
    assert 'id="single"' in tool("crm_mon", "--output-as=xml")
    assert 'id="single"' in tool("cibadmin", "--query", "--scope", "resources")
    plan = tool("crm_simulate", "--xml-file", str(saved), "--run", "--node-down", node)
    assert "Start" in plan.partition("Transition Summary")[2]


def test_the_command_line_runs_a_command_in_a_node(cluster: Cluster) -> None:
    argv = [
        sys.executable,
        CHECKOUT / "lab/lab",
        "on",
        "--name",
        cluster.name,
        "1",
        "sh",
        "-c",
        "uname -n; exit 3",
    ]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (3, "node-1\n")
