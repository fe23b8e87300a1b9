"""Pairs on the file-backed cluster, and the faults that keep their peer from taking over."""

from tests.file_cluster import FileCluster, empty
from tests.files import pairs

PAIR = ("node-0", "node-1")
PING = (
    '<clone id="ping-clone"><primitive id="ping" class="ocf" provider="pacemaker" type="ping"/></clone>'
    '<rsc_location id="connected" rsc="app-group"><rule id="connected-rule" score="-INFINITY">'
    '<expression id="connected-low" attribute="pingd" operation="lt" type="number" value="1"/>'
    "</rule></rsc_location>"
)


def ban(name, resource, node, **more):
    extra = "".join(f' {key}="{value}"' for key, value in more.items())
    return f'<rsc_location id="{name}" rsc="{resource}" node="{node}" score="-INFINITY"{extra}/>'


def prefers(resource, node):
    return f'<rsc_location id="prefer-{resource}" rsc="{resource}" node="{node}" score="50"/>'


def transient(cluster, node, values):
    with cluster.editing(configuration=False) as root:
        cluster.set_transient(root, node, values)


def with_fencing(cluster, parameters=None):
    given = pairs("instance_attributes", parameters) if parameters else ""
    cluster.add(f'<primitive id="fence" class="stonith" type="fence_lab">{given}</primitive>')
    with cluster.editing() as root:
        root.find(".//nvpair[@name='stonith-enabled']").set("value", "true")
    return cluster


def active_passive(folder):
    """A pair with fencing, and its group on node-0."""
    cluster = FileCluster(folder, empty(PAIR, stickiness=100))
    return with_fencing(cluster.add("app-group", prefers("app-group", "node-0")))


def lose_connectivity(cluster):
    transient(cluster, "node-0", {"pingd": 1000})
    transient(cluster, "node-1", {"pingd": 0})
    cluster.add(PING)


def lack_the_software(cluster):
    with cluster.editing(configuration=False) as root:
        (probe,) = root.xpath("status/node_state[@uname='node-1']//lrm_rsc_op[@id='app-server_last_0']")
        probe.attrib.update({"rc-code": "5", "transition-magic": f"0:5;{probe.get('transition-key')}"})


def turn_red(cluster):
    with cluster.editing() as root:
        properties = root.find(".//cluster_property_set")
        cluster._pairs(properties.getparent(), properties.tag, {"node-health-strategy": "migrate-on-red"})
    transient(cluster, "node-1", {"#health-disk": "red"})


FAULTS = {
    "standby": ("standby", lambda c: c.set("node-1", "instance_attributes", standby="on")),
    "standby until reboot": ("standby", lambda c: transient(c, "node-1", {"standby": "true"})),
    "offline": ("offline", lambda c: c.lose("node-1")),
    "maintenance": ("maintenance", lambda c: c.set("node-1", "instance_attributes", maintenance="true")),
    "fail count": ("fail-count", lambda c: transient(c, "node-1", {"fail-count-app-ip#start_0": "INFINITY"})),
    "failed probe": ("fail-count", lack_the_software),
    "ban": ("ban", lambda c: c.add(ban("cli-ban-app-group-on-node-1", "app-group", "node-1"))),
    "ban of a member": ("ban", lambda c: c.add(ban("cli-ban-app-ip-on-node-1", "app-ip", "node-1"))),
    "connectivity": ("connectivity", lose_connectivity),
    "node health": ("node-health", turn_red),
}


# What psql prints on any node of a healthy PostgreSQL.
STREAMING = "streaming|node-0 node-1 node-2\nposition|9\n" + "".join(
    f"flushed node-{n}|9\n" for n in range(3)
)
