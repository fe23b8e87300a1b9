"""Any name that an operator sees finds its resource, replica or node, and never more than that."""

import pytest

from tests.files import Copy, pair, plan, run, status

HEALTHY = pair("bookworm-healthy")[2:]


def host_of(resource, number):
    return status(*HEALTHY)[resource]["replicas"][number]["node"]


@pytest.fixture
def with_nodes(tmp_path):
    def renamed(*names):
        copy = Copy("healthy.mon", tmp_path)
        for number, name in enumerate(names):
            copy.rename(f"controller-{number}", name)
        return copy.option

    return renamed


@pytest.mark.parametrize(
    ("nodes", "typed", "meant"),
    [
        (["node-1", "node-11"], "node-1", "node-1"),
        (["node-1", "node-11"], "node-11", "node-11"),
        (["node-1", "node-11"], "Node-1.example.com", "node-1"),
        (["Node-1.example.com", "node-11.example.com"], "node-1", "Node-1.example.com"),
        (["node-1.example.com"], "NODE-1.example.com.", "node-1.example.com"),
        (["node-1", "node-1.example.com"], "node-1", "node-1"),
        (["Node-1", "node-1"], "Node-1", "Node-1"),
    ],
)
def test_a_node_is_matched_exactly_or_else_uniquely(with_nodes, nodes, typed, meant):
    assert plan(with_nodes(*nodes), "mq-bundle", "--node", typed)["nodes"] == [meant]


@pytest.mark.parametrize(
    ("nodes", "typed", "reason", "listed"),
    [
        (["a.east", "a.west"], "a", "ambiguous-name", ["a.east", "a.west"]),
        (["Node-1", "node-1"], "NODE-1", "ambiguous-name", ["Node-1", "node-1"]),
        (["node-11", "node-12"], "node-1", "unknown-node", ["node-11", "node-12"]),
        (["a.east"], "a.west", "unknown-node", ["a.east"]),
        (["192.0.2.1"], "192", "unknown-node", ["192.0.2.1"]),
        ([], "mq-bundle-0", "unknown-node", ["guest"]),
    ],
)
def test_any_other_node_name_is_refused_with_the_candidates(with_nodes, nodes, typed, reason, listed):
    result = plan(with_nodes(*nodes), "mq-bundle", "--node", typed)
    assert (result["exit"], result["reason"]) == (2, reason)
    assert all(each in result["message"] for each in listed)


def test_a_bundle_is_not_taken_for_one_whose_name_it_begins(tmp_path):
    given = Copy("healthy.mon", tmp_path).rename("kv-bundle", "redis-bundle").rename("volume", "redis").option
    for typed, meant in [("redis", "redis"), ("redis-podman-0", "redis"), ("redis-bundle", "redis-bundle")]:
        assert plan(given, typed)["resource"] == meant
    assert [len(status(*given)[name]["replicas"]) for name in ("redis", "redis-bundle")] == [1, 3]
    unknown = plan(given, "redi")
    assert (unknown["exit"], unknown["reason"]) == (2, "unknown-resource")
    assert "redis-bundle, redis" in unknown["message"]


@pytest.mark.parametrize(("typed", "meant", "steps"), [("kv", "kv-bundle", 3), ("web", "web-clone", 4)])
def test_an_inner_primitive_means_all_its_replicas_and_says_so(typed, meant, steps):
    assert len(plan(HEALTHY, typed)["steps"]) == steps
    assert f"{typed} is a part of {meant}, which is taken as a whole" in run(*HEALTHY, "restart", typed).err


@pytest.mark.parametrize(
    ("typed", "resource", "number"),
    [
        ("kv-bundle-1", "kv-bundle", 1),
        ("kv-bundle-podman-2", "kv-bundle", 2),
        ("kv:2", "kv-bundle", 2),
        ("proxy-bundle-podman-0", "proxy-bundle", 0),
        ("web:1", "web-clone", 1),
        ("web-clone:3", "web-clone", 3),
    ],
)
def test_a_name_for_one_replica_means_only_that_replica(typed, resource, number):
    result = plan(HEALTHY, typed)
    assert (result["resource"], result["nodes"]) == (resource, [host_of(resource, number)])


@pytest.mark.parametrize("typed", ["web:9", "web:", "web:x", "web:-1", "kv:7", "kv-bundle-9", "", "web:²"])
def test_a_replica_that_does_not_exist_is_never_widened_to_all(typed):
    result = plan(HEALTHY, typed)
    assert (result["exit"], result["reason"]) == (2, "unknown-resource")


def test_a_replica_and_a_node_that_disagree_are_bad_usage():
    assert plan(HEALTHY, "web:0", "--node", host_of("web-clone", 1))["reason"] == "bad-usage"


def test_a_member_of_a_group_means_itself_and_what_follows():
    said = run(*HEALTHY, "restart", "app-ip").err
    assert "app-ip comes with the members after it in the group app-group" in said


def test_status_takes_the_same_names_and_lists_each_resource_once():
    listed = run(*HEALTHY, "status", "--json", "kv", "kv-bundle-0", "app-ip").json["resources"]
    assert [each["id"] for each in listed] == ["kv-bundle", "app-group"]
