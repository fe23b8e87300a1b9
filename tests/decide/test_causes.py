"""A refusal names what the scheduler says is in the way, and nothing else."""

import itertools

import pytest

from pcmk_restart.decide.failover import causes
from tests.faults import FAULTS, PAIR, active_passive, ban, transient
from tests.file_cluster import NODES
from tests.files import FIXTURES, run


@pytest.fixture
def two(tools, tmp_path):
    return active_passive(tmp_path)


def refusal(cluster, *arguments):
    ran = run("--cib", cluster.path, *arguments, "--json")
    return ran.verdict, ran.result["message"].partition("That is because ")[2]


@pytest.mark.parametrize(
    ("remedies", "blamed"),
    [([{3}], [3]), ([{0, 7}], [0, 7]), ([{5}, {1, 2}], [1, 2, 5]), ([{0, 1, 2, 3, 4, 5, 6, 7}], [*range(8)])],
)
def test_only_what_has_to_be_lifted_is_blamed(remedies, blamed):
    for order in itertools.islice(itertools.permutations(range(8)), 0, None, 997):
        found = causes.to_blame(order, lambda lifted: any(remedy <= lifted for remedy in remedies))
        assert sorted(found) == blamed


def test_a_drain_with_the_peer_in_standby_says_so(tools):
    ran = run("--cib", FIXTURES / "drain-blames-constraints.cib.xml", "drain", "app-a", "--dry-run", "--json")

    assert ran.verdict == (3, "would-not-return")
    assert ran.result["message"].endswith(
        "app-b is in standby. To end the standby: pcmk-restart undrain app-b"
    )
    assert "constraint" not in ran.result["message"]


@pytest.mark.parametrize(
    "command", [("switchover", "db-clone"), ("drain", "hdb-a")], ids=lambda words: words[0]
)
def test_a_secondary_that_its_agent_calls_out_of_sync_is_named(tools, command):
    ran = run("--cib", FIXTURES / "check-passes-broken-replication.cib.xml", *command, "--json")

    assert ran.verdict == (3, "no-peer-to-promote")
    assert "because db-clone is not in sync (SFAIL) on hdb-b" in ran.result["message"]


def test_no_score_is_waited_for_if_every_peer_is_banned_from_the_role(filed):
    old = filed.add("store-clone").primary("store-clone")
    filed.add(*(ban(f"not-{node}", "store-clone", node, role="Promoted") for node in NODES if node != old))
    began = filed.time

    assert filed.run("restart", "store-clone").verdict == (3, "no-peer-to-promote")
    assert filed.time - began < 5


WORDS = {
    "offline": "node-1 is offline",
    "fail count": "app-ip has a fail count on node-1",
    "failed probe": "the probe of app-server failed on node-1 (not installed)",
    "ban of a member": "the constraint cli-ban-app-ip-on-node-1 keeps app-ip off node-1",
    "connectivity": "node-1 lacks connectivity (pingd is 0 there)",
}


@pytest.mark.parametrize("fault", WORDS)
def test_a_drain_names_the_fault_on_the_peer(two, fault):
    FAULTS[fault][1](two)
    two.settle()

    verdict, cause = refusal(two, "drain", "node-0", "--dry-run")

    assert (verdict, cause.partition(". ")[0]) == ((3, "would-not-return"), WORDS[fault])


def test_a_switchover_names_the_constraint_on_the_role_and_not_an_innocent_one(two):
    two.add("store-clone", "single")
    (secondary,) = set(PAIR) - {two.primary("store-clone")}
    two.add(ban("stay", "store-clone", secondary, role="Promoted"), ban("innocent", "single", secondary))

    verdict, cause = refusal(two, "switchover", "store-clone", "--dry-run")

    assert verdict == (3, "no-peer-to-promote")
    assert cause.startswith(f"the constraint stay keeps the primary of store-clone off {secondary}. ")


@pytest.mark.sampled
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("name", ["store-clone", "kv-bundle"])
def test_a_switchover_names_the_standby_of_the_only_peer(two, name, named):
    (secondary,) = set(PAIR) - {two.add(name).primary(name)}
    two.set(secondary, "instance_attributes", standby="on")
    two.settle()

    verdict, cause = refusal(two, "switchover", name, *(["--to", secondary] if named else []))

    assert (verdict, cause.partition(". ")[0]) == ((3, "no-peer-to-promote"), f"{secondary} is in standby")


def test_a_live_switchover_waits_for_a_score_and_then_names_its_lack(two):
    two.add("store-clone")
    (secondary,) = set(PAIR) - {two.primary("store-clone")}
    transient(two, secondary, {"master-store": None})

    ran = two.run("switchover", "store-clone")

    assert ran.verdict == (3, "no-peer-to-promote")
    assert f"because store-clone has no promotion score on {secondary}. " in ran.result["message"]


@pytest.mark.parametrize("command", [("restart", "--dry-run"), ("wait",)], ids=lambda words: words[0])
def test_what_is_stopped_is_traced_to_the_disabled_resource_that_it_needs(two, command):
    two.add("single", '<rsc_order id="later" first="app-group" then="single"/>')
    two.set("app-server", "meta_attributes", target_role="Stopped")
    two.settle()

    verdict, cause = refusal(two, *command, "single")

    assert verdict == (3, "stopped")
    assert cause.startswith("target-role=Stopped is set on app-server. ")


STOPPERS = {
    "the ticket site is not granted": '<rsc_ticket id="t" rsc="single" ticket="site" loss-policy="stop"/>',
    "the colocation constraint apart ties single to web-clone": (
        '<rsc_colocation id="apart" rsc="single" with-rsc="web-clone" score="-INFINITY"/>'
    ),
    "the constraint nowhere limits where what matches ^sin may run": (
        '<rsc_location id="nowhere" rsc-pattern="^sin"><rule id="r" score="-INFINITY">'
        '<expression id="e" attribute="rack" operation="not_defined"/></rule></rsc_location>'
    ),
}


@pytest.mark.parametrize("words", STOPPERS)
def test_what_is_stopped_by_design_is_traced_to_its_constraint(two, words):
    two.add("single", "web-clone", STOPPERS[words])

    verdict, cause = refusal(two, "restart", "single", "--dry-run")

    assert (verdict, cause[: len(words)]) == ((3, "stopped"), words)
