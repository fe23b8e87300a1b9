"""What the seed decides about a round: the command, the resource, the fault, the nodes and the moment."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

NODES = ("node-0", "node-1", "node-2")
PLAYS = ("restart", "update", "apply", "drain")
FAULTS = ("kill-tool", "kill-container", "stop-dc", "cut-off", "rival")


class Shape(NamedTuple):
    name: str  # in the lab's catalogue
    entries: int  # how many lines an undisturbed restart adds to the journal
    members: tuple[str, ...] = ()  # of a group

    @property
    def units(self) -> tuple[str, ...]:
        return self.members or (self.name,)


SHAPES = (
    Shape("proxy-bundle", 12),
    Shape("mq-bundle", 12),
    Shape("kv-bundle", 16),
    Shape("db-bundle", 24),
    Shape("web-clone", 12),
    Shape("store-clone", 16),
    Shape("multi-clone", 24),
    Shape("app-group", 12, ("app-fs", "app-ip", "app-server")),
)


@dataclass(frozen=True)
class Draw:
    number: int
    play: str
    shape: Shape
    fault: str
    node: str  # where the command runs
    target: str  # the node to cut off or to kill a container on
    rival: str
    # The moment is counted in journal entries, so that it falls within the run however fast the machine is.
    entries: int
    delay: float
    hold: float  # seconds that a node stays away once the others have noticed
    writes: int  # if not 0, counted instead of entries: a definition is changed before anything restarts
    drained: str
    in_undrain: bool  # the fault comes then, and not in the drain

    @classmethod
    def of(cls, seed: int, number: int, plays: Sequence[str] = ("restart",)) -> Draw:
        """Rounds come in shuffled decks of every shape with every fault. Each five have all the faults."""
        deck, card = divmod(number - 1, len(SHAPES) * len(FAULTS))
        hand, position = divmod(card, len(FAULTS))
        fault = random.Random(f"{seed} {deck} {hand}").sample(FAULTS, len(FAULTS))[position]
        shape = random.Random(f"{seed} {deck} {fault}").sample(SHAPES, len(SHAPES))[hand]
        mixed = sorted(set(plays))
        lap, turn = divmod(number - 1, len(mixed))
        play = random.Random(f"{seed} plays {lap}").sample(mixed, len(mixed))[turn]
        dice = random.Random(f"{seed} round {number}")
        node, rival = dice.sample(NODES, 2)
        # A drain or an undrain does half of one replica's restart, unless it moves a whole group.
        entries = shape.entries // 6 + 1 if play == "drain" and not shape.members else shape.entries
        moment = dice.randrange(entries - 1), dice.uniform(0, 0.7)
        target, hold = dice.choice(NODES), dice.uniform(0, 5)
        writes = dice.randint(1, 4) if play in ("update", "apply") and dice.random() < 0.5 else 0
        # A node that is empty has nothing to kill.
        drained = dice.choice([each for each in NODES if each != target or fault != "kill-container"])
        in_undrain = play == "drain" and not shape.members and dice.random() < 0.5
        return cls(
            number, play, shape, fault, node, target, rival, *moment, hold, writes, drained, in_undrain
        )
