"""Rolling a change of a bundle's definition, which Pacemaker would apply to all replicas at once."""

import time

import pytest

from lab.clients import GaleraClient
from tests.live.support import (
    EACH_ONCE,
    Run,
    apply,
    configuration,
    epoch,
    leftovers,
    manifest,
    status,
    sticky,
)

TLS = {"source": "/etc/ssl", "target": "/etc/tls", "options": "ro"}
PCS = "pcs resource config {0} | grep -q /etc/tls || pcs resource bundle update {0} storage-map add "
PCS += "id=tls source-dir=/etc/ssl target-dir=/etc/tls"


def outdated(cluster, name):
    return {each["node"] for each in status(cluster, name)["replicas"] if each["outdated"]}


def everywhere(cluster, *codes):
    runs = [apply(cluster, on=node) for node in cluster.nodes]
    return [run.ends(*codes, deadline=500) for run in runs]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("mq-bundle", {"bundle": {"mounts": [TLS]}}),
        ("kv-bundle", {"bundle": {"mounts": [TLS]}}),
        pytest.param("proxy-bundle", {"init": {"command": PCS.format("proxy-bundle"), "roll": True}}),
        ("db-bundle", {"init": {"command": PCS.format("db-bundle"), "roll": True}}),
    ],
    ids=["manifest", "manifest-with-primary", "pcs", "pcs-with-agent"],
)
def test_definition_and_config_together_restart_each_replica_once(cluster, name, how):
    cluster.add(name)
    cluster.fault(name, demote=6)  # so that a lease is renewed between a demote and its container's stop
    path = cluster.configure(name, None, "tls = on")
    manifest(cluster, {"name": "it", "resource": name, "config": path, "min_healthy": 0, **how})

    first, *_ = everywhere(cluster)

    cluster.settle()
    assert first.starts(name) == EACH_ONCE
    assert first.most_down(name) == 1
    for start in cluster.journal().select(name, "start", phase="begin", since=first.began):
        assert (start.config, start.mounts) == ("tls = on", ("/etc/tls",))
    assert not outdated(cluster, name)
    assert not leftovers(cluster)

    assert not any(run.json["changed"] for run in everywhere(cluster))
    assert first.starts(name) == EACH_ONCE


def test_node_by_node_the_others_keep_the_old_definition_and_a_vip_moves_only_with_its_replica(cluster):
    sticky(cluster)
    cluster.add("proxy-bundle", "single")
    cluster.create('<rsc_colocation id="vip" rsc="single" with-rsc="proxy-bundle" score="INFINITY"/>')
    cluster.load_image("v2", tag="localhost/ha:v2")
    bundle = {"image": "localhost/ha:v2", "options": "--user=root -e TOKEN=hunter2"}
    manifest(cluster, {"name": "proxy", "resource": "proxy-bundle", "bundle": bundle, "min_healthy": 0})
    before = epoch(cluster)

    plan = apply(cluster, "--dry-run").ends()

    assert "+ podman image: localhost/ha:v2" in plan.result["diff"]
    assert epoch(cluster) == before

    run = apply(cluster).ends()

    assert run.starts("proxy-bundle") == {"node-0": 1}
    assert outdated(cluster, "proxy-bundle") == {"node-1", "node-2"}
    logged = [line for line in cluster.syslog("node-0").splitlines() if "pcmk-restart[" in line]
    assert logged
    assert "hunter2" not in "".join([plan.stdout, run.stdout, run.stderr, *logged])

    apply(cluster, on="node-1").ends()
    Run(cluster, "restart", "proxy-bundle", "--node", "node-2").ends()
    assert apply(cluster, on="node-2").ends().verdict == ("unchanged", None)

    assert run.starts("proxy-bundle") == EACH_ONCE
    assert {each.image for each in cluster.journal().select("proxy-bundle", "start", since=run.began)} == {
        "v2"
    }
    assert not outdated(cluster, "proxy-bundle")
    assert sum(run.starts("single").values()) <= 2  # only when its replica stops, and never under the hold


@pytest.mark.parametrize("name", ["proxy-bundle", "db-bundle"])
def test_a_definition_that_fails_is_taken_back_and_remembered(cluster, name):
    cluster.add(name)
    before = configuration(cluster)
    bundle = {"options": "--no-such-option"}
    manifest(cluster, {"name": "it", "resource": name, "bundle": bundle, "min_healthy": 0})

    run = apply(cluster).ends(1)

    assert run.verdict == ("failed", "definition-failed")
    assert cluster.journal().serving(name) == set(cluster.nodes)
    assert configuration(cluster) == before

    assert apply(cluster, on="node-1").ends(3).verdict == ("refused", "definition-failed")
    cluster.settle()
    assert run.starts(name) == {"node-0": 1}
    assert not outdated(cluster, name)
    assert not leftovers(cluster)

    assert apply(cluster, "--force", on="node-1").ends(1).starts(name) == {"node-1": 1}


def test_a_definition_that_fails_on_a_later_node_is_taken_back_from_the_earlier_one(cluster):
    cluster.add("mq-bundle")
    cluster.enable_fencing()
    before = configuration(cluster)
    cluster.path("node-0", "/srv/only-here").mkdir()
    mount = {"source": "/srv/only-here", "target": "/etc/tls"}
    cluster.path("node-1", "/srv/only-here").symlink_to("/srv/only-here")  # a loop, which cannot be mounted
    manifest(cluster, {"name": "it", "resource": "mq-bundle", "bundle": {"mounts": [mount]}})
    first = apply(cluster).ends()

    assert apply(cluster, on="node-1").ends(1).verdict == ("failed", "definition-failed")

    assert (first.starts("mq-bundle"), first.most_down("mq-bundle")) == ({"node-0": 2, "node-1": 1}, 1)
    assert not cluster.journal().select("mq-bundle", "start", node="node-0")[-1].mounts
    assert (outdated(cluster, "mq-bundle"), leftovers(cluster)) == (set(), [])
    assert configuration(cluster) == before


def test_a_bad_definition_applied_on_all_nodes_at_once_reaches_one_replica(cluster):
    cluster.add("proxy-bundle")
    bundle = {"options": "--no-such-option"}
    manifest(cluster, {"name": "it", "resource": "proxy-bundle", "bundle": bundle, "min_healthy": 0})

    runs = everywhere(cluster, 1, 3)

    cluster.settle()
    assert sorted(run.code for run in runs) == [1, 3, 3]
    assert list(runs[0].starts("proxy-bundle").values()) == [1]
    assert cluster.journal().serving("proxy-bundle") == set(cluster.nodes)


def test_an_init_without_roll_that_changes_the_bundle_counts_as_the_restart(cluster):
    cluster.add("proxy-bundle")
    path = cluster.configure("proxy-bundle", None, "v2")
    service = {"name": "it", "resource": "proxy-bundle", "config": path, "init": PCS.format("proxy-bundle")}
    manifest(cluster, {**service, "min_healthy": 0})

    run = apply(cluster).ends()

    assert run.verdict == ("restarted", None)
    assert "init.roll" in run.stderr
    assert run.starts("proxy-bundle") == EACH_ONCE


def kill_at(cluster, number, counted="--modify|--delete-all|--patch|--refresh|--cleanup"):
    """From now on, `apply` on node-0 is killed just after its write of that number."""
    cluster.path("node-0", "/tmp/writes").write_text(f"{number}\n")
    for name in ("cibadmin", "crm_resource"):
        tool = cluster.path("node-0", f"/opt/deadly/{name}")
        tool.parent.mkdir(exist_ok=True)
        tool.write_text(
            f'#!/bin/sh\n/usr/sbin/{name} "$@"\ncode=$?\ncase "$1" in {counted}) ;; *) exit $code;; esac\n'
            "left=$(($(cat /tmp/writes) - 1))\necho $left >/tmp/writes\n"
            "[ $left = 0 ] && kill -9 $PPID\nexit $code\n"
        )
        tool.chmod(0o755)
    return apply(cluster, env={"PATH": "/opt/deadly:/usr/local/bin:/usr/bin:/bin"})


def test_a_kill_after_any_write_is_survived(cluster):
    name = "proxy-bundle"
    cluster.add(name)
    for number in range(1, 40):
        mount = {"source": "/etc/ssl", "target": f"/etc/tls-{number}"}
        manifest(cluster, {"name": "it", "resource": name, "bundle": {"mounts": [mount]}, "min_healthy": 0})
        killed = kill_at(cluster, number)
        killed.process.communicate(timeout=120)
        cluster.settle()
        assert set(killed.starts(name)) <= {"node-0"}, number
        if number % 2:
            Run(cluster, "recover").ends()

        for node in cluster.nodes:
            apply(cluster, on=node).ends()

        cluster.settle()
        assert killed.starts(name) == EACH_ONCE, number
        assert killed.most_down(name) == 1
        for start in cluster.journal().select(name, "start", phase="begin", since=killed.began):
            assert mount["target"] in start.mounts
        assert not leftovers(cluster), number
        if killed.process.returncode == 0:
            break
    assert 7 < number < 39


def test_a_kill_while_going_back_is_survived(cluster):
    name = "proxy-bundle"
    cluster.add(name)
    before = configuration(cluster)
    for number in range(9, 50):
        bundle = {"options": f"--no-such-option-{number}"}
        manifest(cluster, {"name": "it", "resource": name, "bundle": bundle, "min_healthy": 0})
        killed = kill_at(cluster, number)
        killed.process.communicate(timeout=120)
        cluster.settle()

        Run(cluster, "recover").ends(0, 1)
        apply(cluster).ends(1, 3)

        cluster.settle()
        assert set(killed.starts(name)) == {"node-0"}, number
        assert cluster.journal().serving(name) == set(cluster.nodes), number
        assert configuration(cluster) == before, number
        assert not leftovers(cluster), number
        if killed.process.returncode == 1:
            break
    assert 14 < number < 49


def test_a_hold_that_was_cut_short_is_reported_and_finished(cluster):
    cluster.add("proxy-bundle")
    manifest(cluster, {"name": "it", "resource": "proxy-bundle", "bundle": {"mounts": [TLS]}})
    killed = kill_at(cluster, 1, "--patch")
    killed.process.communicate(timeout=60)
    time.sleep(2)

    shown = cluster.run("node-0", "pcmk-restart", "status").stdout

    assert "changing" in shown
    assert "pcmk-restart recover proxy-bundle" in shown
    assert not killed.starts("proxy-bundle")

    Run(cluster, "restart", "proxy-bundle", "--min-healthy", "0").ends()

    assert killed.starts("proxy-bundle") == EACH_ONCE
    assert killed.reaches("proxy-bundle", "start").mounts == ("/etc/tls",)
    assert not leftovers(cluster)


def test_galera_gets_a_new_mount_and_config_from_all_nodes_at_once(cluster):
    cluster.add("galera-bundle")
    for node in cluster.nodes:
        cluster.run(node, "sh", "-c", "echo 'max_connections=77' >>/etc/galera/my.cnf")
    service = {
        "name": "mysql",
        "resource": "galera-bundle",
        "config": "/etc/galera",
        "bundle": {"mounts": [TLS]},
    }
    manifest(cluster, service)

    with GaleraClient(cluster) as client:
        everywhere(cluster)

    report = client.report
    assert {node: len(down) for node, down in report.down.items()} == EACH_ONCE
    assert report.longest_gap <= 3
    assert report.most_down == 1
    assert report.all_serving_at_end
    for each in status(cluster, "galera-bundle")["replicas"]:
        inside = "test -d /etc/tls && mariadb -Ne 'select @@max_connections'"
        assert (
            cluster.run(each["node"], "podman", "exec", each["container"], "sh", "-c", inside).stdout
            == "77\n"
        )

    before = epoch(cluster)
    assert not any(run.json["changed"] for run in everywhere(cluster))
    assert epoch(cluster) == before


def test_a_new_control_port_is_taken_back_where_no_probe_hides_it(cluster, release):
    cluster.add("mq-bundle")
    command = "pcs resource bundle update mq-bundle network control-port=3999"
    manifest(cluster, {"name": "mq", "resource": "mq-bundle", "init": {"command": command, "roll": True}})

    if release == "bullseye":  # 2.0.5 restarts no connection for a new port, so the change can be rolled
        first, *_ = everywhere(cluster)
        cluster.settle()
        assert (first.starts("mq-bundle"), first.most_down("mq-bundle")) == (EACH_ONCE, 1)
        assert 'control-port="3999"' in configuration(cluster)
        assert status(cluster, "mq-bundle")["state"] == "ready"
        return
    run = apply(cluster).ends(1)

    cluster.settle()
    assert run.verdict == ("failed", "cannot-absorb")
    assert not cluster.journal().select("mq-bundle", "stop", since=run.began)
    assert "3999" not in configuration(cluster)
    assert not leftovers(cluster)


def test_a_new_parameter_of_the_service_inside_is_rolled_too(cluster):
    cluster.add("mq-bundle")
    init = {"command": "pcs resource update mq serves_when=started", "roll": True}
    manifest(cluster, {"name": "mq", "resource": "mq-bundle", "init": init})

    first = apply(cluster).ends()

    assert first.starts("mq-bundle") == {"node-0": 1}
    assert outdated(cluster, "mq-bundle") == {"node-1", "node-2"}
    everywhere(cluster)
    cluster.settle()
    assert first.starts("mq-bundle") == EACH_ONCE
    assert first.most_down("mq-bundle") == 1
