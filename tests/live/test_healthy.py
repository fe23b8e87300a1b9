"""A healthy service is rolled and drained with no refusal and no warning, whatever can be seen of it."""

import subprocess
from dataclasses import replace

import pytest

from lab.clients import HttpClient
from lab.cluster import databases, services
from tests.live.support import QUICK, Run, leftovers, other_than, primary

CLIENT_PORTS = 80, 3306, 5432, 5672, 6379, 6641, 6642
REDIS_CONFIG = "/etc/redis-lab/redis.conf"


def busiest(cluster, name):
    """The node that has the primary, the address or the only instance."""
    roles = cluster.roles("vip" if name == "haproxy-bundle" else name)
    return max(roles, key=lambda node: roles[node] == "Promoted")


def notes_of_a_roll_and_a_drain(cluster, name):
    """Each is typed on another node than the one that has most to lose."""
    runs = [
        Run(cluster, "restart", name, *QUICK, on=other_than(cluster, busiest(cluster, name))).ends(
            deadline=600
        )
    ]
    node = busiest(cluster, name)
    for command in ("drain", "undrain"):
        runs.append(Run(cluster, command, node, *QUICK, on=other_than(cluster, node)).ends(deadline=600))
    assert leftovers(cluster) == []
    return [note for run in runs for note in run.result["notes"]]


@pytest.mark.parametrize(
    "name",
    ["galera-bundle", "rabbitmq-bundle", "mysql-clone", "mariadb-clone", "pgsql-clone", "redis-bundle"],
)
def test_a_database_or_a_broker_behind_a_firewall_and_then_with_no_observer(cluster, name):
    cluster.add(name)

    cluster.firewall(CLIENT_PORTS)
    assert notes_of_a_roll_and_a_drain(cluster, name) == []

    cluster.firewall([])
    cluster.set_observer(on=False)
    assert notes_of_a_roll_and_a_drain(cluster, name) == []


@pytest.mark.parametrize("name", ["haproxy-bundle", "nginx-group"])
def test_an_address_that_never_answers_from_the_other_nodes_is_judged_on_its_own(cluster, name):
    cluster.add(name)

    with HttpClient(cluster) as client:
        cluster.firewall(CLIENT_PORTS)
        assert notes_of_a_roll_and_a_drain(cluster, name) == []
        cluster.firewall([])
        cluster.set_observer(on=False)
        assert notes_of_a_roll_and_a_drain(cluster, name) == []

    assert client.report.longest_gap < 5


def with_certificate(folder, tmp_path):
    """A shell script that puts the same key and certificate on every node."""
    request = ("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab")
    subprocess.run([*request, "-keyout", "key.pem", "-out", "cert.pem"], cwd=tmp_path, check=True, timeout=60)
    return "".join(
        services.write_file(f"{folder}/{name}", (tmp_path / name).read_text())
        for name in ("key.pem", "cert.pem")
    )


def redis_with_tls(cluster, tmp_path):
    settings = "".join(
        f"echo '{line}' >>{REDIS_CONFIG}\n"
        for line in (
            *("port 0", "tls-port 6379", "tls-replication yes", "tls-key-file /etc/redis-lab/key.pem"),
            *("tls-cert-file /etc/redis-lab/cert.pem", "tls-ca-cert-file /etc/redis-lab/cert.pem"),
        )
    )
    plain = cluster.resource("redis-bundle")
    return replace(
        plain, prepare=f"{plain.prepare}\n{with_certificate('/etc/redis-lab', tmp_path)}{settings}"
    )


def postgres_on_its_own_network(cluster, tmp_path):
    """It listens only on the address that its standbys follow, and on none that a node's name leads to."""
    plain = cluster.resource("pgsql-clone")
    own = plain.prepare.replace("listen_addresses = '*'", f"listen_addresses = '{services.POSTGRES_ADDRESS}'")
    # The setting belongs to the node's network namespace, whose /proc/sys is mounted read-only.
    any_address = "unshare --mount-proc sysctl --quiet net.ipv4.ip_nonlocal_bind=1"
    return replace(plain, prepare=f"{any_address}\n{own}")


def mariadb_that_requires_ssl(cluster, tmp_path):
    plain = cluster.resource("mariadb-clone")
    user = '<nvpair id="mariadb-instance_attributes-replication_user"'
    assert user in plain.xml
    prepare = (
        f"{with_certificate('/etc/mysql', tmp_path)}{plain.prepare}\n"
        f"printf 'ssl_%s=/etc/mysql/%s.pem\\n' key key cert cert >>{databases.MYSQL_CONFIG}\n"
        # Debian 12's agent passes MySQL's option, which MariaDB's client does not know.
        "sed -i s/--ssl-mode=REQUIRED/--ssl/ /usr/lib/ocf/lib/heartbeat/mysql-common.sh"
    )
    xml = plain.xml.replace(user, f'<nvpair id="ssl" name="replication_require_ssl" value="true"/>{user}')
    return replace(plain, xml=xml, prepare=prepare)


@pytest.mark.parametrize(
    ("build", "unobserved"),
    [
        (redis_with_tls, ("refused", "cannot-ask")),
        (postgres_on_its_own_network, ("ready", None)),
        (mariadb_that_requires_ssl, ("ready", None)),
    ],
)
def test_a_database_that_only_its_agents_way_reaches_is_never_taken_for_dead(
    cluster, tmp_path, build, unobserved
):
    resource = build(cluster, tmp_path)
    cluster.add(resource)

    assert notes_of_a_roll_and_a_drain(cluster, resource.name) == []

    cluster.set_observer(on=False)
    run = Run(cluster, "switchover", resource.name, on=primary(cluster, resource.name)).ends(0, 3)
    assert run.verdict == unobserved
