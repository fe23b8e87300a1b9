"""Puts a question to whichever nodes can be asked. The caller has another way for those that cannot."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from ...formats import Element
from ...model.snapshot import Resource
from ...observer import proposal, questions
from ...observer.answers import Found, Look
from ...observer.lookout import Lookout
from ...observer.questions import Question, Topic
from ...system import proc
from .. import commands
from ..loop import Task
from .link import Link, can_have_one

if TYPE_CHECKING:
    from ..session import Session

_FRESH = 0.4  # seconds for which one look serves all who ask


class Nodes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.may_launch = False  # that takes writes, which `status` and a dry run do not make
        self._link: Link | None = None
        self._is_launching = False
        self._returned: set[str] = set()  # the nodes that have been away since the launch
        self._silent: set[str] = set()  # the nodes that left their last question unanswered
        self._proposed: dict[str, Element] = {}
        self._patches: dict[str, Any] = {}
        self._looks: dict[tuple[str, str], tuple[float, Look]] = {}
        self.have_answered: set[tuple[str, str]] = set()  # the resources and hosts, over the network
        session.loop.on_snapshot.append(self._follow_cluster)

    @cached_property
    def here(self) -> Lookout:
        lookout = Lookout(self._session.pacemaker.tools, self._session.local or "")
        lookout.proposed = lambda snapshot, name: self._proposed.get(name)
        return lookout

    @property
    def unseen(self) -> list[str]:
        """The nodes that are up, and cannot be asked."""
        asked = {self._session.local, *(self._link.nodes if self._link else ())}
        return [
            node.name
            for node in self._session.snapshot.hosts
            if node.state != "offline" and node.name not in asked
        ]

    @property
    def why_unseen(self) -> str:
        if self.may_launch:
            return "There is no observer there."
        return "A dry run sees only its own node, and a preflight sees all."

    def propose(self, new: Element, private: Collection[str]) -> bool:
        """Have starts tested with a definition that is yet to be written. Return whether all learn it."""
        self._proposed[new.attrib["id"]] = new
        self._patches.update(proposal.dump(self._session.snapshot, new, private))
        return proposal.is_whole(self._patches, self._session.snapshot, new)

    def withdraw(self, name: str) -> None:
        """The CIB has the definition now. The observers see that by its digest."""
        self._proposed.pop(name, None)

    def launch(self, needed: Collection[str] = ()) -> Task[None]:
        """Start the observers, if allowed. Start them anew for a proposal, or a node that has joined."""
        session, text = self._session, questions.packed(self._patches) if self._patches else ""
        while self._is_launching:
            yield from session.loop.call()
        up = {
            node.name for node in session.snapshot.hosts if can_have_one(node) and not self._sees(node.name)
        }
        if not (self.may_launch and session.local and up):
            return
        link = self._link
        if link and link.proposal == text and up.intersection(needed) <= link.tried - self._returned:
            return
        self.close()
        self._link, self._is_launching, self._returned = Link(session, session.local, up, text), True, set()
        try:
            yield from self._link.launch()
        finally:
            self._is_launching = False

    def ask(self, wanted: Mapping[Question, Collection[str]]) -> Task[dict[tuple[Question, str], Found]]:
        """Return the answers by question and node. There is none for a node that cannot be asked."""
        session = self._session
        if others := {node for nodes in wanted.values() for node in nodes if not self._sees(node)}:
            yield from self.launch(others)
        link, found = self._link, {}
        observed = others & link.nodes if link else set()
        direct = [
            q for q, nodes in wanted.items() if session.local in nodes and session.local not in observed
        ]
        answer_here = partial(self.here.answer, session.snapshot)
        mine = commands.begin(
            lambda: {(question, self.here.node): answer_here(question) for question in direct}
        )
        remote = [
            (q, sorted(observed.intersection(nodes)))
            for q, nodes in wanted.items()
            if observed.intersection(nodes)
        ]
        for start in range(0, len(remote), questions.MOST_AT_ONCE // 2) if link else ():
            assert link
            found.update((yield from link.ask(dict(remote[start : start + questions.MOST_AT_ONCE // 2]))))
            lost = observed - link.nodes
            self._returned |= lost - self._silent  # its observer has ended, which is worth one more launch
            self._silent = (self._silent - observed) | lost
        return {**found, **(yield from commands.result_of(session, mine))}

    def ask_one(self, node: str | None, question: Question) -> Task[Found | None]:
        return (yield from self.ask({question: [node] if node else []})).get((question, node or ""))

    def look(self, resource: Resource, host: str | None) -> Task[Look | None]:
        """Return what its own node shows of the replica there."""
        yield from self.look_ahead([(resource, host)])
        return self._looks.get((resource.id, host or ""), (0, None))[1]

    def look_ahead(self, places: Iterable[tuple[Resource, str | None]]) -> Task[None]:
        """Look at all of these at once, for the questions that are about to follow."""
        clock = self._session.machine.monotonic
        self._looks = {place: look for place, look in self._looks.items() if clock() < look[0] + _FRESH}
        wanted: dict[Question, list[str]] = {}
        for resource, host in places:
            if host and (resource.id, host) not in self._looks and not resource.is_fencing:
                wanted.setdefault(Question(Topic.LOOK, resource.id), []).append(host)
        for (question, host), found in (yield from self.ask(wanted)).items() if wanted else ():
            if isinstance(found, Look):
                self._looks[question.resource, host] = clock(), found

    def forget_looks(self) -> None:
        self._looks.clear()

    def close(self) -> None:
        self.here.close()
        if self._link:
            self._link.close()

    def _sees(self, node: str) -> bool:
        return node == self._session.local and proc.sees_the_node()

    def _follow_cluster(self) -> None:
        if self._link:
            self._link.keep_alive()
            gone = (
                self._link.tried - self._session.snapshot.up
                if not self._session.snapshot.unsettled
                else set()
            )
            self._link.nodes -= gone
            self._returned |= gone
