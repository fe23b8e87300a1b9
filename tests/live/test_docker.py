"""Bundles under Docker, on nodes that boot systemd."""

import json

from lab.clients import HttpClient
from lab.cluster import services
from tests.live.support import Run, leftovers

QUICK = "--min-healthy", "2"
DAEMON = {"bridge": "none", "iptables": False, "ip-forward": False, "data-root": "/var/lib/containers/docker"}
# The images hold little but links into /usr, which each container gets from its node.
IMAGES = """
systemctl start docker
mkdir -p /tmp/image/etc /tmp/image/run /tmp/image/tmp; cd /tmp/image
cp -a /bin /sbin /lib /lib64 .; cp /etc/passwd /etc/group etc
for tag in 1 2; do echo $tag >version; tar -c . | docker import - localhost/proxy:$tag; done
dies='ENTRYPOINT ["/bin/sh", "-c", "echo no licence >&2; sleep 1; exit 1"]'
tar -c . | docker import -c "$dies" - localhost/proxy:bad
"""
BUNDLE = f"""
<bundle id="proxy">
  <docker image="localhost/proxy:1" replicas="3" network="host"
    run-command="/usr/sbin/haproxy -W -db -f {services.HAPROXY_CONFIG}"/>
  <storage>
    <storage-mapping id="proxy-usr" source-dir="/usr" target-dir="/usr" options="ro"/>
    <storage-mapping id="proxy-etc" source-dir="/etc/haproxy" target-dir="/etc/haproxy" options="ro"/>
  </storage>
</bundle>
{services.address("vip", services.HAPROXY_ADDRESS, 100)}
<rsc_colocation id="vip-with-proxy" rsc="vip" with-rsc="proxy" score="INFINITY"/>
"""


def containers(cluster, field):
    return [
        cluster.run(node, "docker", "ps", "--format", f"{{{{.{field}}}}}").stdout.strip()
        for node in cluster.nodes
    ]


def test_a_restart_a_new_image_its_way_back_and_a_reload_cost_no_request(systemd_cluster):
    cluster = systemd_cluster
    for node in cluster.nodes:
        cluster.path(node, "/etc/docker").mkdir(exist_ok=True)
        cluster.path(node, "/etc/docker/daemon.json").write_text(json.dumps(DAEMON))
        cluster.run(node, "sh", "-ec", services.haproxy_config() + IMAGES)
    cluster.create(BUNDLE)
    cluster.until(lambda: len(cluster.roles("proxy")) == 3 and cluster.roles("vip"), 90, "the bundle")
    cluster.settle()
    first = containers(cluster, "ID")

    with HttpClient(cluster) as client:
        runs = [Run(cluster, "restart", "proxy", *QUICK).ends()]
        assert set(first).isdisjoint(containers(cluster, "ID"))

        runs.append(Run(cluster, "update", "proxy", "--image", "localhost/proxy:2", *QUICK).ends())
        failed = Run(cluster, "update", "proxy", "--image", "localhost/proxy:bad", *QUICK).ends(1, 3)
        assert "no licence" in failed.result["message"]
        assert containers(cluster, "Image") == ["localhost/proxy:2"] * 3

        before = containers(cluster, "ID")
        runs.append(Run(cluster, "reload", "proxy", "--signal", "USR2", *QUICK).ends())
        assert ("has reloaded" in runs[-1].result["message"], containers(cluster, "ID")) == (True, before)

    assert [note for run in runs for note in run.result["notes"]] == []
    assert (client.report.losses, leftovers(cluster)) == ((), [])
