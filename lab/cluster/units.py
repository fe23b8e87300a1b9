"""The catalogue's `systemd:` resources, with the operations that pcs gives them. No unit starts at boot."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from lab.cluster import services, shared_disks
from lab.cluster.definitions import Resource, clone, inner_name, pairs, primitive
from lab.cluster.rack import SUBNET
from lab.cluster.services import HAPROXY_ADDRESS, POSTGRES_ADDRESS, PROBE, write_file

SYSTEMD = "systemd-sysv"
WEB_FOLDER = "/srv/www"
NGINX_CONFIG = "/etc/nginx/sites-available/default"
APACHE_CONFIG = "/etc/apache2/sites-available/000-default.conf"
DATABASE_FOLDER = "/srv/db"
POSTGRES_UNIT = "postgresql@15-main"
POSTGRES_SETTINGS = "/etc/postgresql/15/main"
POSTGRES_CONFIG = f"{POSTGRES_SETTINGS}/conf.d/lab.conf"

# The server fills in its node's name, by which HttpClient tells that the address has moved.
_PAGE = """printf 'v1 on <!--#echo var="hostname" -->' >index.html"""
_FETCH = f"curl --silent --fail --max-time 2 http://{HAPROXY_ADDRESS}"


def _unit(name: str, unit: str) -> Element:
    return primitive(inner_name(name), f"systemd:{unit}", {}, timeout=100, monitor=60)


def _group(name: str, device: str, folder: str, ip: str, unit: str) -> str:
    """The XML of a filesystem, an address and a unit. It is sticky, so it stays where it has moved to."""
    filesystem = {"device": device, "directory": folder, "fstype": "ext4"}
    group = Element("group", id=name)
    pairs(group, "meta_attributes", {"resource-stickiness": 100})
    group.append(primitive(f"{name}-fs", "heartbeat:Filesystem", filesystem, monitor=20))
    group.append(primitive(f"{name}-ip", "heartbeat:IPaddr2", {"ip": ip, "cidr_netmask": 24, "nic": "eth0"}))
    group.append(_unit(name, unit))
    return tostring(group, "unicode")


def _on_disk(device: str, folder: str, command: str) -> str:
    """A shell script that runs a command in a shared disk's filesystem, and leaves that unmounted."""
    return f"mkdir -p {folder}\nmount {device} {folder}\n(cd {folder}; {command})\numount {folder}\n"


def _web_group(name: str, unit: str, configure: str) -> Resource:
    xml = _group(name, shared_disks.WEB, WEB_FOLDER, HAPROXY_ADDRESS, unit)
    prepare = _on_disk(shared_disks.WEB, WEB_FOLDER, _PAGE) + configure
    return Resource(name, xml, 3, prepare=prepare, ready=_FETCH, packages=(SYSTEMD, unit))


def nginx_unit(name: str, nodes: Sequence[str]) -> Resource:
    site = ("server {", "    listen 80;", f"    root {WEB_FOLDER};", "    ssi on;", "}")
    return _web_group(name, "nginx", write_file(NGINX_CONFIG, *site))


def apache_unit(name: str, nodes: Sequence[str]) -> Resource:
    site = write_file(
        APACHE_CONFIG,
        "ServerName $(uname -n)",
        "<VirtualHost *:80>",
        f"    DocumentRoot {WEB_FOLDER}",
        "    SetEnv hostname $(uname -n)",
        f"    <Directory {WEB_FOLDER}>",
        "        Require all granted",
        "        Options +Includes",
        "        SetOutputFilter INCLUDES",
        "    </Directory>",
        "</VirtualHost>",
    )
    return _web_group(name, "apache2", site + "a2enmod --quiet include")


def pgsql_unit(name: str, nodes: Sequence[str]) -> Resource:
    """Debian's own instance, with its data moved to the shared disk."""
    xml = _group(name, shared_disks.DATABASE, DATABASE_FOLDER, POSTGRES_ADDRESS, POSTGRES_UNIT)
    copy = "test -d main || cp -a /opt/base/var/lib/postgresql/15/main ."
    prepare = (
        _on_disk(shared_disks.DATABASE, DATABASE_FOLDER, copy)
        + f"pg_conftool 15 main set data_directory {DATABASE_FOLDER}/main\n"
        + write_file(f"{POSTGRES_SETTINGS}/start.conf", "manual")
        + write_file(POSTGRES_CONFIG, "listen_addresses = '*'", "shared_buffers = 16MB")
        + f"echo 'host all postgres {SUBNET}.0/24 trust' >>{POSTGRES_SETTINGS}/pg_hba.conf"
    )
    psql = f"PGCONNECT_TIMEOUT=2 psql --host {POSTGRES_ADDRESS} --username postgres -XAtqc"
    finish = f"{psql} 'create table if not exists {PROBE} (value text primary key)'"
    ready = f"{psql} 'select 1'"
    return Resource(name, xml, 3, 0, prepare, finish, ready, (SYSTEMD, "postgresql-15"))


def haproxy_unit(name: str, nodes: Sequence[str]) -> Resource:
    """With the address `vip`, which must be with a replica. Its order is only optional."""
    xml = (
        clone(name, _unit(name, "haproxy"), {})
        + services.address("vip", HAPROXY_ADDRESS, 100)
        + f'<rsc_colocation id="vip-with-{name}" rsc="vip" with-rsc="{name}" score="INFINITY"/>'
        + f'<rsc_order id="vip-after-{name}" first="{name}" then="vip" kind="Optional"/>'
    )
    prepare = services.haproxy_config()
    return Resource(name, xml, len(nodes), prepare=prepare, ready=_FETCH, packages=(SYSTEMD, "haproxy"))


def worker_unit(name: str, nodes: Sequence[str]) -> Resource:
    """A clone of the lab's own unit, which is named after it and has no port."""
    unit = write_file(
        f"/etc/systemd/system/{name}.service",
        "[Unit]",
        "Description=A worker of the lab",
        "[Service]",
        f"ExecStartPre=/usr/local/bin/lab-unit {name} start",
        f"ExecStart=/usr/local/bin/lab-unit {name} run",
        f"ExecReload=/usr/local/bin/lab-unit {name} reload",
        f"SyslogIdentifier={name}",
        "KillMode=mixed",
        "[Install]",
        "WantedBy=multi-user.target",
    )
    xml = clone(name, _unit(name, name), {})
    return Resource(name, xml, len(nodes), prepare=unit + "systemctl daemon-reload", packages=(SYSTEMD,))
