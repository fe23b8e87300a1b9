"""What every command shares: the states of replicas, the checks before a step, and endings from facts."""

import pytest

from pcmk_restart.engine.report import words
from pcmk_restart.model import standing
from pcmk_restart.model.snapshot import Replica, Resource
from tests.engine.test_checks import RABBIT, Broker, noting
from tests.engine.test_rolls import colocation
from tests.faults import STREAMING
from tests.file_cluster import NODES, FileCluster, empty, shape
from tests.files import FIXTURES, run


def saved(name, *command):
    return run("--cib", FIXTURES / f"{name}.cib.xml", *command, "--dry-run", "--json")


def test_a_machine_with_a_guest_node_moves_before_its_storage_restarts(tools):
    ran = saved("guest-node-pin-crash", "restart", "store-clone")

    assert (ran.code, ran.nodes) == (0, ["host-b", "host-a"])
    assert {"resource": "vm-app", "effect": "move", "nodes": ["host-a"]} in ran.result["steps"][1][
        "collateral"
    ]


def test_an_idle_replica_with_a_lower_number_is_no_obstacle(tools, tmp_path):
    filed = FileCluster(tmp_path, (FIXTURES / "bundle-idle-first-replica.cib.xml").read_text())

    assert saved("bundle-idle-first-replica", "restart", "kv-bundle").nodes == ["ctl1", "ctl3"]
    assert filed.run("restart", "kv-bundle", on="ctl1").verdict == (0, None)
    assert (filed.starts("kv-bundle"), filed.most_down("kv-bundle")) == ({"ctl1": 1, "ctl3": 1}, 1)


def test_a_replica_that_starts_and_still_lags_is_not_said_never_to_start(tools):
    assert saved("etcd-peer-is-learner", "restart", "etcd-clone").result["reason"] != "would-not-return"


def test_a_drain_advises_only_its_own_options(tools):
    message = saved("advice-names-missing-option", "drain", "pg-a").result["message"]

    assert not [flag for flag in ("--node", "--primary", "--force") if flag in message]


def test_maintenance_on_one_node_hides_no_failed_start_on_another(filed):
    filed.add("web-clone").run("drain", "node-1")
    filed.set("node-2", "instance_attributes", maintenance="true")
    filed.fail("web", "start", "node-1")

    assert filed.run("undrain", "node-1").verdict == (1, "replica-failed")


def test_maintenance_on_one_node_does_not_cost_a_drain_its_switchover(filed):
    old = filed.add("store-clone").primary("store-clone")
    filed.set("node-2", "instance_attributes", maintenance="true")

    assert filed.run("drain", old).result["steps"][0]["switchover"]
    assert filed.actions("store-clone", "promote")[0].time < filed.actions("store-clone", "stop")[0].time


@pytest.fixture
def paf(tools, tmp_path):
    return FileCluster(tmp_path, (FIXTURES / "promotion-scores-shuffle.cib.xml").read_text())


def test_a_replica_that_lags_is_reloaded_and_never_restarted(paf, tmp_path):
    paf.set("node-1", "instance_attributes", **{"master-db": -1000})

    paf.run("reload", "db-clone", "--cmd", f"touch {tmp_path}/read", "--timeout", "5", on="node-1")

    assert (paf.actions("db-clone", "stop"), (tmp_path / "read").exists()) == ([], True)


@pytest.mark.parametrize("command", [("restart", "db-clone", "--node", "node-0"), ("switchover", "db-clone")])
def test_replication_that_breaks_during_the_hook_is_noticed_before_the_first_write(paf, tmp_path, command):
    broken, log = tmp_path / "broken", tmp_path / "log"
    paf.programs["timeout"] = lambda node, arguments: (0, "" if broken.exists() else STREAMING)

    ran = paf.run(*command, "--before-each", f"touch {broken}", "--after-each", noting(log, "back"))

    assert (ran.verdict, paf.log) == ((3, "peer-not-ready"), [])
    assert log.read_text() == "back node-0\n"  # it does not stay out of its balancer


def test_a_queue_that_was_made_after_a_cancelled_run_keeps_its_members(filed):
    broker = Broker(filed.add(RABBIT), orders=NODES)
    filed.run("restart", "mq-bundle", "--local", killed_after=2)  # it has recorded the queues
    assert (filed.log, filed.run("cancel", "mq-bundle").code) == ([], 0)
    broker.queues["new"] = set(NODES)

    assert filed.run("restart", "mq-bundle", "--local").verdict == (0, None)
    assert broker.queues == {"orders": set(NODES), "new": set(NODES)}


def test_update_runs_its_check_once(filed, tmp_path):
    log = tmp_path / "log"

    assert (
        filed.add("web-clone").run("update", "web-clone", "edition=2", "--check-cmd", noting(log, "c")).code
        == 0
    )
    assert log.read_text() == "c node-0\n"


def test_what_the_plan_of_a_drain_says_will_run_runs_once(filed, tmp_path):
    log = tmp_path / "log"
    command = "drain", "node-1", "--before-each", noting(log, "out")

    assert (
        "Would run the before-each command for web-clone."
        in (filed.add("web-clone").run(*command, "--dry-run").result["notes"])
    )
    assert (filed.run(*command).code, log.read_text()) == (0, "out node-1\n")


def test_a_failure_ends_with_what_was_restarted_what_serves_and_what_is_down(filed):
    filed.add("web-clone").fail("web", "start", "node-1")

    result = filed.run("restart", "web-clone").result

    assert result["serving"] == {"web-clone": ["node-0", "node-2"]}
    assert result["down"] == {"web-clone": ["node-1"]}
    assert "Restarted: node-0. web-clone serves on node-0, node-2. It is down on node-1." in result["message"]


def test_a_replica_that_is_being_promoted_is_not_said_to_be_down():
    replicas = Replica("a", "Promoting", False, ("db",), busy=True), Replica("b", "Stopped", False, ("db",))

    resource = Resource("db", "clone", "promotable", replicas)

    said = " ".join(words.of_standing(standing.of(resource, resource, (), (), is_held=False)))

    assert said == "Pacemaker is at work on db on a. It is down on b."


def test_peers_that_have_stopped_too_are_not_said_to_serve(filed):
    filed.add("web-clone").fail("web", "start", "node-1")

    def stop_the_peers():
        if any(action.failed for action in filed.log):
            filed.after_transition = lambda: None
            bans = (
                f'<rsc_location id="no-{n}" rsc="web-clone" node="{n}" score="-INFINITY"/>' for n in NODES
            )
            filed.add(*bans, settle=False)

    filed.after_transition = stop_the_peers
    ran = filed.run("restart", "web-clone")

    assert ran.code == 1
    assert ran.result["serving"] == {"web-clone": []}
    assert ran.result["down"] == {"web-clone": list(NODES)}
    assert "Pacemaker is stopping web-clone on node-0, node-2." in ran.result["message"]


@pytest.mark.parametrize(("name", "value"), [("target-role", "Stopped"), ("is-managed", "false")])
def test_a_command_to_type_does_not_run_into_the_next_sentence(filed, name, value):
    def intervene():
        if filed.starts("web-clone"):
            filed.after_transition = lambda: None
            filed.set("web-clone", "meta_attributes", **{name: value})

    filed.add("web-clone").after_transition = intervene
    ran = filed.run("restart", "web-clone")

    assert ran.code == 3
    assert f"--delete-parameter {name}. " in ran.result["message"]


def test_a_stop_that_fails_in_a_drain_is_named_though_the_node_is_unclean_for_it(tools, tmp_path):
    filed = FileCluster(tmp_path, empty().replace('value="false"', 'value="true"'))
    filed.add('<primitive id="fence" class="stonith" type="fence_lab"/>', "web-clone")
    filed.fail("web", "stop", "node-1")

    ran = filed.run("drain", "node-1")

    assert (ran.code, "The stop of web failed on node-1" in ran.result["message"]) == (1, True)


def test_a_rejected_start_that_cannot_be_recorded_is_reported(filed):
    def refuse_after_the_start(number):
        return 1 if filed.starts("single") and not filed.ours("pin") else 0

    ran = filed.add("single").run(
        "restart", "single", "--health-cmd", "exit 127", on_write=refuse_after_the_start
    )

    assert (ran.verdict, "could not be recorded, so later runs" in ran.result["message"]) == (
        (1, "unhealthy"),
        True,
    )


def test_a_parameter_that_an_acl_hides_gives_a_quick_refusal(filed):
    filed.add("web-clone").set("cib-bootstrap-options", "instance_attributes")
    with filed.editing() as root:
        options = root.find(".//cluster_property_set")
        options[:] = [options[0], options.makeelement("nvpair", id="acl", name="enable-acl", value="true")]
    filed.set("web", "instance_attributes", password="x")  # so the CIB is not what the replicas run with
    filed.frozen_until, began = filed.time + 1000, filed.time

    assert filed.run("restart", "web-clone").verdict == (3, "no-privileges")
    assert (filed.time - began < 15, filed.writes) == (True, [])


def test_the_manifest_guards_a_dependent_that_was_not_named(filed, tmp_path):
    log, manifest = tmp_path / "log", tmp_path / "services.yaml"
    hooks = f"before_each: '{noting(log, 'out')}', after_each: '{noting(log, 'in')}'"
    manifest.write_text(f"services: [{{name: app, resource: app-clone, {hooks}}}]")
    follows = '<rsc_order id="after" first="web-clone" then="app-clone"/>'
    filed.add(shape("web-clone", "app-clone"), "web-clone", follows)
    filed.set("app-clone", "meta_attributes", interleave="true")

    assert filed.run("--manifest", manifest, "restart", "web-clone", "--node", "node-1").code == 0
    assert log.read_text() == "out node-1\nin node-1\n"


def test_an_address_that_is_moved_off_a_replica_may_still_fail_over_to_any_other(tools, tmp_path):
    filed = FileCluster(tmp_path, empty(stickiness=100)).add(
        "web-clone", "single", colocation("single", "web-clone")
    )
    (home,) = filed.roles("single")
    verified, spare = (node for node in NODES if node != home)
    caller = filed.spawn("restart", "web-clone", "--node", verified, "--node", home, on=verified)
    while list(filed.roles("single")) != [verified]:
        filed.sleep(0.5)

    caller.is_dead = True
    filed.lose(verified)
    filed.settle()

    assert list(filed.roles("single")) == [spare]
