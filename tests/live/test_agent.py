"""The test agent's parameters, by which the journal tells which definition a replica runs."""

import time


def change(cluster, name, value):
    """Returns what the journal has gained once Pacemaker has acted on the new value."""
    since = time.time()
    cluster.ask("crm_resource", "--resource", "single", "--set-parameter", name, "--parameter-value", value)
    cluster.until(lambda: cluster.journal().select("single", since=since), what="an action")
    cluster.settle()
    return cluster.journal().select("single", phase="end", since=since)


def test_tuning_is_reloaded_and_edition_takes_a_restart_that_can_fail(cluster):
    cluster.add("single")

    (reload,) = change(cluster, "tuning", "fast")
    assert (reload.action, reload.tuning, reload.serving) == ("reload", "fast", True)

    *_, start = change(cluster, "edition", "2")
    assert (start.action, start.edition, start.tuning, start.serving) == ("start", "2", "fast", True)

    assert {each.result for each in change(cluster, "edition", "bad") if each.action == "start"} == {1}
    assert not cluster.journal().serving("single")


def test_an_action_with_another_edition_than_the_start_is_a_mismatch(cluster):
    cluster.add("single")
    (node,) = cluster.roles("single")
    assert not cluster.journal().mismatches("single")

    env = {"OCF_RESOURCE_INSTANCE": "single", "OCF_RESKEY_edition": "other"}
    for action in ("monitor", "stop"):
        cluster.run(node, "/usr/lib/ocf/resource.d/lab/Service", action, env=env)

    seen = [(each.action, each.edition, each.started_with) for each in cluster.journal().mismatches("single")]
    assert seen == [("monitor", "other", ""), ("stop", "other", ""), ("stop", "other", "")]
