"""A deployment's restart and reload: the usual ones, which also note that files and hooks are due."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..decide.definition import change_record
from ..decide.procedure import Situation
from ..decide.restart.rolling import ReloadOnly, RollingRestart
from ..formats import definition
from ..model import records
from ..model.verdicts import Verdict
from . import changes
from .changes import Config


@dataclass(frozen=True)
class DeployedRestart(RollingRestart):
    config: Config
    hooks: tuple[str, ...]
    adopted: str  # the digest of the definition that the deployment asked for

    def delay(self, situation: Situation) -> Verdict:
        """While we waited, our definition may have failed on another node. Our files may need it."""
        snapshot, name = situation.snapshot, situation.request.resource
        has_failed = self.adopted and snapshot.definition_change(name).failed == self.adopted
        if has_failed and definition.digest(change_record.current(snapshot, name)) != self.adopted:
            return change_record.known_bad(name)
        return super().delay(situation)

    def noted(self, note: records.Note) -> records.Note:
        """That the restart and its hooks are due is written with its first edit, so no kill loses it."""
        return replace(self.config.noted(note, changes.UNVERIFIED), hooks=sorted({*note.hooks, *self.hooks}))


class DeployedReload(DeployedRestart, ReloadOnly):
    pass
