"""What the seed decides about a round: the command, the resource, the fault, the nodes and the moment."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace
from typing import NamedTuple

NODES = ("node-0", "node-1", "node-2")
PLAYS = ("restart", "update", "apply", "drain", "switchover", "push")
BLOWS = ("kill-tool", "kill-container", "stop-dc", "cut-off", "rival")  # these come during the run
AILMENTS = ("slow-start", "dies-late", "not-configured")  # the service has these from before the run
LONGEST_LIFETIME = 25  # seconds, of a service that dies late
POWER_OFF = "power-off"  # a blow that only a cluster with fencing can get over
FAULTS = (*BLOWS, *AILMENTS, POWER_OFF)


class Shape(NamedTuple):
    name: str  # in the lab's catalogue
    entries: int  # how many lines an undisturbed restart on three nodes adds to the journal
    members: tuple[str, ...] = ()  # of a group
    has_primary: bool = False  # exactly one replica is promoted
    is_plain: bool = False  # Pacemaker sees only its container
    has_address: bool = False  # a floating one, which is with the primary, or else with any replica

    @property
    def units(self) -> tuple[str, ...]:
        return self.members or (self.name,)


SHAPES = (
    Shape("proxy-bundle", 12, is_plain=True, has_address=True),
    Shape("mq-bundle", 12),
    Shape("kv-bundle", 16, has_primary=True),
    Shape("db-bundle", 24),
    Shape("web-clone", 12),
    Shape("store-clone", 16, has_primary=True, has_address=True),
    Shape("multi-clone", 24),
    Shape("app-group", 12, ("app-fs", "app-ip", "app-server")),
)


@dataclass(frozen=True)
class Deck:
    """What the rounds of a campaign are drawn from, and the cluster that they are played on."""

    plays: tuple[str, ...] = ("restart",)
    faults: tuple[str, ...] = (*BLOWS, *AILMENTS)
    shapes: tuple[Shape, ...] = SHAPES
    nodes: tuple[str, ...] = NODES
    fencing: bool = False

    def card(self, seed: int, number: int) -> tuple[str, Shape, str]:
        """Return a round's play, shape and fault.

        Rounds come in shuffled decks of every shape with every fault, and in hands that have each fault once.
        """
        deck, card = divmod(number - 1, len(self.shapes) * len(self.faults))
        hand, position = divmod(card, len(self.faults))
        fault = random.Random(f"{seed} {deck} {hand}").sample(self.faults, len(self.faults))[position]
        shape = random.Random(f"{seed} {deck} {fault}").sample(self.shapes, len(self.shapes))[hand]
        mixed = sorted(set(self.plays))
        lap, turn = divmod(number - 1, len(mixed))
        play = random.Random(f"{seed} plays {lap}").sample(mixed, len(mixed))[turn]
        if play == "switchover" and not shape.has_primary:
            shape = random.Random(f"{seed} primary {number}").choice(self.shapes_with_primary)
        if play == "switchover" and fault in ("dies-late", "not-configured"):  # it starts nothing
            fault = "kill-container"
        return play, shape, fault

    @property
    def shapes_with_primary(self) -> list[Shape]:
        return [shape for shape in self.shapes if shape.has_primary]


@dataclass(frozen=True)
class Draw:
    number: int
    deck: Deck
    play: str
    shape: Shape
    fault: str
    node: str  # where the command runs
    target: str  # the node to cut off, to kill a container on, or whose service ails
    rival: str
    # The moment is counted in journal entries, so that it falls within the run however fast the machine is.
    entries: int
    delay: float
    hold: float  # seconds that a node stays away once the others have noticed
    writes: int  # if not 0, counted instead of entries: a definition is changed before anything restarts
    drained: str
    in_undrain: bool  # the fault comes then, and not in the drain
    lifetime: float  # seconds from the start of a service that dies late to its death
    unobserved: tuple[str, ...] = ()  # the nodes that have no observer

    @classmethod
    def of(cls, seed: int, number: int, deck: Deck) -> Draw:
        play, shape, fault = deck.card(seed, number)
        dice = random.Random(f"{seed} round {number}")
        node, rival = dice.sample(deck.nodes, 2)
        entries = dice.randrange(_entries(play, shape, len(deck.nodes)) - 1)
        delay = dice.uniform(0, 0.7)
        target = dice.choice(deck.nodes)
        hold = dice.uniform(0, 5)
        writes = dice.randint(1, 4) if play in ("update", "apply", "push") and dice.random() < 0.5 else 0
        # A node that is empty has nothing to kill.
        drained = dice.choice([name for name in deck.nodes if name != target or fault != "kill-container"])
        can_undrain = play == "drain" and not shape.members
        draw = cls(
            number=number,
            deck=deck,
            play=play,
            shape=shape,
            fault=fault,
            node=node,
            target=target,
            rival=rival,
            entries=entries,
            delay=delay,
            hold=hold,
            writes=writes,
            drained=drained,
            in_undrain=can_undrain and dice.random() < 0.5,
            lifetime=round(dice.uniform(1, dice.choice((3, LONGEST_LIFETIME))), 1),
        )
        if fault == "dies-late" and dice.random() < 0.5:  # the run's own replica is usually the canary
            draw = replace(draw, target=node)
        elif fault != "dies-late" and dice.random() < 0.3:  # only an observer sees a death that has no port
            draw = replace(draw, unobserved=tuple(dice.sample(deck.nodes, dice.randint(1, len(deck.nodes)))))
        if can_undrain and fault in AILMENTS:  # only the undrain starts a replica
            return replace(draw, drained=draw.target, in_undrain=True)
        return draw


def _entries(play: str, shape: Shape, nodes: int) -> int:
    """Return how many lines an undisturbed run adds to the journal."""
    if play == "switchover":
        return 4
    if shape.members:
        return shape.entries
    if play == "drain":  # half of one replica's restart
        return shape.entries // 6 + 1
    return shape.entries * nodes // len(NODES)
