"""Between the demote and the promotion: whether the candidates have all that the old primary acknowledged."""

from __future__ import annotations

from ... import agents
from ...agents.base import Answer, CannotAsk, No, Read, Reading, case_of
from ...decide.step import Question
from ...model.request import Request
from ...model.snapshot import Replica, Resource
from ...model.verdicts import Verdict, Wait, failed
from ...reasons import Reason
from ...results import Result
from ..loop import Task
from ..session import Session
from . import agent_queries, evidence

_PATIENCE = 3.0  # seconds, in which nothing takes writes, for a replica that is not applying the rest


class LastWrite:
    def __init__(self, session: Session, request: Request, result: Result) -> None:
        self._session, self._request, self._result = session, request, result
        self._primaries: dict[str, tuple[str, Reading]] = {}  # by resource: its host, and its reading then

    def note_primary(self, resource: Resource) -> Task[None]:
        """The candidates are about to be compared with this primary."""
        if agents.for_resource(resource).compares_positions and resource.primaries:
            yield from self._session.nodes.look_ahead((resource, host) for host in resource.hosts)
            said = yield from agent_queries.reading(self._session, resource, Read(resource.primaries[0]))
            reading = {} if isinstance(said, (No, CannotAsk)) else said
            self._primaries[resource.id] = resource.primaries[0].host or "", reading

    def of_candidates(self, question: Question, resource: Resource) -> Task[Verdict]:
        session, request = self._session, self._request
        host, earlier = self._primaries[resource.id]
        case = case_of(session.snapshot, resource, question.hosts, session.local)
        needing = (r for r in agents.for_resource(resource).needing_every_write(case) if r.host != host)
        yield from session.nodes.look_ahead((resource, each) for each in resource.hosts)
        for replica in needing:
            answer = yield from self._compare(resource, replica, host, earlier)
            if isinstance(answer, CannotAsk):
                refusal = evidence.cannot_ask(session, request, resource, answer)
                if not evidence.unless_overridden(session, request, self._result, refusal):
                    continue
            if isinstance(answer, (No, CannotAsk)):
                ending = failed(
                    Reason.PEER_NOT_READY,
                    f"No other replica of {resource.id} was promoted, since {answer.why}.",
                    f"See why it does not keep up, and then: pcmk-restart status {resource.id}",
                )
                if isinstance(answer, No) and answer.is_final:
                    return ending
                patience = (
                    resource.start_timeout if isinstance(answer, No) and answer.is_catching_up else _PATIENCE
                )
                why = f"{answer.why}; {host} takes writes again in {patience:g} s at the latest"
                return Wait(why, idle=True, ending=ending, patience=patience)
        return None

    def _compare(self, resource: Resource, replica: Replica, host: str, earlier: Reading) -> Task[Answer]:
        readings = []
        if not resource.on([host]):
            return No(f"the old primary on {host} has stopped")
        for each in (resource.on([host])[0], replica):
            said = yield from agent_queries.reading(self._session, resource, Read(each))
            if isinstance(said, (No, CannotAsk)):
                return said
            readings.append(said)
        (last, own), agent = readings, agents.for_resource(resource)
        if agent.is_left_half_way(own):
            yield from agent_queries.finish_demote(self._session, resource, replica)
        return agent.has_last_write(replica, own, last, earlier)
