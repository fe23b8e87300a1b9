"""`update`, and definition changes that something interrupts."""

import signal
import time

import pytest

from tests.live.support import (
    EACH_ONCE,
    Run,
    apply,
    definitions,
    leftovers,
    manifest,
    other_than,
    ours,
    set_node,
    status,
    sticky,
)
from tests.live.test_definition import kill_at, outdated
from tests.live.test_failures import failure_recorded

MOUNT = ("--mount", "/etc/ssl:/etc/tls:ro", "--min-healthy", "0")
TLS = {"source": "/etc/ssl", "target": "/etc/tls"}


def editions(cluster, name, since):
    starts = cluster.journal().select(name, "start", phase="begin", since=since)
    return [(each.node, each.edition) for each in starts]


def is_tidy(cluster):
    return not leftovers(cluster) + ours(cluster, "old", "new")


@pytest.mark.parametrize(
    "name",
    [pytest.param("web-clone", marks=pytest.mark.every_release), "store-clone", "mq-bundle", "kv-bundle"],
)
def test_a_parameter_is_added_changed_and_taken_back_one_replica_at_a_time(cluster, name):
    cluster.add(name)

    for change, edition in (("edition=1", "1"), ("edition=2", "2"), ("--rollback", "1")):
        run = Run(cluster, "update", name, change).ends()

        cluster.settle()
        assert sorted(editions(cluster, name, run.began)) == [(node, edition) for node in cluster.nodes]
        assert (run.most_down(name), cluster.journal().mismatches(name, run.began), is_tidy(cluster)) == (
            1,
            [],
            True,
        )


@pytest.mark.parametrize("name", ["web-clone", "mq-bundle"])
def test_what_the_agent_can_reload_is_reloaded(cluster, name):
    cluster.add(name)

    run = Run(cluster, "update", name, "tuning=fast").ends()

    reloads = cluster.journal().select(name, "reload", phase="end", since=run.began)
    assert [(each.node, each.tuning) for each in reloads] == [(node, "fast") for node in cluster.nodes]
    assert (run.starts(name), run.result["steps"][0]["mechanism"], is_tidy(cluster)) == ({}, "reload", True)
    assert "Did you mean tuning?" in Run(cluster, "update", name, "tunning=slow").ends(2).stderr


@pytest.mark.parametrize("name", ["web-clone", "mq-bundle", "single"])
def test_a_value_that_fails_is_taken_back(cluster, name):
    cluster.add(name)
    Run(cluster, "update", name, "edition=1").ends()
    before, roles = definitions(cluster), cluster.roles(name)

    run = Run(cluster, "update", name, "edition=bad").ends(1)

    cluster.settle()
    assert run.verdict == ("failed", "definition-failed")
    first, *failovers, last = editions(cluster, name, run.began)
    assert (first, last) == (("node-0", "bad"), ("node-0", "1"))
    # No pin forbids a failover, so Pacemaker may try the only instance on the other nodes too.
    assert set(failovers) <= ({("node-1", "bad"), ("node-2", "bad")} if name == "single" else set())
    assert (definitions(cluster), cluster.roles(name)) == (before, roles)


@pytest.mark.parametrize("by", ["manifest", "init"])
def test_apply_rolls_a_clones_parameter_and_the_old_are_monitored_with_the_old_value(cluster, by):
    cluster.add("web-clone")
    Run(cluster, "update", "web-clone", "edition=1").ends()
    init = {"command": "pcs resource update web edition=2", "roll": True}
    manifest(
        cluster,
        {
            "name": "web",
            "resource": "web-clone",
            **({"init": init} if by == "init" else {"parameters": {"edition": 2}}),
        },
    )

    first = apply(cluster).ends()
    time.sleep(11)  # a monitor's interval
    assert outdated(cluster, "web-clone") == {"node-1", "node-2"}
    for node in cluster.nodes[1:]:
        apply(cluster, on=node).ends()

    assert editions(cluster, "web-clone", first.began) == [(node, "2") for node in cluster.nodes]
    assert (cluster.journal().mismatches("web-clone", first.began), is_tidy(cluster)) == ([], True)


@pytest.mark.short
def test_an_image_is_rolled_and_a_missing_one_is_refused(cluster):
    cluster.add("proxy-bundle")
    cluster.load_image("v2", tag="localhost/ha:v2")

    missing = Run(cluster, "update", "proxy-bundle", "--image", "localhost/ha:v9").ends(3)
    run = Run(cluster, "update", "proxy-bundle", "--image", "localhost/ha:v2", "--min-healthy", "0").ends()

    assert (missing.verdict, "localhost/ha:v9" in missing.stderr) == (("refused", "image-missing"), True)
    assert (missing.starts("proxy-bundle"), run.most_down("proxy-bundle")) == (EACH_ONCE, 1)
    assert {each.image for each in cluster.journal().select("proxy-bundle", "start", since=run.began)} == {
        "v2"
    }

    cluster.load_image("v3", "node-1", tag="localhost/ha:v2")
    assert [
        each["node"] for each in status(cluster, "proxy-bundle", on="node-1")["replicas"] if each["outdated"]
    ] == ["node-1"]
    assert Run(cluster, "restart", "--all", "--outdated", "--min-healthy", "0", on="node-1").ends().nodes == [
        "node-1"
    ]


def paused_before_its_probes(cluster, name, here):
    """An update that goes on when /tmp/go exists."""
    slow = cluster.path(here, "/usr/local/sbin/crm_resource")
    slow.write_text(
        '#!/bin/sh\n[ "$1" = --refresh ] || exec /usr/sbin/crm_resource "$@"\n'
        "touch /tmp/probing\nwhile [ ! -e /tmp/go ]; do sleep 0.1; done\nexec "
        '/usr/sbin/crm_resource "$@"\n'
    )
    slow.chmod(0o755)
    run = Run(cluster, "update", name, *MOUNT, on=here)
    cluster.until(cluster.path(here, "/tmp/probing").exists, 60, "the first probe")
    return run


def test_pcs_resource_manage_does_not_end_the_hold(cluster):
    cluster.add("mq-bundle")
    run = paused_before_its_probes(cluster, "mq-bundle", "node-0")

    cluster.run("node-1", "pcs", "resource", "manage", "mq-bundle")
    cluster.path("node-0", "/tmp/go").touch()

    assert (run.ends().starts("mq-bundle"), run.most_down("mq-bundle")) == (EACH_ONCE, 1)


@pytest.mark.parametrize("victim", ["dc", "other"])
def test_a_node_that_is_lost_under_the_hold_ends_it_and_its_address_fails_over(cluster, victim):
    sticky(cluster)
    lost = cluster.dc() if victim == "dc" else other_than(cluster, cluster.dc())
    here = other_than(cluster, lost)
    cluster.create(
        f'<rsc_location id="home" rsc="single" node="{lost}" score="10"/>' + cluster.resource("single").xml
    )
    cluster.add("proxy-bundle")
    cluster.create('<rsc_colocation id="vip" rsc="single" with-rsc="proxy-bundle" score="INFINITY"/>')
    cluster.wait_serving("single")
    assert list(cluster.roles("single")) == [lost]
    run = paused_before_its_probes(cluster, "proxy-bundle", here)

    cluster.kill_node(lost)
    cluster.path(here, "/tmp/go").touch()

    run.ends(1, 3)
    assert not ours(cluster, "hold")
    cluster.until(lambda: set(cluster.roles("single")) - {lost}, 30, "the address to fail over")
    assert not run.starts("proxy-bundle")


def test_what_the_operator_sets_under_a_dead_runs_hold_stays(cluster):
    cluster.add("proxy-bundle")
    manifest(cluster, {"name": "it", "resource": "proxy-bundle", "bundle": {"mounts": [TLS]}})
    killed = kill_at(cluster, 1, "--patch")
    killed.process.communicate(timeout=60)
    assert ours(cluster, "hold")
    cluster.run(
        "node-1",
        "pcs",
        "resource",
        "bundle",
        "update",
        "proxy-bundle",
        "container",
        "options=--no-such-option",
    )

    Run(cluster, "recover").ends()
    failed = Run(cluster, "restart", "proxy-bundle", "--outdated").ends(1)

    assert (failed.verdict, ours(cluster, "hold")) == (("failed", "replica-failed"), [])
    assert cluster.cib().find(".//podman").get("options") == "--no-such-option"
    assert len(cluster.journal().serving("proxy-bundle")) == 2


def test_a_node_in_maintenance_forbids_a_change_also_when_it_is_detached(cluster):
    cluster.add("proxy-bundle")
    before = definitions(cluster)
    set_node(cluster, "node-2", "maintenance", "true")
    change = "update", "proxy-bundle", *MOUNT, "--max-unavailable", "2"

    assert Run(cluster, *change).ends(3).verdict == ("refused", "maintenance")
    cluster.stop_node("node-2")
    assert Run(cluster, *change).ends(3).verdict == ("refused", "maintenance")

    assert definitions(cluster) == before


def test_an_init_command_that_resets_the_bundle_and_its_hold_restarts_one_replica(cluster):
    cluster.add("proxy-bundle")
    image = cluster.cib().find(".//podman").get("image")
    container = f"image={image} replicas=3 network=host 'run-command=/usr/local/bin/lab-service proxy-bundle'"
    mount = "storage-map source-dir=/var/lib/lab target-dir=/var/lib/lab"
    reset = f"pcs resource bundle reset proxy-bundle container {container} {mount}"
    manifest(cluster, {"name": "it", "resource": "proxy-bundle", "init": {"command": reset, "roll": True}})

    run = apply(cluster).ends()

    assert (run.starts("proxy-bundle"), leftovers(cluster)) == ({"node-0": 1}, [])
    assert outdated(cluster, "proxy-bundle") == {"node-1", "node-2"}


def test_an_init_command_that_lowers_the_replicas_is_undone_and_kills_nothing(cluster):
    cluster.add("mq-bundle")
    init = {"command": "pcs resource bundle update mq-bundle container replicas=2; sleep 3", "roll": True}
    manifest(cluster, {"name": "mq", "resource": "mq-bundle", "init": init})
    containers = [cluster.run(node, "podman", "ps", "--quiet").stdout for node in cluster.nodes]

    run = apply(cluster).ends(3)

    cluster.settle()
    assert (run.verdict, leftovers(cluster), status(cluster, "mq-bundle")["state"]) == (
        ("refused", "cannot-absorb"),
        [],
        "ready",
    )
    assert [cluster.run(node, "podman", "ps", "--quiet").stdout for node in cluster.nodes] == containers


def test_the_init_command_of_a_stopped_run_is_dead_before_another_lifts_the_hold(cluster):
    cluster.add("proxy-bundle")
    late = (
        "touch /tmp/begun; while [ ! -e /tmp/go ]; do sleep 0.2; done; pcs resource bundle update "
        "proxy-bundle container options=-t"
    )
    manifest(cluster, {"name": "it", "resource": "proxy-bundle", "init": {"command": late, "roll": True}})
    before, frozen = definitions(cluster), apply(cluster)
    cluster.until(cluster.path("node-0", "/tmp/begun").exists, 60, "init to begin")
    frozen.process.send_signal(signal.SIGSTOP)

    Run(cluster, "recover", on="node-1").ends()
    cluster.path("node-0", "/tmp/go").touch()
    time.sleep(4)
    frozen.process.send_signal(signal.SIGCONT)

    assert frozen.ends(3).verdict == ("refused", "lease-lost")
    assert (definitions(cluster), frozen.starts("proxy-bundle")) == (before, {})


@pytest.mark.parametrize("name", ["web-clone", "mq-bundle"])
def test_the_way_back_goes_on_when_pacemaker_finds_the_death_after_our_ban(cluster, name):
    cluster.add(name)
    cluster.fault(name, dies_after=2)
    dc = cluster.dc()
    run = Run(cluster, "update", name, "edition=2")
    run.reaches(name, "exit", "end")
    cluster.clear_faults()
    cluster.run(dc, "pkill", "-STOP", "pacemaker-sched")  # so no stop comes before the next monitor
    try:
        failure_recorded(cluster)
        bans = ours(cluster, "down")
        time.sleep(1)
    finally:
        cluster.run(dc, "pkill", "-CONT", "pacemaker-sched")

    assert run.ends(1).verdict == ("failed", "definition-failed")
    assert bans
    assert "restarting on it failed" not in run.result["message"]
    assert [edition for _, edition in editions(cluster, name, run.began)] == ["2", ""]
    assert is_tidy(cluster)
