"""The lab's real services, and their clients: each sees no harm in careful steps, and sees it in others."""

import time
from http.client import HTTPConnection

import pytest

from lab import Cluster, LabError
from lab.benchmark.services import BY_HAND
from lab.clients import AmqpClient, HttpClient, RedisClient, SqlClient
from lab.clients.subjects import SUBJECTS
from lab.cluster.services import REDIS_LOGIN


def restart_by_hand(cluster: Cluster, service: str) -> None:
    subject = SUBJECTS[service]
    before = subject.processes(cluster)
    assert subject.not_restarted(cluster, before) == cluster.nodes
    with subject.client(cluster) as client:
        cluster.run("node-0", BY_HAND, service, timeout=900)
    assert client.report.losses == ()
    assert subject.not_restarted(cluster, before) == []


def restart_by_pcs(cluster: Cluster, bundle: str) -> None:
    """The two steps of `pcs resource restart`, which on Pacemaker 3.0.0 takes every bundle for stopped."""
    for step in ("disable", "enable"):
        cluster.run("node-0", "pcs", "resource", step, bundle, "--wait=600", timeout=630)


def test_haproxy_fails_requests_under_pcs_and_none_by_hand(cluster: Cluster) -> None:
    cluster.add("haproxy-bundle")
    restart_by_hand(cluster, "haproxy")

    with HttpClient(cluster) as client:
        restart_by_pcs(cluster, "haproxy-bundle")
    assert client.report.failed and client.report.losses


def test_a_connection_open_while_the_address_moves_fails_and_is_nobodys_fault(cluster, monkeypatch):
    cluster.add("haproxy-bundle")
    connect = HTTPConnection.connect
    monkeypatch.setattr(HTTPConnection, "connect", lambda self: (connect(self), time.sleep(0.3)))

    with HttpClient(cluster) as client:
        cluster.run("node-0", "pcmk-restart", "restart", "haproxy-bundle")

    assert client.report.failed
    assert client.report.losses == ()


def test_rabbitmq_loses_messages_under_pcs_and_none_by_hand(cluster: Cluster) -> None:
    cluster.add("rabbitmq-bundle")
    restart_by_hand(cluster, "rabbitmq")

    with AmqpClient(cluster) as client:
        restart_by_pcs(cluster, "rabbitmq-bundle")
    assert client.report.lost == client.report.acknowledged > 0
    assert client.report.members == 0


def test_postgresql_loses_no_row_by_hand_and_a_missing_one_is_noticed(cluster: Cluster) -> None:
    cluster.add("pgsql-clone")
    restart_by_hand(cluster, "postgres")

    (primary,) = cluster.roles("pgsql-vip")
    psql = ("psql", "--host", primary, "--username", "postgres", "--command")
    cluster.run(primary, *psql, "truncate probe")
    with SqlClient(cluster) as client:
        cluster.run(primary, *psql, "delete from probe where value = (select min(value) from probe)")
    assert client.report.lost == 1


def test_a_write_that_redis_drops_and_a_pause_are_noticed(cluster: Cluster) -> None:
    cluster.add("redis-bundle")
    primary = next(node for node, role in cluster.roles("redis-bundle").items() if role == "Promoted")
    with RedisClient(cluster) as client:
        cluster.run(primary, "redis-cli", "spop", "probe", env=REDIS_LOGIN)
        cluster.run(primary, "redis-cli", "client", "pause", "2000", env=REDIS_LOGIN)
        time.sleep(2)
    assert client.report.lost == 1
    assert client.report.longest_gap >= 1.9


def test_a_heavy_service_does_not_reboot_nodes_under_other_resources(cluster: Cluster) -> None:
    cluster.add("single")
    with pytest.raises(LabError, match=r"add it before the others|does not have pgsql-clone"):
        cluster.add("pgsql-clone")


def test_the_previous_release_runs_its_own_code_on_every_node(cluster: Cluster) -> None:
    command = cluster.install_release()
    cluster.add("web-clone")
    for node in cluster.nodes:
        done = cluster.run(node, command, "status", env={"PYTHONVERBOSE": "1"})
        assert "web-clone" in done.stdout
        assert f"/opt/{command}/pcmk_restart/cib.py" in done.stderr
