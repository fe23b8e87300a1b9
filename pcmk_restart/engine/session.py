"""One command's connection to a cluster: the parts that its tasks share, wired together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from ..classify.staleness import Finding
from ..errors import InputError, Refusal
from ..formats import Element, values
from ..model import edits
from ..model.records import Note
from ..model.snapshot import Snapshot
from ..model.verdicts import End
from ..options import Options, spellings
from ..reasons import Reason
from ..results import Event
from ..simulate.simulator import Simulator
from ..system import images
from ..system.pacemaker import Pacemaker
from .loop import DEPLOYMENT_PAUSE, WATCHED_PAUSE, Loop, Task
from .report.reporter import Reporter

if TYPE_CHECKING:
    from .observers.nodes import Nodes


class Session:
    def __init__(
        self,
        pacemaker: Pacemaker,
        listener: Callable[[Event], None],
        command: str,
        tag: str,
        comment: str = "",
        options: Mapping[str, str] | None = None,
    ) -> None:
        """`options` are those that advice may name, if not the usual ones of the command."""
        self.pacemaker, self.machine = pacemaker, pacemaker.machine
        self.command, self.comment = command, comment
        self.reporter = Reporter(listener, tag, comment, spellings(command) if options is None else options)
        self.loop = Loop(pacemaker, self.reporter, DEPLOYMENT_PAUSE if command == "apply" else WATCHED_PAUSE)
        self.reporter.is_logged = lambda: self.loop.writer.has_written  # only runs that change something
        if pacemaker.live and command not in ("wait", "status"):
            _require_dated_rules(self.snapshot)
        self.is_preflight = False  # a plan is followed by every check, on every node
        self.simulator = Simulator(pacemaker.scheduler)
        self.service_options: Mapping[str, Options] = {}  # from the manifest, by top-level resource
        self.accepted: Mapping[str, Collection[str]] = {}  # and the kinds of finding that it excuses
        # The resources and hosts that Pacemaker shows as running, and that this run has not seen to serve.
        self.unverified: set[tuple[str, str]] = set()
        # By digest: the definitions that this run has replaced. They may hold secrets, and are not stored.
        self.replaced: dict[str, Element] = {}
        self.beats: dict[str, tuple[int, float]] = {}  # by rival: its last beat, and when we first saw that

    @property
    def snapshot(self) -> Snapshot:
        return self.loop.snapshot

    @cached_property
    def local(self) -> str | None:
        """Pacemaker's name for this node."""
        return self.pacemaker.local_node(self.snapshot)

    @cached_property
    def nodes(self) -> Nodes:
        from .observers.nodes import Nodes  # slow to import, and a run with nothing to do asks no node

        return Nodes(self)

    def close(self) -> None:
        if "nodes" in vars(self):
            self.nodes.close()

    def moved_images(self, name: str) -> Mapping[str, Finding]:
        """Return, for the resource's containers on this node, whether their image's tag has moved on."""
        resources = self.snapshot.among([name]) if self.pacemaker.live else []
        return images.have_moved(self.machine, self.snapshot, resources, self.local)

    def amend_notes(
        self, name: str, hosts: Collection[str], amend: Callable[[Note, str], Note]
    ) -> Task[End | None]:
        """Store what `amend` makes of each host's note on a resource. Return an End if that fails."""
        return self.loop.store(name, lambda: edits.notes(self.snapshot, name, hosts, amend))

    def require_local(self) -> str:
        if self.local is None:
            raise InputError(
                Reason.UNKNOWN_NODE,
                f"This machine, {self.machine.hostname()}, is not one of the cluster's nodes. "
                "Name the node in the environment variable PCMK_RESTART_LOCAL_NODE.",
            )
        return self.local


def _require_dated_rules(snapshot: Snapshot) -> None:
    """Refuse a cluster before 2.0.3, which looks at date rules only every 15 minutes."""
    version = snapshot.properties.get("dc-version", "").partition("-")[0]  # the DC is the oldest node
    if version and values.version(version) < (2, 0, 3):
        raise Refusal(
            Reason.TOO_OLD,
            f"This cluster runs Pacemaker {version}, which would not let our edits expire on time. "
            "Upgrade to 2.0.3 or later; status and wait work as it is.",
        )
