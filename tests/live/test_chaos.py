"""A few rounds of lab/chaos. See docs/chaos.md."""

import subprocess
import sys
from dataclasses import replace

from lab.campaign.draws import BLOWS, SHAPES, Deck, Draw
from lab.campaign.judge import judge
from lab.campaign.round import Round, furnish
from lab.host import CHECKOUT

SEED = 375  # Five shapes, no fault near the end of its run, and no wait for a ban to expire.
ROUNDS = range(1, len(BLOWS) + 1)


def test_a_round_of_each_fault_ends_without_a_violation(release, tmp_path):
    assert {Draw.of(SEED, number, Deck(faults=BLOWS)).fault for number in ROUNDS} == set(BLOWS)
    options = f"--seed {SEED} --rounds {len(ROUNDS)} --jobs 2 --release {release}".split()
    options += [f"--fault={fault}" for fault in BLOWS]

    done = subprocess.run(
        [sys.executable, CHECKOUT / "lab" / "chaos", *options, "--evidence", tmp_path],
        capture_output=True,
        text=True,
        timeout=900,
    )

    print(done.stdout, done.stderr, *(file.read_text() for file in tmp_path.glob("*/*.txt")), sep="\n")
    assert done.returncode == 0
    assert f"{len(ROUNDS)} of {len(ROUNDS)} rounds played" in done.stdout
    assert "(late)" not in done.stdout


def test_a_container_killed_in_its_stop_fails_the_run_and_is_not_taken_for_stranded(cluster):
    shape = next(each for each in SHAPES if each.name == "db-bundle")
    moment = {
        "entries": 3,
        "delay": 0.5,
    }  # The first replica's demote has begun and ended, and its stop begun.
    draw = replace(
        Draw.of(SEED, 1, Deck()),
        shape=shape,
        fault="kill-container",
        node="node-2",
        target="node-2",
        **moment,
    )
    furnish(cluster, shape)
    cluster.fault(shape.name, stop=5)
    played = Round(cluster, draw)

    violations = judge(*played.play())

    stops = cluster.journal().select(shape.name, "stop", since=played.exposed[0].began)
    assert [(each.node, each.phase) for each in stops] == [("node-2", "begin")]
    assert played.exposed[0].code == 1
    assert not violations
