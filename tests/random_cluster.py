"""A healthy cluster from a seed: resources of every shape, tied together as operators tie them."""

import itertools
import random
from typing import NamedTuple

from tests.file_cluster import FileCluster, empty, shape
from tests.roll_judge import places_in

SINGLE = ("single", "app-group", "volume")
ONE_PRIMARY = ("store-clone", "kv-bundle")
ALL_PRIMARY = ("multi-clone", "db-bundle")
MANY = ("web-clone", "stack-clone", "mq-bundle", "proxy-bundle", *ONE_PRIMARY, *ALL_PRIMARY)
_OFTEN = ("single", "app-group", "web-clone", "store-clone", "store-clone")


class Drawn(NamedTuple):
    name: str
    kind: str
    replicas: int

    @property
    def primaries(self):
        return self.replicas if self.kind in ALL_PRIMARY else int(self.kind in ONE_PRIMARY)


class RandomCluster(FileCluster):
    """`target` is to be restarted from the node `caller`, with `budget` replicas down at most."""

    def __init__(self, folder, seed):
        self._dice, self._serial = random.Random(seed), itertools.count()
        for _ in range(20):
            self._draw(folder)
            if self._comes_up():
                break
        else:
            raise AssertionError(f"seed {seed} gives no healthy cluster")
        self.log.clear()
        self.target = self._pick(*self.drawn, *self.drawn[:-1], self.drawn[0]).name  # more often a leader
        self.caller = self._pick(*self.nodes)
        self.budget = self._pick(1, 1, 1, 2) if len(self.nodes) > 3 else 1

    def _pick(self, *choices):
        return self._dice.choice(choices)

    def _comes_up(self):
        if all(self._play() for _ in range(8)):
            return False
        places = places_in(self)
        return all(
            len(places[each.name]) == each.replicas * (3 if each.kind in ("app-group", "stack-clone") else 1)
            and [role for _, role in places[each.name]].count("Promoted") == each.primaries
            for each in self.drawn
        )

    def _draw(self, folder):
        self.nodes = [f"node-{number}" for number in range(self._pick(2, 2, 3, 3, 3, 3, 4))]
        xml = empty(self.nodes, self._pick(0, 0, 1, 100, 1000, "INFINITY"))
        # Checking the schema at every call takes the tools longer than all else.
        super().__init__(folder, xml.replace("pacemaker-3.9", "none"))
        for number, node in enumerate(self.nodes):
            self.set(node, "instance_attributes", rack=number % 2, release=f"2.{9 + number}")
        self.drawn = []
        for letter in "abcd"[: self._pick(2, 3, 3, 4)]:
            self._resource(letter, self._pick(*MANY, *_OFTEN, *(SINGLE * 2 if self.drawn else ())))
        if self._pick(*[True] * 9, False):  # it is rare for a clone to follow something smaller
            self.drawn.sort(key=lambda each: -each.replicas)
        for number, follower in enumerate(self.drawn[1:], 1):
            for leader in self._dice.sample(self.drawn[:number], min(number, self._pick(0, 1, 1, 1, 2))):
                self._pick(self._pair, self._pair, self._set)(leader, follower)
        for each in self._dice.sample(self.drawn, self._pick(0, 1, 2, 2)):
            self._pick(self._preference, self._rule)(each)

    def _resource(self, letter, kind):
        name = f"{letter}-{kind.rpartition('-')[2]}"
        count = len(self.nodes) - (len(self.nodes) > 2 and self._pick(0, 0, 0, 1))
        self.drawn.append(Drawn(name, kind, 1 if kind in SINGLE else count))
        stack = f'<clone id="{name}">{shape("app-group", f"{letter}-group")}</clone>'
        self.add(stack if kind == "stack-clone" else shape(kind, name, self.nodes[:count]), settle=False)
        if kind == "store-clone" and self._pick(True, False, False):  # permanent scores, as PAF keeps them
            for node, score in zip(self._dice.sample(self.nodes, len(self.nodes)), (1001, 1000, 990, 980)):
                self.set(node, "instance_attributes", **{f"master-{letter}": score})
        meta = {"resource_stickiness": self._pick(None, None, None, 0, 50)}
        if kind == "single":
            meta["allow_migrate"] = self._pick("true", None, None)
        if kind in MANY and self._pick(*[True] * 9, False):
            meta["interleave"] = "true"
        if kind.endswith("clone"):
            meta["clone_max"] = count if count < len(self.nodes) else None
        self.set(name, "meta_attributes", **meta)

    def _constrain(self, tag, inner="", **attributes):
        given = "".join(f' {key.replace("_", "-")}="{value}"' for key, value in attributes.items() if value)
        self.add(f'<{tag} id="{self._id()}"{given}>{inner}</{tag}>', settle=False)

    def _id(self):
        return f"tie-{next(self._serial)}"

    def _pair(self, leader, follower):
        needs_role = leader.primaries and (follower.kind in SINGLE or leader.kind in ALL_PRIMARY)
        if kind := self._pick("Mandatory", "Mandatory", "Optional", None):
            action = "promote" if needs_role else "start"
            ends = {"first": leader.name, "then": follower.name}
            self._constrain("rsc_order", **ends, first_action=action, then_action="start", kind=kind)
        apart = ("-INFINITY", -100) if {leader.kind, follower.kind} <= set(SINGLE) else ()
        if follower.replicas <= leader.replicas and (
            score := self._pick("INFINITY", "INFINITY", "INFINITY", 200, None, *apart)
        ):
            role = needs_role and "Promoted"
            ends = {"rsc": follower.name, "with_rsc": leader.name}
            self._constrain("rsc_colocation", **ends, score=score, with_rsc_role=role)

    def _set(self, leader, follower):
        def listed(*members, more=""):
            references = "".join(f'<resource_ref id="{each.name}"/>' for each in members)
            return f'<resource_set id="{self._id()}"{more}>{references}</resource_set>'

        later = self.drawn[self.drawn.index(follower) :][: self._pick(1, 2)]
        loose = listed(leader) + listed(*later, more=' sequential="false"')
        self._constrain("rsc_order", self._pick(listed(leader, *later), loose))
        if follower.replicas <= leader.replicas and self._pick(True, False):
            self._constrain("rsc_colocation", listed(leader, follower), score="INFINITY")

    def _preference(self, each):
        score = self._pick(10, 100, 5000, "INFINITY", *(["-INFINITY"] * (each.replicas < len(self.nodes))))
        role = each.kind == "store-clone" and self._pick("Promoted", None)
        self._constrain("rsc_location", rsc=each.name, node=self._pick(*self.nodes), score=score, role=role)

    def _rule(self, each):
        test = self._pick(
            'attribute="rack" operation="eq" value="1"',
            'attribute="release" operation="gt" value="2.9" type="version"',
            'attribute="#uname" operation="eq" value="node-1"',
        )
        score = self._pick(20, 500, *(["-INFINITY"] * (each.kind in SINGLE)))
        rule = f'<rule id="{self._id()}" score="{score}"><expression id="{self._id()}" {test}/></rule>'
        self._constrain("rsc_location", rule, rsc=each.name)
