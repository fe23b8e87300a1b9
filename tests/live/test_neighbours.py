"""Beside pcs and crmsh, and with clocks that differ."""

import signal
import time
from xml.etree.ElementTree import tostring

import pytest

from tests.live.support import (
    EACH_ONCE,
    Run,
    apply,
    leftovers,
    manifest,
    other_than,
    ours,
    primary,
    sticky,
)

QUICKLY = ("--min-healthy", "0")


@pytest.fixture
def bookworm(release):
    if release != "bookworm":
        pytest.skip("only bookworm has faketime in the lab")


def stops(cluster, since):
    cluster.settle()
    return cluster.journal().select(action="stop", since=since)


@pytest.mark.short
def test_pushing_an_earlier_copy_or_rebuilding_the_resources_restarts_nothing(cluster):
    cluster.add("proxy-bundle", "store-clone")
    cluster.run("node-0", "pcs", "cluster", "cib", "/tmp/before.xml")
    rebuilt = tostring(cluster.cib().find("configuration/resources"), "unicode")
    Run(cluster, "restart", "proxy-bundle", "store-clone", *QUICKLY).ends()
    since = time.time()

    cluster.ask("cibadmin", "--replace", "--scope", "resources", "--xml-pipe", input=rebuilt)
    cluster.run("node-0", "pcs", "cluster", "cib-push", "/tmp/before.xml", "--config")

    assert (stops(cluster, since), ours(cluster)) == ([], [])


def test_crmsh_and_pcs_read_the_cib_during_and_after_a_run(cluster, release):
    if release == "bullseye":
        pytest.skip("bullseye has no crmsh in the lab")
    name = "kv-bundle" if release == "trixie" else "store-clone"  # crmsh 4.4 cannot read any podman bundle
    cluster.add(name, "single")
    cluster.fault(name, stop=12)

    def answers():
        commands = "crm configure show", "pcs config", "crm status", "crm configure verify"
        done = [cluster.run("node-1", *command.split(), check=False) for command in commands]
        return [(each.returncode, name in each.stdout, "Traceback" in each.stderr) for each in done]

    without_us = answers()
    run = Run(cluster, "restart", name, "--node", primary(cluster, name))
    run.reaches(name, "stop")

    assert (bool(ours(cluster, "down")), bool(ours(cluster, "demote"))) == (True, True)
    assert answers() == without_us
    run.ends()
    assert answers() == without_us
    assert without_us[:3] == [(0, True, False)] * 3


def test_after_a_kill_disable_enable_wait_and_recover_do_what_they_always_do(cluster):
    cluster.add("single")
    cluster.fault("single", stop=2)
    killed = Run(cluster, "restart", "single")
    killed.reaches("single", "stop")
    killed.kill()
    killed.reaches("single", "start", "end")

    cluster.run("node-1", "pcs", "resource", "disable", "single", "--wait=30")
    assert not cluster.journal().serving("single")
    assert Run(cluster, "wait", "single").ends(3).verdict == ("refused", "disabled")
    cluster.run("node-1", "pcs", "resource", "enable", "single", "--wait=30")
    assert Run(cluster, "wait", "single").ends().verdict == ("ready", None)
    since = time.time()

    Run(cluster, "recover").ends()

    assert (stops(cluster, since), leftovers(cluster)) == ([], [])


def test_a_dead_runs_ban_is_not_revived_by_a_slow_init(cluster):
    cluster.add("web-clone")
    cluster.fault("web-clone", stop=2)
    killed = Run(cluster, "restart", "web-clone", "--strategy", "all-at-once")
    killed.reaches("web-clone", "stop")
    killed.kill()
    killed.reaches("web-clone", "start", "end", count=3)
    manifest(cluster, {"name": "web", "resource": "web-clone", "init": "sleep 12"})

    assert not stops(cluster, apply(cluster).ends().began)


@pytest.mark.parametrize("offset", ["+2h", "-2h"])
def test_a_replica_is_back_in_the_usual_time_whatever_the_clock_of_the_callers_node(
    cluster, bookworm, offset
):
    node = other_than(cluster, cluster.dc())
    (library,) = cluster.run(node, "sh", "-c", "ls /usr/lib/*/faketime/libfaketimeMT.so.1").stdout.split()
    skewed = {"LD_PRELOAD": library, "FAKETIME": offset}
    cluster.stop_node(node)
    # Its copy of the CIB is stamped wrongly too. Only the daemons can do with a true monotonic clock.
    settings = " ".join(f"{name}={value}" for name, value in skewed.items())
    wrapper = cluster.path(node, "/usr/local/sbin/pacemakerd")
    wrapper.write_text(
        f"#!/bin/sh\nexec env {settings} FAKETIME_DONT_FAKE_MONOTONIC=1 /usr/sbin/pacemakerd\n"
    )
    wrapper.chmod(0o755)
    cluster.start_node(node)
    cluster.add("web-clone")
    victim = cluster.dc()
    cluster.fault("web-clone", victim, stop=2)
    killed = Run(cluster, "restart", "web-clone", "--node", victim, on=node, env=skewed)
    stopped = killed.reaches("web-clone", "stop", node=victim).time

    killed.process.send_signal(signal.SIGKILL)

    assert victim != node
    assert 14 < killed.reaches("web-clone", "start", "end", victim).time - stopped < 30


def test_at_stickiness_0_nothing_unrelated_moves(cluster):
    others = [f"other-{number}" for number in range(5)]
    cluster.add("web-clone", "single", *(cluster.resource("single", name) for name in others))

    run = Run(cluster, "restart", "web-clone", "single").ends()

    assert {each.resource for each in stops(cluster, run.began)} == {"web-clone", "single"}


def test_forty_clones_roll_side_by_side_on_few_writes(cluster):
    sticky(cluster)
    names = [f"c{number}-clone" for number in range(40)]
    cluster.add(*(cluster.resource("web-clone", name) for name in names))

    run = cluster.spawn("node-0", "pcmk-restart", "-v", "restart", *names, "--parallel")
    began = time.time()
    _, log = run.communicate(timeout=600)

    journal = cluster.journal()
    writes = log.count("cibadmin --modify") + log.count("cibadmin --delete-all")
    print(f"{writes} writes in {time.time() - began:.0f} s")
    assert run.returncode == 0, log[-3000:]
    assert all(
        (journal.starts(name, began), journal.most_down(name, began)) == (EACH_ONCE, 1) for name in names
    )
    assert writes < 3 * len(names)
    assert not leftovers(cluster)
