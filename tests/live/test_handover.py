"""A handover loses no write, and a replica that dies gets neither the primary nor the traffic."""

import shlex
import signal
import time

import pytest

from lab.clients import HttpClient, MySqlClient, RedisClient, SqlClient
from lab.cluster.databases import MYSQL_CLIENT
from lab.cluster.services import POSTGRES_ADDRESS
from tests.live.support import QUICK, Run, leftovers, other_than, ours, primary


def sql(cluster, node, statement):
    return cluster.run(node, "mariadb", "-NB", "--execute", statement).stdout.strip()


def as_client(cluster, statement):
    return cluster.spawn("node-1", *MYSQL_CLIENT, "-e", statement)


def scores(cluster):
    pairs = (
        (state.get("uname"), pair)
        for state in cluster.cib().iter("node_state")
        for pair in state.iter("nvpair")
    )
    return [node for node, pair in pairs if pair.get("name") == "master-mariadb"]


def slow_to_apply(cluster, name, rows):
    """A hook that starts an UPDATE after the checks. With no key, a replica scans the table for each row."""
    old = primary(cluster, name)
    table = f"create table nokey (k int, v int); insert into nokey select seq, 0 from seq_1_to_{rows}"
    sql(cluster, old, f"use lab; {table}; grant update on lab.* to client")
    update = "update nokey set v = v + 1 + if(k = 1, sleep(4), 0) order by k desc"
    hook = f"{shlex.join([*MYSQL_CLIENT, '-e', update])} >/run/update.log 2>&1 </dev/null &"
    cluster.path("node-0", "/run/hook").write_text(hook)
    return old, ("--before-each", "setsid sh /run/hook; sleep 0.3")


@pytest.mark.parametrize("name", ["mysql-clone", "mariadb-clone"])
def test_an_update_that_commits_during_the_demote_is_on_the_new_primary(cluster, name):
    cluster.add(name)
    old, hook = slow_to_apply(cluster, name, 12000)

    with MySqlClient(cluster) as client:
        run = Run(cluster, "switchover", name, *hook).ends()

    assert cluster.path("node-0", "/run/update.log").read_text() == ""
    assert primary(cluster, name) != old
    assert sql(cluster, primary(cluster, name), "select sum(v) from lab.nokey") == "12000"
    assert "lacks the last writes" in run.stderr
    assert (client.report.losses, leftovers(cluster)) == ((), [])


@pytest.mark.parametrize("name", ["mysql-clone", "mariadb-clone"])
def test_a_long_write_is_waited_for_and_blocks_no_other(cluster, name):
    cluster.add(name)
    with MySqlClient(cluster) as client:
        job = as_client(
            cluster, "insert into probe select concat('long', seq) from seq_1_to_18 where sleep(1) = 0"
        )
        time.sleep(2)
        run = Run(cluster, "switchover", name).ends()

    print(client.report)
    assert job.wait(5) == 0
    assert "a long write is running" in run.stderr
    assert (
        sql(cluster, primary(cluster, name), "select count(*) from lab.probe where value like 'long%'")
        == "18"
    )
    assert client.report.longest_gap < 10


@pytest.mark.parametrize("end", ["patience", "KILL", "INT"])
def test_the_old_primary_takes_writes_again_if_no_candidate_catches_up(cluster, end):
    name = "mysql-clone"
    cluster.add(name)
    old, hook = slow_to_apply(cluster, name, 25000)

    with MySqlClient(cluster) as client:
        run = Run(cluster, "switchover", name, *hook, "--timeout", "30")
        if end == "patience":
            assert run.ends(1).result["undone"] == [{"kind": "primary", "resource": name, "node": old}]
        else:
            cluster.until(lambda: run.has_printed("lacks the last writes"), 60, "the wait")
            run.process.send_signal(getattr(signal, f"SIG{end}"))
        cluster.until(lambda: "Promoted" in cluster.roles(name).values(), 70, "a primary")
        cluster.until(lambda: sql(cluster, old, "select @@read_only + 0") == "0", 30, "writes")

    assert primary(cluster, name) == old
    assert sql(cluster, old, "select sum(v) from lab.nokey") == "25000"
    assert client.report.losses == ()


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGINT], ids=lambda end: end.name)
def test_an_interrupted_mariadb_switchover_leaves_no_score_but_the_primarys(cluster, end):
    name = "mariadb-clone"
    cluster.add(name)
    _, hook = slow_to_apply(cluster, name, 100)

    with MySqlClient(cluster) as client:
        run = Run(cluster, "switchover", name, *hook)
        cluster.until(lambda: ours(cluster, "demote"), 60, "the demote")
        time.sleep(1)
        run.process.send_signal(end)
        time.sleep(8)
        cluster.until(lambda: "Promoted" in cluster.roles(name).values(), 90, "a primary")
        cluster.settle()

    print(client.report)
    assert scores(cluster) == [primary(cluster, name)]
    assert client.report.losses == ()


def test_postgres_waits_for_standbys_that_stream_but_have_stalled_and_for_a_long_write(cluster):
    cluster.add("pgsql-clone")
    old = primary(cluster, "pgsql-clone")
    stall = "p=$(pgrep -f 'postgres: .*[w]alreceiver'); kill -STOP $p; sleep 15; kill -CONT $p"

    with SqlClient(cluster) as client:
        for node in set(cluster.nodes) - {old}:
            cluster.spawn(node, "sh", "-c", stall)
        stalled = Run(cluster, "switchover", "pgsql-clone").ends()
        long = "insert into probe values ('long'); select pg_sleep(10)"
        psql = ("runuser", "-u", "postgres", "--", "psql", "-h", POSTGRES_ADDRESS, "-Xc", long)
        job = cluster.spawn(primary(cluster, "pgsql-clone"), *psql)
        time.sleep(3)
        busy = Run(cluster, "switchover", "pgsql-clone").ends()

    print(client.report)
    assert "has not caught up" in stalled.stderr
    assert ("a long write is running" in busy.stderr, job.wait(5)) == (True, 0)
    assert (client.report.losses, client.report.longest_gap < 12) == ((), True)


def crash_each_new(cluster, program, seconds):
    script = f"""old=$(pgrep -o -x {program})
    for _ in $(seq 600); do
        new=$(pgrep -o -x {program})
        if [ -n "$new" ] && [ "$new" != "$old" ]; then old=$new; (sleep {seconds}; kill -9 $new) & fi
        sleep 0.4
    done >/dev/null 2>&1"""
    for node in cluster.nodes:
        cluster.spawn(node, "sh", "-c", script)


def test_a_redis_that_crashes_20_s_after_its_start_ends_the_run_at_the_first_replica(cluster):
    cluster.add("redis-bundle")
    old = primary(cluster, "redis-bundle")
    crash_each_new(cluster, "redis-server", 20)

    with RedisClient(cluster) as client:
        run = Run(cluster, "restart", "redis-bundle", canary=True).ends(1)

    assert len(run.nodes) <= 1
    assert (primary(cluster, "redis-bundle"), client.report.losses) == (old, ())
    assert client.report.longest_gap < 2


def test_a_galera_that_crashes_20_s_after_its_start_costs_one_member(cluster):
    cluster.add("galera-bundle")
    find = ("pgrep", "--oldest", "--exact", "mariadbd")
    before = {node: cluster.run(node, *find).stdout for node in cluster.nodes}
    crash_each_new(cluster, "mariadbd", 20)

    Run(cluster, "restart", "galera-bundle", canary=True).ends(1)

    assert sum(cluster.run(node, *find, check=False).stdout == pid for node, pid in before.items()) == 2


def test_an_update_goes_back_when_an_agent_with_no_port_dies_8_s_after_its_start(cluster):
    cluster.add("web-clone")
    cluster.fault("web-clone", dies_after=8)
    run = Run(cluster, "update", "web-clone", "edition=2", canary=True)
    run.reaches("web-clone", "exit", phase="end")
    cluster.clear_faults()

    assert run.ends(1).verdict == ("failed", "definition-failed")
    assert list(run.starts("web-clone")) == ["node-0"]
    assert "edition" not in cluster.ask("cibadmin", "--query", "--scope", "resources")


def test_the_address_moves_first_when_a_node_has_no_replica(cluster):
    cluster.add("haproxy-bundle")
    home = next(iter(cluster.roles("vip")))
    spare = other_than(cluster, home)
    cluster.ask("crm_resource", "--ban", "--resource", "haproxy-bundle", "--node", spare)
    cluster.settle()
    two = '<bundle id="haproxy-bundle"><podman replicas="2"/></bundle>'
    cluster.ask("cibadmin", "--modify", "--xml-text", two)
    cluster.ask("crm_resource", "--clear", "--resource", "haproxy-bundle")
    cluster.settle()
    hosts = set(cluster.roles("haproxy-bundle"))

    with HttpClient(cluster) as client:
        run = Run(cluster, "restart", "haproxy-bundle", *QUICK).ends()

    assert "first moving vip away" in run.stderr
    assert (client.report.failed, set(cluster.roles("haproxy-bundle"))) == (0, hosts)


@pytest.mark.parametrize("name", ["mysql-clone", "redis-bundle", "pgsql-clone"])
def test_a_database_is_handed_over_from_a_node_that_has_no_replica(cluster, name):
    cluster.add(name)
    cluster.create(f'<rsc_location id="not-there" rsc="{name}" node="remote-0" score="-INFINITY"/>')
    remote = cluster.add_remote()
    old = primary(cluster, name)

    run = Run(cluster, "switchover", name, on=remote).ends()

    assert run.result["notes"] == [f"The constraint not-there keeps it off {remote}."]
    assert primary(cluster, name) != old


def test_a_primary_that_a_preference_takes_back_after_undrain_has_the_last_write(cluster):
    name = "mysql-clone"
    cluster.add(name)
    home = primary(cluster, name)
    cluster.create(f'<rsc_location id="home" rsc="{name}" role="Promoted" node="{home}" score="100000"/>')

    with MySqlClient(cluster, is_heavy=True) as client:
        Run(cluster, "drain", home, *QUICK).ends()
        run = Run(cluster, "undrain", home, *QUICK).ends()

    print(client.report)
    assert f"stopping the writes to {name}" in run.stderr
    assert (primary(cluster, name), client.report.losses, leftovers(cluster)) == (home, (), [])
