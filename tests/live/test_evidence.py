"""Services that Pacemaker shows as Started, and that do not serve."""

import pytest

from lab.clients import HttpClient
from lab.cluster.services import HAPROXY_CONFIG
from tests.live.support import EACH_ONCE, Run, leftovers, other_than, ours, primary

NAME = "haproxy-bundle"
LISTEN = "bind *:80"


@pytest.fixture
def haproxy(cluster):
    """The node that has the address."""
    cluster.add(NAME)
    (home,) = cluster.roles("vip")
    return home


def reconfigure(cluster, old, new):
    for file in (cluster.path(node, HAPROXY_CONFIG) for node in cluster.nodes):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))


def containers(cluster):
    return {cluster.run(node, "podman", "ps", "--quiet").stdout for node in cluster.nodes}


def wrapped(cluster, script):
    """Have each HAProxy container start through a script, which at first does nothing more."""
    for node in cluster.nodes:
        cluster.path(node, "/etc/haproxy/start").write_text(f"exec haproxy -W -db -f {HAPROXY_CONFIG}\n")
    xml = f'<bundle id="{NAME}"><podman run-command="/bin/sh /etc/haproxy/start"/></bundle>'
    cluster.ask("cibadmin", "--modify", "--xml-text", xml)
    cluster.settle()
    cluster.wait_serving(NAME)
    for node in cluster.nodes:
        cluster.path(node, "/etc/haproxy/start").write_text(f"{script} haproxy -W -db -f {HAPROXY_CONFIG}\n")
    (home,) = cluster.until(lambda: cluster.roles("vip"), 60, "the address")
    cluster.until(
        lambda: not cluster.run(home, "bash", "-c", "</dev/tcp/192.0.2.200/80", check=False).returncode
    )
    return home


def test_a_proxy_that_needs_15_s_before_it_listens_costs_no_request(cluster, haproxy):
    home, before = wrapped(cluster, "sleep 15; exec"), containers(cluster)

    with HttpClient(cluster) as client:
        run = Run(cluster, "restart", NAME, on=home).ends()

    assert (client.report.losses, containers(cluster) & before) == ((), set())
    assert all(step["seconds"] > 15 for step in run.result["steps"])


def test_a_proxy_that_dies_3_s_after_each_start_costs_one_replica_and_no_request(cluster, haproxy):
    home, before = wrapped(cluster, "exec timeout 3"), containers(cluster)

    with HttpClient(cluster) as client:
        Run(cluster, "restart", NAME, on=home).ends(1)

    assert (client.report.failed, list(cluster.roles("vip"))) == (0, [home])
    assert (len(containers(cluster) & before), leftovers(cluster)) == (2, [])


def test_a_proxy_that_listens_on_none_of_its_old_ports_stops_the_roll_and_its_retry(cluster, haproxy):
    before, here = containers(cluster), other_than(cluster, haproxy)
    reconfigure(cluster, LISTEN, "bind :8080")

    with HttpClient(cluster) as client:
        runs = [Run(cluster, "restart", NAME, "--timeout", "20", on=here).ends(1) for _ in range(2)]

    assert [(run.verdict, "port 80 " in run.result["message"]) for run in runs] == [
        (("failed", "unhealthy"), True)
    ] * 2
    assert (client.report.failed, len(containers(cluster) & before)) == (0, 2)
    Run(cluster, "status", "--check").ends(3)


def test_a_port_that_is_dropped_on_purpose_is_named_and_waited_for_once(cluster, haproxy):
    reconfigure(cluster, LISTEN, f"{LISTEN}\n    bind :8404")
    assert Run(cluster, "restart", NAME).ends().result["notes"] == []
    reconfigure(cluster, "    bind :8404", "")

    with HttpClient(cluster) as client:
        run = Run(cluster, "restart", NAME).ends()

    assert (client.report.losses, ["port 8404" in note for note in run.result["notes"]]) == ((), [True])
    assert [step["seconds"] > 30 for step in run.result["steps"]] == [True, False, False]


def test_a_container_with_no_port_that_dies_on_another_node_is_found_by_a_fresh_monitor(cluster):
    cluster.add("proxy-bundle")
    cluster.fault("proxy-bundle", "node-1", exit_after=2)

    run = Run(cluster, "restart", "proxy-bundle").ends(1)

    assert (run.nodes, "node-2" in run.starts("proxy-bundle")) == (["node-0"], False)
    assert "proxy-bundle serves on node-0, node-2." in run.result["message"]
    assert (run.ended - run.began < 50, ours(cluster, "monitor")) == (True, [])


def test_a_fresh_monitor_restarts_nothing_and_takes_seconds(cluster):
    cluster.add("proxy-bundle", "mq-bundle")

    run = Run(cluster, "restart", "proxy-bundle").ends()

    assert (run.starts("proxy-bundle"), run.starts("mq-bundle"), run.result["notes"]) == (EACH_ONCE, {}, [])
    assert max(step["seconds"] for step in run.result["steps"]) < 40


def test_a_switchover_to_a_replica_that_fails_the_health_command_is_refused_before_the_demote(cluster):
    cluster.add("store-clone")
    old = primary(cluster, "store-clone")

    run = Run(cluster, "switchover", "store-clone", "--health-cmd", "false").ends(3)

    assert not cluster.journal().select("store-clone", "demote", since=run.began)
    promoted = f'[ "$PCMK_RESTART_ROLE" != Promoted ] || [ "$PCMK_RESTART_NODE" = {old} ]'
    Run(cluster, "switchover", "store-clone", "--health-cmd", promoted, "--timeout", "20").ends(1)
    assert (primary(cluster, "store-clone"), leftovers(cluster)) == (old, [])
