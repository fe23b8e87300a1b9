"""A few rounds of lab/chaos. See docs/chaos.md."""

import subprocess
import sys

from lab.campaign.draws import FAULTS, Draw
from lab.host import CHECKOUT

SEED = 375  # Five shapes, no fault near the end of its run, and no wait for a ban to expire.
ROUNDS = range(1, len(FAULTS) + 1)


def test_a_round_of_each_fault_ends_without_a_violation(release, tmp_path):
    assert {Draw.of(SEED, number).fault for number in ROUNDS} == set(FAULTS)
    options = f"--seed {SEED} --rounds {len(ROUNDS)} --jobs 2 --release {release}".split()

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
