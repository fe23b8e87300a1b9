"""What the test services say happened to them: a judge independent of Pacemaker and of the product."""

from __future__ import annotations

import base64
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

EVERY_RESOURCE = "*"


@dataclass(frozen=True)
class Entry:
    time: float  # As time.time() gives it.
    node: str  # The host, also for a replica in a container.
    resource: str
    action: str  # start, stop, promote, demote, reload; monitor (if failed or mismatched); exit; power-off
    phase: str  # begin or end
    result: int | None  # The exit code, at the end.
    serving: bool  # Whether the replica is of use to clients from here on.
    config: str  # On a start: the content of its config file.
    mounts: tuple[str, ...]  # On a start in a container: the mount points beyond those that all have.
    image: str  # On a start in a container: the image's variant.
    edition: str = ""  # The test agent's parameters, as this action got them.
    tuning: str = ""
    started_with: str = ""  # The edition that the running instance was started with; else `edition`.

    @classmethod
    def parse(cls, line: str) -> Entry:
        when, node, resource, action, phase, result, serving, config, mounts, image, *more = line.split("\t")
        edition, tuning, started_with = more or ("", "", "")
        return cls(
            time=float(when),
            node=node,
            resource=resource,
            action=action,
            phase=phase,
            result=int(result) if result else None,
            serving=serving == "1",
            config=base64.b64decode(config).decode(errors="replace"),
            mounts=tuple(sorted(mounts.split())),
            image=image,
            edition=edition,
            tuning=tuning,
            started_with=started_with,
        )


def record_power_off(file: Path, node: str) -> None:
    with file.open("a") as journal:
        print(time.time(), node, EVERY_RESOURCE, "power-off", "end", 0, 0, "", "", "", sep="\t", file=journal)


class Journal(list[Entry]):
    """The entries of all nodes, oldest first."""

    @classmethod
    def read(cls, files: Iterable[Path]) -> Journal:
        # What follows the last newline is still being written.
        lines = [line for file in files for line in file.read_text().split("\n")[:-1]]
        return cls(sorted(map(Entry.parse, lines), key=lambda entry: entry.time))

    def select(
        self,
        resource: str | None = None,
        action: str | None = None,
        *,
        phase: str | None = None,
        node: str | None = None,
        since: float = 0,
    ) -> list[Entry]:
        return [
            entry
            for entry in self
            if entry.time >= since
            and resource in (None, entry.resource)
            and action in (None, entry.action)
            and phase in (None, entry.phase)
            and node in (None, entry.node)
        ]

    def start_order(self, resource: str, since: float = 0) -> list[str]:
        """The node of each start that began, whether or not it succeeded."""
        return [entry.node for entry in self.select(resource, "start", phase="begin", since=since)]

    def starts(self, resource: str, since: float = 0) -> dict[str, int]:
        """How many starts began on each node. Nodes with none are left out."""
        return dict(Counter(self.start_order(resource, since)))

    def mismatches(self, resource: str, since: float = 0) -> list[Entry]:
        """Actions on a running instance that got another `edition` than it was started with."""
        return [entry for entry in self.select(resource, since=since) if entry.edition != entry.started_with]

    def serving(self, resource: str) -> set[str]:
        """The nodes where it serves now."""
        return set(self._history(resource)[-1][1])

    def most_down(self, resource: str, since: float) -> int:
        """The most replicas out of service at once, out of the most that have ever served at once."""
        counts = [(when, len(nodes)) for when, nodes in self._history(resource)]
        at_first = [count for when, count in counts if when <= since][-1]
        fewest = min([at_first] + [count for when, count in counts if when > since])
        return max(count for _, count in counts) - fewest

    def _history(self, resource: str) -> list[tuple[float, frozenset[str]]]:
        if not self.select(resource):
            # Otherwise a misspelt name would pass for a resource that was never down.
            raise LookupError(f"the journal has nothing about {resource}")
        nodes: frozenset[str] = frozenset()
        history = [(0.0, nodes)]
        for entry in self:
            if entry.resource in (resource, EVERY_RESOURCE):
                nodes = nodes | {entry.node} if entry.serving else nodes - {entry.node}
                history.append((entry.time, nodes))
        return history
