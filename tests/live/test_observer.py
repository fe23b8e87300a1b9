"""The observers: what they let a run see, and that nothing of them stays."""

import time

import pytest

from lab.clients import HttpClient
from lab.cluster import observers
from tests.live.support import EACH_ONCE, QUICK, Run, definitions, epoch, other_than, ours, set_node

AGENT = "/usr/lib/ocf/resource.d/lab/Service"


def nothing_is_left(cluster, nodes=None, deadline=30):
    nodes = nodes or cluster.nodes
    assert observers.attribute_names(cluster, nodes[0])
    return cluster.until(lambda: not observers.traces(cluster, nodes), deadline, "the end of the observers")


def preflight(cluster, *arguments, **options):
    return Run(cluster, *arguments, "--preflight", **options).ends()


@pytest.mark.every_release
def test_a_preflight_sees_every_node_and_touches_no_resource(cluster):
    cluster.add("mq-bundle", "single")
    before = definitions(cluster)

    run = preflight(cluster, "restart", "mq-bundle")

    assert run.verdict == ("planned", None)
    assert run.result["notes"] == []
    assert cluster.journal().select(since=run.began) == []
    assert definitions(cluster) == before
    assert nothing_is_left(cluster, deadline=5)


def test_status_a_dry_run_and_a_run_with_nothing_to_do_start_no_observer(cluster):
    cluster.add("web-clone")
    before = epoch(cluster)

    checked = Run(cluster, "status", "--check").ends()
    planned = Run(cluster, "restart", "web-clone", "--dry-run").ends()
    Run(cluster, "restart", "web-clone", "--outdated").ends()
    Run(cluster, "undrain", "node-1").ends()

    assert "node-1, node-2" in checked.json["unchecked"][0]
    assert "Nothing was tested on node-1, node-2." in planned.result["notes"][0]
    assert epoch(cluster) == before
    assert "pcmk-restart-ask" not in cluster.syslog("node-0")


def opt_in(cluster):
    rules = (f'<rsc_location id="on-{n}" rsc="web-clone" node="{n}" score="0"/>' for n in cluster.nodes)
    cluster.create("".join(rules))
    cluster.ask("crm_attribute", "--name", "symmetric-cluster", "--update", "false")


def with_bans(cluster):
    cluster.add("single")
    cluster.ask("crm_resource", "--ban", "--resource", "single", "--node", "node-1")


@pytest.mark.parametrize("prepare", [opt_in, with_bans, lambda cluster: cluster.enable_fencing()])
def test_they_start_whatever_the_constraints(cluster, prepare):
    cluster.add("web-clone")
    prepare(cluster)
    cluster.settle()

    assert preflight(cluster, "restart", "web-clone").result["notes"] == []


def test_a_remote_node_has_one_and_can_ask_the_others(cluster):
    remote = cluster.add_remote()
    cluster.add("web-clone")
    assert remote in cluster.roles("web-clone")

    for node in ("node-0", remote):
        assert preflight(cluster, "restart", "web-clone", on=node).result["notes"] == []
    assert nothing_is_left(cluster, [*cluster.nodes, remote])


@pytest.mark.parametrize("lacking", [["node-2"], ["node-0", "node-1", "node-2"], "probes"], ids=str)
def test_a_node_without_one_is_rolled_all_the_same_and_not_waited_for(cluster, lacking):
    cluster.add("proxy-bundle")
    if lacking == "probes":
        cluster.ask("crm_attribute", "--name", "enable-startup-probes", "--update", "false")
    else:
        for node in lacking:
            cluster.set_observer(node, on=False)

    planned, run = (
        preflight(cluster, "restart", "proxy-bundle"),
        Run(cluster, "restart", "proxy-bundle", *QUICK).ends(),
    )

    assert "node-2. There is no observer there." in planned.result["notes"][0]
    assert "waiting for the observers" not in run.stderr
    assert run.result["notes"] == []
    assert run.starts("proxy-bundle") == EACH_ONCE
    assert ours(cluster, "observer") == []
    assert "Failed Resource Actions" not in cluster.describe()


@pytest.mark.parametrize("agent", [True, False], ids=["observers", "none"])
@pytest.mark.parametrize("moment", ["launch", "step"])
def test_nothing_is_left_after_a_kill(cluster, moment, agent):
    cluster.add("web-clone")
    cluster.set_observer(on=agent)
    cluster.fault("web-clone", "node-1", stop=3)
    if moment == "launch":  # the probes wait for an action that is in flight
        cluster.add("single")
        cluster.fault("single", stop=8)
        cluster.ask("crm_resource", "-r", "single", "--meta", "-p", "target-role", "-v", "Stopped")
    run = Run(cluster, "restart", "web-clone", *QUICK)
    if moment == "launch":
        cluster.until(lambda: ours(cluster, "observer"), 30, "the launch")
    else:
        run.reaches("web-clone", "stop", node="node-1")

    run.kill()

    assert nothing_is_left(cluster)


@pytest.mark.parametrize("how", ["freeze", "power"])
def test_they_end_by_themselves_when_the_run_falls_silent(cluster, how):
    cluster.add("web-clone")
    run = Run(cluster, "restart", "web-clone", canary=True)
    run.reaches("web-clone", "start")
    assert "a process on node-1" in observers.traces(cluster, cluster.nodes)

    if how == "power":
        cluster.kill_node("node-0")
    else:
        cluster.run("node-0", "pkill", "-STOP", "-f", "pcmk-restart restart")

    assert nothing_is_left(cluster, ["node-1", "node-2"])
    run.kill()


def test_two_runs_at_once_have_their_own(cluster):
    cluster.add("web-clone", "proxy-bundle")

    runs = [
        Run(cluster, "restart", name, *QUICK, on=node)
        for name, node in (("web-clone", "node-0"), ("proxy-bundle", "node-1"))
    ]

    for run, name in zip(runs, ("web-clone", "proxy-bundle")):
        assert run.ends().starts(name) == EACH_ONCE
        assert "Pacemaker's monitor" not in run.stderr
    assert nothing_is_left(cluster)


def test_a_run_keeps_seeing_when_the_dc_changes_and_an_observer_dies(cluster):
    cluster.add(cluster.resource("proxy-bundle"))
    dc = cluster.dc()
    here = other_than(cluster, dc)
    there = other_than(cluster, dc, here)
    arguments = (
        "proxy-bundle",
        "--node",
        here,
        "--node",
        there,
        "--max-unavailable",
        "2",
        "--min-healthy",
        "12",
    )
    run = Run(cluster, "restart", *arguments, on=here)
    run.reaches("proxy-bundle", "start", phase="end")

    cluster.run(there, "pkill", "-KILL", "-f", "pcmk-restart observe")
    cluster.stop_node(dc)

    assert run.ends().starts("proxy-bundle") == {here: 1, there: 1}
    assert nothing_is_left(cluster, [here, there])


def test_a_node_that_joins_gets_one(cluster):
    cluster.add("proxy-bundle")
    Run(cluster, "drain", "node-1").ends()
    cluster.stop_node("node-1")
    run = Run(cluster, "undrain", "node-1")
    time.sleep(3)

    cluster.start_node("node-1")

    assert "Pacemaker's monitor" not in run.ends().stderr
    assert nothing_is_left(cluster)


def test_an_image_is_needed_on_each_node_that_has_a_replica_and_on_no_other(cluster):
    cluster.add("proxy-bundle", "volume")
    (home,) = cluster.roles("volume")
    tag = "localhost/ha:v2"
    cluster.load_image("v2", home, tag=tag)
    before = definitions(cluster)

    refused = Run(cluster, "update", "proxy-bundle", "--image", tag, on=home).ends(3)

    assert refused.verdict == ("refused", "image-missing")
    assert definitions(cluster) == before
    assert Run(
        cluster, "update", "volume", "--image", tag, *QUICK, on=other_than(cluster, home)
    ).ends().starts("volume") == {home: 1}


def test_a_start_that_another_nodes_agent_would_reject_is_refused(cluster):
    cluster.add("web-clone")
    writes = "echo changed >>/etc/hostname; touch /etc/made"
    rejects = f'if [ "$1:$OCF_RESKEY_edition" = validate-all:2 ]; then {writes}; exit 6; fi\n'
    script, before = (
        cluster.run("node-2", "cat", AGENT).stdout,
        cluster.path("node-2", "/etc/hostname").read_text(),
    )
    cluster.path("node-2", "/run/agent").write_text(script.replace("action=$1\n", f"action=$1\n{rejects}"))
    cluster.run("node-2", "install", "/run/agent", AGENT)

    run = Run(cluster, "update", "web-clone", "edition=2").ends(3)

    assert run.verdict == ("refused", "invalid-parameters")
    assert "on node-2" in run.result["message"]
    assert "edition" not in cluster.ask("cibadmin", "--query", "--scope", "resources")
    assert cluster.path("node-2", "/etc/hostname").read_text() == before
    assert not cluster.path("node-2", "/etc/made").exists()


def loopback_only(cluster, nodes):
    for node in nodes:
        cluster.run(node, "sed", "-i", "s/listen 80/listen 127.0.0.1:80/", "/etc/nginx/nginx.conf")


@pytest.mark.parametrize("typed_on", ["active", "passive"])
def test_a_service_that_listens_on_loopback_on_its_new_node_is_put_back_at_once(cluster, typed_on):
    cluster.add("nginx-group")
    (home,) = cluster.roles("nginx-group")
    loopback_only(cluster, set(cluster.nodes) - {home})

    with HttpClient(cluster) as client:
        run = Run(
            cluster, "drain", home, on=home if typed_on == "active" else other_than(cluster, home)
        ).ends(1)

    assert run.verdict == ("failed", "unhealthy")
    assert run.result["undone"] == [{"kind": "move", "resource": "nginx-group", "node": home}]
    assert run.result["serving"]["nginx-group"] == [home]
    assert client.report.longest_gap < 15


def test_a_restart_from_a_passive_node_sees_that_the_ports_have_gone(cluster):
    cluster.add("nginx-group")
    (home,) = cluster.roles("nginx-group")
    loopback_only(cluster, [home])

    run = Run(cluster, "restart", "nginx-group", on=other_than(cluster, home)).ends(1)

    assert run.result["down"] == {"nginx-group": [home]}
    assert Run(cluster, "status", "--check", on=home).ends(3)


def test_without_observers_a_passive_node_goes_by_the_usual_ports_or_says_where_to_run_it(cluster):
    cluster.add("nginx-group")
    (home,) = cluster.roles("nginx-group")
    passive = other_than(cluster, home)
    cluster.set_observer(on=False)
    assert Run(cluster, "restart", "nginx-group", *QUICK, on=passive).ends().result["notes"] == []

    cluster.firewall([80])
    run = Run(cluster, "drain", home, on=passive).ends(3)
    assert run.verdict == ("refused", "cannot-ask")
    assert f"run this as root on {home}" in run.result["message"]

    cluster.firewall([])
    loopback_only(cluster, [home])
    assert Run(cluster, "restart", "nginx-group", "--timeout", "10", on=passive).ends(1, 4)


def test_a_replica_that_was_recorded_as_failed_and_now_serves_loses_that_record(cluster):
    cluster.add("web-clone")
    health = "--health-cmd", "test -e /run/well || exit 127"
    Run(cluster, "restart", "web-clone", "--local", "--override", "peer-not-ready", *health).ends(1)
    assert Run(cluster, "restart", "web-clone", "--node", "node-1").ends(3)
    cluster.path("node-0", "/run/well").touch()

    run = Run(cluster, "restart", "web-clone", "--node", "node-1", *health, *QUICK).ends()

    assert run.starts("web-clone") == {"node-1": 1}
    assert Run(cluster, "status", "--check").ends()


def test_a_node_in_standby_is_seen(cluster):
    cluster.add("web-clone")
    set_node(cluster, "node-2", "standby", "on")
    cluster.settle()

    assert preflight(cluster, "undrain", "node-2").result["notes"] == []
