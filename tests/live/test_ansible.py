"""The real ansible-playbook against lab clusters. A host's Python is a wrapper that enters the node."""

import json
import os
import shlex
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import Cluster
from tests.ansible_support import Ansible, task
from tests.live import support

PLAYBOOK = "pcmk_restart.cluster.restart"


@pytest.fixture(scope="module")
def ansible(tmp_path_factory):
    return Ansible(tmp_path_factory.mktemp("ansible"))


@pytest.fixture
def small(release):
    with Cluster(f"small-{os.getpid()}", release, nodes=2) as cluster:
        yield cluster


@pytest.fixture
def hosts(tmp_path):
    def of(**clusters):
        wrappers = {}
        for name, cluster in clusters.items():
            for node in cluster.nodes:
                wrapper = wrappers[f"{name}-{node}"] = tmp_path / f"{name}-{node}-python"
                enter = shlex.join(cluster.command(node, "/usr/bin/python3"))
                wrapper.write_text(f'#!/bin/sh\nexec {enter} "$@"\n')
                wrapper.chmod(0o755)
        return wrappers

    return of


def add(resource, *clusters):
    for cluster in clusters:
        cluster.add(resource, wait=False)
    for cluster in clusters:
        cluster.wait_serving(resource)


def rolled_once(cluster, resource, since):
    journal = cluster.journal()
    once = journal.starts(resource, since) == dict.fromkeys(cluster.nodes, 1)
    return once and journal.most_down(resource, since) == 1 and journal.serving(resource) == {*cluster.nodes}


def changed(results):
    return {host for host, result in results.items() if result["changed"]}


def test_one_play_rolls_clusters_of_different_sizes(ansible, hosts, cluster, small):
    add("kv-bundle", cluster, small)
    inventory, since = hosts(big=cluster, small=small), time.time()
    primaries = {each: support.primary(each, "kv-bundle") for each in (cluster, small)}

    ran = ansible.play(inventory, PLAYBOOK, "-e", "resource=kv-bundle")

    for name, each in {"big": cluster, "small": small}.items():
        size = len(each.nodes)
        assert rolled_once(each, "kv-bundle", since)
        assert each.journal().start_order("kv-bundle", since)[-1] == primaries[each]
        for node in each.nodes:
            assert ran["Summary"][f"{name}-{node}"]["msg"] == (
                f"Cluster {each.name}: {size} of {size} nodes online. "
                f"kv-bundle is ready, {size} of {size} replicas serve."
            )
    last = {f"big-{primaries[cluster]}", f"small-{primaries[small]}"}
    assert changed(ran["Restart the primary"]) == last
    assert changed(ran["Restart this node's replica, unless it is the primary"]) == set(inventory) - last


@pytest.mark.parametrize("staggering", [{}, {"serial": 1}, {"serial": 2, "strategy": "free"}], ids=str)
def test_each_replica_restarts_once_however_hosts_are_staggered(ansible, hosts, cluster, small, staggering):
    add("kv-bundle", cluster, small)
    inventory, since = hosts(big=cluster, small=small), time.time()

    ran = ansible.play(
        inventory, {**staggering, "tasks": [task("roll", command="restart", resource="kv-bundle")]}
    )

    assert changed(ran["roll"]) == set(inventory)
    assert rolled_once(cluster, "kv-bundle", since)
    assert rolled_once(small, "kv-bundle", since)


def test_the_patch_playbook_reboots_each_node_in_turn_while_it_is_empty(ansible, hosts, cluster, tmp_path):
    cluster.add("store-clone", "web-clone")
    inventory = {name.removeprefix("lab-"): python for name, python in hosts(lab=cluster).items()}
    # A node has no systemd, so its reboot is a file that this test answers by cutting its power.
    flag = f"{tmp_path}/{{{{ inventory_hostname }}}}"
    here = {"delegate_to": "localhost"}
    tasks = {
        "patch": [{"name": "patch", "ansible.builtin.command": "uname --nodename"}],
        "reboot": [
            {"ansible.builtin.file": {"path": flag, "state": "touch"}, **here},
            {"ansible.builtin.wait_for": {"path": flag, "state": "absent", "timeout": 120}, **here},
        ],
    }
    for name, listed in tasks.items():
        (tmp_path / f"{name}.yml").write_text(json.dumps(listed))
    given, since = json.dumps({f"{name}_tasks": f"{tmp_path}/{name}.yml" for name in tasks}), time.time()

    def rebooting():
        return [node for node in cluster.nodes if (tmp_path / node).exists()]

    with ThreadPoolExecutor() as pool:
        play = pool.submit(ansible.play, inventory, "pcmk_restart.cluster.patch", "-e", given)
        for _ in cluster.nodes:
            cluster.until(lambda: rebooting() or play.done(), 240, "a reboot")
            assert not play.done(), play.result()
            (node,) = rebooting()
            for name in ("store-clone", "web-clone"):
                assert set(cluster.roles(name)) == set(cluster.nodes) - {node}
            assert support.primary(cluster, "store-clone")
            cluster.stop_node(node)
            cluster.kill_node(node)
            cluster.boot_node(node, wait=False)
            hosts(lab=cluster)  # a wrapper names the node's first process, which is another now
            (tmp_path / node).unlink()
        ran = play.result(240)

    assert {host: result["stdout"] for host, result in ran["patch"].items()} == {n: n for n in cluster.nodes}
    assert changed(ran["Empty this node"]) == changed(ran["Bring this node back"]) == set(cluster.nodes)
    assert rolled_once(cluster, "store-clone", since)
    assert rolled_once(cluster, "web-clone", since)
    assert not support.leftovers(cluster)


def test_a_failure_stops_its_own_cluster_only(ansible, hosts, cluster, small):
    add("mq-bundle", cluster, small)
    cluster.fault("mq-bundle", start="fail")
    since = time.time()

    ran = ansible.play(hosts(big=cluster, small=small), PLAYBOOK, "-e", "resource=mq-bundle", code=2)

    (victim,) = cluster.journal().starts("mq-bundle", since)
    first = ran["Restart this node's replica, unless it is the primary"]
    assert {host for host in first if first[host]["failed"]} == {f"big-{node}" for node in cluster.nodes}
    assert changed(first) == {f"big-{victim}", "small-node-0", "small-node-1"}
    assert victim in first[f"big-{victim}"]["msg"]
    assert rolled_once(small, "mq-bundle", since)
    assert "2 of 3 replicas serve" in ran["Summary"]["big-node-0"]["msg"]
    assert "is ready, 2 of 2 replicas serve" in ran["Summary"]["small-node-0"]["msg"]


def test_check_mode_writes_nothing_and_changed_follows_the_files(ansible, hosts, cluster):
    config = cluster.configure("mq-bundle", None, "old")
    cluster.add("mq-bundle")
    inventory = hosts(lab=cluster)
    service = {"name": "mq", "resource": "mq-bundle", "config": [config]}
    apply = {"tasks": [task("apply", command="apply", services=[service])]}
    ansible.play(inventory, apply)
    cluster.configure("mq-bundle", "node-1", "new")
    epoch, since = support.epoch(cluster), time.time()

    assert changed(ansible.play(inventory, apply, "--check")["apply"]) == {"lab-node-1"}
    checked = ansible.play(inventory, PLAYBOOK, "-e", "resource=mq-bundle", "--check")
    assert changed(checked["Restart this node's replica, unless it is the primary"]) == set(inventory)
    assert (support.epoch(cluster), cluster.journal().starts("mq-bundle", since)) == (epoch, {})

    assert changed(ansible.play(inventory, apply)["apply"]) == {"lab-node-1"}
    assert changed(ansible.play(inventory, apply)["apply"]) == set()
    assert cluster.journal().starts("mq-bundle", since) == {"node-1": 1}


def test_recover_and_cancel_foresee_what_they_then_do(ansible, hosts, cluster):
    cluster.add("mq-bundle")
    run = support.Run(cluster, "restart", "mq-bundle")
    run.reaches("mq-bundle", "stop")
    run.kill()
    check = {"check_mode": True}
    tasks = [
        task("would cancel", check, command="cancel", resource="mq-bundle"),
        task("would recover", check, command="recover"),
        task("recover", command="recover"),
        task("would recover again", check, command="recover"),
        task("recover again", command="recover"),
        task("would cancel nothing", check, command="cancel", resource="mq-bundle"),
        task("cancel nothing", command="cancel", resource="mq-bundle"),
    ]

    ran = ansible.play(hosts(lab=cluster), {"tasks": tasks}, "--limit", "lab-node-0")

    assert [name for name in ran if changed(ran[name])] == ["would cancel", "would recover", "recover"]
    assert rolled_once(cluster, "mq-bundle", run.began)
