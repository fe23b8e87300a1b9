"""Our own checks on a replica that Pacemaker calls ready: the container engine, and the health command."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable

from ..model.request import Request
from ..model.snapshot import Replica, Resource
from ..model.verdicts import LEFT_ALONE, End, Wait, failed
from ..system import containers
from . import commands
from .session import Session, Task

_WATCH = 5.0  # seconds for a plain container, whose death Pacemaker may take a minute to notice
_BETWEEN_CHECKS = 1.0


class Watch:
    """The checks for one step."""

    def __init__(
        self, session: Session, request: Request, resource: Resource, note: Callable[[str], None]
    ) -> None:
        self.session, self.request, self.resource, self.note = session, request, resource, note
        self.trouble = ""  # what the health command last said
        self.suspect = resource.replicas[0]  # the one that was checked last
        self._healthy_since: float | None = None
        self._next = 0.0
        self._period = request.options.min_healthy or 0.0
        self._last = Wait("checking")

    def reset(self) -> None:
        self._healthy_since = None

    def check(self, replicas: tuple[Replica, ...], deadline: float) -> Task[Wait | End | None]:
        """None once they have passed, and have kept passing for long enough."""
        if time.monotonic() < self._next:
            return self._last
        for replica in replicas:
            self.suspect = replica
            if verdict := self._container(replica) or (yield from self._command(replica, deadline)):
                self._next = time.monotonic() + _BETWEEN_CHECKS / 2
                self._last = verdict if isinstance(verdict, Wait) else self._last
                return verdict
        now = time.monotonic()
        self._healthy_since, self.trouble = self._healthy_since or now, ""
        if now >= self._healthy_since + self._period:
            return None
        self._next = min(now + _BETWEEN_CHECKS, self._healthy_since + self._period)
        self._last = Wait(f"watching it for {self._period:g} s", idle=True)
        return self._last

    def unhealthy(self, what: str) -> End:
        name = self.resource.id
        return failed(
            "unhealthy",
            f"{what}.{LEFT_ALONE} Fix the cause, then: pcmk-restart restart {name}",
        )

    def _container(self, replica: Replica) -> End | None:
        if self.resource.kind != "bundle" or not replica.container:
            return None
        options = self.request.options
        try:
            if replica.host != self.request.local:
                raise containers.NoAnswer
            if options.min_healthy == 0:
                return None
            found = containers.inspect(replica.container)
        except containers.NoAnswer:
            if not options.health:
                self.note(unvouched(replica))
            return None
        if options.min_healthy is None:
            self._period = _WATCH
        if found is None or not found.running:
            how = f"exited with {found.exit_code}" if found else "is gone"
            return self.unhealthy(
                f"{replica.container} {how} on {replica.host}, though Pacemaker still shows Started"
            )
        return None

    def _command(self, replica: Replica, deadline: float) -> Task[Wait | End | None]:
        argv = self.request.options.health
        if not argv:
            return None
        env = commands.environment(self.resource.id, replica.host, replica)
        allowed = round(max(_BETWEEN_CHECKS, deadline - time.monotonic()), 1)
        with tempfile.TemporaryFile() as output:
            code = yield from commands.run(self.session, argv, env, allowed, output)
            output.seek(max(0, output.seek(0, os.SEEK_END) - 200))
            said = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        if code == 0:
            return None
        self.trouble = f"The health command for {replica.host} {commands.describe(code, allowed)}"
        self.trouble += f" ({said})" if said else ""
        # A service that is still warming up may pass later; one that passed and then failed has fallen over.
        if code in commands.NOT_RUNNABLE or self._healthy_since is not None:
            return self.unhealthy(self.trouble)
        return Wait("waiting for the health command to pass", idle=True)


def unvouched(replica: Replica) -> str:
    return f'Nothing but "Started" vouches for the container on {replica.site}; --health-cmd would check it.'
