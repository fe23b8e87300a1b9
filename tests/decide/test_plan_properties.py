"""The decision function, over generated clusters and orders of events.

The world here is only a source of snapshots. What Pacemaker really does is tested on the lab.
"""

import copy
from dataclasses import dataclass, field, replace

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from lxml import etree

from pcmk_restart import cib, wait
from pcmk_restart.decide import plan
from pcmk_restart.decide.forecast import Action
from pcmk_restart.formats import ids
from pcmk_restart.formats.crm_mon import Failure, Node
from pcmk_restart.model import verdicts
from pcmk_restart.model.request import Progress, Request
from pcmk_restart.model.snapshot import Obstacle, Replica, Resource, Snapshot
from pcmk_restart.model.verdicts import End, Step, Wait
from pcmk_restart.options import PRIMARY_POLICIES, Options

NAME = "app"
EMPTY_CIB = cib.parse(etree.fromstring("<cib><configuration/></cib>"), 0)
IN_FLIGHT = {"start": "Starting", "stop": "Stopping", "promote": "Promoting", "demote": "Demoting"}
RESTARTS = (verdicts.TOKEN, verdicts.BAN, verdicts.STOP, verdicts.CLEANUP)
seeded = settings(
    phases=[Phase.generate],
    max_examples=500,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@dataclass
class Slot:
    """A host and its replica."""

    host: str
    role: str = "Stopped"
    doing: str = ""
    last: cib.Operation = cib.Operation("monitor", "0", False, 7, 0)  # noqa: RUF009
    started: int = 0  # the tick at which its latest start began
    failure: Failure = None
    online: bool = True
    dirty: bool = False  # it has to stop, and may then start again
    banned: bool = False
    demoted: bool = False
    doomed: bool = False  # its next start fails

    @property
    def fatal(self):
        return bool(self.failure and self.failure.fatal)


@dataclass
class World:
    kind: str
    promoted_max: int
    slots: list
    obstacle: str = ""
    electing: bool = False
    ticks: int = 0
    log: list = field(default_factory=list)  # of the actions begun

    def serves(self, slot):
        promoted = slot.role == "Promoted" or self.promoted_max < len(self.slots)
        return slot.role != "Stopped" and promoted and not slot.doing and not slot.failure

    def due(self, slot):
        if not slot.online or slot.fatal or self.obstacle in ("unmanaged", "maintenance"):
            return None
        off = slot.banned or self.obstacle == "disabled"
        if slot.role == "Promoted":
            return "demote" if off or slot.dirty or slot.demoted else None
        if slot.role == "Stopped":
            return None if off else "start"
        if off or slot.dirty:
            return "stop"
        primaries = sum(each.role == "Promoted" or each.doing == "promote" for each in self.slots)
        return "promote" if primaries < self.promoted_max and not slot.demoted else None

    def advance(self, slot):
        """Begin or finish one action. False if there is none."""
        action = slot.doing or self.due(slot)
        if not action:
            return False
        self.ticks += 1
        if not slot.doing:
            self.log.append(Action(NAME, action, slot.host))
            if action == "start":
                slot.started, slot.dirty = self.ticks, False
            # A bundle's history is its container's, which is never promoted.
            if action in ("start", "stop") or "bundle" not in self.kind:
                slot.last = cib.Operation(action, str(self.ticks), True, 0, 0)
            slot.doing = action
            return True
        slot.doing, slot.last = "", slot.last._replace(pending=False)
        running = "Unpromoted" if self.promoted_max else "Started"
        slot.role = {"stop": "Stopped", "promote": "Promoted"}.get(action, running)
        if action == "stop":
            slot.failure = None
        elif action == "start" and slot.doomed:
            self.fail(slot, "start")
            slot.role, slot.doomed, slot.last = "Stopped", False, slot.last._replace(name="stop")
        return True

    def advance_all(self):
        return sum(self.advance(slot) for slot in self.slots)

    def rest(self):
        while self.advance_all():
            pass

    def fail(self, slot, action):
        self.ticks += 1
        slot.failure = Failure(NAME, slot.host, action, "error", str(self.ticks), fatal=action == "start")

    def happen(self, event, number):
        slot = self.slots[number % len(self.slots)]
        if event == "advance":
            self.advance(slot)
        elif event == "advance all":
            self.advance_all()
        elif event == "crash" and slot.role != "Stopped" and not slot.doing:
            self.fail(slot, "monitor")
            slot.dirty = True
        elif event == "restart by another":
            slot.dirty = slot.role != "Stopped"
        elif event == "doom":
            slot.doomed = True
        elif event == "leave":
            slot.online, slot.role, slot.doing, slot.failure = False, "Stopped", "", None
            slot.last = Slot.last
        elif event == "return":
            slot.online = True
        elif event == "election":
            self.electing = True
        elif event in ("unmanaged", "maintenance", "disabled", "released"):
            self.obstacle = "" if event == "released" else event

    def write(self, step):
        for slot in self.slots:
            if slot.fatal and any(failure.node == slot.host for failure in step.cleanup):
                slot.failure = None
            named = slot.host in [replica.host for replica in step.replicas]
            slot.dirty |= named and step.mechanism == verdicts.TOKEN
            slot.banned |= (named and step.mechanism == verdicts.BAN) or step.mechanism == verdicts.STOP
            slot.demoted |= named and (step.mechanism == verdicts.SWITCHOVER or step.after_switchover)

    def lift(self):
        for slot in self.slots:
            slot.banned = False

    def predict(self, step):
        future = replace(self, slots=[copy.copy(slot) for slot in self.slots], log=[])
        for slot in future.slots:
            slot.doomed = False
        if step:
            future.write(step)
            future.rest()
            future.lift()
        future.rest()
        return tuple(future.log)

    def replica(self, slot):
        placed = slot.role != "Stopped" or slot.doing
        return Replica(
            host=slot.host if placed else None,
            role=IN_FLIGHT.get(slot.doing, slot.role),
            ready=self.serves(slot),
            units=(NAME,),
            busy=bool(slot.doing),
            failed=bool(slot.failure),
            failures=(slot.failure,) if slot.failure else (),
            failed_on=slot.host if slot.failure and not placed else None,
        )

    def snapshot(self):
        states = {slot.host: "online" if slot.online else "offline" for slot in self.slots}
        nodes = {host: Node(host, False, None, state, False) for host, state in states.items()}
        resource = Resource(
            id=NAME,
            kind=self.kind,
            mode="promotable" if self.promoted_max else "active-active",
            replicas=tuple(map(self.replica, self.slots)),
            members=(NAME,),
            promoted_max=self.promoted_max,
            obstacles=(Obstacle(self.obstacle, self.obstacle),) if self.obstacle else (),
            failures=tuple(slot.failure for slot in self.slots if slot.failure),
            absent=tuple(node for node in nodes.values() if not node.available),
        )
        history = {NAME: {slot.host: slot.last for slot in self.slots if slot.online}}
        edits = frozenset(ids.of(ids.DOWN, NAME) for slot in self.slots if slot.banned)
        stored = replace(EMPTY_CIB, history=history, edits=edits)
        return Snapshot({NAME: resource}, nodes, None if self.electing else "dc", True, stored)


@dataclass
class Trace:
    """What a run did. Each step comes with the world as it was when the step was ordered."""

    steps: list = field(default_factory=list)
    last: object = None
    requested: int = 0


def roll(world, request, batches):
    """The loop of `Rollout`, without the lease and the clock. A batch of events precedes each look.

    After the last batch the world runs its course. The loop ends with a verdict, or when nothing moves.
    """
    trace, batches = Trace(requested=world.ticks), list(batches)
    progress = Progress.begin(world.snapshot(), request)
    step = ordered = None
    for _ in range(len(batches) + 50 * len(world.slots)):
        world.electing, moved = False, bool(batches) or world.advance_all()
        for event in batches.pop(0) if batches else ():
            world.happen(*event)
        snapshot = world.snapshot()
        progress = progress.observe(snapshot, request)
        trace.last = verdict = (
            wait.judge(snapshot, request, progress, step, ordered)
            if step
            else plan.decide(snapshot, request, progress, world.predict)
        )
        if isinstance(verdict, End) or (isinstance(verdict, Wait) and not moved):
            break
        if isinstance(verdict, Step):
            step, ordered = verdict, snapshot
            trace.steps.append((step, replace(world, slots=[copy.copy(slot) for slot in world.slots])))
            world.write(step)
            if step.mechanism in RESTARTS:
                progress = progress.owing(snapshot, request, step.replicas)
        elif isinstance(verdict, wait.Lift):
            world.lift()
        elif isinstance(verdict, wait.Proven):
            if step.mechanism != verdicts.SWITCHOVER:
                hosts = {*step.hosts, *(replica.host for replica in verdict.replicas)}
                progress = replace(progress, done=progress.done | hosts)
                for slot in world.slots:
                    slot.demoted &= slot.host not in hosts
            step = None
    else:
        trace.last = "still going"
    return trace


FAULTS = ("crash", "restart by another", "doom", "leave", "return", "election")
OBSTACLES = ("unmanaged", "maintenance", "disabled", "released")


@st.composite
def runs(draw, troubles, strategies=("rolling", "rolling", "rolling", "all-at-once")):
    kind = draw(st.sampled_from(["ocf-bundle", "clone", "ocf-bundle", "clone", "bundle", "primitive"]))
    count = 1 if kind == "primitive" else draw(st.sampled_from([3, 2, 4, 5, 1]))
    promoted_max = draw(st.sampled_from([0, 1, count])) if kind in ("ocf-bundle", "clone") else 0
    hosts = [f"node-{number}" for number in range(count)]
    world = World(kind, promoted_max, [Slot(host) for host in hosts])
    options = Options(
        strategy=draw(st.sampled_from(strategies)),
        primary=draw(st.sampled_from(PRIMARY_POLICIES)),
        max_unavailable=draw(st.sampled_from([1, 1, 2, 3])),
        force=draw(st.booleans()),
    )
    some = draw(st.lists(st.sampled_from(hosts), unique=True)) if draw(st.booleans()) else ()
    scope = tuple(some) if options.strategy == "rolling" else ()
    request = Request(NAME, scope, options=options, local=draw(st.sampled_from(hosts)))

    # Hypothesis draws the few troubles and their moments; a seeded shuffle interleaves the many actions.
    dice = draw(st.randoms(use_true_random=True))
    batches = [
        [(dice.choice(["advance", "advance all"]), dice.randrange(count)) for _ in range(dice.randrange(4))]
        for _ in range(12 * count)
    ]
    trouble = st.tuples(st.sampled_from(troubles), st.integers(0, count - 1)) if troubles else st.nothing()
    for event in draw(st.lists(trouble, max_size=4)) if troubles else ():
        dice.choice(batches).append(event)
    early = draw(st.lists(trouble, max_size=2)) if troubles else ()
    for event in early:
        if event[0] == "doom":
            world.happen(*event)
    world.rest()
    for event in early:
        if event[0] not in ("doom", "election"):
            world.happen(*event)
    return world, request, batches


@seeded
@given(runs(FAULTS, strategies=["rolling"]))
def test_no_step_exceeds_the_budget(run):
    _, request, _ = run
    for step, world in roll(*run).steps:
        up = {s.host for s in world.slots if world.serves(s) and not s.dirty and not s.banned}
        taken = up & set(step.hosts)
        if taken and step.mechanism in RESTARTS:
            assert len(world.slots) - len(up - taken) <= request.options.max_unavailable


@seeded
@given(runs(FAULTS + OBSTACLES * 2))
def test_nothing_is_done_to_what_is_unmanaged_or_disabled(run):
    world, _, _ = run
    trace = roll(*run)
    assert [then.obstacle for _, then in trace.steps if then.obstacle] == []
    if world.obstacle:
        assert isinstance(trace.last, End)
        assert trace.last.outcome in ("refused", "failed")


@seeded
@given(runs(FAULTS + OBSTACLES[:1]))
def test_every_run_comes_to_a_verdict(run):
    world, _, _ = run
    last = roll(*run).last
    if world.slots[0].online or len(world.slots) > 1:
        assert isinstance(last, End)
    else:  # It might start anywhere, so it is for `Rollout` to notice that Pacemaker is idle.
        assert isinstance(last, End) or (isinstance(last, Wait) and not last.idle)


@seeded
@given(runs(FAULTS))
def test_success_means_that_each_replica_asked_for_has_started_since_and_serves(run):
    world, request, _ = run
    asked = [s for s in world.slots if s.role != "Stopped" and s.host in (request.hosts or [s.host])]
    trace = roll(*run)
    if getattr(trace.last, "outcome", None) == "restarted" and request.options.primary != "skip":
        assert [slot.host for slot in asked if slot.started <= trace.requested] == []
        assert [slot.host for slot in asked if not world.serves(slot)] == []


@settings(seeded, max_examples=200)
@given(runs(()))
def test_an_undisturbed_run_restarts_each_replica_once(run):
    world, request, _ = run
    spared = request.options.primary == "skip" and 0 < world.promoted_max < len(world.slots)
    spared &= request.options.strategy == "rolling"
    asked = [s for s in world.slots if s.host in (request.hosts or [s.host])]
    expected = [slot.host for slot in asked if not (spared and slot.role == "Promoted")]
    world.log.clear()

    trace = roll(*run)

    assert trace.last.outcome == ("restarted" if expected else "skipped")
    assert sorted(action.host for action in world.log if action.operation == "start") == expected
    assert all(map(world.serves, world.slots))
