"""Services that hold data, under their stock agents: a healthy one is rolled, and one at risk is refused."""

import shlex

import pytest

from lab.clients import AmqpClient, MySqlClient, OvsdbClient, SqlClient, amqp
from lab.clients.subjects import SUBJECTS
from lab.cluster.databases import OVN_ADDRESS
from lab.cluster.services import REDIS_LOGIN, in_container
from tests.live.support import Run, leftovers, other_than, primary


def warnings(run):
    return [note for result in run.json["results"] for note in result["notes"]]


# MySQL


def mariadb(cluster, node, statement):
    return cluster.run(node, "mariadb", "--execute", statement).stdout


def replicates(cluster, node):
    return mariadb(cluster, node, r"show slave status\G").count("_Running: Yes") == 2


@pytest.mark.parametrize("agent", ["mysql", "mariadb"])
def test_mysql_loses_no_row_in_a_restart_a_switchover_a_drain_and_an_update(cluster, agent):
    subject, name = SUBJECTS[agent], f"{agent}-clone"
    cluster.add(name)
    before, first = subject.processes(cluster), primary(cluster, name)

    with MySqlClient(cluster) as client:
        runs = [Run(cluster, "restart", name).ends()]
        assert (runs[0].nodes[-1], subject.not_restarted(cluster, before)) == (first, [])

        second = primary(cluster, name)
        runs.append(Run(cluster, "switchover", name, "--to", first).ends())
        assert (primary(cluster, name), replicates(cluster, second)) == (first, True)

        runs.append(Run(cluster, "drain", first, on=first).ends())
        runs.append(Run(cluster, "undrain", first, on=first).ends())
        assert replicates(cluster, first)

        runs.append(Run(cluster, "update", name, "additional_parameters=--max-connections=77").ends())
        assert all("77" in mariadb(cluster, node, "select @@max_connections") for node in cluster.nodes)

    print(client.report)
    assert (client.report.losses, leftovers(cluster)) == ((), [])
    assert [note for run in runs for note in warnings(run)] == []


def test_a_dead_mysql_replica_is_refused_and_one_that_lags_is_waited_for(cluster):
    cluster.add("mysql-clone")
    old = primary(cluster, "mysql-clone")
    replicas = [node for node in cluster.nodes if node != old]

    with MySqlClient(cluster) as client:
        mariadb(cluster, replicas[0], "stop slave io_thread")
        refused = Run(cluster, "drain", old).ends(3)
        assert refused.verdict == ("refused", "peer-not-ready")
        assert f"the replica on {replicas[0]} does not replicate" in refused.result["message"]

        for node in replicas:
            mariadb(cluster, node, "stop slave; change master to master_delay = 600; start slave")
        waiting = Run(cluster, "drain", old)
        cluster.until(lambda: waiting.has_printed("has not caught up"), 90, "the run to see the lag")
        cluster.until(lambda: int(lag_of(cluster, replicas[1])) >= 15, 60, "a lag")
        assert (waiting.process.poll(), primary(cluster, "mysql-clone")) == (None, old)
        for node in replicas:
            mariadb(cluster, node, "stop slave; change master to master_delay = 0; start slave")
        waiting.ends()

    assert (client.report.losses, primary(cluster, "mysql-clone") in replicas) == ((), True)


def lag_of(cluster, node):
    seconds = (
        mariadb(cluster, node, r"show slave status\G").partition("Seconds_Behind_Master: ")[2].split()[0]
    )
    return seconds.replace("NULL", "0")


# Redis


def test_a_redis_replica_that_comes_back_refusing_connections_ends_the_run(cluster):
    cluster.add("redis-bundle")
    before = SUBJECTS["redis"].processes(cluster)
    for node in cluster.nodes:
        config = cluster.path(node, "/etc/redis-lab/redis.conf")
        config.write_text(config.read_text().replace("bind 0.0.0.0", "bind 127.0.0.1"))

    run = Run(cluster, "restart", "redis-bundle", "--timeout", "45").ends(1)

    assert run.verdict == ("failed", "unhealthy")
    untouched = SUBJECTS["redis"].not_restarted(cluster, before)
    assert len(untouched) == 2
    for node in untouched:
        assert cluster.run(node, "redis-cli", "-h", node, "ping", env=REDIS_LOGIN).stdout == "PONG\n"


# RabbitMQ


def rabbitmq(cluster, *argv):
    return cluster.run("node-2", "sh", "-c", in_container("rabbitmq-bundle", shlex.join(argv))).stdout


def declare(cluster, name, kind):
    """A classic queue lives on node-2."""
    arguments = f'[{{<<"x-queue-type">>, longstr, <<"{kind}">>}}]'
    queue = f'{{resource, <<"/">>, queue, <<"{name}">>}}'
    call = f'{{new, _}} = rabbit_amqqueue:declare({queue}, true, false, {arguments}, none, <<"lab">>), ok.'
    rabbitmq(cluster, "rabbitmqctl", "eval", call)


def test_rabbitmq_keeps_a_queues_only_copy_a_streams_replicas_and_mirrors_with_manual_sync(cluster):
    cluster.add("rabbitmq-bundle")
    for name, kind in [("orders", "classic"), ("events", "stream")]:
        declare(cluster, name, kind)
        amqp.publish(cluster, name, 100)

    for options in (["--node", "node-2"], ["--strategy", "all-at-once"]):
        refused = Run(cluster, "restart", "rabbitmq-bundle", *options).ends(3)
        assert (refused.verdict, refused.result["steps"]) == (("refused", "would-lose-data"), [])
        assert "'orders' with 100 messages" in refused.result["message"]

    has_mirrors = cluster.release == "bookworm"
    if has_mirrors:
        rabbitmq(
            cluster, "rabbitmqctl", "set_policy", "mirrors", "^orders$", '{"ha-mode":"exactly","ha-params":2}'
        )
        Run(cluster, "restart", "rabbitmq-bundle", "--node", "node-2", "--preflight").ends()
        synced = rabbitmq(cluster, "rabbitmqctl", "list_queues", "name", "synchronised_slave_pids")
        assert "orders\t[]" in synced
    else:
        rabbitmq(cluster, "rabbitmqctl", "purge_queue", "orders")
    with AmqpClient(cluster) as client:
        run = Run(cluster, "restart", "rabbitmq-bundle").ends(deadline=900)

    assert (client.report.losses, warnings(run)) == ((), [])
    copies = rabbitmq(cluster, "rabbitmqctl", "eval", 'rabbit_stream_queue:status(<<"/">>, <<"events">>).')
    assert copies.count("{offset,99}") == 3
    if has_mirrors:
        assert "orders\t100" in rabbitmq(cluster, "rabbitmqctl", "list_queues", "name", "messages")


# OVN


def test_ovn_is_rolled_and_a_backup_that_is_not_in_sync_is_not_promoted(cluster):
    cluster.add("ovn-clone")
    first = primary(cluster, "ovn-clone")

    with OvsdbClient(cluster) as client:
        run = Run(cluster, "restart", "ovn-clone", on=first).ends()
        assert (run.nodes[-1], warnings(run)) == (first, [])
        drained = [Run(cluster, verb, first, "--min-healthy", "1").ends() for verb in ("drain", "undrain")]
        assert [note for run in drained for note in warnings(run)] == []

        second = primary(cluster, "ovn-clone")
        control = ("ovs-appctl", "-t", "/var/run/ovn/ovnnb_db.ctl")
        cluster.run(first, *control, "ovsdb-server/set-active-ovsdb-server", f"tcp:{OVN_ADDRESS}:1")
        cluster.run(first, *control, "ovsdb-server/connect-active-ovsdb-server")
        third = other_than(cluster, first, second)
        runs = [
            Run(cluster, "switchover", "ovn-clone", "--to", first, on=node).ends(3)
            for node in (first, second, third)
        ]
        assert [run.result["reason"] for run in runs] == ["peer-not-ready"] * 3

        cluster.set_observer(on=False)
        blind = Run(cluster, "switchover", "ovn-clone", "--to", first, on=third).ends(3)
        assert blind.result["reason"] == "cannot-ask"

        Run(cluster, "switchover", "ovn-clone", on=third).ends()
        assert primary(cluster, "ovn-clone") == third

    print(client.report)
    assert client.report.losses == ()


# PostgreSQL under ocf:heartbeat:pgsql


def test_pgsqls_standbys_are_rolled_and_one_that_is_alone_counts_as_down(cluster):
    cluster.add("pgsql-stock-clone")
    name, leader = "pgsql-stock-clone", primary(cluster, "pgsql-stock-clone")
    alone, other = (node for node in cluster.nodes if node != leader)

    with SqlClient(cluster) as client:
        assert Run(cluster, "restart", name).ends(3).verdict == ("refused", "primary-would-not-rejoin")
        run = Run(cluster, "restart", name, "--primary", "skip").ends()
        assert (sorted(run.nodes), warnings(run)) == ([alone, other], [])

        psql = ("runuser", "-u", "postgres", "--", "psql", "--host=/tmp", "-Xc")
        cluster.run(alone, *psql, "alter system set primary_conninfo = 'host=127.0.0.1 port=1'")
        cluster.run(alone, *psql, "select pg_reload_conf()")
        status = (
            "crm_attribute",
            "--node",
            alone,
            "--lifetime=reboot",
            "--name=pgsql-stock-status",
            "--query",
        )
        cluster.until(lambda: "HS:alone" in cluster.ask(*status), 60, "the standby to be alone")
        refused = Run(cluster, "restart", name, "--node", other).ends(3)

    assert (refused.verdict, client.report.losses) == (("refused", "would-exceed-unavailable"), ())
    assert "HS:alone" in refused.result["message"]


def test_a_refused_update_leaves_the_files_that_pgsqls_validation_edits(cluster):
    cluster.add("pgsql-stock-clone")
    listing = "md5sum /var/lib/postgresql/stock/*.conf"
    before = [cluster.run(node, "sh", "-c", listing).stdout for node in cluster.nodes]

    # The agent adds an include of a file in that folder, and only then finds that it cannot make it.
    run = Run(cluster, "update", "pgsql-stock-clone", "tmpdir=/proc/typo", "--primary", "skip").ends(3)

    assert run.verdict == ("refused", "invalid-parameters")
    assert [cluster.run(node, "sh", "-c", listing).stdout for node in cluster.nodes] == before
