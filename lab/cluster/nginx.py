"""The commonest cluster's service: an address and nginx in a group, active on one node at a time."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from lab.cluster.definitions import Resource, inner_name, pairs, primitive
from lab.cluster.services import HAPROXY_ADDRESS

ADDRESS = HAPROXY_ADDRESS  # Where HttpClient sends its requests.
CONFIG = "/etc/nginx/nginx.conf"

# Without an error log, nginx keeps its standard error open, and the agent waits for that to close.
_WRITE_CONFIG = f"""\
cat >{CONFIG} <<END
pid /run/nginx.pid;
error_log /var/log/nginx/error.log;
events {{}}
http {{
    access_log off;
    server {{
        listen 80;
        return 200 "v1 on $(uname -n)";
    }}
}}
END
"""


def nginx_group(name: str, nodes: Sequence[str]) -> Resource:
    """Return the group under the stock agents. It is sticky, so it stays where it has failed over to."""
    server = inner_name(name)
    address = {"ip": ADDRESS, "cidr_netmask": 24, "nic": "eth0"}
    group = Element("group", id=name)
    pairs(group, "meta_attributes", {"resource-stickiness": 100})
    group.append(primitive(f"{server}-ip", "heartbeat:IPaddr2", address))
    group.append(primitive(server, "heartbeat:nginx", {"configfile": CONFIG}))
    ready = f"curl --silent --fail --max-time 2 http://{ADDRESS}"
    xml = tostring(group, "unicode")
    return Resource(name, xml, running=2, prepare=_WRITE_CONFIG, ready=ready, packages=("nginx",))
