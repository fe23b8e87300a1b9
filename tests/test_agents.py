"""What the agents' modules make of their services' answers."""

import re

import pytest

from pcmk_restart import agents
from pcmk_restart.agents.base import YES, Case, Reply, Unanswered
from pcmk_restart.model.snapshot import Replica, Resource

HOSTS = ("a", "b", "c")
ONE_PRIMARY = ("Promoted", "Unpromoted", "Unpromoted")


def resource(agent, roles=("Started",) * 3):
    replicas = (
        Replica(None if role == "Stopped" else host, role, role != "Stopped", ("r",))
        for host, role in zip(HOSTS, roles)
    )
    return Resource("r", "clone", None, tuple(replicas), f"ocf:heartbeat:{agent}")


def asked(question, subject, host, answer, owed=""):
    """The verdict, and the commands that it took."""
    case = Case(subject, subject.on([host]), "a", {}, owed)
    inquiry, commands = getattr(agents.of(subject.agent), question)(case), []
    try:
        commands.append(next(inquiry))
        while True:
            commands.append(inquiry.send(Reply(0, answer)))
    except StopIteration as end:
        return end.value, [command.argv for command in commands]


def survey(*queues, running="abc"):
    def members(hosts):
        return ",".join(f"rabbit@{host}.example" for host in hosts)

    rows = [
        f"queue {kind} 2f {name.encode().hex()} :{members(all_)} :{members(synced)}"
        for kind, name, all_, synced in queues
    ]
    return "\n".join([*rows, f"running :{members(running)}", "ok"])


DRBD = "r role:Primary\n  disk:UpToDate\n  b role:Secondary\n    peer-disk:{}\n"
SERVICES = {
    "galera": ("wsrep_local_state_comment\tSynced\n", "wsrep_local_state_comment\tDonor/Desynced\n"),
    "redis": ("role:slave\r\nmaster_link_status:up\r\n", "role:slave\r\nmaster_link_status:down\r\n"),
    "pgsqlms": ("b\nc\n", "c\nbb\n"),
    "drbd": (DRBD.format("UpToDate"), DRBD.format("Inconsistent")),
    "rabbitmq-cluster": (survey(("quorum", "q", "abc", "abc")), survey(("quorum", "q", "abc", "ac"))),
}


@pytest.mark.parametrize("agent", SERVICES)
def test_a_replica_that_runs_is_waited_for_until_its_service_vouches_for_it(agent):
    subject, (good, behind) = resource(agent, ONE_PRIMARY), SERVICES[agent]

    assert asked("is_ready", subject, "b", good)[0] == YES
    assert re.search(r"\bb\b", asked("is_ready", subject, "b", behind)[0].why)


@pytest.mark.parametrize("agent", sorted(set(SERVICES) - {"pgsqlms"}))
def test_an_answer_that_is_not_understood_is_not_taken_for_yes(agent):
    with pytest.raises(Unanswered):
        asked("is_ready", resource(agent, ONE_PRIMARY), "b", "Access denied")


@pytest.mark.parametrize(
    ("queue", "may_stop"),
    [
        (("quorum", "q", "abc", "abc"), True),
        (("quorum", "q", "abc", "ab"), False),
        (("quorum", "q", "ac", "a"), True),
        (("classic", "q", "ab", "ab"), True),
        (("classic", "q", "ab", "b"), False),
    ],
)
def test_a_broker_stops_only_if_each_of_its_queues_can_do_without_it(queue, may_stop):
    verdict, _ = asked("is_safe_to_stop", resource("rabbitmq-cluster"), "b", survey(queue))

    assert (verdict == YES) == may_stop


def test_a_broker_is_given_back_the_queues_that_it_had_and_no_others():
    broker, odd = resource("rabbitmq-cluster"), "a.*' |b"
    other = ("quorum", "never-on-b", "ac", "ac")
    owed, _ = asked("remember", broker, "b", survey(("quorum", odd, "abc", "abc"), other))

    verdict, (_, grow) = asked("after_start", broker, "b", survey(("quorum", odd, "ac", "ac"), other), owed)

    assert (list(grow[:3]), odd in verdict.why) == (["rabbitmq-queues", "grow", "rabbit@b.example"], True)
    assert [name for name in (odd, "ab", other[1]) if re.search(grow[-1], name)] == [odd]


@pytest.mark.parametrize(("synced", "is_revived"), [("ac", True), ("abc", False), ("ab", False)])
def test_a_member_that_is_back_in_a_queue_but_not_in_step_is_started_if_it_has_crashed(synced, is_revived):
    broker = resource("rabbitmq-cluster")
    owed, _ = asked("remember", broker, "b", survey(("quorum", "q", "abc", "abc")))

    verdict, (_, *more) = asked("after_start", broker, "b", survey(("quorum", "q", "abc", synced)), owed)

    assert (verdict, ["ra:restart_server" in each[-1] for each in more]) == (YES, [True] * is_revived)


@pytest.mark.parametrize(
    ("agent", "roles", "taken", "reason"),
    [
        ("galera", ("Promoted",) * 3, "a", None),
        ("galera", ("Promoted",) * 3, "ab", "would-lose-majority"),
        ("galera", ("Promoted", "Promoted", "Stopped"), "ab", "member-missing"),
        ("rabbitmq-cluster", ("Started", "Started", "Stopped"), "a", "would-lose-majority"),
        ("pgsql", ONE_PRIMARY, "b", None),
        ("pgsql", ONE_PRIMARY, "a", "primary-would-not-rejoin"),
        ("SAPHana", ONE_PRIMARY, "a", "primary-would-not-rejoin"),
    ],
)
def test_guards(agent, roles, taken, reason):
    subject = resource(agent, roles)

    guard = agents.of(subject.agent).guard(subject, subject.on(list(taken)))

    assert (guard and guard.reason.value) == reason
