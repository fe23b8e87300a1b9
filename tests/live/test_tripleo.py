"""The stand-ins for TripleO's scripts on a live cluster, most of them from the sidecar."""

import json
import re
import select
import signal
import time
from dataclasses import replace

import pytest

from lab import sidecar
from lab.cluster.resources import proxy_bundle
from tests.live.sidecar import Started, have, image, new_cluster  # noqa: F401
from tests.live.support import EACH_ONCE, Run, epoch, leftovers, other_than, primary, set_node, sticky

MINOR = {"TRIPLEO_MINOR_UPDATE": "true"}
STRICT = {"PCMK_RESTART_STRICT_EXIT": "true"}
KV = "redis kv kv-bundle Slave Master"
MQ = "rabbitmq mq mq-bundle Started"
LOCK = "redis-restart-lock"
HIERA = (
    ":backends: [json]\n:json: {':datadir': /etc/puppet/hieradata}\n:hierarchy: ['%{::uuid}', all_nodes]\n"
)
MOUNTS = ("/etc/hosts:/etc/hosts:ro", "/dev/log:/dev/log", "/dev/shm:/dev/shm", "/etc/puppet:/etc/puppet:ro")


@pytest.fixture(scope="module")
def cluster(new_cluster, image):  # noqa: F811
    sidecar.load(new_cluster, image)
    keys = {f"{service}_short_bootstrap_node_name": "NODE-1" for service in ("redis", "rabbitmq", "mysql")}
    for node in new_cluster.nodes:
        data = new_cluster.path(node, "/etc/puppet/hieradata")
        data.mkdir(parents=True)
        (data / "all_nodes.json").write_text(json.dumps({"stack_action": "UPDATE", **keys}))
        (data.parent / "hiera.yaml").write_text(HIERA)
    sticky(new_cluster)
    return new_cluster


def script(cluster, name, arguments, env=None, *, on="node-0", shared=sidecar.SHARED):
    """In a container like TripleO's."""
    options = (*shared, *(f"--volume={mount}" for mount in MOUNTS))
    argv = sidecar.command(f"/pacemaker_{name}_bundle.sh", *arguments.split(), options=options, env=env)
    return Started(cluster, argv, on=on)


def on_host(cluster, command, env=None, *, on="node-0"):
    return Started(cluster, ["pcmk-restart", "tripleo", *command.split()], on=on, env=env)


def lock(cluster):
    pair = cluster.cib().find(
        f"configuration/crm_config/*[@id='{LOCK}']/*[@id='{LOCK}-pair'][@name='{LOCK}']"
    )
    return None if pair is None else pair.get("value")


def lock_as_the_script_does(cluster, value):
    """Returns cibadmin's exit code."""
    pair = f'<nvpair id="{LOCK}-pair" name="{LOCK}" value="{value}"/>'
    xml = f'<cluster_property_set id="{LOCK}">{pair}</cluster_property_set>'
    create = ("cibadmin", "--create", "--scope", "crm_config", "--xml-text", xml)
    return cluster.run("node-2", *create, check=False).returncode


def unlock(cluster):
    cluster.ask("cibadmin", "--delete", "--xml-text", f'<cluster_property_set id="{LOCK}"/>')


def test_a_minor_update_restarts_only_the_replica_of_its_node(cluster):
    node = primary(cluster, have(cluster, "kv-bundle"))

    run = script(cluster, "restart", KV, {"TRIPLEO_MINOR_UPDATE": "True"}, on=node).ends()

    assert run.starts("kv-bundle") == {node: 1}
    assert sorted(cluster.roles("kv-bundle").values()) == ["Promoted", "Unpromoted", "Unpromoted"]
    assert re.search(r"pcmkrestart\[1\]: kv-bundle on .*restarting", cluster.syslog(node))
    assert not leftovers(cluster)


def test_a_stack_update_called_everywhere_stops_all_then_starts_all_once(cluster):
    have(cluster, "kv-bundle")

    runs = [script(cluster, "restart", KV, {"TRIPLEO_MINOR_UPDATE": ""}, on=node) for node in cluster.nodes]

    assert [run.ends().stdout.partition(":")[0] for run in runs] == ["skipped", "restarted", "skipped"]
    assert sorted(cluster.roles("kv-bundle").values()) == ["Promoted", "Unpromoted", "Unpromoted"]
    assert runs[0].starts("kv-bundle") == EACH_ONCE
    assert runs[0].most_down("kv-bundle") == 3
    assert re.search(r"pcmkrestart\[1\]: .*exit 0, skipped", cluster.syslog("node-0"))
    assert not leftovers(cluster)


def test_a_certificate_renewal_everywhere_takes_turns_with_the_old_script(cluster):
    have(cluster, "kv-bundle")
    assert lock_as_the_script_does(cluster, f"node-9:{int(time.time()) + 600}") == 0
    before = epoch(cluster)

    runs = [script(cluster, "mutex_restart", f"--lock {KV}", STRICT, on=node) for node in cluster.nodes]
    for run in runs:
        cluster.until(lambda run=run: run.has_printed(f"node-9 holds {LOCK}"), 60, "it to wait for the lock")
    assert epoch(cluster) == before
    unlock(cluster)

    stopping = runs[0].reaches("kv-bundle", "stop").node
    holder, _, expiry = lock(cluster).partition(":")
    assert holder == stopping
    assert time.time() < int(expiry) <= time.time() + 90
    assert lock_as_the_script_does(cluster, "node-9:1") == 108
    for run in runs:
        run.ends()
    assert runs[0].starts("kv-bundle") == EACH_ONCE
    assert runs[0].most_down("kv-bundle") == 1
    assert lock(cluster) is None
    assert not leftovers(cluster)


def test_an_expired_lock_is_taken_over_and_ours_outlasts_a_slow_start(cluster):
    node = other_than(cluster, primary(cluster, have(cluster, "kv-bundle")))
    assert lock_as_the_script_does(cluster, f"node-9:{int(time.time()) - 1}") == 0
    cluster.fault("kv-bundle", node, start=40)

    run = on_host(cluster, f"mutex-restart-bundle --lock {KV}", STRICT, on=node)

    run.reaches("kv-bundle", "stop")
    first = lock(cluster)
    assert first.startswith(f"{node}:")
    cluster.until(lambda: (lock(cluster) or "") > first, 60, "a renewal")
    assert run.ends().starts("kv-bundle") == {node: 1}
    assert lock(cluster) is None


def test_an_interrupted_run_keeps_the_lock_while_its_replica_is_down(cluster):
    node = other_than(cluster, primary(cluster, have(cluster, "kv-bundle")))
    cluster.fault("kv-bundle", node, start=10)
    run = on_host(cluster, f"mutex-restart-bundle --lock {KV}", on=node)
    run.reaches("kv-bundle", "start")

    run.process.send_signal(signal.SIGTERM)

    run.ends(143)
    assert lock(cluster).startswith(f"{node}:")
    unlock(cluster)
    cluster.run(node, "pcmk-restart", "recover")


def test_a_lock_that_was_taken_from_us_is_not_removed(cluster):
    node = other_than(cluster, primary(cluster, have(cluster, "kv-bundle")))
    cluster.fault("kv-bundle", node, start=8)
    run = on_host(cluster, f"mutex-restart-bundle --lock {KV}", on=node)
    run.reaches("kv-bundle", "stop")
    theirs = f"node-9:{int(time.time()) + 600}"

    cluster.ask("cibadmin", "--modify", "--xml-text", f'<nvpair id="{LOCK}-pair" value="{theirs}"/>')

    run.ends()
    assert lock(cluster) == theirs
    unlock(cluster)


def test_a_run_that_has_lost_the_lock_restarts_nothing(cluster):
    slow, waiting = sorted(set(cluster.nodes) - {primary(cluster, have(cluster, "kv-bundle"))})
    cluster.fault("kv-bundle", slow, start=25)
    rival = Run(cluster, "restart", "kv-bundle", "--local", on=slow)
    rival.reaches("kv-bundle", "stop")
    run = on_host(cluster, f"mutex-restart-bundle --lock {KV}", STRICT, on=waiting)
    # Until the run has seen the lock to be its own, it would only wait for the new holder.
    assert select.select([run.process.stderr], [], [], 60)[0]
    assert ("waiting" in run.process.stderr.readline(), lock(cluster).split(":")[0]) == (True, waiting)

    cluster.ask("cibadmin", "--modify", "--xml-text", f'<nvpair id="{LOCK}-pair" value="node-9:9999999999"/>')

    assert f"lost {LOCK}" in run.ends(3).stderr
    assert rival.ends().starts("kv-bundle") == {slow: 1}
    unlock(cluster)


def test_a_service_on_some_of_the_nodes_keeps_its_address_in_place(cluster):
    for node in ("node-1", "node-2"):
        set_node(cluster, node, "haproxy-role", "true")
    bundle = proxy_bundle("haproxy-bundle", ["node-1", "node-2"])
    constraints = """
        <rsc_location id="role" rsc="haproxy-bundle" resource-discovery="exclusive">
          <rule id="role-rule" score="0">
            <expression id="role-is" attribute="haproxy-role" operation="eq" value="true"/>
          </rule>
        </rsc_location>
        <rsc_colocation id="with" rsc="vip" with-rsc="haproxy-bundle" score="INFINITY"/>
        <rsc_order id="then" first="vip" then="haproxy-bundle" kind="Optional"/>"""
    cluster.add(replace(bundle, xml=bundle.xml + constraints), cluster.resource("single", "vip"))
    call, env = "haproxy haproxy-bundle haproxy-bundle Started", {**MINOR, **STRICT}
    address, since = cluster.roles("vip"), time.time()

    said = [script(cluster, "restart", call, env, on=node).ends().stdout for node in cluster.nodes]

    assert [each.partition(":")[0] for each in said] == ["skipped", "restarted", "restarted"]
    assert cluster.journal().starts("haproxy-bundle", since) == {"node-1": 1, "node-2": 1}
    assert cluster.roles("vip") == address


def test_a_minor_update_exits_with_0_when_the_replica_fails_and_recovers_it_next_time(cluster):
    have(cluster, "mq-bundle")
    cluster.fault("mq-bundle", "node-0", start="fail")

    assert "failed: " in script(cluster, "restart", MQ, MINOR).ends(0).stderr
    cluster.settle()
    script(cluster, "restart", MQ, {**MINOR, **STRICT}).ends(1)
    cluster.settle()
    cluster.clear_faults()
    run = script(cluster, "restart", MQ, {**MINOR, **STRICT}).ends(0)

    assert run.starts("mq-bundle") == {"node-0": 1}
    assert len(cluster.roles("mq-bundle")) == 3


def test_a_stack_update_exits_with_1_if_the_start_fails_and_cleans_up_if_nothing_runs(cluster):
    have(cluster, "mq-bundle")
    cluster.fault("mq-bundle", exit_after=0)

    script(cluster, "restart", MQ, on="node-1").ends(1)
    cluster.settle(300)
    assert not cluster.roles("mq-bundle")
    cluster.clear_faults()
    run = script(cluster, "restart", MQ, STRICT, on="node-1").ends(0)

    assert "by cleanup" in run.stderr
    assert len(cluster.roles("mq-bundle")) == 3


def test_a_minor_update_clears_failures_here_and_leaves_the_replica_where_it_is(cluster):
    call = "cinder_volume volume volume _ Started"
    (first,) = cluster.roles(have(cluster, "volume"))
    cluster.fault("volume", first, exit_after=0)
    script(cluster, "restart", call, MINOR, on=first).ends()
    cluster.until(lambda: set(cluster.roles("volume")) - {first}, 120, "a failover")
    cluster.settle()
    cluster.clear_faults()
    fail_count = "status//nvpair[@name='fail-count-volume-podman-0#start_0']"
    assert cluster.cib().find(fail_count) is not None

    run = script(cluster, "restart", call, {**MINOR, **STRICT}, on=first).ends()

    cluster.until(lambda: cluster.cib().find(fail_count) is None, 30, "the fail count to go")
    cluster.settle()
    assert run.starts("volume") == {}


def test_the_call_with_two_arguments_restarts_this_replica(cluster):
    have(cluster, "mq-bundle")
    run = script(cluster, "restart", "mq-bundle rabbitmq", {**MINOR, **STRICT}, on="node-2").ends()
    assert run.starts("mq-bundle") == {"node-2": 1}


def test_a_stack_update_can_roll(cluster):
    have(cluster, "mq-bundle")
    run = script(cluster, "restart", MQ, {"PCMK_RESTART_STACK_STRATEGY": "rolling"}, on="node-1").ends()
    assert run.starts("mq-bundle") == EACH_ONCE
    assert run.most_down("mq-bundle") == 1


def test_waiting_ends_with_the_role_or_the_timeout_or_a_failure_and_always_with_0(cluster):
    have(cluster, "db-bundle")
    wait = "wait-bundle db db-bundle Master _ node-1"
    cluster.fault("db-bundle", "node-1", promote=25)
    update = on_host(cluster, "restart-bundle mysql db db-bundle Master", MINOR, on="node-1")
    update.reaches("db-bundle", "promote")

    patient = script(cluster, "wait", "db db-bundle Master _ node-1")
    hasty, strict = (
        on_host(cluster, f"{wait} 1"),
        on_host(cluster, wait, {**STRICT, "PCMK_RESTART_TIMEOUT": "1"}),
    )

    assert "timeout: " in hasty.ends(0).stderr
    strict.ends(4)
    assert patient.ends(0).stdout.startswith("ready")
    assert patient.ended > update.reaches("db-bundle", "promote", "end").time
    update.ends()

    cluster.fault("db-bundle", "node-1", promote="fail")
    on_host(cluster, "restart-bundle mysql db db-bundle Master", MINOR, on="node-1").ends(0)
    assert "failed: " in on_host(cluster, wait).ends(0, deadline=60).stderr
    cluster.clear_faults()
    on_host(cluster, "restart-bundle mysql db db-bundle Master", {**MINOR, **STRICT}, on="node-1").ends(0)


def test_galera_comes_back_from_a_minor_update_and_from_a_stack_update(cluster):
    have(cluster, "galera-bundle")
    for env, restarted in ((MINOR, {"node-1"}), ({}, set(cluster.nodes))):
        find = ("podman", "ps", "--quiet", "--filter", "name=galera-bundle")
        before = {node: cluster.run(node, *find).stdout for node in cluster.nodes}

        call = "mysql galera galera-bundle Master"
        script(cluster, "restart", call, {**env, **STRICT}, on="node-1").ends(deadline=600)

        assert cluster.roles("galera-bundle") == dict.fromkeys(cluster.nodes, "Promoted")
        assert {
            node for node in cluster.nodes if cluster.run(node, *find).stdout != before[node]
        } == restarted
    cluster.remove("galera-bundle")


def test_a_certificate_renewal_succeeds_without_a_cluster_but_not_without_a_way_to_it(cluster):
    # Pacemaker 2.0.5 can loop for ever when a node with a promoted replica of a bundle leaves.
    cluster.remove(*filter(cluster.roles, ("kv-bundle", "db-bundle")))
    cut_off = script(cluster, "mutex_restart", f"--lock {KV}", on="node-2", shared=["--net=none"]).ends(1)
    assert "--net=host" in cut_off.stderr

    cluster.stop_node("node-2")
    try:
        for run in (
            script(cluster, "mutex_restart", f"--lock {KV}", STRICT, on="node-2"),
            on_host(cluster, f"mutex-restart-bundle --lock {KV}", STRICT, on="node-2"),
        ):
            assert "No cluster runs" in run.ends(0).stdout
        assert "not running" in script(cluster, "restart", KV, MINOR, on="node-2").ends(0).stderr
    finally:
        cluster.start_node("node-2")
