"""OVN's northbound and southbound databases under ovndb-servers.

The agent scores a backup as soon as it runs. Only a backup's own node can ask it whether it is in sync, since
a backup listens on no address. The primary's node can tell only which nodes are connected.
"""

from __future__ import annotations

import contextlib
import ipaddress
import struct
from typing import NamedTuple

from ..model.snapshot import Replica
from ..reasons import Reason
from .base import YES, Agent, Answer, CannotAsk, Case, Command, Inquiry, No, Unanswered, ask_all, output_of

_PATIENCE = 5  # seconds for one answer
_ESTABLISHED = "01"  # in /proc/net/tcp
_RUN_FOLDERS = ("/var/run/ovn", "/var/run/openvswitch")  # the second until OVN was split from Open vSwitch


class _Database(NamedTuple):
    name: str
    control_socket: str
    protocol: str
    address: str
    port: str


class Ovn(Agent):
    only_if_promotable = True
    runs = "ovs-appctl and ovsdb-client, for whether a backup is in sync"
    pacemaker_is_enough = True  # for a backup that stays one; `is_fit_to_promote` insists on an answer
    prefers_local_candidate = True
    how_to_ask = "A backup can be asked only on its own node, as root."

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        return ask_all(case.replicas, lambda replica: _serves(case, replica))

    def is_fit_to_promote(self, case: Case) -> Inquiry[Answer]:
        answer = yield from self.is_ready(case)
        if isinstance(answer, CannotAsk):
            return No(answer.why, Reason.CANNOT_ASK, (self.how_to_ask,), is_final=True)
        return answer


def _serves(case: Case, replica: Replica) -> Inquiry[Answer]:
    if case.primary is None:
        return CannotAsk("there is no primary to be in sync with")
    if replica != case.primary and case.local not in (replica.host, case.primary.host):
        return CannotAsk(f"the backup on {replica.host} cannot be asked from {case.local}")
    for database in _databases(case):
        if replica == case.primary:
            answer = yield from _primary_answers(database)
        elif replica.host == case.local:
            answer = yield from _is_in_sync(replica, database)
        else:
            answer = yield from _is_connected(case, replica, database)
        if answer != YES:
            return answer
    return YES


def _databases(case: Case) -> list[_Database]:
    given = case.parameters
    return [
        _Database(
            name=name,
            control_socket=f"ovn{short}_db.ctl",
            protocol=given.get(f"{short}_master_protocol", "tcp"),
            address=given.get("master_ip", ""),
            port=given.get(f"{short}_master_port", port),
        )
        for name, short, port in (("northbound", "nb", "6641"), ("southbound", "sb", "6642"))
    ]


def _primary_answers(database: _Database) -> Inquiry[Answer]:
    """Connect to the primary's address. Over TLS, a server that hangs up on a plain client is there too."""
    target = f"{database.address}:{database.port}"
    reply = yield Command(("ovsdb-client", "list-dbs", f"tcp:{target}")).within(_PATIENCE)
    is_there = database.protocol == "ssl" and not reply.timed_out and "failed to connect" not in reply.output
    if reply.code in (126, 127):
        raise Unanswered(f"ovsdb-client could not be run ({reply.first_line})")
    if reply.code == 0 or is_there:
        return YES
    return No(f"the primary's {database.name} database does not answer at {target}")


def _is_in_sync(replica: Replica, database: _Database) -> Inquiry[Answer]:
    """Ask this node's backup. It goes on saying "replicating" after its connection has been lost."""
    subject = f"the {database.name} database on {replica.host}"
    for folder in _RUN_FOLDERS:
        argv = ("ovs-appctl", "-t", f"{folder}/{database.control_socket}", "ovsdb-server/sync-status")
        reply = yield Command(argv).within(_PATIENCE)
        if reply.code == 0 or reply.is_unreachable:
            break
    if reply.is_unreachable:
        return No(f"{subject} does not answer")
    if "state:" not in reply.output:
        raise Unanswered(f"ovs-appctl could not ask {subject} ({reply.first_line})")
    lines = [line.strip() for line in reply.output.splitlines()]
    if f"replicating: {database.protocol}:{database.address}:{database.port}" not in lines:
        return No(f"{subject} is not in sync with the primary ({', '.join(lines[:2])[:120]})")
    return (yield from _primary_answers(database))


def _is_connected(case: Case, replica: Replica, database: _Database) -> Inquiry[Answer]:
    """On the primary's node, look for a connection from the backup's node."""
    clients = yield from _clients(database.port)
    addresses = {}
    for other in case.resource.replicas:
        if other.host:
            addresses[other.host] = yield from _addresses(case.setup.node_name(other))
    if clients & addresses[replica.host or ""]:
        return YES
    strangers = clients.difference(*addresses.values(), {database.address.strip("[]"), "127.0.0.1"})
    if strangers and not any(clients & addresses[host] for host in addresses if host != case.local):
        return CannotAsk("the backups reach the primary from addresses that their nodes' names do not have")
    return No(f"the backup on {replica.host} is not connected to the primary's {database.name} database")


def _addresses(node: str) -> Inquiry[set[str]]:
    output = yield from output_of("getent", "ahosts", node)
    return {line.split()[0] for line in output.splitlines() if line.strip()}


def _clients(port: str) -> Inquiry[set[str]]:
    """Return the addresses that have a connection to this port of this node."""
    reply = yield Command(("cat", "/proc/net/tcp", "/proc/net/tcp6"))  # the second is missing without IPv6
    if "rem_address" not in reply.output:
        raise Unanswered(f"this node's connections could not be read ({reply.first_line})")
    clients = set()
    for line in reply.output.splitlines():
        with contextlib.suppress(ValueError):  # a heading
            _, local, remote, state, *_ = line.split()
            if state == _ESTABLISHED and int(local.partition(":")[2], 16) == int(port):
                clients.add(_address_of(remote.partition(":")[0]))
    return clients


def _address_of(text: str) -> str:
    """Convert an address of /proc/net/tcp, which is in 32-bit words of the machine's byte order."""
    words = (struct.pack("=I", int(text[start : start + 8], 16)) for start in range(0, len(text), 8))
    address = ipaddress.ip_address(b"".join(words))
    return str(getattr(address, "ipv4_mapped", None) or address)
