"""What `drain` and `undrain` share: their subject is a node, so no single resource can block them."""

from __future__ import annotations

from dataclasses import dataclass

from ...classify import blockers
from ...model.request import Request
from ...model.snapshot import Snapshot
from ...model.verdicts import Verdict
from ..procedure import Procedure
from .outlook import Outlook


@dataclass(frozen=True)
class NodeProcedure(Procedure):
    outlook: Outlook

    @property
    def node(self) -> str:
        return self.outlook.node

    def blocker(self, snapshot: Snapshot, request: Request) -> Verdict:
        return blockers.of_cluster(snapshot)
