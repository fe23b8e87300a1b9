"""Nodes that boot systemd, and the catalogue's units on them."""

import os
import time
from pathlib import Path

import pytest

from lab import Cluster, LabError, until
from lab.clients import HttpClient, SqlClient
from lab.cluster.units import POSTGRES_UNIT, WEB_FOLDER


def unit_says(cluster, node, question, unit):
    return cluster.run(node, "systemctl", question, unit, check=False).stdout.strip()


def boot_id(cluster, node):
    return cluster.run(node, "cat", "/proc/sys/kernel/random/boot_id").stdout


def move_away(cluster, name):
    """Put a group's node in standby, and return the node on which the group then serves."""
    (old,) = cluster.roles(name)
    cluster.ask("crm_standby", "--node", old, "--update", "on")
    cluster.until(lambda: old not in cluster.roles(name))
    cluster.wait_serving(name, deadline=60)
    (new,) = cluster.roles(name)
    return new


def test_the_cluster_runs_as_units(systemd_cluster):
    cluster = systemd_cluster
    assert cluster.run("node-0", "cat", "/proc/1/comm").stdout == "systemd\n"
    assert cluster.run("node-0", "systemctl", "--failed", "--no-legend").stdout == ""
    assert "Started pacemaker.service" in cluster.syslog("node-0")

    cluster.stop_node("node-0")
    assert unit_says(cluster, "node-0", "is-active", "corosync") == "inactive"
    assert "node-0" not in cluster.status().online

    cluster.start_node("node-0")
    assert unit_says(cluster, "node-0", "is-active", "pacemaker") == "active"


def test_a_node_reboots_and_joins_by_itself(systemd_cluster):
    cluster = systemd_cluster
    cluster.add("worker-unit")
    cluster.run("node-0", "ip", "address", "add", "192.0.2.99/24", "dev", "eth0")
    before, since = boot_id(cluster, "node-0"), time.time()

    cluster.reboot_node("node-0")
    cluster.wait_serving("worker-unit", deadline=60)

    assert boot_id(cluster, "node-0") != before
    assert "192.0.2.99" not in cluster.run("node-0", "ip", "address").stdout
    ended = cluster.journal().select(phase="end", node="node-0", since=since)
    assert [entry.action for entry in ended] == ["stop", "power-off", "start"]


def test_a_node_stays_off_when_it_is_killed_or_fenced(systemd_cluster):
    cluster = systemd_cluster
    cluster.kill_node("node-2")
    with pytest.raises(LabError, match="node-2 is off"):
        cluster.run("node-2", "true")
    cluster.boot_node("node-2")

    cluster.enable_fencing()
    cluster.run("node-0", "stonith_admin", "--reboot", "node-1")
    cluster.until(lambda: "node-1" not in cluster.status().online)
    with pytest.raises(LabError, match="node-1 is off"):
        cluster.run("node-1", "true")
    cluster.boot_node("node-1")


def test_a_remote_node_and_a_bundle_run_under_systemd(systemd_cluster):
    cluster = systemd_cluster
    cluster.add("kv-bundle")
    remote = cluster.add_remote()
    assert unit_says(cluster, remote, "is-active", "pacemaker_remote") == "active"


@pytest.mark.parametrize(("name", "unit"), [("nginx-unit", "nginx"), ("apache-unit", "apache2")])
def test_a_web_server_takes_its_page_to_another_node(systemd_cluster, name, unit):
    cluster = systemd_cluster
    cluster.add(name)
    (old,) = cluster.roles(name)
    cluster.run(old, "sed", "-i", "s/v1/v2/", f"{WEB_FOLDER}/index.html")

    with HttpClient(cluster) as client:
        new = move_away(cluster, name)

    assert client.answers[0] == f"v2 on {old}"
    assert client.answers[-1] == f"v2 on {new}"
    assert unit_says(cluster, new, "is-enabled", unit) == "disabled"


def test_postgresql_takes_its_rows_to_another_node(systemd_cluster):
    cluster = systemd_cluster
    cluster.add("pgsql-unit")

    with SqlClient(cluster) as client:
        new = move_away(cluster, "pgsql-unit")

    assert client.report.losses == ()
    assert unit_says(cluster, new, "is-enabled", POSTGRES_UNIT) == "disabled"


def test_the_address_follows_haproxy(systemd_cluster):
    cluster = systemd_cluster
    cluster.add("haproxy-unit")

    with HttpClient(cluster) as client:
        (old,) = cluster.roles("vip")
        cluster.ask("crm_resource", "--ban", "--resource", "haproxy-unit", "--node", old)
        (new,) = cluster.until(lambda: cluster.roles("vip").keys() - {old})

    assert client.answers[-1] == f"v1 on {new}"
    assert unit_says(cluster, new, "is-enabled", "haproxy") == "disabled"


def test_the_worker_reloads_and_dies_on_request(systemd_cluster):
    cluster = systemd_cluster
    cluster.add("worker-unit")
    assert unit_says(cluster, "node-0", "is-enabled", "worker-unit") == "disabled"

    cluster.run("node-0", "systemctl", "reload", "worker-unit")
    assert cluster.journal().select("worker-unit", "reload", phase="end", node="node-0")

    cluster.fault("worker-unit", "node-1", dies_after=1)
    cluster.run("node-1", "systemctl", "restart", "worker-unit")
    until(lambda: unit_says(cluster, "node-1", "is-active", "worker-unit") == "failed", 10)
    assert cluster.journal().serving("worker-unit") == {"node-0", "node-2"}
    assert "is dying" in cluster.run("node-1", "journalctl", "--unit", "worker-unit").stdout


def test_ordinary_nodes_refuse_a_unit(cluster):
    with pytest.raises(LabError, match="needs nodes that boot systemd"):
        cluster.add("worker-unit")


def test_a_cluster_leaves_no_cgroup_or_loop_device(release):
    with Cluster(f"one-{os.getpid()}", release, nodes=1, systemd=True) as cluster:
        cgroup = cluster.rack.cgroup
        number = os.minor(cluster.path("node-0", "/dev/shared").stat().st_rdev)
        backing = Path(f"/sys/block/loop{number}/loop/backing_file")
        assert backing.exists()

    assert not cgroup.exists()
    until(lambda: not backing.exists(), 10, "the loop device to be free")
