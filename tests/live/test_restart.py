"""Restarting and waiting when the cluster itself is well."""

import time

import pytest

from lab.clients import GaleraClient
from tests.live.support import (
    EACH_ONCE,
    Run,
    configuration,
    definitions,
    epoch,
    leftovers,
    other_than,
    ours,
    primary,
    set_meta,
    set_node,
    status,
    sticky,
)


@pytest.mark.parametrize(
    "name",
    [
        "mq-bundle",
        "web-clone",
        "proxy-bundle",
        "db-bundle",
        "multi-clone",
    ],
)
def test_each_replica_restarts_once_and_alone(cluster, name):
    cluster.add(name)
    before = configuration(cluster)

    run = Run(cluster, "restart", name, "--min-healthy", "0", on="node-1").ends()

    assert cluster.journal().serving(name) == set(cluster.nodes)
    assert run.starts(name) == EACH_ONCE
    assert run.most_down(name) == 1
    assert run.verdict == ("restarted", None)
    assert run.json["changed"]
    assert run.nodes == ["node-1", "node-0", "node-2"]
    assert configuration(cluster) == before
    assert not leftovers(cluster)
    assert f"{name} restarted and is ready" in cluster.syslog("node-1")


def test_resources_with_one_instance_restart_once(cluster):
    sticky(cluster)
    cluster.add("volume", "app-group", "single")
    (home,) = cluster.roles("volume")

    run = Run(cluster, "restart", "volume", "app-group", "single", "--min-healthy", "0").ends()

    assert [each["outcome"] for each in run.json["results"]] == ["restarted"] * 3
    assert run.starts("volume") == {home: 1}
    for name in ("app-fs", "app-ip", "app-server", "single"):
        assert sum(run.starts(name).values()) == 1
        assert cluster.journal().serving(name)

    member = Run(cluster, "restart", "app-ip").ends()

    assert [len(member.starts(name)) for name in ("app-fs", "app-ip", "app-server")] == [0, 1, 1]
    assert "app-ip comes with the members after it" in member.stderr


@pytest.mark.parametrize("name", [pytest.param("kv-bundle", marks=pytest.mark.every_release), "store-clone"])
def test_the_primary_goes_last_after_one_switchover(cluster, name):
    cluster.add(name)
    old = primary(cluster, name)

    run = Run(cluster, "restart", name, on=old).ends()

    cluster.settle()
    journal = cluster.journal()
    assert run.starts(name) == EACH_ONCE
    assert run.most_down(name) == 1
    assert journal.start_order(name, run.began)[-1] == old
    (promotion,) = journal.select(name, "promote", phase="end", since=run.began)
    (stop,) = journal.select(name, "stop", phase="begin", node=old, since=run.began)
    assert promotion.node != old
    assert promotion.time < stop.time
    assert not leftovers(cluster)


@pytest.mark.parametrize("name", ["kv-bundle", "store-clone"])
def test_with_no_peer_to_promote_the_primary_restarts_only_in_place(cluster, name):
    cluster.add(name)
    old = primary(cluster, name)
    for replica in status(cluster, name)["replicas"]:
        if replica["node"] != old:
            # Which of host and guest counts in a bundle depends on Pacemaker's version.
            for node in {replica["node"], (replica["container"] or replica["node"]).replace("-podman", "")}:
                cluster.ask("crm_resource", "--ban", "--master", "--resource", name, "--node", node)
    cluster.settle()

    refused = Run(cluster, "restart", name).ends(3)

    assert refused.verdict == ("refused", "no-peer-to-promote")
    assert "--primary in-place" in refused.result["message"]
    assert not refused.starts(name)

    skipping = Run(cluster, "restart", name, "--primary", "skip").ends()

    assert set(skipping.starts(name)) == set(cluster.nodes) - {old}

    cluster.fault(name, old, promote=3)
    run = Run(cluster, "restart", name, "--node", old, "--primary", "in-place").ends()

    assert run.starts(name) == {old: 1}
    assert run.reaches(name, "promote", "end").time < run.ended


def test_a_replica_that_is_not_yet_promoted_counts_as_down(cluster):
    cluster.add("multi-clone")
    cluster.fault("multi-clone", promote=2)

    run = Run(cluster, "restart", "multi-clone").ends()

    assert run.starts("multi-clone") == EACH_ONCE
    assert run.most_down("multi-clone") == 1
    assert run.reaches("multi-clone", "promote", "end", count=3).time < run.ended


def test_a_primary_that_comes_back_unpromoted_is_waited_for(cluster):
    cluster.add("store-clone")
    old = primary(cluster, "store-clone")
    for node in set(cluster.nodes) - {old}:
        cluster.fault("store-clone", node, score=-1)
    cluster.fault("store-clone", old, start=2)
    run = Run(cluster, "restart", "store-clone", "--node", old, "--primary=in-place", "--max-unavailable=3")
    run.reaches("store-clone", "start")
    cluster.fault("store-clone", old, score=-1)
    run.reaches("store-clone", "start", "end")
    time.sleep(3)

    assert run.process.poll() is None
    cluster.fault("store-clone", other_than(cluster, old), score=20)
    cluster.fault("store-clone", old, score=1)  # with a negative score it would count as down
    run.ends()
    assert run.reaches("store-clone", "promote", "end").time < run.ended


def test_a_resource_that_would_rather_be_elsewhere_restarts_in_place(cluster):
    sticky(cluster)
    cluster.add("single")
    (home,) = cluster.roles("single")
    new = other_than(cluster, home)
    cluster.create(f'<rsc_location id="mild" rsc="single" node="{new}" score="10"/>')
    cluster.settle()
    before = epoch(cluster)

    elsewhere = Run(cluster, "restart", "single", "--local", on=new).ends()

    assert elsewhere.verdict == ("skipped", "not-here")
    assert not elsewhere.json["changed"]
    assert epoch(cluster) == before

    run = Run(cluster, "restart", "single", "--local", on=home).ends()

    assert elsewhere.starts("single") == {home: 1}
    assert [(step["node"], step["moved_to"]) for step in run.result["steps"]] == [(home, None)]


def test_a_resource_whose_node_goes_away_is_followed(cluster):
    cluster.add("single")
    (home,) = cluster.roles("single")
    cluster.fault("single", stop=3)
    run = Run(cluster, "restart", "single")
    run.reaches("single", "stop")

    set_node(cluster, home, "standby", "on")

    (new,) = run.ends().starts("single")
    assert [(step["node"], step["moved_to"]) for step in run.result["steps"]] == [(home, new)]
    assert f"moved from {home} to {new}" in run.stderr


def test_every_shape_restarts_in_place_and_once(cluster):
    names = [
        "proxy-bundle",
        "volume",
        "mq-bundle",
        "db-bundle",
        "web-clone",
        "multi-clone",
        "app-group",
        "single",
    ]
    for name in names:
        cluster.add(name)
    before, homes = definitions(cluster), {name: cluster.roles(name) for name in names}

    run = Run(cluster, "restart", *names, "--min-healthy", "0", "--parallel").ends()

    cluster.settle()
    for name in names:
        assert run.starts("app-server" if name == "app-group" else name) == dict.fromkeys(homes[name], 1), (
            name
        )
    assert ({name: cluster.roles(name) for name in names}, definitions(cluster)) == (homes, before)


def test_a_name_for_one_replica_means_that_replica(cluster):
    cluster.add("mq-bundle", "volume")
    for name in ("mq-bundle-podman-1", "mq-bundle-1", "mq:1"):
        run = Run(cluster, "restart", name).ends()
        (host,) = run.nodes
        assert run.starts("mq-bundle") == {host: 1}
        assert "mq-bundle-podman-1" in cluster.run(host, "podman", "ps").stdout

    run = Run(cluster, "restart", "mq", "--node", "NODE-2.example.com", "--node", "node-0").ends()

    assert run.starts("mq-bundle") == {"node-0": 1, "node-2": 1}
    (home,) = cluster.roles("volume")
    local = Run(cluster, "restart", "volume", "--local", on=other_than(cluster, home)).ends()
    assert not local.starts("volume")


@pytest.mark.parametrize("name", ["store-clone", "db-bundle"])
def test_all_at_once_stops_every_replica_before_it_starts_any(cluster, name):
    cluster.add(name)
    before, roles = configuration(cluster), sorted(cluster.roles(name).values())

    run = Run(cluster, "restart", name, "--strategy", "all-at-once").ends()

    assert sorted(cluster.roles(name).values()) == roles
    assert run.starts(name) == EACH_ONCE
    assert run.reaches(name, "stop", "end", count=3).time < run.reaches(name, "start").time
    assert configuration(cluster) == before


def test_a_larger_budget_is_used_after_the_first_replica(cluster):
    cluster.add("web-clone")
    cluster.fault("web-clone", start=1)

    run = Run(cluster, "restart", "web-clone", "--max-unavailable", "2").ends()

    assert run.starts("web-clone") == EACH_ONCE
    assert run.most_down("web-clone") == 2
    assert run.reaches("web-clone", "start", "end").time < run.reaches("web-clone", "stop", count=2).time


def test_repeated_runs_do_not_grow_the_cib(cluster):
    cluster.add("proxy-bundle", "store-clone")
    seen = []
    for _ in range(2):
        Run(cluster, "restart", "proxy-bundle", "store-clone", "--min-healthy", "0").ends()
        seen.append(sorted(ours(cluster)))

    assert seen[0] == seen[1] != []


def test_parallel_rolls_side_by_side_except_where_a_constraint_links(cluster):
    names = ["a-clone", "b-clone", "c-clone"]
    cluster.add(*(cluster.resource("web-clone", name) for name in names))
    cluster.create('<rsc_order id="b-c" first="b-clone" then="c-clone" kind="Optional"/>')
    for name in names:
        cluster.fault(name, start=1)

    run = Run(cluster, "restart", *names, "--parallel").ends()

    for name in names:
        assert run.starts(name) == EACH_ONCE
        assert run.most_down(name) == 1
    assert run.reaches("b-clone", "stop").time < run.reaches("a-clone", "start", "end").time
    assert run.reaches("c-clone", "stop").time > run.reaches("b-clone", "start", "end", count=3).time


def test_wait_returns_once_the_role_is_reached(cluster):
    cluster.fault("multi-clone", "node-1", promote=6)
    since = time.time()
    cluster.add("multi-clone", wait=False)
    started = Run(cluster, "wait", "multi-clone", "--node", "node-1", "--role", "slave")
    whole = Run(cluster, "wait", "multi-clone")
    impatient = Run(cluster, "wait", "multi-clone", "--timeout", "1")

    assert impatient.ends(4).verdict == ("timeout", "timeout")
    assert started.ends().verdict == whole.ends().verdict == ("ready", None)
    (slow,) = cluster.journal().select("multi-clone", "promote", phase="end", node="node-1", since=since)
    assert slow.time < whole.ended
    assert not whole.json["changed"]


def test_galera_keeps_taking_writes(cluster):
    cluster.add("galera-bundle")

    with GaleraClient(cluster) as client:
        Run(cluster, "restart", "galera-bundle").ends(deadline=400)

    report = client.report
    assert report.longest_gap <= 3
    assert report.most_down == 1
    assert report.all_serving_at_end
    assert {node: len(down) for node, down in report.down.items()} == EACH_ONCE


def test_what_is_unknown_or_out_of_reach_changes_nothing(cluster):
    cluster.add("web-clone")
    before = epoch(cluster)
    nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")

    misspelt = Run(cluster, "restart", "web-clone", "web-cloen").ends(2)
    nowhere = Run(cluster, "restart", "web-clone", "--node", "node-9").ends(2)
    unprivileged = cluster.run("node-0", *nobody, "pcmk-restart", "restart", "web-clone", check=False)
    cluster.path("node-1", "/usr/sbin/crm_simulate").unlink()
    toolless = Run(cluster, "restart", "web-clone", on="node-1").ends(5)

    assert "Did you mean web-clone" in misspelt.stderr
    assert nowhere.result["reason"] == "unknown-node"
    assert (unprivileged.returncode, "root" in unprivileged.stderr) == (5, True), unprivileged.stderr
    assert toolless.result["reason"] == "missing-tool"
    assert epoch(cluster) == before

    cluster.stop_node("node-2")
    assert Run(cluster, "restart", "web-clone", on="node-2").ends(5).result["reason"] == "no-cluster"
    assert not misspelt.starts("web-clone")


def test_a_clones_instance_does_not_move_to_a_spare_node(cluster):
    cluster.add("web-clone")
    set_meta(cluster, "web-clone", "clone-max", "2")
    cluster.until(lambda: len(cluster.roles("web-clone")) == 2, 30, "two instances")
    cluster.settle()
    home = min(cluster.roles("web-clone"))

    run = Run(cluster, "restart", "web-clone", "--node", home).ends()

    assert run.starts("web-clone") == {home: 1}
