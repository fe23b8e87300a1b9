"""What `status` makes of each shape and state, and where it says that an obstacle is set."""

import os
import shlex
import subprocess

import pytest

from tests.files import FIXTURES, RELEASES, Copy, meta, pair, pairs, places, plan, run, status

SHAPES = {
    "kv-bundle": ("ocf-bundle", "promotable", 3),
    "proxy-bundle": ("bundle", "active-active", 3),
    "store-clone": ("clone", "promotable", 4),
    "web-clone": ("clone", "active-active", 4),
    "app-group": ("group", "active-passive", 1),
    "single": ("primitive", "active-passive", 1),
    "remote-0": ("primitive", "active-passive", 1),
}
CONFIGURATION, CONSTRAINTS, PROPERTIES = "/cib/configuration", "//constraints", "//crm_config"


@pytest.fixture
def cib(tools, tmp_path):
    """Edits to it are judged by the real crm_mon."""
    return Copy("bookworm-healthy.cib", tmp_path)


@pytest.fixture(params=["both files", "crm_mon alone"])
def given(request):
    return lambda name: pair(name)[0 if request.param == "both files" else 2 :]


@pytest.mark.parametrize("release", RELEASES)
def test_every_shape_is_classified_on_every_release(given, release):
    resources = status(*given(f"{release}-healthy"))
    assert {name: (r["kind"], r["mode"], len(r["replicas"])) for name, r in resources.items()} == SHAPES
    assert {each["state"] for each in resources.values()} == {"ready"}
    assert all(replica["ready"] for each in resources.values() for replica in each["replicas"])
    assert [node for node, _ in places(resources["kv-bundle"])] == ["node-0", "node-1", "node-2"]
    assert sorted(role for _, role in places(resources["kv-bundle"])) == ["Promoted", *["Unpromoted"] * 2]


def test_bundles_with_one_replica_and_with_no_primary_have_their_modes(given):
    resources = status(*given("healthy"))
    assert (resources["volume"]["kind"], resources["volume"]["mode"]) == ("bundle", "active-passive")
    assert (resources["mq-bundle"]["kind"], resources["mq-bundle"]["mode"]) == ("ocf-bundle", "active-active")


@pytest.mark.parametrize("release", RELEASES)
def test_faults_are_told_apart_on_every_release(given, release):
    resources = status(*given(f"{release}-broken"))
    assert [each["state"] for each in resources.values()] == [
        *("failed", "unmanaged", "ready", "failed", "disabled", "blocked", "ready")
    ]
    for name in ("kv-bundle", "web-clone"):
        (failure,) = filter(None, (replica["failure"] for replica in resources[name]["replicas"]))
        assert failure == {
            "node": "node-2",
            "operation": "start",
            "cause": f"{name} was told to fail its start on node-2",
        }


@pytest.mark.parametrize("release", RELEASES)
def test_a_node_that_is_down_degrades_what_had_a_replica_there(given, release):
    resources = status(*given(f"{release}-node-down"))
    assert [each["state"] for each in resources.values()] == ["degraded"] * 4 + ["ready"] * 3
    assert places(resources["web-clone"])[0] == ("", "Stopped")


@pytest.mark.parametrize(
    ("fixture", "name", "state", "ready"),
    [
        ("mid-restart", "galera-bundle", "changing", 2),
        ("one-galera-unpromoted", "galera-bundle", "degraded", 2),
        ("promote-blocked", "galera-bundle", "blocked", 2),
        ("node-standby", "mq-bundle", "degraded", 2),
        ("container-start-failed", "mq-bundle", "failed", 2),
        ("container-exits-late", "mq-bundle", "failed", 2),
        ("inner-start-failed", "mq-bundle", "failed", 2),
        ("bundle-disabled", "mq-bundle", "disabled", 0),
        ("bundle-unmanaged", "mq-bundle", "unmanaged", 3),
        ("inner-unmanaged", "mq-bundle", "unmanaged", 3),
        ("cluster-maintenance", "mq-bundle", "unmanaged", 3),
    ],
)
def test_the_state_of_a_bundle_and_how_many_replicas_serve(given, fixture, name, state, ready):
    resource = status(*given(fixture))[name]
    assert (resource["state"], sum(replica["ready"] for replica in resource["replicas"])) == (state, ready)


def test_what_runs_nowhere_and_is_not_disabled_is_stopped(cib):
    single = status(*cib.remove("//lrm_resource[@id='single']").option)["single"]
    assert (single["state"], places(single)) == ("stopped", [("", "Stopped")])


def test_what_crm_mon_alone_cannot_tell_is_null():
    assert status(*pair("bundle-disabled")[2:])["mq-bundle"]["mode"] is None
    assert status(*pair("bundle-disabled"))["mq-bundle"]["mode"] == "active-active"


def test_the_table_shows_replicas_by_host_and_what_is_in_the_way(cli):
    ran = cli(*pair("inner-start-failed"), "status", "mq", env={"PATH": ""})
    assert ran.returncode == 0
    assert ran.stdout.splitlines() == [
        "RESOURCE   KIND        STATE   READY  REPLICAS",
        "mq-bundle  ocf-bundle  failed  2/3    Started controller-0 controller-2; FAILED controller-1",
        "",
        "mq-bundle on controller-1: start failed: bad configuration file",
    ]


def defaults(values):
    return f"<rsc_defaults>{meta(values)}</rsc_defaults>"


def on_node(values):
    return "//nodes/node[@uname='node-1']", pairs("instance_attributes", values)


def of_cluster(values):
    return PROPERTIES, pairs("cluster_property_set", values)


SETTINGS = [("target-role", "Stopped", "disabled"), ("is-managed", "false", "unmanaged")]
SETTINGS += [("maintenance", "true", "maintenance")]
HOLDERS = {
    "kv-bundle": ["kv-bundle", "kv"],
    "proxy-bundle": ["proxy-bundle"],
    "store-clone": ["store-clone", "store"],
    "app-group": ["app-group", "app-fs"],
    "single": ["single"],
}
# The resource, where to add what, the reason, and what the message must name.
PLACES = [
    *(
        (name, holder, meta({key: value}), reason, f"{key}={value} is set on {holder}.")
        for name, holders in HOLDERS.items()
        for holder in holders
        for key, value, reason in SETTINGS
    ),
    *(
        (
            name,
            CONFIGURATION,
            defaults({key: value}),
            reason,
            f"{key}={value} is set on the resource defaults",
        )
        for name in ("kv-bundle", "web-clone")
        for key, value, reason in SETTINGS
    ),
    *(
        (name, *edit, reason, words)
        for name in ("kv-bundle", "proxy-bundle", "web-clone")
        for edit, reason, words in [
            (of_cluster({"maintenance-mode": "on"}), "maintenance", "cluster property maintenance-mode"),
            (of_cluster({"stop-all-resources": "yes"}), "disabled", "cluster property stop-all-resources"),
            (on_node({"maintenance": "true"}), "maintenance", "node-1 is unmanaged: that node is in maint"),
        ]
    ),
    ("web-clone", "remote-0", meta({"maintenance": "true"}), "maintenance", "=true is set on remote-0."),
]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "where", "xml", "reason", "words"), PLACES, ids=[f"{each[0]}: {each[4]}" for each in PLACES]
)
def test_a_refusal_says_where_the_setting_is_and_its_advice_works(cib, name, where, xml, reason, words):
    given = cib.add(where, xml).option
    resource = status(*given)[name]
    assert resource["state"] == ("disabled" if reason == "disabled" else "unmanaged")
    assert {each["reason"] for each in resource["obstacles"]} == {reason}
    assert all(words in each["message"] for each in resource["obstacles"])
    result = plan(given, name)
    assert (result["exit"], result["outcome"], result["reason"]) == (3, "refused", reason)
    assert words in result["message"]

    advice = shlex.split(result["message"].rpartition(": ")[2])
    subprocess.run(advice, env={**os.environ, "CIB_file": str(cib.path)}, check=True, timeout=60)
    assert status(*given)[name]["state"] == "ready"


def test_a_node_in_maintenance_does_not_hinder_a_restart_on_another(cib):
    given = cib.add(*on_node({"maintenance": "true"})).option
    assert plan(given, "web-clone", "--node", "node-0")["nodes"] == ["node-0"]
    assert plan(given, "web-clone", "--node", "node-1")["reason"] == "maintenance"


def test_a_guest_that_inherits_maintenance_is_not_blamed_for_it():
    (obstacle,) = status(*pair("bundle-unmanaged")[2:])["mq-bundle"]["obstacles"]
    assert obstacle["reason"] == "unmanaged"
    assert "--node" not in obstacle["message"]


def test_a_disabled_last_member_leaves_the_rest_of_its_group_restartable(cib):
    cib.add("app-server", meta({"target-role": "Stopped"})).remove("//lrm_resource[@id='app-server']")
    assert status(*cib.option)["app-group"]["state"] == "degraded"
    assert plan(cib.option, "app-group")["outcome"] == "planned"
    assert plan(cib.option, "app-server")["reason"] == "disabled"


def without_replica(cib, primitive, node):
    return cib.remove(f"//node_state[@uname='{node}']//lrm_resource[@id='{primitive}']")


def location(resource, node, score):
    return f'<rsc_location id="{resource}-{node}" rsc="{resource}" node="{node}" score="{score}"/>'


def colocation(**more):
    attributes = {"rsc": "web-clone", "with-rsc": "store-clone", "score": "INFINITY", **more}
    return '<rsc_colocation id="together" {}/>'.format(" ".join(f'{k}="{v}"' for k, v in attributes.items()))


SPARE = ("node-2", "remote-0")
BY_RULE = (
    '<rsc_location id="some" {} resource-discovery="{}"><rule id="r" score="{}" boolean-op="or">'
    '<expression id="e1" attribute="#uname" operation="eq" value="{}"/>'
    '<expression id="e2" attribute="#uname" operation="eq" value="{}"/></rule></rsc_location>'
)
OPT_IN = of_cluster({"symmetric-cluster": "false"})
LIMITS = {
    "bans": [(CONSTRAINTS, location("web-clone", node, "-INFINITY")) for node in SPARE],
    "a rule": [(CONSTRAINTS, BY_RULE.format('rsc="web-clone"', "always", "-INFINITY", *SPARE))],
    "exclusive discovery": [
        (CONSTRAINTS, BY_RULE.format('rsc="web-clone"', "exclusive", 0, "node-0", "node-1"))
    ],
    "opt-in": [OPT_IN, *((CONSTRAINTS, location("web-clone", node, 0)) for node in ("node-0", "node-1"))],
    "opt-in by pattern": [
        OPT_IN,
        (CONSTRAINTS, BY_RULE.format('rsc-pattern="^web"', "always", 0, "node-0", "node-1")),
    ],
    "bans of its leader": [
        (CONSTRAINTS, colocation()),
        *((CONSTRAINTS, location("store-clone", node, "-INFINITY")) for node in SPARE),
    ],
    "clone-max of its leader": [
        (CONSTRAINTS, colocation()),
        ("store-clone", meta({"clone-max": 2, "resource-stickiness": "INFINITY"})),
    ],
}


@pytest.mark.sampled
@pytest.mark.parametrize("limit", LIMITS)
def test_instances_that_constraints_leave_no_node_for_are_not_down(cib, limit):
    for node in SPARE:
        without_replica(cib, "web", node)
        if "leader" in limit:
            without_replica(cib, "store", node)
    for edit in LIMITS[limit]:
        cib.add(*edit)
    web = status(*cib.option)["web-clone"]
    assert (web["state"], places(web)) == ("ready", [("node-0", "Started"), ("node-1", "Started")])
    assert plan(cib.option, "web-clone")["nodes"] == ["node-0", "node-1"]

    without_replica(cib, "web", "node-1")
    web = status(*cib.option)["web-clone"]
    assert (web["state"], places(web)) == ("degraded", [("", "Stopped"), ("node-0", "Started")])


def test_a_colocation_of_the_primary_alone_excuses_no_stopped_instance(cib):
    cib.add(CONSTRAINTS, colocation(**{"rsc": "store-clone", "with-rsc": "single", "rsc-role": "Promoted"}))
    store = status(*without_replica(cib, "store", "remote-0").option)["store-clone"]
    assert (store["state"], len(store["replicas"])) == ("degraded", 4)


def test_a_cloned_fence_device_is_not_missed_on_a_remote_node(cib):
    cib.set("//*[@id='web']", {"class": "stonith", "type": "fence_lab"})
    for each in cib.find("//*[@id='web']"):
        del each.attrib["provider"]
    assert status(*without_replica(cib, "web", "remote-0").option)["web-clone"]["state"] == "ready"


@pytest.mark.parametrize(
    ("name", "unit", "node"),
    [("mq-bundle", "mq", "mq-bundle-1"), ("volume", "volume-podman-0", "controller-0")],
)
def test_an_old_failure_of_a_healthy_replica_is_no_reason_to_stop(tmp_path, name, unit, node):
    failure = f'<failure op_key="{unit}_start_0" node="{node}" exitreason="long ago" call="3" task="start"/>'
    given = Copy("healthy.mon", tmp_path).add("/*", f"<failures>{failure}</failures>").option
    assert status(*given)[name] == status(*pair("healthy")[2:])[name]
    assert plan(given, name)["nodes"] == plan(pair("healthy")[2:], name)["nodes"] != []


def test_replicas_on_a_remote_node_are_planned_like_the_others(tools):
    result = plan(pair("bookworm-healthy"), "web-clone")
    assert result["nodes"] == ["node-0", "node-1", "node-2", "remote-0"]
    assert plan(pair("bookworm-healthy"), "web-clone", "--node", "remote-0")["nodes"] == ["remote-0"]


@pytest.mark.long
def test_docker_bundles_are_read_and_planned_like_podman_s(cib):
    before = status(*cib.option)
    for each in cib.find("//podman"):
        each.tag = "docker"
    after = status(*cib.rename("podman", "docker").option)
    for name in ("kv-bundle", "proxy-bundle"):
        assert (after[name]["kind"], after[name]["state"]) == (before[name]["kind"], "ready")
        assert places(after[name]) == places(before[name])
        assert after[name]["replicas"][0]["container"] == f"{name}-docker-0"
        assert sorted(plan(cib.option, name)["nodes"]) == ["node-0", "node-1", "node-2"]


@pytest.mark.parametrize("release", RELEASES)
def test_crm_mon_grouped_by_node_gives_the_same_status(release):
    both = pair(f"{release}-broken")
    grouped = FIXTURES / f"{release}-broken.by-node.xml"

    def brief(resources):
        return {name: (r["kind"], r["mode"], r["state"], places(r)) for name, r in resources.items()}

    assert brief(status(*both[:3], grouped)) == brief(status(*both[2:3], grouped)) == brief(status(*both))


def test_what_grouping_by_node_leaves_out_comes_from_the_cib(cib, tmp_path):
    command = ["crm_mon", "--output-as=xml", "--inactive", "--group-by-node"]
    env = {**os.environ, "CIB_file": str(cib.option[1])}
    grouped = tmp_path / "grouped.xml"
    grouped.write_bytes(subprocess.run(command, env=env, capture_output=True, check=True).stdout)
    expected, found = status(*cib.option), status(*cib.option, "--crm-mon", grouped)
    assert list(found) == list(expected)
    for name, each in expected.items():
        assert (found[name]["kind"], found[name]["mode"], found[name]["state"]) == (
            *SHAPES[name][:2],
            "ready",
        )
        assert places(found[name]) == places(each)
    assert "Add --cib" in run("--crm-mon", grouped, "status").out
