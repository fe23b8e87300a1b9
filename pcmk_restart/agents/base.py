"""The questions that an agent's module answers, and the answers for an agent that needs no care."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, Union

from ..cib import Cib
from ..formats.values import PROMOTED, UNPROMOTED
from ..model.snapshot import Replica, Resource, Snapshot
from ..model.verdicts import Advice
from ..reasons import Reason

LONG_WRITE = 2  # seconds for which a statement must have run, for a handover to wait for it
ELECTED_SCORE = 100  # what we give a candidate whose agent scores none
_TIMED_OUT = 124  # the exit code of timeout(1)
_SILENCE = re.compile(r"timed out|No route to host|timeout expired|\((110|113)\)")
_CATCHING_UP = (None, 0.0, 0.5, 0.5, 0.5, 0.5)  # the pauses before the readings of a replica that is behind
_UNREACHABLE = re.compile("Connection (refused|reset|timed out)|No route to host|timeout expired")


@dataclass(frozen=True)
class Yes:
    """The service says that all is well."""


@dataclass(frozen=True)
class No:
    """The service says that it is not, or it refuses connections, or it does not answer in time."""

    why: str  # a clause, as in "the member on node-1 is not synced"
    reason: Reason = Reason.PEER_NOT_READY  # of the refusal, if this stops a step from beginning
    advice: tuple[Advice, ...] = ()
    is_final: bool = False  # waiting will not change it
    is_catching_up: bool = False  # the service is working on it, so it is worth a long wait
    risks_data: bool = False  # going ahead could lose data, so not even TripleO's scripts do
    is_from_module: bool = False  # so it may be about data, which no restart mends
    is_broken_check: bool = False  # it tells nothing of the service, but must not be taken for a yes
    is_silence: bool = False  # nothing came back, which a firewall would explain too


@dataclass(frozen=True)
class CannotAsk:
    """Nothing is known: there is no check, or its program or its login is missing."""

    why: str


YES = Yes()
Answer = Union[Yes, No, CannotAsk]
Reading = Mapping[str, str]  # what a server says of itself. It is logged on every node, so it holds no secret


class Unanswered(Exception):
    """Ends an inquiry with CannotAsk."""


class Command(NamedTuple):
    """What to run beside this node's replica, inside its container if it has one."""

    argv: Sequence[str]
    env: Mapping[str, str] | None = None  # this and `stdin` are for secrets, which `argv` must not hold
    stdin: str = ""

    def within(self, seconds: int) -> Command:
        """Return this command with a time limit, which also holds inside a container."""
        return self._replace(argv=("timeout", str(seconds), *self.argv))


class Read(NamedTuple):
    """Have the module's `read` run for a replica: on its own node, or else from here over the network."""

    replica: Replica
    after: float | None = None  # seconds to wait first. With None, a reading of a moment ago will do


class Reply(NamedTuple):
    code: int
    output: str
    reading: Reading | No | CannotAsk = CannotAsk("")  # in reply to a Read

    @property
    def timed_out(self) -> bool:
        return self.code == _TIMED_OUT

    @property
    def is_unreachable(self) -> bool:
        """Whether a client program found no server that answers, as opposed to one that denies its login."""
        return self.timed_out or (self.code != 0 and _UNREACHABLE.search(self.output) is not None)

    @property
    def is_silence(self) -> bool:
        return self.timed_out or (self.code != 0 and _SILENCE.search(self.output) is not None)

    @property
    def first_line(self) -> str:
        return self.output.strip().partition("\n")[0].strip()[:200]


class Guard(NamedTuple):
    reason: Reason | None  # None: only a warning
    message: str
    advice: tuple[Advice, ...] = ()


@dataclass(frozen=True)
class Setup:
    """What the CIB tells about a resource. Without a CIB, every value is empty."""

    resource: Resource
    cib: Cib | None = None
    others: Collection[Resource] = ()  # all of the cluster's, for `guard_against` and `weakness`

    @property
    def primitives(self) -> list[str]:
        """The ids of the resource's primitives that have its agent. Only a group can have several."""
        names = (part.name for part in self.resource.parts if part.agent == self.resource.agent)
        return list(dict.fromkeys(names)) or [self.resource.id]

    @property
    def primitive(self) -> str:
        return self.primitives[0]

    def parameters(self, node: str | None, primitive: str = "") -> Mapping[str, str]:
        primitive = primitive or self.primitive
        if self.cib is None or primitive not in self.cib.facts.by_id:
            return {}
        return self.cib.parameters(primitive, node or "")

    def node_attribute(self, node: str | None, name: str) -> str:
        return self.cib.attributes.get(node or "", {}).get(name, "") if self.cib else ""

    def cluster_property(self, name: str) -> str:
        return self.cib.properties.get(name, "") if self.cib else ""

    def node_name(self, replica: Replica) -> str:
        """Return the name by which the agent knows a replica's node. In a bundle that may be its guest's."""
        top = self.cib.resources.get(self.resource.id) if self.cib else None
        if top and replica.guest:
            targets = (part.value("container-attribute-target") for part in top.walk())
            if "host" not in targets:
                return replica.guest
        return replica.host or ""


@dataclass(frozen=True)
class Disruption:
    """What a step would do to one resource."""

    setup: Setup
    taken: Sequence[Replica]  # they would stop, or lose the primary role
    is_restart: bool = False  # the step's purpose is that their service starts anew
    is_handover: bool = False  # the primary role, or a single instance, would go to another node

    @property
    def resource(self) -> Resource:
        return self.setup.resource

    @property
    def primary(self) -> Replica | None:
        """The primary, if it is among the replicas taken."""
        return next((replica for replica in self.taken if replica.role == PROMOTED), None)

    @property
    def left_serving(self) -> int:
        return left_serving(self.resource, self.taken)

    @property
    def loses_majority(self) -> bool:
        """Whether half of the replicas or more would be down. One alone never counts, even of two."""
        down = len(self.resource.replicas) - self.left_serving
        is_any_serving = any(replica.ready for replica in self.taken)
        return is_any_serving and down > 1 and 2 * down >= len(self.resource.replicas)


class Case(NamedTuple):
    """What a question is about."""

    resource: Resource
    replicas: Sequence[Replica]
    local: str | None  # the node that we run on
    parameters: Mapping[str, str]  # those in force on that node
    owed: str = ""  # what `remember` last returned for the replica, until `after_start` has succeeded
    cib: Cib | None = None
    later: Sequence[Replica] = ()  # those that the run will stop in its further steps
    is_preflight: bool = False  # then no command may change anything

    @property
    def setup(self) -> Setup:
        return Setup(self.resource, self.cib)

    @property
    def peers(self) -> list[Replica]:
        """The other replicas that count as serving."""
        hosts = {replica.host for replica in self.replicas}
        return [replica for replica in self.resource.replicas if replica.ready and replica.host not in hosts]

    @property
    def primary(self) -> Replica | None:
        return next(iter(self.resource.primaries), None)


def case_of(snapshot: Snapshot, resource: Resource, hosts: Collection[str | None], local: str | None) -> Case:
    """Return what a question about the replicas on these hosts is about, when it is put on `local`."""
    replicas = [replica for replica in resource.replicas if replica.site in hosts]
    return Case(resource, replicas, local, Setup(resource, snapshot.cib).parameters(local), cib=snapshot.cib)


_T = TypeVar("_T")
Inquiry = Generator[Union[Command, Read], Reply, _T]


class Agent:
    """An agent that needs no special care. A module's subclass overrides what differs."""

    only_if_promotable = False  # otherwise the agent runs a lone server, which needs no care
    runs = ""  # for the plan: what it asks, and with which program
    reads_each_replica = False  # its questions run no command, but go by what `read` finds
    pacemaker_is_enough = True  # when the service cannot be asked; if not, the step is refused
    health_is_enough = True  # the operator's health command can stand in for the module's check
    how_to_ask = "The service's own tools must be installed beside each replica."
    warm_up = 0.0  # seconds for which it turns clients away after a start, by design
    promotes_all = False  # the service runs only while promoted
    scores_late = False  # a promotion score can be wrong until the next monitor
    compares_positions = False  # it has `has_last_write`
    demote_must_finish = False  # it begins in a notification, after which the primary fails its monitor
    demote_restarts = False  # a demote stops the server and starts it again
    demote_needs_stop = False  # a primary must be stopped, not just demoted, before another is promoted
    candidate_needs_score = False  # a healthy replica has no promotion score while there is a primary
    prefers_local_candidate = False  # a replica can be asked in full only on its own node

    def lag(self, replica: Replica, setup: Setup) -> str:
        """Return why the CIB says that a running replica does not serve, or "" if it does not say so.

        The words follow the resource's name, as in "db-clone has a negative promotion score on node-1".
        """
        if replica.role == UNPROMOTED and replica.score is not None and replica.score < 0:
            return "has a negative promotion score"
        return ""

    def guard_against(self, disruption: Disruption) -> Guard | None:
        """Return what speaks against a step, as far as the CIB tells."""
        return None

    def stall(self, resource: Resource, taken: Sequence[Replica]) -> str:
        """Return a sentence if the primary's clients must wait while these replicas are down."""
        return ""

    def weakness(self, setup: Setup) -> Guard | None:
        """Return what the loss of one node would cost now, and would not in a healthy cluster."""
        return None

    def elects_after_loss(self, setup: Setup) -> bool:
        """Whether the agent scores a successor only once the primary is gone."""
        return self.candidate_needs_score

    def next_host(self, setup: Setup) -> str | None:
        """Return the node on which a single instance must start next, if only one will do."""
        return None

    def read(self, case: Case, replica: Replica) -> Inquiry[Reading | No]:
        """Ask one server about itself: on its own node as its agent does, and otherwise over the network.

        A `port` in the reading is one on which it must listen for other hosts.
        """
        yield from ()
        raise Unanswered("its agent has no check of its own")

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        """Ask whether these replicas serve and hold their data. It changes nothing."""
        yield from ()
        return CannotAsk("its agent has no check of its own")

    def is_safe_to_stop(self, case: Case) -> Inquiry[Answer]:
        """Ask whether anything lives only on these replicas. That their peers serve is asked besides."""
        yield from ()
        return YES

    def is_fit_to_promote(self, case: Case) -> Inquiry[Answer]:
        """Ask what a candidate must show besides that it serves, just before the primary is touched."""
        yield from ()
        return YES

    def needing_every_write(self, case: Case) -> Sequence[Replica]:
        """Return the replicas that must have all of the primary's writes before one of these is promoted."""
        return case.replicas

    def has_last_write(self, replica: Replica, own: Reading, last: Reading, earlier: Reading) -> Answer:
        """Judge a candidate by its own reading, and by the last one of the primary, which is now demoted.

        `earlier` is a reading of that primary from before the candidate was last found fit to promote.
        """
        return YES

    def is_left_half_way(self, own: Reading) -> bool:
        """Whether the agent's work after a demote was cut short on a replica, which `finish_demote` mends."""
        return False

    def finish_demote(self, case: Case) -> Inquiry[Answer]:
        """Do the rest of that work on one replica, so that it can follow the next primary."""
        yield from ()
        return YES

    def remember(self, case: Case) -> Inquiry[str]:
        """Return what `after_start` will need to know, including what is still needed of `case.owed`.

        It is kept in the CIB, so that a kill cannot lose it.
        """
        yield from ()
        return ""

    def after_start(self, case: Case) -> Inquiry[Answer]:
        """Do what the agent leaves undone after a start. It is repeated until it returns Yes."""
        yield from ()
        return YES


def left_serving(resource: Resource, taken: Sequence[Replica]) -> int:
    """Return how many replicas would still serve without these."""
    return resource.serving - sum(replica.ready for replica in taken)


def majority_guard(disruption: Disruption, service: str) -> Guard | None:
    """Return the refusal to take down so many members that the service loses its majority."""
    if not disruption.loses_majority:
        return None
    return Guard(
        Reason.WOULD_LOSE_MAJORITY,
        f"That would leave {disruption.resource.id} without a majority of {service}'s members.",
        ("Restart one at a time, with all the others serving.",),
    )


def output_of(*argv: str) -> Inquiry[str]:
    """Run a command that must succeed, and return its output."""
    reply = yield Command(argv)
    if reply.code:
        raise Unanswered(f"{argv[0]} exited with {reply.code} ({reply.first_line})")
    return reply.output


def ask_all(replicas: Iterable[Replica], ask: Callable[[Replica], Inquiry[Answer]]) -> Inquiry[Answer]:
    """Ask about each replica, and return the worst answer. One that cannot be asked hides no other's No."""
    worst: Answer = YES
    for replica in replicas:
        try:
            answer = yield from ask(replica)
        except Unanswered as error:
            answer = CannotAsk(str(error))
        if isinstance(answer, No):
            return answer
        if isinstance(worst, Yes):
            worst = answer
    return worst


def reading_of(replica: Replica, after: float | None = None) -> Inquiry[Reading | No]:
    reading = (yield Read(replica, after)).reading
    if isinstance(reading, CannotAsk):
        raise Unanswered(reading.why)
    return reading


def compared_with_primary(
    case: Case, compare: Callable[[Replica, Replica, Reading], Inquiry[Answer]]
) -> Inquiry[Answer]:
    """Ask about each candidate. `compare` gets it, the primary, and a reading of the primary."""

    def ask(replica: Replica) -> Inquiry[Answer]:
        if case.primary is None or case.primary == replica:
            return YES
        source = yield from reading_of(case.primary)
        return source if isinstance(source, No) else (yield from compare(replica, case.primary, source))

    return ask_all(case.replicas, ask)


def caught_up(replica: Replica, judge: Callable[[Reading], Answer]) -> Inquiry[Answer]:
    """Read a replica again while it is catching up, since under load a healthy one is a moment behind."""
    for pause in _CATCHING_UP:
        reading = yield from reading_of(replica, pause)
        answer = reading if isinstance(reading, No) else judge(reading)
        if not (isinstance(answer, No) and answer.is_catching_up):
            break
    return answer


def long_write(primary: Replica, reading: Reading) -> No | None:
    """Return why a handover must wait, if the reading has a `long_write`.

    A demote would either wait for that write, and block all others meanwhile, or abort it.
    """
    if reading.get("long_write", "0") == "0":
        return None
    advice = ("Let it finish, or end it, and run this again.",)
    return No(
        f"a long write is running on the primary, on {primary.host}", advice=advice, is_catching_up=True
    )


def lacks_last_write(replica: Replica, *, is_on_its_way: bool) -> No:
    why = f"the replica on {replica.host} lacks the last writes of the old primary"
    return No(why, is_catching_up=is_on_its_way, is_final=not is_on_its_way)


def secret(case: Case, name: str) -> Inquiry[str]:
    """Return a parameter's value, from this node's disk if cibsecret has taken it out of the CIB."""
    value = case.parameters.get(name, "")
    if value != "lrm://":
        return value
    stored = yield from output_of("cat", f"/var/lib/pacemaker/lrm/secrets/{case.setup.primitive}/{name}")
    return stored.rstrip()


def host_map(text: str) -> dict[str, str]:
    """Parse a parameter of the form "node-1:value;node-2:value"."""
    entries = (entry.partition(":") for entry in text.replace(" ", "").split(";"))
    return {node: value for node, _, value in entries if value}
