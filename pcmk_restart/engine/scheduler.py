"""Asks Pacemaker's scheduler what a change would do, on a copy of the CIB."""

from __future__ import annotations

import copy
import time
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from ..decide import forecast
from ..decide.forecast import Forecast
from ..errors import ClusterError
from ..formats import ids
from ..formats.crm_mon import Failure, base_name
from ..model import edits, verdicts
from ..model.request import Request
from ..model.snapshot import Resource, Snapshot
from ..model.verdicts import Step
from ..system.pacemaker import Pacemaker

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


class Scheduler:
    """For one snapshot; remembers its answers."""

    def __init__(self, pacemaker: Pacemaker, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._pacemaker = pacemaker
        self._answers: dict[tuple[Request, Step] | None, Forecast | None] = {}

    def predict(self, request: Request, step: Step | None) -> Forecast | None:
        key = (request, step) if step else None
        if key not in self._answers:
            try:
                self._answers[key] = self._simulate(request, step) if self.snapshot.cib else None
            except ClusterError:
                if self._pacemaker.live:
                    raise
                self._answers[key] = None  # a saved file can be planned without Pacemaker installed
        return self._answers[key]

    def copy(self) -> Element:
        assert self.snapshot.cib
        return copy.deepcopy(self.snapshot.cib.root)

    def actions(self, root: Element) -> Forecast:
        return forecast.parse(self._pacemaker.simulate(root)[0], self.snapshot)

    def _simulate(self, request: Request, step: Step | None) -> Forecast:
        cib = self.snapshot.cib
        assert cib
        if step is None:
            return self.actions(cib.root)
        resource = self.snapshot.resources[request.resource]
        root = self.copy()

        def make(each: Step) -> None:
            # A big cluster's simulation takes a while, and the edit must not expire meanwhile.
            fragments = edits.for_step(cib, resource, request, each, "simulated", time.time() + 86400)
            edits.combined(fragments, configuration(root))

        if step.after_switchover:
            make(Step(verdicts.SWITCHOVER, step.replicas))
            root = self._execute(root)[1]
        make(step)
        _forget(root, step.cleanup)
        if step.mechanism not in (verdicts.BAN, verdicts.STOP):
            return self.actions(root)
        # Some dependents restart only when the resource starts again, so simulate the lifting too.
        stopping, stopped = self._execute(root)
        edits.remove(configuration(stopped), edits.temporary(resource.id, ids.DOWN))
        _drop_scores(stopped, resource, step.hosts)
        return stopping + self.actions(stopped)

    def _execute(self, root: Element) -> tuple[Forecast, Element]:
        graph, after = self._pacemaker.simulate(root, execute=True)
        assert after is not None
        return forecast.parse(graph, self.snapshot), after


def configuration(root: Element) -> Element:
    return next(root.iterchildren("configuration"))


def _forget(root: Element, failures: Iterable[Failure]) -> None:
    """What a cleanup does: it erases the fail count and the history."""
    doomed = {(each.node, base_name(each.resource)) for each in failures}
    for state in root.iterfind("status/node_state") if doomed else ():
        for each in list(state.iter("lrm_resource", "nvpair")):
            name = each.get("name", "").partition("#")[0].replace("fail-count-", "", 1) or each.get("id", "")
            parent = each.getparent()
            if (state.get("uname"), base_name(name)) in doomed and parent is not None:
                parent.remove(each)


def _drop_scores(root: Element, resource: Resource, hosts: Collection[str]) -> None:
    """An agent withdraws its promotion score when it stops. Only a permanent score stays."""
    scores = {f"master-{member}" for member in resource.members}
    for state in root.iterfind("status/node_state"):
        for group in state.iterfind("transient_attributes/*") if state.get("uname") in hosts else ():
            group[:] = [pair for pair in group if base_name(pair.get("name", "")) not in scores]
