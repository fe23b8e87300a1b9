"""Clusters that are easy to get wrong, each also under other names or with other spellings and stickiness."""

import re
from collections import Counter

import pytest
from lxml import etree

from tests.file_cluster import EACH_ONCE, NODES, FileCluster, empty, shape
from tests.files import Copy, pairs, plan, run, status

pytestmark = pytest.mark.usefixtures("tools")

STICKINESS = "//rsc_defaults//nvpair[@name='resource-stickiness']"
VARIANTS = {
    "as-saved": lambda cib: cib,
    "old-spelling": lambda cib: cib.rename("Promoted", "Master"),
    "not-sticky": lambda cib: cib.set(STICKINESS, {"value": "0"}),
    "barely-sticky": lambda cib: cib.set(STICKINESS, {"value": "1"}),
    "glued": lambda cib: cib.set(STICKINESS, {"value": "INFINITY"}),
    "nodes-in-another-order": lambda cib: cib.rename("node-0", "node-7"),
}
ADVICE = r"--max-unavailable \d+|--primary in-place|--allow-collateral|--force"


def variants(*names):
    others = (pytest.param(name, marks=pytest.mark.long) for name in names[1:])
    return pytest.mark.parametrize("variant", ["as-saved", *names[:1], *others])


@pytest.fixture
def saved(tmp_path):
    return lambda name, variant="as-saved": VARIANTS[variant](Copy(f"{name}.cib", tmp_path))


@pytest.fixture
def playing(tmp_path):
    return lambda cib: FileCluster(tmp_path, cib.option[1].read_text())


def ready(resource):
    return {replica["node"] for replica in resource["replicas"] if replica["ready"]}


def effects(result, name):
    """In the order of the steps."""
    shown = (each for step in result["steps"] for each in step["collateral"] if each["resource"] == name)
    return [(each["effect"], *each["nodes"]) for each in shown]


def verdict(result):
    return result["exit"], result["reason"]


@pytest.mark.parametrize(("file", "name"), [("active-on-two-nodes", "app-ip"), ("in-mid-migration", "vm")])
@pytest.mark.parametrize("other", ["node-1", "alpha"])
def test_what_is_active_twice_is_shown_on_both_hosts_and_is_not_ready(saved, file, name, other):
    shown = status(*saved(file).rename("node-1", other).option)[name]

    assert {replica["node"] for replica in shown["replicas"]} == {"node-0", other}
    assert shown["state"] != "ready"
    assert not ready(shown)


@variants("glued", "nodes-in-another-order")
def test_what_arrived_by_migration_is_really_stopped_and_started(saved, playing, variant):
    cib = saved("arrived-by-migration", variant)
    cluster = playing(cib)

    assert plan(cib.option, "vm")["nodes"] == ["node-1"]
    assert cluster.run("restart", "vm", on="node-1").verdict == (0, None)

    done = cluster.actions("vm", "stop", "start", "migrate_to")
    assert [(each.operation, each.host) for each in done] == [("stop", "node-1"), ("start", "node-1")]


@variants("old-spelling", "not-sticky", "glued")
@pytest.mark.parametrize(
    ("name", "other"), [("disk-a-clone", "disk-b-clone"), ("disk-b-clone", "disk-a-clone")]
)
def test_two_primaries_under_one_group_are_planned_to_move_together(saved, variant, name, other):
    result = plan(saved("group-on-two-primaries", variant).option, name)

    assert (result["exit"], result["nodes"]) == (0, ["node-1", "node-0"])
    assert effects(result, other) == [("demote", "node-0")]
    assert effects(result, "files") == [("move", "node-0")]


def test_the_group_on_two_primaries_runs_afterwards(saved, playing):
    cluster = playing(saved("group-on-two-primaries"))

    assert cluster.run("restart", "disk-a-clone").verdict == (0, None)

    cluster.settle()
    assert cluster.primary("disk-a-clone") == cluster.primary("disk-b-clone") == "node-1"
    assert cluster.starts("files", "share-ip") == {"node-1": 1}
    assert cluster.roles("files") == {"node-1": "Started"}


def test_the_secondary_under_a_group_restarts_alone(saved):
    result = plan(saved("group-on-two-primaries").option, "disk-a-clone", "--node", "node-1")

    assert [(step["node"], step["collateral"]) for step in result["steps"]] == [("node-1", [])]


@pytest.mark.sampled
@pytest.mark.parametrize("agent", ["SAPHana", "SAPHanaController", "pgsql"])
def test_the_guard_of_a_dependent_holds(saved, agent):
    file = saved("guarded-primary-depends").rename("SAPHana", agent).option

    for options in ([], ["--allow-collateral"]):
        assert verdict(plan(file, "shared-fs-clone", *options)) == (3, "primary-would-not-rejoin")
    assert plan(file, "shared-fs-clone", "--node", "node-1")["nodes"] == ["node-1"]
    assert sorted(plan(file, "shared-fs-clone", "--force")["nodes"]) == ["node-0", "node-1"]


@variants("old-spelling", "barely-sticky")
def test_a_primary_that_fails_back_is_shown_to_move_its_group_twice(saved, variant):
    cib = saved("primary-fails-back", variant)

    result = plan(cib.option, "store-clone")

    assert effects(result, "app") == [("move", "node-0"), ("move", "node-1")]
    assert any("app" in note for note in result["notes"])
    assert effects(plan(cib.remove("prefer-node-0").option, "store-clone"), "app") == [("move", "node-0")]


def test_the_run_ends_only_after_the_primary_has_failed_back(saved, playing):
    cluster = playing(saved("primary-fails-back"))

    assert cluster.run("restart", "store-clone").verdict == (0, None)

    assert (cluster.primary("store-clone"), cluster.roles("app")) == ("node-0", {"node-0": "Started"})


@pytest.mark.parametrize("fencing", ["true", "false"])
def test_a_file_without_status_is_said_to_be_so(saved, fencing):
    file = saved("no-status").set("//nvpair[@name='stonith-enabled']", {"value": fencing}).option

    shown, planned = run(*file, "status"), run(*file, "restart", "--json", "web-clone")

    assert planned.verdict == (3, "no-status")
    for said in (shown.out + shown.err, planned.out + planned.err):
        assert "no status" in said
        assert not re.search("unclean|stonith_admin", said)


@variants("not-sticky", "nodes-in-another-order")
@pytest.mark.parametrize("name", ["finite-negative-score", "version-rule"])
def test_a_node_in_standby_that_would_get_a_replica_uses_the_budget(saved, name, variant):
    file = saved(name, variant).option

    shown = status(*file)["web-clone"]

    assert (len(shown["replicas"]), len(ready(shown)), shown["state"]) == (3, 2, "degraded")
    assert verdict(plan(file, "web-clone")) == (3, "would-exceed-unavailable")
    assert len(plan(file, "web-clone", "--max-unavailable", "2")["steps"]) == 2


@pytest.mark.parametrize(
    ("name", "where", "value"),
    [
        ("finite-negative-score", "web-clone-on-node-2", {"score": "-501"}),
        ("version-rule", "//node[@uname='node-2']//nvpair[@name='release']", {"value": "2.8"}),
    ],
)
def test_a_node_in_standby_that_would_get_none_does_not(saved, name, where, value):
    file = saved(name).set(where, value).option

    assert status(*file)["web-clone"]["state"] == "ready"
    assert sorted(plan(file, "web-clone")["nodes"]) == ["node-0", "node-1"]


@variants("not-sticky", "glued")
def test_a_bundle_on_a_remote_node_has_a_step_for_each_host(saved, variant):
    result = plan(saved("bundle-on-remote-node", variant).option, "queue-bundle")

    assert (result["exit"], sorted(result["nodes"])) == (0, ["node-0", "node-1", "remote-0"])


@variants("not-sticky", "barely-sticky", "glued")
def test_permanent_promotion_scores_shuffle_no_replica(saved, variant):
    result = plan(saved("promotion-scores-shuffle", variant).option, "db-clone")

    assert (result["exit"], sorted(result["nodes"]), result["nodes"][-1]) == (0, list(NODES), "node-0")
    assert effects(result, "db-clone") == []
    assert effects(result, "db-ip") == [("move", "node-0")]


@variants("old-spelling", "not-sticky")
def test_the_only_good_copy_is_left_alone(saved, variant):
    file = saved("standbys-not-replicating", variant).option

    whole, direct = (
        plan(file, "db-clone"),
        plan(file, "db-clone", "--node", "node-0", "--primary", "in-place"),
    )

    assert ready(status(*file)["db-clone"]) == {"node-0"}
    assert (whole["exit"], direct["exit"]) == (3, 3)
    assert not re.findall(ADVICE, whole["message"] + direct["message"])


@pytest.mark.parametrize("names", [("app-ip", "app-server"), ("app-server", "app-ip"), ("app-server", "app")])
def test_two_parts_of_a_group_are_one_step(saved, names):
    ran = run(*saved("two-members-of-a-group").option, "restart", "--json", *names)

    assert (ran.code, [step["node"] for each in ran.json["results"] for step in each["steps"]]) == (
        0,
        ["node-0"],
    )


@pytest.mark.sampled
@variants("barely-sticky", "glued")
def test_every_move_of_an_address_is_in_the_plan(saved, playing, variant):
    cib = saved("addresses-follow-proxy", variant)
    cluster = playing(cib)

    result = cluster.run("restart", "proxy-clone", "--dry-run").result
    assert cluster.run("restart", "proxy-clone").verdict == (0, None)

    cluster.settle()
    for name in ("ip-a", "ip-b", "ip-c"):
        assert effects(result, name) == [("move", each.host) for each in cluster.actions(name, "stop")] != []


def feeding(folder, agent, parameters, attribute, follower):
    """The clone `sensor` keeps a node attribute, without which `app` may not run."""
    cluster = FileCluster(folder, empty(stickiness=100))
    with cluster.editing(configuration=False) as root:
        for state in root.iterfind("status/node_state"):
            held = pairs("instance_attributes", {attribute: 1})
            state.append(
                etree.XML(f'<transient_attributes id="{state.get("id")}">{held}</transient_attributes>')
            )
    return cluster.add(
        f'<clone id="sensor"><primitive id="probe" class="ocf" provider="pacemaker" type="{agent}">'
        f"{pairs('instance_attributes', parameters)}</primitive></clone>",
        shape(follower, "app"),
        '<rsc_location id="needs" rsc="app"><rule id="needs-rule" score="-INFINITY" boolean-op="or">'
        f'<expression id="absent" attribute="{attribute}" operation="not_defined"/>'
        f'<expression id="low" attribute="{attribute}" operation="lt" value="1" type="number"/>'
        "</rule></rsc_location>",
    )


FEEDERS = [
    ("ping", {"host_list": "192.0.2.1"}, "pingd"),
    ("ping", {"host_list": "192.0.2.1", "name": "uplink"}, "uplink"),
    ("ovsmonitor", {"bond": "bond0"}, "ovsmonitor-bond0"),
    ("attribute", {}, "opa-probe"),
    ("attribute", {"name": "site-is-up"}, "site-is-up"),
]


@pytest.mark.parametrize(("agent", "parameters", "attribute"), FEEDERS)
def test_what_hangs_on_an_attribute_is_shown_to_move(tmp_path, agent, parameters, attribute):
    cluster = feeding(tmp_path, agent, parameters, attribute, "single")
    (home,) = cluster.roles("app")

    result = plan(("--cib", cluster.path), "sensor", "--node", home)

    assert effects(result, "app") == [("move", home)]


@pytest.mark.parametrize(("agent", "parameters", "attribute"), FEEDERS[::2])
def test_the_budget_covers_what_hangs_on_an_attribute(tmp_path, agent, parameters, attribute):
    cluster = feeding(tmp_path, agent, parameters, attribute, "web-clone")
    file = "--cib", cluster.path
    assert sorted(effects(plan(file, "sensor"), "app")) == [("restart", node) for node in NODES]

    cluster.fail("app-service", "start", "node-2")
    with cluster.editing() as root:
        root.find("status/node_state[@uname='node-2']//lrm_resource[@id='app-service']")[:] = []
    cluster.settle()
    result = plan(file, "sensor", "--node", "node-0")

    assert verdict(result) == (3, "would-exceed-unavailable")
    assert "replicas of app" in result["message"]


def test_instances_that_share_a_host_are_each_counted(filed):
    filed.add("web-clone", settle=False)
    filed.set("web-clone", "meta_attributes", globally_unique="true", clone_max=6, clone_node_max=2)
    filed.add()
    file = "--cib", filed.path

    shown = status(*file)["web-clone"]

    assert Counter(replica["node"] for replica in shown["replicas"]) == dict.fromkeys(NODES, 2)
    assert shown["state"] == "ready"
    assert verdict(plan(file, "web-clone")) == (3, "would-exceed-unavailable")
    assert filed.run("restart", "web-clone", "--max-unavailable", "2").verdict == (0, None)
    assert (filed.starts("web-clone"), filed.most_down("web-clone")) == (dict.fromkeys(NODES, 2), 1)


def test_no_primary_is_expected_while_its_ticket_is_not_granted(filed):
    filed.add("store-clone", '<rsc_ticket id="site" rsc="store-clone" rsc-role="Promoted" ticket="site"/>')
    assert set(filed.roles("store-clone").values()) == {"Unpromoted"}

    assert status("--cib", filed.path)["store-clone"]["state"] == "ready"
    assert filed.run("restart", "store-clone").verdict == (0, None)
    assert (filed.starts("store-clone"), filed.most_down("store-clone")) == (EACH_ONCE, 1)


def test_what_lacks_its_ticket_is_not_restarted_and_holds_nothing_up(filed):
    filed.add(
        "web-clone",
        "single",
        '<rsc_ticket id="site" rsc="single" ticket="site"/>',
        '<rsc_order id="after" first="web-clone" then="single"/>',
    )

    assert filed.run("restart", "single").verdict == (3, "stopped")
    assert filed.run("restart", "web-clone").verdict == (0, None)


def following(cluster, *arguments):
    """Does what each refusal says, while it names an option. The options taken, and the last exit code."""
    taken = []
    for _ in range(4):
        ran = cluster.run("restart", *arguments, *taken)
        if ran.code != 3 or not (advice := re.findall(ADVICE, ran.result["message"])):
            return " ".join(taken), ran.code
        taken += " ".join(advice).split()
    raise AssertionError(f"the advice goes round in circles: {taken}")


def galera(name):
    return shape("multi-clone", name).replace(
        'provider="lab" type="Service"', 'provider="heartbeat" type="galera"'
    )


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("xml", "size", "lost", "advice", "least"),
    [
        (shape("web-clone", "app"), 3, 1, "--max-unavailable 2", 1),
        (shape("web-clone", "app"), 3, 2, "", 1),
        (galera("app"), 3, 1, "", 2),
        (galera("app").replace('value="3"', 'value="5"'), 5, 1, "--max-unavailable 2", 3),
        (galera("app").replace('value="3"', 'value="5"'), 5, 2, "", 3),
    ],
    ids=["2-of-3", "1-of-3", "galera-2-of-3", "galera-4-of-5", "galera-3-of-5"],
)
def test_a_larger_budget_is_advised_only_if_a_copy_and_the_majority_stay(
    tmp_path, xml, size, lost, advice, least
):
    nodes = [f"node-{number}" for number in range(size)]
    cluster = FileCluster(tmp_path, empty(nodes, stickiness=100)).add(xml)
    cluster.programs["mysql"] = lambda *_: (0, "wsrep_local_state_comment\tSynced")
    for node in nodes[-lost:]:
        cluster.set(node, "instance_attributes", standby="on")
    cluster.add()

    assert following(cluster, "app") == (advice, 0 if advice else 3)
    assert size - lost - cluster.most_down("app") == least


def test_in_place_is_advised_where_a_good_copy_stays(filed):
    filed.add("store-clone", settle=False).add(
        '<rsc_location id="only" rsc="store-clone"><rule id="only-rule" role="Promoted" score="-INFINITY">'
        '<expression id="only-test" attribute="#uname" operation="ne" value="node-0"/></rule></rsc_location>'
    )

    assert following(filed, "store-clone") == ("--primary in-place", 0)
    assert (filed.most_down("store-clone"), filed.primary("store-clone")) == (1, "node-0")


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("dependent", "advice"),
    [
        (shape("web-clone", "app"), "--allow-collateral"),
        (shape("store-clone", "app"), ""),
        (galera("app"), ""),
    ],
    ids=["stateless", "promotable", "galera"],
)
def test_to_stop_all_of_a_dependent_is_advised_only_if_it_holds_no_data(filed, dependent, advice):
    filed.add("web-clone", dependent, '<rsc_order id="after" first="web-clone" then="app"/>')

    assert following(filed, "web-clone") == (advice, 0 if advice else 3)
    assert filed.most_down("app") == (3 if advice else 0)
