"""Clusters as people have them: the stock redis agent, a DRBD layout, Pacemaker Remote, and fencing."""

import contextlib
import re
import socket
import threading
import time

from lab.clients.network import join_network
from lab.cluster.config import PACEMAKER_LOG
from lab.cluster.services import REDIS_LOGIN, REDIS_PASSWORD
from lab.host import CHECKOUT
from tests.live.support import (
    EACH_ONCE,
    Run,
    configuration,
    epoch,
    leftovers,
    ours,
    primary,
    set_meta,
    sticky,
)


def redis(cluster, node, command):
    with socket.create_connection((cluster.address(node), 6379), timeout=2) as connection:
        connection.sendall(f"AUTH {REDIS_PASSWORD}\r\n".encode())
        connection.recv(4096)
        connection.sendall(f"{command}\r\n".encode())
        return connection.recv(4096).decode()


class Writer(threading.Thread):
    """Adds a number to a set twenty times a second, and changes node only when it is refused."""

    def __init__(self, cluster):
        super().__init__(daemon=True)
        self.cluster, self.acknowledged, self.stop = cluster, [], threading.Event()

    def run(self):
        join_network(self.cluster)
        number, nodes = 0, list(self.cluster.nodes)
        while not self.stop.wait(0.05):
            number += 1
            for node in nodes:
                with contextlib.suppress(OSError):
                    if redis(self.cluster, node, f"SADD numbers {number}") == ":1\r\n":
                        self.acknowledged.append((time.time(), node, number))
                        nodes = sorted(nodes, key=node.__ne__)
                        break


def test_redis_switches_over_once_and_keeps_what_it_acknowledged(cluster):
    cluster.add("redis-bundle")
    old = primary(cluster, "redis-bundle")

    def run_ids():
        answers = (
            cluster.run(node, "redis-cli", "info", "server", env=REDIS_LOGIN).stdout for node in cluster.nodes
        )
        return {re.search(r"run_id:(\w+)", each)[1] for each in answers}

    before, writer = run_ids(), Writer(cluster)
    writer.start()
    try:
        cluster.until(lambda: writer.acknowledged, 30, "a first write")
        run = Run(cluster, "restart", "redis-bundle").ends(deadline=400)
        cluster.until(lambda: writer.acknowledged[-1][0] > run.ended, 5, "a write after the run")
    finally:
        writer.stop.set()
        writer.join(30)

    new, writes = primary(cluster, "redis-bundle"), writer.acknowledged
    assert run.nodes[-1] == old != new
    assert len(run_ids() - before) == 3
    assert [node for (_, node, _), (_, then, _) in zip(writes, writes[1:]) if node != then] == [old]
    kept = set(map(int, cluster.run(new, "redis-cli", "smembers", "numbers", env=REDIS_LOGIN).stdout.split()))
    lost = [when for when, _, number in writes if number not in kept]
    gap = max(later[0] - earlier[0] for earlier, later in zip(writes, writes[1:]))
    print(f"{len(writes)} writes, {len(lost)} lost, longest gap {gap:.1f} s")
    # Replication is asynchronous, so the old primary's very last writes may not have reached its heir.
    assert all(when > max(w for w, node, _ in writes if node == old) - 0.5 for when in lost)


def test_a_group_on_a_notifying_primary_moves_once_with_it(cluster):
    sticky(cluster)
    cluster.add("store-clone", "app-group")
    set_meta(cluster, "store-clone", "notify", "true")
    cluster.create(
        '<rsc_colocation id="on" rsc="app-group" with-rsc="store-clone" with-rsc-role="Promoted"'
        ' score="INFINITY"/>'
        '<rsc_order id="after" first="store-clone" first-action="promote" then="app-group"'
        ' then-action="start"/>'
    )
    cluster.settle()
    old = primary(cluster, "store-clone")

    run = Run(cluster, "restart", "store-clone").ends()

    new = primary(cluster, "store-clone")
    assert cluster.journal().serving("app-server") == {new} != {old}
    cluster.settle()
    assert (run.starts("store-clone"), run.most_down("store-clone")) == (EACH_ONCE, 1)
    assert run.starts("app-server") == {new: 1}
    assert [each["resource"] for step in run.result["steps"] for each in step["collateral"]] == ["app-group"]
    assert not leftovers(cluster)


def test_replicas_on_a_remote_node_roll_too_and_from_there(cluster):
    sticky(cluster)
    remote = cluster.add_remote()
    cluster.add("web-clone")
    cluster.create(cluster.resource("proxy-bundle").xml.replace('replicas="3"', 'replicas="4"'))
    cluster.until(lambda: all(len(cluster.roles(n)) == 4 for n in ("web-clone", "proxy-bundle")), 120, "four")
    cluster.settle()
    assert not cluster.path(remote, "/etc/corosync/corosync.conf").exists()

    run = Run(cluster, "restart", "web-clone", "proxy-bundle", "--min-healthy", "0").ends()

    for name in ("web-clone", "proxy-bundle"):
        assert run.starts(name) == {**EACH_ONCE, remote: 1}
        assert run.most_down(name) == 1

    local = Run(cluster, "restart", "proxy-bundle", "--local", "--min-healthy", "1", on=remote).ends()

    assert local.starts("proxy-bundle") == {remote: 1}
    assert not leftovers(cluster)


def test_with_fencing_a_roll_fences_nobody_and_a_failed_stop_ends_it(cluster):
    cluster.add("kv-bundle", "web-clone")
    cluster.enable_fencing()
    cluster.create('<rsc_location id="aside" rsc="fence" node="node-2" score="INFINITY"/>')
    cluster.settle()

    run = Run(cluster, "restart", "kv-bundle", "web-clone").ends()

    assert run.starts("kv-bundle") == run.starts("web-clone") == EACH_ONCE
    assert not cluster.journal().select(action="power-off")

    cluster.fault("web-clone", "node-1", stop="fail")
    failed = Run(cluster, "restart", "web-clone").ends(1, 3)

    assert "node-1" in failed.result["message"]
    cluster.until(lambda: cluster.journal().select(action="power-off", node="node-1"), 90, "fencing")
    assert failed.starts("web-clone") == {"node-0": 1}


def test_pcs_works_beside_our_lease_and_renewing_it_starts_no_election(cluster):
    cluster.add("web-clone")
    log = cluster.path(cluster.dc(), PACEMAKER_LOG)
    elections = log.read_text().count("-> S_INTEGRATION")
    run = Run(cluster, "restart", "web-clone", "--local", "--min-healthy", "25")
    run.reaches("web-clone", "start")

    seen = epoch(cluster)
    cluster.until(lambda: epoch(cluster) > seen + 2, 30, "renewals")

    assert log.read_text().count("-> S_INTEGRATION") == elections > 0
    assert "web-clone" in cluster.run("node-1", "pcs", "resource", "config").stdout
    cluster.run("node-1", "pcs", "resource", "meta", "web-clone", "note=1")
    run.ends()


def test_the_manuals_recipe_removes_everything_one_replica_at_a_time(cluster):
    cluster.add("db-bundle")
    before = configuration(cluster)
    Run(cluster, "restart", "db-bundle").ends()
    Run(cluster, "restart", "db-bundle", "--config-hash", "x").ends()
    page = (CHECKOUT / "docs" / "how-it-works.md").read_text()
    recipe = "".join(re.findall("```sh(.*?)```", page.partition("## Removing it for good")[2], re.DOTALL))
    since = time.time()

    cluster.run("node-0", "sh", "-ec", recipe, env={"bundle": "db-bundle"}, timeout=240)

    assert not ours(cluster)
    assert configuration(cluster) == before
    assert cluster.journal().starts("db-bundle", since) == EACH_ONCE
    assert cluster.journal().most_down("db-bundle", since) == 1
