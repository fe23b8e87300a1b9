"""More replicated databases for the catalogue, each a promotable clone of its stock agent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lab.cluster import services
from lab.cluster.definitions import Resource, clone, inner_name, primitive
from lab.cluster.rack import SUBNET
from lab.cluster.services import POSTGRES_ADDRESS, PROBE, address, primarys_address, write_file

MYSQL_ADDRESS = f"{SUBNET}.202"
# MariaDB 11's client cannot verify the server's own certificate for a user who has no password.
MYSQL_CLIENT = ("mariadb", "--skip-ssl", f"-h{MYSQL_ADDRESS}", "-uclient", "lab")
OVN_ADDRESS = f"{SUBNET}.203"
MYSQL_CONFIG = "/etc/mysql/lab.cnf"
MYSQL_PASSWORD = "replication-secret"
_PROMOTABLE = {"promotable": "true", "notify": "true", "resource-stickiness": 100}


def mysql_clone(name: str, nodes: Sequence[str]) -> Resource:
    """MariaDB under the mysql agent, which replicates by position in the binary log."""
    return _replicated_mysql(name, nodes, "mysql", {})


def mariadb_clone(name: str, nodes: Sequence[str]) -> Resource:
    """MariaDB under the mariadb agent, which elects the replica with the highest GTID."""
    return _replicated_mysql(name, nodes, "mariadb", {"node_list": " ".join(nodes)})


def _replicated_mysql(name: str, nodes: Sequence[str], agent: str, more: Mapping[str, str]) -> Resource:
    """With the table lab.probe, and the address `mysql-vip` on the primary."""
    parameters = {
        "config": MYSQL_CONFIG,
        "log": "/var/lib/mysql/mysqld.log",
        "replication_user": "replicator",
        "replication_passwd": MYSQL_PASSWORD,
        **more,
    }
    inner = primitive(inner_name(name), f"heartbeat:{agent}", parameters, promotable=True)
    xml = clone(name, inner, _PROMOTABLE) + primarys_address("mysql-vip", MYSQL_ADDRESS, name)
    config = write_file(
        MYSQL_CONFIG,
        "[mysqld]",
        "server_id = $(hostname -i | cut -d. -f4)",
        "log_bin = binlog",
        "relay_log = relay",
        "log_slave_updates",
        "binlog_format = ROW",
        "skip_name_resolve",
        "innodb_buffer_pool_size = 32M",
        "innodb_log_file_size = 16M",
        "innodb_use_native_aio = OFF",
    )
    # The same first transactions on every node give the mariadb agent a GTID to hold its first election on.
    statements = write_file(
        "/run/lab.sql",
        "create database lab;",
        f"create table lab.{PROBE} (value varchar(32) primary key);",
        "create user client;",
        "grant select, insert on lab.* to client;",
        f"grant all on *.* to replicator@localhost identified by '{MYSQL_PASSWORD}';",
        f"grant replication slave, binlog monitor, slave monitor on *.* to replicator"
        f" identified by '{MYSQL_PASSWORD}';",
        "set global gtid_slave_pos = @@gtid_binlog_pos;",
        "shutdown;",
    )
    server = f"mariadbd --defaults-file={MYSQL_CONFIG} --user=mysql --datadir=/var/lib/mysql"
    server += " --socket=/tmp/first.sock --pid-file=/tmp/first.pid"
    prepare = (
        f"{services.FRESH_MARIADB}\n{config}{statements}"
        f"timeout 60 {server} --server-id=1 --skip-networking --init-file=/run/lab.sql"
    )
    ready = "".join(
        f"MYSQL_PWD={MYSQL_PASSWORD} mariadb --user=replicator --host={node} --connect-timeout=2"
        " -Ee 'select @@read_only + 0 as replica; show slave status' |"
        " grep -qE 'replica: 0|Slave_IO_Running: Yes'\n"
        for node in nodes
    )
    return Resource(name, xml, len(nodes), 1, prepare, ready=ready)


def ovn_clone(name: str, nodes: Sequence[str]) -> Resource:
    """OVN's two databases. The backups follow the primary's address, `ovn-vip`."""
    inner = primitive(inner_name(name), "ovn:ovndb-servers", {"master_ip": OVN_ADDRESS}, promotable=True)
    xml = (
        clone(name, inner, _PROMOTABLE)
        + address("ovn-vip", OVN_ADDRESS, 10)
        + f'<rsc_colocation id="ovn-vip-with-{name}" rsc="ovn-vip" with-rsc="{name}"'
        ' with-rsc-role="Promoted" score="INFINITY"/>'
        f'<rsc_order id="ovn-vip-after-promote" first="{name}" first-action="promote" then="ovn-vip"'
        ' then-action="start"/>'
    )
    prepare = (
        "mkdir -p /usr/lib/ocf/resource.d/ovn\n"
        "install /usr/share/ovn/scripts/ovndb-servers.ocf /usr/lib/ocf/resource.d/ovn/ovndb-servers"
    )
    ready = f"timeout 2 ovsdb-client list-dbs tcp:{OVN_ADDRESS}:6641"
    return Resource(name, xml, len(nodes), 1, prepare, ready=ready, packages=("ovn-central",))


def pgsql_stock_clone(name: str, nodes: Sequence[str]) -> Resource:
    """PostgreSQL under ocf:heartbeat:pgsql, with one synchronous standby and the address `pgsql-vip`."""
    service, data = inner_name(name), "/var/lib/postgresql/stock"
    parameters = {
        "pgctl": f"{services.POSTGRES_PROGRAMS}/pg_ctl",
        "psql": f"{services.POSTGRES_PROGRAMS}/psql",
        "pgdata": data,
        "tmpdir": "/var/lib/postgresql/tmp",
        "socketdir": "/tmp",
        "logfile": "/var/lib/postgresql/stock.log",
        "rep_mode": "sync",
        "node_list": " ".join(nodes),
        "master_ip": POSTGRES_ADDRESS,
        "restore_command": "false",
        "xlog_check_count": 1,
    }
    inner = primitive(service, "heartbeat:pgsql", parameters, promotable=True, monitor=4)
    xml = clone(name, inner, _PROMOTABLE) + primarys_address("pgsql-vip", POSTGRES_ADDRESS, name)
    prepare = (
        services.fresh_postgres()
        # Debian 12's library of agents has crm_attribute take the option after -p for the resource's name.
        + "sed -i 's/crm_attribute -p $@/crm_attribute -p $OCF_RESOURCE_INSTANCE $@/'"
        " /usr/lib/ocf/lib/heartbeat/ocf-shellfuncs\n"
        + f"cp -a {services.POSTGRES_DATA}/ {data}\n"
        + write_file(
            f"{data}/postgresql.conf",
            "listen_addresses = '*'",
            "unix_socket_directories = '/tmp'",
            "shared_buffers = 16MB",
            "wal_keep_size = 128MB",
            "wal_retrieve_retry_interval = 1s",
        )
        + write_file(
            f"{data}/pg_hba.conf",
            "local all postgres peer",
            f"host all postgres {SUBNET}.0/24 trust",
            f"host replication postgres {SUBNET}.0/24 trust",
        )
        + f"touch {data}/pg_ident.conf; chown -R postgres: {data}"
    )
    streaming = f"//nvpair[@name='{service}-status'][@value='HS:sync' or @value='HS:async']"
    ready = (
        f'test "$(cibadmin --query --xpath "{streaming}" | grep -c "<nvpair")" = {len(nodes) - 1}\n'
        f'cibadmin --query --xpath "{streaming}" | grep -q HS:sync'  # only then is a standby scored
    )
    create = f"create table {PROBE} (value text primary key)"
    finish = f"psql --host {POSTGRES_ADDRESS} --username postgres -Xqc '{create}'"
    return Resource(name, xml, len(nodes), 1, prepare, finish, ready, ("resource-agents-paf",))
