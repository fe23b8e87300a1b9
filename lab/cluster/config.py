"""The configuration files of a node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from lab.cluster.rack import SUBNET

MOST_NODES = 32
ARBITER = "arbiter-0"  # The machine that runs corosync-qnetd.
COROSYNC = "/etc/corosync/corosync.conf"

PROPERTIES = {
    "stonith-enabled": "false",
    # A new cluster would wait 20 s for a DC that does not exist.
    "dc-deadtime": "1s",
    # Nodes see the load of the whole host, and would slow down to one action at a time.
    "load-threshold": "0%",
    "node-action-limit": "8",
}

PACEMAKER_LOG = "/var/log/pacemaker/pacemaker.log"

CONTAINERS = """\
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"

[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""

STORAGE = """\
[storage]
driver = "overlay"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
"""


def address(node: str) -> str:
    kind, _, number = node.rpartition("-")
    first = {"remote": 100, "arbiter": 150}.get(kind, 10)
    return f"{SUBNET}.{first + int(number)}"


def hosts() -> str:
    nodes = [f"{kind}-{number}" for kind in ("node", "remote") for number in range(MOST_NODES)]
    return "127.0.0.1 localhost\n" + "".join(f"{address(node)} {node}\n" for node in nodes)


def _section(title: str, values: Mapping[str, object], inner: str = "") -> str:
    body = "".join(f"{key}: {value}\n" for key, value in values.items()) + inner
    return f"{title} {{\n" + "".join(f"    {line}\n" for line in body.splitlines()) + "}\n"


@dataclass(frozen=True)
class Voting:
    """How Corosync counts votes. By default each node has one, and a pair has `two_node`."""

    device: bool = False
    tie_breaker: bool = False
    votes: Mapping[str, int] = field(default_factory=dict)  # For the nodes that have more than one.


def _quorum(nodes: list[str], voting: Voting) -> str:
    """Return the quorum section as pcs writes it: `two_node` gives way to every other rule."""
    options: dict[str, object] = {"provider": "corosync_votequorum"}
    if voting.tie_breaker:
        options["auto_tie_breaker"] = 1
    if voting == Voting() and len(nodes) == 2:
        options["two_node"] = 1
    if not voting.device:
        return _section("quorum", options)
    net = _section("net", {"host": address(ARBITER), "algorithm": "ffsplit", "tls": "off"})
    return _section("quorum", options, _section("device", {"model": "net", "votes": 1}, net))


def _member(node: str, number: int, voting: Voting) -> str:
    options = {"name": node, "nodeid": number, "ring0_addr": address(node)}
    if node in voting.votes:
        options["quorum_votes"] = voting.votes[node]
    return _section("node", options)


def corosync(cluster: str, nodes: list[str], voting: Voting) -> str:
    members = "".join(_member(node, number, voting) for number, node in enumerate(nodes, 1))
    # The token outlasts the stalls of a busy host. udpu, unlike knet, has no links to bring up first.
    totem = {
        "version": 2,
        "cluster_name": cluster,
        "transport": "udpu",
        "token": 6000,
        "token_coefficient": 0,
    }
    logging = {"to_syslog": "no", "to_logfile": "yes", "logfile": "/var/log/corosync/corosync.log"}
    return (
        _section("totem", totem)
        + _section("system", {"sched_rr": "no", "move_to_root_cgroup": "no"})
        + _quorum(nodes, voting)
        + _section("logging", {**logging, "timestamp": "on"})
        + _section("nodelist", {}, members)
    )


def first_cib(empty: str) -> str:
    """Our properties in what `cibadmin --empty` printed, which names the release's newest schema."""
    pairs = "".join(
        f'<nvpair id="cib-bootstrap-options-{name}" name="{name}" value="{value}"/>'
        for name, value in PROPERTIES.items()
    )
    options = f'<cluster_property_set id="cib-bootstrap-options">{pairs}</cluster_property_set>'
    return empty.replace("<crm_config/>", f"<crm_config>{options}</crm_config>")


def galera(node: str, nodes: list[str]) -> str:
    return f"""\
[mysqld]
bind_address = {address(node)}
skip_name_resolve
binlog_format = ROW
innodb_autoinc_lock_mode = 2
innodb_buffer_pool_size = 32M
innodb_log_file_size = 16M
innodb_use_native_aio = OFF
wsrep_on = ON
wsrep_provider = /usr/lib/galera/libgalera_smm.so
wsrep_provider_options = "gcache.size=16M"
wsrep_cluster_address = gcomm://{",".join(nodes)}
wsrep_node_address = {address(node)}
wsrep_sst_method = rsync
"""


REDIS = """\
bind 0.0.0.0
protected-mode no
dir /var/lib/redis
logfile /var/lib/redis/redis.log
repl-diskless-sync-delay 0
"""
