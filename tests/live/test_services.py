"""Real services with their stock agents, as their clients see them."""

import shlex

import pytest

from lab.clients import AmqpClient, GaleraClient, HttpClient, SqlClient
from lab.cluster.config import PACEMAKER_LOG
from lab.cluster.services import HAPROXY_CONFIG, POSTGRES_CONFIG, in_container
from tests.live.support import Run, leftovers, other_than, primary, status

CHECK = f"haproxy -c -f {HAPROXY_CONFIG}"


def containers(cluster):
    return [cluster.run(node, "podman", "ps", "--quiet").stdout for node in cluster.nodes]


def rewrite(cluster, node, path, old, new):
    file = cluster.path(node, path)
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def sql(cluster, node, statement):
    return cluster.run(node, "runuser", "-u", "postgres", "--", "psql", "-XAtc", statement).stdout.strip()


def server_starts(cluster):
    return {node: sql(cluster, node, "select pg_postmaster_start_time()") for node in cluster.nodes}


@pytest.mark.short
def test_haproxys_address_moves_once_and_first_and_no_request_fails(cluster):
    cluster.add("haproxy-bundle")
    (home,), before = cluster.roles("vip"), containers(cluster)

    with HttpClient(cluster) as client:
        run = Run(cluster, "restart", "haproxy-bundle", on=other_than(cluster, home)).ends()

    assert not client.report.losses
    assert (run.nodes[-1], [len(step["collateral"]) for step in run.result["steps"]]) == (home, [0, 0, 1])
    assert len({answer.split()[-1] for answer in client.answers}) == 2
    assert not set(containers(cluster)) & set(before)


def test_a_bad_config_is_refused_by_the_check_and_otherwise_shown_from_the_log(cluster):
    cluster.add("haproxy-bundle")
    here, before = other_than(cluster, *cluster.roles("vip")), containers(cluster)
    rewrite(cluster, here, HAPROXY_CONFIG, "frontend", "frontned")

    checked = Run(cluster, "restart", "haproxy-bundle", "--check-cmd", CHECK, on=here).ends(3)

    assert (checked.verdict, containers(cluster)) == (("refused", "check-failed"), before)
    overridden = Run(cluster, "restart", "haproxy-bundle", "--override", "invalid-config", on=here).ends(1)
    assert "frontned" in overridden.result["message"]


def test_a_reload_keeps_the_container_and_records_the_hash_and_a_mount_is_rolled(cluster):
    cluster.add("haproxy-bundle")
    (home,), before = cluster.roles("vip"), containers(cluster)
    rewrite(cluster, home, HAPROXY_CONFIG, "v1", "v2")
    reload = (
        "reload",
        "haproxy-bundle",
        "--signal",
        "USR2",
        "--if-changed",
        HAPROXY_CONFIG,
        "--check-cmd",
        CHECK,
    )

    with HttpClient(cluster) as client:
        changed = [Run(cluster, *reload, on=home).ends().json["changed"] for _ in range(2)]
        assert (changed, containers(cluster)) == ([True, False], before)
        Run(cluster, "update", "haproxy-bundle", "--mount", "/etc/ssl:/etc/tls:ro").ends()

    assert not client.report.losses
    assert f"v2 on {home}" in {answer.strip() for answer in client.answers}
    for each in status(cluster, "haproxy-bundle")["replicas"]:
        cluster.run(each["node"], "podman", "exec", each["container"], "test", "-d", "/etc/tls")


def test_rabbitmq_loses_no_message_and_no_member_even_if_the_run_is_killed(cluster):
    cluster.add("rabbitmq-bundle")

    def control(*arguments):
        line = in_container("rabbitmq-bundle", shlex.join(["rabbitmqctl", "--quiet", *arguments]))
        return cluster.run("node-2", "sh", "-c", line).stdout

    has_mirrors = control("version").startswith("3.")
    if has_mirrors:
        control("set_policy", "mirrors", "^old", '{"ha-mode":"all","ha-sync-mode":"automatic"}')
        queue = '{resource, <<"/">>, queue, <<"old">>}'
        control("eval", f'rabbit_amqqueue:declare({queue}, true, false, [], none, <<"guest">>).')

    with AmqpClient(cluster) as client:
        killed = Run(cluster, "restart", "rabbitmq-bundle", "--node", "node-0", "--node", "node-1")
        cluster.until(lambda: "node-0" not in cluster.roles("rabbitmq-bundle"), 120, "a member to stop")
        killed.kill()
        Run(cluster, "recover", on="node-2").ends(deadline=600)

    assert (client.report.losses, client.report.members, leftovers(cluster)) == ((), 3, [])
    if has_mirrors:
        assert control("list_queues", "synchronised_slave_pids").count("<rabbit@") == 2


class Flood(AmqpClient):
    interval = 0.001


def test_a_member_that_rejoins_from_a_snapshot_catches_up(cluster):
    cluster.add("rabbitmq-bundle")
    # RabbitMQ takes a snapshot as the client reads this backlog back, which it does through node-0.
    with Flood(cluster) as flood:
        cluster.until(lambda: len(flood._acknowledged) > 12_000, 300, "a backlog")

    with AmqpClient(cluster) as client:
        Run(cluster, "restart", "rabbitmq-bundle", "--node", "node-0", on="node-1").ends(deadline=600)

    assert (client.report.losses, client.report.members) == ((), 3)


def test_postgresql_is_rolled_by_restart_by_update_and_node_by_node(cluster):
    cluster.add("pgsql-clone")
    before, old = server_starts(cluster), primary(cluster, "pgsql-clone")

    with SqlClient(cluster) as client:
        run = Run(cluster, "restart", "pgsql-clone", on=other_than(cluster, old)).ends()
        assert (run.nodes[-1], run.result["steps"][-1]["mechanism"]) == (old, "switchover")
        assert not set(server_starts(cluster).items()) & set(before.items())
        assert (
            "stop operation for pgsql on"
            not in cluster.path(old, PACEMAKER_LOG).read_text().partition("promote operation for pgsql on")[2]
        )

        Run(cluster, "update", "pgsql-clone", "maxlag=100000000").ends()

        for size, is_first in (("7MB", True), ("9MB", False)):
            leader = primary(cluster, "pgsql-clone")
            for node in sorted(cluster.nodes, key=lambda node: (node == leader) != is_first):
                with cluster.path(node, POSTGRES_CONFIG).open("a") as file:
                    file.write(f"wal_buffers = {size}\n")
                Run(cluster, "restart", "pgsql-clone", "--if-changed", POSTGRES_CONFIG, on=node).ends()
            assert {sql(cluster, node, "show wal_buffers") for node in cluster.nodes} == {size}

    assert not client.report.losses


def test_standbys_that_do_not_replicate_keep_the_primary_from_being_touched(cluster):
    cluster.add("pgsql-clone")
    old, before = primary(cluster, "pgsql-clone"), server_starts(cluster)
    for node in set(cluster.nodes) - {old}:
        sql(
            cluster,
            node,
            f"alter system set primary_conninfo = 'host=127.0.0.1 port=1 application_name={node}'",
        )
        sql(cluster, node, "select pg_reload_conf()")
    cluster.until(
        lambda: not sql(cluster, old, "select 1 from pg_stat_replication"), 20, "replication to end"
    )

    runs = [
        Run(cluster, "restart", "pgsql-clone", "--node", old, on=node)
        for node in (old, other_than(cluster, old))
    ]

    assert all("--primary in-place" not in run.ends(3).result["message"] for run in runs)
    assert (primary(cluster, "pgsql-clone"), server_starts(cluster)) == (old, before)


def patch_day(cluster):
    for node in cluster.nodes:
        here = other_than(cluster, node)
        Run(cluster, "drain", node, on=here).ends(deadline=600)
        assert f"Standby: {node}" in cluster.run(here, "pcs", "status", "nodes").stdout
        second = Run(cluster, "drain", other_than(cluster, node, here), on=here).ends(3)
        assert second.verdict == ("refused", "would-lose-majority")
        cluster.stop_node(node)
        cluster.kill_node(node)
        cluster.boot_node(node)
        Run(cluster, "undrain", node, on=here).ends(deadline=600)
        Run(cluster, "status", "--check", on=here).ends()


def test_every_node_is_drained_rebooted_and_brought_back_under_load(cluster):
    for name in ("pgsql-clone", "haproxy-bundle", "galera-bundle"):
        cluster.add(name)

    with GaleraClient(cluster) as galera, HttpClient(cluster) as http, SqlClient(cluster) as rows:
        patch_day(cluster)

    print(galera.report, http.report, rows.report)
    assert (http.report.losses, rows.report.losses) == ((), ())
    assert (galera.report.longest_gap <= 3, galera.report.most_down, galera.report.all_serving_at_end) == (
        True,
        1,
        True,
    )


def test_rabbitmq_is_whole_again_when_undrain_returns(cluster):
    cluster.add("rabbitmq-bundle")

    with AmqpClient(cluster) as client:
        patch_day(cluster)

    assert (client.report.losses, client.report.members) == ((), 3)
