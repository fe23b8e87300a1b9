"""The user's commands, and what the agents' modules ask, in whole runs on a cluster in a file."""

from itertools import groupby

import pytest

from tests.faults import STREAMING
from tests.file_cluster import EACH_ONCE, NODES, FileCluster, empty, shape
from tests.files import FIXTURES

RABBIT = shape("mq-bundle").replace(
    'provider="lab" type="Service"', 'provider="heartbeat" type="rabbitmq-cluster"'
)


def noting(file, word):
    return f'echo {word} "$PCMK_RESTART_NODE" >>{file}'


def test_the_commands_run_in_their_order(filed, tmp_path):
    log = tmp_path / "log"
    flags = [
        each
        for flag in ("check-cmd", "before-each", "health-cmd", "after-each")
        for each in (f"--{flag}", noting(log, flag))
    ]

    assert filed.add("web-clone").run("restart", "web-clone", *flags).code == 0

    def step(node):
        peers = [f"health-cmd {peer}" for peer in NODES if peer != node]
        return [*peers, f"before-each {node}", *peers, f"health-cmd {node}", f"after-each {node}"]

    steps, recheck = [line for node in NODES for line in step(node)], [f"health-cmd {node}" for node in NODES]
    ran = [line for line, _ in groupby(log.read_text().splitlines())]  # the watch repeats the health command
    assert ran == ["check-cmd node-0", *steps, *recheck]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("flag", "node", "verdict", "restarted"),
    [
        ("--check-cmd", "node-0", (3, "check-failed"), 0),
        ("--before-each", "node-1", (1, "hook-failed"), 1),
        ("--after-each", "node-1", (1, "hook-failed"), 2),
    ],
)
def test_a_command_that_fails_ends_the_run(filed, flag, node, verdict, restarted):
    line = f'[ "$PCMK_RESTART_NODE" != {node} ] || {{ echo line 7 is wrong; exit 1; }}'

    ran = filed.add("web-clone", "single").run("restart", "web-clone", "single", flag, line, "--timeout", "5")

    assert (ran.code, ran.json["results"][0]["reason"]) == verdict
    assert (list(filed.starts("web-clone")), filed.starts("single")) == (list(NODES[:restarted]), {})
    assert ("line 7 is wrong" in ran.out, filed.leftovers()) == (flag.endswith("-cmd"), [])


def test_a_replica_that_failed_our_checks_counts_as_down_until_it_restarts(filed):
    filed.add("web-clone").run("restart", "web-clone", "--health-cmd", "false", "--timeout", "5")

    assert filed.run("restart", "web-clone", "--node", "node-1").verdict == (3, "would-exceed-unavailable")
    assert filed.run("restart", "web-clone", on="node-2").nodes[0] == "node-0"


def test_a_replica_that_falls_over_while_it_is_watched_fails(filed, tmp_path):
    once = f'[ "$PCMK_RESTART_NODE" != node-0 ] || mkdir {tmp_path}/asked'

    assert filed.add("web-clone").run(
        "restart", "web-clone", "--health-cmd", once, "--min-healthy", "9"
    ).verdict == (1, "unhealthy")
    assert filed.starts("web-clone") == {"node-0": 1}


def test_a_health_command_that_floods_its_output_costs_no_memory(filed):
    ran = filed.add("single").run("restart", "single", "--health-cmd", "yes | head -c 300M; exit 127")

    assert (ran.verdict, len(ran.out) < 2000) == ((1, "unhealthy"), True)


def test_the_new_primary_must_pass_the_health_command_before_the_old_one_stops(filed):
    old = filed.add("store-clone").primary("store-clone")

    ran = filed.run(
        "restart",
        "store-clone",
        "--health-cmd",
        f'[ "$PCMK_RESTART_ROLE" != Promoted ] || [ "$PCMK_RESTART_NODE" = {old} ]',
        "--timeout",
        "5",
    )

    assert ran.verdict == (1, "unhealthy")
    assert (old in filed.starts("store-clone"), filed.primary("store-clone")) == (False, old)


@pytest.mark.parametrize(
    ("state", "verdict"), [('{"Running": true}', (0, None)), ('{"ExitCode": 9}', (1, "unhealthy"))]
)
def test_a_plain_container_here_is_watched_through_its_engine(filed, state, verdict):
    filed.add("proxy-bundle").programs["podman"] = lambda node, arguments: (0, f'[{{"State": {state}}}]')
    began = filed.time

    assert filed.run("restart", "proxy-bundle", "--local").verdict == verdict
    assert (filed.time - began >= 5) is (verdict[0] == 0)


class Broker:
    """What RabbitMQ's tools say. Its agent takes a member out of every queue when that stops."""

    def __init__(self, filed, **queues):
        self.filed, self.queues, self.seen = (
            filed,
            {name: set(members) for name, members in queues.items()},
            0,
        )
        self.nodes = filed.root.xpath("configuration/nodes/node/@uname")
        filed.programs["podman"] = self

    def __call__(self, node, arguments):
        for stop in self.filed.actions("mq-bundle", "stop")[self.seen :]:
            self.seen += 1
            for members in self.queues.values():
                members.discard(stop.host)
        if "grow" in arguments:
            for name, members in self.queues.items():
                if "".join(f"\\x{each:02x}" for each in name.encode()) in arguments[-1]:
                    members.add(arguments[arguments.index("grow") + 1].partition("@")[2])
            return 0, ""
        listed = {
            name: ",".join(f"rabbit@{each}" for each in members) for name, members in self.queues.items()
        }
        lines = [f"queue quorum 2f {name.encode().hex()} 0 :{each} :{each}" for name, each in listed.items()]
        running = ",".join(f"rabbit@{each}" for each in self.nodes)
        return 0, "\n".join([*lines, "running :" + running + " :"])


def test_each_quorum_queue_gets_back_the_members_it_had(tools, tmp_path):
    nodes = (*NODES, "node-3")
    filed = FileCluster(tmp_path, empty(nodes)).add(RABBIT.replace('replicas="3"', 'replicas="4"'))
    broker = Broker(filed, orders=NODES, logs=nodes[1:])

    assert filed.run("restart", "mq-bundle").verdict == (0, None)

    assert broker.queues == {"orders": set(NODES), "logs": set(nodes[1:])}


def test_a_member_that_a_queue_needs_is_not_stopped(filed):
    Broker(filed.add(RABBIT), orders=NODES[:2])

    ran = filed.run("restart", "mq-bundle")

    assert (ran.verdict, filed.log) == ((3, "peer-not-ready"), [])
    assert "'orders'" in ran.result["message"]


def test_a_killed_run_does_not_forget_what_it_owes_a_queue(filed):
    broker = Broker(filed.add(RABBIT), orders=NODES)
    filed.run("restart", "mq-bundle", "--local", killed_after=3)
    filed.sleep(1)
    filed.sleep(60)
    with filed.editing() as root:  # not even if its journal is lost
        root.find("configuration/resources").remove(root.find(".//template"))

    assert filed.run("status", "--check").code == 3
    assert filed.run("recover", on="node-1").code == 0

    assert (broker.queues["orders"], filed.starts("mq-bundle")) == (set(NODES), {"node-0": 1})
    assert filed.run("status", "--check").code == 0


def test_with_no_broker_to_ask_it_takes_force(filed):
    refused = filed.add(RABBIT).run("restart", "mq-bundle")

    assert (refused.verdict, filed.log) == ((3, "cannot-ask"), [])
    assert "podman cannot be run" in refused.result["message"]
    forced = filed.run("restart", "mq-bundle", "--force")
    assert (forced.code, filed.starts("mq-bundle")) == (0, EACH_ONCE)
    assert any("cannot be asked" in note for note in forced.result["notes"])


@pytest.fixture
def paf(tools, tmp_path):
    return FileCluster(tmp_path, (FIXTURES / "promotion-scores-shuffle.cib.xml").read_text())


def test_pafs_switchover_is_its_primarys_restart(paf):
    paf.programs["timeout"] = lambda node, arguments: (0, STREAMING)

    ran = paf.run("restart", "db-clone")

    assert [step["mechanism"] for step in ran.result["steps"]] == ["ban", "ban", "switchover"]
    assert paf.starts("db-clone") == {"node-1": 1, "node-2": 1}
    assert [each.host for each in paf.actions("db-clone", "demote")] == ["node-0"]


def test_standbys_that_do_not_stream_are_not_ready_whatever_their_scores(paf):
    paf.programs["timeout"] = lambda node, arguments: (0, "")

    assert paf.run("restart", "db-clone").verdict == (3, "peer-not-ready")
    assert paf.run("switchover", "db-clone").verdict == (3, "peer-not-ready")
    assert not paf.log


@pytest.mark.parametrize(
    ("refusing", "verdict"), [(NODES, (0, None)), (NODES[1:], (3, "peer-not-ready"))], ids=["all", "peers"]
)
def test_a_refused_connection_says_no_only_where_that_way_leads_to_some_replica(paf, refusing, verdict):
    def psql(node, arguments):
        is_refused = any(f"--host={each}" in arguments for each in refusing)
        return (2, "psql: error: Connection refused") if is_refused else (0, STREAMING)

    paf.programs["timeout"] = psql

    assert paf.run("switchover", "db-clone").verdict == verdict


def test_where_postgresql_cannot_be_asked_its_next_monitor_is_waited_for(paf):
    caller = paf.spawn("restart", "db-clone", "--node", "node-0")
    paf.sleep(14)
    for node in NODES[1:]:
        paf.set(node, "instance_attributes", **{"master-db": -1000})

    assert caller.ends().code == 3
    assert not paf.actions("db-clone", "demote")
