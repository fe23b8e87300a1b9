"""Healthy clusters from seeds: each plan that is accepted is played, and held to what it said."""

from collections import Counter

import pytest

from tests import roll_judge
from tests.file_cluster import shape
from tests.random_cluster import RandomCluster

pytestmark = pytest.mark.usefixtures("tools")

# The largest share of healthy clusters that may be refused for each reason, and for no other.
MOST_REFUSED = {
    # A clone is ordered after all of the resource. Or it prefers a node infinitely, which no pin outweighs,
    # so that Pacemaker moves a running replica there as soon as the node is free.
    "collateral": 0.1,
    "would-exceed-unavailable": 0.03,  # such a preference, on the resource itself
    "would-not-return": 0.03,  # what has to be with the primary may run on no other node
}
# In the last two, traffic drags its replica along, and replicas swap hosts.
FEW = (0, 30, 36)
MANY = [seed for seed in range(110) if seed not in FEW]


def tried(folder, seed):
    """Why it was refused, if it was, and the faults."""
    folder.mkdir()
    cluster = RandomCluster(folder, seed)
    options = ["--max-unavailable", cluster.budget]

    def plan():
        return cluster.run("restart", cluster.target, "--dry-run", *options, on=cluster.caller)

    def faults(planned):
        steps, how = planned.result["steps"], {"budget": cluster.budget, "on": cluster.caller}
        return roll_judge.faults(roll_judge.watch(cluster, cluster.target, steps, *options, **how))

    first = plan()
    assert not cluster.writes
    if first.code == 0:
        return None, faults(first)
    found = {}
    if "--allow-collateral" in first.result["message"]:
        # The refusal was right if overriding it breaks the budget, and nothing else.
        options.append("--allow-collateral")
        if (second := plan()).code == 0 and not (found := faults(second)).pop("budget", None):
            found["refusal"] = "it was needless"
    return first.result["reason"], found


@pytest.mark.parametrize("seeds", [FEW, pytest.param(MANY, marks=pytest.mark.long)], ids=["few", "many"])
def test_what_is_accepted_goes_as_planned_and_little_is_refused(tmp_path, capsys, seeds):
    outcomes = {seed: tried(tmp_path / str(seed), seed) for seed in seeds}

    refused = Counter(reason for reason, _ in outcomes.values() if reason)
    capsys.readouterr()
    with capsys.disabled():
        shares = "".join(
            f", {count / len(seeds):.0%} refused for {reason}" for reason, count in refused.items()
        )
        print(f"\n{len(seeds)} clusters: {len(seeds) - sum(refused.values())} accepted{shares}")
    assert {seed: faults for seed, (_, faults) in outcomes.items() if faults} == {}
    too_many = {
        reason for reason, count in refused.items() if count > MOST_REFUSED.get(reason, 0) * len(seeds)
    }
    assert {seed: reason for seed, (reason, _) in outcomes.items() if reason in too_many} == {}


def test_a_dependent_replica_does_not_go_to_a_spare_node_and_back(filed):
    filed.add("web-clone", shape("web-clone", "app-clone"), settle=False)
    filed.set("app-clone", "meta_attributes", interleave="true", clone_max=2)
    filed.add(
        '<rsc_colocation id="c" rsc="app-clone" with-rsc="web-clone" score="INFINITY"/>',
        '<rsc_location id="l" rsc="app-clone" node="node-2" score="500"/>',
        '<rsc_location id="m" rsc="app-clone" node="node-0" score="500"/>',
    )

    assert filed.run("restart", "web-clone").verdict == (0, None)

    assert filed.starts("app-clone") == {"node-0": 1, "node-2": 1}


def test_the_judge_notices_each_broken_promise(filed):
    filed.add(
        "store-clone",
        "single",
        '<rsc_colocation id="c" rsc="single" with-rsc="store-clone" '
        'with-rsc-role="Promoted" score="INFINITY"/>',
    )
    steps = filed.run("restart", "store-clone", "--dry-run").result["steps"]
    good = roll_judge.watch(filed, "store-clone", steps)
    stop, start, *rest = good.actions
    places, written = good.places[0], good.configurations[0]
    leaderless = [(host, "Unpromoted") for host, _ in places["store-clone"]]
    assert roll_judge.faults(good) == {}

    for promise, change in [
        ("succeeds", {"outcome": (1, "replica-failed")}),
        ("once", {"actions": rest}),
        ("once", {"actions": [stop, start, *good.actions], "plan": steps * 2}),
        ("budget", {"actions": [stop, *rest, start]}),
        ("shown", {"plan": [{**step, "collateral": []} for step in steps]}),
        ("all runs", {"places": (places, {**places, "single": []})}),
        ("all runs", {"places": (places, {**places, "store-clone": leaderless})}),
        ("at rest", {"afterwards": [stop]}),
        ("leaves nothing", {"configurations": (written, written[:-1])}),
    ]:
        assert list(roll_judge.faults(good._replace(**change))) == [promise]


def test_the_judge_fails_a_real_run_that_strays_from_its_plan(filed):
    filed.add("web-clone", "single")
    steps = filed.run("restart", "web-clone", "--dry-run").result["steps"]
    filed.add('<rsc_order id="after" first="web-clone" then="single"/>')

    roll = roll_judge.watch(filed, "web-clone", steps, "--strategy", "all-at-once")

    assert set(roll_judge.faults(roll)) == {"budget", "shown"}
