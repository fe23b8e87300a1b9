"""What Pacemaker will do to a cluster if we leave it alone."""

from __future__ import annotations

from ..errors import ClusterError
from ..model.snapshot import Snapshot
from . import cib_copy, transition
from .cib_copy import Scheduler, Settled
from .pruning import Pruner
from .transition import Actions


class Simulator:
    """Remembers its last answer, so that the scheduler is asked again only when the cluster has changed."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._asked_about: int | None = None  # The Cib.state to which the answer belongs.
        self._answer: Settled | None = None
        self._pruner: Pruner | None = None  # The last that had anything to leave out.

    def settled(self, snapshot: Snapshot) -> Settled | None:
        """Return the transitions that are due and what they leave, or None if there is no scheduler."""
        if not snapshot.cib:
            return None
        if snapshot.cib.state != self._asked_about:
            self._answer = cib_copy.settle_as_it_is(self.scheduler, snapshot)
            self._asked_about = snapshot.cib.state
        return self._answer

    def at_rest(self, snapshot: Snapshot) -> Snapshot:
        """Return the cluster once Pacemaker has done what it is doing, and what it is about to."""
        settled = self.settled(snapshot)
        if settled and snapshot.cib and (settled.transitions or cib_copy.has_pending(snapshot.cib.root)):
            return settled.snapshot
        return snapshot

    def planned(self, snapshot: Snapshot) -> Actions:
        """Return the actions that Pacemaker is about to take."""
        settled = self.settled(snapshot)
        return settled.actions if settled else ()

    def is_being_probed(self, snapshot: Snapshot, name: str) -> bool:
        """Whether a replica that looks stopped may yet be found running."""
        if name not in snapshot.resources:
            return False
        unprobed = snapshot.unprobed(name) & snapshot.up
        if not unprobed:
            return False
        if snapshot.in_flight(name):
            return True
        return bool(unprobed & transition.hosts(self.planned(snapshot), name, "probe"))

    def pruned(self, snapshot: Snapshot, resource: str, *, all_of_them: bool = False) -> Snapshot:
        """Return the cluster without what a step on the resource cannot touch, if that saves time."""
        if not snapshot.cib:
            return snapshot
        pruner = self._pruner
        if pruner is None or pruner.snapshot is not snapshot:
            pruner = Pruner(snapshot, snapshot.cib)
        root = pruner.without_bystanders(resource, all_of_them=all_of_them)
        if root is None:
            return snapshot
        self._pruner = pruner
        try:
            return self.scheduler.snapshot_of(root)
        except ClusterError:  # Saved files are planned also where Pacemaker is not installed.
            return snapshot
