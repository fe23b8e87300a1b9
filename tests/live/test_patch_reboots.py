"""The playbook `patch` with its own reboot tasks, on a pair with a quorum device and a Remote node.

A node's `shutdown` leaves a file, which the test answers by cutting the power and booting the node with
nothing started. So only the playbook can bring its cluster services back.
"""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

from lab import Cluster
from lab.clients import HttpClient
from lab.cluster.config import Voting
from lab.cluster.node import Node
from lab.host import CHECKOUT
from tests.ansible_support import Ansible
from tests.live import support

# Ansible refuses to reboot a host whose connection is local.
CONNECTION = """
import sys
sys.path.insert(0, {checkout!r})
import subprocess
from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.connection import ConnectionBase
from lab import Cluster
from lab.host import LabError

class Connection(ConnectionBase):
    transport, has_pipelining = "lab", True

    def _connect(self):
        return self

    def exec_command(self, cmd, in_data=None, sudoable=True):
        name, host = self._play_context.remote_addr.split("/")
        node = Cluster.attach(name)._node(host)
        try:
            if (node.lab / "rebooting").exists():
                raise LabError("it is rebooting")
            argv = node.command("sh", "-c", cmd)
        except LabError as error:
            raise AnsibleConnectionFailure(str(error)) from None
        done = subprocess.run(argv, input=in_data or b"", capture_output=True, timeout=300)
        return done.returncode, done.stdout, done.stderr

    def put_file(self, in_path, out_path):
        with open(in_path, "rb") as file:
            self.exec_command(f"cat >{{out_path}}", file.read())

    def fetch_file(self, in_path, out_path):
        with open(out_path, "wb") as file:
            file.write(self.exec_command(f"cat {{in_path}}")[1])

    def close(self):
        pass
"""
VARIABLES = json.dumps(
    {
        "ansible_connection": "lab",
        "pacemaker_node": "{{ inventory_hostname | basename }}",
        "patch_canary_seconds": 3,
    }
)
# Debian's own script is in a package that conflicts with pacemaker.
REMOTE_SERVICE = """#!/bin/sh
case $1 in
start) setsid --fork pacemaker-remoted </dev/null >/dev/null 2>&1;;
status) pidof pacemaker-remoted || exit 3;;
esac
"""


def install(cluster, node, path, script):
    cluster.path(node, path).write_text(script)
    cluster.path(node, path).chmod(0o755)


def inventory(ansible, *clusters):
    """Installs the connection. Each cluster comes with its hosts, in the order of their listing."""
    (ansible.home / "connections").mkdir()
    (ansible.home / "connections/lab.py").write_text(CONNECTION.format(checkout=str(CHECKOUT)))
    with (ansible.home / "ansible.cfg").open("a") as settings:
        print("connection_plugins=connections", file=settings)
    return {f"{cluster.name}/{host}": "/usr/bin/python3" for cluster, hosts in clusters for host in hosts}


def reboot(node):
    node.stop_cluster(120)
    node.power_off()
    node.power_on()
    # Nodes share a kernel, and Ansible tells a reboot by this id.
    node.path("/run/boot_id").write_text(f"{uuid.uuid4()}\n")
    node.run("mount", "--bind", "/run/boot_id", "/proc/sys/kernel/random/boot_id")
    (node.lab / "rebooting").unlink()


def test_each_node_gets_back_the_services_that_it_needs(tmp_path):
    ansible = Ansible(tmp_path)
    with Cluster(f"patch-{os.getpid()}", nodes=2) as cluster:
        cluster.set_voting(Voting(device=True))
        hosts = [*cluster.nodes, cluster.add_remote()]
        cluster.add("single")
        for host in hosts:
            install(cluster, host, "/usr/sbin/shutdown", "#!/bin/sh\ntouch /var/lib/lab/rebooting\n")
        install(cluster, hosts[-1], "/etc/init.d/pacemaker_remote", REMOTE_SERVICE)
        listed = inventory(ansible, (cluster, hosts))

        with ThreadPoolExecutor() as pool:
            play = pool.submit(ansible.play, listed, "pcmk_restart.cluster.patch", "-e", VARIABLES)
            nodes = [Node(cluster.rack, cluster.release, host) for host in hosts]

            def due():
                return [node for node in nodes if (node.lab / "rebooting").exists()]

            for _ in nodes:
                cluster.until(lambda: due() or play.done(), 240, "a reboot")
                assert not play.done(), play.result()
                reboot(due()[0])
            ran = play.result(240)

        assert (set(ran["Bring this node back"]), cluster.status().online) == (set(listed), set(hosts))
        assert cluster.device_votes()
        assert cluster.roles("single")
        assert not support.leftovers(cluster)


def test_a_pair_and_three_nodes_really_reboot_in_one_play_with_one_interruption_for_the_pair(tmp_path):
    ansible = Ansible(tmp_path)
    with (
        Cluster(f"pair-{os.getpid()}", nodes=2, systemd=True) as pair,
        Cluster(f"three-{os.getpid()}", systemd=True) as three,
    ):
        for cluster, name in ((pair, "nginx-unit"), (three, "haproxy-unit")):
            support.sticky(cluster)
            cluster.add(name)
        (active,) = pair.roles("nginx-unit")
        listed = inventory(ansible, (pair, [active, support.other_than(pair, active)]), (three, three.nodes))

        def boots():
            return {
                each.run(node, "cat", "/run/boot_id").stdout for each in (pair, three) for node in each.nodes
            }

        before = boots()
        with HttpClient(pair) as of_pair, HttpClient(three) as of_three:
            ran = ansible.play(listed, "pcmk_restart.cluster.patch", "-e", VARIABLES)

        assert before.isdisjoint(boots())
    (report,) = (each["msg"] for each in ran["Report on the night"].values())
    print(*report, of_pair.report, of_three.report, sep="\n")
    assert [line.split()[0] for line in report if "nginx-unit" in line] == ["nginx-unit:"]
    assert report[-1] == "Nothing is amiss."
    servers = [answer.split()[-1] for answer in of_pair.answers]
    assert sum(earlier != later for earlier, later in zip(servers, servers[1:])) <= 1
