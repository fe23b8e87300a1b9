"""The example that takes each Galera member out of HAProxy, installed as its comment says."""

import contextlib
import csv
import itertools
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab.cluster.services import HAPROXY_ADDRESS, HAPROXY_CONFIG
from tests.live.support import Run, other_than

EXAMPLES = Path(__file__).parents[2] / "examples"
CHANGE = "additional_parameters=--open-files-limit=4096"
# Each row brings its id. Galera's own collide when a member joins or leaves, and that aborts a transaction.
TRANSACTION = "begin; insert into lab.writes values ({}, 'slow'); do sleep(3); commit"
SHOW_STAT = (
    "import socket; s = socket.create_connection(('localhost', 9999), 5); "
    "s.sendall(b'show stat\\n'); print(s.makefile().read())"
)


def put_galera_behind_haproxy(cluster):
    servers = "".join(f"    server {node} {node}:3306 check\n" for node in cluster.nodes)
    for node in cluster.nodes:
        config = cluster.path(node, HAPROXY_CONFIG)
        config.write_text(
            config.read_text().replace("global\n", "global\n    stats socket ipv4@*:9999 level admin\n")
            + "frontend database\n    bind *:3307\n    timeout client 60s\n    default_backend galera\n"
            + "backend galera\n    balance leastconn\n    timeout connect 3s\n    timeout server 60s\n"
            + "    option redispatch\n    option mysql-check user client post-41\n"
            + servers
        )
        shutil.copy(EXAMPLES / "haproxy-backend", cluster.path(node, "/usr/local/bin"))
        cluster.path(node, "/etc/pcmk-restart").mkdir(mode=0o755)
        manifest = cluster.path(node, "/etc/pcmk-restart/services.yaml")
        manifest.write_text((EXAMPLES / "galera-behind-haproxy.yaml").read_text())
        manifest.chmod(0o644)
        Run(cluster, "reload", "haproxy-bundle", "--signal", "USR2", "--min-healthy", "0", on=node).ends()


def states(cluster, proxy):
    """What the proxy on this node makes of each member."""
    rows = csv.DictReader(cluster.run(proxy, "python3", "-c", SHOW_STAT).stdout.splitlines())
    return {row["svname"]: row["status"] for row in rows if row["svname"] in cluster.nodes}


@contextlib.contextmanager
def slow_transactions(cluster, node):
    """Keeps three transactions open through the address. Yields the list of how each has ended."""
    argv = ("mariadb", "--skip-ssl", "--host", HAPROXY_ADDRESS, "--port", "3307", "--user", "client", "-e")
    ids = itertools.count(time.time_ns())
    over = threading.Event()
    ends = []

    def transact():
        while not over.is_set():
            done = cluster.run(node, *argv, TRANSACTION.format(next(ids)), check=False)
            ends.append(done.stderr if done.returncode else "committed")
            over.wait(1 if done.returncode else 0)

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(transact) for _ in range(3)]
        try:
            yield ends
        finally:
            over.set()
    for client in clients:
        client.result()
    print(len(ends), "transactions,", ends.count("committed"), "committed")


def test_no_transaction_is_killed_by_restart_update_or_drain_with_no_option(cluster):
    cluster.add("galera-bundle", "haproxy-bundle")
    put_galera_behind_haproxy(cluster)
    (proxy,) = cluster.roles("vip")
    drained = other_than(cluster, proxy)  # moving the address would reset the connections to it
    all_up = dict.fromkeys(cluster.nodes, "UP")
    cluster.until(lambda: states(cluster, proxy) == all_up, 30, "HAProxy to see every member")

    with slow_transactions(cluster, proxy) as ends:
        restart = Run(cluster, "restart", "galera-bundle-1").ends()
        update = Run(cluster, "update", "galera-bundle", CHANGE).ends(deadline=400)
        Run(cluster, "drain", drained).ends()
        while_away = states(cluster, proxy)
        Run(cluster, "undrain", drained).ends()

    assert set(ends) == {"committed"}
    assert (len(restart.nodes), sorted(update.nodes)) == (1, cluster.nodes)
    assert [node for node, state in while_away.items() if state != "UP"] == [drained]
    cluster.until(lambda: states(cluster, proxy) == all_up, 30, "every member to be back in HAProxy")

    # It is the hooks that have saved them.
    with slow_transactions(cluster, proxy) as ends:
        cluster.run(proxy, "pcmk-restart", "--manifest", "/dev/null", "drain", drained)
    assert set(ends) != {"committed"}
