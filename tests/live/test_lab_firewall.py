"""The firewall between nodes, on both kinds of node."""

import subprocess
import sys

import pytest

from lab import until

PORT = 8123
KNOCK = """
import errno, socket, sys
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 1)
    print("open")
except socket.timeout:
    print("dropped")
except OSError as error:
    print(errno.errorcode[error.errno])
"""


def knock(cluster, source, port=PORT):
    """What a node, or with None a client outside them, gets from a port of node-0."""
    argv = ("-c", KNOCK, cluster.address("node-0"), str(port))
    if source:
        return cluster.run(source, "python3", *argv).stdout.strip()
    outside = cluster.rack.on_network(sys.executable, *argv)
    return subprocess.check_output(outside, text=True, timeout=30).strip()


@pytest.mark.parametrize("kind", ["cluster", "systemd_cluster"])
def test_the_firewall_stops_only_other_nodes(request, kind):
    cluster = request.getfixturevalue(kind)
    cluster.run("node-0", "sh", "-c", f"setsid --fork python3 -m http.server {PORT} >/dev/null 2>&1")
    until(lambda: knock(cluster, "node-1") == "open", 20)

    cluster.firewall([PORT])
    assert knock(cluster, "node-1") == "dropped"
    assert knock(cluster, "node-1", PORT + 1) == "ECONNREFUSED"
    assert knock(cluster, "node-0") == "open"
    assert knock(cluster, None) == "open"

    cluster.firewall([])
    assert knock(cluster, "node-1") == "open"

    cluster.firewall([PORT], reject=True)
    assert knock(cluster, "node-1") == "EHOSTUNREACH"

    if cluster.systemd:
        cluster.reboot_node("node-1")
    else:
        cluster.kill_node("node-1")
        cluster.boot_node("node-1", wait=False)
    assert knock(cluster, "node-1") == "EHOSTUNREACH"

    cluster.reset()
    assert knock(cluster, "node-1") == "ECONNREFUSED"
