"""What counts as a restart, and what else a step moves."""

import time

from lab.cluster.config import PACEMAKER_LOG
from tests.live.support import EACH_ONCE, Run, leftovers, other_than, primary, sticky

VM = (
    '<primitive id="vm" class="ocf" provider="pacemaker" type="Dummy"><meta_attributes id="vm-meta">'
    '<nvpair id="vm-migrates" name="allow-migrate" value="true"/></meta_attributes></primitive>'
)


def on_primary(follower, leader):
    return (
        f'<rsc_colocation id="{follower}-on-{leader}" rsc="{follower}" with-rsc="{leader}" '
        'with-rsc-role="Promoted" score="INFINITY"/>'
        f'<rsc_order id="{follower}-after-{leader}" first="{leader}" first-action="promote" '
        f'then="{follower}" then-action="start"/>'
    )


def test_what_came_by_migration_is_really_stopped_and_started(cluster):
    sticky(cluster)
    cluster.create(VM)
    (first,) = cluster.until(lambda: cluster.roles("vm"), 30, "vm to start")
    home = other_than(cluster, first)
    cluster.ask("crm_resource", "--move", "--resource", "vm", "--node", home)
    cluster.until(lambda: home in cluster.roles("vm"), 30, "vm to migrate")
    cluster.ask("crm_resource", "--clear", "--resource", "vm")
    cluster.settle()
    log = cluster.path(cluster.dc(), PACEMAKER_LOG)
    before = log.read_text()
    assert "Initiating migrate_from operation vm_" in before

    assert Run(cluster, "restart", "vm").ends().nodes == [home]

    actions = [
        line.partition("Initiating ")[2].split()[0]
        for line in log.read_text()[len(before) :].splitlines()
        if "Initiating " in line and " operation vm_" in line
    ]
    assert (actions, list(cluster.roles("vm"))) == (["stop", "start"], [home])


def test_a_reload_while_we_wait_for_our_turn_is_not_a_restart(cluster):
    cluster.add("web-clone")
    holder = Run(cluster, "restart", "web-clone", "--local", "--min-healthy", "10")
    holder.reaches("web-clone", "start", "end")
    waiter = Run(cluster, "restart", "web-clone", "--local", on="node-1")
    time.sleep(2)

    cluster.ask("crm_resource", "--resource", "web", "--set-parameter", "tuning", "--parameter-value", "2")

    waiter.reaches("web-clone", "reload", "end", "node-1")
    holder.ends()
    assert (waiter.ends().verdict, waiter.starts("web-clone")) == (("restarted", None), {"node-1": 1})


def test_a_group_on_two_primaries_moves_with_both(cluster):
    sticky(cluster)
    cluster.add("store-clone", cluster.resource("store-clone", "disk-clone"), "app-group")
    Run(cluster, "switchover", "disk-clone", "--to", primary(cluster, "store-clone")).ends()
    cluster.create(on_primary("app-group", "store-clone") + on_primary("app-group", "disk-clone"))
    cluster.settle()
    old = primary(cluster, "store-clone")

    run = Run(cluster, "restart", "store-clone").ends()

    new = primary(cluster, "store-clone")
    assert cluster.journal().serving("app-server") == {new} == {primary(cluster, "disk-clone")} != {old}
    assert (run.starts("store-clone"), run.starts("app-server"), run.starts("disk-clone")) == (
        EACH_ONCE,
        {new: 1},
        {},
    )
    assert not leftovers(cluster)


def test_when_a_preference_takes_the_primary_back_the_run_ends_only_after_that(cluster):
    cluster.add("store-clone", "single")
    cluster.create(
        on_primary("single", "store-clone")
        + '<rsc_location id="home" rsc="store-clone" role="Promoted" node="node-0" score="100"/>'
    )
    cluster.until(lambda: cluster.roles("single") == {"node-0": "Started"}, 30, "the preference to hold")
    cluster.settle()
    cluster.fault("single", start=3)

    plan = Run(cluster, "restart", "store-clone", "--dry-run").ends()
    run = Run(cluster, "restart", "store-clone").ends()

    cluster.settle()
    assert any("moves" in note and "single" in note for note in plan.result["notes"])
    assert cluster.journal().select("single", since=run.began)[-1].time < run.ended
    assert (cluster.journal().serving("single"), sum(run.starts("single").values())) == ({"node-0"}, 2)


def test_the_old_primary_stops_only_when_the_new_one_passes_the_health_command(cluster):
    cluster.add("store-clone")
    old = primary(cluster, "store-clone")
    health = '[ "$PCMK_RESTART_ROLE" != Promoted ] || [ -e /tmp/writable ]'
    run = Run(cluster, "restart", "store-clone", "--node", old, "--health-cmd", health)
    run.reaches("store-clone", "promote", "end")
    time.sleep(4)
    writable = time.time()

    cluster.path("node-0", "/tmp/writable").touch()

    assert run.ends().reaches("store-clone", "stop", node=old).time > writable
