"""Nothing of a dead run keeps a service from failing over, and nobody has to type `recover` for that."""

import hashlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import Cluster
from lab.clients import GaleraClient
from lab.cluster import resources, services
from tests.live.support import (
    EACH_ONCE,
    Run,
    apply,
    epoch,
    leftovers,
    manifest,
    other_than,
    ours,
    primary,
    set_meta,
    status,
    sticky,
)
from tests.live.test_definition import outdated

MOUNT = ("--mount", "/etc/ssl:/etc/tls:ro", "--min-healthy", "0")
LONGEST_DELAY = 20  # seconds that an edit may add to a failover
NOTICED_AFTER = 13  # seconds that the lab's Corosync takes to notice a lost node


def place_as_tripleo_does(cluster, name):
    for node in cluster.nodes:
        cluster.ask("crm_attribute", "--node", node, "--name", "role", "--update", "true")
    test = '<expression id="role" attribute="role" operation="eq" value="true"/>'
    rule = f'<rule id="role-rule" score="0">{test}</rule>'
    cluster.create(
        f'<rsc_location id="placed" rsc="{name}" resource-discovery="exclusive">{rule}</rsc_location>'
    )
    cluster.settle()


def with_address_on_primary(cluster):
    sticky(cluster)
    cluster.add("kv-bundle", "single")
    with_primary = 'with-rsc="kv-bundle" with-rsc-role="Promoted"'
    cluster.create(f'<rsc_colocation id="vip" rsc="single" {with_primary} score="INFINITY"/>')
    cluster.settle()


def frozen_at_its_new_definition(cluster, node, when):
    """An update of kv-bundle that stands still `before` or `after` it writes the definition."""
    wait = '[ "$1" = --patch ] && touch /tmp/frozen && while [ ! -e /tmp/go ]; do sleep 0.2; done'
    write = '/usr/sbin/cibadmin "$@" || exit'  # a patch is refused, and made anew, if the status has changed
    tool = cluster.path(node, "/usr/local/sbin/cibadmin")
    tool.write_text(
        "\n".join(("#!/bin/sh", *((wait, write) if when == "before" else (write, wait)), "exit 0"))
    )
    tool.chmod(0o755)
    run = Run(cluster, "update", "kv-bundle", *MOUNT, on=node)
    cluster.until(cluster.path(node, "/tmp/frozen").exists, 90, "the write of the definition")
    return run


def await_managed(cluster, name, on="node-0"):
    cluster.until(lambda: "unmanaged" not in cluster.describe(), 45, "the hold to expire")
    cluster.settle()
    assert not status(cluster, name, on)["held"]


@pytest.mark.parametrize("placement", ["anywhere", "exclusive"])
def test_primary_and_address_fail_over_when_their_node_loses_power_under_the_hold(cluster, placement):
    with_address_on_primary(cluster)
    if placement == "exclusive":
        place_as_tripleo_does(cluster, "kv-bundle")
    cluster.enable_fencing()
    lost = primary(cluster, "kv-bundle")
    survivors = set(cluster.nodes) - {lost}
    run = frozen_at_its_new_definition(cluster, lost, "after")

    cluster.kill_node(lost)
    lost_at = time.time()

    promote = run.reaches("kv-bundle", "promote")
    address = run.reaches("single", "start")
    run.kill()
    print("failed over after", max(promote.time, address.time) - lost_at)
    assert max(promote.time, address.time) - lost_at < NOTICED_AFTER + LONGEST_DELAY
    here = min(survivors)
    await_managed(cluster, "kv-bundle", here)
    assert not cluster.journal().select("kv-bundle", "stop", since=run.began)
    replicas = status(cluster, "kv-bundle", here)["replicas"]
    assert {replica["node"] for replica in replicas if replica["outdated"]} == survivors


@pytest.mark.parametrize(("when", "is_killed"), [("before", False), ("after", True)])
def test_a_node_that_shuts_down_under_the_hold_takes_its_primary_down_and_is_not_fenced(
    cluster, when, is_killed
):
    with_address_on_primary(cluster)
    cluster.enable_fencing()
    if cluster.release == "bullseye":
        # At any such shutdown, Pacemaker 2.0.5 sends the monitor's cancellation to the wrong node, and loops.
        cluster.ask("cibadmin", "--delete-all", "--force", "--xpath", "//bundle//op[@name='monitor']")
        cluster.settle()
    leaving = primary(cluster, "kv-bundle")
    run = frozen_at_its_new_definition(cluster, here := other_than(cluster, leaving), when)

    with ThreadPoolExecutor() as pool:
        shutdown = pool.submit(cluster.stop_node, leaving, 120)
        asked = ("cibadmin", "--query", "--xpath", "//status//nvpair[@name='shutdown' and @value!='0']")
        cluster.until(lambda: shutdown.done() or not cluster.run(here, *asked, check=False).returncode)
        run.kill() if is_killed else cluster.path(here, "/tmp/go").touch()
        shutdown.result()

    assert not cluster.run(leaving, "podman", "ps", "--quiet").stdout
    if not is_killed:
        assert run.ends(3).verdict == ("refused", "would-exceed-unavailable")
    promote = run.reaches("kv-bundle", "promote")
    cluster.settle()
    stops = cluster.journal().select("kv-bundle", "stop", phase="end", since=run.began)
    assert [(stop.node, stop.time < promote.time) for stop in stops] == [(leaving, True)]
    assert not cluster.journal().select(action="power-off")


def test_a_change_waits_while_another_hold_unmanages_everything(cluster):
    cluster.add("kv-bundle", "proxy-bundle")
    place_as_tripleo_does(cluster, "kv-bundle")
    holder = frozen_at_its_new_definition(cluster, "node-0", "before")

    rival = Run(cluster, "update", "proxy-bundle", *MOUNT, on="node-1")
    time.sleep(5)
    cluster.path("node-0", "/tmp/go").touch()

    for run, name in ((holder, "kv-bundle"), (rival, "proxy-bundle")):
        run.ends(deadline=300)
        assert (run.starts(name), run.most_down(name)) == (EACH_ONCE, 1)


def holders(cluster, address):
    return [node for node in cluster.nodes if address in cluster.run(node, "ip", "-o", "address").stdout]


def test_a_refresh_of_everything_starts_nothing_twice_while_all_probes_are_off(cluster):
    sticky(cluster)
    cluster.add("kv-bundle", "store-clone", "single", "mq-bundle")
    cluster.create(services.address("ip", "192.0.2.210", 1000))
    set_meta(cluster, "single", "is-managed", "true")
    for name in ("ip", "single"):
        cluster.ask("crm_resource", "--resource", name, "--move", "--node", "node-2")
        cluster.until(lambda name=name: "node-2" in cluster.roles(name), 30, "the move")
        cluster.ask("crm_resource", "--resource", name, "--clear")
    place_as_tripleo_does(cluster, "kv-bundle")
    cluster.enable_fencing()
    run = frozen_at_its_new_definition(cluster, "node-0", "before")

    cluster.run("node-1", "crm_resource", "--refresh")
    time.sleep(4)

    assert holders(cluster, "192.0.2.210") == ["node-2"]
    cluster.path("node-0", "/tmp/go").touch()
    assert run.ends(deadline=90).starts("kv-bundle") == EACH_ONCE
    assert [run.starts(name) for name in ("store-clone", "single", "mq-bundle")] == [{}, {}, {}]
    assert leftovers(cluster) == []


def test_another_run_waits_while_all_probes_are_off(cluster):
    cluster.add("kv-bundle", "web-clone")
    place_as_tripleo_does(cluster, "kv-bundle")
    run = frozen_at_its_new_definition(cluster, "node-0", "before")
    other = Run(cluster, "restart", "web-clone", "--min-healthy", "0", on="node-1")
    cluster.until(lambda: other.has_printed("waiting"), 8, "the other run to wait")

    cluster.path("node-0", "/tmp/go").touch()

    run.ends()
    assert (run.starts("kv-bundle"), other.ends().starts("web-clone")) == (EACH_ONCE, EACH_ONCE)


@pytest.mark.parametrize("how", ["stop_node", "kill_node"])
def test_the_hold_is_lifted_when_a_remote_host_goes(cluster, how):
    remote = cluster.add_remote()
    cluster.add(resources.kv_bundle("kv-bundle", [*cluster.nodes, remote]))
    cluster.enable_fencing()
    run = Run(cluster, "update", "kv-bundle", *MOUNT, "--max-unavailable", "2")
    cluster.until(lambda: any(".probes" in name for name in ours(cluster, "hold")), 90, "the hold")

    with ThreadPoolExecutor() as pool:
        going = pool.submit(getattr(cluster, how), remote)
        # Pacemaker probes nothing while it tries to connect again, which it gives up after 60 s.
        cluster.until(lambda: not ours(cluster, "hold"), 100, "the end of the hold")
        going.result()

    run.kill()
    cluster.until(lambda: "Promoted" in cluster.roles("kv-bundle").values(), 90, "a primary")
    assert run.most_down("kv-bundle") <= 2


def test_the_cib_is_valid_when_an_earlier_configuration_is_restored_under_a_killed_hold(cluster):
    cluster.add("kv-bundle")
    cluster.enable_fencing()
    earlier = cluster.ask("cibadmin", "--query", "--scope", "configuration")
    frozen_at_its_new_definition(cluster, "node-0", "before").kill()

    cluster.ask("cibadmin", "--replace", "--scope", "configuration", "--xml-pipe", input=earlier)

    verified = cluster.run("node-1", "crm_verify", "--live-check", "-V", check=False)
    assert "pcmk-restart" not in verified.stderr + verified.stdout
    assert "not valid" not in verified.stderr + verified.stdout
    cluster.until(lambda: len(cluster.roles("kv-bundle")) == 3, 60, "the probes")
    Run(cluster, "recover", on="node-1").ends()
    assert leftovers(cluster) == []


def test_a_new_dc_and_a_container_that_dies_under_the_hold_restart_no_other_replica(cluster):
    sticky(cluster)
    cluster.add("kv-bundle")
    here = other_than(cluster, dc := cluster.dc())
    run = frozen_at_its_new_definition(cluster, here, "before")

    cluster.run(dc, "sh", "-c", "podman kill $(podman ps --quiet)")
    cluster.run(dc, "sh", "-c", "kill -9 $(pidof pacemaker-controld)")  # pacemakerd starts it again
    cluster.until(
        lambda: dc not in cluster.describe().partition("Current DC")[2].split()[:2], 30, "an election"
    )
    cluster.path(here, "/tmp/go").touch()

    run.ends(0, 1, 3)
    cluster.wait_serving("kv-bundle")
    Run(cluster, "update", "kv-bundle", *MOUNT, on=here).ends()
    starts = run.starts("kv-bundle")
    assert ({starts[node] for node in cluster.nodes if node != dc}, outdated(cluster, "kv-bundle")) == (
        {1},
        set(),
    )


def test_an_init_command_dies_with_its_run_and_what_it_changed_restarts_nothing(cluster):
    with_address_on_primary(cluster)
    cluster.enable_fencing()
    command = (
        "pcs resource update kv edition=2; pcs resource bundle update kv-bundle storage-map add "
        "source-dir=/etc/ssl target-dir=/etc/tls; touch /tmp/changed; "
        "while :; do date >/tmp/alive; sleep 1; done"
    )
    manifest(cluster, {"name": "kv", "resource": "kv-bundle", "init": {"command": command, "roll": True}})
    run = apply(cluster)
    cluster.until(cluster.path("node-0", "/tmp/changed").exists, 90, "the change")

    run.process.send_signal(signal.SIGHUP)
    run.process.communicate(timeout=30)
    ended = time.time()

    await_managed(cluster, "kv-bundle")
    assert cluster.path("node-0", "/tmp/alive").stat().st_mtime < ended
    assert (run.starts("kv-bundle"), run.starts("single")) == ({}, {})
    assert outdated(cluster, "kv-bundle") == set(cluster.nodes)

    cluster.run("node-1", "pcs", "resource", "unmanage", "single")  # not into the set that has expired
    assert status(cluster, "single")["state"] == "unmanaged"
    cluster.run("node-1", "pcs", "resource", "manage", "single")
    Run(cluster, "restart", "kv-bundle", "--outdated", "--min-healthy", "0").ends()
    assert (run.starts("kv-bundle"), run.most_down("kv-bundle"), leftovers(cluster)) == (EACH_ONCE, 1, [])


def test_a_banned_standby_takes_over_soon_after_the_primary_dies_with_the_run(release):
    with Cluster(f"pair-{os.getpid()}", release, nodes=2) as cluster:
        cluster.add("store-clone")
        cluster.enable_fencing()
        lost = primary(cluster, "store-clone")
        standby = other_than(cluster, lost)
        cluster.fault("store-clone", standby, stop=2)
        run = Run(cluster, "restart", "store-clone", on=lost)
        run.reaches("store-clone", "stop", node=standby)

        cluster.kill_node(lost)
        lost_at = time.time()

        delay = run.reaches("store-clone", "promote", node=standby).time - lost_at
        run.kill()
        print("promoted after", delay)
        assert delay < NOTICED_AFTER + LONGEST_DELAY


def test_what_the_operator_sets_after_an_interrupted_update_reaches_every_replica(cluster):
    cluster.add("web-clone")
    cluster.run("node-0", "pcs", "resource", "update", "web", "edition=1")
    cluster.settle()
    cluster.fault("web-clone", "node-0", start=3)
    run = Run(cluster, "update", "web-clone", "edition=2")
    run.reaches("web-clone", "start")
    run.process.send_signal(signal.SIGINT)
    run.ends(130)

    cluster.run("node-1", "pcs", "resource", "update", "web", "edition=3")
    cluster.settle()
    restarted_at = time.time()
    cluster.run("node-1", "pcs", "resource", "restart", "web-clone")

    starts = cluster.journal().select("web-clone", "start", phase="begin", since=restarted_at)
    assert [start.edition for start in starts] == ["3"] * 3
    assert not outdated(cluster, "web-clone")


def test_a_service_with_its_own_is_managed_is_held_inside_its_bundle(cluster):
    cluster.add("kv-bundle")
    set_meta(cluster, "kv", "is-managed", "true")
    cluster.settle()

    run = Run(cluster, "update", "kv-bundle", *MOUNT).ends()

    assert (run.starts("kv-bundle"), run.most_down("kv-bundle"), leftovers(cluster)) == (EACH_ONCE, 1, [])


def test_a_rotated_secret_is_neither_shown_nor_kept_and_that_of_cibsecret_is_not_overwritten(cluster):
    cluster.add("web-clone")
    cluster.enable_fencing()
    old, new = "edition=db://app:0ld-word@host", "edition=db://app:n3w-word@host"
    cluster.run("node-0", "pcs", "resource", "update", "web", old)
    cluster.settle()

    run = Run(cluster, "update", "web-clone", new).ends()

    assert (run.starts("web-clone"), "-word" in run.stdout + run.stderr) == (EACH_ONCE, False)
    assert "0ld-word" not in cluster.ask("cibadmin", "--query")
    assert Run(cluster, "update", "web-clone", "--rollback").ends(3).verdict == ("refused", "needs-secret")

    for node in cluster.nodes:  # what cibsecret would copy there, if the nodes had SSH
        (folder := cluster.path(node, "/var/lib/pacemaker/lrm/secrets/web")).mkdir(parents=True)
        (folder / "edition").write_text("3\n")
        (folder / "edition.sign").write_text(hashlib.md5(b"3").hexdigest())
    cluster.run("node-0", "pcs", "resource", "update", "web", "edition=lrm://")
    cluster.settle()
    before = epoch(cluster)

    refused = Run(cluster, "update", "web-clone", new).ends(3)

    assert ("cibsecret set web edition" in refused.result["message"], epoch(cluster)) == (True, before)


def test_galera_that_is_placed_as_tripleo_places_it_gets_a_mount_under_its_client(cluster):
    cluster.add("galera-bundle")
    place_as_tripleo_does(cluster, "galera-bundle")
    cluster.enable_fencing()

    with GaleraClient(cluster) as client:
        Run(cluster, "update", "galera-bundle", "--mount", "/etc/ssl:/etc/tls:ro").ends(deadline=600)

    report = client.report
    print("longest gap", report.longest_gap)
    assert {node: len(down) for node, down in report.down.items()} == EACH_ONCE
    assert (report.longest_gap <= 3, report.most_down, report.all_serving_at_end) == (True, 1, True)
    for replica in status(cluster, "galera-bundle")["replicas"]:
        cluster.run(replica["node"], "podman", "exec", replica["container"], "test", "-d", "/etc/tls")
    assert not leftovers(cluster)
