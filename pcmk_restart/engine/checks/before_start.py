"""Asks before harm: whether this node's replica would start, or reload, on the files and values it will get.

1. HAProxy and nginx test their configuration.
2. Each OCF agent validates its parameters.

Both are safeguards beside the proof of each replica. So where they cannot be asked, the run goes on.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath

from ...agents.base import Reply
from ...decide.checks import proxies, validation
from ...decide.checks.proxies import ConfigTest
from ...decide.checks.validation import Start
from ...formats import Element, definition
from ...model.request import Request
from ...model.snapshot import Replica, Snapshot
from ...model.verdicts import End, overridable, refused
from ...reasons import Reason
from ...results import Result
from ...system import containers
from ...system.containers import NoAnswer
from ...system.probes import Launch, Place
from .. import commands
from ..definition import definitions
from ..loop import Task
from ..session import Session
from . import evidence

_REJECTED = (1, 2)  # the exit codes of a config test. With 2, HAProxy would not start for lack of a listener


def ask(
    session: Session, request: Request, result: Result, new: Element | None, *, is_reload: bool
) -> Task[End | None]:
    """Return a refusal if this node's replica would not start or reload, on the definition `new` if given."""
    snapshot = session.snapshot
    resource = snapshot.resources.get(request.resource)
    if not (session.pacemaker.live and session.local and resource and snapshot.cib):
        return None
    replica = next(iter(resource.on([session.local])), None)
    if replica is None or resource.id not in snapshot.cib.resources:
        return None
    preflight = _Preflight(session, snapshot, request, replica, new, is_reload=is_reload)
    for refusal in (yield from commands.in_background(session, preflight.refusals)):
        if evidence.unless_overridden(session, request, result, refusal):
            return refusal
    for doubt in preflight.doubts:
        session.reporter.note(result, doubt)
    return None


class _Preflight:
    """The questions about one replica on this node. They block, so they are asked in the background."""

    def __init__(
        self,
        session: Session,
        snapshot: Snapshot,
        request: Request,
        replica: Replica,
        new: Element | None,
        *,
        is_reload: bool,
    ) -> None:
        self._session = session
        self._snapshot = snapshot
        self._resource = snapshot.resources[request.resource]
        self._replica = replica
        self._node = session.local
        self._is_reload = is_reload
        self._place = Place(session.machine, replica.container)
        self._current = definition.of(snapshot.known_cib.element(request.resource))
        self._target = self._current if new is None else new
        self._starts = list(
            validation.starts(snapshot, self._resource, replica, self._target, request.member)
        )
        self.doubts: list[str] = []  # about a "no" that nothing explains

    def refusals(self) -> list[End]:
        """Return a refusal for each service that would not start or reload."""
        if self._resource.is_bundle and not self._is_container_telling():
            return []
        found: list[End] = []
        if self._resource.kind == "bundle":
            with contextlib.suppress(NoAnswer):
                found.extend(self._test_plain_container())
        for start in self._starts:
            with contextlib.suppress(NoAnswer):
                found.extend(self._ask_about(start))
        return found

    def _is_container_telling(self) -> bool:
        """Return whether the next container will be like the running one, but perhaps for its image."""
        is_running = self._replica.host is not None and not self._replica.outdated
        return is_running and validation.keeps_container(self._current, self._target)

    def _ask_about(self, start: Start) -> Iterator[End]:
        is_ocf = start.agent.startswith("ocf:")
        if self._place.container and not self._is_reload and not self._keeps_image_and_mounts():
            return
        refusals = list(self._test_agents_service(start, is_ocf=is_ocf))
        yield from refusals
        if is_ocf and not refusals and not self._is_reload:
            yield from self._validate(start)

    def _test_agents_service(self, start: Start, *, is_ocf: bool) -> Iterator[End]:
        if proxies.program_of(start.agent) is None:
            return
        if is_ocf:
            test = proxies.of_agent(start.agent, start.running_values if self._is_reload else start.values)
        else:
            master = proxies.master_of(self._place.processes(), start.agent, start.values)
            test = proxies.of_process(master) if master else None
        if test:
            yield from self._judge(test, self._place.run_test(test, as_an_agent=is_ocf))

    def _test_plain_container(self) -> Iterator[End]:
        master = proxies.master_of(self._place.processes(), None, {})
        test = proxies.of_process(master) if master else None
        if test is None:
            return
        if self._is_reload:
            yield from self._judge(test, self._place.run_test(test))
            yield from self._replaced_files(test)
            return
        launch = self._launch
        if not proxies.reads_from_mounts(test, launch.mounts):
            return  # the next container makes its own copy of the files
        if self._keeps_image_and_mounts():
            yield from self._judge(test, self._place.run_test(test))
        elif launch.command and PurePosixPath(launch.command[0]).name == test.program.value:
            yield from self._judge(test, self._place.run_test_in_new_container(test, launch, self._image))

    def _replaced_files(self, test: ConfigTest) -> Iterator[End]:
        """Refuse a reload that would read an old file again, and so seem to have taken the new one."""
        for target in set(test.files).intersection(self._place.stale_mounts(self._launch)):
            yield refused(
                Reason.INVALID_CONFIG,
                f"{self._launch.mounts[target]} has been replaced on {self._node}, and the container still "
                f"has the old file mounted, so a reload would not read the new one.",
                f"Use: pcmk-restart restart {self._resource.id} --local",
            )

    @property
    def _image(self) -> str:
        return definition.engine(self._target).get("image", "")

    def _keeps_image_and_mounts(self) -> bool:
        """Return whether the running container sees the programs and files that the next one will."""
        machine, name = self._place.machine, self._place.container or ""
        running = containers.inspect(machine, name)
        named = containers.image_id(machine, containers.engine_of(name), self._image)
        if running is None or running.image != named:
            return False
        return not self._place.stale_mounts(self._launch)

    def _judge(self, test: ConfigTest, reply: Reply) -> Iterator[End]:
        if reply.code in _REJECTED:
            yield refused(
                Reason.INVALID_CONFIG,
                f"{test.program.title} rejects the configuration of {self._resource.id} on {self._node}: "
                f"{proxies.complaint(reply.output)}.",
                "Correct it, and run this again.",
                overridable(Reason.INVALID_CONFIG),
            )

    def _validate(self, start: Start) -> Iterator[End]:
        reply = self._place.validate(start.primitive, validation.as_cib(start, start.values))
        rejection = validation.rejection(reply.code)
        if rejection is None or not all(map(self._lasts, validation.replaced_files(start))):
            return
        private = definitions.private_parameters(self._session, self._snapshot, self._resource.id)
        said = validation.complaint(start, reply.output, private)
        answer = f'"{rejection.words}" ({said})' if said else f'"{rejection.words}"'
        what = f"The agent of {start.primitive} answers {answer} on {self._node}"
        if self._running_values_pass(start):
            yield _invalid(f"{what} to the new parameters.", "Correct them, and run this again.")
        elif not rejection.may_concern_a_file:
            return
        elif self._files_explain(start, reply):
            yield _invalid(f"{what}, so it would not start there.", "Correct that, and run this again.")
        else:
            self.doubts.append(f"{what}, although it runs there, so that was ignored.")

    def _running_values_pass(self, start: Start) -> bool:
        if not start.has_new_values:
            return False
        return self._place.validate(start.primitive, validation.as_cib(start, start.running_values)).code == 0

    def _files_explain(self, start: Start, reply: Reply) -> bool:
        files = validation.files_among_values(start) | validation.files_named_in(reply.output)
        changed = self._place.change_times(sorted(filter(self._lasts, files)))
        return validation.is_explained_by_files(start, reply.output, changed)

    def _lasts(self, path: str) -> bool:
        """Return whether a file will be the same at the start. A new container may make its own anew."""
        return not self._place.container or validation.is_mounted(path, self._launch.mounts)

    @cached_property
    def _launch(self) -> Launch:
        return self._place.launch()


def _invalid(message: str, advice: str) -> End:
    return refused(Reason.INVALID_PARAMETERS, message, advice, overridable(Reason.INVALID_PARAMETERS))
