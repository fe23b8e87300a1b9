"""The playbook `patch` with its own reboot tasks, on a pair with a quorum device and a Remote node.

A node's `shutdown` leaves a file, which the test answers by cutting the power and booting the node with
nothing started. So only the playbook can bring its cluster services back.
"""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

from lab import Cluster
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
from lab.cluster.node import Node
from lab.cluster.rack import Rack
from lab.host import LabError

class Connection(ConnectionBase):
    transport, has_pipelining = "lab", True

    def _connect(self):
        return self

    def exec_command(self, cmd, in_data=None, sudoable=True):
        node = Node(Rack({name!r}), {release!r}, self._play_context.remote_addr)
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
        (tmp_path / "connections").mkdir()
        plugin = CONNECTION.format(checkout=str(CHECKOUT), name=cluster.name, release=cluster.release)
        (tmp_path / "connections/lab.py").write_text(plugin)
        with (tmp_path / "ansible.cfg").open("a") as settings:
            print("connection_plugins=connections", file=settings)
        inventory = dict.fromkeys(hosts, "/usr/bin/python3")
        variables = json.dumps({"ansible_connection": "lab"})

        with ThreadPoolExecutor() as pool:
            play = pool.submit(ansible.play, inventory, "pcmk_restart.cluster.patch", "-e", variables)
            for node in (Node(cluster.rack, cluster.release, host) for host in hosts):
                flag = node.lab / "rebooting"
                cluster.until(lambda flag=flag: flag.exists() or play.done(), 240, "a reboot")
                assert not play.done(), play.result()
                reboot(node)
            ran = play.result(240)

        assert set(ran["Bring this node back"]) == cluster.status().online == set(hosts)
        assert cluster.device_votes()
        assert cluster.roles("single")
        assert not support.leftovers(cluster)
