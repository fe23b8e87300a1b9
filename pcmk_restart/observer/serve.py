"""The observer: it answers one run's questions about this node, and ends with that run."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import MutableMapping
from functools import partial
from typing import Any

from ..errors import ClusterError, Error, InputError
from ..formats import ids
from ..reasons import Reason
from ..system import attributes
from ..system.pacemaker import Pacemaker
from . import answers, launcher, proposal, questions
from .lookout import Lookout
from .questions import Asked

SILENCE = 20.0  # seconds without a new beat after which the run counts as dead
_PAUSE = 0.1  # seconds between two looks for questions
_SLOW = 2.0  # seconds after which we say that we are working on a question


def serve(pacemaker: Pacemaker, environment: MutableMapping[str, str]) -> None:
    """`environment` is this process's own, which it has from the launching resource's probe."""
    launched = re.fullmatch(f"{ids.OBSERVER}([0-9a-f]+)", environment.get("OCF_RESOURCE_INSTANCE", ""))
    node, asker = environment.get("OCF_RESKEY_CRM_meta_on_node"), environment.get("OCF_RESKEY_asker")
    if not (launched and node and asker):
        raise InputError(Reason.BAD_USAGE, "Only Pacemaker starts an observer, when a run asks for one.")
    lookout = Lookout(pacemaker.tools, node)
    lookout.proposed = partial(proposal.load, questions.unpacked(environment.get("OCF_RESKEY_proposal", "")))
    # The agents that we run would take these for their own, and send their reasons to Pacemaker's log.
    for name in [name for name in environment if name.startswith(("HA_", "OCF_RES"))]:
        del environment[name]
    observer = _Observer(pacemaker, lookout, launched[1], asker)
    try:
        observer.run()
    finally:
        observer.tidy_up()


class _Observer:
    def __init__(self, pacemaker: Pacemaker, lookout: Lookout, run: str, asker: str) -> None:
        self._pacemaker, self._tools, self._machine = pacemaker, pacemaker.tools, pacemaker.machine
        self._lookout, self._run, self._asker = lookout, run, asker
        self._begun: dict[int, float] = {}  # by number: when
        self._answers: dict[int, Any] = {}
        self._has_news = threading.Event()
        self._reading = threading.Lock()
        self._published = ""

    def run(self) -> None:
        heard, heard_at = "", self._machine.monotonic()
        while self._machine.monotonic() < heard_at + SILENCE:
            self._has_news.clear()
            with contextlib.suppress(ClusterError):  # Pacemaker may be back in time
                text = attributes.get(self._tools, questions.asking(self._run), self._asker)
                if text is None:  # the run has ended, or its node has left
                    return
                if text != heard:
                    heard, heard_at = text, self._machine.monotonic()
                pending = [asked for asked in questions.load(text) if self._lookout.node in asked.nodes]
                for asked in pending:
                    self._begin(asked)
                self._publish(pending)
            self._has_news.wait(_PAUSE)

    def tidy_up(self) -> None:
        """The run may have died, so its own attribute and the launching resource go too."""
        self._lookout.close()
        own = attributes.deletion(questions.answering(self._run), self._lookout.node)
        with contextlib.suppress(ClusterError):
            self._tools.run(*own)
            if launcher.is_configured(self._pacemaker.peek(), self._run):
                self._pacemaker.delete([("true()", launcher.xpath(self._run))])
            if attributes.get(self._tools, questions.asking(self._run), self._asker):
                self._tools.run(*attributes.deletion(questions.asking(self._run), self._asker))

    def _begin(self, asked: Asked) -> None:
        is_busy = len(self._begun) - len(self._answers) >= questions.MOST_AT_ONCE
        if asked.number not in self._begun and not is_busy:
            self._begun[asked.number] = self._machine.monotonic()
            threading.Thread(target=self._answer, args=(asked,), daemon=True).start()

    def _answer(self, asked: Asked) -> None:
        answer: Any = {}  # which the run takes for no answer
        try:
            with self._reading:
                snapshot = self._pacemaker.read()
            answer = answers.dump(self._lookout.answer(snapshot, asked.question))
        except Error:
            pass
        finally:
            self._answers[asked.number] = answer
            self._has_news.set()

    def _publish(self, pending: list[Asked]) -> None:
        """Write the answers to the questions that are pending, if any is new."""
        slow = self._machine.monotonic() - _SLOW
        numbers = (asked.number for asked in pending if asked.number in self._begun)
        due = {str(n): self._answers.get(n) for n in numbers if n in self._answers or self._begun[n] < slow}
        text = questions.packed({"answers": due})
        if text != self._published and (due or not self._published):
            attributes.put(self._tools, questions.answering(self._run), self._lookout.node, text)
            self._published = text
