"""The modules' judgement of a candidate after the demote, and of an NFS server, on recorded readings."""

import pytest

from pcmk_restart import agents
from pcmk_restart.agents.base import YES, CannotAsk, Case, Command, Reply, Unanswered
from pcmk_restart.model.snapshot import Replica, Resource

REPLICA = Replica("node-1", "Unpromoted", True, ("db",))
ENDED = {"File": "binlog.000010", "Position": "500", "written": "0-1-42,1-3-7"}
EARLIER = {"written": "0-1-40,1-3-7"}


def status(applied, fetched, io="No", sql="Yes", file="binlog.000010"):
    return {
        "Relay_Master_Log_File": file,
        "Exec_Master_Log_Pos": applied,
        "Master_Log_File": file,
        "Read_Master_Log_Pos": fetched,
        "Slave_IO_Running": io,
        "Slave_SQL_Running": sql,
    }


def redis(offset, link):
    return {"master_replid": "a", "slave_repl_offset": offset, "master_link_status": link}


@pytest.mark.parametrize(
    ("agent", "own", "last", "verdict"),
    [
        ("mysql", status("500", "500"), ENDED, "has"),
        ("mysql", status("400", "500"), ENDED, "comes"),
        ("mysql", status("400", "400", io="Yes"), ENDED, "comes"),
        ("mysql", status("400", "400"), ENDED, "lacks"),
        ("mysql", status("400", "500", sql="No"), ENDED, "lacks"),
        ("mysql", status("900", "900", file="binlog.000009"), ENDED, "lacks"),
        ("mariadb", {"applied": "0-1-42"}, ENDED, "has"),
        ("mariadb", {"applied": "0-1-41,1-3-7"}, ENDED, "lacks"),
        ("mariadb", {"applied": ""}, {**ENDED, **EARLIER}, "has"),
        ("redis", redis("90", "down"), {"master_replid": "a", "master_repl_offset": "90"}, "has"),
        ("redis", redis("80", "up"), {"master_replid": "a", "master_repl_offset": "90"}, "comes"),
        ("redis", redis("80", "down"), {"master_replid": "a", "master_repl_offset": "90"}, "lacks"),
        ("pgsqlms", {"position": "100"}, {"position": "100"}, "has"),
        ("pgsqlms", {"position": "99"}, {"position": "100"}, "lacks"),
        ("pgsqlms", {}, {"position": "100"}, "unknown"),
    ],
)
def test_a_candidate_is_judged_by_the_old_primarys_last_position(agent, own, last, verdict):
    answer = agents.of(f"ocf:heartbeat:{agent}").has_last_write(REPLICA, own, last, EARLIER)

    if answer == YES or isinstance(answer, CannotAsk):
        assert verdict == ("has" if answer == YES else "unknown")
    else:
        assert (answer.is_catching_up, answer.is_final) == (verdict == "comes", verdict == "lacks")


def answered(inquiry, reply):
    asked = next(inquiry)
    with pytest.raises(StopIteration) as over:
        inquiry.send(reply)
    return asked, over.value.value


@pytest.mark.parametrize("agent", ["ocf:heartbeat:nfsserver", "systemd:nfs-server"])
@pytest.mark.parametrize(("recorded", "serves"), [("N\n", False), ("Y\n", True)])
def test_an_nfs_server_serves_once_its_grace_period_has_ended(agent, recorded, serves):
    module, case = agents.of(agent), Case(Resource("nfs", "group", None, (REPLICA,)), [REPLICA], "node-1", {})

    asked, reading = answered(module.read(case, REPLICA), Reply(0, recorded))
    _, answer = answered(module.is_ready(case), Reply(0, "", reading))

    assert asked == Command(("cat", "/proc/fs/nfsd/v4_end_grace"))
    assert answer == YES if serves else answer.is_catching_up
    with pytest.raises(Unanswered):
        next(module.read(case._replace(local="node-0"), REPLICA))
