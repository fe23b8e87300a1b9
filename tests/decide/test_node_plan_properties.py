"""Healthy clusters from seeds: a switchover, a drain and an undrain are played, and held to their plans."""

import random
from collections import Counter

import pytest

from tests import roll_judge
from tests.file_cluster import shape
from tests.random_cluster import ONE_PRIMARY, SINGLE, RandomCluster
from tests.roll_judge import Roll, places_in
from tests.workflows.test_drain import in_standby, location, notes, with_corosync

pytestmark = pytest.mark.usefixtures("tools")

# The largest share of healthy clusters in which a command may be refused for each reason, and for no other.
MOST_REFUSED = {
    ("switchover", "would-not-stay"): 0.2,  # a preference takes the primary back
    ("switchover", "would-not-return"): 0.1,  # what has to be with the primary may run on no other node
    ("drain", "would-not-return"): 0.05,  # such a resource would stay down even after undrain
    ("drain", "collateral"): 0.1,  # Pacemaker restarts the replicas on other nodes
    # Many of these clusters order something after a whole clone. Each such refusal is overridden, to see that
    # a survivor does stop.
    ("undrain", "collateral"): 0.4,
}
FEW = (19,)
MANY = [seed for seed in range(24) if seed not in FEW]


class VariedCluster(RandomCluster):
    """It may also have a resource that is bound to a node, a guest node, and replicas with nowhere to run."""

    def __init__(self, folder, seed):
        super().__init__(folder, seed)
        dice = random.Random(-seed)
        self.node = dice.choice(self.nodes)
        if len(self.nodes) == 2:
            with_corosync(self)
        for addition in (self._bound_resource, self._guest_node, self._idle_replica):
            if dice.random() < 0.3:
                addition(dice.choice(self.nodes))
        self.settle()
        self.log.clear()

    def _bound_resource(self, node):
        bans = (
            location("nic", other, "-INFINITY", f"nic-off-{other}") for other in self.nodes if other != node
        )
        self.add(shape("single", "nic"), *bans, settle=False)

    def _guest_node(self, node):
        others = self.root.xpath("configuration/resources/*/@id")
        bans = [location(name, "guest", "-INFINITY", f"{name}-off-guest") for name in others]
        bans += [location("tenant", host, "-INFINITY", f"tenant-off-{host}") for host in self.nodes]
        self.add(
            shape("single", "vm"), shape("single", "tenant"), *bans, location("vm", node, 10), settle=False
        )
        self.set("vm", "meta_attributes", remote_node="guest")

    def _idle_replica(self, node):
        off_guest = [location("idle-bundle", "guest", "-INFINITY", "idle-off-guest")]
        has_guest = self.root.xpath("//nvpair[@name='remote-node']")
        bundle = shape("proxy-bundle", "idle-bundle", [*self.nodes, "one-too-many"])
        self.add(bundle, *(off_guest if has_guest else []), settle=False)


def played(cluster, arguments, planned):
    """Run the command for real, and return by promise what it did that its plan had not said."""
    cluster.log.clear()
    places, configuration = places_in(cluster), cluster.configuration()
    ran = cluster.run(*arguments, on=cluster.caller)
    actions = roll_judge.on_services(cluster, places)
    cluster.settle()
    afterwards = roll_judge.on_services(cluster, places)[len(actions) :]
    compared = (places, places_in(cluster)), (configuration, cluster.configuration())
    target = arguments[1] if arguments[0] == "switchover" else cluster.target
    roll = Roll(target, 1, planned.result["steps"], ran.verdict, actions, afterwards, *compared)
    found = {promise: fault for promise, fault in roll_judge.faults(roll).items() if promise != "once"}
    singles = {"nic", "vm", "tenant", *(drawn.name for drawn in cluster.drawn if drawn.kind in SINGLE)}
    stops = Counter(action.resource for action in actions if action.operation == "stop")
    migrations = Counter(action.resource for action in cluster.log if action.operation == "migrate_to")
    stopped = {name for name in singles if stops[name] > migrations[name]}
    moves = (move for step in planned.result["steps"] for move in step["moves"])
    if untold := stopped - {move["resource"] for move in moves if move["interrupts"]}:
        found["told of interruptions"] = untold
    return found


class Trial:
    """Gathers the refusals and the faults of the commands on one cluster."""

    def __init__(self, folder, seed):
        folder.mkdir()
        self.cluster, self.refusals, self.faults = VariedCluster(folder, seed), [], {}
        for drawn in [drawn for drawn in self.cluster.drawn if drawn.kind in ONE_PRIMARY][:1]:
            self._switch_over(drawn.name)
        self._drain_and_undrain(self.cluster.node)

    def _plan(self, *arguments):
        self.cluster.writes.clear()
        planned = self.cluster.run(*arguments, "--dry-run", on=self.cluster.caller)
        assert not self.cluster.writes
        return planned

    def _note(self, command, found):
        self.faults.update({(command, promise): fault for promise, fault in found.items() if fault})

    def _switch_over(self, name):
        old, planned = self.cluster.primary(name), self._plan("switchover", name)
        if planned.code:
            self.refusals.append(("switchover", planned.result["reason"]))
            return
        found = played(self.cluster, ("switchover", name), planned)
        self._note("switchover", {**found, "moves": self.cluster.primary(name) == old})

    def _drain_and_undrain(self, node):
        cluster, arguments = self.cluster, ("drain", node)
        before, planned, bound = places_in(cluster), self._plan(*arguments), ""
        if planned.result["reason"] == "node-bound":
            arguments, bound = (*arguments, "--override", "node-bound"), planned.result["message"]
            planned = self._plan(*arguments)
        if planned.code:
            self.refusals.append(("drain", planned.result["reason"]))
            return
        found, drained = played(cluster, arguments, planned), places_in(cluster)
        found["all runs"] = [
            name
            for name in before
            if bool(drained[name]) == (name in bound.replace(",", "").replace(".", "").split())
        ]
        found["empty"] = [name for name in drained if node in dict(drained[name])]
        found["in standby"] = in_standby(cluster) != [node]
        self._note("drain", found)
        self._undrain(node, before, notes(planned))

    def _undrain(self, node, before, foretold):
        cluster, arguments = self.cluster, ("undrain", node)
        planned = self._plan(*arguments)
        if planned.code:
            self.refusals.append(("undrain", planned.result["reason"]))
            self._note("undrain", {"refusal foretold": "--allow-collateral" not in foretold})
            arguments = (*arguments, "--allow-collateral")
            planned = self._plan(*arguments)
        found, after = played(cluster, arguments, planned), places_in(cluster)
        found["all runs"] = [name for name in before if len(after[name]) != len(before[name])]
        if "--allow-collateral" in arguments:  # the refusal was right if a survivor does stop
            stops = [action for action in cluster.log if action.operation == "stop" and action.host != node]
            found.update({"budget": None, "refusal needless": not stops})
        found["move foretold"] = (" back, " in notes(planned)) != (" back, " in foretold)
        self._note("undrain", found)


@pytest.mark.parametrize("seeds", [FEW, pytest.param(MANY, marks=pytest.mark.long)], ids=["few", "many"])
def test_what_is_accepted_goes_as_planned_and_little_is_refused(tmp_path, capsys, seeds):
    trials = {seed: Trial(tmp_path / str(seed), seed) for seed in seeds}

    refused = Counter(refusal for trial in trials.values() for refusal in trial.refusals)
    capsys.readouterr()
    with capsys.disabled():
        print(f"\n{len(seeds)} clusters, refused: {dict(refused)}")
    assert {seed: trial.faults for seed, trial in trials.items() if trial.faults} == {}
    too_many = {key for key, count in refused.items() if count > MOST_REFUSED.get(key, 0) * len(seeds)}
    assert {seed: trial.refusals for seed, trial in trials.items() if too_many & {*trial.refusals}} == {}
