"""A start that answers "not configured" on one node, which makes Pacemaker stop the resource on all."""

import pytest

from tests.file_cluster import NODES


def not_configured(cluster, unit, *hosts, when=lambda parameters: True):
    cluster.fault_code = 6
    for host in hosts:
        cluster.fail(unit, "start", host, when)


def much_later(cluster):
    cluster.sleep(100)
    cluster.settle()
    return cluster


def test_the_run_waits_for_the_peers_if_a_failed_demote_has_taken_the_failures_place(filed):
    """Pacemaker can demote the instance that did not start. It then brings the peers back by itself."""
    not_configured(filed.add("multi-clone"), "multi", "node-1")
    fatal = "status//lrm_rsc_op[@rc-code='6' and contains(@id,'_last_failure_')]"

    def overwrite():
        if filed.root.xpath(fatal):
            filed.after_transition = lambda: None
            filed._play()  # it takes the peers down
            with filed.editing(configuration=False) as root:
                for entry in root.xpath(fatal):
                    key = entry.get("transition-key")
                    entry.attrib.update(
                        {"operation": "demote", "rc-code": "7", "transition-magic": f"0:7;{key}"}
                    )

    filed.after_transition = overwrite

    ran = filed.run("restart", "multi-clone", "--node", "node-1")

    assert (ran.code, ran.result["serving"]["multi-clone"]) == (1, ["node-0", "node-2"])


def test_the_peers_are_back_when_the_run_ends_and_stay(filed):
    filed.add("store-clone")
    before = filed.configuration()
    not_configured(filed, "store", "node-1")

    ran = filed.run("restart", "store-clone", "--node", "node-1")

    assert (ran.code, ran.result["reason"]) == (1, "replica-failed")
    assert "Pacemaker stopped store-clone on every node" in ran.result["message"]
    roles = filed.roles("store-clone")
    assert (set(roles), sorted(roles.values())) == ({"node-0", "node-2"}, ["Promoted", "Unpromoted"])
    assert (much_later(filed).roles("store-clone"), filed.configuration()) == (roles, before)

    filed.faults.clear()
    assert filed.run("restart", "store-clone", "--node", "node-1").code == 0
    assert set(filed.roles("store-clone")) == set(NODES)


@pytest.mark.sampled
@pytest.mark.parametrize("broken", [1, 2, 3])
def test_a_group_ends_on_a_node_that_can_start_it(filed, broken):
    filed.add("app-group")
    not_configured(filed, "app-server", *NODES[:broken])

    ran = filed.run("restart", "app-group")

    assert (ran.code, filed.leftovers()) == (1, [])
    started = [action.host for action in filed.actions("app-group", "start") if action.unit == "app-server"]
    assert started == list(NODES[: broken + 1])


@pytest.mark.long
def test_an_update_that_is_fatal_on_another_node_goes_back_everywhere(filed):
    filed.add("web-clone")
    not_configured(filed, "web", "node-1", when=lambda parameters: "edition" in parameters)

    ran = filed.run("update", "web-clone", "edition=2")

    assert (ran.code, ran.result["reason"]) == (1, "definition-failed")
    assert set(much_later(filed).roles("web-clone")) == set(NODES)


@pytest.mark.long
def test_where_a_fail_count_bars_nothing_the_message_says_what_to_type(filed):
    filed.add("web-clone").set("web", "meta_attributes", migration_threshold=0)
    not_configured(filed, "web", "node-1")

    ran = filed.run("restart", "web-clone", "--node", "node-1")

    assert ran.code == 1
    assert "crm_resource --ban --resource web-clone --node node-1" in ran.result["message"]
