"""The real services of the catalogue, each under its stock agent."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from xml.etree.ElementTree import tostring

from lab.cluster.definitions import ON_HOST, Resource, bundle, clone, fresh_copy, inner_name, primitive
from lab.cluster.rack import SUBNET

HAPROXY_ADDRESS = f"{SUBNET}.200"
POSTGRES_ADDRESS = f"{SUBNET}.201"
HAPROXY_CONFIG = "/etc/haproxy/haproxy.cfg"
# Debian names PostgreSQL's folders after its version. These links are the same on every release.
POSTGRES_PROGRAMS = "/usr/lib/postgresql/lab/bin"
POSTGRES_SETTINGS = "/etc/postgresql/lab/main"
POSTGRES_DATA = "/var/lib/postgresql/lab/main"
POSTGRES_CONFIG = f"{POSTGRES_SETTINGS}/conf.d/lab.conf"
REDIS_PASSWORD = "redis-secret"
REDIS_LOGIN = {"REDISCLI_AUTH": REDIS_PASSWORD}  # The environment for redis-cli.
GALERA_CHECK_USER = "clustercheck"
GALERA_CHECK_PASSWORD = "galera-secret"
PROBE = "probe"  # The queue or table that clients write to.

# A shell command that gives a node the data of Debian's own instance. Debian 14 has that in /var/lib/mariadb.
FRESH_MARIADB = 'rm -rf /var/lib/mysql && cp -a "$(ls -d /opt/base/var/lib/m*/mysql)/.." /var/lib/mysql'


def in_container(name: str, command: str) -> str:
    """A shell command that runs another in this node's replica of a bundle."""
    return f'podman exec "$(podman ps --quiet --filter name={name}-podman)" {command}'


def write_file(path: str, *lines: str) -> str:
    """A shell command that writes a file. The shell expands the lines."""
    return "\n".join([f"cat >{path} <<END", *lines, "END", ""])


def address(name: str, ip: str, stickiness: object) -> str:
    """The XML of a floating address."""
    parameters = {"ip": ip, "cidr_netmask": 24, "nic": "eth0"}
    meta = {"resource-stickiness": stickiness}
    return tostring(primitive(name, "heartbeat:IPaddr2", parameters, meta=meta), "unicode")


def primarys_address(name: str, ip: str, resource: str) -> str:
    """The XML of an address that starts after each promote of a resource, and stops after each demote."""
    colocation = (
        f'<rsc_colocation id="{name}-with-{resource}" rsc="{name}" with-rsc="{resource}"'
        ' with-rsc-role="Promoted" score="INFINITY"/>'
    )
    orders = (
        f'<rsc_order id="{name}-after-{first}" first="{resource}" first-action="{first}"'
        f' then="{name}" then-action="{then}" symmetrical="false"/>'
        for first, then in [("promote", "start"), ("demote", "stop")]
    )
    return address(name, ip, 10) + colocation + "".join(orders)


def fresh_postgres() -> str:
    """A shell script that gives a node the data of Debian's own instance, under the version-less paths."""
    return (
        "version=$(ls /opt/base/usr/lib/postgresql)\n"
        'for folder in /usr/lib /etc /var/lib; do ln -sfn "$version" $folder/postgresql/lab; done\n'
        f"{fresh_copy('/var/lib/postgresql/$version/main')}\n"
    )


def galera_bundle(name: str, nodes: Sequence[str]) -> Resource:
    """As in TripleO, the agent logs in as a check user, who is let in only from localhost."""
    parameters = {
        "config": "/etc/galera/my.cnf",
        "log": "/var/lib/mysql/mysqld.log",
        "enable_creation": "true",
        "check_user": GALERA_CHECK_USER,
        "check_passwd": GALERA_CHECK_PASSWORD,
        "wsrep_cluster_address": "gcomm://" + ",".join(nodes),
        "cluster_host_map": ";".join(f"{node}:{node}" for node in nodes),
    }
    meta = {**ON_HOST, "ordered": "true"}
    inner = primitive(
        inner_name(name), "heartbeat:galera", parameters, promotable=True, block=True, timeout=300, meta=meta
    )
    xml = bundle(name, len(nodes), inner, promoted=len(nodes), mounts=["/var/lib/mysql", "/etc/galera"])
    for_client = (
        "create database lab; create table lab.writes (id bigint auto_increment primary key, node text);"
        "create user client; grant all on lab.* to client"
    )
    finish = in_container(name, f'mariadb -e "{for_client}"')
    check_user = f"create user {GALERA_CHECK_USER}@localhost identified by '{GALERA_CHECK_PASSWORD}';"
    prepare = (
        f"{FRESH_MARIADB}\n"
        "mariadbd --no-defaults --bootstrap --user=mysql --datadir=/var/lib/mysql --innodb-use-native-aio=OFF"
        f" --innodb-log-file-size=16M 2>/dev/null <<END\nflush privileges;\n{check_user}\nEND"
    )
    return Resource(name, xml, len(nodes), len(nodes), prepare, finish)


def redis_bundle(name: str, nodes: Sequence[str]) -> Resource:
    config = "/etc/redis-lab/redis.conf"
    parameters = {"config": config, "wait_last_known_master": "true"}
    meta = {**ON_HOST, "notify": "true", "ordered": "true", "interleave": "true"}
    inner = primitive(
        inner_name(name), "heartbeat:redis", parameters, promotable=True, timeout=120, meta=meta
    )
    xml = bundle(name, len(nodes), inner, promoted=1, mounts=["/var/lib/redis", "/etc/redis-lab"])
    prepare = (
        f"{fresh_copy('/var/lib/redis')}\nprintf '%s {REDIS_PASSWORD}\\n' requirepass masterauth >>{config}"
    )
    return Resource(name, xml, len(nodes), 1, prepare)


def haproxy_config() -> str:
    """A shell command that has HAProxy answer with its node's name."""
    return write_file(
        HAPROXY_CONFIG,
        "global",
        "    maxconn 256",
        "frontend lab",
        "    mode http",
        "    bind *:80",
        "    timeout client 10s",
        '    http-request return content-type text/plain string "v1 on $(uname -n)"',
    )


def haproxy_bundle(name: str, nodes: Sequence[str]) -> Resource:
    """With the address `vip`, tied to it as TripleO does: the order is only optional."""
    command = f"/usr/sbin/haproxy -W -db -f {HAPROXY_CONFIG}"  # -W: the first process reloads on USR2.
    sticky = {"resource-stickiness": "INFINITY"}
    xml = (
        bundle(name, len(nodes), mounts=["/etc/haproxy"], command=command, meta=sticky)
        + address("vip", HAPROXY_ADDRESS, "INFINITY")
        + f'<rsc_colocation id="vip-with-{name}" rsc="vip" with-rsc="{name}" score="INFINITY"/>'
        + f'<rsc_order id="vip-before-{name}" first="vip" then="{name}" kind="Optional"/>'
    )
    fetch = "import sys, urllib.request as r; [r.urlopen('http://' + h, timeout=2) for h in sys.argv[1:]]"
    ready = f'python3 -c "{fetch}" {HAPROXY_ADDRESS} {" ".join(nodes)}'
    return Resource(name, xml, len(nodes), prepare=haproxy_config(), ready=ready, packages=("haproxy",))


def rabbitmq_bundle(name: str, nodes: Sequence[str]) -> Resource:
    """With a quorum queue that has a member on every node."""
    meta = {**ON_HOST, "notify": "true"}
    inner = primitive(inner_name(name), "heartbeat:rabbitmq-cluster", {}, timeout=200, monitor=30, meta=meta)
    xml = bundle(name, len(nodes), inner, mounts=["/etc/rabbitmq", "/var/lib/rabbitmq"])
    # Erlang's schedulers spin while they wait, and all the nodes share a few cores.
    frugal = "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"
    cookie = "/var/lib/rabbitmq/.erlang.cookie"
    prepare = (
        f"{fresh_copy('/var/lib/rabbitmq')}\n"
        + write_file("/etc/rabbitmq/rabbitmq.conf", "loopback_users.guest = false")
        + write_file(
            "/etc/rabbitmq/rabbitmq-env.conf",
            "NODENAME=rabbit@$(uname -n)",
            f'SERVER_ADDITIONAL_ERL_ARGS="{frugal}"',
            f'CTL_ERL_ARGS="{frugal}"',
        )
        + f"printf {secrets.token_hex(16)} >{cookie}; chown rabbitmq: {cookie}; chmod 400 {cookie}"
    )
    declare = (
        f'{{new, _}} = rabbit_amqqueue:declare(rabbit_misc:r(<<"/">>, queue, <<"{PROBE}">>), true, false, '
        '[{<<"x-queue-type">>, longstr, <<"quorum">>}], none, <<"lab">>), ok.'
    )
    finish = in_container(name, f"rabbitmqctl eval '{declare}'")
    return Resource(name, xml, len(nodes), prepare=prepare, finish=finish, packages=("rabbitmq-server",))


def pgsql_clone(name: str, nodes: Sequence[str]) -> Resource:
    """PAF on Debian's own instance. Asynchronous standbys follow the primary's address, `pgsql-vip`."""
    service = inner_name(name)
    parameters = {
        "bindir": POSTGRES_PROGRAMS,
        "pgdata": POSTGRES_SETTINGS,
        "datadir": POSTGRES_DATA,
        "pghost": "/tmp",
    }
    inner = primitive(service, "heartbeat:pgsqlms", parameters, promotable=True, monitor=15)
    meta = {"promotable": "true", "notify": "true", "resource-stickiness": 10, "migration-threshold": 5}
    xml = clone(name, inner, meta) + primarys_address("pgsql-vip", POSTGRES_ADDRESS, name)
    # Every node starts from the same copy of the data, so whichever is promoted, the others can follow it.
    prepare = (
        fresh_postgres()
        + write_file(
            POSTGRES_CONFIG,
            "listen_addresses = '*'",
            "port = 5432",
            "unix_socket_directories = '/tmp'",
            "external_pid_file = '/tmp/postgresql.pid'",
            "shared_buffers = 16MB",
            "wal_keep_size = 128MB",
            "logging_collector = on",
            f"primary_conninfo = 'host={POSTGRES_ADDRESS} user=postgres application_name=$(uname -n)'",
        )
        + write_file(
            f"{POSTGRES_SETTINGS}/pg_hba.conf",
            "local all postgres peer",
            "# An instance must not follow itself.",
            f"host replication postgres {POSTGRES_ADDRESS}/32 reject",
            "host replication postgres $(hostname -i)/32 reject",
            f"host replication postgres {SUBNET}.0/24 trust",
            f"host all postgres {SUBNET}.0/24 trust",
        )
    )
    psql = f"PGCONNECT_TIMEOUT=2 psql --host {POSTGRES_ADDRESS} --username postgres -XAtqc"
    streaming = "select count(*) from pg_stat_replication where state = 'streaming'"
    scored = f"//nodes//nvpair[@name='master-{service}'][@value > 1]"
    ready = (
        f'test "$({psql} "{streaming}")" = {len(nodes) - 1}\n'
        f'test "$(cibadmin --query --xpath "{scored}" | grep -c "<nvpair")" = {len(nodes)}'
    )
    finish = f"{psql} 'create table {PROBE} (value text primary key)'"
    return Resource(name, xml, len(nodes), 1, prepare, finish, ready, ("resource-agents-paf",))
