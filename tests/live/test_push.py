"""`push` rolls the files that pcs and crmsh write."""

import pytest

from lab.clients import HttpClient
from tests.live.support import EACH_ONCE, QUICK, Run, apply, epoch, leftovers, manifest, sticky

BY_PCS = """
pcs cluster cib /root/base.xml; cp /root/base.xml /root/new.xml
edit() { pcs -f /root/new.xml "$@"; }
edit resource bundle update haproxy-bundle storage-map add source-dir=/etc/ssl target-dir=/etc/tls
edit resource update web edition=2
edit resource update single op monitor interval=7s timeout=33s
edit resource meta single migration-threshold=5
edit resource create fresh ocf:pacemaker:Dummy
edit constraint colocation add fresh with single
"""
BY_CRMSH = """
cibadmin --query >/root/base.xml; cp /root/base.xml /root/new.xml
export CIB_file=/root/new.xml
crm resource param web set edition 2
crm resource meta single set migration-threshold 5
sed -i 's/<podman /<docker /' /root/new.xml  # crmsh 4.4 crashes on a podman bundle
crm --force configure primitive fresh ocf:pacemaker:Dummy
crm --force configure colocation fresh-with-single inf: fresh single
sed -i '/<docker /{s/<docker /<podman /; s| options="| options="--env=A=1 |}' /root/new.xml
cibadmin --query --scope configuration >/root/section.xml; mv /root/section.xml /root/new.xml
"""


@pytest.mark.parametrize(
    ("script", "flags"), [(BY_PCS, ()), (BY_CRMSH, ("--base", "/root/base.xml"))], ids=["pcs", "crmsh"]
)
def test_a_bundle_and_a_clone_in_one_file_are_rolled_under_a_client(cluster, script, flags):
    sticky(cluster)
    cluster.add("haproxy-bundle", "web-clone", "single")
    cluster.run("node-0", "sh", "-ec", script)
    find = ("pgrep", "--oldest", "--exact", "haproxy")
    proxies = [cluster.run(node, *find).stdout for node in cluster.nodes]

    planned = Run(cluster, "push", "/root/new.xml", *flags, "--preflight").ends()
    with HttpClient(cluster) as client:
        run = Run(cluster, "push", "/root/new.xml", *flags, *QUICK).ends()

    assert "restart haproxy-bundle on node-0, node-1, node-2" in planned.json["results"][-1]["notes"][0]
    assert (run.starts("web-clone"), run.most_down("web-clone"), run.starts("single")) == (EACH_ONCE, 1, {})
    assert all(cluster.run(node, *find).stdout != old for node, old in zip(cluster.nodes, proxies))
    assert cluster.roles("fresh").keys() == cluster.roles("single").keys()
    assert (client.report.losses, leftovers(cluster)) == ((), [])
    before = epoch(cluster)
    assert Run(cluster, "push", "/root/new.xml", *flags).ends().verdict == ("unchanged", None)
    assert epoch(cluster) == before


@pytest.mark.every_release
def test_a_move_a_deletion_and_a_new_property_are_one_write(cluster):
    sticky(cluster)
    cluster.add("single", "store-clone", "proxy-bundle")
    (home,) = cluster.roles("single")
    edits = f"""
    cibadmin --query >/root/new.xml; export CIB_file=/root/new.xml
    crm_resource --ban --resource single --node {home}
    crm_attribute --name cluster-recheck-interval --update 10min
    crm_attribute --node node-1 --name rack --update b
    cibadmin --delete --xml-text '<bundle id="proxy-bundle"/>'
    """
    cluster.run("node-0", "sh", "-ec", edits)

    assert Run(cluster, "push", "/root/new.xml").ends(3).verdict == ("refused", "would-stop")
    run = Run(cluster, "push", "/root/new.xml", "--override", "would-stop", *QUICK).ends()

    assert (len(cluster.roles("single").keys() - {home}), run.starts("store-clone")) == (1, {})
    assert [cluster.run(node, "podman", "ps", "--quiet").stdout for node in cluster.nodes] == [""] * 3
    assert Run(cluster, "push", "/root/new.xml").ends().verdict == ("unchanged", None)


def test_an_init_command_that_changes_another_resource_too_is_no_success(cluster):
    cluster.add("proxy-bundle", "web-clone")
    command = "crm_resource --resource web --set-parameter edition --parameter-value 2"
    manifest(
        cluster, {"name": "proxy", "resource": "proxy-bundle", "init": {"command": command, "roll": True}}
    )

    run = apply(cluster).ends(1)

    assert run.verdict == ("failed", "collateral")
    assert "also changed web-clone" in run.result["message"]
