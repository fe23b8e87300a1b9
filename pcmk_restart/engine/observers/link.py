"""One set of observers, from their launch to their end.

1. Set the attribute that carries our questions. The observers end when it goes, or stops changing.
2. Add the launching resource, wait until Pacemaker has probed it on every node, and delete it.
3. Put questions into our attribute, and read the answers from theirs.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
import subprocess
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from ...errors import ClusterError
from ...formats import values
from ...formats.crm_mon import Node
from ...model.edits import Change
from ...model.verdicts import Verdict, Wait
from ...observer import answers, launcher, questions
from ...observer.answers import Found
from ...observer.questions import Asked, Question
from ...simulate import cib_copy
from ...system import attributes
from ..loop import READ_AGAIN, Task

if TYPE_CHECKING:
    from ..session import Session

_BEAT = 7.0  # seconds
_LAUNCH = 300.0  # seconds at the most: a probe waits for any action that is in flight
_GREETING = 5.0  # seconds, in an idle cluster, for a probe and for the start of an observer
_QUICK_LAUNCH = 2.0  # seconds in which we look often
_SILENCE = 8.0  # seconds for an observer to answer, or to say that it is working on it
_ANSWER = 300.0  # seconds
_POLL, _POLLS = 0.03, 10  # seconds between two looks for answers, and how many come between two readings


class Link:
    def __init__(self, session: Session, asker: str, nodes: Collection[str], proposal: str) -> None:
        """`nodes` are those whose observers are waited for."""
        self._session, self._machine, self._tools = session, session.machine, session.pacemaker.tools
        self._asker, self.proposal, self._run = asker, proposal, os.urandom(4).hex()
        self.tried = set(nodes)
        self.nodes: set[str] = set()  # whose observer answers
        self._pending: dict[int, Asked] = {}
        self._numbers, self._beats = itertools.count(1), itertools.count()
        self._posted_at = 0.0
        self._undertaker: subprocess.Popen[bytes] | None = None

    def launch(self) -> Task[None]:
        """Start the observers. Where that does not work, `nodes` stays empty."""
        session, run = self._session, self._run
        if (
            values.boolean(session.snapshot.properties.get("enable-startup-probes")) is False
            or not self._post()
        ):
            return
        self._undertaker = self._start_undertaker()

        def added() -> Change:
            if launcher.is_configured(session.snapshot, run) or not session.snapshot.quorum:
                return Change()
            return Change(
                put=(
                    launcher.fragment(
                        run, self._asker, self.proposal, is_needed_here=self._asker in self.tried
                    ),
                )
            )

        def deleted() -> Change:
            is_due = launcher.is_configured(session.snapshot, run) and session.snapshot.quorum
            return Change(remove=(launcher.xpath(run),) if is_due else ())

        yield from session.loop.store("cluster", added)
        yield from session.loop.until("cluster", _LAUNCH, self._await_greetings())
        yield from session.loop.store("cluster", deleted)

    def ask(self, wanted: Mapping[Question, Collection[str]]) -> Task[dict[tuple[Question, str], Found]]:
        """Return the answers by question and node. An observer that does not answer is struck off."""
        asked = [Asked(next(self._numbers), tuple(nodes), question) for question, nodes in wanted.items()]
        awaited = {(each.number, node): each.question for each in asked for node in each.nodes}
        found: dict[tuple[Question, str], Found] = {}
        self._pending.update({each.number: each for each in asked})
        self._post()
        began = self._machine.monotonic()

        def collect() -> None:
            heard, is_late = (
                self._heard({node for _, node in awaited}),
                self._machine.monotonic() > began + _SILENCE,
            )
            for (number, node), question in list(awaited.items()):
                stored = heard.get(node, {}).get(str(number))
                if answer := None if stored is None else answers.load(stored):
                    found[question, node] = answer
                elif node not in heard or (is_late and str(number) not in heard[node]):
                    self.nodes.discard(node)
                if stored is not None or node not in self.nodes:
                    del awaited[number, node]

        def judge() -> Verdict:
            for _ in range(_POLLS):
                self._machine.sleep(_POLL)
                collect()
                if not awaited:
                    return None
            return READ_AGAIN

        yield from self._session.loop.until("", _ANSWER, judge)
        for each in asked:
            del self._pending[each.number]
        return found

    def keep_alive(self) -> None:
        if self._undertaker and self._machine.monotonic() > self._posted_at + _BEAT:
            self._post()

    def close(self) -> None:
        """End the observers."""
        undertaker, self._undertaker, self.nodes = self._undertaker, None, set()
        if undertaker:
            with contextlib.suppress(subprocess.TimeoutExpired):
                undertaker.communicate(timeout=1)

    def _await_greetings(self) -> Callable[[], Verdict]:
        busy_at = self._machine.monotonic()

        def judge() -> Verdict:
            nonlocal busy_at
            snapshot, now = self._session.snapshot, self._machine.monotonic()
            probes = launcher.probes(snapshot, self._run)
            self.nodes.update(self._heard((self.tried & probes.keys()) - self.nodes))
            due = (node for node in self.tried & snapshot.up if node not in self.nodes)
            if not any(probes.get(node, launcher.HAS_LAUNCHED) == launcher.HAS_LAUNCHED for node in due):
                return None
            if snapshot.unsettled or cib_copy.has_pending(snapshot.known_cib.root):
                busy_at = now
            is_over = now > busy_at + _GREETING or not snapshot.quorum
            if now < began + _QUICK_LAUNCH:
                self._machine.sleep(_POLL)
                return READ_AGAIN
            return None if is_over else Wait("waiting for the observers")

        began = busy_at
        return judge

    def _heard(self, nodes: Collection[str]) -> dict[str, dict[str, Any]]:
        """Return the answers of each of these that has an observer. One that it is working on is None."""
        try:
            texts = {
                node: attributes.get(self._tools, questions.answering(self._run), node) for node in nodes
            }
        except ClusterError:  # which says nothing of the observers
            return {node: {} for node in self.nodes}
        said = {node: questions.unpacked(text or "").get("answers") for node, text in texts.items()}
        return {node: each for node, each in said.items() if isinstance(each, dict)}

    def _post(self) -> bool:
        self._posted_at = self._machine.monotonic()
        text = questions.dump(next(self._beats), self._pending.values())
        try:
            attributes.put(self._tools, questions.asking(self._run), self._asker, text)
        except ClusterError:
            return False
        return True

    def _start_undertaker(self) -> subprocess.Popen[bytes]:
        """Return a process that tidies up when its input ends, which it does too if we are killed."""
        resource = f"/cib[@have-quorum='1' or @have-quorum='true']/configuration/{launcher.xpath(self._run)}"
        commands = (
            attributes.deletion(questions.asking(self._run), self._asker),
            ("cibadmin", "--delete", "--xpath", resource),
        )
        # An observer deletes its own answers, unless it has been killed. Nobody waits for these.
        answered = (attributes.deletion(questions.answering(self._run), node) for node in sorted(self.tried))
        later = f"({'; '.join(map(shlex.join, answered))}) &"
        script = "; ".join(("PATH=$PATH:/usr/sbin:/sbin", "cat", *map(shlex.join, commands), later))
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            ["/bin/sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
        )


def can_have_one(node: Node) -> bool:
    """Whether Pacemaker would probe a new resource there. In a guest it does not."""
    return node.state in ("online", "standby") and not node.container
