"""The lock of TripleO's pacemaker_mutex_restart_bundle.sh, in its format, so that each excludes the other."""

from __future__ import annotations

import contextlib
import re
import time

from lxml import etree

from ..engine.loop import Task, writing
from ..engine.session import Session
from ..errors import ClusterError, Refusal
from ..formats import Element
from ..model import edits
from ..model.edits import Change
from ..model.verdicts import NO_QUORUM, Verdict, Wait
from ..reasons import Reason

# The script's lock lasts for as long as a restart may take. Ours is renewed, so a killed run frees it sooner.
LIFE, RENEW_EVERY = 90, 30


class ScriptLock:
    def __init__(self, session: Session, service: str) -> None:
        self.session = session
        self.resource = f"{service}-restart-lock"
        self._values: set[str] = set()  # what it may hold while it is ours: a write's fate can be unknown

    @property
    def stored(self) -> str | None:
        return self.session.snapshot.properties.get(self.resource)

    def obstacle(self) -> str | None:
        """Who else has it. Like the script, we judge the expiry by our own clock."""
        holder, expiry = _parse(self.stored)
        if expiry < self.session.machine.now():
            return None
        until = time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(expiry))
        return f"{holder} holds {self.resource}, until {until} at the latest"

    def acquire(self, subject: str, timeout: float) -> Task[None]:
        """Only the time in which the lock is free counts against the timeout."""
        session = self.session

        def judge() -> Verdict:
            snapshot = session.snapshot
            if self.stored in self._values and session.loop.writer.landed:
                return None
            self._values.clear()  # another process on this node may have written the same value
            if snapshot.dc is not None and not snapshot.quorum:
                return NO_QUORUM
            if why := self.obstacle() or snapshot.unsettled:
                return Wait(why, excused=not snapshot.unsettled)
            return writing(Change(put=(self._next(),)))

        if end := (yield from session.loop.until(subject, timeout, judge, by_option=True)):
            raise Refusal(
                end.reason or Reason.TIMEOUT,
                f"Could not take {self.resource}. {session.reporter.message(end)}",
            )
        session.loop.writer.held.append(self)

    def release(self) -> None:
        """If the cluster does not answer, the lock expires by itself."""
        if self in self.session.loop.writer.held:
            self.session.loop.writer.held.remove(self)
        with contextlib.suppress(ClusterError):
            self.session.loop.run(
                [
                    self.session.loop.store(
                        self.resource, lambda: self._removal() if self.stored in self._values else Change()
                    )
                ]
            )

    def renewal(self, *, alone: bool) -> list[Element]:
        if self.stored in self._values:
            self._values = {self.stored}
            return (
                [self._next()]
                if _parse(self.stored)[1] - self.session.machine.now() < LIFE - RENEW_EVERY
                else []
            )
        if not alone:  # other changes are about to be written
            raise Refusal(Reason.LEASE_LOST, f"This run lost {self.resource}, and stopped. Run it again.")
        return []

    def abandonment(self) -> Change:
        """A restart that was ordered goes on without us, and the script would not wait for it."""
        change = self._removal() if self.session.loop.writer.held == [self] else Change()
        self._values.clear()
        return change

    def _removal(self) -> Change:
        ours = " or ".join(f"@value={_literal(value)}" for value in self._values) or "false()"
        return Change(
            remove=edits.stored(self.resource),
            lease=f"configuration/crm_config/*[@id='{self.resource}']/nvpair[{ours}]",
        )

    def _next(self) -> Element:
        name, value = (
            self.resource,
            f"{self.session.require_local()}:{int(self.session.machine.now()) + LIFE}",
        )
        self._values.add(value)
        root = etree.Element("configuration")
        holder = etree.SubElement(etree.SubElement(root, "crm_config"), "cluster_property_set", id=name)
        etree.SubElement(holder, "nvpair", id=f"{name}-pair", name=name, value=value)
        return root


def _parse(value: str | None) -> tuple[str, int]:
    """The holder and the expiry. What has no readable expiry would never end, so it counts as expired."""
    match = re.fullmatch(r"(.*):([0-9]{1,11})", value or "")
    return (match[1], int(match[2])) if match else ("", 0)


def _literal(text: str) -> str:
    """XPath has no escapes."""
    return "concat('{}','')".format(text.replace("'", "',\"'\",'"))
