"""Pacemaker's monitor finds a death later than our checks do, as late as between our ban and the stop."""

import pytest

from pcmk_restart.decide.stages.stop import Stop
from tests.engine.test_evidence import kill, unless_on
from tests.engine.test_rolls import rejected_by_a_health_command, state
from tests.file_cluster import NODES

MONITORS = {"web-clone": 10000, "proxy-bundle": 60000}


def dies_at_ban(filed, monkeypatch, name, number):
    """Return a list that gets the host whose monitor has failed just after the ban with that number."""
    bans, dead = [], []

    def announcement(stage, context, real=Stop.announcement):
        bans.append(context.step.hosts[0])
        if len(bans) == number:
            dead.append(bans[-1])
            kill(filed, *dead, MONITORS[name])
            filed.frozen_until = filed.time + 2
        return real(stage, context)

    monkeypatch.setattr(Stop, "announcement", announcement)
    return dead


@pytest.mark.sampled
@pytest.mark.parametrize(("ban", "host"), [(3, "node-1"), (4, "node-0")], ids=["rejected", "serving"])
def test_the_way_back_goes_on_when_a_monitor_fails_on_the_new_definition(filed, monkeypatch, ban, host):
    dead, broken = dies_at_ban(filed.add("web-clone"), monkeypatch, "web-clone", ban), filed.folder / "broken"

    def break_the_second_start():
        broken.touch() if len(filed.actions("web-clone", "start")) == 2 else broken.unlink(missing_ok=True)

    filed.after_transition = break_the_second_start
    health = "--health-cmd=" + unless_on("node-1", f"test -e {broken}")

    ran = filed.run("update", "web-clone", "edition=2", health, "--timeout=20", "--min-healthy=0")

    editions = {start.host: start.parameters.get("edition") for start in filed.actions("web-clone", "start")}
    assert (dead, ran.verdict, editions) == ([host], (1, "definition-failed"), dict.fromkeys(NODES[:2]))
    assert "restarting on it failed" not in ran.result["message"]
    assert (filed.most_down("web-clone"), filed.leftovers()) == (1, [])


def rejected_until_its_next_start(filed, name):
    """Return the option with a health command that says so of the replica on node-0."""
    rejected_by_a_health_command(filed, name)
    mended = filed.folder / "mended"
    filed.log.clear()
    filed.after_transition = lambda: filed.actions(name, "start") and mended.touch()
    return "--health-cmd=" + unless_on("node-0", f"test ! -e {mended}")


@pytest.mark.sampled
@pytest.mark.parametrize("name", MONITORS)
def test_a_rejected_replica_is_recovered_though_its_monitor_fails_meanwhile(filed, monkeypatch, name):
    health = rejected_until_its_next_start(filed, name)
    dead = dies_at_ban(filed, monkeypatch, name, 1)

    ran = filed.run("restart", name, "--local", health, "--min-healthy=0")

    assert (dead, ran.verdict, state(filed, name)) == (["node-0"], (0, None), "ready")


def test_a_monitor_that_fails_after_the_recovery_ends_the_run(filed):
    health = rejected_until_its_next_start(filed, "web-clone")

    def die_after_the_start(mend=filed.after_transition):
        mend()
        if filed.actions("web-clone", "start"):
            filed.after_transition = lambda: None
            kill(filed, "node-0", MONITORS["web-clone"])

    filed.after_transition = die_after_the_start

    assert filed.run("restart", "web-clone", "--local", health).verdict == (1, "replica-failed")


def test_the_death_of_a_replica_that_served_still_ends_a_restart(filed, monkeypatch):
    dies_at_ban(filed.add("web-clone"), monkeypatch, "web-clone", 1)

    assert filed.run("restart", "web-clone").verdict == (1, "replica-failed")
