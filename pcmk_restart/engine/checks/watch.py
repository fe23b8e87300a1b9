"""Watches every replica that the run has started, from when it first serves until the run ends.

A replica that has died stays a failure even if Pacemaker has brought it back: it may die again, and must get
neither the primary nor the traffic. Each of these shows a death:

1. A failure that Pacemaker has recorded since.
2. On its own node: it is not alive, or is another process, though Pacemaker has not started it again.
3. Where its process cannot be told: its agent's monitor, which we run without waiting for Pacemaker's.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ... import wait
from ...agents.base import No
from ...decide.checks.surroundings import is_address
from ...decide.step import Step
from ...model import starts
from ...model.request import Request
from ...model.snapshot import CHECK, Replica, Resource
from ...model.starts import StartId
from ...model.verdicts import End
from ...observer import probe
from ...observer.answers import Probed
from ...observer.questions import Question, Topic
from ..loop import Task
from ..session import Session
from . import liveness

Place = tuple[str, str]  # a resource and a host


class _Proof(NamedTuple):
    resource: Resource  # when the replica first served
    start: StartId  # in Pacemaker's history
    process: str  # on its node
    monitored: frozenset[str]  # the primitives whose monitor, run by us, has said that they run


class Watch:
    def __init__(self, session: Session, request: Request) -> None:
        self._session, self._request = session, request
        self._proofs: dict[Place, _Proof] = {}

    def begin(self, resource: Resource, replicas: Collection[Replica]) -> Task[None]:
        """These have just been seen to serve."""
        session = self._session
        new = [replica for replica in replicas if (resource.id, replica.host) not in self._proofs]
        probed = yield from self._probe((resource, replica) for replica in new)
        for replica in new:
            place = resource.id, replica.host or ""
            look = (
                (yield from session.nodes.look(resource, replica.host)) if self._is_close(resource) else None
            )
            running = probed[place].running if place in probed else ()
            start = starts.of_replica(session.snapshot, resource.id, replica)
            self._proofs[place] = _Proof(
                resource, start, look.sight.start if look else "", frozenset(running)
            )

    def release(self, step: Step) -> None:
        """The step is about to stop these, or to change their role, which with some agents is a restart."""
        for (name, host), proof in list(self._proofs.items()):
            if host in step.taken.get(name, ()) or name in step.moved:
                del self._proofs[name, host]
            elif name in step.switched and host in step.hosts:
                self._proofs[name, host] = proof._replace(process="")

    def failure(self) -> End | None:
        """Return the first failure that Pacemaker has recorded for a watched replica."""
        snapshot = self._session.snapshot
        for (name, host), proof in self._proofs.items():
            resource = snapshot.resources.get(name)
            own = {alias for r in proof.resource.on([host]) for alias in (r.host, r.guest) if alias}
            for failure in resource.failures_since(proof.resource) if resource else ():
                is_connection = failure.resource in snapshot.guests  # it fails on whichever host had it
                if (
                    failure.resource if is_connection else failure.node
                ) in own and failure.operation != CHECK:
                    return wait.ending_of(proof.resource, host, failure)
        return None

    def deaths(self) -> Task[dict[Place, No]]:
        """Return why each watched replica that has died, unknown to Pacemaker, is taken for dead."""
        session = self._session
        watched = list(self._running())
        yield from session.nodes.look_ahead((resource, replica.host) for resource, replica in watched)
        whys = {}
        for resource, replica in watched:
            place = resource.id, replica.host or ""
            look, process = (
                (yield from session.nodes.look(resource, replica.host)),
                self._proofs[place].process,
            )
            if look and (look.sight.death or (process and look.sight.start not in ("", process))):
                whys[place] = look.sight.death or "its process has ended, and another has taken its place"
        monitored = (pair for pair in watched if self._proofs[pair[0].id, pair[1].host or ""].monitored)
        for place, probed in (yield from self._probe(monitored)).items():
            for name in self._proofs[place].monitored.intersection(probed.stopped):
                whys.setdefault(
                    place, f"the monitor of {name} finds it stopped, though Pacemaker shows Started"
                )
        return {place: No(why, is_final=True) for place, why in whys.items()}

    def deaths_out_of_sight(
        self, resource: Resource, replicas: list[Replica], *, only_at_once: bool = False
    ) -> Task[dict[Place, No]]:
        """The same for plain containers on nodes that cannot be asked. It takes writes, so it is rare."""
        dead = yield from liveness.deaths(
            self._session, self._request, resource, replicas, only_at_once=only_at_once
        )
        return {(resource.id, host): answer for host, answer in dead.items()}

    def _running(self) -> Iterator[tuple[Resource, Replica]]:
        """Yield the watched replicas that Pacemaker shows as ready, and has not started again."""
        snapshot = self._session.snapshot
        for (name, host), proof in self._proofs.items():
            for resource in filter(self._is_close, snapshot.among([name])):
                for replica in resource.on([host])[:1]:
                    start = starts.of_replica(snapshot, name, replica)
                    if replica.ready and not start.may_be_restart_of(proof.start):
                        yield resource, replica

    def _is_close(self, resource: Resource) -> bool:
        """Whether it is watched on its own node too."""
        return self._request.options_for(resource.id).min_healthy != 0 and not is_address(resource)

    def _probe(self, pairs: Iterable[tuple[Resource, Replica]]) -> Task[dict[Place, Probed]]:
        wanted: dict[Question, list[str]] = {}
        for resource, replica in pairs:
            if self._is_close(resource) and probe.primitives(resource):
                wanted.setdefault(Question(Topic.PROBE, resource.id), []).append(replica.host or "")
        answers = (yield from self._session.nodes.ask(wanted)) if wanted else {}
        return {
            (question.resource, host): found
            for (question, host), found in answers.items()
            if isinstance(found, Probed)
        }
