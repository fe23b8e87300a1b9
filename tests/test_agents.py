"""What the agents' modules make of their services' answers."""

import re
import subprocess

import pytest

from pcmk_restart import agents
from pcmk_restart.agents.base import YES, CannotAsk, Case, Disruption, No, Read, Reply, Setup, Unanswered
from pcmk_restart.formats import packing
from pcmk_restart.model.snapshot import Replica, Resource
from pcmk_restart.reasons import Reason

HOSTS = ("a", "b", "c")
ONE_PRIMARY = ("Promoted", "Unpromoted", "Unpromoted")
ALL_PRIMARIES = ("Promoted",) * 3
SECRET = "s3cret; $(x) 'y'"


def resource(agent, roles=("Started",) * 3):
    replicas = (
        Replica(None if role == "Stopped" else host, role, role != "Stopped", ("r",))
        for host, role in zip(HOSTS, roles)
    )
    mode = "promotable" if "Promoted" in roles else "active-active"
    return Resource("r", "clone", mode, tuple(replicas), f"ocf:heartbeat:{agent}")


def asked(question, subject, hosts, replies, *, owed="", local="a", is_preflight=False, **parameters):
    """Return the answer and the commands that it took.

    `replies` is the output of every command, or else maps a pattern in a command line to its reply.
    """
    case = Case(subject, subject.on(list(hosts)), local, parameters, owed, is_preflight=is_preflight)
    agent, commands = agents.for_resource(subject), []

    def reply_to(command):
        table = replies if isinstance(replies, dict) else {"": replies}
        found = next(reply for pattern, reply in table.items() if re.search(pattern, " ".join(command.argv)))
        return found if isinstance(found, Reply) else Reply(0, found)

    def result_of(inquiry):
        """Every replica is read from `local`, as it is where there are no observers."""
        try:
            request = next(inquiry)
            while True:
                if isinstance(request, Read):
                    request = inquiry.send(Reply(0, "", result_of(agent.read(case, request.replica))))
                else:
                    commands.append(request)
                    request = inquiry.send(reply_to(request))
        except StopIteration as end:
            return end.value
        except Unanswered as error:
            return CannotAsk(str(error))

    return result_of(getattr(agent, question)(case)), commands


def rows(*records):
    """As the MySQL client prints them with --vertical."""
    lines = []
    for record in records:
        lines += ["*************************** 1. row ***************************"]
        lines += [f"{name:>30}: {value}" for name, value in record.items()]
    return "\n".join(lines) + "\n"


def wsrep(state="Synced", size=3, component="Primary"):
    status = {
        "wsrep_local_state_comment": state,
        "wsrep_cluster_size": size,
        "wsrep_cluster_status": component,
        "port": 3307,
    }
    return rows(*({"Variable_name": name, "Value": value} for name, value in status.items()))


def replica_status(**changes):
    status = {
        "Master_Host": "a",
        "Master_Server_Id": 1,
        "Slave_IO_Running": "Yes",
        "Slave_SQL_Running": "Yes",
        "Seconds_Behind_Master": 0,
        "Relay_Master_Log_File": "binlog.000002",
        "Exec_Master_Log_Pos": 345,
    }
    return rows({"server_id": 2, "read_only": 1}, {**status, **changes})


def survey(*queues, running="abc", partitioned=""):
    """A queue is its kind, its name, its members, those in sync, and perhaps a number of messages."""

    def members(hosts):
        return ",".join(f"rabbit@{host}.example" for host in hosts)

    lines = [
        f"queue {kind} 2f {name.encode().hex()} {sum(messages)} :{members(every)} :{members(synced)}"
        for kind, name, every, synced, *messages in queues
    ]
    return "\n".join([*lines, f"running :{members(running)} :{members(partitioned)}", "ok"])


def redis(offset=100, link="up", replid="one"):
    return (
        f"role:slave\r\nmaster_link_status:{link}\r\nslave_repl_offset:{offset}\r\nmaster_replid:{replid}\r\n"
    )


MYSQL_PRIMARY = rows({"server_id": 1, "read_only": 0}, {"File": "binlog.000002", "Position": 345})
MYSQL_REFUSED = Reply(1, "ERROR 2002 (HY000): Can't connect to server on 'b' (115)")
MYSQL_DENIED = Reply(1, "mysql: Deprecated program name.\nERROR 1045 (28000): Access denied for user 'x'")
DRBD = "r role:Primary\n  disk:UpToDate\n  b role:Secondary\n    peer-disk:{}\n"
OVN_IN_SYNC = "state: backup\nreplicating: tcp:10.0.0.9:{}\ndatabase: OVN\n"


def mysql(reply):
    return {"--socket|--host=a": MYSQL_PRIMARY, "": reply}


# By agent: the replies when b serves, when it is behind, when it refuses connections, and when it denies us.
SERVICES = {
    "galera": (
        wsrep(),
        wsrep("Donor/Desynced"),
        {"^sh": "", "": MYSQL_REFUSED},
        {"^sh": "", "": MYSQL_DENIED},
    ),
    "redis": (
        redis(),
        redis(link="down"),
        Reply(1, "Could not connect to Redis at b:6379: Connection refused"),
        "NOAUTH Authentication required.",
    ),
    "mysql": (
        mysql(replica_status()),
        mysql(replica_status(Exec_Master_Log_Pos=344)),
        mysql(MYSQL_REFUSED),
        MYSQL_DENIED,
    ),
    "pgsqlms": (
        "streaming|b c\n",
        "streaming|c bb\n",
        Reply(2, 'psql: error: connection to server at "b", port 5432 failed: Connection refused'),
        Reply(2, "psql: error: FATAL:  no pg_hba.conf entry for host"),
    ),
    "rabbitmq-cluster": (
        survey(("quorum", "q", "abc", "abc")),
        survey(("quorum", "q", "abc", "ac")),
        Reply(69, "Error: unable to perform an operation on node 'rabbit@a'."),
        Reply(69, "TCP connection succeeded but Erlang distribution failed"),
    ),
}
SERVICES["mariadb"], SERVICES["pgsql"] = SERVICES["mysql"], SERVICES["pgsqlms"]


@pytest.mark.parametrize("agent", SERVICES)
def test_a_service_says_yes_or_no_and_only_a_denied_login_leaves_it_unknown(agent):
    subject = resource(agent, ONE_PRIMARY)

    good, behind, refused, denied = (asked("is_ready", subject, "b", each)[0] for each in SERVICES[agent])

    assert (good, type(behind), type(refused), type(denied)) == (YES, No, No, CannotAsk)
    assert re.search(r"\bb\b", behind.why)


@pytest.mark.parametrize("agent", SERVICES)
def test_a_timeout_is_no_and_a_missing_client_is_unknown(agent):
    subject = resource(agent, ONE_PRIMARY)

    late, commands = asked("is_ready", subject, "b", {"^timeout": Reply(124, ""), "": ""})
    missing, _ = asked("is_ready", subject, "b", {"^timeout": Reply(127, "No such file"), "": ""})

    assert (type(late), type(missing), commands[-1].argv[0]) == (No, CannotAsk, "timeout")


@pytest.mark.parametrize("agent", ["galera", "redis", "mysql", "rabbitmq-cluster", "drbd"])
def test_an_answer_that_is_not_understood_is_not_taken_for_yes(agent):
    assert isinstance(asked("is_ready", resource(agent, ONE_PRIMARY), "b", "What?")[0], CannotAsk)


def test_a_replica_that_cannot_be_asked_does_not_hide_one_that_says_no():
    replies = {"-h b": "NOAUTH", "": redis(link="down")}

    answer, _ = asked("is_ready", resource("redis", ONE_PRIMARY), "bc", replies)

    assert answer == No("the replica on c has no link to the primary")


@pytest.mark.parametrize("agent", ["mysql", "redis", "pgsql", "db2"])
def test_a_lone_server_under_an_agent_that_can_replicate_needs_no_care(agent):
    assert agents.for_resource(resource(agent, ("Started",))) is agents.ORDINARY


@pytest.mark.parametrize(("disk", "kind"), [("UpToDate", type(YES)), ("Inconsistent", No)])
def test_drbd_goes_by_the_disk(disk, kind):
    assert isinstance(asked("is_ready", resource("drbd", ONE_PRIMARY), "b", DRBD.format(disk))[0], kind)


# Logins


def secrets_of(commands):
    """Return the environments that hold the secret, having checked that no command line does."""
    assert not any("s3cret" in word for command in commands for word in command.argv)
    return [command.env for command in commands if command.env]


@pytest.mark.parametrize("line", [f"requirepass {SECRET}", f'  requirepass "{SECRET}"  '])
def test_redis_logs_in_with_the_last_password_of_the_agents_config_file(line):
    replies = {"cat /etc/r.conf": f"requirepass old\n{line}\n# requirepass no\n", "": redis()}

    answer, commands = asked("is_ready", resource("redis", ONE_PRIMARY), "b", replies, config="/etc/r.conf")

    assert (answer, secrets_of(commands)) == (YES, [{"REDISCLI_AUTH": SECRET}])


def test_redis_is_reached_through_the_agents_tunnel():
    replies = {"^cat": "", "-h 127.0.0.1 -p 6661": redis()}
    subject = resource("redis", ONE_PRIMARY)

    assert asked("is_ready", subject, "b", replies, tunnel_port_map="a:6660; b:6661")[0] == YES


def test_galera_logs_in_with_the_agents_client_user_and_host_map():
    parameters = {
        "client_binary": "mariadb",
        "check_user": "probe",
        "check_passwd": SECRET,
        "cluster_host_map": "a:a.internal;b:b.internal",
    }

    answer, commands = asked("is_ready", resource("galera", ALL_PRIMARIES), "b", wsrep(), **parameters)

    assert (answer, secrets_of(commands)[-1]) == (YES, {"MYSQL_PWD": SECRET})
    assert {"mariadb", "--user=probe", "--host=b.internal", "--port=3307"} <= set(commands[-1].argv)


def test_galera_reads_the_clustercheck_file_as_the_shell_does(tmp_path):
    subject, file = resource("galera", ALL_PRIMARIES), tmp_path / "clustercheck"
    file.write_text("MYSQL_USERNAME=check\nMYSQL_PASSWORD='s3cret; $(x) '\\''y'\\'\nMYSQL_HOST=localhost\n")
    script = asked("is_ready", subject, "a", wsrep())[1][0].argv[-1]
    script = script.replace("/etc/sysconfig/clustercheck", str(file))
    output = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout

    _, (_, local) = asked("is_ready", subject, "a", {"^sh": output, "": wsrep()})

    assert secrets_of([local]) == [{"MYSQL_PWD": SECRET}]
    assert {"--user=check", "--host=localhost"} <= set(local.argv)


def test_a_password_that_cibsecret_keeps_is_read_from_this_nodes_disk():
    replies = {"cat /var/lib/pacemaker/lrm/secrets/r/replication_passwd": f"{SECRET}\n", "": MYSQL_PRIMARY}

    answer, commands = asked(
        "is_ready", resource("mysql", ONE_PRIMARY), "a", replies, replication_passwd="lrm://"
    )

    assert (answer, secrets_of(commands)) == (YES, [{"MYSQL_PWD": SECRET}])


@pytest.mark.parametrize(
    ("host", "local_view", "kind"),
    [
        ("a", wsrep(), type(YES)),
        ("a", wsrep("Joiner"), No),
        ("b", wsrep(), CannotAsk),
        ("b", wsrep(size=2), No),
        ("b", wsrep(component="non-Primary"), No),
    ],
)
def test_where_galera_lets_us_in_only_from_localhost_this_nodes_member_is_asked(host, local_view, kind):
    replies = {"^sh": "", "--protocol=tcp": MYSQL_DENIED, "": local_view}

    assert isinstance(asked("is_ready", resource("galera", ALL_PRIMARIES), host, replies)[0], kind)


# Candidates


@pytest.mark.parametrize(
    ("status", "words", "is_catching_up"),
    [
        (replica_status(Slave_IO_Running="Connecting", Last_IO_Errno=2003), "IO thread.*2003", False),
        (replica_status(Slave_SQL_Running="No"), "SQL thread", False),
        (replica_status(Master_Server_Id=3, Master_Host="c"), "follows c", False),
        (rows({"server_id": 2, "read_only": 1}), "not set up", False),
        (replica_status(Exec_Master_Log_Pos=344, Seconds_Behind_Master=40), "40 s behind", True),
    ],
)
def test_a_mysql_replica_that_lags_is_waited_for_and_a_dead_one_is_not(status, words, is_catching_up):
    answer, _ = asked("is_fit_to_promote", resource("mysql", ONE_PRIMARY), "b", mysql(status))

    assert re.search(words, answer.why)
    assert answer.is_catching_up == is_catching_up


def test_mysql_8_4_is_asked_in_its_own_words():
    replies = {
        "show (master|slave) status": Reply(1, "ERROR 1064 (42000) at line 1: You have an error in your SQL"),
        "--socket": MYSQL_PRIMARY,
        "show replica status": replica_status().replace("Master", "Source").replace("Slave", "Replica"),
    }

    assert asked("is_fit_to_promote", resource("mysql", ONE_PRIMARY), "b", replies)[0] == YES


@pytest.mark.parametrize(
    ("info", "is_fit"), [(redis(), True), (redis(99), False), (redis(replid="x"), False)]
)
def test_a_redis_candidate_must_have_reached_the_primarys_offset(info, is_fit):
    replies = {"-s ": "role:master\r\nmaster_replid:one\r\nmaster_repl_offset:100\r\n", "": info}

    answer, _ = asked("is_fit_to_promote", resource("redis", ONE_PRIMARY), "b", replies)

    assert (answer == YES) == is_fit


def connections(*clients):
    """/proc/net/tcp with a connection to each of OVN's ports from 10.0.0.N."""
    lines = [f" 1: 0900000A:{port:04X} {n:02X}00000A:C000 01 0" for n in clients for port in (6641, 6642)]
    return "\n".join(["sl local_address rem_address st tx_queue", *lines])


@pytest.mark.parametrize(
    ("local", "changes", "reason"),
    [
        ("b", {}, None),
        ("b", {"ovnsb": "state: backup\nconnecting: tcp:10.0.0.9:6642\n"}, Reason.PEER_NOT_READY),
        ("b", {"ovnnb": OVN_IN_SYNC.format(1)}, Reason.PEER_NOT_READY),
        ("b", {"list-dbs": Reply(124, "")}, Reason.PEER_NOT_READY),
        ("a", {}, None),
        ("a", {"/proc": connections(3, 77)}, Reason.PEER_NOT_READY),
        ("a", {"/proc": connections(77)}, Reason.CANNOT_ASK),
        ("c", {}, Reason.CANNOT_ASK),
    ],
)
def test_an_ovn_backup_is_promoted_only_on_evidence(local, changes, reason):
    replies = {
        "ovnnb": OVN_IN_SYNC.format(6641),
        "ovnsb": OVN_IN_SYNC.format(6642),
        "list-dbs": "OVN_Northbound",
        "/proc": connections(2, 3),
        **{f"ahosts {host}": f"10.0.0.{n} STREAM {host}\n" for n, host in enumerate(HOSTS, 1)},
        **changes,
    }
    subject = resource("ovndb-servers", ONE_PRIMARY)

    answer, _ = asked("is_fit_to_promote", subject, "b", replies, local=local, master_ip="10.0.0.9")

    assert (None if answer == YES else answer.reason) == reason


# RabbitMQ

BROKER = resource("rabbitmq-cluster")


@pytest.mark.parametrize(
    ("queue", "reason"),
    [
        (("quorum", "q", "abc", "abc"), None),
        (("quorum", "q", "abc", "ab"), Reason.PEER_NOT_READY),
        (("quorum", "q", "ab", "ab"), Reason.PEER_NOT_READY),
        (("quorum", "q", "ac", "a"), None),
        (("stream", "q", "abc", "abc"), None),
        (("stream", "q", "b", "b"), Reason.WOULD_LOSE_DATA),
        (("coordinator", "", "abc", "bc"), Reason.PEER_NOT_READY),
        (("mirrored", "q", "ab", "ab"), None),
        (("mirrored", "q", "ab", "b"), Reason.PEER_NOT_READY),
        (("classic", "q", "b", "b", 100), Reason.WOULD_LOSE_DATA),
        (("classic", "q", "b", "b", -1), Reason.WOULD_LOSE_DATA),
        (("classic", "q", "a", "a", 100), None),
    ],
)
def test_a_broker_stops_only_if_each_of_its_queues_can_do_without_it(queue, reason):
    answer, _ = asked("is_safe_to_stop", BROKER, "b", survey(queue))

    assert (None if answer == YES else answer.reason) == reason


@pytest.mark.parametrize(("kind", "is_ready"), [("mirrored", True), ("quorum", False)])
def test_a_mirror_that_waits_to_be_synced_does_not_make_its_broker_unready(kind, is_ready):
    answer, _ = asked("is_ready", BROKER, "b", survey((kind, "q", "abc", "ac")))

    assert (answer == YES) == is_ready


@pytest.mark.parametrize("is_preflight", [False, True])
def test_only_a_real_run_tells_mirrors_to_sync_before_a_stop(is_preflight):
    behind = survey(("mirrored", "q", "ab", "b"))

    answer, commands = asked("is_safe_to_stop", BROKER, "b", behind, is_preflight=is_preflight)

    assert (answer == YES, "sync_mirrors" in commands[-1].argv[-1]) == (is_preflight, not is_preflight)


def test_the_refusal_to_wipe_a_queue_names_it_and_the_remedy():
    queues = [("classic", f"orders-{n}", "b", "b", 100) for n in range(5)]

    answer, _ = asked("is_safe_to_stop", BROKER, "b", survey(*queues))

    assert re.search("'orders-0' with 100 messages.* and 2 more$", answer.why)
    assert "quorum queue" in answer.advice[0]


def test_a_queue_on_a_member_whose_turn_comes_later_is_noticed_before_the_first_step():
    case = Case(BROKER, BROKER.on(["a"]), "a", {}, later=BROKER.on(["c"]))
    inquiry = agents.for_resource(BROKER).is_safe_to_stop(case)
    next(inquiry)

    with pytest.raises(StopIteration) as end:
        inquiry.send(Reply(0, survey(("classic", "orders", "c", "c", 1))))

    assert end.value.value.reason is Reason.WOULD_LOSE_DATA


@pytest.mark.parametrize(("messages", "may_stop"), [(0, True), (1, False)])
def test_all_brokers_stop_together_only_if_no_durable_queue_holds_messages(messages, may_stop):
    answer, (command,) = asked(
        "is_safe_to_stop", BROKER, "abc", survey(("quorum", "q", "abc", "abc", messages))
    )

    assert (answer == YES, "CountAll = true" in command.argv[-1]) == (may_stop, True)


@pytest.mark.parametrize("seen", [survey(running="a"), survey(running="ab"), survey(partitioned="c")])
def test_a_split_cluster_is_noticed(seen):
    assert isinstance(asked("is_safe_to_stop", BROKER, "a", seen)[0], No)
    assert isinstance(asked("is_ready", BROKER, "abc", seen)[0], No)


def regrown(owed, *queues):
    """Return the names of these queues that b is added to after its start."""
    _, commands = asked("after_start", BROKER, "b", survey(*queues), owed=owed)
    patterns = [re.compile(command.argv[-1]) for command in commands if "grow" in command.argv]
    return [queue[1] for queue in queues if any(pattern.search(queue[1]) for pattern in patterns)]


def remembered(*queues, owed=""):
    return asked("remember", BROKER, "b", survey(*queues), owed=owed)[0]


def test_a_broker_gets_back_its_queues_and_those_made_in_its_absence_and_no_others():
    odd, other = "a.*' |b", ("quorum", "never-on-b", "ac", "ac")
    owed = remembered(("quorum", odd, "abc", "abc"), other)

    grown = regrown(owed, ("quorum", odd, "ac", "ac"), other, ("quorum", "new", "ac", "ac"))

    assert grown == [odd, "new"]


def test_a_new_record_has_new_queues_and_keeps_those_that_the_member_has_yet_to_get_back():
    earlier = remembered(("quorum", "old", "abcd", "abcd"))
    owed = remembered(("quorum", "old", "acd", "acd"), ("quorum", "new", "abcd", "abcd"), owed=earlier)

    grown = regrown(owed, *(("quorum", name, "acd", "acd") for name in ("old", "new", "other")))

    assert grown == ["old", "new"]


def test_the_record_of_release_0_1_is_still_read():
    owed = packing.pack(f"2f/{b'kept'.hex()}".encode())

    assert regrown(owed, ("quorum", "kept", "ac", "ac"), ("quorum", "other", "ac", "ac")) == ["kept"]


def test_the_record_of_thousands_of_queues_is_small_and_misses_none():
    names = [f"reply_{hash((n, 1)) % 16**15:032x}" for n in range(4000)]
    own, others = names[:2000], names[2000:]
    owed = remembered(*(("quorum", name, "abcd", "abcd") for name in own))

    grown = regrown(owed, *(("quorum", name, "acd", "acd") for name in names))

    assert len(owed) < 12_000
    assert set(own) <= set(grown)
    assert len(set(grown) & set(others)) < 5


@pytest.mark.parametrize(
    ("queue", "repair"),
    [
        (("quorum", "q", "abc", "abc"), None),
        (("quorum", "q", "abc", "ab"), None),
        (("quorum", "q", "abc", "ac"), "ra:restart_server"),
        (("stream", "q", "ac", "ac"), "add_replica"),
        (("coordinator", "", "abc", "ac"), "maybe_resize_coordinator_cluster"),
        (("mirrored", "q", "ac", "a"), "sync_mirrors"),
    ],
)
def test_after_a_start_each_kind_of_queue_is_mended_in_its_own_way(queue, repair):
    owed = remembered((queue[0], queue[1], "abc", "abc"))

    answer, (_, *commands) = asked("after_start", BROKER, "b", survey(queue), owed=owed)

    assert (answer == YES, [repair in each.argv[-1] for each in commands]) == (
        (True, []) if repair is None else (False, [True])
    )


@pytest.mark.parametrize(
    ("agent", "roles", "taken", "reason"),
    [
        ("galera", ALL_PRIMARIES, "a", None),
        ("galera", ALL_PRIMARIES, "ab", "would-lose-majority"),
        ("galera", ("Promoted", "Promoted", "Stopped"), "ab", "member-missing"),
        ("rabbitmq-cluster", ("Started", "Started", "Stopped"), "a", "would-lose-majority"),
        ("mysql", ONE_PRIMARY, "a", None),
        ("mysql", ("Promoted", "Unpromoted", "Stopped"), "a", "would-lose-data"),
        ("mariadb", ("Promoted", "Unpromoted", "Stopped"), "a", None),
        ("pgsql", ONE_PRIMARY, "b", None),
        ("pgsql", ONE_PRIMARY, "a", "primary-would-not-rejoin"),
        ("SAPHana", ONE_PRIMARY[:2], "a", "primary-would-not-rejoin"),
    ],
)
def test_guards(agent, roles, taken, reason):
    subject = resource(agent, roles)

    guard = agents.of(subject.agent).guard_against(
        Disruption(Setup(subject), subject.on(list(taken)), is_handover=True)
    )

    assert (guard and guard.reason.value) == reason
