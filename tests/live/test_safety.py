"""The budget, collateral, the lease, and runs that are cut short."""

import signal
import time

import pytest

from tests.live.support import (
    EACH_ONCE,
    Run,
    configuration,
    epoch,
    leftovers,
    other_than,
    set_meta,
    set_node,
    status,
    sticky,
)

CLONE_AND_BUNDLE = ["web-clone", "proxy-bundle"]


@pytest.mark.parametrize("name", CLONE_AND_BUNDLE)
def test_a_peer_that_is_away_uses_up_the_budget(cluster, name):
    cluster.add(name)
    set_node(cluster, "node-2", "standby", "on")
    cluster.settle()

    for mode in ((), ("--dry-run",)):
        run = Run(cluster, "restart", name, *mode).ends(3)
        assert run.verdict == ("refused", "would-exceed-unavailable")
        assert "node-2 is in standby" in run.result["message"]
        assert "--max-unavailable 2" in run.result["message"]
    cluster.stop_node("node-2")
    assert "node-2 is offline" in Run(cluster, "restart", name).ends(3).result["message"]
    assert not run.starts(name)

    allowed = Run(cluster, "restart", name, "--max-unavailable", "2", "--min-healthy", "0").ends()

    assert allowed.starts(name) == {"node-0": 1, "node-1": 1}
    assert allowed.most_down(name) == 2


@pytest.mark.parametrize("name", ["multi-clone", "db-bundle"])
def test_a_peer_on_its_way_back_is_waited_for(cluster, name):
    set_node(cluster, "node-2", "standby", "on")  # first, since 2.0.5 cannot take a promoted replica off it
    cluster.add(name, wait=False)
    cluster.until(lambda: list(cluster.roles(name).values()).count("Promoted") == 2, 120, "two primaries")
    cluster.settle()
    cluster.fault(name, "node-2", start=2, promote=2)
    set_node(cluster, "node-2", "standby", "off")

    run = Run(cluster, "restart", name, "--local").ends()

    assert (
        run.reaches(name, "promote", "end", "node-2").time < run.reaches(name, "demote", node="node-0").time
    )


def test_without_quorum_nothing_is_written(cluster):
    cluster.ask("crm_attribute", "--name", "no-quorum-policy", "--update", "freeze")
    cluster.add("web-clone")
    cluster.stop_node("node-1")
    cluster.stop_node("node-2")
    cluster.until(lambda: cluster.cib().get("have-quorum") == "0", 60, "quorum to go")
    before = epoch(cluster)

    run = Run(cluster, "restart", "web-clone", "--force", "--max-unavailable", "3").ends(3)

    assert run.verdict == ("refused", "no-quorum")
    assert epoch(cluster) == before


def test_an_unclean_node_forbids_a_restart(cluster):
    cluster.add("web-clone")
    cluster.ask("crm_attribute", "--name", "stonith-enabled", "--update", "true")  # with no device
    lost = other_than(cluster, cluster.dc(), "node-0")
    cluster.kill_node(lost)
    cluster.until(lambda: "UNCLEAN" in cluster.describe(), 90, "an unclean node")

    run = Run(cluster, "restart", "web-clone", "--max-unavailable", "2").ends(3)

    assert run.verdict == ("refused", "unclean-node")
    assert lost in run.result["message"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_tidies_up_and_recover_does_only_the_rest(cluster, number):
    cluster.add("web-clone")
    cluster.fault("web-clone", "node-1", stop=3)
    run = Run(cluster, "restart", "web-clone")
    run.reaches("web-clone", "stop", node="node-1")

    run.process.send_signal(number)
    sent = time.time()

    assert run.ends(128 + number).result["reason"] == "interrupted"
    assert run.ended - sent < 2
    assert run.nodes == ["node-0"]
    assert run.reaches("web-clone", "start", "end", "node-1").time - sent < 10
    assert status(cluster, "web-clone", on="node-2")["run"]["state"] == "cut-short"

    Run(cluster, "recover", on="node-2").ends()

    assert run.starts("web-clone") == EACH_ONCE
    assert run.most_down("web-clone") == 1
    assert not leftovers(cluster)
    assert Run(cluster, "recover", "web-clone").ends().verdict == ("unchanged", None)


def test_after_sigkill_what_was_stopped_starts_again_by_itself(cluster):
    sticky(cluster)
    names = ["web-clone", "single", "app-clone"]
    wanted = [*names[:2], cluster.resource("web-clone", "app-clone")]
    cluster.add(*wanted)
    set_meta(cluster, "single", "target-role", "Started")
    for name in names:
        cluster.fault(name, stop=4)
    before = configuration(cluster)
    runs = []
    for name, strategy in zip(names, ("rolling", "rolling", "all-at-once")):
        runs.append(Run(cluster, "restart", name, "--strategy", strategy))
        runs[-1].reaches(name, "stop")
        runs[-1].process.send_signal(signal.SIGSTOP)
        assert status(cluster, name, on="node-1")["run"]["state"] == "in-progress"
        runs[-1].kill()
        runs[-1].reaches(name, "stop", "end")
        assert status(cluster, name, on="node-1")["state"] == "changing"

    cluster.clear_faults()
    cluster.wait_serving(*wanted, deadline=90)
    for run, name in zip(runs, names):
        assert run.reaches(name, "start", "end").time - run.reaches(name, "stop", "end").time < 60
        assert status(cluster, name, on="node-1")["run"]["state"] == "cut-short"

    Run(cluster, "recover", on="node-1").ends()

    assert runs[0].starts("web-clone") == runs[0].starts("app-clone") == EACH_ONCE
    assert sum(runs[0].starts("single").values()) == 1
    assert configuration(cluster) == before
    assert not leftovers(cluster)


@pytest.mark.parametrize("name", CLONE_AND_BUNDLE)
def test_a_new_restart_after_a_kill_does_every_replica(cluster, name):
    cluster.add(name)
    cluster.fault(name, "node-1", stop=2)
    killed = Run(cluster, "restart", name, "--min-healthy", "0")
    killed.reaches(name, "stop", node="node-1")
    killed.kill()

    run = Run(cluster, "restart", name, "--min-healthy", "0").ends()

    assert run.starts(name) == EACH_ONCE
    assert killed.most_down(name) == 1
    assert not leftovers(cluster)


def test_when_our_own_node_is_lost_the_replica_returns_and_the_lease_comes_free(cluster):
    cluster.add("web-clone")
    cluster.fault("web-clone", "node-1", stop=3)
    lost = Run(cluster, "restart", "web-clone", "--node", "node-1")
    stopped = lost.reaches("web-clone", "stop").time

    cluster.kill_node("node-0")

    assert lost.reaches("web-clone", "start", "end", "node-1").time - stopped < 60
    cluster.boot_node("node-0")
    cluster.wait_serving("web-clone")
    run = Run(cluster, "restart", "web-clone", on="node-2").ends()
    assert run.starts("web-clone") == EACH_ONCE


def test_a_run_on_a_node_that_is_cut_off_writes_nothing_that_could_replace_the_cib(cluster):
    cluster.add("web-clone")
    node = other_than(cluster, cluster.dc())
    run = Run(cluster, "restart", "web-clone", "--local", "--min-healthy", "60", on=node)
    run.reaches("web-clone", "start", "end")
    seen = epoch(cluster)
    cluster.until(lambda: epoch(cluster) > seen, 20, "a renewal")
    time.sleep(1)

    cluster.cut_off(node)

    assert run.ends(1, 3).result["reason"] in ("no-quorum", "node-unavailable")
    assert f'epoch="{epoch(cluster)}"' in cluster.run(node, "cibadmin", "--query").stdout.replace(
        "admin_e", ""
    )


@pytest.mark.parametrize(
    "name",
    [
        "web-clone",
        "multi-clone",
        "mq-bundle",
        "kv-bundle",
    ],
)
@pytest.mark.parametrize("scope", [("--local",), ()], ids=["own-replica", "every-replica"])
def test_when_all_nodes_ask_at_once_each_replica_restarts_once(cluster, name, scope):
    cluster.add(name)
    cluster.fault(name, stop=3)  # so that every request is made before the first start

    runs = [Run(cluster, "restart", name, *scope, on=node) for node in cluster.nodes]

    for run in runs:
        run.ends()
    assert runs[0].starts(name) == EACH_ONCE
    assert runs[0].most_down(name) == 1
    assert sum(len(run.nodes) for run in runs) == 3
    assert any("holds the lease" in run.stderr for run in runs)
    assert not leftovers(cluster)


def test_unrelated_resources_do_not_wait_for_each_other(cluster):
    cluster.add("web-clone", "multi-clone")
    slow = Run(cluster, "restart", "web-clone", "--local", "--min-healthy", "200")
    slow.reaches("web-clone", "start")

    quick = Run(cluster, "restart", "multi-clone", on="node-1").ends()

    assert quick.starts("multi-clone") == EACH_ONCE
    assert status(cluster, "web-clone")["run"]["state"] == "in-progress"
    slow.kill()


def test_a_waiter_writes_nothing_and_a_live_holder_keeps_its_lease(cluster):
    cluster.add("web-clone")
    holder = Run(cluster, "restart", "web-clone", "--local", "--min-healthy", "30")
    holder.reaches("web-clone", "start", "end")

    waiter = cluster.spawn("node-1", "pcmk-restart", "-v", "restart", "web-clone", "--local")

    holder.ends()
    _, log = waiter.communicate(timeout=60)
    assert waiter.returncode == 0
    assert "from node-0, which holds the lease" in log
    assert log.partition("restarting by")[0].count("--modify") == 3  # the lease, the observers and the ban
    assert holder.reaches("web-clone", "stop", node="node-1").time - holder.began > 30


@pytest.mark.parametrize("killed", [False, True], ids=["failed", "killed"])
def test_the_next_in_line_does_not_spread_a_bad_change(cluster, killed):
    cluster.add("web-clone")
    cluster.fault("web-clone", stop=3, start="fail")
    first = Run(cluster, "restart", "web-clone", "--local")
    first.reaches("web-clone", "stop")
    second = Run(cluster, "restart", "web-clone", "--local", on="node-1")

    first.kill() if killed else first.ends(1)

    assert "node-0" in second.ends(1, 3).result["message"]
    assert second.ended - first.began < 60
    assert cluster.journal().serving("web-clone") == {"node-1", "node-2"}


def test_a_holder_that_lost_its_lease_stops_acting(cluster):
    cluster.add("web-clone")
    cluster.fault("web-clone", "node-0", start=2)
    frozen = Run(cluster, "restart", "web-clone")
    frozen.reaches("web-clone", "start")
    frozen.process.send_signal(signal.SIGSTOP)
    taker = Run(cluster, "restart", "web-clone", "--local", on="node-2").ends()
    before = epoch(cluster)

    frozen.process.send_signal(signal.SIGCONT)

    assert frozen.ends(3).verdict == ("refused", "lease-lost")
    assert taker.ended - taker.began < 60
    assert epoch(cluster) == before
    assert frozen.starts("web-clone") == {"node-0": 1, "node-2": 1}


def test_cancel_stops_a_run_after_its_current_step(cluster):
    cluster.add("web-clone")
    cluster.fault("web-clone", start=4)
    run = Run(cluster, "restart", "web-clone")
    run.reaches("web-clone", "start")

    assert Run(cluster, "cancel", "web-clone", on="node-2").ends().json["changed"]

    assert run.ends(3).verdict == ("refused", "cancelled")
    assert run.starts("web-clone") == {"node-0": 1}
    assert cluster.journal().serving("web-clone") == set(cluster.nodes)
    assert not leftovers(cluster)


@pytest.mark.parametrize("name", CLONE_AND_BUNDLE)
def test_a_dependent_clone_restarts_everywhere_unless_it_interleaves(cluster, name):
    sticky(cluster)
    cluster.add(name, cluster.resource("web-clone", "app-clone"), "single")
    cluster.create(
        f'<rsc_order id="app-after" first="{name}" then="app-clone"/>'
        f'<rsc_order id="single-after" first="{name}" then="single"/>'
    )
    cluster.settle()
    one = ("restart", name, "--local", "--min-healthy", "0")

    refused = Run(cluster, *one).ends(3)
    plan = Run(cluster, *one, "--allow-collateral", "--dry-run").ends()

    assert refused.verdict == ("refused", "collateral")
    assert "--allow-collateral" in refused.result["message"]
    assert not refused.starts(name)
    (step,) = plan.result["steps"]
    assert {"resource": "app-clone", "effect": "restart", "nodes": cluster.nodes} in step["collateral"]
    assert Run(cluster, *one, "--allow-collateral").ends().starts("app-clone") == EACH_ONCE

    set_meta(cluster, "app-clone", "interleave", "true")
    cluster.fault("app-clone", start=2)
    cluster.settle()
    run = Run(cluster, "restart", name, "--min-healthy", "0").ends()

    assert cluster.journal().serving("app-clone") == set(cluster.nodes)
    assert cluster.journal().serving("single")
    assert run.starts("app-clone") == EACH_ONCE
    assert run.most_down("app-clone") == 1
    assert "restart app-clone on node-0" in run.stderr


def test_the_operators_constraints_and_target_role_stay(cluster):
    cluster.add("web-clone", "single")
    set_meta(cluster, "single", "target-role", "Started")
    cluster.ask("crm_resource", "--ban", "--resource", "web-clone", "--node", "node-2")
    cluster.create('<rsc_location id="cli-prefer-single" rsc="single" node="node-1" score="INFINITY"/>')
    cluster.settle()
    before = configuration(cluster)

    run = Run(cluster, "restart", "web-clone", "single").ends()

    assert run.starts("web-clone") == {"node-0": 1, "node-1": 1}
    assert run.starts("single") == {"node-1": 1}
    assert "cli-ban-web-clone-on-node-2" in run.stderr
    assert configuration(cluster) == before
