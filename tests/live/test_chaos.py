"""A few rounds of lab/chaos. See docs/dev/chaos.md."""

import subprocess
import sys
from dataclasses import replace

import pytest

from lab.campaign.draws import BLOWS, SHAPES, Deck, Draw
from lab.campaign.judge import judge
from lab.campaign.round import FLOATING_IP, Round, furnish
from lab.host import CHECKOUT
from tests.live.support import other_than, primary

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


STORE = next(each for each in SHAPES if each.name == "store-clone")
AGENT = "OCF_RESOURCE_INSTANCE=store OCF_RESKEY_journal_as=store-clone /usr/lib/ocf/resource.d/lab/Service"
LIAR = """#!/opt/venv/bin/python
import json, subprocess, sys

done = subprocess.run(["/usr/local/bin/pcmk-restart", *sys.argv[1:]], stdout=subprocess.PIPE)
document = json.loads(done.stdout)
for result in document["results"]:
    result["down"] = result["serving"]
print(json.dumps(document))
sys.exit(done.returncode)
"""


class Planted(Round):
    """A switchover that no fault hits. A script runs afterwards, on a node that is not the primary."""

    def __init__(self, cluster, script="true"):
        draw = Draw.of(SEED, 1, Deck(("switchover",), ("kill-tool",), (STORE,)))
        super().__init__(cluster, replace(draw, node="node-0"))
        self.planted = script

    def _strike(self, dc):
        self._finish(self.exposed)
        standby = other_than(self.cluster, primary(self.cluster, STORE.name))
        self.cluster.run(standby, "sh", "-ec", self.planted)


@pytest.mark.parametrize(
    ("script", "what"),
    [
        (f"{AGENT} promote; {AGENT} demote", "a primary"),
        (
            f"ip address add {FLOATING_IP}/32 dev lo; sleep 1; ip address del {FLOATING_IP}/32 dev lo",
            "the address",
        ),
    ],
    ids=["primary", "address"],
)
def test_the_judge_finds_what_is_doubled_behind_pacemakers_back(cluster, script, what):
    furnish(cluster, STORE)

    (violation,) = judge(*Planted(cluster, script).play())

    assert violation.kind == "doubled"
    assert what in violation.detail


def test_the_judge_finds_an_outage_that_no_fault_of_the_round_explains(cluster):
    furnish(cluster, STORE)
    cluster.fault(STORE.name, promote=12)

    (violation,) = judge(*Planted(cluster).play())

    assert violation.kind == "outage"
    assert "no primary" in violation.detail


def test_the_judge_finds_a_result_that_is_untrue(cluster):
    furnish(cluster, STORE)
    liar = cluster.path("node-0", "/usr/local/sbin/pcmk-restart")  # before the real one on the PATH
    liar.write_text(LIAR)
    liar.chmod(0o755)

    violations = judge(*Planted(cluster).play())

    assert {each.kind for each in violations} == {"untrue"}
