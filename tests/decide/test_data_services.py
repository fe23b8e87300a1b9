"""Services that hold data and cannot run in the lab, judged by what their agents put into the CIB."""

import re

import pytest

from tests.file_cluster import FileCluster
from tests.files import Copy, pairs, run, status
from tests.workflows.test_drain import with_corosync

pytestmark = pytest.mark.usefixtures("tools")

HANA, SCALE_OUT, ENSA1 = "hana-automated-register", "hana-scale-out-worker", "ensa1-restart-in-place"
PGSQL, ETCD, LUSTRE = "only-synchronous-standby", "etcd-peer-is-learner", "attribute-with-default-name"


@pytest.fixture
def saved(tmp_path):
    return lambda name: Copy(f"{name}.cib", tmp_path)


@pytest.fixture
def playing(tmp_path):
    """The saved digests are made up, so Pacemaker first restarts what has parameters."""
    return lambda cib: with_corosync(FileCluster(tmp_path, cib.option[1].read_text())).add()


def planned(cib, *arguments):
    return run(*cib.option, *arguments, "--dry-run", "--json")


def serving(cib, name):
    return {replica["node"] for replica in status(*cib.option)[name]["replicas"] if replica["ready"]}


def attribute(node, name):
    return f"status/node_state[@uname='{node}']//nvpair[@name='{name}']"


def with_properties(cib, **values):
    return cib.add("configuration/crm_config", pairs("cluster_property_set", values))


def as_agent(cib, provider, kind):
    return cib.set("db", {"provider": provider, "type": kind})


# SAP HANA


@pytest.mark.sampled
@pytest.mark.parametrize(
    "command",
    [("switchover", "db-clone"), ("drain", "hdb-a"), ("restart", "db-clone", "--node", "hdb-a")],
    ids=lambda command: command[0],
)
@pytest.mark.parametrize("registers", [True, pytest.param(False, marks=pytest.mark.long)])
def test_hanas_primary_stops_before_the_takeover_whatever_is_overridden(saved, playing, command, registers):
    cib = saved(HANA).set("//nvpair[@name='AUTOMATED_REGISTER']", {"value": str(registers)})
    cluster = playing(cib)

    ran = cluster.run(*command, *([] if registers else ["--force"]), on="hdb-b")

    actions = [
        (each.operation, each.host) for each in cluster.actions("db-clone", "stop", "start", "promote")
    ]
    restart = [] if command[0] == "drain" else [("start", "hdb-a")]
    assert (ran.code, actions) == (0, [("stop", "hdb-a"), ("promote", "hdb-b"), *restart])


def test_the_plan_says_that_hanas_primary_stops_first(saved):
    result = planned(saved(HANA), "switchover", "db-clone").result

    assert [step["mechanism"] for step in result["steps"]] == ["ban"]
    assert any("stops before another replica is promoted" in note for note in result["notes"])


@pytest.mark.parametrize("command", ["restart", "switchover"])
def test_a_healthy_pgsql_is_refused_for_its_lock_file_and_not_for_its_constraints(saved, command):
    cib = saved(PGSQL).set("//nvpair[@value='HS:alone']", {"value": "HS:async"})

    ran = planned(cib, command, "db-clone")

    assert ran.verdict == (3, "primary-would-not-rejoin")
    advised = re.search(r"by hand: pcmk-restart (.*)", ran.result["message"])[1].split()
    assert planned(cib, *advised).verdict == (0, None)


def test_hana_without_automated_register_is_refused_with_the_vendors_procedure(saved):
    ran = planned(saved(HANA).remove("//nvpair[@name='AUTOMATED_REGISTER']"), "switchover", "db-clone")

    assert ran.verdict == (3, "primary-would-not-rejoin")
    assert "sr_register" in ran.result["message"]
    assert not re.search("--force|--override", ran.result["message"])


def test_a_preference_that_would_demote_hanas_new_primary_is_refused_even_by_force(saved):
    test = '<expression id="e" attribute="#uname" operation="eq" value="hdb-a"/>'
    rule = f'<rule id="r" score="5000" role="Promoted">{test}</rule>'
    cib = saved(HANA).add(
        "configuration/constraints", f'<rsc_location id="home" rsc="db-clone">{rule}</rsc_location>'
    )

    ran = planned(cib, "restart", "db-clone", "--force")

    assert ran.verdict == (3, "collateral")
    assert "without stopping it" in ran.result["message"]


@pytest.mark.parametrize(
    ("polled", "properties", "is_in_sync"),
    [
        ("SOK", {}, True),
        ("SFAIL", {}, False),
        ("SOK", {"hana_qx1_site_srHook_B": "SFAIL"}, False),
        ("SFAIL", {"hana_qx1_site_srHook_B": "SOK"}, True),
        ("", {"hana_qx1_site_srHook_B": "SWAIT", "hana_qx1_site_srPoll_B": "SFAIL"}, False),
    ],
)
def test_hanas_secondary_counts_only_while_it_is_in_sync(saved, polled, properties, is_in_sync):
    cib = with_properties(saved(HANA), **properties).set(
        attribute("hdb-b", "hana_qx1_sync_state"), {"value": polled}
    )
    for node, site in [("hdb-a", "A"), ("hdb-b", "B")]:
        cib.add(f"//node[@uname='{node}']", pairs("instance_attributes", {"hana_qx1_site": site}))

    assert ("hdb-b" in serving(cib, "db-clone")) == is_in_sync


def test_the_check_fails_while_hanas_only_secondary_is_out_of_sync(saved):
    ran = run(*saved("check-passes-broken-replication").option, "status", "--check")

    assert (ran.code, "SFAIL" in ran.out + ran.err) == (3, True)


def test_scale_out_workers_serve_with_their_site_and_no_node_is_taken_alone(saved):
    cib = saved(SCALE_OUT)
    assert serving(cib, "db-clone") == {"east1", "east2", "west1", "west2"}

    worker = planned(cib, "drain", "east2")

    assert worker.verdict == planned(cib, "restart", "db-clone").verdict == (3, "needs-vendor-procedure")
    assert "a worker of the primary site" in worker.result["message"]
    assert planned(cib, "drain", "judge").code == 0
    assert serving(with_properties(cib, hana_qx1_glob_srHook="SFAIL"), "db-clone") == {"east1", "east2"}


# SAP's central services


@pytest.mark.parametrize("command", [("restart", "central"), ("drain", "erp-a")], ids=lambda each: each[0])
def test_ensa1s_central_instance_starts_once_and_on_the_node_of_the_ers(saved, playing, command):
    cluster = playing(saved(ENSA1))

    ran = cluster.run(*command, on="erp-a")

    assert (ran.code, cluster.starts("central", "ascs")) == (0, {"erp-b": 1})


@pytest.mark.parametrize("command", [("restart", "central"), ("drain", "erp-a")], ids=lambda each: each[0])
def test_ensa1s_central_instance_is_not_stopped_without_an_ers(saved, command):
    cib = saved(ENSA1).set(attribute("erp-b", "runs_ers_QX1"), {"value": "0"})

    assert planned(cib, *command).verdict == (3, "would-lose-data")


def test_under_ensa2_the_central_instance_restarts_in_place(saved, playing):
    cluster = playing(saved(ENSA1).remove("where-22"))

    assert (cluster.run("restart", "central", on="erp-a").code, cluster.starts("central", "ascs")) == (
        0,
        {"erp-a": 1},
    )


# What the CIB tells of other services


@pytest.mark.parametrize(
    "options", [(), ("--strategy", "all-at-once"), ("--node", "n1", "--max-unavailable", "2")]
)
def test_etcds_only_voter_is_not_stopped(saved, options):
    assert planned(saved(ETCD), "restart", "etcd-clone", *options).code == 3


def test_etcd_is_drained_only_once_its_learner_votes(saved):
    cib = saved(ETCD)
    assert (serving(cib, "etcd-clone"), planned(cib, "drain", "n1").code) == ({"n1"}, 3)

    cib.remove("//nvpair[@name='learner_node' or @name='standalone_node']")

    assert planned(cib, "drain", "n1").code == 0


@pytest.mark.parametrize(("state", "code"), [("HS:alone", 3), ("HS:connected", 3), ("HS:potential", 0)])
def test_a_pgsql_standby_counts_by_its_status_and_not_by_its_score(saved, state, code):
    cib = saved(PGSQL).set(attribute("n3", "db-status"), {"value": state})

    assert planned(cib, "restart", "db-clone", "--node", "n2").code == code


@pytest.mark.parametrize(
    ("agent", "score", "serves"),
    [
        (("acme", "Store"), "-INFINITY", False),
        (("acme", "Store"), "-1", False),
        (("acme", "Store"), None, True),
        (("heartbeat", "db2"), None, False),
        (("heartbeat", "db2"), "8000", True),
        (("mssql", "ag"), "-INFINITY", True),
    ],
)
def test_what_a_promotion_score_means_depends_on_the_agent(saved, agent, score, serves):
    cib, where = as_agent(saved(PGSQL), *agent), attribute("n3", "master-db")
    cib = cib.set(where, {"value": score}) if score else cib.remove(where)

    assert ("n3" in serving(cib, "db-clone")) == serves


@pytest.mark.parametrize("agent", ["ag", "agv2"])
def test_sql_server_can_be_switched_over_but_not_restarted(saved, agent):
    cib = as_agent(saved(PGSQL), "mssql", agent)

    restart = planned(cib, "restart", "db-clone")

    assert restart.verdict == (3, "needs-vendor-procedure")
    assert "systemctl restart mssql-server" in restart.result["message"]
    assert planned(cib, "switchover", "db-clone").code == 0


@pytest.mark.parametrize(
    "command",
    [("restart", "db-clone"), ("switchover", "db-clone", "--to", "n3"), ("drain", "n1")],
    ids=lambda command: command[0],
)
def test_the_mariadb_agents_primary_can_be_moved_though_no_replica_has_a_score(saved, command):
    cib = as_agent(saved(PGSQL), "heartbeat", "mariadb")
    cib.remove(attribute("n2", "master-db")).remove(attribute("n3", "master-db"))

    ran = planned(cib, *command)

    assert (ran.code, ran.result["steps"][-1]["switchover"]) == (0, True)


@pytest.mark.parametrize(
    ("cluster", "command", "interruptions", "stalls"),
    [
        (HANA, ("restart", "db-clone"), 3, True),
        (HANA, ("drain", "hdb-b"), 1, True),
        (HANA, ("drain", "hdb-a"), 2, True),
        (HANA, ("switchover", "db-clone"), 1, False),
        (PGSQL, ("drain", "n2"), 0, False),
    ],
)
def test_a_plan_says_that_the_writes_to_a_mariadb_pair_wait_for_its_only_replica(
    saved, cluster, command, interruptions, stalls
):
    result = planned(as_agent(saved(cluster), "heartbeat", "mariadb"), *command).result

    moves = [move for step in result["steps"] for move in step["moves"] if move["resource"] == "db-clone"]
    assert sum(move["interrupts"] for move in moves) == interruptions
    assert any("rpl_semi_sync_master_timeout" in note for note in result["notes"]) == stalls


def test_an_address_that_follows_the_mariadb_agents_primary_does_not_hold_up_a_drain(saved):
    cib = as_agent(saved(HANA), "heartbeat", "mariadb").remove(attribute("hdb-b", "master-db"))

    ran = planned(cib.set("//rsc_colocation", {"score": "INFINITY"}), "drain", "hdb-a")

    assert (ran.verdict, ("vip", "move") in effects(ran)[0]) == ((0, None), True)


# Node attributes


def effects(ran):
    return [
        [(each["resource"], each["effect"]) for each in step["collateral"]] for step in ran.result["steps"]
    ]


@pytest.mark.parametrize("name", ["pingd", "fabric_up"])
def test_an_attribute_that_nothing_explains_is_taken_to_go_with_an_unknown_clone(saved, name):
    ran = planned(saved(LUSTRE).rename("pingd", name), "restart", "lnet-clone")

    first, second = effects(ran)
    assert (("ost0", "move") in first, ("ost1", "move") in second) == (True, True)


@pytest.mark.parametrize(("default", "moves"), [("pingd", True), ("other", False)])
def test_where_the_agent_is_installed_its_metadata_names_the_attribute(saved, playing, default, moves):
    cluster = playing(saved(LUSTRE))
    content = f'<parameter name="name"><content type="string" default="{default}"/></parameter>'
    cluster.programs["crm_resource"] = lambda node, arguments: (
        0,
        f"<resource-agent><parameters>{content}</parameters></resource-agent>",
    )

    ran = cluster.run("restart", "lnet-clone", "--node", "oss1", "--dry-run", on="oss1")

    assert (("ost0", "move") in effects(ran)[0]) == moves
