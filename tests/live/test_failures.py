"""Replicas that fail, and resources that must be left alone."""

import time

import pytest

from tests.live.support import (
    EACH_ONCE,
    Run,
    clear_meta,
    configuration,
    epoch,
    leftovers,
    other_than,
    ours,
    primary,
    set_meta,
    set_node,
    status,
)

AT_ONCE = 2.0  # seconds from Pacemaker's knowing to our exit


def failure_recorded(cluster):
    """When a failure first shows in the CIB."""
    query = ("cibadmin", "--query", "--xpath", "//lrm_rsc_op[contains(@id,'_last_failure_') and @rc-code!=0]")
    cluster.until(lambda: cluster.run("node-2", *query, check=False).returncode == 0, 120, "a failure")
    return time.time()


@pytest.mark.parametrize(
    ("name", "fault", "quoted"),
    [
        ("proxy-bundle", {"exit_after": 0}, "proxy-bundle-podman"),
        ("mq-bundle", {"start": "fail"}, "mq-bundle was told to fail its start on node-0"),
        ("db-bundle", {"promote": "fail"}, "db-bundle was told to fail its promote on node-0"),
        ("web-clone", {"start": "fail"}, "web-clone was told to fail its start on node-0"),
        ("mq-bundle", {"exit_after": 0}, "mq-bundle-podman"),
        ("multi-clone", {"promote": "fail"}, "was told to fail its promote"),
    ],
    ids=["container", "inner-start", "promote", "clone-start", "container-with-agent", "clone-promote"],
)
def test_a_failure_stops_the_roll_and_the_next_run_recovers_it_first(cluster, name, fault, quoted):
    cluster.add(name)
    cluster.fault(name, "node-0", **fault)

    run = Run(cluster, "restart", name)
    known = failure_recorded(cluster)
    run.ends(1)

    assert run.ended - known < AT_ONCE
    assert run.result["outcome"] == "failed"
    assert quoted in run.result["message"]
    assert "node-0" in run.result["message"]
    assert cluster.journal().serving(name) == {"node-1", "node-2"}
    assert not leftovers(cluster)
    if name == "multi-clone":  # Pacemaker tries this promote again for ever
        return
    cluster.settle()
    assert status(cluster, name)["state"] in ("failed", "blocked")

    still_broken = Run(cluster, "restart", name, on="node-1").ends(1)

    assert "node-0" in still_broken.result["message"]
    assert set(run.starts(name)) <= {"node-0"}

    cluster.settle()
    cluster.clear_faults()
    mended = Run(cluster, "restart", name, "--min-healthy", "0", on="node-1").ends()

    assert mended.starts(name) == EACH_ONCE
    assert mended.nodes[0] == "node-0"
    assert mended.most_down(name) == 1
    assert status(cluster, name)["state"] == "ready"


@pytest.mark.parametrize(("name", "unit"), [("web-clone", "web"), ("proxy-bundle", "proxy-bundle-podman-0")])
def test_a_replica_that_only_its_fail_count_keeps_stopped_is_recovered(cluster, name, unit):
    cluster.add(name)
    count = ("--type=status", "--node=node-0", f"--name=fail-count-{unit}#start_0", "--update=INFINITY")
    cluster.run("node-0", "crm_attribute", *count)
    cluster.until(lambda: len(cluster.journal().serving(name)) == 2, 60, "the replica's stop")
    cluster.settle()
    assert status(cluster, name)["state"] == "failed"

    run = Run(cluster, "restart", name, "--min-healthy", "0", on="node-1").ends()

    assert (run.starts(name), run.nodes[0]) == (EACH_ONCE, "node-0")


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("web-clone", {"start": "fail"}),
        ("single", {"start": "fail"}),
        ("proxy-bundle", {"exit_after": 0}),
        ("volume", {"exit_after": 0}),
        ("mq-bundle", {"start": "fail"}),
        ("db-bundle", {"promote": "fail"}),
    ],
)
def test_a_resource_that_has_failed_everywhere_is_recovered(cluster, name, fault):
    cluster.fault(name, **fault)
    cluster.add(name, wait=False)
    cluster.until(lambda: len(cluster.journal().starts(name)) == 3, 120, "a start on every node")
    cluster.settle()
    assert Run(cluster, "wait", name).ends(1).verdict == ("failed", "replica-failed")
    cluster.clear_faults()

    run = Run(cluster, "restart", name, "--min-healthy", "0").ends()

    wanted = cluster.resource(name).running
    assert len(cluster.journal().serving(name)) == wanted
    cluster.settle()
    assert list(run.starts(name).values()) == [1] * wanted


def test_what_is_disabled_or_unmanaged_is_refused_and_the_setting_is_named(cluster):
    cluster.add("mq-bundle")
    began = time.time()

    def refuses(reason, *words):
        before = epoch(cluster)
        run = Run(cluster, "restart", "mq-bundle").ends(3)
        assert run.verdict == ("refused", reason)
        assert all(word in run.result["message"] for word in words)
        assert Run(cluster, "wait", "mq-bundle").ends(3).verdict == ("refused", reason)
        assert Run(cluster, "restart", "mq-bundle", "--force").ends(3).verdict == ("refused", reason)
        assert epoch(cluster) == before

    for resource in ("mq-bundle", "mq"):
        set_meta(cluster, resource, "is-managed", "no")
        refuses("unmanaged", f"set on {resource}.")
        clear_meta(cluster, resource)

    defaults = ("crm_attribute", "--type", "rsc_defaults", "--name", "is-managed")
    cluster.ask(*defaults, "--update", "false")
    refuses("unmanaged", "the resource defaults")
    cluster.ask(*defaults, "--delete")

    cluster.ask("crm_attribute", "--name", "maintenance-mode", "--update", "true")
    refuses("maintenance", "maintenance-mode")
    cluster.ask("crm_attribute", "--name", "maintenance-mode", "--delete")

    set_node(cluster, "node-2", "maintenance", "true")
    refuses("maintenance", "node-2")
    set_node(cluster, "node-2", "maintenance", "false")
    cluster.settle()
    assert not cluster.journal().select("mq-bundle", "stop", since=began)

    set_meta(cluster, "mq-bundle", "target-role", "stopped")
    refuses("disabled", "set on mq-bundle.")


@pytest.mark.parametrize(
    ("name", "setting", "reason"),
    [
        ("web-clone", ("target-role", "Stopped"), "disabled"),
        ("web-clone", ("is-managed", "false"), "unmanaged"),
        ("proxy-bundle", ("maintenance", "true"), "maintenance"),
    ],
)
def test_a_setting_made_during_the_run_ends_it_at_once(cluster, name, setting, reason):
    cluster.add(name)
    cluster.fault(name, start=8)
    run = Run(cluster, "restart", name)
    run.reaches(name, "start")

    set_meta(cluster, name, *setting)
    made = time.time()

    assert run.ends(3).verdict == ("refused", reason)
    assert run.ended - made < AT_ONCE
    assert run.starts(name) == {"node-0": 1}
    assert not leftovers(cluster)


def test_an_operator_who_disables_what_we_have_stopped_is_obeyed(cluster):
    cluster.add("single")
    cluster.fault("single", stop=4)
    run = Run(cluster, "restart", "single")
    run.reaches("single", "stop")

    cluster.ask("crm_resource", "--resource", "single", "--meta", "-p", "target-role", "-v", "Stopped")

    assert run.ends(3).verdict == ("refused", "disabled")
    cluster.settle()
    assert not run.starts("single")
    assert status(cluster, "single")["state"] == "disabled"


def test_a_failed_stop_halts_the_roll_and_later_runs(cluster):
    cluster.add("web-clone")
    cluster.fault("web-clone", "node-0", stop="fail")

    run = Run(cluster, "restart", "web-clone").ends(1)

    assert "was told to fail its stop" in run.result["message"]
    assert Run(cluster, "restart", "web-clone", on="node-1").ends(3).verdict == ("refused", "blocked")
    assert {each.node for each in cluster.journal().select("web-clone", "stop", since=run.began)} == {
        "node-0"
    }


def test_a_container_that_dies_just_after_started_is_caught(cluster):
    cluster.add("proxy-bundle")
    cluster.fault("proxy-bundle", exit_after=3)

    run = Run(cluster, "restart", "proxy-bundle").ends(1)

    assert run.verdict == ("failed", "unhealthy")
    assert run.starts("proxy-bundle") == {"node-0": 1}
    assert status(cluster, "proxy-bundle", on="node-1")["state"] == "failed"

    # Pacemaker still shows it as started, so only our record keeps the next node from following.
    follower = Run(cluster, "restart", "proxy-bundle", "--local", on="node-1").ends(3)

    assert follower.verdict == ("refused", "would-exceed-unavailable")
    cluster.clear_faults()
    assert (
        Run(cluster, "restart", "proxy-bundle", "--min-healthy", "1").ends().starts("proxy-bundle")
        == EACH_ONCE
    )


def test_a_container_with_a_like_name_does_not_vouch_for_the_real_one(cluster):
    cluster.add("proxy-bundle")
    real = next(
        each["container"] for each in status(cluster, "proxy-bundle")["replicas"] if each["node"] == "node-0"
    )
    cluster.run(
        "node-0", "podman", "run", "-d", "--net=host", "--name", f"{real}1", "localhost/ha:v1", "sleep", "300"
    )
    cluster.fault("proxy-bundle", "node-0", exit_after=3)

    assert Run(cluster, "restart", "proxy-bundle").ends(1).verdict == ("failed", "unhealthy")

    cluster.fault("proxy-bundle", "node-0", exit_after=0)
    Run(cluster, "restart", "proxy-bundle").ends(1)
    assert Run(cluster, "wait", "proxy-bundle", "--local").ends(1).verdict == ("failed", "replica-failed")


def test_the_health_command_holds_up_the_next_replica_and_can_fail_one(cluster):
    cluster.add("web-clone")
    check = 'echo "$PCMK_RESTART_RESOURCE $PCMK_RESTART_NODE $PCMK_RESTART_ROLE" >>/tmp/asked; '
    check += 'test -e "/tmp/well-$PCMK_RESTART_NODE" || { echo still syncing; exit 1; }'
    asked = cluster.path("node-0", "/tmp/asked")
    run = Run(cluster, "restart", "web-clone", "--health-cmd", check, "--timeout", "8")
    cluster.until(lambda: asked.exists() and asked.read_text().count("node-0") > 3, 30, "four checks")

    assert run.starts("web-clone") == {"node-0": 1}
    cluster.path("node-0", "/tmp/well-node-0").touch()

    assert run.ends(1).verdict == ("failed", "unhealthy")
    assert "still syncing" in run.result["message"]
    assert run.starts("web-clone") == {"node-0": 1, "node-1": 1}
    assert set(asked.read_text().splitlines()) == {f"web-clone {node} Started" for node in cluster.nodes}


def test_a_step_that_takes_too_long_times_out_and_the_replica_still_returns(cluster):
    cluster.add("web-clone")
    cluster.fault("web-clone", stop=6)

    run = Run(cluster, "restart", "web-clone", "--timeout", "2").ends(4)

    assert run.verdict == ("timeout", "timeout")
    run.reaches("web-clone", "start", "end")
    assert run.starts("web-clone") == {"node-0": 1}


@pytest.mark.parametrize("name", ["web-clone", "mq-bundle"])
def test_the_run_carries_on_when_the_dc_changes(cluster, name):
    dc = cluster.dc()
    cluster.create(
        cluster.resource(name).xml.replace('replicas="3"', 'replicas="2"')
        + f'<rsc_location id="away" rsc="{name}" node="{dc}" score="-INFINITY"/>'
    )
    cluster.until(lambda: len(cluster.roles(name)) == 2, 120, "two replicas")
    cluster.settle()
    cluster.fault(name, start=3)
    before = configuration(cluster)
    run = Run(cluster, "restart", name, on=other_than(cluster, dc))
    run.reaches(name, "stop")

    cluster.stop_node(dc)

    run.ends()
    assert cluster.dc() != dc
    assert run.starts(name) == dict.fromkeys(set(cluster.nodes) - {dc}, 1)
    assert run.most_down(name) == 1
    assert configuration(cluster).count("<rsc_location") == before.count("<rsc_location")


def test_the_run_carries_on_when_the_cib_is_briefly_unreachable(cluster):
    cluster.add("web-clone")
    cluster.fault("web-clone", start=2)
    tool = cluster.path("node-0", "/usr/local/sbin/cibadmin")
    tool.write_text('#!/bin/sh\n[ -e /tmp/away ] && exit 102\nexec /usr/sbin/cibadmin "$@"\n')
    tool.chmod(0o755)
    run = Run(cluster, "restart", "web-clone")
    run.reaches("web-clone", "start")

    cluster.path("node-0", "/tmp/away").touch()
    time.sleep(4)
    cluster.path("node-0", "/tmp/away").unlink()

    assert "does not answer" in run.ends().stderr
    assert run.starts("web-clone") == EACH_ONCE


def test_a_removed_ban_is_noticed_though_the_cib_names_the_wrong_dc(cluster):
    """The DC of a partition can write its name just after it has lost the election."""
    cluster.add("web-clone", "single")
    loser = other_than(cluster, cluster.dc())
    number = cluster.cib().find(f"configuration/nodes/node[@uname='{loser}']").get("id")
    cluster.ask("cibadmin", "--modify", "--xml-text", f'<cib dc-uuid="{number}"/>')
    cluster.settle(20)
    cluster.fault("single", stop=13)  # Pacemaker begins nothing else meanwhile.
    run = Run(cluster, "restart", "web-clone", "--timeout", "60")
    run.reaches("web-clone", "start", "end")  # The observers are up, and the next ban comes in 5 s.
    set_meta(cluster, "single", "target-role", "Stopped")
    ban, *_ = cluster.until(lambda: ours(cluster, "down"), 20, "a ban")

    cluster.ask("cibadmin", "--delete", "--xpath", f"//rsc_location[@id='{ban}']")

    assert run.ends(1).verdict == ("failed", "no-effect")
    assert cluster.status().dc == loser != cluster.dc()


@pytest.mark.parametrize("command", ["restart", "drain"])
def test_an_old_primary_is_not_stopped_if_a_peer_leaves_during_the_switchover(cluster, command):
    cluster.add("store-clone")
    old = primary(cluster, "store-clone")
    cluster.fault("store-clone", promote=3, stop=3)
    arguments = {"restart": ("store-clone", "--node", old), "drain": (old,)}[command]
    run = Run(cluster, command, *arguments, "--min-healthy", "0")
    leaving = other_than(cluster, old, run.reaches("store-clone", "promote").node)

    set_node(cluster, leaving, "standby", "on")

    assert run.ends(3).verdict == ("refused", "would-exceed-unavailable")
    assert [
        stop.node for stop in cluster.journal().select("store-clone", "stop", phase="begin", since=run.began)
    ] == [leaving]
